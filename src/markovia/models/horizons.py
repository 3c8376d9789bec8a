"""A model's states at a later time, from each state."""

from collections.abc import Mapping

import numpy as np

from ..core.arrays import Floats
from ..core.errors import format_parameter
from .base import Model
from .chain import MarkovChain
from .continuous import ContinuousChain
from .hmm import HMM
from .summary import Summary, format_matrix, format_probability


def predict_horizon(model: object, horizon: float | None) -> dict[str, Floats]:
    """The probabilities at `horizon` and, in continuous time, the expected times until then."""
    if horizon is None:
        return {}
    chain, name = model.chain if isinstance(model, HMM) else model, format_parameter("horizon")
    if isinstance(chain, ContinuousChain):
        times = np.array([chain.compute_expected_times(horizon, state) for state in chain.states])
        return {"probabilities": chain.transition_matrix(horizon), "expected_times": times}
    if not isinstance(chain, MarkovChain) or getattr(model, "durations", None) is not None:
        raise ValueError(f"{name} requires a chain of order 1, with no explicit durations")
    if not (horizon >= 0 and float(horizon).is_integer()):
        raise ValueError(f"{name} must be a whole number of steps, not {horizon!r}")
    return {"probabilities": chain.transition_matrix(int(horizon))}


def summarize_horizon(
    model: Model, horizon: float | None, predictions: Mapping[str, Floats]
) -> Summary | None:
    """Tables of the result of `predict_horizon`."""
    if horizon is None:
        return None
    states = (model.chain if isinstance(model, HMM) else model).states
    times, direction = predictions.get("expected_times"), "from row to column"
    title = (
        f"Probabilities after {horizon:,.0f} step(s)"
        if times is None
        else f"Probabilities at time {horizon:g}"
    )
    probabilities = predictions["probabilities"]
    tables = [
        format_matrix(f"{title}, {direction}", states, states, probabilities, format_probability)
    ]
    if times is not None:
        title = f"Expected time in each state until {horizon:g}, {direction}"
        tables.append(format_matrix(title, states, states, times))
    return Summary([], tables)
