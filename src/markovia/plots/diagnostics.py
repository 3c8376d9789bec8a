"""Plots of the pseudo-residuals."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..core.arrays import Floats, Integers, as_matrix, compute_group_ranks
from ..core.validation import validate_integer
from ..data.sequences import Observations, Sequences, as_sequences
from ..models.hmm import HMM
from .inputs import HMMOrFit, get_model, select_column
from .style import GRAY, TEXT_COLOR, get_state_colors, prepare_axes

_MAX_RESIDUAL_SIZE = 2_000_000  # Steps times states.
_RESIDUAL_SEED = 0x9E3779B9  # A seed that also simulated the data would bias the residuals.
_MAX_RESIDUAL = 10.0  # An observation of probability 0 has an infinite one.


def _compute_residuals(
    result: HMMOrFit, x: Observations, column: Hashable
) -> tuple[Sequences, Floats, str]:
    """The data that is used, its residuals in step order, and the label of `column`."""
    model = get_model(result, HMM)
    data = as_sequences(model.read_sequences(x))
    index, _, axis_label = select_column(data, column)
    if model.emission.vocabularies[index]:
        raise ValueError(f"{data.format_column(index)} is categorical, so it has no residuals")
    if len(data.values) > (max_step_count := _MAX_RESIDUAL_SIZE // model.n_states):
        offsets = data.offsets[data.offsets < max_step_count]
        data = data.select_ranges(offsets, np.diff(offsets, append=max_step_count))
        axis_label += f", first {max_step_count:,} steps"
    scores = as_matrix(model.residuals(data, seed=_RESIDUAL_SEED))[:, index]
    if np.isnan(scores).all():
        raise ValueError(f"every value of {data.format_column(index)} is missing")
    return data, scores if data.rows is None else scores[data.rows], axis_label


def residuals(
    model: HMMOrFit, x: Observations, *, column: Hashable = 0, ax: Axes | None = None
) -> Axes:
    """Draw a normal Q-Q plot of the pseudo-residuals, with a pointwise 95% band.

    If the model is correct, nearly all points lie in the band. Only the first 2,000,000 / N steps
    are used.

    Args:
        model: An `HMM`, or a fit or selection result that holds one.
        x: The observations, of shape (T,) or (T, D): one sequence, `Sequences` or a data frame.
        column: The name or index of the column to plot.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `column` does not exist, is categorical, or has only missing values.
    """
    from scipy.special import betaincinv, ndtr, ndtri

    (_, scores, axis_label), ax = _compute_residuals(model, x, column), prepare_axes(ax)
    scores = np.sort(scores[~np.isnan(scores)])
    count = len(scores)
    ranks = np.arange(count)
    if count > 1000:  # Subsample uniformly in the normal quantile, which keeps all tail points.
        ranks = np.unique((ndtr(np.linspace(-6, 6, 600)) * count).astype(int))
    expected = ndtri((ranks + 0.5) / count)
    low, high = (ndtri(betaincinv(ranks + 1, count - ranks, level)) for level in (0.025, 0.975))
    ax.fill_between(expected, low, high, color=GRAY, alpha=0.5, lw=0, label="95% pointwise band")
    ax.plot(expected, expected, color=TEXT_COLOR, linewidth=0.8)
    ax.plot(expected, scores[ranks], ".", color=get_state_colors(1)[0], markersize=5)
    ax.set(xlabel="normal quantile", ylabel=f"residual of {axis_label}")
    ax.legend(frameon=False, fontsize=9, loc="upper left")
    return ax


def autocorrelation(
    model: HMMOrFit,
    x: Observations,
    *,
    column: Hashable = 0,
    lags: int = 25,
    ax: Axes | None = None,
) -> Axes:
    """Plot the autocorrelation of the pseudo-residuals and of their magnitudes.

    If the model is correct, about 95% of both lie in the band. Correlated residuals call for an
    autoregression, and correlated magnitudes for more states. Only pairs within one sequence count,
    among the first 2,000,000 / N steps.

    Args:
        model: An `HMM`, or a fit or selection result that holds one.
        x: The observations, of shape (T,) or (T, D): one sequence, `Sequences` or a data frame.
        column: The name or index of the column to plot.
        lags: The largest lag, up to 1,000.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: As for `residuals`.
    """
    lags = validate_integer(lags, "lags", 1, 1000)
    (data, scores, axis_label), ax = _compute_residuals(model, x, column), prepare_axes(ax)
    steps = np.arange(1, min(lags, data.lengths.max() - 1) + 1)
    ranks, scores = compute_group_ranks(data.lengths), scores.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
    series = {"residual": scores, "magnitude": np.abs(scores)}
    for (label, values), shift, color in zip(
        series.items(), (-0.2, 0.2), (TEXT_COLOR, "#D55E00"), strict=True
    ):
        correlations, pair_counts = _correlate_lags(values, ranks, steps)
        ax.bar(steps + shift, correlations, 0.4, color=color, label=label, zorder=2)
    bounds = 1.96 / np.sqrt(pair_counts.clip(1))
    ax.bar(steps, 2 * bounds, 1, -bounds, color=GRAY, alpha=0.5, label="95% band")
    ax.axhline(0, color=TEXT_COLOR, linewidth=0.6)
    ax.use_sticky_edges = False
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="lag", ylabel=f"autocorrelation for {axis_label}", xlim=(0.4, len(steps) + 0.6))
    ax.legend(ncols=3, frameon=False, fontsize=9, loc="lower right", bbox_to_anchor=(1, 0.98))
    return ax


def _correlate_lags(values: Floats, ranks: Integers, lags: Integers) -> tuple[Floats, Floats]:
    """The correlation at each lag, and its number of observed pairs."""
    is_observed = ~np.isnan(values)
    scores = np.nan_to_num(values - np.nanmean(values)) / (np.nanstd(values) or 1)
    totals, counts = np.zeros((2, len(lags)))
    for index, lag in enumerate(lags):
        is_pair = is_observed[lag:] & is_observed[:-lag] & (ranks[lag:] >= lag)
        totals[index], counts[index] = (scores[lag:] * is_pair) @ scores[:-lag], is_pair.sum()
    return totals / counts.clip(1), counts
