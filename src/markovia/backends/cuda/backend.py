"""The CUDA backend. Each method collects the results of a pass over blocks."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Floats, Integers
from ..interface import Backend, Gradients, LikelihoodSource, WeightedPath
from ..statistics import Statistics, SufficientStatistics, TransitionCounts, merge_statistics
from ..table import TransitionTable
from .blocks import Block
from .densities import Evaluation
from .device import download_array, find_device, upload_array
from .passes import RecursionPass
from .reductions import sum_runs
from .scoring import Scorer


class CudaBackend:
    """Implements `Backend`, which documents the methods.

    Args:
        host: Runs the operations of streams, and those whose results are for algorithms in NumPy.
        returns_tensors: Leave likelihoods, posteriors, paths and gradients on the device.
    """

    def __init__(self, device: str, host: Backend, returns_tensors: bool = False) -> None:
        self._device, self._host, self._returns_tensors = find_device(device), host, returns_tensors
        self.compute_log_messages = host.compute_log_messages
        self.propagate_log_messages = host.propagate_log_messages
        self.resume_filter = host.resume_filter
        self.create_incremental_recursion = host.create_incremental_recursion

    def compute_scores(self, source: LikelihoodSource) -> Floats:
        parts = ((block, each.scores.to_dense()) for block, each in self._evaluate_blocks(source))
        return self._join_blocks(source, parts)

    def compute_path_scores(self, source: LikelihoodSource, path: Integers) -> Floats:
        def gather_scores(block: Block, evaluation: Evaluation) -> tuple[Block, Tensor]:
            states = upload_array(path[block.rows], self._device).long()
            return block, evaluation.scores.to_dense().gather(1, states[:, None])[:, 0]

        return self._join_blocks(
            source, (gather_scores(*pair) for pair in self._evaluate_blocks(source))
        )

    def compute_statistics(
        self, source: LikelihoodSource, weights: Floats | WeightedPath
    ) -> Statistics:
        def compute_block_statistics(block: Block, evaluation: Evaluation) -> Statistics:
            if isinstance(weights, WeightedPath):
                states = upload_array(weights.states[block.rows], self._device)[:, None]
                rows = (
                    states == torch.arange(source.density.state_count, device=self._device)
                ).double()
                if weights.weights is not None:
                    rows *= upload_array(weights.weights[block.rows], self._device)[:, None]
            else:
                rows = upload_array(weights[block.rows], self._device)
            rows[len(rows) - block.is_open :] = 0.0
            return evaluation.compute_statistics(rows)

        parts = (compute_block_statistics(*pair) for pair in self._evaluate_blocks(source))
        return functools.reduce(merge_statistics, parts)

    def run_forward(self, table: TransitionTable, source: LikelihoodSource) -> Floats:
        return self._export_result(self._create_pass(table, source).compute_totals())

    def run_filter(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        steps: Integers | None = None,
        projection: Floats | None = None,
    ) -> Floats:
        blocks = self._create_pass(table.without_final, source).iterate_filtered()
        parts = ((block, _project_rows(rows, projection)) for block, rows in blocks)
        if steps is None:
            return self._join_blocks(source, parts)
        selected = []
        for block, rows in parts:
            start, stop = np.searchsorted(
                steps, [block.rows.start, block.rows.stop - block.is_open]
            )
            selected.append(rows[upload_array(steps[start:stop] - block.rows.start, self._device)])
        return self._export_result(torch.cat(selected))

    def run_forward_backward(
        self, table: TransitionTable, source: LikelihoodSource, projection: Floats | None = None
    ) -> tuple[Floats, Floats]:
        recursion = self._create_pass(table, source)
        parts = (
            (block, _project_rows(each.gammas, projection))
            for block, each in recursion.iterate_posteriors()
        )
        return self._join_blocks(source, parts), self._export_result(recursion.totals)

    def sum_segment_posteriors(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        bounds: Integers,
        states: Integers,
        projection: Floats | None = None,
    ) -> Floats:
        sums = np.zeros(len(states))
        for block, posteriors in self._create_pass(table, source).iterate_posteriors():
            gammas = _project_rows(posteriors.gammas, projection)
            local_bounds = upload_array(
                (bounds - block.rows.start).clip(0, len(gammas)), self._device
            )
            path = upload_array(states, self._device).long().repeat_interleave(local_bounds.diff())
            sums += download_array(sum_runs(gammas.gather(1, path[:, None])[:, 0], local_bounds))
        return sums

    def run_e_step(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        sequence_weights: Floats | None = None,
        emission_size: int | None = None,
    ) -> SufficientStatistics:
        recursion, counts, emission = self._create_pass(table, source), _Counts(table), None
        for block, gammas in counts.accumulate_pass(recursion, sequence_weights):
            if emission_size is not None:
                statistics = recursion.scorer.evaluate_block(block).compute_statistics(gammas)
                emission = merge_statistics(emission, statistics)
        totals = download_array(recursion.totals)
        weighted_totals = totals if sequence_weights is None else totals * sequence_weights
        return SufficientStatistics(
            float(weighted_totals.sum()), counts.download_counts(), emission
        )

    def prepare_e_step(self, *_: object) -> None:
        return None

    def compute_gradients(
        self, table: TransitionTable, source: LikelihoodSource, sequence_weights: Floats
    ) -> Gradients:
        recursion, counts = self._create_pass(table, source), _Counts(table)
        if table.is_constant:
            blocks = recursion.iterate_posteriors(sequence_weights)
            rows = self._join_blocks(source, ((block, each.gammas) for block, each in blocks))
            return Gradients(rows, np.empty(0), self._export_result(recursion.totals))
        rows = self._join_blocks(source, counts.accumulate_pass(recursion, sequence_weights))
        return Gradients(rows, *map(self._export_result, (counts.edges, recursion.totals)))

    def compute_expected_score(
        self, table: TransitionTable, source: LikelihoodSource, candidate: LikelihoodSource
    ) -> tuple[float, TransitionCounts]:
        counts, scorer, total = _Counts(table), Scorer(candidate, self._device, self._host), 0.0
        for block, gammas in counts.accumulate_pass(self._create_pass(table, source), None):
            scores = scorer.evaluate_block(block).scores.to_dense()
            total += (gammas * scores.where(gammas > 0, 0.0)).sum().item()
        return total, counts.download_counts()

    def run_viterbi(
        self, table: TransitionTable, source: LikelihoodSource
    ) -> tuple[Integers, Floats]:
        recursion = self._create_pass(table, source, is_viterbi=True)
        path: Any = self._join_blocks(source, recursion.iterate_paths(), -1)
        return path, self._export_result(recursion.totals)

    def _create_pass(
        self, table: TransitionTable, source: LikelihoodSource, is_viterbi: bool = False
    ) -> RecursionPass:
        return RecursionPass(table, Scorer(source, self._device, self._host), is_viterbi=is_viterbi)

    def _evaluate_blocks(self, source: LikelihoodSource) -> Iterator[tuple[Block, Evaluation]]:
        scorer = Scorer(source, self._device, self._host)
        return ((b, scorer.evaluate_block(b)) for blocks in scorer.plan_blocks() for b in blocks)

    def _export_result(self, result: Tensor) -> Floats:
        return cast("Floats", result) if self._returns_tensors else download_array(result)

    def _join_blocks(
        self, source: LikelihoodSource, parts: Iterable[tuple[Block, Tensor]], padding: int = 0
    ) -> Floats:
        """The result for all steps. On the host, it may exceed the device's memory."""
        step_count, result = source.sequences.shape[0], None
        for block, rows in parts:
            if len(rows) == step_count:
                result = rows
                continue
            if result is None:
                device = self._device if self._returns_tensors else "cpu"
                result = rows.new_full((step_count, *rows.shape[1:]), padding, device=device)
            owned_count = len(rows) - block.is_open
            result[block.rows][:owned_count] = rows[:owned_count]
        assert result is not None
        return self._export_result(result)


