"""`markovia score`."""

import markovia as mk

from ..console import show_progress
from ..options import DataPath, Device, JsonFlag, ModelPath, OutputPath, ReadOptions, Scheduler


def run_score(
    model_path: ModelPath,
    data_path: DataPath,
    /,
    *,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
    scheduler: Scheduler = None,
    device: Device = None,
    read_options: ReadOptions = ReadOptions(),
) -> None:
    """Compute the log-likelihood of each sequence.

    Args:
        output: Write here, as CSV, TSV, Parquet or JSON according to the suffix.
    """
    from ...formats.output import write_table
    from ...models.columns import build_score_columns
    from .. import inputs, outputs

    model = mk.load(model_path)
    if not isinstance(model, mk.HMM | mk.MarkovChain | mk.HigherOrderChain):
        raise ValueError(f"{model_path} holds a {type(model).__name__}, which cannot be scored")
    gpu = inputs.select_device(device, data_path, scheduler)
    if gpu and not isinstance(model, mk.HMM):
        raise ValueError(f"--device applies to hidden models, not to a {type(model).__name__}")
    if inputs.is_partitioned(data_path, scheduler):
        return outputs.write_partitions("score", model, data_path, read_options, scheduler, output)
    if isinstance(model, mk.HMM):
        model, loaded = inputs.load_for_model(model, data_path, read_options)
        sequences = loaded.sequences.with_device(gpu)
    else:
        loaded = inputs.load_for_chain(model, data_path, read_options)
        sequences = loaded.sequences
    with show_progress("Scoring"):
        columns = build_score_columns(sequences, model.log_likelihood(sequences), "sequence")
    write_table(columns, output, as_json, loaded.separator)
