"""The search for the best local optimum: restarts, split-merge moves, and a check on all data."""

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ..backends import tuning
from ..core.errors import ImpossibleSequenceError
from ..models.hmm import HMM
from ..models.trellis import get_emission_expansion
from ..transitions.durations import DurationTransitions
from .candidates import compute_bics
from .dataset import Dataset
from .em import EMRun
from .halving import (
    ITERATIONS_BY_ROUND,
    MAX_COLLAPSED_FRACTION,
    ModelFactory,
    RunPool,
    get_ranking_key,
    is_better,
    rank_runs,
)
from .initialization import Initializer
from .monitor import TrainingMonitor
from .objective import Objective
from .split_merge import MoveProposer
from .subsampling import Subsampler, count_min_window_steps

# The search plans its effort from estimated costs, never from the clock, so fits are reproducible.
# These constants determine results. They are independent of `backends.tuning`, even where a value
# is the same, so that tuning a kernel cannot change a fit.
_ITERATION_OVERHEAD_NS = 150_000
_SUBSAMPLE_ITERATION_NS = 250_000, 1_000_000  # The range.
_MIN_GPU_ITERATION_NS = 10_000_000  # On a smaller subsample, the CPU is faster than a GPU.
_SPARSE_EDGE_FRACTION = 1 / 8
_RESTART_BUDGET_NS = 4_000_000_000
_MAX_BATCH_COUNT = 6
_WAVE_SIZE = 6  # One restart of each kind.
_AGREEMENT_COUNT = 5
_AGREEMENT_TOLERANCE = 0.1
_REDUNDANCY_MARGIN = 10.0  # Nats, after one iteration.
_REDUNDANT_RETRY_COUNT = 2
_BIC_MARGIN = 20.0
_ROUND_MARGIN = 20.0  # Nats on all the data. A smaller gain may come from further iterations alone.
_FULL_DATA_ITERATIONS = 2
_FINALIST_COUNT = 3
_FINALIST_MARGIN = 50.0  # Nats on the subsample: more than its sampling error could reverse.
_TEMPLATE_WEIGHT = 1e-4
_MAX_UNSPLIT_LENGTH = 32  # A subsample has such sequences whole, and so estimates their start.


def search_candidates(
    objectives: Sequence[Objective],
    restarts: int | None,
    rng: np.random.Generator,
    monitor: TrainingMonitor,
    geometric_model: HMM | None = None,
) -> EMRun:
    """Search each objective, and return the run with the best BIC that has not collapsed.

    A later objective gets a full search only if a brief one comes close to the best BIC so far.
    For objectives with explicit durations, `geometric_model` is the fit without them.
    """
    if objectives[
        0
    ].prior.is_sparse:  # EM never leaves a zero, so none may arise from a poor start.
        relaxed = [each.remove_sparsity() for each in objectives]
        run = search_candidates(relaxed, restarts, rng, monitor, geometric_model)
        return EMRun.from_model(objectives[relaxed.index(run.objective)], run.current.model)
    search = MultiStartSearch(objectives[0], restarts, rng, monitor, geometric_model)
    best_run = last_run = search.find_best_run()
    for objective in objectives[1:]:
        search = MultiStartSearch(objective, restarts, rng, monitor, geometric_model)
        last_run = search.run_brief_search(last_run.current.model)
        if last_run.has_collapsed or _compare_bics(last_run, best_run) < _BIC_MARGIN:
            last_run = search.find_best_run()
            best_run = last_run if _compare_bics(last_run, best_run) < 0 else best_run
    return best_run


def _compare_bics(run: EMRun, other: EMRun) -> float:
    """The BIC of `run` minus that of `other`, with a collapse as infinitely worse."""
    if run.has_collapsed != other.has_collapsed:
        return math.inf if run.has_collapsed else -math.inf
    bics = compute_bics([run.objective, other.objective], [run.current.model, other.current.model])
    return bics[0] - bics[1]


