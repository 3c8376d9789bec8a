"""`markovia decode`."""

from collections.abc import Hashable, Sequence
from typing import Annotated

from cyclopts import Parameter

from ...formats.destination import get_format_suffix
from ..console import show_progress
from ..options import DataPath, Device, JsonFlag, ModelPath, OutputPath, ReadOptions, Scheduler


def run_decode(
    model_path: ModelPath,
    data_path: DataPath,
    /,
    *,
    segments: bool = False,
    posterior: bool = False,
    group: Annotated[tuple[str, ...] | None, Parameter(metavar="NAME=STATE,...")] = None,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
    scheduler: Scheduler = None,
    device: Device = None,
    read_options: ReadOptions = ReadOptions(),
) -> None:
    """Compute each step's state and posterior probabilities.

    Args:
        segments: Write one row for each run of one state, not for each step.
        posterior: Maximize the expected number of correct steps, in place of Viterbi decoding.
        group: Report these states as one. Repeat the option for more groups.
        output: Write here, as CSV, TSV, Parquet, JSON or BED according to the suffix.
            FASTA input defaults to BED. From a table, BED requires --sequence and --order.
    """
    from ...formats.output import is_typed_format, write_bed, write_table
    from ...models.segments import resolve_groups
    from .. import inputs, outputs, results

    model, gpu = inputs.load_hmm(model_path), inputs.select_device(device, data_path, scheduler)
    if inputs.is_partitioned(data_path, scheduler):
        if segments or posterior or group:
            raise ValueError(
                "--segments, --posterior and --group do not apply to a Parquet directory"
            )
        return outputs.write_partitions("decode", model, data_path, read_options, scheduler, output)
    groups = _parse_groups(group, model.states) if group else None
    model, loaded = inputs.load_for_model(model, data_path, read_options)
    sequences, suffix = loaded.sequences.with_device(gpu), get_format_suffix(output)
    is_fasta = loaded.format == "fasta"
    is_bed = suffix == ".bed" or (is_fasta and suffix in ("", ".txt") and not (segments or as_json))
    positions = results.parse_genomic_positions(loaded) if is_bed and not is_fasta else None

    with show_progress("Decoding"):
        path = model.posterior_path(sequences) if posterior else None
        if is_bed:
            columns = results.build_bed_columns(
                model.segments(sequences, path, groups=groups), positions
            )
        elif segments or is_fasta:
            columns = results.build_segment_columns(
                model.segments(sequences, path, groups=groups), loaded
            )
        else:
            path, posteriors = path or model.viterbi(sequences), model.smooth(sequences)
            is_typed = is_typed_format(output, as_json)
            columns = results.build_step_columns(
                resolve_groups(model, groups), loaded, path, posteriors, is_typed
            )
    if is_bed:
        write_bed(columns, output)
    else:
        write_table(columns, output, as_json, loaded.separator)


def _parse_groups(texts: Sequence[str], states: Sequence[Hashable]) -> dict[str, list[Hashable]]:
    from ..timing import find_states

    groups: dict[str, list[Hashable]] = {}
    for name, _, members in (text.partition("=") for text in texts):
        if not (name and members):
            raise ValueError(
                f"--group must be like island=A+,C+, not {name + '=' * bool(members)!r}"
            )
        groups.setdefault(name, []).extend(find_states(members.split(","), states, "--group"))
    return groups
