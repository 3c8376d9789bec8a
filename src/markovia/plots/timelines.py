"""The time series plot, colored by state."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats, Integers
from ..data.sequences import Observations, Sequences, as_sequences
from ..models.hmm import HMM
from .inputs import HMMOrFit, Symbols, encode_symbols, get_model, read_times, select_column
from .style import (
    GRAY,
    TEXT_COLOR,
    blend_with_white,
    format_label,
    format_tick_labels,
    format_time_axis,
    get_state_colors,
    prepare_axes,
)

_MAX_BIN_COUNT = 1500  # About the width of a figure in pixels.
_SYMBOL_LINE_FORMATS = "-", "--", ":", "-.", "-", "--"


def series(
    model: HMMOrFit,
    x: Observations,
    *,
    times: ArrayLike | None = None,
    column: Hashable = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot a column colored by its Viterbi path, above a heatmap of the posteriors.

    Several sequences are concatenated. Above 1,500 steps, the plot shows the range of each state's
    values in each of 1,500 bins. Above 500 steps, a categorical column is shown as the local
    frequencies of its six most frequent symbols.

    Args:
        model: An `HMM`, or a fit or selection result that holds one.
        x: The observations, of shape (T,) or (T, D): one sequence, `Sequences` or a data frame.
        times: The time of each step, of shape (T,), or the name of a column if `x` is a data
            frame. By default, its order column or time index, or else the step index.
        column: The name or index of the column to plot.
        ax: The axes to split into the two panels. By default, those of a new figure.

    Returns:
        The axes of the upper panel.

    Raises:
        ValueError: If `column` does not exist, or `times` does not have length T.
    """
    model = get_model(model, HMM)
    data, state_count = as_sequences(model.read_sequences(x)), model.n_states
    colors, ax = get_state_colors(state_count), prepare_axes(ax, (9, 4 + state_count / 8))
    index, values, axis_label = select_column(data, column)
    path = data.align_steps(model.viterbi(data).indices, "the path").values
    posteriors = data.align_steps(model.smooth(data), "the posteriors").values
    positions = timestamps = np.arange(len(path))
    if step_times := read_times(data, times):
        timestamps = step_times.values
        # If sequences overlap in time, the axis counts steps and only its labels show times.
        positions = timestamps if (timestamps[1:] >= timestamps[:-1]).all() else positions
    bin_starts = np.unique(np.linspace(0, len(path), _MAX_BIN_COUNT, endpoint=False).astype(int))
    bin_sizes = np.diff(bin_starts, append=len(path))
    bin_centers = bin_starts + bin_sizes // 2

    if symbols := model.emission.vocabularies[index]:
        codes = encode_symbols(data, values, symbols)
        values = np.where(codes < len(symbols), codes, np.nan)
    if symbols and len(path) > _MAX_BIN_COUNT / 3:
        _draw_symbol_frequencies(ax, positions, symbols, codes)
        _draw_background(ax, positions[bin_starts], colors[path[bin_centers]])
        ax.set_ylabel(f"frequency of {'each symbol' if axis_label == 'value' else axis_label}")
    else:
        if len(path) <= _MAX_BIN_COUNT:
            _draw_points(ax, positions, values.astype(float), colors[path], data.offsets[1:])
        else:
            _draw_ranges(ax, positions[bin_starts], values.astype(float), path, colors, bin_sizes)
        ax.set_ylabel(axis_label)
        if symbols and len(symbols) <= 30:
            ax.set_yticks(range(len(symbols)), list(map(format_label, symbols)))

    lower_ax = _add_posterior_axes(ax, min(0.1 + 0.025 * state_count, 0.55))
    bin_posteriors = (np.add.reduceat(posteriors, bin_starts) / bin_sizes[:, None]).clip(0, 1)
    image = blend_with_white(colors[:, None], bin_posteriors.T[:, :, None])
    rows, names = np.arange(state_count), list(map(format_label, model.states))
    lower_ax.pcolormesh(positions[bin_centers], rows, image, shading="nearest", rasterized=True)
    lower_ax.set_yticks(rows, names, fontsize=9 if state_count <= 12 else 7)
    lower_ax.set(ylim=(state_count - 0.5, -0.5), ylabel="P(state)")
    lower_ax.set_xlabel(step_times.name if step_times else "step")
    if not step_times:
        lower_ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    elif positions is timestamps:
        format_time_axis(lower_ax, timestamps)
    else:
        ticks = np.unique(np.linspace(0, len(path) - 1, 7).round().astype(int))
        # With under two ticks for each sequence, their times would seem out of order.
        ticks = data.offsets if 4 <= len(data) <= 12 else ticks
        lower_ax.set_xticks(ticks, format_tick_labels(timestamps[ticks]), fontsize=8)
    _mark_sequences(ax, lower_ax, positions[data.offsets], data)
    return ax


