"""State labels, and the masks that exclude the other states from inference."""

from collections.abc import Set
from typing import Any

import numpy as np

from ..backends.interface import StateMask
from ..backends.symbols import SymbolObservations, find_unique_values
from ..core.validation import validate_entries, validate_shape
from ..data.sequences import Sequences
from ..data.vocabulary import Vocabulary, format_names


def find_label_names(sequences: Sequences) -> list[Any]:
    """The distinct state names in the labels of `sequences`, sorted."""
    labels = sequences.labels
    if labels is None or labels.size > len(labels):
        return []
    if labels.dtype == object:
        sets = (label if isinstance(label, Set) else {label} for label in labels.flat)
        labels = np.array([name for names in sets for name in names], object)
    return find_unique_values(Sequences(labels, [len(labels)]))


def build_state_mask(sequences: Sequences, vocabulary: Vocabulary) -> StateMask | None:
    """The states that the labels of `sequences` allow at each step; None if it has no labels."""
    if (labels := sequences.labels) is None:
        return None
    if labels.size == len(labels):
        return _build_mask_from_names(sequences.with_values(labels.reshape(-1)), vocabulary)
    validate_shape(labels.shape, (len(labels), vocabulary.size), "labels", "steps x states")
    validate_entries((labels == 0) | (labels == 1), labels, "labels", "it must be true or false")
    packed = np.packbits(labels.astype(bool), axis=1)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_steps, rows = np.unique(keys, return_index=True, return_inverse=True)
    return StateMask(labels[first_steps].astype(np.float64), rows, np.broadcast_to(-1, len(labels)))


def _build_mask_from_names(labels: Sequences, vocabulary: Vocabulary) -> StateMask:
    values = labels.values
    steps_by_set: dict[frozenset[Any], list[int]] = {}
    if values.dtype == object:
        values = values.copy()
        for step, label in enumerate(values):
            if isinstance(label, Set):
                steps_by_set.setdefault(frozenset(label), []).append(step)
                values[step] = None
    codes = SymbolObservations(labels.with_values(values), vocabulary, "label").compute_codes()
    states = np.where(codes < vocabulary.size, codes, -1)
    rows = (states < 0).astype(np.int64)  # Row 0 allows no state, and row 1 allows all.
    table = np.zeros((2 + len(steps_by_set), vocabulary.size))
    table[1] = 1.0
    for row, (names, steps) in enumerate(steps_by_set.items(), 2):
        if not names or not names <= set(vocabulary.symbols):
            entry = f"the label at {labels.format_location(steps[0])} is {set(names)}"
            expected = format_names(vocabulary.symbols)
            raise ValueError(f"{entry}, but must be a non-empty subset of {expected}")
        table[row, [vocabulary.codes[name] for name in names]] = 1.0
        rows[steps] = row
    return StateMask(table, rows, states)
