"""A table's rows as steps: which columns are observations, and the sequence and order of each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from ..data.frames import ColumnSchema, FrameSource, TiedOrderError
from ..data.sequences import Sequences
from ..data.tracks import MOVEMENT_COLUMNS, compute_movement
from . import columns
from .column_types import ColumnType, CovariateTypes
from .covariates import find_covariate_columns, parse_covariates
from .direction import find_descending_column
from .table import RawTable
from .times import compute_steps, get_direction, parse_times


def parse_observations(
    table: RawTable,
    schema: ColumnSchema,
    column_types: Sequence[ColumnType],
    labels: str | None,
    covariates: CovariateTypes,
) -> Sequences:
    """Parse the columns of `schema`, or if it names none, all columns that have no other role.

    A single entry in `column_types` applies to every column. Without an order in `schema`, the
    result has one only if the rows are newest first. One of `covariates` is an observation by
    default only if the formulas read it just as lags, and there is no other column.
    """
    sequence, order, labels = (name and table.find_column(name) for name in (*schema[1:], labels))
    spellings = find_covariate_columns(table, covariates)
    available = [name for name in table.frame.columns if name not in (sequence, order, labels)]
    lagged = [name for name, each in spellings.items() if not covariates[each].is_unlagged]
    available = [name for name in available if name in lagged or name not in spellings]
    others = [name for name in available if name not in lagged]
    if others and not (table.has_header and others == ["column_1"]):
        available = others
    names = _select_columns(table, schema.columns or (), available, len(column_types) or 1)
    for name, count in Counter([*names, sequence, order, labels]).items():
        if count > 1 and name is not None:
            raise ValueError(f"{name!r} occurs twice in --column, --sequence, --order and --labels")
    if len(column_types) <= 1:
        column_types = [*(column_types or [None])] * len(names)
    if len(column_types) != len(names):
        raise ValueError(f"--column must name {len(column_types)} columns, got {len(names)}")

    series = [_parse_column(table, *pair) for pair in zip(names, column_types, strict=True)]
    sequences = _group_rows(table, series, sequence, order, labels)
    if not covariates:
        return sequences.with_values(sequences.values, tuple(names) if table.has_header else None)
    # A lag refers to an observation by its exact name, so the column takes the formula's spelling.
    observations = {spellings.get(each.name, each.name): each for each in series}
    sequences = sequences.with_values(sequences.values, tuple(observations))
    return sequences.with_covariates(parse_covariates(table, covariates, observations))


def parse_covariate_rows(
    table: RawTable, schema: ColumnSchema, covariates: CovariateTypes
) -> Sequences:
    """Parse steps that have covariates, and zeros in place of observations."""
    sequence, order = (name and table.find_column(name) for name in schema[1:])
    unused_name = "_" + max(table.frame.columns, key=len)
    zeros = pl.zeros(len(table.frame), eager=True).alias(unused_name)
    sequences = _group_rows(table, [zeros], sequence, order, None)
    return sequences.with_covariates(parse_covariates(table, covariates, {}))


def _group_rows(
    table: RawTable,
    observations: list[pl.Series],
    sequence: str | None,
    order: str | None,
    labels: str | None,
) -> Sequences:
    series, names = list(observations), [each.name for each in observations]
    keys = columns.parse_sequence_keys(table, sequence) if sequence else None
    is_order_named = bool(order)
    if not order and not table.source.wide:
        others = [name for name in table.frame.columns if name not in (*names, sequence, labels)]
        order = find_descending_column(table, others, keys)
    series += [] if keys is None else [keys]
    series += [parse_times(table, order, keys)] if order else []
    series += [columns.parse_identifiers(table, labels, "label")] if labels else []

    def build_sequences(frame: pl.DataFrame) -> Sequences:
        roles = {"sequence": sequence, "order": order, "labels": labels}
        return Sequences.from_frame(frame, names, **roles, locate=table.format_location)

    frame = pl.DataFrame(series)
    try:
        return build_sequences(frame)
    except TiedOrderError as error:
        assert order is not None
        if not sequence and (is_order_named or get_direction(frame[order], None) >= 0):
            raise ValueError(f"{error} Name it with --sequence") from None
        sequences = build_sequences(frame.with_columns(_break_ties(frame[order], keys)))
        return sequences.with_source(FrameSource.from_parts([frame]))


def _select_columns(
    table: RawTable, requested: Sequence[object], available: list[str], count: int
) -> list[str]:
    """With no header, a model's columns are matched by position."""
    is_positional = not table.has_header and len(requested) == len(available)
    if requested and not (is_positional and not table.has_column(requested[0])):
        return list(map(table.find_column, requested))
    if table.has_header and len(available) == count + 1 and available[0] == "column_1":
        return available[1:]  # The unnamed column has the row names of R or pandas.
    if len(available) != count:
        hint = (
            ""
            if table.source.wide is not None
            else ", or specify --wide for a sequence in each row"
        )
        raise ValueError(f"--column must select among {', '.join(map(repr, available[:30]))}{hint}")
    return available


def _parse_column(table: RawTable, name: str, column_type: ColumnType) -> pl.Series:
    if column_type == "symbols":
        return columns.parse_identifiers(table, name, "symbol")
    if isinstance(column_type, tuple) and any(isinstance(symbol, str) for symbol in column_type):
        return columns.parse_observed_symbols(table, name, column_type)
    parse = columns.parse_numbers if column_type else columns.parse_numbers_or_symbols
    values = parse(table, name)
    assert values is not None
    if values.dtype.is_numeric():
        table.numeric_columns[name] = values
    return values


def _break_ties(times: pl.Series, keys: pl.Series | None) -> pl.Series:
    """Distinct ranks. Ties keep the file's order, which is reversed in a newest-first sequence."""
    frame = pl.DataFrame({"time": times, "step": compute_steps(times, keys)})
    frame = frame.with_columns(key=0 if keys is None else keys, row=pl.int_range(pl.len()))
    is_descending = ((pl.col("step") < 0).any() & ~(pl.col("step") > 0).any()).over("key")
    tiebreaker = pl.when(is_descending).then(-pl.col("row")).otherwise("row")
    return frame.select(pl.arg_sort_by("time", tiebreaker).arg_sort().alias(times.name))[:, 0]


def add_movement(
    table: RawTable, schema: ColumnSchema, coordinates: Sequence[str], degrees: bool | None
) -> RawTable:
    """Add the step lengths and turning angles of the positions in the columns `coordinates`."""
    positions = parse_observations(
        table, schema._replace(columns=tuple(coordinates)), ["numbers"], None, {}
    )
    pairs = zip(MOVEMENT_COLUMNS, compute_movement(positions, degrees), strict=True)
    series = [pl.Series(name, values, nan_to_null=True) for name, values in pairs]
    return replace(table, frame=table.frame.with_columns(series))


def add_source_columns(table: RawTable, data: Sequences, names: Iterable[str]) -> Sequences:
    """Parse the columns `names` as numbers, so that a plot of `data` can read them."""
    series = [
        _parse_column(table, table.find_column(name), "numbers").alias(name) for name in names
    ]
    return data.with_source(FrameSource.from_parts([data.source.parts[0].with_columns(series)]))
