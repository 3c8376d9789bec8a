"""The negative binomial family."""

from typing import Self

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike

from ..backends.densities import CountDensity, Density
from ..backends.observations import COUNTS, NumericObservations
from ..backends.statistics import Histogram
from ..core.arrays import Array, Floats, Integers, divide_or_zero, iterate_row_blocks, log
from ..core.domains import POSITIVE, RATE, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..core.special import HALF_LOG_TAU, compute_log_factorial
from ..core.validation import validate_shape
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, build_moment_sort_keys
from .builtin import BuiltinEmission
from .roots import find_root

MIN_SIZE, MAX_SIZE = 1e-4, 1e7
_MIN_COMPRESSED_COUNT = 16
_MAX_UNCOMPRESSED_SIZE = 100


def compute_stirling_error(x: Floats) -> Floats:
    """log x! minus Stirling's approximation, from the asymptotic series where x is 20 or more."""
    inverse = 1 / np.maximum(x, 20.0)
    square = inverse * inverse
    errors = inverse * (
        1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188)))
    )
    if (is_small := x < 20).any():
        small = x[is_small]
        errors[is_small] = (
            compute_log_factorial(small) - (small + 0.5) * np.log(small) + small - HALF_LOG_TAU
        )
    return np.asarray(errors)


def _compress_counts(counts: Floats, frequencies: Floats) -> tuple[Floats, Floats]:
    """Fewer sorted `counts`, with frequencies that give the same mean of digamma(count + size).

    That function of log(count) is analytic within pi of the real axis for every size, so its
    interpolant on a few Chebyshev nodes is exact to rounding.
    """
    start = int(np.searchsorted(counts, _MIN_COMPRESSED_COUNT))
    if len(counts) - start < _MAX_UNCOMPRESSED_SIZE:
        return counts, frequencies
    logs = np.log(counts[start:])
    center, radius = (logs[-1] + logs[0]) / 2, (logs[-1] - logs[0]) / 2
    nodes = chebyshev.chebpts1(4 + int(36 / np.arcsinh(np.pi / radius)))
    moments = np.zeros((len(nodes), frequencies.shape[1]))
    for offset, block in iterate_row_blocks(logs):
        basis = chebyshev.chebvander((block - center) / radius, len(nodes) - 1)
        moments += basis.T @ frequencies[start + offset :][: len(block)]
    moments[0] /= 2  # The polynomials are orthogonal on the nodes, with twice the norm at degree 0.
    weights = chebyshev.chebvander(nodes, len(nodes) - 1) @ moments * (2 / len(nodes))
    return np.append(counts[:start], np.exp(center + radius * nodes)), np.vstack(
        [frequencies[:start], weights]
    )


def compute_log_probabilities(counts: Floats, means: Floats, sizes: Floats) -> Floats:
    """Log probabilities, for arguments that broadcast.

    The three log-gamma terms cancel at large counts or sizes. Stirling's formula removes their
    leading parts analytically, which leaves logarithms of two ratios that are 1 at the mean.
    """

    def compute_log_ratio(ratios: Floats, excess: Floats) -> Floats:
        """The logarithm of the rounded 1 + excess, and its correction. `log1p` is slower."""
        is_near, rounded = excess > -0.5, np.maximum(1 + excess, 0.5)
        corrections = (excess - (rounded - 1)) / rounded * is_near
        return np.asarray(log(np.where(is_near, rounded, ratios)) + corrections)

    k = np.maximum(counts, 1.0)
    size_ratio, size_excess = (sizes + k) / (sizes + means), (k - means) / (sizes + means)
    log_probabilities = (
        (sizes * compute_log_ratio(size_ratio, size_excess))
        + k * compute_log_ratio(size_ratio * means / k, -size_excess * sizes / k)
        + compute_stirling_error(sizes + k)
        - (compute_stirling_error(sizes) + compute_stirling_error(k))
        - (np.log(k) + np.log1p(k / sizes)) / 2
    )
    return np.where(counts > 0, log_probabilities - HALF_LOG_TAU, -sizes * np.log1p(means / sizes))


