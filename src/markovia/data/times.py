"""Observation times, as numbers. Dates and durations are in days."""

from typing import Any

import numpy as np

from ..core.arrays import Floats

_DAY = np.timedelta64(1, "D")


def convert_times(times: Any, name: str = "times") -> Floats:
    """A float64 copy of numbers, dates, durations or ISO 8601 text, with NaN where missing."""
    if getattr(getattr(times, "dtype", None), "tz", None):  # NumPy has no time zones.
        times = getattr(times, "dt", times).tz_convert(None)
    values = np.asarray(times)
    for dtype in ("float64", "datetime64[us]", "timedelta64[us]") * (values.dtype.kind in "OUT"):
        try:
            values = values.astype(dtype)
            break
        except TypeError, ValueError:
            continue
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]") - np.datetime64(0, "us")
    if values.dtype.kind == "m":
        return np.asarray(values / _DAY)
    if values.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be numbers, dates or durations, not {values.ravel()[:3]}")
    return values.astype(np.float64)
