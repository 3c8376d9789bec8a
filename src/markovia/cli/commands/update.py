"""`markovia update`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import markovia as mk

from ...core.files import SaveThrottle
from ..console import print_json, print_notice, print_sections
from ..options import JsonFlag, ModelPath, OutputPath, PathString, ReadOptions

if TYPE_CHECKING:
    from ..streaming import BlockFeeder


def run_update(
    model_path: ModelPath,
    data_path: PathString = "-",
    /,
    *,
    weight: float = 1000.0,
    half_life: float | None = None,
    state: PathString | None = None,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
    read_options: ReadOptions = ReadOptions(),
) -> None:
    """Update a model from lines as they arrive, by online EM in constant memory.

    Args:
        data_path: A table, or - for standard input. Several sequences are read at once.
        weight: The number of steps that the model counts as, such as the number it was fitted to.
        half_life: The steps after which data has half its weight. By default, none is forgotten.
        state: Resume from this file if it exists, and keep saving the learner to it.
        output: Keep saving the current model here.
    """
    from ...core.serialization import encode_value
    from .. import inputs
    from ..streaming import BlockFeeder

    if state and output and Path(state).resolve() == Path(output).resolve():
        raise ValueError(f"--state and --output are both {state}, but must be different files")
    model = inputs.load_hmm(model_path)
    if state and Path(state).exists():
        learner = _resume_learner(state, model, half_life)
    else:
        learner = mk.OnlineEM(model, weight=weight, half_life=half_life)

    feeder, first_step, throttle = BlockFeeder(learner), learner.steps, SaveThrottle()

    def save_progress() -> None:
        if state:
            feeder.learner.save(state)
        if output:
            feeder.learner.model.save(output)

    try:
        for _ in _feed_learner(feeder, data_path, read_options):
            throttle.save_if_due(save_progress)
    finally:  # After an invalid line or Ctrl-C, too.
        if (learner := feeder.learner).steps > first_step:
            save_progress()
            for path in filter(None, (state, output)):
                print_notice(f"Saved {path}, after {learner.steps:,} steps")
    if as_json:
        totals = {"steps": learner.steps, "log_likelihood": learner.log_likelihood}
        return print_json(totals | {"model": encode_value(learner.model)})
    print_sections(learner.model.summary())


def _resume_learner(path: str, model: mk.HMM, half_life: float | None) -> mk.OnlineEM:
    from ...core.serialization import load_as

    learner = load_as(path, mk.OnlineEM)
    saved, current = (
        (each.states, each.schema, type(each.emission), each.emission.vocabularies)
        for each in (learner.model, model)
    )
    if saved != current:
        raise ValueError(f"--state {path} was saved with other states, columns or emission")
    if half_life not in (None, learner.half_life):
        saved_value = learner.half_life or "none"
        raise ValueError(f"--half-life is {half_life:g}, but --state {path} has {saved_value}")
    return learner


def _feed_learner(feeder: BlockFeeder, path: str, options: ReadOptions) -> Iterator[object]:
    """Yield after each update."""
    from .. import inputs
    from ..streaming import process_lines

    model, source = feeder.learner.model, inputs.create_input_file(path, options)
    is_table = (source.format or source.get_suffix_format()) in (None, "table", "excel", "parquet")
    has_sequences = options.sequence or options.wide or model.schema.sequence or model.file_format
    if is_table and not (has_sequences or options.order or options.labels or options.coordinates):
        yield from process_lines(model, source, options, feeder.add_batch)
    else:  # The columns are in the model's order, although the file may name them differently.
        data = inputs.load_for_model(model, path, options)[1].sequences
        yield feeder.learner.update_sequences(data.with_values(data.values))
