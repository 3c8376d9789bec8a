"""Student's t family."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density
from ..backends.gaussian_densities import StudentTDensity
from ..backends.statistics import StatisticsTuple
from ..core.arrays import Array, Floats, Integers
from ..core.domains import POSITIVE, Domain, Positive, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..core.validation import validate_shape
from ..data.sequences import Sequences
from .base import Marginals
from .covariance import CovarianceType
from .covariance_initialization import initialize_covariance
from .location_scale_family import LocationScaleFamily
from .roots import estimate_gamma_shape

# Beyond these bounds, EM converges slowly to a point mass or to a Gaussian.
_MIN_DEGREES, _MAX_DEGREES = 1.0, 200.0


class _DegreesDomain(Positive):
    """Clips extrapolated values, because the M-step widens its bounds to the current value."""

    def constrain_values(self, coordinates: Floats) -> Floats:
        return super().constrain_values(coordinates).clip(_MIN_DEGREES, _MAX_DEGREES)


class StudentT(LocationScaleFamily):
    """Real numbers with heavy tails, from a multivariate t distribution.

    In state i, `x = means[i] + z / sqrt(u)`, where `z ~ Normal(0, covariances[i])` and
    `u ~ ChiSquare(degrees[i]) / degrees[i]`. All columns have the same `u`. The `recipe` options
    are `covariance` and `min_variance`. Each argument is also an attribute.

    Args:
        means: Locations of shape (N,) or (N, D).
        variances: Squared scales, with the shape of `means`. Pass either this or `covariances`.
        degrees: Degrees of freedom, of shape (N,). Training keeps them from 1 to 200.
        covariances: Scale matrices of shape (N, D, D).
        covariance: The covariance type, as for `Gaussian`.
        min_variance: The floor on the squared scales in training: a number, or shape (D,).
    """

    means: Floats
    degrees: Floats
    is_continuous = True
    has_iterative_update = True

    def __init__(
        self,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        *,
        degrees: ArrayLike,
        covariances: ArrayLike | None = None,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> None:
        super().__init__(means, variances, covariances, covariance, min_variance)
        self._set_fields(degrees=POSITIVE.validate_values(degrees, "degrees", 1))
        validate_shape(self.degrees.shape, self.means.shape[:1], "degrees", "means")

    @classmethod
    def initial(
        cls,
        data: Sequences,
        n_states: int,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> Self:
        arguments = initialize_covariance(data, covariance, min_variance, n_states)
        return cls(**arguments, degrees=np.full(n_states, 8.0))

    @property
    def domains(self) -> Mapping[str, Domain]:
        return {**super().domains, "degrees": _DegreesDomain()}

    def describe_density(self) -> Density:
        return StudentTDensity(self._components.describe_gaussian(), self.degrees)

    def updated(self, statistics: StatisticsTuple, keep: ConstrainedEstimator) -> Self:
        moments, counts, latent_sums, step_counts = statistics
        degrees = self.estimate_degrees(latent_sums, step_counts, keep)
        estimates = self._components.estimate_parameters(moments, counts, keep)
        return self._replace_components(*estimates, degrees=degrees)

    def estimate_degrees(
        self, latent_sums: Floats, step_counts: Floats, keep: ConstrainedEstimator
    ) -> Floats:
        """The M-step of `degrees`, from the sums of E[u - log u] over `step_counts` steps."""
        lower, upper = min(_MIN_DEGREES, self.degrees.min()), max(_MAX_DEGREES, self.degrees.max())
        statistic = divide_by_weight(latent_sums, step_counts) - 1
        return keep("degrees", 2 * estimate_gamma_shape(statistic, lower / 2, upper / 2))

    def compute_degree_gradients(self, latent_sums: Floats, step_counts: Floats) -> Floats:
        """The gradient for `degrees`, from the arguments of `estimate_degrees`."""
        from scipy.special import digamma

        shapes = self.degrees / 2
        return np.asarray(step_counts * (1 + np.log(shapes) - digamma(shapes)) - latent_sums) / 2

    def compute_gradients(self, statistics: StatisticsTuple) -> dict[str, Floats]:
        moments, counts, latent_sums, step_counts = statistics
        degrees = self.compute_degree_gradients(latent_sums, step_counts)
        gradients = self._components.compute_gradients(moments, counts)
        return self._reshape_rows(*gradients) | {"degrees": degrees}

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        precisions = rng.chisquare(self.degrees[states]) / self.degrees[states]
        noise = self._components.sample_noise(states, rng) / np.sqrt(precisions)[:, None]
        return self._add_locations(states, noise)

    def marginals(self) -> Marginals:
        from scipy.stats import t

        components = self._components
        return t(self.degrees[:, None], components.locations, components.standard_deviations)

    def _compute_log_density_drops(self, squared_distances: Floats) -> Floats:
        return (self.degrees + 1) / 2 * np.log1p(squared_distances / self.degrees)

    def get_bound_mask(self, name: str) -> Array | None:
        if name != "degrees":
            return super().get_bound_mask(name)
        return (self.degrees < 1.001 * _MIN_DEGREES) | (self.degrees > _MAX_DEGREES / 2)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        """Winsorized values, because each outlier would otherwise form a cluster."""
        features = super().compute_clustering_features(data, rng)
        return features.clip(*np.nanquantile(features, [0.02, 0.98], axis=0))
