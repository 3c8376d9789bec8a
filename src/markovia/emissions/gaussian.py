"""The Gaussian family."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density
from ..backends.statistics import Moments
from ..core.arrays import Floats, Integers
from ..core.estimation import ConstrainedEstimator
from ..data.sequences import Sequences
from .base import Marginals
from .covariance import CovarianceType
from .covariance_initialization import initialize_covariance
from .location_scale_family import LocationScaleFamily
from .normal import NormalMarginals
from .normal_wishart import NormalWishartPrior


class Gaussian(LocationScaleFamily):
    """Normally distributed real numbers.

    `p(x | i) = Normal(x; means[i], covariances[i])`. Missing columns are integrated out. The
    `recipe` options are `covariance` and `min_variance`. Each argument is also an attribute.

    Args:
        means: Shape (N,) or (N, D).
        variances: Positive, with the shape of `means`. Pass either this or `covariances`.
        covariances: Symmetric positive definite matrices of shape (N, D, D).
        covariance: The constraint on training. With `variances`: "diagonal" (the default), or
            "spherical" for equal variances in all columns. With `covariances`: "full" (the
            default), or "tied" for one matrix in all states.
        min_variance: The variance floor in training: a number, or shape (D,).
    """

    means: Floats
    is_continuous = True
    prior_types = {"means": NormalWishartPrior}

    def __init__(
        self,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        *,
        covariances: ArrayLike | None = None,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> None:
        super().__init__(means, variances, covariances, covariance, min_variance)

    @classmethod
    def initial(
        cls,
        data: Sequences,
        n_states: int,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> Self:
        return cls(**initialize_covariance(data, covariance, min_variance, n_states))

    def describe_density(self) -> Density:
        return self._components.describe_gaussian()

    def updated(self, statistics: Moments, keep: ConstrainedEstimator) -> Self:
        estimates = self._components.estimate_parameters(statistics, statistics.count, keep)
        return self._replace_components(*estimates)

    def compute_gradients(self, statistics: Moments) -> dict[str, Floats]:
        return self._reshape_rows(*self._components.compute_gradients(statistics, statistics.count))

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        return self._add_locations(states, self._components.sample_noise(states, rng))

    def marginals(self) -> Marginals:
        return NormalMarginals(self._components.locations, self._components.standard_deviations)
