"""From features to words: the scores of states, the search, and the confidence of each word."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ..core.arrays import Array, Floats, Integers, build_slices
from ..core.threads import reduce_tasks
from ..data.sequences import Sequences
from ..emissions.scores import LogScores
from ..emissions.tied import Tied
from ..models.composition import in_loop, in_parallel
from ..models.hmm import HMM
from ..training.embedded import build_transcript_model
from .activity import compute_contrasts, detect_activity, trim_background
from .adaptation import get_mixture
from .features import compute_features
from .network import Layers, score_frames

type Units = dict[str, HMM]

SILENCE = " "  # Transcripts are split at whitespace, so no word has this name.

_NETWORK_WEIGHT = 1.5  # Of their mean log scores.
_INSERTION_PENALTY = 60.0  # Nats per word. It is high because overlapping frames are correlated.
_TRUNCATION_PENALTY = 2.0  # For each state of a word that the start or the end cuts off.
_INACTIVE_PENALTY = 20.0  # For each frame of a word in the background.
_CONFIDENCE_SCALE = 2 / 3  # It makes the scores of one frame about calibrated.
_MAX_KNOWN_DISTANCE = 3.5  # Mean squared standard deviations. Speech has about 1, and a tone 5.
_BLOCK_SIZE = 1 << 18  # Frames times states.


class Frames(NamedTuple):
    """The features of several recordings, each frame's contrast, and whether it may be speech."""

    features: Sequences
    contrasts: Array
    is_active: Array

    @classmethod
    def from_energies(cls, energies: Sequence[Array]) -> Frames:
        features = Sequences.of(list(map(compute_features, energies)))
        contrasts = list(map(compute_contrasts, energies))
        return cls(
            features,
            np.concatenate(contrasts),
            np.concatenate(list(map(detect_activity, contrasts))),
        )


class Span(NamedTuple):
    """A unit, and its frames within one recording."""

    name: str
    start: int
    stop: int

    def trim_background(self, contrasts: Array) -> Span:
        return Span(self.name, *trim_background(contrasts, self.start, self.stop))


