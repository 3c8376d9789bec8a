"""The forward-backward algorithm on one block, and the expected counts that it accumulates."""

from typing import NamedTuple, Self

import numpy as np

from ...core.arrays import Floats, Integers, concatenate_ranges
from ...core.coefficients import Derivatives
from ...data.sequences import Sequences
from ..numerics import LOG_SEMIRING, SCALED_SEMIRING
from ..simd.vectors import LANES
from ..statistics import Statistics, SufficientStatistics, TransitionCounts, merge_statistics
from ..table import TransitionTable
from .evaluators.base import KernelEvaluator
from .kernels.backward import get_backward_kernel
from .kernels.cross_product import (
    accumulate_cross_product,
    accumulate_pair_products,
    get_packing_buffer,
)
from .kernels.logits import compute_pair_tiles
from .kernels.tiles import get_row_range, read_rows
from .kernels.varying import StepMatrices, add_matrix_counts
from .logits import unpack_sums
from .packed_table import PackedTable
from .scheduler import Block

NO_WEIGHTS = _EMPTY = np.empty(0)
_NO_ROWS = np.empty((0, 1, LANES))


def _allocate_counts(shape: tuple[int, ...]) -> Floats:
    """Zeros. Adding to a page of `np.zeros` would fault twice: to read it, then to write it."""
    counts = np.empty(shape)
    counts.fill(0.0)
    return counts


class StepCounts(NamedTuple):
    """The counts of matrices that each serve one transition, so all tasks can write to one array.

    Attributes:
        rows: One for each matrix, and a last one, which is discarded.
        indices: The row for the transition out of each step, or the discarded row if it has none.
    """

    rows: Floats
    indices: Integers

    @classmethod
    def from_table(cls, table: TransitionTable, sequences: Sequences) -> Self | None:
        """None if transitions share a matrix."""
        if table.matrix_indices is None or table.is_constant:
            return None
        lengths, matrix_count = sequences.lengths - 1, table.shape[0]
        if lengths.sum() > matrix_count:
            return None
        steps = concatenate_ranges(sequences.offsets, lengths)
        indices = np.full(len(sequences.values), matrix_count)
        indices[steps] = table.matrix_indices[steps + 1]
        if np.bincount(indices[steps]).max(initial=0) > 1:
            return None
        return cls(np.zeros((matrix_count + 1, table.shape[1])), indices)

    def clear_rows(self, block: Block) -> Integers:
        """Zero the rows of `block`, which may have run before. Return each lane's, by block row."""
        steps = block.step_indices[: block.row_count * block.lane_count]
        indices = np.where(steps >= 0, self.indices[np.maximum(steps, 0)], len(self.rows) - 1)
        self.rows[indices] = 0.0
        return indices.reshape(-1, block.lane_count)


