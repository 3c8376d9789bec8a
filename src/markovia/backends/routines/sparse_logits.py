"""Multinomial logistic regression on binary features, each of which is a row of the weights."""

import math

from ...core.arrays import Array, Floats, Integers
from ..simd.compiler import compile_inline, compile_kernel
from ..simd.memory import load_scalar, prefetch, store_scalar

_LEARNING_RATE, _WEIGHT_DECAY = 0.25, 0.002


@compile_inline
def _compute_softmax(rows: Integers, weights: Array, out: Floats) -> None:
    """The softmax of the sum of `weights[rows]`. Row 0 denotes a feature with no weights."""
    count, maximum, total = len(out), -math.inf, 0.0
    for k in range(count):
        store_scalar(out, k, 0.0)
    for row in rows:
        if row:
            for k in range(count):
                store_scalar(out, k, load_scalar(out, k) + load_scalar(weights, row * count + k))
    for k in range(count):
        maximum = max(maximum, out[k])
    for k in range(count):
        out[k] = math.exp(out[k] - maximum)
        total += out[k]
    for k in range(count):
        out[k] /= total


@compile_kernel
def fill_probabilities(rows: Integers, weights: Array, out: Floats) -> None:
    for example in range(len(rows)):
        for row in rows[min(example + 2, len(rows) - 1)]:
            prefetch(weights, row * weights.shape[1])
        _compute_softmax(rows[example], weights, out[example])


@compile_kernel
def run_adagrad(
    rows: Integers, targets: Floats, order: Integers, weights: Array, sums: Floats, gradient: Floats
) -> None:
    """Update `weights`. `sums` accumulates each row's squared gradients; `gradient` is scratch."""
    for example in order:
        _compute_softmax(rows[example], weights, gradient)
        squared_norm = 0.0
        for k in range(len(gradient)):
            gradient[k] -= targets[example, k]
            squared_norm += gradient[k] * gradient[k]
        for row in rows[example]:
            if row:
                sums[row] += squared_norm
                step = _LEARNING_RATE / math.sqrt(sums[row])
                for k in range(len(gradient)):
                    weights[row, k] -= step * (gradient[k] + _WEIGHT_DECAY * weights[row, k])
