"""`markovia sample`."""

import re
from collections.abc import Iterator

import markovia as mk

from ...formats.destination import get_format_suffix, write_output
from ..options import CovariatesPath, Integer, JsonFlag, ModelPath, OutputPath, ReadOptions

DEFAULT_LENGTH = 100
MAX_SEQUENCES = 10_000_000


def run_sample(
    model_path: ModelPath,
    /,
    *,
    length: Integer | None = None,
    sequences: Integer = 1,
    covariates_path: CovariatesPath = None,
    seed: Integer | None = None,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
    read_options: ReadOptions = ReadOptions(),
) -> None:
    """Simulate sequences from a model.

    Args:
        length: The steps in each sequence.
            By default 100, the rows of --covariates, or until a model with end probabilities ends.
        sequences: The number of sequences.
        covariates_path: A table with the model's covariates at each step.
        seed: The random seed. By default, each run differs.
        output: Write here, as CSV, TSV, Parquet, JSON or FASTA according to the suffix.
    """
    import numpy as np

    from ...core.validation import create_rng, validate_integer
    from ...formats.source import SUFFIXES
    from .. import covariates, results, timing

    model, rng = mk.load(model_path), create_rng(seed)
    count = validate_integer(sequences, "--sequences", 1, MAX_SEQUENCES)
    if not hasattr(model, "sample"):
        raise ValueError(f"{model_path} holds a {type(model).__name__}, which cannot be sampled")
    loaded = covariates.load_covariates(model, covariates_path, read_options)
    if length is None and not loaded and getattr(model, "end", None) is None:
        length = DEFAULT_LENGTH
    if loaded:
        steps = covariates.select_steps(loaded.sequences, length, count)
        options = {}
        if isinstance(model, mk.ContinuousHMM):
            times = np.asarray(timing.add_times(loaded).sequences.times)
            options["times"] = loaded.sequences.restore_row_order(times)[steps.values]
        states_or_times, observations = model.sample(covariates=steps, seed=rng, **options)
    elif length is None or isinstance(model, mk.ContinuousChain):  # The step counts are random.
        samples = [model.sample(length, seed=rng) for _ in range(count)]
        states_or_times, values = map(np.concatenate, zip(*samples, strict=True))
        observations = mk.Sequences(values, [len(sample[0]) for sample in samples])
    else:
        states_or_times, observations = model.sample([length] * count, seed=rng)

    if output and get_format_suffix(output) in SUFFIXES["fasta"]:
        write_output(_format_records(observations, output), output)
    else:
        from ...formats.output import is_typed_format, write_table

        columns = results.build_sample_columns(model, states_or_times, observations)
        if isinstance(model, mk.ContinuousHMM) and not loaded:
            columns[str(model.time or "time")] = observations.times
        if loaded:
            is_typed = is_typed_format(output, as_json)
            columns = results.add_covariate_columns(columns, loaded, steps.values, is_typed)
        write_table(columns, output, as_json, loaded.separator if loaded else None)


def _format_records(sequences: mk.Sequences, output: str) -> Iterator[str]:
    from ...formats.fasta import format_fasta

    for number, letters in enumerate(sequences, 1):
        text = letters.tobytes().decode("utf-32-le") if letters.dtype == "U1" else ""
        if not re.fullmatch(r"[!-=?-~]+", text):  # Printable ASCII, except > and space.
            raise ValueError(f"{output} is FASTA, which requires a model whose symbols are letters")
        yield format_fasta(f"sample_{number}", text)
