"""Comparisons with hmmlearn."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import check_estimator

import markovia as mk
from markovia import estimators

from .cases import CASES, COVARIANCE_TYPES, LENGTHS, sample_data

hmm = pytest.importorskip("hmmlearn.hmm", reason="needs hmmlearn, which needs a C++ compiler")
vhmm = pytest.importorskip("hmmlearn.vhmm")
CLASS_NAMES = sorted(name for name in estimators.__all__ if name.endswith("HMM"))
parametrize_cases = pytest.mark.parametrize(("name", "family", "options"), CASES)


def fit_reference(name, family, options):
    """Return the data, and hmmlearn's estimator after 3 iterations."""
    X, _ = sample_data(family)
    return X, getattr(hmm, name)(2, random_state=0, n_iter=3, **options).fit(X, LENGTHS)


@parametrize_cases
def test_inference_matches_hmmlearn(name, family, options):
    X, reference = fit_reference(name, family, options)
    estimator = estimators.from_hmmlearn(reference)
    # hmmlearn miscounts the mixture weights in `aic` and `bic`.
    for method in ["score", "predict_proba"] + ["aic", "bic"] * (name != "GMMHMM"):
        expected = getattr(reference, method)(X, LENGTHS)
        assert_allclose(getattr(estimator, method)(X, LENGTHS), expected, atol=1e-9)
    # Discrete data has tied paths, so the test compares their probabilities.
    for path in estimator.predict(X, LENGTHS), reference.predict(X, LENGTHS):
        log_joint = estimator.to_markovia().log_joint(mk.Sequences(X, LENGTHS), path)
        assert_allclose(np.sum(log_joint), reference.decode(X, LENGTHS)[0], rtol=1e-12)
    assert_allclose(estimator.decode(X)[0], reference.decode(X)[0])
    assert_allclose(estimator.score_samples(X)[0], reference.score(X))
    expected = reference.get_stationary_distribution()
    assert_allclose(estimator.get_stationary_distribution(), expected)


@parametrize_cases
def test_em_iteration_matches_hmmlearn(name, family, options):
    X, reference = fit_reference(name, family, options)
    estimator = estimators.from_hmmlearn(reference)
    for model in estimator, reference:
        model.set_params(init_params="", n_iter=1, transmat_prior=3.0).fit(X, LENGTHS)
    attributes = ["startprob_", "transmat_", "emissionprob_", "lambdas_", "means_", "weights_"]
    if name == "GaussianHMM" and estimator.covariance_type != "spherical":
        attributes.append("covars_")
    for attribute in attributes:
        if hasattr(reference, attribute):
            assert_allclose(getattr(estimator, attribute), getattr(reference, attribute), atol=1e-9)


@parametrize_cases
def test_fit_without_priors_exceeds_hmmlearn_likelihood(name, family, options):
    X, reference = fit_reference(name, family, options)
    arguments = reference.get_params()
    priors = {k: v for k, v in arguments.items() if k.endswith(("prob_prior", "lambdas_prior"))}
    estimator = getattr(estimators, name)(2, random_state=0, transmat_prior=1, **priors, **options)
    assert estimator.fit(X, LENGTHS).monitor_.converged
    assert estimator.score(X, LENGTHS) > reference.score(X, LENGTHS)


@pytest.mark.parametrize("name", CLASS_NAMES)
def test_signature_matches_hmmlearn(name):
    def list_parameters(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.kind) for parameter in parameters]

    expected = list_parameters(vhmm if name.startswith("V") else hmm)
    assert list_parameters(estimators)[: len(expected)] == expected


@pytest.mark.parametrize("name", CLASS_NAMES)
@pytest.mark.filterwarnings("ignore")
def test_sklearn_checks_pass_where_hmmlearns_do(name):
    def find_passed_checks(module):
        results = check_estimator(getattr(module, name)(), on_fail=None, on_skip=None)
        return {each["check_name"] for each in results if each["status"] == "passed"}

    expected = find_passed_checks(vhmm if name.startswith("V") else hmm)
    assert len(expected) > 10
    assert expected <= find_passed_checks(estimators)


def assert_iterates_match(reference, X, attributes, n_iter=5, **options):
    """Continue both from the parameters of `reference`, and return markovia's estimator."""
    reference.set_params(init_params="", n_iter=n_iter, tol=-np.inf, **options)
    reference.monitor_ = type(reference.monitor_)(-np.inf, n_iter, False)
    estimator = estimators.from_hmmlearn(reference).fit(X, LENGTHS)
    reference.fit(X, LENGTHS)
    for attribute in attributes:
        actual, expected = getattr(estimator, attribute), getattr(reference, attribute)
        if attribute == "_covars_" and estimator.covariance_type == "spherical":
            expected = expected[:, 0]
        assert_allclose(actual, expected, rtol=1e-8, atol=1e-10, err_msg=attribute)
    return estimator


