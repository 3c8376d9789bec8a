"""Training, alignment, adaptation and model files."""

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy import signal

import markovia as mk
from markovia.speech import Recognizer, audio, word_errors
from markovia.speech.features import compute_energies, compute_features
from tests.tagging.mutations import (
    DELETE,
    REPLACEMENTS,
    SAMPLE_DIRECTORY,
    list_fields,
    read_sample,
    write_mutation,
)

from .recordings import synthesize_words, write_audio

SAMPLE = read_sample("recognizer.json")  # Its words are "down" and "up", with 3 states each.


@pytest.fixture
def recording(tmp_path):
    """The word "down" from 0.5 to 0.9 s, and "up" from 1.4 to 1.8 s."""
    return write_audio(tmp_path / "down_up.wav", synthesize_words("down up", pause=0.5))


def test_align_word_times(recognizer, recording):
    (words,) = recognizer.align([recording], ["down up"])
    assert [word.word for word in words] == ["down", "up"]
    assert_allclose([word[1:] for word in words], [[0.5, 0.9], [1.4, 1.8]], atol=0.02)


@pytest.mark.parametrize(
    ("transcripts", "message"),
    [
        (["up " * 30], "too short for its 30 word"),
        (["left"], "the transcript of .*'left'"),
        ([None], "must be a string of words, got None"),
        (["up", "down"], "got 1 and 2"),
        ("up", "transcripts must be a list, got 'up'"),
    ],
)
def test_invalid_transcripts(recognizer, recording, transcripts, message):
    for method in recognizer.align, recognizer.adapt:
        with pytest.raises(ValueError, match=message):
            method([recording], transcripts)


@pytest.mark.parametrize("transcripts", [None, ["down up"]])
def test_adapt_increases_likelihood(recognizer, recording, transcripts):
    adapted = recognizer.adapt([recording], transcripts)
    assert adapted.recognize([recording]) == ["down up"]
    frames = compute_features(compute_energies(audio.read_audio(recording).samples, 8000))
    for word, segment in ("down", frames[50:90]), ("up", frames[140:180]):
        before, after = (each.models[each.words.index(word)] for each in (recognizer, adapted))
        assert after.log_likelihood(segment) > before.log_likelihood(segment)


def test_spoken_digit_accuracy(get_dataset_path):
    paths = sorted(get_dataset_path("digits").glob("*.wav"))
    test_paths = [path for path in paths if int(path.stem.split("_")[2]) < 5]
    training_paths = sorted(set(paths) - set(test_paths))
    recognizer = Recognizer.train(training_paths, [path.name[0] for path in training_paths])
    errors = word_errors([path.name[0] for path in test_paths], recognizer.recognize(test_paths))
    assert errors.wrong_recordings <= 2

    rng = np.random.default_rng(0)
    for text in recognizer.recognize([(samples, 8000) for samples in create_backgrounds(rng)]):
        assert text == ""
    words = [soundfile.read(path)[0] for path in test_paths if path.stem.endswith("jackson_0")]
    samples = np.concatenate([np.pad(word, (0, 80_000)) for word in words])
    recording, text = (samples + rng.normal(0, 0.003, len(samples)), 8000), "0 1 2 3 4 5 6 7 8 9"
    assert recognizer.recognize([recording]) == [text]
    expected = np.cumsum([0, *(len(word) / 8000 + 10 for word in words[:-1])])
    assert_allclose(
        [word.start for word in recognizer.align([recording], [text])[0]], expected, atol=0.3
    )


def create_backgrounds(rng):
    """Silence, hiss, rumble, hum and buzz; hiss that follows silence; and clicks."""
    times, noise = np.arange(24_000) / 8000, rng.normal(size=24_000)
    steady = [0 * noise, noise, signal.lfilter([1], [1, -0.99], noise), np.sin(314 * times + 1)]
    clicks = 1.0 * (rng.random(24_000) < 3e-4)
    return [*steady, signal.sawtooth(377 * times), noise * (times > 1.5), noise[:2000], clicks]


@pytest.mark.parametrize("name", [None, "recognizer.json"])
def test_background_has_no_words(recognizer, name):
    recognizer = Recognizer.load(SAMPLE_DIRECTORY / name) if name else recognizer
    recordings = [(samples, 8000) for samples in create_backgrounds(np.random.default_rng(0))]
    assert recognizer.recognize(recordings, min_confidence=0) == [""] * len(recordings)


def create_siren(seed):
    """An unknown sound, between pauses."""
    times = np.arange(3200) / 8000
    phases = 2 * np.pi * (1000 + 20 * seed) * times + 25 * np.sin(2 * np.pi * 12 * times)
    return np.pad(np.sin(phases) * signal.windows.tukey(3200, 0.1), 2400) / 2


def test_unknown_sound_is_rejected(recognizer):
    samples = np.concatenate([synthesize_words("up", pause=0.3), create_siren(0)])
    (words,) = recognizer.recognize_words([(samples, 8000)])
    assert [word.word for word in words] == ["up"]
    assert_allclose(words[0][1:3], [0.3, 0.7], atol=0.02)
    assert 0.8 < words[0].confidence <= 1
    assert recognizer.recognize([(samples, 8000)], min_confidence=1) == [""]


