"""Reading delimited text, a workbook or Parquet as a `RawTable`, whole or as its lines arrive."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ..core.arrays import Array
from .delimited import count_complete_lines, detect_separator, read_grid, split_lines
from .grid import HEAD_LENGTH, Grid, RecordError, is_word
from .header import Expectation, Header, find_header, has_names
from .rows import classify_rows, describe_lines
from .source import InputFile
from .table import RawTable

_MAX_PENDING_LINES = 10_000


def read_table(
    source: InputFile,
    file_format: str,
    data: bytes,
    expected_names: Sequence[object],
    symbols: Sequence[object] = (),
) -> RawTable:
    """Read a whole file. `expected_names` identify the header row, and `symbols` a row of data."""
    expected = Expectation(expected_names, symbols)
    if file_format == "parquet":
        table = _read_parquet(source, data)
    elif file_format == "excel":
        table = _read_workbook(source, data, expected)
    else:
        lines = split_lines(source.decode_text(data))
        grid = read_grid(source, lines, detect_separator(source, lines, expected_names))
        table = _build_whole_table(source, grid, expected)
    if table.frame.is_empty():
        hint = "" if table.separator is None else "; plain text requires --format words or letters"
        raise ValueError(f"{source.name} has no rows of data{hint}")
    return table


def describe_reading(
    source: InputFile, row_count: int, skipped: Mapping[str, Array], noun: str
) -> str:
    """Account for every line of a file, in one sentence or two."""
    kinds = [
        f"{describe_lines(lines, noun)} ({kind})" for kind, lines in skipped.items() if len(lines)
    ]
    suffix = f" Not data: {'; '.join(kinds)}." if kinds else ""
    return f"Read {row_count:,} row{'s' * (row_count != 1)} of {source.name}.{suffix}"


def _read_parquet(source: InputFile, data: bytes) -> RawTable:
    try:
        frame = pl.read_parquet(data)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"{source.name} is not a readable Parquet file: {error}") from None
    return RawTable(source, frame, pl.int_range(1, len(frame) + 1, eager=True))


def _read_workbook(source: InputFile, data: bytes, expected: Expectation) -> RawTable:
    from .workbook import read_sheets

    sheets, titles = read_sheets(source, data)
    candidates = [sheet for sheet in sheets if has_names(sheet.grid, expected.names)] or sheets[:1]
    if len(candidates) != 1:
        options = ", ".join(map(repr, titles))
        raise ValueError(f"--sheet must name a sheet of {source.name} that has data: {options}")
    (sheet,) = candidates
    sheet.validate_formulas()
    header = find_header(source, sheet.grid, expected)
    table = _build_whole_table(source, sheet.grid, expected, header)
    frame, typed_cells = table.frame, {}
    for text in table.frame:
        typed = sheet.read_typed_cells(header.names.index(text.name), table.lines).rename(text.name)
        if typed.count():
            typed_cells[text.name] = typed
        if typed.dtype == pl.Datetime:  # So that midnight has a time too.
            frame = frame.with_columns(typed.dt.to_string("%F %T%.f").fill_null(text))
    return replace(table, frame=frame, typed_cells=typed_cells)


def _build_whole_table(
    source: InputFile, grid: Grid, expected: Expectation, header: Header | None = None
) -> RawTable:
    header = header or find_header(source, grid, expected)
    table = _build_table(source, grid[header.rows.stop :], header, _list_header_lines(grid, header))
    unnamed = [each for each in table.frame if re.fullmatch(r"column_\d+", each.name)]
    empty_names = [
        each.name for each in unnamed if (each.str.strip_chars().fill_null("") == "").all()
    ]
    if len(empty_names) < table.frame.width:
        table = replace(table, frame=table.frame.drop(empty_names))
    return table


def _list_header_lines(grid: Grid, header: Header) -> dict[str, Array]:
    lines = grid.records["line"].to_numpy()
    return {
        "preamble": lines[: header.rows.start],
        "header": lines[header.rows.start : header.rows.stop],
    }


def _build_table(
    source: InputFile,
    body: Grid,
    header: Header,
    skipped: Mapping[str, Array],
    is_complete: bool = True,
) -> RawTable:
    masks, lines = classify_rows(source, body, header, is_complete), body.records["line"]
    is_data, names = masks.pop("data"), header.names
    skipped = merge_lines(skipped, {kind: lines.to_numpy()[mask] for kind, mask in masks.items()})
    cells = [
        pl.nth(i) if i < body.cells.width else pl.lit(None, pl.String) for i in range(len(names))
    ]
    frame, texts = (
        body.cells.select(map(pl.Expr.alias, cells, names, strict=True)),
        body.records["text"],
    )
    if not is_data.all():
        frame, lines = frame.filter(is_data), lines.filter(is_data)
    is_quoted = body.separator and any(text.endswith('"') for text in header.texts)
    quotes_text = bool(is_quoted) and not texts.str.contains('"NA"', literal=True).any()
    return RawTable(source, frame, lines, body.separator, skipped, bool(header.rows), quotes_text)


def merge_lines(first: Mapping[str, Array], second: Mapping[str, Array]) -> dict[str, Array]:
    """Concatenate the lines of each kind."""
    merged = dict(first)
    for kind, lines in second.items():
        merged[kind] = np.append(merged[kind], lines) if kind in merged else lines
    return merged


def iterate_tables(
    source: InputFile, texts: Iterable[str], expected: Expectation
) -> Iterator[RawTable]:
    """A table for each batch of complete lines in `texts`, with the header of the first.

    Lines wait for the next batch while they may be a title, a footer or part of a quoted cell.
    If a record cannot be read, the table of those before it comes first.
    """
    reader = _IncrementalReader(source, expected)
    for text in texts:
        reader.lines.append(split_lines(text))
        yield from reader.read_pending_lines(is_last=False)
    yield from reader.read_pending_lines(is_last=True)


class _IncrementalReader:
    def __init__(self, source: InputFile, expected: Expectation) -> None:
        self.source, self.expected = source, expected
        self.lines, self.first_line = pl.Series("text", dtype=pl.String), 1
        self.header: Header | None = None
        self.separator = ""

    def read_pending_lines(self, is_last: bool) -> Iterator[RawTable]:
        if self.lines.is_empty():
            return
        if self.header is None:
            self.separator = detect_separator(self.source, self.lines, self.expected.names)
        is_last |= len(self.lines) > _MAX_PENDING_LINES and self.header is None
        count = len(self.lines) if is_last else count_complete_lines(self.lines, self.separator)
        if not count and len(self.lines) > _MAX_PENDING_LINES:
            count = len(self.lines)
        yield from self._read_valid_lines(count, is_last)

    def _has_data(self, grid: Grid, header: Header) -> bool:
        """False while the rows may all be titles and names, such as units above numbers."""
        rows = grid[header.rows.stop :][:HEAD_LENGTH].list_cells()
        if len(header.names) > 1 and not self.expected.symbols:
            rows = [row for row in rows if not all(map(is_word, row))]
        return bool(rows) or len(grid) >= HEAD_LENGTH

    def _read_valid_lines(self, count: int, is_last: bool) -> Iterator[RawTable]:
        try:
            yield from self._read_lines(count, is_last)
        except RecordError as error:
            yield from self._read_valid_lines(error.line - self.first_line, is_last=True)
            raise

    def _read_lines(self, count: int, is_last: bool) -> Iterator[RawTable]:
        if count <= 0:
            return
        grid = read_grid(self.source, self.lines[:count], self.separator, self.first_line)
        header, skipped = self.header, {}
        if header is None:
            header = find_header(self.source, grid, self.expected)
            if not (is_last or self._has_data(grid, header)):
                return
            skipped, grid = _list_header_lines(grid, header), grid[header.rows.stop :]
        table = _build_table(self.source, grid, header, skipped, is_complete=False)
        next_line = self.first_line + count
        if not is_last:
            last_line = table.lines[-1] if len(table.lines) else 0
            kinds = ["footer", "empty"] if len(header.names) == 1 else ["footer"]
            pending = np.concatenate([table.skipped_lines[kind] for kind in kinds])
            next_line = int(pending[pending > last_line].min(initial=next_line))
        skipped = {kind: lines[lines < next_line] for kind, lines in table.skipped_lines.items()}
        self.lines, self.first_line = self.lines[next_line - self.first_line :], next_line
        self.header = header
        yield replace(table, skipped_lines=skipped)
