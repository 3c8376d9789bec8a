"""The E-step of units, from sequences that each have a transcript.

A transcript's model is its units in sequence, with any filler skipped at probability 0.5. Each of
its weights is a constant times entries of the union model, so a batch of transcripts is one table
with a matrix for each sequence, and its counts map back by the same indices.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backends import tuning
from ..backends.densities import PrecomputedDensity
from ..backends.interface import LikelihoodSource
from ..backends.observations import NumericObservations
from ..backends.selection import get_backend
from ..backends.statistics import StatisticsTuple, SufficientStatistics, TransitionCounts
from ..backends.table import LogTransitionTable
from ..core.arrays import (
    Array,
    Floats,
    Integers,
    compute_group_ranks,
    concatenate_ranges,
    group_indices,
    log,
)
from ..core.errors import ImpossibleSequenceError
from ..core.threads import reduce_tasks
from ..data.sequences import Sequences
from ..emissions.base import Emission
from ..emissions.stacked import Stacked
from ..emissions.tied import Tied
from ..models.hmm import HMM
from .dataset import select_sequences

FILLER_SKIP_PROBABILITY = 0.5


def unpack_emission(model: HMM) -> tuple[Sequence[Emission], Integers]:
    """The distinct emissions of a composed model, and each state's row in their concatenation."""
    assert isinstance(model.emission, Tied)
    assert isinstance(model.emission.emission, Stacked)
    return model.emission.emission.parts, model.emission.groups


class _UnitLayout:
    """The states and edges of the union model, by unit. Training adds no edge."""

    def __init__(self, union_model: HMM, sizes: Integers, has_filler: bool) -> None:
        table, self.sizes, self.has_filler = union_model.table, sizes, has_filler
        self.state_units = np.repeat(np.arange(len(sizes)), sizes)
        self.offsets = np.cumsum(sizes) - sizes
        order = np.argsort(table.endpoints[0], kind="stable")
        self.sources, self.targets = (states[order] for states in table.endpoints)
        self.edge_indices = table.find_edges(self.sources, self.targets)
        self.entries, self.exits = (
            np.flatnonzero(table.initial),
            np.flatnonzero(table.log_final > -np.inf),
        )

    def expand_units(self, states: Integers, units: Integers) -> tuple[Integers, Integers]:
        """All pairs of an index into `units` and an index into sorted `states` of that unit."""
        bounds = np.searchsorted(self.state_units[states], np.arange(len(self.sizes) + 1))
        counts = np.diff(bounds)[units]
        return np.repeat(np.arange(len(units)), counts), concatenate_ranges(bounds[units], counts)


class _PartSteps(NamedTuple):
    """The sequences of a batch that use one emission, and the range of its scores in a buffer."""

    part: int
    sequences: Integers
    span: slice


