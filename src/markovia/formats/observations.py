"""Reading a file of any supported format as `Sequences`.

Polars is slow to import, so the table modules are imported only when a table is read.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..core.arrays import Array
from ..data.frames import ColumnSchema
from ..data.sequences import Sequences
from ..data.tracks import MOVEMENT_COLUMNS
from ..data.vocabulary import format_names
from .column_types import ColumnType, CovariateTypes, get_symbols
from .fasta import has_bare_bases, read_fasta
from .names import tokenize_lines
from .source import InputFile

if TYPE_CHECKING:
    from .table import RawTable


@dataclass(frozen=True)
class LoadedData:
    """The contents of an input file.

    Attributes:
        table: The unparsed table, if the file is tabular.
        symbols: The alphabet of a FASTA file.
        missing_symbol: The symbol for a missing step in a FASTA file.
        notes: What was read and what was skipped, for standard error.
    """

    sequences: Sequences
    format: str
    table: RawTable | None = None
    symbols: list[str] | None = None
    missing_symbol: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def separator(self) -> str | None:
        """The field separator, if the file is delimited text."""
        return self.table.separator if self.table else None

    def read_times(self, name: object, *, is_exact: bool = False) -> Array:
        """Parse a column of the table as numbers, datetimes or durations, in the file's order.

        Unless `is_exact`, an ambiguous format needs only to sort the rows in one way.
        """
        from .times import parse_exact_times, parse_times

        assert self.table is not None
        sequence = self.sequences.schema.sequence
        keys = self.table.frame[sequence] if sequence else None
        parse = parse_exact_times if is_exact else parse_times
        return parse(self.table, self.table.find_column(name), keys).to_numpy()


class TrackColumns(NamedTuple):
    """The columns of positions, and `degrees` as for `measure_tracks`."""

    coordinates: Sequence[str]
    degrees: bool | None


def read_observations(
    source: InputFile,
    schema: ColumnSchema,
    column_types: Sequence[ColumnType] = (),
    labels: str | None = None,
    default_schema: ColumnSchema | None = None,
    covariates: CovariateTypes | None = None,
    tracks: TrackColumns | None = None,
) -> LoadedData:
    """Read the columns of `schema`. A model's `default_schema` supplies those that it omits."""
    file_format, data = source.read_contents()
    vocabulary = column_types[0] if column_types and isinstance(column_types[0], tuple) else ()
    if not source.format and data.startswith((b"CLUSTAL", b"# STOCKHOLM", b"#NEXUS")):
        raise ValueError(f"{source.name} is an interleaved alignment: convert it to FASTA")
    if file_format == "table" and not source.format and has_bare_bases(source, data):
        file_format = "fasta"
    if file_format in ("fasta", "letters", "words") and source.wide:
        raise ValueError(
            f"--wide requires a table, but the format of {source.name} is {file_format}"
        )
    covariates = covariates or {}
    _validate_has_columns(source, file_format, covariates)
    if tracks and (source.wide or file_format in ("fasta", "letters", "words")):
        raise ValueError(f"--coordinates requires a row for each position, unlike {source.name}")
    if file_format == "fasta":
        is_nucleotide = set(vocabulary) <= set("ACGTUN") if vocabulary else None
        sequences, symbols, missing = read_fasta(source, data, is_nucleotide)
        note = _describe_sequences(source, sequences)
        return LoadedData(sequences, file_format, None, symbols, missing, (note,))
    if file_format in ("letters", "words"):
        lines = unicodedata.normalize("NFC", source.decode_text(data)).split("\n")
        rows: Sequence[Sequence[str]] = [line if line.strip() else "" for line in lines]
        if file_format == "words":
            locate = source.format_location
            rows = tokenize_lines(lines, source.near_names, vocabulary, locate, source.separator)
        sequences = Sequences.of(filter(None, rows))
        return LoadedData(sequences, file_format, notes=(_describe_sequences(source, sequences),))

    from .cells import read_table
    from .steps import add_movement, parse_observations
    from .wide import unpivot_table

    defaults = default_schema or ColumnSchema()
    columns = schema.columns or (None if source.wide else defaults.columns)
    roles = schema.sequence, schema.order, labels
    names = [name for name in (*(columns or ()), *roles, *covariates) if name is not None]
    if tracks:
        columns = columns or MOVEMENT_COLUMNS
        names = [*tracks.coordinates, *(name for name in names if name not in MOVEMENT_COLUMNS)]
    table = read_table(source, file_format, data, names, get_symbols(column_types))
    notes = [_describe_table(table)]
    schema = _apply_default_keys(table, schema._replace(columns=columns), defaults)
    if source.wide:
        table, schema = unpivot_table(table, schema)
    if tracks:
        table = add_movement(table, schema, *tracks)
    sequences = parse_observations(table, schema, column_types, labels, covariates)
    notes += _describe_sorting(schema, sequences)
    if covariates and not columns:
        selected = format_names(sequences.columns or ())
        notes.append(f"The observations are {selected}. --column changes it.")
    notes += [_describe_sequences(source, sequences)] * bool(source.wide)
    return LoadedData(sequences, file_format, table, notes=tuple(notes))


def read_covariate_rows(
    source: InputFile,
    schema: ColumnSchema,
    covariates: CovariateTypes,
    default_schema: ColumnSchema,
) -> LoadedData:
    """Read a table that needs no observations. `default_schema` applies to the columns it has."""
    from .cells import read_table
    from .steps import parse_covariate_rows

    file_format, data = source.read_contents()
    _validate_has_columns(source, file_format, covariates)
    table = read_table(source, file_format, data, [*filter(None, schema[1:]), *covariates])
    schema = _apply_default_keys(table, schema, default_schema)
    sequences = parse_covariate_rows(table, schema, covariates)
    notes = _describe_table(table), *_describe_sorting(schema, sequences)
    return LoadedData(sequences, file_format, table, notes=notes)


def _validate_has_columns(source: InputFile, file_format: str, covariates: CovariateTypes) -> None:
    if covariates and (source.wide or file_format in ("fasta", "letters", "words")):
        raise ValueError(
            f"{next(iter(covariates.values())).origin}it requires a table with a row for each "
            f"step, but the format of {source.name} is {'--wide' if source.wide else file_format}"
        )


def _apply_default_keys(
    table: RawTable, schema: ColumnSchema, defaults: ColumnSchema
) -> ColumnSchema:
    sequence, order = (key if key and table.has_column(key) else None for key in defaults[1:])
    return ColumnSchema(schema.columns, schema.sequence or sequence, schema.order or order)


def _describe_table(table: RawTable) -> str:
    from .cells import describe_reading

    return describe_reading(table.source, len(table.frame), table.skipped_lines, table.row_noun)


def _describe_sorting(schema: ColumnSchema, sequences: Sequences) -> list[str]:
    note = f"The rows were newest first by {sequences.schema.order!r}, and were sorted."
    return [note] if sequences.schema.order and not schema.order else []


def _describe_sequences(source: InputFile, sequences: Sequences) -> str:
    count = f"{len(sequences):,} sequence{'s' * (len(sequences) > 1)}"
    return f"Read {count} of {source.name}, with {len(sequences.values):,} steps."
