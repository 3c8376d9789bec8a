"""Chunks: parts of sequences that can run independently, and their grouping into lanes.

A chunk is a row of integer fields. `LEFT_BOUNDARY` is the row of its forward message, and
`RIGHT_BOUNDARY` that of its backward message. Row 0 is the start or the end of a sequence. The
step at any other boundary is in both its chunks, and is owned by the chunk that starts there.

A group of `lane_count` chunks runs at a time, longest first, and `group` is the index of its first
chunk. With 8 lanes a vector holds one state of eight chunks; with 1, eight states of one chunk.
"""

import numpy as np

from ....core.arrays import Integers
from ...simd.arithmetic import minimum, where
from ...simd.compiler import compile_inline, compile_kernel
from ...simd.memory import load_scalar, store_integers, store_scalar
from ...simd.vectors import LANES, Vector, get_lane_indices, splat
from ...tuning import MIN_LANE_OCCUPANCY, RADIX_BIT_COUNT

FIELD_COUNT = 6
START_INDEX, LENGTH, LEFT_BOUNDARY, RIGHT_BOUNDARY, CHUNK_INDEX, SEQUENCE_INDEX = range(FIELD_COUNT)
BLOCK_FIELD_COUNT = 4
FIRST_CHUNK, STOP_CHUNK, LANE_COUNT, ROW_COUNT = range(BLOCK_FIELD_COUNT)  # Of a block table.


@compile_inline
def load_field(chunks: Integers, group: int, lane_count: int, field: int) -> Vector:
    """One field of a group's chunks, by lane, with 0 in lanes that have no chunk."""
    if lane_count == 1:
        return splat(chunks[group, field])
    values = splat(0.0)
    for lane in range(min(LANES, len(chunks) - group)):
        values = where(get_lane_indices() == lane, chunks[group + lane, field], values)
    return values


@compile_inline
def count_owned_steps(chunks: Integers, group: int, lane_count: int) -> Vector:
    """The length of each chunk, without a last step that the next chunk owns."""
    lengths = load_field(chunks, group, lane_count, LENGTH)
    return lengths - minimum(load_field(chunks, group, lane_count, RIGHT_BOUNDARY), 1.0)


@compile_inline
def _store_chunk(
    chunks: Integers, index: int, start: int, length: int, left: int, right: int, sequence: int
) -> None:
    offset = index * FIELD_COUNT
    store_scalar(chunks, offset + START_INDEX, start)
    store_scalar(chunks, offset + LENGTH, length)
    store_scalar(chunks, offset + LEFT_BOUNDARY, left)
    store_scalar(chunks, offset + RIGHT_BOUNDARY, right)
    store_scalar(chunks, offset + CHUNK_INDEX, index)
    store_scalar(chunks, offset + SEQUENCE_INDEX, sequence)


@compile_kernel
def fill_chunk_parts(chunks: Integers, counts: Integers, direction: int, out: Integers) -> None:
    """Divide the chunk of each sequence evenly into its entry of `counts` parts."""
    index = 0
    for sequence in range(len(chunks)):
        first_step = load_scalar(chunks, sequence * FIELD_COUNT + START_INDEX)
        length = load_scalar(chunks, sequence * FIELD_COUNT + LENGTH) - 1
        count = load_scalar(counts, sequence)
        for rank in range(count):
            start, end = rank * length // count, (rank + 1) * length // count
            left = index - sequence if rank > 0 else 0
            right = index - sequence + 1 if rank + 1 < count else 0
            _store_chunk(
                out, index, first_step + direction * start, end - start + 1, left, right, sequence
            )
            index += 1


@compile_kernel
def measure_lengths(chunks: Integers) -> tuple[int, int, int]:
    """Their sum, minimum and maximum."""
    total, min_length, max_length = 0, load_scalar(chunks, LENGTH), 0
    for offset in range(LENGTH, chunks.size, FIELD_COUNT):
        length = load_scalar(chunks, offset)
        total += length
        min_length = length if length < min_length else min_length
        max_length = length if length > max_length else max_length
    return total, min_length, max_length


@compile_kernel
def fill_sequence_chunks(offsets: Integers, lengths: Integers, chunks: Integers) -> None:
    """Write one chunk for each sequence."""
    for index in range(len(lengths)):
        _store_chunk(
            chunks, index, load_scalar(offsets, index), load_scalar(lengths, index), 0, 0, index
        )


