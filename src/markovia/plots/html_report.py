"""A self-contained HTML page of plots and parameter tables."""

import base64
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from html import escape
from itertools import islice
from typing import Any

from numpy.typing import ArrayLike

from ..chains.classes import classify_states
from ..core.arrays import as_matrix
from ..data.sequences import Observations, Sequences, as_sequences
from ..models.base import Model
from ..models.hmm import HMM
from ..models.horizons import predict_horizon, summarize_horizon
from ..models.observable import ObservableChain
from ..models.outcomes import compute_absorption
from ..training.panel import PanelFit
from ..training.selection import SelectionResult
from .cohorts import prevalence
from .covariate_grid import list_covariate_columns
from .diagnostics import autocorrelation, residuals
from .diagrams import transitions
from .distributions import emissions
from .effects import (
    MAX_PANEL_STATE_COUNT,
    get_panels_size,
    occupancy,
    regression,
    transition_effects,
)
from .inputs import HMMOrFit, ModelOrFit, get_fit, get_model, list_regression_columns
from .outcomes import absorption
from .overlays import regimes, tracks
from .panels import sequences, shares
from .report_tables import list_chain_tables, list_hidden_tables
from .stays import durations
from .style import MAX_STATE_COUNT, FigureSize, render_figure
from .timelines import series
from .training import choice, convergence