@pytest.mark.parametrize("concentration", [0.4, 3.0])
def test_dirichlet_iterates_match_hmmlearn(concentration):
    X, reference = fit_reference("CategoricalHMM", "categorical", {})
    priors = dict.fromkeys(["startprob_prior", "transmat_prior"], concentration)
    priors["emissionprob_prior"] = concentration * np.linspace(0.5, 1, reference.n_features)
    if concentration > 1:  # hmmlearn lets the prior raise it.
        reference.emissionprob_[0] = np.eye(reference.n_features)[0]
    estimator = assert_iterates_match(
        reference, X, ["startprob_", "transmat_", "emissionprob_"], **priors
    )
    assert_allclose(estimator.monitor_.history[:-1], reference.monitor_.history)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("params", ["stmc", "m"])
@pytest.mark.parametrize("is_default", [True, False])
def test_gaussian_prior_iterates_match_hmmlearn(covariance_type, params, is_default):
    X, reference = fit_reference("GaussianHMM", "full", {"covariance_type": covariance_type})
    count, is_full = X.shape[1], covariance_type in ("full", "tied")
    priors = {
        "means_prior": np.arange(2.0 * count).reshape(2, -1),
        "means_weight": 4,
        "covars_weight": 9,
    }
    priors["covars_prior"] = np.eye(count) + 0.3 if is_full else np.arange(count) + 1.0
    attributes = ["transmat_", "means_", "_covars_"]
    assert_iterates_match(reference, X, attributes, params=params, **{} if is_default else priors)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("params", ["stwc", "stwm"])
def test_mixture_prior_iterates_match_hmmlearn(covariance_type, params):
    """hmmlearn centers covariances on the previous means, so only one of the two is trained."""
    X = np.random.default_rng(0).normal(np.repeat([[0, 0, 0], [3, 1, 5]], 250, axis=0))
    reference = hmm.GMMHMM(2, 2, covariance_type=covariance_type, n_iter=2, random_state=0).fit(
        X, LENGTHS
    )
    priors = {
        "weights_prior": [2, 5],
        "means_prior": [1.0, 2.0, 3.0],
        "means_weight": [[1, 2], [3, 4]],
    }
    is_full = covariance_type in ("full", "tied")
    priors |= {"covars_prior": np.eye(3) + 0.2 if is_full else 1.5, "covars_weight": 4.0}
    assert_iterates_match(reference, X, ["weights_", "means_", "covars_"], params=params, **priors)


def test_poisson_prior_matches_hmmlearn_for_one_state():
    """With more, hmmlearn weighs the prior against the steps of all states."""
    X, _ = sample_data("binomial")
    reference = hmm.PoissonHMM(1, n_iter=1, random_state=0).fit(X)
    assert_iterates_match(reference, X, ["lambdas_"], lambdas_prior=30, lambdas_weight=80)


@pytest.mark.parametrize("covariance_type", [*COVARIANCE_TYPES, None])
@pytest.mark.parametrize("params", ["stmce", "me"])
def test_variational_iterates_and_bound_match_hmmlearn(covariance_type, params):
    X, _ = sample_data("full" if covariance_type else "categorical")
    reference, constant = vhmm.VariationalCategoricalHMM(3), 0
    if covariance_type:
        reference, constant = (
            vhmm.VariationalGaussianHMM(3, covariance_type),
            X.size * np.log(2 * np.pi) / 2,
        )
    params = "".join(code for code in params if code in reference.params)
    reference.set_params(n_iter=2, random_state=0).monitor_.n_iter = 2
    reference.fit(X, LENGTHS)
    attributes = [name for name in vars(reference) if name.endswith(("_prior_", "_posterior_"))]
    estimator = assert_iterates_match(reference, X, [*attributes, "transmat_"], params=params)
    assert_allclose(
        estimator.monitor_.history[:-1], np.array(reference.monitor_.history) - constant, rtol=1e-10
    )
    assert estimator.score(X) == pytest.approx(reference.score(X))


@pytest.mark.parametrize("name", CLASS_NAMES[-2:])
def test_variational_estimators_empty_unneeded_states(name):
    is_gaussian = "Gaussian" in name
    emission = (
        mk.Gaussian([0, 6], [1, 1]) if is_gaussian else mk.Categorical([[0.95, 0.05], [0.05, 0.95]])
    )
    X = (
        mk.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], emission)
        .sample(500, seed=0)
        .observations[:, None]
    )
    estimator = getattr(estimators, name)(5, random_state=0).fit(X)
    assert_allclose(estimator.transmat_posterior_[2:], 0.2, atol=0.02)
    assert set(estimator.predict(X)) == {0, 1}
