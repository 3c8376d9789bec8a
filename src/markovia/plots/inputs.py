"""Extraction of the model and the data column from the arguments of a plot."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..backends.symbols import SymbolObservations
from ..core.arrays import Array, Integers, as_matrix
from ..data.calendar import convert_labels
from ..data.conversion import as_steps
from ..data.frame_writer import get_input_frame, read_step_labels
from ..data.frames import find_column_indices
from ..data.sequences import Observations, Sequences, as_sequences
from ..data.times import convert_times
from ..data.vocabulary import Vocabulary
from ..emissions.base import Emission
from ..emissions.product import Product
from ..emissions.regression.emission import Regression
from ..emissions.tied import Tied
from ..models.base import Model
from ..models.covariates import prepare_covariate_data
from ..models.hmm import HMM
from ..training.chains.result import ChainFit
from ..training.result import Fit
from ..training.selection import SelectionResult
from .style import format_label

type HMMOrFit = HMM | Fit | SelectionResult[Fit]
type ModelOrFit = Model | Fit | ChainFit[Any] | SelectionResult[Any]
type Symbols = tuple[Hashable, ...]


def get_model[M](result: object, *model_types: type[M]) -> M:
    """Return `result` if it is a model, or else the model of a fit or of a selection's best fit."""
    fit = getattr(result, "best", result)
    model = getattr(fit, "model", fit)
    if not isinstance(model, model_types):
        raise ValueError(f"this plot does not support a model of type {type(model).__name__}")
    return model


def get_fit(result: object) -> Fit | None:
    """Return `result` if it is a fit, a selection's best fit, or None for a model."""
    fit = getattr(result, "best", result)
    return fit if isinstance(fit, Fit) else None


def select_data(result: HMMOrFit, x: Observations | None) -> Sequences:
    """Return `x` or else the data of the fit, with the covariates that the model reads."""
    model = get_model(result, HMM)
    if x is None:
        if (fit := get_fit(result)) is None:
            raise ValueError("x is required, because a model without its fit has no data")
        x = fit.objective.data.get_representative_sample()
    data = as_sequences(model.read_sequences(x))
    return prepare_covariate_data(model, data) if model.covariate_names else data


class RegressionColumn(NamedTuple):
    """Column `offset` of `emission`, whose row `states[i]` is that of the model's state i."""

    emission: Regression
    offset: int
    states: Integers


def list_regression_columns(emission: Emission) -> dict[int, RegressionColumn]:
    """Return the columns of `emission` that are the response of a regression, by index."""
    columns, start = {}, 0
    match emission:
        case Regression():
            for index in range(emission.n_columns):
                columns[index] = RegressionColumn(emission, index, np.arange(emission.n_states))
        case Tied():
            for index, column in list_regression_columns(emission.emission).items():
                columns[index] = column._replace(states=column.states[emission.groups])
        case Product():
            for part in emission.parts:
                columns |= {start + i: each for i, each in list_regression_columns(part).items()}
                start += part.n_columns
    return columns


def select_column(data: Sequences, column: Hashable) -> tuple[int, Array, str]:
    """Return the index, values and axis label of `column`, which is a name or an index."""
    matrix, names = as_matrix(data.values), data.columns or ()
    is_name = column in names or isinstance(column, str)
    (index,) = find_column_indices([column], names if is_name else range(matrix.shape[1]))
    default_label = f"column {index}" if matrix.shape[1] > 1 else "value"
    return index, matrix[:, index], format_label(names[index], 60) if names else default_label


def encode_symbols(data: Sequences, values: Array, symbols: Symbols) -> Integers:
    """Return the index of each value in `symbols`, or `len(symbols)` if missing or unknown."""
    vocabulary = Vocabulary(symbols, None, True)
    return SymbolObservations(data.with_values(as_steps(values)), vocabulary).compute_codes()


class StepTimes(NamedTuple):
    """The time of each step, in step order, and the label of their axis."""

    values: Array
    name: str


def read_times(data: Sequences, times: ArrayLike | None = None) -> StepTimes | None:
    """`times`, which are a column's name or in row order; by default, any times of `data`."""
    if times is None:
        if (labels := read_step_labels(data)) is not None:
            values = convert_labels(labels)
            if values.dtype.kind == "m":  # Matplotlib has no axis of durations.
                return StepTimes(convert_times(values), f"{format_label(labels.name)}, in days")
            return StepTimes(values, format_label(labels.name))
        return None if data.times is None else StepTimes(data.times, "time")
    values, name = read_column(data, times, "times")
    return StepTimes(values, name or format_label(data.schema.order or ""))


def read_column(data: Sequences, column: Any, argument: str) -> tuple[Array, str]:
    """The values in step order and the label of a column's name, or of an array in row order."""
    name = getattr(column, "name", None)
    if np.ndim(column) == 0:
        if (frame := get_input_frame(data.source)) is None:
            raise ValueError(f"{argument} is {column!r}, but x is not a data frame")
        find_column_indices([name := column], frame.columns)
        column = frame.get_column(name)
        column = convert_labels(column) if column.dtype.is_temporal() else column.to_numpy()
    values = np.asarray(column)
    rows = data.align_steps(np.arange(len(values)), argument).values
    return values[rows], "" if name is None else format_label(name, 60)


class Decoded(NamedTuple):
    """A model with its data, and each step's state: decoded, or else observed or -1 if missing."""

    model: Model
    data: Sequences
    path: Integers


def decode_steps(result: object, x: Observations) -> Decoded:
    model = get_model(result, Model)
    data = as_sequences(model.read_sequences(x))
    if isinstance(model, HMM):
        return Decoded(
            model, data, data.align_steps(model.viterbi(data).indices, "the path").values
        )
    codes = SymbolObservations(data, model.vocabulary, "state").compute_codes()
    return Decoded(model, data, np.where(codes < model.n_states, codes, -1))
