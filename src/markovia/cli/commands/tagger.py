"""`markovia tagger` and its subcommands."""

from collections.abc import Sequence
from typing import Literal

from cyclopts import App

from ...formats.destination import write_output
from ..console import format_json, print_json, print_sections, show_progress
from ..options import Encoding, JsonFlag, ModelPath, OutputPath, PathString

FORMAT_DETECTION_LENGTH = 100_000
CONLLU_TAB_COUNT = 9

type TaggedSentence = list[tuple[str, str]]  # Each word and its tag.
type SentenceTags = Sequence[tuple[str, float | None]]  # Each word's tag and confidence.

app = App(name="tagger", help="Train and run a part-of-speech tagger.", version_flags=())


@app.command(name="train")
def train_tagger(
    data_paths: list[PathString],
    /,
    *,
    tags: Literal["upos", "xpos"] = "upos",
    encoding: Encoding = None,
    output: OutputPath = "tagger.json",
    as_json: JsonFlag = False,
) -> None:
    """Train a tagger on CoNLL-U files.

    Args:
        data_paths: CoNLL-U files.
        tags: The column of tags to learn.
        output: Save the tagger here.
    """
    from ...tagging import Tagger
    from .. import outputs

    with show_progress("Training"):
        tagger = Tagger.train(_read_sentences(data_paths, tags, encoding), column=tags)
    outputs.save_application(tagger, output, as_json)


@app.command(name="tag")
def tag_file(
    model_path: ModelPath,
    data_path: PathString = "-",
    /,
    *,
    format: Literal["conllu", "text", "tokens"] | None = None,
    confidence: bool = False,
    encoding: Encoding = None,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
) -> None:
    """Tag a file, and write CoNLL-U.

    Args:
        data_path: CoNLL-U, or text with one sentence on each line.
        format: By default, conllu or text, as detected from the file.
            Text is split as in the training data, and tokens only at spaces.
        confidence: Also write each tag's posterior probability.
        output: Write here.
    """
    from ...tagging import Tagger, conllu
    from ...tagging.tokenizer import split_at_spaces

    tagger = Tagger.load(model_path)
    text, name = _read_text(data_path, encoding)
    is_conllu = format == "conllu" if format else _is_conllu(data_path, text)
    if is_conllu:
        document = conllu.Document(text, name)
    else:
        split_text = split_at_spaces if format == "tokens" else tagger.split_tokens
        document = conllu.build_document(split_text(text))
    sentences = document.list_words()
    tagged: Sequence[SentenceTags]
    if confidence:
        tagged = tagger.tag_with_confidence(sentences)
    else:
        tagged = [[(tag, None) for tag in tags] for tags in tagger.tag(sentences)]
    if as_json:
        content = format_json(list(map(_build_records, sentences, tagged, strict=True)))
    else:
        content = document.format_with_tags(tagger.column, tagged)
    write_output([content], output)


@app.command(name="evaluate")
def evaluate_tagger(
    model_path: ModelPath,
    data_paths: list[PathString],
    /,
    *,
    encoding: Encoding = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure a tagger's accuracy.

    Args:
        data_paths: CoNLL-U files with the reference tags.
    """
    from ...tagging import Tagger

    tagger = Tagger.load(model_path)
    evaluation = tagger.evaluate(_read_sentences(data_paths, tagger.column, encoding))
    if as_json:
        names = "accuracy", "known_accuracy", "unknown_accuracy"
        scores = {name: getattr(evaluation, name) for name in names}
        print_json(scores | {"confusions": evaluation.confusions()})
    else:
        print_sections(evaluation)


def _build_records(words: list[str], tags: SentenceTags) -> list[dict[str, object]]:
    return [
        {"word": word, "tag": tag, **({} if confidence is None else {"confidence": confidence})}
        for word, (tag, confidence) in zip(words, tags, strict=True)
    ]


def _is_conllu(path: str, text: str) -> bool:
    lines = text[:FORMAT_DETECTION_LENGTH].split("\n")
    return ".conll" in path.lower() or any(line.count("\t") == CONLLU_TAB_COUNT for line in lines)


def _read_text(path: str, encoding: str | None) -> tuple[str, str]:
    """Return a file's text, and its name for error messages."""
    from ...formats.source import InputFile

    source = InputFile(path, encoding=encoding)
    return source.decode_text(source.read_contents()[1]), source.name


def _read_sentences(paths: list[str], column: str, encoding: str | None) -> list[TaggedSentence]:
    from ...tagging.conllu import Document

    sentences: list[TaggedSentence] = []
    for path in paths:
        sentences += Document(*_read_text(path, encoding)).list_tagged_sentences(column)
    return sentences
