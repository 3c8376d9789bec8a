import os
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import markovia as mk
from markovia.backends import tuning
from tests.backends.helpers import remove_interpreter_overhead
from tests.units import create_units

DATA_DIRECTORY = Path(
    os.environ.get("MARKOVIA_DATA", Path(__file__).parents[2] / "shared" / "data")
)
# For test workers and subprocesses, whose idle BLAS threads would spin on each other's cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
if not Path("/dev/nvidiactl").exists():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it once, when it is imported.


@pytest.fixture(scope="session")
def cuda():
    """The device name of the GPU or, without one, of Triton's interpreter."""
    triton = pytest.importorskip("triton", reason="needs the cuda extra, which is for Linux")
    if triton.knobs.runtime.interpret:
        remove_interpreter_overhead()
    return "cuda"


@pytest.fixture(scope="session")
def get_dataset_path():
    """A function that returns the path of a public data file, or skips the test."""

    def get_path(name):
        if not (DATA_DIRECTORY / name).exists():
            pytest.skip(f"needs the public data file {name}: set MARKOVIA_DATA to its directory")
        return DATA_DIRECTORY / name

    return get_path


@pytest.fixture
def weather():
    return mk.HMM(
        start=[0.8, 0.2],
        transitions=[[0.6, 0.4], [0.5, 0.5]],
        emission=mk.Categorical([[0.2, 0.4, 0.4], [0.5, 0.4, 0.1]], symbols=[1, 2, 3]),
        states=["hot", "cold"],
    )


@pytest.fixture
def set_threads():
    """`markovia.set_threads`, with the default restored after the test."""
    yield mk.set_threads
    mk.set_threads(None)


@pytest.fixture
def small_stream_batches(monkeypatch):
    """Run a stream update as a batch pass from about 50 steps on, with up to 3 states."""
    monkeypatch.setattr(tuning, "MAX_INCREMENTAL_NS", 1500)


@pytest.fixture
def units():
    return create_units()


@pytest.fixture(params=[np.array, sparse.csr_array], ids=["dense", "sparse"])
def convert_matrix(request):
    """Converts a matrix to each storage format."""
    return lambda matrix: request.param(np.array(matrix, float))
