"""Splitting plain text into words as a treebank does, with nothing specific to one language.

A classifier labels each position between two characters that are not spaces. Its features are the
n-grams and the character categories on each side. A saved tagger holds their hashes.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.routines.spelling import BUCKET_COUNT
from ..core.arrays import Floats, Integers, build_slices
from .classifier import HashedClassifier
from .spelling import describe_characters
from .validation import validate_list
from .words import decode_text, encode_text, straighten_quotes

# They mark the boundaries in a chunk, which is text between spaces. `str.split` removes both.
_TOKEN_MARK, _WORD_MARK = "\x1f", "\x1e"
_MAX_NGRAM_LENGTH = 7
_MIN_WEIGHT = 8  # In hundredths. A feature with no larger weight is dropped.
_SYNTHETIC_CHUNK_COUNT = 20_000
_BATCH_SIZE = 10_000  # Chunks.


class Token(NamedTuple):
    """The `text` of one word or of a multiword token, and whether a space follows it."""

    text: str
    words: tuple[str, ...]
    has_space: bool


class TaggedSentence(list[tuple[str, str]]):
    """A list of (word, tag) pairs from CoNLL-U, which also remembers the sentence's tokens."""

    tokens: Sequence[Token] = ()


def split_at_spaces(text: str) -> list[list[Token]]:
    """The tokens of each line of text that is already tokenized."""
    return [[Token(word, (word,), True) for word in line.split()] for line in text.splitlines()]


def _hash_positions(chunks: Sequence[str]) -> tuple[Integers, Integers]:
    """The positions that may be boundaries in the chunks joined by spaces, and their buckets."""
    codes, categories, majors, _ = describe_characters(
        straighten_quotes(encode_text(f" {' '.join(chunks)} "))
    )
    is_space = codes == ord(" ")
    # An accent, or a character beside a joiner, belongs to the previous one.
    is_attached = (majors[1:] == ord("M")) | (codes[1:] == 0x200D) | (codes[:-1] == 0x200D)
    positions = 1 + np.flatnonzero(~(is_space[1:] | is_space[:-1] | is_attached))
    spaces, owners = np.flatnonzero(is_space), np.cumsum(is_space)[positions] - 1
    distances = np.arange(_MAX_NGRAM_LENGTH)[:, None]
    left = np.maximum(positions - 1 - distances, spaces[owners])
    right = np.minimum(positions + distances, spaces[owners + 1])
    # The chunk's first punctuation mark inside it tells an address from a compound.
    marks = np.append(np.flatnonzero((majors == ord("P")) & ~np.roll(is_space, 1)), len(codes) - 1)
    first_marks = np.minimum(marks[marks.searchsorted(spaces[owners])], spaces[owners + 1])
    mark_counts = np.diff(marks.searchsorted(spaces))[owners].clip(max=4)
    before, after = categories[left[:3]], categories[right[:3]]
    pair = before[0], after[0]
    templates = [
        (majors[left[0]], majors[right[0]]),
        (majors[left[0]], majors[right[0]], majors[right[1]]),
        (majors[left[1]], majors[left[0]], majors[right[0]]),
        pair,
        (*pair, before[1]),
        (*pair, after[1]),
        (*before[:2], *after[:2]),
        (*before, *after),
        (*pair, codes[first_marks], mark_counts),
        (majors[left[0]], majors[right[0]], codes[first_marks], mark_counts),
        *((*codes[left[:size]], *codes[right[:size]]) for size in (1, 2, 3, _MAX_NGRAM_LENGTH)),
    ]
    digests = [_hash_columns(index, columns) for index, columns in enumerate(templates)]
    for indices, other_category in (left, after[0]), (right, before[0]):
        digest = _hash_columns(len(digests), [other_category])
        digests += [digest := _hash_columns(digest, [codes[row]]) for row in indices]
    return positions - 1, np.stack(digests, axis=1) >> 20 & BUCKET_COUNT - 1


