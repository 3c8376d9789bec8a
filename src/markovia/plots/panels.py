"""Many sequences at once: the sequence index plot, and the share of each state by wave."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from ..core.arrays import Array, Integers, compute_group_ranks
from ..data.sequences import Observations, Sequences, as_sequences
from ..models.base import Model
from ..models.columns import get_sequence_keys
from ..models.hmm import HMM
from .inputs import ModelOrFit, decode_steps, get_model, read_times
from .style import (
    GRAY,
    TEXT_COLOR,
    add_state_legend,
    format_label,
    format_tick_labels,
    get_state_colors,
    prepare_axes,
)

_MAX_ROW_COUNT = _MAX_COLUMN_COUNT = 1000  # About the size of a figure in pixels.
_MAX_NAMED_ROW_COUNT, _MAX_BAR_COUNT = 30, 60
_MAX_SORT_DEPTH = 50
_LENGTH_QUANTILE = 0.99  # Otherwise, a few long sequences would compress all the others.


class _Waves(NamedTuple):
    """Each step's wave index, or -1 beyond the last; each wave's label; the label of the axis."""

    indices: Integers
    labels: Array
    name: str


def _find_waves(data: Sequences) -> _Waves:
    """Use the times if the sequences share them, and otherwise count steps from each start."""
    if times := read_times(data):
        labels, indices = np.unique(times.values, return_inverse=True)
        if len(labels) <= 2 * data.lengths.max() and len(data) * len(labels) <= 4 * len(indices):
            return _Waves(indices, labels, times.name)
    count = int(np.quantile(data.lengths, _LENGTH_QUANTILE, method="higher"))
    ranks, name = compute_group_ranks(data.lengths), "step"
    if count < data.lengths.max():
        name += f" (the first {count:,} of up to {data.lengths.max():,})"
    return _Waves(np.where(ranks < count, ranks, -1), np.arange(1, count + 1), name)


def _label_waves(ax: Axes, waves: _Waves) -> None:
    count, labels = len(waves.labels), waves.labels
    is_integer = labels.dtype.kind in "iu"
    locator = MaxNLocator(10 if is_integer else 5, integer=True)
    step = max(int(np.diff(locator.tick_values(0, count))[0]), 1)
    first = step - 1 if is_integer and labels[0] == 1 else 0  # So that the labels are round.
    ticks = np.arange(first, count, step)
    if labels.dtype.kind == "f":
        ax.set_xticks(ticks, [f"{each:g}" for each in labels[ticks]])
    else:
        ax.set_xticks(ticks, format_tick_labels(labels[ticks]))
    ax.set(xlim=(-0.5, count - 0.5), xlabel=waves.name)


def sequences(model: ModelOrFit, x: Observations, *, ax: Axes | None = None) -> Axes:
    """Draw a sequence index plot: a row for each sequence, with each step in its state's color.

    Hidden states are decoded by Viterbi. Over 30 sequences are sorted by their most frequent state
    and then by their paths, and 1,000 evenly spaced rows represent more. A missing state is gray.
    The columns are the times of the order column if the sequences share them, and otherwise steps.

    Args:
        model: An `HMM` or a chain, or a fit or selection result that holds one.
        x: The observations, as `Sequences` or a data frame.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    (chain, data, path), ax = decode_steps(model, x), prepare_axes(ax, (7, 4.8))
    waves, colors = _find_waves(data), get_state_colors(chain.n_states)
    stride = -(-len(waves.labels) // _MAX_COLUMN_COUNT)
    is_drawn = (waves.indices >= 0) & (waves.indices % stride == 0)
    owners = np.arange(len(data)).repeat(data.lengths)
    grid = np.full((len(data), -(-len(waves.labels) // stride)), -2, np.int8)
    grid[owners[is_drawn], waves.indices[is_drawn] // stride] = path[is_drawn]
    if len(data) <= _MAX_NAMED_ROW_COUNT:
        keys = get_sequence_keys(data)
        ax.set_yticks(np.arange(len(data)) + 0.5, list(map(format_label, keys)), fontsize=8)
    else:
        counts = np.array([(grid == state).sum(axis=1) for state in range(chain.n_states)])
        order = np.lexsort([*grid.T[:_MAX_SORT_DEPTH][::-1], counts.argmax(axis=0)])
        grid = grid[
            order[np.linspace(0, len(data) - 1, min(len(data), _MAX_ROW_COUNT)).astype(int)]
        ]
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    image = np.vstack([colors, to_rgba("white"), to_rgba(GRAY)])[grid]
    extent = -0.5, grid.shape[1] * stride - 0.5, len(data), 0
    ax.imshow(image, aspect="auto", interpolation="nearest", extent=extent)
    name = format_label(data.schema.sequence or "sequence")
    ax.set_ylabel(name + ", sorted by state" * (len(data) > _MAX_NAMED_ROW_COUNT))
    _label_waves(ax, waves)
    add_state_legend(ax, chain.states)
    return ax


def shares(model: ModelOrFit, x: Observations, *, ax: Axes | None = None) -> Axes:
    """Plot the share of each state at each wave, among the sequences that are observed there.

    The shares of hidden states are mean posterior probabilities. If sequences are absent from some
    waves, a line shows the fraction that is present. Waves are as for `sequences`.

    Args:
        model: An `HMM` or a chain, or a fit or selection result that holds one.
        x: The observations, as `Sequences` or a data frame.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    chain, ax = get_model(model, Model), prepare_axes(ax, (7, 3.8))
    data = as_sequences(chain.read_sequences(x))
    waves, colors = _find_waves(data), get_state_colors(chain.n_states)
    weights: Iterable[Array]
    if isinstance(chain, HMM):
        weights = data.align_steps(chain.smooth(data), "the posteriors").values.T
    else:
        path = decode_steps(chain, data).path
        weights = (path == state for state in range(chain.n_states))
    stride = -(-len(waves.labels) // _MAX_COLUMN_COUNT)
    sizes = np.bincount(np.arange(len(waves.labels)) // stride)
    bins = waves.indices // stride + 1
    totals = np.array([np.bincount(bins, each, len(sizes) + 1)[1:] for each in weights])
    counts, edges = totals.sum(axis=0), np.append(0, np.cumsum(sizes)) - 0.5
    tops = np.cumsum(np.vstack([0 * counts, totals]) / counts.clip(1e-300), axis=0)
    for bottom, top, color in zip(tops[:-1], tops[1:], colors, strict=True):
        if len(counts) <= _MAX_BAR_COUNT:
            ax.bar(edges[:-1] + 0.5, top - bottom, 0.88, bottom, color=color)
        else:
            ax.stairs(top, edges, baseline=bottom, fill=True, color=color)
    if (fractions := counts / sizes / len(data)).min() < 0.99:
        ax.plot(edges[:-1] + sizes / 2, fractions, color=TEXT_COLOR, linewidth=1.3)
        ax.set_title(
            f"line: the fraction observed, of {len(data):,} sequences", loc="left", fontsize=9
        )
    ax.set(ylim=(0, 1), ylabel="share of the sequences")
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    _label_waves(ax, waves)
    add_state_legend(ax, chain.states)
    return ax