@compile_kernel
def _sort_by_digit(
    chunks: Integers, max_length: int, shift: int, offsets: Integers, out: Integers
) -> None:
    mask = len(offsets) - 2
    for source in range(0, chunks.size, FIELD_COUNT):
        digit = (max_length - load_scalar(chunks, source + LENGTH)) >> shift & mask
        store_scalar(offsets, digit + 1, load_scalar(offsets, digit + 1) + FIELD_COUNT)
    for digit in range(mask):
        store_scalar(
            offsets, digit + 1, load_scalar(offsets, digit + 1) + load_scalar(offsets, digit)
        )
    for source in range(0, chunks.size, FIELD_COUNT):
        digit = (max_length - load_scalar(chunks, source + LENGTH)) >> shift & mask
        target = load_scalar(offsets, digit)
        store_scalar(offsets, digit, target + FIELD_COUNT)
        for field in range(FIELD_COUNT):
            store_scalar(out, target + field, load_scalar(chunks, source + field))


def sort_longest_first(chunks: Integers, min_length: int, max_length: int) -> Integers:
    """A stable radix sort. NumPy takes many times as long to reorder the rows."""
    for shift in range(0, (max_length - min_length).bit_length(), RADIX_BIT_COUNT):
        unsorted, chunks = chunks, np.empty_like(chunks)
        offsets = np.zeros(2**RADIX_BIT_COUNT + 1, np.int64)
        _sort_by_digit(unsorted, max_length, shift, offsets, chunks)
    return chunks


@compile_kernel
def fill_block_table(chunks: Integers, size: int, max_lane_length: int, blocks: Integers) -> int:
    """Group sorted `chunks` into blocks of about `size` steps, and return the block count.

    A chunk that is longer than `max_lane_length` runs alone.
    """
    count = group = 0
    while group < len(chunks):
        length, stop, step_count = chunks[group, LENGTH], min(group + LANES, len(chunks)), 0
        for index in range(group, stop):
            step_count += chunks[index, LENGTH]
        fills_lanes = step_count >= MIN_LANE_OCCUPANCY * length
        lane_count, last = LANES if fills_lanes and length <= max_lane_length else 1, count - 1
        if (
            count == 0
            or blocks[last, LANE_COUNT] != lane_count
            or (blocks[last, ROW_COUNT] + length) * lane_count > size
        ):
            blocks[count, FIRST_CHUNK], blocks[count, LANE_COUNT] = group, lane_count
            blocks[count, ROW_COUNT] = 0
            count += 1
        group = min(group + lane_count, stop)
        blocks[count - 1, STOP_CHUNK] = group
        blocks[count - 1, ROW_COUNT] += length
    return count


@compile_inline
def _estimate_block_cost(blocks: Integers, index: int) -> float:
    """In steps that run with all lanes in use."""
    is_alone = blocks[index, LANE_COUNT] == 1
    return float(blocks[index, ROW_COUNT] * (LANES / MIN_LANE_OCCUPANCY if is_alone else LANES))


@compile_kernel
def fill_range_table(blocks: Integers, task_count: int, max_cost: float, ranges: Integers) -> int:
    """Divide `blocks` evenly into tasks, and those into ranges. Return the range count.

    A row of `ranges` is (task, first block, stop block, lane count, maximum row count).
    """
    total_cost = end = 0.0
    for index in range(len(blocks)):
        total_cost += _estimate_block_cost(blocks, index)
    count, previous_key, first_block, max_row_count = 0, -1, 0, 0
    for index in range(len(blocks)):
        midpoint = end + _estimate_block_cost(blocks, index) / 2
        end += _estimate_block_cost(blocks, index)
        task, lane_count = int(midpoint * task_count / total_cost), blocks[index, LANE_COUNT]
        key = (task + int(midpoint / max_cost)) * 2 * LANES + lane_count
        if key != previous_key:
            count, previous_key, first_block, max_row_count = count + 1, key, index, 0
        max_row_count = max(max_row_count, blocks[index, ROW_COUNT])
        fields = task, first_block, index + 1, lane_count, max_row_count
        for column in range(len(fields)):
            store_scalar(ranges, (count - 1) * len(fields) + column, fields[column])
    return count


@compile_kernel
def fill_step_indices(chunks: Integers, lane_count: int, direction: int, out: Integers) -> None:
    """Write a block's step indices in execution order. A chunk is padded with its `~last` index."""
    offset = 0
    for group in range(0, len(chunks), lane_count):
        row_count = chunks[group, LENGTH]
        starts = load_field(chunks, group, lane_count, START_INDEX)
        owned_lengths = count_owned_steps(chunks, group, lane_count)
        lengths = load_field(chunks, group, lane_count, LENGTH)
        starts = where(lengths > 0.0, starts, chunks[group, START_INDEX])
        last_steps = lengths - minimum(lengths, 1.0)
        steps = get_lane_indices() if lane_count == 1 else splat(0.0)
        for k in range(0, row_count * lane_count, LANES):
            indices = starts + minimum(steps, last_steps) * direction
            store_integers(out, offset + k, where(steps < owned_lengths, indices, -1.0 - indices))
            steps += LANES // lane_count
        offset += row_count * lane_count
    for k in range(offset, len(out)):
        out[k] = ~chunks[0, START_INDEX]
