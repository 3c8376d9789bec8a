"""Root finding for the M-steps that have no closed form."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Floats

_GRID = np.linspace(0, 1, 17)
_REFINEMENT_COUNT = 6
_NEWTON_STEP_COUNT = 3


# `scipy.optimize.elementwise.find_root` returns NaN where this returns a bound.
def find_root(
    function: Callable[[Floats], Floats], shape: tuple[int, ...], lower: float, upper: float
) -> Floats:
    """The roots of an elementwise increasing function, clipped to the positive bounds.

    Refines a logarithmic grid, and then interpolates. `function` takes an array of `shape` with
    one more leading axis. Where it returns NaN, the root is NaN.
    """
    start, width = np.full(shape, np.log(lower)), np.log(upper / lower)
    grid = _GRID.reshape(-1, *[1] * len(shape))
    for _ in range(_REFINEMENT_COUNT):
        values = function(np.exp(start + width * grid))
        interval = (values[1:-1] < 0).sum(axis=0)[None]
        width *= _GRID[1]
        start += width * interval[0]
    left, right = (np.take_along_axis(values, interval + offset, 0)[0] for offset in (0, 1))
    fraction = np.where(right == left, left < 0, left / (left - right)).clip(0, 1)
    return np.asarray(np.exp(start + width * fraction))


def estimate_gamma_shape(statistic: Floats, lower: float, upper: float) -> Floats:
    """Solve log k - digamma(k) = `statistic`, which is log(mean(x)) - mean(log(x)).

    Newton's method on 1 / k, from an approximation that is within 1.5% (Minka, 2002).
    """
    from scipy.special import digamma, zeta

    statistic = np.minimum(np.maximum(statistic, 0.25 / upper), 2 / lower)  # Beyond the bounds.
    shapes = (3 - statistic + np.sqrt((statistic - 3) ** 2 + 24 * statistic)) / (12 * statistic)
    for _ in range(_NEWTON_STEP_COUNT):
        residuals = np.log(shapes) - digamma(shapes) - statistic
        shapes = shapes / (1 + residuals / (1 - shapes * zeta(2.0, shapes)))
    return np.minimum(np.maximum(shapes, lower), upper)
