"""Perturbed copies of recordings, which simulate other speakers, rooms and microphones.

Copies are made from band energies, so they need no transform, and their frames keep their labels.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Integers, compute_group_ranks, concatenate_ranges
from .features import BAND_COUNT, DITHER, compute_energies, compute_features

OVERSAMPLING = 4  #: Of the bands that are perturbed, so that a frequency warp only selects bands.

# The probability that a copy is trimmed by level, cut, padded, joined to the next, or reverberant.
_GATE_RATE, _CUT_RATE, _PADDING_RATE, _JOIN_RATE, _ECHO_RATE = 0.3, 0.3, 0.3, 0.3, 0.6
_BURST_RATE = 0.04  # The probability that a burst of noise replaces it.
_MAX_CUT_FRACTION, _MAX_CUT_LENGTH, _MAX_PADDING = 0.3, 18, 16  # The last two are frames.
_MAX_LOG_STRETCH, _MAX_TIME_WARP, _MAX_EXPANSION = 0.25, 0.4, 0.3
_MAX_BAND_SHIFTS = np.linspace(0.4, 1.8, BAND_COUNT)  # About 15% of each band's frequency.
# The standard deviation of each cosine in a random function of the band.
_FORMANT_SCALES = 0, 0.5, 0.5, 0.5, 0.5, 0  # In bands.
_FILTER_SCALES = 0, 0.84, 0.6, 0.48, 0.42, 0.38  # In nats, as are the next three.
_DRIFT_SCALES = 0.21, 0.28, 0.28, 0.28, 0, 0
_NOISE_SCALES = 0, 1, 0.5, 0, 0, 0
_BURST_SCALES = 0, 2.5, 1, 0.5, 0.5, 0.5
_COSINES = np.cos(np.pi * np.outer(range(6), (np.arange(BAND_COUNT) + 0.5) / BAND_COUNT))


class Copies(NamedTuple):
    """Concatenated copies.

    Attributes:
        features: A row for each frame.
        lengths: The frame count of each run of copies that are joined as connected speech.
        sources: Each frame's row in the original energies, or -1 where it is only background.
    """

    features: Array
    lengths: Integers
    sources: Integers


class _Frames:
    """The frames of several copies of `lengths`, with a random generator."""

    def __init__(self, lengths: Integers, rng: np.random.Generator) -> None:
        self.lengths, self.rng, self.count = lengths, rng, len(lengths)
        self.offsets, self.ranks = np.cumsum(lengths) - lengths, compute_group_ranks(lengths)

    def repeat_by_frame(self, values: ArrayLike) -> Array:
        """A float32 row for each frame, from a number or a row for each copy."""
        return np.reshape(values, (self.count, -1)).astype(np.float32).repeat(self.lengths, axis=0)

    def draw_mask(self, probability: float) -> Array:
        return self.rng.random(self.count) < probability

    def draw_uniform(self, low: float, high: float) -> Array:
        return self.rng.uniform(low, high, self.count)

    def draw_curves(self, scales: tuple[float, ...]) -> Array:
        """Shape (count, `BAND_COUNT`): smooth random functions of the band."""
        return np.asarray(self.rng.normal(0, scales, (self.count, len(scales))) @ _COSINES)

    def find_maxima(self, values: Array) -> Array:
        return np.asarray(np.maximum.reduceat(values, self.offsets))


class Augmenter:
    """Draws copies of recordings, from their concatenated `energies` with `OVERSAMPLING`."""

    def __init__(self, energies: Array, lengths: Integers, sample_rate: int) -> None:
        self.energies, self.lengths, self.offsets = energies, lengths, np.cumsum(lengths) - lengths
        self.noise = compute_energies(np.zeros(len(DITHER)), sample_rate)
        self.band_weights = 1 / self.noise.mean(axis=0)  # They undo the preemphasis.
        self.powers = self._compute_powers(energies[:, ::OVERSAMPLING])

    def _compute_powers(self, energies: Array) -> Array:
        return np.asarray(energies @ self.band_weights + np.float32(1e-6))

    def draw_copies(self, indices: Integers, rng: np.random.Generator) -> Copies:
        """Copy the recordings at `indices`."""
        frames, sources = self._resample_frames(indices, rng)
        noise = self.noise.take(
            rng.integers(len(self.noise)) + np.arange(len(sources)), 0, mode="wrap"
        )
        energies = self._warp_frequencies(frames, sources)
        peaks = frames.find_maxima(self._compute_powers(energies))
        is_burst = frames.draw_mask(_BURST_RATE).repeat(frames.lengths)
        energies[is_burst] = noise[is_burst] * self.powers[sources[is_burst], None] / BAND_COUNT
        energies[is_burst] *= np.exp(
            frames.repeat_by_frame(frames.draw_curves(_BURST_SCALES))[is_burst]
        )
        energies[sources < 0] = 0
        energies *= np.exp(self._draw_log_gains(frames, energies, peaks))
        energies += _draw_echoes(frames, energies)
        gains = peaks / frames.find_maxima(self._compute_powers(energies))
        energies *= frames.repeat_by_frame(gains * 4 ** frames.draw_uniform(-1, 0))
        # The dither, and colored noise up to the level of 4-bit samples.
        noise_gains = np.exp(frames.draw_curves(_NOISE_SCALES).T) * 10 ** frames.draw_uniform(
            -3, 1.7
        )
        energies = np.maximum(energies, noise) + noise * frames.repeat_by_frame(noise_gains.T)
        is_end = np.append(~frames.draw_mask(_JOIN_RATE)[:-1], True)
        lengths = np.diff(np.cumsum(frames.lengths)[is_end], prepend=0)
        return Copies(compute_features(energies, lengths), lengths, np.where(is_burst, -1, sources))

    def _draw_spans(self, indices: Integers, rng: np.random.Generator) -> tuple[Array, Array]:
        """The first row and the length of each recording, after a noise gate or a cut."""
        frames, offsets = _Frames(self.lengths[indices], rng), self.offsets[indices]
        powers = self.powers[concatenate_ranges(offsets, frames.lengths)]
        ratios = 10 ** frames.draw_uniform(-3.5, -1) * frames.draw_mask(_GATE_RATE)
        is_loud = powers >= (frames.find_maxima(powers) * ratios).repeat(frames.lengths)
        firsts = -frames.find_maxima(np.where(is_loud, -frames.ranks, -np.inf)) - 1
        stops = frames.find_maxima(frames.ranks * is_loud) + 2
        limits = (_MAX_CUT_FRACTION * frames.lengths).clip(max=_MAX_CUT_LENGTH)
        cuts = limits * frames.draw_mask(_CUT_RATE) * rng.random((2, frames.count))
        firsts = np.maximum(firsts, cuts[0])
        return offsets + firsts, (np.minimum(stops, frames.lengths - cuts[1]) - firsts).clip(1)

    def _resample_frames(
        self, indices: Integers, rng: np.random.Generator
    ) -> tuple[_Frames, Integers]:
        """Stretch each span unevenly, and pad it. The row of a frame of padding is -1."""
        (starts, spans), shape = self._draw_spans(indices, rng), (2, len(indices))
        sizes = np.ceil(spans * np.exp(_MAX_LOG_STRETCH * rng.uniform(-1, 1, len(indices))))
        before, after = rng.integers(_MAX_PADDING, size=shape) * (rng.random(shape) < _PADDING_RATE)
        frames = _Frames(before + sizes.astype(np.int64) + after, rng)
        warped = phases = (frames.ranks - before.repeat(frames.lengths)) / sizes.repeat(
            frames.lengths
        )
        for frequency in np.pi * np.arange(1, 4):
            amplitudes = _MAX_TIME_WARP / frequency * frames.draw_uniform(-1, 1)
            warped = warped + np.sin(frequency * phases) * amplitudes.repeat(frames.lengths)
        rows = starts.repeat(frames.lengths) + warped.clip(0, 0.999) * spans.repeat(frames.lengths)
        rows = np.minimum(rows.astype(np.int64), len(self.energies) - 1)
        return frames, np.where((phases >= 0) & (phases < 1), rows, -1)

    def _warp_frequencies(self, frames: _Frames, sources: Integers) -> Array:
        """Another vocal tract: scale all frequencies, and move each formant a little."""
        shifts = np.outer(frames.draw_uniform(-1, 1), _MAX_BAND_SHIFTS) + frames.draw_curves(
            _FORMANT_SCALES
        )
        bands = np.rint(OVERSAMPLING * (np.arange(BAND_COUNT) + shifts)).astype(np.int64)
        width = self.energies.shape[1]
        columns = bands.clip(0, width - 1).repeat(frames.lengths, axis=0)
        energies: Array = self.energies.take(columns + width * sources[:, None])
        energies[sources < 0] = 0
        return energies

    def _draw_log_gains(self, frames: _Frames, energies: Array, peaks: Array) -> Array:
        """Another microphone and voice: a filter that drifts, and another dynamic range."""
        gains = frames.repeat_by_frame(frames.draw_curves(_FILTER_SCALES))
        phases = (
            np.pi
            * frames.ranks[:, None].astype(np.float32)
            / frames.repeat_by_frame(frames.lengths)
        )
        for frequency in 1, 2, 3:
            gains += np.cos(frequency * phases) * frames.repeat_by_frame(
                frames.draw_curves(_DRIFT_SCALES)
            )
        levels = np.log(
            self._compute_powers(energies)[:, None] / frames.repeat_by_frame(peaks) + 1e-6
        )
        gains += levels * frames.repeat_by_frame(_MAX_EXPANSION * frames.draw_uniform(-1, 1))
        return gains


def _draw_echoes(frames: _Frames, energies: Array) -> Array:
    """Another room: echoes that decay exponentially, summed by repeated doubling of the delay."""
    decays = frames.draw_uniform(0.5, 0.85)
    amounts = (1 - decays) * 10 ** frames.draw_uniform(-1, 0.3) * frames.draw_mask(_ECHO_RATE)
    echoes = np.roll(energies, 2, axis=0) * (
        frames.repeat_by_frame(amounts) * (frames.ranks >= 2)[:, None]
    )
    for delay in 1, 2, 4, 8:
        factors = frames.repeat_by_frame(decays**delay) * (frames.ranks >= delay)[:, None]
        echoes[delay:] += factors[delay:] * echoes[:-delay]
    return np.asarray(echoes)
