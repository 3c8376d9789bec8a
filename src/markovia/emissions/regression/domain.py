"""The domain of a regression's coefficients: shared columns, a reference outcome and the prior."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Array, Floats
from ...core.coefficients import Coefficients, Derivatives
from ...core.validation import validate_entries
from .subspace import FreeSubspace

_MIN_SQUARED_LOADING = 0.01  # Of a coefficient on the directions that the data does not bound.
_MIN_VARIANCE_RATIO = 0.8


class RegressionCoefficients(Coefficients):
    """Coefficients of shape (N, P) or (N, K, P).

    The coordinates whiten the shared columns last, so that those of the shared coefficients are
    equal in all states too. They are a rotation of the design's whitened coefficients, in which
    steps and derivatives are given.

    Args:
        whitening: The design's.
        labels: The name of each column.
        is_shared: Shape (P,): the columns whose coefficients are equal in all states.
        is_unitless: Whether the linear predictor has no unit.
        has_reference: Whether the K rows are logits relative to the first, which is 0.
    """

    def __init__(
        self,
        whitening: Floats,
        labels: Sequence[str],
        is_shared: Array,
        is_unitless: bool,
        has_reference: bool,
    ) -> None:
        super().__init__(whitening, labels, is_unitless)
        self.is_shared, self.has_reference = is_shared, has_reference
        self.has_shared_columns = bool(is_shared.any())
        self.design_whitening, self.design_inverse = self.whitening, self.inverse_whitening
        if self.has_shared_columns:
            order = np.argsort(is_shared, kind="stable")
            factor = np.linalg.qr(self.design_inverse[:, order], mode="r")
            index = np.ix_(order.argsort(), order.argsort())
            self.inverse_whitening = factor[index]
            self.whitening = np.triu(np.linalg.inv(factor))[index]
        self._subspaces: dict[object, FreeSubspace] = {}

    def whiten_values(self, values: Floats) -> Floats:
        """Shape (N, K, P): the coefficients of the design's whitened columns."""
        return values.reshape(len(values), -1, len(self.is_shared)) @ self.design_inverse.T

    def unwhiten_values(self, whitened: Floats, shape: tuple[int, ...]) -> Floats:
        """The inverse of `whiten_values`, for values of `shape`."""
        return self._equate_shared((whitened @ self.design_whitening.T).reshape(shape))

    def _equate_shared(self, values: Floats) -> Floats:
        return np.where(self.is_shared, values[0], values) if self.has_shared_columns else values

    def validate_values(self, values: ArrayLike, name: str, *dimensions: int) -> Floats:
        array = super().validate_values(values, name, *dimensions)
        if array.shape[-1] != len(self.is_shared):
            raise ValueError(
                f"{name} has shape {array.shape}, but its last axis must have an entry for each "
                f"column of the design: {self.labels}"
            )
        requirement = "its term is shared, so it must equal that of state 0"
        validate_entries(array == self._equate_shared(array), array, name, requirement)
        if self.has_reference:
            requirement = "it must be 0, because the first symbol is the reference"
            validate_entries(array[:, :1] == 0, array, name, requirement)
        return array

    def constrain_values(self, coordinates: Floats) -> Floats:
        values = self._equate_shared(super().constrain_values(self._equate_shared(coordinates)))
        return values * self._find_non_reference(values.shape)

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        result = super().transform_gradients(values, gradients, fixed)
        totals = np.zeros_like(result)
        totals[0] = result.sum(axis=0)
        return np.where(self.is_shared, totals, result) * self._find_non_reference(values.shape)

    def _find_non_reference(self, shape: tuple[int, ...]) -> Array:
        mask = np.ones(shape, bool)
        mask[:, : int(self.has_reference)] = False
        return mask

    def compute_free_mask(self, values: Floats, trainable: Array) -> Array:
        is_free: Array = trainable & self._find_non_reference(values.shape)
        is_free[1:] &= ~self.is_shared
        return is_free

    def get_subspace(self, shape: tuple[int, ...], fixed: Array | None) -> FreeSubspace:
        """The changes of the whitened coefficients that keep values of `shape` in the domain."""
        key = shape, None if fixed is None else fixed.tobytes()
        if key not in self._subspaces:
            is_free = self._find_non_reference(shape) & (True if fixed is None else ~fixed)
            if (is_free != is_free[0])[..., self.is_shared].any():
                raise ValueError("fixed must cover a shared coefficient in all states or in none")
            is_free = is_free.reshape(shape[0], -1, shape[-1])
            self._subspaces[key] = FreeSubspace(self.design_inverse, is_free, self.is_shared)
        return self._subspaces[key]

    def find_unbounded_entries(
        self, shape: tuple[int, ...], derivatives: Derivatives, min_information: float
    ) -> Array:
        """A mask of the entries that change along a direction with too little information.

        Intervals hold those fixed, so it includes the entries whose variance that would understate.
        """
        loadings, variances = self._decompose_information(shape, derivatives, None, min_information)
        mask, additions = np.zeros(shape, bool), loadings > _MIN_SQUARED_LOADING
        while additions.any():
            mask |= additions | (additions.any(axis=0) & self.is_shared)
            _, conditional_variances = self._decompose_information(
                shape, derivatives, mask, min_information
            )
            additions = ~mask & (conditional_variances < _MIN_VARIANCE_RATIO * variances)
        return mask

    def _decompose_information(
        self,
        shape: tuple[int, ...],
        derivatives: Derivatives,
        fixed: Array | None,
        min_information: float,
    ) -> tuple[Floats, Floats]:
        """Each entry's squared loading on the unbounded directions, and variance in the others."""
        subspace = self.get_subspace(shape, fixed)
        eigenvalues, vectors = np.linalg.eigh(subspace.project_derivatives(derivatives).information)
        rows = self.design_whitening / np.linalg.norm(self.design_whitening, axis=1, keepdims=True)
        directions = (subspace.basis @ vectors).reshape(*shape, -1)
        squares = np.square(rows @ directions).reshape(subspace.basis.shape)
        is_unbounded = eigenvalues < min_information
        loadings = np.matvec(squares, is_unbounded.astype(np.float64))
        variances = np.matvec(squares, 1 / np.where(is_unbounded, np.inf, eigenvalues))
        return loadings.reshape(shape), variances.reshape(shape)

    # The prior of logits applies to their differences from the mean over the outcomes, so that it
    # does not depend on which one is the reference.

    def _center_outcomes(self, values: Floats) -> Floats:
        return values - values.mean(axis=-2, keepdims=True) if self.has_reference else values

    def compute_default_pseudocounts(self, values: Floats) -> Floats:
        """A shared coefficient counts once, and two symbols have the prior of a Bernoulli."""
        pseudocounts = super().compute_default_pseudocounts(values) * (1 + self.has_reference)
        return pseudocounts / np.where(self.is_shared, len(values), 1)

    def compute_log_prior(self, values: Floats) -> Floats:
        return super().compute_log_prior(self._center_outcomes(values))

    def compute_prior_gradients(self, values: Floats, pseudocounts: Floats) -> Floats:
        gradients = super().compute_prior_gradients(self._center_outcomes(values), pseudocounts)
        return self._center_outcomes(gradients)

    def compute_prior_derivatives(self, values: Floats, pseudocounts: Floats) -> Derivatives:
        """The derivatives of the log prior for each state's whitened coefficients."""
        whitened = self.whiten_values(values)
        state_count, row_count, _ = whitened.shape
        centering = self._center_outcomes(np.eye(row_count))
        rotation = self.inverse_whitening @ self.design_whitening
        matrix = (centering[:, None, :, None] * rotation[:, None]).reshape(-1, whitened[0].size)
        information = (matrix.T * pseudocounts.reshape(state_count, 1, -1)) @ matrix
        return Derivatives(-np.matvec(information, whitened.reshape(state_count, -1)), information)
