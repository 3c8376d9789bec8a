"""Explicit pseudocounts, and the default prior, which keeps unobserved events possible."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia import estimators
from markovia.examples import nile
from tests.families import EXAMPLES
from tests.training.models import POISSON_DATA, POISSON_MODEL

FLOWS = nile()[1]
#: For each family: a recipe, training values, and valid values that they do not contain.
UNSEEN_VALUES = {
    "categorical": (mk.Categorical.recipe(symbols=range(3)), [0] * 30 + [1] * 30, [2, 0]),
    "bernoulli": (mk.Bernoulli, [[0, 0]] * 30 + [[1, 0]] * 30, [[1, 1]]),
    "binomial": (mk.Binomial.recipe(trials=4), [0] * 30 + [4] * 30, [2]),
    "multinomial": (mk.Multinomial, [[3, 0, 0]] * 30 + [[0, 3, 0]] * 30, [[1, 1, 1]]),
    "poisson": (mk.Poisson, [[0, 0]] * 30 + [[9, 0]] * 30, [[1, 1]]),
    "negative binomial": (mk.NegativeBinomial, [0] * 60, [1]),
    "gamma": (mk.Gamma, np.linspace(1, 9, 60), [0.0]),
    "product": (
        mk.Product.recipe([mk.Gamma, mk.Poisson]),
        np.column_stack([np.linspace(1, 9, 60), np.zeros(60)]),
        [[0, 1]],
    ),
}


def test_explicit_pseudocounts_add_to_expected_counts():
    model, data = POISSON_MODEL, POISSON_DATA
    result = mk.baum_welch(model, data, iterations=1, pseudocounts={"transitions": 2}, sticky=5)
    expected = model.expected_transitions(data) + 2 + 5 * np.eye(2)
    assert_allclose(result.model.transitions, expected / expected.sum(1, keepdims=True))
    prior = ((2 + 5 * np.eye(2)) * np.log(result.model.transitions)).sum()
    assert_allclose(result.history[-1], result.log_likelihood + prior)


def test_nile_model_decodes_new_flows():
    model = mk.fit(FLOWS, states=["low", "high"], emission=mk.Gaussian).model
    assert model.filter([600, 650])[0, 0] > 0.9
    assert model.viterbi([780] * 8 + [1300] * 6).states.tolist() == ["low"] * 8 + ["high"] * 6


@pytest.mark.parametrize("tied", [None, [0, 1, 0]])
@pytest.mark.parametrize("name", UNSEEN_VALUES)
def test_unseen_values_are_possible_in_every_state(name, tied):
    recipe, training_values, new_values = UNSEEN_VALUES[name]
    result = mk.fit(training_values, states=len(tied or "ab"), emission=recipe, tied=tied)
    assert result.model.emission.log_density(new_values).min() > -40
    assert (np.diff(result.history) >= 0).all()


def test_default_pseudocount_values():
    data = mk.labelled(mk.Sequences.of(["aab", "ab"]), list("xxyxy"))
    model = mk.fit(data, states=2, emission=mk.Categorical, end=True).model
    assert_allclose(model.start, np.array([2.5, 0.5]) / 3)
    transition_counts = np.array([[1, 2, 0], [0, 0, 2]]) + 1 / 6
    assert_allclose(
        np.column_stack([model.transitions, model.end]), transition_counts / [[3.5], [2.5]]
    )
    assert_allclose(model.emission.probabilities, (np.diag([3, 2]) + 1 / 4) / [[3.5], [2.5]])


def test_rate_prior_changes_only_rates_below_one():
    rates = mk.fit(
        [[0, 1, 0]] * 9 + [[0, 1, 50]], states=1, emission=mk.Poisson
    ).model.emission.rates
    assert_allclose(rates, [[1 / 30, 1, 5]])


def test_named_pseudocounts_override_default_for_one_parameter():
    data = mk.labelled("aab", list("xxy"))
    result = mk.fit(data, states=2, emission=mk.Categorical, pseudocounts={"start": 0})
    assert result.model.start.tolist() == [1, 0]
    assert_allclose(result.model.transitions[0], 0.5)
    assert result.model.emission.probabilities.min() > 0


def test_structural_and_fixed_zeros_stay_zero():
    options = {"states": 3, "emission": mk.Gaussian}
    model = mk.fit(FLOWS, **options, topology="left-to-right").model
    assert model.start.tolist() == [1, 0, 0]
    assert ((model.transitions > 0) == (np.eye(3) + np.eye(3, k=1))).all()
    result = mk.fit(
        [0, 1, 1] * 9, states=2, emission=mk.Bernoulli, fixed={"probabilities": [1, np.nan]}
    )
    assert result.model.emission.probabilities[0] == 1
    assert np.isfinite(result.history).all()


@pytest.mark.parametrize("name", EXAMPLES)
def test_log_likelihood_loss_is_below_total_pseudocount(name):
    model = mk.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], EXAMPLES[name].emission)
    values = model.sample(300, seed=0).observations
    default, unsmoothed = (mk.fit(values, initial=model, pseudocounts=each) for each in (None, 0))
    assert 0 < unsmoothed.log_likelihood - default.log_likelihood < 3
    assert default.n_parameters == unsmoothed.n_parameters


def test_gamma_mass_at_zero_is_not_a_free_parameter_without_zeros():
    values = np.random.default_rng(0).gamma(2, size=199)
    default, unsmoothed = (
        mk.fit(values, states=1, emission=mk.Gamma, pseudocounts=c) for c in (None, 0)
    )
    assert_allclose(default.model.emission.zero_probabilities, 0.5 / 200)
    assert_allclose(default.model.emission.shapes, unsmoothed.model.emission.shapes)
    assert (unsmoothed.model.emission.zero_probabilities, default.n_parameters) == (None, 2)
    excluded = mk.fit(values, states=1, emission=mk.Gamma.recipe(zeros=False))
    assert excluded.model.emission.zero_probabilities is None


def test_default_prior_applies_only_to_smoothed_parameters():
    class Coin(mk.Bernoulli):
        smoothed_parameters = ()

    assert mk.fit([0, 0, 0], states=1, emission=Coin).model.emission.probabilities == 0


def test_choose_states_classifier_and_estimators_use_the_prior():
    new_flows = [600.0, 1300.0]
    choice = mk.choose_states(FLOWS, states=[1, 2], emission=mk.Gaussian)
    classifier = mk.Classifier.fit(
        mk.Sequences.of([FLOWS, FLOWS + 9]), [0, 1], states=2, emission=mk.Gaussian
    )
    estimator = estimators.GaussianHMM(2, random_state=0).fit(FLOWS[:, None])
    expected = mk.fit(FLOWS, states=2, emission=mk.Gaussian).model.log_likelihood(new_flows)
    for model in choice.best.model, classifier.models[0], estimator.to_markovia():
        assert model.log_likelihood(new_flows) == pytest.approx(expected, abs=0.01)
    estimator.set_params(startprob_prior=1, transmat_prior=1).fit(FLOWS[:, None])
    assert estimator.startprob_.min() < 1e-9


def test_counting_smooths_only_start_counts_with_zero():
    chain = mk.fit_chain("abcabc").model
    assert_allclose(chain.start, [4 / 6, 1 / 6, 1 / 6])
    assert chain.transitions[0].tolist() == [0, 1, 0]
    assert mk.fit_chain("abcabc", smoothing=0).model.start.tolist() == [1, 0, 0]
    assert_allclose(mk.fit_chain(mk.Sequences.of(["ab", "ab", "ba"])).model.start, [2 / 3, 1 / 3])
    assert np.isfinite(mk.fit_chain("aabb" * 5, order=2).model.log_likelihood("abba"))
    assert_allclose(mk.fit_jumps([0, 1, 3], "aba").model.start, [0.75, 0.25])
    model = mk.fit_labelled("aab", "xxy", emission=mk.Categorical)
    assert_allclose(model.start, [0.75, 0.25])
    assert_allclose(model.emission.probabilities, np.eye(2))
    assert mk.fit_labelled("aab", "xxy", emission=mk.Categorical, smoothing=0).start[1] == 0


def test_disconnected_sequences_give_uniform_stationary_distribution():
    rng = np.random.default_rng(0)
    data = mk.Sequences.of([rng.integers(0, 4, 100), rng.integers(6, 10, 100)])
    chain = mk.fit(data, states=2, emission=mk.Categorical).model.chain
    assert_allclose(chain.stationary_distribution(), 0.5, atol=0.01)
