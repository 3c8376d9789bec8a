"""Splitting plain text, as a small treebank does."""

import unicodedata

import numpy as np
import pytest

from markovia.tagging import Tagger
from markovia.tagging.tokenizer import TaggedSentence, Token

from .mutations import REPLACEMENTS, SAMPLE_DIRECTORY, list_fields, read_sample, write_mutation


def create_sentence(noun, other):
    """French: "du NOUN, l'OTHER etc. WORD."."""
    texts = [
        (noun, False),
        (",", True),
        ("l'", False),
        (other, True),
        ("etc.", True),
        (noun + other, False),
        (".", True),
    ]
    tokens = [
        Token("du", ("de", "le"), True),
        *(Token(text, (text,), has_space) for text, has_space in texts),
    ]
    sentence = TaggedSentence((word, "X") for token in tokens for word in token.words)
    sentence.tokens = tokens
    return sentence


@pytest.fixture(scope="module")
def french_tagger():
    words = ["".join(row) for row in np.random.default_rng(0).choice(list("aeilmnorstu"), (60, 5))]
    return Tagger.train(map(create_sentence, words[::2], words[1::2], strict=True))


def test_splits_follow_the_treebank(french_tagger, tmp_path):
    french_tagger.save(tmp_path / "tagger.json")
    loaded = Tagger.load(tmp_path / "tagger.json")
    assert loaded == french_tagger
    expected = [["De", "le", "pain", ",", "l'", "eau"], ["etc.", "voila", "."]]
    assert loaded.split_words("Du pain, l'eau\n\n etc. voila.") == expected


def test_typography_does_not_change_splits_or_tags(french_tagger):
    text = "l\u2019\xe9t\xe9, \ud55c\uae00."
    for form in "NFC", "NFD":
        actual = french_tagger.split_words(unicodedata.normalize(form, text))
        assert actual == [["l\u2019", "\xe9t\xe9", ",", "\ud55c\uae00", "."]]
    tagger = Tagger.train(
        [[(word, "NOUN")] for word in "abcdef"] + [[('"', "PUNCT")], [("n't", "PART")]] * 20
    )
    assert tagger.tag([["\u201c"], ["\u201d"], ["n\u2019t"]]) == [["PUNCT"], ["PUNCT"], ["PART"]]


def test_no_character_is_lost(french_tagger):
    rng = np.random.default_rng(0)
    alphabet = [*"al',. \t\x1e\x1f\x00\u0301\u200d\ud800", "\U0001f44d", "\u0130"]
    text = "".join(rng.choice(np.array(alphabet, object), 3000))
    words = [word for sentence in french_tagger.split_words(text) for word in sentence]
    assert "".join(words) == "".join(unicodedata.normalize("NFC", text).split())
    assert all(word.split() == [word] for word in words)
    assert len(french_tagger.tag([words])[0]) == len(words)
    assert french_tagger.split_words(" \n") == []


def test_saved_samples_split_text():
    assert Tagger.load(SAMPLE_DIRECTORY / "tagger.json").split_words("the zebra") == [
        ["the", "zebra"]
    ]
    tagger = Tagger.load(SAMPLE_DIRECTORY / "tokenizing-tagger.json")
    assert tagger.split_words("du pain, l'eau") == [["de", "le", "pain", ",", "l'", "eau"]]


def test_damaged_tokenizer_is_rejected_or_usable(tmp_path):
    sample = read_sample("tokenizing-tagger.json")
    for field in list_fields(sample["tokenizer"], ("tokenizer",)):
        for replacement in REPLACEMENTS if field[-1] < 2 else ():
            try:
                tagger = Tagger.load(
                    write_mutation(tmp_path / "tagger.json", sample, field, replacement)
                )
            except ValueError:
                continue
            assert len(tagger.split_words("du pain")[0]) >= 2
