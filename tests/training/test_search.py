"""The multi-start search. Each test fails if the stage in its name is removed."""

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.distributed import Partitions
from markovia.training.initialization import Initializer
from tests.training.models import build_model

DIAGONAL = mk.Gaussian.recipe(covariance="diagonal")


def assert_reaches_reference(result, true_model, data):
    reference = mk.baum_welch(true_model, data, iterations=50, accelerated=True)
    assert result.log_likelihood > reference.log_likelihood - 5


@pytest.fixture(params=["memory", "partitions"])
def store_data(request, monkeypatch):
    """Returns a function that holds values, as sequences of 5,000 steps, in memory or in shards."""
    monkeypatch.setattr("markovia.distributed.sharding.SHARD_BYTES", 2_000_000)

    def store(values, labels=None):
        frame = pd.DataFrame({"value": values, "unit": np.arange(len(values)) // 5000})
        frame = frame if labels is None else frame.assign(label=labels)
        roles = {"sequence": "unit", "labels": None if labels is None else "label"}
        if request.param == "memory":
            return mk.Sequences.from_frame(frame, "value", **roles)
        return Partitions.from_dask(
            dask.dataframe.from_pandas(frame, npartitions=4), "value", **roles
        )

    return store


def test_labelled_windows_name_the_states(store_data):
    means = [9, 0, 15, 6, 12, 3]
    model = build_model(mk.Gaussian(means, [1] * 6), states=list("abcdef"))
    states, values = model.sample(400_000, seed=0)
    labels = np.full(len(values), None)
    for state in model.states:
        labels[np.flatnonzero(states == state)[30_000:30_010]] = state
    result = mk.fit(
        store_data(values, labels), states=model.states, emission=mk.Gaussian, restarts=1
    )
    assert_allclose(result.model.emission.means, means, atol=0.1)


def test_observed_windows_cover_mostly_missing_data(store_data):
    values = np.full(600_000, np.nan)
    values[251_000:252_000] = build_model(mk.Gaussian([0, 3], [0.01, 1])).sample(1000, seed=0)[1]
    emission = mk.fit(store_data(values), states=2, emission=mk.Gaussian).model.emission
    assert_allclose(emission.means, [0, 3], atol=0.2)
    assert_allclose(emission.variances, [0.01, 1], rtol=0.2)


@pytest.mark.parametrize(
    ("mean", "deviation"), [(9, 1), (3, 5), (3, 0.2)], ids=["distant", "wide", "narrow"]
)
def test_poorly_explained_windows_find_rare_state(mean, deviation, store_data):
    values = build_model(mk.Gaussian([0, 3], [1, 1])).sample(600_000, seed=0).observations
    values[101_100:101_300] = np.random.default_rng(0).normal(mean, deviation, 200)
    result = mk.fit(store_data(values), states=3, emission=mk.Gaussian)
    rare_state = result.occupancy.argmin()
    assert result.occupancy[rare_state] == pytest.approx(200, rel=0.1)
    assert result.model.emission.variances[rare_state] == pytest.approx(deviation**2, rel=0.3)


@pytest.mark.parametrize("seed", range(4))
def test_poorly_explained_moves_find_short_low_variance_segment(seed):
    values = build_model(mk.Gaussian([0, 3], [1, 1])).sample(20_000, seed=seed).observations
    values[9000:9040] = np.random.default_rng(seed).normal(3, 0.1, 40)
    emission = mk.fit(values, states=3, emission=mk.Gaussian).model.emission
    # Two states have the same mean, so their canonical order depends on the sample.
    order = np.lexsort((emission.variances, emission.means.round()))
    assert_allclose(emission.means[order], [0, 3, 3], atol=0.1)
    assert_allclose(emission.variances[order], [1, 0.01, 1], rtol=0.6)


def test_full_data_check_rejects_state_for_oversampled_outliers():
    model = build_model(mk.Gaussian([0, 0.8], [1, 1]), stay=0.9)
    values = model.sample(400_000, seed=0).observations
    values[::20_000] = 25
    assert_allclose(
        mk.fit(values, states=2, emission=mk.Gaussian).model.emission.means, [0, 0.8], atol=0.1
    )


@pytest.mark.parametrize("seed", [3, 5, 7])
def test_best_split_moves_separate_close_states(seed):
    rng = np.random.default_rng(seed)
    emission = mk.Gaussian(rng.normal(size=(14, 2)) * 1.2 * 14**0.5, rng.uniform(0.5, 1.5, (14, 2)))
    transitions = 0.9 * np.eye(14) + 0.1 * rng.dirichlet(np.full(14, 0.7), 14)
    model = mk.HMM(np.full(14, 1 / 14), transitions, emission)
    values = model.sample(6000, seed=rng).observations
    assert_reaches_reference(
        mk.fit(values, states=14, emission=DIAGONAL, restarts=2), model, values
    )


@pytest.mark.parametrize("seed", range(3))
def test_outlier_moves_assign_outliers_to_one_state(seed):
    values = build_model(mk.Gaussian([0, 5, 10], [1, 1, 1])).sample(900, seed=seed).observations
    values[[100, 300, 500, 700]] = -300, 90, 400, -80
    emission = mk.fit(values, states=4, emission=mk.Gaussian, restarts=2).model.emission
    assert_allclose(emission.means[emission.variances < 2], [0, 5, 10], atol=0.3)


@pytest.mark.parametrize(
    ("emission", "outlier"),
    [
        (mk.Gaussian([0, 5], [1, 1]), 99),
        (mk.Gamma([20, 20], [0.1, 1]), 1e4),
        (mk.VonMises([0, 0.5], [200, 200]), 3),
    ],
)
def test_isolated_outlier_state_is_not_a_collapse(emission, outlier):
    states, values = build_model(emission).sample(300, seed=0)
    values[120] = outlier
    result = mk.fit(values, states=3, emission=type(emission))
    assert not result.collapsed_states
    assert_allclose(result.occupancy, [*np.bincount(np.delete(states, 120)), 1], atol=1.5)


def test_search_ignores_underflow_when_the_caller_raises_on_it():
    values = build_model(mk.Gaussian([0, 100], [1, 1])).sample(60, seed=0).observations
    with np.errstate(under="raise"):
        assert mk.fit(values, states=3, emission=mk.Gaussian).converged


@pytest.mark.parametrize("seed", range(4))
def test_stalled_run_is_not_selected_when_others_collapse(get_dataset_path, seed):
    """Most runs collapse onto durations of exactly 2 or 4, and a stalled run must rank last."""
    durations = pd.read_csv(get_dataset_path("series/geyser.csv")).duration
    options = {"emission": mk.Gaussian, "seed": seed, "pseudocounts": 0}
    five_states, two_states = (mk.fit(durations, states=count, **options) for count in (5, 2))
    assert five_states.log_likelihood > two_states.log_likelihood


def test_further_batches_replace_collapsed_runs(get_dataset_path):
    durations = pd.read_csv(get_dataset_path("series/geyser.csv")).duration
    options = {"states": 5, "emission": mk.Gaussian, "pseudocounts": 0}
    results = [mk.fit(durations, **options, seed=seed) for seed in range(8)]
    assert sum(not result.collapsed_states for result in results) >= 6


def test_collapsed_runs_rank_last():
    values = build_model(mk.Gaussian([0, 0], [1, 9])).sample(1000, seed=0).observations
    values[::3] = 0
    assert mk.fit(values, states=2, emission=mk.Gaussian).model.emission.variances.min() > 0.3


@pytest.mark.parametrize("means", [[5, 30], [2, 6, 10]])
def test_point_mass_initialization_separates_zero_inflated_states(means):
    states, values = build_model(mk.Gaussian(means, [1] * len(means))).sample(2000, seed=0)
    values *= np.random.default_rng(1).random(len(values)) < 0.6
    result = mk.fit(values, states=len(means), emission=mk.GaussianMixture)
    assert not result.collapsed_states
    assert (result.model.viterbi(values).indices == states).mean() > 0.95


@pytest.mark.parametrize("seed", range(10))
def test_restarts_find_a_weakly_observed_alternation(seed):
    model = mk.HMM([0.5, 0.5], [[0, 1], [1, 0]], mk.Categorical([[0.6, 0.4], [0.4, 0.6]]))
    values = model.sample(1000, seed=seed).observations
    assert_reaches_reference(mk.fit(values, states=2, emission=mk.Categorical), model, values)


@pytest.mark.parametrize("seed", [0, 1, 35])
def test_restart_from_other_state_finds_the_best_start(seed):
    values = (
        build_model(mk.Gaussian([0, 1.5, 3], [1] * 3), stay=0.8).sample(150, seed=seed).observations
    )
    result = mk.fit(values, states=3, emission=mk.Gaussian, pseudocounts=0, restarts=1)
    for start in np.eye(3):
        assert (
            result.model.changed(start=start).log_likelihood(values) < result.log_likelihood + 1e-3
        )


def test_related_model_initializes_next_candidate():
    rng = np.random.default_rng(0)
    covariances = np.tile([[1, 0.5], [0.5, 1]], (16, 1, 1))
    model = build_model(mk.Gaussian(rng.normal(size=(16, 2)) * 6, covariances=covariances), 0.9)
    values, reports = model.sample(5000, seed=0).observations, []
    mk.fit(values, states=16, emission=mk.Gaussian, restarts=2, progress=reports.append)
    objectives = [r.objective for r in reports if r.model.emission.covariance == "full"]
    assert objectives[1] > objectives[0]  # The second initialization is from the diagonal fit.


def test_restarts_stop_once_they_agree_unless_their_count_is_given(monkeypatch):
    indices, create_model = [], Initializer.create_initial_model
    monkeypatch.setattr(
        Initializer,
        "create_initial_model",
        lambda self, i: indices.append(i) or create_model(self, i),
    )
    model = build_model(mk.Gaussian([0, 8], [1, 1]))
    values = model.sample(300, seed=0).observations
    assert_reaches_reference(mk.fit(values, states=2, emission=mk.Gaussian), model, values)
    assert len(indices) < 18
    indices.clear()
    mk.fit(values, states=2, emission=mk.Gaussian, restarts=18)
    assert indices == list(range(18))


@pytest.mark.parametrize("seed", range(3))
def test_brief_search_keeps_a_covariance_type_that_alone_separates_the_states(seed):
    covariances = [[[1, 0.8], [0.8, 1]], [[1, -0.8], [-0.8, 1]]]
    model = build_model(mk.Gaussian(np.zeros((2, 2)), covariances=covariances))
    values = model.sample(1500, seed=seed).observations
    assert_reaches_reference(mk.fit(values, states=2, emission=mk.Gaussian), model, values)
