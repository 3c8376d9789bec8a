"""The Gaussian linear model of the last D columns of a table on the columns before them.

Coefficients have shape (N, D, P): an intercept, and then a slope for each of P - 1 regressors.
"""

import numpy as np

from ...backends.gaussian_densities import ConditionalGaussianDensity, compute_whitening
from ...backends.statistics import Moments, compute_outer_products
from ...core.arrays import Floats
from ...core.coefficients import Derivatives
from ...core.domains import MIN_EXPECTED_COUNT
from ..covariance import LocationScale, solve_symmetric
from .subspace import FreeSubspace


def describe_linear_model(coefficients: Floats, noise: LocationScale) -> ConditionalGaussianDensity:
    """The density of the responses given the regressors, with the covariances of `noise`."""
    matrices = _build_residual_matrices(coefficients)
    if noise.is_full:
        whitening = compute_whitening(noise.covariances) @ matrices
    else:
        whitening = matrices / noise.standard_deviations[:, :, None]
    means = np.zeros((len(matrices), matrices.shape[2]))
    means[:, coefficients.shape[2] - 1 :] = coefficients[:, :, 0]
    return ConditionalGaussianDensity(means, whitening)


class LeastSquares:
    """The M-step and the gradient of the model.

    Args:
        moments: The full moments of the table in each state.
        noise: The current covariances of the residuals.
        counts: Shape (N, 1): the expected step counts, if `moments` has other weights.
    """

    def __init__(
        self, moments: Moments, noise: LocationScale, counts: Floats | None = None
    ) -> None:
        self.moments, self.noise = moments, noise
        self.scatter, column_count = moments.compute_scatter(), len(noise.locations.T)
        self.regressors, self.responses = slice(-column_count), slice(-column_count, None)
        self.has_no_data = moments.count[:, 0] < MIN_EXPECTED_COUNT
        counts = moments.count if counts is None else counts
        #: In the shape that `LocationScale.estimate_covariances` takes.
        self.counts = counts if noise.is_full else counts.repeat(column_count, axis=1)

    def solve_coefficients(self) -> Floats:
        """The unconstrained solution, with NaN for a state that has no data."""
        rows, center = self.scatter[:, self.regressors], self.moments.center
        slopes = solve_symmetric(rows[:, :, self.regressors], rows[:, :, self.responses]).mT
        intercepts = center[:, self.responses] - np.matvec(slopes, center[:, self.regressors])
        coefficients = np.concatenate([intercepts[:, :, None], slopes], axis=2)
        coefficients[self.has_no_data] = np.nan
        return coefficients

    def _compute_residual_terms(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The matrices that map a row to its residuals plus intercepts, and the mean residuals."""
        matrices = _build_residual_matrices(coefficients)
        return matrices, np.matvec(matrices, self.moments.center) - coefficients[:, :, 0]

    def compute_residual_scatter(self, coefficients: Floats) -> Floats:
        """The weighted sums of squared residuals, shaped like the covariances."""
        matrices, biases = self._compute_residual_terms(coefficients)
        scatter = matrices @ self.scatter @ matrices.mT
        scatter += self.moments.count[:, :, None] * compute_outer_products(biases, biases)
        return (scatter + scatter.mT) / 2 if self.noise.is_full else scatter.diagonal(0, 1, 2)

    def _get_precision_matrices(self) -> Floats:
        precisions = self.noise.precisions
        return precisions if self.noise.is_full else precisions[:, None] * np.eye(len(precisions.T))

    def _get_regressor_means(self) -> Floats:
        """Shape (N, P), with 1 for the intercept."""
        center = self.moments.center
        return np.concatenate([np.ones((len(center), 1)), center[:, self.regressors]], axis=1)

    def compute_coefficient_gradients(self, coefficients: Floats) -> Floats:
        """The gradient of the expected log-likelihood at `coefficients`, in their shape."""
        matrices, biases = self._compute_residual_terms(coefficients)
        products = compute_outer_products(self.moments.count * biases, self._get_regressor_means())
        products[:, :, 1:] += matrices @ self.scatter[:, :, self.regressors]
        return self._get_precision_matrices() @ products

    def compute_covariance_gradients(self, coefficients: Floats) -> Floats:
        """The gradient for the covariances of the noise, in their shape."""
        scatter = self.compute_residual_scatter(coefficients)
        return self.noise.compute_covariance_gradients(scatter, self.counts)

    def compute_derivatives(self, coefficients: Floats) -> Derivatives:
        """The gradient and the information of each state's D * P coefficients."""
        means, size = self._get_regressor_means(), coefficients[0].size
        gram = self.moments.count[:, :, None] * compute_outer_products(means, means)
        gram[:, 1:, 1:] += self.scatter[:, self.regressors, self.regressors]
        information = self._get_precision_matrices()[:, :, None, :, None] * gram[:, None, :, None]
        gradient = self.compute_coefficient_gradients(coefficients)
        gradient[self.has_no_data] = information[self.has_no_data] = 0.0
        return Derivatives(gradient.reshape(-1, size), information.reshape(-1, size, size))


def solve_quadratic_step(derivatives: Derivatives, subspace: FreeSubspace) -> Floats:
    """The change of the coefficients within `subspace` that maximizes a quadratic objective."""
    projected = subspace.project_derivatives(derivatives)
    step = solve_symmetric(projected.information, projected.gradient[:, :, None])
    return subspace.expand_step(step[:, :, 0])


def _build_residual_matrices(coefficients: Floats) -> Floats:
    """Matrices that map a row of the table to its responses minus the terms of the slopes."""
    state_count, column_count, width = coefficients.shape
    matrices = np.empty((state_count, column_count, width - 1 + column_count))
    matrices[:, :, : width - 1] = -coefficients[:, :, 1:]
    matrices[:, :, width - 1 :] = np.eye(column_count)
    return matrices
