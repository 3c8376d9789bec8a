"""Matplotlib plots of models, data and fits. Requires the `plots` extra.

A plot function draws on `ax`, or on a new pyplot figure, and returns the axes. A plot shows at
most 64 states, and every plot gives a state the same color.
"""

from ..core.extras import require_extra

with require_extra("plots"):
    from .cohorts import prevalence
    from .diagnostics import autocorrelation, residuals
    from .diagrams import get_trellis_size, transitions, trellis
    from .distributions import emissions
    from .effects import occupancy, regression, transition_effects
    from .html_report import report
    from .outcomes import absorption
    from .overlays import backtest, regimes, tracks
    from .panels import sequences, shares
    from .stays import durations
    from .style import get_state_colors, render_figure
    from .timelines import series
    from .training import choice, convergence

__all__ = [
    "absorption",
    "autocorrelation",
    "backtest",
    "choice",
    "convergence",
    "durations",
    "emissions",
    "get_state_colors",
    "get_trellis_size",
    "occupancy",
    "prevalence",
    "regimes",
    "regression",
    "render_figure",
    "report",
    "residuals",
    "sequences",
    "series",
    "shares",
    "tracks",
    "transition_effects",
    "transitions",
    "trellis",
]
