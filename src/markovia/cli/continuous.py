"""The command's chains in continuous time: fits to jumps or visits, and their results."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import markovia as mk

from ..core.arrays import Array
from ..data.times import convert_times
from ..formats.destination import get_format_suffix, write_output
from ..formats.observations import LoadedData
from ..models.labels import find_label_names
from ..models.summary import Summary, Table, escape_name
from ..training.chains.result import ChainFit
from ..training.intervals import INTERVAL_HEADER, Intervals, format_interval
from ..training.panel import PanelFit
from . import formulas, inputs, timing
from .console import print_notice
from .options import ReadOptions

_JUMP_OPTIONS = "jumps", "until"
_VISIT_OPTIONS = "visits", "topology", "exact", "transition_formula", "prevalence"


def validate_options(
    options: Mapping[str, object], lags: int | range, smoothing: float | None
) -> None:
    """Check that the options of `chain` describe one kind of data."""
    flags = {
        name: f"--{name.replace('_', '-')}"
        for name, value in options.items()
        if value not in (None, False)
    }
    if flags and "time" not in flags:
        raise ValueError(f"{next(iter(flags.values()))} requires --time, the column of times")
    if flags and (lags != 1 or smoothing is not None):
        raise ValueError("--lags and --smoothing do not apply with --time")
    jumps, visits = (
        [flags[name] for name in names if name in flags]
        for names in (_JUMP_OPTIONS, _VISIT_OPTIONS)
    )
    if jumps and visits:
        raise ValueError(f"{jumps[0]} applies to jumps, but {visits[0]} to visits")


def fit_chain(
    path: str, read_options: ReadOptions, scheduler: str | None, time: str, **options: Any
) -> Any:
    """Fit to visits if an option applies to those alone, and otherwise to jumps."""
    has_visits = any(options[name] for name in _VISIT_OPTIONS)
    if has_visits:  # Jumps keep the order of their rows, since their times may be equal.
        read_options = timing.order_by_time(read_options, time)
    covariates = formulas.list_covariates(None, options["transition_formula"], ())
    with inputs.open_training_data(path, read_options, scheduler, ["symbols"], covariates) as (
        _,
        loaded,
    ):
        if not has_visits:
            return _fit_jumps(loaded, time, options["jumps"], options["until"])
    data = _parse_state_sets(timing.add_times(loaded).sequences)
    names = find_label_names(mk.labelled(data, data))
    fit = mk.fit_panel(
        data,
        topology=options["topology"] and timing.parse_topology(options["topology"]),
        exact_states=timing.find_states(options["exact"] or (), names),
        transition_formula=options["transition_formula"],
    )
    if image_path := options["prevalence"]:
        from .. import plots

        image_format = get_format_suffix(image_path)[1:] or "png"
        write_output(
            [plots.render_figure(lambda ax: plots.prevalence(fit, ax=ax), image_format, (7, 4))],
            image_path,
        )
        print_notice(f"Saved {image_path}")
    return fit


def _parse_state_sets(data: mk.Sequences) -> mk.Sequences:
    """Convert cells such as 2|3 to sets. Names are integers if all of them can be."""
    cells = set(data.values.ravel().tolist()) - {None} if data.values.dtype.kind in "OU" else set()
    parts = {cell: [name.strip() for name in str(cell).split("|")] for cell in cells}
    if all(len(names) == 1 for names in parts.values()):
        return data
    convert = int if all(name.isdecimal() for names in parts.values() for name in names) else str
    states = {
        cell: set(map(convert, names)) if names[1:] else convert(names[0])
        for cell, names in parts.items()
    }
    values = np.array(list(map(states.get, data.values.ravel().tolist())), object)
    return data.with_values(values, data.columns)


def _fit_jumps(
    loaded: LoadedData, time_column: str, is_confirmed: bool, until: str | None
) -> ChainFit:
    data, times = loaded.sequences, timing.read_times(loaded, time_column)
    values = data.values.reshape(len(times), -1)
    is_repeat = (values == np.roll(values, 1, axis=0)).all(axis=1) & ~data.first_step_mask
    for step in np.flatnonzero(is_repeat & (not is_confirmed))[:1].tolist():
        raise ValueError(
            f"{data.format_step(step)} repeats a state, so the rows may be visits: specify "
            "--visits if jumps may lie between rows, or --jumps if every jump has a row"
        )
    last_rows = data.last_indices if data.rows is None else data.rows[data.last_indices]
    ends: Array | None = None
    if until == "last":
        ends = times[last_rows]
    elif until is not None and loaded.table and loaded.table.has_column(until):
        ends = timing.read_times(loaded, until)[last_rows]
    elif until is not None:
        ends = _parse_time(until, loaded.read_times(time_column).dtype.kind == "M")
    fit = mk.fit_jumps(times, data, until=ends, allow_repeats=True)
    return replace(fit, model=fit.model.changed(time=data.schema.order or time_column))


def _parse_time(text: str, is_date: bool) -> Array:
    try:
        if not is_date or text.count("-") == 2:
            return convert_times(np.array(text, "datetime64[us]" if is_date else float))
    except ValueError:
        pass
    expected = "a date such as 2024-12-31" if is_date else "a number"
    raise ValueError(f"--until must be {expected}, a column or last, not {text!r}")


def compute_intervals(fit: ChainFit | PanelFit) -> Intervals:
    return fit.intervals() if isinstance(fit, PanelFit) else fit.label_intervals()


def summarize_intervals(chain: mk.ContinuousChain, intervals: Intervals) -> Summary:
    """A row for each rate and for each of its hazard ratios, by the names of the states."""
    rows = []
    for i, j in np.argwhere(chain.table.matrix > 0).tolist():
        name = f"{escape_name(chain.states[i])} to {escape_name(chain.states[j])}"
        rows.append([name, *format_interval(intervals["rates"], (i, j))])
        for k, term in enumerate(intervals.labels.get("hazard_ratios", ())):
            rows.append(
                [
                    f"  ratio for {escape_name(term)}",
                    *format_interval(intervals["hazard_ratios"], (i, j, k)),
                ]
            )
    return Summary([], [Table("95% intervals of the rates", list(INTERVAL_HEADER), rows)])
