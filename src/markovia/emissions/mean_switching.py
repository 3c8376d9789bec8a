"""Hamilton's autoregression, whose mean alone switches."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density
from ..backends.gaussian_densities import ConditionalGaussianDensity
from ..backends.observations import LaggedObservations
from ..backends.statistics import Moments
from ..core.arrays import Array, Floats, Integers, get_lower_mask
from ..core.coefficients import Derivatives
from ..core.domains import POSITIVE, REAL, Shared, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..core.validation import validate_array, validate_shape
from ..data.sequences import Sequences, as_sequences
from .autoregressive import Autoregressive
from .base import Marginals, Options, ParameterTable, SortKeys
from .builtin import BuiltinEmission
from .covariance import validate_floor
from .normal import NormalMarginals


class MeanSwitchingAutoregressive(BuiltinEmission):
    """One column whose deviations from the mean of each step's state are autoregressive.

    With `d[t] = x[t] - means[state[t]]`, `d[t] = sum over k of coefficients[k - 1] * d[t - k] + z`,
    where `z ~ Normal(0, variance)` (Hamilton, 1989). An observation so depends on the last P + 1
    states, and a model runs on `N**(P + 1)` histories. As for `Autoregressive`, a step whose window
    is not fully observed scores as missing. `Autoregressive.recipe(switching="mean")` fits it.
    `log_density` takes the whole window to be in one state. Each argument is also an attribute.

    Args:
        means: Shape (N,).
        coefficients: Shape (P,), with lag 1 first. The attribute has N equal rows.
        variances: Of the noise: one positive number. The attribute has N equal entries.
        min_variance: The variance floor in training.
    """

    means: Floats
    coefficients: Floats
    variances: Floats
    min_variance: Floats | None
    domains = {"means": REAL, "coefficients": Shared(REAL, 0), "variances": Shared(POSITIVE, 0)}
    is_continuous = True
    _allows_overrides = False
    _axis_nouns = {"coefficients": "lag"}
    _config_fields = ("min_variance",)

    def __init__(
        self,
        means: ArrayLike,
        coefficients: ArrayLike,
        variances: ArrayLike,
        *,
        min_variance: ArrayLike | None = None,
    ) -> None:
        means = validate_array(means, "means", 1)
        for name, values, ndim in ("coefficients", coefficients, 2), ("variances", variances, 1):
            array = validate_array(values, name, ndim - 1, ndim)
            array = array if array.ndim == ndim else np.repeat([array], len(means), axis=0)
            validate_shape(array.shape[:1], means.shape, name, "means")
            self._set_fields(**{name: self.domains[name].validate_values(array, name, ndim)})
        floor = None if min_variance is None else validate_floor(min_variance, 1)
        self._set_fields(means=means, min_variance=floor)
        self._set_fields(
            lag_count=self._deviations.lag_count, state_lag_count=self._deviations.lag_count
        )

    @cached_property
    def _deviations(self) -> Autoregressive:
        """The process of `d`, with one state."""
        return Autoregressive([0], self.coefficients[:1], self.variances[:1])

    @classmethod
    def initial(
        cls, data: Sequences, n_states: int, order: int = 1, min_variance: ArrayLike | None = None
    ) -> Self:
        if (column_count := data.values.size // len(data.values)) > 1:
            raise ValueError(
                f"a mean-switching autoregression takes one column, but the data has {column_count}"
            )
        plain = Autoregressive.initial(data, n_states, order, None, min_variance)
        return cls(
            plain.intercepts, plain.coefficients, plain.variances, min_variance=plain.min_variance
        )

    @classmethod
    def _expand_options(cls, options: Options, shape: tuple[int, int]) -> list[Options]:
        return Autoregressive._expand_options(options, (shape[0], 1))

    def pad_lags(self, lag_count: int) -> Self:
        coefficients = np.pad(self.coefficients[0], (0, lag_count - self.lag_count))
        return self.changed(coefficients=coefficients)

    # The density

    def validate_observations(self, sequences: Sequences) -> LaggedObservations:
        return LaggedObservations(sequences, 1, self.lag_count)

    def describe_density(self) -> Density:
        histories = _list_histories(self.n_states, self.lag_count, self.n_states)
        return self.describe_histories(histories)

    def describe_histories(self, histories: Integers) -> Density:
        whitening = np.empty((len(histories), 1, self.lag_count + 1))
        whitening[:] = self._weights / math.sqrt(self.variances[0])
        return ConditionalGaussianDensity(self.means.take(histories), whitening)

    def expand_histories(self, histories: Integers) -> Autoregressive:
        count, intercepts = len(histories), self.means[histories] @ self._weights
        return Autoregressive(
            intercepts,
            self.coefficients[:1].repeat(count, axis=0),
            self.variances[:1].repeat(count),
        )

    @cached_property
    def _weights(self) -> Floats:
        return _compute_window_weights(self.coefficients)

    # Training

    def _differentiate_means(self, statistics: Moments, histories: Integers) -> Derivatives:
        """Of minus half the residual sum of squares."""
        loadings = self._weights @ (histories[:, :, None] == np.arange(self.n_states))
        residuals = statistics.center @ self._weights - loadings @ self.means
        weighted = statistics.count * loadings
        return Derivatives(residuals @ weighted, loadings.T @ weighted)

    def updated(self, statistics: Moments, keep: ConstrainedEstimator) -> Self:
        """Maximize over the means, and then over the others: each is a least-squares problem."""
        histories = _list_histories(self.n_states, self.lag_count, len(statistics.count))
        derivatives = self._differentiate_means(statistics, histories)
        step = _solve_free_step(derivatives, keep.get_fixed_mask("means"))
        means = keep("means", self.means + step)
        scatter = _sum_scatter(statistics, means.take(histories))
        lags = Derivatives((scatter @ self._weights)[-2::-1], scatter[-2::-1, -2::-1])
        fixed = keep.get_fixed_mask("coefficients")
        step = _solve_free_step(lags, None if fixed is None else fixed[0])
        coefficients = keep("coefficients", self.coefficients + step)
        weights = _compute_window_weights(coefficients)
        squares = np.full(self.n_states, weights @ scatter @ weights)
        variances = divide_by_weight(squares, statistics.count.sum(0))
        variances = keep("variances", np.maximum(variances, self.min_variance or 1e-300))
        return self.replace_unchecked(means=means, coefficients=coefficients, variances=variances)

    def compute_gradients(self, statistics: Moments) -> dict[str, Floats]:
        """Equal copies divide the gradient of a shared parameter evenly."""
        histories = _list_histories(self.n_states, self.lag_count, len(statistics.count))
        variance = self.variances[0]
        products = _sum_scatter(statistics, self.means[histories]) @ self._weights / variance
        variance_gradient = (self._weights @ products - statistics.count.sum()) / (2 * variance)
        return {
            "means": self._differentiate_means(statistics, histories).gradient / variance,
            "coefficients": np.tile(products[-2::-1] / self.n_states, (self.n_states, 1)),
            "variances": np.full(self.n_states, variance_gradient / self.n_states),
        }

    def get_sort_keys(self) -> SortKeys:
        return self.means[:, None], self.variances[:, None]

    def get_bound_mask(self, name: str) -> Array | None:
        return self.variances <= (self.min_variance or 0.0) if name == "variances" else None

    # Simulation and results

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        return self.sample_sequences(as_sequences(states), rng)

    def sample_sequences(
        self, paths: Sequences, rng: np.random.Generator, past: Array | None = None
    ) -> Array:
        """The deviations before each sequence are 0."""
        deviations = self._deviations.sample_sequences(paths.with_values(0 * paths.values), rng)
        return np.asarray(self.means[paths.values] + deviations)

    def marginals(self) -> Marginals:
        """Each state's distribution, with the variance that the deviations reach in 1,000 steps."""
        from scipy.signal import lfilter

        responses = lfilter([1.0], self._weights[::-1], np.eye(1, 1000)[0])
        deviations = np.sqrt(self.variances * (responses @ responses))
        return NormalMarginals(self.means[:, None], deviations[:, None])

    def impute_values(self, weights: Floats, x: Array) -> Array:
        return self._deviations.impute_values(weights, x)

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        header = ["means", "variances", *(f"lag {lag + 1}" for lag in range(self.lag_count))]
        title = f"Emissions of {columns[0]}" if columns else "Emissions"
        yield ParameterTable(
            title, header, np.column_stack([self.means, self.variances, self.coefficients])
        )


