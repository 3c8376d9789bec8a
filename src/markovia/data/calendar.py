"""The times of steps as NumPy arrays, and the times that would follow them."""

from typing import Any

import narwhals as nw
import numpy as np

from ..core.arrays import Array, Integers
from .sequences import Sequences

_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_MIN_MONTH_LENGTH, _MAX_DAY_SHIFT = 24 * _DAY, 4 * _DAY
_MIN_WEEKDAY_COUNT = 6  # With fewer, a weekend may be absent by chance.


def _is_period(labels: nw.Series[Any]) -> bool:
    return str(getattr(labels.to_native(), "dtype", "")).startswith("period")


def convert_labels(labels: nw.Series[Any]) -> Array:
    """Numbers, durations or dates. A time in a zone is its local time, and a period its start."""
    if _is_period(labels):
        return np.asarray(labels.to_native().dt.to_timestamp())
    if getattr(labels.dtype, "time_zone", None):
        labels = labels.dt.replace_time_zone(None)
    values = labels.to_numpy()
    if values.dtype.kind in "OU":  # Objects, or ISO 8601 text.
        items = [each.removesuffix("Z") if isinstance(each, str) else each for each in values]
        is_duration = hasattr(items[0], "total_seconds")
        return np.array(items, "timedelta64[us]" if is_duration else "datetime64")
    return values


def _find_modal_gap(times: Array, data: Sequences) -> Any:
    """The most frequent difference between consecutive steps; None if none is positive."""
    gaps = np.diff(times)[~data.first_step_mask[1:]]
    if not len(gaps := gaps[gaps > np.zeros_like(gaps)]):
        return None
    distinct, counts = np.unique(gaps, return_counts=True)
    # Irregular times have no frequent difference.
    return (
        distinct[counts.argmax()] if 3 * counts.max() > len(gaps) else np.sort(gaps)[len(gaps) // 2]
    )


def _extend_dates(times: Array, data: Sequences, gap: Any, steps: Integers) -> Array:
    """Continue calendar months, weekdays, or a constant `gap`."""
    last, days = times[data.last_indices, None], times.astype("datetime64[D]")
    last_days, months = days[data.last_indices, None], times.astype("datetime64[M]")
    to_end, from_start = (
        (months + _MONTH).astype(days.dtype) - days,
        days - months.astype(days.dtype),
    )
    if gap >= _MIN_MONTH_LENGTH and min(np.ptp(to_end), np.ptp(from_start)) <= _MAX_DAY_SHIFT:
        future = months[data.last_indices, None] + steps * _find_modal_gap(months, data)
        starts, ends = future.astype(days.dtype), (future + _MONTH).astype(days.dtype) - _DAY
        is_end = np.ptp(to_end) <= np.ptp(from_start) and to_end.max() <= _MAX_DAY_SHIFT + _DAY
        dates = ends if is_end else np.minimum(starts + from_start.min(), ends)
        if np.ptp(to_end if is_end else from_start) and np.is_busday(days).all():
            dates = np.busday_offset(dates, 0, "backward" if is_end else "forward")
    elif gap == _DAY and len(np.unique(days)) >= _MIN_WEEKDAY_COUNT and np.is_busday(days).all():
        dates = np.busday_offset(last_days, steps)
    else:
        return np.asarray(last + steps * gap)
    return np.asarray(dates + (last - last_days))


def _parse_integer_dates(numbers: Array) -> Array | None:
    """Dates for integers that all have the form 20240131, or all 202401; otherwise None."""
    if numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all() or (numbers % 1).any():
        return None
    digits = numbers.astype(np.int64) * 100 + 1 if numbers.max() < 1e6 else numbers.astype(np.int64)
    if digits.min() < 18_000_000 or digits.max() > 22_000_000:
        return None
    months = ((digits // 10_000 - 1970) * 12 + digits // 100 % 100 - 1).astype("datetime64[M]")
    dates = months + (digits % 100 - 1) * _DAY
    return dates if (_format_integer_dates(dates) == digits).all() else None


def _format_integer_dates(dates: Array) -> Integers:
    months = dates.astype("datetime64[M]")
    years, month_indices = np.divmod(months.astype(np.int64), 12)
    days = (dates - months).astype(np.int64) + 1
    return np.asarray((years + 1970) * 10_000 + (month_indices + 1) * 100 + days)


def _localize_times(utc_times: Array, labels: nw.Series[Any]) -> nw.Series[Any]:
    """A series with the name, library and time zone of `labels`."""
    series = nw.new_series(labels.name, utc_times, backend=labels.implementation)
    zone = labels.dtype.time_zone  # type: ignore[attr-defined]
    return series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)


def _convert_to_utc(local_times: Array, labels: nw.Series[Any]) -> Array:
    """A local time that daylight saving time skips or repeats has the offset of the day before."""

    def compute_offsets(utc_times: Array) -> Array:
        return np.asarray(convert_labels(_localize_times(utc_times, labels)) - utc_times)

    before, after = (local_times - compute_offsets(local_times + each) for each in (-_DAY, _DAY))
    is_before, is_after = (each + compute_offsets(each) == local_times for each in (before, after))
    return np.where(is_after & ~is_before, after, before)


def extend_labels(
    labels: nw.Series[Any], data: Sequences, horizon: int, interval: float | None = None
) -> nw.Series[Any] | None:
    """The labels of the next `horizon` steps of each sequence; None if their spacing is unknown.

    Args:
        interval: The spacing, in days for dates and durations. By default, that of `labels`.
    """
    steps, dtype, library = np.arange(1, horizon + 1), labels.dtype, labels.implementation
    if _is_period(labels):
        native = labels.to_native()
        gap = _find_modal_gap(native.array.asi8, data) or 1
        future = native.take(data.last_indices.repeat(horizon)) + np.tile(gap * steps, len(data))
        periods: nw.Series[Any] = nw.from_native(future, series_only=True)
        return periods
    times, zone = convert_labels(labels), getattr(dtype, "time_zone", None)
    if interval is None and (dates := _parse_integer_dates(times)) is not None:
        if (gap := _find_modal_gap(dates, data)) is None:
            return None
        digits = _format_integer_dates(_extend_dates(dates, data, gap, steps).ravel())
        digits //= 100 if times.max() < 1e6 else 1
        return nw.new_series(labels.name, digits, backend=library)
    if interval is None:
        gap = _find_modal_gap(times, data)
    else:
        gap = (
            np.timedelta64(round(interval * 86_400e6), "us")
            if times.dtype.kind in "mM"
            else interval
        )
    if gap is None:
        return None
    # A change to daylight saving time keeps the local time of daily steps, but not of hourly ones.
    is_utc = zone and (gap < _DAY or interval is not None)
    if is_utc:
        times = convert_labels(labels.dt.convert_time_zone("UTC"))
    if interval is None and times.dtype.kind == "M" and "[M]" not in times.dtype.str:
        values = _extend_dates(times, data, gap, steps).ravel()
    else:
        values = (times[data.last_indices, None] + steps * gap).ravel()
    if not dtype.is_temporal() and not dtype.is_numeric():
        items = values.astype(str).tolist() if isinstance(labels[0], str) else values.tolist()
        return nw.new_series(labels.name, items, backend=library)
    values = values.astype(f"{values.dtype.kind}8[us]") if values.dtype.kind in "mM" else values
    if zone:
        return _localize_times(values if is_utc else _convert_to_utc(values, labels), labels)
    series = nw.new_series(labels.name, values, backend=library)
    return series.cast(dtype) if dtype == nw.Date and not (interval or 0) % 1 else series
