"""A block's posteriors and expected counts, from its messages."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from .. import tuning
from ..numerics import SCALED_SEMIRING
from .blocks import Block
from .device import choose_tile_size, count_tiles, launch_kernel
from .kernels.posteriors import combine_messages, count_log_edges
from .recursions import BlockInputs, MessageRecursion
from .reductions import Grouping, plan_groups, sum_outer_products


class Posteriors(NamedTuple):
    gammas: Tensor  #: A row for each step, with 0 in one that the next block owns.
    #: The counts of the entries `matrices` of the packed table's `log_weights`.
    edge_counts: Tensor | None = None
    matrices: Tensor | slice = slice(None)


def compute_posteriors(
    block: Block, alphas: Tensor, backward: MessageRecursion, step_weights: Tensor | None
) -> Posteriors:
    """Overwrite `alphas` and the messages of `backward`. Count edges if that kept its products."""
    gammas, products, table = backward.predictions, backward.products, backward.inputs.table
    assert gammas is not None
    is_scaled, state_tile = (
        backward.semiring == SCALED_SEMIRING,
        choose_tile_size(table.state_count, 512),
    )
    step_tile = tuning.GPU_TILE_SIZE // state_tile
    launch_kernel(
        combine_messages,
        (count_tiles(len(alphas), step_tile),),
        *(alphas, gammas, step_weights, *alphas.shape),
        IS_SCALED=is_scaled,
        RESCALES_ALPHAS=products is not None,
        STEPS=step_tile,
        STATES=state_tile,
    )
    if block.is_open:
        gammas[-1] = 0.0
    if products is None:
        return Posteriors(gammas)
    alphas.index_fill_(0, block.endpoints[1], 0.0 if is_scaled else -np.inf)
    if not is_scaled:
        return Posteriors(
            gammas, *_count_in_log_space(backward.inputs, alphas, products, step_weights)
        )
    sums = sum_outer_products(alphas[:-1], products[1:])
    sums = sums if table.pattern is None else sums[*table.edges]
    return Posteriors(gammas, sums * table.log_weights.exp())


def _count_in_log_space(
    inputs: BlockInputs, alphas: Tensor, products: Tensor, step_weights: Tensor | None
) -> tuple[Tensor | None, Tensor | slice]:
    table, _, matrix_offsets = inputs
    step_count, edge_count = len(alphas) - 1, table.edges.shape[1]
    if not step_count or not edge_count:
        return None, slice(None)
    edge_tile = choose_tile_size(edge_count, 64)
    step_tile = tuning.GPU_TILE_SIZE // edge_tile
    group_count, group_size = plan_groups(step_count, step_tile, edge_count)
    counts = alphas.new_empty(group_count if matrix_offsets is None else step_count, edge_count)
    launch_kernel(
        count_log_edges,
        (group_count * count_tiles(edge_count, edge_tile),),
        *(alphas, products, step_weights, *table.edges, table.log_weights, matrix_offsets, counts),
        *(step_count, group_size, table.state_count, edge_count),
        STEPS=step_tile,
        EDGES=edge_tile,
    )
    if matrix_offsets is None:
        return counts.sum(0).view(table.log_weights.shape), slice(None)
    offsets, keys = matrix_offsets[1:].unique(return_inverse=True)
    return Grouping(keys, len(offsets)).sum_rows(counts), offsets // edge_count
