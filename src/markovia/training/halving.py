"""Successive halving: many EM runs start, and only the best continue."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.errors import ImpossibleSequenceError
from ..core.threads import disable_threading, get_threads, reduce_tasks
from ..models.hmm import HMM
from .em import EMRun
from .monitor import TrainingMonitor
from .objective import Objective

type ModelFactory = Callable[[], HMM]

ITERATIONS_BY_ROUND = (3, 7, 15, 39)  #: Cumulative. A third of the runs advance to the next round.
MAX_COLLAPSED_FRACTION = 0.25
_COLLAPSE_CHECK_ITERATIONS = 100
_SEARCH_TOLERANCE = 1e-7
_MIN_IMPROVEMENT = 0.01
_REACH_MARGIN = 10.0  # Nats. A run this close may be on a plateau below a better optimum.
_RUNS_PER_THREAD = 6  # Between progress reports.


class HalvingResult(NamedTuple):
    runs: list[EMRun]  #: Those that remain, best first.
    collapsed_fraction: float  #: Of all that started.


@dataclass
class RunPool:
    """Advances independent runs, on any number of threads, and reports the best.

    Attributes:
        objective: That of all the data.
        is_parallel: Whether runs are the tasks of the thread pool. It does not affect results.
    """

    objective: Objective
    monitor: TrainingMonitor
    is_parallel: bool
    best_run: EMRun | None = None
    iteration_count: int = 0
    planned_iteration_count: int = 0

    def start_runs(self, objective: Objective, factories: Sequence[ModelFactory]) -> list[EMRun]:
        """Run the first round from each factory's model, unless that gives probability 0."""

        def start_run(_: object, create_model: ModelFactory) -> EMRun | None:
            with suppress(ImpossibleSequenceError):
                return EMRun.from_model(objective, create_model())
            return None

        self.planned_iteration_count += 12 * len(factories)
        runs: list[EMRun] = []
        for group in self._split_groups(factories):
            started = list(filter(None, _run_tasks(start_run, [[each] for each in group])))
            self.advance_runs(started, ITERATIONS_BY_ROUND[0])
            runs += started
        return runs

    def advance_runs(self, runs: Sequence[EMRun], total: int, target: float = -math.inf) -> None:
        """Continue each run to `total` iterations, unless it converges or cannot reach `target`."""

        def advance_run(_: object, run: EMRun) -> None:
            if not (run.has_converged(_SEARCH_TOLERANCE) or _is_out_of_reach(run, target)):
                run.run_squarem_step()

        for group in self._split_groups(runs):
            tasks = [[run] * (total + 1 - len(run.history)) for run in group]
            _run_tasks(advance_run, list(filter(None, tasks)))
            for run, task in zip(group, tasks, strict=True):
                self._report_progress(run, len(task))

    def _split_groups[T](self, items: Sequence[T]) -> list[tuple[T, ...]]:
        size = _RUNS_PER_THREAD * get_threads() if self.is_parallel and get_threads() > 1 else 1
        return list(itertools.batched(items, size, strict=False))

    def _report_progress(self, run: EMRun, iteration_count: int) -> None:
        self.iteration_count += iteration_count
        best_run = self.best_run or run
        if run.objective is best_run.objective:
            is_best = run.current.value > best_run.current.value or best_run.has_collapsed
            is_best = is_best and is_better(run, best_run, 0.0)
        else:  # Values on different data are not comparable, so prefer a run on all the data.
            is_best = run.objective is self.objective
        self.best_run = best_run = run if is_best else best_run
        total = self.planned_iteration_count
        self.monitor.report_progress("searching", min(self.iteration_count, total), total, best_run)

    def run_halving(self, all_runs: list[EMRun], incumbent: EMRun | None = None) -> HalvingResult:
        """Continue the result of `start_runs`, and drop the worst in rounds.

        Args:
            incumbent: An earlier run on the same objective, which these must improve on.
        """
        quota, runs = len(all_runs), all_runs
        for total in ITERATIONS_BY_ROUND[1:] if all_runs else ():
            quota, runs, pending = math.ceil(quota / 3), [], rank_runs(all_runs)
            leader = max(pending[0], incumbent or pending[0], key=get_ranking_key)
            # A leader that has not converged may yet collapse.
            has_converged = leader is incumbent or leader.has_converged(_SEARCH_TOLERANCE)
            target = (
                leader.current.value if has_converged and not leader.has_collapsed else -math.inf
            )
            # The runs that improve fastest are often about to collapse, so those use no quota.
            while count := quota - sum(not run.has_collapsed for run in runs):
                group = [run for run in pending[:count] if not run.has_collapsed]
                if not (group := group or pending[: not runs]):
                    break
                self.advance_runs(group, total, target)
                runs, pending = runs + group, pending[len(group) :]
        collapsed_runs = [run for run in all_runs if run.has_collapsed]
        collapsed_fraction = len(collapsed_runs) / max(len(all_runs), 1)
        if collapsed_fraction >= MAX_COLLAPSED_FRACTION:
            self.advance_runs(runs, ITERATIONS_BY_ROUND[-1] + _COLLAPSE_CHECK_ITERATIONS)
            # A run that ends below the 0.8 quantile of the initial values has stalled.
            min_value = np.quantile([run.history[0] for run in all_runs], 0.8)
            runs = [run for run in runs if run.current.value >= min_value] + collapsed_runs
        return HalvingResult(rank_runs(runs), collapsed_fraction)


def _run_tasks[R, T](reducer: Callable[[object, T], R], tasks: list[list[T]]) -> list[R]:
    """`reduce_tasks`. If the tasks occupy every thread, a pass within one uses no other."""
    if len(tasks) < 2 * get_threads():
        return reduce_tasks(reducer, tasks)
    return reduce_tasks(disable_threading()(reducer), tasks)


def _is_out_of_reach(run: EMRun, target: float) -> bool:
    """Whether `run` would end well below `target`, even if its recent gains did not shrink."""
    history = run.history
    if len(history) <= ITERATIONS_BY_ROUND[0]:
        return False
    gain = max(history[-1] - history[-2], history[-2] - history[-3])
    return (
        history[-1] + gain * (ITERATIONS_BY_ROUND[-1] + 1 - len(history)) < target - _REACH_MARGIN
    )


def get_ranking_key(run: EMRun) -> tuple[bool, float]:
    return not run.has_collapsed, run.current.value


def is_better(run: EMRun, other: EMRun, margin: float = _MIN_IMPROVEMENT) -> bool:
    is_valid, value = get_ranking_key(run)
    return (is_valid, value - margin) > get_ranking_key(other)


def rank_runs(runs: Sequence[EMRun]) -> list[EMRun]:
    """Sort best first. Of runs with nearly equal values, only the earliest is kept."""
    distinct: list[EMRun] = []
    for run in runs:
        if all(abs(run.current.value - other.current.value) > 1e-3 for other in distinct):
            distinct.append(run)
    return sorted(distinct, key=get_ranking_key, reverse=True)
