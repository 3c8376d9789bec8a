"""Conversion of arrays, series, lists and text to one array of steps."""

from contextlib import suppress

import numpy as np

from ..core.arrays import Array
from .tensors import copy_to_host, is_tensor, validate_tensor

_NULL_TYPE_NAMES = "NoneType", "NAType", "MaskedConstant"


def as_steps(data: object) -> Array:
    """Convert data to a contiguous array of shape (T,) or (T, D), with NaN or None if missing."""
    values = data if type(data) is np.ndarray else _as_array(data)
    validate_step_shape(values.shape)
    if values.dtype.kind in "OT":
        values = _normalize_objects(values.astype(object))
    elif values.dtype.kind == "S":
        values = values.astype(str)
    elif values.dtype.kind not in "biufU":
        raise ValueError(f"observations must be real numbers or text, not {values.dtype}")
    elif not values.dtype.isnative or values.dtype.char in "eg":
        values = values.astype(np.float64 if values.dtype.kind == "f" else values.dtype.str[1:])
    return np.ascontiguousarray(values)


def validate_step_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 2):
        hint = "; for several sequences, write Sequences.of(...)" if shape else ""
        raise ValueError(f"a sequence must have shape (T,) or (T, D), not {tuple(shape)}{hint}")
    if 0 in shape:
        raise ValueError("the data is empty")


def _as_array(data: object) -> Array:
    if is_tensor(data):
        validate_tensor(data)
        return copy_to_host(data)
    if isinstance(data, str):
        return np.frombuffer(data.encode("utf-32-le"), dtype="<U1")
    if isinstance(data, bytes):
        return np.frombuffer(data, dtype=np.uint8)
    if hasattr(data, "mask") and isinstance(data, np.ma.MaskedArray):
        if not np.ma.is_masked(data):
            return np.asarray(data)
        null = np.nan if data.dtype.kind in "biuf" else np.array(None)
        return np.where(data.mask, null, data.data)
    try:
        values = np.asarray(data)
    except ValueError:
        values = np.asarray(data, dtype=object)
    if values.dtype.kind == "f" and hasattr(data, "to_list") and _exceeds_exact_integers(values):
        return np.array(data.to_list(), dtype=object)
    # NumPy converts NaN and numbers to strings in a list that also has strings.
    if values.dtype.kind == "U" and isinstance(data, list | tuple):
        return np.asarray(data, dtype=object)
    return values


def _normalize_objects(values: Array) -> Array:
    """Convert objects to float64 if all are numeric; otherwise replace every null with None."""
    types = set(map(type, values.flat))
    if types == {str}:
        return values
    if any(issubclass(cls, list | tuple | np.ndarray) for cls in types):
        rows = [row for row in values if row is not None]
        if len({np.shape(row) for row in rows}) > 1 or values.ndim > 1:
            advice = "for several sequences, write Sequences.of([first, second])"
            raise ValueError(f"the rows differ in length; {advice}")
        null_row = np.full(np.shape(rows[0]), None)  # Replaces a row that is None.
        return as_steps([null_row if row is None else row for row in values])
    null_types = {cls for cls in types if cls.__name__ in _NULL_TYPE_NAMES}
    is_null = np.frompyfunc(lambda value: type(value) in null_types or bool(value != value), 1, 1)
    with np.errstate(invalid="ignore"):  # Comparing NaN may set the floating-point status flag.
        values = np.where(is_null(values).astype(bool), np.array(None), values)
    if all(hasattr(cls, "__float__") and not issubclass(cls, str) for cls in types - null_types):
        with suppress(OverflowError):  # An integer beyond the range of float64 stays an object.
            floats = values.astype(np.float64)
            return values if int in types and _exceeds_exact_integers(floats) else floats
    return values


def _exceeds_exact_integers(floats: Array) -> bool:
    """Test for magnitudes at which float64 merges distinct integers, such as hashes."""
    return bool(np.fmax.reduce(np.abs(floats), axis=None, initial=0) >= 2**53)
