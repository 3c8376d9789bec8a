"""The Gaussian mixture family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density
from ..backends.gaussian_densities import MixtureDensity
from ..backends.statistics import StatisticsTuple
from ..core.arrays import Array, Floats, Integers, as_matrix, divide_or_zero, log
from ..core.domains import MIN_EXPECTED_COUNT, SIMPLEX, Domain
from ..core.estimation import ConstrainedEstimator
from ..core.priors import DirichletPrior
from ..core.validation import validate_integer, validate_shape
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, build_moment_sort_keys
from .categorical import Categorical
from .covariance import CovarianceType
from .covariance_initialization import initialize_covariance
from .gaussian import Gaussian
from .location_scale_family import LocationScaleFamily
from .normal_wishart import NormalWishartPrior
from .recipe import Recipe


class GaussianMixture(LocationScaleFamily):
    """A mixture of K Gaussian components in each state.

    `p(x | i) = sum over k of weights[i, k] * Normal(x; means[i, k], covariances[i, k])`. The
    `recipe` options are `components`, `covariance` and `min_variance`. Each argument is also an
    attribute.

    Args:
        weights: Shape (N, K), with rows that sum to 1.
        means: Shape (N, K) or (N, K, D).
        variances: Positive, with the shape of `means`. Pass either this or `covariances`.
        covariances: Symmetric positive definite matrices of shape (N, K, D, D).
        covariance: The covariance type, as for `Gaussian`, except that "tied" means one matrix
            for the components of each state.
        min_variance: The variance floor in training: a number, or shape (D,).
    """

    weights: Floats
    is_continuous = True
    means: Floats
    has_iterative_update = True
    prior_types = {"weights": DirichletPrior, "means": NormalWishartPrior}
    _row_axis_count = 2

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        *,
        covariances: ArrayLike | None = None,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> None:
        super().__init__(means, variances, covariances, covariance, min_variance)
        self._set_fields(weights=SIMPLEX.validate_values(weights, "weights", 2))
        validate_shape(self.weights.shape, self.means.shape[:2], "weights", "means")

    @classmethod
    def recipe(
        cls,
        *,
        components: int = 2,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> Recipe:
        """Return this family with options, for the `emission` argument of `fit`.

        Args:
            components: The number of components in each state, K, from 1 to 1024.
            covariance: The covariance type, as for `Gaussian.recipe`.
            min_variance: The variance floor, as for `Gaussian.recipe`.
        """
        options = {"components": components, "covariance": covariance, "min_variance": min_variance}
        return Recipe(cls, options)

    @classmethod
    def initial(
        cls,
        data: Sequences,
        n_states: int,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
        components: int = 2,
    ) -> Self:
        shape = n_states, validate_integer(components, "components", 1, 1024)
        arguments = initialize_covariance(data, covariance, min_variance, *shape)
        return cls(np.full(shape, 1 / components), **arguments)

    @property
    def domains(self) -> Mapping[str, Domain]:
        return {"weights": SIMPLEX, **super().domains}

    def describe_density(self) -> Density:
        return MixtureDensity(self._components.describe_gaussian(), self.weights)

    def updated(self, statistics: StatisticsTuple, keep: ConstrainedEstimator) -> Self:
        moments, step_counts = statistics
        weights = keep("weights", step_counts.reshape(self.weights.shape))
        estimates = self._components.estimate_parameters(moments, moments.count, keep)
        return self._replace_components(*estimates, weights=weights)

    def compute_gradients(self, statistics: StatisticsTuple) -> dict[str, Floats]:
        moments, step_counts = statistics
        weights = divide_or_zero(step_counts.reshape(self.weights.shape), self.weights)
        gradients = self._components.compute_gradients(moments, moments.count)
        return {"weights": weights} | self._reshape_rows(*gradients)

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        rows = states * self.weights.shape[1] + Categorical(self.weights).sample(states, rng)
        return self._add_locations(rows, self._components.sample_noise(rows, rng))

    def _group_by_state(self) -> tuple[Floats, Floats]:
        """The means and standard deviations of the components, each of shape (N, K, D)."""
        shape = (*self.weights.shape, -1)
        return self.means.reshape(shape), self._components.standard_deviations.reshape(shape)

    @property
    def _axis_nouns(self) -> dict[str, str]:  # type: ignore[override]
        return dict.fromkeys(self.domains, "component")

    def marginals(self) -> Marginals:
        from scipy.stats import norm

        return _MixtureMarginals(self.weights, norm(*self._group_by_state()))

    def impute_values(self, weights: Floats, x: Floats) -> Floats:
        means, values = self._components.locations, self._components.covariances
        flat = Gaussian(means, values) if values.ndim == 2 else Gaussian(means, covariances=values)
        scores = flat.log_density(x).reshape(len(x), *self.weights.shape) + log(self.weights)
        posteriors = np.exp(scores - scores.max(axis=2, keepdims=True))
        posteriors *= weights[:, :, None] / posteriors.sum(axis=2, keepdims=True)
        return self._components.impute_values(as_matrix(posteriors), x)

    def split_components(self, components: int) -> Self:
        """Split the components of greatest weight in each state, to initialize a larger mixture.

        Each one becomes two of half its weight, at 0.2 standard deviations from its mean.

        Args:
            components: The new number of components in each state, from K to 2 * K.

        Returns:
            A mixture whose new components follow the K existing ones.
        """
        state_count, old_count = self.weights.shape
        new_count = validate_integer(components, "components", old_count, 2 * old_count)
        split_indices = np.argsort(-self.weights, axis=1, kind="stable")[:, : new_count - old_count]
        sources = np.column_stack([np.tile(np.arange(old_count), (state_count, 1)), split_indices])
        states = np.arange(state_count)[:, None]
        parameters = {name: values[states, sources] for name, values in self.parameters.items()}
        offsets = 0.2 * np.sqrt(self.variances[states, split_indices])
        for indices, sign in (split_indices, -1), (np.arange(old_count, new_count), 1):
            parameters["weights"][states, indices] /= 2
            parameters["means"][states, indices] += sign * offsets
        return self.replace_unchecked(**parameters)

    def perturb_parameters(self, data: Sequences, rng: np.random.Generator) -> Self:
        """Offset the means at random, and move each state's first component to any point mass."""
        components, stride = self._components, self.weights.shape[1]
        noise = components.sample_noise(np.arange(self.weights.size), rng)
        means, covariances = components.locations + 0.8 * noise, components.covariances.copy()
        point_masses = _find_point_masses(as_matrix(data.values), rng)
        has_mass = ~np.isnan(point_masses) & (stride > 1)
        if has_mass.any() and self.covariance in ("diagonal", "full"):
            means[::stride, has_mass] = point_masses[has_mass]
            scales = np.where(has_mass, 1e-3, 1.0)
            covariances[::stride] *= np.outer(scales, scales) if components.is_full else scales**2
        return self._replace_components(means, covariances)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        """Forward-fill the values at a point mass, because it may be common to all states."""
        values = super().compute_clustering_features(data, rng)
        is_point_mass = values == _find_point_masses(values, rng)
        steps = np.where(is_point_mass, 0, np.arange(len(values))[:, None])
        return np.take_along_axis(values, np.maximum.accumulate(steps), axis=0)

    def get_sort_keys(self) -> SortKeys:
        means, deviations = self._group_by_state()
        state_means = average_components(self.weights, means)
        squares = deviations**2 + (means - state_means[:, None]) ** 2
        return build_moment_sort_keys(state_means, average_components(self.weights, squares))

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        """A point mass beside other components is valid, as in zero inflation."""
        step_counts = occupancy[:, None] * self.weights
        masks = self._find_degenerate_components(step_counts.ravel())
        is_spurious, is_point_mass = (mask.reshape(step_counts.shape) for mask in masks)
        is_empty = step_counts < MIN_EXPECTED_COUNT
        return (is_spurious & ~is_empty).any(1) | (is_point_mass | is_empty).all(1)


