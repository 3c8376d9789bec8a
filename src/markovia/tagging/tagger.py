"""The tagger: training, decoding and evaluation."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends import tuning
from ..core.arrays import Array, Integers, concatenate_ranges
from ..core.files import FilePath
from ..core.serialization import Serializable, load_as
from ..core.threads import reduce_tasks
from ..core.validation import validate_choice
from ..inference.lattice import Lattice
from .classifier import HashedClassifier
from .counts import MAX_STATE_COUNT, collect_counts, get_states
from .evaluation import Evaluation
from .lexicon import Lexicon
from .tokenizer import Token, Tokenizer
from .validation import SavedCounts, validate_counts, validate_strings
from .words import WordIndex, Words, straighten_quotes

_normalize_word = partial(unicodedata.normalize, "NFKD")


def _validate_sentences[T](sentences: Iterable[Iterable[T]], items: str) -> list[Sequence[T]]:
    corpus: list[Any] = list(sentences)
    for index, sentence in enumerate(corpus) if set(map(type, corpus)) != {list} else ():
        if not isinstance(sentence, list):
            if isinstance(sentence, str):
                advice = "; split_words splits plain text" * (items == "words")
                message = f"sentences[{index}] must be a list of {items}, got {sentence!r:.80}"
                raise ValueError(message + advice)
            corpus[index] = list(sentence)
    return corpus


class Tagger(Serializable):
    """An immutable part-of-speech tagger. Create one with `Tagger.train` or `Tagger.load`.

    Args:
        words: The vocabulary, in Unicode form NFKD.
        tags: The tag set, by decreasing frequency. Tag i has state `min(i + 1, 127)`, and state 0
            is the sentence boundary.
        counts: Three tables of shape (4, K), whose last row counts the triples above it: of
            consecutive states, of (word, tag, previous state), and of (word, tag, next state).
        guesser: The unknown-word classifier: B hash buckets, and their weights for each state
            but 0, flattened and in hundredths.
        column: The CoNLL-U column of the tags, "upos" or "xpos".
        tokenizer: The classifier of word boundaries, as for `guesser`, and a list of contractions:
            each is a token and then its words. By default, it is trained from `words`.

    Attributes:
        words: The vocabulary.
        tags: The tag set, by decreasing frequency.
        column: The CoNLL-U column of the tags.

    Raises:
        ValueError: An argument has the wrong type or shape, or is inconsistent with another.
    """

    words: tuple[str, ...]
    tags: tuple[str, ...]
    column: str
    lexicon: Lexicon
    tokenizer: Tokenizer | None

    def __init__(
        self,
        words: Sequence[str],
        tags: Sequence[str],
        counts: SavedCounts,
        guesser: Sequence[ArrayLike],
        column: str,
        tokenizer: Sequence[Sequence[ArrayLike]] | None = None,
    ) -> None:
        words, tags = validate_strings(words, "words"), validate_strings(tags, "tags")
        tables = validate_counts(counts, len(words), len(tags))
        classifier = HashedClassifier.from_lists(
            guesser, "guesser", min(len(tags), MAX_STATE_COUNT - 1)
        )
        self._set_fields(tokenizer=None if tokenizer is None else Tokenizer.from_lists(tokenizer))
        self._set_fields(column=validate_choice(column, "column", "upos", "xpos"))
        lexicon = Lexicon(words, len(tags), tables, classifier)
        self._set_fields(words=words, tags=tags, lexicon=lexicon)

    @classmethod
    def train(cls, sentences: Iterable[Iterable[tuple[str, str]]], *, column: str = "upos") -> Self:
        """Train a tagger on a tagged corpus.

        Args:
            sentences: Lists of (word, tag) pairs. Empty ones are skipped. Those of
                `read_conllu` also show how the treebank splits text into words.
            column: The CoNLL-U column of the tags, "upos" or "xpos".

        Returns:
            A tagger with the tag set of `sentences`.

        Raises:
            ValueError: `sentences` has no word, or an item that is not a pair of strings.
        """
        validate_choice(column, "column", "upos", "xpos")
        corpus = _validate_sentences(sentences, "(word, tag) pairs")
        for index, sentence in enumerate(corpus):
            for pair in sentence:
                is_pair = not isinstance(pair, str) and len(pair) == 2
                if not is_pair or not all(isinstance(part, str) for part in pair):
                    raise ValueError(f"sentences[{index}] has {pair!r}, not (word, tag) strings")
        if not any(corpus):
            raise ValueError("sentences is empty: there are no sentences to train on")
        tokens, labels = zip(*itertools.chain.from_iterable(corpus), strict=True)
        tags = {tag: index for index, (tag, _) in enumerate(Counter(labels).most_common())}
        words: dict[str, int] = {}
        indices = [words.setdefault(word, len(words)) for word in map(_normalize_word, tokens)]
        lengths = np.array([len(sentence) for sentence in corpus if sentence])
        counts = collect_counts(
            np.array(indices), np.array([tags[label] for label in labels]), lengths
        )
        lexicon = Lexicon(tuple(words), len(tags), counts)
        tagger = object.__new__(cls)  # The constructor would build the lexicon a second time.
        tagger._set_fields(words=lexicon.words, tags=tuple(tags), column=column, lexicon=lexicon)
        spacing = [each.tokens for each in corpus if hasattr(each, "tokens")]
        is_informative = any(each[1:] != ((each.text,), True) for row in spacing for each in row)
        tagger._set_fields(tokenizer=Tokenizer.from_tokens(spacing) if is_informative else None)
        return tagger

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a tagger from a model file.

        Args:
            path: A file that `save` wrote.

        Returns:
            The saved tagger.

        Raises:
            ValueError: The file is damaged, or holds another kind of model.
        """
        return load_as(path, cls)

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        classifier, counts = self.lexicon.classifier, [table.T for table in self.lexicon.counts]
        tables = {"counts": counts, "guesser": classifier.to_lists()}
        options = {"column": self.column, "tokenizer": self.tokenizer and self.tokenizer.to_lists()}
        return {"words": self.words, "tags": self.tags, **tables, **options}

    @cached_property
    def _vocabulary(self) -> frozenset[str]:
        return frozenset(self.words)

    @cached_property
    def _known_offsets(self) -> Integers:
        sizes = self.lexicon.known_scores[0].sizes
        return np.cumsum(sizes) - sizes

    def _build_lattice(self, tokens: list[str]) -> tuple[Lattice, Integers, Integers, Integers]:
        """Collect candidates: the boundary, those of each known token, and those of the others.

        Returns:
            The lattice, each candidate's tag, and each token's candidate offset and count.
        """
        lexicon, (known, tables) = self.lexicon, self.lexicon.known_scores
        words = Words.from_strings(tokens)
        indices = lexicon.word_index.find_prefixes(words, 1)[:, 0]
        codes, lengths = words.select_words(absent := np.flatnonzero(indices < 0))
        others = Words(straighten_quotes(codes), lengths)
        indices[absent] = lexicon.word_index.find_prefixes(others, 1)[:, 0]
        others, is_known = others.select_words(np.flatnonzero(indices[absent] < 0)), indices >= 0
        distinct, ranks = np.unique(WordIndex(others).first_indices, return_inverse=True)
        unknown = lexicon.score_unknown_words(others.select_words(distinct))
        sizes = known.sizes[indices[is_known]]
        rows = concatenate_ranges(self._known_offsets[indices[is_known]], sizes)
        pairs: Iterable[tuple[Array, Array]] = zip(known[1:], unknown[1:], strict=True)
        tags, *scores = (np.concatenate([np.zeros_like(a[:1]), a[rows], b]) for a, b in pairs)
        states = get_states(tags)
        states[0] = 0
        entries = np.cumsum(is_known) - 1  # Each token's index in the joined sizes.
        entries[~is_known] = len(sizes) + ranks
        sizes = np.append(sizes, unknown.sizes)
        lattice = Lattice(
            states, scores[0], scores[1], tables[0], tables[1], lexicon.log_transitions
        )
        return lattice, tags, (1 + np.cumsum(sizes) - sizes)[entries], sizes[entries]

    def _decode_batch(
        self, sentences: list[Sequence[str]], with_confidence: bool
    ) -> list[list[Any]]:
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        lattice, tags, offsets, sizes = self._build_lattice(list(itertools.chain(*sentences)))
        path = lattice.decode_candidates(offsets, sizes, lengths[lengths > 0])
        labels = np.array(self.tags, object)[tags[path]].tolist()
        if with_confidence:
            posteriors = lattice.compute_posteriors(offsets, sizes, lengths[lengths > 0])
            confidences = np.minimum(posteriors[np.cumsum(sizes) - sizes + path - offsets], 1.0)
            labels = list(zip(labels, confidences.tolist(), strict=True))
        ends = np.cumsum(lengths).tolist()
        return list(map(labels.__getitem__, map(slice, [0, *ends[:-1]], ends, strict=True)))

    def _decode_sentences(
        self, sentences: Iterable[Iterable[str]], with_confidence: bool
    ) -> list[list[Any]]:
        corpus = _validate_sentences(sentences, "words")
        ends = np.cumsum([0, *map(len, corpus)])
        sizes = np.linspace(0, ends[-1], -(-ends[-1] // tuning.TAGGING_BATCH_SIZE), endpoint=False)
        starts = np.unique(ends.searchsorted(sizes))
        bounds = [*starts[ends[starts] < ends[-1]].tolist(), len(corpus)]  # No batch is empty.
        tasks = [[corpus[start:stop]] for start, stop in itertools.pairwise(bounds)]
        _ = self._known_offsets  # Otherwise, each thread would compute the scores.
        try:
            results = reduce_tasks(
                lambda _, batch: self._decode_batch(batch, with_confidence), tasks
            )
        except TypeError:  # Checking each token's type in advance would slow valid input.
            for index, sentence in enumerate(corpus):
                if invalid := [word for word in sentence if not isinstance(word, str)]:
                    raise ValueError(
                        f"sentences[{index}] has {invalid[0]!r}, not a string"
                    ) from None
            raise
        return list(itertools.chain(*results)) if tasks else [[] for _ in corpus]

    @cached_property
    def _default_tokenizer(self) -> Tokenizer:
        composed = [unicodedata.normalize("NFC", word) for word in self.words]
        return Tokenizer.from_vocabulary(composed, self.lexicon.word_counts)

    def split_tokens(self, text: str) -> list[list[Token]]:
        """Split `text` as `split_words` does, but keep the spacing and the multiword tokens."""
        if not isinstance(text, str):
            raise ValueError(f"text must be a string, got {text!r:.80}")
        tokenizer = self.tokenizer or self._default_tokenizer
        return list(filter(None, tokenizer.split_lines(text.splitlines())))

    def split_words(self, text: str) -> list[list[str]]:
        """Split plain text into words, as the training data does.

        Args:
            text: One sentence on each line. Empty lines are skipped.

        Returns:
            The words of each sentence, for `tag`.
        """
        return [[word for token in row for word in token.words] for row in self.split_tokens(text)]

    def tag(self, sentences: Iterable[Iterable[str]]) -> list[list[str]]:
        """Find the most probable tag sequence of each sentence, by Viterbi decoding.

        Args:
            sentences: Lists of words.

        Returns:
            For each sentence, the tag of each word.

        Raises:
            ValueError: A sentence is a string, or a word is not one.
        """
        return self._decode_sentences(sentences, with_confidence=False)

    def tag_with_confidence(
        self, sentences: Iterable[Iterable[str]]
    ) -> list[list[tuple[str, float]]]:
        """Find the same tags as `tag`, with their posterior probabilities.

        Args:
            sentences: Lists of words.

        Returns:
            For each sentence, the (tag, probability) of each word.

        Raises:
            ValueError: A sentence is a string, or a word is not one.
        """
        return self._decode_sentences(sentences, with_confidence=True)

    def is_known_word(self, word: str) -> bool:
        """Test whether a word was in the training data.

        Args:
            word: A word in any Unicode normal form. Case is significant.

        Returns:
            True if its NFKD form is in `words`.
        """
        return _normalize_word(word) in self._vocabulary

    def evaluate(self, sentences: Iterable[Iterable[tuple[str, str]]]) -> Evaluation:
        """Tag a corpus, and compare the result with its reference tags.

        Args:
            sentences: Lists of (word, reference tag) pairs.

        Returns:
            The accuracies and confusions.
        """
        corpus = _validate_sentences(sentences, "(word, tag) pairs")
        tags = itertools.chain.from_iterable(self.tag([w for w, _ in pairs] for pairs in corpus))
        rows = zip(itertools.chain.from_iterable(corpus), tags, strict=True)
        keys = ((self.is_known_word(word), expected, tag) for (word, expected), tag in rows)
        return Evaluation(Counter(keys))

    def __repr__(self) -> str:
        return f"<Tagger: {len(self.tags):,} {self.column.upper()} tags, {len(self.words):,} words>"
