"""The cells of a file before its header is known, and what a cell's text looks like."""

import re
from dataclasses import dataclass, replace

import polars as pl

from ..core.arrays import Array

NULL_TOKENS = ["", "na", "n/a", "nan", "null", "none", "nil", "missing", "#n/a", "<na>", "\\n"]
NULL_TOKENS += ["n.a.", "-", "--", ".", "..", "...", ":", "?", "\N{EN DASH}", "\N{EM DASH}"]

HEAD_LENGTH = 200  #: The rows in which the separator and the header are detected.
MAX_CELL_COUNT = 200_000_000  #: Of a grid that is mostly padding.

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
#: A number, a date or a time.
NUMERIC_PATTERN = (
    "(?i)^\\s*(?:[-+\N{MINUS SIGN}]?(?:[.,]?\\d[-+\\d.,:'/\\s%etzq]*(?:[ap]m|utc)?|inf)"
    rf"|(?:\d+[- ])?(?:{_MONTHS})[a-z]*\.?[- ]\d.*)\s*$"
)
TOTAL_PATTERN = r"(?i)^\s*(?:(?:grand |sub ?-?)?totals?|sum|average|mean)\s*:?\s*$"
#: Several words, or a label with a colon, as in a title or a note.
PROSE_PATTERN = r"[^\W\d_]{2}[.,;)]?(?: +\S|:)"


def is_numeric(cell: str) -> bool:
    return re.match(NUMERIC_PATTERN, cell) is not None


def is_word(cell: str) -> bool:
    """Whether `cell` is neither numeric nor a missing value."""
    return cell.lower() not in NULL_TOKENS and not is_numeric(cell)


def is_prose(cell: str) -> bool:
    return re.search(PROSE_PATTERN, cell) is not None and not is_numeric(cell)


@dataclass(frozen=True)
class Grid:
    """Records: rows of a sheet, or lines of text, of which a quoted cell may span several.

    Attributes:
        cells: Text, with null for an absent cell.
        records: For each, its first `line`, from 1; its `text`; its `width` in cells; its
            `filled_width`, up to the last cell that has a value; and whether it `is_malformed`.
        separator: None unless the file is delimited text.
    """

    cells: pl.DataFrame
    records: pl.DataFrame
    separator: str | None = None

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: slice | Array) -> Grid:
        return replace(self, cells=self.cells[rows], records=self.records[rows])

    def list_cells(self) -> list[list[str]]:
        return [[(cell or "").strip() for cell in row] for row in self.cells.iter_rows()]


class RecordError(ValueError):
    """A record cannot be read. Those before its `line` can."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line
