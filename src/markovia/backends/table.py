"""The initial, transition and final weights that a recursion runs on."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from ..core.arrays import Array, Floats, Integers, compute_group_ranks, log
from . import tuning
from .logits import Logits

#: Edges grouped by target: (log weights, offset of each group, source states as floats).
type EdgeSlots = tuple[Floats, Integers, Floats]


@dataclass(eq=False)
class TransitionTable:
    """Non-negative weights of a chain with N states. Rows need not sum to 1. It is never modified.

    Attributes:
        initial: Shape (N,).
        weights: Shape (N, N), or one weight for each entry of `pattern`.
        final: Shape (N,), or None if a sequence may end in any state with weight 1.
        pattern: The source and target states of a sparse table's edges.
        matrix_indices: For transitions that vary, the matrix of the transition into each step:
            shape (T,), with any valid index at a first step. `pattern` is then required, and
            `weights` has shape (K, E), for K matrices on its E edges.
        edge_logits: For transitions that depend on covariates, N logits with a row for the
            transition into each step. `pattern` is then all N * N pairs in row-major order, and
            `weights` serves only to mark the edges.
        start_logits: For a start that depends on covariates, one logit with a row for each
            sequence. Its probabilities multiply `initial`.
        baseline: With logits, a table that has the same `initial`, `final` and zeros, and that
            outlives this one. What backends derive from those parts is then shared.
        cache: Forms of the table that its users derive, by key. It is not pickled.
        is_constant: Whether the gradient for `log_weights` is unused, and may be skipped.
    """

    initial: Floats
    weights: Floats
    final: Floats | None = None
    pattern: tuple[Integers, Integers] | None = None
    matrix_indices: Integers | None = None
    edge_logits: Logits | None = None
    start_logits: Logits | None = None
    baseline: TransitionTable | None = None
    cache: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    is_constant = False

    def __post_init__(self) -> None:
        self.state_count = len(self.initial)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.init)

    def copy_uncached(self) -> Self:
        """A table that shares this one's arrays, including derived ones, but has an empty cache."""
        table = object.__new__(type(self))
        table.__dict__ = self.__dict__ | {"cache": {}}
        return table

    @property
    def is_varying(self) -> bool:
        """Whether the weights of the transitions depend on the step."""
        return self.matrix_indices is not None or self.edge_logits is not None

    @property
    def is_dense(self) -> bool:
        """Whether to multiply by a whole matrix. Otherwise every product runs on edge slots."""
        min_edge_count = tuning.MIN_DENSE_EDGE_FRACTION * self.state_count**2
        return self.matrix_indices is None and self.edge_count >= min_edge_count

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `weights` and of `log_weights`."""
        return self.weights.shape

    @cached_property
    def edge_count(self) -> int:
        if self.matrix_indices is not None:
            return self.shape[1]
        return int(np.count_nonzero(self._support))

    @property
    def _support(self) -> Array:
        """Shaped like `weights`, and nonzero at each edge."""
        return self.weights

    @property
    def matrix(self) -> Floats:
        """The weights, with shape (N, N)."""
        return self.weights if self.pattern is None else self._expanded_weights

    @cached_property
    def _expanded_weights(self) -> Floats:
        return self.expand_pattern(self.weights, 0.0)

    @cached_property
    def log_matrix(self) -> Floats:
        """The log weights, with shape (N, N), or (K, N, N) if they vary."""
        return self.expand_pattern(self.log_weights, -np.inf)

    def compute_step_log_weights(self, steps: Integers) -> Floats:
        """The log weights of the transition into each of `steps`, along a new first axis."""
        if self.edge_logits is not None:
            return self.edge_logits.compute_log_probabilities(steps).reshape(-1, *self.shape)
        if self.matrix_indices is not None:
            return self.log_weights[self.matrix_indices[steps]]
        return np.broadcast_to(self.log_weights, (len(steps), *self.shape))

    def compute_step_log_matrices(self, steps: Integers) -> Floats:
        """The same, with shape (step count, N, N). Only one is stored if they are all equal."""
        if self.is_varying:
            return self.expand_pattern(self.compute_step_log_weights(steps), -np.inf)
        return np.broadcast_to(self.log_matrix, (len(steps), *self.log_matrix.shape))

    def split_steps(self, step_count: int) -> list[slice]:
        """Ranges that are short enough to hold a matrix for each step; one if none is needed."""
        length = tuning.BUFFER_SIZE // self.state_count**2 + 1 if self.is_varying else step_count
        return [slice(i, min(i + length, step_count)) for i in range(0, step_count, max(length, 1))]

    def compute_log_starts(self, sequence_indices: Integers) -> Floats:
        """The log initial weights of each of these sequences, with shape (sequence count, N)."""
        if self.start_logits is None:
            return np.broadcast_to(self.log_initial, (len(sequence_indices), self.state_count))
        return self.start_logits.compute_log_probabilities(sequence_indices)[:, 0]

    def expand_pattern(self, entries: Floats, fill_value: float) -> Floats:
        """The inverse of `gather_matrix`, with `fill_value` outside the pattern."""
        if self.pattern is None:
            return entries
        matrix = np.full((*entries.shape[:-1], self.state_count, self.state_count), fill_value)
        matrix[..., *self.pattern] = entries
        return matrix

    @cached_property
    def endpoints(self) -> tuple[Integers, Integers]:
        """The source and target of each edge."""
        sources, targets = self.pattern or np.nonzero(self._support)
        return sources, targets

    @cached_property
    def edges(self) -> tuple[Integers, Integers, Floats]:
        """The source, target and weight of each edge."""
        sources, targets = self.endpoints
        return sources, targets, self.weights if self.pattern else self.weights[sources, targets]

    @cached_property
    def _incoming_edges(self) -> tuple[EdgeSlots, Integers]:
        return self.group_edges(1)

    def get_incoming_edges(self, steps: slice) -> EdgeSlots:
        """The edges into each state, lowest source first.

        Their log weights have a row for each of `steps` if they vary, and otherwise one row.
        """
        (log_weights, offsets, sources), slot_indices = self._incoming_edges
        if not self.is_varying:
            return log_weights[None], offsets, sources
        rows = self.compute_step_log_weights(np.arange(steps.start, steps.stop))
        return rows.take(np.argsort(slot_indices), axis=1), offsets, sources

    @cached_property
    def log_initial(self) -> Floats:
        return log(self.initial)

    @cached_property
    def log_weights(self) -> Floats:
        return log(self.weights)

    @cached_property
    def log_final(self) -> Floats:
        return np.zeros(self.state_count) if self.final is None else log(self.final)

    @cached_property
    def reversed(self) -> Self:
        """The table whose forward recursion is this table's backward recursion.

        Its `matrix_indices` are the same: the later step of a transition selects the matrix.
        """
        final = np.ones(self.state_count) if self.final is None else self.final
        table = self._build_transposed(final, self.weights, self.initial)
        vars(table).update(edge_logits=self.edge_logits, start_logits=self.start_logits)
        return table

    def _build_transposed(self, initial: Floats, weights: Floats, final: Floats) -> Self:
        if self.pattern is None:
            return type(self)(initial, weights.T, final)
        return type(self)(initial, weights, final, self.pattern[::-1], self.matrix_indices)

    @property
    def without_final(self) -> TransitionTable:
        """The table for a sequence that may continue. Caching `self` would create a cycle."""
        return self if self.final is None else self._without_final

    def create_continuation(self, initial: Floats) -> TransitionTable:
        """The table of sequences that start from the distribution `initial`, and do not end."""
        return TransitionTable(
            initial, self.weights, None, self.pattern, self.matrix_indices, self.edge_logits
        )

    @cached_property
    def _without_final(self) -> TransitionTable:
        return replace(self, final=None, baseline=None)

    def estimate_step_cost(self, *, skip_zeros: bool) -> float:
        """The work of one step of a recursion, in the unit of `Density.cost`."""
        count = self.state_count
        cost = 3 + count / 2 + (self.edge_count / 2 + count if skip_zeros else count**2 / 40)
        if self.edge_logits is not None:
            cost += count**2 / 2 + self.edge_logits.coefficients.size / 8
        return cost

    def sum_rows(self, entries: Floats) -> Floats:
        """Sum an array shaped like `weights` over the edges out of each state."""
        if self.pattern is None:
            return np.asarray(entries.sum(axis=1))
        return np.bincount(self.pattern[0], entries, self.state_count).astype(np.float64)

    def get_self_loop_mask(self) -> Array:
        """Shaped like `weights`: whether each edge's source is its target."""
        if self.pattern is None:
            return np.eye(self.state_count, dtype=bool)
        return np.equal(*self.pattern)

    def gather_matrix(self, matrix: Array) -> Array:
        """Convert an array of shape (N, N), or (K, N, N), to the shape of `weights`."""
        return matrix if self.pattern is None else matrix[..., *self.pattern]

    def scatter_edges(self, edge_values: Floats) -> Floats:
        """Convert a value for each of `edges` to the shape of `weights`."""
        if self.pattern is not None:
            return edge_values
        matrix = np.zeros_like(self.weights)
        matrix[self.endpoints] = edge_values
        return matrix

    def find_edges(self, sources: Integers, targets: Integers) -> Integers:
        """The index of each edge in `weights.ravel()`, or -1 if it is not in `pattern`."""
        keys = sources.astype(np.int64) * self.state_count + targets
        if self.pattern is None:
            return keys
        pattern_keys = self.pattern[0] * self.state_count + self.pattern[1]
        pattern_keys = np.append(pattern_keys, self.state_count**2)
        order = np.argsort(pattern_keys, kind="stable")
        indices = order[np.searchsorted(pattern_keys[order], keys)]
        return np.where(pattern_keys[indices] == keys, indices, -1)

    def get_weights(self, sources: Integers, targets: Integers) -> Floats:
        """The weight of each transition; 0 if it is not in `pattern`."""
        return np.append(self.weights, 0.0)[self.find_edges(sources, targets)]

    def group_edges(self, width: int) -> tuple[EdgeSlots, Integers]:
        """Lay out the edges by target in sliced ELLPACK format, with `width` targets in a group.

        Returns:
            The slots, padded with a log weight of -inf, and the index of each of `edges` in them.
            If the weights vary, every slot has -inf.
        """
        sources, targets = self.endpoints
        is_small = len(targets) <= tuning.MAX_CACHED_EDGE_COUNT
        lay_out = _get_slot_layout if is_small else _compute_slot_layout
        offsets, indices = lay_out(targets.astype(np.int64).tobytes(), self.state_count, width)
        size = offsets[-1] * width
        log_weights, slot_sources = np.full(size, -np.inf), np.zeros(size)
        slot_sources[indices] = sources
        if self.matrix_indices is None:
            logs = self.log_weights
            log_weights[indices] = logs if self.pattern else logs[sources, targets]
        return (log_weights, offsets, slot_sources), indices


