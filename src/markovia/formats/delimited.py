"""Delimited text as a `Grid`. Polars splits the cells; this module accounts for the lines.

Polars is strict about quotes, and reports no line numbers. So records are checked before it runs.
"""

import io
import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from .grid import HEAD_LENGTH, MAX_CELL_COUNT, Grid, RecordError, is_numeric
from .names import normalize_name
from .source import InputFile

SINGLE_COLUMN = "\x1f"  #: A separator that does not occur in text.

_SEPARATORS = "\t;|,"  # By priority.
_QUOTED = r'"(?:[^"]|"")*"'
_MAX_COLUMN_COUNT = 100_000


def split_lines(text: str) -> pl.Series:
    """The lines of `text`, which has no carriage returns. It is 4 times as fast as `str.split`."""
    data = b"".join(
        [b"-\n", text.encode(errors="replace"), b"-" if text.endswith("\n") else b"\n-"]
    )
    return _split_cells(data, "\r", None)[:, 0].fill_null("").rename("text")


def _split_cells(data: bytes, separator: str, quote: str | None) -> pl.DataFrame:
    """`data` is between two margin rows: Polars takes its width from the first, and trims ends."""
    cells = pl.read_csv(
        data,
        separator=separator,
        quote_char=quote,
        has_header=False,
        infer_schema=False,
        truncate_ragged_lines=True,  # `classify_rows` refuses a row of data that is too wide.
    )
    return cells[1:-1]


def detect_separator(source: InputFile, lines: pl.Series, expected_names: Sequence[object]) -> str:
    """Prefer one that gives a header with `expected_names`, then one that splits most lines."""
    if source.separator:
        if len(source.separator.encode()) > 1 or source.separator in '"\n\r':
            raise ValueError(
                f"a table's --separator must be one ASCII character, not {source.separator!r}"
            )
        return source.separator
    head = [line[:100_000] for line in lines[:HEAD_LENGTH] if line.strip()]
    bare_lines = [re.sub(_QUOTED, '"', line) for line in head]
    has_quoted_words = any(re.match(r'^"( "| [^ ,;\t|])', line) for line in bare_lines[-2:])
    keys, scores = set(map(normalize_name, expected_names)), {}
    for separator in _SEPARATORS + " " * has_quoted_words:  # R's default has spaces and quotes.
        widths = [line.count(separator) + 1 for line in bare_lines]
        for width, count in Counter(each for each in widths[::-1] if each > 1).most_common(1):
            has_names = has_header = False
            for line, line_width in zip(head, widths, strict=True):
                if line_width >= width - line.startswith('"') or 1 < line_width < width:
                    cells = line.replace('"', "").lstrip("#").split(separator)
                    has_names |= bool(keys) and keys <= set(map(normalize_name, cells))
                    has_header |= line_width == width and not any(map(is_numeric, cells))
            scores[separator] = has_names, count, has_header
    is_named = any(keys == {normalize_name(line.strip('"# '))} for line in head)
    unsplit_count = sum(not any(map(line.__contains__, scores)) for line in bare_lines[-20:])
    scores[SINGLE_COLUMN] = is_named, unsplit_count * len(head) // max(len(head[-20:]), 1), False
    max_count = max(count for _, count, _ in scores.values())

    def rank_separator(separator: str) -> tuple[bool, ...]:
        has_names, count, has_header = scores[separator]
        is_common = 2 * count >= max_count and count >= min(2, max_count)
        return has_names, is_common, has_header

    return max(scores, key=rank_separator)


def _find_quoted_spans(lines: pl.Series, separator: str) -> tuple[list[range], int | None]:
    """The lines of each record that has several, and the first line of one that is not closed."""
    spans, start, escaped = [], None, re.escape(separator)
    opening = re.compile(rf'(?!# )(?: *{_QUOTED} *{escaped}|[^"{escaped}]*{escaped})*+ *"')
    indices = (lines.str.count_matches('"', literal=True) % 2 == 1).arg_true()
    for index, line in zip(indices, lines.gather(indices), strict=True):
        if start is not None:
            spans.append(range(start, index + 1))
            start = None
        elif opening.match(line):
            start = index
    return spans, start


def count_complete_lines(lines: pl.Series, separator: str) -> int:
    """The lines before any quoted cell that is still open."""
    start = _find_quoted_spans(lines, separator)[1]
    return len(lines) if start is None else start


