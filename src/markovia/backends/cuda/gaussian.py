"""Gaussian distances, scores and moments, on tensors."""

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Floats
from ...core.special import HALF_LOG_TAU
from .. import tuning
from ..statistics import MIN_DIVISOR, Moments
from .device import choose_tile_size, count_tiles, download_array, launch_kernel, upload_array
from .kernels import gaussian as kernels
from .reductions import plan_groups

_PRODUCT_TILE_SIZE = 16  # The smallest that the tensor cores take.


def compute_diagonal_scores(x: Tensor, means: Floats, variances: Floats) -> Tensor:
    """Log scores of shape (T, N), without the columns that are NaN."""
    parameters = np.array([means, (2 * variances) ** -0.5, np.log(variances) / 2 + HALF_LOG_TAU])
    scores, state_tile = x.new_empty(len(x), len(means)), choose_tile_size(len(means), 64)
    step_tile = tuning.GPU_TILE_SIZE // state_tile
    launch_kernel(
        kernels.compute_diagonal_scores,
        (count_tiles(len(x), step_tile), count_tiles(len(means), state_tile)),
        *(x, upload_array(parameters.transpose(2, 0, 1), x.device), scores, len(x), *means.shape),
        STEPS=step_tile,
        STATES=state_tile,
    )
    return scores


def compute_distances(x: Tensor, means: Floats, whitening: Floats) -> tuple[Tensor, Tensor]:
    """Squared Mahalanobis distances of shape (T, N), and each state's log density at distance 0."""
    distances, step_tile = x.new_empty(len(x), len(means)), 128
    launch_kernel(
        kernels.compute_whitened_distances,
        (count_tiles(len(x), step_tile) * len(means),),
        *(x, upload_array(means, x.device), upload_array(whitening, x.device), distances, len(x)),
        *whitening.shape,
        STEPS=step_tile,
        COLUMNS=_PRODUCT_TILE_SIZE,
    )
    diagonal = np.einsum("nii->ni", whitening[..., -whitening.shape[1] :])
    return distances, upload_array((np.log(diagonal) - HALF_LOG_TAU).sum(axis=1), x.device)


def compute_moments(x: Tensor, weights: Tensor, *, is_diagonal: bool) -> Moments:
    """Weighted moments, by the corrected two-pass algorithm. Only diagonal ones allow NaN."""
    weights = weights.contiguous()
    centers = x.new_zeros(weights.shape[1], x.shape[1])
    for _ in range(2):
        counts, deviations, squares = _sum_deviations(x, weights, centers)
        shifts = deviations / counts.clamp(min=MIN_DIVISOR)
        centers = centers + shifts
    if is_diagonal:
        squares = (squares - shifts * deviations).clamp_(min=0.0)
        return Moments(*download_array(torch.stack([counts, centers, squares])))
    shape, step_tile = (*centers.shape, x.shape[1]), 64
    group_count, group_size = plan_groups(len(x), step_tile, int(np.prod(shape)))
    sums = x.new_empty(group_count, *shape)
    launch_kernel(
        kernels.sum_deviation_products,
        (count_tiles(x.shape[1], _PRODUCT_TILE_SIZE) ** 2 * len(centers), group_count),
        *(x, weights, centers, sums, len(x), group_size, *centers.shape),
        STEPS=step_tile,
        COLUMNS=_PRODUCT_TILE_SIZE,
        num_warps=2,
    )
    return Moments(
        download_array(counts[:, :1]), download_array(centers), download_array(sums.sum(0))
    )


def _sum_deviations(x: Tensor, weights: Tensor, centers: Tensor) -> Tensor:
    state_count, column_count = centers.shape
    state_tile, column_tile = choose_tile_size(state_count, 32), choose_tile_size(column_count, 8)
    step_tile = tuning.GPU_TILE_SIZE // (state_tile * column_tile)
    group_count, group_size = plan_groups(len(x), step_tile, 3 * centers.numel())
    sums = x.new_empty(group_count, 3, *centers.shape)
    launch_kernel(
        kernels.sum_deviations,
        (count_tiles(column_count, column_tile), count_tiles(state_count, state_tile), group_count),
        *(x, weights, centers, sums, len(x), group_size, *centers.shape),
        STEPS=step_tile,
        STATES=state_tile,
        COLUMNS=column_tile,
    )
    return sums.sum(0)
