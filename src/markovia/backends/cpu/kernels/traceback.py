"""Viterbi's traceback. It computes only the best path's back pointers, from the stored deltas.

Of the states whose scores are equal to within `TIE_TOLERANCE`, the lowest is selected.
"""

import functools
import math
from collections.abc import Callable

from ....core.arrays import Floats, Integers
from ...numerics import MAX_PLUS_SEMIRING
from ...routines.backpointers import TIE_TOLERANCE, find_best_source
from ...simd.arithmetic import maximum, where
from ...simd.compiler import compile_inline, compile_kernel
from ...simd.lanes import any_lane, get_lane, permute_lanes, reduce_max, transpose_tile
from ...simd.memory import (
    allocate_tile,
    load,
    load_scalar,
    load_splat,
    prefetch,
    store,
    store_scalar,
)
from ...simd.prefetch import get_row_index
from ...simd.vectors import AVX512, LANES, Vector, assume_condition, get_lane_indices, splat
from ...table import EdgeSlots
from ...tuning import FAR_PREFETCH_DISTANCE, MAX_SELECTED_STATE_COUNT
from .chunks import LEFT_BOUNDARY, LENGTH, RIGHT_BOUNDARY, load_field
from .rows import get_row_size, load_message
from .varying import StepMatrices, load_step_weights


@compile_inline
def _find_best_states(
    lane_count: int, deltas: Floats, offset: int, table: Floats, rows: Vector
) -> Vector:
    """For each chunk, the argmax of its deltas plus its row of `table`."""
    max_score, best = splat(-math.inf), splat(0.0)
    states = get_lane_indices() if lane_count == 1 else splat(0.0)
    for k in range(0, get_row_size(deltas), LANES):
        score = load(deltas, offset + k)
        score += load_message(MAX_PLUS_SEMIRING, lane_count, table, rows, k)
        best = where(score > max_score + TIE_TOLERANCE, states, best)
        max_score = maximum(score, max_score)
        states += LANES // lane_count
    if lane_count == 1:
        is_suboptimal = reduce_max(max_score) > max_score + TIE_TOLERANCE
        return 0.0 - reduce_max(where(is_suboptimal, -math.inf, 0.0 - best))
    return best


@compile_inline
def _find_best_sources(deltas: Floats, offset: int, matrix: Floats, targets: Vector) -> Vector:
    """`_find_best_states` for eight lanes, without gathers, which are slow on many processors."""
    max_score, best, source = splat(-math.inf), splat(0.0), splat(0.0)
    state_count, tile = deltas.shape[1], allocate_tile()
    for start in range(0, state_count, LANES):
        if state_count > LANES:
            for lane in range(LANES):
                row = load(matrix, int(get_lane(targets, lane)) * matrix.shape[1] + start)
                store(tile, lane * LANES, row)
            store(tile, 0, transpose_tile(tile))
        for i in range(min(LANES, state_count - start)):
            if state_count > LANES:
                log_weight = load(tile, i * LANES)
            elif state_count <= MAX_SELECTED_STATE_COUNT and not AVX512:
                log_weight = load_splat(matrix, i * LANES)
                for j in range(1, state_count):
                    log_weight = where(targets == j, load_splat(matrix, i * LANES + j), log_weight)
            else:
                log_weight = permute_lanes(load(matrix, i * LANES), targets)
            score = load(deltas, offset + (start + i) * LANES) + log_weight
            best = where(score > max_score + TIE_TOLERANCE, source, best)
            max_score = maximum(score, max_score)
            source += 1.0
    return best


@functools.cache
def get_traceback_kernel(lane_count: int, fixed_count: int = 0) -> Callable[..., None]:
    """`fixed_count` is as for `get_forward_kernel`."""

    @compile_kernel
    def run_traceback(
        chunks: Integers,
        row_count: int,
        matrix: Floats,
        edges: EdgeSlots,
        step_weights: StepMatrices,
        assumed: Floats,
        computed: Floats,
        deltas: Floats,
        step_indices: Integers,
        path: Integers,
    ) -> None:
        """Write the best path of each chunk to `path`.

        Args:
            matrix: `PackedTable.log_incoming`, or `log_outgoing` with eight lanes and at most eight
                states. If it is empty, `edges` is used.
            assumed: The backward message that a chunk reads at its right boundary.
            computed: Receives, at its left boundary, a message that allows only its first state.
        """
        if fixed_count:
            assume_condition((deltas.shape[1] == fixed_count) & (len(matrix) > 0))
        size, row = get_row_size(deltas), row_count
        for group in range((len(chunks) - 1) // lane_count * lane_count, -1, -lane_count):
            max_length = chunks[group, LENGTH]
            last_steps = load_field(chunks, group, lane_count, LENGTH) - 1.0
            right, states = load_field(chunks, group, lane_count, RIGHT_BOUNDARY), splat(0.0)
            for t in range(max_length - 1, -1, -1):
                row -= 1
                offset = row * size
                if len(matrix) and lane_count == LANES:
                    states = _find_best_sources(deltas, offset, matrix, states)
                elif len(matrix):
                    states = _find_best_states(lane_count, deltas, offset, matrix, states)
                elif t + 1 < max_length:
                    loaded_row = row + 1 if t + 2 < max_length else -1
                    load_step_weights(lane_count, step_weights, row, loaded_row, edges[0])
                    for lane in range(lane_count):
                        target = int(get_lane(states, lane))
                        source = find_best_source(edges, target, deltas, offset + lane, lane_count)
                        mask = get_lane_indices() == lane
                        states = splat(source) if lane_count == 1 else where(mask, source, states)
                if any_lane(last_steps == t):
                    last_states = _find_best_states(lane_count, deltas, offset, assumed, right)
                    states = where(last_steps == t, last_states, states)
                prefetch_index = max(row * lane_count + t % lane_count - FAR_PREFETCH_DISTANCE, 0)
                prefetch(path, get_row_index(step_indices, prefetch_index))
                for lane in range(lane_count):
                    step = load_scalar(step_indices, row * lane_count + lane)
                    if step >= 0:
                        store_scalar(path, step, get_lane(states, lane))
            for lane in range(min(lane_count, len(chunks) - group)):
                boundary = chunks[group + lane, LEFT_BOUNDARY]
                if boundary:
                    for j in range(computed.shape[1]):
                        computed[boundary, j] = 0.0 if j == get_lane(states, lane) else -math.inf

    return run_traceback
