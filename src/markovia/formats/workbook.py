"""The sheets of a workbook: text for finding the header, and typed cells for the values."""

import datetime
import io
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError, MergedCellsNotSupported

from .grid import MAX_CELL_COUNT, Grid
from .names import normalize_name
from .source import InputFile, validate_expansion

_ERRORS: tuple[type[Exception], ...] = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    LookupError,
)
_ERRORS += RuntimeError, EOFError, OSError  # `zipfile` raises these for a damaged archive.
_DIMENSION_PATTERN = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')
_ODS_FORMULA_PATTERN = re.compile(
    rb"<table:table-cell(?![^>]*office:value-type)[^>]* table:formula="
)


@dataclass
class Sheet:
    """`rows` has typed cells, and `grid` their text."""

    source: InputFile
    title: str
    rows: list[list[Any]]
    archive: zipfile.ZipFile | None

    def __post_init__(self) -> None:
        texts = [list(map(_format_cell, row)) for row in self.rows]
        cells = pl.DataFrame(
            texts, [(str(i), pl.String) for i in range(len(texts[0]))], orient="row"
        )
        numbers = [pl.when(pl.nth(i).is_not_null()).then(i + 1) for i in range(cells.width)]
        records = cells.select(
            line=pl.int_range(1, pl.len() + 1),
            text=pl.concat_str(pl.all().fill_null(""), separator="\t"),
            width=cells.width,
            filled_width=pl.max_horizontal(0, *numbers),
            is_malformed=False,
        )
        self.grid = Grid(cells, records)

    def read_typed_cells(self, column: int, lines: pl.Series) -> pl.Series:
        """The cells of a column that have its commonest type other than text, and else null."""
        values = [_convert_cell(self.rows[line - 1][column]) for line in lines]
        counts = Counter(type(value) for value in values if not isinstance(value, str | CellError))
        kind = max(counts, key=counts.__getitem__, default=float)
        cells = pl.Series([value if type(value) is kind else None for value in values])
        if (
            kind is float
            and cells.count()
            and ((cells == cells.round()) & (cells.abs() < 2**53)).all()
        ):
            return cells.cast(pl.Int64)
        is_date = kind is datetime.datetime and (cells.dt.time() == datetime.time()).all()
        return cells.dt.date() if is_date else cells

    def validate_formulas(self) -> None:
        """Refuse a formula that a script wrote, with no value or with the placeholder 0."""
        try:
            location = self.archive and _find_uncalculated_formula(self.archive, self.title)
        except _ERRORS as error:
            raise ValueError(f"{self.source.name} is not a readable workbook: {error}") from None
        if location:
            raise ValueError(
                f"{location} of {self.source.name} has a formula that no spreadsheet has "
                "calculated yet: open the workbook in one, recalculate, and save it"
            )


def read_sheets(source: InputFile, data: bytes) -> tuple[list[Sheet], list[str]]:
    """Return each non-empty sheet that matches `source.sheet`, and all sheet titles."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        if archive:
            _validate_size(source, archive, len(data))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = workbook.sheet_names
        selected = [t for t in titles if normalize_name(t) == normalize_name(source.sheet or t)]
        pairs = [(title, _read_rows(workbook, title)) for title in selected]
    except _ERRORS as error:
        raise ValueError(f"{source.name} is not a readable workbook: {error}") from None
    return [Sheet(source, title, rows, archive) for title, rows in pairs if rows], titles


def _validate_size(source: InputFile, archive: zipfile.ZipFile, size: int) -> None:
    """Calamine allocates every cell up to the last one that a sheet uses."""
    validate_expansion(source, sum(entry.file_size for entry in archive.infolist()), size)
    for name in archive.namelist():
        with archive.open(name) as file:
            match = _DIMENSION_PATTERN.search(file.read(4096))
        if match and _parse_column_letters(match[1].decode()) * int(match[2]) > MAX_CELL_COUNT:
            raise ValueError(
                f"{source.name} has a sheet that extends to {(match[1] + match[2]).decode()}, "
                f"above the limit of {MAX_CELL_COUNT:,} cells: delete the cells outside the table"
            )


def _parse_column_letters(letters: str) -> int:
    return int(sum(26**power * (ord(letter) - 64) for power, letter in enumerate(letters[::-1])))


def _read_rows(workbook: CalamineWorkbook, title: str) -> list[list[Any]]:
    """Read a sheet, and repeat the value of a vertically merged cell in each of its rows."""
    try:
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged_ranges = workbook.get_sheet_by_name(title, load_merged_cells=False), []
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (first_row, column), (last_row, last_column) in merged_ranges:
        for cells in rows[first_row + 1 : last_row + 1]:
            if column == last_column < len(cells):
                cells[column] = rows[first_row][column]
    return rows


def _convert_cell(value: object) -> object:
    """Give each kind of value one type. Calamine gives a date for a time at midnight."""
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    if type(value) is datetime.time:
        return datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    return float(value) if type(value) is int else value


def _format_cell(value: object) -> str | None:
    if isinstance(value, CellError):
        return value.value
    text = repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return text if text.strip() else None


def _find_uncalculated_formula(archive: zipfile.ZipFile, title: str) -> str | None:
    names = archive.namelist()
    if "xl/workbook.xml" not in names:
        is_found = "content.xml" in names and _ODS_FORMULA_PATTERN.search(
            archive.read("content.xml")
        )
        return "a cell" if is_found else None
    workbook, relations = (
        ElementTree.fromstring(archive.read(f"xl/{name}"))
        for name in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    sheet = {each.get("name"): each for each in workbook.iterfind(".//{*}sheet")}[title]
    identifier = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {each.get("Id"): each.attrib["Target"] for each in relations}[identifier]
    xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"<(?:\w+:)?f[ >]", xml):
        return None
    # A spreadsheet clears this request when it has calculated the formulas.
    is_pending = any(
        each.get("fullCalcOnLoad") in ("1", "true") for each in workbook.iterfind("{*}calcPr")
    )
    for cell in ElementTree.fromstring(xml).iterfind(".//{*}c[{*}f]"):
        value = cell.findtext("{*}v") or ""
        if (is_pending and value in ("", "0")) or not (value or cell.get("t") == "str"):
            reference = cell.get("r", "")
            return f"row {reference.lstrip('ABCDEFGHIJKLMNOPQRSTUVWXYZ')}, cell {reference},"
    return None
