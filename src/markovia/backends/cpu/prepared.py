"""The kernel calls of a pass, with their arguments and buffers, to be run many times."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from ...core.arrays import Floats, Integers
from ...core.threads import reduce_tasks
from ..interface import FlatStatistics
from .boundaries import WarmupEstimator
from .evaluators.base import KernelEvaluator
from .kernels.chunks import SEQUENCE_INDEX
from .kernels.workspace import Workspace
from .operations import PROPAGATE_MESSAGES, EStepOperation, Operation, TaskCall
from .passes import add_boundaries, list_directions
from .planning import Task
from .posteriors import CountAccumulator, count_statistics, sum_log_likelihoods
from .scheduler import RecursionPass

#: Those of a score kernel.
type Parameters = tuple[object, ...]


class BlockFailure(Exception):
    """A block has an invalid observation, or fails the underflow guard."""


class PreparedTasks:
    """The kernel calls of `operation` on `tasks`, each of which adds to its entry of `results`."""

    def __init__(
        self,
        recursion: RecursionPass,
        operation: Operation,
        tasks: list[Task],
        results: Sequence[object] = (),
    ) -> None:
        self.messages = recursion.forward_messages
        self.tasks = [
            [
                (operation.prepare_call(recursion, span, result)[1], len(span.blocks))
                for span in task
            ]
            for task, result in zip(tasks, results or [None] * len(tasks), strict=True)
        ]

    def run_calls(self, parameters: Parameters) -> None:
        reduce_tasks(partial(_run_call, parameters), self.tasks)


def _run_call(parameters: Parameters, _: object, call: tuple[TaskCall, int]) -> None:
    with Workspace.acquire_idle() as workspace:
        if call[0].run_kernel(parameters, workspace) < call[1]:
            raise BlockFailure


def prepare_propagation(recursion: RecursionPass, chunks: Integers) -> PreparedTasks:
    return PreparedTasks(recursion, PROPAGATE_MESSAGES, recursion.plan_tasks(chunks))


class PreparedPass:
    """An E-step on fixed chunks, which are whole sequences unless there is an `estimator`."""

    def __init__(
        self,
        recursion: RecursionPass,
        operation: EStepOperation,
        chunks: Integers,
        estimator: WarmupEstimator | None = None,
    ) -> None:
        self.table, self.evaluator = recursion.table, cast(KernelEvaluator, recursion.evaluator)
        self.warmups: list[PreparedTasks] = []
        if estimator:
            add_boundaries(recursion, chunks)
            for arguments in list_directions(recursion, chunks):
                rounds = estimator.list_rounds(*arguments)
                self.warmups += [prepare_propagation(arguments[0], each) for each in rounds]
        self.messages = recursion.forward_messages, recursion.backward_messages
        self.totals, weights = recursion.chunk_results[:, 0], operation.sequence_weights
        self.weights = None if weights is None else weights[chunks[:, SEQUENCE_INDEX]]

        size = count_statistics(self.table.unpacked, operation.emission_size or 0)
        tasks = recursion.plan_tasks(chunks, size)
        form = self.table.state_count, self.evaluator
        self.sums = np.zeros((len(tasks), count_flat_statistics(*form)))
        self.counts = [CountAccumulator(self.table) for _ in tasks]
        for counts, row in zip(self.counts, self.sums, strict=True):
            parts = split_statistics(row, *form)
            counts.endpoint_counts, counts.products, counts.emission_sums = parts
            counts.evaluator = self.evaluator
        self.tasks = PreparedTasks(recursion, operation, tasks, self.counts)

    def compute_statistics(self, parameters: Parameters) -> FlatStatistics | None:
        """None if the warmup was too short for a boundary."""
        table, total = self.table, self.counts[0]
        if self.warmups:
            self.messages[0].reset_assumed(table.initial_message, table.state_count)
            self.messages[1].reset_assumed(table.final_message, table.state_count)
        for warmup in self.warmups:
            warmup.run_calls(parameters)
            warmup.messages.assume_computed()
        self.sums.fill(0.0)
        self.tasks.run_calls(parameters)
        if self.warmups and any(each.has_mismatch() for each in self.messages):
            return None
        for counts in self.counts[1:]:
            total.add_task(counts)
        products = total.get_products()
        products *= table.unpacked.weights
        return FlatStatistics(sum_log_likelihoods(self.totals, self.weights), self.sums[0].copy())


def count_flat_statistics(state_count: int, evaluator: KernelEvaluator) -> int:
    return (2 + state_count) * state_count + math.prod(evaluator.kernels.sums_shape)


def split_statistics(
    values: Floats, state_count: int, evaluator: KernelEvaluator
) -> tuple[Floats, Floats, Floats]:
    """Views of the counts of first and last steps, those of edges, and the emission's sums."""
    size = (2 + state_count) * state_count
    counts = values[:size].reshape(-1, state_count)
    return counts[:2], counts[2:], values[size:].reshape(evaluator.kernels.sums_shape)
