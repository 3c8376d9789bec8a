"""Synthetic recordings, in which each word is a chirp of 0.4 s."""

import numpy as np
import soundfile
from scipy import signal

CHIRP_FREQUENCIES = {"up": (400, 1800), "down": (1800, 400), "high": (2400, 3000)}


def synthesize_words(text, sample_rate=8000, pause=0.0, seed=0):
    """Return the samples of `text`, with `pause` seconds of silence before and after each word."""
    rng, times = np.random.default_rng(seed), np.arange(int(0.4 * sample_rate)) / sample_rate
    silence, window = np.zeros(int(pause * sample_rate)), signal.windows.tukey(len(times), 0.1)
    parts = [silence]
    for word in text.split():
        start, end = np.multiply(CHIRP_FREQUENCIES[word], rng.uniform(0.95, 1.05))
        parts += [0.5 * signal.chirp(times, start, 0.4, end) * window, silence]
    return np.concatenate(parts)


def write_audio(path, samples, sample_rate=8000, **options):
    soundfile.write(path, samples, sample_rate, **options)
    return path
