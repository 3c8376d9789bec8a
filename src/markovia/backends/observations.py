"""Validated observations, in the forms that densities take. They do not depend on parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, Floats, compute_group_ranks, iterate_row_blocks, make_read_only
from ..data.sequences import Sequences, as_sequences
from . import tuning

NESTED_LIST_HINT = "a nested list is one T x D sequence, and Sequences.of(...) creates many"


class ValidatedObservations:
    """The base of all forms. It is not an ABC, whose `isinstance` would slow every block."""

    sequences: Sequences

    @cached_property
    def cache(self) -> dict[object, Any]:
        """Forms of the observations that backends derive, by key. It is not pickled."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "cache"}

    def find_missing(self) -> Array:
        """Whether each step is wholly missing."""
        raise NotImplementedError


class SupportConstraint(NamedTuple):
    """A test for the values outside a family's support, and its description. NaN is missing."""

    find_violations: Callable[[Array], Array]
    description: str
    #: The same test for a tensor on a GPU. Without it, the tensor is copied to the host.
    find_tensor_violations: Callable[[Any], Any] | None = None


def _find_non_counts(values: Array) -> Array:
    if values.dtype.kind != "f":
        return values < 0
    return np.asarray((values < 0) | (values > np.floor(values)) | (values == np.inf))


FINITE = SupportConstraint(
    np.isinf,
    "an observation must be finite; write NaN for a missing one",
    lambda tensor: tensor.isinf(),
)
COUNTS = SupportConstraint(
    _find_non_counts,
    "a count must be a non-negative integer",
    lambda tensor: (tensor < 0) | (tensor % 1 > 0) | tensor.isinf(),
)
LOG_SCORES = SupportConstraint(
    lambda scores: ~(scores < np.inf),
    "a log score must be finite or -inf, not NaN or inf; give a missing step a row of zeros",
    lambda tensor: ~(tensor.max() < np.inf),
)
WHOLE_ROWS = SupportConstraint(
    lambda values: np.isnan(values) & ~np.isnan(values).all(axis=1, keepdims=True),
    "these columns can only be missing all together",
)


class NumericObservations(ValidatedObservations):
    """Numbers, as a `table` of shape (T, D) that shares the memory of `sequences`.

    Args:
        column_count: The required D, if any.
        constraint: The support of the values, or None if the caller has validated them.
        is_lazy: Leave the `FINITE` test of large data to the backend, which applies it in cache
            and on every thread. If `needs_finite_test`, it calls `validate_support` on a failure.
    """

    def __init__(
        self,
        sequences: Sequences,
        column_count: int | None,
        constraint: SupportConstraint | None = FINITE,
        *,
        is_lazy: bool = False,
    ) -> None:
        self.sequences, self.needs_finite_test, tensor = sequences, False, sequences.tensor
        if tensor is None:
            self.table = self._read_table()
        actual_count = self.table.shape[1] if tensor is None else tensor.numel() // len(tensor)
        if column_count is not None and actual_count != column_count:
            raise ValueError(
                f"the data has {actual_count} column(s), but the emission has "
                f"{column_count}; {NESTED_LIST_HINT}"
            )
        if constraint is None:
            return
        if tensor is not None and constraint.find_tensor_violations:
            # In parts, because the test's temporary arrays might not fit beside the tensor.
            stride = -(-tuning.GPU_VALIDATION_SIZE // actual_count)
            parts = (
                tensor[start : start + stride].double() for start in range(0, len(tensor), stride)
            )
            if any(constraint.find_tensor_violations(part).any() for part in parts):
                self.validate_support(constraint)
        elif is_lazy and self.table.size > tuning.BUFFER_SIZE:
            self.needs_finite_test = True
        else:
            self.validate_support(constraint)

    def _read_table(self) -> Array:
        values = self.sequences.values
        table = values.reshape(len(values), -1)
        if table.dtype.kind not in "biuf":
            for (index, column), value in np.ndenumerate(table):
                if isinstance(value, str) or not (value is None or hasattr(value, "__float__")):
                    raise self._create_error(index, column, "it must be a number")
            table = table.astype(np.float64)
        return make_read_only(table) if table.flags.writeable else table

    table = cached_property(_read_table)

    def validate_support(self, constraint: SupportConstraint = FINITE) -> None:
        """Raise ValueError for the first value that violates `constraint`."""
        table = self.table
        is_large = table.size > tuning.BUFFER_SIZE
        for offset, block in iterate_row_blocks(table) if is_large else [(0, table)]:
            violations = constraint.find_violations(block)
            if np.count_nonzero(violations):
                index, column = np.argwhere(violations)[0].tolist()
                raise self._create_error(offset + index, column, constraint.description)

    def _create_error(self, index: int, column: int, requirement: str) -> ValueError:
        value = self.sequences.values[index : index + 1].ravel().tolist()[column]
        location, name = self.sequences.format_location(index), self.sequences.format_column(column)
        location += "" if name == "the data" else f", {name}"
        return ValueError(f"the observation at {location} is {value!r}, but {requirement}")

    def find_missing(self) -> Array:
        blocks = iterate_row_blocks(self.table)
        return np.concatenate([np.isnan(block).all(axis=1) for _, block in blocks])


class LaggedObservations(ValidatedObservations):
    """Each observation after the `lag_count` before it, oldest first.

    A step is missing unless its whole window is observed and lies within its sequence.
    """

    def __init__(self, sequences: Sequences, column_count: int, lag_count: int) -> None:
        self.sequences, self.lag_count = sequences, lag_count
        self.table = NumericObservations(sequences, column_count).table
        missing_totals = np.cumsum(np.isnan(self.table).any(axis=1))
        earlier_totals = np.append(0, missing_totals)[: len(missing_totals[lag_count:])]
        self.is_missing = compute_group_ranks(sequences.lengths) < lag_count
        self.is_missing[lag_count:] |= missing_totals[lag_count:] > earlier_totals

    def find_missing(self) -> Array:
        return self.is_missing

    def build_windows(self) -> Floats:
        """Shape (T, (lag_count + 1) * D), with NaN in the rows of missing steps."""
        rows = (np.arange(len(self.table))[:, None] + np.arange(-self.lag_count, 1)).clip(0)
        return np.where(self.is_missing[:, None], np.nan, self.table[rows].reshape(len(rows), -1))


@dataclass
class ProductObservations(ValidatedObservations):
    """The observations of each part of a `SumDensity`."""

    sequences: Sequences
    parts: list[ValidatedObservations]

    def find_missing(self) -> Array:
        return np.asarray(np.all([part.find_missing() for part in self.parts], axis=0))


class OffsetObservations(ValidatedObservations):
    """One sequence without its first `offset` steps, which still serve as lags."""

    def __init__(self, observations: ValidatedObservations, offset: int) -> None:
        self.observations, self.offset = observations, offset
        self.sequences = as_sequences(observations.sequences.values[offset:])

    def find_missing(self) -> Array:
        return self.observations.find_missing()[self.offset :]
