"""Class structure, stationary distributions and passage times, in discrete or continuous time."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ..backends.table import TransitionTable
from ..chains import passage, stationary
from ..chains.classes import classify_states, get_nonzero_edges
from ..core.arrays import Array, Floats, group_indices
from ..data.frames import as_names
from ..transitions.validation import Matrix, validate_start
from .base import Model
from .outcomes import summarize_outcomes
from .summary import Summary


class ObservableChain(Model):
    """A first-order chain with N observed states and C closed classes.

    Times are in steps or, for a `ContinuousChain`, in the time unit of its rates.

    Attributes:
        start: Shape (N,): the distribution of the first state.
        table: The start probabilities, with the transition probabilities or off-diagonal rates.
    """

    start: Floats
    table: TransitionTable

    def __init__(self, table: TransitionTable, states: Iterable[Hashable] | None) -> None:
        super().__init__(states, table.state_count)
        self._set_fields(start=table.initial, table=table)

    def communicating_classes(self) -> list[Array]:
        """Return the state names of each communicating class, ordered by first state."""
        labels, closed = classify_states(self.table)
        return [self.vocabulary.array[states] for states in group_indices(labels, len(closed))]

    def closed_classes(self) -> list[Array]:
        """Return the state names of each of the C closed classes. Other states are transient."""
        labels, closed = classify_states(self.table)
        members = group_indices(labels, len(closed))
        return [self.vocabulary.array[members[label]] for label in np.flatnonzero(closed)]

    def is_irreducible(self) -> bool:
        """Return whether every state is reachable from every other."""
        return len(classify_states(self.table).closed) == 1

    def stationary_distribution(self) -> Floats:
        """Compute the unique stationary distribution, by Grassmann-Taksar-Heyman elimination.

        Even tiny probabilities have nearly full relative precision. A large sparse chain with a
        wide band is instead iterated to a residual of 1e-12.

        Returns:
            Shape (N,).

        Raises:
            ValueError: If there are several closed classes, or the iteration does not converge.
        """
        return stationary.compute_stationary_distribution(self.table)

    def stationary_distributions(self) -> Matrix:
        """Compute the stationary distribution of each of `closed_classes`.

        Returns:
            Shape (C, N); sparse if the chain is.
        """
        from scipy.sparse import csr_array

        states, values = zip(*stationary.compute_class_distributions(self.table), strict=True)
        entries = np.concatenate(values), np.concatenate(states), np.cumsum([0, *map(len, states)])
        rows = csr_array(entries, (len(states), self.n_states))
        return rows.toarray() if self.table.pattern is None else rows

    def absorption_probabilities(self) -> Floats:
        """Compute the probability of absorption in each of `closed_classes`, from each state.

        Returns:
            Shape (N, C).
        """
        return passage.compute_absorption_probabilities(self.table)

    def absorption_times(self) -> Floats:
        """Compute the mean time from each state to a closed class, with shape (N,)."""
        labels, closed = classify_states(self.table)
        return passage.compute_hitting_times(self.table, closed[labels])

    def conditional_absorption_times(self) -> Floats:
        """Compute the mean time to each of `closed_classes`, among the paths that end in it.

        Returns:
            Shape (N, C), with NaN where that class cannot be reached.
        """
        return passage.compute_conditional_times(self.table, self.absorption_probabilities())

    def summarize_outcomes(self) -> Summary:
        """Return tables of the long run: absorption from the start and from each transient state,
        and the stationary distribution of each closed class that has several states.
        """
        return summarize_outcomes(self)

    def mean_first_passage_times(self, to: Hashable | Iterable[Hashable] = None) -> Floats:
        """Compute the mean time from each state to the first visit of a target.

        Args:
            to: The name of the target state, or several names that form one target set.

        Returns:
            Shape (N,) or, if `to` is None, (N, N) with a column for each target. An entry is 0 for
            a target state, and infinite if the chain may never reach the target.
        """
        if to is None:
            return passage.compute_all_hitting_times(self.table)
        targets = np.zeros(self.n_states, bool)
        targets[[self.get_state_index(name) for name in as_names(to)]] = True
        if not targets.any():
            raise ValueError(f"to must name at least one state, not {to!r}")
        return passage.compute_hitting_times(self.table, targets)

    def is_reversible(self) -> bool:
        """Return whether detailed balance holds, to a relative tolerance of 1e-9."""
        probabilities = np.zeros(self.n_states)
        for states, distribution in stationary.compute_class_distributions(self.table):
            probabilities[states] = distribution
        sources, targets, weights = get_nonzero_edges(self.table)
        flows = probabilities[sources] * weights
        reverse_flows = probabilities[targets] * self.table.get_weights(targets, sources)
        return bool(np.allclose(flows, reverse_flows, rtol=1e-9, atol=1e-290))

    def _resolve_start(self, start: Any) -> Floats:
        """Convert a state name or a distribution to a distribution. None stands for `start`."""
        if start is None:
            return self.start
        if np.ndim(start) == 0:
            return np.eye(1, self.n_states, self.get_state_index(start)).ravel()
        return validate_start(start, self.n_states, "the states")
