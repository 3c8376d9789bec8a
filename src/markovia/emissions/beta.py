"""The beta family."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.observations import NumericObservations, SupportConstraint
from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.domains import POSITIVE, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, build_moment_sort_keys, get_parameter_shape
from .builtin import ExponentialFamily
from .degeneracy import find_collapsed_components
from .positive_support import ZERO_HINT, read_positive_values

_MAX_SHAPE = 1e8  # For the smaller of the two. The other is large for any small proportions.
_MAX_NEWTON_STEPS = 50
_MIN_SERIES_ARGUMENT = 1e4
_PROPORTIONS = SupportConstraint(
    lambda x: (x <= 0) | (x >= 1), f"it must be strictly between 0 and 1; {ZERO_HINT}"
)


class Beta(ExponentialFamily):
    """Proportions strictly between 0 and 1, in independent columns.

    With `a = alphas[i]` and `b = betas[i]`, the mean is `a / (a + b)`, and
    `p(x | i) = x**(a - 1) * (1 - x)**(b - 1) / B(a, b)`. It has no recipe options. Each argument
    is also an attribute.

    Args:
        alphas: Positive, with shape (N,) or (N, D).
        betas: Positive, with the same shape. Training keeps the smaller of a and b below about 1e8.
    """

    alphas: Floats
    betas: Floats
    domains = {"alphas": POSITIVE, "betas": POSITIVE}

    def __init__(self, alphas: ArrayLike, betas: ArrayLike) -> None:
        self._set_column_parameters(alphas=alphas, betas=betas)

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        read_positive_values(data, _PROPORTIONS)
        return cls(*np.ones((2, *get_parameter_shape(data, n_states))))

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        return NumericObservations(sequences, self.n_columns, _PROPORTIONS)

    def _compute_features(self, x: Floats) -> list[Floats]:
        return [np.ones_like(x), np.log(x), np.log1p(-x)]

    def _compute_coefficients(self) -> list[Floats]:
        from scipy.special import betaln

        alphas, betas = as_matrix(self.alphas), as_matrix(self.betas)
        return [-betaln(alphas, betas), alphas - 1, betas - 1]

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        current = np.array([self.alphas, self.betas])
        mean_logs = divide_by_weight(statistics[1:], statistics[0]).reshape(current.shape)
        is_fixed = np.zeros(current.shape, bool)
        for mask, name in zip(is_fixed, self.domains, strict=True):
            if (fixed := keep.get_fixed_mask(name)) is not None:
                mask[:] = fixed
        alphas, betas = _estimate_shapes(mean_logs, current, is_fixed)
        return self.replace_unchecked(alphas=keep("alphas", alphas), betas=keep("betas", betas))

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        sums = statistics.reshape(3, *self.alphas.shape)
        expected = _compute_log_moments(np.array([self.alphas, self.betas]))[0]
        return dict(zip(self.domains, sums[1:] - sums[0] * expected, strict=True))

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        return rng.beta(self.alphas[states], self.betas[states]).clip(1e-300, 1 - 2**-53)

    def marginals(self) -> Marginals:
        from scipy.stats import beta

        return beta(as_matrix(self.alphas), as_matrix(self.betas))

    def get_sort_keys(self) -> SortKeys:
        totals = self.alphas + self.betas
        means = self.alphas / totals
        return build_moment_sort_keys(means, means * (self.betas / totals) / (totals + 1))

    def get_bound_mask(self, name: str) -> Array:
        return np.minimum(self.alphas, self.betas) > _MAX_SHAPE / 2

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        """In terms of logit x, whose mode is the logit of the mean."""
        shapes = np.array([as_matrix(self.alphas), as_matrix(self.betas)])
        logs = np.log(shapes / shapes.sum(axis=0))
        drops = (shapes[:, None] * (logs[:, None] - logs[:, :, None])).sum(axis=0)
        is_capped = as_matrix(self.get_bound_mask("alphas"))
        return find_collapsed_components((1 / shapes).sum(axis=0), is_capped, drops, occupancy)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        return np.arcsin(np.sqrt(super().compute_clustering_features(data, rng)))


def _compute_log_moments(shapes: Floats) -> tuple[Floats, Floats, Floats]:
    """The means and variances of log x and log(1 - x), and their covariance, for stacked a and b.

    The differences of polygamma functions cancel for a large shape, which takes their series.
    """
    from scipy.special import digamma, zeta

    totals = shapes.sum(axis=0)
    trigammas, is_large = zeta(2, totals), shapes > _MIN_SERIES_ARGUMENT
    means, variances = digamma(shapes) - digamma(totals), zeta(2, shapes) - trigammas
    if is_large.any():
        ratios = shapes[::-1] / shapes
        differences, sums = ratios / totals, 1 / shapes + 1 / totals
        means = np.where(is_large, -np.log1p(ratios) - differences * (0.5 + sums / 12), means)
        variances = np.where(is_large, differences * (1 + sums / 2 + sums / shapes / 6), variances)
    return means, variances, -trigammas


def _estimate_shapes(mean_logs: Floats, current: Floats, is_fixed: Array) -> Floats:
    """The stacked a and b that maximize the likelihood, given the means of log x and log(1 - x).

    The log-likelihood is concave. Newton's method starts from the solution for large shapes.
    """
    geometric_means = np.exp(mean_logs)
    smaller = geometric_means.min(axis=0)
    gap = -np.expm1(mean_logs.max(axis=0)) - smaller  # It is 0 if all values are equal.
    deficit = (smaller / (2 * _MAX_SHAPE) - gap).clip(0)
    mean_logs = mean_logs - deficit
    shapes = np.where(is_fixed, current, 0.5 + geometric_means / (2 * (gap + deficit)))
    for _ in range(_MAX_NEWTON_STEPS):
        expected, variances, covariance = _compute_log_moments(shapes)
        # Both are relative to the shapes, which may differ by many orders of magnitude.
        gradient = np.where(is_fixed, 0.0, shapes * (mean_logs - expected))
        diagonal = shapes * variances * shapes
        coupling = np.where(is_fixed.any(axis=0), 0.0, shapes[0] * covariance * shapes[1])
        step = diagonal[::-1] * gradient - coupling * gradient[::-1]
        step /= diagonal.prod(axis=0) - coupling**2
        # Updating the reciprocals is exact for log s - c * s, the form at both extremes.
        shapes = shapes / (1 - step / np.maximum(step.max(axis=0) / 0.9, 1.0))
        if not (np.abs(step) > 1e-6).any():  # The error is about the square of the last step.
            break
    return shapes
