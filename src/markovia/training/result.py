"""The result of training an HMM."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats
from ..core.domains import MIN_EXPECTED_COUNT, REAL, Domain
from ..core.errors import format_argument, format_parameter
from ..core.priors import ConjugatePrior
from ..data.vocabulary import format_names
from ..models.hmm import HMM
from ..models.summary import Summary, SummaryMixin, summarize_model
from .candidates import OptionChoice, describe_range_end
from .criteria import CriteriaMixin
from .dataset import InMemoryDataset
from .em import EMRun, find_collapsed_states
from .information import ObservedInformation
from .intervals import Interval, Intervals, compute_derived_interval, compute_parameter_intervals
from .objective import Objective
from .separation import describe_covariate_problems


@dataclass(frozen=True, eq=False, repr=False)
class Fit(CriteriaMixin, SummaryMixin):
    """A fitted HMM with N states, and its diagnostics. It prints as its `summary`.

    Attributes:
        model: The fitted model.
        log_likelihood: The log-likelihood of `model` on all the data, without the log prior.
        history: The objective at the initial model and after each iteration.
        converged: Whether training stopped because it reached the tolerance.
        occupancy: Shape (N,): the expected number of steps in each state, at the last E-step.
        departures: Shape (N,): the same, for steps that a transition or an end follows.
        objective: The data, constraints and prior of the fit, for use within the package.
        choices: By recipe option name, the value that BIC selected and its alternatives.
    """

    model: HMM
    log_likelihood: float
    history: tuple[float, ...]
    converged: bool
    occupancy: Floats
    departures: Floats
    objective: Objective
    choices: Mapping[str, OptionChoice] = field(default_factory=dict)

    @classmethod
    def from_run(cls, run: EMRun, converged: bool) -> Fit:
        """Build the result from the current iterate of `run`, and whether it `converged`."""
        objective, data = run.objective, run.objective.data
        model, statistics = run.current.model, run.current.statistics
        if objective.e_step.is_marginal:
            log_likelihood = statistics.log_likelihood
        else:
            log_likelihood = data.map_reduce(InMemoryDataset.compute_log_likelihood, model)
        departures = occupancy = run.current.compute_occupancy()
        if model.end is None:
            departures = statistics.transitions.compute_departures(model.table)
        history = tuple(run.history)
        return cls(model, log_likelihood, history, converged, occupancy, departures, objective)

    def _get_state_names(self, mask: Array) -> tuple[Hashable, ...]:
        return tuple(self.model.states[index] for index in np.flatnonzero(mask))

    def _get_unobservable_states(self) -> tuple[Hashable, ...]:
        mask = self.model.unobservable_mask
        return () if mask is None else self._get_state_names(mask)

    @property
    def idle_states(self) -> tuple[Hashable, ...]:
        """The states with no observations. Their parameters are the prior's or the initial ones."""
        return self._get_state_names(self.occupancy < MIN_EXPECTED_COUNT)

    @property
    def never_left(self) -> tuple[Hashable, ...]:
        """The states that occur only at last steps, so that their transitions are not estimated."""
        is_occupied = self.occupancy >= MIN_EXPECTED_COUNT
        if self.model.transition_model.has_rates:  # An absorbing state has no rate to estimate.
            is_occupied &= self.model.expected_stays() < np.inf
        return self._get_state_names(is_occupied & (self.departures < MIN_EXPECTED_COUNT))

    @property
    def collapsed_states(self) -> tuple[Hashable, ...]:
        """The states that are concentrated on a few values, with a variance near its floor."""
        return self._get_state_names(find_collapsed_states(self.model, self.occupancy))

    @property
    def notes(self) -> tuple[str, ...]:
        """Warnings: no convergence, unestimated or collapsed states, bounds and separation."""
        notes = []
        if not self.converged:
            notes.append(f"not converged after {len(self.history) - 1} iteration(s)")
        states_by_warning = {
            "has no observations, so its parameters are not estimates": self.idle_states,
            "has no observed outgoing transition, so its row is not an estimate": self.never_left,
            "is exact, so no prediction uses its emission": self._get_unobservable_states(),
            "collapsed onto a few values, which inflates the likelihood": self.collapsed_states,
        }
        for text, states in states_by_warning.items():
            if states:
                notes.append(f"state {format_names(states)} {text}")
        for name in self.model.emission.domains:
            if np.any(self.model.emission.get_bound_mask(name)):
                notes.append(f"some of the {name} are at their bound")
        domain = self.objective.constraints.domains["transitions"]
        if domain.get_bound_mask(self.model.parameters["transitions"]).any():
            bound = format_parameter("min_stay")
            notes.append(f"some of the mean state durations are at their lower bound, {bound}")
        for name, (value, alternatives) in self.choices.items():
            if isinstance(value, int):
                notes += describe_range_end(name, value, list(map(int, alternatives)), 1)
        return (*notes, *self._covariate_notes)

    @cached_property
    def _covariate_notes(self) -> list[str]:
        model = self.model
        return list(describe_covariate_problems(self.objective, model)) if model.designs else []

    @property
    def estimator(self) -> str:
        """Either "maximum likelihood", or "weak prior", "given pseudocounts" and "given prior"."""
        prior = self.objective.prior
        terms = ["weak prior"] if prior.has_default else []
        for term in prior.explicit_terms.values():
            if term.pseudocounts is None or term.pseudocounts.any():
                is_conjugate = isinstance(term, ConjugatePrior)
                terms.append("given prior" if is_conjugate else "given pseudocounts")
        return " and ".join(dict.fromkeys(terms)) or "maximum likelihood"

    @cached_property
    def n_parameters(self) -> int:
        """The number of free parameters: not fixed, tied, structurally zero or implied by a sum."""
        return self.objective.constraints.count_free_parameters()

    @cached_property
    def n_observations(self) -> float:
        """The weighted number of steps that are not missing."""
        return self.objective.data.map_reduce(InMemoryDataset.count_observed, self.model)

    @cached_property
    def _information(self) -> ObservedInformation:
        return ObservedInformation(self.objective, self.model, self.converged)

    def intervals(self, level: float = 0.95) -> Intervals:
        """Compute standard errors and Wald confidence intervals from the observed information.

        They come from the neighboring maximum without the default prior.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            By parameter name, an `Interval` of arrays that are shaped like the parameter.

        Raises:
            ValueError: If the observed information is not positive definite.
        """
        return compute_parameter_intervals(
            lambda: self._information, self.model, level, self.objective.data.source
        )

    def compute_interval(
        self, function: Callable[[HMM], ArrayLike], level: float = 0.95, domain: Domain = REAL
    ) -> Interval:
        """Compute the confidence interval of a derived quantity, by the delta method.

        The observed information is computed once for each fit, and shared with `intervals`.

        Args:
            function: Maps a model to a number or an array, and is smooth in the parameters. It is
                called about twice for each free parameter.
            level: The confidence level, between 0 and 1.
            domain: The range of `function`: `REAL`, `POSITIVE` or `PROBABILITY`. The interval is
                symmetric on the identity, log or logit scale.

        Returns:
            Pointwise bounds in the shape of `function(model)`. An entry is `on_boundary` if the
            parameters that are on a boundary affect it by more than its standard error.

        Raises:
            ValueError: If `function(model)` is outside `domain`, or the observed information is not
                positive definite.
        """
        arguments = self.model, function, level, domain
        return compute_derived_interval(lambda: self._information, *arguments)

    def summary(self) -> Summary:
        """Return the criteria, notes and parameter tables, for a terminal or a notebook."""
        suffix = f", converged in {len(self.history) - 1} iteration(s)" if self.converged else ""
        lines = [*self._format_criteria(suffix), f"Estimator: {self.estimator}"]
        for name, (value, alternatives) in self.choices.items():
            lines.append(
                f"BIC chose {format_argument(name, value)}, of {format_names(alternatives)}"
            )
        lines += [f"Note: {note}" for note in self.notes]
        return summarize_model(
            self.model, lines, self.occupancy / self.occupancy.sum(), self.objective.data.source
        )
