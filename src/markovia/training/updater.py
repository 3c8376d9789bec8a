"""The operations of an EM iteration, on the points that it passes through."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

import numpy as np

from ..backends.routines.updates import HAS_UNIT, IS_CLOSED, IS_UNITLESS, extrapolate_coordinates
from ..core.arrays import Integers, build_slices
from ..core.domains import Domain
from ..core.errors import ImpossibleSequenceError
from ..models.hmm import HMM
from .objective import Iterate, Objective

_MAX_HALVING_COUNT = 20
_ROUNDING_ERROR = 1e-13  # Relative, in the objective.


class Updater[Point](Protocol):
    """A `Point` has the values of all parameters: it is a model, or a flat array."""

    def convert_model(self, model: HMM) -> Point: ...

    def get_point(self, iterate: Iterate) -> Point: ...

    def run_e_step(self, point: Point) -> Iterate: ...

    def run_m_step(self, iterate: Iterate) -> Point: ...

    def evaluate_update(self, previous: Iterate, point: Point, is_last: bool = False) -> Iterate:
        """The iterate at `point`, the M-step of `previous`. The last needs no new statistics."""

    def extrapolate_points(self, points: list[Point], max_length: float) -> tuple[Point, float]:
        """SQUAREM's point beyond three `points`, and its step length. Warnings must be off."""


class ModelUpdater:
    """An `Updater` for any objective, whose points are models."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def convert_model(self, model: HMM) -> HMM:
        return model

    def get_point(self, iterate: Iterate) -> HMM:
        return iterate.model

    def run_e_step(self, model: HMM) -> Iterate:
        return self.objective.run_e_step(model)

    def run_m_step(self, iterate: Iterate) -> HMM:
        return self.objective.run_m_step(iterate.model, iterate.statistics)

    def evaluate_update(self, previous: Iterate, model: HMM, is_last: bool = False) -> Iterate:
        objective = self.objective
        is_newton = model.transition_model.has_newton_update or model.emission.has_newton_update
        if is_newton or objective.prior.is_sparse:
            return self._halve_until_improved(previous, model)
        if is_last and objective.e_step.is_marginal:
            return objective.run_forward(model, previous.statistics)
        return objective.run_e_step(model)

    def _halve_until_improved(self, previous: Iterate, model: HMM) -> Iterate:
        """For an M-step that may lower the objective, or make the data impossible."""
        constraints, start = self.objective.constraints, previous.model.parameters
        min_value = previous.value - _ROUNDING_ERROR * abs(previous.value)
        min_value = -np.inf if self.objective.prior.is_sparse else min_value
        for _ in range(_MAX_HALVING_COUNT):
            with suppress(ImpossibleSequenceError):  # From a mean that overflowed, or a new zero.
                iterate = self.objective.run_e_step(model)
                if iterate.value >= min_value:
                    return iterate
            midpoint = {name: (start[name] + x) / 2 for name, x in model.parameters.items()}
            model = constraints.apply_values(model, midpoint)
        return previous

    def extrapolate_points(self, models: list[HMM], max_length: float) -> tuple[HMM, float]:
        constraints, (first, second, third) = (
            self.objective.constraints,
            (x.parameters for x in models),
        )
        domains = constraints.domains
        arrays = [np.array((first[name], second[name], third[name])) for name in domains]
        coordinates = [
            d.unconstrain_values(x) for d, x in zip(domains.values(), arrays, strict=True)
        ]
        sizes = [third[name].size for name in domains]
        result = np.empty(sum(sizes))
        length = extrapolate_coordinates(
            np.concatenate([each.reshape(3, -1) for each in arrays], axis=1),
            np.concatenate([each.reshape(3, -1) for each in coordinates], axis=1),
            classify_entries(domains.values(), sizes),
            max_length,
            result,
        )
        if not length > 1:
            return models[-1], 1.0
        parts = zip(domains, build_slices(sizes), strict=True)
        extrapolated = {name: result[part].reshape(third[name].shape) for name, part in parts}
        return constraints.apply_coordinates(models[-1], extrapolated), length


def classify_entries(domains: Iterable[Domain], sizes: list[int]) -> Integers:
    """The `kinds` of `extrapolate_coordinates`, for parameters of these `sizes`."""
    kinds = [
        (IS_CLOSED if d.is_closed else IS_UNITLESS) if d.is_unitless else HAS_UNIT for d in domains
    ]
    return np.array(kinds).repeat(sizes)