def _compute_slot_layout(
    target_bytes: bytes, state_count: int, width: int
) -> tuple[Integers, Integers]:
    """The offsets and indices of `group_edges`, from the edges' targets as a hashable key."""
    targets = np.frombuffer(target_bytes, np.int64)
    degrees = np.bincount(targets, minlength=-(-state_count // width) * width)
    offsets = np.concatenate([[0], np.cumsum(degrees.reshape(-1, width).max(axis=1))])
    ranks = np.empty(len(targets), np.int64)
    ranks[np.argsort(targets, kind="stable")] = compute_group_ranks(degrees)
    return offsets, (offsets[targets // width] + ranks) * width + targets % width


#: Training repeats a layout with new weights. The results are shared, and must not be modified.
_get_slot_layout = lru_cache(maxsize=64)(_compute_slot_layout)


class LogTransitionTable(TransitionTable):
    """A table that is defined by log weights. Each finite one is an edge, however small.

    Unless the transitions vary, no log weight may be positive: the underflow guard assumes so.
    The `log_weights` of transitions that vary may be a tensor on the GPU of the observations.
    """

    def __init__(
        self,
        log_initial: Floats,
        log_weights: Floats,
        log_final: Floats,
        pattern: tuple[Integers, Integers] | None = None,
        matrix_indices: Integers | None = None,
        is_constant: bool = False,
    ) -> None:
        vars(self).update(log_initial=log_initial, log_weights=log_weights, log_final=log_final)
        vars(self).update(pattern=pattern, matrix_indices=matrix_indices, is_constant=is_constant)
        vars(self).update(state_count=len(log_initial), cache={})

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        logs = self.log_initial, self.log_weights, self.log_final
        return type(self), (*logs, self.pattern, self.matrix_indices, self.is_constant)

    initial = cached_property(lambda self: np.exp(self.log_initial))
    weights = cached_property(lambda self: np.exp(self.log_weights))
    final = cached_property(lambda self: np.exp(self.log_final))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.log_weights.shape)

    @property
    def _support(self) -> Array:
        return self.log_weights > -np.inf

    @cached_property
    def reversed(self) -> Self:
        return self._build_transposed(self.log_final, self.log_weights, self.log_initial)

    @property
    def without_final(self) -> TransitionTable:
        logs = self.log_initial, self.log_weights, np.zeros(self.state_count)
        return LogTransitionTable(*logs, self.pattern, self.matrix_indices)
