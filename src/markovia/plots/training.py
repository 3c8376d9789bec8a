"""Plots of convergence and model selection."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..training.result import Fit
from ..training.selection import SelectionResult
from .style import get_state_colors, prepare_axes


def convergence(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Plot the objective at each iteration: the log-likelihood, plus any log prior.

    Args:
        fit: The result of `fit`, `baum_welch` or `viterbi_training`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax)
    ax.plot(fit.history, ".-" if len(fit.history) < 80 else "-", color=get_state_colors(1)[0])
    ax.set_title("converged" if fit.converged else "not converged", loc="right", fontsize=10)
    y_label = "objective" if fit.objective.prior.terms else "log-likelihood"
    return _label_axes(ax, "iteration", y_label)


def choice[F](result: SelectionResult[F], *, ax: Axes | None = None) -> Axes:
    """Plot the selection criterion for each state count or order, and circle the selected one.

    Args:
        result: The result of `choose_states` or `choose_order`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax, (line_color, marker_color) = prepare_axes(ax), get_state_colors(2)
    ax.plot(list(result.scores), list(result.scores.values()), "o-", color=line_color)
    point = result.chosen, result.scores[result.chosen]
    ax.plot(*point, "o", markersize=15, fillstyle="none", markeredgewidth=2, color=marker_color)
    ax.margins(0.08)
    criterion = result.criterion
    name = "-2 held-out log-likelihood" if criterion == "held-out" else criterion.upper()
    return _label_axes(ax, result.size, f"{name} (lower is better)")


def _label_axes(ax: Axes, x_label: str, y_label: str) -> Axes:
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax
