"""Summaries of fits and chains, for the terminal and for `--json`."""

from typing import Any

import numpy as np

import markovia as mk

from ..core.arrays import Floats
from ..core.serialization import encode_value
from ..formats.observations import LoadedData
from ..models import segments
from ..models.observable import ObservableChain
from ..models.outcomes import compute_absorption
from ..models.summary import Summary
from ..training.chains.result import ChainFit
from ..training.intervals import Intervals
from ..training.panel import PanelFit
from ..training.selection import SelectionResult
from .results import build_segment_columns

MAX_LISTED_SEGMENTS = 20


def serialize_fit(
    fit: mk.Fit | ChainFit | PanelFit, selection: SelectionResult[Any] | None
) -> dict[str, object]:
    """Return the JSON fields that `fit` and `chain` share."""
    names = "log_likelihood", "aic", "bic", "n_parameters", "n_observations"
    document = {name: getattr(fit, name) for name in names}
    if selection:
        document |= {"scores": selection.scores, "notes": selection.notes}
    return document | {"model": encode_value(fit.model)}


def serialize_coefficients(model: mk.HMM) -> dict[str, dict[str, Floats]]:
    """By the parameter's name in the intervals and then by design column, its coefficients."""
    coefficients = {}
    for component in model.transition_model, model.emission:
        domains = component.report_domains
        for name, values in component.report_parameters().items():
            if labels := domains[name].labels:
                coefficients[name] = dict(zip(labels, np.moveaxis(values, -1, 0), strict=True))
    return coefficients


def serialize_intervals(intervals: Intervals) -> dict[str, object]:
    """By parameter, the arrays of its interval, and any `names` of their last axis."""
    names = {name: {"names": labels} for name, labels in intervals.labels.items()}
    return {name: each._asdict() | names.get(name, {}) for name, each in intervals.items()}


def summarize_segments(model: mk.HMM, loaded: LoadedData) -> Summary:
    """List the first segments of the Viterbi path."""
    columns = build_segment_columns(model.segments(loaded.sequences), loaded)
    confidences = columns.pop("confidence")
    if "from" in columns:
        columns["steps"] = columns.pop("end") - columns.pop("start")
    if len(loaded.sequences) == 1:
        del columns["sequence"]
    return segments.summarize_segments(columns | {"confidence": confidences}, MAX_LISTED_SEGMENTS)


def summarize_long_run(model: object) -> Summary | None:
    """Describe a chain's classes and outcomes. Other models return None."""
    if not isinstance(model, ObservableChain):
        return None
    class_count, closed_count = len(model.communicating_classes()), len(model.closed_classes())
    line = f"{class_count:,} communicating class(es), {closed_count:,} closed"
    if isinstance(model, mk.MarkovChain):
        line += f"; period {model.period()}"
        if closed_count == 1:
            line += f"; entropy rate {model.entropy_rate():.4f} nats"
    return Summary([line], model.summarize_outcomes().tables)


def serialize_absorption(model: object) -> dict[str, object]:
    """The JSON field "absorption", for a chain that has transient states."""
    absorption = compute_absorption(model) if isinstance(model, ObservableChain) else None
    return {} if absorption is None else {"absorption": absorption._asdict()}
