"""Mel band energies, and from them Kaldi's MFCCs with their deltas and delta-deltas.

A saved recognizer models these features, so they cannot change without a new format version.
"""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from ..core.arrays import Array, Floats, Integers

BAND_COUNT, MFCC_COUNT = 23, 13
FEATURE_COUNT = 3 * MFCC_COUNT

#: Fixed noise gives digital silence a finite level. 3 standard deviations are -38 dB of the peak.
DITHER = np.random.default_rng(0).normal(size=1 << 16) * 10 ** (-38 / 20) / 3
_FULL_SCALE = 32_768
_PREEMPHASIS = np.float32(0.97)
_MIN_FREQUENCY, _MAX_RELATIVE_FREQUENCY = 200, 0.475  # In Hz, and as a fraction of the sample rate.
_BLOCK_FRAME_COUNT = 1024
_DELTA_RADIUS = 3
_LEVEL_RADIUS = 40  # A frame's level is relative to the maximum within this many frames.
_MAX_LEVEL_DROP = 22.0  # That local maximum is clipped to about 20 dB below the file's maximum.

_LIFTER = 1 + 11 * np.sin(np.pi * np.arange(MFCC_COUNT) / 22)
_CEPSTRAL_BASIS = (fft.dct(np.eye(BAND_COUNT), norm="ortho")[:, :MFCC_COUNT] * _LIFTER).astype("f4")


def get_frame_shift(sample_rate: int) -> int:
    """The samples from one frame to the next: 10 ms, rounded down."""
    return sample_rate // 100


@functools.cache
def _build_filters(sample_rate: int, oversampling: int) -> tuple[Array, Array]:
    """A window of 25 ms, and the triangular filters of its power spectrum."""
    window = np.hanning(sample_rate // 40) ** 0.85
    frequencies = fft.rfftfreq(1 << (len(window) - 1).bit_length(), 1 / sample_rate)
    low, high = np.log1p(np.array([_MIN_FREQUENCY, _MAX_RELATIVE_FREQUENCY * sample_rate]) / 700)
    positions = (np.log1p(frequencies / 700) - low) / (high - low) * (BAND_COUNT + 1)
    centers = np.linspace(1, BAND_COUNT, (BAND_COUNT - 1) * oversampling + 1)
    filters = (1 - np.abs(positions[:, None] - centers)).clip(0)
    return window.astype(np.float32), filters.astype(np.float32)


def compute_energies(samples: Floats, sample_rate: int, oversampling: int = 1) -> Array:
    """Each frame's energy in each mel band, with dither, in float32.

    Args:
        oversampling: Also compute bands between the `BAND_COUNT` that features use, which are
            then the columns at multiples of it.
    """
    (window, filters), shift = (
        _build_filters(sample_rate, oversampling),
        get_frame_shift(sample_rate),
    )
    signal = (_FULL_SCALE * (samples + np.resize(DITHER[: len(samples)], len(samples)))).astype(
        "f4"
    )
    margin, frame_count = len(window) // 2 - shift // 2, (len(samples) + shift // 2) // shift
    signal = np.concatenate([signal[margin - 1 :: -1], signal, signal[: -len(window) : -1]])
    frames = sliding_window_view(signal, len(window))[::shift][:frame_count]
    energies = np.empty((frame_count, filters.shape[1]), np.float32)
    for start in range(0, frame_count, _BLOCK_FRAME_COUNT):
        rows = slice(start, start + _BLOCK_FRAME_COUNT)
        block = frames[rows] - frames[rows].mean(axis=1, keepdims=True)
        block[:, 1:] -= _PREEMPHASIS * block[:, :-1]  # The window is 0 at the first sample.
        spectra = fft.rfft(block * window, 2 * (len(filters) - 1))
        energies[rows] = (spectra.real**2 + spectra.imag**2) @ filters
    return energies


def find_neighbors(frames: Integers, offsets: Integers, lengths: Integers) -> Integers:
    """Shape (K, offset count): `frames` plus `offsets`, within concatenated recordings."""
    ends = np.cumsum(lengths)
    owners = ends.searchsorted(frames, side="right")
    firsts, lasts = (ends - lengths)[owners, None], ends[owners, None] - 1
    return np.asarray(np.minimum(np.maximum(frames[:, None] + offsets, firsts), lasts))


def compute_features(energies: Array, lengths: Integers | None = None) -> Array:
    """Shape (T, `FEATURE_COUNT`), from the energies of one recording or of several of `lengths`.

    The level, which is column 0, is relative to its local maximum.
    """
    lengths = np.array([len(energies)]) if lengths is None else lengths
    offsets = np.arange(-_DELTA_RADIUS, _DELTA_RADIUS + 1)
    neighbors = find_neighbors(np.arange(len(energies)), offsets, lengths).T
    weights = (offsets / (offsets @ offsets)).astype(np.float32)
    parts = [np.log(energies) @ _CEPSTRAL_BASIS]
    for _ in range(2):
        parts.append(np.einsum("k,ktd->td", weights, parts[-1].take(neighbors, axis=0)))
    features, levels = np.concatenate(parts, axis=1), parts[0][:, 0]
    peaks = np.maximum.reduceat(levels, np.cumsum(lengths) - lengths).repeat(lengths)
    local_peaks = ndimage.maximum_filter1d(levels, 2 * _LEVEL_RADIUS + 1, mode="nearest")
    features[:, 0] -= local_peaks.clip(peaks - _MAX_LEVEL_DROP, peaks)
    return features
