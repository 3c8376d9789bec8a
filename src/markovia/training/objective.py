"""The function that training maximizes, with its E-step and M-step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..backends.statistics import Statistics, SufficientStatistics, TransitionCounts
from ..core.arrays import Floats
from ..core.estimation import ConstrainedEstimator
from ..models.hmm import HMM
from ..transitions.stationary import run_stationary_m_step
from .constraints import ParameterConstraints
from .dataset import Dataset, InMemoryDataset
from .priors import JointPrior


class EStep(NamedTuple):
    """A variant of the E-step: Baum-Welch, Viterbi, labelled states or transcripts.

    Attributes:
        compute_statistics: The pass over one part of the data.
        is_marginal: Whether the `log_likelihood` of its statistics sums over all of the model's
            paths, so that the forward recursion alone gives the same value.
    """

    compute_statistics: Callable[[InMemoryDataset, HMM], SufficientStatistics]
    is_marginal: bool


BAUM_WELCH_E_STEP = EStep(InMemoryDataset.run_e_step, is_marginal=True)
VITERBI_E_STEP = EStep(InMemoryDataset.count_viterbi_paths, is_marginal=False)


class Iterate:
    """A model, its sufficient statistics, and the objective's value there."""

    def __init__(self, model: HMM, statistics: SufficientStatistics, value: float) -> None:
        self.model, self.statistics, self.value = model, statistics, value

    def compute_occupancy(self) -> Floats:
        """The expected number of steps in each state."""
        return self.statistics.transitions.compute_occupancy(self.model.table)


@dataclass(frozen=True, eq=False)
class Objective:
    """The log-likelihood that `e_step` gives to `data`, plus the log prior, under constraints."""

    data: Dataset
    constraints: ParameterConstraints
    prior: JointPrior
    e_step: EStep = BAUM_WELCH_E_STEP
    #: Whether a state can raise the objective without bound by collapsing onto a few values.
    can_collapse: ClassVar[bool] = True

    def remove_sparsity(self) -> Self:
        """The same function, with an M-step that sets no entry to 0, as a search requires."""
        return replace(self, prior=self.prior.remove_sparsity()) if self.prior.is_sparse else self

    def run_e_step(self, model: HMM) -> Iterate:
        statistics = self.data.map_reduce(self.e_step.compute_statistics, model)
        value = statistics.log_likelihood + self.prior.compute_log_density(model)
        return Iterate(model, statistics, value)

    def run_forward(self, model: HMM, statistics: SufficientStatistics) -> Iterate:
        """As `run_e_step`, by the forward recursion alone, with the counts of `statistics`."""
        log_likelihood = self.data.map_reduce(InMemoryDataset.compute_log_likelihood, model)
        value = log_likelihood + self.prior.compute_log_density(model)
        return Iterate(model, replace(statistics, log_likelihood=log_likelihood), value)

    def compute_log_posterior(self, model: HMM) -> float:
        """The marginal log-likelihood plus the log prior, by the forward recursion alone."""
        log_likelihood = self.data.map_reduce(InMemoryDataset.compute_log_likelihood, model)
        return log_likelihood + self.prior.compute_log_density(model)

    @np.errstate(divide="ignore", invalid="ignore")  # A state with no data gives 0 / 0.
    def run_m_step(self, model: HMM, statistics: SufficientStatistics) -> HMM:
        """Run each component's M-step, with the constraints and the prior."""
        estimator, transitions = self._create_estimator(model), model.transition_model
        emission = model.emission.updated(statistics.emission, estimator)
        if self.constraints.stationary:
            transitions = run_stationary_m_step(transitions, statistics.transitions, estimator)
        else:
            transitions = transitions.updated(statistics.transitions, estimator)
        return model.replace_components(transitions, emission)

    @np.errstate(divide="ignore", invalid="ignore")
    def run_emission_m_step(self, model: HMM, statistics: Statistics) -> HMM:
        """As `run_m_step`, but the transitions are unchanged."""
        emission = model.emission.updated(statistics, self._create_estimator(model))
        return model.replace_components(model.transition_model, emission)

    @np.errstate(divide="ignore", invalid="ignore")
    def run_transition_m_step(self, model: HMM, counts: TransitionCounts) -> HMM:
        """As `run_m_step`, but the emission is unchanged."""
        transitions = model.transition_model.updated(counts, self._create_estimator(model))
        return model.replace_components(transitions, model.emission)

    def _create_estimator(self, model: HMM) -> ConstrainedEstimator:
        domains, fixed = self.constraints.domains, self.constraints.fixed
        return ConstrainedEstimator(model.parameters, domains, fixed, self.prior.terms)
