"""The step indices of a block, and prefetching of their rows. Padding is written as `~index`."""

import numpy as np

from ...core.arrays import Array, Integers
from .compiler import compile_inline
from .memory import load_scalar, prefetch
from .vectors import LANES


def build_tile_indices(start: int, count: int) -> Integers:
    """The indices of `count` consecutive steps, padded to whole tiles."""
    indices = np.arange(start, start + -(-count // LANES) * LANES)
    indices[count:] = ~start
    return indices


@compile_inline
def get_row_index(indices: Integers, i: int) -> int:
    """The row that `indices[i]` reads, whether or not it is padding."""
    index: int = load_scalar(indices, i)
    return index ^ (index >> 63)


@compile_inline
def prefetch_row(
    table: Array, indices: Integers, i: int, distance: int, stride: int, column: int
) -> None:
    """Prefetch for `indices[i + distance]`. The hardware cannot predict interleaved chunks."""
    prefetch(table, get_row_index(indices, min(i + distance, len(indices) - 1)) * stride + column)
