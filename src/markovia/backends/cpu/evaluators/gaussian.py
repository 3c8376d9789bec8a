"""Evaluators of the Gaussian density, and of those that are built on it."""

import functools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ....core.arrays import Array, Floats, log
from ....core.special import HALF_LOG_TAU, compute_log_factorial
from ...gaussian_densities import (
    ConditionalGaussianDensity,
    GaussianDensity,
    MixtureDensity,
    StudentTDensity,
)
from ...routines.moments import merge_moments
from ...simd.vectors import HALF_PANEL_SIZE, PANEL_SIZE
from ...statistics import Moments, Statistics, StatisticsTuple
from ..kernels.gaussian import (
    apply_log1p,
    compute_diagonal_scores,
    compute_whitened_scores,
    mix_components,
    pack_diagonal,
)
from ..kernels.moments import accumulate_diagonal_moments, accumulate_full_moments, get_scratch_size
from ..kernels.tiles import set_tile_rows, tiles_to_rows
from ..kernels.workspace import Workspace
from .base import EmissionKernels, Evaluator, KernelEvaluator


class MomentEvaluator(KernelEvaluator):
    """An evaluator whose statistics are the `Moments` of N states and D columns."""

    def _set_kernels(
        self, score: Callable[..., bool], state_count: int, column_count: int, is_full: bool
    ) -> None:
        self.scratch_width, self._layout = column_count, (state_count, column_count, is_full)
        self.kernels = _describe_kernels(score, *self._layout)

    def unpack_sums(self, sums: Floats) -> Moments:
        return Moments.from_flat(sums, *self._layout)

    def add_sums(self, total: Floats, part: Floats) -> None:
        _, column_count, is_full = self._layout
        merge_moments(total, part, column_count if is_full else 1)

    def _set_whitening(self, means: Floats, whitening: Floats) -> None:
        """Score `whitening @ (x - means)` as standard normal."""
        state_count, row_count, column_count = whitening.shape
        rows = np.zeros((state_count, -(-row_count // PANEL_SIZE) * PANEL_SIZE, column_count))
        rows[:, :row_count] = whitening * math.sqrt(0.5)
        panels = rows.reshape(state_count, -1, PANEL_SIZE, column_count).mT.copy()
        diagonal = whitening.diagonal(column_count - row_count, 1, 2)
        self.constants = row_count * HALF_LOG_TAU - np.log(diagonal).sum(axis=1)
        self.parameters = means.copy(), panels, column_count - row_count, self.constants
        self._set_kernels(compute_whitened_scores, state_count, column_count, True)


@functools.lru_cache(maxsize=256)
def _describe_kernels(
    score: Callable[..., bool], state_count: int, column_count: int, is_full: bool
) -> EmissionKernels:
    accumulate = accumulate_full_moments if is_full else accumulate_diagonal_moments
    size = 1 + column_count + column_count**2 if is_full else 3 * column_count
    scratch_size = get_scratch_size(state_count, column_count, is_full)
    return EmissionKernels(score, accumulate, (state_count * size,), scratch_size)


class GaussianEvaluator(MomentEvaluator, density=GaussianDensity):
    """`constants` holds minus each state's log density at its mean, with any `log_weights`."""

    def __init__(self, density: GaussianDensity, log_weights: Floats | None = None) -> None:
        self.means, self.covariances = density.means, density.covariances
        self.is_diagonal, (state_count, column_count) = density.is_diagonal, density.means.shape
        if not self.is_diagonal:
            self._set_whitening(density.means, density.whitening)
            self.constants -= 0.0 if log_weights is None else log_weights[:, 0]
            return
        panel_count = -(-state_count // HALF_PANEL_SIZE)
        self.constants = np.zeros(panel_count * HALF_PANEL_SIZE)
        self.panels = panels = np.zeros((panel_count, column_count, 3, HALF_PANEL_SIZE))
        self.parameters = panels, self.constants
        self.overwrite_parameters(np.concatenate((self.means, self.covariances), axis=None))
        if log_weights is not None:
            padded = np.zeros((len(self.constants), column_count))
            padded[:state_count] = log_weights
            panels[:, :, 2] -= padded.reshape(panel_count, -1, column_count).mT
            self.constants -= padded.sum(axis=1)
        self._set_kernels(compute_diagonal_scores, state_count, column_count, False)

    def overwrite_parameters(self, values: Floats) -> None:
        pack_diagonal(values, self.panels, self.constants)

    @cached_property
    def density(self) -> GaussianDensity:
        """A copy, because the cache of the original holds this evaluator."""
        return GaussianDensity(self.means, self.covariances)

    def fill_log_scores(self, x: Floats, out: Floats, workspace: Workspace) -> None:
        if self.run_score_kernel(x, out, workspace):
            return
        set_tile_rows(out, np.flatnonzero(np.isnan(x).all(axis=1)), 0.0)
        groups = self.density.iterate_conditional_moments(tiles_to_rows(x))
        for rows, columns, residuals, covariances in groups:
            distances = np.square(residuals @ self.density.whitening.mT).sum(axis=2)
            log_volume = np.linalg.slogdet(covariances)[1] / 2 + columns.shape[1] * HALF_LOG_TAU
            set_tile_rows(out, rows, (log_volume - distances / 2 - self.constants[:, None]).T)

    def compute_statistics(self, x: Floats, weights: Floats, workspace: Workspace) -> Statistics:
        return self.compute_moments(x, weights, weights, workspace)

    def compute_moments(
        self, x: Floats, weights: Floats, covariance_weights: Floats, workspace: Workspace
    ) -> Statistics:
        """`covariance_weights` applies to the conditional covariance of missing values."""
        if self.is_diagonal or not math.isnan(x.max()):
            return super().compute_statistics(x, weights, workspace)
        is_missing = np.isnan(x)
        complete_weights = weights * ~is_missing.any(axis=1, keepdims=True)
        total = super().compute_statistics(
            np.where(is_missing, 0.0, x), complete_weights, workspace
        )
        weights, covariance_weights = tiles_to_rows(weights), tiles_to_rows(covariance_weights)
        groups = self.density.iterate_conditional_moments(tiles_to_rows(x))
        for rows, columns, residuals, covariances in groups:
            weight = weights[rows].T[:, :, None]
            count = weight.sum(axis=1)
            shift = (weight * residuals).sum(axis=1) / np.where(count > 0, count, 1.0)
            residuals -= shift[:, None]
            squares = (weight * residuals).mT @ residuals
            index: Any = slice(None), columns[:, :, None], columns[:, None, :]
            np.add.at(squares, index, covariance_weights[rows].T[:, :, None, None] * covariances)
            total += Moments(count, self.density.means + shift, squares)
        return total


class ConditionalGaussianEvaluator(MomentEvaluator, density=ConditionalGaussianDensity):
    def __init__(self, density: ConditionalGaussianDensity) -> None:
        self._set_whitening(density.means, density.whitening)

    def fill_log_scores(self, x: Floats, out: Floats, workspace: Workspace) -> None:
        if not self.run_score_kernel(x, out, workspace):
            set_tile_rows(out, np.flatnonzero(np.isnan(x[:, 0])), 0.0)

    def compute_statistics(self, x: Floats, weights: Floats, workspace: Workspace) -> Statistics:
        if len(missing_rows := np.flatnonzero(np.isnan(x[:, 0]))):
            x, weights = x.copy(), weights.copy()
            set_tile_rows(x, missing_rows, 0.0)
            set_tile_rows(weights, missing_rows, 0.0)
        return super().compute_statistics(x, weights, workspace)


class MixtureEvaluator(Evaluator, density=MixtureDensity):
    def __init__(self, density: MixtureDensity) -> None:
        self.components = GaussianEvaluator(density.components)
        self.log_weights = log(density.weights)
        self.scratch_width = max(density.weights.size, self.components.scratch_width)

    def _score_components(self, x: Floats, workspace: Workspace) -> Floats:
        scores = workspace.get_tiles("components", len(x), self.log_weights.size)
        self.components.fill_log_scores(x, scores, workspace)
        return scores

    def fill_log_scores(self, x: Floats, out: Floats, workspace: Workspace) -> None:
        mix_components(self._score_components(x, workspace), self.log_weights, out, False)

    def compute_statistics(self, x: Floats, weights: Floats, workspace: Workspace) -> Statistics:
        posteriors = self._score_components(x, workspace)
        mix_components(posteriors, self.log_weights, weights, True)
        step_counts = np.einsum("tnl,tl->n", posteriors, 1.0 - np.isnan(x).all(axis=1))
        moments = self.components.compute_moments(x, posteriors, posteriors, workspace)
        return StatisticsTuple((moments, step_counts))


class StudentTEvaluator(Evaluator, density=StudentTDensity):
    def __init__(self, density: StudentTDensity) -> None:
        self.gaussian, self.degrees = GaussianEvaluator(density.gaussian), density.degrees[:, None]
        self.scratch_width = self.gaussian.scratch_width
        self.states = np.arange(density.state_count)[:, None]
        self.dimensions = np.arange(self.scratch_width + 1)  # Possible counts of observed columns.

    @cached_property
    def _centered_gaussian(self) -> GaussianEvaluator:
        density = self.gaussian.density
        return GaussianEvaluator(GaussianDensity(0 * density.means, density.covariances))

    def _fill_distances(self, x: Floats, out: Floats, workspace: Workspace) -> tuple[Floats, Array]:
        """Write squared Mahalanobis distances to `out`.

        Returns:
            The Gaussian log density at distance 0, and the count of observed columns.
        """
        self.gaussian.fill_log_scores(x, out, workspace)
        if math.isnan(x.max()):
            peaks = workspace.get_array("peaks", out.shape)
            self._centered_gaussian.fill_log_scores(0 * x, peaks, workspace)
            dimensions = (x == x).sum(axis=1, keepdims=True)
        else:
            peaks, dimensions = -self.gaussian.constants[self.states], np.array([[x.shape[1]]])
        np.subtract(peaks, out, out=out)
        out *= 2
        return peaks, dimensions

    def fill_log_scores(self, x: Floats, out: Floats, workspace: Workspace) -> None:
        peaks, dimensions = self._fill_distances(x, out, workspace)
        shapes, increments = self.degrees / 2, self.dimensions / 2
        log_ratios = compute_log_factorial(shapes + increments - 1)
        log_ratios = log_ratios - compute_log_factorial(shapes - 1) - increments * np.log(shapes)
        out /= self.degrees
        apply_log1p(out)
        out *= -(self.degrees + dimensions) / 2
        out += peaks + log_ratios[self.states, dimensions]

    def compute_statistics(self, x: Floats, weights: Floats, workspace: Workspace) -> Statistics:
        from scipy.special import digamma

        factors = workspace.get_array("precision factors", weights.shape)
        _, dimensions = self._fill_distances(x, factors, workspace)
        # E[log u] = digamma(shape) - log(degrees / 2) - log(1 + distance / degrees).
        deviances = workspace.get_array("deviances", weights.shape)
        np.divide(np.minimum(factors, 1e300, out=deviances), self.degrees, out=deviances)
        apply_log1p(deviances)
        factors += self.degrees
        np.divide(self.degrees + dimensions, factors, out=factors)
        corrections = digamma((self.degrees + self.dimensions) / 2) - np.log(self.degrees / 2)
        deviances += factors
        deviances -= corrections[self.states, dimensions]
        is_complete = dimensions.size == 1
        observed_weights = weights if is_complete else weights * (dimensions > 0)
        step_counts = np.einsum("tnl->n", observed_weights)
        factors *= weights
        moments = self.gaussian.compute_moments(x, factors, weights, workspace)
        counts = step_counts[:, None]
        if self.gaussian.is_diagonal and is_complete:
            counts = counts.repeat(x.shape[1], axis=1)
        elif self.gaussian.is_diagonal:
            counts = self.gaussian.compute_statistics(x, weights, workspace).count
        deviance_sums = np.einsum("tnl,tnl->n", observed_weights, deviances)
        return StatisticsTuple((moments, counts, deviance_sums, step_counts))
