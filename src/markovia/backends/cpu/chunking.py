"""Splitting long sequences into chunks that fill the lanes and threads, and fit in memory."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import Integers, make_read_only
from ...data.sequences import Sequences
from .. import tuning
from ..simd.vectors import LANES
from .boundaries import (
    BoundaryEstimator,
    MixingProbe,
    TransferMatrixEstimator,
    WarmupEstimator,
)
from .kernels.chunks import (
    CHUNK_INDEX,
    FIELD_COUNT,
    LEFT_BOUNDARY,
    LENGTH,
    RIGHT_BOUNDARY,
    SEQUENCE_INDEX,
    START_INDEX,
    fill_chunk_parts,
    fill_sequence_chunks,
)
from .planning import BlockRange, plan_single_chunk
from .scheduler import RecursionPass, count_lane_steps, count_steps


class Chunking(NamedTuple):
    """A chunk table, and how to find the messages at its boundaries.

    Attributes:
        estimator: If it is None, each chunk waits for its predecessor's message.
        speculation_stride: Unless it is 0, every chunk at a multiple of it does not wait. That
            fills the lanes where a filter mixes, but more slowly than the buffers allow a probe.
    """

    chunks: Integers
    estimator: BoundaryEstimator | None = None
    speculation_stride: int = 0


@functools.lru_cache(maxsize=256)
def get_single_range(length: int, direction: int) -> BlockRange:
    """The plan for one whole sequence. It is shared, so it must not be modified."""
    return plan_single_chunk(np.array([[0 if direction > 0 else length - 1, length, 0, 0, 0, 0]]))


def create_sequence_chunks(sequences: Sequences, direction: int) -> Integers:
    """A chunk table with one chunk for each sequence."""
    if (length := sequences.lengths.item(0)) == len(sequences.values):
        return get_single_range(length, direction).chunks
    chunks = np.empty((len(sequences), FIELD_COUNT), np.int64)
    fill_sequence_chunks(
        make_read_only(sequences.offsets), make_read_only(sequences.lengths), chunks
    )
    return chunks if direction > 0 else reverse_chunks(chunks)


def reverse_chunks(chunks: Integers) -> Integers:
    """The same chunks, to be run from their last step to their first."""
    fields = [START_INDEX, LENGTH, RIGHT_BOUNDARY, LEFT_BOUNDARY, CHUNK_INDEX, SEQUENCE_INDEX]
    result = chunks.take(fields, axis=1)
    result[:, START_INDEX] += chunks[:, LENGTH] - 1
    return result


def may_split(recursion: RecursionPass) -> bool:
    """Whether the pass is long enough that chunks could save more time than they cost."""
    sequences = recursion.source.sequences
    if len(sequences.values) < tuning.MIN_SPLIT_STEP_COUNT:
        return False
    step_ns = recursion.step_time_ns + tuning.SINGLE_LANE_STEP_NS
    return count_steps(sequences) * step_ns >= tuning.MIN_SPLIT_NS


class Splitter(NamedTuple):
    """The limits on the chunks of a pass, none of which depends on the values of the parameters.

    Attributes:
        cached_length: Of chunks whose buffers fit in the cache.
        budget_length: Of chunks whose buffers fit in memory.
        fills_lanes: Whether whole sequences do.
        may_speculate: Whether the filter may mix in more steps than the buffers allow `probe`.
    """

    sequence_chunks: Integers
    probe: MixingProbe
    cached_length: int
    budget_length: int
    max_length: int
    fills_lanes: bool
    allows_transfer: bool
    may_speculate: bool

    def split_sequences(
        self, recursion: RecursionPass, warmup: int | None, *, extend_warmup: bool
    ) -> Chunking:
        """The chunks for a filter that mixes in `warmup` steps.

        Args:
            extend_warmup: Warm up for up to 3 times as long. Set it if a mismatch reruns a whole
                task, as in the E-step.
        """
        sequences, table, max_length = recursion.source.sequences, recursion.table, self.max_length
        step_count, ratio = count_steps(sequences), tuning.CHUNK_TO_WARMUP_RATIO
        sqrt_length = math.isqrt(step_count)
        length = max(self.cached_length, ratio * (warmup or 0), sqrt_length // 4)
        length = min(length, max_length, -(-step_count // tuning.MIN_CHUNK_COUNT))
        multiple = tuning.MIN_CHUNK_COUNT if len(self.sequence_chunks) == 1 else 1
        if self.may_speculate and length > recursion.max_lane_length and not table.is_dense:
            warmup = None  # A sparse product is slow in one lane, so speculate on shorter chunks.
        estimator: BoundaryEstimator | None = None
        if warmup is not None and warmup <= tuning.MAX_WARMUP_ROUNDS * length:
            extended_warmup = max(warmup, min(3 * warmup, length // ratio))
            estimator = WarmupEstimator(extended_warmup if extend_warmup else warmup)
        elif self.allows_transfer:
            length = min(length, tuning.MAX_TRANSFER_CHUNK_LENGTH)
            estimator = TransferMatrixEstimator()
        elif self.fills_lanes:
            length, multiple = max_length, 1
        elif self.may_speculate:
            length = min(max(self.budget_length, count_lane_steps(sequences)), max_length)
            chunks = _divide_chunks(self.sequence_chunks, length, 1, recursion.direction)
            return Chunking(chunks, None, -(-len(chunks) // tuning.MIN_CHUNK_COUNT))
        else:
            width = max(recursion.buffer_width, table.padded_state_count)
            length = max(min(tuning.MAX_BUFFER_SIZE // width, LANES * max_length), sqrt_length)
            multiple = 1
        chunks = _divide_chunks(self.sequence_chunks, length, multiple, recursion.direction)
        return Chunking(chunks, estimator)


def create_splitter(recursion: RecursionPass, sequence_chunks: Integers) -> Splitter | None:
    """None unless chunks may be faster than whole sequences, or those need too large buffers."""
    if not may_split(recursion):
        return None
    sequences = recursion.source.sequences
    step_count, step_ns = count_steps(sequences), recursion.step_time_ns
    width, longest = recursion.buffer_width, int(sequences.lengths.max())
    cached_length = min(tuning.BUFFER_SIZE // (LANES * width), step_count // tuning.MIN_CHUNK_COUNT)
    budget = int(min(tuning.MAX_BUFFER_SIZE / (LANES * width), tuning.MAX_CHUNK_NS / step_ns))
    # With chunks shorter than the root, the boundary messages would be larger than the buffers.
    max_length = max(budget, math.isqrt(step_count), 2)
    unsplit_length = max(2 * cached_length, tuning.MAX_UNSPLIT_LENGTH)
    if longest <= min(unsplit_length, step_count // LANES, max_length):
        return None

    fills_lanes = step_count >= 3 * longest
    allows_transfer = TransferMatrixEstimator.is_cost_effective(recursion) and not fills_lanes
    max_span = min(longest // tuning.SEQUENCE_TO_PROBE_RATIO, max_length)
    if allows_transfer:
        max_span = min(max_span, tuning.MAX_PROBE_LENGTH)
    longest_chunk = sequence_chunks[sequence_chunks[:, LENGTH].argmax()]
    probe = MixingProbe.from_limit(recursion, longest_chunk, max_span)
    may_speculate = not fills_lanes and max_span == max_length and recursion.table.may_be_primitive
    lengths = cached_length, budget, max_length
    return Splitter(sequence_chunks, probe, *lengths, fills_lanes, allows_transfer, may_speculate)


def _divide_chunks(chunks: Integers, max_length: int, multiple: int, direction: int) -> Integers:
    """Divide each chunk evenly into parts of at most `max_length` transitions.

    A part count above `multiple` is rounded up to a multiple of it.
    """
    lengths = chunks[:, LENGTH] - 1
    counts = np.maximum(-(-lengths // max_length), 1)
    counts = np.where(counts > multiple, -(-counts // multiple) * multiple, counts)
    parts = np.empty((sum(counts.tolist()), FIELD_COUNT), np.int64)
    fill_chunk_parts(chunks, counts, direction, parts)
    return parts
