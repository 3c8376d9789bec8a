"""The recognizer: training, recognition, forced alignment and speaker adaptation."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.interface import WeightedPath
from ..backends.selection import get_backend
from ..core.arrays import Array, Integers, Seed
from ..core.domains import PROBABILITY
from ..core.errors import ImpossibleSequenceError
from ..core.files import FilePath
from ..core.serialization import Serializable, load_as
from ..core.validation import create_rng, validate_integer, validate_names
from ..emissions.mixture import GaussianMixture
from ..models.hmm import HMM
from . import audio
from .adaptation import adapt_means
from .audio import Recording
from .augmentation import OVERSAMPLING
from .decoding import SILENCE, Decoder, Frames, Span
from .features import FEATURE_COUNT, compute_energies, get_frame_shift
from .network import validate_layers
from .training import Corpus, train_models
from .transcripts import RecognizedWord, Word

_MAX_TRAINING_RATE = 16_000  # Hz.
_BATCH_FRAME_COUNT = 20_000
_MIXTURE_WEIGHT = 0.15  # For a new speaker. It rises towards 1 with adaptation.
_HALF_ADAPTATION_FRAME_COUNT = 300
MIN_CONFIDENCE = 0.18  # It rejects most sounds that are not speech, and few words.


def _validate_list[T](values: Iterable[T], name: str) -> list[T]:
    if isinstance(values, str | os.PathLike) or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a list, got {values!r:.80}")
    return list(values)


def _validate_corpus(
    paths: Iterable[Recording], transcripts: Iterable[str]
) -> list[tuple[Recording, list[str]]]:
    """Pair each recording with the words of its transcript."""
    paths, transcripts = _validate_list(paths, "paths"), _validate_list(transcripts, "transcripts")
    if len(paths) != len(transcripts) or not paths:
        lengths = f"{len(paths)} and {len(transcripts)}"
        raise ValueError(f"paths and transcripts must have the same nonzero length, got {lengths}")
    for index, text in enumerate(transcripts):
        if not isinstance(text, str):
            raise ValueError(f"transcripts[{index}] must be a string of words, got {text!r}")
    return [(path, text.split()) for path, text in zip(paths, transcripts, strict=True)]


def _validate_model(model: object, name: str) -> None:
    if not isinstance(model, HMM) or not isinstance(model.emission, GaussianMixture):
        raise ValueError(f"{name} must be an HMM with a GaussianMixture, got {model!r:.80}")
    if model.emission.n_columns != FEATURE_COUNT or model.columns is not None:
        columns = model.columns or model.emission.n_columns
        raise ValueError(f"{name} must have {FEATURE_COUNT} unnamed columns, got {columns}")
    if model.start[1:].any() or model.end is None:
        raise ValueError(f"{name} must start in state 0 and have end probabilities")


class Recognizer(Serializable):
    """An immutable speech recognizer. Create one with `Recognizer.train` or `Recognizer.load`.

    A recording is an audio file's path, or a pair of samples and their rate in Hz, as
    `soundfile.read` returns it.

    Args:
        words: The vocabulary: distinct strings without whitespace.
        models: An HMM for each word, then one for silence. Each starts in state 0, has end
            probabilities, and emits the 39 features of a frame from a `GaussianMixture`.
        sample_rate: The rate to which audio is resampled, from 4,000 to 192,000 Hz.
        networks: Perceptrons that also score the states. Each is a list of weight matrices.
        mixture_weight: The weight of the mixtures' log scores beside those. The default is 1.

    Attributes:
        words: The vocabulary.
        models: The HMM of each word, then that of silence.
        sample_rate: The rate to which audio is resampled, in Hz.

    Raises:
        ValueError: An argument is invalid, or `words` and `models` do not match.
    """

    words: tuple[str, ...]
    models: tuple[HMM, ...]
    sample_rate: int
    networks: list[list[Array]] | None
    mixture_weight: float | None

    def __init__(
        self,
        words: Iterable[str],
        models: Sequence[HMM],
        sample_rate: int,
        networks: Sequence[Sequence[ArrayLike]] | None = None,
        mixture_weight: float | None = None,
    ) -> None:
        if len(models := _validate_list(models, "models")) < 2:
            raise ValueError(f"models must include a word and silence, got {len(models)} model(s)")
        for index, model in enumerate(models):
            _validate_model(model, f"models[{index}]")
        self._set_fields(words=validate_names(words, len(models) - 1, "words"), models=(*models,))
        for word in self.words:
            if isinstance(words, str) or not isinstance(word, str) or word.split() != [word]:
                raise ValueError(f"words must be a list of strings without spaces, got {word!r}")
        self._set_fields(sample_rate=validate_integer(sample_rate, "sample_rate", 4000, 192_000))
        state_count, layers = sum(model.n_states for model in models), None
        if networks is not None:
            items = enumerate(_validate_list(networks, "networks"))
            layers = [validate_layers(each, f"networks[{i}]", state_count) for i, each in items]
        if mixture_weight is not None:
            mixture_weight = float(PROBABILITY.validate_values(mixture_weight, "mixture_weight", 0))
        self._set_fields(networks=layers or None, mixture_weight=mixture_weight)

    @classmethod
    def train(
        cls,
        paths: Iterable[Recording],
        transcripts: Iterable[str],
        *,
        states: int = 11,
        components: int = 8,
        copies: int | None = None,
        seed: Seed = 0,
        progress: Callable[[int, int], object] | None = None,
    ) -> Self:
        """Train a model of each word by embedded Baum-Welch, which needs no word times.

        Args:
            paths: Recordings.
            transcripts: The words of each, separated by spaces. An empty one marks background.
            states: The number of left-to-right states per word, from 2 to 100.
            components: The number of Gaussian components per state, from 1 to 256.
            copies: The number of augmented copies of each recording on which the networks train,
                from 0, for no networks, to 100. By default, about two hours of audio.
                A small corpus gets at least half an hour.
            seed: Seeds the augmentation.
            progress: Called before each stage with the number of completed stages and the total.

        Returns:
            A recognizer of the words in `transcripts`.

        Raises:
            ValueError: An argument is invalid, or a file is damaged, silent or too short.
        """
        pairs, rng = _validate_corpus(paths, transcripts), create_rng(seed)
        validate_integer(states, "states", 2, 100)
        validate_integer(components, "components", 1, 256)
        copies = None if copies is None else validate_integer(copies, "copies", 0, 100)
        if not any(words for _, words in pairs):
            raise ValueError("every transcript is empty, so there is no word to train")
        rates = (audio.get_sample_rate(path, index) for index, (path, _) in enumerate(pairs))
        rate = int(min(_MAX_TRAINING_RATE, *rates))
        validate_integer(rate, "the lowest sample rate of the recordings", 4000)

        def read_energies(index: int) -> Array:
            recording, words = audio.read_audio(pairs[index][0], index), pairs[index][1]
            energies = compute_energies(recording.convert_rate(rate), rate, OVERSAMPLING)
            if len(energies) < states * len(words) or (words and not recording.samples.any()):
                problem = "too short" if recording.samples.any() else "too quiet"
                raise ValueError(f"{recording.name} is {problem} for its {len(words)} word(s)")
            return energies

        energies = list(map(read_energies, range(len(pairs))))
        corpus = Corpus(energies, [words for _, words in pairs], rate)
        del energies
        report_stage = progress or (lambda *_: None)
        units, networks = train_models(corpus, states, components, copies, rng, report_stage)
        return cls(
            list(units)[:-1],
            list(units.values()),
            rate,
            networks or None,
            _MIXTURE_WEIGHT if networks else None,
        )

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a recognizer from a model file.

        Args:
            path: A file that `save` wrote.

        Returns:
            The saved recognizer.

        Raises:
            ValueError: The file is damaged, or holds another kind of model.
        """
        return load_as(path, cls)

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        names = "words", "models", "sample_rate", "networks", "mixture_weight"
        return {name: getattr(self, name) for name in names}

    @cached_property
    def _decoder(self) -> Decoder:
        units = dict(zip([*self.words, SILENCE], self.models, strict=True))
        networks = [[each.astype(np.float32) for each in layers] for layers in self.networks or ()]
        return Decoder(units, networks, 1.0 if self.mixture_weight is None else self.mixture_weight)

    def _compute_energies(self, recording: audio.Audio) -> Array:
        return compute_energies(recording.convert_rate(self.sample_rate), self.sample_rate)

    def _convert_span(self, span: Span) -> Word:
        shift, rate = get_frame_shift(self.sample_rate), self.sample_rate
        return Word(span.name, span.start * shift / rate, span.stop * shift / rate)

    def _iterate_batches(self, paths: Iterable[Recording]) -> Iterator[Frames]:
        batch, frame_count = [], 0
        for index, path in enumerate(paths := _validate_list(paths, "paths")):
            batch.append(self._compute_energies(audio.read_audio(path, index)))
            frame_count += len(batch[-1])
            if frame_count >= _BATCH_FRAME_COUNT or index == len(paths) - 1:
                yield Frames.from_energies(batch)
                batch, frame_count = [], 0

    def recognize_words(
        self, paths: Iterable[Recording], *, min_confidence: float = MIN_CONFIDENCE
    ) -> list[list[RecognizedWord]]:
        """Find the words of each recording, with their times and confidences.

        Args:
            paths: Recordings, each decoded independently of the others.
            min_confidence: From 0 to 1. A word below it is rejected.

        Returns:
            The words of each recording, in order.

        Raises:
            ValueError: A recording is damaged, or its duration is outside 0.1 to 3,600 s.
        """
        threshold = PROBABILITY.validate_values(min_confidence, "min_confidence", 0)
        return [
            [
                RecognizedWord(*self._convert_span(span), value)
                for span, value in words
                if value >= threshold
            ]
            for frames in self._iterate_batches(paths)
            for words in self._decoder.recognize_words(frames)
        ]

    def recognize(
        self, paths: Iterable[Recording], *, min_confidence: float = MIN_CONFIDENCE
    ) -> list[str]:
        """Transcribe recordings.

        Args:
            paths: Recordings, each decoded independently of the others.
            min_confidence: From 0 to 1. A word below it is rejected.

        Returns:
            The words of each recording, separated by spaces. Silence gives an empty string.

        Raises:
            ValueError: A recording is damaged, or its duration is outside 0.1 to 3,600 s.
        """
        results = self.recognize_words(paths, min_confidence=min_confidence)
        return [" ".join(word.word for word in words) for words in results]

    def _align_recordings(
        self, paths: Iterable[Recording], transcripts: Iterable[str]
    ) -> Iterator[tuple[Frames, list[Span], Integers]]:
        """Each recording's frames, the span of each of its words, and each frame's state."""
        for index, (path, words) in enumerate(_validate_corpus(paths, transcripts)):
            recording = audio.read_audio(path, index)
            frames = Frames.from_energies([self._compute_energies(recording)])
            scores = self._decoder.score_frames(frames)[0]
            try:
                yield frames, *self._decoder.align_words(scores, words, is_scored=True)
            except ImpossibleSequenceError:
                message = f"{recording.name} is too short for its {len(words)} word(s)"
                raise ValueError(message) from None
            except ValueError as error:
                raise ValueError(f"the transcript of {recording.name}: {error}") from None

    def align(self, paths: Iterable[Recording], transcripts: Iterable[str]) -> list[list[Word]]:
        """Find the start and end time of each word, by forced alignment.

        Args:
            paths: Recordings.
            transcripts: The words of each, separated by spaces.

        Returns:
            For each recording, a `Word` for each word of its transcript.

        Raises:
            ValueError: A recording is damaged or too short, or a word is not in the vocabulary.
        """
        alignments = self._align_recordings(paths, transcripts)
        return [
            [self._convert_span(span.trim_background(frames.contrasts)) for span in spans]
            for frames, spans, _ in alignments
        ]

    def adapt(self, paths: Iterable[Recording], transcripts: Iterable[str] | None = None) -> Self:
        """Adapt the means of all models to one speaker.

        Args:
            paths: Recordings of that speaker.
            transcripts: The words of each, separated by spaces. By default, the result of
                `recognize`; recordings in which it finds no word are skipped.

        Returns:
            A new recognizer.

        Raises:
            ValueError: As for `align`, or no recording has a word.
        """
        if transcripts is None:
            texts = self.recognize(paths := _validate_list(paths, "paths"))
            if not any(texts):
                raise ValueError("no word was recognized in the recordings: give transcripts")
            paths, transcripts = itertools.compress(paths, texts), filter(None, texts)
        frames, _, states = zip(*self._align_recordings(paths, transcripts), strict=True)
        features = np.concatenate([each.features.values for each in frames])
        source = self._decoder.loop.bind_observations(features)
        parts = get_backend().compute_statistics(source, WeightedPath(np.concatenate(states)))
        counts = np.concatenate([moments.count for moments, _ in parts])
        observed_means = np.concatenate([moments.center for moments, _ in parts])
        weight, fraction = (
            self.mixture_weight,
            len(features) / (len(features) + _HALF_ADAPTATION_FRAME_COUNT),
        )
        weight = None if weight is None else weight + fraction * (1 - weight)
        return self.changed(
            models=adapt_means(self.models, counts, observed_means), mixture_weight=weight
        )

    def __repr__(self) -> str:
        return f"<Recognizer: {len(self.words):,} words at {self.sample_rate:,} Hz>"