def _group_quoted_records(source: InputFile, records: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Join the lines of each record, and add its `bare` text, which has no quoted separators."""
    spans, start = _find_quoted_spans(records["text"], separator)
    if start is not None:
        line = records["line"][start]
        raise RecordError(f"line {line} of {source.name} opens a quote that is never closed", line)
    if spans:
        later_lines = [index for span in spans for index in span[1:]]
        first_lines = records["line"].clone().scatter(later_lines, None).forward_fill()
        groups = records.with_columns(first_lines).group_by("line", maintain_order=True)
        records = groups.agg(pl.col("text").str.join("\n"))

    escaped, text = f"\\x{ord(separator):02x}", records["text"].clone()
    cell = rf'(?:"[^"{escaped}]*"|[^"{escaped}]*)'
    rows = (~text.str.contains(rf"^{cell}(?:{escaped}{cell})*$")).arg_true()
    complex_text = text.gather(rows)
    if separator != " ":  # Spaces around a quoted cell are not part of it.
        complex_text = complex_text.str.replace_all(rf'("[^"]*") *|(^|{escaped}) +', "$1$2")
    bare = complex_text.str.replace_all(_QUOTED, "\x00")
    cell = rf'(?:\x00|[^"\x00{escaped}]*)'
    is_malformed = ~bare.str.contains(rf"^{cell}(?:{escaped}{cell})*$")
    for line in records["line"].gather(rows.filter(is_malformed & complex_text.str.contains("\n"))):
        raise RecordError(f"line {line} of {source.name} opens a quote that is never closed", line)
    # A title or a comment may have any quotes, so it reaches Polars without them.
    complex_text = complex_text.str.replace_all(r'["\n]', "").zip_with(is_malformed, complex_text)
    return records.with_columns(
        bare=text.clone().scatter(rows, bare),
        text=text.scatter(rows, complex_text),
        is_malformed=pl.repeat(False, len(text), eager=True).scatter(rows, is_malformed),
    )


def _measure_widths(records: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Replace the `bare` text with `width` and `filled_width`."""
    padding = f"{separator} \t\xa0"
    counts = records.select(
        width=pl.col("bare").str.count_matches(separator, literal=True) + 1,
        is_padded=pl.col("text").str.contains(rf'(?:^|""|[ \t\xa0\x{ord(separator):02x}])$'),
    )
    rows = counts["is_padded"].arg_true()
    is_filled = records["text"].gather(rows).str.strip_chars_start(f'{padding}"') != ""
    filled = records["bare"].gather(rows).str.strip_chars_end(padding)
    filled_widths = (filled.str.count_matches(separator, literal=True) + 1) * is_filled.cast(
        pl.UInt32
    )
    widths = counts["width"]
    return records.drop("bare").with_columns(
        widths, filled_width=widths.clone().scatter(rows, filled_widths)
    )


def read_grid(source: InputFile, lines: pl.Series, separator: str, first_line: int = 1) -> Grid:
    """Split `lines` into cells. Quotes are ordinary characters unless some cell starts with one."""
    if separator == " ":
        lines = lines.str.strip_chars(" ").str.replace_all(r'("[^"]*")|( ) +', "$1$2")
    numbers = pl.int_range(first_line, first_line + len(lines), eager=True)
    records = pl.DataFrame({"line": numbers, "text": lines})
    has_quotes = lines.str.contains(rf'(?:^|\x{ord(separator):02x}) *"').any()
    if has_quotes:
        records = _group_quoted_records(source, records, separator)
    else:
        records = records.with_columns(bare="text", is_malformed=False)
    records = _measure_widths(records, separator)

    widths = records["filled_width"] if source.wide else records["filled_width"][: 2 * HEAD_LENGTH]
    width = max(*widths.top_k(1), 1)
    is_padding = width * len(records) > max(
        MAX_CELL_COUNT, 4 * records["width"].cast(pl.Int64).sum()
    )
    if width > _MAX_COLUMN_COUNT or is_padding:
        raise ValueError(
            f"{source.name} has {len(records):,} rows of up to {width:,} cells, above the limits "
            f"of {_MAX_COLUMN_COUNT:,} columns and {MAX_CELL_COUNT:,} absent cells"
        )
    margin, buffer = (
        pl.Series("text", [separator.join("01"[separator == "0"] * width)]),
        io.BytesIO(),
    )
    rows = pl.concat([margin, records["text"], margin]).to_frame()
    rows.write_csv(buffer, include_header=False, quote_style="never")
    return Grid(
        _split_cells(buffer.getvalue(), separator, '"' if has_quotes else None), records, separator
    )
