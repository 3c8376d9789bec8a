"""Detecting rows that are newest first, where no order column is named."""

import re

import polars as pl

from .columns import parse_text
from .grid import HEAD_LENGTH, NUMERIC_PATTERN
from .table import RawTable
from .times import compute_steps, list_readings

_NAME_PATTERN = re.compile(
    r"(?i)(?<![a-z])(t|(date)?time(stamp)?|date|day|week|month|year|period)(?![a-z])"
)
_YEAR_PATTERN = r"(?:^|[^0-9.])((?:19|20)[0-9]{2})(?:$|[^0-9])"
_MIN_TIMESTAMP = 10**8


def find_descending_column(table: RawTable, names: list[str], keys: pl.Series | None) -> str | None:
    """The first of `names` in which some sequence is newest first, unless one is in time order.

    Its times may be in an unknown format, so that parsing it asks for `--date-format`.
    """
    head, descending = table.select_rows(slice(HEAD_LENGTH)), []
    for name in names:
        try:
            if not (readings := _list_time_readings(head, name, None)):
                continue
            is_ascending = keys is None and any(_is_ascending(each, None) for each in readings)
            if not is_ascending:
                readings = _list_time_readings(table, name, keys)
        except ValueError:
            continue
        if is_ascending or any(_is_ascending(each, keys) for each in readings):
            return None
        descending += [name] * any(_has_descending_sequence(each, keys) for each in readings)
    return next(iter(descending), None)


def _list_time_readings(table: RawTable, name: str, keys: pl.Series | None) -> list[pl.Series]:
    """The readings of a column as times; none if it does not seem to hold times."""
    column, is_named = table.get_typed_column(name), _NAME_PATTERN.search(name)
    if column.dtype.is_temporal():
        return list_readings(table, name, keys)
    text = parse_text(table, name)
    if not text.head(HEAD_LENGTH).str.contains(f"{_YEAR_PATTERN}|{NUMERIC_PATTERN}").all():
        return []
    if not is_named and text.cast(pl.Float64, strict=False).count():
        return []
    try:
        readings = [
            each for each in list_readings(table, name, keys) if each.count() > len(each) / 2
        ]
    except ValueError:
        readings = []
    if not readings and is_named:
        return [text.str.extract(_YEAR_PATTERN).cast(pl.Int64)]
    return [
        each for each in readings if each.dtype.is_temporal() or (is_named and _is_calendar(each))
    ]


def _is_calendar(numbers: pl.Series) -> bool:
    """Whether numbers are years, timestamps or a count of steps, and not measured durations."""
    is_year = numbers.cast(pl.String).str.contains(
        r"^(?:1[5-9]|20)[0-9]{2}(?:[0-9]{2}){0,2}(?:\.|$)"
    )
    steps = numbers.diff().drop_nulls().abs()
    return bool(
        (is_year | (numbers > _MIN_TIMESTAMP)).all() or 4 * (steps == 1).sum() > 3 * len(steps)
    )


def _is_ascending(times: pl.Series, keys: pl.Series | None) -> bool:
    steps = compute_steps(times, keys)
    return (steps > 0).any() and not (steps < 0).any()


def _has_descending_sequence(times: pl.Series, keys: pl.Series | None) -> bool:
    """Whether some sequence goes back in time over twice as often as forward."""
    frame = pl.DataFrame({"step": compute_steps(times, keys)}).with_columns(
        key=0 if keys is None else keys
    )
    step = pl.col("step")
    return frame.group_by("key").agg((step < 0).sum() > 2 * (step > 0).sum())["step"].any()
