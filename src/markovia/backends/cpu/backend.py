"""The CPU backend. Each method is a callback for one block, which `run_pass` applies to all."""

import functools
import operator

import numpy as np

from ...core.arrays import Floats, Integers, log, make_read_only, sum_weighted_logs
from ..interface import (
    FilterResult,
    FlatEStep,
    Gradients,
    LikelihoodSource,
    LogMessages,
    Recursion,
    WeightedPath,
)
from ..numerics import LOG_SEMIRING, MAX_PLUS_SEMIRING
from ..simd.vectors import LANES
from ..statistics import Statistics, SufficientStatistics, TransitionCounts
from ..table import TransitionTable
from .evaluators.base import get_evaluator
from .incremental import CpuIncrementalRecursion
from .kernels.chunks import LEFT_BOUNDARY, LENGTH, RIGHT_BOUNDARY, START_INDEX
from .kernels.products import propagate_rows
from .kernels.rows import normalize_tiles
from .kernels.tiles import accumulate_by_segment, read_rows, select_columns, write_rows
from .kernels.workspace import Workspace
from .operations import (
    PROPAGATE_MESSAGES,
    EStepOperation,
    SmoothingOperation,
    ViterbiOperation,
)
from .packed_table import get_packed_table
from .passes import PassResult, run_pass
from .posteriors import (
    CountAccumulator,
    StepCounts,
    compute_block_posteriors,
    count_statistics,
    merge_counts,
    sum_log_likelihoods,
)
from .readers import read_block
from .repeats import find_repeated_e_step
from .scheduler import Block, BlockCallback, count_steps
from .scoring import compute_score_tiles, reduce_step_blocks

_NO_TOTALS = np.empty((0, 1, LANES))


def _get_log_semiring(recursion: Recursion) -> int:
    return MAX_PLUS_SEMIRING if recursion is Recursion.VITERBI else LOG_SEMIRING


def _count_columns(table: TransitionTable, projection: Floats | None) -> int:
    return table.state_count if projection is None else projection.shape[1]


def _project_tiles(tiles: Floats, projection: Floats | None) -> Floats:
    return tiles if projection is None else projection.T @ tiles


