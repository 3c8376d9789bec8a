"""Quantities of a model as functions of a covariate, with confidence bands."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ..core.arrays import Floats
from ..core.domains import Domain
from ..core.validation import compute_critical_value
from ..models.hmm import HMM
from .covariate_grid import CovariateGrid
from .inputs import HMMOrFit, get_fit, get_model
from .style import TEXT_COLOR, FigureSize, format_label

_CHARACTERS_PER_INCH = 13  # At a font size of 9.
_MAX_CONSTANT_COUNT = 12
_MAX_LEVEL_LABEL_COUNT = 30


class Curves(NamedTuple):
    """Estimates and their bounds, and a description of the bounds.

    Attributes:
        values: Shape (3, R, ...): the estimates, and lower and upper bounds that may be NaN.
        note: Empty for a model without a fit.
    """

    values: Floats
    note: str


def compute_curves(
    result: HMMOrFit, function: Callable[[HMM], Floats], domain: Domain, level: float
) -> Curves:
    """Evaluate `function`, with intervals in `domain` if `result` has a fit."""
    compute_critical_value(level)  # An invalid level is an error, unlike a singular information.
    estimate = function(get_model(result, HMM))
    values = np.stack([estimate, *np.full((2, *estimate.shape), np.nan)])
    if (fit := get_fit(result)) is None:
        return Curves(values, "")
    try:
        interval = fit.compute_interval(function, level, domain)
    except ValueError:
        return Curves(values, "no intervals, because the fit has no standard errors")
    values[1:] = interval.lower, interval.upper
    exception = ", except where an estimate is on a boundary" * bool(interval.on_boundary.any())
    return Curves(values, f"{100 * level:g}% pointwise intervals{exception}")


def draw_curve(
    ax: Axes, grid: CovariateGrid, values: Floats, color: Floats, label: str, offset: float = 0.0
) -> None:
    """Draw `values` of shape (3, R) as a line in a band, or for levels as points with bars."""
    (estimate, lower, upper), positions = values, grid.positions + offset
    if grid.levels:
        ax.vlines(positions, lower, upper, color=TEXT_COLOR, linewidth=1.2, zorder=3)
        ax.plot(positions, estimate, "o", color=color, mec=TEXT_COLOR, label=label, zorder=4)
    else:
        ax.fill_between(positions, lower, upper, color=color, alpha=0.2, linewidth=0, zorder=2)
        ax.plot(positions, estimate, color=color, linewidth=1.8, label=label, zorder=4)


def label_covariate_axis(ax: Axes, grid: CovariateGrid) -> None:
    """Set the limits, ticks and label of the horizontal axis."""
    ax.set_xlabel(grid.label)
    if not grid.levels:
        ax.margins(x=0.01)
        ax.locator_params(axis="x", nbins=int(get_axes_size(ax)[0] * 1.2 + 2.2))
        return
    stride = -(-len(grid.levels) // _MAX_LEVEL_LABEL_COUNT)
    labels = [format_label(level, 14) for level in grid.levels[::stride]]
    length = (max(map(len, labels)) + 1) * len(labels)
    is_crowded = length > get_axes_size(ax)[0] * _CHARACTERS_PER_INCH
    ax.set_xticks(grid.positions[::stride], labels, rotation=90 * is_crowded)
    ax.set_xlim(-0.5, len(grid.levels) - 0.5)


def draw_notes(ax: Axes, grid: CovariateGrid, curves: Curves) -> None:
    """State the constant covariates and the kind of interval, as the title."""
    constants = grid.constants[:_MAX_CONSTANT_COUNT]
    if hidden_count := len(grid.constants) - len(constants):
        constants.append(f"and {hidden_count} more")
    unbroken = ", ".join(text.replace(" ", "\0") for text in constants)
    width = int(get_axes_size(ax)[0] * _CHARACTERS_PER_INCH)
    lines = [
        line.replace("\0", " ")
        for text in (curves.note, unbroken and f"estimates at {unbroken}")
        for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    ]
    ax.set_title("\n".join(lines), loc="left", fontsize=9, y=1)


def get_axes_size(ax: Axes) -> FigureSize:
    """The width and height of `ax` in inches, before any automatic layout."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi
