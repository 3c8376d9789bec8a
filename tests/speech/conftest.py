import numpy as np
import pytest

from markovia.speech import Recognizer

from .recordings import CHIRP_FREQUENCIES, synthesize_words, write_audio


@pytest.fixture(scope="package")
def corpus(tmp_path_factory):
    """The paths and transcripts of 45 recordings."""
    directory, rng = tmp_path_factory.mktemp("speech"), np.random.default_rng(0)
    texts = [" ".join(rng.choice(list(CHIRP_FREQUENCIES), rng.integers(1, 4))) for _ in range(45)]
    paths = [
        write_audio(directory / f"{i}.wav", synthesize_words(text, pause=i % 3 / 10, seed=i))
        for i, text in enumerate(texts)
    ]
    return paths, texts


@pytest.fixture(scope="package")
def recognizer(corpus):
    return Recognizer.train(*corpus, components=2, copies=1)
