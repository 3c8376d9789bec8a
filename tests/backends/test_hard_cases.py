"""Numerically hard cases, with expected results from 60-digit arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import markovia as mk
from markovia.backends.reference.backend import ReferenceBackend
from markovia.backends.selection import load_cuda_backend, use_backend
from tests.backends.helpers import is_interpreted
from tests.reference import to_dense

CASES = sorted(Path(__file__).with_name("hard_cases").glob("*.json"))
SHORT_CASES = [path for path in CASES if not path.stem.startswith("long_")]


def decode_runs(values):
    """A list, which the file may hold in run-length encoding."""
    if isinstance(values, dict):
        return [value for value, count in values["runs"] for _ in range(count)]
    return values


def decode_matrix(values, size):
    if not isinstance(values, dict):
        return np.array(values)
    sources, targets, entries = zip(*values["sparse"], strict=True)
    return sparse.csr_array((entries, (sources, targets)), shape=(size, size))


def load_case(path):
    """The model, the observations and the expected results of a case."""
    case = json.loads(path.read_text())
    family = getattr(mk, case["emission"].pop("family").capitalize())
    transitions = decode_matrix(case["transitions"], len(case["start"]))
    model = mk.HMM(case["start"], transitions, family(**case["emission"]))
    return model, decode_runs(case["observations"]), case["expected"]


def assert_case_matches(model, observations, expected, copy_count):
    data = observations if copy_count == 1 else mk.Sequences.of([observations] * copy_count)
    assert_allclose(model.log_likelihood(data), float(expected["log_likelihood"]), rtol=1e-9)
    if expected["log_likelihood"] == "-inf":
        for method in model.viterbi, model.smooth, model.filter, model.expected_transitions:
            with pytest.raises(mk.ImpossibleSequenceError, match=r"sequence 0 .* step \d+"):
                method(data)
        return

    path, last_offset = model.viterbi(data), (copy_count - 1) * len(observations)
    assert_allclose(path.log_probability, expected["viterbi_log_probability"], rtol=1e-9)
    assert_allclose(model.log_joint(data, path.states), path.log_probability, rtol=1e-9)
    if "viterbi_path" in expected:
        assert path.indices[last_offset:].tolist() == decode_runs(expected["viterbi_path"])
    for name, table in ("posteriors", model.smooth(data)), ("filtered", model.filter(data)):
        for step, row in expected.get(name, {}).items():
            assert_allclose(table[last_offset + int(step)], row, rtol=0, atol=1e-8)
    if "transition_counts" in expected:
        counts = to_dense(model.expected_transitions(data)) / copy_count
        expected_counts = to_dense(decode_matrix(expected["transition_counts"], model.n_states))
        assert_allclose(counts, expected_counts, rtol=1e-9, atol=1e-8)


def test_case_count():
    assert len(CASES) == 21


@pytest.mark.parametrize("copy_count", [1, 9])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_cpu_backend(path, copy_count):
    """One copy runs in a single lane, and nine copies fill the lanes."""
    model, observations, expected = load_case(path)
    copy_count = min(copy_count, 2) if len(observations) > 100_000 else copy_count
    assert_case_matches(model, observations, expected, copy_count)


@pytest.mark.parametrize("path", SHORT_CASES, ids=lambda path: path.stem)
def test_reference_backend(path):
    with use_backend(ReferenceBackend()):
        assert_case_matches(*load_case(path), copy_count=1)


@pytest.mark.parametrize("copy_count", [1, 9])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_cuda_backend(cuda, path, copy_count):
    model, observations, expected = load_case(path)
    backend = load_cuda_backend(cuda, False)
    if is_interpreted(backend) and (copy_count > 1 or len(observations) * model.n_states > 1000):
        pytest.skip("needs a GPU: it is too large for the interpreter")
    with use_backend(backend):
        assert_case_matches(model, observations, expected, copy_count)
