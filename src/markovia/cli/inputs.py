"""Loading the data that the arguments name: a file, or a Parquet directory in partitions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import markovia as mk

from ..backends.selection import validate_device
from ..core.serialization import Serializable, load_as
from ..data.frames import ColumnSchema
from ..formats.column_types import ColumnType, CovariateTypes, get_column_types, get_covariate_types
from ..formats.observations import LoadedData, TrackColumns, read_observations
from ..formats.source import InputFile
from ..models.base import FILE_FORMATS, Model
from ..models.covariates import prepare_covariate_data
from .console import print_notice
from .options import ReadOptions
from .timing import add_times

if TYPE_CHECKING:
    from ..distributed import Partitions


def load_hmm(path: str) -> mk.HMM:
    return load_as(path, mk.HMM)


def load_model(path: str) -> mk.HMM | mk.MarkovChain | mk.HigherOrderChain | mk.ContinuousChain:
    model = mk.load(path)
    if not isinstance(model, mk.HMM | mk.MarkovChain | mk.HigherOrderChain | mk.ContinuousChain):
        raise ValueError(f"{path} holds a {type(model).__name__}, not an HMM or a chain")
    return model


def load_for_chain(model: Model, path: str, options: ReadOptions) -> LoadedData:
    """Read a file of states, with the columns that the chain remembers."""
    loaded = load_observations(path, options, [model.states], model)
    return replace(loaded, sequences=get_chain_sequences(loaded))


def create_input_file(path: str, options: ReadOptions) -> InputFile:
    """Copy the options that `InputFile` declares under the same names."""
    return InputFile(path, *(getattr(options, field.name) for field in fields(InputFile)[1:]))


def load_observations(
    path: str,
    options: ReadOptions,
    column_types: Sequence[ColumnType],
    model: object = None,
    covariates: CovariateTypes | None = None,
) -> LoadedData:
    """Read a file. `model` supplies the columns and the format that `options` does not name."""
    source = _apply_model_format(create_input_file(path, options), model, options)
    schema = ColumnSchema(options.columns, options.sequence, options.order)
    defaults = getattr(model, "schema", None)
    tracks = options.coordinates and TrackColumns(options.coordinates, options.degrees)
    loaded = read_observations(
        source, schema, column_types, options.labels, defaults, covariates, tracks
    )
    if source.wide and options.wide is None and loaded.sequences.lengths.max() <= 2:
        raise ValueError(
            f"the model was fitted with --wide, but the rows of {source.name} are too short to "
            "be sure that they are sequences: specify --wide or --no-wide"
        )
    for note in loaded.notes:
        print_notice(note)
    return loaded


def _apply_model_format(source: InputFile, model: object, options: ReadOptions) -> InputFile:
    """A table's suffix or `--column` shows that a file is not like the model's training data."""
    file_format = getattr(model, "file_format", None)
    if file_format == "wide":
        is_wide = source.wide is None and not options.columns
        is_table = (source.format or source.get_suffix_format()) in (
            None,
            "table",
            "excel",
            "parquet",
        )
        return replace(source, wide=True) if is_wide and is_table else source
    if file_format and not (
        source.format or source.get_suffix_format() or source.wide or options.columns
    ):
        source = replace(source, format=file_format)
    if source.format == file_format == "words":
        return replace(source, separator=source.separator or getattr(model, "separator", None))
    return source


def remember_format[M: Serializable](model: M, options: ReadOptions) -> M:
    """Store in `model` the format that no suffix implies, so that later commands read the same."""
    if isinstance(model, mk.ContinuousHMM) and model.unobservable_mask is not None:
        return model.changed(labels=options.labels)
    file_format = "wide" if options.wide else options.format
    if file_format not in FILE_FORMATS or not hasattr(model, "file_format"):
        return model
    separator = options.separator if file_format == "words" else None
    return model.changed(file_format=file_format, separator=separator)


def load_for_model(model: mk.HMM, path: str, options: ReadOptions) -> tuple[mk.HMM, LoadedData]:
    """Read a file as `model` requires, and adapt the model to its columns and missing symbol."""
    emission, covariates = model.emission, get_covariate_types(model)
    if isinstance(model, mk.ContinuousHMM) and model.labels and not options.labels:
        options = replace(options, labels=str(model.labels))
    loaded = load_observations(path, options, get_column_types(emission), model, covariates)
    if loaded.format == "fasta":
        symbols = emission.symbols if isinstance(emission, mk.Categorical) else ()
        if not symbols or not all(isinstance(symbol, str) for symbol in symbols):
            raise ValueError(f"{path} is FASTA, which requires a model whose symbols are letters")
        if loaded.missing_symbol not in symbols:
            model = model.changed(emission=emission.changed(missing=loaded.missing_symbol))
    if isinstance(model, mk.ContinuousHMM):
        loaded = add_times(loaded)
    # The columns are already in the model's order, although the file may name them differently.
    if model.designs:  # Formulas refer to the model's names.
        data = loaded.sequences.select_covariates(covariates)
        data = prepare_covariate_data(model, data.with_values(data.values, model.columns))
        loaded = replace(loaded, sequences=data.with_source(loaded.sequences.source))
    elif model.columns and loaded.sequences.columns:
        model = model.changed(columns=loaded.sequences.columns)
    if isinstance(model, mk.ContinuousHMM):
        model.require_labels(loaded.sequences)
    return model, loaded


def get_chain_sequences(loaded: LoadedData) -> mk.Sequences:
    """Return the data as a chain's states. FASTA becomes letters, with None where missing."""
    if loaded.format != "fasta":
        return loaded.sequences
    letters = loaded.sequences.values.astype(np.uint32).view("U1")
    if (is_missing := letters == loaded.missing_symbol).any():
        letters = np.where(is_missing, np.array(None), letters)
    return loaded.sequences.with_values(letters)


