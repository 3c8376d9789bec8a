"""Transitions whose start is their stationary distribution. The M-step has no closed form."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..backends.statistics import TransitionCounts
from ..backends.table import TransitionTable
from ..chains.stationary import compute_stationary_distribution
from ..core.arrays import Floats, log, sum_weighted_logs
from ..core.estimation import ConstrainedEstimator
from .component import HomogeneousTransitions

_MAX_BACKTRACKING_STEPS = 12


def set_stationary_start(transitions: HomogeneousTransitions) -> HomogeneousTransitions:
    """A copy of `transitions` that starts from its stationary distribution."""
    return transitions.replace_unchecked(start=compute_stationary_distribution(transitions.table))


def compute_stationary_gradients(table: TransitionTable, start_counts: Floats) -> Floats:
    """The gradient of `start_counts @ log(table.initial)` for `table.weights`.

    `table.initial` must be the stationary distribution. The gradient is defined up to a constant in
    each row, which is chosen to make it non-negative.
    """
    start = table.initial
    inverse_fundamental = np.eye(table.state_count) - table.matrix + start
    slope = np.linalg.lstsq(inverse_fundamental, start_counts / np.where(start > 0, start, 1.0))[0]
    return table.gather_matrix(np.outer(start, slope - slope.min()))


def run_stationary_m_step(
    transitions: HomogeneousTransitions, counts: TransitionCounts, keep: ConstrainedEstimator
) -> HomogeneousTransitions:
    """A generalized M-step, which does not lower the expected log probability of the states.

    The gradient of the start term comes from the fundamental matrix, and is added to the transition
    counts. That gives an ascent direction, which is zero at the maximum, for a line search.
    With covariates it is added to the gradient of the Newton step, which training safeguards.
    """
    start_counts = keep.add_pseudocounts("start", counts.starts)
    if (derivatives := counts.edge_derivatives) is not None:
        table = transitions.table
        terms = table.weights * compute_stationary_gradients(table, start_counts)
        gradient = derivatives.gradient.reshape(*terms.shape, -1).copy()
        gradient[:, :, 0] += terms - table.weights * terms.sum(axis=1, keepdims=True)
        derivatives = replace(derivatives, gradient=gradient.reshape(len(terms), -1))
        return set_stationary_start(
            transitions.updated(replace(counts, edge_derivatives=derivatives), keep)
        )
    edge_counts = keep.add_pseudocounts("transitions", counts.edges)

    def compute_objective(candidate: HomogeneousTransitions) -> float:
        start_term = sum_weighted_logs(start_counts, log(candidate.table.initial))
        return start_term + sum_weighted_logs(edge_counts, log(candidate.table.weights))

    table = transitions.table
    gradient = compute_stationary_gradients(table, start_counts)
    weights = keep("transitions", counts.edges + table.weights * gradient)
    min_objective = compute_objective(transitions)
    for _ in range(_MAX_BACKTRACKING_STEPS):
        with suppress(ValueError):  # The proposal has several closed classes.
            proposal = set_stationary_start(transitions.replace_unchecked(transitions=weights))
            if compute_objective(proposal) >= min_objective:
                return proposal
        weights = (weights + table.weights) / 2
    return transitions
