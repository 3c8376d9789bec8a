"""Poisson log probabilities on tiles."""

import math

from ....core.arrays import Floats
from ....core.special import FACTORIAL_TABLE_SIZE
from ...simd.arithmetic import fabs, fma, maximum, minimum, where
from ...simd.compiler import compile_inline, compile_kernel, compile_short_kernel
from ...simd.elementary import log
from ...simd.lanes import any_lane
from ...simd.memory import gather, load, load_scalar, load_splat, store, store_scalar
from ...simd.vectors import LANES, Vector, splat

_MAX_TABULATED = FACTORIAL_TABLE_SIZE - 1


@compile_short_kernel
def pack_rates(values: Floats, rates: Floats, log_rates: Floats) -> None:
    """Fill the arrays of `compute_poisson_scores`."""
    for index in range(len(values)):
        store_scalar(rates, index, load_scalar(values, index))
        store_scalar(log_rates, index, math.log(load_scalar(values, index)))


@compile_inline
def _refine_score(k: Vector, rate: float, score: Vector, stirling: Vector) -> Vector:
    """Replace `score` for a large count near `rate`, where the direct formula's terms cancel."""
    excess = (k - rate) / rate
    rounded = 1.0 + excess
    log_ratio = log(rounded) + (excess - (rounded - 1.0)) / rounded
    is_near = (k > _MAX_TABULATED) & (fabs(excess) < 0.5)
    return where(is_near, (k - rate) - k * log_ratio - stirling, score)


@compile_kernel
def compute_poisson_scores(
    x: Floats, out: Floats, _: Floats, rates: Floats, log_rates: Floats, log_factorials: Floats
) -> bool:
    """Sum over the columns that are not NaN. Stirling's series extends `log_factorials`."""
    column_count, state_count = x.shape[1], out.shape[1]
    for t in range(len(x)):
        for d in range(column_count):
            value = load(x, (t * column_count + d) * LANES)
            k, stirling = maximum(value, 0.0), splat(0.0)
            log_factorial = gather(log_factorials, 0, minimum(k, _MAX_TABULATED))
            has_large_count = any_lane(k > _MAX_TABULATED)
            if has_large_count:
                stirling = fma(0.5, log(k), 0.5 * math.log(2 * math.pi)) + 1 / 12 / k
                log_factorial = where(k > _MAX_TABULATED, k * log(k) - k + stirling, log_factorial)
            signs = where(value == value, -1.0, 0.0)  # A missing count is 0, with no rate.
            for j in range(state_count):
                index, offset = j * column_count + d, (t * state_count + j) * LANES
                rate = load_scalar(rates, index)
                score = where(k > 0.0, k * load_splat(log_rates, index), 0.0)
                score = fma(signs, rate, score) - log_factorial
                if has_large_count:
                    score = _refine_score(k, rate, score, stirling)
                store(out, offset, load(out, offset) + score if d else score)
    return True