def _hash_columns(seed: int | Integers, columns: Iterable[Integers]) -> Integers:
    digest = np.asarray(seed)
    for column in columns:
        digest = ((digest ^ digest >> 31) * 1_114_121 + column + 1) * 0x2545F4914F6CDD1D
    return digest


def _mark_chunks(tokens: Iterable[Token]) -> list[str]:
    """The chunks of a sentence, with their boundaries marked."""
    parts = [
        (_WORD_MARK.join(words) if "".join(words) == text else text) + (_TOKEN_MARK, " ")[has_space]
        for text, words, has_space in tokens
    ]
    chunks = (chunk.strip() for chunk in re.split(r"[^\S\x1e\x1f]", "".join(parts)))
    return list(filter(None, chunks))


def _synthesize_chunks(words: Sequence[str], frequencies: Floats) -> Iterator[str]:
    """Attach punctuation to random words, and also words that contain some, as clitics do."""
    rng, count = np.random.default_rng(0), _SYNTHETIC_CHUNK_COUNT
    is_plain = np.array([not re.search(r"[^\w\u0300-\u036f]", word) for word in words])
    is_mark = np.array([not re.search(r"\w", word) for word in words])
    frequencies = frequencies * [word.split() == [word] for word in words]

    def draw_words(mask: Integers, probability: float) -> list[str]:
        if not (weights := frequencies * mask).any():
            return [""] * count
        indices = rng.choice(len(words), count, p=weights / weights.sum()).tolist()
        return [words[index] * (rng.random() < probability) for index in indices]

    slots = (is_mark, 0.15), (is_plain, 1.0), (~is_plain, 0.7), (is_mark, 0.15), (is_plain, 0.5)
    for *parts, mark, last in zip(*(draw_words(*slot) for slot in slots), strict=True):
        yield _TOKEN_MARK.join(filter(None, [*parts, mark, mark and last]))


