"""The message recursions and the traceback on one block. Both implement `ChunkedRecursion`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import tuning
from ..numerics import LOG_SEMIRING, MAX_PLUS_SEMIRING, SCALED_SEMIRING
from ..routines.backpointers import TIE_TOLERANCE
from .blocks import Chunks
from .densities import Scores
from .device import choose_tile_size, count_tiles, download_array, launch_kernel
from .kernels.recursion import run_recursion, run_traceback
from .packed_table import PackedTable, Tiling
from .stepwise import run_stepwise

_WHOLE_CHUNK = 2**31 - 1


class UnderflowError(ArithmeticError):
    """The underflow guard failed, so the block must run in log space."""


class BlockInputs(NamedTuple):
    table: PackedTable
    scores: Scores
    matrix_offsets: Tensor | None  #: For each step, that of its row of `table.log_weights`.


def _repeat_for_each_state(chunk_table: Tensor, state_count: int) -> tuple[Tensor, Tensor]:
    """A chunk table with N copies of each chunk, and their order."""
    table = chunk_table.repeat_interleave(state_count, 0)
    return table, torch.arange(len(table), device=table.device)


def _subtract_maximum(logs: Tensor, *axes: int) -> Tensor:
    return logs - logs.amax(axes, keepdim=True).nan_to_num(neginf=0.0)


@dataclass
class MessageRecursion:
    """The forward, backward or Viterbi recursion, between `log_initial` and `log_final`.

    Attributes:
        predictions: Unless it is None, receives each step's message before its scores.
        products: Unless it is None, receives each step's message after its scores.
        computed: After a run, as `run_recursion` describes it, and so are `results`.
    """

    inputs: BlockInputs
    semiring: int
    direction: int
    log_initial: Tensor
    log_final: Tensor
    predictions: Tensor | None = None
    products: Tensor | None = None

    def __post_init__(self) -> None:
        self.state_count = len(self.log_initial)
        self.computed = self.results = self.log_initial[:0]

    def create_initial_messages(self, chunks: Chunks) -> Tensor:
        return self.log_initial.expand(len(chunks), -1)

    def run_warmup(self, chunks: Chunks, length: int) -> Tensor:
        uniform = self.log_initial.new_zeros(len(chunks), self.state_count)
        self._launch_chunks(chunks.table, chunks.order, uniform, self.semiring, length)
        return self.computed

    def compute_operators(self, chunk_table: Tensor) -> Tensor:
        count, semiring = self.state_count, max(self.semiring, LOG_SEMIRING)
        units = torch.diag(torch.ones_like(self.log_initial)).log().repeat(len(chunk_table), 1)
        self._launch_chunks(*_repeat_for_each_state(chunk_table, count), units, semiring)
        scales = _subtract_maximum(self.results[:, 0].view(-1, count, 1), 1)
        return self.computed.view(-1, count, count) + scales

    def compose_operators(self, first: Tensor, second: Tensor) -> Tensor:
        terms = first[..., None] + second[:, None]
        is_viterbi = self.semiring == MAX_PLUS_SEMIRING
        return _subtract_maximum(terms.amax(2) if is_viterbi else terms.logsumexp(2), 1, 2)

    def run_chunks(self, chunks: Chunks, order: Tensor, assumed: Tensor) -> Tensor:
        underflow = self._launch_chunks(chunks.table, order, assumed, self.semiring)
        if self.semiring == SCALED_SEMIRING and underflow.item():
            raise UnderflowError
        return self.computed

    def find_mismatches(self, assumed: Tensor, computed: Tensor, tolerance: float) -> Tensor:
        is_different = (assumed - computed).abs() > tolerance * (
            1 - computed.maximum(assumed) / 100
        )
        return is_different.any(1) & (computed.amax(1) > -np.inf)  # Unless nothing is possible.

    def _launch_chunks(
        self,
        chunks: Tensor,
        order: Tensor,
        assumed: Tensor,
        semiring: int,
        max_length: int = _WHOLE_CHUNK,
    ) -> Tensor:
        """Return the flag of the underflow guard. The last run overwrites earlier ones' rows."""
        table, scores, matrix_offsets = self.inputs
        matrix = table.get_matrix(semiring, self.direction)
        weights, *slots, tiling, depth = matrix
        if len(self.computed) != len(chunks):
            self.computed, self.results = (
                torch.empty_like(assumed),
                assumed.new_empty(len(chunks), 3),
            )
        row_count = count_tiles(len(order), tiling.rows) * tiling.rows
        if tiling.is_stepwise:  # The recursion's kernel then computes no product.
            states = choose_tile_size(self.state_count, tuning.MAX_GPU_STEP_TILE_SIZE)
            tiling = Tiling(rows=1, states=max(states, tiling.states), slots=0, warps=2)
        tile_count = count_tiles(self.state_count, tiling.states)
        scratch = assumed.new_zeros(row_count, 2, tile_count * tiling.states)
        underflow = torch.zeros(1, dtype=torch.int32, device=table.device)
        arguments = (
            *(chunks, order, len(order), self.direction, max_length, self.state_count),
            *(weights, matrix_offsets, *slots, *scores, self.log_final),
            *(assumed, self.computed, self.results, underflow),
            *(self.predictions, self.products, scratch),
        )
        constants = {
            "SEMIRING": semiring,
            "ROWS": tiling.rows,
            "STATES": tiling.states,
            "SLOTS": tiling.slots,
            "DEPTH": depth,
            "TILE_COUNT": tile_count,
            "STAGES": tiling.stages,
            "num_warps": tiling.warps,
            "num_stages": tiling.stages,
        }
        if matrix.tiling.is_stepwise:
            lengths = download_array(chunks[:, 1][order]).clip(max=max_length)
            run_stepwise(arguments, constants, lengths, scratch, matrix)
        else:
            grid = (row_count // tiling.rows,)
            launch_kernel(run_recursion, grid, *arguments, None, None, 0, **constants)
        return underflow


@dataclass
class Traceback:
    """Viterbi's best path through `deltas`. Rows of `path` outside the sequences are -1."""

    inputs: BlockInputs
    deltas: Tensor
    log_final: Tensor
    direction = -1

    def __post_init__(self) -> None:
        self.state_count = len(self.log_final)
        self.computed = self.path[:0]

    @cached_property
    def path(self) -> Tensor:
        return self.deltas.new_full((len(self.deltas),), -1, dtype=torch.int32)

    def _find_best_states(self, chunks: Chunks, length: int, log_final: Tensor | float) -> Tensor:
        scores = (
            self.deltas[chunks.table[:, 0] + chunks.table[:, 1].clamp(max=length) - 1] + log_final
        )
        return (scores + TIE_TOLERANCE >= scores.amax(1, keepdim=True)).byte().argmax(1)

    def create_initial_messages(self, chunks: Chunks) -> Tensor:
        return self._find_best_states(chunks, _WHOLE_CHUNK, self.log_final)

    def run_warmup(self, chunks: Chunks, length: int) -> Tensor:
        states = self._find_best_states(chunks, length, 0.0)
        return self._launch_chunks(chunks.table, chunks.order, states, length)

    def compute_operators(self, chunk_table: Tensor) -> Tensor:
        table, order = _repeat_for_each_state(chunk_table, self.state_count)
        return self._launch_chunks(table, order, order % self.state_count).view(
            -1, self.state_count
        )

    def compose_operators(self, first: Tensor, second: Tensor) -> Tensor:
        return second.gather(1, first)

    def run_chunks(self, chunks: Chunks, order: Tensor, assumed: Tensor) -> Tensor:
        return self._launch_chunks(chunks.table, order, assumed)

    def find_mismatches(self, assumed: Tensor, computed: Tensor, tolerance: float) -> Tensor:
        return assumed != computed

    def _launch_chunks(
        self, chunks: Tensor, order: Tensor, assumed: Tensor, max_length: int = _WHOLE_CHUNK
    ) -> Tensor:
        table, _, matrix_offsets = self.inputs
        weights, *slots, tiling, _ = table.get_matrix(MAX_PLUS_SEMIRING, 1)
        if len(self.computed) != len(chunks):
            self.computed = torch.empty_like(assumed)
        slot_count = choose_tile_size(self.state_count, 256 if table.is_dense else 4)
        row_count = max(tuning.GPU_TRACEBACK_TILE_SIZE // slot_count, 1)
        launch_kernel(
            run_traceback,
            (count_tiles(len(order), row_count),),
            *(chunks, order, len(order), self.direction, max_length, self.state_count),
            *(weights, matrix_offsets, *slots, self.deltas, assumed, self.computed, self.path),
            ROWS=row_count,
            STATES=tiling.states,
            SLOTS=slot_count,
            num_warps=1,
        )
        return self.computed
