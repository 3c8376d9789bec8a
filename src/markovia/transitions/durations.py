"""Explicit durations: the transitions of a hidden semi-Markov model.

The trellis has a state for each age of a stay, up to a size that each pass verifies on its data.
The tail state's weights bound those of all greater ages. So the exact result lies between those
with and without the tails, and the sizes double until the tails have no effect.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ..backends.interface import LikelihoodSource
from ..backends.selection import get_backend
from ..backends.statistics import SufficientStatistics, TransitionCounts
from ..backends.table import LogTransitionTable, TransitionTable
from ..core.arrays import Array, Floats, Integers, compute_group_ranks
from ..core.domains import Domain
from ..core.estimation import ConstrainedEstimator
from ..data.sequences import Sequences
from ..inference.paths import count_path_transitions
from ..inference.sampling import sample_paths
from .component import HomogeneousTransitions, Purpose
from .expansion import MAX_EDGE_COUNT, AgeExpansion, TrellisInputs, compute_ages
from .hazards import DurationFamily, Hazards, get_support_size
from .validation import validate_lengths

PREFIX = "duration_"  #: Of the names of the family's parameters.
_TAIL_TOLERANCE = 1e-9  # The tails' posterior probability, which bounds the error in log P(O).
_INITIAL_TAIL_PROBABILITY = 1e-5  # Their prior probability on the first attempt.
_MIN_AGE_COUNT = 32


class DurationTransitions(HomogeneousTransitions):
    """`table` gives the state after each stay, which lasts 1 step plus a draw from `durations`.

    A stay begins at the first step, and the last is right-censored. The diagonal of `table` is 0,
    or 1 for an absorbing state, whose durations have no effect.
    """

    durations: DurationFamily
    is_absorbing: Array
    timing, matrix_title = "explicit durations", "Transitions after a stay"

    def __init__(self, table: TransitionTable, durations: DurationFamily) -> None:
        if table.pattern is not None or table.final is not None:
            raise ValueError("with durations, transitions must be dense, and there can be no end")
        diagonal = table.weights.diagonal()
        is_invalid = (diagonal > 0) & (np.count_nonzero(table.weights, axis=1) > 1)
        for state in np.flatnonzero(is_invalid)[:1]:
            raise ValueError(
                f"transitions[{state}, {state}] is {diagonal[state]:g}, but with durations it must "
                "be 0, or 1 for an absorbing state"
            )
        smoothed = self.smoothed_parameters
        smoothed += tuple(PREFIX + name for name in durations.smoothed_parameters)
        self._set_fields(table=table, durations=durations, is_absorbing=diagonal > 0)
        self._set_fields(smoothed_parameters=smoothed, parameter_names=tuple(self.domains))

    # Parameters

    @property
    def domains(self) -> dict[str, Domain]:
        return super().domains | _add_prefix(self.durations.domains)

    @property
    def parameters(self) -> dict[str, Floats]:
        return super().parameters | _add_prefix(self.durations.parameters)

    def replace_unchecked(self, **parameters: Floats) -> Self:
        values = {
            name: parameters[PREFIX + name]
            for name in self.durations.domains
            if PREFIX + name in parameters
        }
        durations = self.durations.replace_unchecked(**values) if values else self.durations
        return self._replace_fields(table=self._replace_table(parameters), durations=durations)

    def report_parameters(self) -> dict[str, Floats]:
        return super().report_parameters() | _add_prefix(self.durations.parameters)

    @property
    def report_domains(self) -> dict[str, Domain]:
        return super().report_domains | _add_prefix(self.durations.domains)

    def get_bound_mask(self, name: str) -> Array | None:
        return self.durations.get_bound_mask(name.removeprefix(PREFIX))

    def find_unused_entries(self) -> dict[str, Array]:
        parameters = _add_prefix(self.durations.parameters) if self.is_absorbing.any() else {}
        return {
            name: np.broadcast_to(self.is_absorbing, x.T.shape).T for name, x in parameters.items()
        }

    @property
    def step_support(self) -> Array:
        return np.asarray(super().step_support | self.table.get_self_loop_mask())

    def compute_expected_stays(self) -> Floats:
        if size := get_support_size(self.durations):
            means = np.arange(size) @ np.exp(self.durations.log_density(np.arange(size)))
        else:
            means = np.ravel(self.durations.marginals().mean())
        return np.where(self.is_absorbing, np.inf, 1 + means)

    # The trellis

    @cached_property
    def _hazards_by_size(self) -> dict[int, Hazards]:
        return {}

    def _get_hazards(self, min_age_count: int) -> Hazards:
        age_count = max(1 << int(min_age_count - 1).bit_length(), _MIN_AGE_COUNT)
        if age_count not in self._hazards_by_size:
            self._hazards_by_size[age_count] = Hazards(self.durations, age_count)
        return self._hazards_by_size[age_count]

    def limit_sizes(self, sizes: Integers) -> Integers:
        """The nearest valid `sizes`: 1 for an absorbing state, and none beyond the support."""
        sizes = np.minimum(sizes, (get_support_size(self.durations) or sizes) + 1)
        return np.where(self.is_absorbing, 1, np.maximum(sizes, 2))

    def create_expansion(self, sizes: Integers) -> AgeExpansion:
        sources, targets = np.nonzero(self.table.weights * ~self.is_absorbing[:, None])
        return AgeExpansion(self.limit_sizes(sizes), (sources, targets))

    def expand_table(self, expansion: AgeExpansion, *, has_tails: bool) -> TransitionTable:
        """Without tails, every path has its exact weight, but longer stays are impossible."""
        hazards, tails = self._get_hazards(expansion.max_size), expansion.tails
        log_stays, log_exits = hazards.compute_log_weights(expansion.states, expansion.ages)
        log_stays[tails] = hazards.bound_log_continuations(expansion.sizes - 1)
        log_exits[tails] = 0.0
        if not has_tails:
            log_stays[np.isin(expansion.pattern[1][: len(log_stays)], tails)] = -np.inf
            log_exits[tails] = -np.inf
        log_stays[tails[self.is_absorbing]] = 0.0
        exits = slice(len(log_stays), None)
        log_jumps = self.table.log_weights.take(expansion.model_edges[exits])
        log_weights = np.append(log_stays, log_exits[expansion.pattern[0][exits]] + log_jumps)
        log_initial = expansion.expand_initial(self.table.log_initial, -np.inf)
        log_final = np.zeros(len(log_stays))
        return LogTransitionTable(log_initial, log_weights, log_final, expansion.pattern)

    def estimate_sizes(self, data: Sequences, horizon: int = 0) -> Integers:
        """Sizes at which the tails are improbable before `data` is seen."""
        threshold = max(_INITIAL_TAIL_PROBABILITY / (data.shape[0] + horizon), 1e-12)
        max_length = int(data.lengths.max()) + horizon
        count = get_support_size(self.durations) or min(max_length, 256)
        while True:
            survivals = 1 - np.exp(self.durations.log_density(np.arange(count))).cumsum(axis=0)
            sizes = np.count_nonzero(survivals > threshold, axis=0) * ~self.is_absorbing + 1
            if sizes.max() <= count or count >= min(max_length, MAX_EDGE_COUNT):
                return np.asarray(np.minimum(sizes, max_length) + 1)
            count *= 4

    def _extend_expansion(
        self, expansion: AgeExpansion, is_short: Array, max_length: int
    ) -> AgeExpansion:
        sizes = np.minimum(expansion.sizes * (1 + is_short), max_length + 1)
        return self.create_expansion(np.maximum(sizes, expansion.sizes))

    def _find_truncated_states(self, expansion: AgeExpansion, max_length: int) -> Array:
        """Whether a sequence of `max_length` steps can reach each state's tail."""
        limit = min(max_length, get_support_size(self.durations) or max_length)
        return np.asarray((expansion.sizes <= limit) & ~self.is_absorbing)

    def bind_source(
        self, source: LikelihoodSource, purpose: Purpose = Purpose.POSTERIOR, horizon: int = 0
    ) -> TrellisInputs:
        max_length = int(source.sequences.lengths.max())
        expansion = self.create_expansion(self.estimate_sizes(source.sequences))
        while (is_short := self._find_short_states(expansion, source, purpose)).any():
            expansion = self._extend_expansion(expansion, is_short, max_length)
        if horizon:  # A stay that is at its size is as unlikely to double as it was to reach it.
            sizes = 2 * np.maximum(expansion.sizes, self.estimate_sizes(source.sequences, horizon))
            expansion = self.create_expansion(np.minimum(sizes, expansion.sizes + horizon))
        return self._bind_expansion(expansion, source)

    def _bind_expansion(self, expansion: AgeExpansion, source: LikelihoodSource) -> TrellisInputs:
        table = self.expand_table(expansion, has_tails=False)
        return TrellisInputs(table, expansion.expand_source(source), expansion)

    def _find_short_states(
        self, expansion: AgeExpansion, source: LikelihoodSource, purpose: Purpose
    ) -> Array:
        """The states whose tails affect the results of `purpose`."""
        is_truncated = self._find_truncated_states(expansion, int(source.sequences.lengths.max()))
        if not is_truncated.any():
            return is_truncated
        backend, source = get_backend(), expansion.expand_source(source)
        table, is_short = self.expand_table(expansion, has_tails=True), np.zeros_like(is_truncated)
        if Purpose.VITERBI in purpose:
            is_short |= np.isin(expansion.tails, backend.run_viterbi(table, source)[0])
        if Purpose.FILTER in purpose:
            projection = np.equal.outer(np.arange(table.state_count), expansion.tails) * 1.0
            filtered = backend.run_filter(table, source, None, projection)
            is_short |= filtered.max(axis=0) > _TAIL_TOLERANCE
        if Purpose.POSTERIOR in purpose and not (is_short & is_truncated).any():
            upper = backend.run_forward(table, source)
            lower = backend.run_forward(self.expand_table(expansion, has_tails=False), source)
            upper, lower = upper[upper > -np.inf], lower[upper > -np.inf]
            if (upper - lower).sum() > _TAIL_TOLERANCE + 2e-15 * np.abs(upper).sum():
                is_short = expansion.sizes < 2 * expansion.sizes[is_truncated].min()
        return np.asarray(is_short & is_truncated)

    def bind_path(self, source: LikelihoodSource, path: Integers) -> TrellisInputs:
        sizes = np.zeros(self.table.state_count, np.int64)
        np.maximum.at(sizes, path, compute_ages(path, source.sequences))
        return self._bind_expansion(self.create_expansion(sizes + 2), source)

    # Training

    def run_e_step(
        self, source: LikelihoodSource, weights: Floats | None, emission_size: int | None
    ) -> SufficientStatistics:
        max_length = int(source.sequences.lengths.max())
        expansion = self.create_expansion(self.estimate_sizes(source.sequences))
        tolerance = _TAIL_TOLERANCE * (1.0 if weights is None else weights.mean())
        while True:
            inputs = self.expand_table(expansion, has_tails=True), expansion.expand_source(source)
            statistics = get_backend().run_e_step(*inputs, weights, emission_size)
            last_states = expansion.find_states(expansion.entries, (expansion.sizes - 2).clip(0))
            is_short = statistics.transitions.edges[last_states] > tolerance
            is_short &= self._find_truncated_states(expansion, max_length)
            if not is_short.any():
                statistics.transitions = self._collapse_counts(expansion, statistics.transitions)
                return statistics
            expansion = self._extend_expansion(expansion, is_short, max_length)

    def count_path(
        self, path: Integers, source: LikelihoodSource, weights: Floats | None = None
    ) -> TransitionCounts:
        data, (table, _, expansion) = source.sequences, self.bind_path(source, path)
        assert isinstance(expansion, AgeExpansion)
        counts = count_path_transitions(table, expansion.expand_path(path, data), data, weights)
        return self._collapse_counts(expansion, counts)

    def _collapse_counts(
        self, expansion: AgeExpansion, counts: TransitionCounts
    ) -> TransitionCounts:
        """The diagonal of the result's `edges` counts the steps that continue a stay."""
        size = len(expansion.states)
        exits = np.bincount(expansion.pattern[0][size:], counts.edges[size:], size)
        by_age = np.zeros((2, expansion.max_size, len(expansion.sizes)))
        by_age[:, expansion.ages, expansion.states] = exits, counts.ends
        by_age[:, expansion.sizes - 1, np.arange(len(expansion.sizes))] = 0.0
        durations = self._get_hazards(expansion.max_size).compute_statistics(*by_age)
        return replace(expansion.collapse_counts(counts), durations=durations)

    def _count_geometric_stays(self, edges: Floats) -> object:
        """The family's statistics, for the stays of the Markov chain with the counts `edges`."""
        exits = (edges.sum(axis=1) - edges.diagonal()) * ~self.is_absorbing
        probabilities = np.maximum(exits / edges.sum(axis=1), 1e-5)
        max_mean = 1 / probabilities[exits > 0].min(initial=1.0)
        size = get_support_size(self.durations) or int(8 * max_mean)
        weights = exits * probabilities * (1 - probabilities) ** np.arange(size)[:, None]
        return self.durations.statistics(np.arange(size), weights)

    def updated(self, statistics: TransitionCounts, keep: ConstrainedEstimator) -> Self:
        """Counts of steps alone, as in initialization, are taken to have geometric stays."""
        stays = statistics.durations
        stays = self._count_geometric_stays(statistics.edges) if stays is None else stays
        durations = self.durations.updated(stays, replace(keep, prefix=PREFIX))
        jumps = super().updated(self._remove_stays(statistics), keep)
        return jumps._replace_fields(durations=durations)

    def compute_gradients(self, statistics: TransitionCounts) -> dict[str, Floats]:
        gradients = _add_prefix(self.durations.compute_gradients(statistics.durations))
        return super().compute_gradients(self._remove_stays(statistics)) | gradients

    def _remove_stays(self, counts: TransitionCounts) -> TransitionCounts:
        stays = np.diag(counts.edges.diagonal() * ~self.is_absorbing)
        return replace(counts, edges=counts.edges - stays)

    # Simulation

    def sample_paths(
        self, length: int | Iterable[int] | None, rng: np.random.Generator
    ) -> Sequences:
        if length is None:
            raise ValueError("length is required, because the model has no end probabilities")
        return self._sample_stays(validate_lengths(length), rng)

    def sample_steps(self, data: Sequences, rng: np.random.Generator) -> Sequences:
        return self._sample_stays(data.lengths, rng)

    def _sample_stays(self, lengths: Integers, rng: np.random.Generator) -> Sequences:
        """Draw as many stays as there are steps, and keep those that each sequence has room for."""
        jumps, limits = sample_paths(self.table, lengths, rng), lengths.repeat(lengths)
        draws = self.durations.sample(jumps.values, rng).ravel().astype(np.int64)
        stays = np.minimum(draws + 1, limits)
        starts = np.cumsum(stays) - stays
        starts -= starts[np.arange(len(stays)) - compute_group_ranks(lengths)]
        return jumps.with_values(jumps.values.repeat(np.clip(limits - starts, 0, stays)))


def _add_prefix[V](values: Mapping[str, V]) -> dict[str, V]:
    return {PREFIX + name: value for name, value in values.items()}
