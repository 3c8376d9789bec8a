"""The estimators on their own and in scikit-learn. These tests do not need hmmlearn."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import markovia as mk
from markovia import estimators
from markovia.estimators.initialization import clear_search_cache
from markovia.training.search import MultiStartSearch

from .cases import CASES, COVARIANCE_TYPES, LENGTHS, sample_data


@pytest.mark.parametrize(("name", "family", "options"), CASES)
def test_fit_pickle_and_clone(name, family, options):
    X, _ = sample_data(family)
    fitted = getattr(estimators, name)(2, random_state=0, **options).fit(X, LENGTHS)
    assert fitted.monitor_.converged
    estimator = pickle.loads(pickle.dumps(fitted))
    assert estimator.to_markovia() == fitted.to_markovia()

    score, posteriors = estimator.score_samples(X, LENGTHS)
    assert_allclose(score, estimator.score(X, LENGTHS))
    assert_allclose(posteriors, estimator.predict_proba(X, LENGTHS))
    assert estimator.decode(X, LENGTHS, "map")[0] <= estimator.decode(X, LENGTHS)[0] + 1e-9 < score
    for state in 0, 1:
        observations, states = estimator.sample(9, currstate=state)
        assert (observations.shape, states[0]) == ((9, X.shape[1]), state)

    assert clone(estimator).get_params() == estimator.get_params()
    with pytest.raises(NotFittedError, match="startprob_, transmat_"):
        clone(estimator).score(X)


@pytest.mark.parametrize(("name", "family", "options"), CASES[:4] + CASES[-1:])
def test_dask_preserves_fitted_attributes(name, family, options):
    """Dask hashes and copies a dataclass by its fields, so an estimator must not be one."""
    dask = pytest.importorskip("dask")
    X, _ = sample_data(family)
    estimator = getattr(estimators, name)(random_state=0, **options)
    first, second = clone(estimator).fit(X[:250]), clone(estimator).fit(X[250:])
    assert dask.base.tokenize(first) != dask.base.tokenize(second)
    assert dask.compute(first, dask.delayed(0))[0].to_markovia() == first.to_markovia()


def test_subclass_with_constructor():
    class Subclass(estimators.GaussianHMM):
        def __init__(self, n_components=2, label=""):
            super().__init__(n_components, "full", random_state=0)
            self.label = label

    estimator = clone(Subclass(label="a")).set_params(n_components=3)
    assert repr(estimator) == "Subclass(label='a', n_components=3)"
    assert estimator.fit(sample_data("gaussian")[0]).covars_.shape == (3, 1, 1)
    assert len({estimator, clone(estimator)}) == 2


def test_not_fitted_error_names_public_attributes():
    with pytest.raises(NotFittedError, match="means_, covars_"):
        estimators.GaussianHMM().to_markovia()


def test_covars_validates_covariance_type():
    estimator = estimators.GaussianHMM(1, "diagonal")
    estimator.means_, estimator.covars_ = [[0]], [[1]]
    with pytest.raises(ValueError, match="covariance_type"):
        _ = estimator.covars_


def test_information_criteria_count_zero_probabilities():
    """1 start probability, 2 transition probabilities and 2 rates are free."""
    estimator, X = estimators.PoissonHMM(2), np.arange(8)[:, None]
    estimator.startprob_, estimator.transmat_ = [1, 0], [[0.5, 0.5], [0, 1]]
    estimator.lambdas_ = [[1], [5]]
    assert_allclose(estimator.aic(X), -2 * estimator.score(X) + 5 * 2)
    assert_allclose(estimator.bic(X), -2 * estimator.score(X) + 5 * np.log(8))
    assert_allclose(estimator.get_stationary_distribution(), [0, 1])


def test_pipeline_in_grid_search():
    X, states = sample_data("diagonal")
    pipeline = make_pipeline(StandardScaler(), estimators.GaussianHMM(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianhmm__n_components": [1, 2]}, cv=2).fit(X)
    assert search.best_params_ == {"gaussianhmm__n_components": 2}
    assert np.mean(search.predict(X) == states) > 0.95


def test_preset_attributes_are_fixed_or_refined():
    estimator = estimators.GaussianHMM(2, init_params="mc", params="tmc", random_state=0)
    estimator.startprob_, estimator.transmat_ = np.array([1.0, 0]), np.array([[0.5, 0.5], [0, 1]])
    estimator.fit(np.repeat([5.0, 0], 50)[:, None] + np.random.default_rng(0).normal(size=(100, 1)))
    assert estimator.startprob_.tolist() == [1, 0]
    assert_allclose(estimator.transmat_, [[49.25 / 50.5, 1.25 / 50.5], [0, 1]], atol=1e-3)
    assert_allclose(estimator.means_, [[5], [0]], atol=0.3)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("GaussianHMM", {"means_weight": -2}, "means_weight.* is -2"),
        ("GaussianHMM", {"covars_prior": np.ones(3)}, r"covars_prior has shape \(3,\)"),
        (
            "GaussianHMM",
            {"covars_prior": -1, "covariance_type": "full"},
            "covars_prior must be|covars_prior\\[0",
        ),
        ("GaussianHMM", {"transmat_prior": -0.5}, "transmat_prior.* is -0.5"),
        ("GaussianHMM", {"covariance_type": "x"}, "covariance_type.*'x'"),
        ("GaussianHMM", {"n_components": 600}, "n_samples=500.*n_components=600"),
        ("GaussianHMM", {"n_iter": 1.5}, "n_iter must be an integer"),
        ("GaussianHMM", {"tol": "small"}, "tol must be a number"),
        ("GaussianHMM", {"min_covar": -1}, "min_covar"),
        ("GMMHMM", {"n_mix": 0}, "n_mix must be an integer"),
        ("GMMHMM", {"covars_prior": -9}, "covars_prior"),
        ("CategoricalHMM", {"n_features": 2}, "largest symbol is 2, but n_features is 2"),
        ("VariationalGaussianHMM", {"dof_prior": 0}, r"dof_prior\[0\] is 0"),
        ("VariationalCategoricalHMM", {"emissionprob_prior": 0}, "emissionprob_prior"),
    ],
)
def test_error_names_the_argument(name, options, message):
    X = np.arange(500)[:, None] % 3
    with pytest.raises(ValueError, match=message):
        getattr(estimators, name)(**{"n_components": 2} | options).fit(X)


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("startprob_", [0.5, 0.6], "startprob_ sums to 1.1"),
        ("transmat_", np.eye(3), r"transmat_ has shape \(3, 3\).*n_components=2"),
        ("means_", [0, 1], "means_ must have 2 dimension"),
        ("means_", np.zeros((2, 3)), r"covars_ has shape \(2, 2\).*3 column"),
        ("covars_", [[1, 1], [1, -1]], r"covars_\[1, 1\] is -1"),
        ("covars_", np.ones((2, 2, 2)), "covariance_type='diag' requires 0"),
    ],
)
def test_error_names_the_attribute(attribute, value, message):
    X = np.random.default_rng(0).normal(size=(30, 2))
    estimator = estimators.GaussianHMM(2, n_iter=1).fit(X)
    setattr(estimator, attribute, value)
    with pytest.raises(ValueError, match=message):
        estimator.score(X)


@pytest.mark.parametrize(
    "options", [{"min_covar": 1e-3}, {"covars_prior": 1e-2}, {"startprob_prior": 0.5}], ids=str
)
def test_hmmlearn_defaults_suit_daily_returns(options):
    X = np.random.default_rng(0).normal(0, np.tile(np.repeat([0.01, 0.03], [200, 50]), 8))[:, None]
    estimator = estimators.GaussianHMM(2, random_state=0, **options).fit(X)
    assert np.sqrt(estimator.covars_.ravel()) == pytest.approx([0.01, 0.03], rel=0.15)


def test_constant_column_does_not_floor_the_others():
    X = np.c_[np.random.default_rng(0).normal(0, 1e-3, 200), np.ones(200)]
    assert_allclose(estimators.GaussianHMM().fit(X).covars_[0].diagonal(), [X[:, 0].var(), 1e-3])


def test_rows_of_symbols_are_consecutive():
    estimator = estimators.CategoricalHMM(2)
    estimator.startprob_, estimator.transmat_ = [0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]]
    estimator.emissionprob_ = [[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]]
    row = np.array([[0, 2, 1, 1, 2, 0]])
    assert estimator.predict(row).tolist() == [1, 0, 0, 0, 0, 1]
    assert estimator.score(row.reshape(2, 3), [1, 1]) == estimator.score(row.T, [3, 3])


@pytest.mark.parametrize("name", ["GaussianHMM", "GMMHMM"])
def test_letters_outside_params_keep_initial_values(name):
    X = np.random.default_rng(0).normal(np.repeat([0, 10], 60))[:, None]
    estimator = getattr(estimators, name)(2, params="m", min_covar=0.5, random_state=0).fit(X)
    assert_allclose(estimator.covars_.ravel(), X.var(ddof=1) + 0.5)
    assert_allclose(estimator.transmat_, 0.5)
    estimator = getattr(estimators, name)(2, params="stc", random_state=0).fit(X)
    assert_allclose(estimator.means_.ravel(), [X[:60].mean(), X[60:].mean()])


@pytest.mark.parametrize("name", ["GaussianHMM", "VariationalGaussianHMM"])
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_covars_round_trip(name, covariance_type):
    X, _ = sample_data("full")
    estimator = getattr(estimators, name)(2, covariance_type, n_iter=1).fit(X)
    expected = estimator.score(X)
    estimator.covars_ = estimator.covars_
    assert estimator.score(X) == expected


def test_restart_loop_searches_once_and_does_not_depend_on_the_cache(monkeypatch):
    X, searches = sample_data("gaussian")[0], []
    find_best_run = MultiStartSearch.find_best_run
    monkeypatch.setattr(
        MultiStartSearch, "find_best_run", lambda self: searches.append(1) or find_best_run(self)
    )

    def fit_model(seed, **options):
        return estimators.GaussianHMM(2, random_state=seed, **options).fit(X).to_markovia()

    clear_search_cache()
    models = list(map(fit_model, range(3)))
    assert len(searches) == 1
    clear_search_cache()
    assert fit_model(2) == models[2]
    fit_model(0, n_init=1), fit_model(0, n_init=3), fit_model(0, n_iter=1)
    assert len(searches) == 2
    X[0] += 1
    assert fit_model(2) != fit_model(2, transmat_prior=50)
    assert len(searches) == 4


def test_assigned_transitions_identify_the_states():
    model = mk.HMM([1, 0], [[0.98, 0.02], [0.3, 0.7]], mk.Poisson([1, 9]))
    X = model.sample(500, seed=0).observations[:, None]
    for order in [0, 1], [1, 0]:
        estimator = estimators.PoissonHMM(2, init_params="sl", random_state=0)
        estimator.transmat_ = np.array([[0.9, 0.1], [0.5, 0.5]])[order][:, order]
        assert_allclose(estimator.fit(X).lambdas_[order, 0], [1, 9], rtol=0.2)


def test_overwritten_attribute_is_logged(caplog):
    estimator, X = estimators.PoissonHMM(n_iter=1), np.ones((5, 1))
    estimator.lambdas_ = [[3]]
    estimator.fit(X).fit(X)
    assert caplog.messages == [
        "lambdas_ is assigned, but will be overwritten, because init_params contains 'l'"
    ]


def test_history_has_log_likelihoods_and_a_monitor_can_stop_it():
    X, _ = sample_data("gaussian")
    estimator = estimators.GaussianHMM(2, n_init=1, n_iter=3, tol=None, random_state=0).fit(X)
    assert estimator.monitor_.history[-1] == pytest.approx(estimator.score(X), abs=1e-9)
    monitored = clone(estimator).set_params(n_iter=50)
    monitored.monitor_ = estimators.ConvergenceMonitor(-np.inf, 3, verbose=False)
    assert_allclose(monitored.fit(X).means_, estimator.means_)


def test_from_hmmlearn_rejects_other_classes():
    with pytest.raises(ValueError, match="StandardScaler"):
        estimators.from_hmmlearn(StandardScaler())


def test_covariances_are_trained_around_untrained_means():
    """hmmlearn omits the sums that this needs."""
    estimator = estimators.GaussianHMM(
        params="c", init_params="stc", covars_prior=2, covars_weight=3
    )
    estimator.means_ = [[1.0]]
    assert estimator.fit([[0.0], [4.0]]).covars_.item() == pytest.approx((2 + 1 + 9) / (2 + 2))


@pytest.mark.parametrize("method", ["score", "predict", "predict_proba", "fit", "partial_fit"])
def test_other_column_count_is_refused(method):
    estimator = estimators.PoissonHMM(n_iter=1).fit([[1], [2]]).set_params(init_params="")
    with pytest.raises(ValueError, match="X has 2 features, but the estimator has 1"):
        getattr(estimator, method)([[1, 2]])


@pytest.mark.parametrize("means", [[[0], [10]], [[10], [0]]])
def test_prior_that_differs_between_states_keeps_their_order(means):
    X = np.random.default_rng(0).normal(np.repeat([0, 10], 60))[:, None]
    estimator = estimators.GaussianHMM(2, means_prior=means, means_weight=5, random_state=0)
    assert_allclose(estimator.fit(X).means_, means, atol=0.3)


def test_sparse_prior_does_not_apply_to_the_start():
    X = np.append(np.arange(200) % 3, 3)[:, None]
    estimator = estimators.CategoricalHMM(4, emissionprob_prior=0.01, n_iter=0, random_state=0)
    assert estimator.fit(X).emissionprob_.all()
