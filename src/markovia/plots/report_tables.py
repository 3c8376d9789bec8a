"""The tables of a report."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.sequences import Sequences
from ..models.base import Model
from ..models.hmm import HMM
from ..models.observable import ObservableChain
from ..models.segments import summarize_segments
from ..models.summary import Summary, summarize_model
from ..training.baum_welch import baum_welch
from ..training.chains.result import ChainFit
from ..training.result import Fit
from .coefficient_tables import format_coefficient_tables
from .inputs import HMMOrFit, get_fit, get_model

_MAX_REGIME_COUNT = 50
_MAX_INTERVAL_COUNT = 150  # Parameter entries.
_MAX_INTERVAL_COST = 2e8  # Entries times steps times states: a few seconds.
_REFIT_ITERATIONS = 100


def list_chain_tables(result: Any) -> list[Summary]:
    fit, model = getattr(result, "best", result), get_model(result, Model)
    summaries = [fit.summary()]
    if isinstance(model, ObservableChain):
        summaries.append(model.summarize_outcomes())
    if fit is not model and model.n_states**2 <= _MAX_INTERVAL_COUNT:
        compute_intervals = fit.label_intervals if isinstance(fit, ChainFit) else fit.intervals
        try:
            summaries.append(compute_intervals().summary())
        except ValueError as error:
            summaries.append(Summary([f"Note: {error}"], []))
    return summaries


def list_hidden_tables(result: object, data: Sequences) -> tuple[list[Summary], HMMOrFit]:
    """The tables, and the fit if it has standard errors or else the model."""
    model, fit = get_model(result, HMM), get_fit(result)
    log_likelihood = float(np.sum(model.log_likelihood(data)))
    if fit:
        summaries = [fit.summary()]
    else:
        heading = f"log-likelihood {log_likelihood:,.4f}, over {len(data.values):,} steps"
        summaries = [summarize_model(model, [heading], model.smooth(data).mean(axis=0))]
    effect_source: HMMOrFit = model
    try:
        if fit and model.covariate_names:
            summaries.append(Summary([], list(format_coefficient_tables(fit))))
            effect_source = fit
        summaries.append(_summarize_intervals(model, fit, data, log_likelihood))
    except ValueError as error:
        summaries.append(Summary([f"Note: {error}"], []))
    columns = model.segments(data).build_columns()
    if "from" in columns:
        del columns["start"], columns["end"]
    return [*summaries, summarize_segments(columns, _MAX_REGIME_COUNT)], effect_source


def _summarize_intervals(
    model: HMM, fit: Fit | None, data: Sequences, log_likelihood: float
) -> Summary:
    size = sum(values.size for values in model.parameters.values())
    step_count = fit.objective.data.step_count if fit else data.shape[0]
    if size > _MAX_INTERVAL_COUNT or size * step_count * model.n_states > _MAX_INTERVAL_COST:
        raise ValueError("intervals of this size are left to Fit.intervals, or to fit --intervals")
    if fit:
        return fit.intervals().summary()
    refit = baum_welch(model, data, iterations=_REFIT_ITERATIONS, accelerated=True)
    # On other data of the same process, twice the gain has about this mean: one for each parameter.
    if refit.log_likelihood - log_likelihood > refit.n_parameters:
        raise ValueError(
            "there are no intervals, because the model is far from a maximum on this data"
        )
    summary = refit.intervals().summary()
    title = "95% intervals, at the nearest maximum on this data"
    return replace(summary, tables=[summary.tables[0]._replace(title=title)])
