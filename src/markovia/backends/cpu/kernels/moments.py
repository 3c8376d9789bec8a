"""Each state's weighted count, mean and centered sum of squares, in one pass over a block.

The sums are taken around a pivot: the observation with the state's maximum weight. Unlike the
origin or the state's current mean, it cannot be far from the new mean, so cancellation is small.
"""

import math

from ....core.arrays import Floats
from ...routines.moments import merge_moments
from ...simd.arithmetic import fma, maximum, where, where_positive
from ...simd.compiler import compile_inline, compile_kernel
from ...simd.lanes import any_lane, get_lane, reduce_add, reduce_max
from ...simd.memory import (
    allocate_tile,
    load,
    load_scalar,
    load_splat,
    store,
    store_scalar,
    view_floats,
)
from ...simd.vectors import HALF_PANEL_SIZE, LANES, splat, splat_panel
from ...tuning import PACKING_DEPTH
from .cross_product import PACKED_SIZE, accumulate_cross_product


@compile_inline
def _find_max_weight(weights: Floats, state: int, x: Floats, column: int) -> int:
    """The offset in `x` of the step of maximum weight. A `column` >= 0 must be observed there."""
    max_weights, best, column_count = splat(-1.0), splat(0.0), x.shape[1]
    for t in range(len(x)):
        value = load(x, (t * column_count + column) * LANES) if column >= 0 else splat(0.0)
        weight = where(value == value, load(weights, (t * weights.shape[1] + state) * LANES), -1.0)
        best, max_weights = where(weight > max_weights, t, best), maximum(weight, max_weights)
    lane = 0
    while lane < LANES - 1 and get_lane(max_weights, lane) != get_lane(reduce_max(max_weights), 0):
        lane += 1
    return int(int(get_lane(best, lane)) * column_count * LANES + lane)


@compile_inline
def _find_pivots(x: Floats, weights: Floats, pivots: Floats) -> None:
    """Fill `pivots`, of shape (D, N)."""
    state_count = weights.shape[1]
    for j in range(state_count):
        best = 0
        for d in range(-1, x.shape[1]):
            offset = best
            if d < 0 or math.isnan(load_scalar(x, best + d * LANES)):
                offset = _find_max_weight(weights, j, x, d)
            if d < 0:
                best = offset
            else:
                pivot = load_scalar(x, offset + d * LANES)
                store_scalar(pivots, d * state_count + j, pivot if pivot == pivot else 0.0)


def get_scratch_size(state_count: int, column_count: int, is_full: bool) -> int:
    """The length of the `scratch` argument of these kernels."""
    size = column_count + 1
    if not is_full:
        return 4 * state_count * column_count + LANES
    return PACKED_SIZE + 2 * PACKING_DEPTH * size * LANES + state_count * size * (2 * size + 1)


@compile_kernel
def accumulate_diagonal_moments(x: Floats, weights: Floats, scratch: Floats, total: Floats) -> None:
    """Add the moments of each column to `total`, as `merge_moments` does. NaN is skipped."""
    column_count, state_count, sums = x.shape[1], weights.shape[1], allocate_tile()
    size = state_count * column_count
    part, pivots = view_floats(scratch, 0, 3 * size), view_floats(scratch, 3 * size, size)
    _find_pivots(x, weights, pivots)
    for j in range(0, state_count, HALF_PANEL_SIZE):
        for d in range(column_count):
            count = linear = squares = splat_panel(HALF_PANEL_SIZE, 0.0)
            pivot = load_splat(pivots, d * state_count + j, count)
            for t in range(len(x)):
                value = load(x, (t * column_count + d) * LANES)
                weight = load(weights, (t * state_count + j) * LANES, count)
                weight = where(value == value, weight, 0.0)
                residual = where(value == value, value, 0.0) - pivot
                weighted = weight * residual
                count, linear = count + weight, linear + weighted
                squares = fma(weighted, residual, squares)
            shift = where_positive(reduce_add(count), reduce_add(linear) / reduce_add(count))
            squares = maximum(reduce_add(squares) - shift * reduce_add(linear), 0.0)
            for moment in range(3):
                store(
                    sums,
                    0,
                    squares if moment == 2 else pivot + shift if moment else reduce_add(count),
                )
                for k in range(min(HALF_PANEL_SIZE, state_count - j)):
                    store_scalar(part, moment * size + (j + k) * column_count + d, sums[k * LANES])
    merge_moments(total, part, 1)


@compile_inline
def _sum_outer_products(
    x: Floats, weights: Floats, state: int, pivots: Floats, scratch: Floats, out: Floats
) -> None:
    """Add to `out` the lower triangle of the weighted outer products of (1, x - pivot)."""
    size, state_count, depth = x.shape[1] + 1, weights.shape[1], 0
    span = PACKING_DEPTH * size * LANES
    for t in range(len(x)):
        weight = load(weights, (t * state_count + state) * LANES)
        if any_lane(weight > 0.0):
            offset = PACKED_SIZE + depth * size * LANES
            store(scratch, offset, splat(1.0))
            store(scratch, offset + span, weight)
            for d in range(size - 1):
                offset += LANES
                residual = load(x, (t * (size - 1) + d) * LANES)
                residual -= load_splat(pivots, d * state_count + state)
                store(scratch, offset, residual)
                store(scratch, offset + span, residual * weight)
            depth += 1
        if depth == PACKING_DEPTH or t == len(x) - 1:
            residuals = view_floats(scratch, PACKED_SIZE, depth, size, LANES)
            weighted = view_floats(scratch, PACKED_SIZE + span, depth, size, LANES)
            accumulate_cross_product(weighted, residuals, out, scratch, True)
            depth = 0


@compile_kernel
def accumulate_full_moments(x: Floats, weights: Floats, scratch: Floats, total: Floats) -> None:
    """Add the moments of every pair of columns to `total`. No value may be missing."""
    size, state_count = x.shape[1], weights.shape[1]
    offset = PACKED_SIZE + 2 * PACKING_DEPTH * (size + 1) * LANES
    part = view_floats(scratch, offset, len(total))
    pivots = view_floats(scratch, offset + len(total), state_count * size)
    sums = view_floats(scratch, offset + len(total) + len(pivots), size + 1, size + 1)
    _find_pivots(x, weights, pivots)
    for state in range(state_count):
        for k in range(sums.size):
            store_scalar(sums, k, 0.0)
        _sum_outer_products(x, weights, state, pivots, scratch, sums)
        count = load_scalar(sums, 0)
        squares = state_count * (1 + size) + state * size * size
        store_scalar(part, state, count)
        for i in range(size):
            row = (i + 1) * (size + 1)
            shift = load_scalar(sums, row) / count if count > 0 else 0.0
            pivot = load_scalar(pivots, i * state_count + state)
            store_scalar(part, state_count + state * size + i, pivot + shift)
            for j in range(i + 1):
                value = load_scalar(sums, row + j + 1) - shift * load_scalar(
                    sums, (j + 1) * (size + 1)
                )
                store_scalar(part, squares + i * size + j, value)
    merge_moments(total, part, size)
