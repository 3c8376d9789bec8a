"""The covariates that a model's methods take, beside or instead of observations."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np

from ..chains.passage import validate_table_size
from ..core.arrays import Array, Integers, as_matrix, concatenate_ranges
from ..core.errors import format_parameter
from ..core.validation import validate_shape
from ..data.covariates import CovariateData
from ..data.formulas import Design
from ..data.frames import is_frame
from ..data.sequences import Sequences
from .interface import HiddenModel


def find_feedback_columns(model: HiddenModel) -> dict[str, int]:
    """The covariates that are the model's own observations, with the column index of each."""
    columns = enumerate(map(str, model.schema.columns or ()))
    return {name: index for index, name in columns if name in model.covariate_names}


def prepare_covariate_data(model: HiddenModel, data: Sequences) -> Sequences:
    """`data` on the CPU, with its observations as covariates where a formula names them."""
    data = data.with_device(None)
    if not (columns := find_feedback_columns(model)) or (
        data.columns and all(name in data.covariates for name in columns)
    ):
        return data
    table = as_matrix(data.values)
    arrays = {
        name: data.covariates[name] for name in model.covariate_names if name in data.covariates
    }
    arrays |= {name: table[:, index] for name, index in columns.items() if index < table.shape[1]}
    named = data.with_values(data.values, model.schema.columns)
    return named.with_covariates(wrap_covariates(arrays, data.lengths).covariates)


def wrap_covariates(covariates: CovariateData, lengths: Any) -> Sequences:
    """Sequences that have `covariates`, in order, and zeros as their observations."""
    return Sequences(np.zeros(np.sum(lengths), np.int8), lengths, covariates)


def read_covariates(
    model: HiddenModel, covariates: CovariateData | Sequences, default_length: int = 1
) -> Sequences:
    """Convert an argument that has no observations. A scalar applies to every row.

    A frame's rows are grouped and ordered by the model's columns for those roles, if it has them.
    """
    if isinstance(covariates, Sequences):
        return covariates
    if is_frame(covariates):
        names = list(covariates.columns)
        sequence, order = (name if name in names else None for name in model.schema[1:])
        if used_names := [name for name in names if str(name) in model.covariate_names]:
            return Sequences.from_frame(covariates, used_names[:1], sequence=sequence, order=order)
        covariates = {}
    elif is_named_row(covariates, model.covariate_names):
        covariates = dict(covariates.items())
    columns = _as_mapping(covariates)
    length = max(
        (len(value) for value in columns.values() if _has_rows(value)), default=default_length
    )
    if not length:
        raise ValueError("covariates has no rows")
    return wrap_covariates(broadcast_covariates(columns, length), [length])._replace_fields(
        is_batch=False
    )


def is_named_row(row: Any, names: Iterable[Hashable]) -> TypeGuard[Mapping[Any, Any]]:
    """Whether `row` is a dictionary, or a row of a pandas frame, that has any of `names`."""
    return hasattr(row, "keys") and not is_frame(row) and any(name in row for name in names)


def broadcast_covariates(covariates: CovariateData, length: int) -> CovariateData:
    """Repeat any scalars to `length` rows."""
    if is_frame(covariates):
        return covariates
    columns = _as_mapping(covariates)
    return {
        key: each if _has_rows(each) else np.repeat([each], length) for key, each in columns.items()
    }


def _as_mapping(covariates: CovariateData) -> Mapping[str, Any]:
    return covariates if isinstance(covariates, Mapping) else {"x": covariates}


def _has_rows(value: object) -> bool:
    return (
        hasattr(value, "__len__") and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )


def join_rows(first: Array, second: Array) -> Array:
    """Concatenate, as objects if NumPy would otherwise convert numbers to text."""
    is_numeric = first.dtype.kind in "biuf" and second.dtype.kind in "biuf"
    return np.concatenate([first, second], dtype=None if is_numeric else object)


def count_covariate_lags(model: HiddenModel) -> int:
    """The number of earlier steps whose covariates the formulas read."""
    return max((design.lag_count for design in model.designs), default=0)


def list_step_designs(model: HiddenModel) -> list[Design]:
    """The designs that every step reads, unlike that of the start."""
    effects = model.transition_model.effects.get("transitions")
    return [*([effects.design] if effects else []), *model.emission.designs]


def append_future_covariates(
    model: HiddenModel,
    data: Sequences,
    covariates: CovariateData | Sequences | None,
    steps: int | None,
) -> tuple[Sequences, int]:
    """For each sequence, the covariates of its last steps and then of the next `steps`.

    Returns:
        Those sequences, with NaN for future observations, and the number of future steps.
    """
    future = read_covariates(model, {} if covariates is None else covariates, steps or 1)
    steps = steps or int(future.lengths.min())
    validate_table_size(steps, len(data))
    future_rows = (_match_sequences(data, future, steps)[:, None] + np.arange(steps)).ravel()
    counts, indices = np.minimum(data.lengths, count_covariate_lags(model)), np.arange(len(data))
    past_rows = concatenate_ranges(data.last_indices + 1 - counts, counts)
    order = np.argsort(np.append(indices.repeat(counts), indices.repeat(steps)), kind="stable")
    columns, feedback = {}, find_feedback_columns(model)
    for design in list_step_designs(model):
        for name in design.variables:
            past = data.covariates[name][past_rows]
            if name in future.covariates and name not in feedback:
                values = future.covariates[name][future_rows]
            elif name in design.unlagged_variables and name not in feedback:
                raise ValueError(
                    f"a forecast requires the future values of {name!r}, as covariates"
                )
            else:
                values = np.full((len(future_rows), *past.shape[1:]), np.nan)
            validate_shape(values.shape[1:], past.shape[1:], f"a row of {name!r}", "the data")
            columns[name] = join_rows(past, values)[order]
    joined = wrap_covariates(columns, counts + steps)

    def format_row(row: int) -> str:
        index = int(np.searchsorted(joined.last_indices, row))
        if (step := steps - (joined.last_indices[index] - row)) < 1:
            return data.format_location(data.last_indices[index] + step)
        if future.locate:
            return future.format_location(future_rows[index * steps + step - 1])
        return f"future step {step}" + f" of {data.format_sequence(index)}" * data.is_batch

    return joined._replace_fields(locate=format_row), steps


def _match_sequences(data: Sequences, future: Sequences, steps: int) -> Integers:
    """The row of `future` at which each sequence of `data` continues."""
    argument = format_parameter("covariates")
    if data.keys is not None and future.keys is not None:
        positions = {key: index for index, key in enumerate(future.keys.tolist())}
        indices = np.array([positions.get(key, -1) for key in data.keys.tolist()])
    elif len(future) == len(data):
        indices = np.arange(len(data))
    elif len(future) == 1 and future.shape[0] in (steps, steps * len(data)):
        return np.arange(len(data)) * steps % future.shape[0]
    else:
        expected = f"{steps} rows for all the {len(data)} sequences, or for each of them in turn"
        raise ValueError(f"{argument} must have {expected}, but has lengths {future.lengths}")
    counts = np.where(indices < 0, 0, future.lengths[indices])
    for index in np.flatnonzero(counts < steps)[:1].tolist():
        actual = f"{argument} has {counts[index]} rows for {data.format_sequence(index)}"
        raise ValueError(f"{format_parameter('steps')} is {steps}, but {actual}")
    return future.offsets.take(indices)
