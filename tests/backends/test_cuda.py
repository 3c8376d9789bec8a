"""What is particular to the CUDA backend. Without a GPU, Triton's interpreter runs its kernels."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markovia as mk
from markovia.backends import tuning
from markovia.backends.numerics import LOG_SEMIRING, SCALED_SEMIRING
from markovia.backends.reference.backend import ReferenceBackend
from markovia.backends.selection import load_cuda_backend, use_backend
from tests.backends.helpers import is_interpreted
from tests.reference import TOPOLOGIES, create_random_chain, create_scored_model, to_dense


@pytest.fixture
def backend(cuda):
    return load_cuda_backend(cuda, False)


@pytest.fixture
def gpu_backend(backend):
    if is_interpreted(backend):
        pytest.skip("needs a GPU: it is too large for the interpreter")
    return backend


@pytest.fixture
def record_calls(cuda, monkeypatch):
    """A function that makes a function of a CUDA module record its arguments in a list."""

    def record_calls(module_name, name):
        module, calls = pytest.importorskip(f"markovia.backends.cuda.{module_name}"), []
        function = getattr(module, name)

        def record_call(*arguments, **options):
            calls.append((arguments, options))
            return function(*arguments, **options)

        monkeypatch.setattr(module, name, record_call)
        return calls

    return record_calls


def compute_results(model, data):
    counts, path = to_dense(model.expected_transitions(data)), model.viterbi(data)
    return (
        model.log_likelihood(data),
        model.smooth(data),
        counts,
        path.log_probability,
        path.indices,
    )


def assert_results_match(backend, model, data, expected_backend=None):
    with use_backend(backend):
        actual = compute_results(model, data)
    if expected_backend:
        with use_backend(expected_backend):
            expected = compute_results(model, data)
    else:
        expected = compute_results(model, data)
    for pair in zip(actual, expected, strict=True):
        assert_allclose(*pair, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize(
    ("scores", "semirings"),
    [
        ([[0, -5], [0, -5], [-30, 0]], {SCALED_SEMIRING}),
        ([[0, -400], [0, -400], [0, -400], [-2000, 0]], {SCALED_SEMIRING, LOG_SEMIRING}),
        ([[-50, 0], [0, -400], [0, -400], [0, -400]], {SCALED_SEMIRING, LOG_SEMIRING}),
    ],
)
def test_underflow_guard_selects_log_space(backend, record_calls, scores, semirings):
    """The states never change, so one that underflows can become the best again."""
    model, launches = (
        mk.HMM([0.5, 0.5], np.eye(2), mk.LogScores(2)),
        record_calls("recursions", "launch_kernel"),
    )
    with use_backend(backend):
        model.smooth(np.array(scores, float))
    assert {options["SEMIRING"] for _, options in launches} == semirings
    assert_results_match(backend, model, np.array(scores, float), ReferenceBackend())


@pytest.mark.parametrize("length", [1, 3])
def test_underflow_guard_covers_the_ending(backend, length):
    """The only state that may end has a probability that underflows at the last step."""
    model = mk.HMM([0.5, 0.5], [[0.5, 0.5], [0.4, 0.5]], mk.LogScores(2), end=[0, 0.1])
    scores = np.zeros((length, 2))
    scores[-1, 1] = -900
    assert_results_match(backend, model, scores, ReferenceBackend())


def test_hostile_models_match_reference(backend):
    rng = np.random.default_rng(0)
    for index in range(len(TOPOLOGIES) * (1 if is_interpreted(backend) else 40)):
        state_count = int(rng.choice([2, 3, 7]))
        model = create_scored_model(
            rng, state_count, TOPOLOGIES[index % len(TOPOLOGIES)], index % 2
        )
        lengths = rng.integers(state_count, 10 if is_interpreted(backend) else 40, size=3)
        scores = rng.normal(size=(lengths.sum(), state_count)) * 10 ** rng.uniform(0, 3)
        assert_results_match(backend, model, mk.Sequences(scores, lengths), ReferenceBackend())


@pytest.mark.parametrize(("max_state_count", "scan_count"), [(2, 2), (1, 0)])
def test_chain_that_does_not_mix(backend, record_calls, monkeypatch, max_state_count, scan_count):
    """Transfer matrices give the boundary messages or, with too many states, the chunks grow."""
    values = {"MIN_GPU_CHUNK_LENGTH": 1, "GPU_WARMUP_LENGTH": 2, "MAX_GPU_ROUNDS": 1}
    for name, value in (values | {"MAX_GPU_TRANSFER_STATE_COUNT": max_state_count}).items():
        monkeypatch.setattr(tuning, name, value)
    model = mk.HMM([0.3, 0.7], np.eye(2), mk.LogScores(2))
    data = mk.Sequences(np.random.default_rng(1).normal(size=(36, 2)), [19, 1, 16])
    scans = record_calls("boundaries", "_scan_operators")
    with use_backend(backend):
        model.viterbi(data)
    assert len(scans) == scan_count
    assert_results_match(backend, model, data, ReferenceBackend())


@pytest.mark.parametrize("topology", ["dense", "ill-scaled"])
def test_stepwise_products_match_cpu(backend, record_calls, monkeypatch, topology):
    """There are several tiles of states, and the chunks of a program end at different steps."""
    values = {"GPU_SCALED_TILINGS": {}, "GPU_LOG_TILINGS": {}, "GPU_PRODUCT_TILING": (2, 4, 2, 1)}
    for name, value in (values | {"MAX_GPU_STEP_TILE_SIZE": 4}).items():
        monkeypatch.setattr(tuning, name, value)
    rng, runs = np.random.default_rng(5), record_calls("recursions", "run_stepwise")
    scale = 3 if topology == "dense" else 300
    data = mk.Sequences(scale * rng.normal(size=(6, 5)), [2, 1, 3])
    assert_results_match(backend, create_scored_model(rng, 5, topology, True), data)
    semirings = {constants["SEMIRING"] for (_, constants, *_), _ in runs}
    assert (LOG_SEMIRING in semirings) == (topology == "ill-scaled")


@pytest.mark.parametrize(("kibibytes", "is_stepwise"), [(99, True), (163, False)])
def test_matrix_stays_on_the_chip_only_if_it_fits(cuda, monkeypatch, kibibytes, is_stepwise):
    """The kernel for 128 states needs 152 KiB of shared memory."""
    module = pytest.importorskip("markovia.backends.cuda.packed_table")
    monkeypatch.setattr(module, "get_shared_memory_size", lambda _: kibibytes * 1024)
    assert module.choose_tiling(100, SCALED_SEMIRING, True, None).is_stepwise == is_stepwise


def test_stepwise_error_names_the_impossible_step(backend, monkeypatch):
    monkeypatch.setattr(tuning, "GPU_LOG_TILINGS", {})
    monkeypatch.setattr(tuning, "GPU_PRODUCT_TILING", (2, 2, 2, 1))
    model, scores = mk.HMM([0.5, 0.5], np.full((2, 2), 0.5), mk.LogScores(2)), np.zeros((5, 2))
    scores[3] = -np.inf
    with use_backend(backend), pytest.raises(ValueError, match="step 3"):
        model.viterbi(scores)


@pytest.mark.parametrize("state_count", [1, 3, 12, 33, 100, 300])
@pytest.mark.parametrize("topology", ["dense", "left-to-right", "periodic", "ill-scaled"])
def test_large_inputs_match_cpu_and_repeat(gpu_backend, monkeypatch, topology, state_count):
    monkeypatch.setattr(tuning, "MAX_GPU_BUFFER_SIZE", 12_000 * max(state_count, 3))
    rng = np.random.default_rng(state_count)
    model = create_scored_model(rng, state_count, topology, False)
    lengths = [*rng.integers(1, 90, size=200), 15_000, 1, 3000]
    data = mk.Sequences(2 * rng.normal(size=(sum(lengths), state_count)), lengths)
    assert_results_match(gpu_backend, model, data)
    with use_backend(gpu_backend):
        for first, second in zip(
            compute_results(model, data), compute_results(model, data), strict=True
        ):
            assert_array_equal(first, second)


@pytest.mark.parametrize("state_count", [4, 16, 64, 300])
def test_messages_near_a_power_of_two(backend, state_count):
    """With equal scores, a message sums to 1 within rounding, and its scale must be consistent."""
    if is_interpreted(backend) and state_count > 16:
        pytest.skip("needs a GPU: it is too large for the interpreter")
    rng, data = np.random.default_rng(0), mk.Sequences(np.zeros((20, state_count)), [20])
    with use_backend(backend):
        for _ in range(1 if is_interpreted(backend) else 30):
            model = create_scored_model(rng, state_count, "dense", False)
            assert_allclose(model.log_likelihood(data), 0, atol=1e-12)


def test_memory_does_not_grow_with_a_sequence(gpu_backend, monkeypatch):
    import torch

    monkeypatch.setattr(tuning, "MAX_GPU_BUFFER_SIZE", 1 << 22)
    rng, peaks = np.random.default_rng(3), []
    emission = mk.Gaussian(np.arange(16.0), np.ones(16))
    model = mk.HMM(emission=emission, **create_random_chain(rng, 16))
    for length in 8_000_000, 24_000_000:
        values = rng.normal(8, 4, size=length)
        torch.cuda.reset_peak_memory_stats()
        initial = torch.cuda.memory_allocated()
        mk.baum_welch(model, values, iterations=1, device="cuda")
        peaks.append(torch.cuda.max_memory_allocated() - initial)
    assert peaks[1] < 1.2 * peaks[0] < 12 * 8 * tuning.MAX_GPU_BUFFER_SIZE


@pytest.mark.parametrize("train", [mk.baum_welch, mk.viterbi_training])
def test_training_matches_cpu_and_uploads_data_once(cuda, record_calls, train):
    model = mk.HMM([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], mk.Gaussian([0.0, 3.0], [1.0, 2.0]))
    data, reads = (
        model.sample([9, 4, 7, 8], seed=0).observations,
        record_calls("scoring", "read_block"),
    )
    options = {"iterations": 3, "weights": [1, 0, 2, 0.5], "pseudocounts": 0.1}
    actual, expected = (train(model, data, device=each, **options) for each in (cuda, None))
    assert len(reads) == 1
    assert_allclose(actual.history, expected.history, rtol=1e-10)
    assert pickle.loads(pickle.dumps(actual)).model == actual.model
    for name, values in expected.model.parameters.items():
        assert_allclose(actual.model.parameters[name], values, rtol=1e-9)


def test_fit_matches_cpu(cuda, record_calls):
    data = mk.Sequences([1, 0, 2, 9, 8, 11, 10, 9, 1, 0, 1, 12], [3, 3, 3, 3])
    options = {"states": 2, "emission": mk.Poisson, "restarts": 1, "iterations": 2}
    launches = record_calls("recursions", "launch_kernel")
    expected = mk.fit(data, device="cpu", **options)
    assert not launches
    actual = mk.fit(data, device=cuda, **options)
    assert launches
    assert_allclose(actual.model.emission.rates, expected.model.emission.rates, rtol=1e-6)


@pytest.mark.parametrize(
    ("emission", "values"),
    [
        (mk.Gaussian([1e9, 1e9 + 4], [1.0, 2.0]), 1e9 + np.array([0.1, 3.9, 5.2, -0.7, 4.4])),
        (mk.Poisson([3.0, 1e12]), [2, 1e12 + 5e5, 1e12 - 1e6, 4, 0]),
        (mk.Poisson([0.0, 2.0]), [0, 3, np.nan, 0, 1]),
    ],
)
def test_extreme_values_match_cpu(cuda, emission, values):
    model = mk.HMM([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], emission)
    actual, expected = (mk.baum_welch(model, values, iterations=1, device=d) for d in (cuda, None))
    assert_allclose(actual.history[0], expected.history[0], rtol=1e-12)
    for name, parameter in expected.model.parameters.items():
        assert_allclose(actual.model.parameters[name], parameter, rtol=1e-9, atol=1e-12)


def test_full_covariance_in_several_tiles(cuda):
    rng = np.random.default_rng(4)
    roots = rng.normal(size=(2, 19, 60))
    emission = mk.Gaussian(rng.normal(size=(2, 19)), covariances=roots @ roots.mT / 60)
    model = mk.HMM([0.5, 0.5], np.full((2, 2), 0.5), emission)
    data = model.sample([3] * 50, seed=0).observations
    actual, expected = (mk.baum_welch(model, data, iterations=1, device=d) for d in (cuda, None))
    assert_allclose(actual.history, expected.history, rtol=1e-10)
    assert_allclose(
        actual.model.emission.covariances, expected.model.emission.covariances, atol=1e-9
    )
