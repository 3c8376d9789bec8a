"""The start and transitions of one block as functions of covariates, and their derivatives."""

import functools
import math

import numpy as np

from ...core.arrays import Floats, Integers, make_read_only
from ...core.coefficients import Derivatives, assemble_logit_derivatives
from .. import tuning
from ..logits import Logits
from ..simd.elementary import MIN_SCALED_PROBABILITY
from ..simd.vectors import LANES
from .kernels.cross_product import accumulate_cross_product, get_packing_buffer
from .kernels.logits import compute_derivative_terms, compute_edge_weights, read_features
from .kernels.tiles import get_row_range, write_rows
from .kernels.workspace import Workspace


class FirstSteps:
    """The steps of a block that start a sequence. Their start weights multiply their scores.

    Args:
        offsets: The first step of every sequence.
        sequence_indices: The sequences that the block has a part of.
    """

    def __init__(
        self, logits: Logits, step_indices: Integers, offsets: Integers, sequence_indices: Integers
    ) -> None:
        steps = np.maximum(step_indices, ~step_indices)
        rows = np.flatnonzero(np.isin(steps, offsets[sequence_indices]))
        self.logits, self.sequence_indices = logits, np.searchsorted(offsets, steps[rows])
        self.index = rows // LANES, slice(None), rows % LANES

    def apply_weights(self, scores: Floats, is_log: bool) -> None:
        logs = self.logits.compute_log_probabilities(self.sequence_indices)[:, 0]
        if is_log:
            scores[self.index] += logs
        else:
            scores[self.index] *= np.exp(logs) * (logs > math.log(MIN_SCALED_PROBABILITY))

    def compute_derivatives(self, gammas: Floats) -> Derivatives:
        return self.logits.compute_derivatives(self.sequence_indices, gammas[self.index][:, None])


class EdgeTiles:
    """The features and weights of a block's transitions, as tiles in the order of its steps."""

    def __init__(
        self, logits: Logits, step_indices: Integers, lane_count: int, workspace: Workspace
    ) -> None:
        self.coefficients, self.workspace = logits.coefficients, workspace
        self.lane_count = lane_count
        self.state_count, _, width = logits.coefficients.shape
        self.features = workspace.get_tiles("edge features", len(step_indices) // LANES, width)
        read_features(make_read_only(logits.features), step_indices, lane_count, self.features)
        self._weights: dict[bool, Floats] = {}

    def allocate_tiles(self, name: str) -> Floats:
        """Tiles with a column for each edge."""
        return self.workspace.get_tiles(name, len(self.features), self.state_count**2)

    def get_weights(self, is_log: bool) -> Floats:
        if (tiles := self._weights.get(is_log)) is None:
            tiles = self._weights[is_log] = self.allocate_tiles("log edges" if is_log else "edges")
            compute_edge_weights(self.features, self.coefficients, is_log, tiles)
        return tiles

    def _as_rows(self, tiles: Floats, name: str) -> Floats:
        rows = self.workspace.get_array(name, (len(tiles) * LANES, tiles.shape[1]))
        write_rows(tiles, get_row_range(len(rows)), rows, False)
        return rows

    @functools.cached_property
    def log_rows(self) -> Floats:
        """The log weights, with a row for each step."""
        return self._as_rows(self.get_weights(True), "log edge rows")

    def pack_weights(self, is_transposed: bool) -> Floats:
        """The weights of a `PackedMatrix` in the scaled semiring."""
        tiles = self.get_weights(False)
        if is_transposed:
            shape, source = (-1, self.state_count, self.state_count, LANES), tiles
            tiles = self.allocate_tiles("transposed edges")
            tiles.reshape(shape)[:] = source.reshape(shape).swapaxes(1, 2)
        return tiles if self.lane_count == LANES else self._as_rows(tiles, "edge rows")[:, :, None]

    def accumulate_sums(self, pairs: Floats, sums: Floats | None) -> Floats:
        """Add to `sums` the terms that `unpack_sums` reads, for tiles of expected counts."""
        count, width, workspace = self.state_count, self.features.shape[1], self.workspace
        shape = 2 * count**2 + count**2 * (count - 1) // 2, width * (width + 1) // 2
        sums = np.zeros(shape) if sums is None else sums
        weights, stride = self.get_weights(False), tuning.BUFFER_SIZE // (LANES * max(shape)) + 1
        for start in range(0, len(pairs), stride):
            tile_count = min(stride, len(pairs) - start)
            terms = workspace.get_tiles("edge terms", tile_count, shape[0])
            products = workspace.get_tiles("feature products", tile_count, shape[1])
            inputs = pairs[start:], weights[start:], self.features[start:]
            compute_derivative_terms(*inputs, terms, products)
            accumulate_cross_product(terms, products, sums, get_packing_buffer(workspace), False)
        return sums


@functools.cache
def _get_triangle_indices(size: int, first_diagonal: int) -> Integers:
    """Symmetric, with each entry's index in the row-major upper triangle. The rest are 0."""
    indices, upper = np.zeros((size, size), np.int64), np.triu_indices(size, first_diagonal)
    indices[upper] = indices.T[upper] = np.arange(len(upper[0]))
    return indices


def unpack_sums(sums: Floats, logits: Logits) -> tuple[Floats, Derivatives]:
    """The expected count of each edge, and the derivatives for the coefficients of `logits`."""
    count, _, width = logits.coefficients.shape
    pair_sums = sums[2 * count**2 :] if count > 1 else sums[:1]
    pair_sums = pair_sums.reshape(count, -1, sums.shape[1]).take(_get_triangle_indices(count, 1), 1)
    pair_sums = pair_sums.take(_get_triangle_indices(width, 0), 3)
    gradient = sums[count**2 : 2 * count**2, :width]
    return sums[: count**2, 0], assemble_logit_derivatives(gradient, pair_sums)
