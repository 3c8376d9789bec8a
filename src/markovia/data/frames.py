"""Column names, sources and time indexes of data frames, with no import of a frame library."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np

from ..core.arrays import Integers

ISO_TIME_PATTERN = r"^\d{4}-\d\d(?:-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?Z?)?)?$"
_TIME_TYPES = {"datetime64", "datetime", "date", "period", "timedelta64", "timedelta"}


class DataFrame(Protocol):
    """An in-memory data frame of pandas, Polars or another library that Narwhals supports."""

    @property
    def columns(self) -> Iterable[Hashable]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


class TiedOrderError(ValueError):
    """Two rows of one sequence have the same value in the order column."""


class ColumnSchema(NamedTuple):
    """The names of the columns that hold the observations, the sequence keys and the row order."""

    columns: tuple[Any, ...] | None = None
    sequence: Any = None
    order: Any = None


@dataclass(frozen=True, eq=False)
class FrameSource:
    """The frames or series from which sequences were read, so that results can have their labels.

    Attributes:
        library: The module name of their library.
        levels: The categories of the observations, if those are one ordered categorical column.
        parts: Their rows, concatenated, are the input rows. A copy of other rows has none.
    """

    library: str | None = None
    levels: tuple[Hashable, ...] = ()
    parts: tuple[Any, ...] = ()

    @classmethod
    def from_parts(cls, parts: Sequence[Any], column: Any = None) -> FrameSource:
        """`column` is the series of observations. Unless all `parts` are labelled, none is kept."""
        if not all(is_frame(each) or is_series(each) for each in parts):
            return NO_SOURCE
        libraries = {type(part).__module__.partition(".")[0] for part in parts}
        if len(libraries) > 1:
            return NO_SOURCE
        dtype = getattr(column, "dtype", None)
        is_ordered = getattr(dtype, "ordered", type(dtype).__name__ == "Enum")  # Enum is Polars's.
        levels = tuple(dtype.categories) if dtype is not None and is_ordered else ()
        return cls(libraries.pop(), levels, tuple(parts))

    def drop_parts(self) -> FrameSource:
        return FrameSource(self.library, self.levels) if self.parts else self

    def get_series_names(self) -> tuple[Hashable, ...]:
        """The name of the observations, if they are a named series."""
        return tuple(part.name for part in self.parts[:1] if is_series(part) and part.name)

    def sort_by_levels(self, values: list[Any]) -> list[Any]:
        """`values` in the order of `levels`, if they all are among those."""
        present = set(values)
        ordered = [level for level in self.levels if level in present]
        return ordered if len(ordered) == len(values) else values

    def __reduce__(self) -> tuple[type[FrameSource], tuple[object, ...]]:
        """Pickle no frame, because it may be much larger than the sequences."""
        return FrameSource, (self.library, self.levels)


NO_SOURCE = FrameSource()


def is_series(data: object) -> bool:
    """Test whether `data` has the attributes of a pandas or Polars series."""
    return hasattr(data, "to_frame") and hasattr(data, "dtype") and not hasattr(data, "nlevels")


def is_frame(data: object) -> TypeGuard[DataFrame]:
    """Test whether `data` has the attributes of an eager or lazy data frame."""
    return (hasattr(data, "columns") and hasattr(data, "shape")) or hasattr(data, "collect_schema")


def as_names(names: Hashable | Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Convert one name, or an iterable of names, to a tuple."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def find_column_indices(names: Iterable[Hashable], columns: Iterable[Hashable]) -> list[int]:
    """Return the index in `columns` of each name. An unknown name raises `ValueError`."""
    columns = list(columns)
    for name in names:
        if name not in columns:
            listing = ", ".join(map(repr, columns[:30]))
            raise ValueError(f"there is no column {name!r}; the columns are {listing}")
    return [columns.index(name) for name in names]


def is_time_index(index: Any) -> bool:
    if index.inferred_type != "string":
        return index.inferred_type in _TIME_TYPES
    return all(part.str.match(ISO_TIME_PATTERN).all() for part in (index[:1], index))


def sort_by_time_index(
    data: object, lengths: Integers, rows: Integers | None = None
) -> Integers | None:
    """Order the rows of each sequence by the time index of a pandas object, if it has one.

    Args:
        data: Any object. Of a MultiIndex, the only level that holds times is used.
        lengths: The length of each sequence.
        rows: The row of `data` for each step, or None for consecutive rows.

    Returns:
        `rows`, in time order within each sequence.
    """
    index: Any = getattr(data, "index", None)
    if not hasattr(index, "nlevels") or not len(index):
        return rows
    levels = list(filter(is_time_index, map(index.get_level_values, range(index.nlevels))))
    if len(levels) != 1 or levels[0].is_monotonic_increasing:
        return rows
    step_rows = np.arange(len(index)) if rows is None else rows
    times = levels[0].factorize(sort=True)[0][step_rows]
    for row in step_rows[times < 0][:1]:
        raise ValueError(
            f"the time index is missing a value at row {row}: set a time, or drop the index"
        )
    sequence_indices = np.repeat(np.arange(len(lengths)), lengths)
    is_same_sequence = np.diff(sequence_indices) == 0
    differences = np.diff(times) * is_same_sequence
    has_increase = np.isin(sequence_indices, sequence_indices[1:][differences > 0])
    has_decrease = np.isin(sequence_indices, sequence_indices[1:][differences < 0])
    if not has_decrease.any():
        return rows
    # Rows with equal times are reversed along with a newest-first sequence.
    order = np.lexsort((np.where(has_decrease, -step_rows, step_rows), times, sequence_indices))
    is_duplicate = (np.diff(times[order]) == 0) & is_same_sequence
    for step in np.flatnonzero(is_duplicate & (has_increase & has_decrease)[1:])[:1]:
        first, second = sorted(step_rows[order[step : step + 2]])
        raise ValueError(
            f"the time index is unsorted, and rows {first} and {second} of one sequence are both "
            f"at {levels[0][first]}: name the sequences, or drop the index to keep the row order"
        )
    return step_rows[order]


def get_default_names(column_count: int) -> list[str]:
    return ["value"] if column_count == 1 else [f"value_{index}" for index in range(column_count)]
