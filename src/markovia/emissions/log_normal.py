"""The log-normal family."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density, LinearDensity, SumDensity
from ..backends.gaussian_densities import GaussianDensity
from ..backends.observations import NumericObservations, ProductObservations
from ..backends.statistics import StatisticsTuple
from ..core.arrays import Array, Floats, Integers, as_matrix, log
from ..core.domains import POSITIVE, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, build_moment_sort_keys, get_parameter_shape
from .builtin import IndependentFamily
from .degeneracy import find_collapsed_components
from .positive_support import POSITIVE_SUPPORT, read_positive_values

_MIN_SHAPE = 1e-6


class LogNormal(IndependentFamily):
    """Positive real numbers whose logarithms are normal, in independent columns.

    In state i, `log(x)` has the mean `log(medians[i])` and the standard deviation `shapes[i]`. It
    has no recipe options. Each argument is also an attribute.

    Args:
        medians: Positive, with shape (N,) or (N, D).
        shapes: Positive, with the same shape. Training keeps them at 1e-6 or more.
    """

    medians: Floats
    shapes: Floats
    domains = {"medians": POSITIVE, "shapes": POSITIVE}
    _allows_overrides = False

    def __init__(self, medians: ArrayLike, shapes: ArrayLike) -> None:
        self._set_column_parameters(medians=medians, shapes=shapes)

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        ones = np.ones(get_parameter_shape(data, n_states))
        return cls(ones * np.nanmax(read_positive_values(data), axis=0), ones)

    # A Gaussian density of log x, times the Jacobian 1 / x. The expansion in log x and its square
    # would need no copy of the data, but it cancels where a shape is small.

    def validate_observations(self, sequences: Sequences) -> ProductObservations:
        table = NumericObservations(sequences, self.n_columns, POSITIVE_SUPPORT).table
        logs = NumericObservations(sequences.with_values(log(table)), None, None)
        return ProductObservations(sequences, [logs, logs])

    def describe_density(self) -> Density:
        gaussian = GaussianDensity(self._log_medians, as_matrix(self.shapes**2))
        coefficients = np.full((1, *gaussian.means.shape), -1.0)
        return SumDensity([gaussian, LinearDensity(coefficients, lambda x: [x], lambda _: None)])

    @property
    def _log_medians(self) -> Floats:
        return as_matrix(np.log(self.medians))

    def updated(self, statistics: StatisticsTuple, keep: ConstrainedEstimator) -> Self:
        moments = statistics[0]
        medians = keep("medians", np.exp(moments.compute_mean()).reshape(self.medians.shape))
        scatter = moments.compute_scatter(as_matrix(np.log(medians)))
        shapes = np.sqrt(divide_by_weight(scatter, moments.count).clip(_MIN_SHAPE**2))
        shapes = keep("shapes", shapes.reshape(medians.shape))
        return self.replace_unchecked(medians=medians, shapes=shapes)

    def compute_gradients(self, statistics: StatisticsTuple) -> dict[str, Floats]:
        moments, variances, shape = statistics[0], as_matrix(self.shapes**2), self.shapes.shape
        residual_sums = moments.count * (moments.center - self._log_medians) / variances
        square_sums = moments.compute_scatter(self._log_medians) / variances
        return {
            "medians": residual_sums.reshape(shape) / self.medians,
            "shapes": (square_sums - moments.count).reshape(shape) / self.shapes,
        }

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        return rng.lognormal(np.log(self.medians)[states], self.shapes[states]).clip(1e-300, 1e300)

    def marginals(self) -> Marginals:
        from scipy.stats import lognorm

        return lognorm(as_matrix(self.shapes), scale=as_matrix(self.medians))

    def impute_values(self, weights: Floats, x: Array) -> Array:
        # SciPy also computes the higher moments, which overflow for a large shape.
        means = np.exp(self._log_medians + as_matrix(self.shapes**2 / 2))
        return np.where(np.isnan(x), weights @ means, x)

    def get_sort_keys(self) -> SortKeys:
        return build_moment_sort_keys(self._log_medians, as_matrix(self.shapes**2))

    def get_bound_mask(self, name: str) -> Array | None:
        return self.shapes < 1.01 * _MIN_SHAPE if name == "shapes" else None

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        shapes, locations = as_matrix(self.shapes), self._log_medians
        drops = ((locations[:, None] - locations) / shapes) ** 2 / 2
        return find_collapsed_components(shapes**2, shapes < 1.01 * _MIN_SHAPE, drops, occupancy)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        return np.log(super().compute_clustering_features(data, rng))
