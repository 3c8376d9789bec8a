"""The values of an expression in given data, and the reasons why a row has none."""

import re
from contextlib import AbstractContextManager

import numpy as np

from ...core.arrays import Array, Floats, Integers, as_matrix, concatenate_ranges
from ...core.errors import prefix_errors
from ..factors import Factor, Level, encode_factor
from ..frames import ISO_TIME_PATTERN
from ..sequences import Sequences
from ..vocabulary import format_names
from .bases import MAX_LEVEL_COUNT, Basis, FactorBasis, fit_factor_basis, fit_numeric_basis
from .terms import MAX_COLUMN_COUNT, Expression

_NUMBER_PATTERN = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*%?\s*")
#: Text with more distinct numbers or dates than this is a factor only through `factor(x)`.
_MAX_NUMERIC_LEVEL_COUNT = 50
_DATE_ADVICE = "add a numeric column, such as the hour or the days since the start"


def name_term_in_errors(expression: Expression) -> AbstractContextManager[None]:
    """Add the name of the term to the message of a `ValueError`."""
    return prefix_errors(f"term {expression.text!r}: ")


def _is_numeric(level: Level) -> bool:
    return not isinstance(level, str) or bool(_NUMBER_PATTERN.fullmatch(level))


class ExpressionReader:
    """Reads one expression from `data`, with its lag and logarithms applied.

    Args:
        expression: What to read.
        data: Has the covariate.
        basis: The fitted basis, which determines the type that the covariate must have.
        ignore_lags: Whether to read lag(x, k) as x.
    """

    def __init__(
        self,
        expression: Expression,
        data: Sequences,
        basis: Basis | None = None,
        ignore_lags: bool = False,
    ) -> None:
        self.expression, self.data = expression, data
        self.lag = 0 if ignore_lags else expression.lag
        self.subject = f"column {expression.variable!r}"
        self.factor: Factor | None = None
        with name_term_in_errors(expression):
            column = data.covariates.get_column(expression.variable)
            if isinstance(column, np.ndarray) and column.dtype.kind not in "biuf":
                self._reject_objects(column)
            if isinstance(basis, FactorBasis) or expression.function == "factor":
                self.factor = column = encode_factor(column)
            elif isinstance(column, Factor):
                self.factor = column
                if basis or expression.function or expression.log_count:
                    column, self.factor = self._convert_to_numbers(column), None
            self.is_matrix = len(column.shape) == 2
            self.source = as_matrix(column.codes if isinstance(column, Factor) else column)
            self._validate_width(basis)
        #: Maps each code to the value that `read_values` returns.
        self.code_values = np.append(np.arange(len(self.factor.levels) if self.factor else 0), -1)
        if self.factor and isinstance(basis, FactorBasis):
            self.code_values = self.factor.map_levels(basis.levels)
        self.code_values = np.where(self.code_values < 0, np.nan, self.code_values)
        #: The ascending rows at which the lag is before the start of the sequence.
        counts = np.minimum(data.lengths, self.lag) if self.lag else np.zeros(0, int)
        self.early_rows = concatenate_ranges(data.offsets[: len(counts)], counts)

    def _reject_objects(self, column: Array) -> None:
        item = next((item for item in column.flat if not isinstance(item, str | float | None)), 0)
        if column.dtype.kind in "Mm" or hasattr(item, "strftime") or hasattr(item, "days"):
            raise ValueError(f"{self.subject} holds dates or times: {_DATE_ADVICE}")
        raise ValueError(
            f"{self.subject} must hold numbers, booleans or text, not {type(item).__name__}"
        )

    def _describe_level(self, factor: Factor, is_selected: list[bool]) -> str | None:
        """Describe the first row whose level is selected, if there is one."""
        codes = as_matrix(factor.codes)
        for row, index in np.argwhere(np.array([*is_selected, False])[codes])[:1].tolist():
            level = factor.levels[codes[row, index]]
            return f"{self.subject} is {level!r} at {self.data.format_location(row)}"
        return None

    def _convert_to_numbers(self, factor: Factor) -> Floats:
        """Convert a factor whose rows are all numbers or missing."""
        is_text = [isinstance(level, str) for level in factor.levels]
        is_word = [not _is_numeric(level) for level in factor.levels]
        if cell := self._describe_level(factor, is_word) or self._describe_level(factor, is_text):
            raise ValueError(f"it requires numbers, but {cell}")
        numbers = [np.nan if isinstance(level, str) else level for level in factor.levels]
        return np.array([*numbers, np.nan])[factor.codes]

    def _validate_width(self, basis: Basis | None) -> None:
        width = self.source.shape[1]
        if width > MAX_COLUMN_COUNT:
            raise ValueError(f"it has {width:,} columns, but the limit is {MAX_COLUMN_COUNT:,}")
        is_scalar = self.factor or self.expression.function
        if width != (expected := basis.input_count if basis else 1 if is_scalar else width):
            name = self.expression.variable
            raise ValueError(f"covariate {name!r} has {width} columns, but must have {expected}")

    def _validate_text_levels(self, factor: Factor, levels: list[Level], counts: Integers) -> None:
        """Reject numbers or dates that were read as text, each of which would be a level."""
        advice = f"or write factor({self.expression.text}) if each value is a level"
        stride = len(levels) // (2 * MAX_LEVEL_COUNT) + 1  # Enough to classify them.
        levels, counts = levels[::stride], counts[::stride]
        date_count = sum(bool(re.match(ISO_TIME_PATTERN, str(level))) for level in levels)
        if date_count > _MAX_NUMERIC_LEVEL_COUNT:
            raise ValueError(f"{self.subject} holds dates as text: {_DATE_ADVICE}, {advice}")
        is_numeric = np.array(list(map(_is_numeric, levels)))
        if max(is_numeric.mean(), np.average(is_numeric, weights=counts)) <= 0.5:
            return  # Numbers are a majority of neither the levels nor the rows.
        if cell := self._describe_level(factor, [not _is_numeric(x) for x in factor.levels]):
            raise ValueError(f"{cell}, among numbers: correct it, {advice}")
        if is_numeric.sum() > _MAX_NUMERIC_LEVEL_COUNT:
            raise ValueError(f"{self.subject} holds numbers as text: convert it, {advice}")

    def _read_source(self, start: int, stop: int) -> Floats:
        """Return the lagged covariate, of shape (K, n). A factor gives `code_values`."""
        first, last = max(start - self.lag, 0), max(stop - self.lag, 0)
        block = self.source[first:last].T
        if self.factor:
            block = self.code_values[block]
        if not self.lag:
            return np.asarray(block, np.float64)
        values = np.empty((len(block), stop - start))
        values[:, stop - start - (last - first) :] = block
        bounds = np.searchsorted(self.early_rows, [start, stop])
        values[:, self.early_rows[slice(*bounds)] - start] = np.nan
        return values

    @np.errstate(all="ignore")
    def read_values(self, start: int, stop: int) -> Floats:
        """Return rows `start` to `stop`, of shape (K, n). An invalid row is not finite."""
        values = self._read_source(start, stop)
        for _ in range(self.expression.log_count):
            values = np.log(values)
        return values

    def find_invalid_rows(self) -> tuple[Array, Array]:
        """Return two masks: of the rows with no finite value, and of the lagged gaps among them."""
        row_count = len(self.source)
        is_invalid = ~np.isfinite(self.read_values(0, row_count)).all(axis=0)
        if self.lag and self.expression.variable in map(str, self.data.columns or ()):
            return is_invalid, np.isnan(self._read_source(0, row_count)).any(axis=0)
        is_gap = np.zeros(row_count, bool)
        is_gap[self.early_rows] = True
        return is_invalid, is_gap

    @np.errstate(all="ignore")
    def fit_basis(self, is_fitted: Array) -> Basis:
        """Learn the levels, knots or scaling from the rows in the mask `is_fitted`."""
        values = self.read_values(0, len(is_fitted))
        values = values if is_fitted.all() else values.compress(is_fitted, axis=1)
        with name_term_in_errors(self.expression):
            if self.factor is None:
                return fit_numeric_basis(self.expression, values, self.is_matrix)
            codes = np.flatnonzero(counts := np.bincount(values[0].astype(np.intp)))
            levels = [self.factor.levels[code] for code in codes.tolist()]
            if not self.factor.is_categorical and not self.expression.function:
                self._validate_text_levels(self.factor, levels, counts[codes])
            return fit_factor_basis(levels)

    def describe_invalid_row(self, row: int, basis: Basis | None = None) -> str:
        """Explain why the expression has no finite value at `row`."""
        prefix, location = f"term {self.expression.text!r}", self.data.format_location(row)
        if row in self.early_rows:
            return f"{prefix} has no value at {location}: the lag is before the sequence's start"
        if self.lag:
            prefix, location = f"{prefix} at {location}", self.data.format_location(row - self.lag)
        index = np.argmin(np.isfinite(self.read_values(row, row + 1)))
        value = self.source[row - self.lag, index]
        subject = f"column {index} of {self.expression.variable!r}"
        prefix = f"{prefix}: {subject if self.is_matrix else self.subject} is"
        if np.isnan(value) or (self.factor and value < 0):
            return f"{prefix} missing at {location}"
        if self.factor and isinstance(basis, FactorBasis):
            return (
                f"{prefix} {self.factor.levels[value]!r} at {location}, which is an unseen level; "
                f"the fitted levels are {format_names(basis.levels)}"
            )
        requirement = "log requires a positive value" if np.isfinite(value) else "it must be finite"
        return f"{prefix} {value:.10g} at {location}, but {requirement}"


