"""A path as segments of one state, with the posterior confidence of each."""

import numpy as np

from ..backends.interface import LikelihoodSource
from ..backends.selection import get_backend
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers, iterate_row_blocks
from ..data.sequences import Sequences


def find_segment_bounds(path: Integers, sequences: Sequences) -> Integers:
    """The first step of each segment, followed by the length of `path`."""
    bounds = [sequences.offsets, np.array([len(path)])]
    for offset, block in iterate_row_blocks(path):  # A genome's path is too large to copy.
        following = path[offset + 1 : offset + 1 + len(block)]
        bounds.append(offset + 1 + np.flatnonzero(following != block[: len(following)]))
    return np.unique(np.concatenate(bounds))


def compute_segment_confidences(
    table: TransitionTable,
    source: LikelihoodSource,
    bounds: Integers,
    states: Integers,
    projection: Floats | None = None,
) -> Floats:
    """The mean posterior of each segment's state over its steps, without a T x N array."""
    sums = get_backend(source.sequences).sum_segment_posteriors(
        table, source, bounds, states, projection
    )
    return np.minimum(sums / (bounds[1:] - bounds[:-1]), 1.0)
