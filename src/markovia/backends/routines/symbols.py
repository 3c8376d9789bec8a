"""Encoding and counting symbols."""

import numpy as np

from ...core.arrays import Array, Floats, Integers
from ..simd.compiler import compile_kernel
from ..simd.memory import load_scalar, store_scalar
from ..simd.prefetch import get_row_index, prefetch_row
from ..simd.vectors import LANES
from ..tuning import FAR_PREFETCH_DISTANCE


@compile_kernel
def look_up_codes(
    step_indices: Integers, codes: Integers, values: Array, min_value: int, lookup: Integers
) -> bool:
    """Encode whole tiles of `values` at `step_indices`. Return whether no code is negative.

    `lookup` has the codes of the integers from `min_value` on, then of other numbers, then of NaN.
    """
    unknown_index, sign_bits = np.uint64(len(lookup) - 2), 0
    for t in range(len(step_indices) // LANES):
        prefetch_row(values, step_indices, t * LANES + t % LANES, FAR_PREFETCH_DISTANCE, 1, 0)
        for i in range(t * LANES, (t + 1) * LANES):
            value = load_scalar(values, get_row_index(step_indices, i))
            overflows = isinstance(value, (float, np.float32)) and not -(2**62) < value < 2**62
            integer = 0 if overflows else np.int64(value)
            index = min(np.uint64(integer - min_value), unknown_index)
            if value != integer:
                index = unknown_index + np.uint64(value != value)
            code = load_scalar(lookup, index)
            store_scalar(codes, i, code)
            sign_bits |= code
    return sign_bits >= 0


@compile_kernel
def count_pairs(codes: Integers, lengths: Integers, weights: Floats, counts: Floats) -> None:
    """Add each sequence's weight to `counts[previous code + 1, code]`; first steps use row 0."""
    start = 0
    for sequence in range(len(lengths)):
        row, weight = 0, weights[sequence]
        for t in range(start, start + lengths[sequence]):
            offset = row * counts.shape[1] + load_scalar(codes, t)
            store_scalar(counts, offset, load_scalar(counts, offset) + weight)
            row = load_scalar(codes, t) + 1
        start += lengths[sequence]


@compile_kernel
def mark_present_values(values: Array, min_value: int, is_present: Array) -> None:
    """Set `is_present[value - min_value]` for each of the integer `values`."""
    for i in range(len(values)):
        store_scalar(is_present, np.int64(load_scalar(values, i)) - min_value, 1)
