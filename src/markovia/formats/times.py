"""Parsing the column that orders the rows. Every reading of its text must give the same order."""

import re
from itertools import product

import numpy as np
import polars as pl

from .columns import parse_numbers, parse_text
from .grid import HEAD_LENGTH
from .table import RawTable

_DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y"]
_DATE_FORMATS += [
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%a %b %d %Y",
    "%A, %B %d, %Y",
    "%d%b%Y",
]
_DATE_FORMATS += [
    separator.join(f"%{field}" for field in fields)
    for separator, fields in product("/.-", ["dmy", "dmY", "mdy", "mdY", "ymd"])
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S%.f", "T%H:%M", "T%H:%M:%S%.f", " %I:%M %p"]
_TIME_FORMATS += [
    " %I:%M:%S %p",
    " %H:%M:%S%.f%#z",
    "T%H:%M:%S%.f%#z",
    "T%H:%M%#z",
    " %H:%M:%S%.f UTC",
]
_MONTH_FORMATS = ["%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y %b"]
_DATETIME_FORMATS = [*map("".join, product(_DATE_FORMATS, _TIME_FORMATS)), *_MONTH_FORMATS]

#: Dates that read as numbers which sort differently: each format, and a pattern for its text.
_NUMERIC_FORMATS = {
    "%d%m%Y": r"^\d{3,4}(?:19|20)\d\d$",
    "%m%d%Y": r"^\d{3,4}(?:19|20)\d\d$",
    "%m%Y": r"^\d\d?(?:19|20)\d\d$",
    "%m.%Y": r"^\d\d?\.(?:19|20)\d\d$",
    "%Y.%m": r"^(?:19|20)\d\d\.(?:[1-9]|1[0-2])$",
    "%d%m%y": r"^\d{5,6}$",
    "%m%d%y": r"^\d{5,6}$",
}
_YEAR_MONTH_PATTERN = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])$"
_CLOCK_PATTERN = r"(?i)^(\d{1,4}):([0-5]\d)(?::([0-5]\d))?(\.\d+)? ?(?:([ap])\.?m\.?)?$"
_PERIOD_PATTERN = r"(?i)^(?:[SHQMW][0-9]{1,2}[-/ ][0-9]{4}|([0-9]{4})[- ]?([SHQMW])([0-9]{1,2}))$"


def parse_times(table: RawTable, name: str, keys: pl.Series | None = None) -> pl.Series:
    """Return numbers, datetimes or durations. `keys` names the sequence of each row."""
    return _validate_readings(table, name, keys, list_readings(table, name, keys))


def _validate_readings(
    table: RawTable, name: str, keys: pl.Series | None, readings: list[pl.Series]
) -> pl.Series:
    """Return the first reading, if it is complete and all the others sort as it does."""
    times, *alternatives = readings
    if times.null_count():
        table.validate_cells(
            name, parse_text(table, name).is_null(), "but every row requires a time"
        )
    reason = "which is not a number or a date in the column's format: specify --date-format"
    table.validate_cells(name, times.is_null(), reason)
    for alternative in alternatives:
        reason = (
            "which sorts differently in two date formats: specify --date-format, such as %d/%m/%Y"
        )
        reason += ", or --date-format number" * times.dtype.is_numeric()
        table.validate_cells(name, alternative.rank("dense") != times.rank("dense"), reason)
    if times.dtype == pl.Duration:
        _validate_single_day(table, name, times, keys)
    return times


def parse_exact_times(table: RawTable, name: str, keys: pl.Series | None = None) -> pl.Series:
    """As `parse_times`, where the intervals matter too: readings that differ are an error."""
    readings = list_readings(table, name, keys)
    times, alternatives = _validate_readings(table, name, keys, readings), readings[1:]
    if times.dtype.is_numeric() and not table.source.date_format:
        text = parse_text(table, name)
        dates = text.str.to_date("%Y%m%d", strict=False)
        is_date = not dates.null_count() and times.is_between(18_000_000, 22_000_000).all()
        alternatives += [dates] * is_date
        if text.str.contains(_YEAR_MONTH_PATTERN).all():
            alternatives.append(_parse_datetimes(text, "%Y%m"))
    for alternative in alternatives:
        is_comparable = alternative.dtype == times.dtype
        is_different = alternative != times if is_comparable else times.is_not_null()
        reason = "which has two readings: specify --date-format, such as %d/%m/%Y"
        table.validate_cells(name, is_different, reason + " or number" * times.dtype.is_numeric())
    return times


