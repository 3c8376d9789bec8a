"""The result columns that data frames, the command and `Partitions` share."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from ..core.arrays import Array, Floats, compute_group_ranks
from ..data.sequences import Sequences
from ..data.vocabulary import Vocabulary

type Columns = dict[Hashable, Any]  # NumPy arrays, or those of the caller's data frame library.


def get_sequence_keys(data: Sequences) -> Array:
    """Return each sequence's key, or its index if there are no keys."""
    return np.arange(len(data)) if data.keys is None else data.keys


def rename_collisions(results: Columns, input_names: Collection[Hashable]) -> Columns:
    """Add the prefix "decoded_" to each result that is named like a column of the input."""
    return {f"decoded_{name}" if name in input_names else name: results[name] for name in results}


def build_score_columns(data: Sequences, scores: Floats | float, key_column: Hashable) -> Columns:
    """One row for each sequence. `scores` are the log-likelihoods."""
    results: Columns = {"steps": data.lengths, "log_likelihood": np.atleast_1d(scores)}
    return {key_column: get_sequence_keys(data)} | rename_collisions(results, [key_column])


def build_index_columns(data: Sequences, key_column: Hashable, times: Array | None) -> Columns:
    """Identify each step by its sequence, and by `times` or else its index in the sequence."""
    keys = np.repeat(get_sequence_keys(data), data.lengths)
    if times is None:
        steps: Columns = {"step": compute_group_ranks(data.lengths)}
        return {key_column: keys} | rename_collisions(steps, [key_column, *(data.columns or ())])
    return {key_column: keys, data.schema.order: times}


def build_state_columns(
    vocabulary: Vocabulary, states: object, probabilities: Floats | None
) -> Columns:
    """Each step's state name and, unless they are None, its state probabilities."""
    columns = {} if probabilities is None else build_probability_columns(vocabulary, probabilities)
    return {"state": states, **columns}


def build_probability_columns(vocabulary: Vocabulary, probabilities: Floats) -> Columns:
    """One column for each state, from `probabilities` of shape (T, N)."""
    return dict(zip((f"p_{state}" for state in vocabulary.symbols), probabilities.T, strict=True))
