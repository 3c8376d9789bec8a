"""`markovia chain`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import markovia as mk

from ..console import print_json, print_sections
from ..options import (
    DataPath,
    ExactStates,
    Horizon,
    IntegerOrRange,
    JsonFlag,
    OutputPath,
    PathString,
    ReadOptions,
    Scheduler,
)

if TYPE_CHECKING:
    from ...formats.observations import LoadedData


@Parameter(name="*", group="Continuous time")
@dataclass(frozen=True)
class TimeOptions:
    """The options of `fit_jumps` and `fit_panel`."""

    time: str | None = None
    """The column of each row's time or date."""
    jumps: bool = False
    """Every jump has a row."""
    until: str | None = None
    """With jumps, the end of observation: a time, a column, or last for each last row."""
    visits: bool = False
    """Rows are visits, with unseen jumps between them. A cell such as 2|3 is either state."""
    topology: str | None = None
    """With visits, the possible jumps: left-to-right, banded, or a mask such as 011,101,000."""
    exact: ExactStates = None
    transition_formula: Annotated[str | None, Parameter(metavar="FORMULA")] = None
    """With visits, the covariates of the rates, from the first row of each interval."""
    prevalence: PathString | None = None
    """With visits, draw the observed and the expected prevalence in this image file."""


def run_chain(
    data_path: DataPath,
    /,
    *,
    lags: IntegerOrRange = 1,
    smoothing: float | None = None,
    absorbing: Annotated[tuple[str, ...] | None, Parameter(metavar="STATE")] = None,
    end: Annotated[str | None, Parameter(metavar="NAME")] = None,
    intervals: bool = False,
    horizon: Horizon = None,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
    scheduler: Scheduler = None,
    read_options: ReadOptions = ReadOptions(),
    time_options: TimeOptions = TimeOptions(),
) -> None:
    """Fit a Markov chain to observed states.

    Args:
        lags: The chain's order, or a range such as 0..3 to select from.
        smoothing: A pseudocount added to every count.
            By default, only a start distribution that would contain a zero is smoothed.
        absorbing: A state, such as a purchase, at whose first visit a sequence is complete.
        end: An absorbing state to add after every sequence that is not complete.
        intervals: Show 95% confidence intervals.
        output: Save the chain here.
    """
    from ...models.horizons import predict_horizon, summarize_horizon
    from .. import continuous, inputs, outputs, summaries, timing

    continuous.validate_options(asdict(time_options), lags, smoothing)
    if (absorbing or end) and (time_options.time or lags != 1):
        raise ValueError("--absorbing and --end do not apply with --time or --lags")
    selection = None
    if time_options.time:
        fit = continuous.fit_chain(data_path, read_options, scheduler, **asdict(time_options))
    else:
        with inputs.open_training_data(data_path, read_options, scheduler, ["symbols"]) as training:
            data, loaded = training
            data = inputs.get_chain_sequences(loaded) if loaded.format == "fasta" else data
            timing.report_irregular_order(loaded)
            if isinstance(lags, range):
                selection = mk.choose_order(
                    data, orders=lags, smoothing=smoothing, states=loaded.symbols
                )
                fit = selection.best
            else:
                endings = _find_endings(absorbing or (), end, loaded) if absorbing or end else {}
                fit = mk.fit_chain(
                    data, order=lags, smoothing=smoothing, states=loaded.symbols, **endings
                )
    outputs.save_model(inputs.remember_format(fit.model, read_options), output)
    bounds = continuous.compute_intervals(fit) if intervals else None
    predictions = predict_horizon(fit.model, horizon)
    if as_json:
        document = summaries.serialize_fit(fit, selection) | predictions
        document |= summaries.serialize_absorption(fit.model)
        return print_json(
            document | ({"intervals": summaries.serialize_intervals(bounds)} if bounds else {})
        )
    interval_table = (
        continuous.summarize_intervals(fit.model, bounds)
        if bounds and time_options.time
        else bounds
    )
    horizon_tables = summarize_horizon(fit.model, horizon, predictions)
    print_sections(
        selection, fit, interval_table, summaries.summarize_long_run(fit.model), horizon_tables
    )


def _find_endings(absorbing: Sequence[str], end: str | None, loaded: LoadedData) -> dict[str, Any]:
    """The arguments of `fit_chain`, in which names that are numbers in the data are numbers."""
    from ...backends.symbols import find_unique_values
    from ..timing import find_states

    states = loaded.symbols or find_unique_values(loaded.sequences)
    end_state = {str(state): state for state in states}.get(end or "", end)
    return {"absorbing": find_states(absorbing, states, "--absorbing"), "end": end_state}
