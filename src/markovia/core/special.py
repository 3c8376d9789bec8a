"""Special functions that several densities use."""

import math
from functools import cache

import numpy as np

from .arrays import Array, Floats, log

#: Smaller counts use the table. For larger ones, Stirling's series is exact in float64.
FACTORIAL_TABLE_SIZE = 4096
HALF_LOG_TAU = math.log(math.tau) / 2


@cache
def get_log_factorial_table() -> Floats:
    """Return log k! for each k below `FACTORIAL_TABLE_SIZE`."""
    return np.array([math.lgamma(k + 1) for k in range(FACTORIAL_TABLE_SIZE)])


def look_up_log_factorials(counts: Floats) -> Floats:
    """Return log k! for integer-valued `counts`, from the table unless one is large or NaN."""
    if counts.max() < FACTORIAL_TABLE_SIZE:
        return get_log_factorial_table().take(counts.astype(np.intp))
    return compute_log_factorial(counts)


def compute_log_factorial(values: Array) -> Floats:
    """Return log x! for real x > -1."""
    from scipy.special import gammaln  # Deferred, because SciPy is slow to import.

    return np.asarray(gammaln(values + 1.0))


def logsumexp(logs: Floats) -> Floats:
    """Return log(sum(exp(row))) for each row, without the call overhead of SciPy's version."""
    row_maxima = np.maximum(logs.max(axis=1), -1e308)
    return np.asarray(log(np.exp(logs - row_maxima[:, None]).sum(axis=1)) + row_maxima)