def list_readings(table: RawTable, name: str, keys: pl.Series | None) -> list[pl.Series]:
    """The reading that parses most cells, and then each other one that parses all."""
    column, date_format = table.get_typed_column(name), table.source.date_format
    if column.dtype.is_temporal():
        return [
            column.cast(pl.Int64).cast(pl.Duration("ns")) if column.dtype == pl.Time else column
        ]
    text, typed = parse_text(table, name), table.typed_cells.get(name)
    if date_format in (None, "number"):
        head = table.select_rows(slice(HEAD_LENGTH))  # It takes long to find no number in dates.
        numbers = parse_numbers(head, name, required=bool(date_format))
        if numbers is not None and len(numbers) < len(text):
            numbers = parse_numbers(table, name)
        if numbers is not None:
            return [numbers, *([] if date_format else _list_numeric_dates(text, numbers, keys))]
    if typed is not None and typed.dtype.is_temporal():  # Only the cells of text need a format.
        text = text.set(typed.is_not_null(), None)
    first = text.drop_nulls()[:1].extend_constant("", 1)[:1]
    if date_format:
        readings = [_parse_datetimes(text, date_format)]
    elif first.str.contains(_CLOCK_PATTERN).any():
        readings = [_parse_durations(text)]
    elif first.str.contains(_PERIOD_PATTERN).any():
        readings = [_parse_periods(text)]
    else:
        formats = [
            each for each in _list_formats_like(first[0]) if _parse_datetimes(first, each).count()
        ]
        readings = [_parse_datetimes(text, each) for each in formats]
    if typed is not None and typed.dtype.is_temporal():
        readings = [each.fill_null(typed.cast(each.dtype, strict=False)) for each in readings]
    times = min(readings, key=pl.Series.null_count, default=text.clear(len(text)))
    return [times, *(each for each in readings if each is not times and not each.null_count())]


def _list_formats_like(cell: str) -> list[str]:
    """The formats that have the punctuation of `cell`. Trying all of them would take 0.1 s."""

    def get_punctuation(text: str) -> str:
        return re.sub(r"[^-/.:,]", "", re.sub(r"%\.f|%#z", "", text))

    punctuation = get_punctuation(cell)
    return [each for each in _DATETIME_FORMATS if punctuation.startswith(get_punctuation(each))]


def _list_numeric_dates(
    text: pl.Series, numbers: pl.Series, keys: pl.Series | None
) -> list[pl.Series]:
    readings = []
    for date_format, pattern in _NUMERIC_FORMATS.items():
        if not all(part.str.contains(pattern).all() for part in (text[:HEAD_LENGTH], text)):
            continue
        # Decimal years, and six digits that already sort well, need evidence of being dates.
        if date_format == "%Y.%m" and not text.str.ends_with(".10").any():
            continue
        if date_format.endswith("%y") and (
            text.str.contains(_YEAR_MONTH_PATTERN).all() or get_direction(numbers, keys)
        ):
            continue
        if not (times := _parse_datetimes(text, date_format)).null_count():
            readings.append(times)
    return readings


def _parse_datetimes(text: pl.Series, date_format: str) -> pl.Series:
    if re.fullmatch(r"(%[dmyY])+", date_format):  # A spreadsheet drops the leading zero.
        text = text.str.zfill(len(date_format) + 2 * date_format.count("Y"))
    if re.fullmatch(r"(%[mbByY]\W?)+", date_format):  # Polars needs a day.
        suffix = "|%d" if re.search("[mbB]", date_format) else "|%j"
        text, date_format = text + "|1", date_format + suffix
    try:
        if re.search("%[^HIMSp.f]", date_format):
            times = text.str.to_datetime(date_format, strict=False)
        else:
            return (
                text.str.to_time(date_format, strict=False).cast(pl.Int64).cast(pl.Duration("ns"))
            )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"--date-format {date_format!r} is invalid: {error}") from None
    if not times.count():
        return times
    if date_format.startswith("%y") and "%b" not in date_format:  # 1/2/03 is not in 2001.
        times = times.set(~text.str.contains(r"^\d\d\D?\d\d").fill_null(False), None)
    if "%y" in date_format and times.count():
        return _assign_centuries(times)
    return times.set((times.dt.year() < 100).fill_null(False), None)  # %Y also matches 2 digits.


