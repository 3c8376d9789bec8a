"""Reading recordings, from files or arrays, as mono samples at one rate."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats
from ..core.files import FilePath

#: An audio file, or samples of shape (T,) or (T, channels) with their rate in Hz, in either order.
type Recording = FilePath | tuple[ArrayLike, float] | tuple[float, ArrayLike]

_MIN_DURATION, _MAX_DURATION = 0.1, 3600.0  # Seconds.
_MAX_CHANNEL_COUNT = 64
_STREAMING_SIZE = 0x7FFF0000  # A recorder that cannot seek declares about 2 GiB or more.


class Audio(NamedTuple):
    """Mono `samples`, with a peak of 1 unless all are 0, and a `name` for error messages."""

    name: str
    samples: Floats
    sample_rate: float

    @property
    def duration(self) -> float:
        return len(self.samples) / self.sample_rate

    def convert_rate(self, sample_rate: int) -> Floats:
        """The samples at `sample_rate`, with a peak of 1."""
        if sample_rate == self.sample_rate:
            return self.samples
        return _normalize_peak(soxr.resample(self.samples, self.sample_rate, sample_rate))


def read_audio(recording: Recording, index: int = 0) -> Audio:
    """Read and validate item `index` of a list of recordings."""
    if isinstance(recording, str | os.PathLike):
        name, (channels, sample_rate) = str(recording), _read_file(recording)
    else:
        name = f"recording {index}"
        channels, sample_rate = _validate_pair(recording, name)
    if not np.isfinite(channels).all():
        raise ValueError(f"{name} is damaged: it has samples that are NaN or infinite")
    samples = channels[:, 0]
    if channels.shape[1] > 1:
        samples, deviations = channels.mean(axis=1), channels.std(axis=0)
        if samples.std() < 0.1 * deviations.max():  # The channels are in opposite phase.
            samples = channels[:, deviations.argmax()]
    middle = len(samples) // 2
    median = np.partition(samples, middle)[middle]
    return Audio(name, _normalize_peak(samples - median), sample_rate)


def get_sample_rate(recording: Recording, index: int) -> float:
    """The rate of item `index` of a list of recordings, without decoding a file."""
    if not isinstance(recording, str | os.PathLike):
        return _validate_pair(recording, f"recording {index}")[1]
    with _open_file(recording) as sound:
        return float(sound.samplerate)


def _normalize_peak(samples: Floats) -> Floats:
    return np.asarray(samples / (np.abs(samples).max() or 1))


def _validate_duration(duration: float, name: object) -> None:
    if not _MIN_DURATION <= duration <= _MAX_DURATION:
        problem = f"has a duration of {duration:,.2f} s" if duration else "is empty"
        limits = f"{_MIN_DURATION} to {_MAX_DURATION:,.0f} s"
        raise ValueError(f"{name} {problem}, but the duration must be {limits}")


@contextmanager
def _open_file(path: FilePath) -> Iterator[soundfile.SoundFile]:
    with open(path, "rb") as file:
        header, size = file.read(8), os.fstat(file.fileno()).st_size
    # libsndfile reads what remains of a truncated WAV file, without an error.
    if header[:4] == b"RIFF" and size < int.from_bytes(header[4:], "little") < _STREAMING_SIZE:
        raise ValueError(f"{path} is truncated: it is shorter than its header declares")
    try:
        with soundfile.SoundFile(path) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        message = f"{path} is empty, damaged or not an audio file: {error.error_string}"
        raise ValueError(message) from None


def _read_file(path: FilePath) -> tuple[Floats, float]:
    with _open_file(path) as sound:
        _validate_duration(sound.frames / sound.samplerate, path)
        channels = sound.read(sound.frames, always_2d=True)  # A codec that cannot seek needs it.
    _validate_duration(len(channels) / sound.samplerate, path)
    return channels, sound.samplerate


def _validate_pair(pair: object, name: str) -> tuple[Floats, float]:
    match pair:
        case (Real() as rate, samples) | (samples, Real() as rate) if not np.isscalar(samples):
            array: Array = np.asarray(samples)
        case _:
            kind = type(pair).__name__
            raise ValueError(f"{name} must be a path or (samples, sample_rate), not a {kind}")
    if not 0 < float(rate) < np.inf:
        raise ValueError(f"the sample rate of {name} must be positive, not {rate}")
    channels = array[:, None] if array.ndim == 1 else array
    if (
        array.dtype.kind not in "iuf"
        or channels.ndim != 2
        or channels.shape[1] > _MAX_CHANNEL_COUNT
    ):
        raise ValueError(
            f"the samples of {name} must be real numbers of shape (T,) or (T, channels), "
            f"not {array.dtype} of shape {array.shape}"
        )
    _validate_duration(len(channels) * bool(channels.size) / float(rate), name)
    return channels.astype(np.float64), float(rate)
