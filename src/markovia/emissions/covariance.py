"""Locations with their variances or covariances: the M-step, sampling and imputation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..backends.gaussian_densities import GaussianDensity, compute_whitening
from ..backends.statistics import Moments, compute_outer_products
from ..core.arrays import Array, Floats, Integers, group_indices
from ..core.domains import divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..core.validation import validate_positive_array, validate_shape

type CovarianceType = Literal["diagonal", "spherical", "full", "tied"]
DIAGONAL_TYPES = "diagonal", "spherical"
FULL_TYPES = "full", "tied"

#: A standard deviation below this fraction of the values' magnitude is rounding error.
MIN_RELATIVE_DEVIATION = 1e-14
#: The smallest eigenvalue at which a correlation matrix can be inverted accurately.
MIN_CORRELATION_EIGENVALUE = 1e-10
_MAX_INVERSE_ENTRY = 1e6  # Of a correlation matrix that is far from singular.


@dataclass(eq=False)
class LocationScale:
    """R locations with their covariances: one row for each state, or each mixture component.

    Attributes:
        locations: Shape (R, D).
        covariances: Shape (R, D, D), or (R, D) if `covariance_type` is one of `DIAGONAL_TYPES`.
        min_variance: The variance floor of shape (D,), if there is one.
        tied_row_count: The number of consecutive rows that have one covariance in common.
    """

    locations: Floats
    covariances: Floats
    covariance_type: CovarianceType
    min_variance: Floats | None
    tied_row_count: int

    @property
    def is_full(self) -> bool:
        return self.covariances.ndim == 3

    @property
    def variances(self) -> Floats:
        """Shape (R, D)."""
        return self.covariances.diagonal(0, 1, 2) if self.is_full else self.covariances

    @property
    def standard_deviations(self) -> Floats:
        """Shape (R, D)."""
        return np.sqrt(self.variances)

    @cached_property
    def conditional_variances(self) -> Floats:
        """Shape (R, D): the variance of each column given all the others."""
        if not self.is_full:
            return self.covariances
        return np.asarray(1 / np.square(compute_whitening(self.covariances)).sum(axis=1))

    @cached_property
    def precisions(self) -> Floats:
        """The inverses of `covariances`, in the same shape."""
        if not self.is_full:
            return 1 / self.covariances
        whitening = compute_whitening(self.covariances)
        return whitening.mT @ whitening

    def describe_gaussian(self) -> GaussianDensity:
        return GaussianDensity(self.locations, self.covariances)

    def estimate_parameters(
        self, moments: Moments, counts: Floats, keep: ConstrainedEstimator
    ) -> tuple[Floats, Floats]:
        """The M-step for locations named "means", and for their covariances."""
        if prior := keep.priors.get(keep.prefix + "means"):
            moments, counts = prior.add_statistics(moments, counts)
        optimum = moments.compute_mean()
        means, fixed = keep("means", optimum), keep.get_fixed_mask("means")
        if fixed is not None and self.is_full:
            gram_matrices = np.ones((len(means), 1, 1))
            arrays = (array.reshape(*means.shape, 1) for array in (optimum, means, fixed))
            means = self.solve_constrained_least_squares(gram_matrices, *arrays)[..., 0]
        scatter = moments.compute_scatter(None if fixed is None else means)
        return means, self.estimate_covariances(scatter, counts, moments, keep)

    def estimate_covariances(
        self, scatter: Floats, counts: Floats, moments: Moments, keep: ConstrainedEstimator
    ) -> Floats:
        """The maximum likelihood covariances of this type, subject to the variance floor.

        Args:
            scatter: Weighted sums of squared residuals, shaped like `covariances`.
            counts: The sums of their weights, with shape (R, D), or (R, 1) if `is_full`.
            moments: Their last D columns give the magnitude of the data.
            keep: Applies fixed values.
        """
        name, group_size = "covariances" if self.is_full else "variances", self.tied_row_count
        if (fixed := keep.get_fixed_mask(name)) is not None and self.covariance_type != "diagonal":
            groups = fixed.reshape(len(scatter) // group_size, -1)
            if (groups.any(axis=1) != groups.all(axis=1)).any():
                raise ValueError(
                    f"fixed must cover all or none of each {self.covariance_type} matrix in {name}"
                )

        column_count = scatter.shape[1]
        floor = compute_variance_floor(moments, self.min_variance, column_count)
        if self.covariance_type == "spherical":
            scatter, counts = scatter.sum(1, keepdims=True), counts.sum(1, keepdims=True)
            floor[:] = np.fmax.reduce(floor, axis=None)
        if scatter.ndim == 2:
            return keep(name, np.maximum(divide_by_weight(scatter, counts), floor))
        scatter = scatter.reshape(-1, group_size, column_count, column_count).sum(axis=1)
        counts = counts.reshape(-1, group_size, 1, 1).sum(axis=1)
        covariances = _apply_floor(divide_by_weight(scatter, counts), floor)
        return keep(name, covariances.repeat(group_size, axis=0))

    def compute_gradients(self, moments: Moments, counts: Floats) -> tuple[Floats, Floats]:
        """The gradients for `locations` and `covariances`. `counts` is as for the M-step."""
        residual_sums = moments.count * (moments.center - self.locations)
        if self.is_full:
            location_gradients = np.matvec(self.precisions, residual_sums)
        else:
            location_gradients = residual_sums * self.precisions
        scatter = moments.compute_scatter(self.locations)
        return location_gradients, self.compute_covariance_gradients(scatter, counts)

    def compute_covariance_gradients(self, scatter: Floats, counts: Floats) -> Floats:
        """The gradient for `covariances`, from the arguments of `estimate_covariances`."""
        precisions = self.precisions
        if not self.is_full:
            return (scatter * precisions - counts) * precisions / 2
        gradients = precisions @ scatter @ precisions - counts[:, :, None] * precisions
        return (gradients + gradients.mT) / 4

    def solve_constrained_least_squares(
        self, gram_matrices: Floats, optimum: Floats, targets: Floats, fixed: Array
    ) -> Floats:
        """Generalized least squares for coefficients of shape (R, D, K), some of which are fixed.

        Args:
            gram_matrices: Shape (R, K, K): the weighted sums of squares of the regressors.
            optimum: The unconstrained solution.
            targets: `optimum`, with the required values where `fixed` is true.
            fixed: A mask of the coefficients.
        """
        result = targets.copy()
        for row in np.flatnonzero(np.isfinite(optimum).all(axis=(1, 2)) & fixed.any(axis=(1, 2))):
            covariance, is_fixed = self.covariances[row], fixed[row].ravel()
            precision = np.linalg.inv(covariance) if self.is_full else np.diag(1 / covariance)
            hessian = np.kron(precision, gram_matrices[row])[~is_fixed]
            gradient = hessian[:, is_fixed] @ (targets - optimum)[row].ravel()[is_fixed]
            step = solve_symmetric(hessian[:, ~is_fixed], gradient[:, None])
            result[row].reshape(-1)[~is_fixed] -= step[:, 0]
        return result

    def sample_noise(self, rows: Integers, rng: np.random.Generator) -> Floats:
        """Shape (T, D): normal draws with mean 0 and the covariance of each of T row indices."""
        noise = rng.standard_normal((len(rows), self.locations.shape[1]))
        if self.is_full:
            factors = np.linalg.cholesky(self.covariances)
            for factor, steps in zip(factors, group_indices(rows, len(factors)), strict=True):
                noise[steps] = noise[steps] @ factor.T
        else:
            noise *= self.standard_deviations.take(rows, axis=0)
        return noise

    def impute_values(self, weights: Floats, x: Floats) -> Floats:
        """Replace NaN in `x` by its conditional mean, averaged with `weights` of shape (T, R)."""
        imputed = np.where(np.isnan(x), weights @ self.locations, x)
        if self.is_full:
            for steps, _, residuals, _ in self.describe_gaussian().iterate_conditional_moments(x):
                means = np.einsum("tr,rtd->td", weights[steps], residuals + self.locations[:, None])
                imputed[steps] = np.where(np.isnan(x[steps]), means, x[steps])
        return imputed


def compute_variance_floor(
    moments: Moments, min_variance: Floats | None, column_count: int
) -> Floats:
    """Shape (1, D), for the last `column_count` columns of `moments`, with NaN in place of 0."""
    floor = MIN_RELATIVE_DEVIATION**2 * moments.compute_mean_square()[None, -column_count:]
    if min_variance is not None:
        return np.maximum(floor, min_variance)
    floor[floor == 0] = np.nan
    return floor


def validate_floor(min_variance: ArrayLike, column_count: int) -> Floats:
    """Broadcast a variance floor to shape (D,)."""
    floor = validate_positive_array(min_variance, "min_variance", 0, 1).reshape(-1)
    if len(floor) > 1:
        validate_shape(floor.shape, (column_count,), "min_variance", "the columns")
    return np.broadcast_to(floor, column_count).copy()


def solve_symmetric(matrices: Floats, right_hand_sides: Floats) -> Floats:
    """Solve positive semidefinite systems by a pseudoinverse that is invariant to units."""
    scales = np.sqrt(np.einsum("...ii->...i", matrices).clip(1e-300))
    correlations = matrices / compute_outer_products(scales, scales)
    try:  # The inverse is the same if the condition number is small, and is much faster.
        inverses = np.linalg.inv(correlations)
    except np.linalg.LinAlgError:
        inverses = np.full(correlations.shape, np.inf)
    if not (np.abs(inverses) < _MAX_INVERSE_ENTRY).all():
        inverses = np.linalg.pinv(correlations, rcond=1e-13, hermitian=True)
    return np.asarray(inverses @ (right_hand_sides / scales[..., None]) / scales[..., None])


def _apply_floor(covariances: Floats, floor: Floats) -> Floats:
    """Clip eigenvalues in place, so that each covariance minus diag(floor) is semidefinite."""
    floors = np.maximum(floor, MIN_CORRELATION_EIGENVALUE * covariances.diagonal(0, 1, 2))
    deviations = np.sqrt(floors)
    scales = compute_outer_products(deviations, deviations)
    has_data = np.isfinite(scales).all(axis=(1, 2))
    scaled = (covariances / scales)[has_data]
    try:
        np.linalg.cholesky(scaled - np.eye(floor.shape[1]))
    except np.linalg.LinAlgError:
        eigenvalues, vectors = np.linalg.eigh(scaled)
        correction = (vectors * np.maximum(1 - eigenvalues, 0.0)[:, None]) @ vectors.mT
        covariances[has_data] += (correction + correction.mT) / 2 * scales[has_data]
    covariances[~has_data] = np.nan
    return covariances