def test_empty_transcripts_teach_background():
    """The unwanted sound is a word of the larger vocabulary, so it is otherwise recognized."""
    texts = ["up", "down", "high"] * 3
    recordings = [(synthesize_words(text, pause=0.1, seed=i), 8000) for i, text in enumerate(texts)]
    transcripts = [text.replace("high", "") for text in texts]
    trained = Recognizer.train(recordings, transcripts, components=2, copies=0)
    test = synthesize_words("down high up", pause=0.2, seed=99), 8000
    assert trained.words == ("down", "up")
    assert trained.recognize([test], min_confidence=0) == ["down up"]
    assert trained.align([test], [""]) == [[]]
    with pytest.raises(ValueError, match="every transcript is empty"):
        Recognizer.train(recordings[:1], [" "])


def test_word_times_use_the_real_frame_shift():
    """At 11,025 Hz, frames are 110 samples apart, which is 0.23% less than 10 ms."""
    texts = ["up", "down", "up down"]
    recordings = [(synthesize_words(text, 11_025, 0.1), 11_025) for text in texts]
    trained = Recognizer.train(recordings, texts, components=1, copies=0)
    late = np.pad(recordings[0][0], (100 * 11_025, 0)), 11_025
    assert trained.align([late], ["up"])[0][0].start == pytest.approx(100.1, abs=0.04)


def test_networks_round_trip_and_are_validated(recognizer, recording, tmp_path):
    recognizer.save(tmp_path / "words.json")
    loaded = Recognizer.load(tmp_path / "words.json")
    assert loaded == recognizer
    assert loaded.recognize_words([recording]) == recognizer.recognize_words([recording])
    first, second, last = recognizer.networks[0]
    for layers, message in [
        ([first, last, second], r"networks\[0\]\[2\] has shape"),
        ([first * 1e9, second, last], "within 10,000"),
        ([], "1 to 4 matrices"),
    ]:
        with pytest.raises(ValueError, match=message):
            recognizer.changed(networks=[layers])
    sample = Recognizer.load(SAMPLE_DIRECTORY / "hybrid-recognizer.json")
    assert sample.recognize([recording]) == ["down up"]


def test_version_1_file_recognizes_words(tmp_path):
    path = write_audio(tmp_path / "down_up.wav", synthesize_words("down up", pause=0.1))
    assert Recognizer.load(SAMPLE_DIRECTORY / "recognizer.json").recognize([path]) == ["down up"]


@pytest.mark.parametrize("key", ["words", "models", "sample_rate"])
def test_every_argument_is_validated(key, tmp_path):
    for field in list_fields({key: SAMPLE[key]}):
        for replacement in REPLACEMENTS if len(field) <= 2 else ():
            path = write_mutation(tmp_path / "recognizer.json", SAMPLE, field, replacement)
            if field[:-1] == ("words",) and replacement == "text":
                assert "text" in Recognizer.load(path).words
            else:
                with pytest.raises(ValueError, match="damaged"):
                    Recognizer.load(path)


def test_mutated_word_model_is_rejected_or_usable(tmp_path):
    """Some mutations leave a valid model, such as another mean or no state names."""
    audio_path = write_audio(tmp_path / "up.wav", synthesize_words("up"))
    for field in list_fields(SAMPLE["models"][1], ("models", 1)):
        if any(isinstance(key, int) and key > 0 for key in field[2:]):
            continue  # The first item of each list is representative.
        for replacement in REPLACEMENTS:
            path = write_mutation(tmp_path / "recognizer.json", SAMPLE, field, replacement)
            try:
                recognizer = Recognizer.load(path)
            except ValueError:
                continue
            assert len(recognizer.adapt([audio_path], ["up"]).recognize([audio_path])) == 1


def create_model(emission, **options):
    """A saved HMM with one state."""
    return {"kind": "HMM", "start": [1], "emission": emission, **options}


GAUSSIAN = {"kind": "Gaussian", "means": [[0] * 39], "variances": [[1] * 39]}
NARROW_MIXTURE = {"kind": "GaussianMixture", "weights": [[1]], "means": [[0]], "variances": [[1]]}
MIXTURE = NARROW_MIXTURE | {"means": [[[0] * 39]], "variances": [[[1] * 39]]}


@pytest.mark.parametrize(
    ("field", "replacement", "message"),
    [
        (("words",), "ab", "words must be a list of strings"),
        (("words", 0), " ", "without spaces, got ' '"),
        (("words", 0), "up", "'up'"),
        (("models",), SAMPLE["models"][:1], "got 1 model"),
        (("models", 2), DELETE, "words"),
        (("models", 1), MIXTURE, r"models\[1\] must be an HMM"),
        (("models", 1), create_model(GAUSSIAN, transitions=[[0]], end=[1]), "GaussianMixture"),
        (("models", 1), create_model(NARROW_MIXTURE, transitions=[[0]], end=[1]), "39 .* got 1"),
        (("models", 1), create_model(MIXTURE, transitions=[[1]]), "end probabilities"),
        (("models", 1, "columns"), list(range(39)), "39 unnamed columns"),
        (("models", 1, "start"), [0, 1, 0], "start in state 0"),
        (("sample_rate",), 3999, "sample_rate"),
    ],
)
def test_error_locates_inconsistent_field(field, replacement, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        mk.load(write_mutation(tmp_path / "recognizer.json", SAMPLE, field, replacement))