def _mark_sequences(ax: Axes, lower_ax: Axes, start_positions: Array, data: Sequences) -> None:
    """Draw the boundaries between sequences, and the keys of those that are long enough."""
    for position in start_positions[1:] if len(data) <= 50 else ():
        for panel in ax, lower_ax:
            panel.axvline(position, color=TEXT_COLOR, linewidth=0.6, linestyle=":")
    if data.keys is not None and len(data) > 1:
        for index in np.flatnonzero(data.lengths > len(data.values) / 12):
            text, point = format_label(data.keys[index], 12), (start_positions[index], 1)
            ax.annotate(text, point, (3, -9), ax.get_xaxis_transform(), "offset points", fontsize=8)


def _draw_points(
    ax: Axes, positions: Array, values: Floats, colors: Floats, breaks: Integers
) -> None:
    """Draw a point for each step, on a line that is interrupted before each of `breaks`."""
    line = np.insert(positions, breaks, positions[breaks]), np.insert(values, breaks, np.nan)
    ax.plot(*line, color=GRAY, linewidth=0.8)
    ax.scatter(positions, values, np.clip(2500 / len(values), 5, 30), colors, lw=0, zorder=3)


def _draw_ranges(
    ax: Axes, positions: Array, values: Floats, path: Integers, colors: Floats, bin_sizes: Integers
) -> None:
    """Draw a line from the minimum to the maximum of each state's values in each bin."""
    groups = np.repeat(np.arange(len(bin_sizes)), bin_sizes) * len(colors) + path
    low, high = np.full((2, len(bin_sizes) * len(colors)), np.nan)
    np.fmin.at(low, groups, values)
    np.fmax.at(high, groups, values)
    order = np.flatnonzero(~np.isnan(low))
    order = order[np.argsort((low - high)[order])]  # Shorter ranges are drawn on top.
    bins, states = np.divmod(order, len(colors))
    lines = ax.vlines(positions[bins], low[order], high[order], lw=1, capstyle="projecting")
    lines.set(color=colors[states].tolist(), rasterized=True)


def _draw_symbol_frequencies(ax: Axes, positions: Array, symbols: Symbols, codes: Integers) -> None:
    windows = np.array_split(codes, min(len(codes) // 25, 60))
    counts = np.array([np.bincount(window, minlength=len(symbols) + 1)[:-1] for window in windows])
    centers = positions[np.cumsum(list(map(len, windows))) - len(windows[0]) // 2 - 1]
    totals = counts.sum(axis=1, keepdims=True)
    frequencies = counts / np.where(totals, totals, np.nan)
    frequent_codes = np.sort(np.argsort(-counts.sum(axis=0))[: len(_SYMBOL_LINE_FORMATS)])
    for i, code in enumerate(frequent_codes):
        label, color = format_label(symbols[code]), TEXT_COLOR if i < 4 else "#999999"
        ax.plot(centers, frequencies[:, code], _SYMBOL_LINE_FORMATS[i], c=color, lw=1, label=label)
    ax.legend(ncols=6, frameon=False, loc="lower right", bbox_to_anchor=(1, 0.98))


def _draw_background(ax: Axes, positions: Array, colors: Floats) -> None:
    """Shade the full height of `ax` at each position, without changing its y limits."""
    ax.set_ylim(ax.get_ylim())
    image = np.stack([blend_with_white(colors, 0.25)] * 2)
    transform = ax.get_xaxis_transform()
    mesh = ax.pcolormesh(positions, [0.25, 0.75], image, shading="nearest", transform=transform)
    mesh.set(zorder=0, rasterized=True)


def _add_posterior_axes(ax: Axes, height_fraction: float) -> Axes:
    """Split the area of `ax` vertically, and return the new lower axes."""
    ax.tick_params(labelbottom=False)
    if (spec := ax.get_subplotspec()) is None:
        return ax.inset_axes((0, -height_fraction - 0.05, 1, height_fraction), sharex=ax)
    rows = spec.subgridspec(2, 1, height_ratios=[1 - height_fraction, height_fraction], hspace=0.03)
    ax.set_subplotspec(rows[0])
    return ax.figure.add_subplot(rows[1], sharex=ax)
