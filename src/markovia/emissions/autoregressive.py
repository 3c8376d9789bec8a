"""The Gaussian autoregressive family."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density
from ..backends.observations import LaggedObservations
from ..backends.routines.autoregression import add_lagged_terms
from ..backends.statistics import Moments
from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.domains import REAL, Domain
from ..core.estimation import ConstrainedEstimator
from ..core.serialization import resolve_kind
from ..core.validation import (
    validate_array,
    validate_choice,
    validate_indices,
    validate_integer,
    validate_shape,
)
from ..data.sequences import Sequences, as_sequences
from .base import Options, SortKeys, stack_sort_keys
from .covariance import CovarianceType
from .covariance_initialization import initialize_covariance, validate_matrix_size
from .location_scale_family import LocationScaleFamily
from .recipe import Recipe
from .regression.least_squares import LeastSquares, describe_linear_model, solve_quadratic_step
from .regression.subspace import FreeSubspace

_MAX_ORDER = 250


class Autoregressive(LocationScaleFamily):
    """Real numbers that depend linearly on the P observations before them.

    In state i, `x[t] = intercepts[i] + sum over k of coefficients[i, k - 1] @ x[t - k] + z`, where
    `z ~ Normal(0, covariances[i])`. The likelihood is conditional: a step whose window of P + 1
    steps is not fully observed, as at the start of a sequence, scores as missing. The `recipe`
    options are `order`, `switching`, `covariance` and `min_variance`. Each argument is also an
    attribute.

    Args:
        intercepts: Shape (N,) or (N, D).
        coefficients: Shape (N, P) or (N, P, D, D), with lag 1 first. P is at most 250.
        variances: Of the noise, with the shape of `intercepts`. Pass either this or `covariances`.
        covariances: Of the noise, with shape (N, D, D).
        covariance: The covariance type, as for `Gaussian`.
        min_variance: The variance floor in training: a number, or shape (D,).
    """

    intercepts: Floats
    coefficients: Floats
    is_continuous = True
    _allows_overrides = False
    _location_name = "intercepts"
    _axis_nouns = {"coefficients": "lag"}

    def __init__(
        self,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        variances: ArrayLike | None = None,
        *,
        covariances: ArrayLike | None = None,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> None:
        super().__init__(intercepts, variances, covariances, covariance, min_variance)
        coefficients = validate_array(coefficients, "coefficients", 2, 4)
        shape = (len(self.intercepts), coefficients.shape[1], *self.intercepts.shape[1:] * 2)
        validate_shape(coefficients.shape, shape, "coefficients", "intercepts")
        order = validate_integer(shape[1], "the order of coefficients", 1, _MAX_ORDER)
        self._set_fields(coefficients=coefficients, lag_count=order)

    @classmethod
    def recipe(
        cls,
        *,
        order: int | Iterable[int] = 1,
        switching: Literal["all", "mean"] = "all",
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> Recipe:
        """Return this family with options, for the `emission` argument of `fit`.

        Args:
            order: The number of lags, P. Given several, BIC selects one on the steps that the
                highest order can score.
            switching: What depends on the state: "all" the parameters, or only the "mean" of the
                process. The latter gives a `MeanSwitchingAutoregressive`.
            covariance: The covariance type, as for `Gaussian.recipe`.
            min_variance: The variance floor, as for `Gaussian.recipe`.
        """
        if isinstance(order, Iterable):
            order = sorted({validate_integer(value, "order", 1, _MAX_ORDER) for value in order})
            if not order:
                raise ValueError("order is empty: pass an integer, or several such as range(1, 5)")
        if validate_choice(switching, "switching", "all", "mean") == "mean":
            if covariance is not None:
                raise ValueError(
                    f"covariance is {covariance!r}, but a mean-switching model has one variance"
                )
            family = resolve_kind("markovia.MeanSwitchingAutoregressive")  # It imports this module.
            return Recipe(family, {"order": order, "min_variance": min_variance})
        return Recipe(cls, {"order": order, "covariance": covariance, "min_variance": min_variance})

    @classmethod
    def initial(
        cls,
        data: Sequences,
        n_states: int,
        order: int = 1,
        covariance: CovarianceType | None = None,
        min_variance: ArrayLike | None = None,
    ) -> Self:
        arguments = initialize_covariance(data, covariance, min_variance, n_states)
        means, order = arguments.pop("means"), validate_integer(order, "order", 1, _MAX_ORDER)
        validate_matrix_size(data, f"an autoregression of order {order}", n_states, order)
        return cls(means, np.zeros((n_states, order, *means.shape[1:] * 2)), **arguments)

    @classmethod
    def _expand_options(cls, options: Options, shape: tuple[int, int]) -> list[Options]:
        alternatives, orders = super()._expand_options(options, shape), options.get("order")
        if not isinstance(orders, Iterable):
            return alternatives
        return [{**others, "order": order} for order in orders for others in alternatives]

    def pad_lags(self, lag_count: int) -> Self:
        coefficients = np.zeros((self.n_states, lag_count, *self.coefficients.shape[2:]))
        coefficients[:, : self.lag_count] = self.coefficients
        return self.changed(coefficients=coefficients)

    @property
    def domains(self) -> Mapping[str, Domain]:
        # "intercepts" is repeated to keep its position, which is that of the saved keys.
        return {"intercepts": REAL, "coefficients": REAL, **super().domains}

    def _as_matrices(self, coefficients: Array) -> Array:
        """Shape (N, P, D, D)."""
        return coefficients.reshape(len(self.intercepts), self.lag_count, self.n_columns, -1)

    def _join_parameters(self, intercepts: Array, coefficients: Array) -> Array:
        """Shape (N, D, 1 + P * D): the linear model of a window, whose oldest step is first."""
        matrices = self._as_matrices(coefficients)[:, ::-1].transpose(0, 2, 1, 3)
        slopes = matrices.reshape(*matrices.shape[:2], -1)
        return np.concatenate([as_matrix(intercepts)[:, :, None], slopes], axis=2)

    def _split_parameters(self, joined: Floats) -> dict[str, Floats]:
        """The inverse of `_join_parameters`."""
        matrices = joined[:, :, 1:].reshape(*joined.shape[:2], self.lag_count, -1)
        return {
            "intercepts": joined[:, :, 0].reshape(self.intercepts.shape),
            "coefficients": matrices.transpose(0, 2, 1, 3)[:, ::-1].reshape(
                self.coefficients.shape
            ),
        }

    @property
    def _joined_parameters(self) -> Floats:
        return self._join_parameters(self.intercepts, self.coefficients)

    def validate_observations(self, sequences: Sequences) -> LaggedObservations:
        return LaggedObservations(sequences, self.n_columns, self.lag_count)

    def describe_density(self) -> Density:
        return describe_linear_model(self._joined_parameters, self._components)

    def updated(self, statistics: Moments, keep: ConstrainedEstimator) -> Self:
        problem = LeastSquares(statistics, self._components)
        estimates = self._split_parameters(problem.solve_coefficients())
        joined = self._join_parameters(**{name: keep(name, x) for name, x in estimates.items()})
        fixed = {name: m for name in estimates if (m := keep.get_fixed_mask(name)) is not None}
        if fixed:
            masks = {name: np.zeros(x.shape, bool) for name, x in estimates.items()} | fixed
            width, is_free = joined.shape[2], ~self._join_parameters(**masks)
            subspace = FreeSubspace(np.eye(width), is_free, np.zeros(width, bool))
            joined += solve_quadratic_step(problem.compute_derivatives(joined), subspace)
        scatter = problem.compute_residual_scatter(joined)
        noise = self._components.estimate_covariances(scatter, problem.counts, statistics, keep)
        intercepts, coefficients = self._split_parameters(joined).values()
        return self._replace_components(intercepts, noise, coefficients=coefficients)

    def compute_gradients(self, statistics: Moments) -> dict[str, Floats]:
        problem, joined = LeastSquares(statistics, self._components), self._joined_parameters
        gradients = self._split_parameters(problem.compute_coefficient_gradients(joined))
        noise = problem.compute_covariance_gradients(joined)
        return gradients | self._reshape_rows(gradients["intercepts"], noise)

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        return self.sample_sequences(as_sequences(states), rng)

    def sample_sequences(
        self, paths: Sequences, rng: np.random.Generator, past: Array | None = None
    ) -> Array:
        """With no `past`, the lagged values before each sequence are 0."""
        states, order = validate_indices(paths.values, self.n_states), self.lag_count
        past = np.zeros((order, self.n_columns)) if past is None else as_matrix(past).astype(float)
        if len(past) < order or np.isnan(past[-order:]).any():
            raise ValueError(f"to continue the data, its last {order} step(s) must be observed")
        values = self._components.sample_noise(states, rng) + self._components.locations[states]
        matrices = self._as_matrices(self.coefficients).copy()
        add_lagged_terms(values, states, matrices, paths.lengths.copy(), past)
        return values.reshape(len(values), *self.intercepts.shape[1:])

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        from scipy.special import ndtr

        lagged_values = self.validate_observations(data).build_windows()[:, : -self.n_columns]
        lagged_terms = np.einsum("ndk,tk->tnd", self._joined_parameters[:, :, 1:], lagged_values)
        residuals = x[:, None] - self._components.locations - lagged_terms
        z_scores = residuals / self._components.standard_deviations
        return np.asarray(ndtr(-z_scores if upper else z_scores))

    def impute_values(self, weights: Floats, x: Array) -> Array:
        raise ValueError("Autoregressive cannot impute: its likelihood skips incomplete windows")

    def get_sort_keys(self) -> SortKeys:
        """Each column's noise variance, stationary mean, and sum of diagonal coefficients.

        Intercepts are not keys, because they depend on the offset of the data.
        """
        variances = self._components.standard_deviations**2
        matrices = self._as_matrices(self.coefficients).sum(axis=1)
        gains = np.linalg.pinv(np.eye(self.n_columns) - matrices)
        return stack_sort_keys(
            (np.log(variances), np.full(variances.shape, 2.0)),
            (np.matvec(gains, self._components.locations), np.matvec(gains**2, variances)),
            (np.einsum("nii->ni", matrices), np.ones_like(variances)),
        )

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        """A random choice of levels, first differences or lag-1 products."""
        values = super().compute_clustering_features(data, rng)
        values -= np.nanmean(values, axis=0)
        previous = np.roll(values, 1, axis=0)
        return [values, values - previous, np.cbrt(values * previous)][rng.integers(3)]
