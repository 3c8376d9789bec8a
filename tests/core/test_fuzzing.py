"""Seeded random edits of model files and CoNLL-U either parse, or raise `ValueError`."""

import gzip
import json
import random
import re
from contextlib import suppress

import pytest

import markovia as mk
from markovia.tagging import Tagger, conllu
from markovia.tagging.tokenizer import split_at_spaces
from tests.core.test_damaged_files import REPLACEMENTS, SAMPLE_PATHS

ITERATION_COUNT = 200
JSON_TOKEN_PATTERN = r'"[^"]*"|[-+.\w]+'
JSON_TOKENS = [*map(json.dumps, REPLACEMENTS), "1e308", "1e-320", "1e999", '"\\ud800"', '""']
CONLLU_TOKENS = ["", "_", "\t", "\n", "\n\n", "\r", " ", "#", "0", "1-2", "1.1", "²", "٣", "\0"]
CONLLU_TOKENS += ["Confidence=", "|", "\u2028", "9" * 5000]
CONLLU_TEXT = "# text\n1-2\tab" + "\t_" * 8 + "\n"
CONLLU_TEXT += conllu.build_document(split_at_spaces("a b\nc")).format_with_tags(
    "upos", [[("X", 0.5), ("Y", None)], [("X", None)]]
)


def mutate_tokens(text, pattern, replacements, rng):
    """Replace one to three matches of `pattern`, by other matches or by `replacements`."""
    parts = re.split(f"({pattern})", text)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(1, len(parts), 2)
        parts[index] = rng.choice(rng.choice([parts[1::2], replacements]))
    return "".join(parts)


def mutate_bytes(content, rng):
    start = rng.randrange(len(content))
    return content[:start] + rng.randbytes(rng.randrange(3)) + content[start + rng.randrange(9) :]


@pytest.mark.parametrize("sample_path", SAMPLE_PATHS, ids=lambda path: path.stem)
def test_model_file(sample_path, tmp_path):
    text, path, rng = sample_path.read_text("utf-8"), tmp_path / "model.json", random.Random(0)
    for _ in range(ITERATION_COUNT):
        content = mutate_tokens(text, JSON_TOKEN_PATTERN, JSON_TOKENS, rng).encode()
        content = gzip.compress(content, mtime=0) if rng.random() < 0.1 else content
        path.write_bytes(mutate_bytes(content, rng) if rng.random() < 0.2 else content)
        with suppress(ValueError):
            repr(mk.load(path))


def test_conllu():
    rng = random.Random(0)
    for _ in range(ITERATION_COUNT):
        with suppress(ValueError):
            document = conllu.Document(mutate_tokens(CONLLU_TEXT, r"\s|\S+", CONLLU_TOKENS, rng))
            tags = [[("X", 0.5)] * len(words) for words in document.list_words()]
            document.format_with_tags("upos", tags)
            tagger = Tagger.train(document.list_tagged_sentences("upos"))
            tagger.tag_with_confidence(document.list_words())
