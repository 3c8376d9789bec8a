"""The file of `--covariates`, for steps that have no observations in a table."""

import math
from dataclasses import replace

import numpy as np

import markovia as mk

from ..core.arrays import Array, Integers, concatenate_ranges
from ..core.validation import validate_integer
from ..data.frames import ColumnSchema
from ..data.sequences import as_sequences
from ..data.vocabulary import format_names
from ..formats.column_types import CovariateTypes, get_covariate_types
from ..formats.observations import LoadedData, read_covariate_rows
from ..models.covariates import list_step_designs
from .console import print_notice
from .inputs import create_input_file
from .options import ReadOptions


def _load_rows(
    path: str | None, options: ReadOptions, covariates: CovariateTypes, defaults: ColumnSchema
) -> LoadedData | None:
    if path is None:
        if covariates:
            names = format_names(tuple(covariates))
            raise ValueError(f"the model requires --covariates, a table with {names} for each step")
        return None
    if not covariates:
        raise ValueError(f"--covariates is {path}, but the model reads no covariate of those steps")
    schema = ColumnSchema(None, options.sequence, options.order)
    loaded = read_covariate_rows(create_input_file(path, options), schema, covariates, defaults)
    for note in loaded.notes:
        print_notice(note)
    return loaded


def load_covariates(model: object, path: str | None, options: ReadOptions) -> LoadedData | None:
    """Read the covariates of whole sequences. A model that needs none gives None."""
    if path is None and options != ReadOptions():
        raise ValueError("the options for reading data, such as --sequence, require --covariates")
    if options.columns or options.labels or options.wide:
        raise ValueError("--column, --labels and --wide do not apply to --covariates")
    if not isinstance(model, mk.HMM):
        return _load_rows(path, options, {}, ColumnSchema())
    return _load_rows(path, options, get_covariate_types(model), model.schema)


def load_future_covariates(
    model: mk.HMM, path: str | None, options: ReadOptions, past: LoadedData, steps: int | None
) -> mk.Sequences | None:
    """Read the covariates of the `steps` after `past`, or for None, of all rows of the file."""
    horizon = math.inf if steps is None else validate_integer(steps, "--steps", 1)
    covariates = get_covariate_types(model)
    expressions = [each for design in list_step_designs(model) for each in design.expressions]
    names = {each.variable for each in expressions if path or each.lag < horizon}
    covariates = {name: each for name, each in covariates.items() if name in names}
    # These describe the layout of the data file alone.
    options = replace(options, format=None, header=None, sheet=None, sequence=None, order=None)
    if (future := _load_rows(path, options, covariates, past.sequences.schema)) is None:
        return None
    _validate_future_times(past, future)
    return future.sequences


def _validate_future_times(past: LoadedData, future: LoadedData) -> None:
    """Reject rows that are not after the data, as in a file that also has the past steps."""
    old, new = past.sequences, future.sequences
    if not (past.table and old.schema.order and new.schema.order):
        return
    if not past.table.has_column(new.schema.order):
        return

    def read_times(loaded: LoadedData, steps: Integers) -> Array:
        return loaded.read_times(new.schema.order)[get_file_rows(loaded.sequences, steps)]

    ends, starts = read_times(past, old.last_indices), read_times(future, new.offsets)
    if ends.dtype.kind != starts.dtype.kind and {ends.dtype.kind, starts.dtype.kind} - set("iuf"):
        return
    is_early = starts <= ends.max(keepdims=True)
    if old.keys is not None and new.keys is not None:
        last_times = dict(zip(old.keys.tolist(), ends, strict=True))
        pairs = zip(new.keys.tolist(), starts, strict=True)
        is_early = np.array([key in last_times and time <= last_times[key] for key, time in pairs])
    for index in np.flatnonzero(is_early)[:1]:
        raise ValueError(
            f"--covariates must have only future steps, but {new.schema.order!r} at "
            f"{new.format_location(new.offsets[index])} is not after the end of the data"
        )


def get_file_rows(data: mk.Sequences, steps: Integers) -> Integers:
    """The row of the table from which each of `steps` was read."""
    return steps if data.rows is None else data.rows[steps]


def attach_covariates(values: list[object], rows: mk.Sequences) -> mk.Sequences:
    """One sequence of `values`, with the covariates of as many `rows`."""
    if len(rows) > 1 or rows.shape[0] != len(values):
        raise ValueError(
            f"--covariates must have one sequence of {len(values)} rows, one for each observation, "
            f"but has {len(rows)} with {rows.shape[0]}"
        )
    data = as_sequences(values).with_covariates(rows.covariates)
    return data._replace_fields(locate=lambda step: f"step {step} ({rows.format_location(step)})")


def select_steps(data: mk.Sequences, length: int | None, count: int) -> mk.Sequences:
    """`count` copies of the first `length` steps of each sequence, by default of all its steps.

    The observation of each step is its row of the table.
    """
    if count > 1 and len(data) > 1:
        raise ValueError(f"--sequences is {count}, but --covariates defines {len(data)} sequences")
    lengths = data.lengths
    if length is not None:
        for index in np.flatnonzero(lengths < validate_integer(length, "--length", 1))[:1]:
            suffix = f" for {data.format_sequence(index)}" * (len(data) > 1)
            raise ValueError(f"--covariates has {lengths[index]} rows{suffix}, but needs {length}")
        lengths = np.full_like(lengths, length)
    starts, lengths = np.tile(data.offsets, count), np.tile(lengths, count)
    steps = concatenate_ranges(starts, lengths)
    selected = data.select_ranges(starts, lengths).with_values(get_file_rows(data, steps))
    return selected._replace_fields(locate=lambda step: data.format_location(int(steps[step])))
