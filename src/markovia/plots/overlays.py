"""Other variables colored by the decoded states: a second series, a test's scores, and tracks."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from ..core.arrays import Array, Floats, Integers
from ..data.frames import as_names, is_series
from ..data.sequences import Observations, Sequences, as_sequences
from ..data.tracks import read_positions
from ..training.backtest import WalkForward
from .inputs import ModelOrFit, StepTimes, decode_steps, read_column, read_times
from .style import (
    GRAY,
    TEXT_COLOR,
    add_state_legend,
    format_label,
    format_time_axis,
    get_state_colors,
    prepare_axes,
)

_MAX_VECTOR_SIZE = 5000  # More points are rasterized.
_MAX_SHADED_RUN_COUNT = 500
_MAX_LABELLED_TRACK_COUNT = 20


def regimes(model: ModelOrFit, x: Observations, y: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a second series, such as a price, colored by the regimes of the observations.

    The line into a point has the color of that point's state, as a return leads to a price.

    Args:
        model: An `HMM` or a chain, or a fit or selection result that holds one.
        x: The observations: one sequence, or several that do not overlap in time.
        y: The name of a column of `x`; values of shape (T,); or a pandas series on its own dates.
            A date then has the state of the first step at or after it. The line is gray at dates
            that the steps do not cover.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `y` is not numeric, or cannot be matched to the steps.
    """
    chain, data, path = decode_steps(model, x)
    ax, times = prepare_axes(ax, (9, 3.6)), read_times(data)
    if times is None or (np.diff(times.values) < np.zeros_like(np.diff(times.values[:2]))).any():
        times = StepTimes(np.arange(len(path)), "step")
    own_data = as_sequences(y) if is_series(y) else None
    if own_data is not None and times.name != "step" and (own_times := read_times(own_data)):
        values, name = own_data.values, format_label(y.name or "", 60)
        path, times = _match_states(path, times.values, own_times.values), own_times
        is_linked = np.ones(len(values) - 1, bool)
    else:
        (values, name), is_linked = read_column(data, y, "y"), ~data.first_step_mask[1:]
    if values.dtype.kind not in "biuf" or values.ndim > 1:
        raise ValueError(
            f"y must be one column of numbers, not {values.dtype} of shape {values.shape}"
        )
    points = _convert_points(ax, times.values, values)
    colors = _draw_runs(ax, points, np.where(is_linked, path[1:], -2), chain.n_states, 1.3)
    bounds = _find_run_bounds(path[1:])
    if len(bounds) <= _MAX_SHADED_RUN_COUNT:
        edges, states = points[bounds, 0], path[bounds[:-1] + 1]
        shades = np.column_stack([colors[states, :3], 0.13 * (states >= 0)])
        spans = np.column_stack([edges[:-1], np.diff(edges)])
        limits = ax.get_ylim()
        ax.broken_barh(
            spans.tolist(), (0, 1), fc=shades, transform=ax.get_xaxis_transform(), zorder=0
        )
        ax.set_ylim(limits)
    ax.set(xlabel=times.name, ylabel=name)
    add_state_legend(ax, chain.states)
    return ax


