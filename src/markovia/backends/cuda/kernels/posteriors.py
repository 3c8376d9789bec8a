"""Posteriors and expected counts, from the messages of both directions."""

import triton
import triton.language as tl

from .transitions import NEGATIVE_INFINITY, get_finite_shift


@triton.jit(do_not_specialize=["step_count"])
def combine_messages(
    alphas: tl.tensor,
    betas: tl.tensor,
    step_weights: tl.tensor,
    step_count: tl.tensor,
    state_count: tl.tensor,
    IS_SCALED: tl.constexpr,
    RESCALES_ALPHAS: tl.constexpr,
    STEPS: tl.constexpr,
    STATES: tl.constexpr,
) -> None:
    """Overwrite `betas` with the posteriors, times any `step_weights`.

    With `RESCALES_ALPHAS`, alpha(t, i) * weight(i, j) * product(t + 1, j) becomes the posterior of
    that edge. Scaled alphas then include `step_weights`; logs cannot, since those may be negative.
    """
    steps = tl.program_id(0).to(tl.int64) * STEPS + tl.arange(0, STEPS)
    lanes, is_step = tl.arange(0, STATES)[None, :], steps < step_count
    indices = steps[:, None] * state_count + lanes
    total = tl.zeros((STEPS,), tl.float64)
    maximum = total + NEGATIVE_INFINITY
    for state in range(0, state_count, STATES):
        mask = is_step[:, None] & (state + lanes < state_count)
        alpha = tl.load(alphas + indices + state, mask, 0.0 if IS_SCALED else NEGATIVE_INFINITY)
        beta = tl.load(betas + indices + state, mask, 0.0)
        if IS_SCALED:
            total += tl.sum(alpha * beta, 1)
        else:
            previous, maximum = maximum, tl.maximum(maximum, tl.max(alpha + beta, 1))
            total *= tl.exp(previous - get_finite_shift(maximum))
            total += tl.sum(tl.exp(alpha + beta - get_finite_shift(maximum)[:, None]), 1)

    factor = tl.where(total > 0, 1.0 / total, 0.0)[:, None]
    if step_weights is not None:
        factor *= tl.load(step_weights + steps, is_step, 0.0)[:, None]
    for state in range(0, state_count, STATES):
        mask = is_step[:, None] & (state + lanes < state_count)
        alpha, beta = (
            tl.load(alphas + indices + state, mask),
            tl.load(betas + indices + state, mask),
        )
        tl.debug_barrier()  # In a small tile, several threads read the entry that one writes.
        if IS_SCALED:
            alpha *= factor
            posterior = alpha * beta
        else:
            posterior = tl.exp(alpha + beta - maximum[:, None]) * factor
            alpha = alpha - maximum[:, None] - tl.log(total)[:, None]
        tl.store(betas + indices + state, posterior, mask)
        if RESCALES_ALPHAS:
            tl.store(alphas + indices + state, alpha, mask)


@triton.jit(do_not_specialize=["step_count", "group_size", "edge_count"])
def count_log_edges(
    alphas: tl.tensor,
    products: tl.tensor,
    step_weights: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    log_weights: tl.tensor,
    matrix_offsets: tl.tensor,
    counts: tl.tensor,
    step_count: tl.tensor,
    group_size: tl.tensor,
    state_count: tl.tensor,
    edge_count: tl.tensor,
    STEPS: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """Sum each edge's posteriors over each group of steps, into a row of `counts`.

    With `matrix_offsets`, each step has its own row: that of the transition out of it.
    """
    tile_count = tl.cdiv(edge_count, EDGES)
    group = (tl.program_id(0) // tile_count).to(tl.int64)
    edges = (tl.program_id(0) % tile_count * EDGES + tl.arange(0, EDGES))[None, :]
    is_edge = edges < edge_count
    source, target = tl.load(sources + edges, is_edge, 0), tl.load(targets + edges, is_edge, 0)
    total = tl.zeros((STEPS, EDGES), tl.float64)
    for offset in range(0, group_size, STEPS):
        steps = (group * group_size + offset + tl.arange(0, STEPS))[:, None]
        is_valid = is_edge & (steps < step_count)
        alpha = tl.load(alphas + steps * state_count + source, is_valid, NEGATIVE_INFINITY)
        mask, matrices = alpha > NEGATIVE_INFINITY, log_weights + 0 * steps
        if step_weights is not None:
            weight = tl.load(step_weights + steps, steps < step_count, 0.0)
            mask &= weight != 0
        if matrix_offsets is not None:
            matrices += tl.load(matrix_offsets + steps + 1, steps < step_count, 0)
        logs = tl.load(matrices + edges, mask, NEGATIVE_INFINITY)
        logs += tl.load(products + (steps + 1) * state_count + target, mask, 0.0)
        posterior = tl.exp(alpha + logs)
        if step_weights is not None:
            posterior *= weight
        if matrix_offsets is None:
            total += posterior
        else:
            tl.store(counts + steps * edge_count + edges, posterior, is_valid)
    if matrix_offsets is None:
        tl.store(counts + group * edge_count + edges, tl.sum(total, 0)[None, :], is_edge)
