"""Reading pandas, Polars and other eager data frames, through Narwhals."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any

import narwhals as nw
import numpy as np

from ..core.arrays import Array, Integers
from .frames import (
    ISO_TIME_PATTERN,
    FrameSource,
    TiedOrderError,
    find_column_indices,
    sort_by_time_index,
)

#: The frame's row for each step (None if in order), and each sequence's length and key.
type Grouping = tuple[Integers | None, Integers, Array | None]


class FrameReader:
    """Reads columns as NumPy arrays. `format_row` describes a row index in error messages."""

    def __init__(self, frame: Any, format_row: Callable[[int], str] | None) -> None:
        self.format_row = format_row or "row {}".format
        try:
            self.frame = nw.from_native(frame, eager_only=True)
        except TypeError:
            type_name = type(frame).__name__
            raise ValueError(f"expected an in-memory data frame, not a {type_name}") from None
        self.names = self.frame.columns

    def _get_series(self, name: Hashable) -> Any:
        find_column_indices([name], self.names)
        return self.frame.get_column(name)

    @cached_property
    def _snapshot(self) -> Any:
        """The native frame, as it is now."""
        native, implementation = self.frame.to_native(), self.frame.implementation
        if implementation.is_pandas():
            # From version 3, pandas copies a shared column when either frame writes to it.
            version = implementation.to_native_namespace().__version__
            return native.copy(deep=version.startswith("2."))
        return native.clone() if implementation.is_polars() else native

    def get_source(self, names: tuple[Hashable, ...]) -> FrameSource:
        """The source of the observation columns `names`."""
        column = self._get_series(names[0]).to_native() if len(names) == 1 else None
        return FrameSource.from_parts([self._snapshot], column)

    def snapshot_columns(self) -> dict[Hashable, Callable[[], Any]]:
        """By name, a getter of each native series and named index level, as they are now."""
        native, index_getters = self._snapshot, {}
        if self.frame.implementation.is_pandas():
            index_getters = {
                name: partial(native.index.get_level_values, name)
                for name in native.index.names
                if [None, *self.names, *native.index.names].count(name) == 1
            }
        return {**{name: partial(native.__getitem__, name) for name in self.names}, **index_getters}

    def read_column(self, name: Hashable) -> Array:
        """Return numbers with NaN for null, or else objects with None for null."""
        series = self._get_series(name)
        if series.dtype.is_temporal():
            advice = "make it the order column, and select other columns as the observations"
            raise ValueError(f"column {name!r} holds times: {advice}")
        if series.dtype.is_integer():
            if not series.null_count():
                return np.asarray(series.to_numpy())
            if max(-(series.min() or 0), series.max() or 0) >= 2**53:  # Inexact as float64.
                return np.array(series.to_list(), dtype=object)
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return np.asarray(series.cast(nw.Float64).to_numpy())
        values = np.array(series.to_numpy(), dtype=object)
        values[series.is_null().to_numpy()] = None
        return values

    def read_columns(self, names: tuple[Hashable, ...]) -> Array:
        """Return shape (T,) for one name, and (T, D) for several."""
        if not (columns := [self.read_column(name) for name in names]):
            raise ValueError("there is no column of observations")
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def read_times(self, name: Hashable) -> Array:
        """Return an array that `convert_times` accepts. Time zones are converted to UTC."""
        series = self._get_series(name)
        if series.dtype == nw.Datetime:
            return np.asarray(series.dt.timestamp("us").to_numpy()).astype("datetime64[us]")
        return np.asarray(series.to_numpy())

    def _format_sequence(self, sequence: Hashable, row: int) -> str:
        if sequence is None:
            return "one sequence"
        return f"sequence {self._get_series(sequence)[[row]].to_list()[0]!r}"

    def _compute_ranks(
        self, name: Hashable, require_times: bool = False, sequence: Hashable = None
    ) -> Integers:
        """Return dense ranks from 1. With `require_times`, text must be ISO 8601 times."""
        series = self._get_series(name)
        is_null = series.is_null().to_numpy()
        if series.dtype.is_float():
            is_null = is_null | np.isnan(series.to_numpy())
        for row in np.flatnonzero(is_null)[:1].tolist():
            suffix = "" if sequence is None else f", in {self._format_sequence(sequence, row)}"
            raise ValueError(
                f"column {name!r} is missing a value at {self.format_row(row)}{suffix}"
            )
        if not series.dtype.is_numeric() and not series.dtype.is_temporal():
            series = series.cast(nw.String)
            if require_times and not (is_iso := series.str.contains(ISO_TIME_PATTERN)).all():
                row = int(is_iso.to_numpy().argmin())
                raise ValueError(
                    f"column {name!r} is {series.item(row)!r} at {self.format_row(row)}, and such "
                    "text may not sort in time order: convert the column to numbers or dates"
                )
        return np.asarray(series.rank("dense").to_numpy(), np.int64)

    def group_rows(self, sequence: Hashable, order: Hashable) -> Grouping:
        """Order sequences by first appearance, and their rows by `order` or any time index."""
        row_count = len(self.frame)
        sequence_indices, keys = np.zeros(row_count, np.int64), None
        if sequence is not None and row_count:
            ranks = self._compute_ranks(sequence) - 1
            first_rows = np.empty(ranks.max() + 1, np.int64)
            first_rows[ranks[::-1]] = np.arange(row_count)[::-1]
            sequence_indices = np.argsort(np.argsort(first_rows))[ranks]
            keys = np.asarray(self._get_series(sequence)[np.sort(first_rows)].to_numpy())
        times = 0 if order is None else self._compute_ranks(order, True, sequence)
        sort_keys = sequence_indices * (row_count + 1) + times
        is_sorted = (sort_keys[1:] >= sort_keys[:-1]).all()
        rows = None if is_sorted else np.argsort(sort_keys, kind="stable")
        lengths = np.bincount(sequence_indices)
        if order is None:
            return sort_by_time_index(self.frame.to_native(), lengths, rows), lengths, keys
        sort_keys = sort_keys if rows is None else sort_keys[rows]
        for step in np.flatnonzero(sort_keys[1:] == sort_keys[:-1])[:1].tolist():
            first, second = (step, step + 1) if rows is None else rows[step : step + 2].tolist()
            raise TiedOrderError(
                f"{self.format_row(first)} and {self.format_row(second)} are in "
                f"{self._format_sequence(sequence, first)} but have the same {order!r}, "
                f"{self._get_series(order).item(first)}"
                + ": is a sequence column missing?"
                * (sequence is None)
            )
        return rows, lengths, keys
