"""Counts of the transitions and n-grams in sequences of states."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...backends.routines.symbols import count_pairs
from ...backends.symbols import SymbolObservations, find_unique_values
from ...chains.passage import validate_table_size
from ...core.arrays import Floats, Integers, compute_group_ranks, concatenate_ranges
from ...core.errors import format_parameter
from ...core.validation import validate_length, validate_names
from ...data.sequences import Sequences
from ...data.vocabulary import Vocabulary, format_names
from ...models.higher_order import compute_context_keys
from ..dataset import InMemoryDataset

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Matrix = Floats | csr_array[np.float64]

MAX_DENSE_STATE_COUNT = 2048  # With more states, a fitted chain is sparse by default.


@dataclass
class SparseCounts:
    """Sorted distinct integer keys, and the count of each. Instances merge by `+`."""

    keys: Integers
    counts: Floats

    def __add__(self, other: SparseCounts) -> SparseCounts:
        return count_keys(np.append(self.keys, other.keys), np.append(self.counts, other.counts))


def count_keys(keys: Integers, weights: Floats | None = None) -> SparseCounts:
    if weights is None:
        distinct, counts = np.unique(keys, return_counts=True)
        return SparseCounts(distinct, counts.astype(np.float64))
    distinct, indices = np.unique(keys, return_inverse=True)
    return SparseCounts(distinct, np.bincount(indices, weights).astype(np.float64))


def build_vocabulary(sample: Sequences, states: Iterable[Hashable] | None) -> Vocabulary:
    """The vocabulary of `states`, which by default are the sorted values of `sample`."""
    names = (
        sample.source.sort_by_levels(find_unique_values(sample))
        if states is None
        else validate_length(states, "states")
    )
    if not names:
        raise ValueError("there are no states: every observation is missing, or states is empty")
    return Vocabulary(validate_names(names, len(names), "states"))


class Endings(NamedTuple):
    """The states with any end state, the indices of those that absorb, and that of the end."""

    vocabulary: Vocabulary
    absorbing: tuple[int, ...]
    end: int | None

    @classmethod
    def from_names(
        cls, vocabulary: Vocabulary, absorbing: Iterable[Hashable], end: Hashable
    ) -> Endings:
        names = vocabulary.symbols
        for name in absorbing:
            if name not in names:
                parameter, states = format_parameter("absorbing"), format_names(names)
                raise ValueError(f"{parameter} has {name!r}, but the states are {states}")
        if end is not None and end not in names:
            vocabulary = Vocabulary(validate_names([*names, end], len(names) + 1, "states"))
        indices = {vocabulary.codes[name] for name in (*absorbing, end) if name is not None}
        return cls(
            vocabulary, tuple(sorted(indices)), None if end is None else vocabulary.codes[end]
        )

    def close_sequences(self, part: InMemoryDataset) -> InMemoryDataset:
        """The state indices, cut after the first absorbing state or else followed by the end."""
        data, size = part.sequences, self.vocabulary.size
        codes = SymbolObservations(data, self.vocabulary, "state").compute_codes()
        steps = np.append(np.flatnonzero(np.isin(codes, self.absorbing)), len(codes))
        lasts = steps[steps.searchsorted(data.offsets)]
        is_open = (lasts > data.last_indices) & (self.end is not None)
        lengths = np.minimum(lasts, data.last_indices) + 1 - data.offsets
        values = np.where(codes < size, codes, np.nan)[concatenate_ranges(data.offsets, lengths)]
        values = np.insert(values, np.cumsum(lengths)[is_open], self.end or 0)
        return InMemoryDataset(Sequences(values, lengths + is_open), part.weights)


def count_ngrams(
    part: InMemoryDataset, vocabulary: Vocabulary, order: int, first_step: int = 0
) -> SparseCounts:
    """Count `context_key * N + state`, from `first_step` on, where neither has a missing step."""
    lengths, size, weights = part.sequences.lengths, vocabulary.size, part.get_step_weights()
    codes = SymbolObservations(part.sequences, vocabulary, "state").compute_codes()
    steps, positions = np.arange(len(codes)), compute_group_ranks(lengths)
    last_missing = np.maximum.accumulate(np.where(codes == size, steps, -order - 1))
    is_counted = (steps - last_missing > np.minimum(positions, order)) & (positions >= first_step)
    keys = compute_context_keys(codes, lengths, size, order) * size + codes
    return count_keys(keys[is_counted], None if weights is None else weights[is_counted])


def count_transitions(part: InMemoryDataset, endings: Endings, sparse: bool) -> Matrix:
    """Shape (1 + N, N): the start counts, and then the transition counts."""
    vocabulary = endings.vocabulary
    if endings.absorbing:
        part, vocabulary = endings.close_sequences(part), Vocabulary(tuple(range(vocabulary.size)))
    size, lengths = vocabulary.size, part.sequences.lengths.copy()
    if sparse:
        ngrams = count_ngrams(part, vocabulary, 1)
        return build_matrix(ngrams.counts, ngrams.keys, (size + 1, size), sparse)
    validate_table_size(size, size)
    codes = SymbolObservations(part.sequences, vocabulary, "state").compute_codes()
    counts = np.zeros((size + 2, size + 1))  # The last row and column count missing steps.
    weights = np.ones(len(lengths)) if part.weights is None else part.weights
    count_pairs(codes, lengths, weights, counts)
    return counts[:-1, :-1]


def build_matrix(values: Floats, keys: Integers, shape: tuple[int, int], sparse: bool) -> Matrix:
    """A matrix with `values` at the row-major flat indices `keys`."""
    if sparse:
        from scipy.sparse import csr_array

        return csr_array((values, np.divmod(keys, shape[1])), shape=shape)
    matrix = np.zeros(shape)
    matrix.flat[keys] = values
    return matrix
