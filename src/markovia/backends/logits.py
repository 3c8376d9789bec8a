"""A description of probabilities that depend on covariates."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Integers
from ..core.coefficients import Derivatives, compute_logit_derivatives


@dataclass(eq=False, slots=True)
class Logits:
    """G multinomial logits with V outcomes each, for each of R rows.

    Attributes:
        coefficients: Shape (G, V, P), intercept first. An impossible outcome's intercept is -inf.
        features: Shape (R, P), C-contiguous, with a first column of 1. A row that has no effect,
            such as that of a transition into a first step, may be NaN.
    """

    coefficients: Floats
    features: Floats

    def compute_log_probabilities(self, rows: Integers | slice) -> Floats:
        """Shape (row count, G, V)."""
        slopes, features = self.coefficients[:, :, 1:], self.features[rows, 1:]
        logits = np.tensordot(np.where(np.isnan(features), 0.0, features), slopes, (1, 2))
        logits += self.coefficients[:, :, 0]
        logits -= logits.max(axis=2, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=2, keepdims=True))
        return np.asarray(logits)

    def compute_derivatives(self, rows: Integers, counts: Floats) -> Derivatives:
        """For `coefficients`, given the expected `counts` of shape (row count, G, V)."""
        probabilities = np.exp(self.compute_log_probabilities(rows))
        return compute_logit_derivatives(counts, probabilities, self.features[rows])
