"""A table's rows of data, with the file location of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from ..core.arrays import Array
from .header import DUPLICATE_SUFFIX
from .names import normalize_name
from .source import InputFile


@dataclass(frozen=True)
class RawTable:
    """Named columns, which hold text unless the file is Parquet.

    Attributes:
        lines: The line, or the row of a sheet, on which each row of `frame` starts.
        separator: None unless the file is delimited text.
        skipped_lines: The lines that are not data, by kind.
        has_header: False if the columns are named `column_1`, `column_2` and so on.
        quotes_text: Whether the file quotes all text, so that a bare NA is a missing value.
        typed_cells: For a column of a workbook, its numbers or times, and null for the rest.
        numeric_columns: The observations and covariates that have been parsed as numbers.
    """

    source: InputFile
    frame: pl.DataFrame
    lines: pl.Series
    separator: str | None = None
    skipped_lines: Mapping[str, Array] = field(default_factory=dict)
    has_header: bool = True
    quotes_text: bool = False
    typed_cells: Mapping[str, pl.Series] = field(default_factory=dict)
    numeric_columns: dict[str, pl.Series] = field(default_factory=dict)

    @property
    def row_noun(self) -> str:
        return "line" if self.separator else "row"

    def select_rows(self, rows: slice) -> RawTable:
        typed_cells = {name: column[rows] for name, column in self.typed_cells.items()}
        return replace(
            self, frame=self.frame[rows], lines=self.lines[rows], typed_cells=typed_cells
        )

    def get_typed_column(self, name: str) -> pl.Series:
        """A column, with its type if all of its cells have one."""
        column = self.frame[name]
        typed = self.typed_cells.get(name, column)
        return typed if typed.count() == column.count() else column

    def format_location(self, row: int) -> str:
        """Format the file location of a row of `frame`, for an error message."""
        return f"{self.row_noun} {self.lines[row]} of {self.source.name}"

    def validate_cells(self, name: str, is_invalid: pl.Series, reason: str) -> None:
        """Raise a ValueError that locates the first invalid cell of a column, if there is one."""
        for row in is_invalid.fill_null(False).arg_true()[:1]:
            value = self.frame[name][row]
            text = "" if value is None else str(value)[:100]
            raise ValueError(f"{self.format_location(row)}: column {name!r} has {text!r}, {reason}")

    def has_column(self, name: object) -> bool:
        return normalize_name(name) in map(normalize_name, self.frame.columns)

    def find_column(self, name: object) -> str:
        """Return the column name that equals `name`, exactly or else after normalization."""
        names, key = self.frame.columns, normalize_name(name)
        matches = [n for n in names if normalize_name(n.partition(DUPLICATE_SUFFIX)[0]) == key]
        if name in names and not any(DUPLICATE_SUFFIX in match for match in matches):
            return str(name)
        if len(matches) != 1:
            raise ValueError(
                f"{self.source.name} has {'several columns' if matches else 'no column'} named "
                f"{name!r}; its columns are {', '.join(map(repr, names[:30]))}"
            )
        return matches[0]
