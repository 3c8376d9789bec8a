"""The totals and notes below a table's last row of data."""

import itertools
import re
from collections.abc import Callable

import numpy as np
import polars as pl

from ..core.arrays import Array
from .grid import HEAD_LENGTH, TOTAL_PATTERN, Grid, RecordError, is_numeric, is_prose, is_word
from .header import Header
from .source import InputFile

_SOURCE_PATTERN = re.compile(r"(?i)(?:(?:data )?sources?|notes?)\s*:|\N{COPYRIGHT SIGN}|copyright ")
_STATISTIC_PATTERN = re.compile(r"(?i)count|n|median|min(imum)?|max(imum)?|sd|st(d|dev)")


def find_footer(source: InputFile, grid: Grid, header: Header, is_data: Array) -> Array:
    """A mask of the last records of `is_data`, while they are totals or notes."""
    indices = np.flatnonzero(is_data)
    tail = _Tail(source, grid, header, indices)
    start = len(indices)
    for position in range(max(len(indices) - HEAD_LENGTH, 0), len(indices)):
        index = int(indices[position])
        is_set_apart = position > 0 and not is_data[index - 1]
        is_footer = tail.is_footer(index, is_set_apart, is_continuation=start < position)
        start = min(start, position) if is_footer else len(indices)
    is_footer_row = np.zeros(len(grid), bool)
    is_footer_row[indices[start:]] = True
    return is_footer_row


class _Tail:
    """The last rows of a grid. The index column has dates or evenly spaced integers."""

    def __init__(self, source: InputFile, grid: Grid, header: Header, indices: Array) -> None:
        self.source, self.grid, self.header, self.indices = source, grid, header, indices
        last_indices = indices[-HEAD_LENGTH:]
        self.rows = dict(zip(last_indices.tolist(), grid[last_indices].list_cells(), strict=True))
        self.numeric_columns = [each for each in header.numeric_columns if each < grid.cells.width]
        self.index_columns = list(filter(self._is_index_column, self.numeric_columns))[:1]

    def _is_index_column(self, column: int) -> bool:
        cells = list(itertools.takewhile(is_numeric, (row[column] for row in self.rows.values())))
        if len(cells) < 2 or len(cells) < sum(
            is_numeric(row[column]) for row in self.rows.values()
        ):
            return False
        if not all(map(str.isdecimal, cells)):
            return all(re.search(r"\w[-/:]\w|\..*\.|[A-DF-Za-df-z]", cell) for cell in cells)
        steps = set(np.diff([float(cell) for cell in cells]).tolist())
        return steps in ({1}, {-1}) or (column == 0 and len(steps) == 1 and 0 not in steps)

    def _has_aggregate(self, index: int, *functions: Callable[[Array], float]) -> bool:
        """Whether a number of the row is one of `functions` of those above it."""
        for column in self.numeric_columns:
            text = self.grid.cells[self.indices[self.indices <= index], column].str.strip_chars()
            text = text.str.replace_all(",", "." if self.grid.separator == ";" else "")
            numbers = text.cast(pl.Float64, strict=False).to_numpy()
            if len(above := numbers[:-1][np.isfinite(numbers[:-1])]):
                with np.errstate(all="ignore"):
                    if np.isclose(
                        numbers[-1], [each(above) for each in functions], rtol=0.005
                    ).any():
                        return True
        return False

    def is_footer(self, index: int, is_set_apart: bool, is_continuation: bool) -> bool:
        row = self.rows[index]
        column, label = next(((i, cell) for i, cell in enumerate(row) if cell), (0, ""))
        number_count = sum(is_numeric(row[each]) for each in self.numeric_columns)
        if _SOURCE_PATTERN.match(label) and is_prose(" ".join(row)):
            return True
        if self.source.wide:
            is_total = re.match(TOTAL_PATTERN, label) and any(map(is_numeric, row))
            return bool(is_total) or (is_prose(label) and is_set_apart and not any(row[1:]))
        if number_count:
            return self._is_summary(index, column, label, is_set_apart or is_continuation)
        if len(self.header.names) == 1:
            return (
                bool(self.numeric_columns) and is_prose(label) and (is_set_apart or is_continuation)
            )
        width = self.grid.records["width"][index]
        if is_continuation and self.numeric_columns and any(map(is_word, row)):
            return True
        if width < len(self.header.names):
            return is_prose(label) or (width == 1 and is_word(label) and bool(self.numeric_columns))
        is_alone = not any(row[column + 1 :]) and (is_set_apart or is_continuation)
        return is_prose(label) and (column in self.numeric_columns or is_alone)

    def _is_summary(self, index: int, column: int, label: str, is_set_apart: bool) -> bool:
        """Whether a row with numbers has totals or other statistics."""
        row = self.rows[index]
        index_cells = [row[each] for each in self.index_columns]
        if any(is_word(cell) and re.match(r"(?i)\D*$|total", cell) for cell in index_cells):
            return True
        if self.index_columns and not any(index_cells) and self._has_aggregate(index, np.sum):
            return True
        if not is_word(label) or not (
            re.match(TOTAL_PATTERN, label) or _STATISTIC_PATTERN.fullmatch(label)
        ):
            return False
        if (self.grid.cells[:, column].str.strip_chars() == label).sum() > 1:
            return False
        if is_set_apart or column in self.numeric_columns:
            return True
        if _STATISTIC_PATTERN.fullmatch(label) or any(index_cells):
            return False
        if self._has_aggregate(index, np.sum, np.mean):
            return True
        if index == self.indices[-1] and "total" in label.lower():
            line = self.grid.records["line"][index]
            raise RecordError(
                f"line {line} of {self.source.name} is labeled {label!r}, but has no sum of the "
                "rows above it: delete it if it is not data, or else rename it",
                line,
            )
        return False
