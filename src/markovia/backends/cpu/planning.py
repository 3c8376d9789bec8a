"""Grouping chunks into cache-sized blocks, and blocks into tasks for the thread pool."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import Integers
from ...core.threads import reduce_tasks
from .. import tuning
from .kernels.chunks import (
    BLOCK_FIELD_COUNT,
    LANE_COUNT,
    LENGTH,
    ROW_COUNT,
    fill_block_table,
    fill_range_table,
    measure_lengths,
    sort_longest_first,
)


class BlockRange(NamedTuple):
    """Blocks with one lane count, which run without a check for interrupts.

    Attributes:
        blocks: Rows as `fill_block_table` writes them, which index `chunks`.
    """

    chunks: Integers
    blocks: Integers
    lane_count: int
    max_row_count: int


type Task = list[BlockRange]


def plan_single_chunk(chunks: Integers) -> BlockRange:
    length = chunks.item(LENGTH)
    return BlockRange(chunks, np.array([[0, 1, 1, length]]), 1, length)


def plan_tasks(
    chunks: Integers,
    width: int,
    step_ns: float,
    statistics_size: int,
    is_fused: bool,
    max_lane_length: int,
) -> list[Task]:
    """Group `chunks` into blocks and tasks. The plan does not depend on the thread count.

    Args:
        width: The float64 values that one step occupies in the widest buffer.
        statistics_size: The size of what each task accumulates, which limits the task count.
        is_fused: Whether a range of blocks is one call, so that small blocks cost nothing.
        max_lane_length: A longer chunk runs alone.
    """
    if len(chunks) == 1:
        return [[plan_single_chunk(chunks)]]
    chunks = np.ascontiguousarray(chunks)
    lengths = step_count, _, max_length = measure_lengths(chunks)
    task_count = _count_tasks(step_count * step_ns, statistics_size)
    limits = width, step_ns, is_fused, max_lane_length
    part_count = step_count // max_length // tuning.MIN_SORTED_CHUNK_COUNT
    if (part_count := min(part_count, task_count)) < 2:
        return _group_chunks(chunks, lengths, task_count, *limits)

    def plan_part(_: object, part: Integers) -> list[Task]:
        part_lengths = measure_lengths(part)
        count = max(round(task_count * part_lengths[0] / step_count), 1)
        return _group_chunks(part, part_lengths, count, *limits)

    # Consecutive parts are sorted in parallel, and each task then reads a smaller range of rows.
    parts = reduce_tasks(plan_part, [[part] for part in np.array_split(chunks, part_count)])
    return list(itertools.chain.from_iterable(parts))


def _group_chunks(
    chunks: Integers,
    lengths: tuple[int, int, int],
    task_count: int,
    width: int,
    step_ns: float,
    is_fused: bool,
    max_lane_length: int,
) -> list[Task]:
    """Sort `chunks`, whose `lengths` are from `measure_lengths`, and divide them into tasks."""
    chunks, step_count = sort_longest_first(chunks, *lengths[1:]), lengths[0]
    buffer_size = tuning.FUSED_BUFFER_SIZE if is_fused else tuning.BUFFER_SIZE
    max_cost = tuning.MAX_BLOCK_NS / step_ns
    block_size = step_count / (4 * task_count if is_fused and task_count > 1 else task_count - 0.5)
    block_size = min(block_size, buffer_size / width, max_cost)
    blocks = np.empty((len(chunks), BLOCK_FIELD_COUNT), np.int64)
    blocks = blocks[: fill_block_table(chunks, int(block_size), max_lane_length, blocks)].copy()
    if len(blocks) == 1:
        return [[BlockRange(chunks, blocks, blocks.item(LANE_COUNT), blocks.item(ROW_COUNT))]]

    ranges = np.empty((len(blocks), 5), np.int64)
    range_count = fill_range_table(blocks, task_count, max_cost, ranges)
    tasks: dict[int, Task] = {}
    for task, start, stop, *shape in ranges[:range_count].tolist():
        tasks.setdefault(task, []).append(BlockRange(chunks, blocks[start:stop], *shape))
    return list(tasks.values())


def _count_tasks(time_ns: float, statistics_size: int) -> int:
    """A power of two that grows with the root of the work, so the cost of each task fades too."""
    # An E-step's tasks must be longer: parallel runs contend for the GIL after each one.
    limit = time_ns / tuning.MIN_TASK_NS
    time_ns *= tuning.E_STEP_TIME_FACTOR if statistics_size else 1
    limit = min(limit, 1 + math.sqrt(time_ns / tuning.MIN_TASK_NS), tuning.MAX_TASK_COUNT)
    if statistics_size:
        merge_limit = time_ns / (tuning.STATISTIC_MERGE_NS * statistics_size)
        limit = min(limit, max(min(merge_limit, 8 * tuning.MAX_BUFFER_SIZE / statistics_size), 2))
    return 1 << max(int(limit).bit_length() - 1, 0)