def backtest(result: WalkForward, *, ax: Axes | None = None) -> Axes:
    """Plot a walk-forward test: the cumulative gain in log score over a model of one state.

    Each step has the color of the state that was most probable at that time. A tick marks each fit.

    Args:
        result: The result of `walk_forward`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax, model = prepare_axes(ax, (9, 3.6)), result.models[0]
    times = read_times(result.data) or StepTimes(np.arange(result.data.shape[0]), "step")
    gains = np.append(0, np.cumsum(result.log_scores - result.baseline_log_scores))
    points = _convert_points(ax, times.values[result.starts[0] - 1 :], gains)
    _draw_runs(ax, points, result.probabilities.argmax(axis=1), model.n_states, 1.6)
    ax.axhline(0, color=GRAY, linewidth=0.8, zorder=0)
    fit_positions = points[result.starts - result.starts[0], 0]
    ax.plot(fit_positions, 0 * fit_positions, "|", color=TEXT_COLOR)
    ax.set(xlabel=times.name, ylabel="log score gained over one state")
    add_state_legend(ax, model.states, "state at the time")
    return ax


def _convert_points(ax: Axes, times: Array, values: Array) -> Floats:
    """Set the unit and the limits of `ax`, and return the points in its coordinates."""
    (line,) = ax.plot(times, values, linestyle="none")
    ax.margins(x=0.005)
    format_time_axis(ax, times)
    return np.asarray(line.get_xydata())


def _match_states(path: Integers, times: Array, queries: Array) -> Integers:
    """The state of the first step at or after each query. A step covers the time since the last."""
    if (times.dtype.kind == "M") != (queries.dtype.kind == "M"):
        raise ValueError(f"the times of x are {times.dtype}, but those of y are {queries.dtype}")
    steps, start = times.searchsorted(queries), times[0] - (times[:2][-1] - times[0])
    states = np.where(queries > start, np.append(path, -1)[steps], -1)
    if states.max() < 0:
        raise ValueError(f"x is from {times[0]} to {times[-1]}, but y has no date in that range")
    return states


def _find_run_bounds(states: Integers) -> Integers:
    return np.append(np.flatnonzero(np.diff(states, prepend=-3)), len(states))


def _draw_runs(
    ax: Axes, points: Floats, states: Integers, state_count: int, width: float
) -> Floats:
    """Join consecutive points in the colors of `states`: gray for -1, and not at all for -2.

    Returns:
        The colors of the states, and then gray.
    """
    colors, bounds = (
        np.vstack([get_state_colors(state_count), to_rgba(GRAY)]),
        _find_run_bounds(states),
    )
    runs = np.flatnonzero(states[bounds[:-1]] >= -1)
    lines = [points[bounds[run] : bounds[run + 1] + 1] for run in runs.tolist()]
    collection = LineCollection(
        lines, colors=colors[states[bounds[runs]]], linewidths=width, capstyle="round"
    )
    collection.set_rasterized(len(points) > _MAX_VECTOR_SIZE)
    ax.add_collection(collection)
    return colors


def tracks(
    model: ModelOrFit,
    x: Observations,
    coordinates: Sequence[Hashable],
    *,
    degrees: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each sequence's track on a map, with each step in the color of its state.

    A circle marks the start of a track, and its key the end.
    Both axes have the same scale, and north is up.

    Args:
        model: An `HMM` or a chain, or a fit or selection result that holds one.
        x: A data frame, or `Sequences` that were read from one.
        coordinates: The names of two columns, as for `measure_tracks`.
        degrees: As for `measure_tracks`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If a column does not exist, or as for `measure_tracks`.
    """
    (chain, data, path), ax = decode_steps(model, x), prepare_axes(ax, (6.5, 5.5))
    columns = [read_column(data, name, "coordinates")[0] for name in as_names(coordinates)]
    points, names, degrees = read_positions(
        data.with_values(np.column_stack(columns), as_names(coordinates)), degrees
    )
    if degrees:  # A track may cross the 180th meridian.
        is_known = ~np.isnan(points[:, 0])
        center = np.degrees(np.angle(np.exp(1j * np.radians(points[is_known, 0])).sum()))
        points[:, 0] = (points[:, 0] - center + 180) % 360 + center - 180
    colors = _draw_runs(
        ax, points, np.where(data.first_step_mask[1:], -2, path[:-1]), chain.n_states, 1.0
    )
    size = np.clip(6000 / len(path), 1, 12)
    ax.scatter(
        points[:, 0],
        points[:, 1],
        size,
        colors[path],
        lw=0,
        zorder=3,
        rasterized=len(path) > _MAX_VECTOR_SIZE,
    )
    if len(data) <= _MAX_LABELLED_TRACK_COUNT:
        _mark_tracks(ax, data, points)
    stretch = 1 / max(np.cos(np.radians(np.nanmean(points[:, 1]))), 0.05) if degrees else 1
    ax.set_aspect(stretch, "datalim")
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=True):
        axis.set(
            label_text=format_label(name, 60),
            major_locator=MaxNLocator(5),
            major_formatter=StrMethodFormatter("{x:,.10g}"),
        )
    add_state_legend(ax, chain.states)
    return ax


def _mark_tracks(ax: Axes, data: Sequences, points: Floats) -> None:
    """Circle each start, and name each end: animals are often released at one site."""
    ax.scatter(
        points[data.offsets, 0],
        points[data.offsets, 1],
        45,
        "none",
        edgecolors=TEXT_COLOR,
        zorder=4,
    )
    for key, track in zip(
        () if data.keys is None else data.keys, data.with_values(points), strict=False
    ):
        for point in track[~np.isnan(track).any(axis=1)][-1:]:
            ax.annotate(
                format_label(key, 12), point, (7, 4), textcoords="offset points", fontsize=8
            )
