"""Training and decoding."""

import itertools
import unicodedata

import numpy as np
import pytest

from markovia.tagging import Tagger, read_conllu

SENTENCES = [["they", "duck"], [], ["the", "duck", "quacked"], ["the", "zebra"]]
EXPECTED_TAGS = [["PRON", "VERB"], [], ["DET", "NOUN", "VERB"], ["DET", "NOUN"]]


def test_tag_ambiguous_and_unknown_words(tagger):
    assert tagger.tag(SENTENCES) == EXPECTED_TAGS
    assert tagger.tag([]) == []
    assert tagger.tag([[], []]) == [[], []]
    assert tagger.tag([["the", "a\0b", "barked"], []]) == [["DET", "NOUN", "VERB"], []]


def test_tag_with_confidence_matches_tag(tagger):
    results = tagger.tag_with_confidence(SENTENCES)
    assert [[tag for tag, _ in pairs] for pairs in results] == EXPECTED_TAGS
    assert all(0.5 < confidence <= 1 for pairs in results for _, confidence in pairs)


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_batch_size_does_not_change_tags(tagger, batch_size, monkeypatch):
    monkeypatch.setattr("markovia.backends.tuning.TAGGING_BATCH_SIZE", batch_size)
    assert tagger.tag([[], *SENTENCES, []]) == [[], *EXPECTED_TAGS, []]


def test_unicode_normal_forms_are_equivalent(tagger):
    composed = [unicodedata.normalize("NFC", "a café 한국어 ﬁne").split()]
    decomposed = [unicodedata.normalize("NFKD", "a café 한국어 ﬁne").split()]
    assert tagger.tag_with_confidence(decomposed) == tagger.tag_with_confidence(composed)
    assert list(map(tagger.is_known_word, composed[0])) == [True, True, False, False]


def test_save_and_load(tagger, tmp_path):
    tagger.save(tmp_path / "tagger.json")
    loaded = Tagger.load(tmp_path / "tagger.json")
    assert loaded == tagger
    assert loaded.tag_with_confidence(SENTENCES) == tagger.tag_with_confidence(SENTENCES)


def test_more_tags_than_states(tmp_path):
    sentences = [[(f"w{i}", f"T{i}"), ("end", "END")] for i in range(300)]
    Tagger.train(sentences).save(tmp_path / "tagger.json")
    assert Tagger.load(tmp_path / "tagger.json").evaluate(sentences).accuracy == 1


def test_single_word_corpus(tmp_path):
    Tagger.train([[("only", "ONE")]]).save(tmp_path / "tagger.json")
    assert Tagger.load(tmp_path / "tagger.json").tag([["other", ""]]) == [["ONE", "ONE"]]


@pytest.mark.parametrize(
    ("method", "sentences", "message"),
    [
        ("tag", ["the", "dog"], r"sentences\[0\] must be a list of words, got 'the'"),
        ("tag", [["a"], ["b", None]], r"sentences\[1\] has None"),
        ("train", [[], ["to", "be"]], r"sentences\[1\] has 'to', not \(word, tag\)"),
        ("train", [[]], "no sentences"),
    ],
)
def test_invalid_sentences(tagger, method, sentences, message):
    with pytest.raises(ValueError, match=message):
        getattr(tagger, method)(sentences)


def compute_word_f1(actual, expected):
    """Of the character ranges of the words, without spaces."""
    actual, expected = (
        set(
            itertools.pairwise(
                np.cumsum([0, *(len(word.replace(" ", "")) for row in rows for word in row)])
            )
        )
        for rows in (actual, expected)
    )
    return 2 * len(actual & expected) / (len(actual) + len(expected))


@pytest.mark.parametrize(("treebank", "min_accuracy"), [("en_ewt", 0.939), ("ko_gsd", 0.937)])
def test_treebank_accuracy(get_dataset_path, treebank, min_accuracy):
    train, test = (
        read_conllu(get_dataset_path(f"treebanks/{treebank}-ud-{split}.conllu"))
        for split in ("train", "test")
    )
    tagger, words = Tagger.train(train), [[word for word, _ in pairs] for pairs in test]
    assert tagger.evaluate(test).accuracy >= min_accuracy
    confidences = [
        confidence for pairs in tagger.tag_with_confidence(words) for _, confidence in pairs
    ]
    assert np.mean(confidences) == pytest.approx(min_accuracy, abs=0.04)
    text = "\n".join(
        "".join(token.text + " " * token.has_space for token in row.tokens) for row in test
    )
    assert compute_word_f1(tagger.split_words(text), words) > 0.985
    if treebank == "en_ewt":
        for each in tagger, tagger.changed(tokenizer=None):  # The second is like an earlier file.
            (words,) = each.split_words("I don't think it's working, sadly.")
            tags = dict(zip(words, each.tag([words])[0], strict=True))
            assert [tags[word] for word in ("n't", "'s", "working", ",")] == [
                "PART",
                "AUX",
                "VERB",
                "PUNCT",
            ]
