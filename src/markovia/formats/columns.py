"""Parsers for one column of a `RawTable`: numbers, symbols and identifiers."""

from collections.abc import Iterable, Sequence
from typing import Literal

import polars as pl

from .grid import NULL_TOKENS
from .names import resolve_name_variants
from .table import RawTable

_ASCII_EQUIVALENTS = {chr(0xFEE0 + ord(c)): c for c in "0123456789.,+-"} | {"\N{MINUS SIGN}": "-"}
_NULL_LABELS = ["na", "n/a", "nan", "null", "#n/a"]  # "none" or "-" may name a state.
_OBSERVATION_ADVICE = " or leave it empty. To fit symbols, use --emission categorical"
_PLAIN_NUMBER_PATTERN = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,20})?(?:[eE][-+][0-9]{1,3})?$"


def replace_null_tokens(text: pl.Series, tokens: list[str]) -> pl.Series:
    """Return `text` with null for each of the lowercase `tokens`, in any case."""
    return text.set(text.str.to_lowercase().is_in(tokens).fill_null(True), None)


def parse_text(table: RawTable, name: str) -> pl.Series:
    """Return stripped strings, with null for empty cells."""
    column = table.frame[name]
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise ValueError(
            f"column {name!r} of {table.source.name} holds {column.dtype}, "
            "but must hold numbers, text or times"
        )
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    text = column.cast(pl.String).str.strip_chars()
    return text.set((text == "").fill_null(False), None)


def parse_symbols(table: RawTable, name: str, vocabulary: Iterable[object] = ()) -> pl.Series:
    """Return NFC strings, with spelling variants resolved as `--near-names` specifies."""
    text = parse_text(table, name).str.normalize("NFC")

    def format_location(word: str) -> str:
        return f"{table.format_location((text == word).arg_true()[0])}: column {name!r}"

    words, policy = text.drop_nulls().unique(maintain_order=True), table.source.near_names
    return text.replace(resolve_name_variants(words, policy, vocabulary, format_location))


def _parse_localized_numbers(text: pl.Series, decimal_mark: str) -> pl.Series:
    """Return null unless every mark other than `decimal_mark` separates thousands."""
    group_mark = r"[\s'\u2019" + ("," if decimal_mark == "." else ".") + "]"
    integer = rf"(\d*|[1-9]\d{{0,2}}({group_mark}\d{{3}})+)"
    pattern = rf"^[-+]?({integer}([{decimal_mark}]\d*)?([eE][-+]?\d+)?$|(?i:inf))"
    normalized = text.str.replace_all(group_mark, "").str.replace(",", ".", literal=True)
    is_valid = text.str.contains(pattern).fill_null(False)
    return normalized.cast(pl.Float64, strict=False).set(~is_valid, None)


def parse_numbers(
    table: RawTable, name: str, required: bool = True, advice: str = _OBSERVATION_ADVICE
) -> pl.Series | None:
    """Return numbers, null where missing; or None if not `required` and most cells are text.

    `advice` ends the message about a cell that is not a number.
    """
    column = table.get_typed_column(name)
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column if column.dtype.is_integer() else column.cast(pl.Float64)
    text, typed = parse_text(table, name), table.typed_cells.get(name)
    if typed is None or not typed.dtype.is_numeric():
        return _parse_number_text(table, name, text, len(text) if required else 0, advice)
    untyped = text.set(typed.is_not_null(), None)
    typed_count = len(text) if required else typed.count()
    numbers = _parse_number_text(table, name, untyped, typed_count, advice)
    return None if numbers is None else numbers.cast(pl.Float64).fill_null(typed)