class _TranscriptBatch:
    """Sequences with up to `state_count` states each. A position is one unit of one transcript."""

    def __init__(
        self,
        layout: _UnitLayout,
        union_model: HMM,
        indices: Integers,
        transcripts: list[Integers],
        lengths: Integers,
    ) -> None:
        self.layout, self.indices, self.lengths = layout, indices, lengths
        units, counts = np.concatenate(transcripts), np.array(list(map(len, transcripts)))
        owners, ranks = np.repeat(np.arange(len(counts)), counts), compute_group_ranks(counts)
        sizes = layout.sizes[units]
        skips = (ranks % 2 == 0) * (FILLER_SKIP_PROBABILITY if layout.has_filler else 0.0)
        state_counts = np.add.reduceat(sizes, np.flatnonzero(ranks == 0))
        local_states = compute_group_ranks(state_counts)
        shifts = local_states[np.cumsum(sizes) - sizes] - layout.offsets[units]  # Union to local.
        self.state_count = size = int(state_counts.max())
        self.union_states = np.zeros((len(counts), size), np.int64)
        entries = np.repeat(np.arange(len(counts)), state_counts), local_states
        self.union_states[entries] = concatenate_ranges(layout.offsets[units], sizes)

        # Fillers are never adjacent, so a transition skips at most one position.
        remaining, skips = counts[owners] - 1 - ranks, np.append(skips, [0.0, 0.0])
        positions = np.arange(len(units))
        first = np.where(ranks == 0, 1.0, skips[positions - 1] * (ranks == 1)) * (1 - skips[:-2])
        last = np.where(remaining == 0, 1.0, skips[1:-1] * (remaining == 1))
        self.first_factors, self.last_factors = np.zeros((2, *self.union_states.shape))
        self.first_factors[entries], self.last_factors[entries] = (
            first.repeat(sizes),
            last.repeat(sizes),
        )
        next_factors = (remaining > 0) * (1 - skips[1:-1]), (remaining > 1) * skips[1:-1]
        distances, before = np.nonzero(next_factors)
        pairs, exits = layout.expand_units(layout.exits, units[before])
        after = (before + distances + 1)[pairs]
        links, entry_indices = layout.expand_units(layout.entries, units[after])
        self.link_sources, self.link_targets = (
            layout.exits[exits][links],
            layout.entries[entry_indices],
        )
        self.link_factors = np.array(next_factors)[distances, before][pairs][links]
        before, after = before[pairs][links], after[links]

        inside, edges = layout.expand_units(layout.sources, units)
        self.union_edges = layout.edge_indices[edges]
        sources = np.append(
            layout.sources[edges] + shifts[inside], self.link_sources + shifts[before]
        )
        targets = np.append(
            layout.targets[edges] + shifts[inside], self.link_targets + shifts[after]
        )
        keys, columns = np.unique(sources * size + targets, return_inverse=True)
        self.pattern = np.divmod(keys, size)
        self.edge_entries = owners[np.append(inside, before)], columns
        self._index_scores(union_model, np.arange(size) < state_counts[:, None])

    def _index_scores(self, union_model: HMM, is_state: Array) -> None:
        """Lay out one buffer with each emission's scores of the sequences that use it.

        State j of sequence s has step t at `offsets[s, j] + t * strides[s, j]`. Padding is at 0.
        """
        parts, groups = unpack_emission(union_model)
        sizes = np.array([part.n_states for part in parts])
        rows, owners = groups[self.union_states[is_state]], np.nonzero(is_state)[0]
        state_parts = np.searchsorted(np.cumsum(sizes), rows, side="right")
        keys, pairs = np.unique(state_parts * len(is_state) + owners, return_inverse=True)
        pair_parts, pair_sequences = np.divmod(keys, len(is_state))
        bounds = 1 + np.append(0, np.cumsum(sizes[pair_parts] * self.lengths[pair_sequences]))
        self.offsets, self.strides = np.zeros((2, *is_state.shape), np.int64)
        self.offsets[is_state] = bounds[pairs] + rows - (np.cumsum(sizes) - sizes)[state_parts]
        self.strides[is_state], self.buffer_size = sizes[state_parts], int(bounds[-1])
        self.part_steps = [
            _PartSteps(part, pair_sequences[each], slice(bounds[each[0]], bounds[each[-1] + 1]))
            for part, each in enumerate(group_indices(pair_parts, len(parts)))
            if len(each)
        ]

    def run_e_step(self, union_model: HMM, sequences: Sequences) -> SufficientStatistics:
        backend, parts, layout = get_backend(), unpack_emission(union_model)[0], self.layout
        buffer, sources = np.full(self.buffer_size, -np.inf), []
        for part, selection, span in self.part_steps:
            observations = parts[part].validate_observations(
                select_sequences(sequences, self.indices[selection])
            )
            sources.append(LikelihoodSource(parts[part].density, observations))
            buffer[span] = backend.compute_scores(sources[-1]).ravel()
        indices = self.strides.repeat(self.lengths, axis=0)
        indices *= compute_group_ranks(self.lengths)[:, None]
        indices += self.offsets.repeat(self.lengths, axis=0)
        data = Sequences(scores := buffer.take(indices), self.lengths)

        table = union_model.table
        unit_totals = np.bincount(layout.state_units, table.initial)[layout.state_units]
        log_starts = log(table.initial / np.where(unit_totals > 0, unit_totals, 1.0))
        scores[data.offsets] += log(self.first_factors) + log_starts[self.union_states]
        scores[data.last_indices] += log(self.last_factors) + table.log_final[self.union_states]
        link_logs = (
            log(self.link_factors)
            + table.log_final[self.link_sources]
            + log_starts[self.link_targets]
        )
        log_weights = np.full((len(self.lengths), len(self.pattern[0])), -np.inf)
        log_weights[self.edge_entries] = np.append(
            table.log_weights.take(self.union_edges), link_logs
        )
        zeros, matrices = np.zeros(self.state_count), np.arange(len(data)).repeat(self.lengths)
        batch_table = LogTransitionTable(zeros, log_weights, zeros, self.pattern, matrices)
        source = LikelihoodSource(
            PrecomputedDensity(self.state_count), NumericObservations(data, None, None)
        )
        try:
            posteriors, counts, totals = backend.compute_gradients(
                batch_table, source, np.ones(len(data))
            )
        except ImpossibleSequenceError as error:
            index = int(self.indices[error.sequence])
            name = sequences.format_sequence(index)
            message = f"{name} cannot be matched to its transcript: it may be too short"
            raise ImpossibleSequenceError(message, index, error.step) from None

        weights, emission = (
            np.bincount(indices.ravel(), posteriors.ravel(), len(buffer)),
            [None] * len(parts),
        )
        for (part, _, span), part_source in zip(self.part_steps, sources, strict=True):
            emission[part] = backend.compute_statistics(
                part_source, weights[span].reshape(-1, parts[part].n_states)
            )

        def sum_counts(states: Integers, values: Floats, size: int = table.state_count) -> Floats:
            return np.bincount(states.ravel(), values.ravel(), size).astype(np.float64)

        # A transition between units counts as an end of one unit and a start of the next.
        inside, links = np.split(counts[self.edge_entries], [len(self.union_edges)])
        union_counts = TransitionCounts(
            sum_counts(self.union_states, posteriors[data.offsets])
            + sum_counts(self.link_targets, links),
            sum_counts(self.union_states, posteriors[data.last_indices])
            + sum_counts(self.link_sources, links),
            sum_counts(self.union_edges, inside, table.weights.size).reshape(table.shape),
        )
        return SufficientStatistics(float(totals.sum()), union_counts, StatisticsTuple(emission))