def _assign_centuries(times: pl.Series) -> pl.Series:
    """Read two-digit years so that they span the fewest years, and end by 2068."""
    years = times.dt.year()
    digits = np.unique(years.drop_nulls().to_numpy() % 100)
    first = int(digits[np.diff(digits, prepend=digits[-1] - 100).argmax()])
    offsets = (years - first) % 100
    century = 2000 if first + np.max((digits - first) % 100) <= 68 else 1900
    shifts = century + first + offsets - years
    return times.dt.offset_by(shifts.cast(pl.String) + "y") if (shifts != 0).any() else times


def _parse_durations(text: pl.Series) -> pl.Series:
    """Times of day, and elapsed times such as 36:00:00."""
    hours, minutes, seconds, fraction, half = text.str.extract_groups(
        _CLOCK_PATTERN
    ).struct.unnest()
    hours = hours.cast(pl.Int64, strict=False)
    hours = hours.zip_with(
        half.is_null(), hours % 12 + 12 * (half.str.to_lowercase() == "p").cast(pl.Int64)
    )
    total = (60 * hours + minutes.cast(pl.Int64, strict=False)) * 60
    total += seconds.cast(pl.Float64, strict=False).fill_null(0) + fraction.cast(
        pl.Float64, strict=False
    ).fill_null(0)
    return (1e6 * total).round().cast(pl.Int64).cast(pl.Duration("us")).rename(text.name)


def _parse_periods(text: pl.Series) -> pl.Series:
    """The start of each half-year, quarter, month or week, as in 2024Q1, Q1 2024 or 2024M03."""
    normalized = text.str.to_uppercase().str.replace(r"^([A-Z]\d+)[-/ ](\d{4})$", "$2$1")
    year, unit, number = normalized.str.extract_groups(_PERIOD_PATTERN).struct.unnest()
    lengths = unit.replace_strict({"S": 6, "H": 6, "Q": 3, "M": 1, "W": 1}, default=None)
    offsets = ((number.cast(pl.Int64, strict=False) - 1) * lengths).cast(pl.String)
    suffixes = unit.replace_strict({"W": "w"}, default="mo")
    return _parse_datetimes(year, "%Y").dt.offset_by(offsets + suffixes).rename(text.name)


def compute_steps(times: pl.Series, keys: pl.Series | None) -> pl.Series:
    """Each time minus the previous one of its sequence, in the file's order; null for the first."""
    values = times.to_physical()
    values = values if values.dtype.is_float() else values.cast(pl.Int64, strict=False)
    if keys is None:
        return values.diff()
    return pl.DataFrame({"time": values, "key": keys}).select(pl.col("time").diff().over("key"))[
        :, 0
    ]


def get_direction(times: pl.Series, keys: pl.Series | None) -> int:
    """1 if no sequence goes back in time, -1 if none goes forward, and 0 for both or neither."""
    steps = compute_steps(times, keys)
    return int((steps > 0).any()) - int((steps < 0).any())


def _validate_single_day(
    table: RawTable, name: str, times: pl.Series, keys: pl.Series | None
) -> None:
    """Refuse times of day that are in order except where they pass midnight."""
    seconds = times.dt.total_seconds()
    steps = compute_steps(seconds, keys)
    is_wrap = (steps.abs() > 12 * 3600).fill_null(False)
    for sign in (1, -1) if (seconds < 24 * 3600).all() else ():
        others = sign * steps.filter(~is_wrap)
        if (others > 0).any() and not (others < 0).any():
            reason = "which may be on another day: add the date, or omit --order"
            table.validate_cells(name, is_wrap & (sign * steps < 0), reason)
