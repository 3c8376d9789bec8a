"""Accuracies and confusions."""

import math


def test_accuracies_and_confusions(tagger):
    """The tagger predicts DET NOUN VERB, and "quacked" is its only unknown word."""
    result = tagger.evaluate([[("the", "DET"), ("duck", "X"), ("quacked", "VERB")]] * 2)
    assert (result.accuracy, result.known_accuracy, result.unknown_accuracy) == (2 / 3, 1 / 2, 1)
    assert result.confusions() == [("X", "NOUN", 2)]
    assert result.summary().tables[0].rows[1] == ["known", "4", "50.00%"]


def test_accuracy_of_no_words_is_nan(tagger):
    assert math.isnan(tagger.evaluate([[("the", "DET")]]).unknown_accuracy)
