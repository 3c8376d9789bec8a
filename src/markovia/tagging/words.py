"""Many words in arrays, and a hash table of them. Neither holds the GIL for each word."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backends.routines.spelling import look_up_prefixes
from ..core.arrays import Integers, concatenate_ranges, make_read_only


def encode_text(text: str) -> Integers:
    """The code point of each character."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


def decode_text(codes: Integers) -> str:
    return codes.astype(np.int32, copy=False).tobytes().decode("utf-32-le", "surrogatepass")


def straighten_quotes(codes: Integers) -> Integers:
    """Replace typographic quotes and apostrophes, which a treebank may lack, with ASCII ones."""
    is_single, is_double = ((codes == first) | (codes == first + 1) for first in (0x2018, 0x201C))
    return np.where(is_single, ord("'"), np.where(is_double, ord('"'), codes)).astype(codes.dtype)


class Words(NamedTuple):
    """The code points of words in NFKD form, each followed by a 0; and their `lengths`."""

    codes: Integers
    lengths: Integers

    @classmethod
    def from_strings(cls, words: Sequence[str]) -> Words:
        codes = encode_text(unicodedata.normalize("NFKD", "\0".join([*words, ""])))
        lengths = np.diff(np.flatnonzero(codes == 0), prepend=-1) - 1
        if len(lengths) > len(words):  # Some word contains a null character.
            lengths = np.array([len(unicodedata.normalize("NFKD", word)) for word in words])
        return cls(codes, lengths)

    @property
    def starts(self) -> Integers:
        return np.cumsum(self.lengths + 1) - self.lengths - 1

    def select_words(self, indices: Integers) -> Words:
        lengths = self.lengths[indices]
        return Words(self.codes[concatenate_ranges(self.starts[indices], lengths + 1)], lengths)

    def to_lowercase(self) -> Words:
        """Each word is converted as a whole, because the lowercase of a final sigma differs."""
        return Words(encode_text(decode_text(self.codes).lower()), self.lengths)


class WordIndex:
    """A table of 64-bit hashes. `first_indices` has the first of `words` that equals each."""

    def __init__(self, words: Words) -> None:
        self._table = np.full((2 << len(words.lengths).bit_length(), 2), -1)
        self.first_indices = self.find_prefixes(words, 1, is_insertion=True)[:, 0]

    def find_prefixes(self, words: Words, count: int, is_insertion: bool = False) -> Integers:
        """Shape (K, `count`): the index of each word without its last k characters, or -1."""
        indices = np.full((len(words.lengths), count), -1)
        look_up_prefixes(
            make_read_only(words.codes), words.lengths, self._table, is_insertion, indices
        )
        return indices
