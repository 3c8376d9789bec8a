"""Gradients of the log-likelihood, against central differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import markovia as mk
from markovia.core import differences
from tests.families import COVARIANCES, EXAMPLES, MEANS, Exponential

START, TRANSITIONS = [0.4, 0.6], [[0.9, 0.1], [0.2, 0.8]]


def compute_central_differences(model, x, name):
    values = model.parameters[name]
    gradients = np.zeros_like(values)
    for index in np.ndindex(values.shape):
        if values[index] == 0 and model.domains[name].is_closed:
            continue
        direction = np.zeros_like(values)
        direction[index] = step = 1e-4 * (abs(values[index]) or 1)
        if name.endswith("covariances"):
            direction = (direction + direction.mT) / 2
        candidates = [model.parameters | {name: values + k * direction} for k in (-2, -1, 1, 2)]
        totals = [np.sum(model.replace_unchecked(each).log_likelihood(x)) for each in candidates]
        gradients[index] = np.dot([1, -8, 8, -1], totals) / (12 * step)
    return gradients


def assert_gradients_match(model, x):
    gradients = model.compute_gradients(x)
    assert list(gradients) == list(model.parameters)
    for name, actual in gradients.items():
        expected = compute_central_differences(model, x, name)
        if name.endswith("weights"):  # A missing step scores their sum, which adds a constant.
            actual, expected = np.diff(actual), np.diff(expected)
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-6, err_msg=name, strict=True)


def sample_with_gaps(model):
    """Three sequences with missing steps and, where the family allows it, missing columns."""
    data = model.sample([40, 3, 25], seed=0).observations
    values = data.values.astype(float)
    values[[5, 50]] = np.nan
    if values.ndim == 2 and not isinstance(model.emission, mk.Multinomial):
        values[[8, 20, 21], 0] = values[[20, 30], -1] = np.nan
    return data.with_values(values)


@pytest.mark.parametrize("name", EXAMPLES)
def test_family_matches_central_differences(name):
    model = mk.HMM(START, TRANSITIONS, EXAMPLES[name].emission)
    assert_gradients_match(model, sample_with_gaps(model))


@pytest.mark.parametrize("name", [name for name in EXAMPLES if "custom" not in name])
def test_builtin_family_needs_no_differences(name, monkeypatch):
    monkeypatch.delattr(differences, "_differentiate_parameter")
    model = mk.HMM(START, TRANSITIONS, EXAMPLES[name].emission)
    assert model.compute_gradients(sample_with_gaps(model)).keys() == model.parameters.keys()


@pytest.mark.parametrize("convert_matrix", [np.array, sparse.csr_array])
@pytest.mark.parametrize("end", [None, np.array([0.1, 0, 0.3])])
def test_transitions_match_central_differences(convert_matrix, end):
    matrix = np.array([[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0.5, 0, 0.5]])
    matrix *= 1 if end is None else 1 - end[:, None]
    model = mk.HMM([0.5, 0.5, 0], convert_matrix(matrix), mk.Poisson([0, 2, 6]), end=end)
    assert_gradients_match(model, model.sample([30, 20], seed=0).observations)


@pytest.mark.parametrize(
    "emission",
    [
        mk.Tied(mk.Gaussian([0, 3], [1, 2]), [1, 0, 1]),
        mk.Stacked([mk.Poisson([1, 4]), mk.Tied(mk.Poisson([9]), [0])]),
        mk.Product([Exponential(rates=[1, 2, 3]), mk.Bernoulli([0, 0.3, 0.8])]),
    ],
)
def test_composite_matches_central_differences(emission):
    model = mk.HMM([0.2, 0.3, 0.5], np.eye(3) * 0.7 + 0.1, emission)
    assert_gradients_match(model, sample_with_gaps(model))


def test_log_scores_have_only_transition_gradients():
    scores = np.random.default_rng(0).normal(size=(30, 2))
    assert_gradients_match(mk.HMM(START, TRANSITIONS, mk.LogScores(2)), scores)


@pytest.mark.parametrize("name", EXAMPLES)
def test_missing_data_has_zero_emission_gradients(name):
    emission = EXAMPLES[name].emission
    x = np.full((5, emission.n_columns), np.nan).squeeze()
    gradients = mk.HMM(START, TRANSITIONS, emission).compute_gradients(x)
    for key, values in emission.parameters.items():
        assert_allclose(gradients[key], np.zeros_like(values), atol=1e-9, strict=True)


@pytest.mark.parametrize("name", ["full", "tied", "bernoulli", "categorical", "von mises"])
def test_overridden_log_density_is_differentiated_numerically(name):
    emission = EXAMPLES[name].emission

    class Tempered(type(emission)):
        def log_density(self, x):
            return super().log_density(x) / 2

    model = mk.HMM(START, TRANSITIONS, Tempered(**emission.arguments))
    assert_gradients_match(model, sample_with_gaps(model))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_overridden_statistics_do_not_change_gradients(scale):
    class Winsorized(mk.Gaussian):
        def statistics(self, x, weights):
            return super().statistics(x.clip(-scale, scale), weights)

    native = mk.Gaussian(MEANS * scale, covariances=COVARIANCES * scale**2)
    model = mk.HMM(START, TRANSITIONS, native)
    x = model.sample(40, seed=0).observations
    actual = model.changed(emission=Winsorized(**native.arguments)).compute_gradients(x)
    for name, expected in model.compute_gradients(x).items():
        assert_allclose(actual[name], expected, rtol=1e-6)


def test_custom_gradients_are_used():
    class Differentiable(Exponential):
        def compute_gradients(self, statistics):
            calls.append(statistics)
            return {"rates": statistics[0] / self.rates - statistics[1]}

    calls, model = [], mk.HMM(START, TRANSITIONS, Differentiable(rates=[0.2, 3]))
    assert_gradients_match(model, sample_with_gaps(model))
    assert len(calls) == 1
