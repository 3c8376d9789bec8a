"""The backward recursion, which combines each beta with its alpha into posteriors."""

import functools
import math
from collections.abc import Callable

from ....core.arrays import Floats, Integers
from ...numerics import MIN_SCALED_SUM, SCALED_SEMIRING
from ...simd.arithmetic import fma, maximum, where
from ...simd.compiler import compile_inline, compile_kernel
from ...simd.elementary import exp
from ...simd.lanes import any_lane
from ...simd.memory import allocate_tile, gather, load, store, view_floats
from ...simd.vectors import (
    ADDITIVE_IDENTITY,
    LANES,
    Mask,
    Vector,
    assume_condition,
    is_unlikely,
    splat,
)
from .chunks import (
    LEFT_BOUNDARY,
    LENGTH,
    RIGHT_BOUNDARY,
    SEQUENCE_INDEX,
    count_owned_steps,
    load_field,
)
from .products import PackedMatrix, propagate_step, score_slot
from .rows import (
    apply_scores,
    copy_row,
    get_row_size,
    get_row_stride,
    get_semiring_one,
    load_message,
    maximize_states,
    scale_row,
    store_message,
    sum_states,
)
from .shadow import flush_row
from .varying import StepMatrices, flush_step_counts, load_step_weights


@compile_inline
def _multiply_messages(
    is_scaled: bool, lane_count: int, alphas: Floats, offset: int, beta: Floats, out: Floats
) -> Vector:
    """Write alpha times beta to `out`, as unnormalized probabilities, and return their sum."""
    total, row_max = splat(ADDITIVE_IDENTITY), splat(-math.inf)
    if not is_scaled:
        for k in range(0, get_row_size(beta), LANES):
            row_max = maximum(load(alphas, offset + k) + load(beta, k), row_max)
        row_max = maximize_states(lane_count, row_max)
    for k in range(0, get_row_size(beta), LANES):
        alpha = load(alphas, offset + k)
        value = alpha * load(beta, k) if is_scaled else exp(alpha + load(beta, k) - row_max)
        store(out, offset + k, value)
        total += value
    return sum_states(lane_count, total)


@compile_inline
def _add_masked_row(rows: Floats, source: int, mask: Mask, out: Floats, target: int) -> None:
    for k in range(0, get_row_size(rows), LANES):
        store(out, target + k, load(out, target + k) + where(mask, load(rows, source + k), 0.0))


@compile_inline
def _count_edges(
    lane_count: int,
    matrix: PackedMatrix,
    gammas: Floats,
    offset: int,
    factor: Vector,
    beta: Floats,
    weighted_beta: Floats,
    counts: Floats,
) -> None:
    """Distribute each state's posterior, `gammas * factor`, over its outgoing edges."""
    offsets = matrix[1]
    for k in range(beta.shape[1]):
        gamma = load(gammas, offset + k * LANES) * factor
        if any_lane(gamma != 0.0):
            for slot in range(offsets[k], offsets[k + 1]):
                score = score_slot(lane_count, matrix, slot, weighted_beta, 0)
                fraction = exp(score - load(beta, k * LANES))
                store(counts, slot * LANES, fma(gamma, fraction, load(counts, slot * LANES)))


