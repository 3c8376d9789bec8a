"""The forward recursion. It is Viterbi's in max-plus, and the backward one on reversed chunks."""

import functools
import math
from collections.abc import Callable

from ....core.arrays import Floats, Integers
from ...numerics import MAX_PLUS_SEMIRING, MIN_SCALED_SUM, SCALED_SEMIRING
from ...simd.arithmetic import fma, maximum, minimum, where
from ...simd.compiler import compile_inline, compile_kernel
from ...simd.elementary import exp, log
from ...simd.lanes import any_lane, get_lane
from ...simd.memory import allocate_tile, load, load_splat, store, view_floats
from ...simd.vectors import LANES, Vector, assume_condition, is_unlikely, splat
from .chunks import CHUNK_INDEX, LEFT_BOUNDARY, LENGTH, RIGHT_BOUNDARY, load_field
from .products import PackedMatrix, propagate_row, propagate_step
from .rows import (
    apply_scores,
    copy_row,
    get_row_size,
    get_row_stride,
    get_semiring_one,
    load_message,
    maximize_states,
    store_message,
    sum_states,
)
from .shadow import start_shadow, update_shadow
from .varying import StepMatrices, load_step_weights
from .workspace import PADDING

# A checkpoint tests the underflow guard and compensates the sum of the scales. The first step and
# each chunk's last step are checkpoints too, so other steps have no branch on the lanes.
_CHECKPOINT_INTERVAL = 64


@compile_inline
def _compute_log_total(
    semiring: int, lane_count: int, alphas: Floats, offset: int, betas: Floats, boundaries: Vector
) -> Vector:
    """The log total of a row of `alphas`, weighted by each chunk's boundary message in `betas`."""
    total = splat(0.0)
    if semiring == SCALED_SEMIRING:
        for k in range(0, get_row_size(alphas), LANES):
            alpha = load(alphas, offset + k)
            total = fma(alpha, load_message(semiring, lane_count, betas, boundaries, k), total)
        return log(sum_states(lane_count, total))
    row_max = splat(-math.inf)
    for k in range(0, get_row_size(alphas), LANES):
        term = load(alphas, offset + k) + load_message(semiring, lane_count, betas, boundaries, k)
        row_max = maximum(term, row_max)
    row_max = maximize_states(lane_count, row_max)
    if semiring == MAX_PLUS_SEMIRING:
        return row_max
    for k in range(0, get_row_size(alphas), LANES):
        term = load(alphas, offset + k) + load_message(semiring, lane_count, betas, boundaries, k)
        total += exp(term - row_max)
    return row_max + log(sum_states(lane_count, total))


