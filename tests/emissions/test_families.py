"""The conformance suite for every emission family."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import markovia as mk
from tests.families import EXAMPLES


@pytest.fixture(params=EXAMPLES)
def example(request):
    return EXAMPLES[request.param]


@pytest.fixture
def model(example):
    return mk.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], example.emission)


def sample_with_missing_values(model, step_count, missing_fraction=0.1):
    """A sample with missing steps and, if the family allows them, missing columns."""
    rng = np.random.default_rng(0)
    x = model.sample(step_count, seed=rng).observations.astype(float).reshape(step_count, -1)
    x[rng.random(step_count) < missing_fraction] = np.nan
    if not isinstance(model.emission, mk.Multinomial):
        x[rng.random(x.shape) < missing_fraction] = np.nan
    return x


def sort_components(emission):
    """The parameters, with each state's mixture components in order of their first mean."""
    if not isinstance(emission, mk.GaussianMixture):
        return emission.parameters
    index = np.arange(emission.n_states)[:, None], emission.means[:, :, 0].argsort(axis=1)
    return {name: values[index] for name, values in emission.parameters.items()}


def match_parameters(actual, expected):
    """Whether one permutation of the states makes all parameters of two models close."""
    expected_parameters = sort_components(expected.emission)
    for order in itertools.permutations(range(actual.n_states)):
        permuted = actual.reordered(order)
        parameters = sort_components(permuted.emission)
        if np.allclose(permuted.transitions, expected.transitions, atol=0.025) and all(
            np.allclose(parameters[name], values, rtol=0.3, atol=0.2)
            for name, values in expected_parameters.items()
        ):
            return True
    return False


def test_parameter_matching_rejects_swapped_states_and_columns():
    emission = EXAMPLES["diagonal"].emission
    model = mk.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], emission)
    assert match_parameters(model.reordered([1, 0]), model)
    for swapped in (
        emission.replace(variances=emission.variances[::-1]),
        emission.replace(means=emission.means[:, ::-1]),
        emission.select_states([1, 0]),
    ):
        assert not match_parameters(model.changed(emission=swapped), model)


def test_every_family_has_an_example():
    exports = [getattr(mk, name) for name in mk.__all__]
    families = {cls for cls in exports if isinstance(cls, type) and issubclass(cls, mk.Emission)}
    covered = {type(example.emission) for example in EXAMPLES.values()}
    tested_separately = {mk.Stacked, mk.Tied, mk.Regression, mk.MeanSwitchingAutoregressive}
    assert families - covered == {mk.Emission, mk.LogScores, *tested_separately}


@pytest.mark.parametrize(("step_count", "missing_fraction"), [(9, 0), (60, 0.1)])
def test_density_matches_scipy(example, model, step_count, missing_fraction):
    emission, lag_count = example.emission, example.emission.lag_count
    x = sample_with_missing_values(model, step_count, missing_fraction)
    scores = np.zeros((step_count, 2))
    for step, state in np.ndindex(scores.shape):
        values = x[max(step - lag_count, 0) : step + 1] if lag_count else x[step]
        if not np.isnan(values).all():
            scores[step, state] = example.compute_log_density(emission, state, values)
    expected = mk.HMM(model.start, model.transitions, mk.LogScores(2)).forward(scores)
    assert_allclose(model.forward(x), expected, rtol=1e-10, atol=1e-10)


def test_fit_recovers_parameters(example, model):
    x = sample_with_missing_values(model, 6000, 0.02)
    result = mk.fit(x, states=2, emission=example.recipe)
    assert result.converged
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(x), abs=1e-6)
    # The likelihood ratio statistic is chi-square, which also checks the parameter count.
    statistic = 2 * (result.log_likelihood - model.log_likelihood(x))
    assert 1e-4 < stats.chi2.cdf(statistic, result.n_parameters) < 1 - 1e-4
    assert match_parameters(result.model, model), result.model


def test_em_increases_likelihood_to_local_maximum(model):
    x = sample_with_missing_values(model, 400)
    partial = mk.baum_welch(model, x, iterations=15, tolerance=None)
    assert np.diff(partial.history).min() > -1e-9
    result = mk.baum_welch(partial.model, x, tolerance=1e-14, accelerated=True)
    emission, rng = result.model.emission, np.random.default_rng(0)
    for name, domain in emission.domains.items():
        coordinates = domain.unconstrain_values(emission.parameters[name])
        direction = 1e-5 * rng.normal(size=coordinates.shape)
        for offset in direction, -direction:
            perturbed = emission.replace(**{name: domain.constrain_values(coordinates + offset)})
            log_likelihood = result.model.changed(emission=perturbed).log_likelihood(x)
            assert log_likelihood < result.log_likelihood + 1e-7


def test_em_preserves_fixed_values_and_increases_likelihood(model):
    x = sample_with_missing_values(model, 200)
    for name, values in model.emission.parameters.items():
        mask = np.ones(values.shape, bool)
        if "variances" not in name:
            mask.flat[1:] = False
        result = mk.baum_welch(model, x, iterations=8, tolerance=None, fixed={name: mask})
        assert_array_equal(result.model.emission.parameters[name][mask], values[mask])
        assert np.diff(result.history).min() > -1e-9


def test_em_preserves_parameters_of_unvisited_state(example):
    model = mk.HMM([1, 0], np.eye(2), example.emission)
    result = mk.baum_welch(model, sample_with_missing_values(model, 50), iterations=2)
    assert result.idle_states == (1,)
    for name, values in model.emission.parameters.items():
        if name != "covariances" or model.emission.covariance != "tied":
            assert_array_equal(result.model.emission.parameters[name][1], values[1])


def test_supervised_fit_exceeds_true_likelihood(example, model):
    states, x = model.sample(1500, seed=1)
    fitted = mk.fit_labelled(x, states, emission=example.recipe)
    assert 0 < fitted.log_conditional(x, states) - model.log_conditional(x, states) < 40


def test_save_and_pickle_round_trip(example, model, tmp_path):
    x = sample_with_missing_values(model, 300)
    fitted = mk.fit(x, states=2, emission=example.recipe, restarts=1, iterations=2).model
    fitted.save(tmp_path / "model.json")
    for copy in mk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted)):
        assert copy == fitted != model
        assert copy.log_likelihood(x) == fitted.log_likelihood(x)
    assert type(model.emission).__name__ in str(fitted.summary())
