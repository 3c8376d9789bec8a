"""The likelihood, Viterbi, smoothing and the E-step, as callbacks of a pass.

Each runs a range of blocks in one call to a task kernel, where the density has kernels and the
transitions are one matrix. `__call__` runs any other block, and any that the kernel refuses:
one that has an invalid observation, or fails the underflow guard.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...core.arrays import Floats, Integers
from .. import tuning
from ..numerics import LOG_SEMIRING, SCALED_SEMIRING
from ..observations import NumericObservations, ValidatedObservations
from ..routines.symbols import look_up_codes
from ..simd.vectors import LANES
from ..symbols import SymbolObservations
from ..table import EdgeSlots
from .evaluators.base import KernelEvaluator
from .kernels import tasks
from .kernels.tiles import read_values
from .kernels.traceback import get_traceback_kernel
from .kernels.workspace import Workspace
from .packed_table import PackedTable
from .planning import BlockRange
from .posteriors import NO_WEIGHTS, CountAccumulator, compute_block_posteriors
from .scheduler import Block, FusedCallback, RecursionPass

_NO_MATRIX = np.empty((0, LANES))
_NO_EDGES: EdgeSlots = np.empty(0), np.empty(0, np.int64), np.empty(0)


def can_fuse(recursion: RecursionPass) -> bool:
    """Whether a task kernel has every stage that a block needs."""
    table, source = recursion.table, recursion.source
    is_plain = recursion.semiring == SCALED_SEMIRING and not (table.is_full or recursion.has_shadow)
    if is_plain and not (table.is_dense and table.reaches_all_states):
        return False
    return (
        recursion.semiring != LOG_SEMIRING
        and source.mask is None
        and isinstance(source.observations, (NumericObservations, SymbolObservations))
        and isinstance(recursion.evaluator, KernelEvaluator)
        and not table.is_varying
        and table.unpacked.start_logits is None
    )


def _get_reader(data: ValidatedObservations) -> tuple[Callable[..., bool], tuple[object, ...]]:
    """The kernel that reads a block of `data`, and its last arguments."""
    if isinstance(data, SymbolObservations):
        return look_up_codes, (data.values, data.min_value, data.lookup)
    assert isinstance(data, NumericObservations)
    return read_values, (data.table, data.needs_finite_test)


class TaskCall(NamedTuple):
    """A task kernel, and its arguments other than the score parameters and the memory."""

    kernel: Callable[..., int]
    arguments: tuple[object, ...]
    memory_size: int

    def run_kernel(self, parameters: tuple[object, ...], workspace: Workspace) -> int:
        memory = workspace.get_buffer("task", self.memory_size)
        return self.kernel(parameters, memory, *self.arguments)


class Operation(FusedCallback):
    code: ClassVar[int]  #: The `operation` of the task kernel.
    emission_size: int | None = None  #: The approximate size of any emission statistics.

    def prepare_outputs(
        self, recursion: RecursionPass, lane_count: int, result: Any
    ) -> tuple[Any, tuple[object, ...]]:
        """The task's result, and the `outputs` through which the kernel adds to it."""
        return None, ()

    def run_fused(
        self,
        recursion: RecursionPass,
        span: BlockRange,
        index: int,
        result: Any,
        workspace: Workspace,
    ) -> tuple[Any, int]:
        span = span._replace(blocks=span.blocks[index:]) if index else span
        result, call, parameters = self.prepare_call(recursion, span, result)
        return result, index + call.run_kernel(parameters, workspace)

    def prepare_call(
        self, recursion: RecursionPass, span: BlockRange, result: Any
    ) -> tuple[Any, TaskCall, tuple[object, ...]]:
        """The task's result, the call that adds `span` to it, and the score parameters."""
        table, semiring, lane_count = recursion.table, recursion.semiring, span.lane_count
        evaluator: Any = recursion.evaluator
        kernels, data = evaluator.kernels, recursion.source.observations
        read, observations = _get_reader(data)
        is_scaled = semiring == SCALED_SEMIRING
        parameters, is_log = (
            evaluator.get_scaled_parameters() if is_scaled else (evaluator.parameters, True)
        )
        result, outputs = self.prepare_outputs(recursion, lane_count, result)
        width = table.state_count if lane_count == LANES else table.padded_state_count
        buffer_size, size = tasks.compute_memory_sizes(
            span.max_row_count * lane_count,
            max(width, evaluator.scratch_width),
            kernels.scratch_size,
        )
        fixed_count = recursion.get_fixed_count(semiring, lane_count)
        accumulate = None if self.emission_size is None else kernels.accumulate
        forward, backward = recursion.forward_messages, recursion.backward_messages
        kernel = tasks.get_task_kernel(
            self.code,
            semiring,
            lane_count,
            fixed_count,
            int(fixed_count > 0 and evaluator.scratch_width == 1),
            recursion.has_shadow,
            is_log,
            not table.is_dense,
            read,
            read is look_up_codes,
            kernels.score,
            accumulate,
        )
        arguments = (
            span.chunks,
            span.blocks,
            recursion.direction,
            table.state_count,
            evaluator.scratch_width,
            observations,
            table.get_packed_matrix(semiring, lane_count),
            forward.assumed,
            forward.computed,
            backward.assumed,
            backward.computed,
            recursion.chunk_results,
            outputs,
            buffer_size,
        )
        return result, TaskCall(kernel, arguments, size), parameters


