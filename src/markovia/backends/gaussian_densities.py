"""Descriptions of the Gaussian density, and of those that are built on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, Integers, get_lower_mask
from .densities import Density
from .statistics import compute_outer_products

_MAX_CONDITIONAL_SIZE = 1 << 20


def compute_whitening(covariances: Floats) -> Floats:
    """The inverse Cholesky factors. Columns are scaled first, because their units may differ."""
    scales = np.sqrt(covariances.diagonal(0, 1, 2))
    factors = np.linalg.cholesky(covariances) / scales[:, :, None]
    return np.asarray(np.linalg.inv(factors) * get_lower_mask(len(scales.T)) / scales[:, None, :])


class ConditionalMoments(NamedTuple):
    """The distribution in each state of R observations that each lack M of their D columns."""

    rows: Integers  #: Shape (R,).
    missing_columns: Integers  #: Shape (R, M).
    residuals: Floats  #: Shape (N, R, D): x - mean, with conditional means where x is missing.
    covariances: Floats  #: Shape (N, R, M, M).


@dataclass(eq=False)
class GaussianDensity(Density):
    """`means` of shape (N, D), with `covariances` of shape (N, D, D), or (N, D) if diagonal.

    Missing columns are integrated out. The statistics are `Moments`, diagonal or full to match.
    """

    means: Floats
    covariances: Floats

    def __post_init__(self) -> None:
        self.state_count, column_count = self.means.shape
        self.is_diagonal = self.covariances.ndim == 2
        if self.is_diagonal:
            self.cost = self.state_count / 2 + self.means.size / 12 + column_count / 2
        else:
            self.cost = _estimate_whitened_cost(self.means, self.covariances)

    @cached_property
    def whitening(self) -> Floats:
        return compute_whitening(self.covariances)

    def iterate_conditional_moments(self, values: Floats) -> Iterator[ConditionalMoments]:
        """For the rows of `values` that lack some columns but not all, with full covariances."""
        is_missing, precisions = np.isnan(values), self.whitening.mT @ self.whitening
        missing_counts = is_missing.sum(axis=1) % values.shape[1]
        for count in np.unique(missing_counts[missing_counts > 0]).tolist():
            group = np.flatnonzero(missing_counts == count)
            size = max(_MAX_CONDITIONAL_SIZE // (self.means.size * count), 1)
            for rows in np.split(group, range(size, len(group), size)):
                columns = np.nonzero(is_missing[rows])[1].reshape(-1, count)
                index = slice(None), np.arange(len(rows))[:, None], columns
                residuals = np.where(is_missing[rows], 0.0, values[rows] - self.means[:, None])
                block = precisions[:, columns[:, :, None], columns[:, None, :]]
                scales = np.einsum("...ii->...i", block) ** -0.5
                scales = compute_outer_products(scales, scales)
                covariances = np.linalg.inv(block * scales) * scales
                gradients = (residuals @ precisions)[index][..., None]
                residuals[index] = -(covariances @ gradients)[..., 0]
                yield ConditionalMoments(rows, columns, residuals, covariances)


@dataclass(eq=False)
class ConditionalGaussianDensity(Density):
    """The last D of K columns given the others, for `LaggedObservations`.

    `whitening @ (x - means)` is standard normal, where `means` has shape (N, K) and `whitening`
    is the last D rows of a lower triangle, with shape (N, D, K). The statistics are the full
    `Moments` of all K columns.
    """

    means: Floats
    whitening: Floats

    def __post_init__(self) -> None:
        self.state_count = len(self.means)
        self.cost = _estimate_whitened_cost(self.means, self.whitening) + 5


def _estimate_whitened_cost(means: Floats, matrices: Floats) -> float:
    return len(means) + matrices.size / 60 + means.size / 12 + int(means.shape[1]) / 2


@dataclass(eq=False)
class StudentTDensity(Density):
    """A Gaussian scale mixture with `degrees` of shape (N,).

    With u the latent precision factor, the statistics are a `StatisticsTuple` of the `Moments`
    weighted by E[u], their counts without that weight, the weighted sum of E[u - log u], and the
    weighted count of observed steps.
    """

    gaussian: GaussianDensity
    degrees: Floats

    def __post_init__(self) -> None:
        self.state_count = len(self.degrees)
        self.cost = self.gaussian.cost + 3 * self.state_count


@dataclass(eq=False)
class MixtureDensity(Density):
    """K of the N * K `components` in each state, with `weights` of shape (N, K).

    The statistics are a `StatisticsTuple` of the components' `Moments` and weighted step counts.
    """

    components: GaussianDensity
    weights: Floats

    def __post_init__(self) -> None:
        self.state_count = len(self.weights)
        self.cost = self.components.cost
