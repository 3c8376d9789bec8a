"""Splitting sequences into blocks that fit in memory, and a block into chunks that fill the GPU."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Floats, Integers, compute_group_ranks
from ...data.sequences import Sequences
from .. import tuning
from .device import count_tiles, upload_array


class Chunks:
    """Parts of sequences, with at most `max_length` transitions each. Neighbors share one step.

    Attributes:
        host_table: Shape (C, 4), as `kernels.recursion` describes it.
        table: The same on the device.
        order: The chunk indices, longest first, so that a program's rows end together.
        bounds: The first chunk of each sequence, and then C.
    """

    def __init__(self, block: Block, max_length: int) -> None:
        offsets, lengths = block.offsets, block.lengths
        self.is_split = bool(lengths.max() > max_length + 1)
        table = np.zeros((len(lengths), 4), np.int64)
        table[:, 0], table[:, 1] = offsets, lengths
        self.bounds = np.arange(len(lengths) + 1)
        if self.is_split:
            counts = np.maximum(-((1 - lengths) // max_length), 1)
            ranks, self.bounds = compute_group_ranks(counts), np.append(0, np.cumsum(counts))
            table, counts = table.repeat(counts, axis=0), counts.repeat(counts)
            firsts, lasts = ((table[:, 1] - 1) * (ranks + k) // counts for k in (0, 1))
            columns = table[:, 0] + firsts, lasts - firsts + 1, ranks > 0, ranks < counts - 1
            table = np.stack(columns, axis=1)
        self.host_table, self.table = table, upload_array(table, block.device)
        if np.ptp(table[:, 1]) > table[0, 1] // 8:
            self.order = self.table[:, 1].argsort(descending=True, stable=True)
        else:
            self.order = torch.arange(len(table), device=block.device)

    def __len__(self) -> int:
        return len(self.host_table)

    def get_neighbor_mask(self, side: int) -> Tensor:
        """Whether each chunk has a neighbor on its left (-1) or on its right (1)."""
        return self._neighbor_masks[side > 0]

    @cached_property
    def _neighbor_masks(self) -> tuple[Tensor, ...]:
        return (self.table[:, 2:] > 0).unbind(1)

    @cached_property
    def device_bounds(self) -> Tensor:
        return upload_array(self.bounds, self.table.device)


@dataclass(eq=False)
class Block:
    """Consecutive `rows` of the data: whole sequences, or a part of one. Parts share one step.

    Attributes:
        first_sequence: The index of its first sequence in the data.
        offsets: The first step of each sequence, counted from the start of `rows`.
        is_continuation: Whether the sequence started in the previous block.
        is_open: Whether it continues in the next block, which owns the last step.
    """

    device: torch.device
    rows: slice
    first_sequence: int
    offsets: Integers
    lengths: Integers
    is_continuation: bool = False
    is_open: bool = False
    _chunks: dict[int, Chunks] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def sequence_indices(self) -> slice:
        return slice(self.first_sequence, self.first_sequence + len(self.lengths))

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some rows belong to no sequence."""
        return bool(self.lengths.sum() < self.row_count)

    @cached_property
    def endpoints(self) -> Tensor:
        """Shape (2, S): the first and the last step of each sequence."""
        return upload_array(np.array([self.offsets, self.offsets + self.lengths - 1]), self.device)

    def split_chunks(self, max_length: int) -> Chunks:
        if max_length not in self._chunks:
            self._chunks[max_length] = Chunks(self, max_length)
        return self._chunks[max_length]

    def repeat_by_step(self, sequence_values: Floats) -> Tensor:
        """The value of each row's sequence, from one for each sequence of the data; 0 in gaps."""
        values = upload_array(sequence_values[self.sequence_indices], self.device)
        steps, (firsts, lasts) = torch.arange(self.row_count, device=self.device), self.endpoints
        indices = torch.searchsorted(lasts, steps)
        return torch.where(steps >= firsts[indices], values[indices], 0.0)


def plan_blocks(
    sequences: Sequences, max_row_count: int, device: torch.device
) -> list[list[Block]]:
    """Blocks of similar size. Each list has one block of whole sequences, or the parts of one."""
    ranges = np.array([sequences.offsets, sequences.lengths], np.int64).tobytes()
    is_small = len(sequences) <= tuning.GPU_CHUNK_COUNT
    return (_plan_ranges if is_small else _plan_ranges.__wrapped__)(ranges, max_row_count, device)


@lru_cache(maxsize=4)  # Building chunk tables can take longer than a small pass.
def _plan_ranges(ranges: bytes, max_row_count: int, device: torch.device) -> list[list[Block]]:
    groups: list[list[Block]] = []
    (offsets, lengths), index = np.frombuffer(ranges, np.int64).reshape(2, -1), 0
    ends, max_row_count = offsets + lengths, max(max_row_count, 2)
    while index < len(lengths):
        start, length = int(offsets[index]), int(lengths[index])
        if length > max_row_count:
            count = count_tiles(length - 1, max_row_count - 1)
            cuts = [start + (length - 1) * k // count for k in range(count + 1)]
            groups.append([])
            for k in range(count):
                rows, sizes = slice(cuts[k], cuts[k + 1] + 1), np.diff(cuts[k : k + 2]) + 1
                groups[-1].append(
                    Block(device, rows, index, 0 * sizes, sizes, k > 0, k < count - 1)
                )
            index += 1
        else:
            remaining = int(ends[-1]) - start
            size = count_tiles(remaining, count_tiles(remaining, max_row_count))
            stop = int(np.searchsorted(ends, start + size)) + 1
            stop -= int(ends[stop - 1] - start > max_row_count)
            rows = slice(start, int(ends[stop - 1]))
            groups.append(
                [Block(device, rows, index, offsets[index:stop] - start, lengths[index:stop])]
            )
            index = stop
    return groups
