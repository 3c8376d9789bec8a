"""`fit_variational`: the states that it keeps, its defaults, and its credible intervals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markovia as mk

CHAIN = np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05
EMISSIONS = {
    "gaussian": mk.Gaussian([0, 5, 10], [1, 2, 1]),
    "correlated": mk.Gaussian([[0, 0], [6, 0], [12, 9]], covariances=[[[1, 0.8], [0.8, 1]]] * 3),
    "poisson": mk.Poisson([2, 15, 50]),
    "categorical": mk.Categorical(np.kron(np.eye(3), [0.47, 0.47]) + 0.01),
}


def sample_data(name, length=600):
    return mk.HMM(*CHAIN, EMISSIONS[name]).sample(length, seed=1).observations


@pytest.fixture(scope="module")
def gaussian_fit():
    return mk.fit_variational(sample_data("gaussian"), states=6, emission=mk.Gaussian)


@pytest.mark.parametrize("name", EMISSIONS)
def test_unneeded_states_are_emptied(name):
    emission = EMISSIONS[name]
    fit = mk.fit_variational(sample_data(name), states=7, emission=type(emission))
    assert fit.converged
    assert (fit.model.states, fit.idle_states) == ((0, 1, 2), (3, 4, 5, 6))
    assert fit.model.emission.parameters.keys() == emission.parameters.keys()
    assert_allclose(fit.model.transitions.diagonal(), 0.9, atol=0.06)
    assert_allclose(fit.posterior["transitions"].concentration[3:], 1 / 7, atol=0.01)
    intervals = fit.intervals(0.9999)
    for key, values in emission.parameters.items() if name != "categorical" else ():
        assert ((intervals[key].lower < values) & (values < intervals[key].upper)).all()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_result_is_invariant_to_the_unit(gaussian_fit, scale):
    x = sample_data("gaussian")
    fit = mk.fit_variational(scale * (x + 100), states=6, emission=mk.Gaussian)
    assert fit.lower_bound + len(x) * np.log(scale) == pytest.approx(gaussian_fit.lower_bound)
    assert_allclose(
        fit.model.emission.variances / scale**2, gaussian_fit.model.emission.variances, 1e-3
    )


def test_distant_states_keep_their_variances():
    x = mk.HMM(*CHAIN, mk.Gaussian([0, 500, 1000], [1, 1, 1])).sample(600, seed=0).observations
    emission = mk.fit_variational(x, states=5, emission=mk.Gaussian).model.emission
    assert_allclose(emission.variances, [1, 1, 1], rtol=0.25)


def test_rounded_values_are_not_states():
    x = mk.HMM(*CHAIN, mk.Gaussian([0, 8, 16], [2, 2, 2])).sample(900, seed=0).observations
    assert mk.fit_variational(x.round(), states=8, emission=mk.Gaussian).model.n_states == 3


def test_one_state_intervals_are_exact():
    x = np.random.default_rng(0).poisson(3, 10)
    prior = {"rates": mk.GammaPrior(2, 1)}
    interval = mk.fit_variational(x, states=1, emission=mk.Poisson, prior=prior).intervals(0.9)[
        "rates"
    ]
    expected = stats.gamma(2 + x.sum(), scale=1 / 11).interval(0.9)
    assert_allclose([interval.lower[0], interval.upper[0]], expected, rtol=1e-4)


def test_intervals_of_overlapping_states_match_the_likelihoods():
    model = mk.HMM([0.5, 0.5], [[0.85, 0.15], [0.2, 0.8]], mk.Gaussian([0, 2], [1, 1]))
    x = model.sample(3000, seed=0).observations
    fit = mk.fit_variational(x, states=2, emission=mk.Gaussian, restarts=2)
    actual, expected = fit.intervals(), mk.fit(x, initial=fit.model).intervals()
    for name in "transitions", "means", "variances":
        widths = [each[name].upper - each[name].lower for each in (actual, expected)]
        assert_allclose(*widths, rtol=0.05)
    unwidened = fit.posterior["means"].compute_marginals()["means"].std()
    assert (actual["means"].standard_error > 1.5 * unwidened).all()


def test_topology_zeros_stay_zero():
    x = np.repeat([9.0, 0, 5], 40) + np.random.default_rng(0).normal(size=120)
    fit = mk.fit_variational(x, states=3, emission=mk.Gaussian, topology="left-to-right")
    assert_allclose(fit.model.emission.means, [9, 0, 5], atol=0.5)
    interval = fit.intervals()["transitions"]
    assert not np.tril(interval.upper, -1).any()
    assert interval.lower[2, 2] == 1


def test_model_is_saved_and_summarized(gaussian_fit, tmp_path):
    gaussian_fit.model.save(tmp_path / "model.json")
    assert mk.load(tmp_path / "model.json") == gaussian_fit.model
    assert "left 3 of 6 state(s) empty" in str(gaussian_fit)


def test_callback_stops_the_search():
    def stop_search(progress):
        raise StopIteration

    x = sample_data("gaussian", 5000)
    fit = mk.fit_variational(x, states=3, emission=mk.Gaussian, progress=stop_search)
    assert not fit.converged
    assert fit.occupancy.sum() == pytest.approx(5000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emission": mk.StudentT}, "not StudentT"),
        ({"prior": {"means": mk.NormalWishartPrior(scale=1)}}, r"proper prior.*weight\[0\] is 0"),
        ({"prior": {"means": mk.NormalWishartPrior(weight=1)}}, r"scale\[0\] is singular"),
        ({"prior": {"means": mk.NormalWishartPrior(0, 1, 1, 0)}}, r"degrees\[0\] is 0"),
        ({"data": mk.Sequences([1.0, 2, 4], [3], times=[0, 1, 5])}, "has times"),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        mk.fit_variational(**{"data": [1.0, 2, 4], "states": 2, "emission": mk.Gaussian} | options)


@pytest.mark.parametrize(("data", "family"), [([0], mk.Poisson), (["a"], mk.Categorical)])
def test_one_step_leaves_a_state(data, family):
    assert np.isfinite(
        mk.fit_variational(data, states=3, emission=family).model.log_likelihood(data)
    )
