"""State reduction by GTH elimination, on a dense or a banded matrix."""

from typing import NamedTuple

import numpy as np

from ..backends import tuning
from ..backends.routines.elimination import eliminate_states
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers
from .classes import build_sparse_matrix, get_nonzero_edges

# These select between elimination and the less accurate iteration, so they decide a result.
_MAX_BAND_SIZE, _MAX_OPERATION_COUNT = 150_000_000, 5e10


class ReducedChain(NamedTuple):
    """The arrays that `eliminate_states` leaves, for the states in `order`."""

    layout: tuple[Floats, int, int]  #: The band, its stride and its bandwidth.
    order: Integers
    rhs: Floats
    pivots: Floats


def reduce_chain(table: TransitionTable, rhs: Floats, exit_count: int) -> ReducedChain | None:
    """Eliminate every state. The result is None for a sparse chain with too much fill-in."""
    state_count = stride = bandwidth = table.state_count
    if table.pattern is None or state_count <= tuning.MAX_DENSE_ELIMINATION_STATE_COUNT:
        order, band = np.arange(state_count), table.matrix.flatten()
    else:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        order = reverse_cuthill_mckee(build_sparse_matrix(table).astype(bool)).astype(np.int64)
        sources, targets, weights = get_nonzero_edges(table)
        ranks = np.argsort(order)
        sources, targets = ranks[sources], ranks[targets]
        bandwidth = int(np.abs(sources - targets).max(initial=1))
        stride = min(2 * bandwidth, state_count)
        operation_count = state_count * bandwidth * (bandwidth + rhs.shape[1])
        if state_count * stride > _MAX_BAND_SIZE or operation_count > _MAX_OPERATION_COUNT:
            return None
        band = np.zeros(state_count * (stride + 1))
        band[sources * stride + targets] = weights
    rhs, pivots = rhs[order], np.empty(state_count)
    eliminate_states(band, stride, bandwidth, rhs, exit_count, pivots)
    return ReducedChain((band, stride, bandwidth), order, rhs, pivots)
