"""Goodness-of-fit plots of the emission distributions."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes

from ..core.arrays import Floats, Integers
from ..data.sequences import Observations
from ..models.hmm import HMM
from .inputs import HMMOrFit, encode_symbols, get_model, select_column, select_data
from .marginals import FittedMarginal
from .style import GRAY, TEXT_COLOR, format_label, get_state_colors, prepare_axes

_MAX_SYMBOL_COUNT = 30
_MAX_LEGEND_STATE_COUNT = 8


def emissions(
    model: HMMOrFit, x: Observations, *, column: Hashable = 0, ax: Axes | None = None
) -> Axes:
    """Plot each state's distribution, weighted by its occupancy, over a histogram of the data.

    A numeric column omits distant tails, and a categorical one shows its 30 most frequent symbols.
    A distribution that depends on covariates or lags is averaged over the steps of `x`, weighted by
    their posteriors. The title gives the mass at zero of a density that has one.

    Args:
        model: An `HMM`, or a fit or selection result that holds one.
        x: The observations, of shape (T,) or (T, D): one sequence, `Sequences` or a data frame.
        column: The name or index of the column to plot.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `column` does not exist, or is numeric and all its values are missing.
    """
    model = get_model(model, HMM)
    data, emission, ax = select_data(model, x), model.emission, prepare_axes(ax)
    colors = get_state_colors(model.n_states)
    posteriors = data.align_steps(model.smooth(data), "the posteriors").values
    index, values, axis_label = select_column(data, column)
    if symbols := emission.vocabularies[index]:
        step_codes = encode_symbols(data, values, symbols)
        counts = np.bincount(step_codes, minlength=len(symbols) + 1)[:-1]
        codes = np.sort(np.argsort(-counts)[:_MAX_SYMBOL_COUNT])
        marginal = FittedMarginal(emission, data, posteriors, index, step_codes < len(symbols))
        curves = marginal.compute_probabilities([symbols[code] for code in codes])
        grid, is_discrete, line_format = np.arange(len(codes), dtype=float), True, "o"
        ax.bar(grid, counts[codes] / (counts.sum() or 1), color=GRAY, alpha=0.6, label="data")
        labels = [format_label(symbols[code], 12) for code in codes]
        ax.set_xticks(grid, labels, rotation=90 * (len(codes) > 10))
    else:
        values = values.astype(np.float64)
        is_observed = ~np.isnan(values)
        values, states = values[is_observed], posteriors.argmax(axis=1)[is_observed]
        if not len(values):
            raise ValueError(f"every value of {data.format_column(index)} is missing")
        marginal = FittedMarginal(emission, data, posteriors, index, is_observed)
        bins, edges, is_discrete = _compute_bins(values, states, emission.circular_mask[index])
        cdf, is_drawn = marginal.compute_cdf(edges), np.ones(len(values), bool)
        if (values != np.round(values)).any() and (masses := marginal.compute_zero_masses()).any():
            cdf, is_drawn = cdf - np.outer(edges >= 0, masses), values != 0
            fractions = f"{1 - is_drawn.mean():.2%} of the data, {masses.sum():.2%} fitted"
            ax.set_title(f"zeros are not drawn: {fractions}", loc="left", fontsize=9)
        heights = np.histogram(values[is_drawn], bins)[0] / len(values) / np.diff(bins)
        ax.stairs(heights, bins, fill=True, color=GRAY, alpha=0.6, label="data")
        grid, line_format = (edges[1:] + edges[:-1]) / 2, ".-" if is_discrete else "-"
        curves = np.diff(cdf, axis=0) / np.diff(edges)[:, None]
        ax.set_ylim(0, min(max(heights.max(), curves.sum(axis=1).max()) * 1.08, heights.max() * 2))

    for state, curve, color in zip(model.states, curves.T, colors, strict=True):
        (line,) = ax.plot(grid, curve, line_format, color=color)
        if model.n_states <= _MAX_LEGEND_STATE_COUNT:
            line.set_label(format_label(state))
        else:
            peak = grid[curve.argmax()], min(curve.max(), ax.get_ylim()[1])
            text = format_label(state, 8)
            ax.annotate(text, peak, (0, 2), textcoords="offset points", ha="center", fontsize=7)
    total, line_format = curves.sum(axis=1), "_" if symbols else "--"
    ax.plot(grid, total, line_format, color=TEXT_COLOR, lw=1, markersize=14, label="all states")
    ax.set(xlabel=axis_label, ylabel="relative frequency" if is_discrete else "density")
    ax.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _compute_plot_range(values: Floats, states: Integers) -> tuple[float, float]:
    """Return the range of `values`, without tails that would compress each state to a few bins."""
    low, high = np.quantile(values, [0.001, 0.999] if len(values) > 1000 else [0, 1])
    counts = np.bincount(states)
    frequent_states = np.flatnonzero(counts >= counts.max() / 50)
    deciles = np.array([np.quantile(values[states == i], [0.1, 0.9]) for i in frequent_states])
    margin = 2 * np.diff(deciles).max() or np.inf
    return max(low, deciles.min() - margin), min(high, deciles.max() + margin)


def _compute_bins(values: Floats, states: Integers, is_angle: bool) -> tuple[Floats, Floats, bool]:
    """Return the histogram's edges, finer edges for curves, and whether each bin is one integer."""
    low, high = _compute_plot_range(values, states)
    low, high = (-np.pi, np.pi) if is_angle and low == high else (low, high)
    padding = 0 if is_angle else (high - low) / 20 or 1.0  # Angles would wrap around at pi.
    bin_count = np.clip(np.sqrt(len(values)) * 1.5, 10, 60)
    if (values != np.round(values)).any():
        bins = np.linspace(low, high + padding * 1e-6, int(bin_count))
        return bins, np.linspace(low - padding, high + padding, 200), False
    is_discrete = high - low <= 60
    width = 1 if is_discrete else int((high - low) / bin_count) + 1  # A whole number of integers.
    bins, spacing = np.arange(np.floor(low) - 0.5, high + width, width), max(width // 5, 1)
    edges = np.arange(bins[0] - int(padding), bins[-1] + padding + spacing, spacing)
    return bins, edges, is_discrete
