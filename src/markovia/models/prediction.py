"""Advancing a hidden model past the end of its data, exactly or by simulation."""

from functools import partial

import numpy as np

from ..backends.interface import LikelihoodSource
from ..backends.selection import get_backend
from ..backends.table import TransitionTable
from ..chains.classes import build_sparse_matrix
from ..chains.passage import validate_table_size
from ..core.arrays import Array, Floats, Integers, Seed
from ..core.validation import create_rng
from ..data.covariates import CovariateData
from ..data.sequences import Sequences
from ..emissions.base import Emission
from ..inference.sampling import sample_paths
from ..transitions.component import Purpose
from ..transitions.expansion import AgeExpansion, Expansion, HistoryExpansion
from .covariates import append_future_covariates, find_feedback_columns, list_step_designs
from .forecast import Forecast, ForecastOrigin
from .interface import HiddenModel
from .simulation import bind_rows, simulate_feedback, validate_feedback
from .trellis import bind_trellis, expand_emission

_SIMULATION_COUNT = 20_000


def predict_state_probabilities(
    table: TransitionTable, probabilities: Floats, steps: Integers
) -> Floats:
    """Advance rows of state probabilities into `steps`, given that the sequence continues."""
    if table.is_varying:
        predictions = np.empty(probabilities.shape)
        for rows in table.split_steps(len(steps)):
            matrices = np.exp(table.compute_step_log_matrices(steps[rows]))
            predictions[rows] = np.vecmat(probabilities[rows], matrices)
        return predictions
    matrix = table.weights if table.pattern is None else build_sparse_matrix(table)
    predictions = probabilities @ matrix
    totals = np.einsum("tn->t", predictions)[:, None]
    if not totals.all():
        raise ValueError("the sequence ends with probability 1 before the step to be predicted")
    return np.asarray(predictions / totals)


def create_forecast(
    model: HiddenModel,
    data: Sequences,
    source: LikelihoodSource,
    steps: int | None,
    covariates: CovariateData | Sequences | None,
    seed: Seed,
) -> Forecast:
    """The forecast of `HMM.forecast`."""
    emission, future, horizon = model.emission, None, steps or 1
    origin = ForecastOrigin(model.vocabulary, model.schema.columns, data.drop_values())
    if list_step_designs(model):
        future, horizon = append_future_covariates(model, data, covariates, steps)
    validate_table_size(horizon, len(data) * emission.n_states)
    purpose = Purpose.POSTERIOR | Purpose.FILTER
    table, source, expansion = bind_trellis(model, source, purpose, horizon)
    probabilities = get_backend(data).run_filter(table, source, data.last_indices)
    first_steps = np.arange(len(data)) * horizon
    shape = (len(data),) * data.is_batch + (horizon, -1)
    if future is not None:
        rows = (future.last_indices[:, None] + np.arange(1 - horizon, 1)).ravel()
        if horizon > 1 and find_feedback_columns(model):
            validate_feedback(model)
            table = bind_rows(model, future, rows[first_steps], True)[0]
            initial = predict_state_probabilities(table, probabilities, np.arange(len(data)))
            states, values = _simulate_with_feedback(model, future, initial, horizon, seed)
            return Forecast(states.reshape(shape), emission, partial(np.asarray, values), origin)
        table, emission = _bind_future_rows(model, future, rows, table, expansion)
    states = np.empty((len(data), horizon, emission.n_states))
    initial = probabilities = predict_state_probabilities(table, probabilities, first_steps)
    for step in range(horizon):
        if step:
            probabilities = predict_state_probabilities(table, probabilities, first_steps + step)
        states[:, step] = expansion.collapse_rows(probabilities)
    simulate = partial(
        _simulate_autoregression, model, table, expansion, initial, horizon, data, future, seed
    )
    return Forecast(
        states.reshape(shape), emission, simulate if emission.lag_count else None, origin
    )


def _bind_future_rows(
    model: HiddenModel,
    future: Sequences,
    rows: Integers,
    table: TransitionTable,
    expansion: Expansion,
) -> tuple[TransitionTable, Emission]:
    """`bind_rows`, with the table of the trellis states. `table` is that of the past."""
    future_table, emission = bind_rows(model, future, rows, True)
    if isinstance(expansion, HistoryExpansion):
        return expansion.expand_table(future_table), emission
    return table if isinstance(expansion, AgeExpansion) else future_table, emission


def _simulate_autoregression(
    model: HiddenModel,
    table: TransitionTable,
    expansion: Expansion,
    initial: Floats,
    horizon: int,
    data: Sequences,
    future: Sequences | None,
    seed: Seed,
) -> Array:
    """Draws of shape (_SIMULATION_COUNT, S * H, D). `initial` has a row for each sequence."""
    rng, emission = create_rng(seed), model.emission
    if model.transition_model.table.final is not None:
        raise ValueError("cannot forecast values of an autoregression with end probabilities")
    validate_table_size(_SIMULATION_COUNT, len(data) * horizon * emission.n_columns)
    lengths, samples = np.full(_SIMULATION_COUNT, horizon), []
    for index, history in enumerate(data):
        if future is not None:
            rows = future.last_indices[index] + np.arange(1 - horizon, 1)
            table, emission = _bind_future_rows(
                model, future, np.tile(rows, _SIMULATION_COUNT), table, expansion
            )
        paths = sample_paths(table.create_continuation(initial[index]), lengths, rng)
        values = expand_emission(emission, expansion).sample_sequences(
            paths, rng, history[-emission.lag_count :]
        )
        samples.append(values.reshape(_SIMULATION_COUNT, horizon, -1))
    return np.concatenate(samples, axis=1)


def _simulate_with_feedback(
    model: HiddenModel, future: Sequences, initial: Floats, horizon: int, seed: Seed
) -> tuple[Floats, Array]:
    """State probabilities of shape (S, H, N), and draws as from `_simulate_autoregression`."""
    width = len(future) * model.emission.n_columns + len(future.covariates) + initial.shape[1]
    validate_table_size(_SIMULATION_COUNT, int(future.lengths.max()) * width)
    rng, counts, states, samples = create_rng(seed), np.full(_SIMULATION_COUNT, horizon), [], []
    for offset, length, row in zip(future.offsets, future.lengths, initial, strict=True):
        copies = future.select_ranges(np.full(len(counts), offset), np.full(len(counts), length))
        copies = copies._replace_fields(locate=partial(_format_copy, future, offset, length))
        result = simulate_feedback(model, copies, counts, np.tile(row, (len(counts), 1)), rng)
        samples.append(result.values.reshape(len(counts), horizon, -1))
        states.append(result.probabilities.reshape(len(counts), horizon, -1).mean(axis=0))
    return np.array(states), np.concatenate(samples, axis=1)


def _format_copy(future: Sequences, offset: int, length: int, row: int) -> str:
    return future.format_location(offset + row % length)
