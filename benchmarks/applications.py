"""The tagger and the recognizer, on their test data."""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from markovia.speech import Recognizer, audio, word_errors
from markovia.speech.features import compute_energies, compute_features
from markovia.speech.recognizer import MIN_CONFIDENCE
from markovia.tagging import Tagger, read_conllu

from .datasets import DATA_DIRECTORY
from .timing import time_call, time_interleaved, time_median


def _list_word_ranges(sentences):
    lengths = [len(word.replace(" ", "")) for words in sentences for word in words]
    return set(itertools.pairwise(np.cumsum([0, *lengths])))


def _compare_taggers(tagger, pairs, words):
    """Each library's rate, from alternating calls."""
    from nltk.tag import HiddenMarkovModelTagger, PerceptronTagger, TnT

    peers = {"HMM": HiddenMarkovModelTagger.train(pairs), "TnT": TnT()}
    peers["perceptron"] = PerceptronTagger(load=False)
    peers["TnT"].train(pairs)
    peers["perceptron"].train(pairs, nr_iter=1)  # More passes would only add weights to look up.
    count = sum(map(len, words))
    for name, peer in peers.items():
        calls = partial(tagger.tag, words), partial(peer.tag_sents, words)
        rate, peer_rate = count / time_interleaved(*calls, min_seconds=4)
        print(
            f"  {rate:,.0f} words a second; NLTK {name} {peer_rate:,.0f}, {rate / peer_rate:.1f}x"
        )


def measure_tagging():
    for treebank in "en_ewt", "ko_gsd":
        paths = [
            DATA_DIRECTORY / f"treebanks/{treebank}-ud-{part}.conllu" for part in ("train", "test")
        ]
        (train, test), (xpos_train, xpos_test) = (
            [read_conllu(path, column) for path in paths] for column in ("upos", "xpos")
        )
        words = [[word for word, _ in pairs] for pairs in test]
        Tagger.train(train[:9]).tag(words[:9])
        tagger, training = time_call(partial(Tagger.train, train))
        first_call_time, result = time_call(partial(tagger.tag, words))[1], tagger.evaluate(test)
        xpos_accuracy = Tagger.train(xpos_train).evaluate(xpos_test).accuracy
        print(
            f"{treebank}: {result.accuracy:.2%} (known {result.known_accuracy:.2%}, unknown "
            f"{result.unknown_accuracy:.2%}), XPOS {xpos_accuracy:.2%}, "
            f"training {training:.1f} s, first call {first_call_time:.2f} s"
        )
        text = "\n".join(
            "".join(each.text + " " * each.has_space for each in row.tokens) for row in test
        )
        for name, each in ("treebank", tagger), ("vocabulary", tagger.changed(tokenizer=None)):
            actual, expected = _list_word_ranges(each.split_words(text)), _list_word_ranges(words)
            rate = len(expected) / time_median(partial(each.split_words, text))
            f1 = 2 * len(actual & expected) / (len(actual) + len(expected))
            print(f"  splitting from the {name}: F1 {f1:.2%}, {rate:,.0f} words a second")
        _compare_taggers(tagger, train, words)


def _list_digit_files():
    files = sorted((DATA_DIRECTORY / "digits").glob("*.wav"))
    test = [path for path in files if int(path.stem.split("_")[2]) < 5]
    return files, sorted(set(files) - set(test)), test


def _get_transcripts(files):
    return [path.name[0] for path in files]


def _get_speaker(path):
    return path.stem.split("_")[1]


def _compute_accuracy(recognizer, files):
    return 1 - word_errors(
        _get_transcripts(files), recognizer.recognize(files)
    ).wrong_recordings / len(files)


def _sum_durations(files):
    return sum(soundfile.info(path).duration for path in files)