def _compute_window_weights(coefficients: Floats) -> Floats:
    """The noise is their product with a window of deviations, oldest first."""
    return np.concatenate((-coefficients[0, ::-1], [1.0]))


@lru_cache(maxsize=16)
def _list_histories(state_count: int, lag_count: int, count: int) -> Integers:
    """`count` histories: the constant one of each state, or else all in row-major order."""
    if count == state_count:
        return np.arange(count)[:, None].repeat(lag_count + 1, axis=1)
    return np.indices((state_count,) * (lag_count + 1)).reshape(lag_count + 1, -1).T.copy()


def _sum_scatter(statistics: Moments, means: Floats) -> Floats:
    """The sum of the outer products of the windows of deviations from `means`."""
    offsets, squares = statistics.center - means, np.add.reduce(statistics.squares)
    symmetric = np.where(get_lower_mask(len(squares)), squares, squares.T)
    return np.asarray(symmetric + offsets.T @ (statistics.count * offsets))


def _solve_free_step(derivatives: Derivatives, is_fixed: Array | None) -> Floats:
    """The step that maximizes a quadratic. It is 0 at fixed entries, and those with no data."""
    gradient, information = derivatives.gradient, derivatives.information.copy()
    if is_fixed is not None:
        gradient, information = gradient * ~is_fixed, information * np.outer(~is_fixed, ~is_fixed)
    information.flat[:: len(gradient) + 1] += 1e-14 * information.trace() + 1e-300
    return np.asarray(np.linalg.solve(information, gradient))