class CpuBackend:
    """Implements `Backend`, which documents the methods."""

    def compute_scores(self, source: LikelihoodSource) -> Floats:
        scores = np.empty((len(source.sequences.values), source.density.state_count))

        def process_block(indices: Integers, workspace: Workspace, _: None) -> None:
            write_rows(compute_score_tiles(source, indices, workspace), indices, scores, False)

        reduce_step_blocks(source, process_block)
        return scores

    def compute_path_scores(self, source: LikelihoodSource, path: Integers) -> Floats:
        scores, path = np.empty(len(path)), make_read_only(np.ascontiguousarray(path, np.int32))

        def process_block(indices: Integers, workspace: Workspace, _: None) -> None:
            select_columns(compute_score_tiles(source, indices, workspace), indices, path, scores)

        reduce_step_blocks(source, process_block)
        return scores

    def compute_statistics(
        self, source: LikelihoodSource, weights: Floats | WeightedPath
    ) -> Statistics:
        def process_block(indices: Integers, workspace: Workspace, total: Statistics) -> Statistics:
            x = read_block(source.observations, indices, workspace)
            tiles = workspace.get_tiles("gammas", len(indices) // LANES, source.density.state_count)
            if isinstance(weights, WeightedPath):
                tile_indices, lanes = np.divmod(np.arange(len(indices)), LANES)
                step_weights = 1.0 if weights.weights is None else weights.weights[indices]
                tiles[:] = 0.0
                tiles[tile_indices, weights.states[indices], lanes] = step_weights
            else:
                read_rows(weights, indices, tiles)
            tiles[-1, :, indices[-LANES:] < 0] = 0.0
            return get_evaluator(source.density).accumulate_statistics(x, tiles, total, workspace)

        return functools.reduce(operator.add, reduce_step_blocks(source, process_block))

    def run_forward(self, table: TransitionTable, source: LikelihoodSource) -> Floats:
        return run_pass(table, source, PROPAGATE_MESSAGES).sum_by_sequence()

    def run_filter(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        steps: Integers | None = None,
        projection: Floats | None = None,
    ) -> Floats:
        row_count = len(source.sequences.values if steps is None else steps)
        probabilities = np.empty((row_count, _count_columns(table, projection)))

        def process_block(block: Block, _: None) -> None:
            block.run_forward(alphas=True)
            tiles, rows = block.as_tiles(block.alphas), block.step_indices
            normalize_tiles(tiles, block.semiring == LOG_SEMIRING, _NO_TOTALS)
            if steps is not None:
                rows = np.searchsorted(steps, rows)
                rows = np.where(steps.take(rows, mode="clip") == block.step_indices, rows, -1)
            write_rows(_project_tiles(tiles, projection), rows, probabilities, False)

        run_pass(table.without_final, source, process_block).require_finite_totals()
        return probabilities

    def resume_filter(
        self, table: TransitionTable, source: LikelihoodSource, log_prediction: Floats
    ) -> FilterResult:
        step_count = len(source.sequences.values)
        probabilities = np.empty((step_count, table.state_count))
        log_densities, last_prediction = np.empty((step_count, 1)), np.empty(table.state_count)

        def process_block(block: Block, _: None) -> None:
            block.run_forward(predictions=True, alphas=True, scales=True)
            is_log = block.semiring == LOG_SEMIRING
            buffer = block.workspace.get_tiles("totals", 2 * block.tile_count, 1)
            prior_totals, totals = np.split(buffer, 2)
            tiles = block.as_tiles(block.predictions)
            for index in np.flatnonzero(block.step_indices == step_count - 1):
                row = tiles[index // LANES, :, index % LANES]
                last_prediction[:] = row if is_log else log(row)
            normalize_tiles(tiles, is_log, prior_totals)
            tiles = block.as_tiles(block.alphas)
            normalize_tiles(tiles, is_log, totals)
            block.write_results(tiles, probabilities)
            with np.errstate(invalid="ignore"):
                totals -= prior_totals
            shifts = block.scales[:, 1, : block.lane_count].ravel()
            totals.reshape(-1)[: len(shifts)] += shifts
            block.write_results(totals, log_densities)

        result = run_pass(table, source, process_block, log_initial=log_prediction[None])
        log_likelihood = result.require_finite_totals().item()
        return FilterResult(probabilities, log_densities[:, 0], last_prediction, log_likelihood)

    def run_forward_backward(
        self, table: TransitionTable, source: LikelihoodSource, projection: Floats | None = None
    ) -> tuple[Floats, Floats]:
        posteriors = np.empty((len(source.sequences.values), _count_columns(table, projection)))

        def project_block(block: Block, _: None) -> None:
            block.write_results(
                _project_tiles(compute_block_posteriors(block), projection), posteriors
            )

        callback = SmoothingOperation(posteriors) if projection is None else project_block
        result = run_pass(table, source, callback, is_bidirectional=True)
        return posteriors, result.require_finite_totals()

    def sum_segment_posteriors(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        bounds: Integers,
        states: Integers,
        projection: Floats | None = None,
    ) -> Floats:
        def process_block(block: Block, sums: Floats | None) -> Floats:
            sums = np.zeros(len(states)) if sums is None else sums
            posteriors = _project_tiles(compute_block_posteriors(block), projection)
            accumulate_by_segment(posteriors, block.step_indices, bounds, states, sums)
            return sums

        size = len(states)
        result = run_pass(table, source, process_block, is_bidirectional=True, statistics_size=size)
        result.require_finite_totals()
        return np.asarray(functools.reduce(operator.add, result.task_results))

    def run_e_step(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        sequence_weights: Floats | None = None,
        emission_size: int | None = None,
    ) -> SufficientStatistics:
        operation = EStepOperation(sequence_weights, emission_size)
        repeated = find_repeated_e_step(table, source, operation)
        if repeated and (statistics := repeated.run_own_model()):
            return statistics
        statistics, result = _sum_counts(table, source, operation, emission_size or 0)
        statistics.log_likelihood = sum_log_likelihoods(result.sum_by_sequence(), sequence_weights)
        return statistics

    def prepare_e_step(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        sequence_weights: Floats | None,
        emission_size: int,
    ) -> FlatEStep | None:
        return find_repeated_e_step(table, source, EStepOperation(sequence_weights, emission_size))

    def compute_gradients(
        self, table: TransitionTable, source: LikelihoodSource, sequence_weights: Floats
    ) -> Gradients:
        gradients = np.zeros((len(source.sequences.values), table.state_count))
        step_counts = StepCounts.from_table(table, source.sequences)

        def process_block(block: Block, counts: CountAccumulator | None) -> CountAccumulator | None:
            if not table.is_constant:
                counts = counts or CountAccumulator(block.table, step_counts)
            posteriors = compute_block_posteriors(block, counts, sequence_weights)
            block.write_results(posteriors, gradients)
            return counts

        if table.is_constant or step_counts:
            result = run_pass(table, source, process_block, is_bidirectional=True)
            edges = step_counts.rows[:-1] if step_counts else np.empty(0)
            return Gradients(gradients, edges, result.require_finite_totals())
        statistics, result = _sum_counts(table, source, process_block, 0)
        return Gradients(gradients, statistics.transitions.edges, result.sum_by_sequence())

    def compute_expected_score(
        self, table: TransitionTable, source: LikelihoodSource, candidate: LikelihoodSource
    ) -> tuple[float, TransitionCounts]:
        def process_block(block: Block, counts: CountAccumulator | None) -> CountAccumulator:
            counts = counts or CountAccumulator(block.table)
            posteriors = compute_block_posteriors(block, counts)
            workspace = block.workspace.get_child("candidate")
            scores = compute_score_tiles(candidate, block.step_indices, workspace)
            counts.emission = (counts.emission or 0.0) + sum_weighted_logs(posteriors, scores)
            return counts

        statistics, _ = _sum_counts(table, source, process_block, 0)
        return statistics.emission, statistics.transitions

    def run_viterbi(
        self, table: TransitionTable, source: LikelihoodSource
    ) -> tuple[Integers, Floats]:
        path = np.empty(len(source.sequences.values), np.int32)
        if count_steps(source.sequences) < len(path):
            path.fill(-1)

        operation = ViterbiOperation(path)
        result = run_pass(table, source, operation, MAX_PLUS_SEMIRING, is_bidirectional=True)
        return path, result.require_finite_totals()

    def compute_log_messages(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        recursion: Recursion,
        *,
        allow_impossible: bool = False,
    ) -> LogMessages:
        rows = np.empty((len(source.sequences.values), table.state_count))
        shifts = np.empty(len(rows))
        is_backward = recursion is Recursion.BACKWARD  # Beta is a reversed pass's prediction.

        def process_block(block: Block, _: None) -> None:
            block.run_forward(predictions=is_backward, alphas=not is_backward, scales=True)
            messages = block.predictions if is_backward else block.alphas
            block.write_results(block.as_tiles(messages), rows)
            scales = block.scales[:, : 1 if is_backward else 2, : block.lane_count]
            scales = scales.sum(axis=1).ravel()
            indices = block.step_indices[: len(scales)]
            shifts[indices[indices >= 0]] = scales[indices >= 0]

        semiring = _get_log_semiring(recursion)
        direction = -1 if is_backward else 1
        result = run_pass(table, source, process_block, semiring, direction=direction)
        chunks, chunk_shifts = result.chunks, np.zeros(len(result.chunks))
        for index in np.flatnonzero(chunks[:, LEFT_BOUNDARY]):
            chunk_shifts[index] = chunk_shifts[index - 1] + result.chunk_results[index - 1, 0]
        order = np.argsort(chunks[:, START_INDEX])
        owned_lengths = chunks[:, LENGTH] - (chunks[:, RIGHT_BOUNDARY] > 0)
        shifts += np.repeat(chunk_shifts[order], owned_lengths[order])
        totals = result.sum_by_sequence() if allow_impossible else result.require_finite_totals()
        return LogMessages(rows, shifts, totals)

    def propagate_log_messages(self, table: TransitionTable, messages: Floats) -> Floats:
        matrix = get_packed_table(table).get_packed_matrix(LOG_SEMIRING, LANES)
        return propagate_rows(matrix, messages)

    def create_incremental_recursion(
        self, table: TransitionTable, recursion: Recursion
    ) -> CpuIncrementalRecursion:
        return CpuIncrementalRecursion(get_packed_table(table), _get_log_semiring(recursion))


def _sum_counts(
    table: TransitionTable, source: LikelihoodSource, callback: BlockCallback, emission_size: int
) -> tuple[SufficientStatistics, PassResult]:
    """Run a pass whose tasks return a `CountAccumulator`. Return their sum, and the result."""
    size = count_statistics(table, emission_size)
    result = run_pass(table, source, callback, is_bidirectional=True, statistics_size=size)
    result.require_finite_totals()
    return merge_counts(result.task_results), result
