"""k-means, for the initialization of a model."""

import math

import numpy as np

from ...core.arrays import Floats, Integers
from ..simd.arithmetic import fma, minimum, where
from ..simd.compiler import compile_inline, compile_kernel
from ..simd.lanes import get_lane, reduce_add
from ..simd.memory import load, load_scalar, load_splat, store, store_integers, store_scalar
from ..simd.vectors import LANES, Vector, splat

_LLOYD_ITERATION_COUNT = 12


@compile_inline
def _compute_distances(tiles: Floats, t: int, rows: Floats, offset: int, stride: int) -> Vector:
    """The squared distances from the points of tile t to the one at `offset` of `rows`."""
    total = splat(0.0)
    for d in range(tiles.shape[1]):
        difference = load(tiles, (t * tiles.shape[1] + d) * LANES) - load_splat(
            rows, offset + d * stride
        )
        total = fma(difference, difference, total)
    return total


@compile_kernel
def _assign_tiles(tiles: Floats, centers: Floats, labels: Integers) -> None:
    for t in range(len(tiles)):
        least, nearest = splat(math.inf), splat(0.0)
        for k in range(len(centers)):
            distances = _compute_distances(tiles, t, centers, k * tiles.shape[1], 1)
            nearest, least = where(distances < least, k, nearest), minimum(distances, least)
        store_integers(labels, t * LANES, nearest)


@compile_inline
def _select_center(tiles: Floats, distances: Floats, uniforms: Floats, k: int) -> int:
    """Of candidates sampled in proportion to `distances`, the offset of that with least inertia."""
    sums, min_inertia, best = splat(0.0), math.inf, 0
    for t in range(len(tiles)):
        sums += load(distances, t * LANES)
    for trial in range(uniforms.shape[1]):
        remainder = load_scalar(uniforms, k * uniforms.shape[1] + trial) * get_lane(
            reduce_add(sums), 0
        )
        index, inertias = 0, splat(0.0)
        while index < len(distances) - 1 and remainder >= load_scalar(distances, index):
            remainder, index = remainder - load_scalar(distances, index), index + 1
        offset = index // LANES * tiles.shape[1] * LANES + index % LANES
        for t in range(len(tiles)):
            inertias += minimum(
                load(distances, t * LANES), _compute_distances(tiles, t, tiles, offset, LANES)
            )
        inertia = get_lane(reduce_add(inertias), 0)
        best = offset if inertia < min_inertia else best
        min_inertia = min(inertia, min_inertia)
    return best


@compile_kernel
def _seed_centers(tiles: Floats, uniforms: Floats, centers: Floats, distances: Floats) -> None:
    """Greedy k-means++ for `centers[1:]`. `distances` starts as inf, and as 0 for padding."""
    width = tiles.shape[1]
    for k in range(1, len(centers)):
        for t in range(len(tiles)):
            nearest = _compute_distances(tiles, t, centers, (k - 1) * width, 1)
            store(distances, t * LANES, minimum(nearest, load(distances, t * LANES)))
        offset = _select_center(tiles, distances, uniforms, k)
        for d in range(width):
            store_scalar(centers, k * width + d, load_scalar(tiles, offset + d * LANES))


def _build_tiles(points: Floats) -> Floats:
    """Shape (tile count, D, `LANES`), padded with copies of the last point."""
    padded = np.concatenate([points, points[-1:].repeat(-len(points) % LANES, axis=0)])
    return padded.reshape(-1, LANES, points.shape[1]).mT.copy()


def assign_clusters(points: Floats, centers: Floats) -> Integers:
    """The index of each point's nearest center."""
    tiles = _build_tiles(points)
    labels = np.empty(len(tiles) * LANES, np.int64)
    _assign_tiles(tiles, centers, labels)
    return labels[: len(points)]


@compile_kernel
def _run_lloyd(
    points: Floats, tiles: Floats, centers: Floats, labels: Integers, sums: Floats
) -> None:
    """`sums` is zeros of shape (K, D + 1). It stops once the centers do not move."""
    width, has_moved, iteration = points.shape[1], True, 0
    while has_moved and iteration < _LLOYD_ITERATION_COUNT:
        _assign_tiles(tiles, centers, labels)
        has_moved, iteration = False, iteration + 1
        for i in range(len(points)):
            offset = load_scalar(labels, i) * (width + 1)
            for d in range(width + 1):
                value = load_scalar(points, i * width + d) if d < width else 1.0
                store_scalar(sums, offset + d, load_scalar(sums, offset + d) + value)
        for k in range(len(centers)):
            count = load_scalar(sums, k * (width + 1) + width)
            for d in range(width + 1):
                mean = load_scalar(sums, k * (width + 1) + d) / count
                store_scalar(sums, k * (width + 1) + d, 0.0)
                if d < width and count > 0 and mean != load_scalar(centers, k * width + d):
                    store_scalar(centers, k * width + d, mean)
                    has_moved = True


def run_k_means(points: Floats, uniforms: Floats, centers: Floats) -> None:
    """Seed `centers[1:]`, with a row of `uniforms` for each center, then run Lloyd's iterations."""
    tiles = _build_tiles(points)
    distances = np.zeros(len(tiles) * LANES)
    distances[: len(points)] = np.inf
    _seed_centers(tiles, uniforms, centers, distances)
    sums = np.zeros((len(centers), points.shape[1] + 1))
    _run_lloyd(points, tiles, centers, np.empty(len(distances), np.int64), sums)
