"""`markovia filter`."""

from pathlib import Path

import markovia as mk

from ...formats.destination import write_output
from ..console import format_json
from ..options import JsonFlag, ModelPath, PathString, ReadOptions


def run_filter(
    model_path: ModelPath,
    data_path: PathString = "-",
    /,
    *,
    state: PathString | None = None,
    as_json: JsonFlag = False,
    read_options: ReadOptions = ReadOptions(),
) -> None:
    """Print each line's state probabilities as the line arrives.

    Args:
        data_path: A table, or - for standard input.
        state: Resume from this file if it exists, and save to it before each answer.
    """
    from ...core.serialization import load_as
    from ...formats.output import write_table
    from .. import inputs, results
    from ..streaming import filter_lines

    model = inputs.load_hmm(model_path)
    if read_options.sequence or read_options.order or read_options.labels:
        raise ValueError("--sequence, --order and --labels do not apply to filter")
    if read_options.format not in (None, "table", "excel", "parquet"):
        raise ValueError(f"filter requires a table, not --format {read_options.format}")
    stream = load_as(state, mk.Stream) if state and Path(state).exists() else model.stream()
    if stream.model != model:
        raise ValueError(f"--state {state} was saved with another model than {model_path}")
    source = inputs.create_input_file(data_path, read_options)
    updates = filter_lines(stream, source, read_options)
    for index, probabilities in enumerate(updates):
        if state:  # Save first, so that the file includes every line that has been answered.
            stream.save(state)
        columns = results.build_filter_columns(stream, probabilities)
        if as_json:
            rows = zip(*columns.values(), strict=True)
            write_output(format_json(dict(zip(columns, row, strict=True))) for row in rows)
        else:
            write_table(columns, None, header=index == 0)