def _project_rows(rows: Tensor, projection: Floats | None) -> Tensor:
    return rows if projection is None else rows @ upload_array(projection, rows.device)


class _Counts:
    """The expected counts of a pass, on the device. `edges` is shaped like the table's weights."""

    def __init__(self, table: TransitionTable) -> None:
        self.has_pattern = table.pattern is not None

    def accumulate_pass(
        self, recursion: RecursionPass, sequence_weights: Floats | None
    ) -> Iterator[tuple[Block, Tensor]]:
        """Run the pass, and yield each block with its posteriors."""
        table, edges = recursion.table, torch.zeros_like(recursion.table.log_weights)
        self.endpoints = recursion.totals.new_zeros(2, table.state_count)
        for block, (gammas, counts, matrices) in recursion.iterate_posteriors(
            sequence_weights, count_edges=True
        ):
            sides = slice(int(block.is_continuation), 2 - block.is_open)
            self.endpoints[sides] += gammas[block.endpoints[sides]].sum(1)
            if counts is not None:
                edges[matrices] += counts
            yield block, gammas
        if not self.has_pattern and table.pattern is not None:
            edges = edges.new_zeros((table.state_count,) * 2).index_put_(tuple(table.edges), edges)
        self.edges: Tensor = edges

    def download_counts(self) -> TransitionCounts:
        starts, ends = download_array(self.endpoints)
        return TransitionCounts(starts, ends, download_array(self.edges))