class CountAccumulator:
    """The expected counts of one task. With `step_counts`, those of the edges go there."""

    def __init__(self, table: PackedTable, step_counts: StepCounts | None = None) -> None:
        self.table, self.step_counts = table, step_counts
        self.endpoint_counts = np.zeros((2, table.state_count))  # Of first steps, then last steps.
        self.products: Floats | None = None  # From scaled blocks: counts divided by their weights.
        self.slot_counts: dict[int, Floats] = {}  # From blocks in log space, by lane count.
        # From each block, if the transitions vary: its distinct matrices, and their counts.
        self.matrix_counts: list[tuple[Integers, Floats]] = []
        self.logit_sums: Floats | None = None  # For `edge_logits`, in place of all those.
        self.start_derivatives: Derivatives | None = None
        self.emission: Statistics = None
        self.emission_sums: Floats | None = None  # From a task kernel, for `evaluator` to unpack.
        self.evaluator: KernelEvaluator

    def get_products(self) -> Floats:
        if self.products is None:
            table = self.table
            shape = (table.state_count,) * 2 if table.is_dense else (len(table.edge_pairs),)
            self.products = np.zeros(shape)
        return self.products

    def get_count_buffers(self, block: Block) -> tuple[Floats, StepMatrices]:
        """The backward kernel's `slot_counts` and `step_counts`, for a block in log space."""
        (_, offsets, _), slot_indices = self.table.reversed.get_edge_slots(block.lane_count)
        if not self.table.is_varying:
            if block.lane_count not in self.slot_counts:
                self.slot_counts[block.lane_count] = np.zeros(offsets[-1] * LANES)
            return self.slot_counts[block.lane_count], None
        if self.table.unpacked.edge_logits:
            counts, indices = _get_pair_rows(block), block.matrix_indices
            counts.fill(0.0)
        elif self.step_counts:
            counts, indices = self.step_counts.rows, self.step_counts.clear_rows(block)
        else:
            matrices, indices = np.unique(block.matrix_indices, return_inverse=True)
            counts = _allocate_counts((len(matrices), len(slot_indices)))
            self.matrix_counts.append((matrices, counts))
        return np.zeros(offsets[-1] * LANES), (counts, indices, slot_indices)

    def add_block(self, block: Block, endpoint_counts: Floats) -> None:
        table, state_count = self.table.unpacked, self.table.state_count
        by_lane = endpoint_counts.reshape(2, -1, block.lane_count)
        self.endpoint_counts += by_lane[:, :state_count].sum(axis=2)
        if table.edge_logits:
            pairs = _compute_pairs(block)
            self.logit_sums = block.edge_tiles.accumulate_sums(pairs, self.logit_sums)
        elif block.semiring == SCALED_SEMIRING and not self.table.is_dense:
            factors = _get_edge_factors(block)
            accumulate_pair_products(*factors, self.get_products(), self.table.edge_pairs)
        elif block.semiring == SCALED_SEMIRING:
            buffer = get_packing_buffer(block.workspace)
            accumulate_cross_product(*_get_edge_factors(block), self.get_products(), buffer, False)

    def add_log_counts(self, total: Floats) -> None:
        """Add the counts from log space to `total`, which is shaped like the table's weights."""
        for lane_count, slot_counts in self.slot_counts.items():
            reversed_table = self.table.reversed
            indices = reversed_table.get_edge_slots(lane_count)[1]
            edge_counts = slot_counts.reshape(-1, lane_count).sum(axis=1)[indices]
            total += reversed_table.unpacked.scatter_edges(edge_counts).T
        for matrices, counts in self.matrix_counts:
            add_matrix_counts(counts, matrices, total)

    def add_task(self, other: CountAccumulator) -> None:
        """Add all but the counts from log space, in place."""
        self.endpoint_counts += other.endpoint_counts
        if other.products is not None:
            products = self.get_products()
            products += other.products
        self.logit_sums = merge_statistics(self.logit_sums, other.logit_sums)
        self.start_derivatives = merge_statistics(self.start_derivatives, other.start_derivatives)
        self.emission = merge_statistics(self.emission, other.emission)
        if other.emission_sums is not None and self.emission_sums is not None:
            self.evaluator.add_sums(self.emission_sums, other.emission_sums)
        elif other.emission_sums is not None:
            self.evaluator, self.emission_sums = other.evaluator, other.emission_sums

    def get_emission_statistics(self) -> Statistics:
        if self.emission_sums is None:
            return self.emission
        return merge_statistics(self.emission, self.evaluator.unpack_sums(self.emission_sums))


def _get_edge_factors(block: Block) -> tuple[Floats, Floats]:
    """Tiles for the source and the target of each transition, after the scaled backward kernel."""
    weighted_betas = block.as_tiles(block.scores, "weighted beta tiles", first_row=1)
    return block.as_tiles(block.alphas)[: len(weighted_betas)], weighted_betas


