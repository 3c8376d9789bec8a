"""A formula with the levels, knots and scaling that were learned from data."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array, Floats, Integers, make_read_only
from ...core.serialization import Serializable
from ...core.validation import validate_array, validate_entries, validate_shape
from ..sequences import Sequences
from .bases import Basis, decode_basis
from .layout import ColumnLayout
from .parser import parse_formula
from .reader import ExpressionReader, classify_rows, describe_invalid_row, name_term_in_errors
from .terms import Expression
from .whitening import compute_whitening

MAX_MATRIX_SIZE = 2_000_000_000
_BLOCK_SIZE = 1 << 16  # Entries of a block of rows, chosen to fit in the CPU cache.
_MAX_CACHE_SIZE = 32  # Results per data set.
_MAX_MAGNITUDE = 1e100  # Of a standardized column, so that its square is finite.


class Design(Serializable):
    """A fitted formula, which converts covariates to P columns. Create one with `Design.fit`.

    With X the columns in the user's units, `build_matrix` returns Z = X @ `whitening`. Its first
    column is 1, and on the fitted rows the others have mean 0 and identity covariance.

    Args:
        formula: The text of the formula.
        bases: For each distinct expression, its kind and its levels, knots or scaling.
        decorrelation: Upper triangular, of shape (P, P): maps the standardized columns to Z.

    Attributes:
        formula: The text of the formula.
        names: The name of each of the P columns. The first is `intercept`.
        terms: The term of each column.
        variables: The covariates that the formula reads.
        unlagged_variables: The covariates that it reads at the current step.
        lag_count: The largest lag.
        whitening: Upper triangular, of shape (P, P). It converts coefficients of Z to those of X.

    Raises:
        ValueError: The formula is invalid, or another argument does not match it.
    """

    formula: str
    names: tuple[str, ...]
    terms: tuple[str, ...]
    variables: tuple[str, ...]
    unlagged_variables: tuple[str, ...]
    lag_count: int
    whitening: Floats
    decorrelation: Floats
    layout: ColumnLayout
    expressions: tuple[Expression, ...]

    @np.errstate(all="ignore")  # A result that overflows is rejected.
    def __init__(self, formula: str, bases: Sequence[Any], decorrelation: ArrayLike) -> None:
        parsed, decoded = parse_formula(formula), []
        if not isinstance(bases, list | tuple) or len(bases) != len(parsed.expressions):
            raise ValueError(f"bases must be a list of {len(parsed.expressions)} entries")
        for expression, record in zip(parsed.expressions, bases, strict=True):
            with name_term_in_errors(expression):
                decoded.append(decode_basis(expression, record))
        layout = ColumnLayout(parsed, decoded)
        matrix = _validate_decorrelation(decorrelation, len(layout.names))
        standardization = layout.compute_standardization()
        is_valid = np.isfinite(standardization).all(axis=0)
        whitening = np.triu(np.where(is_valid, standardization, 0) @ matrix)
        is_valid &= np.isfinite(whitening).all(axis=0) & (np.diag(whitening) > 1e-300)
        if not is_valid.all():
            term = layout.terms[np.argmin(is_valid)]
            raise ValueError(f"term {term!r} is outside the range of float64: rescale it")
        self._set_fields(
            formula=formula,
            expressions=parsed.expressions,
            layout=layout,
            decorrelation=matrix,
            whitening=whitening,
            names=tuple(layout.names),
            terms=tuple(layout.terms),
            variables=parsed.variables,
            unlagged_variables=parsed.unlagged_variables,
            lag_count=parsed.lag_count,
        )

    @property
    def arguments(self) -> dict[str, Any]:
        bases = [basis.record for basis in self.layout.bases]
        return {"formula": self.formula, "bases": bases, "decorrelation": self.decorrelation}

    @classmethod
    def fit(cls, formula: str, data: Sequences, required: Array | None = None) -> Design:
        """Learn the levels, knots and scaling of a formula.

        Args:
            formula: Such as `"speed + periodic(hour, 24)"`.
            data: Has the covariates that `formula` names.
            required: A boolean mask of shape (T,) of the rows to learn from; by default all. The
                rows of `find_lagged_gaps` are left out.

        Returns:
            The fitted design.

        Raises:
            ValueError: The formula is invalid, a column is unknown, a required value is missing or
                invalid, or a term is constant or collinear.
        """
        parsed, step_count = parse_formula(formula), _validate_data(data).shape[0]
        if not parsed.terms:
            return cls(formula, [], [[1.0]])
        required = np.ones(step_count, bool) if required is None else _validate_mask(required, data)
        readers = [ExpressionReader(expression, data) for expression in parsed.expressions]
        has_error, is_gap = classify_rows(readers, step_count)
        if (has_error := has_error & required).any():
            raise ValueError(describe_invalid_row(readers, int(has_error.argmax()), []))
        is_fitted = required & ~is_gap
        if not (row_count := int(np.count_nonzero(is_fitted))):
            if required.any():
                raise ValueError(describe_invalid_row(readers, int(required.argmax()), []))
            raise ValueError(f"formula {formula!r} has no rows to fit")
        bases = [reader.fit_basis(is_fitted) for reader in readers]
        layout = ColumnLayout(parsed, bases)
        _validate_size(step_count, len(layout.names))
        if row_count < len(layout.names):
            raise ValueError(
                f"term {layout.terms[row_count]!r} is collinear with earlier terms: there are "
                f"{len(layout.names):,} columns, but only {row_count:,} rows to fit"
            )
        readers = _open_readers(parsed.expressions, bases, data)
        blocks = _iterate_blocks(layout, readers, step_count)
        fitted = (columns.compress(is_fitted[rows], axis=1) for rows, columns in blocks)
        records = [basis.record for basis in bases]
        return cls(formula, records, compute_whitening(fitted, layout, row_count))

    def build_matrix(
        self, data: Sequences, required: Array | None = None, *, ignore_lags: bool = False
    ) -> Floats:
        """Compute the whitened columns Z. The result is cached on `data`.

        Args:
            data: Has the covariates in `variables`.
            required: A boolean mask of shape (T,) of the rows that must have values.
            ignore_lags: Whether to read lag(x, k) as x.

        Returns:
            A read-only, C-contiguous array of shape (T, P), in step order. A row is all NaN if it
            has a missing or invalid value, an unseen level, or a lag before its sequence's start.

        Raises:
            ValueError: A column is unknown or has the wrong type, or a `required` row is NaN.
        """
        cache, key = _get_cache(data), (self._digest, ignore_lags)
        matrix: Floats
        matrix, invalid_rows = cache.get(key) or _store_result(
            cache, key, self._compute_matrix(data, ignore_lags)
        )
        if required is not None and len(invalid_rows):
            is_required = _validate_mask(required, data)[invalid_rows]
            if is_required.any():
                row, bases = int(invalid_rows[is_required.argmax()]), self.layout.bases
                readers = _open_readers(self.expressions, bases, data, ignore_lags)
                raise ValueError(describe_invalid_row(readers, row, bases))
        return matrix

    def find_lagged_gaps(self, data: Sequences) -> Array:
        """Find the rows that lack only lagged values which no covariate could have supplied.

        Args:
            data: Has the covariates in `variables`.

        Returns:
            A read-only boolean mask of shape (T,). In its rows, a lag is before the start of the
            sequence, or every absent value is a lag of a missing value of one of `data.columns`.
        """
        cache, key = _get_cache(data), (self._digest, data.columns)
        if (is_gap := cache.get(key)) is None:
            expressions = self.expressions if self.lag_count else ()
            readers = [ExpressionReader(expression, data) for expression in expressions]
            is_gap = make_read_only(classify_rows(readers, data.shape[0])[1])
            _store_result(cache, key, is_gap)
        return np.asarray(is_gap)

    @cached_property
    def _digest(self) -> bytes:
        """The cache key. It is equal for the copies that a worker unpickles in each pass."""
        text = repr([self.formula, self.arguments["bases"]])
        return sha256(text.encode() + self.decorrelation.tobytes()).digest()

    @np.errstate(all="ignore")
    def _compute_matrix(self, data: Sequences, ignore_lags: bool) -> tuple[Floats, Integers]:
        """Return Z and the indices of its NaN rows."""
        readers = _open_readers(self.expressions, self.layout.bases, data, ignore_lags)
        _validate_size(step_count := data.shape[0], len(self.names))
        matrix, invalid_rows = np.empty((step_count, len(self.names))), []
        for rows, columns in _iterate_blocks(self.layout, readers, step_count):
            np.matmul(columns.T, self.decorrelation, out=matrix[rows])
            is_valid = np.abs(columns, out=columns).sum(axis=0) < _MAX_MAGNITUDE
            invalid_rows.append(np.flatnonzero(~is_valid) + rows.start)
            matrix[invalid_rows[-1]] = np.nan
        return make_read_only(matrix), np.concatenate(invalid_rows)


def _open_readers(
    expressions: Sequence[Expression],
    bases: list[Basis],
    data: Sequences,
    ignore_lags: bool = False,
) -> list[ExpressionReader]:
    pairs = zip(expressions, bases, strict=True)
    return [ExpressionReader(expression, data, basis, ignore_lags) for expression, basis in pairs]


def _iterate_blocks(
    layout: ColumnLayout, readers: list[ExpressionReader], step_count: int
) -> Iterator[tuple[slice, Floats]]:
    """Yield each block's rows, and its standardized columns of shape (P, n) in a reused buffer."""
    column_count = len(layout.names)
    stride = min(max(_BLOCK_SIZE // column_count, 4096), step_count)
    buffer = np.empty((column_count, stride))
    for start in range(0, step_count, stride):
        stop = min(start + stride, step_count)
        with np.errstate(all="ignore"):
            pairs = zip(layout.bases, readers, strict=True)
            columns = [basis.evaluate(reader.read_values(start, stop)) for basis, reader in pairs]
            layout.compute_columns(columns, buffer[:, : stop - start])
        yield slice(start, stop), buffer[:, : stop - start]


def _get_cache(data: Sequences) -> dict[object, Any]:
    """Copies from `with_values` share their covariates, and so the cache. It is not pickled."""
    attributes = vars(_validate_data(data).covariates or data)
    lengths, cache = attributes.get("_design_cache", (None, {}))
    if lengths is not data.lengths:  # Lags depend on them.
        attributes["_design_cache"] = data.lengths, (cache := {})
    return cache  # type: ignore[no-any-return]


def _store_result[T](cache: dict[object, Any], key: object, result: T) -> T:
    for oldest in list(cache)[: -_MAX_CACHE_SIZE + 1]:
        cache.pop(oldest, None)
    cache[key] = result
    return result


def _validate_data(data: object) -> Sequences:
    if not isinstance(data, Sequences):
        advice = "for a frame, write Sequences.from_frame(frame, ...)"
        raise ValueError(f"data must be Sequences, not {type(data).__name__}; {advice}")
    return data


def _validate_mask(required: Array, data: Sequences) -> Array:
    if (mask := np.asarray(required)).dtype != bool:
        raise ValueError(f"required must be a boolean mask, not {mask.dtype}")
    validate_shape(mask.shape, data.shape[:1], "required", "the data")
    return mask


def _validate_size(step_count: int, column_count: int) -> None:
    if step_count * column_count > MAX_MATRIX_SIZE:
        raise ValueError(
            f"the design matrix has {step_count:,} rows and {column_count:,} columns, "
            f"but the limit is {MAX_MATRIX_SIZE:,} entries"
        )


def _validate_decorrelation(values: ArrayLike, size: int) -> Floats:
    name = "decorrelation"
    matrix = validate_array(values, name, 2)
    validate_shape(matrix.shape, (size, size), name, "the formula")
    validate_entries(np.tril(matrix, -1) == 0, matrix, name, "it must be upper triangular")
    validate_entries(~np.diag(np.diag(matrix) <= 0), matrix, name, "it must be positive")
    validate_entries(np.abs(matrix) < _MAX_MAGNITUDE, matrix, name, "it must be below 1e100")
    validate_entries(matrix[:1, :1] == 1, matrix, name, "it must be 1")
    return matrix
