"""Sums of products over the steps in two sets of tiles: left.T @ right."""

from ....core.arrays import Floats, Integers
from ...simd.arithmetic import fma
from ...simd.compiler import compile_inline, compile_kernel
from ...simd.lanes import get_lane, reduce_add
from ...simd.memory import allocate_tile, load, load_scalar, store, store_scalar, view_floats
from ...simd.vectors import AVX512, HALF_PANEL_SIZE, LANES, Vector, splat, splat_panel
from ...tuning import MAX_UNPACKED_WIDTH, PACKING_DEPTH, PACKING_WIDTH, PAIR_PRODUCT_DEPTH
from .workspace import Workspace

# The columns in a strip of `left`, one for each accumulator panel that the inner loop names.
# A strip of `right` has `HALF_PANEL_SIZE` columns.
_STRIP_WIDTH = 4 if AVX512 else 3
PACKED_SIZE = PACKING_DEPTH * (_STRIP_WIDTH + PACKING_WIDTH) * LANES


def get_packing_buffer(workspace: Workspace) -> Floats:
    """The `packed` argument of `accumulate_cross_product`."""
    return workspace.get_array("packed", (PACKED_SIZE,))


@compile_inline
def _pack_strip(
    tiles: Floats, start: int, depth: int, column: int, width: int, out: Floats, offset: int
) -> None:
    """Copy a strip of columns to contiguous memory, because wide tiles conflict in the cache."""
    column_count = tiles.shape[1]
    for t in range(depth):
        for k in range(width):
            source = ((start + t) * column_count + column + k) * LANES
            value = load(tiles, source) if column + k < column_count else splat(0.0)
            store(out, offset + (t * width + k) * LANES, value)


@compile_inline
def _add_panel(sums: Vector, out: Floats, i: int, j: int) -> None:
    """Add the lane sums of a panel to `out[i, j:]`, and drop those that are outside `out`."""
    if i < out.shape[0]:
        spilled = allocate_tile()
        store(spilled, 0, sums)
        for k in range(min(HALF_PANEL_SIZE, out.shape[1] - j)):
            offset, total = i * out.shape[1] + j + k, reduce_add(load(spilled, k * LANES))
            store_scalar(out, offset, load_scalar(out, offset) + get_lane(total, 0))


@compile_kernel
def accumulate_cross_product(
    left: Floats, right: Floats, out: Floats, packed: Floats, is_lower: bool
) -> None:
    """out[i, j] += sum(left[:, i] * right[:, j]). If `is_lower`, j > i may be skipped."""
    is_packed, right_base = left.shape[1] > MAX_UNPACKED_WIDTH, PACKING_DEPTH * _STRIP_WIDTH
    left_strips = packed if is_packed else view_floats(left, 0, 0)
    right_strips = packed if is_packed else view_floats(right, 0, 0)
    left_stride = _STRIP_WIDTH if is_packed else left.shape[1]
    right_stride = HALF_PANEL_SIZE if is_packed else right.shape[1]
    for start in range(0, len(left), PACKING_DEPTH):
        depth = min(PACKING_DEPTH, len(left) - start)
        for column in range(0, right.shape[1], PACKING_WIDTH):
            stop = min(column + PACKING_WIDTH, right.shape[1])
            for j in range(column, stop if is_packed else column, HALF_PANEL_SIZE):
                target = (right_base + (j - column) * PACKING_DEPTH) * LANES
                _pack_strip(right, start, depth, j, HALF_PANEL_SIZE, packed, target)
            for i in range(0, left.shape[1], _STRIP_WIDTH):
                if is_packed:
                    _pack_strip(left, start, depth, i, _STRIP_WIDTH, packed, 0)
                left_offset = 0 if is_packed else start * left_stride + i
                row_stop = min(stop, i + _STRIP_WIDTH) if is_lower else stop
                for j in range(column, row_stop, HALF_PANEL_SIZE):
                    packed_offset = right_base + (j - column) * PACKING_DEPTH
                    right_offset = packed_offset if is_packed else start * right_stride + j
                    a = b = c = d = splat_panel(HALF_PANEL_SIZE, 0.0)
                    for t in range(depth):
                        offset = (left_offset + t * left_stride) * LANES
                        panel = load(right_strips, (right_offset + t * right_stride) * LANES, a)
                        a = fma(load(left_strips, offset), panel, a)
                        b = fma(load(left_strips, offset + LANES), panel, b)
                        c = fma(load(left_strips, offset + 2 * LANES), panel, c)
                        if _STRIP_WIDTH > 3:
                            d = fma(load(left_strips, offset + 3 * LANES), panel, d)
                    _add_panel(a, out, i, j)
                    _add_panel(b, out, i + 1, j)
                    _add_panel(c, out, i + 2, j)
                    if _STRIP_WIDTH > 3:
                        _add_panel(d, out, i + 3, j)


@compile_kernel
def accumulate_pair_products(left: Floats, right: Floats, out: Floats, pairs: Integers) -> None:
    """out[k] += sum(left[:, i] * right[:, j]), for each row (i, j) of `pairs`."""
    size = left.shape[1] * LANES
    for start in range(0, len(left), PAIR_PRODUCT_DEPTH):
        stop = min(start + PAIR_PRODUCT_DEPTH, len(left))
        for k in range(len(pairs)):
            i, j = load_scalar(pairs, 2 * k) * LANES, load_scalar(pairs, 2 * k + 1) * LANES
            total = splat(0.0)
            for offset in range(start * size, stop * size, size):
                total = fma(load(left, offset + i), load(right, offset + j), total)
            store_scalar(out, k, load_scalar(out, k) + get_lane(reduce_add(total), 0))