class Tokenizer:
    """Splits at the boundaries that `classifier` predicts.

    Attributes:
        contractions: By lowercase text, the words of a multiword token that has no punctuation,
            or that is not their concatenation.
    """

    def __init__(self, classifier: HashedClassifier, contractions: dict[str, list[str]]) -> None:
        self.classifier, self.contractions = classifier, contractions

    @classmethod
    def from_tokens(cls, sentences: Sequence[Sequence[Token]]) -> Self:
        """Learn from the tokens of a treebank."""
        chunks = Counter(chunk for tokens in sentences for chunk in _mark_chunks(tokens))
        tokens = Counter(token[:2] for tokens in sentences for token in tokens)
        expansions: dict[str, Counter[tuple[str, ...]]] = {}
        for (text, words), count in tokens.items():
            is_marked = len(words) == 1 or ("".join(words) == text and not text.isalpha())
            key = () if is_marked else tuple(map(str.lower, words))
            expansions.setdefault(unicodedata.normalize("NFC", text.lower()), Counter())[key] += (
                count
            )
        modes = {text: counts.most_common(1)[0][0] for text, counts in expansions.items()}
        contractions = {text: list(words) for text, words in modes.items() if words}
        # A word that stands alone stays whole, so splitting twice changes nothing.
        singles = {word for _, words in tokens for word in words if word.split() == [word]}
        return cls(_train_classifier(chunks + Counter(sorted(singles))), contractions)

    @classmethod
    def from_vocabulary(cls, words: Sequence[str], frequencies: Floats) -> Self:
        """Learn from words and their frequencies alone, where their spacing is unknown."""
        chunks = Counter(filter(None, _synthesize_chunks(words, frequencies)))
        counts = dict(zip(words, frequencies.astype(int).tolist(), strict=True))
        for word, count in counts.items():
            # A word such as a misspelled "it's" is much rarer than both of its parts.
            halves = (
                (word[: mark.start()], word[mark.start() :]) for mark in re.finditer(r"\W", word)
            )
            is_joined = any(
                min(counts.get(each, 0) for each in pair) > 10 * count for pair in halves
            )
            if word.split() == [word] and not is_joined:
                chunks[word] += count
        return cls(_train_classifier(chunks), {})

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[ArrayLike]]) -> Self:
        """Validate the result of `to_lists`."""
        classifier, rows = validate_list(lists, "tokenizer", 2)
        contractions = {}
        for index, row in enumerate(validate_list(rows, "tokenizer[1]")):
            strings = validate_list(row, name := f"tokenizer[1][{index}]")  # type: ignore[arg-type]
            if len(strings) < 2 or not all(isinstance(each, str) and each for each in strings):
                raise ValueError(f"{name} must be a token and its words, got {row!r:.80}")
            contractions[strings[0]] = list(strings[1:])
        return cls(HashedClassifier.from_lists(classifier, "tokenizer[0]", 3), contractions)

    def to_lists(self) -> list[object]:
        rows = [[text, *words] for text, words in self.contractions.items()]
        return [self.classifier.to_lists(), rows]

    def split_lines(self, lines: Iterable[str]) -> list[list[Token]]:
        """The tokens of each line, in NFC form."""
        sentences = [unicodedata.normalize("NFC", line).split() for line in lines]
        chunks = list({chunk: None for sentence in sentences for chunk in sentence})
        tokens: dict[str, list[Token]] = {}
        for start in range(0, len(chunks), _BATCH_SIZE):
            batch = chunks[start : start + _BATCH_SIZE]
            positions, buckets = _hash_positions(batch)
            classes = self.classifier.predict_probabilities(buckets).argmax(axis=1)
            marks = np.array([0, ord(_TOKEN_MARK), ord(_WORD_MARK)])[classes[classes > 0]]
            codes = np.insert(encode_text(" ".join(batch)), positions[classes > 0], marks)
            marked = decode_text(codes)
            tokens.update(zip(batch, map(self._parse_chunk, marked.split(" ")), strict=True))
        return [[token for chunk in sentence for token in tokens[chunk]] for sentence in sentences]

    def _parse_chunk(self, marked: str) -> list[Token]:
        parts, tokens = marked.split(_TOKEN_MARK), []
        for index, part in enumerate(parts, 1):
            text, words = part.replace(_WORD_MARK, ""), part.split(_WORD_MARK)
            if expansion := self.contractions.get(text.lower()):
                words = _restore_case(expansion, text)
            tokens.append(Token(text, tuple(words), index == len(parts)))
        return tokens


def _restore_case(words: list[str], text: str) -> list[str]:
    """The lowercase `words` of the token `text`, in its case."""
    if "".join(words) == text.lower():
        return [text[part] for part in build_slices(list(map(len, words)))]
    return [words[0].capitalize() if text[0].isupper() else words[0], *words[1:]]


def _train_classifier(chunk_counts: Counter[str]) -> HashedClassifier:
    """Train on marked chunks. A frequent one repeats a few times, so that rare ones matter too."""
    chunks = [
        unicodedata.normalize("NFC", chunk)
        for chunk, count in chunk_counts.items()
        for _ in range(count.bit_length())
    ]
    codes = encode_text(" ".join(chunks))
    classes = (codes == ord(_TOKEN_MARK)) + 2 * (codes == ord(_WORD_MARK))
    labels = np.append(0, classes[:-1])[classes == 0]  # By the character that follows a mark.
    positions, buckets = _hash_positions(["".join(chunk.split()) for chunk in chunks])
    trained = HashedClassifier.train(buckets, np.eye(3)[labels[positions]], epoch_count=2)
    is_kept = np.abs(trained.weights).max(axis=1) >= _MIN_WEIGHT
    return HashedClassifier(trained.buckets[is_kept], trained.weights[is_kept])
