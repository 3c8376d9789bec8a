"""Boundary messages: comparing them, and computing them from the transfer matrices of chunks.

`matrices[k, i, j]` is the log total of chunk k from state i at its first step to state j at its
right boundary. A chunk that ends its sequence has its total in column 0.
"""

import math

from ....core.arrays import Floats, Integers
from ...simd.arithmetic import fabs, fma, maximum, minimum, where
from ...simd.compiler import compile_kernel, compile_short_kernel
from ...simd.lanes import get_lane, reduce_max
from ...simd.memory import load, store_scalar
from ...simd.vectors import LANES, splat
from .chunks import LEFT_BOUNDARY, RIGHT_BOUNDARY


@compile_kernel
def propagate_boundary_messages(
    chunks: Integers, matrices: Floats, is_viterbi: bool, messages: Floats
) -> None:
    """Compute each boundary's log message from the previous one, shifted to a maximum of 0."""
    state_count = matrices.shape[1]
    for k in range(len(chunks)):
        left, right, shift = chunks[k, LEFT_BOUNDARY], chunks[k, RIGHT_BOUNDARY], -math.inf
        for j in range(state_count if right else 0):
            max_score, total = -math.inf, 0.0
            for i in range(state_count):
                max_score = max(max_score, messages[left, i] + matrices[k, i, j])
            for i in range(0 if is_viterbi or max_score == -math.inf else state_count):
                total += math.exp(messages[left, i] + matrices[k, i, j] - max_score)
            messages[right, j] = max_score + math.log(max(total, 1.0))
            shift = max(shift, messages[right, j])
        for j in range(state_count if shift > -math.inf else 0):
            messages[right, j] -= shift


@compile_kernel
def trace_boundary_states(chunks: Integers, matrices: Floats, deltas: Floats, out: Floats) -> None:
    """Write, for each boundary, a log message that allows only the best path's state."""
    state_count, next_state = matrices.shape[1], 0
    for k in range(len(chunks) - 1, -1, -1):
        left, max_score, state = chunks[k, LEFT_BOUNDARY], -math.inf, 0
        for i in range(state_count if left else 0):
            score = deltas[left, i] + matrices[k, i, next_state]
            state, max_score = (i if score > max_score else state), max(score, max_score)
        for i in range(state_count if left else 0):
            out[left, i] = 0.0 if i == state else -math.inf
        next_state = state


@compile_short_kernel
def fill_message_distances(first: Floats, second: Floats, out: Floats) -> None:
    """The kernel of `compute_message_distances`. A row has whole vectors."""
    width = first.shape[1]
    for row in range(len(first)):
        distance = splat(0.0)
        for offset in range(row * width, (row + 1) * width, LANES):
            a, b = load(first, offset), load(second, offset)
            scale = fma(minimum(fabs(a), fabs(b)), 0.01, 1.0)
            distance = maximum(where(a == b, 0.0, fabs(a - b) / scale), distance)
        store_scalar(out, row, get_lane(reduce_max(distance), 0))
