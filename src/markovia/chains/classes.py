"""The transition graph: reachability, communicating classes and periods."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..backends.table import TransitionTable
from ..core.arrays import Array, Floats, Integers

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array


class CommunicatingClasses(NamedTuple):
    """The classes, numbered in the order of their first states."""

    labels: Integers  #: The class of each state.
    closed: Array  #: For each class, whether no transition leaves it.


def get_nonzero_edges(table: TransitionTable) -> tuple[Integers, Integers, Floats]:
    """The source, target and weight of each edge whose weight is positive."""
    sources, targets, weights = table.edges
    is_positive = weights > 0
    return sources[is_positive], targets[is_positive], weights[is_positive]


def build_sparse_matrix(table: TransitionTable) -> Any:
    """The nonzero weights as a `csr_array`. `csgraph` would drop tiny entries of a dense array."""
    from scipy.sparse import csr_array

    sources, targets, weights = get_nonzero_edges(table)
    return csr_array((weights, (sources, targets)), shape=(table.state_count, table.state_count))


def classify_states(table: TransitionTable) -> CommunicatingClasses:
    """The strongly connected components."""
    if table.edge_count == table.state_count**2:
        return CommunicatingClasses(np.zeros(table.state_count, np.int64), np.ones(1, bool))
    from scipy.sparse.csgraph import connected_components

    class_count, components = connected_components(build_sparse_matrix(table), connection="strong")
    labels = np.argsort(np.argsort(np.unique(components, return_index=True)[1]))[components]
    sources, targets, _ = get_nonzero_edges(table)
    closed = np.ones(class_count, bool)
    closed[labels[sources][labels[sources] != labels[targets]]] = False
    return CommunicatingClasses(labels, closed)


def compute_distances(matrix: csr_array | csc_array, origins: Integers) -> Floats:
    """The minimum number of transitions to each state from any of `origins`, or inf."""
    from scipy.sparse.csgraph import dijkstra

    return np.asarray(dijkstra(matrix, indices=origins, unweighted=True, min_only=True))


def compute_periods(table: TransitionTable, labels: Integers) -> Integers:
    """For each class, the greatest common divisor of its cycle lengths; 0 if it has no cycle."""
    sources, targets, weights = get_nonzero_edges(table)
    is_internal = labels[sources] == labels[targets]
    sources, targets = sources[is_internal], targets[is_internal]
    internal_table = TransitionTable(table.initial, weights[is_internal], None, (sources, targets))
    roots = np.unique(labels, return_index=True)[1]
    depths = compute_distances(build_sparse_matrix(internal_table), roots).astype(np.int64)
    periods = np.zeros(len(roots), np.int64)
    np.gcd.at(periods, labels[sources], depths[sources] + 1 - depths[targets])
    return periods


def select_states(table: TransitionTable, states: Integers) -> TransitionTable:
    """The table of the transitions among the sorted `states`."""
    if len(states) == table.state_count:
        return table
    if table.pattern is None:
        return TransitionTable(table.initial[states], table.weights[np.ix_(states, states)])
    new_indices = np.full(table.state_count, -1)
    new_indices[states] = np.arange(len(states))
    sources, targets = (new_indices[indices] for indices in table.pattern)
    is_selected = (sources >= 0) & (targets >= 0)
    pattern = sources[is_selected], targets[is_selected]
    return TransitionTable(table.initial[states], table.weights[is_selected], None, pattern)
