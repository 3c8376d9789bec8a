"""Forecasts of observable chains, from the last observed state of each sequence."""

import numpy as np

from ..backends.symbols import SymbolObservations
from ..chains.passage import validate_table_size
from ..core.arrays import Floats, Integers
from ..core.validation import validate_integer
from ..data.sequences import Sequences
from ..emissions.categorical import Categorical
from ..transitions.validation import Matrix
from .base import Model
from .forecast import Forecast, ForecastOrigin


def validate_horizon(model: Model, data: Sequences, steps: int) -> int:
    steps = validate_integer(steps, "steps", 1, 1_000_000)
    validate_table_size(max(len(data) * steps, model.n_states), model.n_states)
    return steps


def find_last_states(model: Model, data: Sequences) -> tuple[Floats, Integers]:
    """Each sequence's last observed state as a row of shape (N,), and the index of its step."""
    codes = SymbolObservations(data, model.vocabulary, "state").compute_codes()
    observed = np.append(-1, np.flatnonzero(codes < model.n_states))
    steps = observed[observed.searchsorted(data.last_indices, side="right") - 1]
    for index in np.flatnonzero(steps < data.offsets)[:1].tolist():
        raise ValueError(f"every state of {data.format_sequence(index)} is missing")
    return 1.0 * (codes[steps, None] == np.arange(model.n_states)), steps


def propagate_rows(rows: Floats, matrix: Matrix, steps: int) -> Floats:
    """Shape (S, `steps`, N): the distributions after each of the transitions."""
    return np.stack([rows := rows @ matrix for _ in range(steps)], axis=1)


def create_chain_forecast(
    model: Model, data: Sequences, states: Floats, interval: float | None = None
) -> Forecast:
    """The forecast whose `states` has shape (S, H, N), and whose observations are the states."""
    emission = Categorical(np.eye(model.n_states), symbols=model.states)
    columns = model.columns or data.columns or ("state",)
    origin = ForecastOrigin(model.vocabulary, columns, data.drop_values(), interval, True)
    return Forecast(states if data.is_batch else states[0], emission, None, origin)