def classify_rows(readers: list[ExpressionReader], row_count: int) -> tuple[Array, Array]:
    """Return two disjoint masks: of the rows with a missing or invalid value, and of lagged gaps.

    In a lagged gap, a lag is before the start of the sequence, so that no other value could be
    used, or the only absent values are lags of missing observations.
    """
    has_error, has_gap = np.zeros((2, row_count), bool)
    for reader in readers:
        is_invalid, is_gap = reader.find_invalid_rows()
        has_error |= is_invalid & ~is_gap
        has_gap |= is_gap
    for reader in readers:
        has_error[reader.early_rows] = False
    return has_error, has_gap & ~has_error


def describe_invalid_row(readers: list[ExpressionReader], row: int, bases: list[Basis]) -> str:
    """Explain why `row` is NaN. A lagged gap is the reason only if there is no other."""
    reasons = [
        (bool(reader.find_invalid_rows()[1][row]), index)
        for index, reader in enumerate(readers)
        if not np.isfinite(reader.read_values(row, row + 1)).all()
    ]
    if reasons:
        index = min(reasons)[1]
        return readers[index].describe_invalid_row(row, bases[index] if bases else None)
    with np.errstate(all="ignore"):
        pairs = zip(readers, bases, strict=True)
        columns = [basis.evaluate(reader.read_values(row, row + 1)) for reader, basis in pairs]
        reader = readers[np.argmax([np.abs(column).max() for column in columns])]
    location = reader.data.format_location(row)
    return f"term {reader.expression.text!r} overflows at {location}, far outside the fitted range"