def is_partitioned(path: str, scheduler: str | None) -> bool:
    return bool(scheduler) or Path(path).is_dir()


def select_device(device: str | None, path: str, scheduler: str | None) -> str | None:
    """The GPU that `--device` names, or None. It is checked before a large file is read."""
    if device not in (None, "cpu") and is_partitioned(path, scheduler):
        raise ValueError(f"--device {device} requires a single file, not a Parquet directory")
    return validate_device(device or "cpu")


@contextmanager
def open_partitions(
    path: str, options: ReadOptions, scheduler: str | None, defaults: ColumnSchema
) -> Iterator[Partitions]:
    """Open a Parquet directory. `defaults` supplies the columns that `options` does not name."""
    from ..distributed import Partitions
    from ..distributed.stores import connect_client

    if options.coordinates:
        raise ValueError(f"--coordinates requires a single file, but {path} is a Parquet directory")
    columns, sequence = options.columns or defaults.columns, options.sequence or defaults.sequence
    if not (columns and sequence):
        raise ValueError(f"the Parquet directory {path} requires --column and --sequence")
    order = options.order or defaults.order
    with connect_client(scheduler) if scheduler else nullcontext() as client:
        yield Partitions.from_parquet(
            path, columns, sequence=sequence, order=order, labels=options.labels, client=client
        )


def _add_covariates(partitions: Partitions, covariates: CovariateTypes) -> Partitions:
    """The error of an unknown column also names the formula that reads it."""
    try:
        return partitions.with_covariates(covariates, max(c.lag_count for c in covariates.values()))
    except ValueError as error:
        origins = (c.origin for name, c in covariates.items() if f"column {name!r}" in str(error))
        raise ValueError(f"{next(origins, '')}{error}") from None


@contextmanager
def open_training_data(
    path: str,
    options: ReadOptions,
    scheduler: str | None,
    column_types: Sequence[ColumnType],
    covariates: CovariateTypes | None = None,
) -> Iterator[tuple[mk.Sequences | Partitions, LoadedData]]:
    """Yield the whole dataset and the part in memory, which for partitions is a sample."""
    if is_partitioned(path, scheduler):
        with open_partitions(path, options, scheduler, ColumnSchema()) as partitions:
            if covariates:
                partitions = _add_covariates(partitions, covariates)
            yield partitions, LoadedData(partitions.get_representative_sample(), "partitions")
    else:
        loaded = load_observations(path, options, column_types, None, covariates)
        yield loaded.sequences, loaded
