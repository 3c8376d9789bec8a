"""Merging weighted means and centered sums of squares, without cancellation.

R sets of moments of K columns are one flat array: R counts, R x K means and R x K x K squares.
Moments of independent columns have K = 1.
"""

from ...core.arrays import Floats
from ..simd.compiler import compile_short_kernel
from ..simd.memory import load_scalar, store_scalar


@compile_short_kernel
def merge_moments(total: Floats, part: Floats, size: int) -> None:
    """Add `part` to `total` by the update of Chan, Golub and LeVeque. `size` is K."""
    row_count = len(total) // (1 + size + size * size)
    for row in range(row_count):
        first, second = load_scalar(total, row), load_scalar(part, row)
        fraction = second / (first + second) if second != 0 else 0.0
        means, squares = row_count + row * size, row_count * (1 + size) + row * size * size
        for i in range(size - 1, -1, -1):  # Each row reads the earlier means before they change.
            mean, other_mean = load_scalar(total, means + i), load_scalar(part, means + i)
            step = (other_mean - mean) * fraction
            for j in range(i + 1):
                offset = squares + i * size + j
                difference = load_scalar(part, means + j) - load_scalar(total, means + j)
                value = load_scalar(total, offset) + load_scalar(part, offset)
                store_scalar(total, offset, value + step * (difference * first))
            if first < second:  # Start from the mean with the greater weight.
                mean, step = other_mean, (mean - other_mean) * (first / (first + second))
            store_scalar(total, means + i, mean + step)
        store_scalar(total, row, first + second)
