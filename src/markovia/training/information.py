"""The observed information, from central differences of gradients, and the delta method."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..core.arrays import Array, Floats
from ..core.differences import TARGET_CHANGE, find_step_size
from ..models.hmm import HMM
from .local_objective import LocalObjective
from .loop import refine_model
from .objective import Objective

#: Computes named arrays from a model.
type Quantities = Callable[[HMM], Mapping[str, Floats]]

_MAX_PARAMETER_COUNT = 10_000  # One P x P matrix then takes 800 MB.
_MAX_ROUNDS = 8
_CURVATURE = 2 * TARGET_CHANGE  # The second difference of the objective along each axis.
_NOT_DEFINITE = (
    "the observed information is not positive definite, so there are no standard errors: the fit "
    "has not converged, or its parameters are not identifiable"
)


class ObservedInformation:
    """The negative Hessian of `objective`, at its maximum near `model` without the default prior.

    That prior moves every estimate off its boundary, where the curvature would be the prior's.

    Attributes:
        local: The objective near that maximum.
        axes: Shape (P, P): short offsets, in whose basis it is `_CURVATURE` times the identity.
    """

    @np.errstate(all="ignore")  # Steps overflow along a direction with no curvature.
    def __init__(self, objective: Objective, model: HMM, converged: bool) -> None:
        if (count := objective.constraints.count_free_parameters(model)) > _MAX_PARAMETER_COUNT:
            limit = f"the limit for intervals is {_MAX_PARAMETER_COUNT:,}"
            raise ValueError(f"there are {count:,} free parameters; {limit}")
        if converged and objective.prior.has_default:
            objective = replace(objective, prior=objective.prior.remove_default())
            model = refine_model(objective, model, iterations=499)
        self.local = LocalObjective(objective, model)
        self.axes = self._find_whitened_axes() if self.local.size else np.empty((0, 0))

    def _find_whitened_axes(self) -> Floats:
        """Differences lose precision if the matrix is ill-conditioned, so whitening is repeated.

        It is triangular, so the first axes move only coordinates that have analytic gradients.
        """
        from scipy.linalg import solve_triangular

        axes = np.eye(self.local.size) * 1e-3
        for _ in range(_MAX_ROUNDS):
            curvatures, directions = np.linalg.eigh(self._compute_matrix(axes) / _CURVATURE)
            roots = np.sqrt(np.abs(curvatures).clip(1e-16))
            factor = np.linalg.qr(roots[:, None] * directions.T, mode="r")
            axes = solve_triangular(factor, axes, trans="T")
            if curvatures.min() > 0.05:
                return axes
        raise ValueError(_NOT_DEFINITE)

    def _compute_matrix(self, axes: Floats) -> Floats:
        """The information in the basis `axes`, whose rows are first rescaled in place."""
        local, count = self.local, self.local.analytic_size
        decreases, differences = np.empty(local.size), np.empty((local.size, count))
        for index, axis in enumerate(axes):
            axes[index], decreases[index], differences[index] = self._differentiate_along(axis)
        matrix = np.zeros(axes.shape)
        matrix[:, :count] = differences @ axes[:count, :count].T
        matrix[:count] /= 2  # Adding the transpose averages the two estimates of these entries.
        for i, j in itertools.combinations(range(count, local.size), 2):  # They have no gradients.
            matrix[i, j] = local.compute_decrease(axes[i] + axes[j]) - decreases[i] - decreases[j]
        matrix += matrix.T
        np.fill_diagonal(matrix, 2 * decreases)
        if not np.isfinite(matrix).all():
            raise ValueError(_NOT_DEFINITE)
        return matrix

    def _differentiate_along(self, axis: Floats) -> tuple[Floats, float, Floats]:
        """A rescaled `axis`, and the decreases of the objective and of its gradients over it."""
        decrease, differences = np.nan, np.empty(0)

        def compute_decrease(step: float) -> float:
            nonlocal decrease, differences
            forward, backward = map(self.local.evaluate_offsets, (step * axis, -step * axis))
            decrease = self.local.maximum - (forward[0] + backward[0]) / 2
            differences = (backward[1] - forward[1]) / 2
            return decrease

        step = find_step_size(compute_decrease, 1.0)
        if not 0.1 < decrease / TARGET_CHANGE < 10:
            raise ValueError(_NOT_DEFINITE)
        return step * axis, decrease, differences

    def compute_standard_errors(self, function: Quantities) -> dict[str, Floats]:
        """The standard error of each entry of `function`, conditional on the boundary entries."""
        variances = {name: np.zeros(x.shape) for name, x in function(self.local.model).items()}
        for axis in self.axes:
            forward, backward = (function(self.local.displace_model(x)) for x in (axis, -axis))
            for name, variance in variances.items():
                variance += ((forward[name] - backward[name]) / 2) ** 2 / _CURVATURE
        return {name: np.sqrt(variance) for name, variance in variances.items()}

    @cached_property
    def _probe_models(self) -> list[HMM]:
        """Two with displaced boundary entries, and one further along any separation."""
        return [*map(self.local.displace_boundary, (1.0, -1.0)), self.local.extend_separation()]

    def find_boundary_quantities(
        self, function: Quantities, errors: Mapping[str, Floats]
    ) -> dict[str, Array]:
        """The entries of `function` that the boundary entries change by more than `errors`."""
        probes = list(map(function, self._probe_models))
        masks: dict[str, Array] = {}
        parameters = self.local.model.parameters
        for name, center in function(self.local.model).items():
            is_parameter = name in parameters and np.array_equal(center, parameters[name])
            masks[name] = (
                self.local.find_boundary_values(name) if is_parameter else np.zeros((), bool)
            )
            for probe in probes[2 * is_parameter :]:
                is_stable = np.abs(probe[name] - center) <= errors[name] + 1e-13 * np.abs(center)
                masks[name] = masks[name] | ~(is_stable | (probe[name] == center))
        return masks