@functools.cache
def get_backward_kernel(
    semiring: int, lane_count: int, fixed_count: int, has_shadow: bool
) -> Callable[..., bool]:
    """The last arguments are as for `get_forward_kernel`.

    After a shadow has bounded the alphas, the guard needs only each step's sum of alpha times beta.
    """

    @compile_kernel
    def run_backward(
        chunks: Integers,
        row_count: int,
        state_count: int,
        matrix: PackedMatrix,
        step_weights: StepMatrices,
        assumed: Floats,
        computed: Floats,
        sequence_weights: Floats,
        scores: Floats,
        alphas: Floats,
        scratch: Floats,
        weighted_betas: Floats,
        gammas: Floats,
        endpoint_counts: Floats,
        slot_counts: Floats,
        step_counts: StepMatrices,
    ) -> bool:
        """Fill `gammas`, times any `sequence_weights`. Return False if the underflow guard fails.

        Args:
            matrix: The transposed transitions.
            assumed: The backward message that a chunk reads at its right boundary.
            computed: Receives the backward message at its left boundary.
            scratch: One row.
            weighted_betas: Receives each step's beta times its scores.
            endpoint_counts: Accumulates the posteriors of first steps, then of last steps. Unless
                it is empty, transitions are counted too. The log semiring adds to `slot_counts`.
                The scaled one rescales `alphas`, so that the count of an edge (i, j) is its weight
                times the sum of `alphas[t, i] * weighted_betas[t + 1, j]`.
            step_counts: For transitions that vary, receives `slot_counts` by matrix.
        """
        beta = scratch
        if fixed_count:
            assume_condition((state_count == fixed_count) & (scores.shape[1] == fixed_count))
            assume_condition((weighted_betas.shape[1] == fixed_count) & (len(matrix[1]) == 0))
            assume_condition((alphas.shape[1] == fixed_count) & (gammas.shape[1] == fixed_count))
            beta = view_floats(allocate_tile(), 0, 1, fixed_count, LANES)
        size, row, needs_counts = get_row_size(scores), row_count, len(endpoint_counts) > 0
        is_scaled = semiring == SCALED_SEMIRING
        for group in range((len(chunks) - 1) // lane_count * lane_count, -1, -lane_count):
            max_length = chunks[group, LENGTH]
            last_steps = load_field(chunks, group, lane_count, LENGTH) - 1.0
            owned_lengths = count_owned_steps(chunks, group, lane_count)
            right, weights = load_field(chunks, group, lane_count, RIGHT_BOUNDARY), splat(1.0)
            if len(sequence_weights):
                sequence_indices = load_field(chunks, group, lane_count, SEQUENCE_INDEX)
                weights = gather(sequence_weights, 0, sequence_indices)
            for k in range(0, size, LANES):
                store(beta, k, splat(0.0 if is_scaled else -math.inf))
            norm, step = get_semiring_one(semiring), splat(max_length)

            for t in range(max_length - 1, -1, -1):
                row, step = row - 1, step - 1.0
                offset, is_last = row * size, step == last_steps
                if is_unlikely(any_lane(is_last)):
                    norm = where(is_last, get_semiring_one(semiring), norm)
                    for k in range(0, size, LANES):
                        message = load_message(semiring, lane_count, assumed, right, k)
                        store(beta, k, where(is_last, message, load(beta, k)))

                total = _multiply_messages(is_scaled, lane_count, alphas, offset, beta, gammas)
                factor = where(total > 0.0, weights / total, 0.0)
                if needs_counts and is_scaled:
                    scale_row(alphas, offset, where(step < last_steps, factor, 0.0))
                elif needs_counts and t + 1 < max_length:
                    edge_factor = where(step < last_steps, factor, 0.0)
                    operands = gammas, offset, edge_factor, beta, weighted_betas, slot_counts
                    _count_edges(lane_count, matrix, *operands)
                    next_row = row - 1 if t > 0 else -1
                    flush_step_counts(lane_count, step_counts, row, next_row, slot_counts)
                scale_row(gammas, offset, where(step < owned_lengths, factor, 0.0))
                if needs_counts and is_unlikely(any_lane(is_last)):
                    _add_masked_row(gammas, offset, is_last, endpoint_counts, size)

                target = row * get_row_stride(weighted_betas)
                norm, _, min_entry = apply_scores(
                    semiring, lane_count, beta, 0, norm, scores, offset, weighted_betas, target
                )
                if has_shadow:
                    flush_row(weighted_betas, target)
                    min_entry = total
                if is_scaled and any_lane((min_entry < MIN_SCALED_SUM) & (step < last_steps)):
                    return False
                if t > 0:
                    loaded_row = row if t + 1 < max_length else -1
                    load_step_weights(lane_count, step_weights, row - 1, loaded_row, matrix[0])
                    arguments = matrix, row - 1, weighted_betas, target, beta, 0
                    propagate_step(semiring, lane_count, state_count, *arguments)

            if needs_counts:
                is_first = load_field(chunks, group, lane_count, LEFT_BOUNDARY) == 0.0
                _add_masked_row(gammas, row * size, is_first, endpoint_counts, 0)
            copy_row(beta, 0, scratch, 0)  # Indexing by lane would keep `beta` in memory.
            for lane in range(min(lane_count, len(chunks) - group)):
                boundary = chunks[group + lane, LEFT_BOUNDARY]
                if boundary:
                    destination = scratch, lane, computed, boundary
                    store_message(semiring, lane_count, state_count, *destination)
        return True

    return run_backward
