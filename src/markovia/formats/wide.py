"""A table with a sequence in each row, as one with a step in each row."""

import re
from dataclasses import replace

import polars as pl

from ..data.frames import ColumnSchema
from .columns import parse_text
from .grid import NUMERIC_PATTERN, is_numeric
from .table import RawTable

_KEY_NAME_PATTERN = re.compile(r"(?i)(.*[ _.])?id|name|sequence")


def unpivot_table(table: RawTable, schema: ColumnSchema) -> tuple[RawTable, ColumnSchema]:
    """The steps are the columns of `schema`, or all but the key. A row ends at its last value."""
    if schema.order:
        raise ValueError("--order does not apply to --wide, where the columns are in time order")
    key = table.find_column(schema.sequence) if schema.sequence else _find_key_column(table)
    names = [each for each in table.frame.columns if each != key]
    if len(dated_names := list(filter(is_numeric, names))) > 1:  # The others describe the row.
        names = dated_names
    names = list(dict.fromkeys(map(table.find_column, schema.columns))) if schema.columns else names
    if not names:
        raise ValueError(
            f"--wide requires columns of steps, but {table.source.name} has only {key!r}"
        )
    keys = parse_text(table, key) if key else pl.int_range(len(table.frame), eager=True)
    if key:
        table.validate_cells(
            key,
            keys.is_null() | ~keys.is_first_distinct(),
            "but --wide requires a distinct key in each row",
        )

    row_count, step_count = len(keys), len(names)
    indices = pl.int_range(row_count * step_count, eager=True)
    rows, steps = indices // step_count, indices % step_count
    positions = steps * row_count + rows
    text = pl.concat([parse_text(table, name).rename("value") for name in names]).gather(positions)
    is_present = text.is_not_null() & ~((text == "NA") & (table.source.na != "symbol"))
    mask = pl.DataFrame({"row": rows, "has": is_present}).select(
        pl.col("has").cum_max(reverse=True).over("row")
    )[:, 0]
    numbers = [table.typed_cells.get(name, table.frame[name]) for name in names]
    numbers = [each if each.dtype.is_numeric() else each.clear(row_count) for each in numbers]
    typed = (
        pl.concat([each.cast(pl.Float64).rename("value") for each in numbers])
        .gather(positions)
        .filter(mask)
    )

    key = key if key and key not in ("value", "column") else "sequence"
    columns = {key: keys.gather(rows), "column": pl.Series(names).gather(steps), "value": text}
    frame, lines = pl.DataFrame(columns).filter(mask), table.lines.gather(rows).filter(mask)
    if frame.is_empty():
        raise ValueError(f"{table.source.name} has no values in the columns of its steps")
    typed_cells = {"value": typed} if typed.count() else {}
    table = replace(table, frame=frame, lines=lines, has_header=False, typed_cells=typed_cells)
    return table, ColumnSchema(("value",), key)


def _find_key_column(table: RawTable) -> str | None:
    """The first column, if its name is a key's, or it has distinct values unlike the steps'."""
    first, *others = table.frame.columns
    if not others:
        return None
    is_only_name = not is_numeric(first) and sum(map(is_numeric, others)) > 1
    if is_only_name and table.frame[first].is_unique().all():
        return first
    if _KEY_NAME_PATTERN.fullmatch(first) or (table.has_header and first == "column_1"):
        return first
    keys, steps = parse_text(table, first), parse_text(table, others[0]).drop_nulls()
    are_keys_numeric, are_steps_numeric = (
        each.str.contains(NUMERIC_PATTERN).all() for each in (keys, steps)
    )
    is_shared = any(keys.is_in(parse_text(table, name).implode()).any() for name in others)
    is_unlike = are_keys_numeric != are_steps_numeric or (not are_keys_numeric and len(keys) >= 5)
    return first if is_unlike and not is_shared and keys.is_unique().all() else None
