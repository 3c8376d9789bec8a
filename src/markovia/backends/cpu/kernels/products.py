"""One step through the transitions: a row of messages times the matrix, in three semirings.

A `PackedMatrix` is (weights, offsets, sources). A dense one has no offsets, and its weights are
packed so that each panel of results reads them in order. Otherwise vector k of the result takes
slots `offsets[k]` to `offsets[k + 1]`. A slot holds a source state and a weight: scalars with
eight lanes, or vectors with one lane. Weights that vary have a second axis, for the lane.

Scaled weights that vary have three axes: a row-major matrix for each row of the block, and lanes.
"""

import math

import numpy as np

from ....core.arrays import Floats, Integers
from ...numerics import LOG_SEMIRING, SCALED_SEMIRING
from ...simd.arithmetic import fma, maximum, where
from ...simd.compiler import compile_inline, compile_kernel, compile_short_kernel
from ...simd.elementary import MIN_SCALED_PROBABILITY, exp, log
from ...simd.lanes import any_lane, permute_lanes
from ...simd.memory import gather, load, load_scalar, load_splat, store, store_scalar
from ...simd.vectors import (
    ADDITIVE_IDENTITY,
    HALF_PANEL_SIZE,
    LANES,
    PANEL_SIZE,
    Vector,
    get_lane_indices,
    splat,
    splat_panel,
)

type PackedMatrix = tuple[Floats, Integers, Floats]


_QUARTER_PANEL_SIZE = PANEL_SIZE // 4


@compile_short_kernel
def pack_dense(
    matrix: Floats, is_transposed: bool, strip_width: int, is_scaled: bool, out: Floats
) -> None:
    """Write `matrix` or its transpose as strips of `strip_width` columns, each row by row."""
    offset, size = 0, len(matrix)
    row_stride, stride = (1, size) if is_transposed else (size, 1)
    padding = 1.0 if is_scaled else -math.inf  # Padding states never emit. 1 passes the guard.
    for start in range(0, size, strip_width):
        for i in range(size):
            for j in range(start, start + strip_width):
                weight = load_scalar(matrix, i * row_stride + j * stride) if j < size else padding
                store_scalar(
                    out, offset, 0.0 if is_scaled and weight < MIN_SCALED_PROBABILITY else weight
                )
                offset += 1


@compile_inline
def _multiply_strip(
    total: Vector,
    semiring: int,
    lane_count: int,
    weights: Floats,
    offset: int,
    rows: Floats,
    source: int,
    state_count: int,
) -> Vector:
    """Add to the panel `total` the row at `source` times the strip of `weights` at `offset`."""
    for i in range(state_count):
        if lane_count == 1:
            weight = load(weights, offset + i * PANEL_SIZE * LANES, total)
            value = load_splat(rows, source + i)
        else:
            weight = load_splat(weights, offset + i * PANEL_SIZE, total)
            value = load(rows, source + i * LANES)
        if semiring == SCALED_SEMIRING:
            total = fma(weight, value, total)
        else:
            total = maximum(weight + value, total)
    return total


@compile_inline
def _load_slot(
    lane_count: int, matrix: PackedMatrix, slot: int, rows: Floats, offset: int
) -> tuple[Vector, Vector]:
    """For each edge in `slot`, its weight, and its source's entry in the row at `offset`."""
    weights, _, sources = matrix
    if lane_count == 1:
        states = load(sources, slot * LANES)
        if rows.shape[1] == 1:
            values = permute_lanes(load(rows, offset), states)
        elif any_lane(states != load_splat(sources, slot * LANES) + get_lane_indices()):
            values = gather(rows, offset, states)
        else:  # Consecutive states, as on the diagonals of a banded matrix.
            values = load(rows, offset + int(load_scalar(sources, slot * LANES)))
        return load(weights, slot * LANES), values
    values = load(rows, offset + int(load_scalar(sources, slot)) * LANES)
    return load(weights, slot * LANES) if weights.ndim > 1 else load_splat(weights, slot), values


@compile_inline
def score_slot(
    lane_count: int, matrix: PackedMatrix, slot: int, rows: Floats, offset: int
) -> Vector:
    """For each edge in `slot`, its log weight plus its source's entry."""
    weights, values = _load_slot(lane_count, matrix, slot, rows, offset)
    return weights + values


