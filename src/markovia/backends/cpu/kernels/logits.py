"""Transitions that depend on covariates, as tiles with a column for each of the N * N edges.

Row r of a block holds the transition from that row to the next, which the later step determines.
"""

import math

from ....core.arrays import Floats, Integers
from ...simd.arithmetic import fma, maximum
from ...simd.compiler import compile_kernel
from ...simd.elementary import exp, log
from ...simd.memory import allocate_indices, load, load_scalar, load_splat, store, store_scalar
from ...simd.prefetch import get_row_index, prefetch_row
from ...simd.vectors import LANES, splat
from ...tuning import FAR_PREFETCH_DISTANCE


@compile_kernel
def read_features(table: Floats, step_indices: Integers, lane_count: int, tiles: Floats) -> None:
    """Fill `tiles` with the row of `table` for each transition. The intercept is not read."""
    width, last, offsets = table.shape[1], len(step_indices) - 1, allocate_indices()
    for t in range(len(tiles)):
        prefetch_row(table, step_indices, t * LANES + t % LANES, FAR_PREFETCH_DISTANCE, width, 0)
        for lane in range(LANES):
            index = t * LANES + lane
            following = get_row_index(step_indices, min(index + lane_count, last))
            offsets[lane] = max(get_row_index(step_indices, index), following) * width
        store(tiles, t * width * LANES, splat(1.0))
        for p in range(1, width):
            for lane in range(LANES):
                value = load_scalar(table, offsets[lane] + p)
                store_scalar(tiles, (t * width + p) * LANES + lane, value if value == value else 0)


@compile_kernel
def compute_edge_weights(features: Floats, coefficients: Floats, is_log: bool, out: Floats) -> None:
    """The softmax of each source state's logits, or its logarithm."""
    state_count, width = coefficients.shape[0], coefficients.shape[2]
    for t in range(len(out)):
        for i in range(state_count):
            start, row_max = (t * state_count + i) * state_count * LANES, splat(-math.inf)
            stop = start + state_count * LANES
            for j in range(state_count):
                offset = (i * state_count + j) * width
                logit = load_splat(coefficients, offset)
                for p in range(1, width):
                    feature = load(features, (t * width + p) * LANES)
                    logit = fma(load_splat(coefficients, offset + p), feature, logit)
                store(out, start + j * LANES, logit)
                row_max = maximum(logit, row_max)
            total = splat(0.0)
            for k in range(start, stop, LANES):
                shifted = load(out, k) - row_max
                weight = exp(shifted)
                store(out, k, shifted if is_log else weight)
                total += weight
            if is_log:
                shift = log(total)
                for k in range(start, stop, LANES):
                    store(out, k, load(out, k) - shift)
            else:
                factor = 1.0 / total
                for k in range(start, stop, LANES):
                    store(out, k, load(out, k) * factor)


@compile_kernel
def compute_pair_tiles(
    alphas: Floats, weights: Floats, weighted_betas: Floats, out: Floats
) -> None:
    """The expected count of each edge, from the scaled backward kernel's results."""
    state_count = alphas.shape[1]
    for t in range(len(weighted_betas)):
        for i in range(state_count):
            alpha = load(alphas, (t * state_count + i) * LANES)
            for j in range(state_count):
                offset = ((t * state_count + i) * state_count + j) * LANES
                beta = load(weighted_betas, (t * state_count + j) * LANES)
                store(out, offset, alpha * load(weights, offset) * beta)


@compile_kernel
def compute_derivative_terms(
    pairs: Floats, weights: Floats, features: Floats, terms: Floats, products: Floats
) -> None:
    """Fill two sets of tiles, whose cross product has the sums of `compute_logit_derivatives`.

    Args:
        terms: For each edge, its count; then its count minus the expected one; then, for each
            source and each pair of its targets, the source's count times both their weights.
        products: The upper triangle of the outer product of the features, in row-major order.
    """
    edge_count, width = pairs.shape[1], features.shape[1]
    state_count = int(math.sqrt(edge_count) + 0.5)
    for t in range(len(terms)):
        source, target = t * edge_count * LANES, t * terms.shape[1] * LANES
        offset = target + 2 * edge_count * LANES
        for start in range(0, edge_count * LANES, state_count * LANES):
            stop, total = start + state_count * LANES, splat(0.0)
            for j in range(start, stop, LANES):
                total += load(pairs, source + j)
            for j in range(start, stop, LANES):
                count, expected = load(pairs, source + j), total * load(weights, source + j)
                store(terms, target + j, count)
                store(terms, target + edge_count * LANES + j, count - expected)
                for k in range(j + LANES, stop, LANES):
                    store(terms, offset, expected * load(weights, source + k))
                    offset += LANES
        offset = t * products.shape[1] * LANES
        for p in range(t * width * LANES, (t + 1) * width * LANES, LANES):
            for q in range(p, (t + 1) * width * LANES, LANES):
                store(products, offset, load(features, p) * load(features, q))
                offset += LANES
