"""Reading and writing CoNLL-U."""

import pytest

from markovia.tagging import conllu
from markovia.tagging.tokenizer import Token


def test_multiword_tokens_and_empty_nodes_are_not_words(conllu_text):
    assert conllu.Document(conllu_text).list_tagged_sentences("xpos") == [
        [("they", "PRP"), ("duck", "VB")]
    ]


def test_confidence_replaces_previous_confidence(conllu_text):
    text = conllu.Document(conllu_text).format_with_tags("upos", [[("X", 0.25), ("X", 0.25)]])
    text = conllu.Document(text).format_with_tags("upos", [[("X", 0.5), ("X", 1.0)]])
    expected = conllu_text.replace("nsubj\t_\t_", "nsubj\t_\tConfidence=0.5000")
    assert text == expected.replace("SpaceAfter=No", "SpaceAfter=No|Confidence=1.0000")


def test_document_of_tokens_round_trips():
    tokens = [
        Token("du", ("de", "le"), True),
        Token("l'", ("l'",), False),
        Token("a", ("a",), True),
    ]
    text = conllu.build_document([tokens, []]).format_with_tags("upos", [[("X", None)] * 4])
    assert text.startswith("# text = du l'a\n1-2\tdu\t")
    (sentence,) = conllu.Document(text).list_tagged_sentences("upos")
    assert sentence.tokens == tokens


def test_errors_give_line_number():
    with pytest.raises(ValueError, match="line 2 of the text is not CoNLL-U"):
        conllu.Document("# note\n1 dog NOUN\n")
    with pytest.raises(ValueError, match="line 1 of the text has no UPOS tag"):
        conllu.Document("1\tdog" + "\t_" * 8).list_tagged_sentences("upos")
