"""Estimation of a continuous-time chain whose state is seen only at visits."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats
from ..core.domains import REAL, Domain
from ..core.errors import ImpossibleSequenceError, format_parameter
from ..data.frames import ColumnSchema, as_names
from ..data.sequences import Sequences
from ..data.vocabulary import Vocabulary
from ..emissions.recipe import Recipe
from ..emissions.scores import LogScores
from ..models.continuous import ContinuousChain
from ..models.continuous_hmm import ContinuousHMM
from ..models.hmm import HMM
from ..models.labels import build_state_mask, find_label_names
from ..models.parameter_tables import label_state_array
from ..models.summary import Summary, SummaryMixin
from ..transitions.visits import get_times
from .constraints import ParameterConstraints
from .criteria import CriteriaMixin
from .dataset import InMemoryDataset
from .em import EMRun
from .formulas import add_effects, fit_designs, prepare_dataset
from .intervals import Interval, Intervals
from .loop import TrainingLoop
from .monitor import TrainingMonitor
from .objective import Objective
from .priors import JointPrior
from .result import Fit
from .separation import describe_covariate_problems
from .template import TopologyLike, build_template_model, resolve_state_names
from .timing import allow_stays, convert_to_continuous

_MAX_STATE_COUNT = 64
_LOOP = TrainingLoop(iterations=1000, tolerance=1e-12, accelerated=True)


@dataclass(frozen=True, eq=False, repr=False)
class PanelFit(CriteriaMixin, SummaryMixin):
    """A `ContinuousChain` that was fitted to visits. It prints as its `summary`.

    Attributes:
        model: The chain. Its `start` has the frequencies of the first states.
        log_likelihood: Conditional on each sequence's first state.
        n_observations: The number of intervals between visits.
        hidden_fit: The same fit, as a hidden model whose labels are the visits' states.
    """

    model: ContinuousChain
    log_likelihood: float
    n_observations: float
    hidden_fit: Fit

    @property
    def converged(self) -> bool:
        """Whether training reached its tolerance."""
        return self.hidden_fit.converged

    @cached_property
    def n_parameters(self) -> int:
        """The number of rates and slopes."""
        return self.hidden_fit.n_parameters

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Warnings: no convergence, and slopes that the data does not bound."""
        fit = self.hidden_fit
        notes = []
        if not fit.converged:
            notes.append(f"not converged after {len(fit.history) - 1} iteration(s)")
        if fit.model.designs:
            notes += describe_covariate_problems(fit.objective, fit.model)
        return tuple(notes)

    def intervals(self, level: float = 0.95) -> Intervals:
        """Compute Wald confidence intervals on the log scale, from the observed information.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            "rates", of shape (N, N) with a diagonal of 0, at the mean covariates. With K design
            columns after the intercept, also "hazard_ratios", of shape (N, N, K).
        """
        intervals = self.hidden_fit.intervals(level)
        by_name = {
            name.removeprefix("transition_"): each
            for name, each in intervals.items()
            if name != "start"
        }
        axes = {**intervals._axes, "rates": label_state_array("rates", self.model.states, 2)}
        return replace(intervals, by_name=by_name, _axes=axes)

    def compute_interval(
        self,
        function: Callable[[ContinuousChain], ArrayLike],
        level: float = 0.95,
        domain: Domain = REAL,
    ) -> Interval:
        """As `Fit.compute_interval`, for a `function` of the chain with a constant start."""
        return self.hidden_fit.compute_interval(
            lambda model: function(_get_chain(model, self.model.start)), level, domain
        )

    def summary(self) -> Summary:
        """Return the model's tables with the criteria, for a terminal or a notebook."""
        summary = self.model.summary()
        notes = [f"Note: {each}" for each in self.notes]
        return replace(
            summary,
            lines=[*summary.lines, *self._format_criteria(), *notes],
            _source=self.hidden_fit.objective.data.source,
        )