def _get_pair_rows(block: Block) -> Floats:
    """The expected counts of each row, which the backward kernel writes in log space."""
    shape = len(block.step_indices), block.table.state_count**2
    return block.workspace.get_array("pair rows", shape)


def _compute_pairs(block: Block) -> Floats:
    """Tiles of the expected count of each edge, for a table with `edge_logits`."""
    pairs = block.edge_tiles.allocate_tiles("pairs")
    if block.semiring != SCALED_SEMIRING:
        return read_rows(_get_pair_rows(block), get_row_range(len(block.step_indices)), pairs)
    alphas, weighted_betas = _get_edge_factors(block)
    compute_pair_tiles(alphas, block.edge_tiles.get_weights(False), weighted_betas, pairs)
    return pairs[: len(alphas)]


def count_statistics(table: TransitionTable, emission_size: int) -> int:
    """The approximate size of a `CountAccumulator`."""
    size = (table.shape[-1] if table.pattern else table.state_count**2) + emission_size
    if table.edge_logits:
        size += table.edge_logits.coefficients.size**2 // (4 * table.state_count)
    return size


def sum_log_likelihoods(totals: Floats, weights: Floats | None) -> float:
    if weights is not None:
        totals = totals * weights
    return totals.item() if len(totals) == 1 else float(np.add.reduce(np.ascontiguousarray(totals)))


def merge_counts(accumulators: list[CountAccumulator]) -> SufficientStatistics:
    """The sum of the tasks' counts, with a log-likelihood of 0."""
    total, table = accumulators[0], accumulators[0].table.unpacked
    for each in accumulators[1:]:
        total.add_task(each)
    if total.products is None:
        edges = _allocate_counts(table.shape)
    else:
        convert = table.gather_matrix if total.table.is_dense else table.scatter_edges
        edges = convert(total.products) * table.weights
    for each in accumulators:
        each.add_log_counts(edges)
    endpoints = total.endpoint_counts
    counts = TransitionCounts(endpoints[0], endpoints[1], edges, None, total.start_derivatives)
    if table.edge_logits and total.logit_sums is not None:
        counts.edges, counts.edge_derivatives = unpack_sums(total.logit_sums, table.edge_logits)
    return SufficientStatistics(0.0, counts, total.get_emission_statistics())


def compute_block_posteriors(
    block: Block, counts: CountAccumulator | None = None, sequence_weights: Floats | None = None
) -> Floats:
    """Run both recursions, add to any `counts`, and return the weighted posteriors as tiles."""
    messages = block.recursion.backward_messages
    while True:
        block.run_forward(alphas=True)
        gammas = block.get_buffer("gammas") if counts else block.alphas
        endpoint_counts = np.zeros((2, *gammas.shape[1:])) if counts else _NO_ROWS
        is_scaled = block.semiring == SCALED_SEMIRING
        matrix, step_weights = block.get_transitions(is_transposed=True)
        slot_counts, step_counts = _EMPTY, None
        if counts and not is_scaled:
            slot_counts, step_counts = counts.get_count_buffers(block)
        if get_backward_kernel(
            block.semiring, block.lane_count, block.fixed_count, block.has_shadow
        )(
            block.chunks,
            block.row_count,
            block.table.state_count,
            matrix,
            step_weights,
            messages.assumed,
            messages.computed,
            _EMPTY if sequence_weights is None else sequence_weights,
            block.scores,
            block.alphas,
            block.predictions,
            block.scores if counts and is_scaled else block.get_buffer("weighted betas", False),
            gammas,
            endpoint_counts,
            slot_counts,
            step_counts,
        ):
            if counts:
                counts.add_block(block, endpoint_counts)
            tiles = block.as_tiles(gammas)
            if counts and block.table.unpacked.start_logits:
                derivatives = block.first_steps.compute_derivatives(tiles)
                counts.start_derivatives = merge_statistics(counts.start_derivatives, derivatives)
            return tiles
        block.semiring = LOG_SEMIRING  # The underflow guard failed.
