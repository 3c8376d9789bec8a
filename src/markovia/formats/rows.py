"""Accounting for each record below a header, as data, empty, a comment or a footer."""

import numpy as np
import polars as pl

from ..core.arrays import Array
from .footer import find_footer
from .grid import NUMERIC_PATTERN, PROSE_PATTERN, TOTAL_PATTERN, Grid, RecordError
from .header import Header
from .source import InputFile

_ERROR_VALUE_PATTERN = r"^#(?:N/A|NAME\?|[A-Z/0]+!)"
_IDENTIFIER_PATTERN = r"^ *#[A-Za-z]*\d\w* *$"

_STRAY_QUOTE = "has a quote inside a cell: put the cell in quotes, and double the quotes in it"
_EXTRA_CELLS = "has more cells than the table's {}: quote any cell that contains the separator"
_AMBIGUOUS_MARK = (
    "starts with #, so it may be a comment or a row with an identifier: "
    "delete the # to read it, or add a space after the # to skip it"
)
_INTERIOR_NOTE = "is text between the rows of data: delete it, or start it with #"
_INTERIOR_EMPTY_ROW = (
    "is empty, which in one column may or may not be a missing value: "
    "specify --blank-rows missing or --blank-rows skip"
)


def classify_rows(
    source: InputFile, grid: Grid, header: Header, is_complete: bool = True
) -> dict[str, Array]:
    """A mask of the records of each kind, for a `grid` that starts below `header`.

    Args:
        is_complete: False if more records may follow, so that an empty row is between values.

    Raises:
        RecordError: For the first record that is of no kind.
    """
    records, width = grid.records, len(header.names)
    is_empty, is_comment = (records["filled_width"] == 0).to_numpy(), _find_comments(grid, header)
    is_header = records["text"].is_in(header.texts * bool(header.numeric_columns)).to_numpy()
    is_data = ~(is_empty | is_comment | is_header)
    is_footer = find_footer(source, grid, header, is_data)
    is_data &= ~is_footer

    problems = {
        _STRAY_QUOTE: records["is_malformed"].to_numpy() & is_data,
        _EXTRA_CELLS.format(width): (records["filled_width"] > width).to_numpy() & is_data,
    }
    if is_comment.any():
        problems[_AMBIGUOUS_MARK] = _find_ambiguous_comments(
            grid, header, is_comment, is_data, is_complete
        )
    if width > 1 and not source.wide:
        problems[_INTERIOR_NOTE] = _find_notes(grid, header).to_numpy() & is_data
    if width == 1 and source.blank_rows != "skip":
        follows_value = np.logical_or.accumulate(is_data) | (not is_complete)
        precedes_value = np.logical_or.accumulate(is_data[::-1])[::-1]
        precedes_value |= source.blank_rows == "missing" and not is_complete
        is_missing = is_empty & follows_value & precedes_value
        if source.blank_rows is None:
            problems[_INTERIOR_EMPTY_ROW] = is_missing
        is_data, is_empty = is_data | is_missing, is_empty & ~is_missing
    if errors := [(int(mask.argmax()), reason) for reason, mask in problems.items() if mask.any()]:
        row, reason = min(errors)
        line, noun = records["line"][row], "line" if grid.separator else "row"
        raise RecordError(f"{noun} {line} of {source.name} {reason}", line)
    kinds = {"header": is_header & ~is_comment, "comment": is_comment, "empty": is_empty}
    return kinds | {"footer": is_footer, "data": is_data}


def _find_comments(grid: Grid, header: Header) -> Array:
    """Records that start with #, unless that is part of a value such as #12 or #N/A."""
    text = grid.records["text"]
    has_mark = text.str.contains(r"^ *#")
    if not has_mark.any():
        return np.zeros(len(grid), bool)
    has_mark &= ~text.str.contains(_ERROR_VALUE_PATTERN)
    is_comment = text.str.contains(r"^ *#[\s#].*\S") | (grid.records["width"] < len(header.names))
    is_comment |= grid.records["filled_width"] > len(header.names)
    first = grid.cells[:, 0].fill_null("")
    unmarked = first.filter(~has_mark & (first != ""))
    if unmarked.str.contains(NUMERIC_PATTERN).sum() * 2 > len(unmarked):
        return has_mark.to_numpy()
    is_disabled_row = first.str.strip_prefix("#").is_in(unmarked.implode())
    return (has_mark & (is_comment | is_disabled_row)).to_numpy()


def _find_ambiguous_comments(
    grid: Grid, header: Header, is_comment: Array, is_data: Array, is_complete: bool
) -> Array:
    """Comments such as `#7,1.5` that have the shape of a row, in a first column of integers.

    One whose number is in order between those of the rows around it is a commented-out row.
    """
    first, records, width = grid.cells[:, 0].fill_null(""), grid.records, len(header.names)
    is_row = (records["width"] >= width) & (records["filled_width"] <= width)
    is_ambiguous = (is_row & first.str.contains(_IDENTIFIER_PATTERN)).to_numpy() & is_comment
    if not is_ambiguous.any():
        return np.asarray(is_ambiguous)
    numbers = first.str.strip_chars(" #").cast(pl.Int64, strict=False)
    in_data = numbers.zip_with(pl.Series(is_data), numbers.clear(len(numbers)))
    if in_data.count() * 2 <= np.count_nonzero(is_data & (first != "").to_numpy()):
        return np.zeros(len(grid), bool)
    before, after = in_data.fill_null(strategy="forward"), in_data.fill_null(strategy="backward")
    is_in_order = numbers.is_between(before, after) | numbers.is_between(after, before)
    is_in_order = is_in_order.fill_null(not is_complete) & numbers.is_not_null()
    return np.asarray(is_ambiguous & ~is_in_order.to_numpy())


def _find_notes(grid: Grid, header: Header) -> pl.Series:
    """Records with a subtotal among numbers, or with prose and nothing else."""
    first, records = grid.cells[:, 0].fill_null(""), grid.records
    is_numeric_column = 0 in header.numeric_columns
    is_note = (records["filled_width" if is_numeric_column else "width"] == 1) & (first != "")
    if is_note.any():
        is_note &= first.str.contains(PROSE_PATTERN) & ~first.str.contains(NUMERIC_PATTERN)
    for column in header.numeric_columns[:1]:
        if column < min(grid.cells.width, 2):
            is_note |= grid.cells[:, column].str.contains(TOTAL_PATTERN).fill_null(False)
    if grid.cells.width > 2 and (has_gap := grid.cells[:, 1].is_null()).any():
        is_note |= has_gap & first.str.contains(r"(?i)\S total$")  # A spreadsheet's subtotal.
    return is_note


def describe_lines(lines: Array, noun: str, max_range_count: int = 5) -> str:
    """Format ascending line numbers, as in `lines 1-3, 7`."""
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1)[:max_range_count] + 1)
    ranges = [
        f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:max_range_count]
    ]
    suffix = f" and {len(runs[-1]):,} more" if len(runs) > max_range_count else ""
    return f"{noun}{'s' * (len(lines) > 1)} {', '.join(ranges)}{suffix}"
