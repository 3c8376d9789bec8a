"""EM on flat arrays, against the same runs on models."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.training import flat_updater
from markovia.training.objective import Objective
from tests.reference import create_random_chain

EMISSIONS = {
    "categorical": lambda rng: mk.Categorical(rng.dirichlet(np.ones(9), 3)),
    "poisson": lambda rng: mk.Poisson(rng.uniform(3, 20, (3, 2))),
    "gaussian": lambda rng: mk.Gaussian(rng.normal(0, 2, 3), rng.uniform(1, 2, 3)),
    "columns": lambda rng: mk.Gaussian(rng.normal(0, 2, (3, 4)), rng.uniform(1, 2, (3, 4))),
}


@pytest.fixture
def compare_updaters(monkeypatch):
    """Asserts that both updaters give one fit, and returns the flat one's M-steps on models."""

    def compare_fits(train):
        calls, run_m_step = [], Objective.run_m_step
        with monkeypatch.context() as patch:
            patch.setattr(Objective, "run_m_step", lambda *x: calls.append(1) or run_m_step(*x))
            actual = train()
        with monkeypatch.context() as patch:
            patch.setattr(flat_updater, "get_layout", lambda _: None)
            expected = train()
        assert_allclose(actual.history, expected.history, rtol=1e-10)
        assert_allclose(actual.occupancy, expected.occupancy, rtol=1e-6, atol=1e-12)
        for name, values in expected.model.parameters.items():
            assert_allclose(actual.model.parameters[name], values, rtol=1e-6, atol=1e-12)
        return len(calls)

    return compare_fits


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize("lengths", [[150], [30, 1, 12] * 5, [20_000]], ids=str)
@pytest.mark.parametrize("family", EMISSIONS)
def test_flat_updates_match_those_of_models(family, lengths, accelerated, compare_updaters):
    rng = np.random.default_rng(len(lengths))
    truth, model = (
        mk.HMM(emission=EMISSIONS[family](rng), **create_random_chain(rng, 3)) for _ in range(2)
    )
    values = truth.sample(lengths, seed=0).observations.values.astype(float)
    values[rng.random(values.shape) < 0.1] = np.nan
    options = {"weights": rng.uniform(0.5, 2, len(lengths)), "pseudocounts": 0.5, "sticky": 2.0}
    options |= {"iterations": 4, "tolerance": None, "accelerated": accelerated}
    x = mk.Sequences(values, lengths)
    assert compare_updaters(lambda: mk.baum_welch(model, x, **options)) == 0


def create_sticky_model(emission):
    return mk.HMM(np.full(3, 1 / 3), 0.7 * np.eye(3) + 0.1, emission)


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize(
    ("emission", "x"),
    [
        (mk.Gaussian([0, 5, 9], [1, 1, 1], min_variance=0.3), [0, 0, 0, 4, 6, 5, 9, 11, 8] * 9),
        (mk.Gaussian([0, 5, 1e4], [1, 1, 1]), [0, 1, -1, 4, 6, 5] * 9),
        (
            mk.Gaussian([[0, 7], [5, 7], [9, 7]], np.ones((3, 2))),
            [[0, 7], [1, 7], [5, 7], [9, 7]] * 9,
        ),
        (mk.Categorical([[0.5, 0.5, 0], [0.3, 0.7, 0], [0, 0, 1]]), [0, 1, 1, 0, 0, 0, 1] * 9),
    ],
    ids=["floor", "no data", "constant column", "no symbol"],
)
def test_constraints_fall_back_to_models(emission, x, accelerated, compare_updaters):
    model, options = create_sticky_model(emission), {"tolerance": None, "accelerated": accelerated}
    assert compare_updaters(lambda: mk.baum_welch(model, np.array(x), iterations=2, **options)) > 0


def test_default_prior_applies_to_rates_below_one(compare_updaters):
    model = create_sticky_model(mk.Poisson([0.05, 4, 20]))
    x = model.sample(300, seed=0).observations
    assert compare_updaters(lambda: mk.fit(x, initial=model, iterations=3, tolerance=None)) == 0


def test_fit_pickles_and_frees_its_data():
    model = create_sticky_model(mk.Gaussian([0, 3, 6], [1, 1, 1]))
    gc.disable()
    try:
        result = mk.baum_welch(model, model.sample(20_000, seed=0).observations, accelerated=True)
        assert pickle.loads(pickle.dumps(result)).model == result.model
        observations = weakref.ref(result.objective.data.observations)
        del result
        assert observations() is None
    finally:
        gc.enable()


def test_resumed_run_and_any_thread_count_give_identical_results(tmp_path, set_threads):
    """The sequence is split into chunks, whose warmup changes with the model."""
    x = create_sticky_model(mk.Gaussian([0, 1, 3], [1, 1, 1])).sample(40_000, seed=0).observations
    model = mk.HMM(np.full(3, 1 / 3), 0.97 * np.eye(3) + 0.01, mk.Gaussian([0, 0.5, 2], [2, 2, 2]))
    options = {"tolerance": None, "accelerated": True}
    set_threads(1)
    expected = mk.baum_welch(model, x, iterations=8, **options)
    set_threads(3)
    for count in 3, 8:
        actual = mk.baum_welch(model, x, iterations=count, checkpoint=tmp_path / "run", **options)
    assert (actual.model, actual.history) == (expected.model, expected.history)
