"""The spelling of words, as arrays: characters, word shapes and hashed features.

A saved tagger holds the hashes, so the features cannot change without a new format version.
"""

import functools
import unicodedata

import numpy as np

from ..backends.routines import spelling as kernels
from ..backends.routines.spelling import BUCKET_COUNT, SPELLING_FEATURE_COUNT
from ..core.arrays import Integers
from .words import Words

SHAPE_COUNT = 8
_UPPERCASE, _DIGIT, _NOT_UPPERCASE = 1, 4, 8


@functools.cache
def _describe_character(code: int) -> tuple[int, int, int, int]:
    """The lowercase code point, category ID, major category and case flags.

    Each punctuation mark or symbol is a category.
    """
    character = chr(code)
    major, minor = map(ord, unicodedata.category(character))
    category = code + 1000 if chr(major) in "PS" else 26 * major + minor - 1700
    is_not_uppercase = character.islower() or (character.istitle() and not character.isupper())
    flags = _UPPERCASE * character.isupper() + _DIGIT * character.isdigit()
    return ord(character.lower()[0]), category, major, flags + _NOT_UPPERCASE * is_not_uppercase


def describe_characters(codes: Integers) -> Integers:
    """Shape (4, K): the lowercase code points, categories, major categories and case flags."""
    is_present = np.zeros(codes.max(initial=0) + 1, bool)
    is_present[codes] = True
    table, present = np.empty((4, len(is_present)), np.int64), np.flatnonzero(is_present)
    table.T[present] = np.reshape(list(map(_describe_character, present.tolist())), (-1, 4))
    return table.take(codes, axis=1)


class Spellings:
    """Words in NFKD form, so an accent or a letter of a Hangul syllable is a separate character.

    Attributes:
        forms: The words in lowercase.
        shapes: Three bits for each word: it starts with a capital, is all capitals, starts with a
            digit.
    """

    def __init__(self, words: Words) -> None:
        self.lengths, self.forms, starts = words.lengths, words.to_lowercase(), words.starts
        self._lowercase, self._categories, _, flags = describe_characters(words.codes)
        all_flags = np.bitwise_or.reduceat(flags, starts)
        is_uppercase = all_flags & (_UPPERCASE | _NOT_UPPERCASE) == _UPPERCASE
        self.shapes: Integers = flags[starts] & (_UPPERCASE | _DIGIT) | 2 * is_uppercase
        self.last_codes: Integers = self.forms.codes[starts + self.lengths - 1]

    def hash_features(self, extra_features: Integers) -> Integers:
        """Compute a row of buckets for each word: its spelling, then its `extra_features`."""
        count = extra_features.shape[1]
        buckets = np.full((len(self.lengths), SPELLING_FEATURE_COUNT + count), BUCKET_COUNT)
        kernels.fill_spelling_hashes(self._lowercase, self._categories, self.lengths, buckets)
        hashes = (extra_features * 7_919 + np.arange(1, count + 1)) * 104_729
        buckets[:, SPELLING_FEATURE_COUNT:] = hashes % BUCKET_COUNT
        return buckets