def transfer_model(model: HMM, objective: Objective, keep_start: bool = False) -> HMM:
    """Blend `model` with the template, because it may give other data probability 0.

    The start is the template's unless `keep_start` is set, since windows begin within sequences.
    """
    constraints, values = objective.constraints, model.parameters
    template = constraints.template.parameters
    for name, domain in constraints.domains.items():
        if domain.is_closed:
            scaled = (1 - _TEMPLATE_WEIGHT) * values[name] * (template[name] > 0)
            values[name] = scaled + _TEMPLATE_WEIGHT * template[name]
    values |= {} if keep_start else {"start": template["start"]}
    return constraints.apply_values(constraints.template, values)


def restore_full_data(run: EMRun, objectives: Iterable[Objective]) -> EMRun:
    """`run` on its own one of `objectives`, if a callback stopped the search on a subsample."""
    objective = next(each for each in objectives if each.constraints is run.objective.constraints)
    if run.objective.data is objective.data:
        return EMRun(objective, run.current, run.history)
    return EMRun.from_model(objective, transfer_model(run.current.model, objective))


def _estimate_step_cost(template: HMM, data: Dataset) -> float:
    """The work of one step of the forward recursion, in the unit of `Density.cost`."""
    table, component = template.table, template.transition_model
    cost = template.emission.density.cost
    if expansion := get_emission_expansion(template.emission):
        return len(expansion.pattern[0]) + cost * len(expansion.states) / template.n_states
    if isinstance(component, DurationTransitions):
        sizes = component.estimate_sizes(data.get_representative_sample())
        return len(component.create_expansion(sizes).pattern[0]) + cost
    if component.has_rates:
        return 3 * table.state_count**3 + cost
    is_sparse = table.edge_count < _SPARSE_EDGE_FRACTION * table.state_count**2
    return table.estimate_step_cost(skip_zeros=is_sparse) + cost