class ForwardOperation(Operation):
    """Computes only boundary messages and chunk results."""

    code = tasks.FORWARD_ONLY

    def __call__(self, block: Block, _: None) -> None:
        block.run_forward()


PROPAGATE_MESSAGES = ForwardOperation()


@dataclass
class ViterbiOperation(Operation):
    code = tasks.TRACEBACK
    path: Integers

    @staticmethod
    def _select_matrix(table: PackedTable, lane_count: int) -> Floats:
        """The traceback kernel's `matrix`, which is empty where edges are faster."""
        is_small = table.state_count <= tuning.MAX_SCALAR_TRACEBACK_STATE_COUNT
        if table.is_varying or not table.is_dense or (is_small and lane_count == 1):
            return _NO_MATRIX
        is_one_vector = lane_count == LANES and table.state_count <= LANES
        return table.log_outgoing if is_one_vector else table.log_incoming

    def prepare_outputs(
        self, recursion: RecursionPass, lane_count: int, result: None
    ) -> tuple[None, tuple[object, ...]]:
        matrix = self._select_matrix(recursion.table, lane_count)
        edges = _NO_EDGES if len(matrix) else recursion.table.get_edge_slots(LANES)[0]
        return None, (matrix, edges, self.path)

    def __call__(self, block: Block, _: None) -> None:
        block.run_forward(alphas=True)
        matrix = self._select_matrix(block.table, block.lane_count)
        edges = (_NO_EDGES, None) if len(matrix) else block.get_edge_slots(block.table, LANES)
        messages = block.recursion.backward_messages
        get_traceback_kernel(block.lane_count, block.fixed_count)(
            block.chunks,
            block.row_count,
            matrix,
            *edges,
            messages.assumed,
            messages.computed,
            block.alphas,
            block.step_indices,
            self.path,
        )


@dataclass
class SmoothingOperation(Operation):
    code = tasks.SMOOTHING
    posteriors: Floats

    def prepare_outputs(
        self, recursion: RecursionPass, lane_count: int, result: None
    ) -> tuple[None, tuple[object, ...]]:
        return None, (recursion.table.get_transposed_matrix(lane_count), self.posteriors)

    def __call__(self, block: Block, _: None) -> None:
        block.write_results(compute_block_posteriors(block), self.posteriors)


@dataclass
class EStepOperation(Operation):
    """The result of a task is a `CountAccumulator`."""

    code = tasks.E_STEP
    sequence_weights: Floats | None
    emission_size: int | None

    def prepare_outputs(
        self, recursion: RecursionPass, lane_count: int, result: CountAccumulator | None
    ) -> tuple[CountAccumulator, tuple[object, ...]]:
        table, weights = recursion.table, self.sequence_weights
        counts = result or CountAccumulator(table)
        if counts.emission_sums is None and self.emission_size is not None:
            evaluator: Any = recursion.evaluator
            counts.evaluator = evaluator
            counts.emission_sums = np.zeros(evaluator.kernels.sums_shape)
        return counts, (
            table.get_transposed_matrix(lane_count),
            NO_WEIGHTS if weights is None else weights,
            counts.endpoint_counts,
            counts.get_products(),
            counts.emission_sums,
            None if table.is_dense else table.edge_pairs,
        )

    def __call__(self, block: Block, counts: CountAccumulator | None) -> CountAccumulator:
        counts = counts or CountAccumulator(block.table)
        posteriors = compute_block_posteriors(block, counts, self.sequence_weights)
        if self.emission_size is not None:
            counts.emission = block.recursion.evaluator.accumulate_statistics(
                block.observations, posteriors, counts.emission, block.workspace
            )
        return counts
