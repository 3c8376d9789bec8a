"""Running a block in chunks, so that the result is that of its whole sequences.

The message at each chunk boundary is estimated, and all chunks run at once. Each estimate is then
compared with the message that the preceding chunk computed, and the chunks after a mismatch run
again. If mismatches persist, the chunks grow: in the worst case, to whole sequences.
"""

from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor

from .. import tuning
from ..numerics import MIXING_TOLERANCE, TRANSFER_TOLERANCE
from .blocks import Block, Chunks


class ChunkedRecursion(Protocol):
    """A recursion in one direction. A message is a row of logs or, in a traceback, a state."""

    direction: int
    state_count: int

    def create_initial_messages(self, chunks: Chunks) -> Tensor:
        """For each chunk, its first message if it opens a sequence."""

    def run_warmup(self, chunks: Chunks, length: int) -> Tensor:
        """Estimate each chunk's last message from its last `length` steps."""

    def compute_operators(self, chunk_table: Tensor) -> Tensor:
        """Shape (C, N, ...): each chunk's last message, from each state at its first step."""

    def compose_operators(self, first: Tensor, second: Tensor) -> Tensor:
        """The operators of consecutive chunks, joined. `first` may have any number of rows."""

    def run_chunks(self, chunks: Chunks, order: Tensor, assumed: Tensor) -> Tensor:
        """Run the chunks in `order`, and return the last message of all chunks."""

    def find_mismatches(self, assumed: Tensor, computed: Tensor, tolerance: float) -> Tensor:
        """Whether each chunk must run again."""


def run_block(recursion: ChunkedRecursion, block: Block) -> Chunks:
    """Run `recursion` until all messages match, and return the chunks of the last run."""
    direction = recursion.direction
    for chunk_length, uses_operators in _plan_attempts(block, recursion.state_count):
        chunks = block.split_chunks(chunk_length)
        initial, order = recursion.create_initial_messages(chunks), chunks.order
        if not chunks.is_split:
            recursion.run_chunks(chunks, order, initial.contiguous())
            break
        has_predecessor = chunks.get_neighbor_mask(-direction).view(-1, *[1] * (initial.ndim - 1))
        if uses_operators:
            computed = _scan_operators(recursion, chunks, initial, has_predecessor)
        else:
            computed = recursion.run_warmup(
                chunks, max(chunk_length // 4, tuning.GPU_WARMUP_LENGTH)
            )
        tolerance = TRANSFER_TOLERANCE if uses_operators else MIXING_TOLERANCE
        assumed = torch.where(has_predecessor, computed.roll(direction, 0), initial)
        for _ in range(tuning.MAX_GPU_ROUNDS):
            computed = recursion.run_chunks(chunks, order, assumed)
            expected = torch.where(has_predecessor, computed.roll(direction, 0), initial)
            order = recursion.find_mismatches(assumed, expected, tolerance).nonzero()[:, 0]
            if not len(order):
                return chunks
            assumed[order] = expected[order]
    return chunks


def _plan_attempts(block: Block, state_count: int) -> Iterator[tuple[int, bool]]:
    """Chunk lengths, each with whether to estimate messages from transfer matrices."""
    chunk_count = tuning.GPU_CHUNK_COUNT // (1 + state_count // 128)
    length = max(2 * int(block.lengths.sum()) // chunk_count, tuning.MIN_GPU_CHUNK_LENGTH)
    if (max_length := int(block.lengths.max())) <= 4 * length:
        length = max_length  # The warmup and the comparison would cost more than chunks save.
    yield length, False
    if state_count <= tuning.MAX_GPU_TRANSFER_STATE_COUNT:
        yield 4 * length, True
    while True:
        length *= 8
        yield length, False


def _scan_operators(
    recursion: ChunkedRecursion, chunks: Chunks, initial: Tensor, has_predecessor: Tensor
) -> Tensor:
    """Each chunk's last message, by a parallel prefix product within each split sequence."""
    indices = (chunks.get_neighbor_mask(-1) | chunks.get_neighbor_mask(1)).nonzero()[:, 0]
    operators = recursion.compute_operators(chunks.table[indices])
    is_pending, distance = has_predecessor[indices, None], recursion.direction
    opened = recursion.compose_operators(initial[indices, None], operators)
    operators = torch.where(is_pending, operators, opened)
    while abs(distance) < len(indices):
        products = recursion.compose_operators(operators.roll(distance, 0), operators)
        operators = torch.where(is_pending, products, operators)
        is_pending, distance = is_pending & is_pending.roll(distance, 0), 2 * distance
    return initial.index_copy(0, indices, operators[:, 0])
