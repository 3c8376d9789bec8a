"""The Weibull family."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.observations import NumericObservations
from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.domains import POSITIVE, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, build_moment_sort_keys, get_parameter_shape
from .columnwise import ColumnwiseFamily
from .degeneracy import find_collapsed_components
from .positive_support import POSITIVE_SUPPORT, read_positive_values
from .roots import find_root

_MIN_SHAPE, _MAX_SHAPE = 1e-2, 1e6
_MAX_EXPONENT = 400.0  # Keeps the statistics finite, and their products with a weight of 0.
_LOG_VARIANCE = math.pi**2 / 6  # Of log x, for a shape of 1.


class Weibull(ColumnwiseFamily):
    """Positive real numbers, such as step lengths or wind speeds, in independent columns.

    With `k = shapes[i]` and `s = scales[i]`, `p(x | i) = k / x * (x / s)**k * exp(-(x / s)**k)`.
    It has no recipe options. Each argument is also an attribute.

    Args:
        shapes: Positive, with shape (N,) or (N, D). Training keeps them from 0.01 to 1e6.
        scales: Positive, with the same shape.
    """

    shapes: Floats
    scales: Floats
    domains = {"shapes": POSITIVE, "scales": POSITIVE}

    def __init__(self, shapes: ArrayLike, scales: ArrayLike) -> None:
        self._set_column_parameters(shapes=shapes, scales=scales)

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        table, ones = read_positive_values(data), np.ones(get_parameter_shape(data, n_states))
        shapes = np.sqrt(_LOG_VARIANCE / (np.nanvar(np.log(table), axis=0) + _MAX_SHAPE**-2))
        return cls(ones * shapes.clip(_MIN_SHAPE, _MAX_SHAPE), ones * np.nanmax(table, axis=0))

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        return NumericObservations(sequences, self.n_columns, POSITIVE_SUPPORT)

    # With u = k * log(x / s), the log density is log(k / x) + u - exp(u).

    def _score_column(self, x: Floats, column: int) -> Floats:
        (shapes, scales), logs = self._get_column_parameters(column), np.log(x)
        u = shapes * (logs - np.log(scales))
        with np.errstate(over="ignore", under="ignore"):
            return np.asarray(np.log(shapes) - logs + u - np.exp(u))

    def _sum_column(self, x: Floats, weights: Floats, column: int) -> list[Floats]:
        """The sums of 1, u, exp(u), u * exp(u), u**2 * exp(u) and exp(1.5 * u)."""
        shapes, scales = self._get_column_parameters(column)
        u = shapes * (np.log(x) - np.log(scales))
        sums = [weights.sum(axis=1), np.vecdot(weights, u)]
        u = u.clip(-_MAX_EXPONENT, _MAX_EXPONENT)
        roots = np.exp(u / 2)
        with np.errstate(under="ignore"):
            tilted = weights * roots * roots
            factors = u, u * u, roots
            return [*sums, tilted.sum(axis=1), *(np.vecdot(tilted, each) for each in factors)]

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        """Maximize a minorizer that matches the curvature, so it converges like Newton's method.

        New values turn u - c into (1 + d) * (u - c) + b, for a center c. The only term that the
        statistics do not give is M(d) = mean(exp((1 + d) * (u - c))). Its fourth derivative is
        positive, so from 0 to an endpoint it lies below the cubic that matches three terms at 0
        and the value at that endpoint. The endpoints are -1 and 1/2.
        """
        counts, *sums = statistics.reshape(6, *self.shapes.shape)
        mean_u, mass, *tilted_sums = (divide_by_weight(each, counts) for each in sums)
        first, second, upper = (each / mass for each in tilted_sums)
        fixed = keep.get_fixed_mask("scales")
        is_free = np.ones(counts.shape, bool) if fixed is None else ~fixed
        center = np.where(is_free, first, 0.0)  # The cubic is tightest where its slope is 0.
        slope, curvature = first - center, (second - center**2).clip(0)
        log_mass = np.log(mass) - center  # Of M(0). The cubic approximates M(d) / M(0).
        below = (np.exp(-log_mass) - 1 + slope - curvature / 2).clip(0)
        above = 8 * (upper * np.exp(-center / 2) - 1 - slope / 2 - curvature / 8).clip(0)
        weight = np.where(is_free, 1.0, mass)  # exp(b) * M(0), at the best b for d = 0.

        def compute_negative_gradient(ratios: Floats) -> Floats:
            d = ratios - 1
            derivative = slope + d * (curvature + 3 * d * np.where(d < 0, -below, above))
            return np.asarray(weight * derivative - (mean_u - center) - 1 / ratios)

        ratios = find_root(compute_negative_gradient, counts.shape, 1e-3, 1.5)
        shapes = keep("shapes", (self.shapes * ratios).clip(_MIN_SHAPE, _MAX_SHAPE))
        d = shapes / self.shapes - 1
        excess = d * (slope + d * (curvature / 2 + d * np.where(d < 0, -below, above)))
        log_ratios = center / self.shapes + (log_mass + np.log1p(excess)) / shapes
        scales = keep("scales", self.scales * np.exp(log_ratios))
        return self.replace_unchecked(shapes=shapes, scales=scales)

    def recenter_statistics(self, statistics: Floats) -> Floats:
        """Their expected values: exp(u) is a standard exponential."""
        slope = 1 - np.euler_gamma
        means = [1, slope - 1, 1, slope, slope**2 + _LOG_VARIANCE - 1, math.gamma(2.5)]
        return np.asarray(np.multiply.outer(means, statistics[0]))

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        counts, u_sums, masses, tilted_sums = statistics[:4].reshape(4, *self.shapes.shape)
        return {
            "shapes": (counts + u_sums - tilted_sums) / self.shapes,
            "scales": (masses - counts) * self.shapes / self.scales,
        }

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        return np.maximum(self.scales[states] * rng.weibull(self.shapes[states]), 1e-300)

    def marginals(self) -> Marginals:
        from scipy.stats import weibull_min

        return weibull_min(as_matrix(self.shapes), scale=as_matrix(self.scales))

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        with np.errstate(over="ignore"):  # A power that overflows gives the correct 0 or 1.
            return super().compute_cdf(data, x, upper)

    def get_sort_keys(self) -> SortKeys:
        log_means = np.log(self.scales) - np.euler_gamma / self.shapes
        return build_moment_sort_keys(log_means, _LOG_VARIANCE / self.shapes**2)

    def get_bound_mask(self, name: str) -> Array | None:
        is_at_bound = (self.shapes < 1.01 * _MIN_SHAPE) | (self.shapes > 0.99 * _MAX_SHAPE)
        return is_at_bound if name == "shapes" else None

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        shapes, log_scales = as_matrix(self.shapes), as_matrix(np.log(self.scales))
        u = np.minimum(shapes * (log_scales[:, None] - log_scales), _MAX_EXPONENT)
        is_capped = shapes > 0.99 * _MAX_SHAPE
        return find_collapsed_components(shapes**-2, is_capped, np.expm1(u) - u, occupancy)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        return np.cbrt(super().compute_clustering_features(data, rng))
