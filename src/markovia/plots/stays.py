"""The fitted distribution of each state's stays, over that of the decoded ones."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..core.arrays import Floats, Integers
from ..data.sequences import Observations
from ..models.hmm import HMM
from ..transitions.expansion import compute_ages
from ..transitions.hazards import get_support_size
from .inputs import HMMOrFit, get_model, select_data
from .style import TEXT_COLOR, format_label, get_state_colors, prepare_axes

_MAX_BIN_COUNT = 40


def durations(model: HMMOrFit, x: Observations | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot each state's fitted stays as a line, over a histogram of those on the Viterbi path.

    The histogram allows for the last stay of each sequence, which is censored, by the Kaplan-Meier
    estimator. A model without explicit durations has geometric stays, so the plot also shows
    whether it needs them. An absorbing state is omitted.

    Args:
        model: An `HMM` in steps, or a fit or selection result that holds one.
        x: The observations. By default, those of the fit.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the model is in continuous time, or no stay ends.
    """
    data, model, ax = select_data(model, x), get_model(model, HMM), prepare_axes(ax)
    if model.transition_model.has_rates:
        raise ValueError("the stays of a model in continuous time cannot be decoded from its steps")
    path = data.align_steps(model.viterbi(data).indices, "the path").values
    ages = compute_ages(path, data)
    is_inside = ~np.roll(data.first_step_mask, -1)
    is_ended = is_inside & (np.roll(ages, -1) == 0)
    if not is_ended.any():
        raise ValueError("no decoded stay ends, so there are no durations to plot")
    max_length = int(1.15 * np.quantile(ages[is_ended], 0.995)) + 3
    width = -(-max_length // min(int(2 * np.sqrt(is_ended.sum())) + 4, _MAX_BIN_COUNT))
    size, colors = -(-max_length // width) * width, get_state_colors(model.n_states)
    fitted = _compute_fitted_masses(model, size)
    for state in np.flatnonzero(model.expected_stays() < np.inf):
        is_own = path == state
        masses = _estimate_masses(ages[is_inside & is_own], ages[is_ended & is_own], size)
        edges, heights = np.arange(0, size + 1, width) + 0.5, masses.reshape(-1, width).mean(axis=1)
        ax.stairs(heights, edges, fill=True, color=colors[state], alpha=0.3)
        ax.plot(
            np.arange(1, size + 1),
            fitted[:, state],
            ".-" if width == 1 else "-",
            color=colors[state],
            label=format_label(model.states[state]),
        )
    ax.plot([], [], color=TEXT_COLOR, label="fitted")
    ax.fill_between([], [], color=TEXT_COLOR, alpha=0.3, lw=0, label="decoded")
    ax.set(xlabel="stay, in steps", ylabel="probability", xlim=(0, size + 1), ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _compute_fitted_masses(model: HMM, size: int) -> Floats:
    """Shape (size, N): the probabilities of stays of 1 to `size` steps."""
    if model.durations is None:
        exits = 1 / model.expected_stays()
        return np.asarray(exits * (1 - exits) ** np.arange(size)[:, None])
    draws = np.arange(min(get_support_size(model.durations) or size, size))
    return np.pad(np.exp(model.durations.log_density(draws)), [(0, size - len(draws)), (0, 0)])


def _estimate_masses(risk_ages: Integers, end_ages: Integers, size: int) -> Floats:
    """The Kaplan-Meier masses, from the ages of steps that have a successor and that end a stay."""
    risks, ends = (np.bincount(ages, minlength=size)[:size] for ages in (risk_ages, end_ages))
    return np.asarray(-np.diff(np.cumprod(1 - ends / risks.clip(1)), prepend=1.0))
