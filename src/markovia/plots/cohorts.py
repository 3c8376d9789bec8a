"""The observed and the expected fraction of sequences in each state, in continuous time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..core.arrays import Floats, Integers
from ..data.sequences import Observations, Sequences
from ..models.continuous_hmm import ContinuousHMM
from ..training.panel import PanelFit
from ..transitions.visits import Visits, get_times
from .inputs import HMMOrFit, get_model, select_data
from .style import TEXT_COLOR, format_label, get_state_colors, prepare_axes

_POINT_COUNT = 101
_MAX_SEQUENCE_COUNT = 5000
_MIN_OBSERVED_FRACTION = 0.1  # The plot ends where fewer sequences remain.


def prevalence(
    result: PanelFit | HMMOrFit, x: Observations | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each state's observed and expected prevalence, by the time since the first visit.

    The observed state is that of the nearest visit, decoded if it is hidden or censored, but an
    exact state begins at its time. The Aalen-Johansen estimator allows for sequences that end.
    The expected state starts from each sequence's first state, with its first covariates. The plot
    uses up to 5,000 sequences, and ends where a tenth of them remain.

    Args:
        result: The result of `fit_panel`; or a `ContinuousHMM`, or a fit that holds one.
        x: The observations of a hidden model. By default, those of the fit.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the model is not in continuous time.
    """
    if isinstance(result, PanelFit) and x is not None:
        raise ValueError("x applies to a hidden model: a panel fit is plotted with its own data")
    result = result.hidden_fit if isinstance(result, PanelFit) else result
    model, data, ax = get_model(result, ContinuousHMM), select_data(result, x), prepare_axes(ax)
    rows = slice(None, None, -(-len(data) // _MAX_SEQUENCE_COUNT))
    data = data.select_ranges(data.offsets[rows], data.lengths[rows])
    times, path = get_times(data), model.viterbi(data).indices
    spans = times[data.last_indices] - times[data.offsets]
    horizon = np.quantile(spans, 1 - _MIN_OBSERVED_FRACTION) or spans.max() or 1.0
    grid = np.linspace(0, horizon, _POINT_COUNT)
    steps = data.find_steps(queries := times[data.offsets, None] + grid)
    following = np.minimum(steps + 1, data.last_indices[:, None])
    is_nearer = times[following] - queries < queries - times[steps]
    is_entry = model.transition_model.exact_states[path[following]]
    states = path[np.where(is_nearer & ~is_entry, following, steps)]
    is_absorbed = model.expected_stays()[path[data.last_indices]] == np.inf
    is_known = (grid <= spans[:, None]) | is_absorbed[:, None]
    observed = _estimate_prevalence(states, is_known, model.n_states)
    expected = _predict_prevalence(model, data, states[:, 0], grid[1])
    for index, color in enumerate(get_state_colors(model.n_states)):
        ax.step(
            grid,
            observed[:, index],
            where="post",
            color=color,
            label=format_label(model.states[index]),
        )
        ax.plot(grid, expected[:, index], "--", color=color)
    for style, label in ("-", "observed"), ("--", "expected"):
        ax.plot([], [], style, color=TEXT_COLOR, label=label)
    unit = format_label(model.time, 60) if model.time else "time"
    ax.set(
        xlabel=f"{unit}, since the first visit",
        ylabel="prevalence",
        xlim=(0, grid[-1]),
        ylim=(0, None),
    )
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _estimate_prevalence(states: Integers, is_known: Integers, state_count: int) -> Floats:
    """The product of the frequencies of change, among the sequences known at each next time."""
    rows = [np.bincount(states[:, 0], minlength=state_count) / len(states)]
    for index in range(1, states.shape[1]):
        pairs = (states[:, index - 1] * state_count + states[:, index])[is_known[:, index]]
        counts = np.bincount(pairs, minlength=state_count**2).reshape(state_count, -1)
        counts += np.diag(~counts.any(axis=1))
        rows.append(rows[-1] @ (counts / counts.sum(axis=1, keepdims=True)))
    return np.array(rows)


def _predict_prevalence(
    model: ContinuousHMM, data: Sequences, first_states: Integers, interval: float
) -> Floats:
    """The mean distribution at each multiple of `interval`."""
    component, features = model.transition_model, np.ones((len(data), 1))
    if component.design:  # A sequence of one visit needs no covariates, and gets their mean.
        matrix = component.design.build_matrix(data, ignore_lags=True)
        features = np.nan_to_num(matrix[data.offsets])
    visits = Visits(data.offsets, np.full(len(data), interval), features, np.zeros(len(data), bool))
    matrices = component.compute_matrices(visits, slice(None))
    probabilities = np.eye(model.n_states)[first_states]
    rows = []
    for _ in range(_POINT_COUNT):
        rows.append(probabilities.mean(axis=0))
        probabilities = np.vecmat(probabilities, matrices)
    return np.array(rows)
