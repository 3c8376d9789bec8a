"""Absorption probabilities, mean hitting times and matrix powers."""

import numpy as np

from ..backends.routines.elimination import back_substitute_rhs
from ..backends.table import TransitionTable
from ..core.arrays import Array, Floats, Integers
from .classes import build_sparse_matrix, classify_states, compute_distances, select_states
from .reduction import reduce_chain

_MAX_RESULT_SIZE = 200_000_000
_MAX_RELATIVE_RESIDUAL = 1e-8


def _solve_absorbing_system(table: TransitionTable, exits: Floats, rewards: Floats) -> Floats:
    """For a transient chain, the probability of each exit and then each expected total reward.

    `exits` and `rewards` hold the values for one visit. They and the result have a row per state.
    """
    rhs = np.column_stack([exits, rewards])
    if (reduced := reduce_chain(table, rhs, exits.shape[1])) is None:
        return _solve_iteratively(table, rhs, exits.sum(axis=1))
    back_substitute_rhs(*reduced.layout, reduced.rhs)
    rhs[reduced.order] = reduced.rhs
    return rhs


def _solve_iteratively(table: TransitionTable, rhs: Floats, exit_totals: Floats) -> Floats:
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import bicgstab

    matrix = build_sparse_matrix(table)
    matrix.setdiag(0)
    outflows = matrix.sum(axis=1) + exit_totals
    system = (diags_array(outflows) - matrix) / outflows[:, None]
    for column in rhs.T:
        scaled = column / outflows
        column[:] = bicgstab(system.tocsr(), scaled, rtol=1e-13, maxiter=500)[0]
        if not np.abs(system @ column - scaled).max() <= _MAX_RELATIVE_RESIDUAL * scaled.max():
            raise ValueError(
                f"the system for {table.state_count:,} transient states has too much fill-in for "
                f"elimination, and BiCGSTAB did not reach a residual of {_MAX_RELATIVE_RESIDUAL}"
            )
    return rhs


def validate_table_size(row_count: int, column_count: int) -> None:
    """Raise ValueError if a dense result of this shape would be too large."""
    if row_count * column_count > _MAX_RESULT_SIZE:
        raise ValueError(
            f"the result would be {row_count:,} x {column_count:,}; "
            f"the limit is {_MAX_RESULT_SIZE:,} entries"
        )


def compute_absorption_probabilities(table: TransitionTable) -> Floats:
    """Shape (N, C): from each state, the probability of absorption into each closed class."""
    labels, closed = classify_states(table)
    validate_table_size(table.state_count, int(closed.sum()))
    result, is_recurrent = np.zeros((table.state_count, closed.sum())), closed[labels]
    result[is_recurrent, (np.cumsum(closed) - 1)[labels[is_recurrent]]] = 1.0
    if len(states := np.flatnonzero(~is_recurrent)):
        exits = build_sparse_matrix(table)[states] @ result
        result[states] = _solve_absorbing_system(select_states(table, states), exits, exits[:, :0])
    return result


def compute_conditional_times(table: TransitionTable, probabilities: Floats) -> Floats:
    """Shape (N, C): the mean time to each closed class, given absorption in it; NaN if impossible.

    `probabilities` are those of absorption. As rewards, they count only the time on such paths.
    """
    labels, closed = classify_states(table)
    totals = np.zeros(probabilities.shape)
    if len(states := np.flatnonzero(~closed[labels])):
        exits = (build_sparse_matrix(table)[states] @ (1.0 * closed[labels]))[:, None]
        solution = _solve_absorbing_system(
            select_states(table, states), exits, probabilities[states]
        )
        totals[states] = solution[:, 1:]
    return totals / np.where(probabilities > 0, probabilities, np.nan)


def compute_hitting_times(table: TransitionTable, is_target: Array) -> Floats:
    """The mean time to the first target state; inf where its probability is below 1."""
    from scipy.sparse import diags_array

    matrix = diags_array(1.0 * ~is_target) @ build_sparse_matrix(table)
    matrix.eliminate_zeros()
    cannot_hit = np.isinf(compute_distances(matrix.T, np.flatnonzero(is_target)))
    times = np.zeros(table.state_count)
    if cannot_hit.any():
        times[np.isfinite(compute_distances(matrix.T, np.flatnonzero(cannot_hit)))] = np.inf
    if len(states := np.flatnonzero((times == 0) & ~is_target)):
        exits, rewards = (matrix[states] @ (1.0 * is_target))[:, None], np.ones(len(states))
        times[states] = _solve_absorbing_system(select_states(table, states), exits, rewards)[:, 1]
    return times


def compute_all_hitting_times(table: TransitionTable) -> Floats:
    """Shape (N, N): the mean time from state i to state j."""
    validate_table_size(table.state_count, table.state_count)
    if len(classify_states(table).closed) == 1:
        return _solve_times_recursively(table.matrix, np.ones(table.state_count))
    states = np.arange(table.state_count)
    return np.column_stack([compute_hitting_times(table, states == j) for j in states])


def _solve_times_recursively(matrix: Floats, durations: Floats) -> Floats:
    """Solve the chain censored to each half of the states, and add the time to enter that half."""
    times = np.zeros(matrix.shape)
    halves: list[Integers] = np.array_split(np.arange(len(matrix)), 2)
    for inner, outer in (halves, halves[::-1]) if len(matrix) > 1 else ():
        table = TransitionTable(durations[outer], matrix[np.ix_(outer, outer)])
        entries = _solve_absorbing_system(table, matrix[np.ix_(outer, inner)], durations[outer])
        excursions = matrix[np.ix_(inner, outer)] @ entries
        censored = matrix[np.ix_(inner, inner)] + excursions[:, :-1]
        inner_times = _solve_times_recursively(censored, durations[inner] + excursions[:, -1])
        times[np.ix_(inner, inner)] = inner_times
        times[np.ix_(outer, inner)] = entries[:, -1:] + entries[:, :-1] @ inner_times
    return times


def compute_matrix_power(matrix: Floats, exponent: int) -> Floats:
    """A power of a stochastic matrix. Rows are renormalized, or rounding errors would compound."""
    result = np.eye(len(matrix))
    for bit in f"{exponent:b}":
        result = result @ result @ matrix if bit == "1" else result @ result
        result /= result.sum(axis=1, keepdims=True)
    return result
