"""The elimination of Grassmann, Taksar and Heyman (GTH), which has no subtraction or cancellation.

`band` holds entry (i, j) of a matrix at `i * stride + j`, for j within `bandwidth` of i. A dense
matrix is the widest band. The diagonal is never read. Row i of the right-hand sides `rhs` holds
the probabilities of `exit_count` exits from the chain, then any rewards for a visit to state i.
"""

import math

from ...core.arrays import Floats
from ..simd.arithmetic import fma
from ..simd.compiler import compile_inline, compile_kernel
from ..simd.memory import load, load_scalar, store, store_scalar
from ..simd.vectors import LANES

_RESCALING_THRESHOLD = 1e150


@compile_inline
def _add_multiple(array: Floats, target: int, source: int, count: int, factor: float) -> None:
    vector_stop = count - count % LANES
    for k in range(0, vector_stop, LANES):
        store(array, target + k, fma(load(array, source + k), factor, load(array, target + k)))
    for k in range(vector_stop, count):
        value = load_scalar(array, target + k) + factor * load_scalar(array, source + k)
        store_scalar(array, target + k, value)


@compile_kernel
def eliminate_states(
    band: Floats, stride: int, bandwidth: int, rhs: Floats, exit_count: int, pivots: Floats
) -> None:
    """Eliminate the states in order, adding their transitions to their later predecessors.

    `pivots[i]` becomes the probability that i moves to a later state or an exit, and row i the
    distribution of that transition. Entries below the diagonal are flows into eliminated states.
    """
    state_count, width = rhs.shape
    for i in range(state_count):
        offset = i * stride
        for k in range(max(i - bandwidth, 0), i):
            flow = load_scalar(band, offset + k)
            if flow > 0:
                count = min(bandwidth, state_count - 1 - k)
                _add_multiple(band, offset + k + 1, k * stride + k + 1, count, flow)
                _add_multiple(rhs, i * width, k * width, width, flow)
        total, stop = 0.0, min(i + bandwidth + 1, state_count)
        for j in range(i + 1, stop):
            total += load_scalar(band, offset + j)
        for j in range(exit_count):
            total += rhs[i, j]
        pivots[i] = total
        if total > 0:
            for j in range(i + 1, stop):
                store_scalar(band, offset + j, load_scalar(band, offset + j) / total)
            for j in range(width):
                rhs[i, j] /= total


@compile_kernel
def back_substitute_rhs(band: Floats, stride: int, bandwidth: int, rhs: Floats) -> None:
    """After `eliminate_states`, turn `rhs` into expected totals from each state until an exit."""
    state_count, width = rhs.shape
    for i in range(state_count - 2, -1, -1):
        for j in range(i + 1, min(i + bandwidth + 1, state_count)):
            probability = load_scalar(band, i * stride + j)
            if probability > 0:
                _add_multiple(rhs, i * width, j * width, width, probability)


@compile_kernel
def solve_stationary_vector(
    band: Floats, stride: int, bandwidth: int, pivots: Floats, weights: Floats, log_scales: Floats
) -> None:
    """After `eliminate_states` with no exits, write the vector as `weights * exp(log_scales)`.

    The states within `bandwidth` have one scale, which changes before any weight can overflow.
    """
    state_count, log_scale = len(weights), 0.0
    for k in range(state_count - 1, -1, -1):
        stop, total, maximum = min(k + bandwidth + 1, state_count), 0.0, 0.0
        for i in range(k + 1, stop):
            total += load_scalar(weights, i) * load_scalar(band, i * stride + k)
            maximum = max(maximum, load_scalar(weights, i))
        if pivots[k] == 0:  # This is the last state, or the weights of later states underflow.
            for i in range(k + 1, state_count):
                weights[i] = 0.0
            weights[k], log_scales[k] = 1.0, log_scale
            continue
        if total > _RESCALING_THRESHOLD * pivots[k] or 0 < maximum < 1 / _RESCALING_THRESHOLD:
            scale = maximum if maximum < 1 / _RESCALING_THRESHOLD else min(total / pivots[k], 1e300)
            total, log_scale = total / scale, log_scale + math.log(scale)
            for i in range(k + 1, stop):
                weights[i], log_scales[i] = weights[i] / scale, log_scale
        weights[k], log_scales[k] = total / pivots[k], log_scale