class Decoder:
    """The states of all `units`, numbered consecutively. `SILENCE` is the last unit."""

    def __init__(
        self, units: Units, networks: Sequence[Layers] = (), mixture_weight: float = 1.0
    ) -> None:
        self.units, self.networks, self.mixture_weight = units, networks, mixture_weight
        self.slices = dict(
            zip(units, build_slices([each.n_states for each in units.values()]), strict=True)
        )
        word_priors = [np.exp(-_INSERTION_PENALTY) / (len(units) - 1)] * (len(units) - 1)
        self.loop = in_loop(in_parallel(list(units.values()), priors=[*word_priors, 1.0]))

    @cached_property
    def _scored_loop(self) -> HMM:
        """The loop on scores. A recording may start or end within a word."""
        loop = self.loop
        assert loop.end is not None
        start, end = loop.start.copy(), loop.end.copy()
        for states in list(self.slices.values())[:-1]:
            factors = np.exp(-_TRUNCATION_PENALTY * np.arange(states.stop - states.start))
            start[states] = start[states.start] * factors
            end[states] = np.maximum(end[states], end[states.stop - 1] * factors[::-1])
        totals = loop.transitions.sum(axis=1) + end
        transitions = sparse.diags_array(1 / totals) @ loop.transitions
        return HMM(start / start.sum(), transitions, LogScores(len(end)), end=end / totals)

    @cached_property
    def _centroids(self) -> tuple[Floats, Floats]:
        """The mean of each state over the pooled standard deviations, and those deviations."""
        mixtures = list(map(get_mixture, self.units.values()))
        means = np.concatenate([np.vecmat(each.weights, each.means) for each in mixtures])
        variances = np.concatenate([np.vecmat(each.weights, each.variances) for each in mixtures])
        deviations = np.sqrt(variances.mean(axis=0))
        return means / deviations, deviations

    def _compute_novelty(self, features: Array) -> Floats:
        """The probability that each frame is an unknown sound, from its distance to any state."""
        centroids, deviations = self._centroids
        points = features / deviations
        distances = (np.vecdot(centroids, centroids) - 2 * points @ centroids.T).min(axis=1)
        distances = (distances + np.vecdot(points, points)) / len(deviations)
        return np.asarray(1 - 1 / (1 + (distances.clip(0) / _MAX_KNOWN_DISTANCE) ** 3))

    def score_frames(self, frames: Frames) -> tuple[Sequences, Floats]:
        """The log score of each state, and the probability that a frame is like none of them."""
        data, state_count = frames.features, self.loop.n_states
        scores = np.full((data.shape[0], state_count), -_INACTIVE_PENALTY)
        scores[:, self.slices[SILENCE]], unknown = 0.0, np.zeros(len(scores))

        def score_block(_: None, rows: Integers) -> None:
            block = self.loop.emission.log_density(data.values[rows])
            unknown[rows] = self._compute_novelty(data.values[rows])
            if self.networks:
                logits = [
                    score_frames(each, data.values, data.lengths, rows) for each in self.networks
                ]
                block = self.mixture_weight * block + _NETWORK_WEIGHT * np.mean(logits, axis=0)
            scores[rows] = block

        rows, size = np.flatnonzero(frames.is_active), -(-_BLOCK_SIZE // state_count)
        reduce_tasks(
            score_block, [[rows[start : start + size]] for start in range(0, len(rows), size)]
        )
        return data.with_values(scores), unknown

    def recognize_words(self, frames: Frames) -> Iterator[list[tuple[Span, float]]]:
        """The words of each recording on the Viterbi path, with their confidences."""
        scores, unknown = self.score_frames(frames)
        paths = scores.split(self._scored_loop.viterbi(scores).indices)
        parts = zip(paths, scores, *map(scores.split, (unknown, frames.contrasts)), strict=True)
        for path, rows, unknown_rows, contrasts in parts:
            spans = [
                span.trim_background(contrasts) for span in self._find_words(list(self.units), path)
            ]
            yield [(span, self._compute_confidence(span, rows, unknown_rows)) for span in spans]

    def _compute_confidence(self, span: Span, scores: Floats, unknown: Floats) -> float:
        rows = slice(span.start, span.stop)
        posteriors = special.softmax(_CONFIDENCE_SCALE * scores[rows], axis=1)
        return float(posteriors[:, self.slices[span.name]].sum(axis=1) @ (1 - unknown[rows])) / len(
            posteriors
        )

    def align_words(
        self, data: Sequences, words: Sequence[str], *, is_scored: bool = False
    ) -> tuple[list[Span], Integers]:
        """The first recording's words and each frame's state, for recordings of one transcript.

        `data` has the result of `score_frames` if `is_scored`, or else features for the mixtures.
        """
        names, model = build_transcript_model(self.units, words or [SILENCE], SILENCE)
        states = np.concatenate([np.r_[self.slices[name]] for name in names])
        if is_scored:
            model = model.changed(emission=Tied(LogScores(self.loop.n_states), states))
        path = model.viterbi(data).indices
        return self._find_words(names, path[: data.lengths[0]]), states[path]

    def _find_words(self, names: Sequence[str], path: Integers) -> list[Span]:
        """Segment a path through the states of the units `names`, at each entry into one."""
        offsets = np.cumsum([0, *(self.units[name].n_states for name in names)])
        units = np.searchsorted(offsets, path, side="right") - 1
        is_entry = (path == offsets[units]) & (np.diff(path, prepend=-1) != 0)
        bounds = [0, *(np.flatnonzero(is_entry[1:]) + 1).tolist(), len(path)]
        spans = [
            Span(names[units[start]], start, stop) for start, stop in itertools.pairwise(bounds)
        ]
        return [span for span in spans if span.name != SILENCE]
