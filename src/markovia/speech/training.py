"""Training the word models by embedded Baum-Welch, and the networks on their alignments."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from ..core.arrays import Array, Floats, Integers, concatenate_ranges
from ..core.threads import reduce_tasks
from ..emissions.mixture import GaussianMixture
from ..models.hmm import HMM
from ..training.embedded import embedded_baum_welch
from .adaptation import get_mixture
from .augmentation import OVERSAMPLING, Augmenter
from .decoding import SILENCE, Decoder, Frames, Units
from .network import NetworkTrainer

_SILENCE_STATE_COUNT = 2
_MIN_SPEECH_LEVEL = -30.0  # Initialization treats active frames above this level as speech.
_VARIANCE_FLOOR = 0.3  # A fraction of each feature's global variance.
_FIRST_ITERATIONS, _LATER_ITERATIONS = 3, 2  # Of EM, at each number of components.
_NETWORK_COUNT = 2
_DEFAULT_FRAME_COUNT, _MAX_DEFAULT_COPIES = 800_000, 64  # Of all the copies.
_MIN_FRAME_COUNT = 200_000  # With fewer, a network would be worse than none.
_BLOCK_FRAME_COUNT = 16_384  # Of the copies that are shuffled together.
_ALIGNMENT_BATCH_SIZE = 256  # Recordings.


class Corpus:
    """Recordings as band energies with `OVERSAMPLING`, and the words of each."""

    def __init__(
        self, energies: Sequence[Array], transcripts: Sequence[Sequence[str]], sample_rate: int
    ) -> None:
        self.frames = Frames.from_energies([each[:, ::OVERSAMPLING] for each in energies])
        self.transcripts, self.data = transcripts, self.frames.features
        self.augmenter = Augmenter(np.concatenate(energies), self.data.lengths, sample_rate)


def train_models(
    corpus: Corpus,
    state_count: int,
    component_count: int,
    copies: int | None,
    rng: np.random.Generator,
    report_stage: Callable[[int, int], object],
) -> tuple[Units, list[list[Floats]]]:
    """The model of each word, with that of `SILENCE` last, and the layers of each network."""
    powers = range(component_count.bit_length() + 1)
    sizes = sorted({min(2**power, component_count) for power in powers})
    units = _initialize_units(corpus, state_count)
    for stage, size in enumerate(sizes):
        report_stage(stage, len(sizes))
        units = _train_mixtures(corpus, units, size)
        if size == 1:  # With more components, a state may model another sound for each speaker.
            networks = _train_networks(corpus, units, copies, rng)
    return units, networks


def _train_mixtures(corpus: Corpus, units: Units, component_count: int) -> Units:
    """Split the mixtures, and run embedded Baum-Welch."""
    units = {
        word: model.changed(emission=get_mixture(model).split_components(component_count))
        for word, model in units.items()
    }
    transcripts = [words or [SILENCE] for words in corpus.transcripts]
    iterations = _FIRST_ITERATIONS if component_count == 1 else _LATER_ITERATIONS
    return embedded_baum_welch(
        units, corpus.data, transcripts, filler=SILENCE, iterations=iterations, tolerance=1e-3
    ).models


def _build_left_to_right_model(segments: list[list[Floats]], floor: Floats, default: Floats) -> HMM:
    """Estimate state i from the frames in `segments[i]`, or from `default` if it has none."""
    state_frames = [np.concatenate(part) if any(map(len, part)) else default for part in segments]
    means = [[frames.mean(axis=0)] for frames in state_frames]
    variances = np.maximum([[frames.var(axis=0)] for frames in state_frames], floor)
    emission = GaussianMixture(np.ones((len(segments), 1)), means, variances, min_variance=floor)
    identity = np.eye(len(segments))
    transitions = 0.75 * identity + 0.25 * np.eye(len(segments), k=1)
    return HMM(identity[0], transitions, emission, end=0.25 * identity[-1])


def _initialize_units(corpus: Corpus, state_count: int) -> Units:
    """Flat start: segment each recording's speech frames uniformly over the states of its words."""
    segments: dict[str, list[list[Floats]]] = {}
    for word in sorted(set(itertools.chain(*corpus.transcripts))):
        segments[word] = [[] for _ in range(state_count)]
    data = corpus.data.with_values(values := corpus.data.values.astype(np.float64))
    is_active = corpus.frames.is_active & np.repeat(
        list(map(bool, corpus.transcripts)), data.lengths
    )
    is_speech = is_active & (values[:, 0] > _MIN_SPEECH_LEVEL)
    for frames, mask, words in zip(data, data.split(is_speech), corpus.transcripts, strict=True):
        speech, count = frames[mask], state_count * len(words)
        for index in range(count):
            segment = speech[len(speech) * index // count : len(speech) * (index + 1) // count]
            segments[words[index // state_count]][index % state_count].append(segment)
    is_background = ~is_active | (values[:, 0] <= np.quantile(values[:, 0], 0.1))
    segments[SILENCE] = [[values[is_background]]] * _SILENCE_STATE_COUNT
    floor = _VARIANCE_FLOOR * values.var(axis=0) + 1e-6
    return {word: _build_left_to_right_model(segments[word], floor, values) for word in segments}


def _align_corpus(corpus: Corpus, decoder: Decoder) -> Integers:
    """The state of each frame, and then a state of silence for the index -1."""
    data, states = corpus.data, np.full(corpus.data.shape[0] + 1, decoder.loop.n_states - 1)
    groups: dict[tuple[str, ...], list[int]] = {}
    for index, words in enumerate(corpus.transcripts):
        groups.setdefault(tuple(words), []).append(index)
    for words, group in groups.items():
        for batch in itertools.batched(group, _ALIGNMENT_BATCH_SIZE, strict=False):
            ranges = data.offsets[list(batch)], data.lengths[list(batch)]
            states[concatenate_ranges(*ranges)] = decoder.align_words(
                data.select_ranges(*ranges), words
            )[1]
    return states


def _train_networks(
    corpus: Corpus, units: Units, copies: int | None, rng: np.random.Generator
) -> list[list[Floats]]:
    """Train each network on its part of the `copies` of every recording."""
    lengths, frame_count = corpus.data.lengths, corpus.data.shape[0]
    if copies == 0:
        return []
    if copies is None:
        copies = min(round(_DEFAULT_FRAME_COUNT / frame_count), _MAX_DEFAULT_COPIES)
    copies = max(copies, -(-_MIN_FRAME_COUNT // frame_count), _NETWORK_COUNT)
    decoder = Decoder(units)
    states, orders = (
        _align_corpus(corpus, decoder),
        [rng.permutation(len(lengths)) for _ in range(copies)],
    )

    def train_block(
        _: NetworkTrainer | None, item: tuple[NetworkTrainer, Integers]
    ) -> NetworkTrainer:
        trainer, indices = item
        features, context_lengths, sources = corpus.augmenter.draw_copies(indices, trainer.rng)
        trainer.train_block(features, context_lengths, states[sources])
        return trainer

    tasks = []
    for order in np.array_split(np.concatenate(orders), _NETWORK_COUNT):
        count = min(-(-int(lengths[order].sum()) // _BLOCK_FRAME_COUNT), len(order))
        trainer = NetworkTrainer(decoder.loop.n_states, count, rng.spawn(1)[0])
        tasks.append([(trainer, indices) for indices in np.array_split(order, count)])
    with threadpool_limits(1, "blas"):  # The products are too small to divide further.
        return [trainer.export_layers() for trainer in reduce_tasks(train_block, tasks)]