class MultiStartSearch:
    """Selects the EM run of one objective that the training loop converges."""

    def __init__(
        self,
        objective: Objective,
        restarts: int | None,
        rng: np.random.Generator,
        monitor: TrainingMonitor,
        geometric_model: HMM | None = None,
    ) -> None:
        self.objective, self.rng, self.geometric_model = objective, rng, geometric_model
        template = objective.constraints.template
        state_count = template.n_states
        entry_count = sum(values.size for values in template.parameters.values())
        step_ns = 3 * _estimate_step_cost(template, objective.data)
        min_step_count = max(
            1000 * state_count, min(20 * entry_count, 1e6), 8 * count_min_window_steps(template)
        )
        # Larger data may hold rarer states, and its own passes dwarf those of the subsample.
        subsample_ns = np.clip(step_ns * objective.data.step_count / 8, *_SUBSAMPLE_ITERATION_NS)
        step_count = int(max(subsample_ns / step_ns, min_step_count))
        self.subsampler = Subsampler(template, step_count)
        self.subsample = self.subsampler.split_long_sequences(
            self.subsampler.draw_subsample(objective.data)
        )

        iteration_ns = _ITERATION_OVERHEAD_NS + step_ns * self.subsample.step_count
        if iteration_ns > _MIN_GPU_ITERATION_NS:
            self.subsample = self.subsample.with_device(objective.data.device)
        is_unimodal = state_count == 1 and not template.emission.has_iterative_update
        max_restarts = 1 if is_unimodal else min(6 + 6 * state_count, 48)
        affordable_restarts = int(_RESTART_BUDGET_NS / iteration_ns / 50)
        self.restart_count = restarts or min(max_restarts, max(affordable_restarts, _WAVE_SIZE))
        self.max_batch_count = 1 if restarts or is_unimodal else _MAX_BATCH_COUNT
        self.max_move_rounds = 0 if restarts == 1 or state_count == 1 else 2 * state_count
        if geometric_model and affordable_restarts < _WAVE_SIZE:  # Its search must suffice.
            self.restart_count, self.max_batch_count, self.max_move_rounds = 0, 1, 0
        self.has_fixed_count = restarts is not None
        is_parallel = iteration_ns > tuning.MIN_PARALLEL_RUN_NS and self.subsample.device is None
        self.pool = RunPool(objective, monitor, is_parallel)
        is_full_data = self.subsample is objective.data
        self.initializer = Initializer(
            objective if is_full_data else replace(objective, data=self.subsample), rng
        )
        self.brief_runs: list[EMRun] = []

    def run_brief_search(self, related_model: HMM) -> EMRun:
        """The best run from one wave of restarts, and from a fit with other emission options.

        `find_best_run` then continues this search, with half as many restarts as it would have.
        """
        self.restart_count = min(self.restart_count, max(self.restart_count // 2, 1))
        factories = self._list_factories(0)[:_WAVE_SIZE]
        if factories:
            factories.append(partial(self.initializer.spawn_child().convert_model, related_model))
        self.brief_runs = self._start_runs(factories + self._list_geometric_factories())
        runs = self.pool.run_halving(self.brief_runs).runs
        return runs[0] if runs[0].objective is self.objective else self._select_on_full_data(runs)

    def find_best_run(self) -> EMRun:
        """Search the subsample, and return the best run on all the data."""
        runs, is_confirmed = self._run_restarts()
        retry_count = 0 if is_confirmed else min(self.initializer.state_count // 4, 3)
        runs = self._run_moves(runs, self.initializer, retry_count)
        if runs[0].objective is self.objective:
            return self._restart_from_other_state(runs[0])
        best_run = self._select_on_full_data(runs)
        if self.subsample.step_count != self.objective.data.step_count:
            best_run = self._run_moves_on_poorly_explained(best_run)
        return best_run

    def _list_factories(self, batch: int) -> list[ModelFactory]:
        indices = range(batch * self.restart_count, (batch + 1) * self.restart_count)
        return [partial(self.initializer.spawn_child().create_initial_model, i) for i in indices]

    def _list_geometric_factories(self) -> list[ModelFactory]:
        model = self.geometric_model
        return [partial(self.initializer.spawn_child().add_durations, model)] if model else []

    def _start_runs(self, factories: Sequence[ModelFactory]) -> list[EMRun]:
        objective = self.initializer.objective
        if not (runs := self.pool.start_runs(objective, factories)) and not self.pool.best_run:
            # Raise the error, with its location in the full data if it occurs there.
            self.objective.run_e_step(self.objective.constraints.template)
            objective.run_e_step(factories[-1]())
        return runs

    def _run_restarts(self) -> tuple[list[EMRun], bool]:
        """Run a batch of restarts, and further batches while collapses displace the good runs.

        Returns:
            The best runs, and whether so many reached one optimum that it needs no further test.
        """
        runs: list[EMRun] = []
        for batch in range(self.max_batch_count):
            started = [] if batch else self.brief_runs
            factories = self._list_factories(batch)[_WAVE_SIZE if started else 0 :]
            if not (batch or started):
                factories = self._list_geometric_factories() + factories
            for wave in itertools.batched(factories, _WAVE_SIZE, strict=False):
                if _is_confirmed(started) and not self.has_fixed_count:
                    break
                started = started + self._start_runs(wave)
            new_runs, collapsed_fraction = self.pool.run_halving(started)
            is_confirmed = _is_confirmed(started)
            runs += new_runs
            if collapsed_fraction < MAX_COLLAPSED_FRACTION:
                break
        return rank_runs(runs), is_confirmed

    def _run_moves(
        self, runs: list[EMRun], initializer: Initializer, retry_count: int | None
    ) -> list[EMRun]:
        """Try split-merge moves from the best run, until a round and its retries all fail.

        A `retry_count` of None retries only where a move loses so little that a state is redundant.
        """
        failure_count, proposer = 0, None
        for _ in range(self.max_move_rounds):
            best_run = runs[0]
            proposer = proposer or MoveProposer(initializer, best_run.current.model)
            started = self.pool.start_runs(initializer.objective, proposer.list_proposals())
            runs = rank_runs(runs + self.pool.run_halving(started, best_run).runs)
            if (limit := retry_count) is None:
                min_value = best_run.current.value - _REDUNDANCY_MARGIN
                limit = _REDUNDANT_RETRY_COUNT * any(run.history[1] > min_value for run in started)
            if is_better(runs[0], best_run):
                failure_count, proposer = 0, None
            elif (failure_count := failure_count + 1) > limit:
                break
        return runs

    def _run_moves_on_poorly_explained(self, best_run: EMRun) -> EMRun:
        """Repeat the moves with the steps of all the data that the best run explains worst."""
        for _ in range(self.max_move_rounds):
            model = self._transfer_to_full_data(best_run)
            data = self.subsampler.add_poorly_explained(self.subsample, self.objective.data, model)
            baseline = EMRun.from_model(replace(self.objective, data=data), model)
            occupancy = baseline.current.compute_occupancy()
            self.pool.advance_runs([baseline], ITERATIONS_BY_ROUND[-1])
            runs = self._run_moves([baseline], Initializer(baseline.objective, self.rng), None)
            runs = [run for run in runs if is_better(run, baseline)]
            # EM alone may have moved a redundant state to the added steps.
            if not np.allclose(baseline.current.compute_occupancy(), occupancy, rtol=0.2, atol=0):
                runs.append(baseline)
            if not runs:
                break
            candidate = self._select_on_full_data(runs)
            if not is_better(candidate, best_run, 1.0):
                break
            is_significant = is_better(candidate, best_run, _ROUND_MARGIN)
            best_run = candidate
            if not is_significant:
                break
        return best_run

    def _transfer_to_full_data(self, run: EMRun) -> HMM:
        """The model of `run`, as a starting point on all the data."""
        longest = int(self.objective.data.get_representative_sample().lengths.max())
        return transfer_model(run.current.model, self.objective, longest <= _MAX_UNSPLIT_LENGTH)

    def _select_on_full_data(self, runs: Sequence[EMRun]) -> EMRun:
        """The best on all the data, of the ranked `runs` that are close to the first."""
        min_value = runs[0].current.value - _FINALIST_MARGIN
        finalists = [run for run in runs[:_FINALIST_COUNT] if run.current.value >= min_value]
        full_runs = [
            EMRun.from_model(self.objective, self._transfer_to_full_data(run)) for run in finalists
        ]
        self.pool.advance_runs(full_runs, _FULL_DATA_ITERATIONS)
        return rank_runs(full_runs)[0]

    def _restart_from_other_state(self, run: EMRun) -> EMRun:
        """Restart from the template's start, if its posterior favors another first state.

        With one sequence and no prior the optimal start is one state, which EM cannot change later.
        """
        objective, constraints, model = run.objective, run.objective.constraints, run.current.model
        is_constrained = constraints.stationary or "start" in constraints.fixed
        has_prior = "start" in objective.prior.terms
        if is_constrained or has_prior or len(self.subsample.sequences) > 1:
            return run
        with suppress(ImpossibleSequenceError):
            reset_model = constraints.apply_values(model, {"start": constraints.template.start})
            restarted = EMRun.from_model(objective, reset_model)
            if restarted.current.statistics.transitions.starts.argmax() != model.start.argmax():
                self.pool.advance_runs([restarted], ITERATIONS_BY_ROUND[-1])
                return max(run, restarted, key=get_ranking_key)
        return run


def _is_confirmed(runs: Sequence[EMRun]) -> bool:
    """Whether so many of `runs` agree with the best that more restarts would only repeat it."""
    max_value = max((run.current.value for run in runs), default=0.0)
    best_runs = [run for run in runs if run.current.value > max_value - _AGREEMENT_TOLERANCE]
    return len(best_runs) >= _AGREEMENT_COUNT and not any(run.has_collapsed for run in best_runs)
