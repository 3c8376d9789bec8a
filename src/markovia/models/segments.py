"""A path as runs of one state, or of one group of states."""

from collections.abc import Hashable, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from ..backends.interface import LikelihoodSource
from ..backends.table import TransitionTable
from ..core.arrays import Array, Floats, Integers
from ..core.validation import validate_length, validate_names
from ..data.frames import NO_SOURCE, as_names
from ..data.sequences import Sequences
from ..data.vocabulary import Vocabulary
from ..inference.segments import compute_segment_confidences, find_segment_bounds
from .base import Model
from .columns import Columns, get_sequence_keys
from .summary import Summary, Table, escape_name

#: By group name, its states; or the group name of each of the N states.
type StateGroups = Mapping[Any, Iterable[Hashable]] | Iterable[Hashable]


class Grouping(NamedTuple):
    """The names of G groups, and the group of each state; None if each state is its own."""

    vocabulary: Vocabulary
    indices: Integers | None = None

    def map_path(self, path: Integers) -> Integers:
        return path if self.indices is None else self.indices[path]

    def sum_columns(self, probabilities: Floats) -> Floats:
        membership = self.extend_projection(None)
        return probabilities if membership is None else probabilities @ membership

    def extend_projection(self, projection: Floats | None) -> Floats | None:
        """The matrix that sums into groups what `projection` sums into states."""
        if self.indices is None:
            return projection
        membership: Floats = 1.0 * (self.indices[:, None] == np.arange(self.vocabulary.size))
        return membership if projection is None else projection @ membership


def resolve_groups(model: Model, groups: StateGroups | None) -> Grouping:
    """Validate `groups`. A state that a mapping does not list keeps its own name."""
    if groups is None:
        return Grouping(model.vocabulary)
    if isinstance(groups, Mapping):
        by_index: dict[int, Hashable] = {}
        for name, states in groups.items():
            for index in map(model.get_state_index, as_names(states)):
                if by_index.setdefault(index, name) != name:
                    raise ValueError(f"state {model.states[index]!r} is in two of groups")
        groups = [by_index.get(index, state) for index, state in enumerate(model.states)]
    names = validate_length(as_names(groups), "groups")
    if len(names) != model.n_states:
        raise ValueError(f"groups has {len(names)} names, but there are {model.n_states} states")
    distinct = list(dict.fromkeys(names))
    vocabulary = Vocabulary(validate_names(distinct, len(distinct), "groups"))
    indices = [vocabulary.codes[name] for name in names]
    return Grouping(vocabulary, np.array(indices, np.int32))


class _SegmentArrays(NamedTuple):
    sequence: Array
    start: Integers
    end: Integers
    state: Array
    confidence: Floats


class Segments(_SegmentArrays):
    """A path as K runs of one state, in a named tuple of arrays.

    Attributes:
        sequence: Shape (K,): the key of the sequence or, if it has none, its index.
        start: Shape (K,): the first step, counted from 0 within the sequence.
        end: Shape (K,): one past the last step.
        state: Shape (K,): the name of the state or of its group.
        confidence: Shape (K,): its mean posterior probability over the run.
    """

    _data: Sequences | None = None

    def find_boundary_steps(self) -> tuple[Integers, Integers]:
        """The first and the last step of each run, counted across all sequences."""
        ends = np.cumsum(self.end - self.start)
        return ends - (self.end - self.start), ends - 1

    def build_columns(self) -> Columns:
        """The columns of `to_frame`."""
        from ..data.frame_writer import read_step_labels

        data = self._data
        columns: Columns = {"state": self.state, "start": self.start, "end": self.end}
        if data is not None and (labels := read_step_labels(data)) is not None:
            firsts, lasts = self.find_boundary_steps()
            columns |= {"from": labels[firsts], "to": labels[lasts]}
        columns |= {"steps": self.end - self.start, "confidence": self.confidence}
        if data is not None and not data.is_batch:
            return columns
        name = None if data is None else data.schema.sequence
        return {"sequence" if name is None or name in columns else name: self.sequence} | columns

    def to_frame(self) -> Any:
        """Return a data frame with a row for each run, in the library of the data.

        The columns are any sequence column, `state`, `start`, `end`, `steps` and `confidence`. If
        the data has an order column or a time index, `from` and `to` are its first and last value.
        """
        from ..data.frame_writer import build_frame

        return build_frame(
            self.build_columns(), NO_SOURCE if self._data is None else self._data.source
        )


def create_segments(
    data: Sequences,
    table: TransitionTable,
    source: LikelihoodSource,
    runs: tuple[Integers, Integers],
    grouping: Grouping,
    projection: Floats | None,
) -> Segments:
    """Score the result of `find_runs`. `projection` sums the states of `table` into the model's."""
    bounds, groups = runs
    projection = grouping.extend_projection(projection)
    confidences = compute_segment_confidences(table, source, bounds, groups, projection)
    sequence_indices = np.searchsorted(data.last_indices, bounds[:-1])
    offsets, names = data.offsets[sequence_indices], grouping.vocabulary.decode_codes(groups)
    keys = get_sequence_keys(data)[sequence_indices]
    segments = Segments(keys, bounds[:-1] - offsets, bounds[1:] - offsets, names, confidences)
    segments._data = data.drop_values()
    return segments


def find_runs(path: Integers, data: Sequences, grouping: Grouping) -> tuple[Integers, Integers]:
    """The bounds of the runs of one group, as from `find_segment_bounds`, and the group of each."""
    bounds = find_segment_bounds(path, data)
    groups = grouping.map_path(path[bounds[:-1]])
    is_start = np.append(True, groups[1:] != groups[:-1]) | np.isin(bounds[:-1], data.offsets)
    return bounds[np.append(is_start, True)], groups[is_start]


def summarize_segments(columns: Columns, max_count: int) -> Summary:
    """A table of the first segments, from columns that end with "confidence"."""
    *labels, confidences = columns.values()
    cells = [map(_format_label, _list_values(values[:max_count])) for values in labels]
    rows = [[*row, f"{value:.3f}"] for *row, value in zip(*cells, confidences, strict=False)]
    title = "Regimes"
    if len(confidences) > len(rows):
        title += f" (first {len(rows)} of {len(confidences):,}; decode gives all)"
    return Summary([], [Table(title, list(map(escape_name, columns)), rows)])


def _list_values(values: Any) -> list[object]:
    items: list[object] = values.tolist() if isinstance(values, np.ndarray) else values.to_list()
    return items


def _format_label(value: object) -> str:
    return escape_name(value).removesuffix(" 00:00:00" if isinstance(value, datetime) else "")
