"""One EM run and its iterations, plain or accelerated by SQUAREM."""

from dataclasses import dataclass, field

import numpy as np

from ..core.arrays import Array, Floats
from ..core.domains import MIN_EXPECTED_COUNT
from ..models.hmm import HMM
from .flat_updater import create_updater, select_updater
from .objective import Iterate, Objective


def find_collapsed_states(model: HMM, occupancy: Floats) -> Array:
    """Whether each state has data and a degenerate emission distribution."""
    return model.emission.find_degenerate_states(occupancy) & (occupancy >= MIN_EXPECTED_COUNT)


@dataclass
class EMRun:
    """The state of one EM run.

    Attributes:
        objective: The function that the run maximizes.
        current: The latest iterate.
        history: The objective's value at the initial model and after each iteration.
        max_step_length: The bound on the next SQUAREM step length.
    """

    objective: Objective
    current: Iterate
    history: list[float]
    max_step_length: float = 4.0
    _collapse_test: tuple[Iterate, bool] | None = field(default=None, init=False, repr=False)

    @classmethod
    def from_model(cls, objective: Objective, model: HMM) -> EMRun:
        updater = create_updater(objective, model)
        iterate = updater.run_e_step(updater.convert_model(model))
        return cls(objective, iterate, [iterate.value])

    @property
    def has_collapsed(self) -> bool:
        """Whether a state has collapsed, which makes the likelihood meaningless."""
        current = self.current
        if not self.objective.can_collapse:
            return False
        if self._collapse_test is None or self._collapse_test[0] is not current:
            mask = find_collapsed_states(current.model, current.compute_occupancy())
            self._collapse_test = current, bool(mask.any())
        return self._collapse_test[1]

    def has_converged(self, tolerance: float | None) -> bool:
        """Whether the last iteration improved the objective by at most `tolerance` per step."""
        if tolerance is None or len(self.history) < 2:
            return False
        gain = self.history[-1] - self.history[-2]
        gain = abs(gain) if self.objective.prior.is_sparse else gain  # A new zero lowers the value.
        return gain <= tolerance * self.objective.data.total_weight

    def run_em_step(self, is_last: bool = False) -> None:
        """Run an M-step and an E-step. The last iteration needs no new statistics."""
        updater, current = select_updater(self.objective, self.current), self.current
        self.current = updater.evaluate_update(current, updater.run_m_step(current), is_last)
        self.history.append(self.current.value)

    def run_squarem_step(self) -> None:
        """Run one SQUAREM iteration (Varadhan and Roland, 2008).

        Extrapolates from two EM updates in unconstrained coordinates, with a step length of at
        most `max_step_length`. Falls back to the second EM update if the extrapolated model is
        invalid or its objective is below that of the first update.
        """
        updater, current = select_updater(self.objective, self.current), self.current
        first = updater.evaluate_update(current, updater.run_m_step(current))
        points = [updater.get_point(current), updater.get_point(first), updater.run_m_step(first)]
        try:
            with np.errstate(all="ignore"):
                point, length = updater.extrapolate_points(points, self.max_step_length)
                proposal = updater.run_e_step(point)
                if length > 1:  # One more EM update restores any variance floors.
                    proposal = updater.run_e_step(updater.run_m_step(proposal))
        except ValueError:  # The extrapolated model is singular, or gives the data probability 0.
            proposal = None
        if proposal and proposal.value >= first.value:
            self.max_step_length *= 4 if length == self.max_step_length else 1
        else:
            proposal = updater.evaluate_update(first, points[-1])
            self.max_step_length = max(self.max_step_length / 4, 2.0)
        if proposal.value >= self.current.value:  # At a maximum, rounding error can lower it.
            self.current = proposal
        self.history.append(self.current.value)
