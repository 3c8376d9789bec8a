"""The forward recursion and the traceback. Each program runs `ROWS` chunks through time.

A row of the chunk table is (first step, length, has left neighbor, has right neighbor).
Neighbors share one step. The backward recursion is the forward one, with `direction` -1 and the
transposed matrix, and Viterbi's is the forward one in max-plus.
"""

import math

import triton
import triton.language as tl

from ... import numerics
from ...routines import backpointers
from .transitions import (
    MAX_PLUS,
    NEGATIVE_INFINITY,
    SCALED,
    get_finite_shift,
    load_edges,
    multiply_resident,
    propagate_tile,
)

LN2 = tl.constexpr(math.log(2))
MIN_SCALED_SUM = tl.constexpr(numerics.MIN_SCALED_SUM)
#: Exceeds every scaled product, so the maximum of a message also reports a failure of the guard.
UNDERFLOW_MARK = tl.constexpr(2.0**100)
TIE_TOLERANCE = tl.constexpr(backpointers.TIE_TOLERANCE)
_RUNTIME_ARGUMENTS = "row_count", "direction", "max_length"


@triton.jit
def _load_chunks(
    chunks: tl.tensor,
    order: tl.tensor,
    rows: tl.tensor,
    row_count: tl.tensor,
    direction: tl.tensor,
    max_length: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Each row's chunk, start and length, and whether it opens and closes its sequence.

    Only the last `max_length` steps in `direction` are run.
    """
    chunk = tl.load(order + rows, rows < row_count, 0)
    first, full_length = tl.load(chunks + 4 * chunk), tl.load(chunks + 4 * chunk + 1)
    length = tl.where(rows < row_count, tl.minimum(full_length, max_length), 0).to(tl.int32)
    start = tl.where(direction > 0, first + full_length - length, first + length - 1)
    is_opening = tl.load(chunks + 4 * chunk + tl.where(direction > 0, 2, 3)) == 0
    is_closing = tl.load(chunks + 4 * chunk + tl.where(direction > 0, 3, 2)) == 0
    return chunk, start, length, is_opening, is_closing


@triton.jit
def _load_tile(rows: tl.tensor, states: tl.tensor, count: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The entries `states` of rows of `count` logs, padded with -inf."""
    is_valid = mask[:, None] & (states < count)[None, :]
    return tl.load(rows[:, None] + states[None, :], is_valid, NEGATIVE_INFINITY)


@triton.jit
def _load_assumed(
    rows: tl.tensor, states: tl.tensor, count: tl.tensor, mask: tl.tensor, SEMIRING: tl.constexpr
) -> tl.tensor:
    logs = _load_tile(rows, states, count, mask)
    return tl.exp(logs) if SEMIRING == SCALED else logs


@triton.jit
def _find_row_maxima(
    rows: tl.tensor,
    count: tl.tensor,
    mask: tl.tensor,
    STATES: tl.constexpr,
    TILE_COUNT: tl.constexpr,
) -> tl.tensor:
    lanes = tl.arange(0, STATES)
    maxima = _load_tile(rows, lanes, count, mask)
    for tile in range(1, TILE_COUNT):
        logs = _load_tile(rows, tile * STATES + lanes, count, mask)
        maxima = tl.where(logs > maxima, logs, maxima)
    return tl.max(maxima, 1)


@triton.jit
def _store_tile(
    rows: tl.tensor, states: tl.tensor, count: tl.tensor, mask: tl.tensor, values: tl.tensor
) -> None:
    tl.store(rows[:, None] + states[None, :], values, mask[:, None] & (states < count)[None, :])


@triton.jit(do_not_specialize=[*_RUNTIME_ARGUMENTS, "step_index"])
def run_recursion(
    chunks: tl.tensor,
    order: tl.tensor,
    row_count: tl.tensor,
    direction: tl.tensor,
    max_length: tl.tensor,
    state_count: tl.tensor,
    weights: tl.tensor,
    matrix_offsets: tl.tensor,
    slot_offsets: tl.tensor,
    slot_sources: tl.tensor,
    slot_edges: tl.tensor,
    scores: tl.tensor,
    score_rows: tl.tensor,
    log_final: tl.tensor,
    assumed: tl.tensor,
    computed: tl.tensor,
    results: tl.tensor,
    underflow: tl.tensor,
    predictions: tl.tensor,
    products: tl.tensor,
    scratch: tl.tensor,
    propagated: tl.tensor,
    accumulators: tl.tensor,
    step_index: tl.tensor,
    SEMIRING: tl.constexpr,
    ROWS: tl.constexpr,
    STATES: tl.constexpr,
    SLOTS: tl.constexpr,
    DEPTH: tl.constexpr,
    TILE_COUNT: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Run the first `row_count` chunks in `order`.

    Args:
        matrix_offsets: For each step, the offset in `weights` of the matrix into it; or None.
        score_rows: For each step, its row of the log `scores`; or None for row t at step t.
        assumed: For each chunk, the log prediction at its first step.
        computed: Receives that at its last step, with maximum 0.
        results: Receives the log scale of `computed`, the log total with `log_final` and, in
            log space, the count of possible steps.
        underflow: Set to 1 if the underflow guard fails.
        predictions: Unless it is None, receives each step's message before its scores.
        products: Unless it is None, receives each step's message after its scores. A product and
            the next prediction come from one chunk, so they have one scale.
        scratch: Two messages for each row, which the threads exchange between steps.
        propagated: Unless it is None, each row's prediction at `step_index` of its chunk, which
            is then the only step that runs. The caller multiplies `scratch` by the matrix.
        accumulators: With `propagated`, four values for each row, kept between launches.
        STAGES: As in `Tiling`. The scaled product needs either several stages or `propagated`.
    """
    IS_RESIDENT: tl.constexpr = STAGES > 1
    rows, lanes = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, STATES)
    chunk, first_step, length, is_opening, is_closing = _load_chunks(
        chunks, order, rows, row_count, direction, max_length
    )
    WIDTH: tl.constexpr = TILE_COUNT * STATES
    messages, outputs = scratch + rows.to(tl.int64) * 2 * WIDTH, computed + chunk * state_count
    zeros, is_used = tl.zeros((ROWS,), tl.float64), length > 0
    scale, boundary_scale, compensation, possible_count = zeros, zeros, zeros, 0 * length
    norm = zeros + (1.0 if SEMIRING == SCALED else 0.0)
    start, stop = 0, tl.max(length)
    if propagated is not None:
        start, stop = step_index, step_index + 1
        if start > 0:
            scale = tl.load(accumulators + 4 * rows)
            compensation = tl.load(accumulators + 4 * rows + 1)
            norm = tl.load(accumulators + 4 * rows + 2)
            possible_count = tl.load(accumulators + 4 * rows + 3).to(tl.int32)
    if IS_RESIDENT:
        matrix = tl.load(weights + lanes[:, None] * STATES + lanes[None, :])
        prediction = _load_assumed(
            assumed + chunk * state_count, lanes, state_count, is_used, SEMIRING
        )

    for t in tl.range(start, stop, num_stages=STAGES if IS_RESIDENT else None):
        step = first_step + direction * t
        is_active, is_last = t < length, t == length - 1
        score_row = step if score_rows is None else tl.load(score_rows + step, is_active, 0)
        step_scores = scores + score_row.to(tl.int64) * state_count
        shift = _find_row_maxima(step_scores, state_count, is_active, STATES, TILE_COUNT)
        shift = get_finite_shift(shift)

        # The divisor comes from the previous step, so that one pass over the tiles suffices.
        if SEMIRING == SCALED:
            exponent = norm.to(tl.int64, bitcast=True) >> 52
            factor = ((2046 - exponent) << 52).to(tl.float64, bitcast=True)
            log_divisor = (exponent - 1023).to(tl.float64) * LN2
        else:
            log_divisor = get_finite_shift(norm)
        offsets = None
        if matrix_offsets is not None:
            offsets = tl.load(
                matrix_offsets + step + tl.where(direction > 0, 0, 1), is_active & (t > 0), 0
            )

        # A maximum, and not a sum: Triton may repeat the reduction in two orders, and a sum near a
        # power of 2 would then give `factor` and `log_divisor` different exponents.
        norm = zeros + NEGATIVE_INFINITY
        for tile in range(TILE_COUNT):
            states = tile * STATES + lanes
            if IS_RESIDENT:
                pass
            elif t == 0:
                prediction = _load_assumed(
                    assumed + chunk * state_count, states, state_count, is_used, SEMIRING
                )
            elif propagated is not None:
                prediction = tl.load(propagated + rows.to(tl.int64)[:, None] * WIDTH + states)
            else:
                prediction = propagate_tile(
                    messages + (t + 1) % 2 * WIDTH, tile, weights, offsets,
                    slot_offsets, slot_sources, slot_edges, SEMIRING, ROWS, STATES, SLOTS, DEPTH,
                )  # fmt: skip
            logs = _load_tile(step_scores, states, state_count, is_active) - shift[:, None]
            if SEMIRING == SCALED:
                product = prediction * factor[:, None] * tl.exp(logs)
                is_guarded = (is_active & (t > 0))[:, None] & (states < state_count)[None, :]
                is_small = is_guarded & (prediction < MIN_SCALED_SUM)
                norm = tl.maximum(norm, tl.max(tl.where(is_small, UNDERFLOW_MARK, product), 1))
            else:
                product = prediction - log_divisor[:, None] + logs
                norm = tl.maximum(norm, tl.max(product, 1))
            is_read = is_last if IS_RESIDENT else is_active
            _store_tile(messages + t % 2 * WIDTH, states, WIDTH, is_read, product)
            _store_tile(outputs, states, state_count, is_last, prediction)
            if predictions is not None:
                is_owned = is_active & (is_opening | (t > 0))
                _store_tile(
                    predictions + step * state_count, states, state_count, is_owned, prediction
                )
            if products is not None:
                is_owned = is_active & (is_closing | ~is_last)
                _store_tile(products + step * state_count, states, state_count, is_owned, product)
            if IS_RESIDENT:
                prediction = multiply_resident(product, matrix, SEMIRING)

        boundary_scale = tl.where(is_last, scale, boundary_scale)
        term = shift + log_divisor + compensation  # Kahan's summation.
        compensation = term - ((scale + term) - scale)
        scale = tl.where(is_active, scale + term, scale)
        if SEMIRING == SCALED:
            tl.store(underflow + 0 * rows, 1, norm >= UNDERFLOW_MARK)
        else:
            possible_count += (is_active & (norm > NEGATIVE_INFINITY)).to(tl.int32)
        if not IS_RESIDENT:
            tl.debug_barrier()

    tl.debug_barrier()
    if propagated is not None:
        tl.store(accumulators + 4 * rows, scale)
        tl.store(accumulators + 4 * rows + 1, compensation)
        tl.store(accumulators + 4 * rows + 2, norm)
        tl.store(accumulators + 4 * rows + 3, possible_count)
        is_used = length == stop
        if tl.max(is_used.to(tl.int32)) == 0:
            return

    # Convert the last prediction to logs with maximum 0, and total the last product.
    messages += (length + 1) % 2 * WIDTH
    shift = _find_row_maxima(outputs, state_count, is_used, STATES, TILE_COUNT)
    maximum, total = zeros + NEGATIVE_INFINITY, zeros
    for tile in range(TILE_COUNT):
        states = tile * STATES + lanes
        terms = _load_tile(messages, states, state_count, is_used)
        if SEMIRING == SCALED:
            terms = tl.log(tl.maximum(terms, 0.0))
        terms += tl.load(log_final + states, states < state_count, 0.0)[None, :]
        previous, maximum = maximum, tl.maximum(maximum, tl.max(terms, 1))
        total *= tl.exp(previous - get_finite_shift(maximum))
        total += tl.sum(tl.exp(terms - get_finite_shift(maximum)[:, None]), 1)
    if SEMIRING != MAX_PLUS:
        maximum += tl.log(total)
    if SEMIRING == SCALED:
        shift = tl.log(shift)
        is_unsafe = is_used & is_closing & (tl.exp(maximum) < MIN_SCALED_SUM)
        tl.store(underflow + 0 * rows, 1, is_unsafe)
    for tile in range(TILE_COUNT):
        states = tile * STATES + lanes
        logs = _load_tile(outputs, states, state_count, is_used)
        if SEMIRING == SCALED:
            logs = tl.log(logs)
        tl.debug_barrier()
        _store_tile(outputs, states, state_count, is_used, logs - get_finite_shift(shift)[:, None])
    tl.store(results + 3 * chunk, boundary_scale + shift, is_used)
    tl.store(results + 3 * chunk + 1, scale + maximum, is_used)
    tl.store(results + 3 * chunk + 2, possible_count, is_used)


@triton.jit(do_not_specialize=_RUNTIME_ARGUMENTS)
def run_traceback(
    chunks: tl.tensor,
    order: tl.tensor,
    row_count: tl.tensor,
    direction: tl.tensor,
    max_length: tl.tensor,
    state_count: tl.tensor,
    weights: tl.tensor,
    matrix_offsets: tl.tensor,
    slot_offsets: tl.tensor,
    slot_sources: tl.tensor,
    slot_edges: tl.tensor,
    deltas: tl.tensor,
    assumed: tl.tensor,
    computed: tl.tensor,
    path: tl.tensor,
    ROWS: tl.constexpr,
    STATES: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """Follow the best path from each chunk's last state, `assumed`, to its first, `computed`.

    Finding one state's predecessor here costs N. Back pointers for all states would cost N * N.
    """
    rows, ranks = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, SLOTS)
    chunk, step, length, is_opening, _is_closing = _load_chunks(
        chunks, order, rows, row_count, direction, max_length
    )
    state = tl.load(assumed + chunk).to(tl.int32)
    tl.store(path + step, state, is_opening & (length > 0))
    for t in range(1, tl.max(length)):
        is_active, tile = t < length, state // STATES
        matrices = weights
        if matrix_offsets is not None:
            matrices = weights + tl.load(matrix_offsets + step, is_active, 0)[:, None]
        start = tl.load(slot_offsets + tile)
        slot_count = tl.load(slot_offsets + tile + 1) - start
        if slot_sources is None:
            slot_count = tl.minimum(slot_count, state_count)
        step += direction
        best_score, best_source = tl.full((ROWS,), NEGATIVE_INFINITY, tl.float64), state
        for slot in range(0, tl.max(slot_count), SLOTS):
            slots = (slot + ranks)[None, :]
            mask = is_active[:, None] & (slots < slot_count[:, None])
            indices = (start[:, None] + slots) * STATES + (state % STATES)[:, None]
            if slot_sources is None:
                sources, terms = slots, tl.load(weights + indices, mask, NEGATIVE_INFINITY)
            else:
                sources, terms = load_edges(matrices, slot_sources, slot_edges, indices, mask)
            terms += tl.load(deltas + step[:, None] * state_count + sources, mask, 0.0)
            score = tl.max(terms, 1)
            is_tied = terms + TIE_TOLERANCE >= score[:, None]
            source = tl.min(tl.where(is_tied, sources, state_count), 1).to(tl.int32)
            best_source = tl.where(score > best_score + TIE_TOLERANCE, source, best_source)
            best_score = tl.maximum(best_score, score)
        state = best_source
        tl.store(path + step, state, is_active)
    tl.store(computed + chunk, state, length > 0)
