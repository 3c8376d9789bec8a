"""`markovia forecast`."""

from typing import Any

import markovia as mk

from ..options import (
    CovariatesPath,
    DataPath,
    Integer,
    JsonFlag,
    ModelPath,
    OutputPath,
    ReadOptions,
)

DEFAULT_STEPS = 10


def run_forecast(
    model_path: ModelPath,
    data_path: DataPath,
    /,
    *,
    steps: Integer | None = None,
    interval: float | None = None,
    covariates_path: CovariatesPath = None,
    level: float = 0.95,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
    read_options: ReadOptions = ReadOptions(),
) -> None:
    """Predict the next states and observations.

    Args:
        steps: The forecast horizon. By default 10, or the rows of --covariates.
        interval: For a model in continuous time, the time between those steps. By default, 1.
        covariates_path: A table with the model's covariates at each future step.
        level: The coverage of the prediction intervals.
        output: Write here, as CSV, TSV, Parquet or JSON according to the suffix.
    """
    from ...formats.output import write_table
    from .. import covariates, inputs, results
    from ..timing import drop_ambiguous_dates

    model, options = inputs.load_model(model_path), dict[str, Any]()
    if isinstance(model, mk.ContinuousHMM | mk.ContinuousChain):
        options["interval"] = 1.0 if interval is None else interval
    elif interval is not None:
        raise ValueError("--interval requires a model in continuous time")
    if steps is None and covariates_path is None:
        steps = DEFAULT_STEPS
    if isinstance(model, mk.HMM):
        model, loaded = inputs.load_for_model(model, data_path, read_options)
        future = covariates.load_future_covariates(
            model, covariates_path, read_options, loaded, steps
        )
        forecast = model.forecast(drop_ambiguous_dates(loaded), steps, covariates=future, **options)
    elif steps is None or covariates_path:
        raise ValueError("--covariates does not apply to a chain")
    else:
        loaded = inputs.load_for_chain(model, data_path, read_options)
        forecast = model.forecast(drop_ambiguous_dates(loaded), steps, **options)
    columns = results.build_forecast_columns(forecast, loaded.sequences, level)
    write_table(columns, output, as_json, loaded.separator)