@compile_inline
def propagate_row(
    semiring: int,
    lane_count: int,
    state_count: int,
    matrix: PackedMatrix,
    rows: Floats,
    source: int,
    out: Floats,
    target: int,
) -> None:
    """out[target:] = rows[source:] @ matrix. A last, partial panel writes past the row's end."""
    weights, offsets, _ = matrix
    vector_count = rows.shape[1]
    if semiring != LOG_SEMIRING and len(offsets) == 0:
        zero = ADDITIVE_IDENTITY if semiring == SCALED_SEMIRING else -math.inf
        for k in range(0, vector_count, PANEL_SIZE):
            offset = k * state_count * (LANES // lane_count)
            operands = semiring, lane_count, weights, offset, rows, source, state_count
            if vector_count - k > HALF_PANEL_SIZE:
                zeros = splat_panel(PANEL_SIZE, zero)
                store(out, target + k * LANES, _multiply_strip(zeros, *operands))
            elif vector_count - k > _QUARTER_PANEL_SIZE:
                half_zeros = splat_panel(HALF_PANEL_SIZE, zero)
                store(out, target + k * LANES, _multiply_strip(half_zeros, *operands))
            else:
                quarter_zeros = splat_panel(_QUARTER_PANEL_SIZE, zero)
                store(out, target + k * LANES, _multiply_strip(quarter_zeros, *operands))
        return
    for k in range(vector_count):
        start, stop = load_scalar(offsets, k), load_scalar(offsets, k + 1)
        result = splat(0.0 if semiring == SCALED_SEMIRING else -math.inf)
        for slot in range(start, stop):
            weight, value = _load_slot(lane_count, matrix, slot, rows, source)
            is_scaled = semiring == SCALED_SEMIRING
            result = fma(weight, value, result) if is_scaled else maximum(weight + value, result)
        if semiring == LOG_SEMIRING and stop - start > 1 and any_lane(result > -math.inf):
            total = splat(0.0)
            for slot in range(start, stop):
                total += exp(score_slot(lane_count, matrix, slot, rows, source) - result)
            result += log(total)
        store(out, target + k * LANES, result)


@compile_inline
def _multiply_step_matrix(
    lane_count: int,
    state_count: int,
    weights: Floats,
    offset: int,
    rows: Floats,
    source: int,
    out: Floats,
    target: int,
) -> None:
    """The scaled product with the matrix at `offset`. With one lane, a load overruns its row."""
    for k in range(rows.shape[1]):
        total = splat(0.0)
        for i in range(state_count):
            value = (
                load_splat(rows, source + i) if lane_count == 1 else load(rows, source + i * LANES)
            )
            total = fma(
                load(weights, offset + i * state_count * lane_count + k * LANES), value, total
            )
        if lane_count == 1:  # Padding states never emit, and weight 1 passes the guard.
            total = where(get_lane_indices() < state_count - k * LANES, total, 1.0)
        store(out, target + k * LANES, total)


@compile_inline
def propagate_step(
    semiring: int,
    lane_count: int,
    state_count: int,
    matrix: PackedMatrix,
    row: int,
    rows: Floats,
    source: int,
    out: Floats,
    target: int,
) -> None:
    """As `propagate_row`, for the transition between a block's row `row` and the next."""
    if matrix[0].ndim == 3:
        offset = row * state_count * state_count * lane_count
        _multiply_step_matrix(lane_count, state_count, matrix[0], offset, rows, source, out, target)
    else:
        propagate_row(semiring, lane_count, state_count, matrix, rows, source, out, target)


@compile_kernel
def _propagate_tiles(matrix: PackedMatrix, tiles: Floats, out: Floats) -> None:
    size = tiles.shape[1] * LANES
    for offset in range(0, len(tiles) * size, size):
        propagate_row(LOG_SEMIRING, LANES, tiles.shape[1], matrix, tiles, offset, out, offset)


def propagate_rows(matrix: PackedMatrix, rows: Floats) -> Floats:
    """Advance log messages by one step, through a `matrix` that is packed for eight lanes."""
    padded = np.zeros((-(-len(rows) // LANES) * LANES, rows.shape[1]))
    padded[: len(rows)] = rows
    tiles = padded.reshape(-1, LANES, rows.shape[1]).mT.copy()
    out = np.empty_like(tiles)
    _propagate_tiles(matrix, tiles, out)
    return out.mT.reshape(-1, rows.shape[1])[: len(rows)]
