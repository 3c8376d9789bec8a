"""The domains of jump rates and of their slopes on covariates, and the M-step of both."""

import numpy as np

from ..core.arrays import Array, Floats, divide_or_zero, log
from ..core.coefficients import PRIOR_DEVIATION, Coefficients, Derivatives
from ..core.domains import Rate
from ..data.formulas import Design

_MIN_DIRECTION_FRACTION = 0.05  # Of a squared direction with no information, for an entry in it.


class JumpRates(Rate):
    """Rates in continuous time. A pseudocount is one jump in an exposure of `interval`."""

    def __init__(self, interval: float) -> None:
        self.interval = interval

    def compute_log_prior(self, values: Floats) -> Floats:
        return log(values * self.interval) - values * self.interval

    def compute_prior_gradients(self, values: Floats, pseudocounts: Floats) -> Floats:
        return divide_or_zero(pseudocounts * (1 - values * self.interval), values)


class RateSlopes(Coefficients):
    """The slopes of the log rates, with shape (N, N, K). They are 0 outside `free_outcomes`."""

    def __init__(self, design: Design, support: Array) -> None:
        super().__init__(design.whitening[1:, 1:], design.names[1:])
        self.free_outcomes, self.shape = support, (*support.shape, len(design.names) - 1)

    def compute_free_mask(self, values: Floats, trainable: Array) -> Array:
        return np.asarray(trainable & self.free_outcomes[..., None])

    def compute_default_pseudocounts(self, values: Floats) -> Floats:
        return np.broadcast_to(self.free_outcomes[..., None] / PRIOR_DEVIATION**2, self.shape)

    def solve_step(self, derivatives: Derivatives, is_fixed: Array) -> Floats:
        """Newton's step for each log rate and its whitened slopes, with shape (N * N, K + 1).

        `is_fixed` has that shape too, and marks rates and slopes in the units of the covariates.
        """
        identity = transform = np.eye(is_fixed.shape[1])
        projection = identity * self.free_outcomes.reshape(-1, 1, 1)
        if is_fixed.any():
            transform = identity.copy()
            norms = np.linalg.norm(self.whitening, axis=1, keepdims=True)
            transform[1:, 1:] = self.whitening / norms
            normals = is_fixed[:, :, None] * transform @ projection
            projection = projection - np.linalg.pinv(normals, rtol=1e-12) @ normals
        information = projection @ derivatives.information @ projection + (identity - projection)
        gradient = np.matvec(projection, derivatives.gradient)
        step = Derivatives(gradient, information).solve_newton_step()
        return np.asarray(np.matvec(projection, step))

    def find_unbounded_slopes(self, derivatives: Derivatives, min_information: float) -> Array:
        """The slopes along which the expected jumps give less than `min_information`."""
        values, vectors = np.linalg.eigh(derivatives.information)
        directions = vectors.mT * (values < min_information)[:, :, None]
        deviations = np.linalg.norm(self.inverse_whitening, axis=0)  # Of the design's columns.
        fractions = np.square(self.constrain_values(directions[..., 1:]) * deviations).sum(axis=1)
        is_unbounded = (fractions > _MIN_DIRECTION_FRACTION).reshape(self.shape)
        return np.asarray(is_unbounded & self.free_outcomes[..., None])
