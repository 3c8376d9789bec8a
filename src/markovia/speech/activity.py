"""Voice activity detection. It uses no model, so it does not depend on the training data."""

import numpy as np
from scipy import ndimage

from ..core.arrays import Array

_MIN_SOUND_LENGTH = 5  # Frames. A click spans fewer.
_STATIONARY_LENGTH = 101  # A sound that is steady for this many frames is background.
_MAX_NOISE_CONTRAST, _MIN_SOUND_CONTRAST = 3.5, 8.0
_MAX_TRIM_LENGTH = 8  # Frames.
_MARGIN = 25  # Frames, for the weak sounds at the edges of a word.


def compute_contrasts(energies: Array) -> Array:
    """Each frame's energy over that of the stationary background, averaged over bands."""
    smoothed = ndimage.convolve1d(energies, np.full(_MIN_SOUND_LENGTH, 1 / _MIN_SOUND_LENGTH), 0)
    # An opening removes the shorter peaks, but follows a step from one background to another.
    minima = ndimage.minimum_filter1d(smoothed, _STATIONARY_LENGTH, axis=0)
    background = ndimage.maximum_filter1d(minima, _STATIONARY_LENGTH, axis=0)
    return np.asarray((energies / background).mean(axis=1))


def detect_activity(contrasts: Array) -> Array:
    """Mask the frames near any sound that exceeds the background, such as hiss or hum."""
    is_loud = contrasts > _MIN_SOUND_CONTRAST
    is_sustained = ndimage.minimum_filter1d(is_loud, _MIN_SOUND_LENGTH, mode="constant")
    return np.asarray(ndimage.maximum_filter1d(is_sustained, 2 * _MARGIN + 1))


def trim_background(contrasts: Array, start: int, stop: int) -> tuple[int, int]:
    """Narrow a word's frames, whose deltas extend into a pause on each side."""
    audible = start + np.flatnonzero(contrasts[start:stop] > _MAX_NOISE_CONTRAST)
    if not len(audible):
        return start, stop
    first, last = audible[[0, -1]].tolist()
    return min(first, start + _MAX_TRIM_LENGTH), max(last + 1, stop - _MAX_TRIM_LENGTH)
