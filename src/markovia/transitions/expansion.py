"""State expansions: trellis states that hold what a model's next step depends on.

A model with N states runs on M trellis states, each of which belongs to one model state. A path of
model states determines its trellis path, so the best and the sampled paths of both correspond.
"""

import functools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backends.densities import Density, TiedDensity
from ..backends.interface import LikelihoodSource, StateMask
from ..backends.statistics import TransitionCounts
from ..backends.table import LogTransitionTable, TransitionTable
from ..core.arrays import Floats, Integers, compute_group_ranks
from ..data.sequences import Sequences

MAX_EDGE_COUNT = 1 << 22
MAX_VARYING_WEIGHT_COUNT = 1 << 28  #: Of a table with a matrix for each step.


class Expansion:
    """The identity, for a model whose states are those of the trellis."""

    #: Shape (M, N), with 1 at the model state of each trellis state; None for the identity.
    projection: Floats | None = None

    def expand_path(self, path: Integers, data: Sequences) -> Integers:
        return path

    def collapse_path(self, path: Integers) -> Integers:
        return path

    def collapse_rows(self, rows: Floats) -> Floats:
        """Sum probabilities of the trellis states, along the last axis, by model state."""
        return rows if self.projection is None else rows @ self.projection


NO_EXPANSION = Expansion()


class TrellisInputs(NamedTuple):
    """The arguments of a backend recursion, and how its states map to those of the model."""

    table: TransitionTable
    source: LikelihoodSource
    expansion: Expansion = NO_EXPANSION


@dataclass(eq=False)
class StateExpansion(Expansion):
    """M trellis states with E edges.

    Attributes:
        states: Shape (M,): the model state of each trellis state.
        entries: Shape (N,): the trellis state of each model state at a first step.
        pattern: The source and target of each edge.
    """

    states: Integers
    entries: Integers
    pattern: tuple[Integers, Integers]

    @cached_property
    def projection(self) -> Floats:  # type: ignore[override]
        return np.eye(len(self.entries))[self.states]

    @cached_property
    def model_edges(self) -> Integers:
        """For each edge, the index of its pair of model states in a flat (N, N) matrix."""
        sources, targets = self.pattern
        return self.states[sources] * len(self.entries) + self.states[targets]

    def collapse_path(self, path: Integers) -> Integers:
        return self.states.take(path).astype(path.dtype)

    def expand_initial(self, values: Floats, fill_value: float) -> Floats:
        initial = np.full(len(self.states), fill_value)
        initial[self.entries] = values
        return initial

    def expand_source(
        self, source: LikelihoodSource, density: Density | None = None
    ) -> LikelihoodSource:
        """`source` with M states. By default, each has the density of its model state."""
        if mask := source.mask:
            rows = np.where(mask.states < 0, mask.rows, len(mask.table) + mask.states)
            table = np.vstack([mask.table, np.eye(len(self.entries))]).take(self.states, axis=1)
            mask = StateMask(table, rows, np.broadcast_to(-1, len(rows)))
        density = density or TiedDensity(source.density, self.states)
        return LikelihoodSource(density, source.observations, mask)

    def collapse_edges(self, values: Floats) -> Floats:
        """Sum a value for each edge, along the last axis, to shape (..., N, N)."""
        count = len(self.entries)
        if values.ndim == 1:
            return np.bincount(self.model_edges, values, count**2).reshape(count, count)
        sums = np.zeros((count**2, len(values)))
        np.add.at(sums, self.model_edges, values.T)
        return sums.T.reshape(-1, count, count)

    def collapse_counts(self, counts: TransitionCounts) -> TransitionCounts:
        """The counts of the model's states and of all their pairs."""
        edges = self.collapse_edges(counts.edges if counts.edges.ndim == 1 else counts.edges.sum(0))
        return TransitionCounts(counts.starts[self.entries], self.collapse_rows(counts.ends), edges)


@dataclass(eq=False)
class HistoryExpansion(StateExpansion):
    """A trellis state is the last P + 1 model states. Before a sequence, its first state repeats.

    Attributes:
        histories: Shape (M, P + 1): the model states of each trellis state, oldest first.
    """

    histories: Integers

    def expand_path(self, path: Integers, data: Sequences) -> Integers:
        steps, ranks = np.arange(len(path)), compute_group_ranks(data.lengths)
        lags = reversed(range(self.histories.shape[1]))
        digits = tuple(path[steps - np.minimum(ranks, lag)] for lag in lags)
        return np.ravel_multi_index(digits, (len(self.entries),) * len(digits))

    def expand_table(self, table: TransitionTable) -> TransitionTable:
        """Each edge has the weight of its pair of model states in `table`, at each step."""
        final = None if table.final is None else table.final[self.states]
        initial = self.expand_initial(table.initial, 0.0)
        if table.edge_logits is None:
            weights = table.matrix.take(self.model_edges)
            return TransitionTable(initial, weights, final, self.pattern)
        steps = np.arange(len(table.edge_logits.features))
        validate_varying_size(len(steps), len(self.model_edges))
        logs = table.compute_step_log_weights(steps).take(self.model_edges, axis=1)
        logs[np.isnan(logs)] = 0.0  # A first step needs no covariates.
        log_initial = self.expand_initial(table.log_initial, -np.inf)
        return LogTransitionTable(log_initial, logs, np.zeros(len(initial)), self.pattern, steps)

    def collapse_statistics(
        self, counts: TransitionCounts, table: TransitionTable, data: Sequences
    ) -> TransitionCounts:
        """The statistics that a backend would return for `table`, from those of its expansion."""
        collapsed = self.collapse_counts(counts)
        collapsed.edges = table.gather_matrix(collapsed.edges)
        if table.edge_logits is None:
            return collapsed
        steps = np.flatnonzero(~data.first_step_mask)
        edge_counts = self.collapse_edges(counts.edges)[steps]
        derivatives = table.edge_logits.compute_derivatives(steps, edge_counts)
        return replace(collapsed, edge_derivatives=derivatives)


