"""Stationary distributions. The diagonal is ignored, so the weights may also be rates."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..backends.routines.elimination import solve_stationary_vector
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers, group_indices, log
from .classes import build_sparse_matrix, classify_states, select_states
from .reduction import reduce_chain

# The convergence criteria of power iteration, as L1 norms.
_MAX_RESIDUAL, _MAX_DIFFERENCE = 1e-12, 1e-9
_MAX_EDGE_VISITS = 3e9
_MAX_BATCH_STATE_COUNT = 32  # Above it, arithmetic dominates the overhead of a call.


def compute_stationary_distribution(table: TransitionTable) -> Floats:
    """The stationary distribution. Raises ValueError if it is not unique."""
    if table.edge_count == table.state_count**2:  # Training calls this in every M-step.
        return _solve_irreducible_chain(table)
    labels, closed = classify_states(table)
    if closed.sum() > 1:
        raise ValueError(
            f"the chain has {closed.sum():,} closed classes, so its stationary distribution is "
            "not unique: stationary_distributions() returns one for each"
        )
    distribution, states = np.zeros(table.state_count), np.flatnonzero(closed[labels])
    distribution[states] = _solve_irreducible_chain(select_states(table, states))
    return distribution


def compute_stationary_distributions(matrices: Floats) -> Floats:
    """`compute_stationary_distribution` for each of `matrices`, which has shape (R, N, N)."""
    state_count = matrices.shape[1]
    if state_count <= _MAX_BATCH_STATE_COUNT:
        with suppress(FloatingPointError):
            return _eliminate_batch(matrices.copy())
    tables = (TransitionTable(np.full(state_count, 1 / state_count), each) for each in matrices)
    return np.array(list(map(compute_stationary_distribution, tables)))


@np.errstate(all="raise")
def _eliminate_batch(matrices: Floats) -> Floats:
    """GTH elimination in place. A zero pivot or an underflow raises `FloatingPointError`."""
    weights = np.ones(matrices.shape[:2])
    for k in range(matrices.shape[1] - 1, 0, -1):
        matrices[:, :k, k] /= matrices[:, k, :k].sum(axis=1, keepdims=True)
        matrices[:, :k, :k] += matrices[:, :k, k, None] * matrices[:, None, k, :k]
    for k in range(1, matrices.shape[1]):
        weights[:, k] = (weights[:, :k] * matrices[:, :k, k]).sum(axis=1)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def compute_class_distributions(table: TransitionTable) -> Iterator[tuple[Integers, Floats]]:
    """The states of each closed class, and their stationary distribution."""
    labels, closed = classify_states(table)
    matrix = build_sparse_matrix(table)
    for states, is_closed in zip(group_indices(labels, len(closed)), closed, strict=True):
        if is_closed and len(states) == 1:
            yield states, np.ones(1)
        elif is_closed:  # `select_states` would read all edges for each class.
            rows = matrix[states].tocoo()
            pattern = rows.row.astype(np.int64), np.searchsorted(states, rows.col)
            class_table = TransitionTable(table.initial[states], rows.data, None, pattern)
            yield states, _solve_irreducible_chain(class_table)


def _solve_irreducible_chain(table: TransitionTable) -> Floats:
    if (reduced := reduce_chain(table, np.empty((table.state_count, 0)), 0)) is None:
        return _run_power_iteration(table)
    weights, log_scales, distribution = np.zeros((3, table.state_count))
    solve_stationary_vector(*reduced.layout, reduced.pivots, weights, log_scales)
    if log_scales.any():
        log_weights = log_scales + log(weights)
        weights = np.exp(log_weights - log_weights.max())
    distribution[reduced.order] = weights / weights.sum()
    return np.asarray(distribution)


def _run_power_iteration(table: TransitionTable) -> Floats:
    """Iterate the jump chain from a uniform and from a one-hot vector, until the two agree.

    The residual alone is not enough: for a nearly decomposable chain, it is small from any start.
    """
    matrix = build_sparse_matrix(table)
    matrix.setdiag(0)
    outflows = matrix.sum(axis=1)
    jumps = (matrix / outflows[:, None]).T.tocsr()
    flows = np.zeros((table.state_count, 2))
    flows[:, 0], flows[0, 1] = 1 / table.state_count, 1.0
    residual = difference = np.inf
    for iteration in range(int(_MAX_EDGE_VISITS / jumps.nnz / 2) + 1):
        next_flows = jumps @ flows
        if iteration % 10 == 0:
            weights = flows / outflows[:, None]
            totals = weights.sum(axis=0)
            residual = np.abs(next_flows[:, 0] - flows[:, 0]).sum() / min(totals[0], 1)
            difference = np.abs(weights @ ([1, -1] / totals)).sum()
            if residual < _MAX_RESIDUAL and difference < _MAX_DIFFERENCE:
                return np.asarray(weights[:, 0] / totals[0])
        flows = 0.8 * next_flows + 0.2 * flows  # A lazy chain is aperiodic.
    raise ValueError(
        f"the stationary distribution of {table.state_count:,} states has too much fill-in for "
        f"elimination, and power iteration did not converge: the residual is {residual:.0e}, and "
        f"the results from two initial vectors differ by {difference:.0e}"
    )
