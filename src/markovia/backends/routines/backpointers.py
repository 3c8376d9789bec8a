"""Viterbi back pointers, from log messages with a row for each step."""

import math

from ...core.arrays import Floats, Integers
from ..simd.compiler import compile_inline, compile_kernel
from ..simd.memory import load_scalar
from ..table import EdgeSlots

#: Mathematically equal log scores differ by rounding, which depends on where a sequence is split
#: into chunks or stream updates. The tolerance makes the path independent of that split.
TIE_TOLERANCE = 1e-10


@compile_inline
def find_best_source(edges: EdgeSlots, state: int, deltas: Floats, offset: int, stride: int) -> int:
    """The best predecessor of `state`, where state i's delta is at `offset + i * stride`.

    Log weights with a second axis, of length `stride`, are interleaved in the same way.
    """
    log_weights, offsets, sources = edges
    max_score, best = -math.inf, 0
    for slot in range(offsets[state], offsets[state + 1]):
        source = int(load_scalar(sources, slot))
        index = slot * stride + offset % stride if log_weights.ndim > 1 else slot
        score = load_scalar(deltas, offset + source * stride) + load_scalar(log_weights, index)
        best = source if score > max_score + TIE_TOLERANCE else best
        max_score = max(score, max_score)
    return best


@compile_kernel
def fill_backpointers(edges: EdgeSlots, deltas: Floats, pointers: Integers) -> None:
    """Write each state's best predecessor in each row of `deltas` to that row of `pointers`.

    `edges` comes from `get_incoming_edges`, for the steps that follow those rows.
    """
    (log_weights, offsets, sources), state_count = edges, deltas.shape[1]
    for t in range(len(pointers)):
        step_edges = log_weights[min(t, len(log_weights) - 1)], offsets, sources
        for j in range(state_count):
            pointers[t, j] = find_best_source(step_edges, j, deltas, t * state_count, 1)


@compile_kernel
def follow_backpointers(pointers: Integers, step: int, state: int, path: Integers) -> None:
    """Write to `path[: step + 1]` the best path that ends in `state` at `step`."""
    path[step] = state
    for t in range(step, 0, -1):
        path[t - 1] = pointers[t, path[t]]


@compile_kernel
def find_coalescence_point(
    pointers: Integers, scores: Floats, scratch: Integers
) -> tuple[int, int]:
    """The last step, and its state, on all survivor paths. The step is -1 if there is none.

    A survivor path ends in a state with a finite entry in `scores`. `scratch` has shape (2, N).
    """
    survivors, visited_steps, count = scratch[0], scratch[1], 0
    for state in range(len(scores)):
        survivors[count], visited_steps[state] = state, -1
        count += scores[state] > -math.inf
    for t in range(len(pointers) - 1, -1, -1):
        if count == 1:
            return t, survivors[0]
        next_count = 0
        for k in range(count if t else 0):
            source = pointers[t, survivors[k]]
            if visited_steps[source] != t:
                survivors[next_count], visited_steps[source], next_count = source, t, next_count + 1
        count = next_count
    return -1, 0
