"""Running the tasks of a pass on the thread pool, and the stages of one block."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Floats, Integers, make_read_only
from ...core.threads import reduce_tasks
from ...data.sequences import Sequences
from .. import tuning
from ..interface import LikelihoodSource
from ..numerics import LOG_SEMIRING, SCALED_SEMIRING
from ..simd.vectors import LANES
from ..table import EdgeSlots
from .evaluators.base import Evaluator
from .kernels.chunks import (
    LEFT_BOUNDARY,
    SEQUENCE_INDEX,
    fill_step_indices,
)
from .kernels.forward import get_forward_kernel
from .kernels.products import PackedMatrix
from .kernels.rows import convert_rows, convert_scores, exponentiate_tiles
from .kernels.tiles import get_row_range, write_rows
from .kernels.varying import StepMatrices
from .kernels.workspace import PADDING, Workspace
from .logits import EdgeTiles, FirstSteps
from .messages import BoundaryMessages
from .packed_table import NO_OFFSETS, NO_SOURCES, PackedTable
from .planning import BlockRange, Task, plan_tasks
from .readers import read_block
from .scoring import apply_mask

#: A block's chunk table, lane count and row count.
type BlockSpec = tuple[Integers, int, int]
#: Processes a block, given its own result for the task's previous block, or None.
type BlockCallback = Callable[[Block, Any], Any]

_NO_SCALES, _NO_SHIFTS = np.empty((0, 2, LANES)), np.empty(0)


def count_steps(sequences: Sequences) -> int:
    """The rows of `sequences.values` that belong to a sequence."""
    lengths = sequences.lengths
    return int(lengths.item() if len(lengths) == 1 else lengths.sum())


def count_lane_steps(sequences: Sequences) -> int:
    """The chunk length at which buffers of all lanes are about as large as boundary messages."""
    return math.isqrt(len(sequences.values)) // 3 + 1


@dataclass(slots=True)
class RecursionPass:
    """The inputs and outputs that the blocks of one pass share.

    Attributes:
        chunk_results: For each chunk, its log total and how many of its steps are possible.
        direction: 1 to run the steps in order, or -1 to run them in reverse.
        is_fused: Whether every stage is a kernel, and the callback is a `FusedCallback`.
        has_shadow: Whether scaled blocks run with the guard of `kernels.shadow`.
        has_underflowed: Whether a block's forward recursion has failed the underflow guard.
    """

    table: PackedTable
    source: LikelihoodSource
    evaluator: Evaluator
    semiring: int
    forward_messages: BoundaryMessages
    backward_messages: BoundaryMessages
    chunk_results: Floats
    direction: int
    is_fused: bool = False
    has_shadow: bool = False
    has_underflowed: bool = False

    @property
    def buffer_width(self) -> int:
        """The float64 values that one step occupies in the widest buffer."""
        width = self.table.state_count ** (2 if self.table.unpacked.edge_logits else 1)
        return max(width, self.evaluator.scratch_width)

    @property
    def step_time_ns(self) -> float:
        """The estimated time of one step, with all lanes in use."""
        skip_zeros = self.semiring == LOG_SEMIRING or not self.table.is_dense
        cost = self.table.unpacked.estimate_step_cost(skip_zeros=skip_zeros)
        return (cost + self.source.density.cost) * tuning.COST_UNIT_NS

    def get_fixed_count(self, semiring: int, lane_count: int) -> int:
        """The `fixed_count` of the kernels. Only large input is worth compiling them for."""
        table = self.table
        if (
            len(self.source.sequences.values) < tuning.MIN_SPECIALIZED_STEP_COUNT
            or table.state_count > tuning.MAX_SPECIALIZED_STATE_COUNT
            or lane_count == 1
            or self.has_shadow
            or semiring == LOG_SEMIRING
        ):
            return 0
        return table.state_count if table.is_dense and not table.is_varying else 0

    def run_chunks(
        self, chunks: Integers, callback: BlockCallback, statistics_size: int = 0
    ) -> list[Any]:
        """Plan and run the tasks for `chunks`, and return the result of each."""
        return self.run_tasks(self.plan_tasks(chunks, statistics_size), callback)

    @property
    def max_lane_length(self) -> int:
        """A longer chunk runs alone, because the buffers of all lanes would be too large."""
        budget_length = 2 * tuning.MAX_BUFFER_SIZE // (LANES * self.buffer_width)
        return max(budget_length, count_lane_steps(self.source.sequences) + 1)

    def plan_tasks(self, chunks: Integers, statistics_size: int = 0) -> list[Task]:
        width, step_ns = self.buffer_width, self.step_time_ns
        limit = self.max_lane_length
        return plan_tasks(chunks, width, step_ns, statistics_size, self.is_fused, limit)

    def run_tasks(self, tasks: list[Task], callback: BlockCallback) -> list[Any]:
        return reduce_tasks(functools.partial(self.process_range, callback), tasks)

    def process_range(self, callback: BlockCallback, result: object, span: BlockRange) -> object:
        index, fused_callback = 0, callback if isinstance(callback, FusedCallback) else None
        with Workspace.acquire_idle() as workspace:
            while index < len(span.blocks):
                if self.is_fused and fused_callback:
                    result, index = fused_callback.run_fused(self, span, index, result, workspace)
                    if index == len(span.blocks):
                        break
                start, stop, lane_count, row_count = span.blocks[index].tolist()
                block = Block(self, (span.chunks[start:stop], lane_count, row_count), workspace)
                result, index = callback(block, result), index + 1
        return result


class FusedCallback:
    """A `BlockCallback` that kernels alone can also run, on many blocks in one call."""

    def __call__(self, block: Block, result: Any) -> Any:
        raise NotImplementedError

    def run_fused(
        self,
        recursion: RecursionPass,
        span: BlockRange,
        index: int,
        result: Any,
        workspace: Workspace,
    ) -> tuple[Any, int]:
        """Run the blocks from `index` on. Return the result, and the first that was not run."""
        raise NotImplementedError


class Block:
    """Chunks that are read, scored and run together. Buffers have a row for each step.

    With `LANES` lanes, a vector holds one state of that many chunks, and the rows are tiles.
    With one lane, a vector holds several states of one chunk.
    """

    def __init__(self, recursion: RecursionPass, spec: BlockSpec, workspace: Workspace) -> None:
        self.recursion, self.table, self.workspace = recursion, recursion.table, workspace
        self.chunks, self.lane_count, self.row_count = spec
        self.tile_count = -(-self.row_count * self.lane_count // LANES)
        self.step_indices = workspace.get_array("steps", (self.tile_count * LANES,), np.int64)
        fill_step_indices(self.chunks, self.lane_count, recursion.direction, self.step_indices)
        self.observations = read_block(recursion.source.observations, self.step_indices, workspace)
        self.semiring = recursion.semiring
        if self.semiring == SCALED_SEMIRING and not (
            recursion.has_shadow or self._may_pass_guard()
        ):
            self.semiring = LOG_SEMIRING

    def _may_pass_guard(self) -> bool:
        """Whether every state can be possible at every step, as the plain guard needs."""
        table = self.table
        if table.is_dense:
            return table.reaches_all_states or bool(self.chunks[:, LEFT_BOUNDARY].all())
        is_inside = self.lane_count == LANES and self.chunks[:, LEFT_BOUNDARY].all()
        return bool(is_inside) and table.can_scale

    @property
    def has_shadow(self) -> bool:
        return self.recursion.has_shadow and self.semiring == SCALED_SEMIRING

    def get_buffer(self, name: str, keep_rows: bool = True) -> Floats:
        """A buffer with a row for every step if `keep_rows`, and otherwise with one reused row."""
        if self.lane_count == LANES:
            shape = self.tile_count if keep_rows else 1, self.table.state_count, LANES
        else:  # `as_tiles` may skip a row, so there is an extra one.
            row_count = self.tile_count * LANES + 1 if keep_rows else 1
            shape = row_count, self.table.padded_state_count // LANES, LANES
        return self.workspace.get_array(name, shape)

    @functools.cached_property
    def matrix_indices(self) -> Integers:
        """For transitions that vary, each lane's matrix from each row but the last to the next."""
        count = self.row_count * self.lane_count
        if self.table.unpacked.edge_logits:  # The block has its own matrix for each row.
            return get_row_range(count)[: count - self.lane_count].reshape(-1, self.lane_count)
        indices = self.step_indices[:count].reshape(self.row_count, -1)
        steps = np.maximum(indices, ~indices)
        later_steps = np.maximum(steps[:-1], steps[1:])
        return np.asarray(self.table.unpacked.matrix_indices)[later_steps]

    @functools.cached_property
    def edge_tiles(self) -> EdgeTiles:
        """For a table with `edge_logits`."""
        logits = self.table.unpacked.edge_logits
        assert logits is not None
        return EdgeTiles(logits, self.step_indices, self.lane_count, self.workspace)

    def get_transitions(self, *, is_transposed: bool) -> tuple[PackedMatrix, StepMatrices]:
        """The `matrix` and `step_weights` of the forward kernel or, transposed, the backward."""
        if is_transposed and self.semiring == SCALED_SEMIRING and not self.table.is_varying:
            return self.table.get_transposed_matrix(self.lane_count), None
        table = self.table.reversed if is_transposed else self.table
        if not table.is_varying:
            return table.get_packed_matrix(self.semiring, self.lane_count), None
        if self.semiring != SCALED_SEMIRING:
            return self.get_edge_slots(table, self.lane_count)
        return (self.edge_tiles.pack_weights(table.is_reversed), NO_OFFSETS, NO_SOURCES), None

    def get_edge_slots(self, table: PackedTable, lane_count: int) -> tuple[EdgeSlots, StepMatrices]:
        """Slots in the layout for `lane_count`, and any weights that a kernel loads into them."""
        slots, slot_indices = table.get_edge_slots(lane_count)
        if not table.is_varying:
            return slots, None
        weights = self.workspace.get_array("slots", (len(slots[0]), self.lane_count))
        weights.fill(-np.inf)
        rows = (
            self.edge_tiles.log_rows if table.unpacked.edge_logits else table.unpacked.log_weights
        )
        log_weights = make_read_only(np.ascontiguousarray(rows))
        return (weights, *slots[1:]), (log_weights, self.matrix_indices, slot_indices)

    def run_forward(
        self, *, predictions: bool = False, alphas: bool = False, scales: bool = False
    ) -> None:
        """Score the steps and run the forward kernel, in log space if the underflow guard fails.

        Each flag keeps the rows of the buffer with its name.
        """
        self.predictions = self.get_buffer("predictions", predictions)
        self.alphas = self.get_buffer("alphas", alphas)
        self.scales = _NO_SCALES
        if scales:
            self.scales = self.workspace.get_tiles("scales", self.row_count, 2)
        if predictions and self.has_shadow:  # The caller needs even the least probable states.
            self.semiring = LOG_SEMIRING
        self.fixed_count = (
            0
            if predictions or scales
            else self.recursion.get_fixed_count(self.semiring, self.lane_count)
        )
        while not self.run_forward_kernel(self.recursion, self._fill_scores()):
            self.semiring, self.fixed_count = LOG_SEMIRING, 0
            self.recursion.has_underflowed = True

    def run_forward_kernel(self, recursion: RecursionPass, shifts: Floats = _NO_SHIFTS) -> bool:
        """Run on the current scores with the messages of `recursion`. False if the guard fails."""
        matrix, step_weights = self.get_transitions(is_transposed=False)
        return get_forward_kernel(
            self.semiring, self.lane_count, self.fixed_count, self.has_shadow
        )(
            self.chunks,
            self.table.state_count,
            matrix,
            step_weights,
            recursion.forward_messages.assumed,
            recursion.backward_messages.assumed,
            recursion.forward_messages.computed,
            recursion.chunk_results,
            self.scores,
            shifts,
            self.predictions,
            self.alphas,
            self.scales,
            self.workspace.get_buffer("shadow", 2 * (self.scores[0].size + PADDING)),
        )

    def _fill_scores(self) -> Floats:
        """Fill `scores`, and return the forward kernel's `shifts`."""
        source, workspace, is_log = self.recursion.source, self.workspace, True
        self.scores = self.get_buffer("scores")
        tiles = self.scores if self.lane_count == LANES else self._get_tiles("transposed")
        if self.semiring == SCALED_SEMIRING:
            is_log = self.recursion.evaluator.fill_scores(self.observations, tiles, workspace)
        else:
            self.recursion.evaluator.fill_log_scores(self.observations, tiles, workspace)
        if source.mask:
            apply_mask(source.mask, self.step_indices, tiles, is_log, workspace)
        if self.table.unpacked.start_logits:
            self.first_steps.apply_weights(tiles, is_log)
        shifts = _NO_SHIFTS
        if self.semiring == SCALED_SEMIRING and is_log:
            shifts = workspace.get_array("shifts", self.step_indices.shape)
            exponentiate_tiles(tiles, shifts)
        if self.lane_count == 1:
            convert_scores(tiles, self.semiring == SCALED_SEMIRING, self.scores)
        return shifts

    @functools.cached_property
    def first_steps(self) -> FirstSteps:
        """For a table with `start_logits`."""
        logits, offsets = self.table.unpacked.start_logits, self.recursion.source.sequences.offsets
        assert logits is not None
        return FirstSteps(logits, self.step_indices, offsets, self.chunks[:, SEQUENCE_INDEX])

    def _get_tiles(self, name: str) -> Floats:
        return self.workspace.get_array(name, (self.tile_count, self.table.state_count, LANES))

    def as_tiles(self, buffer: Floats, name: str = "transposed", first_row: int = 0) -> Floats:
        """A kept buffer as tiles in the order of `step_indices`, with 0 in rows past its end."""
        if self.lane_count == LANES:
            return buffer[first_row:]
        tiles = self._get_tiles(name)
        convert_rows(buffer, first_row, self.row_count, tiles)
        return tiles

    def write_results(self, tiles: Floats, out: Floats) -> None:
        """Copy the steps that this block owns to their rows of `out`, which has T rows."""
        write_rows(tiles, self.step_indices, out, False)
