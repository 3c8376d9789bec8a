"""The shadow guard, for chains in which some states are improbable or impossible at most steps.

The shadow is a second message that runs through the same transitions. For each state it bounds the
probability that flushing to zero has dropped, in units of `MIN_SCALED_PROBABILITY`.
"""

import math

from ....core.arrays import Floats
from ...numerics import LOG_SEMIRING
from ...simd.arithmetic import compute_binary_scale, maximum, where
from ...simd.compiler import compile_inline
from ...simd.elementary import MIN_SCALED_PROBABILITY as UNIT
from ...simd.memory import load, store
from ...simd.vectors import LANES, Vector, splat
from .rows import get_row_size, load_message, sum_states


@compile_inline
def start_shadow(lane_count: int, messages: Floats, boundaries: Vector, shadow: Floats) -> None:
    """Bound what converting each chunk's log message to probabilities drops."""
    for k in range(0, get_row_size(shadow), LANES):
        logs = load_message(LOG_SEMIRING, lane_count, messages, boundaries, k)
        store(shadow, k, where((logs > -math.inf) & (logs < math.log(2 * UNIT)), 1.0, 0.0))


@compile_inline
def update_shadow(
    lane_count: int,
    message: Floats,
    norm: Vector,
    scores: Floats,
    offset: int,
    rows: Floats,
    target: int,
    shadow: Floats,
    out: Floats,
) -> Vector:
    """After `apply_scores`, flush the new row at `target`, and apply the scores to `shadow`.

    Returns:
        The sum of `out`, the new shadow. Every rounding that could underflow is upward.
    """
    factor, total = compute_binary_scale(norm), splat(0.0)
    for k in range(0, get_row_size(scores), LANES):
        value, score = load(rows, target + k), load(scores, offset + k)
        kept = where(value < UNIT, 0.0, value)
        store(rows, target + k, kept)
        bound = load(shadow, k) * maximum(score, UNIT) + where(score > 0.0, 0.0, load(message, k))
        bound = bound * factor + (value - kept) * (1 / UNIT)
        bound = where(bound > 0.0, maximum(bound, UNIT), 0.0)
        store(out, k, bound)
        total += bound
    return sum_states(lane_count, total)


@compile_inline
def flush_row(rows: Floats, offset: int) -> None:
    """Set negligible entries to 0, so that later products are not denormal."""
    for k in range(offset, offset + get_row_size(rows), LANES):
        store(rows, k, where(load(rows, k) < UNIT, 0.0, load(rows, k)))
