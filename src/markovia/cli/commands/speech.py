"""`markovia speech` and its subcommands."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from ...formats.destination import get_format_suffix, write_output
from ..console import print_json, print_notice, show_progress
from ..options import Encoding, Integer, JsonFlag, ModelPath, NearNames, OutputPath, PathString

MANIFEST_COLUMNS = "path", "transcript"

type ManifestPath = Annotated[
    PathString, Parameter(help="A table with the columns path and transcript.")
]

app = App(name="speech", help="Train and run a speech recognizer.", version_flags=())


@Parameter(name="*")
@dataclass(frozen=True)
class ManifestOptions:
    """How to read a table of recordings."""

    near_names: NearNames = None
    encoding: Encoding = None


@app.command(name="train")
def train_recognizer(
    manifest_path: ManifestPath,
    /,
    *,
    states: Integer | None = None,
    components: Integer | None = None,
    copies: Integer | None = None,
    output: OutputPath = "recognizer.json",
    as_json: JsonFlag = False,
    options: ManifestOptions = ManifestOptions(),
) -> None:
    """Train word models on recordings.

    Args:
        states: The states in each word.
        components: The Gaussian components in each state.
        copies: The augmented copies of each recording. By default, about two hours of audio.
        output: Save the recognizer here.
    """
    from ...speech import Recognizer
    from .. import outputs

    sizes = {"states": states, "components": components, "copies": copies}
    overrides = {name: size for name, size in sizes.items() if size is not None}
    with show_progress("Reading") as update_bar:
        paths, transcripts = _read_manifest(manifest_path, options)
        progress = partial(update_bar, "Training")
        recognizer = Recognizer.train(paths, transcripts, **overrides, progress=progress)
    outputs.save_application(recognizer, output, as_json)


@app.command(name="recognize")
def recognize_recordings(
    model_path: ModelPath,
    audio_paths: list[PathString],
    /,
    *,
    words: bool = False,
    min_confidence: float | None = None,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
) -> None:
    """Transcribe recordings, as a table with the columns path and transcript.

    Args:
        audio_paths: Audio files.
        words: Write a row for each word, with its start, end and confidence.
        min_confidence: From 0 to 1. A word below it is rejected.
        output: Write the table here.
    """
    from ...formats.output import write_table
    from ...speech import RecognizedWord, Recognizer

    options = {} if min_confidence is None else {"min_confidence": min_confidence}
    with show_progress("Recognizing"):
        results = Recognizer.load(model_path).recognize_words(audio_paths, **options)
    directory = Path(output or "").parent
    paths = [p if os.path.isabs(p) else os.path.relpath(p, directory) for p in audio_paths]
    if words:
        rows = [(path, *word) for path, each in zip(paths, results, strict=True) for word in each]
        names = "path", *RecognizedWord._fields
        write_table(
            {name: [row[i] for row in rows] for i, name in enumerate(names)}, output, as_json
        )
    else:
        transcripts = [" ".join(word.word for word in each) for each in results]
        write_table({"path": paths, "transcript": transcripts}, output, as_json)


@app.command(name="align")
def align_transcript(
    model_path: ModelPath,
    audio_path: PathString,
    words: list[str],
    /,
    *,
    textgrid: bool = False,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the start and end time of each word.

    Args:
        audio_path: An audio file.
        words: Its transcript.
        textgrid: Write Praat's TextGrid format.
        output: Write here, as a table or a .TextGrid.
    """
    from ...formats.output import write_table
    from ...speech import Recognizer, Word, as_textgrid
    from ...speech.audio import read_audio

    (alignment,) = Recognizer.load(model_path).align([audio_path], [" ".join(words)])
    if textgrid or get_format_suffix(output) == ".textgrid":
        write_output([as_textgrid(alignment, read_audio(audio_path).duration)], output)
    else:
        values = zip(*alignment, strict=True)
        write_table(dict(zip(Word._fields, values, strict=True)), output, as_json)


@app.command(name="evaluate")
def evaluate_recognizer(
    model_path: ModelPath,
    manifest_path: ManifestPath,
    /,
    *,
    as_json: JsonFlag = False,
    options: ManifestOptions = ManifestOptions(),
) -> None:
    """Measure the word error rate."""
    from ...speech import Recognizer, word_errors

    recognizer = Recognizer.load(model_path)
    paths, transcripts = _read_manifest(manifest_path, options, recognizer.words)
    with show_progress("Recognizing"):
        errors = word_errors(transcripts, recognizer.recognize(paths))
    if as_json:
        return print_json(errors._asdict() | {"word_error_rate": errors.rate})
    correct_count = errors.recordings - errors.wrong_recordings
    error_counts = f"{errors.errors:,} error(s) in {errors.words:,} words"
    print(f"word error rate {errors.rate:.2%}: {error_counts}")
    print(f"{correct_count:,} of {errors.recordings:,} recordings without errors")


@app.command(name="adapt")
def adapt_recognizer(
    model_path: ModelPath,
    manifest_path: ManifestPath,
    /,
    *,
    output: OutputPath = "adapted.json",
    as_json: JsonFlag = False,
    options: ManifestOptions = ManifestOptions(),
) -> None:
    """Adapt a recognizer to one speaker.

    Args:
        output: Save the adapted recognizer here.
    """
    from ...speech import Recognizer
    from .. import outputs

    recognizer = Recognizer.load(model_path)
    paths, transcripts = _read_manifest(manifest_path, options, recognizer.words)
    outputs.save_application(recognizer.adapt(paths, transcripts), output, as_json)


def _read_manifest(
    path: str, options: ManifestOptions, vocabulary: Iterable[str] = ()
) -> tuple[list[str], list[str]]:
    """Return the audio paths and transcripts. Paths in the table are relative to its directory."""
    from ...formats.cells import describe_reading, read_table
    from ...formats.columns import parse_text
    from ...formats.names import tokenize_lines
    from ...formats.source import InputFile

    source = InputFile(path, encoding=options.encoding)
    table = read_table(source, *source.read_contents(), MANIFEST_COLUMNS)
    print_notice(describe_reading(source, len(table.frame), table.skipped_lines, table.row_noun))
    names, transcripts = (parse_text(table, table.find_column(name)) for name in MANIFEST_COLUMNS)
    audio_paths = []
    for row, name in enumerate(names):
        if name is None:
            raise ValueError(f"{table.format_location(row)} lacks a path")
        audio_path = Path(path).parent / name
        if not audio_path.is_file():
            raise ValueError(f"{table.format_location(row)}: there is no file {audio_path}")
        audio_paths.append(str(audio_path))
    words = tokenize_lines(
        [each or "" for each in transcripts], options.near_names, vocabulary, table.format_location
    )
    return audio_paths, list(map(" ".join, words))
