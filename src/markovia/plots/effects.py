"""Plots of transitions, occupancy and mean responses against a covariate."""

from collections.abc import Hashable, Mapping

import numpy as np
from matplotlib.axes import Axes

from ..core.arrays import Array, Floats
from ..core.domains import POSITIVE, PROBABILITY, REAL, Domain
from ..data.factors import Level
from ..data.sequences import Observations
from ..data.vocabulary import format_names
from ..emissions.regression.emission import Regression
from ..models.hmm import HMM
from .covariate_grid import CovariateGrid, build_covariate_grid
from .curves import (
    Curves,
    compute_curves,
    draw_curve,
    draw_notes,
    get_axes_size,
    label_covariate_axis,
)
from .inputs import (
    HMMOrFit,
    encode_symbols,
    get_model,
    list_regression_columns,
    select_column,
    select_data,
)
from .style import FigureSize, format_label, get_state_colors, prepare_axes

MAX_PANEL_STATE_COUNT = 8
_MAX_POINT_COUNT = 3000
_PANEL_GAP = 0.55, 0.36  # Inches for the tick labels at the left, and for the title above.
_LEVEL_WIDTH = 0.7  # The fraction of the distance between levels that the states share.
_LINK_DOMAINS = {"log mean": POSITIVE, "logit": PROBABILITY}


