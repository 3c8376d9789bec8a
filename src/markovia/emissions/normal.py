"""Normal marginals. SciPy's frozen distribution takes five times as long to evaluate them."""

from typing import NamedTuple

from ..core.arrays import Floats


class NormalMarginals(NamedTuple):
    """Implements `Marginals`."""

    means: Floats
    standard_deviations: Floats

    def mean(self) -> Floats:
        return self.means.copy()

    def var(self) -> Floats:
        return self.standard_deviations**2

    def cdf(self, x: Floats | float) -> Floats:
        return self._integrate_density(x - self.means)

    def sf(self, x: Floats | float) -> Floats:
        return self._integrate_density(self.means - x)

    def _integrate_density(self, deviations: Floats) -> Floats:
        from scipy.special import ndtr

        deviations /= self.standard_deviations
        ndtr(deviations, out=deviations)
        return deviations
