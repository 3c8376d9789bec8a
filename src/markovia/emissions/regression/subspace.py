"""The directions in which coefficients can move, when some are fixed or shared between states."""

import numpy as np

from ...core.arrays import Array, Floats
from ...core.coefficients import Derivatives


class FreeSubspace:
    """An orthonormal basis of the allowed changes to N states' coefficients of shape (K, P).

    Each state is a group of its own, unless a shared column couples all of them into one.

    Args:
        transform: Shape (P, P): maps the constrained coefficients to those of the derivatives.
        is_free: Shape (N, K, P). It must be the same for all states in a shared column.
        is_shared: Shape (P,): the columns whose coefficients are equal in all states.
    """

    def __init__(self, transform: Floats, is_free: Array, is_shared: Array) -> None:
        self.shape = is_free.shape
        # Shared variables are numbered last, so that each of the others stays within its state.
        variables = np.arange(is_free.size).reshape(self.shape)
        variables = np.where(is_shared, is_free.size + variables[0], variables)
        shape = 1 if is_shared.any() else len(is_free), -1, *self.shape[1:]
        bases = []
        for indices, mask in zip(variables.reshape(shape), is_free.reshape(shape), strict=True):
            indicators = indices[..., None] == np.unique(indices[mask])
            directions = (transform @ indicators).reshape(indices.size, indicators.shape[-1])
            basis = np.linalg.qr(directions).Q.reshape(indicators.shape)
            bases.append(basis * indicators.any(axis=2, keepdims=True))  # Restores exact zeros.
        width = max(1, *(basis.shape[-1] for basis in bases))
        padded = [np.pad(basis, [(0, 0)] * 3 + [(0, width - basis.shape[-1])]) for basis in bases]
        #: Shape (G, N / G * K * P, M), where a group with fewer than M directions has zero columns.
        self.basis = np.reshape(padded, (len(bases), -1, width))

    def project_derivatives(self, derivatives: Derivatives) -> Derivatives:
        """Convert the derivatives of N states to those of the basis coordinates of G groups."""
        basis, information = self.basis, derivatives.information
        gradient = np.vecmat(derivatives.gradient.reshape(basis.shape[:2]), basis)
        products = information @ basis.reshape(*information.shape[:2], -1)
        return Derivatives(gradient, basis.mT @ products.reshape(basis.shape))

    def expand_step(self, step: Floats) -> Floats:
        """Convert basis coordinates of shape (G, M) to a change of shape (N, K, P)."""
        return np.asarray(np.matvec(self.basis, step)).reshape(self.shape)
