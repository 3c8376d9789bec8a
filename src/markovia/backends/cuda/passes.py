"""A pass over all the data, one block at a time.

A sequence that spans blocks runs forward once for the message that enters each. Its blocks then
run in reverse order, so memory does not grow with its length.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Floats
from ..interface import create_impossible_error
from ..numerics import LOG_SEMIRING, MAX_PLUS_SEMIRING, SCALED_SEMIRING
from ..table import TransitionTable
from .blocks import Block
from .boundaries import run_block
from .device import download_array, upload_array
from .packed_table import get_packed_table
from .posteriors import Posteriors, compute_posteriors
from .recursions import BlockInputs, MessageRecursion, Traceback, UnderflowError
from .reductions import sum_runs
from .scoring import Scorer


class ForwardResult(NamedTuple):
    totals: Tensor  #: The block's part of each sequence's log total.
    last_prediction: Tensor  #: At the last step, as logs with maximum 0.
    alphas: Tensor  #: Empty unless they were kept.
    semiring: int


class RecursionPass:
    """Runs `table` on the scores of `scorer`. A pass fills `totals`, with one for each sequence."""

    def __init__(self, table: TransitionTable, scorer: Scorer, *, is_viterbi: bool = False) -> None:
        self.scorer, self.matrix_indices = scorer, table.matrix_indices
        self.table = get_packed_table(table, scorer.device)
        self.semiring = SCALED_SEMIRING if self.table.is_dense else LOG_SEMIRING
        self.semiring = MAX_PLUS_SEMIRING if is_viterbi else self.semiring
        width = self.table.log_weights.shape[1] if self.table.is_varying else 0
        self.groups = scorer.plan_blocks(width)
        self.totals = self.table.log_final.new_zeros(len(scorer.source.sequences))

    def compute_totals(self) -> Tensor:
        """The log totals, with -inf for an impossible sequence."""
        for blocks in self.groups:
            for _ in self._iterate_forward(blocks, allow_impossible=True):
                pass
        return self.totals

    def iterate_filtered(self) -> Iterator[tuple[Block, Tensor]]:
        """Each block with its filtered state probabilities."""
        for blocks in self.groups:
            for block, (_, _, alphas, semiring) in self._iterate_forward(blocks, keep_alphas=True):
                is_scaled = semiring == SCALED_SEMIRING
                yield block, alphas.div_(alphas.sum(1, True)) if is_scaled else alphas.softmax(1)

    def iterate_posteriors(
        self, sequence_weights: Floats | None = None, *, count_edges: bool = False
    ) -> Iterator[tuple[Block, Posteriors]]:
        """Each block with its weighted posteriors and, if `count_edges`, expected counts."""
        log_final = self.table.log_final
        for block, log_initial in self._iterate_reversed():
            log_final = log_final if block.is_open else self.table.log_final
            weights = None if sequence_weights is None else block.repeat_by_step(sequence_weights)
            run = partial(self._smooth_block, block, log_initial, log_final, weights, count_edges)
            posteriors, log_final = self._guard_underflow(run)
            yield block, posteriors

    def iterate_paths(self) -> Iterator[tuple[Block, Tensor]]:
        """Each block with its part of the Viterbi paths."""
        log_final = self.table.log_final
        for block, log_initial in self._iterate_reversed():
            log_final = log_final if block.is_open else self.table.log_final
            totals, _, deltas, _ = self._filter_block(block, log_initial, self.semiring)
            self._add_last_totals(block, totals)
            traceback = Traceback(self._read_inputs(block), deltas, log_final)
            run_block(traceback, block)
            if block.is_continuation:  # The previous block must end in this one's first state.
                log_final = torch.full_like(log_final, -np.inf)
                log_final[traceback.computed[0]] = 0.0
            yield block, traceback.path

    def _iterate_reversed(self) -> Iterator[tuple[Block, Tensor]]:
        """Each block with its first log prediction. The caller calls `_add_last_totals`."""
        for blocks in self.groups:
            messages = [each.last_prediction for _, each in self._iterate_forward(blocks[:-1])]
            yield from zip(blocks[::-1], [*messages[::-1], self.table.log_initial], strict=True)

    def _add_last_totals(self, block: Block, totals: Tensor) -> None:
        if not block.is_open:
            self.totals[block.sequence_indices].add_(totals)

    def _iterate_forward(
        self, blocks: list[Block], keep_alphas: bool = False, allow_impossible: bool = False
    ) -> Iterator[tuple[Block, ForwardResult]]:
        message = self.table.log_initial
        run = partial(
            self._filter_block, keep_alphas=keep_alphas, allow_impossible=allow_impossible
        )
        for block in blocks:
            result = self._guard_underflow(partial(run, block, message))
            self.totals[block.sequence_indices].add_(result.totals)
            message = result.last_prediction
            yield block, result

    def _smooth_block(
        self,
        block: Block,
        log_initial: Tensor,
        log_final: Tensor,
        step_weights: Tensor | None,
        count_edges: bool,
        semiring: int,
    ) -> tuple[Posteriors, Tensor]:
        """The posteriors, and the log beta of the first step."""
        totals, _, alphas, _ = self._filter_block(block, log_initial, semiring)
        backward = MessageRecursion(self._read_inputs(block), semiring, -1, log_final, log_initial)
        backward.predictions = self._allocate_rows(block)
        backward.products = self._allocate_rows(block) if count_edges else None
        run_block(backward, block)
        self._add_last_totals(block, totals)
        return compute_posteriors(block, alphas, backward, step_weights), backward.computed[0]

    def _guard_underflow[R](self, run: Callable[[int], R]) -> R:
        with suppress(UnderflowError):
            return run(self.semiring)
        return run(LOG_SEMIRING)

    def _read_inputs(self, block: Block) -> BlockInputs:
        offsets = None
        if self.matrix_indices is not None:
            indices = upload_array(self.matrix_indices[block.rows], block.device)
            offsets = indices.long() * self.table.log_weights.shape[1]
        return BlockInputs(self.table, self.scorer.evaluate_block(block).scores, offsets)

    def _allocate_rows(self, block: Block) -> Tensor:
        allocate = self.totals.new_zeros if block.has_gaps else self.totals.new_empty
        return allocate(block.row_count, self.table.state_count)

    def _filter_block(
        self,
        block: Block,
        log_initial: Tensor,
        semiring: int,
        keep_alphas: bool = True,
        allow_impossible: bool = False,
    ) -> ForwardResult:
        final = torch.zeros_like(log_initial) if block.is_open else self.table.log_final
        recursion = MessageRecursion(self._read_inputs(block), semiring, 1, log_initial, final)
        recursion.products = self._allocate_rows(block) if keep_alphas else None
        chunks, results = run_block(recursion, block), recursion.results
        totals = chunk_totals = results[:, 0 if block.is_open else 1]
        if chunks.is_split:
            chunk_totals = torch.where(chunks.get_neighbor_mask(1), results[:, 0], totals)
            totals = sum_runs(chunk_totals, chunks.device_bounds)
        # A scaled pass that returns has a positive total.
        if semiring != SCALED_SEMIRING and not allow_impossible and totals.min().item() == -np.inf:
            chunk = int(download_array(chunk_totals).argmin())
            index = block.first_sequence + int(np.searchsorted(chunks.bounds, chunk, "right")) - 1
            sequences = self.scorer.source.sequences
            start = block.rows.start + chunks.host_table[chunk, 0] - sequences.offsets[index]
            raise create_impossible_error(sequences, index, int(start + results[chunk, 2].item()))
        alphas = totals[:0] if recursion.products is None else recursion.products
        return ForwardResult(totals, recursion.computed[-1].clone(), alphas, semiring)
