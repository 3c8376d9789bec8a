"""Task kernels, specialized recursions and the shadow guard, against the reference backend."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markovia as mk
from markovia.backends import tuning
from markovia.backends.cpu.repeats import RepeatedEStep
from markovia.backends.cpu.scheduler import Block
from markovia.backends.numerics import SCALED_SEMIRING
from markovia.backends.reference.backend import ReferenceBackend
from markovia.backends.selection import use_backend
from markovia.training.dataset import InMemoryDataset
from tests.reference import TOPOLOGIES, create_random_chain, to_dense

LENGTHS = [[70], [1, 2, 40, 7, 33, 40, 5, 19, 3, 28, 12, 40, 39]]


def compute_results(model, x):
    trained = mk.baum_welch(model, x, iterations=1).model
    results = model.log_likelihood(x), model.smooth(x), model.viterbi(x).log_probability
    return (
        *results,
        trained.start,
        to_dense(trained.transitions),
        *trained.emission.parameters.values(),
    )


def assert_matches_reference(model, x):
    with use_backend(ReferenceBackend()):
        expected = compute_results(model, x)
    for pair in zip(compute_results(model, x), expected, strict=True):
        assert_allclose(*pair, rtol=1e-7, atol=1e-9)


@pytest.fixture
def block_semirings(monkeypatch):
    """The semiring of each run of the forward kernel outside a task kernel, and its result."""
    runs, run_kernel = [], Block.run_forward_kernel

    def record_run(block, *arguments):
        runs.append((block.semiring, run_kernel(block, *arguments)))
        return runs[-1][1]

    monkeypatch.setattr(Block, "run_forward_kernel", record_run)
    return runs


@pytest.mark.parametrize("lengths", LENGTHS, ids=["one lane", "eight lanes"])
@pytest.mark.parametrize("state_count", [3, 30])
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_task_kernels_match_reference(topology, state_count, lengths):
    rng = np.random.default_rng(state_count)
    emission = mk.Gaussian(rng.normal(0, 2, state_count), rng.uniform(1, 2, state_count))
    model = mk.HMM(emission=emission, **create_random_chain(rng, state_count, topology))
    assert_matches_reference(model, model.sample(lengths, seed=0).observations)


def test_task_resumes_after_a_block_that_fails_the_guard(monkeypatch, block_semirings):
    monkeypatch.setattr(tuning, "FUSED_BUFFER_SIZE", 64)
    model = mk.HMM([0.5, 0.5], [[1 - 1e-90, 1e-90], [0.5, 0.5]], mk.Gaussian([0, 1], [1, 1]))
    values = np.random.default_rng(0).normal(0.5, 1, 24 * 10)
    values[85] = -500.0
    assert_matches_reference(model, mk.Sequences(values, [10] * 24))
    block_semirings.clear()
    model.log_likelihood(mk.Sequences(values, [10] * 24))
    assert [has_passed for _, has_passed in block_semirings] == [False, True]


def test_sparse_chunks_start_in_log_space_after_the_probe_underflows(block_semirings):
    transitions = sum(np.roll(np.eye(40), k, 1) for k in range(3)) / 3
    means = np.random.default_rng(0).normal(0, 6, 40)
    model = mk.HMM(np.full(40, 1 / 40), transitions, mk.Gaussian(means, np.ones(40)))
    x = model.sample(20_000, seed=0).observations
    with use_backend(ReferenceBackend()):
        expected = model.log_likelihood(x)
    assert_allclose(model.log_likelihood(x), expected, rtol=1e-12)
    failure_count = sum(not has_passed for _, has_passed in block_semirings)
    assert 1 <= failure_count <= 2 < len(block_semirings) - 2 * failure_count


@pytest.mark.parametrize("step", [1, 2, 62, 63, 64, 65, 127, 128, 129])
def test_guard_fails_between_checkpoints(step):
    """State 1 underflows at `step` and is then probable. Two steps later, no entry is small."""
    transitions = [[0.5, 0, 0.5], [0.5, 0.5, 0], [0.5, 0.5, 0]]
    model = mk.HMM(np.full(3, 1 / 3), transitions, mk.LogScores(3))
    for lengths in [140], [step + 5, 1, 2, 63, 64, 65, 128, 140]:
        scores = np.zeros((sum(lengths), 3))
        scores[step : step + 2] = [[0, -231, -231], [-229, 0, -229]]
        x = mk.Sequences(scores, lengths)
        with use_backend(ReferenceBackend()):
            expected = model.log_likelihood(x)
        assert_allclose(model.log_likelihood(x), expected, rtol=1e-13, atol=1e-13)


def test_total_does_not_depend_on_the_other_lanes():
    model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], mk.Gaussian([0, 1], [1, 1]))
    x = model.sample(200, seed=0).observations
    batches = ([x] * 8, [x[:length] for length in (200, 199, 170, 130, 100, 99, 70, 30)])
    first, second = (model.log_likelihood(mk.Sequences.of(each))[0] for each in batches)
    assert first == second


@pytest.mark.parametrize("state_count", [2, 5])
def test_specialized_recursions_give_identical_results(monkeypatch, state_count):
    rng = np.random.default_rng(0)
    emission = mk.Gaussian(np.arange(state_count), np.ones(state_count))
    model = mk.HMM(emission=emission, **create_random_chain(rng, state_count))
    x = model.sample([30_000, 5, 900, *LENGTHS[1]], seed=0).observations
    expected = compute_results(model, x)
    monkeypatch.setattr(tuning, "MIN_SPECIALIZED_STEP_COUNT", 0)
    for pair in zip(compute_results(model, x), expected, strict=True):
        assert_array_equal(*pair)


@pytest.mark.parametrize("sequence_count", [1, 8])
@pytest.mark.parametrize("state_count", [4, 20])
def test_shadow_guard_rejects_every_state_that_returns(
    state_count, sequence_count, block_semirings
):
    """State 0 falls behind by up to 1,200 nats, and then regains up to as many."""
    rng = np.random.default_rng(state_count)
    transitions = 0.5 * (np.eye(state_count) + np.eye(state_count, k=1))
    for trial in range(150 if sequence_count == 1 else 50):
        end = 1 - transitions.sum(axis=1) if trial % 2 else None
        matrix = transitions + np.diag(1 - transitions.sum(axis=1)) * (end is None)
        model = mk.HMM(np.eye(state_count)[0], matrix, mk.LogScores(state_count), end=end)
        scores = rng.normal(size=(sequence_count, 50, state_count))
        loss, duration, start = rng.uniform(0, 1200), rng.integers(1, 7), rng.integers(1, 12)
        scores[0, start : start + duration, 0] -= loss / duration
        gain = rng.choice([0, loss + rng.normal(0, 30), rng.uniform(0, 1200)])
        scores[0, 20 : 20 + duration, 0] += gain / duration
        x = mk.Sequences.of(scores)
        with use_backend(ReferenceBackend()):
            expected = model.log_likelihood(x), model.filter(x), model.smooth(x)
        for pair in zip(
            (model.log_likelihood(x), model.filter(x), model.smooth(x)), expected, strict=True
        ):
            assert_allclose(*pair, rtol=1e-10, atol=1e-11)
    scaled_results = [result for semiring, result in block_semirings if semiring == SCALED_SEMIRING]
    assert 0.2 < np.mean(scaled_results) < 0.8


def test_left_to_right_model_stays_scaled_on_its_own_data(block_semirings):
    transitions = 0.95 * np.eye(20) + 0.05 * np.eye(20, k=1)
    transitions[-1, -1] = 1.0
    model = mk.HMM(np.eye(20)[0], transitions, mk.Gaussian(2.0 * np.arange(20), np.ones(20)))
    x = model.sample([400] * 8, seed=0).observations
    assert model.forward(x).min() == -np.inf
    block_semirings.clear()
    model.smooth(x)
    assert block_semirings == []


@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize(
    "lengths",
    [[70], [40] * 8 + [3], [300] * 200, [30_000, 2]],
    ids=["one lane", "eight lanes", "tasks", "chunks"],
)
def test_repeated_e_step_matches_a_whole_pass(lengths, has_end, monkeypatch):
    rng, results, run = np.random.default_rng(0), [], RepeatedEStep.run_own_model
    monkeypatch.setattr(
        RepeatedEStep, "run_own_model", lambda step: results.append(run(step)) or results[-1]
    )
    x, weights = mk.Sequences(rng.normal(size=sum(lengths)), lengths), rng.random(len(lengths))
    dataset, models = InMemoryDataset(x, weights), []
    for index in range(6):
        chain = create_random_chain(rng, 3, has_end=has_end)
        if index == 4 and not has_end:  # This fails the guard.
            chain["transitions"] = np.eye(3) + 1e-95
        means = rng.normal(size=3) * (30 if index == 4 else 1)
        models.append(mk.HMM(emission=mk.Gaussian(means, np.ones(3)), **chain))
    repeated = [dataset.run_e_step(model) for model in models]
    assert [result is None for result in results] == [False] * 4 + [not has_end, False]
    monkeypatch.setattr(tuning, "MAX_REPEATED_NS", 0)
    for model, actual in zip(models, repeated, strict=True):
        expected = InMemoryDataset(x, weights).run_e_step(model)
        assert actual.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-14)
        for part in "transitions", "emission":
            fields = (dataclasses.astuple(getattr(each, part))[:3] for each in (actual, expected))
            for pair in zip(*fields, strict=True):
                assert_allclose(*pair, rtol=1e-13)
    assert len(results) == 6


def test_repeated_e_step_declines_a_warmup_that_is_too_short():
    """The filter mixes where it is probed, but not in a long gap of missing values."""
    model = mk.HMM([0.5, 0.5], [[0.999, 0.001], [0.002, 0.998]], mk.Gaussian([0, 9], [1, 1]))
    x = model.sample(30_000, seed=0).observations
    x[1000:6000] = np.nan
    dataset = InMemoryDataset(mk.Sequences(x, [len(x)]))
    values = np.concatenate(list(model.parameters.values()), axis=None)
    assert dataset.prepare_e_step(model).compute_statistics(values) is None
    with use_backend(ReferenceBackend()):
        expected = dataset.copy_uncached().run_e_step(model).transitions.edges
    assert_allclose(dataset.run_e_step(model).transitions.edges, expected, rtol=1e-9)
