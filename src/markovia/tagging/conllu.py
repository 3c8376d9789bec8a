"""CoNLL-U documents, which can be written back with only their tags changed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.files import FilePath
from ..core.validation import validate_choice
from .tokenizer import TaggedSentence, Token

_FIELD_COUNT = 10
_TAG_FIELDS = {"upos": 3, "xpos": 4}
_NO_SPACE = "SpaceAfter=No"


class Document:
    """CoNLL-U `text`, called `name` in error messages.

    Comments, multiword tokens and empty nodes are preserved, but not tagged.

    Attributes:
        sentences: For each sentence, the line index and the fields of each word.
    """

    def __init__(self, text: str, name: str = "the text") -> None:
        self.name, self.lines = name, text.split("\n")
        self.sentences: list[list[tuple[int, list[str]]]] = []
        self._multiword_rows: dict[int, list[str]] = {}  # By the line index of the first word.
        in_sentence = False
        for index, line in enumerate(self.lines):
            if not line.strip():
                in_sentence = False
            elif not line.startswith("#"):
                fields = line.rstrip("\t ").split("\t")
                has_id = fields[0].replace("-", "", 1).replace(".", "", 1).isdecimal()
                if len(fields) != _FIELD_COUNT or not has_id:
                    expected = f"{_FIELD_COUNT} tab-separated fields, starting with a numeric ID"
                    raise ValueError(f"line {index + 1} of {name} is not CoNLL-U: needs {expected}")
                if fields[0].isdecimal():
                    if not in_sentence or fields[0] == "1":
                        self.sentences.append([])
                    self.sentences[-1].append((index, fields))
                    in_sentence = True
                elif "-" in fields[0]:
                    self._multiword_rows[index + 1] = fields

    def list_words(self) -> list[list[str]]:
        """List the words of each sentence."""
        return [[fields[1] for _, fields in sentence] for sentence in self.sentences]

    def list_tagged_sentences(self, column: str) -> list[TaggedSentence]:
        """List the (word, tag) pairs of each sentence. `column` is "upos" or "xpos"."""

        def get_pair(index: int, fields: list[str]) -> tuple[str, str]:
            if (tag := fields[_TAG_FIELDS[column]].strip()) in ("_", ""):
                raise ValueError(f"line {index + 1} of {self.name} has no {column.upper()} tag")
            return fields[1], tag

        sentences = [TaggedSentence(get_pair(*word) for word in each) for each in self.sentences]
        for tagged, sentence in zip(sentences, self.sentences, strict=True):
            tagged.tokens = self._list_tokens(sentence)
        return sentences

    def _list_tokens(self, sentence: list[tuple[int, list[str]]]) -> list[Token]:
        tokens, start = [], 0
        while start < len(sentence):
            index, word_fields = sentence[start]
            fields = self._multiword_rows.get(index, word_fields)
            words: tuple[str, ...] = (word_fields[1],)
            if fields is not word_fields:
                size = int(fields[0].partition("-")[2].partition(".")[0] or 0) - int(word_fields[0])
                words += tuple(
                    each[1] for _, each in sentence[start + 1 : start + 1 + max(size, 0)]
                )
            tokens.append(Token(fields[1], words, _NO_SPACE not in fields[-1]))
            start += len(words)
        return tokens

    def format_with_tags(
        self, column: str, tags: Sequence[Sequence[tuple[str, float | None]]]
    ) -> str:
        """Format the text with each (tag, confidence) of `tags` in `column` and the MISC field."""
        lines = self.lines.copy()
        for sentence, sentence_tags in zip(self.sentences, tags, strict=True):
            for (index, fields), (tag, confidence) in zip(sentence, sentence_tags, strict=True):
                fields = fields.copy()
                fields[_TAG_FIELDS[column]] = tag
                if confidence is not None:
                    items = [item for item in fields[-1].split("|") if item != "_"]
                    items = [item for item in items if not item.startswith("Confidence=")]
                    fields[-1] = "|".join([*items, f"Confidence={confidence:.4f}"])
                lines[index] = "\t".join(fields)
        return "\n".join(lines)


def read_conllu(path: FilePath, column: str = "upos") -> list[TaggedSentence]:
    """Read the tagged sentences of a CoNLL-U file, for `Tagger.train` or `Tagger.evaluate`.

    Args:
        path: A file in UTF-8.
        column: The column of the tags, "upos" or "xpos".

    Returns:
        For each sentence, a list of (word, tag) pairs. It also remembers the spacing and the
        multiword tokens, from which `Tagger.train` learns to split plain text.

    Raises:
        ValueError: A line is not CoNLL-U, or a word has no tag.
    """
    validate_choice(column, "column", *_TAG_FIELDS)
    return Document(Path(path).read_text("utf-8-sig"), str(path)).list_tagged_sentences(column)


def build_document(sentences: Iterable[Sequence[Token]]) -> Document:
    """A document with no tags. Sentences with no token are skipped."""
    lines = []
    for tokens in filter(None, sentences):
        text = "".join(token.text + " " * token.has_space for token in tokens).rstrip()
        lines.append(f"# text = {text}")
        count = 0
        for text, words, has_space in tokens:
            rows = [(str(number), word) for number, word in enumerate(words, count + 1)]
            count += len(words)
            if len(words) > 1:
                rows.insert(0, (f"{rows[0][0]}-{count}", text))
            for index, row in enumerate(rows):
                lines.append("\t".join([*row, *"_" * 7, "_" if has_space or index else _NO_SPACE]))
        lines.append("")
    return Document("\n".join([*lines, ""]))
