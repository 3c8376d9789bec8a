"""The counts of a tagged corpus, which are what a tagger saves."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Integers, concatenate_ranges

MAX_STATE_COUNT = 128  # With the sentence boundary. All rarer tags map to the last state.


class Counts(NamedTuple):
    """Sparse tables. A row is three indices and their count. State 0 is the sentence boundary.

    Attributes:
        trigrams: Three consecutive states.
        previous: A word, its tag and the previous state.
        following: A word, its tag and the next state.
    """

    trigrams: Integers
    previous: Integers
    following: Integers


def get_states(tags: Integers) -> Integers:
    """Map tag indices, which are in order of decreasing frequency, to states."""
    return np.minimum(tags + 1, MAX_STATE_COUNT - 1)


def _count_unique_rows(*columns: Integers) -> Integers:
    shape = [int(column.max()) + 1 for column in columns]
    keys, counts = np.unique(np.ravel_multi_index(columns, shape), return_counts=True)
    return np.array([*np.unravel_index(keys, shape), counts]).T


def collect_counts(words: Integers, tags: Integers, lengths: Integers) -> Counts:
    """Count a corpus, from the word and tag index of each token and the length of each sentence."""
    # Two boundary states precede each sentence.
    indices = concatenate_ranges(np.cumsum(lengths + 2) - lengths, lengths)
    states = np.zeros(indices[-1] + 2, np.int64)
    states[indices] = get_states(tags)
    return Counts(
        _count_unique_rows(states[:-2], states[1:-1], states[2:]),
        _count_unique_rows(words, tags, states[indices - 1]),
        _count_unique_rows(words, tags, states[indices + 1]),
    )