@functools.lru_cache(maxsize=16)
def get_history_expansion(state_count: int, lag_count: int) -> HistoryExpansion:
    """The expansion to every history of `lag_count` + 1 states."""
    validate_edge_count(
        state_count ** (lag_count + 2),
        f"a mean-switching order of {lag_count} with {state_count} states",
    )
    indices = np.arange(state_count ** (lag_count + 1))
    powers = state_count ** np.arange(lag_count, -1, -1)
    histories = indices[:, None] // powers % state_count
    edges = np.arange(len(indices) * state_count)
    pattern = edges // state_count, edges % len(indices)
    entries = np.arange(state_count) * powers.sum()
    return HistoryExpansion(histories[:, -1].copy(), entries, pattern, histories)


class AgeExpansion(StateExpansion):
    """A trellis state is a model state and its age: the earlier steps of the current stay.

    The oldest trellis state of each model state is its tail, which stands for all greater ages. The
    first M edges continue a stay, one from each trellis state. The others end one. States are in
    order of age, so that those of age 0, which have most of the incoming edges, share a vector.

    Args:
        sizes: Shape (N,): the number of trellis states of each model state.
        jumps: The pairs of model states by which a stay may end.

    Attributes:
        ages: Shape (M,).
        tails: Shape (N,).
    """

    def __init__(self, sizes: Integers, jumps: tuple[Integers, Integers]) -> None:
        counts, entries = sizes[jumps[0]], np.arange(len(sizes))
        validate_edge_count(int(sizes.sum() + counts.sum()), f"a stay of {sizes.max() - 1:,} steps")
        ages = compute_group_ranks(sizes)
        order = np.argsort(ages, kind="stable")
        self.sizes, self.ages, self.max_size = sizes, ages[order], int(sizes.max())
        self._offsets: Integers = np.cumsum(sizes) - sizes
        self._indices: Integers = np.argsort(order)
        self.tails, states = self.find_states(entries, sizes), entries.repeat(sizes)[order]
        exits = self.find_states(jumps[0].repeat(counts), compute_group_ranks(counts))
        targets = np.append(self.find_states(states, self.ages + 1), jumps[1].repeat(counts))
        super().__init__(states, entries, (np.append(np.arange(len(states)), exits), targets))

    def find_states(self, states: Integers, ages: Integers) -> Integers:
        """The trellis states of these model states and ages."""
        return self._indices.take(self._offsets[states] + np.minimum(ages, self.sizes[states] - 1))

    def embed_rows(self, logs: Floats, smaller: AgeExpansion) -> Floats:
        """Log messages of the `smaller` expansion, along the last axis, as those of this one."""
        result = np.full((*logs.shape[:-1], len(self.states)), -np.inf)
        result[..., self.find_states(smaller.states, smaller.ages)] = logs
        return result

    def expand_path(self, path: Integers, data: Sequences) -> Integers:
        return self.find_states(path, compute_ages(path, data))


def compute_ages(path: Integers, data: Sequences) -> Integers:
    """For each step, the number of earlier steps in its run of one state."""
    starts = np.flatnonzero(data.first_step_mask | (path != np.roll(path, 1)))
    return compute_group_ranks(np.diff(starts, append=len(path)))


def validate_edge_count(edge_count: int, cause: str) -> None:
    if edge_count > MAX_EDGE_COUNT:
        count = f"{edge_count:,}" if edge_count < 1e15 else "over 1e15"
        raise ValueError(
            f"{cause} needs {count} transitions between expanded states, "
            f"but the limit is {MAX_EDGE_COUNT:,}"
        )


def validate_varying_size(matrix_count: int, edge_count: int) -> None:
    if matrix_count * edge_count > MAX_VARYING_WEIGHT_COUNT:
        raise ValueError(
            f"the data needs {matrix_count:,} transition matrices of {edge_count:,} entries, "
            f"but the limit is {MAX_VARYING_WEIGHT_COUNT:,} entries in total"
        )
