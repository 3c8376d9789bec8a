"""Steps of EM on flat arrays, which are so short that NumPy's calls would take most of the time."""

import math

from ...core.arrays import Floats, Integers
from ...core.domains import MIN_EXPECTED_COUNT
from ..simd.compiler import compile_short_kernel
from ..simd.memory import load_scalar, store_scalar

#: How an entry counts in the step length: not at all, by its coordinate, or by its square root.
HAS_UNIT, IS_UNITLESS, IS_CLOSED = range(3)

_MAX_LOG_STEP = 8.0  # A longer extrapolation could take a decreasing probability to almost 0.


@compile_short_kernel
def extrapolate_coordinates(
    values: Floats, coordinates: Floats, kinds: Integers, max_length: float, out: Floats
) -> float:
    """Write SQUAREM's point beyond the three rows of `coordinates`, and return its step length."""
    size, first_norm, second_norm = len(out), 0.0, 0.0
    for k in range(size):
        a = b = c = 0.0
        if load_scalar(kinds, k) == IS_CLOSED:  # So vanishing probabilities have little weight.
            a, b = math.sqrt(load_scalar(values, k)), math.sqrt(load_scalar(values, size + k))
            c = math.sqrt(load_scalar(values, 2 * size + k))
        elif load_scalar(kinds, k) == IS_UNITLESS:
            a, b = load_scalar(coordinates, k) / 4, load_scalar(coordinates, size + k) / 4
            c = load_scalar(coordinates, 2 * size + k) / 4
        first_norm += (b - a) * (b - a)
        second_norm += (c - 2 * b + a) * (c - 2 * b + a)
    length = math.sqrt(first_norm / second_norm) if second_norm > 0 else math.inf
    length = max_length if length > max_length else length
    for k in range(size):
        a, b = load_scalar(coordinates, k), load_scalar(coordinates, size + k)
        c = load_scalar(coordinates, 2 * size + k)
        step = (length - 1) * 2 * (b - a) + (length * length - 1) * ((c - b) - (b - a))
        if load_scalar(kinds, k) != HAS_UNIT and not abs(step) <= _MAX_LOG_STEP:
            # A probability of 0 has no finite coordinate, so its step is NaN.
            step = math.copysign(_MAX_LOG_STEP, step) if step == step else 0.0
        store_scalar(out, k, c + step)
    return length


@compile_short_kernel
def normalize_distributions(values: Floats, bounds: Integers) -> bool:
    """Divide each range between `bounds` by its sum. Return False if one has no data."""
    for index in range(len(bounds) - 1):
        start, stop, total = load_scalar(bounds, index), load_scalar(bounds, index + 1), 0.0
        for k in range(start, stop):
            total += load_scalar(values, k)
        if not total >= MIN_EXPECTED_COUNT:
            return False
        for k in range(start, stop):
            store_scalar(values, k, load_scalar(values, k) / total)
    return True


@compile_short_kernel
def compute_ratios(
    statistics: Floats, indices: Integers, pseudocounts: Floats, min_values: Floats, out: Floats
) -> bool:
    """Compute (numerator + pseudocount) / divisor. Return False for no data, or a value too small.

    The rows of `indices` locate the numerators, the divisors and the expected step counts in
    `statistics`. -1 stands for no divisor or no count.
    """
    size = len(out)
    for k in range(size):
        divisor, weight = load_scalar(indices, size + k), load_scalar(indices, 2 * size + k)
        value = load_scalar(statistics, load_scalar(indices, k)) + load_scalar(pseudocounts, k)
        value /= load_scalar(statistics, divisor) if divisor >= 0 else 1.0
        if weight >= 0 and load_scalar(statistics, weight) < MIN_EXPECTED_COUNT:
            return False
        if not load_scalar(min_values, k) <= value < math.inf:
            return False
        store_scalar(out, k, value)
    return True
