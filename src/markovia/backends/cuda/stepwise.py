"""A recursion with many states, in two launches for each step: a product, and then the scores.

A product of all chunks at once has the registers to itself. In float64, cuBLAS also reaches twice
the rate of Triton's scaled product.
"""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Integers
from ..numerics import SCALED_SEMIRING
from .device import bind_kernel, count_tiles
from .kernels.recursion import run_recursion
from .kernels.transitions import propagate_messages
from .packed_table import PackedMatrix

#: From a row count to the function that multiplies that many rows for a step index.
type Product = Callable[[int], Callable[[int], object]]


def run_stepwise(
    arguments: tuple[object, ...],
    constants: dict[str, int],
    lengths: Integers,
    scratch: Tensor,
    matrix: PackedMatrix,
) -> None:
    """Run `run_recursion`, whose `arguments` end with `scratch`, on chunks of `lengths`."""
    propagated, accumulators = torch.zeros_like(scratch[:, 0]), scratch.new_empty(len(scratch), 4)
    remaining_lengths = np.maximum.accumulate(lengths[::-1])
    row_counts = len(lengths) - remaining_lengths.searchsorted(np.arange(lengths.max()), "right")
    run_step = bind_kernel(run_recursion, *arguments, propagated, accumulators, 0, **constants)
    if (semiring := constants["SEMIRING"]) == SCALED_SEMIRING:
        product = _bind_scaled_product(scratch, matrix.weights, propagated)
    else:
        product = _bind_log_product(scratch, matrix, propagated, semiring)
    with torch.cuda.device_of(scratch):
        for row_count, indices in itertools.groupby(range(len(row_counts)), row_counts.item):
            multiply_rows = product(row_count)
            for index in indices:
                if index:
                    multiply_rows(index)
                run_step(row_count, index)


def _bind_scaled_product(scratch: Tensor, weights: Tensor, propagated: Tensor) -> Product:
    def select_rows(row_count: int) -> Callable[[int], object]:
        messages = scratch[:row_count, :, : len(weights)].unbind(1)
        output = propagated[:row_count, : len(weights)]
        return lambda index: torch.mm(messages[(index + 1) % 2], weights, out=output)

    return select_rows


def _bind_log_product(
    scratch: Tensor, matrix: PackedMatrix, propagated: Tensor, semiring: int
) -> Product:
    tiling, tile_count = matrix.tiling, len(matrix.weights)
    launch = bind_kernel(
        propagate_messages,
        *(scratch, matrix.weights, propagated, 0),
        SEMIRING=semiring,
        ROWS=tiling.rows,
        STATES=tiling.states,
        SLOTS=tiling.slots,
        DEPTH=matrix.depth,
        TILE_COUNT=tile_count,
        WIDTH=propagated.shape[1],
        num_warps=tiling.warps,
    )
    return lambda row_count: partial(launch, count_tiles(row_count, tiling.rows) * tile_count)
