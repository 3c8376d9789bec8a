"""The outcomes of an absorbing chain."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..models.observable import ObservableChain
from ..models.outcomes import compute_absorption
from .inputs import ModelOrFit, get_model
from .style import format_label, get_state_colors, prepare_axes

_MIN_LABELLED_PROBABILITY = 0.06


def absorption(model: ModelOrFit, *, ax: Axes | None = None) -> Axes:
    """Plot each outcome's probability and the mean time to absorption, from each transient state.

    An outcome is a closed class, such as a purchase or a default. The first row is for the chain's
    start, and the others are sorted by the probability of the rarest outcome.

    Args:
        model: A `MarkovChain` or `ContinuousChain`, or a fit that holds one.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the chain has no transient state, or has more than 64 states.
    """
    chain = get_model(model, ObservableChain)
    colors = get_state_colors(chain.n_states)
    if (result := compute_absorption(chain)) is None:
        raise ValueError("the chain has no transient state: fit it with absorbing states")
    sources, outcomes, probabilities, times = result
    ax, columns = prepare_axes(ax, (7, 1.6 + 0.32 * len(sources))), probabilities[0].argsort()
    mean_times = np.nan_to_num(probabilities * times).sum(axis=1)
    rows = np.append(0, 1 + np.lexsort([-mean_times[1:], probabilities[1:, columns[0]].round(9)]))
    positions, classes = np.append(-0.4, np.arange(1, len(rows))), chain.closed_classes()
    left = np.zeros(len(rows))
    for column in columns:
        widths, color = (
            probabilities[rows, column],
            colors[chain.get_state_index(classes[column][0])],
        )
        ax.barh(positions, widths, 0.75, left, color=color, label=format_label(outcomes[column]))
        for y, start, width in zip(positions, left, widths, strict=True):
            if width >= _MIN_LABELLED_PROBABILITY or column == columns[0]:
                text_color = (
                    "white" if color[:3] @ [0.3, 0.6, 0.1] < 0.5 and width > 0.09 else "black"
                )
                ax.text(start + 0.008, y, f"{width:.1%}", va="center", fontsize=8, color=text_color)
        left = left + widths
    ax.set_yticks(positions, [format_label(sources[row]) for row in rows])
    ax.set(
        xlim=(0, 1), ylim=(len(rows) - 0.4, -1), xlabel="probability of the outcome", ylabel="from"
    )
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    right = ax.secondary_yaxis("right")
    right.set_ticks(positions, [f"{time:,.3g}" for time in mean_times[rows]])
    right.set_ylabel("mean time to an outcome")
    right.tick_params(length=0)
    ax.legend(ncols=4, frameon=False, fontsize=9, loc="lower left", bbox_to_anchor=(0, 0.98))
    return ax