def transition_effects(
    model: HMMOrFit,
    covariate: str | None = None,
    *,
    x: Observations | None = None,
    at: Mapping[str, Level] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the probability of each possible transition against a covariate, over its range.

    The panels are arranged as the transition matrix, and each has its own vertical scale. A factor
    or an indicator gets points with error bars. All lags of a covariate have the same value.

    Args:
        model: A fit or selection result with a `transition_formula`; or its `HMM`, for no bands.
        covariate: The name of a covariate of the formula, or `name[k]` for a column of a matrix.
            It may be omitted if there is only one.
        x: The data, with its covariates. By default, that of the fit.
        at: Values for the other covariates, by name. By default, each has its mean in `x`, or its
            most frequent level. The title states them.
        level: The confidence level of the pointwise bands.
        ax: The axes to fill with the panels. By default, those of a new figure.

    Returns:
        The axes, whose `child_axes` are the panels in row order.

    Raises:
        ValueError: If the transitions do not depend on `covariate`, or there are over 8 states.
    """
    hmm, grid = get_model(model, HMM), _build_transition_grid(model, covariate, x, at)
    if (state_count := hmm.n_states) > MAX_PANEL_STATE_COUNT:
        limit = f"at most {MAX_PANEL_STATE_COUNT} states"
        raise ValueError(f"transition_effects can show {limit}, got {state_count:,}")
    curves = compute_curves(model, lambda m: m.compute_transitions(grid.rows), PROBABILITY, level)
    ax = prepare_axes(ax, get_panels_size(state_count))
    ax.set_axis_off()
    colors, is_possible = get_state_colors(state_count), hmm.table.matrix > 0
    names = [format_label(state, 24 if state_count == 2 else 10) for state in hmm.states]
    for i, j in np.argwhere(is_possible):
        panel, values = _add_panel(ax, i, j, state_count), curves.values[:, :, i, j]
        title = f"{names[i]} \N{RIGHTWARDS ARROW} {names[j]}"
        draw_curve(panel, grid, values, colors[j], title)
        panel.set_title(title, fontsize=9, pad=3, y=1)
        _set_probability_limits(panel, values, anchor=float(i == j))
        label_covariate_axis(panel, grid)
        is_leftmost, is_lowest = not is_possible[i, :j].any(), not is_possible[i + 1 :, j].any()
        panel.set(xlabel=grid.label * is_lowest, ylabel="probability" * is_leftmost)
        panel.tick_params(labelbottom=is_lowest)
        panel.set_in_layout(is_leftmost or is_lowest)  # Measuring a panel is slow.
    draw_notes(ax, grid, curves)
    return ax


def get_panels_size(state_count: int) -> FigureSize:
    """The figure size that `transition_effects` needs."""
    return 3.2 + 1.5 * state_count, 2.3 + 1.1 * state_count


def _add_panel(ax: Axes, row: int, column: int, count: int) -> Axes:
    """Add the axes of one cell of a `count` x `count` grid that covers `ax`."""
    gaps = np.minimum(np.divide(_PANEL_GAP, get_axes_size(ax)), 0.5 / count)
    width, height = (1 + gaps[0]) / count, 1 / count
    bounds = column * width, 1 - (row + 1) * height, width - gaps[0], height - gaps[1]
    panel = prepare_axes(ax.inset_axes(bounds))
    panel.tick_params(labelsize=8)
    panel.locator_params(axis="y", nbins=4)
    return panel


def _set_probability_limits(ax: Axes, values: Floats, anchor: float) -> None:
    """Show `values` and `anchor`, over a range of at least 0.001."""
    low = np.nanmin(values, initial=min(anchor, 0.999))
    high = np.nanmax(values, initial=max(anchor, 0.001))
    ax.set_ylim(low - (high - low) / 25, high + (high - low) / 25)
    ax.ticklabel_format(axis="y", useOffset=False)


def occupancy(
    model: HMMOrFit,
    covariate: str | None = None,
    *,
    x: Observations | None = None,
    at: Mapping[str, Level] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the long-run fraction of steps in each state, if a covariate stayed at each value.

    Args:
        model: A fit or selection result with a `transition_formula`; or its `HMM`, for no bands.
        covariate: The covariate to vary, as for `transition_effects`.
        x: The data, with its covariates. By default, that of the fit.
        at: Values for the other covariates, by name, instead of their mean or most frequent level.
        level: The confidence level of the pointwise bands.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the transitions do not depend on `covariate`, or their stationary
            distribution is not unique.
    """
    hmm, grid = get_model(model, HMM), _build_transition_grid(model, covariate, x, at)
    curves = compute_curves(model, lambda m: m.compute_occupancy(grid.rows), PROBABILITY, level)
    ax = _draw_state_curves(prepare_axes(ax), hmm, grid, curves)
    ax.set_ylabel("long-run occupancy")
    _set_probability_limits(ax, curves.values, anchor=0.0)
    return ax


def _build_transition_grid(
    result: HMMOrFit, covariate: str | None, x: Observations | None, at: Mapping[str, Level] | None
) -> CovariateGrid:
    if (effects := get_model(result, HMM).transition_effects) is None:
        raise ValueError("the transitions have no covariates: fit with a transition_formula")
    data = select_data(result, x)
    return build_covariate_grid(effects.design, data, ~data.first_step_mask, covariate, at)


def regression(
    model: HMMOrFit,
    covariate: str | None = None,
    *,
    x: Observations | None = None,
    at: Mapping[str, Level] | None = None,
    column: Hashable = None,
    symbol: Hashable = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot each state's mean response against a covariate, over the observations.

    The observations are colored by their Viterbi path, and at most 3,000 are drawn. They are not
    adjusted for the other covariates, which are constant only along the curves.

    Args:
        model: A fit or selection result with a `Regression`; or its `HMM`, for no bands.
        covariate: The covariate to vary, as for `transition_effects`.
        x: The data, with its covariates. By default, that of the fit.
        at: Values for the other covariates, by name, instead of their mean or most frequent level.
        column: The name or index of the response. By default, the first that has a regression.
        symbol: For a categorical response, the symbol whose probability is plotted. By default,
            the last.
        level: The confidence level of the pointwise bands.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `column` is not the response of a regression on `covariate`.
    """
    hmm = get_model(model, HMM)
    if not (responses := list_regression_columns(hmm.emission)):
        raise ValueError(f"the emission must be a Regression, not {type(hmm.emission).__name__}")
    data = select_data(model, x)
    index, values, label = select_column(data, min(responses) if column is None else column)
    if index not in responses:
        raise ValueError(f"{data.format_column(index)} is not the response of a Regression")
    emission, offset, states = responses[index]
    if symbols := emission.vocabularies[offset]:
        if (symbol := symbols[-1] if symbol is None else symbol) not in symbols:
            raise ValueError(f"symbol must be one of {format_names(symbols)}, not {symbol!r}")
        codes, offset = encode_symbols(data, values, symbols), symbols.index(symbol)
        values = np.where(codes < len(symbols), codes == offset, np.nan)
        label = f"P({label} = {format_label(symbol)})"
    elif symbol is not None:
        raise ValueError(f"symbol is {symbol!r}, but {data.format_column(index)} is numeric")
    values = values.astype(np.float64)
    grid = build_covariate_grid(emission.design, data, ~np.isnan(values), covariate, at)
    scale = getattr(emission, "trials", 1)  # The interval of a binomial is that of its probability.

    def compute_means(candidate: HMM) -> Floats:
        means = list_regression_columns(candidate.emission)[index].emission.compute_means(grid.rows)
        return np.asarray(means[:, states, offset] / scale)

    curves = compute_curves(model, compute_means, _get_mean_domain(emission), level)
    ax = prepare_axes(ax)
    path = data.align_steps(hmm.viterbi(data).indices, "the path").values
    _draw_observations(ax, grid, values[grid.steps], path[grid.steps], hmm.n_states)
    ax.set_ylabel(label)
    return _draw_state_curves(ax, hmm, grid, curves._replace(values=curves.values * scale))


def _get_mean_domain(emission: Regression) -> Domain:
    if any(emission.vocabularies):
        return PROBABILITY
    return _LINK_DOMAINS.get(emission.response.link_name, REAL)


def _compute_state_offsets(grid: CovariateGrid, state_count: int) -> Floats:
    """The horizontal offsets that separate the states at each level."""
    fractions = (np.arange(state_count) + 0.5) / state_count - 0.5
    return fractions * _LEVEL_WIDTH * bool(grid.levels)


def _draw_observations(
    ax: Axes, grid: CovariateGrid, values: Floats, path: Array, state_count: int
) -> None:
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(len(values), min(len(values), _MAX_POINT_COUNT), replace=False))
    positions = grid.step_positions[rows] + _compute_state_offsets(grid, state_count)[path[rows]]
    if grid.levels:
        positions += rng.uniform(-0.4, 0.4, len(rows)) * _LEVEL_WIDTH / state_count
    colors, size = get_state_colors(state_count)[path[rows]], np.clip(3000 / len(rows), 4, 14)
    alpha = 0.3 if grid.levels else 0.5
    ax.scatter(positions, values[rows], size, colors, alpha=alpha, lw=0, rasterized=True)


def _draw_state_curves(ax: Axes, model: HMM, grid: CovariateGrid, curves: Curves) -> Axes:
    colors, offsets = get_state_colors(model.n_states), _compute_state_offsets(grid, model.n_states)
    for i, state in enumerate(model.states):
        draw_curve(ax, grid, curves.values[:, :, i], colors[i], format_label(state), offsets[i])
    label_covariate_axis(ax, grid)
    style = {"frameon": False, "fontsize": 9, "title_fontsize": 9, "ncols": -(-len(colors) // 12)}
    ax.legend(title="state", loc="upper left", bbox_to_anchor=(1.02, 1), **style)
    draw_notes(ax, grid, curves)
    return ax
