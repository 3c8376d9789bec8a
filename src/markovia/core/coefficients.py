"""The coefficients of a design's columns: their domain, their default prior and Newton steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Array, Floats
from .domains import Domain

#: The default prior's standard deviation of a logit or log mean, per standard deviation of a term.
PRIOR_DEVIATION = 5.0


class Coefficients(Domain):
    """Real numbers along the last axis, in the units of the covariates.

    The coordinates are the coefficients of the whitened columns, which have no unit and are
    uncorrelated. A pseudocount is the precision of a normal prior on a coordinate.

    Args:
        whitening: Upper triangular. The values are `whitening @ coordinates`.
        labels: The name of each column.
        is_unitless: Whether the linear predictor has no unit, as a logit or a log mean does.
    """

    def __init__(self, whitening: Floats, labels: Sequence[str], is_unitless: bool = True) -> None:
        self.whitening, self.labels, self.is_unitless = whitening, tuple(labels), is_unitless
        self.inverse_whitening = np.triu(np.linalg.inv(whitening))

    def unconstrain_values(self, values: Floats) -> Floats:
        return values @ self.inverse_whitening.T

    def constrain_values(self, coordinates: Floats) -> Floats:
        return coordinates @ self.whitening.T

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        return super().transform_gradients(values, gradients, fixed) @ self.whitening

    def compute_default_pseudocounts(self, values: Floats) -> Floats:
        """The precision of each coordinate under the default prior."""
        return np.full(values.shape, PRIOR_DEVIATION**-2)

    def compute_log_prior(self, values: Floats) -> Floats:
        return -0.5 * self.unconstrain_values(values) ** 2

    def compute_prior_gradients(self, values: Floats, pseudocounts: Floats) -> Floats:
        return -(pseudocounts * self.unconstrain_values(values)) @ self.inverse_whitening


@dataclass
class Derivatives:
    """The statistics of an M-step with no closed form, for G independent groups of coefficients.

    Attributes:
        gradient: Shape (G, F): of the expected log-likelihood, at the current coefficients.
        information: Shape (G, F, F): minus its Hessian.
    """

    gradient: Floats
    information: Floats

    def __add__(self, other: Derivatives) -> Derivatives:
        return Derivatives(self.gradient + other.gradient, self.information + other.information)

    def solve_newton_step(self) -> Floats:
        """Shape (G, F): Newton's step for whitened coefficients, damped where it is long.

        The curvature of a logit or log link changes by at most a factor of exp(d) when the linear
        predictor moves by d. So a step of length d is scaled by log(1 + d) / d.
        """
        information = self.information.copy()
        diagonal = np.einsum("gii->gi", information)
        diagonal += 1e-12 * diagonal + 1e-14  # A direction with no information has no gradient.
        step = np.linalg.solve(information, self.gradient[:, :, None])[:, :, 0]
        lengths = np.sqrt(np.vecdot(step, step))[:, None] + 1e-300
        return np.asarray(step * (np.log1p(lengths) / lengths))


def compute_logit_derivatives(
    counts: Floats, probabilities: Floats, features: Floats
) -> Derivatives:
    """The derivatives of G multinomial logits with V outcomes, for coefficients of shape (V, P).

    Args:
        counts: Shape (T, G, V): the expected count of each outcome at each step.
        probabilities: Shape (T, G, V).
        features: Shape (T, P).
    """
    (step_count, group_count, outcome_count), width = counts.shape, features.shape[1]
    expected = counts.sum(axis=2, keepdims=True) * probabilities
    gradient = (counts - expected).reshape(step_count, group_count * outcome_count).T @ features
    squares = (features[:, :, None] * features[:, None, :]).reshape(step_count, width**2)
    pairs = expected[:, :, :, None] * probabilities[:, :, None, :]
    sums = pairs.reshape(step_count, group_count * outcome_count**2).T @ squares
    shape = group_count, outcome_count, outcome_count, width, width
    return assemble_logit_derivatives(gradient, sums.reshape(shape))


def assemble_logit_derivatives(gradient: Floats, pair_sums: Floats) -> Derivatives:
    """`pair_sums[g, j, k]` is the sum of count * p[j] * p[k] * outer(x, x), for j other than k.

    The diagonal blocks come from the others, because p - p**2 would cancel where p is near 1.
    """
    group_count, outcome_count, _, width, _ = pair_sums.shape
    information, size = -pair_sums, outcome_count * width
    diagonal = np.einsum("gjjpq->gjpq", information)
    diagonal[:] = 0.0
    diagonal[:] = -information.sum(axis=2)
    information = information.transpose(0, 1, 3, 2, 4).reshape(group_count, size, size)
    return Derivatives(gradient.reshape(group_count, size), information)
