"""The search for the best bound: the ordinary search, and reductions that empty a state."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from ...backends.statistics import SufficientStatistics
from ...core.arrays import Array, Floats
from ...core.errors import ImpossibleSequenceError
from ...models.hmm import HMM
from ..dataset import InMemoryDataset
from ..em import EMRun
from ..halving import ITERATIONS_BY_ROUND, ModelFactory, get_ranking_key, is_better
from ..initialization import Initializer
from ..monitor import TrainingMonitor
from ..objective import Objective
from ..search import MultiStartSearch
from ..split_merge import MoveProposer
from ..state_order import are_states_exchangeable, compute_state_order

_MIN_ACTIVE_OCCUPANCY = 0.5  # Steps. A state with less is empty.
_BRIEF_RESTART_COUNT = 6
_TRIAL_ITERATIONS = 3
_EMPTIED_PROBABILITY = 1e-30


def find_active_states(occupancy: Floats) -> Array:
    """Whether each state has data."""
    return occupancy >= min(_MIN_ACTIVE_OCCUPANCY, float(occupancy.max()))


def search_posteriors(
    objective: Objective, restarts: int | None, rng: np.random.Generator, monitor: TrainingMonitor
) -> EMRun:
    """The best run, with no state that it is better without, and with its states in order."""
    runs = []
    for count in [restarts] if restarts else [_BRIEF_RESTART_COUNT, None]:
        search = MultiStartSearch(objective, count, rng, monitor)
        runs.append(_empty_states(search.find_best_run(), search))
        if not find_active_states(runs[-1].current.compute_occupancy()).all():
            break  # The split-merge stage had a spare state, and did not use it.
    run = max(runs, key=get_ranking_key)
    if not are_states_exchangeable(objective):
        return EMRun(objective, run.current, [run.current.value])
    model, is_active = run.current.model, find_active_states(run.current.compute_occupancy())
    active = np.flatnonzero(is_active)
    order = compute_state_order(model.emission.select_states(active))
    order = np.append(active[order], np.flatnonzero(~is_active))
    counts = {
        name: values[order] if len(values) == len(order) else values
        for name, values in (model.posterior_counts or {}).items()
    }
    model = model.reordered(order, model.states)._replace_fields(posterior_counts=counts)
    return EMRun.from_model(objective, model)


def _empty_states(run: EMRun, search: MultiStartSearch) -> EMRun:
    """Empty one state at a time, while that raises the bound.

    Iterations alone seldom do so: two states that divide one cluster are a local optimum.
    """
    pool = search.pool
    while True:
        pool.advance_runs([run], len(run.history) + ITERATIONS_BY_ROUND[1])
        trials = []
        for create_model in _list_reductions(run, search.initializer):
            with suppress(ImpossibleSequenceError):
                trials.append(EMRun.from_model(run.objective, create_model()))
                pool.advance_runs(trials[-1:], _TRIAL_ITERATIONS)
                if is_better(trials[-1], run):
                    break
        if not trials:
            return run
        trial = max(trials, key=get_ranking_key)
        pool.advance_runs([trial], ITERATIONS_BY_ROUND[-1], run.current.value)
        if not is_better(trial, run):
            return run
        run = trial


def _list_reductions(run: EMRun, initializer: Initializer) -> Iterator[ModelFactory]:
    """Removals, the rarest state first. Then merges of states with similar emissions or rows."""
    objective, model, occupancy = run.objective, run.current.model, run.current.compute_occupancy()
    is_active = find_active_states(occupancy)
    states = np.argsort(occupancy)[np.count_nonzero(~is_active) :]
    if len(states) < 2:
        return
    yield from (partial(_remove_state, objective, model, state) for state in states)
    by_emission = MoveProposer(initializer, model).merges
    by_emission = by_emission[is_active[by_emission].all(axis=1)]
    roots, pairs = np.sqrt(model.table.matrix[states]), np.triu_indices(len(states), 1)
    by_row = states[np.transpose(pairs)[np.argsort(-(roots @ roots.T)[pairs], kind="stable")]]
    for ranking in by_emission, by_row:
        yield from (
            partial(_merge_states, objective, model, *x) for x in ranking[: len(states) // 2]
        )


def _merge_states(objective: Objective, model: HMM, source: int, target: int) -> HMM:
    """The posterior from the Viterbi paths, with `target` in place of `source`."""
    statistics = objective.data.map_reduce(_count_merged_paths, model, source, target)
    counts = statistics.transitions  # The merged paths may leave the topology.
    counts.starts, counts.edges = (
        counts.starts * (model.start > 0),
        counts.edges * (model.table.weights > 0),
    )
    return objective.run_m_step(model, statistics)


def _count_merged_paths(
    part: InMemoryDataset, model: HMM, source: int, target: int
) -> SufficientStatistics:
    path = part.find_viterbi_paths(model)[0]
    return part.count_path(model, np.where(path == source, target, path))


def _remove_state(objective: Objective, model: HMM, state: int) -> HMM:
    """The posterior from an E-step in which paths avoid `state` if they can."""
    values = model.parameters
    for name in "start", "transitions":
        values[name] = values[name].copy()
        values[name][..., state] *= _EMPTIED_PROBABILITY
    statistics = objective.run_e_step(model.replace_unchecked(values)).statistics
    return objective.run_m_step(model, statistics)