def _compute_size_gradients(
    counts: Floats, frequencies: Floats, observed: Floats, means: Floats, sizes: Floats
) -> Floats:
    """The derivative of the mean log probability for `sizes`, which has shape (..., N).

    The K `counts` have relative `frequencies` of shape (K, N), and the means `observed`.
    """
    from scipy.special import digamma

    digammas = digamma(counts[:, None] + sizes[..., None, :]) - digamma(sizes[..., None, :])
    mean_terms = np.log1p(means / sizes) + (observed - means) / (sizes + means)
    return np.asarray((digammas * frequencies).sum(axis=-2) - mean_terms)


class NegativeBinomial(BuiltinEmission):
    """One column of overdispersed counts.

    With `m = means[i]` and `r = sizes[i]`, the variance is `m + m**2 / r`, and
    `p(x | i) = C(x + r - 1, x) * (r / (r + m))**r * (m / (r + m))**x`. It has no recipe options.
    Each argument is also an attribute.

    Args:
        means: Non-negative, with shape (N,).
        sizes: Positive inverse dispersions of shape (N,). Training keeps them from 1e-4 to 1e7.
    """

    means: Floats
    sizes: Floats
    domains = {"means": RATE, "sizes": POSITIVE}
    smoothed_parameters = ("means",)

    def __init__(self, means: ArrayLike, sizes: ArrayLike) -> None:
        self._set_fields(means=RATE.validate_values(means, "means", 1))
        self._set_fields(sizes=POSITIVE.validate_values(sizes, "sizes", 1))
        validate_shape(self.sizes.shape, self.means.shape, "sizes", "means")

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        return cls(np.ones(n_states), np.ones(n_states))

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        return NumericObservations(sequences, 1, COUNTS)

    def describe_density(self) -> Density:
        means, sizes = self.means[:, None], self.sizes[:, None]
        # NumPy is several times faster along the long axis.
        return CountDensity(lambda k: compute_log_probabilities(k.T, means, sizes).T, self.n_states)

    def updated(self, statistics: Histogram, keep: ConstrainedEstimator) -> Self:
        exposures = np.einsum("kn->n", statistics.weights)
        counts, frequencies = statistics.counts, divide_by_weight(statistics.weights, exposures)
        observed = counts @ frequencies if len(counts) else self.means * np.nan
        means = keep.estimate_rate("means", observed, exposures, 1 / self.sizes)
        counts, frequencies = _compress_counts(counts, frequencies)

        def compute_negative_gradient(sizes: Floats) -> Floats:
            return -_compute_size_gradients(counts, frequencies, observed, means, sizes)

        sizes = find_root(compute_negative_gradient, means.shape, MIN_SIZE, MAX_SIZE)
        return self.replace_unchecked(means=means, sizes=keep("sizes", sizes))

    def compute_gradients(self, statistics: Histogram) -> dict[str, Floats]:
        means, sizes, exposures = self.means, self.sizes, statistics.weights.sum(axis=0)
        counts, frequencies = statistics.counts, divide_or_zero(statistics.weights, exposures)
        observed = counts @ frequencies
        return {
            "means": divide_or_zero(exposures * (observed - means), means + means**2 / sizes),
            "sizes": exposures
            * _compute_size_gradients(counts, frequencies, observed, means, sizes),
        }

    def _compute_standard_parameters(self) -> tuple[Floats, Floats]:
        """NumPy's and SciPy's n and p. The cap on n keeps 8 digits in 1 - p and in the variance."""
        sizes = np.minimum(self.sizes, 1e8 * np.where(self.means > 0, self.means, 1.0))
        return sizes, sizes / (sizes + self.means)

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        sizes, probabilities = self._compute_standard_parameters()
        return rng.negative_binomial(sizes[states], probabilities[states])

    def marginals(self) -> Marginals:
        from scipy.stats import nbinom

        sizes, probabilities = self._compute_standard_parameters()
        return nbinom(sizes[:, None], probabilities[:, None])

    def get_sort_keys(self) -> SortKeys:
        return build_moment_sort_keys(self.means, self.means + self.means**2 / self.sizes)

    def get_bound_mask(self, name: str) -> Array | None:
        return self.sizes > 1e4 * self.means if name == "sizes" else None

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        return np.cbrt(super().compute_clustering_features(data, rng))
