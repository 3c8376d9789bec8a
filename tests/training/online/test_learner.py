"""`OnlineEM`, against batch EM and known parameters."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import markovia as mk
from tests.families import EXAMPLES

CHAIN = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
MODEL = mk.HMM(*CHAIN, mk.Gaussian([0, 3], [1, 2]))
GUESS = mk.HMM([0.5, 0.5], [[0.6, 0.4], [0.4, 0.6]], mk.Gaussian([-1, 1], [4, 4]))


def compute_loss(learner, model, data):
    """Nats a step below the batch fit."""
    batch = mk.baum_welch(model, data, accelerated=True, iterations=10)
    return (
        batch.log_likelihood - np.sum(learner.model.log_likelihood(data))
    ) / batch.n_observations


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_family_approaches_the_batch_fit_and_resumes(name, tmp_path):
    emission = EXAMPLES[name].emission
    count = emission.n_states
    model = mk.HMM(np.full(count, 1 / count), 0.9 * np.eye(count) + 0.1 / count, emission)
    x = model.sample(20_000, seed=1).observations
    learner = mk.OnlineEM(
        mk.baum_welch(model, x[:200], iterations=2, pseudocounts=1).model, weight=200
    )
    learner.update(x[:15_000])
    learner.save(tmp_path / "state.json")
    assert mk.load(tmp_path / "state.json").update(x[15_000:]) == learner.update(x[15_000:])
    assert compute_loss(learner, model, x) < 0.001


@pytest.mark.parametrize("length", [1, 7, 2000])
def test_any_block_length_learns_the_transitions(length):
    initial = MODEL.changed(transitions=GUESS.transitions)
    x, learner = MODEL.sample(2000, seed=0).observations, mk.OnlineEM(initial, weight=50)
    for start in range(0, len(x), length):
        learner.update(x[start : start + length])
    assert learner.steps == 2000
    assert_allclose(learner.model.transitions, MODEL.transitions, atol=0.05)
    assert_allclose(learner.model.emission.means, MODEL.emission.means, atol=0.3)


@pytest.mark.parametrize("name", ["gaussian", "vector autoregressive"])
def test_blocks_are_conditioned_on_the_past(name):
    model = mk.HMM(*CHAIN, EXAMPLES[name].emission)
    x = model.sample(100, seed=0).observations
    learner = mk.OnlineEM(model, weight=10, fixed=["start", "transitions", "emission"])
    for block in np.split(x, [1, 2, 2, 40]):
        learner.update(block)
    assert learner.log_likelihood == pytest.approx(model.log_likelihood(x))


@pytest.mark.parametrize("lengths", [[8] * 3000, [12_000, 3, 12_000]])
def test_sequences_approach_the_batch_fit(lengths):
    model = MODEL.changed(start=[0.9, 0.1])
    data, learner = model.sample(lengths, seed=0).observations, mk.OnlineEM(GUESS, weight=50)
    learner.update_sequences(data)
    assert compute_loss(learner, model, data) < 0.001


def test_end_probabilities_need_whole_sequences():
    model = mk.HMM([1, 0], [[0.7, 0.3], [0, 0.8]], MODEL.emission, end=[0, 0.2])
    rng = np.random.default_rng(0)
    data = mk.Sequences.of(model.sample(seed=rng).observations for _ in range(1000))
    learner = mk.OnlineEM(
        model.changed(transitions=[[0.5, 0.5], [0, 0.5]], end=[0, 0.5]), weight=50
    )
    assert_allclose(learner.update_sequences(data).end, [0, 0.2], atol=0.02)
    assert learner.model.transitions[1, 0] == 0
    with pytest.raises(ValueError, match="update_sequences"):
        learner.update([1.0])


def test_half_life_follows_a_drift_with_the_lag_that_it_implies():
    slope, half_life, model = 1e-4, 2000, mk.HMM(*CHAIN, mk.Gaussian([0, 6], [1, 1]))
    x = model.sample(40_000, seed=0).observations + slope * np.arange(40_000)
    means = mk.OnlineEM(model, half_life=half_life).update(x).emission.means
    expected = model.emission.means + slope * (len(x) - half_life / np.log(2))
    assert_allclose(means, expected, atol=0.1)


def test_early_data_is_kept_without_a_half_life():
    x = np.random.default_rng(0).normal(np.repeat([0.0, 1.0], 50_000))
    model = mk.HMM([1], [[1]], mk.Gaussian([0], [1]))
    assert mk.OnlineEM(model).update(x).emission.means == pytest.approx([0.7], abs=0.05)


def test_weight_holds_the_model():
    x = MODEL.sample(2000, seed=0).observations + 1
    light, heavy = (mk.OnlineEM(MODEL, weight=w).update(x).emission.means[0] for w in (10, 1e6))
    assert (light, heavy) == (pytest.approx(1, abs=0.15), pytest.approx(0, abs=0.01))


def test_angles_are_averaged_across_the_branch_cut():
    model = mk.HMM([1], [[1]], mk.VonMises([np.pi], [3]))
    means = (
        mk.OnlineEM(model, weight=100)
        .update(model.sample(5000, seed=0).observations)
        .emission.means
    )
    assert abs(means[0]) == pytest.approx(np.pi, abs=0.05)


def test_prior_applies_and_is_pickled():
    prior = {"means": mk.NormalWishartPrior([-1, 9], weight=1e9)}
    learner = pickle.loads(pickle.dumps(mk.OnlineEM(MODEL, prior=prior, half_life=100)))
    assert_allclose(learner.update([0.0, 1.0]).emission.means, [-1, 9], atol=1e-4)


def test_state_does_not_grow():
    learner, sizes = mk.OnlineEM(MODEL), []
    for length in 1000, 100_000:
        learner.update(MODEL.sample(length, seed=0).observations)
        sizes.append(len(pickle.dumps(learner)))
    assert sizes[1] < sizes[0] + 16


@pytest.mark.parametrize(
    ("value", "message"), [(2, "step 900 is impossible"), (7, "step 900")], ids=["zero", "unknown"]
)
def test_invalid_block_changes_nothing(value, message):
    model = mk.HMM(*CHAIN, mk.Categorical([[0.8, 0.2, 0], [0.3, 0.7, 0]]))
    learner = mk.OnlineEM(model)
    learner.update([0, 1, 1])
    before = pickle.dumps(learner)
    with pytest.raises(ValueError, match=message):
        learner.update([0, 1] * 450 + [value])
    assert pickle.dumps(learner) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_life": 0}, "half_life is 0"),
        ({"weight": -1}, "weight is -1"),
        ({"fixed": "rates"}, "no parameter 'rates'"),
        ({"fixed": {"means": [0, np.nan]}}, "must be parameter names"),
        ({"model": "model.json"}, "must be an HMM"),
        (
            {"model": MODEL.changed(transitions=[[0, 1], [1, 0]], durations=mk.Poisson([3, 4]))},
            "durations",
        ),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        mk.OnlineEM(**{"model": MODEL} | options)


@pytest.mark.parametrize(("name", "value"), [("gaussian", 0.5), ("diagonal", [0.5, 1.0, 2.0])])
def test_single_observation_is_a_block(name, value):
    model = mk.HMM(*CHAIN, EXAMPLES[name].emission)
    value = value if name == "gaussian" else value[: model.emission.n_columns]
    assert mk.OnlineEM(model).update(value) == mk.OnlineEM(model).update([value])


def test_sparse_transitions_match_dense_ones():
    matrix = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0.4, 0, 0.6]])
    dense = mk.HMM([1, 0, 0], matrix, mk.Poisson([1, 5, 12]))
    x, learners = dense.sample(500, seed=0).observations, []
    for model in dense, dense.changed(transitions=sparse.csr_array(matrix)):
        learners.append(mk.OnlineEM(model, weight=1e-3))
        for block in np.split(x, 50):
            learners[-1].update(block)
    assert_allclose(
        learners[1].model.transitions.toarray(), learners[0].model.transitions, atol=1e-3
    )
