"""Audio formats and damaged files, through the recognizer."""

import contextlib

import kaldi_native_fbank
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from markovia.speech import features

from .recordings import synthesize_words, write_audio


def test_recognition_is_invariant_to_format_and_level(recognizer, tmp_path):
    text = "up high high down"
    samples, wideband = synthesize_words(text), synthesize_words(text, 44_100)
    antiphase = np.column_stack([wideband, -wideband])
    paths = [
        write_audio(tmp_path / "plain.wav", samples),
        write_audio(tmp_path / "stereo.flac", antiphase, 44_100, subtype="PCM_24"),
        write_audio(tmp_path / "8bit.wav", samples, subtype="PCM_U8"),
        write_audio(tmp_path / "offset.wav", samples / 200 + 0.1, subtype="FLOAT"),
        write_audio(tmp_path / "late.wav", np.pad(synthesize_words(text, pause=0.3), (24_000, 0))),
        write_audio(tmp_path / "silent.wav", 0 * samples),
    ]
    assert recognizer.recognize(paths) == [text] * 5 + [""]


def test_damaged_audio(recognizer, tmp_path):
    path = write_audio(tmp_path / "bad.wav", synthesize_words("up down"))
    contents = {"truncated": path.read_bytes()[:5000], "empty": b"", "not an audio": b"words" * 99}
    for message, content in contents.items():
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"bad.wav .*{message}"):
            recognizer.recognize([path])


@pytest.mark.parametrize(
    ("samples", "message"), [(np.ones(80), r"duration of 0\.01 s"), (np.full(8000, np.nan), "NaN")]
)
def test_invalid_samples(recognizer, tmp_path, samples, message):
    with pytest.raises(ValueError, match=message):
        recognizer.recognize([write_audio(tmp_path / "bad.wav", samples, subtype="FLOAT")])


def test_every_format_of_libsndfile(recognizer, tmp_path):
    samples, paths = synthesize_words("up down", pause=0.1), []
    for name in soundfile.available_formats().keys() - {"RAW"}:  # It has no header.
        for subtype in soundfile.available_subtypes(name):
            path = tmp_path / f"{subtype}.{name}"
            with contextlib.suppress(soundfile.LibsndfileError):  # It cannot write some.
                soundfile.read(write_audio(path, samples, format=name, subtype=subtype), 8000)
                paths += [path] * (soundfile.info(path).samplerate == 8000)
    assert tmp_path / "GSM610.WAV" in paths
    assert {
        path.name
        for path, text in zip(paths, recognizer.recognize(paths), strict=True)
        if text != "up down"
    } == set()


def test_arrays(recognizer):
    samples = synthesize_words("up down", 16_000)
    stereo = (np.column_stack([samples, samples]) * 32_767).astype(np.int16)
    assert recognizer.recognize([(samples, 16_000), (16_000, stereo)]) == ["up down"] * 2
    for recording, message in [
        (samples, r"recording 0 must be a path or \(samples, sample_rate\)"),
        ((stereo.T, 16_000), r"shape \(2, 12800\)"),
        ((samples, 0), "sample rate of recording 0"),
        ((samples[:0], 16_000), "recording 0 is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            recognizer.recognize([recording])


@pytest.mark.parametrize("sample_rate", [4000, 8000, 11_025, 44_100])
def test_cepstra_match_kaldi(sample_rate):
    options = kaldi_native_fbank.MfccOptions()
    options.use_energy, framing, bank = False, options.frame_opts, options.mel_opts
    framing.samp_freq, framing.dither, framing.snip_edges = sample_rate, 0.0, False
    bank.num_bins, bank.low_freq, bank.high_freq = 23, 200, -0.025 * sample_rate
    samples, extractor = (
        synthesize_words("up down", pause=0.1),
        kaldi_native_fbank.OnlineMfcc(options),
    )
    extractor.accept_waveform(sample_rate, 32_768 * (samples + features.DITHER[: len(samples)]))
    extractor.input_finished()
    expected = np.array([extractor.get_frame(t) for t in range(extractor.num_frames_ready)])
    actual = features.compute_features(features.compute_energies(samples, sample_rate))
    assert_allclose(actual[:, 1:13], expected[:, 1:], atol=2e-3)
    slopes = [
        np.polyfit(range(7), expected[t - 3 : t + 4], 1)[0] for t in range(3, len(expected) - 3)
    ]
    assert_allclose(actual[3:-3, 13:26], slopes, atol=2e-3)
