"""Hashes of words that are joined by one separator. A saved tagger holds the spelling hashes."""

from ...core.arrays import Integers
from ..simd.compiler import compile_inline, compile_kernel

BUCKET_COUNT = 1 << 21  #: Also the bucket of an absent feature.
_SUFFIX_COUNT, _PREFIX_COUNT, _TRIGRAM_COUNT = 10, 6, 24
SPELLING_FEATURE_COUNT = 4 + _SUFFIX_COUNT + _PREFIX_COUNT + _TRIGRAM_COUNT
_FNV_PRIME = 0x100000001B3


@compile_inline
def _update_hash(digest: int, value: int) -> int:
    return (digest * 1_000_003 + value + 1) % 2_147_483_629


@compile_kernel
def fill_spelling_hashes(
    codes: Integers, categories: Integers, lengths: Integers, out: Integers
) -> None:
    """Write a row of buckets for each word, skipping the features that it is too short to have.

    The columns are: a bias; the sequence of character categories; the first category with the
    length, and with the last two characters; suffixes; prefixes; and inner character trigrams.
    """
    start = 0
    for word in range(len(lengths)):
        length, shape = lengths[word], 1
        stop = start + length
        for index in range(start, stop):
            if index == start or categories[index] != categories[index - 1]:
                shape = _update_hash(shape, categories[index])
        first_category = categories[start] if length else 0
        out[word, 0], out[word, 1] = 0, shape % BUCKET_COUNT
        out[word, 2] = _update_hash(_update_hash(2, first_category), min(length, 12)) % BUCKET_COUNT
        suffix, prefix = 3, 4
        for k in range(min(length, _SUFFIX_COUNT)):
            suffix = _update_hash(suffix, codes[stop - 1 - k])
            out[word, 4 + k] = suffix % BUCKET_COUNT
            if k == 1:
                out[word, 3] = _update_hash(_update_hash(suffix, 5), first_category) % BUCKET_COUNT
        for k in range(min(length, _PREFIX_COUNT)):
            prefix = _update_hash(prefix, codes[start + k])
            out[word, 4 + _SUFFIX_COUNT + k] = prefix % BUCKET_COUNT
        for k in range(min(length - 3, _TRIGRAM_COUNT)):
            trigram = 6
            for index in range(stop - 4 - k, stop - 1 - k):
                trigram = _update_hash(trigram, codes[index])
            out[word, 4 + _SUFFIX_COUNT + _PREFIX_COUNT + k] = trigram % BUCKET_COUNT
        start = stop + 1


@compile_kernel
def look_up_prefixes(
    codes: Integers, lengths: Integers, table: Integers, is_insertion: bool, out: Integers
) -> None:
    """Write to `out[word, k]` the value of the word without its last k characters, if it has one.

    A row of `table` is a 64-bit hash and its value, which is -1 if the row is free. The row count
    is a power of 2. With `is_insertion`, a word that is absent is added, with its index as value.
    """
    start, mask = 0, len(table) - 1
    for word in range(len(lengths)):
        length, digest = lengths[word], 1
        for size in range(length + 1):
            if length - size < out.shape[1]:
                row = (digest ^ digest >> 32) & mask
                while table[row, 1] >= 0 and table[row, 0] != digest:
                    row = (row + 1) & mask
                if is_insertion and size == length and table[row, 1] < 0:
                    table[row, 0], table[row, 1] = digest, word
                out[word, length - size] = table[row, 1]
            if size < length:
                digest = (digest ^ digest >> 29 ^ codes[start + size] << 8) * _FNV_PRIME + 1
        start += length + 1
