"""The exponentials of many rate matrices, and their derivatives, with one matrix in each lane.

A matrix is scaled until its greatest exit rate is small, and its diagonal is shifted so that no
entry is negative. The Taylor series and the squarings then have no terms that cancel, so even tiny
entries of stiff and defective matrices keep their relative precision.
"""

import numpy as np

from ...core.arrays import Floats
from ..simd.arithmetic import fma, maximum, minimum, where
from ..simd.compiler import compile_inline, compile_kernel
from ..simd.lanes import any_lane
from ..simd.memory import gather, load, load_scalar, store, store_scalar
from ..simd.vectors import LANES, Mask, Vector, get_lane_indices, splat

_MAX_SCALED_RATE = 1 / 8
_TAYLOR_ORDER = 10  # Exact to rounding at that rate, for a state that one jump reaches.
_MAX_JUMP_COUNT = 12  # Each further jump needs a term. Beyond this many, squarings add jumps.
_NO_DIRECTIONS = np.empty((0, 0, 0))


@compile_inline
def _multiply_matrices(
    size: int, left: Floats, right: Floats, factor: float, accumulate: bool, out: Floats
) -> None:
    for i in range(0, size * size * LANES, size * LANES):
        for j in range(0, size * LANES, LANES):
            total = splat(0.0)
            for k in range(0, size * LANES, LANES):
                total = fma(load(left, i + k), load(right, k * size + j), total)
            store(out, i + j, fma(total, factor, load(out, i + j) if accumulate else splat(0.0)))


@compile_inline
def _sum_row(size: int, matrix: Floats, row: int) -> Vector:
    total = splat(0.0)
    for j in range(row * size * LANES, (row + 1) * size * LANES, LANES):
        total += load(matrix, j)
    return total


@compile_inline
def _scale_entries(
    start: int, stop: int, source: Floats, factor: Vector, mask: Mask, out: Floats
) -> None:
    for k in range(start * LANES, stop * LANES, LANES):
        store(out, k, where(mask, load(source, k) * factor, load(out, k)))


@compile_kernel
def _fill_exponentials(
    rates: Floats, intervals: Floats, directions: Floats, scratch: Floats, out: Floats
) -> None:
    """`scratch` holds six matrices. With `directions`, `out` receives the derivatives."""
    size, area, has_directions = out.shape[1], out.shape[1] ** 2, len(directions) > 0
    shifted, direction, power, derivative = scratch[0], scratch[1], scratch[2], scratch[3]
    new_power, new_derivative = scratch[4], scratch[5]
    all_lanes = splat(0.0) == 0.0
    for start in range(0, len(intervals), LANES):
        indices = minimum(get_lane_indices() + float(start), len(intervals) - 1.0)
        for k in range(area):
            store(shifted, k * LANES, gather(rates, k, indices * (area if len(rates) > 1 else 0)))
            store(power, k * LANES, 0.0 if k % (size + 1) else 1.0)
            if has_directions:
                store(direction, k * LANES, gather(directions, k, indices * area))
                store(derivative, k * LANES, 0.0)
        max_rate = splat(0.0)
        for i in range(size):
            max_rate = maximum(_sum_row(size, shifted, i), max_rate)
        for i in range(size):
            store(shifted, i * (size + 1) * LANES, max_rate - _sum_row(size, shifted, i))

        step, squaring_counts, jump_count = gather(intervals, 0, indices), splat(0.0), size - 1
        while jump_count > _MAX_JUMP_COUNT:
            step, squaring_counts, jump_count = step * 0.25, squaring_counts + 2.0, jump_count // 2
        while any_lane(step * max_rate > _MAX_SCALED_RATE):
            is_long = step * max_rate > _MAX_SCALED_RATE
            step = where(is_long, step * 0.5, step)
            squaring_counts = squaring_counts + where(is_long, 1.0, 0.0)
        _scale_entries(0, area, shifted, step, all_lanes, shifted)
        _scale_entries(0, area * has_directions, direction, step, all_lanes, direction)

        for order in range(_TAYLOR_ORDER + jump_count, 0, -1):  # Horner's rule.
            if has_directions:
                _multiply_matrices(size, shifted, derivative, 1 / order, False, new_derivative)
                _multiply_matrices(size, direction, power, 1 / order, True, new_derivative)
            _multiply_matrices(size, shifted, power, 1 / order, False, new_power)
            for k in range(0, area * LANES, (size + 1) * LANES):
                store(new_power, k, load(new_power, k) + 1.0)
            power, new_power = new_power, power
            derivative, new_derivative = new_derivative, derivative

        factor = 1.0 / _sum_row(size, power, 0)  # It undoes the shift.
        _scale_entries(0, area, power, factor, all_lanes, power)
        _scale_entries(0, area * has_directions, derivative, factor, all_lanes, derivative)
        while any_lane(squaring_counts > 0.0):
            is_squared, squaring_counts = squaring_counts > 0.0, squaring_counts - 1.0
            if has_directions:
                _multiply_matrices(size, power, derivative, 1.0, False, new_derivative)
                _multiply_matrices(size, derivative, power, 1.0, True, new_derivative)
                _scale_entries(0, area, new_derivative, splat(1.0), is_squared, derivative)
            _multiply_matrices(size, power, power, 1.0, False, new_power)
            for i in range(size):  # Rows are renormalized, or rounding errors would compound.
                factor = 1.0 / _sum_row(size, new_power, i)
                _scale_entries(i * size, (i + 1) * size, new_power, factor, is_squared, power)

        result = derivative if has_directions else power
        for lane in range(min(LANES, len(intervals) - start)):
            for k in range(area):
                store_scalar(out, (start + lane) * area + k, load_scalar(result, k * LANES + lane))


def exponentiate_rates(
    rates: Floats, intervals: Floats, directions: Floats = _NO_DIRECTIONS
) -> Floats:
    """For each of K `intervals` t, the exponential of Q * t, with shape (K, N, N).

    Args:
        rates: The off-diagonal entries of Q, with a diagonal of 0: shape (K, N, N) or (1, N, N).
        directions: Shape (K, N, N), non-negative. With them, each result is instead the derivative
            of that exponential for a change of Q in its direction.
    """
    size = rates.shape[1]
    with np.errstate(over="ignore"):
        if not rates.max() * size * intervals.max() < np.inf:
            raise ValueError(
                f"the rate {rates.max():g} overflows in an interval of {intervals.max():g}"
            )
    inputs = (np.require(each, np.float64, ["C", "W"]) for each in (rates, intervals, directions))
    out = np.empty((len(intervals), size, size))
    _fill_exponentials(*inputs, np.empty((6, size * size * LANES)), out)  # type: ignore[call-arg]
    return out