_MAX_COLUMN_COUNT = 6
_MAX_COVARIATE_COUNT = 4
_MAX_JOINED_COUNT = 12  # More sequences are not drawn end to end.
_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem }}
main, section {{ display: flex; flex-wrap: wrap; gap: 1.5rem 2.5rem; align-items: flex-start }}
section {{ overflow-x: auto; margin-bottom: 2rem }} section p {{ flex-basis: 100%; margin: 0 }}
figure {{ margin: 0; flex: 0 1 29rem }} figure.wide {{ flex-basis: 100% }} img {{ width: 100% }}
figcaption, caption {{ font-weight: 600; text-align: left; white-space: nowrap }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: 0.15rem 0.7rem; text-align: right; border-bottom: 1px solid #ddd }}
</style>
<h1>{title}</h1>
<main>
{figures}
</main>
<h2>The model</h2>
{tables}
</html>
"""


def report(
    result: ModelOrFit | PanelFit,
    x: Observations | None = None,
    *,
    times: ArrayLike | None = None,
    overlay: Any = None,
    coordinates: Sequence[Hashable] | None = None,
    degrees: bool | None = None,
    horizon: float | None = None,
    title: str | None = None,
) -> str:
    """Build an HTML report of a model on some data, with no scripts or external resources.

    For an `HMM`, it has the `series`, `emissions`, `residuals` and `autocorrelation` plots of the
    first six columns, `transitions`, and tables of the parameters, their intervals and the first
    regimes. Above 12 sequences, `sequences` and `shares` replace `series`. Covariates add
    `transition_effects`, `occupancy` and `regression`; explicit durations add `durations`; and
    continuous time adds `prevalence`.

    For a chain, it has `transitions`, any `absorption`, `sequences` and `shares`, and tables of
    the parameters and the long run.

    Args:
        result: A model, a fit, or a selection result. A fit adds `convergence`, and a selection
            also adds `choice`. The intervals of a bare `HMM` are from its nearest maximum on `x`.
        x: The observations: one sequence, `Sequences` or a data frame. A chain needs none.
        times: The time of each step, as for `series`.
        overlay: A second series to color by state, as `y` for `regimes`.
        coordinates: The names of two columns of positions, for `tracks`.
        degrees: As for `tracks`.
        horizon: Adds the transition matrix over this many steps, or over this time.
        title: The title of the page.

    Returns:
        The HTML document.

    Raises:
        ValueError: If an `HMM` has more than 64 states, or `x` is required.
    """
    model = get_model(result, Model)
    if x is None and (isinstance(model, HMM) or overlay is not None or coordinates):
        raise ValueError("x is required: the report shows the data")
    data, figures = None if x is None else as_sequences(model.read_sequences(x)), []
    horizon_tables = summarize_horizon(model, horizon, predict_horizon(model, horizon))
    if data is not None:
        if overlay is not None:
            figures.append(
                _format_figure("Regimes", partial(regimes, model, data, overlay), (11, 3.8))
            )
        if coordinates:
            draw = partial(tracks, model, data, coordinates, degrees=degrees)
            figures.append(_format_figure("Tracks", draw, (11, 6.5)))
    if isinstance(model, HMM) and data is not None:
        tables, effect_source = list_hidden_tables(result, data)
        figures += _format_hidden_figures(result, effect_source, data, times)
    else:
        tables = list_chain_tables(result)
        figures += _format_chain_figures(result, data)
    if isinstance(result, SelectionResult):
        caption = "Number of states" if isinstance(model, HMM) else "Order"
        figures.append(_format_figure(caption, partial(choice, result)))
    sections = (
        f"<section>{each._repr_html_()}</section>"
        for each in (*tables, horizon_tables)
        if each and (each.tables or each.lines)
    )
    title = escape(title or ("Regimes" if isinstance(model, HMM) else "Markov chain"))
    return _TEMPLATE.format(title=title, figures="\n".join(figures), tables="\n".join(sections))


def _format_panel_figures(model: Model, data: Sequences) -> Iterator[str]:
    yield _format_figure("Sequences", partial(sequences, model, data), (5.5, 4.2))
    if len(data) > _MAX_JOINED_COUNT:
        yield _format_figure("Share of each state", partial(shares, model, data), (5.5, 4.2))


def _format_chain_figures(result: ModelOrFit | PanelFit, data: Sequences | None) -> Iterator[str]:
    if (model := get_model(result, Model)).n_states > MAX_STATE_COUNT:
        return
    if isinstance(model, ObservableChain):
        yield _format_figure("Transitions", partial(transitions, model), (5.5, 4.6))
        if (outcomes := compute_absorption(model)) and len(outcomes.outcomes) > 1:
            size = 5.5, max(1.6 + 0.3 * len(outcomes.sources), 3.6)
            yield _format_figure("Outcomes", partial(absorption, model), size)
    if isinstance(result, PanelFit):
        yield _format_figure("Prevalence", partial(prevalence, result))
    elif data is not None:
        yield from _format_panel_figures(model, data)


def _format_hidden_figures(
    result: Any, effect_source: HMMOrFit, data: Sequences, times: ArrayLike | None
) -> Iterator[str]:
    model, column_count = get_model(result, HMM), as_matrix(data.values).shape[1]
    names = data.columns or [f"column {i}" for i in range(column_count)]
    suffixes = [f" of {name}" for name in names] if data.columns or column_count > 1 else [""]
    columns = list(enumerate(suffixes[:_MAX_COLUMN_COUNT]))
    if len(data) > _MAX_JOINED_COUNT:
        yield from _format_panel_figures(model, data)
    for i, suffix in columns if len(data) <= _MAX_JOINED_COUNT else ():
        draw = partial(series, model, data, times=times, column=i)
        yield _format_figure(f"States{suffix}", draw, (11, 4 + model.n_states / 8))
    for i, suffix in columns if type(model.emission).__name__ != "LogScores" else ():
        yield _format_figure(f"Emissions{suffix}", partial(emissions, model, data, column=i))
        if not model.emission.vocabularies[i]:
            yield _format_figure(f"Residuals{suffix}", partial(residuals, model, data, column=i))
            if not data.first_step_mask.all():
                draw = partial(autocorrelation, model, data, column=i)
                yield _format_figure(f"Residual autocorrelation{suffix}", draw)
    size = 5.5, 3.6 if model.n_states < 3 else 4.6
    yield _format_figure("Transitions", partial(transitions, model), size)
    if model.durations and len(model.segments(data).state) > len(data):  # Some stay ends.
        yield _format_figure("Durations", partial(durations, model, data))
    if model.transition_model.has_rates and len(data) > 1:
        yield _format_figure("Prevalence", partial(prevalence, model, data))
    yield from _format_transition_figures(effect_source, data)
    yield from islice(_format_regression_figures(effect_source, data, suffixes), _MAX_COLUMN_COUNT)
    if fit := get_fit(result):
        yield _format_figure("Convergence", partial(convergence, fit))


def _format_transition_figures(result: HMMOrFit, data: Sequences) -> Iterator[str]:
    model = get_model(result, HMM)
    if not (effects := model.transition_effects) or data.first_step_mask.all():
        return
    if model.transition_model.has_rates:  # Its hazard ratios are in the tables.
        return
    for name, column in islice(
        list_covariate_columns(effects.design).items(), _MAX_COVARIATE_COUNT
    ):
        term = column.format_term(name)
        if model.n_states <= MAX_PANEL_STATE_COUNT:
            draw = partial(transition_effects, result, name, x=data)
            size = get_panels_size(model.n_states)
            yield _format_figure(f"Transitions by {term}", draw, size)
        if classify_states(model.table)[1].tolist() == [True]:  # The chain is irreducible.
            yield _format_figure(f"Occupancy by {term}", partial(occupancy, result, name, x=data))


def _format_regression_figures(
    result: HMMOrFit, data: Sequences, suffixes: list[str]
) -> Iterator[str]:
    for index, response in list_regression_columns(get_model(result, HMM).emission).items():
        for name, column in list_covariate_columns(response.emission.design).items():
            draw = partial(regression, result, name, x=data, column=index)
            yield _format_figure(f"Regression{suffixes[index]} on {column.format_term(name)}", draw)


def _format_figure(caption: str, draw: Callable[..., object], size: FigureSize = (5.5, 3.6)) -> str:
    image = base64.b64encode(render_figure(lambda ax: draw(ax=ax), "svg", size)).decode()
    css_class, caption = "wide" if size[0] > 8 else "half", escape(caption)
    image_tag = f'<img alt="{caption}" src="data:image/svg+xml;base64,{image}">'
    return f'<figure class="{css_class}"><figcaption>{caption}</figcaption>{image_tag}</figure>'