@compile_inline
def _add_compensated(total: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Kahan's summation: the rounded sum, and its rounding error."""
    rounded = total + term
    return rounded, where(rounded > -math.inf, term - (rounded - total), 0.0)


@compile_inline
def _store_chunk_result(
    semiring: int,
    lane_count: int,
    chunk: Integers,
    lane: int,
    results: tuple[Vector, Vector, Vector],
    messages: tuple[int, Floats, int, Floats],
    chunk_results: Floats,
) -> None:
    """Write the row of a chunk that has ended, and its message at any right boundary."""
    totals, prediction_scales, possible_counts = results
    state_count, predictions, offset, computed = messages
    total, boundary = get_lane(totals, lane), chunk[RIGHT_BOUNDARY]
    if boundary:
        arguments = state_count, predictions, offset + lane, computed, boundary
        total = get_lane(prediction_scales, lane) + store_message(semiring, lane_count, *arguments)
    chunk_results[chunk[CHUNK_INDEX], 0] = total
    chunk_results[chunk[CHUNK_INDEX], 1] = get_lane(possible_counts, lane)


@functools.cache
def get_forward_kernel(
    semiring: int, lane_count: int, fixed_count: int, has_shadow: bool
) -> Callable[..., bool]:
    """A positive `fixed_count` is the state count, with eight lanes and a shared dense matrix.

    The loops over states then unroll, and the messages stay in registers. The results are the same.
    `has_shadow` selects the guard of `shadow`, for whole sequences whose predictions are not kept.
    """

    @compile_kernel
    def run_forward(
        chunks: Integers,
        state_count: int,
        matrix: PackedMatrix,
        step_weights: StepMatrices,
        assumed: Floats,
        final_messages: Floats,
        computed: Floats,
        chunk_results: Floats,
        scores: Floats,
        shifts: Floats,
        predictions: Floats,
        alphas: Floats,
        scales: Floats,
        scratch: Floats,
    ) -> bool:
        """Run a block of chunks. Return False if the underflow guard fails.

        Args:
            assumed: The forward message that a chunk reads at its left boundary.
            final_messages: The backward message that it reads at its right boundary.
            computed: Receives the forward message at its right boundary.
            chunk_results: Receives its log total, up to its right boundary or the sequence's end,
                and how many of its steps are possible.
            scores: Probabilities in the scaled semiring, and otherwise logarithms.
            shifts: Unless it is empty, the log of what divided each step's scores.
            predictions: Receives each step's message before its scores, unless `fixed_count`.
            alphas: Receives each step's message after its scores.
            scales: Unless it is empty or `fixed_count`, receives each step's log scale of
                `predictions`, and the increment from that to the log scale of `alphas`.
            scratch: For a shadow, two rows and the padding between them.
        """
        prediction_rows = predictions
        if fixed_count:
            assume_condition((state_count == fixed_count) & (scores.shape[1] == fixed_count))
            assume_condition((alphas.shape[1] == fixed_count) & (len(matrix[1]) == 0))
            prediction_rows = view_floats(allocate_tile(), 0, 1, fixed_count, LANES)
        size, row, is_scaled = get_row_size(scores), 0, semiring == SCALED_SEMIRING
        for group in range(0, len(chunks), lane_count):
            lengths = load_field(chunks, group, lane_count, LENGTH)
            left = load_field(chunks, group, lane_count, LEFT_BOUNDARY)
            right = load_field(chunks, group, lane_count, RIGHT_BOUNDARY)
            for k in range(0, size, LANES):
                message = load_message(semiring, lane_count, assumed, left, k)
                store(prediction_rows, row * get_row_stride(prediction_rows) + k, message)
            if has_shadow:
                shadow = view_floats(scratch, 0, 1, scores.shape[1], LANES)
                scored_shadow = view_floats(scratch, size + PADDING, 1, scores.shape[1], LANES)
                start_shadow(lane_count, assumed, left, shadow)
            norm, min_entry = get_semiring_one(semiring), splat(math.inf)
            scale = partial_scale = possible_counts = splat(0.0)
            lane = min(lane_count, len(chunks) - group) - 1  # Of the next chunk to end.
            checkpoint = 1

            for t in range(chunks[group, LENGTH]):
                source = row * get_row_stride(prediction_rows)
                target = row * get_row_stride(alphas)
                offset = row * size
                factors = prediction_rows, source, norm, scores, offset, alphas, target
                norm, increment, step_minimum = apply_scores(semiring, lane_count, *factors)
                if has_shadow:
                    lost = update_shadow(
                        lane_count, predictions, *factors[2:], shadow, scored_shadow
                    )
                    step_minimum = norm / maximum(lost, 1.0)
                min_entry = minimum(step_minimum, min_entry)
                if is_scaled and len(shifts):
                    increment += (
                        load_splat(shifts, row) if lane_count == 1 else load(shifts, row * LANES)
                    )
                if not is_scaled:
                    possible_counts += where(norm > -math.inf, 1.0, 0.0)
                if not fixed_count and len(scales):
                    store(scales, 2 * row * LANES, scale + partial_scale)
                    store(scales, (2 * row + 1) * LANES, increment)

                if is_unlikely(t + 1 == checkpoint):
                    is_guarded = is_scaled and (t > 0 or has_shadow)
                    if is_guarded and any_lane((min_entry < MIN_SCALED_SUM) & (lengths > t)):
                        return False
                    min_entry = splat(math.inf)
                    if any_lane(lengths == checkpoint):
                        if fixed_count:  # Indexing by lane would keep the message in memory.
                            copy_row(prediction_rows, 0, predictions, 0)
                        totals = _compute_log_total(
                            semiring, lane_count, alphas, target, final_messages, right
                        )
                        margins = totals - log(maximum(lost, 1.0)) if has_shadow else totals
                        is_unsafe = (margins < math.log(MIN_SCALED_SUM)) & (lengths == checkpoint)
                        if is_scaled and any_lane(is_unsafe):
                            return False
                        totals = scale + (partial_scale + increment + totals)
                        counts = splat(checkpoint) if is_scaled else possible_counts
                        results = totals, scale + partial_scale, counts
                        messages = state_count, predictions, source, computed
                        while lane >= 0 and chunks[group + lane, LENGTH] == checkpoint:
                            arguments = chunks[group + lane], lane, results, messages, chunk_results
                            _store_chunk_result(semiring, lane_count, *arguments)
                            lane -= 1
                        if lane < 0:
                            break
                    if checkpoint % _CHECKPOINT_INTERVAL == 0:
                        scale, partial_scale = _add_compensated(scale, partial_scale)
                    checkpoint += _CHECKPOINT_INTERVAL - checkpoint % _CHECKPOINT_INTERVAL
                    checkpoint = min(checkpoint, chunks[group + lane, LENGTH])

                partial_scale += increment
                loaded_row = row - 1 if t > 0 else -1
                load_step_weights(lane_count, step_weights, row, loaded_row, matrix[0])
                source, target = target, (row + 1) * get_row_stride(prediction_rows)
                operands = matrix, row, alphas, source, prediction_rows, target
                propagate_step(semiring, lane_count, state_count, *operands)
                if has_shadow:
                    propagate_row(
                        semiring, lane_count, state_count, matrix, scored_shadow, 0, shadow, 0
                    )
                row += 1
            row += 1
        return True

    return run_forward
