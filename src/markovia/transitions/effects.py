"""The effects of covariates on distributions of states, and their M-step."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats, Integers, log
from ..core.coefficients import PRIOR_DEVIATION, Coefficients, Derivatives
from ..core.serialization import Serializable
from ..core.validation import validate_array
from ..data.formulas import Design

_MIN_LOG_PROBABILITY = -600.0  # A probability that underflowed would become a structural zero.


#: Of a squared direction with no information, for an entry to be in it.
_MIN_DIRECTION_FRACTION = 0.05


class Effects(Serializable):
    """The slopes of multinomial logits, for the start or the transitions of an `HMM`.

    At a row x of `design`, an outcome's probability is proportional to
    `baseline * exp(slopes @ (x - mean))`. The baseline is the model's `start` or `transitions`,
    which so apply at the mean of the rows that `design` was fitted on. Each argument is also an
    attribute.

    Args:
        design: A fitted formula, with K columns after its intercept.
        slopes: Shape (N, K) for the start, or (N, N, K) for the transitions, in the units of the
            covariates. A model subtracts the slopes of a reference outcome: staying in the state,
            if that is possible, and otherwise the first possible state.
    """

    design: Design
    slopes: Floats

    def __init__(self, design: Design, slopes: ArrayLike) -> None:
        if not isinstance(design, Design):
            raise ValueError(f"design must come from Design.fit(formula, data), not be {design!r}")
        slopes = validate_array(slopes, "slopes", 2, 3)
        if slopes.shape[-1] != len(design.names) - 1:
            expected = f"an entry for each of {list(design.names[1:])} along its last axis"
            raise ValueError(f"slopes must have {expected}, but has shape {slopes.shape}")
        self._set_fields(design=design, slopes=slopes)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"design": self.design, "slopes": self.slopes}

    def select_states(self, states: Integers) -> Self:
        """Return the effects of the state indices `states`, in that order."""
        slopes = self.slopes[states]
        return self.replace_unchecked(slopes[:, states] if slopes.ndim == 3 else slopes)

    def replace_unchecked(self, slopes: Floats) -> Self:
        """Return a copy with other `slopes` of the same shape, without validation."""
        return self._replace_fields(slopes=slopes)


class LogitSlopes(Coefficients):
    """The domain of `Effects.slopes`, for G distributions whose possible outcomes are `support`.

    The slopes of impossible outcomes and of each reference outcome are 0. The prior applies to the
    deviations from a distribution's mean slope, so it does not depend on the reference.

    Arrays of logits have shape (G, V, P): the log baseline, and then the whitened slopes.
    """

    def __init__(self, design: Design, support: Array) -> None:
        super().__init__(design.whitening[1:, 1:], design.names[1:])
        self.design, self.support = design, np.atleast_2d(support)
        group_count, outcome_count = self.support.shape
        self.references = np.argmax(self.support * (1 + np.eye(group_count, outcome_count)), axis=1)
        self.is_free = self.support & (np.arange(outcome_count) != self.references[:, None])
        means = self.support / self.support.sum(axis=1, keepdims=True)
        self.centering = self.support[:, :, None] * (np.eye(outcome_count) - means[:, None, :])
        self.shape = (*support.shape, len(design.names) - 1)

    @property
    def free_outcomes(self) -> Array:
        """Shaped like the baseline: the outcomes that are possible, and are not a reference."""
        return np.reshape(self.is_free, self.shape[:-1])

    @cached_property
    def identity(self) -> Floats:
        return np.eye(self.support.shape[1] * len(self.design.names))

    @cached_property
    def projection(self) -> Floats:
        """For each distribution, the projection on the logits of its `free_outcomes`."""
        return np.asarray(
            self.is_free.repeat(len(self.design.names), axis=1)[:, None] * self.identity
        )

    def _as_groups(self, values: Array) -> Array:
        return values.reshape(*self.support.shape, -1)

    def subtract_references(self, values: Floats) -> Floats:
        """Equivalent slopes, or logits, that are 0 at references and impossible outcomes."""
        rows = self._as_groups(values)
        rows = rows - rows[np.arange(len(rows)), self.references, None]
        return np.where(self.is_free[:, :, None], rows, 0.0).reshape(values.shape)

    def compute_free_mask(self, values: Floats, trainable: Array) -> Array:
        return np.asarray(trainable & self.free_outcomes[..., None])

    def compute_default_pseudocounts(self, values: Floats) -> Floats:
        """With two outcomes, their difference then has a deviation of `PRIOR_DEVIATION`."""
        precisions = self.support * (2 / PRIOR_DEVIATION**2)
        return np.broadcast_to(precisions.reshape(*self.shape[:-1], 1), self.shape)

    def _center_slopes(self, values: Floats) -> Floats:
        return np.asarray(self.centering @ self._as_groups(self.unconstrain_values(values)))

    def compute_log_prior(self, values: Floats) -> Floats:
        return -0.5 * self._center_slopes(values).reshape(self.shape) ** 2

    def compute_prior_gradients(self, values: Floats, pseudocounts: Floats) -> Floats:
        gradients = self.centering @ (self._as_groups(pseudocounts) * self._center_slopes(values))
        return -gradients.reshape(self.shape) @ self.inverse_whitening

    def build_logits(self, baseline: Floats, slopes: Floats) -> Floats:
        logits = np.empty((*self.support.shape, self.shape[-1] + 1))
        logits[:, :, 0], logits[:, :, 1:] = log(baseline), self.unconstrain_values(slopes)
        return logits

    def compute_coefficients(self, baseline: Floats, slopes: Floats) -> Floats:
        """The log odds against the references, intercept first, in the units of the covariates."""
        logits = self.build_logits(np.where(baseline > 0, baseline, 1.0), slopes)
        intercepts = self.subtract_references(logits @ self.design.whitening[0])
        intercepts = np.where(baseline > 0, intercepts.reshape(baseline.shape), -np.inf)
        return np.concatenate([intercepts[..., None], slopes], axis=-1)

    def add_prior(
        self,
        derivatives: Derivatives,
        logits: Floats,
        counts: Floats | None,
        precisions: Floats | None,
    ) -> Derivatives:
        """Add the terms of pseudocounts on the baseline, and of `precisions` on the slopes."""
        gradient = derivatives.gradient.reshape(logits.shape).copy()
        information = derivatives.information.reshape(*logits.shape, *logits.shape[1:]).copy()
        if counts is not None:
            counts, baseline = np.atleast_2d(counts), np.exp(logits[:, :, 0])
            expected = counts.sum(axis=1, keepdims=True) * baseline
            gradient[:, :, 0] += counts - expected
            information[:, :, 0, :, 0] += expected[:, :, None] * (
                np.eye(len(baseline.T)) - baseline[:, None]
            )
        if precisions is not None:
            blocks = np.einsum(
                "gmj,gmp,gmk->gjkp", self.centering, self._as_groups(precisions), self.centering
            )
            gradient[:, :, 1:] -= np.einsum("gjkp,gkp->gjp", blocks, logits[:, :, 1:])
            np.einsum("gjpkp->gjkp", information)[..., 1:] += blocks
        return Derivatives(
            gradient.reshape(len(logits), -1), information.reshape(derivatives.information.shape)
        )

    def take_newton_step(
        self, derivatives: Derivatives, logits: Floats, fixed: tuple[Array | None, Array | None]
    ) -> tuple[Floats, Floats]:
        """The next baseline and slopes. `fixed` has any masks of their fixed entries."""
        projection = self._build_projection(logits, *fixed)
        information = projection @ derivatives.information @ projection
        information += self.identity - projection
        gradient = np.matvec(projection, derivatives.gradient)
        step = np.matvec(projection, Derivatives(gradient, information).solve_newton_step())
        logits = logits + step.reshape(logits.shape)
        intercepts = logits[:, :, 0] - logits[:, :, 0].max(axis=1, keepdims=True)
        baseline = np.exp(np.maximum(intercepts, _MIN_LOG_PROBABILITY)) * (intercepts > -np.inf)
        slopes = self.constrain_values(self.subtract_references(logits[:, :, 1:]))
        return baseline.reshape(self.shape[:-1]), slopes.reshape(self.shape)

    def _build_projection(
        self, logits: Floats, fixed_baseline: Array | None = None, fixed_slopes: Array | None = None
    ) -> Floats:
        """For each distribution, the projection on the steps that leave fixed entries unchanged."""
        projection, outcome_count = self.projection, logits.shape[1]
        if fixed_baseline is None and fixed_slopes is None:
            return projection
        normals, identity = np.zeros((*logits.shape, *logits.shape[1:])), np.eye(outcome_count)
        if fixed_baseline is not None:
            is_fixed = (fixed_baseline & self.support)[:, :, None]
            normals[:, :, 0, :, 0] = is_fixed * (identity - np.exp(logits[:, None, :, 0]))
        if fixed_slopes is not None:
            rows = self.whitening / np.linalg.norm(self.whitening, axis=1, keepdims=True)
            masks = self._as_groups(fixed_slopes)
            normals[:, :, 1:, :, 1:] = np.einsum("gjp,pq,jk->gjpkq", masks, rows, identity)
        normals = normals.reshape(projection.shape) @ projection
        return np.asarray(projection - np.linalg.pinv(normals, rtol=1e-12) @ normals)

    def find_unbounded_entries(
        self, derivatives: Derivatives, min_information: float
    ) -> tuple[Array, Array]:
        """Masks of the entries of the baseline, and of the slopes, that the data does not bound."""
        information = self.projection @ derivatives.information @ self.projection
        information += self.identity - self.projection
        width = len(self.design.names)
        values, vectors = np.linalg.eigh(information[:, ::width, ::width])
        is_baseline = np.matvec(vectors**2, values < min_information) > _MIN_DIRECTION_FRACTION
        values, vectors = np.linalg.eigh(information)
        directions = (vectors.mT * (values < min_information)[:, :, None]).reshape(
            *values.shape, -1, width
        )
        deviations = np.linalg.norm(self.inverse_whitening, axis=0)  # Of the design's columns.
        fractions = np.square(self.constrain_values(directions[..., 1:]) * deviations).sum(axis=1)
        is_slope = (fractions > _MIN_DIRECTION_FRACTION) | is_baseline[:, :, None]
        return is_baseline.reshape(self.shape[:-1]), is_slope.reshape(self.shape)
