"""The transition and emission scores that a tagger estimates from its counts.

A word's score for a tag is log P(tag | word) / P(tag), which by Bayes' rule differs from the log
emission probability by a constant. Log likelihood ratios of the previous and next state are added.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Floats, Integers
from .classifier import HashedClassifier
from .counts import MAX_STATE_COUNT, Counts, get_states
from .spelling import SHAPE_COUNT, Spellings
from .words import WordIndex, Words

# Tuned jointly on the development sets of English-EWT and Korean-GSD.
_MAX_RARE_COUNT = 10  # Words up to this frequency are the training data for unknown words.
_CLASSIFIER_PSEUDOCOUNT = 0.3  # The weight of the classifier's prediction for a known word.
# Witten-Bell strengths: of a word's contexts, of a word shape's contexts, and of state trigrams.
_WORD_SMOOTHING, _SHAPE_SMOOTHING, _TRIGRAM_SMOOTHING = 2.0, 20.0, 12.0
_CONTEXT_WEIGHT = 0.8  # Below 1, because the previous and the next state are correlated.
_PRUNING_RATIO = 2e-3  # A candidate's minimum probability, relative to the most probable tag.
_MAX_CANDIDATE_COUNT = 8
_SUFFIX_LIMIT = 8  # A stem is a known word that remains after removing fewer characters than this.


class Candidates(NamedTuple):
    """The candidate tags of several words, concatenated.

    Attributes:
        sizes: The number of candidates of each word.
        tags: The tag index of each candidate.
        scores: Its log score, without context.
        rows: Its row in the tables of `Lexicon.known_scores`.
    """

    sizes: Integers
    tags: Integers
    scores: Floats
    rows: Integers


def _build_dense_table(shape: Sequence[int], indices: tuple[Array, ...], counts: Array) -> Floats:
    table = np.bincount(np.ravel_multi_index(indices, shape), counts, math.prod(shape))
    return table.astype(np.float64).reshape(shape)


def _interpolate_witten_bell(counts: Floats, backoff: Floats, strength: float) -> Floats:
    """Normalize the last axis, with `strength` pseudocounts of `backoff` per observed outcome."""
    weight = strength * np.maximum((counts > 0).sum(axis=-1, keepdims=True), 1)
    return np.asarray((counts + weight * backoff) / (counts.sum(axis=-1, keepdims=True) + weight))


class Lexicon:
    """Scores for known and unknown words. Without a `classifier`, one is trained from `counts`.

    Attributes:
        pair_keys: `word * tag_count + tag` for each observed pair, sorted.
        modal_tags: 1 + each word's most frequent tag, then 0 for the word index -1.
        frequency_order: The word indices by decreasing frequency, then -1.
        form_index: By lowercase form, the rank of the most frequent word that has it.
        log_transitions: Shape (N, N, N), as in `Lattice`.
        contexts: For the previous and then the next state: its table of `counts`,
            P(context | state), and P(context | word shape, state) among rare words.
    """

    def __init__(
        self,
        words: Sequence[str],
        tag_count: int,
        counts: Counts,
        classifier: HashedClassifier | None = None,
    ) -> None:
        self.words, self.tag_count, self.counts = words, tag_count, counts
        self.state_count = state_count = min(tag_count + 1, MAX_STATE_COUNT)
        self.encoded = Words.from_strings(words)
        self.word_index = WordIndex(self.encoded)
        word, tag, _, count = counts.previous.T
        self.pair_keys, pair_indices = np.unique(word * tag_count + tag, return_inverse=True)
        self.pair_counts = np.bincount(pair_indices, count).astype(np.float64)
        self.word_counts = np.bincount(word, count).astype(np.float64)
        self.tag_priors = np.bincount(tag, count, tag_count) / count.sum()
        keys = self.pair_keys[np.lexsort((self.pair_counts, self.pair_keys // tag_count))]
        self.modal_tags = np.zeros(len(words) + 1, np.int64)
        self.modal_tags[keys // tag_count] = keys % tag_count + 1
        order = np.argsort(-self.word_counts, kind="stable")
        self.frequency_order = np.append(order, -1)
        self.form_index = WordIndex(self.encoded.select_words(order).to_lowercase())
        self.classifier = classifier or self._train_classifier()

        *indices, count = counts.trigrams.T
        trigrams = _build_dense_table((state_count,) * 3, tuple(indices), count)
        trigrams[:, 0, 0] = 0.0  # The padding between sentences.
        bigrams = trigrams.sum(axis=0)
        unigrams = (bigrams.sum(axis=0) + 1) / (bigrams.sum() + state_count)
        previous = _interpolate_witten_bell(bigrams.T, unigrams, 1.0)
        following = _interpolate_witten_bell(bigrams, unigrams, 1.0)
        transitions = _interpolate_witten_bell(trigrams, following, _TRIGRAM_SMOOTHING)
        transitions[:, 0] = following[0]
        self.log_transitions = np.log(transitions).transpose(1, 2, 0).copy()

        shapes, self.contexts = Spellings(self.encoded).shapes, []
        for rows, by_state in (counts.previous, previous), (counts.following, following):
            word, tag, context, count = rows[self.word_counts[rows[:, 0]] <= _MAX_RARE_COUNT].T
            cells = shapes[word], get_states(tag), context
            table = _build_dense_table((SHAPE_COUNT, *by_state.shape), cells, count)
            by_shape = _interpolate_witten_bell(table, by_state, _SHAPE_SMOOTHING)
            self.contexts.append((rows, by_state, by_shape))

    def _find_other_variants(self) -> Integers:
        """For each word, the most frequent other word with its lowercase form, or -1."""
        order, firsts = self.frequency_order, self.form_index.first_indices
        ranks, later = firsts.copy(), np.flatnonzero(firsts != np.arange(len(firsts)))[::-1]
        ranks[firsts] = -1
        ranks[firsts[later]] = later
        return np.asarray(order[ranks][np.argsort(order[:-1])])

    def _extract_features(self, spellings: Spellings, indices: Integers | None) -> Integers:
        """Hash each word's spelling, and the modal tags of its case variant and longest stem.

        A known word, at one of `indices`, is never its own variant, so that it has the features of
        an unknown word.
        """
        prefixes = self.frequency_order[
            self.form_index.find_prefixes(spellings.forms, _SUFFIX_LIMIT)
        ]
        variants = prefixes[:, 0] if indices is None else self._find_other_variants()[indices]
        stems, suffix_lengths = np.full(len(prefixes), -1), np.zeros(len(prefixes), np.int64)
        for length in range(1, _SUFFIX_LIMIT):
            is_pending = (stems < 0) & (spellings.lengths > length + 1)
            stems = np.where(is_pending, prefixes[:, length], stems)
            suffix_lengths += is_pending
        is_capitalized = spellings.shapes % 2
        counts = np.where(variants < 0, 0, self.word_counts[variants])
        variant_tags, stem_tags = self.modal_tags[variants], self.modal_tags[stems]
        columns = [
            variant_tags * 2 + is_capitalized,
            variant_tags * 8 + np.log1p(counts).astype(np.int64) // 2,
            stem_tags * 2 + is_capitalized,
            (stem_tags * _SUFFIX_LIMIT + suffix_lengths) * 65_521 + spellings.last_codes,
        ]
        return spellings.hash_features(np.column_stack(columns))

    def _train_classifier(self) -> HashedClassifier:
        rare = np.flatnonzero(self.word_counts <= max(_MAX_RARE_COUNT, np.median(self.word_counts)))
        word, tag = np.divmod(self.pair_keys, self.tag_count)
        shape, cells = (len(self.words), self.state_count - 1), (word, get_states(tag) - 1)
        targets = _build_dense_table(shape, cells, self.pair_counts / self.word_counts[word])
        features = self._extract_features(Spellings(self.encoded.select_words(rare)), rare)
        return HashedClassifier.train(features, targets[rare])

    def _predict_tags(
        self, spellings: Spellings, indices: Integers | None
    ) -> tuple[Array, Array, Floats]:
        """List the word index, tag index and probability of each prediction that is not pruned."""
        features = self._extract_features(spellings, indices)
        probabilities = self.classifier.predict_probabilities(features)
        # The last class may merge many tags. It represents the most frequent of them.
        merged_priors = self.tag_priors[self.state_count - 2 :]
        probabilities[:, -1] *= merged_priors[0] / merged_priors.sum()
        largest = np.sort(probabilities, axis=1)[:, -_MAX_CANDIDATE_COUNT:]
        thresholds = np.maximum(_PRUNING_RATIO * largest[:, -1:], largest[:, :1])
        entries = np.flatnonzero(probabilities >= thresholds)
        return *np.divmod(entries, probabilities.shape[1]), probabilities.take(entries)

    def _list_candidates(
        self, spellings: Spellings, word: Array, tag: Array, probabilities: Floats
    ) -> Candidates:
        """Pairs of sorted `word` and `tag` indices, with the context scores of their word shape."""
        sizes = np.bincount(word, minlength=len(spellings.lengths))
        rows = spellings.shapes[word] * self.state_count + get_states(tag)
        return Candidates(sizes, tag, np.log(probabilities / self.tag_priors[tag]), rows)

    def score_unknown_words(self, words: Words) -> Candidates:
        """Score the tags that the classifier predicts for `words`."""
        spellings = Spellings(words)
        return self._list_candidates(spellings, *self._predict_tags(spellings, None))

    @cached_property
    def known_scores(self) -> tuple[Candidates, list[Floats]]:
        """The observed and predicted tags of every known word, and two tables of context scores.

        The tables are by the previous and by the next state. They have a row for each word shape
        and state, of which the first is the boundary's, and then one for each of those candidates.
        """
        spellings = Spellings(self.encoded)
        word, tag, probabilities = self._predict_tags(spellings, np.arange(len(self.words)))
        keys = np.append(self.pair_keys, word * self.tag_count + tag)
        counts = np.append(self.pair_counts, _CLASSIFIER_PSEUDOCOUNT * probabilities)
        keys, indices = np.unique(keys, return_inverse=True)
        word, tag = np.divmod(keys, self.tag_count)
        probabilities = np.bincount(indices, counts) / (
            self.word_counts[word] + _CLASSIFIER_PSEUDOCOUNT
        )
        mask = (probabilities > _PRUNING_RATIO / 4) | np.isin(keys, self.pair_keys)
        candidates = self._list_candidates(spellings, word[mask], tag[mask], probabilities[mask])
        tables = []
        for rows, by_state, by_shape in self.contexts:
            backoff = by_shape.reshape(-1, self.state_count)[candidates.rows]
            indices = np.searchsorted(keys[mask], rows[:, 0] * self.tag_count + rows[:, 1])
            counts = _build_dense_table(backoff.shape, (indices, rows[:, 2]), rows[:, 3])
            by_word = _interpolate_witten_bell(counts, backoff, _WORD_SMOOTHING)
            ratios = [*(by_shape / by_state), by_word / by_state[get_states(candidates.tags)]]
            tables.append(_CONTEXT_WEIGHT * np.log(np.concatenate(ratios)))
            tables[-1][0] = 0.0
        first_row = SHAPE_COUNT * self.state_count
        return candidates._replace(rows=first_row + np.arange(mask.sum())), tables
