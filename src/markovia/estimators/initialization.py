"""The run that an estimator converges: the best of its own starts, and of a shared search.

Scripts for hmmlearn loop over seeds. So the search does not depend on the seed, and its result is
cached: such a loop runs it once, and each seed then adds a start that may improve on it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial

import joblib
import numpy as np

from ..core.arrays import Floats, Integers, as_matrix
from ..models.hmm import HMM
from ..training.em import EMRun
from ..training.halving import ITERATIONS_BY_ROUND, RunPool, is_better, rank_runs
from ..training.initialization import Initializer
from ..training.loop import refine_model
from ..training.monitor import TrainingMonitor
from ..training.objective import Objective
from ..training.search import MultiStartSearch, transfer_model
from ..training.state_order import are_states_exchangeable

type Search = Callable[[Objective, int | None, np.random.Generator, TrainingMonitor], EMRun]

_START_VARIANT_COUNT = 48
_SEARCH_ITERATIONS = 100


@lru_cache(maxsize=32)
def _get_cache_entry(digest: str) -> list[HMM]:
    """A list that is empty until the search with this digest stores its model."""
    return []


def clear_search_cache() -> None:
    """Forget every search, so that the next fit can be timed in full."""
    _get_cache_entry.cache_clear()


def run_cached_search(search: Search, objective: Objective, assigned: Mapping[str, Floats]) -> HMM:
    """The best model of `search`, with its states ordered as in the `assigned` initial values."""
    objective = objective.remove_sparsity()
    data, constraints = objective.data.get_representative_sample(), objective.constraints
    template = constraints.template.parameters, constraints.template.emission.arguments
    options = search.__name__, constraints.fixed, objective.prior.list_arrays()
    entry = _get_cache_entry(joblib.hash((data.values, data.lengths, template, options)))
    if not entry:
        run = search(objective, None, np.random.default_rng(0), TrainingMonitor())
        entry.append(refine_model(objective, run.current.model, _SEARCH_ITERATIONS))
    model = entry[0]
    if assigned and are_states_exchangeable(objective):
        name = "transitions" if "transitions" in assigned else next(iter(assigned))
        ranks = np.argsort(_sort_states(name, assigned[name]))
        model = model.reordered(_sort_states(name, model.parameters[name])[ranks], model.states)
    return model


def _sort_states(name: str, values: Floats) -> Integers:
    """The states in order of their self-transition, or of their first entry of `values`."""
    return np.argsort(values.diagonal() if name == "transitions" else as_matrix(values)[:, 0])


def select_run(
    objective: Objective,
    start_objective: Objective,
    start_count: int | None,
    rng: np.random.Generator,
    searched: HMM | None,
) -> EMRun:
    """The best run of `objective`, with an empty history. Large data is raced on a subsample.

    Args:
        start_objective: The same, with the assigned values fixed, for the starts.
        start_count: The number of starts, the most reliable first. None is one of a random kind.
        searched: The result of `run_cached_search`, if there was a search.
    """
    relaxed = objective.remove_sparsity()
    data = MultiStartSearch(relaxed, 1, rng, TrainingMonitor()).subsample
    spawn_child = Initializer(replace(start_objective, data=data), rng).spawn_child
    indices = range(start_count) if start_count else [int(rng.integers(_START_VARIANT_COUNT))]
    factories = [partial(spawn_child().create_initial_model, index) for index in indices]
    pool = RunPool(relaxed, TrainingMonitor(), is_parallel=False)
    raced = replace(relaxed, data=data)
    runs = pool.start_runs(raced, factories)
    if not searched:
        runs = pool.run_halving(runs).runs or [EMRun.from_model(raced, factories[0]())]  # Raises.
    elif runs and is_better(runs[0], EMRun.from_model(raced, searched)):
        pool.advance_runs(runs, ITERATIONS_BY_ROUND[2])
    else:
        runs = []
    models = [run.current.model for run in runs[:1]]
    if data is not objective.data:
        models = [transfer_model(model, relaxed) for model in models]
    finalists = [EMRun.from_model(relaxed, model) for model in filter(None, [searched, *models])]
    current = rank_runs(finalists)[0].current
    return EMRun(objective, current, [current.value])
