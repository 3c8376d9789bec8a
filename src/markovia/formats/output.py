"""Writing result tables as CSV, TSV, JSON, Parquet or BED."""

import io
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl
from polars import selectors

from ..core.arrays import Array
from ..models.columns import Columns
from .destination import get_format_suffix, write_output
from .source import SUFFIXES

_CHUNK_CELL_COUNT = 1 << 21
#: For each text field of BED, a pattern of its valid values and a description of them.
_BED_NAME_RULES = {
    "sequence": (r'^[!"$-~][!-~]{0,254}$', " with no space or leading #, and not track or browser"),
    "state": (r"^[ -~]{1,255}$", ""),
}
_SUSPECT_PATTERN = r"^(?:[\s=+@]|-[0-9.,]*[^0-9.,])"  # A quick test that clears most cells.
_FORMULA_PATTERN = r"(?s)^\s*[=+\-@].*\S|^[\t\r]"
_SIGNED_LITERAL_PATTERN = r"^\s*[-+]([\d.,' ]+([eE][-+]?\d+)?%?|-+|inf)\s*$"


def _create_series(name: str, values: Array | pl.Series | list[object]) -> pl.Series:
    if isinstance(values, np.ndarray) and values.dtype == object:
        return pl.Series(name, values.tolist(), strict=False)
    return pl.Series(name, values)


def _create_frame(columns: Columns) -> pl.DataFrame:
    return pl.DataFrame([_create_series(str(name), values) for name, values in columns.items()])


def _escape_formulas(column: pl.Series, is_suspect: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate as a formula."""
    text = column.gather(rows := is_suspect.arg_true())
    is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_SIGNED_LITERAL_PATTERN)
    if not is_formula.any():
        return column
    return column.clone().scatter(rows.filter(is_formula), "'" + text.filter(is_formula))


def _format_rows(frame: pl.DataFrame, header: bool, **options: Any) -> Iterator[bytes]:
    """Yield delimited text in chunks. Polars does no I/O, because its `OSError` has no `errno`."""
    row_count = -(-_CHUNK_CELL_COUNT // frame.width)
    for start in range(0, max(frame.height, 1), row_count):
        buffer = io.BytesIO()
        frame.slice(start, row_count).write_csv(
            buffer, include_header=header and not start, **options
        )
        yield buffer.getvalue()


def _format_durations(column: pl.Series) -> pl.Series:
    """Text such as 36:00:00, which the table reader accepts. Polars writes no durations to CSV."""
    hours = column.dt.total_hours().abs()
    nanoseconds = column.dt.total_nanoseconds().abs()
    remainders = (nanoseconds % (3600 * 10**9)).cast(pl.Time)
    signs = (column < timedelta()).replace_strict({True: "-", False: ""}, default=None)
    return (signs + hours.cast(pl.String) + remainders.dt.to_string(":%M:%S%.f")).alias(column.name)


def _format_csv(frame: pl.DataFrame, separator: str, header: bool) -> Iterator[bytes]:
    frame = frame.with_columns(map(_format_durations, frame.select(selectors.duration())))
    # Times that are all at midnight are dates.
    times = frame.select(selectors.datetime(time_zone=None))
    frame = frame.with_columns(
        each.dt.date() for each in times if (each.dt.truncate("1d") == each).all()
    )
    for name, dtype in frame.schema.items():
        if dtype.is_nested():
            raise ValueError(f"CSV cannot store the nested column {name!r}: write Parquet or JSON")
    texts = frame.select(
        (selectors.string() | selectors.categorical() | selectors.enum()).cast(pl.String)
    )
    suspects = texts.select(pl.all().str.contains(_SUSPECT_PATTERN))
    frame = frame.with_columns(map(_escape_formulas, texts, suspects, strict=True))
    names = pl.Series(frame.columns)
    frame.columns = _escape_formulas(names, names.is_not_null()).to_list()
    return _format_rows(frame, header, separator=separator, decimal_comma=separator == ";")


def is_typed_format(path: str | None, as_json: bool) -> bool:
    """Whether the output format distinguishes numbers from strings."""
    return as_json or get_format_suffix(path) in (".json", *SUFFIXES["parquet"])


def write_table(
    columns: Columns,
    path: str | None,
    as_json: bool = False,
    separator: str | None = None,
    header: bool = True,
) -> None:
    """Write `columns` atomically, in the format of the suffix of `path`, or to standard output.

    `separator` is that of the input file. Delimited output reuses it if the suffix allows it.
    """
    frame, suffix = _create_frame(columns), get_format_suffix(path)
    if suffix in SUFFIXES["excel"]:
        raise ValueError(f"cannot write the workbook {path}: use .csv, which spreadsheets open")
    if suffix == ".bed":
        raise ValueError(f"cannot write {path}: only decode writes BED; use .tsv")
    if suffix == ".tsv":
        separator = "\t"
    elif separator not in (";", "|", "\t") or (separator, suffix) == ("\t", ".csv"):
        separator = ","
    chunks: Iterable[bytes | str]
    try:
        if suffix in SUFFIXES["parquet"]:
            frame.write_parquet(buffer := io.BytesIO())
            chunks = [buffer.getvalue()]
        elif is_typed_format(path, as_json):
            chunks = [frame.write_json(), "\n"]
        else:
            chunks = _format_csv(frame, separator, header)
        write_output(chunks, path)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"cannot write the table to {path or 'stdout'}: {error}") from None


def write_bed(columns: Columns, path: str | None) -> None:
    """Write `columns` with no header, quoting or escapes. Reject names that BED cannot hold."""
    frame = _create_frame(columns)
    for field, (pattern, restriction) in _BED_NAME_RULES.items():
        names = frame[field].unique(maintain_order=True).cast(pl.String)
        is_keyword = names.is_in(["track", "browser"]) & (field == "sequence")
        for name in names.filter(~names.str.contains(pattern) | is_keyword)[:1]:
            raise ValueError(
                f"BED cannot hold the {field} name {name!r}, which must be 1 to 255 printable "
                f"ASCII characters{restriction}: rename it, or write --segments to a .tsv file"
            )
    write_output(_format_rows(frame, False, separator="\t", quote_style="never"), path)
