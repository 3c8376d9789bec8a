"""Scores and counts of symbols, in tables with a row for each code."""

from ....core.arrays import Floats, Integers
from ...simd.compiler import compile_kernel, compile_short_kernel
from ...simd.memory import load_scalar, store_scalar
from ...tuning import MAX_CACHED_TABLE_SIZE
from .tiles import gather_rows, write_rows


@compile_short_kernel
def pack_table(values: Floats, min_value: float, table: Floats) -> None:
    """Transpose N x V `values`, with 0 for those below `min_value`. A missing step's row is 1."""
    symbol_count, state_count = len(table) - 1, table.shape[1]
    for code in range(symbol_count + 1):
        for j in range(state_count):
            value = load_scalar(values, j * symbol_count + code) if code < symbol_count else 1.0
            store_scalar(table, code * state_count + j, value if value >= min_value else 0.0)


@compile_kernel
def look_up_scores(codes: Integers, out: Floats, _: Floats, table: Floats) -> bool:
    gather_rows(table, codes, out, table.size <= MAX_CACHED_TABLE_SIZE)
    return True


@compile_kernel
def accumulate_symbol_counts(codes: Integers, weights: Floats, _: Floats, counts: Floats) -> None:
    write_rows(weights, codes, counts, True)
