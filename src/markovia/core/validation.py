"""Argument validation. Each `ValueError` names the parameter and locates the invalid entry."""

from collections.abc import Hashable, Iterable
from itertools import islice
from numbers import Integral, Real
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array, Floats, Seed, make_read_only
from .errors import format_parameter

#: The maximum absolute difference between a distribution's sum and 1.
SUM_TOLERANCE = 1e-6
_MAX_FLOAT32_SUM_ERROR = 1e-3
_MAX_NAME_COUNT = 10_000_000


def find_invalid_index(is_valid: Array) -> tuple[int, ...]:
    """Return the index of the first False entry."""
    return tuple(np.argwhere(~is_valid)[0].tolist())


def validate_entries(is_valid: Array, values: Array, name: str, requirement: str) -> None:
    """Raise `ValueError` for the first entry of `values` at which `is_valid` is False."""
    if not is_valid.all():
        index = find_invalid_index(is_valid)
        entry = f"{format_parameter(name)}{list(index) or ''}"
        raise ValueError(f"{entry} is {values[index]:.10g}, but {requirement}")


def validate_array(values: ArrayLike, name: str, *dimensions: int) -> Floats:
    """Return a finite, non-empty float64 copy whose `ndim` is one of `dimensions`."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be real numbers, in rows of one length: {error}") from None
    if array.ndim not in dimensions:
        expected = " or ".join(map(str, dimensions))
        raise ValueError(f"{name} must have {expected} dimension(s), but has shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    validate_entries(np.isfinite(array), array, name, "it must be finite")
    return array


def validate_positive_array(values: ArrayLike, name: str, *dimensions: int) -> Floats:
    """Call `validate_array`, and require entries above 0."""
    array = validate_array(values, name, *dimensions)
    validate_entries(array > 0, array, name, "it must be positive")
    return array


def validate_non_negative_array(values: ArrayLike, name: str, *dimensions: int) -> Floats:
    """Call `validate_array`, and require entries of 0 or more."""
    array = validate_array(values, name, *dimensions)
    validate_entries(array >= 0, array, name, "it cannot be negative")
    return array


def validate_sums(sums: Array, terms: Floats, name: str) -> Array:
    """Check that distributions sum to 1, and return the divisor that normalizes each.

    A sum within `SUM_TOLERANCE` has divisor 1. If every term is a float32 value, the tolerance is
    the rounding error of a float32 sum along the last axis of `terms`.
    """
    errors = np.abs(sums - 1)
    invalid = inexact = errors > SUM_TOLERANCE
    if inexact.any() and terms.max() <= 1 and (terms.astype(np.float32) == terms).all():
        invalid = inexact & (errors > min(terms.shape[-1] * 2.0**-24, _MAX_FLOAT32_SUM_ERROR))
    if invalid.any():
        index = find_invalid_index(~invalid)
        row = f"row {', '.join(map(str, index))} of " if index else ""
        raise ValueError(f"{row}{name} sums to {sums[index]:.10g}, not 1")
    return np.where(inexact, sums, 1.0)


def validate_distributions(values: ArrayLike, name: str, *dimensions: int) -> Floats:
    """Return a non-negative float64 copy that sums to 1 along the last axis."""
    array = validate_non_negative_array(values, name, *dimensions)
    array /= validate_sums(np.asarray(array.sum(axis=-1)), array, name)[..., None]
    return array


def validate_shape(
    actual: tuple[int, ...], expected: tuple[int, ...], name: str, source: str
) -> None:
    """Require the `expected` shape. `source` names the parameter that determines it."""
    if actual != expected:
        name = format_parameter(name)
        raise ValueError(f"{name} has shape {actual}, but must have {expected} to match {source}")


def broadcast_array(values: ArrayLike, shape: tuple[int, ...], name: str) -> Floats:
    """Return a float64 copy of `values` in `shape`, by NumPy's rules for broadcasting."""
    try:
        return np.array(np.broadcast_to(values, shape), np.float64)
    except ValueError:
        actual = f"{format_parameter(name)} has shape {np.shape(values)}"
        raise ValueError(f"{actual}, which does not broadcast to {shape}") from None


def validate_integer(value: object, name: str, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an `int` within the inclusive bounds. Booleans are rejected."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(
            f"{format_parameter(name)} must be an integer, {minimum} or more, not {value!r}"
        )
    if maximum is not None and int(value) > maximum:
        raise ValueError(f"{format_parameter(name)} is {value:,}, but the limit is {maximum:,}")
    return int(value)


def validate_non_negative(value: object, name: str) -> float:
    """Return `value` as a finite `float` of 0 or more."""
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        name = format_parameter(name)
        raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}")
    return float(value)


def validate_length[T](values: Iterable[T], name: str, limit: int = _MAX_NAME_COUNT) -> list[T]:
    """Return `values` as a list, without exhausting an iterable that is longer than `limit`."""
    items = list(islice(values, limit + 1))
    if len(items) > limit:
        raise ValueError(f"{name} has more entries than the limit of {limit:,}")
    return items


def validate_names(values: Iterable[Any] | None, count: int, name: str) -> tuple[Hashable, ...]:
    """Return `count` distinct strings or finite numbers; 0 to `count - 1` if `values` is None."""
    if values is None:
        return tuple(range(count))
    if not isinstance(values, Iterable) or isinstance(values, set | frozenset):
        raise ValueError(f"{name} must be a list of names, not {values!r}")
    values = values.tolist() if isinstance(values, np.ndarray) else values
    names = tuple(validate_length(values, name, max(count, _MAX_NAME_COUNT)))
    if set(map(type, names)) <= {int, str} and len(set(names)) == len(names) == count:
        return names
    names = tuple(value.item() if isinstance(value, np.generic) else value for value in names)
    if len(names) != count:
        raise ValueError(f"{name} has {len(names)} names, but the parameters have {count} {name}")
    seen = set()
    for index, value in enumerate(names):
        if not isinstance(value, str | int | float) or value != value or value in (np.inf, -np.inf):
            raise ValueError(f"{name}[{index}] is {value!r}, but a name is text or a finite number")
        if value in seen:
            raise ValueError(f"{name}[{index}] repeats the name {value!r}")
        seen.add(value)
    return names


def validate_choice(value: object, name: str, *choices: str) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        expected = " or ".join(map(repr, choices))
        raise ValueError(f"{format_parameter(name)} must be {expected}, not {value!r}")
    return value


def validate_indices(values: ArrayLike, count: int, name: str = "states") -> Array:
    """Return read-only int32 indices below `count`, which kernels use without bounds checks."""
    array = np.asarray(values)
    if array.dtype.kind not in "iu":
        raise ValueError(f"{name} must be integers from 0 to {count - 1}, not {array.dtype}")
    if not 0 <= array.min(initial=0) <= array.max(initial=0) < count:
        is_valid = (array >= 0) & (array < count)
        validate_entries(is_valid, array, name, f"it must be from 0 to {count - 1}")
    return make_read_only(np.ascontiguousarray(array, np.int32))


def create_rng(seed: Seed) -> np.random.Generator:
    """Return a random generator. A `seed` of None uses entropy from the operating system."""
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    return np.random.default_rng(validate_integer(seed, "seed", 0))


def compute_critical_value(level: float) -> float:
    """Return z such that P(|Z| < z) is `level`, for a standard normal Z."""
    if not isinstance(level, Real) or not 0 < level < 1:
        name = format_parameter("level")
        raise ValueError(f"{name} must be between 0 and 1, such as 0.95, not {level!r}")
    return -NormalDist().inv_cdf((1 - level) / 2)