class TranscribedCorpus:
    """Sequences in batches of similar state counts.

    Args:
        sizes: The state count of each unit, in the order of `union_model`.
        transcripts: The unit indices of each sequence.
        has_filler: Whether the units at even indices of a transcript are fillers.
    """

    def __init__(
        self,
        union_model: HMM,
        sizes: Integers,
        sequences: Sequences,
        transcripts: list[Integers],
        has_filler: bool,
    ) -> None:
        layout, self.sequences, self.batches = (
            _UnitLayout(union_model, sizes, has_filler),
            sequences,
            [],
        )
        state_counts = np.array([sizes[each].sum() for each in transcripts])
        order = np.argsort(state_counts, kind="stable")
        keys = np.cumsum((state_counts * sequences.lengths)[order]) // tuning.TRANSCRIPT_BATCH_SIZE
        keys += np.log2(state_counts[order]).astype(np.int64)  # This bounds the padding.
        for indices in np.split(order, np.flatnonzero(np.diff(keys)) + 1):
            arguments = [transcripts[index] for index in indices], sequences.lengths[indices]
            self.batches.append(_TranscriptBatch(layout, union_model, indices, *arguments))

    def run_e_step(self, _: object, union_model: HMM) -> SufficientStatistics:
        def add_batch(
            total: SufficientStatistics | None, batch: _TranscriptBatch
        ) -> SufficientStatistics:
            statistics = batch.run_e_step(union_model, self.sequences)
            return statistics if total is None else total + statistics

        task_count = min(tuning.MAX_TRANSCRIPT_TASK_COUNT, len(self.batches))
        tasks = [self.batches[index::task_count] for index in range(task_count)]
        return functools.reduce(operator.add, reduce_tasks(add_batch, tasks))