def _parse_number_text(
    table: RawTable, name: str, text: pl.Series, typed_count: int, advice: str
) -> pl.Series | None:
    """Return None if the numbers, with `typed_count` others, are fewer than the words."""
    marks = table.source.decimal or (",." if table.separator == ";" else ".,")  # Likeliest first.
    for dtype in (pl.Int64, pl.Float64) if marks[0] == "." else (pl.Int64,):
        if text[:1].cast(dtype, strict=False).count() < text[:1].count():
            continue
        if (numbers := text.cast(dtype, strict=False)).count() == text.count():
            return numbers

    text = replace_null_tokens(text, NULL_TOKENS).str.replace_many(_ASCII_EQUIVALENTS)
    candidates = [_parse_localized_numbers(text, mark) for mark in marks]
    candidates.sort(key=pl.Series.null_count)
    numbers, alternative = candidates[0], candidates[-1]
    if 2 * numbers.count() + typed_count < max(text.count(), 1):
        return None
    reason = f"which is not a number: correct it{advice}"
    table.validate_cells(name, numbers.is_null() & text.is_not_null(), reason)
    if alternative.count() == text.count():
        # The less likely decimal mark may also be a thousands separator.
        differs = (numbers != alternative) & text.str.contains(marks[-1], literal=True)
        table.validate_cells(
            name, differs, "which is ambiguous: specify --decimal . or --decimal ,"
        )
    return numbers


def parse_numbers_or_symbols(table: RawTable, name: str) -> pl.Series:
    """Return numbers if at least half of the values are numeric, and otherwise symbols."""
    if table.get_typed_column(name).dtype.is_temporal():
        raise ValueError(f"column {name!r} contains times, not observations: pass it as --order")
    numbers = parse_numbers(table, name, required=False)
    return parse_observed_symbols(table, name) if numbers is None else numbers


def infer_column_type(table: RawTable, name: str) -> pl.Series:
    """For typed output, convert a column to numbers if a model read them or they lose no text."""
    column = table.get_typed_column(name)
    if name in table.numeric_columns or column.dtype != pl.String:
        return table.numeric_columns.get(name, column)
    text = replace_null_tokens(parse_text(table, name), _NULL_LABELS)
    text = text.str.replace(",", ".", literal=True) if table.separator == ";" else text
    is_plain = text.str.contains(_PLAIN_NUMBER_PATTERN).all()
    has_fixed_decimals = (
        text.str.extract(r"(\.\d+)$")
        .str.len_bytes()
        .fill_null(0)
        .filter(text.is_not_null())
        .n_unique()
        == 1
    )
    if not (text.count() and is_plain) or (
        text.str.contains(r"\.\d+0$").any() and not has_fixed_decimals
    ):
        return column
    integers = text.cast(pl.Int64, strict=False)
    return integers if integers.count() == text.count() else text.cast(pl.Float64)


def parse_observed_symbols(
    table: RawTable, name: str, vocabulary: Sequence[object] = ()
) -> pl.Series:
    """Return symbols, with null for a cell such as NA that means a missing value."""
    symbols = parse_symbols(table, name, vocabulary)
    words = [word for word in symbols.drop_nulls().unique() if word not in vocabulary]
    null_words = [word for word in words if word.lower() in _NULL_LABELS]
    if not null_words or table.source.na == "symbol":
        return symbols
    is_null = symbols.is_in(null_words).fill_null(False)
    is_numeric = all(word.lstrip("-").isdecimal() or word in null_words for word in words)
    if not (
        table.source.na or vocabulary or is_numeric or (table.quotes_text and null_words == ["NA"])
    ):
        reason = "which may or may not be a missing value: specify --na missing or --na symbol"
        table.validate_cells(name, is_null, reason)
    return symbols.set(is_null, None)


def parse_identifiers(
    table: RawTable, name: str, role: Literal["key", "label", "symbol"]
) -> pl.Series:
    """Return integers if the conversion is lossless, and otherwise strings."""
    column = table.frame[name]
    if column.dtype.is_integer():
        return column
    if column.dtype == pl.String and (integers := _convert_integers(column)) is not None:
        return integers
    text = (parse_observed_symbols if role == "symbol" else parse_symbols)(table, name)
    if role == "label":
        text = replace_null_tokens(text, _NULL_LABELS)
    integers = _convert_integers(text.str.replace(r"[.,]0+$", ""))
    return text if integers is None else integers


def _convert_integers(text: pl.Series) -> pl.Series | None:
    integers = text.cast(pl.Int64, strict=False)
    return (
        integers
        if integers.count() == text.count() and integers.cast(pl.String).equals(text)
        else None
    )


def parse_sequence_keys(table: RawTable, name: str) -> pl.Series:
    keys = parse_identifiers(table, name, "key")
    table.validate_cells(name, keys.is_null(), "but every row requires a sequence key")
    return keys
