"""Word errors and TextGrids."""

import re

from markovia.speech import Word, as_textgrid, word_errors


def test_word_errors():
    assert word_errors(["a b c", "d"], ["a x c e", "d"]) == (4, 2, 2, 1)
    assert word_errors(right=["a b c"], found=["b c"]).rate == 1 / 3


def test_textgrid_fills_pauses_and_escapes_quotes():
    text = as_textgrid([Word('say "a"', 0.5, 0.9)], 1.0)
    assert "intervals: size = 3" in text
    intervals = re.findall(r"xmin = (\S+)\s+xmax = (\S+)\s+text = (.*)", text)
    assert intervals == [("0.0", "0.5", '""'), ("0.5", "0.9", '"say ""a"""'), ("0.9", "1.0", '""')]
