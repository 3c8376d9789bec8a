"""Copying between tables and tiles.

A table has a row for each step. A tile holds eight steps, one in each lane, as a vector for each
column: `tiles[t, j, lane]` is column j of row `indices[8 * t + lane]`. An index of `~row` marks
padding, which is read but never written.
"""

import functools

import numpy as np

from ....core.arrays import Array, Floats, Integers, make_read_only
from ...simd.arithmetic import fabs, maximum
from ...simd.compiler import compile_inline, compile_kernel
from ...simd.lanes import any_lane, sum_registers
from ...simd.memory import (
    allocate_indices,
    load,
    load_columns,
    load_scalar,
    store,
    store_pair,
    store_scalar,
)
from ...simd.prefetch import get_row_index, prefetch_row
from ...simd.vectors import HALF_PANEL_SIZE, LANES, splat, splat_panel
from ...tuning import (
    BUFFER_SIZE,
    FAR_PREFETCH_DISTANCE,
    MAX_CACHED_TABLE_SIZE,
    NEAR_PREFETCH_DISTANCE,
)

_SHORT_RANGE = np.arange(BUFFER_SIZE)
_get_long_range = functools.lru_cache(maxsize=1)(np.arange)


def get_row_range(count: int) -> Integers:
    """The indices of at least `count` consecutive rows. The result is shared."""
    return _SHORT_RANGE if count <= len(_SHORT_RANGE) else _get_long_range(1 << count.bit_length())


@compile_inline
def _prefetch_tile(table: Array, indices: Integers, t: int, width: int) -> None:
    stride = table.shape[1]
    if width < LANES:
        prefetch_row(table, indices, t * LANES + t % LANES, FAR_PREFETCH_DISTANCE, stride, 0)
        return
    for i in range(t * LANES, (t + 1) * LANES):
        for j in range(0, width, LANES):
            prefetch_row(table, indices, i, NEAR_PREFETCH_DISTANCE, stride, j)


@compile_inline
def gather_rows(table: Array, indices: Integers, tiles: Floats, is_cached: bool) -> None:
    """`read_rows` for a read-only `table`. Unless `is_cached`, it prefetches the rows."""
    width, offsets = tiles.shape[1], allocate_indices()
    for t in range(len(tiles)):
        if not is_cached:
            _prefetch_tile(table, indices, t, width)
        for lane in range(LANES):
            offsets[lane] = get_row_index(indices, t * LANES + lane) * table.shape[1]
        for j in range(0, width - 1, 2):
            pair = load_columns(table, j, offsets, splat_panel(2, 0.0))
            store(tiles, (t * width + j) * LANES, pair)
        if width % 2:
            column = load_columns(table, width - 1, offsets, splat(0.0))
            store(tiles, ((t + 1) * width - 1) * LANES, column)


@compile_kernel
def _read_rows(table: Array, indices: Integers, tiles: Floats) -> None:
    gather_rows(table, indices, tiles, table.size <= MAX_CACHED_TABLE_SIZE)


@compile_kernel
def read_values(indices: Integers, tiles: Floats, table: Array, needs_finite_test: bool) -> bool:
    """`gather_rows` for observations. Return False if the test finds an infinite one."""
    gather_rows(table, indices, tiles, False)
    magnitude = splat_panel(HALF_PANEL_SIZE, 0.0)
    size = tiles.size if needs_finite_test else 0
    stop = size - size % (HALF_PANEL_SIZE * LANES)
    for offset in range(0, stop, HALF_PANEL_SIZE * LANES):
        magnitude = maximum(fabs(load(tiles, offset, magnitude)), magnitude)
    for offset in range(stop, size, LANES):
        magnitude = maximum(fabs(load(tiles, offset)), magnitude)
    return not any_lane(sum_registers(magnitude * 0.0) != 0.0)


def read_rows(table: Array, indices: Integers, tiles: Floats) -> Floats:
    """Fill `tiles` from the rows of a `table` of any numeric type, and return them."""
    if table.flags.writeable:  # Numba would compile a second specialization for writable arrays.
        table = make_read_only(table)
    _read_rows(table, indices, tiles)
    return tiles


@compile_kernel
def write_rows(tiles: Floats, indices: Integers, table: Floats, accumulate: bool) -> None:
    """Copy `tiles` to the rows of `table` or, if `accumulate`, add them."""
    width, stride = tiles.shape[1], table.shape[1]
    for t in range(len(tiles)):
        if table.size > MAX_CACHED_TABLE_SIZE:
            _prefetch_tile(table, indices, t, width)
        for j in range(0, width - 1, 2):
            pair = load(tiles, (t * width + j) * LANES, splat_panel(2, 0.0))
            for lane in range(LANES):
                row = load_scalar(indices, t * LANES + lane)
                if row >= 0 and accumulate:
                    store_pair(table, row * stride + j, pair, lane, True)
                elif row >= 0:
                    store_pair(table, row * stride + j, pair, lane, False)
        for lane in range(LANES if width % 2 else 0):
            row = load_scalar(indices, t * LANES + lane)
            if row >= 0:
                value = load_scalar(tiles, ((t + 1) * width - 1) * LANES + lane)
                value += load_scalar(table, row * stride + width - 1) if accumulate else 0.0
                store_scalar(table, row * stride + width - 1, value)


@compile_kernel
def sum_columns_by_group(tiles: Floats, groups: Integers, out: Floats) -> None:
    """Set column g of `out` to the sum of the columns j of `tiles` with `groups[j] == g`."""
    width, group_count = tiles.shape[1], out.shape[1]
    for t in range(len(tiles)):
        for g in range(group_count):
            store(out, (t * group_count + g) * LANES, 0.0)
        for j in range(width):
            offset = (t * group_count + groups[j]) * LANES
            store(out, offset, load(out, offset) + load(tiles, (t * width + j) * LANES))


@compile_kernel
def accumulate_by_segment(
    tiles: Floats, indices: Integers, bounds: Integers, columns: Integers, sums: Floats
) -> None:
    """Add to `sums[k]` column `columns[k]` of the rows from `bounds[k]` to `bounds[k + 1]`."""
    for lane in range(LANES):
        k = 0
        for t in range(len(tiles)):
            row = load_scalar(indices, t * LANES + lane)
            if row < 0:
                continue
            if not load_scalar(bounds, k) <= row < load_scalar(bounds, k + 1):
                k, size = 0, len(sums)
                while size > 1:
                    k += size // 2 if load_scalar(bounds, k + size // 2) <= row else 0
                    size -= size // 2
            offset = (t * tiles.shape[1] + load_scalar(columns, k)) * LANES + lane
            sums[k] += load_scalar(tiles, offset)


def tiles_to_rows(tiles: Floats) -> Floats:
    return tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])


def set_tile_rows(tiles: Floats, rows: Integers, values: Floats | float) -> None:
    """Assign `values` to `rows`, which are numbered as in `tiles_to_rows`."""
    tiles[rows // LANES, :, rows % LANES] = values


@compile_kernel
def select_columns(tiles: Floats, indices: Integers, columns: Integers, out: Floats) -> None:
    """Set `out[row]` to column `columns[row]` of each row of `tiles`."""
    for i in range(len(indices)):
        row = load_scalar(indices, i)
        if row >= 0:
            offset = (i // LANES * tiles.shape[1] + load_scalar(columns, row)) * LANES + i % LANES
            store_scalar(out, row, load_scalar(tiles, offset))
