"""Validation of a chain's arguments, and conversion between user matrices and tables."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers
from ..core.validation import (
    validate_array,
    validate_distributions,
    validate_entries,
    validate_integer,
    validate_non_negative_array,
    validate_shape,
    validate_sums,
)
from ..data.frames import is_frame
from ..inference.sampling import MAX_SAMPLE_LENGTH

if TYPE_CHECKING:  # SciPy is slow to import, and the aliases are evaluated lazily.
    from scipy.sparse import csr_array, sparray, spmatrix

#: A dense or sparse matrix, as an argument and as a result.
type MatrixLike = ArrayLike | sparray[Any] | spmatrix[Any]
type Matrix = Floats | csr_array[np.float64]


def validate_weights(
    start: ArrayLike | None, matrix: Any, name: str, *, allow_negative_diagonal: bool = False
) -> TransitionTable:
    """The table of `start` and a square, non-negative `MatrixLike`, whose rows may have any sum."""
    pattern = None
    if hasattr(matrix, "tocsr"):
        entries = matrix.tocsr(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        entries = entries.tocoo()
        shape, pattern = entries.shape, (entries.row.astype(np.int64), entries.col.astype(np.int64))
        values = entries.data.astype(np.float64, casting="same_kind")
        is_valid = (values >= 0) | (np.equal(*pattern) & allow_negative_diagonal)
        for index in np.flatnonzero(~(is_valid & np.isfinite(values)))[:1]:
            entry = f"{name}[{entries.row[index]}, {entries.col[index]}]"
            raise ValueError(f"{entry} is {values[index]}, but it must be finite and non-negative")
    else:
        rows = list(getattr(matrix, "index", ())) if is_frame(matrix) else []
        if rows and rows != list(matrix.columns) and set(rows) == set(matrix.columns):
            raise ValueError(f"{name} has its rows in one order and its columns in another")
        values = validate_array(matrix, name, 2)
        shape, is_valid = values.shape, values >= 0
        if allow_negative_diagonal:
            np.fill_diagonal(is_valid, True)
        validate_entries(is_valid, values, name, "it cannot be negative")
    if shape[0] != shape[-1] or not shape[0]:
        raise ValueError(f"{name} must be square, but has shape {shape}")
    return TransitionTable(validate_start(start, shape[0], name), values, None, pattern)


def validate_start(start: ArrayLike | None, size: int, source: str, name: str = "start") -> Floats:
    """A distribution, uniform by default. `source` names the argument that determines `size`."""
    if start is None:
        return np.full(size, 1 / size)
    probabilities = validate_distributions(start, name, 1)
    validate_shape(probabilities.shape, (size,), name, source)
    return probabilities


def validate_table(
    start: ArrayLike | None, transitions: MatrixLike, end: ArrayLike | None
) -> TransitionTable:
    """A table in which each row, with its end probability, sums to 1."""
    table = validate_weights(start, transitions, "transitions")
    initial, weights, pattern = table.initial, table.weights, table.pattern
    sums, name, final = table.sum_rows(weights), "transitions", None
    if end is not None:
        final = validate_non_negative_array(end, "end", 1)
        validate_shape(final.shape, initial.shape, "end", "transitions")
        sums, name = sums + final, "transitions plus end"
    divisors = validate_sums(sums, weights, name)
    weights /= divisors[:, None] if pattern is None else divisors[pattern[0]]
    return TransitionTable(initial, weights, None if final is None else final / divisors, pattern)


def validate_lengths(length: int | Iterable[int]) -> Integers:
    """The `length` argument of `sample`, as an array with an entry for each sequence."""
    lengths, total = [], 0
    for value in length if isinstance(length, Iterable) else [length]:
        lengths.append(validate_integer(value, "length", 1))
        if (total := total + lengths[-1]) > MAX_SAMPLE_LENGTH:
            break
    validate_integer(total, "the total length", 1, MAX_SAMPLE_LENGTH)
    return np.array(lengths, np.int64)


def to_user_matrix(table: TransitionTable, values: Floats) -> Matrix:
    """Convert `values`, shaped like `table.weights`, to a matrix that is sparse if `table` is."""
    if table.pattern is None:
        return values
    from scipy.sparse import csr_array

    return csr_array((values, table.pattern), (table.state_count, table.state_count), copy=True)
