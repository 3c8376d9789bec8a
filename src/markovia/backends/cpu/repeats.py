"""Repeating a small E-step with new parameters. Preparing its calls takes longer than they do.

A repeat makes the kernel calls of `run_pass`, on buffers that it overwrites. Where a block fails or
a boundary message mismatches, it returns None, and the caller then runs a whole pass.
"""

from functools import partial
from typing import cast

import numpy as np

from ...core.arrays import Array, Floats
from .. import tuning
from ..interface import FlatStatistics, LikelihoodSource
from ..statistics import SufficientStatistics, TransitionCounts
from ..table import TransitionTable
from .boundaries import WarmupEstimator
from .chunking import create_sequence_chunks, create_splitter
from .evaluators.base import KernelEvaluator, create_evaluator, get_evaluator
from .kernels.chunks import FIELD_COUNT
from .operations import EStepOperation, can_fuse
from .packed_table import PackedTable, get_packed_table
from .passes import create_pass
from .prepared import (
    BlockFailure,
    Parameters,
    PreparedPass,
    PreparedTasks,
    count_flat_statistics,
    prepare_propagation,
    split_statistics,
)
from .scheduler import RecursionPass


class _Repeat:
    """Packed parameters, and the calls that read them. One thread may use it at a time.

    It has no reference to the observations, whose cache holds it.
    """

    def __init__(self, table: TransitionTable, source: LikelihoodSource) -> None:
        self.table = PackedTable(TransitionTable(table.initial, table.weights.copy(), table.final))
        self.evaluator = cast(KernelEvaluator, create_evaluator(source.density))
        self.parameters = self.evaluator.get_scaled_parameters()[0]
        self.chunks = create_sequence_chunks(source.sequences, 1)
        self.splitter = create_splitter(self._create_pass(source), self.chunks)
        if self.splitter:
            self.table.share_transposed_matrices()
        self.trials: dict[int, PreparedTasks] = {}  # By span.
        self.passes: dict[int | None, PreparedPass | None] = {}  # By warmup length.

    def _create_pass(self, source: LikelihoodSource) -> RecursionPass:
        recursion = create_pass(self.table, source)
        recursion.is_fused = True
        return recursion

    def _run_trial(self, source: LikelihoodSource, parameters: Parameters, span: int) -> Floats:
        if span not in self.trials:
            assert self.splitter
            trial = self.splitter.probe.create_trial(self._create_pass(source), span)
            self.trials[span] = prepare_propagation(*trial)
        self.trials[span].run_calls(parameters)
        return self.trials[span].messages.computed

    def _prepare_pass(
        self, source: LikelihoodSource, operation: EStepOperation, warmup: int | None
    ) -> PreparedPass | None:
        recursion, chunks, estimator = self._create_pass(source), self.chunks, None
        if self.splitter:
            chunks, estimator, _ = self.splitter.split_sequences(
                recursion, warmup, extend_warmup=True
            )
        if len(chunks) == len(self.chunks):
            return PreparedPass(recursion, operation, chunks)
        if isinstance(estimator, WarmupEstimator):
            return PreparedPass(recursion, operation, chunks, estimator)
        return None

    def compute_statistics(
        self, source: LikelihoodSource, operation: EStepOperation, parameters: Parameters
    ) -> FlatStatistics | None:
        try:
            warmup = None
            if self.splitter:
                run_trial = partial(self._run_trial, source, parameters)
                warmup = self.splitter.probe.estimate_mixing_time(run_trial)
            if warmup not in self.passes:
                self.passes[warmup] = self._prepare_pass(source, operation, warmup)
            prepared = self.passes[warmup]
            return prepared.compute_statistics(parameters) if prepared else None
        except BlockFailure:
            return None


class RepeatedEStep:
    """Implements `FlatEStep` for models of the form of `table` and `source`, on any thread."""

    def __init__(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        operation: EStepOperation,
        idle_repeats: list[_Repeat],
    ) -> None:
        self.table, self.source, self.operation = table, source, operation
        self.evaluator = cast(KernelEvaluator, get_evaluator(source.density))
        self.idle_repeats = idle_repeats

    def _acquire_repeat(self) -> _Repeat:
        try:
            return self.idle_repeats.pop()
        except IndexError:
            return _Repeat(self.table, self.source)

    def run_own_model(self) -> SufficientStatistics | None:
        """The statistics of `table` and `source` themselves."""
        repeat, table = self._acquire_repeat(), self.table
        repeat.table.overwrite_weights(table.initial, table.weights, table.final)
        parameters = self.evaluator.get_scaled_parameters()[0]
        statistics = repeat.compute_statistics(self.source, self.operation, parameters)
        self.idle_repeats.append(repeat)
        return statistics and self.unpack_statistics(statistics)

    def compute_statistics(self, values: Floats) -> FlatStatistics | None:
        repeat, count = self._acquire_repeat(), self.table.state_count
        size = count * (count + 1)
        repeat.table.overwrite_weights(values[:count], values[count:size].reshape(count, count))
        repeat.evaluator.overwrite_parameters(values[size:])
        statistics = repeat.compute_statistics(self.source, self.operation, repeat.parameters)
        self.idle_repeats.append(repeat)
        return statistics

    def locate_statistics(self) -> SufficientStatistics:
        indices: Array = np.arange(count_flat_statistics(self.table.state_count, self.evaluator))
        return self.unpack_statistics(FlatStatistics(0.0, indices))

    def unpack_statistics(self, statistics: FlatStatistics) -> SufficientStatistics:
        log_likelihood, values = statistics
        endpoints, edges, sums = split_statistics(values, self.table.state_count, self.evaluator)
        counts = TransitionCounts(endpoints[0], endpoints[1], edges)
        return SufficientStatistics(log_likelihood, counts, self.evaluator.unpack_sums(sums))


def find_repeated_e_step(
    table: TransitionTable, source: LikelihoodSource, operation: EStepOperation
) -> RepeatedEStep | None:
    """None if the table has zeros, a stage is not a kernel, or the pass is long."""
    evaluator, weights = get_evaluator(source.density), operation.sequence_weights
    if not (
        isinstance(evaluator, KernelEvaluator)
        and type(table) is TransitionTable
        and not (table.pattern or table.start_logits or source.mask)
        and operation.emission_size is not None
        and table.edge_count == table.state_count**2
    ):
        return None
    cache, plan_inputs = source.observations.cache, (source.density.cost, operation.emission_size)
    key = evaluator.kernels, table.state_count, table.final is None, id(weights), plan_inputs
    if key not in cache:
        recursion, sequences = create_pass(get_packed_table(table), source), source.sequences
        size = count_flat_statistics(table.state_count, evaluator) + FIELD_COUNT * len(sequences)
        is_small = size <= tuning.MAX_REPEATED_SIZE
        is_short = len(sequences.values) * recursion.step_time_ns <= tuning.MAX_REPEATED_NS
        # The entry refers to the weights, so that their id stays unique.
        cache[key] = weights, [] if is_small and is_short and can_fuse(recursion) else None
    idle_repeats = cache[key][1]
    return None if idle_repeats is None else RepeatedEStep(table, source, operation, idle_repeats)