def fit_panel(
    data: Sequences,
    *,
    topology: TopologyLike | None = None,
    exact_states: Hashable | Iterable[Hashable] = (),
    transition_formula: str | None = None,
    states: Iterable[Hashable] | None = None,
) -> PanelFit:
    """Estimate a `ContinuousChain` by maximum likelihood, from the states seen at visits.

    Any number of jumps may lie between two visits. If every jump was recorded, use `fit_jumps`.

    Args:
        data: `Sequences` with `times`. Each value is a state's name, a set of possible states, or
            None or NaN if the state is unknown.
        topology: The jumps that are allowed: a mask of shape (N, N), a `Topology` or its name. By
            default, a state that is ever seen to be left can jump to any other.
        exact_states: The absorbing states, such as death, whose rows are at the moment of entry.
        transition_formula: The covariates of the log rates. Those of an interval's first row apply.
        states: The state names, in order. The default is the values of `data`, sorted or in the
            order of an ordered categorical.

    Returns:
        The fit, which is conditional on each sequence's first state.

    Raises:
        ValueError: If `data` has no times, or a change of state that `topology` does not allow.
    """
    if not isinstance(data, Sequences):
        raise ValueError(
            "data must be Sequences with times: use Sequences.from_frame(..., time=...)"
        )
    get_times(data)
    formulas = {} if transition_formula is None else {"transitions": transition_formula}
    prepared = prepare_dataset(data, None, ColumnSchema(), formulas.values())
    sequences = prepared.load_into_memory().sequences
    if sequences.values.size > len(sequences.values):
        raise ValueError(f"data must have one column of states, but has shape {sequences.shape}")
    sequences = sequences._replace_fields(labels=sequences.values.ravel())
    states = data.source.sort_by_levels(find_label_names(sequences)) if states is None else states
    if isinstance(states, list | tuple) and not states:
        raise ValueError("every state in the data is missing")
    names = resolve_state_names(states, sequences)
    if len(names) > _MAX_STATE_COUNT:
        raise ValueError(f"there are {len(names):,} states, but the limit is {_MAX_STATE_COUNT}")
    mask = build_state_mask(sequences, Vocabulary(names))
    assert mask is not None
    counts = _count_changes(sequences, mask.states, len(names))
    exact_states = as_names(exact_states)
    if mask.states.min() < 0:  # Masks, because an unlabelled step would not be in an exact state.
        sequences = sequences._replace_fields(labels=mask.to_dense() > 0)
    log_scores = np.zeros((len(mask.states), len(names)), np.int8)
    dataset = InMemoryDataset(sequences.with_values(log_scores))

    if topology is None:
        is_unseen = counts.sum(axis=1) + counts.sum(axis=0) == 0
        is_left = (counts * ~np.eye(len(names), dtype=bool)).any(axis=1) | is_unseen
        step_topology = allow_stays(np.outer(is_left, np.ones(len(names))))
    else:
        step_topology = allow_stays(topology)
    template = build_template_model(
        dataset.sequences, names, Recipe(LogScores), topology=step_topology
    )
    template = convert_to_continuous(template, dataset.sequences, topology, exact_states)
    uniform_model = template.changed(start=np.full(len(names), 1 / len(names)))
    model = add_effects(uniform_model, fit_designs(formulas, dataset, None))
    constraints = ParameterConstraints(model, "start")
    objective = Objective(dataset, constraints, JointPrior(constraints))
    rates = _estimate_crude_rates(model, counts)
    try:
        initial = constraints.apply_values(model, {"transitions": rates})
        create_run = partial(EMRun.from_model, objective, initial)
        with np.errstate(under="ignore"):
            return _LOOP.run_interruptibly(
                create_run, partial(_build_result, data.schema), TrainingMonitor()
            )
    except ImpossibleSequenceError as error:
        raise ValueError(_describe_impossible_step(data, error)) from None


def _count_changes(data: Sequences, states: Array, state_count: int) -> Floats:
    """The counts of the pairs of consecutive known states."""
    steps = np.flatnonzero(states >= 0)
    is_pair = np.diff(np.searchsorted(data.last_indices, steps)) == 0
    pairs = (states[steps[:-1]] * state_count + states[steps[1:]])[is_pair]
    return np.bincount(pairs, minlength=state_count**2).reshape(state_count, -1).astype(np.float64)


def _estimate_crude_rates(template: HMM, counts: Floats) -> Floats:
    """The rates if each interval had the mean length, and at most one jump."""
    rates = template.table.weights
    frequencies = (counts + 1) / (counts + 1).sum(axis=1, keepdims=True)
    return np.asarray(frequencies * rates.sum(axis=1, keepdims=True) * (rates > 0))


def _describe_impossible_step(data: Sequences, error: ImpossibleSequenceError) -> str:
    step = int(data.offsets[error.sequence]) + error.step
    previous, current = map(repr, data.values[step - 1 : step + 1].ravel().tolist())
    topology, exact_states = map(format_parameter, ["topology", "exact_states"])
    return (
        f"the state at {data.format_step(step)} changes from {previous} to {current}, "
        f"but {topology} and {exact_states} allow no path between them"
    )


def _get_chain(model: HMM, start: Floats) -> ContinuousChain:
    assert isinstance(model, ContinuousHMM)
    return model.chain.changed(start=start)


def _build_result(schema: ColumnSchema, run: EMRun, converged: bool) -> PanelFit:
    fit, starts = Fit.from_run(run, converged), run.current.statistics.transitions.starts
    data = run.objective.data.get_representative_sample()
    log_likelihood = fit.log_likelihood + len(data) * np.log(len(starts))
    chain = _get_chain(fit.model, starts / starts.sum()).with_schema(schema)
    return PanelFit(chain, float(log_likelihood), data.shape[0] - len(data), fit)
