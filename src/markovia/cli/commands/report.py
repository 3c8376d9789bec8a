"""`markovia report`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import markovia as mk

from ...formats.destination import write_output
from ..console import print_json, print_notice, show_progress
from ..options import DataPath, Horizon, JsonFlag, ModelPath, OutputPath, ReadOptions


def run_report(
    model_path: ModelPath,
    data_path: DataPath | None = None,
    /,
    *,
    overlay: Annotated[str | None, Parameter(metavar="COLUMN")] = None,
    horizon: Horizon = None,
    output: OutputPath = "report.html",
    as_json: JsonFlag = False,
    read_options: ReadOptions = ReadOptions(),
) -> None:
    """Write one HTML page of plots and parameters.

    Args:
        data_path: The data. A chain needs none.
        overlay: Another column, such as a price, to color by state.
        output: Write the page here.
    """
    from ... import plots
    from .. import inputs, timing

    model, data = inputs.load_model(model_path), None
    coordinates, degrees = read_options.coordinates, read_options.degrees
    if data_path is None and isinstance(model, mk.HMM):
        raise ValueError("the report of a hidden model requires a data file")
    if data_path is not None:
        if isinstance(model, mk.HMM):
            model, loaded = inputs.load_for_model(model, data_path, read_options)
        else:
            loaded = inputs.load_for_chain(model, data_path, read_options)
        data = timing.drop_ambiguous_dates(loaded)
        if loaded.table and (names := [*filter(None, [overlay]), *(coordinates or ())]):
            from ...formats.steps import add_source_columns

            data = add_source_columns(loaded.table, data, dict.fromkeys(names))
    with show_progress("Drawing"):
        page = plots.report(
            model,
            data,
            overlay=overlay,
            coordinates=coordinates,
            degrees=degrees,
            horizon=horizon,
            title=Path(data_path or model_path).name,
        )
    write_output([page], output)
    print_notice(f"Saved {output}")
    if as_json:
        print_json({"report": output})
