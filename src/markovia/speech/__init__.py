"""A small-vocabulary speech recognizer, with a left-to-right HMM for each word."""

from ..core.extras import require_extra

with require_extra("speech"):
    from .recognizer import Recognizer
    from .transcripts import RecognizedWord, Word, WordErrors, as_textgrid, word_errors

__all__ = ["RecognizedWord", "Recognizer", "Word", "WordErrors", "as_textgrid", "word_errors"]