def measure_speech():
    from hmmlearn.hmm import GMMHMM

    _, train, test = _list_digit_files()
    Recognizer.train(train[::40], _get_transcripts(train[::40])).recognize(test[:50])
    recognizer, training = time_call(partial(Recognizer.train, train, _get_transcripts(train)))
    speed = _sum_durations(test) / time_median(partial(recognizer.recognize, test))
    print(
        f"official split {_compute_accuracy(recognizer, test):.1%}; training {training:.1f} s, "
        f"features included; {speed:.0f}x real time"
    )

    rng = np.random.default_rng(0)
    for pause in 0, 0.3:
        with tempfile.TemporaryDirectory() as directory:
            paths, texts = [], []
            for speaker in sorted(set(map(_get_speaker, test))) * 4:
                for group in np.split(
                    rng.permutation([path for path in test if _get_speaker(path) == speaker]), 10
                ):
                    paths.append(Path(directory, f"{len(paths)}.wav"))
                    texts.append(" ".join(_get_transcripts(group)))
                    soundfile.write(
                        paths[-1],
                        np.concatenate(
                            [np.pad(soundfile.read(p)[0], (0, int(8000 * pause))) for p in group]
                        ),
                        8000,
                    )
            print(
                f"strings with pauses of {pause} s: "
                f"{word_errors(texts, recognizer.recognize(paths)).rate:.1%} word errors"
            )

    elapsed, (states, components) = 0.0, recognizer.models[0].emission.weights.shape
    for digit in "048":  # It is slow, so time three words of the ten and scale by duration.
        frames = [
            compute_features(compute_energies(audio.read_audio(p).samples, 8000)).astype(np.float64)
            for p in train
            if p.name[0] == digit
        ]
        peer = GMMHMM(states, components, n_iter=10, tol=-np.inf, init_params="mcw", random_state=0)
        peer.startprob_, peer.transmat_ = (
            np.eye(states)[0],
            (np.eye(states) + np.eye(states, k=1)) / 2,
        )
        peer.transmat_[-1, -1] = 1
        elapsed += time_call(partial(peer.fit, np.concatenate(frames), list(map(len, frames))))[1]
    elapsed *= _sum_durations(train) / _sum_durations(p for p in train if p.name[0] in "048")
    print(
        f"hmmlearn, {states} x {components}, 10 iterations, without features or copies: "
        f"{elapsed:.0f} s, {elapsed / training:.1f}x"
    )


def _add_noise(samples):
    return samples + np.random.default_rng(0).normal(0, samples.std() / 10, len(samples))


CONDITIONS = {
    "as recorded": lambda x: x,
    "5-bit samples": lambda x: np.round(15 * x / np.abs(x).max()),
    "400 to 2,800 Hz": partial(signal.lfilter, *signal.butter(2, [400, 2800], "bandpass", fs=8000)),
    "muffled": partial(signal.lfilter, [1], [1, -0.8]),
    "noise at 20 dB": _add_noise,
}


def measure_new_speakers():
    files, scores = _list_digit_files()[0], {}
    for speaker in sorted(set(map(_get_speaker, files))):
        tests = [path for path in files if _get_speaker(path) == speaker]
        others = sorted(set(files) - set(tests))
        recognizer = Recognizer.train(others, _get_transcripts(others))
        for name, distort in CONDITIONS.items():
            texts = recognizer.recognize([(distort(soundfile.read(p)[0]), 8000) for p in tests])
            scores.setdefault(name, []).append(np.equal(texts, _get_transcripts(tests)).mean())
        examples = [path for path in tests if int(path.stem.split("_")[2]) in (5, 6)]
        adapted = recognizer.adapt(examples, _get_transcripts(examples))
        accuracy = _compute_accuracy(adapted, sorted(set(tests) - set(examples)))
        scores.setdefault("adapted on 20 recordings", []).append(accuracy)
    for name, values in scores.items():
        print(
            f"left out, {name}: {np.mean(values):.1%}, from {min(values):.1%} to {max(values):.1%}"
        )


def measure_rejection():
    """Train on the digits to 6, and present the others too."""
    _, train, test = _list_digit_files()
    known = [path for path in train if path.name[0] < "7"]
    recognizer = Recognizer.train(known, _get_transcripts(known))
    is_known = np.array(_get_transcripts(test)) < "7"
    for threshold in MIN_CONFIDENCE, 0.4, 0.6:
        is_rejected = np.equal(recognizer.recognize(test, min_confidence=threshold), "")
        rates = is_rejected[~is_known].mean(), is_rejected[is_known].mean()
        print(
            "at {}: rejects {:.0%} of unknown words and {:.1%} of known".format(threshold, *rates)
        )


BENCHMARKS = [measure_tagging, measure_speech, measure_new_speakers, measure_rejection]