@dataclass
class _MixtureMarginals:
    """Mixtures with `weights` of shape (N, K), of `components` of shape (N, K, D)."""

    weights: Floats
    components: Marginals

    def mean(self) -> Floats:
        return average_components(self.weights, self.components.mean())

    def var(self) -> Floats:
        deviations = self.components.mean() - self.mean()[:, None]
        return average_components(self.weights, self.components.var() + deviations**2)

    def cdf(self, x: Floats | float) -> Floats:
        return average_components(self.weights, self.components.cdf(np.atleast_1d(x)[..., None, :]))

    def sf(self, x: Floats | float) -> Floats:
        return average_components(self.weights, self.components.sf(np.atleast_1d(x)[..., None, :]))


def average_components(weights: Floats, values: Floats | float) -> Floats:
    """Reduce `values` of shape (..., N, K, D) to (..., N, D) with `weights` of shape (N, K)."""
    return (values * weights[:, :, None]).sum(axis=-2)


def _find_point_masses(table: Array, rng: np.random.Generator) -> Floats:
    """The mode of each column if it is far more frequent than the median value, and otherwise NaN.

    A fifth of the calls return only NaN, so that some restarts have no point masses.
    """
    point_masses = np.full(table.shape[1], np.nan)
    if rng.random() < 0.8:
        rows = table[rng.choice(len(table), min(len(table), 2000), replace=False)]
        for index, column in enumerate(rows.astype(np.float64).T):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if len(values) and counts.max() > max(0.02 * counts.sum(), 5 * np.median(counts)):
                point_masses[index] = values[counts.argmax()]
    return point_masses
