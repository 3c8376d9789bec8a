"""Validation of a saved tagger. The kernels check no index, and assume finite scores."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Integers
from ..core.validation import validate_entries, validate_names
from .counts import MAX_STATE_COUNT, Counts

type SavedCounts = Sequence[Sequence[ArrayLike]]


def validate_list[T](values: Sequence[T], name: str, length: int | None = None) -> Sequence[T]:
    """Require a list, tuple or array, of `length` items unless that is None."""
    if not isinstance(values, list | tuple | np.ndarray) or length not in (None, len(values)):
        expected = "a list" if length is None else f"a list of length {length}"
        raise ValueError(f"{name} must be {expected}, got {values!r:.80}")
    return values


def validate_integers(values: ArrayLike, name: str, start: int, stop: int) -> Integers:
    """Require a vector of integers in `range(start, stop)`."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a list of integers, got {values!r:.80}")
    rule = f"it must be from {start} to {stop - 1}"
    validate_entries((start <= array) & (array < stop), array, name, rule)
    return array.astype(np.int64)


def validate_counts(tables: SavedCounts, word_count: int, tag_count: int) -> Counts:
    """Convert the three tables of `Counts`, each saved as a list of its columns."""
    state_count, validated = min(tag_count + 1, MAX_STATE_COUNT), []
    for i, table in enumerate(validate_list(tables, "counts", 3)):
        name, sizes = f"counts[{i}]", (word_count, tag_count) if i else (state_count, state_count)
        bounds = (0, sizes[0]), (0, sizes[1]), (0, state_count), (1, 2**31)
        validate_list(table, name, 4)
        columns = [validate_integers(table[j], f"{name}[{j}]", *bounds[j]) for j in range(4)]
        if len(set(lengths := list(map(len, columns)))) > 1 or 0 in lengths:
            raise ValueError(f"the lists of {name} must have one nonzero length, got {lengths}")
        validated.append(np.array(columns).T)
    keys = [np.unique(rows[:, 0] * tag_count + rows[:, 1]) for rows in validated[1:]]
    if not np.array_equal(keys[0], keys[1]):
        raise ValueError("counts[1] and counts[2] must have the same (word, tag) pairs")
    if [len(np.unique(part)) for part in np.divmod(keys[0], tag_count)] != [word_count, tag_count]:
        raise ValueError(f"counts must include all {word_count} words and all {tag_count} tags")
    return Counts(*validated)


def validate_strings(values: Sequence[str], name: str) -> tuple[str, ...]:
    """Require a non-empty list of distinct strings."""
    if not isinstance(values, list | tuple) or not values:
        raise ValueError(f"{name} must be a non-empty list of strings, got {values!r:.80}")
    for index, value in enumerate(values):
        if not isinstance(value, str):
            raise ValueError(f"{name}[{index}] must be a string, got {value!r:.80}")
    validate_names(values, len(values), name)
    return tuple(values)
