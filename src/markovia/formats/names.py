"""Matching of names that differ only in case, whitespace, Unicode form or a final period."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence

type Locator[T] = Callable[[T], str]  # Formats the file location of an item, for error messages.


def normalize_name(name: object) -> str:
    """Apply NFKC and case folding, and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def _get_variant_key(word: str) -> str:
    return normalize_name(word).rstrip(".\x00") or word


def resolve_name_variants(
    words: Iterable[str], policy: str | None, vocabulary: Iterable[object], locate: Locator[str]
) -> dict[str, str]:
    """Map each spelling variant to its form in `vocabulary`, or else to its first occurrence.

    `policy` is "same" to merge variants, "apart" to keep them, or None to raise a ValueError.
    """
    known_words = dict.fromkeys(word for word in vocabulary if isinstance(word, str))
    canonical_forms = {_get_variant_key(word): word for word in reversed(known_words)}
    replacements = {}
    for word in () if policy == "apart" else words:
        canonical = canonical_forms.setdefault(_get_variant_key(word), word)
        if canonical != word and word not in known_words:
            if policy is None:
                origin = "the model" if canonical in known_words else "earlier input"
                raise ValueError(
                    f"{locate(word)} has {word!r}, and {origin} has {canonical!r}: "
                    "specify --near-names same or --near-names apart"
                )
            replacements[word] = canonical
    return replacements


def tokenize_lines(
    lines: Sequence[str],
    policy: str | None,
    vocabulary: Iterable[object],
    locate: Locator[int],
    separator: str | None = None,
) -> list[list[str]]:
    """Split each line at `separator` or at whitespace, and apply `resolve_name_variants`."""
    if separator in (None, " "):
        rows = [line.split() for line in lines]
    else:
        rows = [
            [word for each in line.split(separator) if (word := each.strip())] for line in lines
        ]

    def locate_word(word: str) -> str:
        return locate(next(index for index, row in enumerate(rows) if word in row))

    words = dict.fromkeys(word for row in rows for word in row)
    if replacements := resolve_name_variants(words, policy, vocabulary, locate_word):
        return [[replacements.get(word, word) for word in row] for row in rows]
    return rows
