"""Simulation of an autoregression whose coefficients depend on the state."""

from ...core.arrays import Floats, Integers
from ..simd.compiler import compile_kernel


@compile_kernel
def add_lagged_terms(
    series: Floats, states: Integers, coefficients: Floats, lengths: Integers, history: Floats
) -> None:
    """Turn innovations into an autoregression, in place. Each sequence continues `history`."""
    order, column_count, start = coefficients.shape[1], series.shape[1], 0
    for sequence in range(len(lengths)):
        for t in range(start, start + lengths[sequence]):
            for lag in range(1, order + 1):
                for j in range(column_count):
                    lagged = series[t - lag, j] if t - lag >= start else history[t - lag - start, j]
                    for i in range(column_count):
                        series[t, i] += coefficients[states[t], lag - 1, i, j] * lagged
        start += lengths[sequence]
