"""Parsing the columns that formulas read, as numbers or as the levels of a factor."""

from collections.abc import Mapping

import polars as pl

from ..core.errors import prefix_errors
from . import columns
from .column_types import ColumnType, CovariateTypes
from .grid import HEAD_LENGTH, NULL_TOKENS, NUMERIC_PATTERN
from .table import RawTable

_FACTOR_ADVICE = ", or write factor({}) if each value is a level"
_LEVEL_NUMBER_PATTERN = (
    r"^[-+\u2212]?(?:0|[1-9]\d{0,2}(?:[\s',.]\d{3})+|[1-9]\d{0,14})?(?:[.,]\d+)?$"
)
_QUANTITY_PATTERN = r"^[-+(]?\p{Sc}\s*[-+]?[\d.,]+\)?$|^[-+]?[\d.,]+\s*[^\d\s]{1,5}$"
_MAX_QUANTITY_LEVEL_COUNT = 10
_BOOLEANS = {"false": 0, "true": 1}


def find_covariate_columns(table: RawTable, covariates: CovariateTypes) -> dict[str, str]:
    """By the name of each column that the formulas read, their spelling of it."""
    spellings: dict[str, str] = {}
    for name, covariate in covariates.items():
        with prefix_errors(covariate.origin):
            if (first := spellings.setdefault(table.find_column(name), name)) != name:
                raise ValueError(f"{name!r} and {first!r} name the same column: use one spelling")
    return spellings


def parse_covariates(
    table: RawTable, covariates: CovariateTypes, observations: Mapping[str, pl.Series]
) -> pl.DataFrame:
    """Return the columns under the formulas' names. Those in `observations` are already parsed."""
    series = dict(observations)
    for name, covariate in covariates.items():
        if name not in series:
            with prefix_errors(covariate.origin):
                series[name] = _parse_column(table, table.find_column(name), covariate.column_type)
    return pl.DataFrame({name: series[name] for name in covariates})


def _parse_column(table: RawTable, name: str, column_type: ColumnType) -> pl.Series:
    column = table.get_typed_column(name)
    if isinstance(column_type, tuple) and any(isinstance(level, str) for level in column_type):
        return columns.parse_observed_symbols(table, name, column_type)
    if column.dtype.is_temporal():
        return column  # The design rejects it, with advice.
    if (booleans := _parse_booleans(table, name)) is not None:
        return booleans
    if column_type == "symbols":
        return _parse_levels(table, name)
    if column_type is None and column.dtype in (pl.Categorical, pl.Enum):
        return columns.parse_observed_symbols(table, name)
    advice = (
        "" if column_type else _FACTOR_ADVICE.format(name if name.isidentifier() else f"`{name}`")
    )
    numbers = columns.parse_numbers(table, name, bool(column_type), advice)
    if numbers is None:
        _reject_quantities(table, name, advice)
        return columns.parse_observed_symbols(table, name)
    table.numeric_columns[name] = numbers
    return numbers


def _reject_quantities(table: RawTable, name: str, advice: str) -> None:
    """Reject many distinct dates, or numbers with a unit, each of which would be a level."""
    text = columns.parse_text(table, name)
    levels, pattern = text.drop_nulls().unique(), f"{_QUANTITY_PATTERN}|{NUMERIC_PATTERN}"
    if levels.str.contains(pattern).sum() > max(_MAX_QUANTITY_LEVEL_COUNT, len(levels) / 2):
        reason = f"which is not a plain number: convert the column to numbers{advice}"
        table.validate_cells(
            name, text.str.contains(pattern) & text.cast(pl.Float64, strict=False).is_null(), reason
        )


def _parse_booleans(table: RawTable, name: str) -> pl.Series | None:
    """Read TRUE and FALSE as 1 and 0, as in a typed format. Other text gives None."""
    if table.get_typed_column(name).dtype != pl.String:
        return None
    text = columns.parse_text(table, name)
    if not text.head(HEAD_LENGTH).str.to_lowercase().is_in(list(_BOOLEANS)).any():
        return None
    text = columns.replace_null_tokens(text, NULL_TOKENS).str.to_lowercase()
    values = text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Int64)
    return values if values.count() == text.count() else None


def _parse_levels(table: RawTable, name: str) -> pl.Series:
    """Return numbers, which later files may format in any way, unless the cells are codes.

    Codes have a word, a leading zero, or two spellings of one number, such as 1.1 and 1.10.
    """
    null_tokens = [""] if table.source.na == "symbol" else NULL_TOKENS
    text = columns.replace_null_tokens(columns.parse_text(table, name), null_tokens)
    if text.str.contains(_LEVEL_NUMBER_PATTERN).all():
        numbers = columns.parse_numbers(table, name, False, "")
        spellings = text.str.replace(r"[.,]0+$", "")
        if numbers is not None and numbers.n_unique() >= spellings.n_unique():
            return numbers
    return columns.parse_observed_symbols(table, name)
