"""Conjugate priors in `fit` and `baum_welch`, against SciPy's densities and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import markovia as mk
from markovia.training.constraints import ParameterConstraints
from markovia.training.priors import JointPrior

CHAIN = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
MEANS = np.array([[0.0, 1.0], [4.0, -2.0]])
MATRIX = np.array([[1.0, 0.3], [0.3, 2.0]])
EMISSIONS = {
    "diagonal": mk.Gaussian(MEANS, [[1, 2], [0.5, 1]]),
    "spherical": mk.Gaussian(MEANS, [[1, 1], [2, 2]], covariance="spherical"),
    "full": mk.Gaussian(MEANS, covariances=[MATRIX, 2 * MATRIX]),
    "tied": mk.Gaussian(MEANS, covariances=[MATRIX, MATRIX], covariance="tied"),
    "mixture": mk.GaussianMixture([[0.5, 0.5]] * 2, [MEANS, MEANS + 8], np.ones((2, 2, 2))),
    "tied mixture": mk.GaussianMixture(
        [[0.5, 0.5]] * 2, [MEANS, MEANS + 8], covariances=[[MATRIX] * 2] * 2, covariance="tied"
    ),
}
NORMAL_WISHART = mk.NormalWishartPrior([1, -1], weight=[3, 0.5], scale=[2, 5], degrees=7)


def test_gaussian_mode_maximizes_scipy_density():
    x = np.random.default_rng(0).normal(size=(6, 2))
    prior = mk.NormalWishartPrior([1, -1], 3, MATRIX, 7)
    recipe = mk.Gaussian.recipe(covariance="full")
    emission = mk.fit(x, states=1, emission=recipe, prior={"means": prior}).model.emission

    def unpack_vector(vector):
        factor = np.array([[np.exp(vector[2]), 0], [vector[3], np.exp(vector[4])]])
        return vector[:2], factor @ factor.T

    def compute_loss(vector):
        mean, covariance = unpack_vector(vector)
        total = stats.wishart.logpdf(np.linalg.inv(covariance), 7, np.linalg.inv(MATRIX))
        total += stats.multivariate_normal.logpdf(mean, [1, -1], covariance / 3)
        return -total - stats.multivariate_normal.logpdf(x, mean, covariance).sum()

    mean, covariance = unpack_vector(optimize.minimize(compute_loss, np.zeros(5)).x)
    assert_allclose(emission.means[0], mean, atol=1e-5)
    assert_allclose(emission.covariances[0], covariance, atol=1e-5)


@pytest.mark.parametrize(("shape", "rate"), [(3, 2), (1, 0), (0.5, 1)])
def test_gamma_mode_uses_each_states_count(shape, rate):
    data = mk.labelled([0, 0, 0, 7, 9, np.nan], [0, 0, 0, 1, 1, 1])
    prior = {"rates": mk.GammaPrior(shape, rate)}
    fit = mk.fit(data, states=2, emission=mk.Poisson, prior=prior)
    expected = [max(shape - 1, 0) / (3 + rate), (shape + 15) / (2 + rate)]
    assert_allclose(fit.model.emission.rates, expected)
    assert fit.estimator == "weak prior and given prior"


@pytest.mark.parametrize("name", EMISSIONS)
def test_em_converges_to_a_stationary_point_of_the_log_posterior(name):
    model = mk.HMM(*CHAIN, EMISSIONS[name])
    x = model.sample(120, seed=0).observations
    x[5::11, 0] = np.nan
    prior = {"emission": NORMAL_WISHART, "transitions": mk.DirichletPrior(3)}
    fit = mk.baum_welch(model, x, prior=prior, tolerance=1e-13, accelerated=name == "full")
    assert np.diff(fit.history).min() > -1e-10
    objective, rng = fit.objective, np.random.default_rng(0)
    for key in fit.model.emission.parameters:
        center = fit.model.domains[key].unconstrain_values(fit.model.parameters[key])
        offset = 1e-3 * rng.normal(size=center.shape)
        for coordinates in center + offset, center - offset:
            nearby = objective.constraints.apply_coordinates(fit.model, {key: coordinates})
            assert objective.compute_log_posterior(nearby) < fit.history[-1]


@pytest.mark.parametrize("name", [*EMISSIONS, "poisson"])
def test_gradients_match_differences(name):
    model = mk.HMM(*CHAIN, EMISSIONS.get(name, mk.Poisson([2.0, 5.0])))
    prior = NORMAL_WISHART if name in EMISSIONS else mk.GammaPrior([2, 3], 4)
    (term,) = JointPrior(ParameterConstraints(model), priors={"emission": prior}).terms.values()
    values = model.parameters
    for key, gradients in term.compute_gradients(values).items():
        offset = 1e-6 * np.random.default_rng(0).normal(size=gradients.shape)
        offset = offset + offset.mT if key == "covariances" else offset
        up, down = (
            term.compute_log_density(values | {key: values[key] + x}) for x in (offset, -offset)
        )
        assert (up - down) / 2 == pytest.approx(np.vdot(gradients, offset), rel=1e-6)


def test_strong_prior_narrows_intervals():
    x = mk.HMM(*CHAIN, mk.Gaussian([0, 5], [1, 1])).sample(300, seed=0).observations
    prior = {"means": mk.NormalWishartPrior([0, 5], weight=1e4)}
    fit = mk.fit(x, states=2, emission=mk.Gaussian, prior=prior)
    expected = np.sqrt(fit.model.emission.variances / (1e4 + fit.occupancy))
    assert_allclose(fit.intervals()["means"].standard_error, expected, rtol=0.01)


def test_prior_that_differs_between_states_keeps_their_order():
    x = mk.HMM(*CHAIN, mk.Gaussian([0, 5], [1, 1])).sample(300, seed=0).observations
    prior = {"means": mk.NormalWishartPrior([5, 0], weight=5)}
    means = mk.fit(x, states=2, emission=mk.Gaussian, prior=prior).model.emission.means
    assert_allclose(means, [5, 0], atol=0.3)


def test_concentration_below_one_removes_rare_transitions():
    transitions = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]]
    model = mk.HMM([1, 0, 0], transitions, mk.Gaussian([0, 4, 8], [1, 1, 1]))
    x, prior = model.sample(600, seed=0).observations, {"transitions": mk.DirichletPrior(0.1)}
    fit = mk.fit(x, states=3, emission=mk.Gaussian, prior=prior)
    assert fit.converged
    assert ((fit.model.transitions > 0) == (model.transitions > 0)).all()


def test_concentration_below_one_keeps_the_data_possible():
    """Each state expects a third of the one symbol 2, so clipping would forbid it in all."""
    emission = mk.Categorical([[0.5, 0.4, 0.1], [0.45, 0.45, 0.1], [0.4, 0.5, 0.1]])
    model, x = mk.HMM(np.ones(3) / 3, np.ones((3, 3)) / 3, emission), [0, 1, 1] * 20 + [2]
    fit = mk.baum_welch(model, x, prior={"emission": mk.DirichletPrior(0.2)}, iterations=30)
    assert np.isfinite(fit.log_likelihood)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(x))


def test_dirichlet_equals_pseudocounts_in_a_product_with_ends():
    emission = mk.Product([mk.Categorical([[0.8, 0.2], [0.3, 0.7]]), mk.Poisson([1, 6])])
    model = mk.HMM([0.5, 0.5], [[0.8, 0.1], [0.2, 0.7]], emission, end=[0.1, 0.1])
    data, names = model.sample([9, 12, 5], seed=0).observations, ["end", "0.probabilities"]
    prior = dict.fromkeys(names, mk.DirichletPrior(3.5))
    actual = mk.baum_welch(model, data, prior=prior, iterations=3)
    expected = mk.baum_welch(model, data, pseudocounts=dict.fromkeys(names, 2.5), iterations=3)
    assert actual.history == expected.history


def test_checkpoint_of_another_prior_is_refused(tmp_path):
    model, path = mk.HMM(*CHAIN, mk.Poisson([1, 6])), tmp_path / "checkpoint.json"
    mk.baum_welch(model, [1, 5, 7], prior={"rates": mk.GammaPrior(2, 1)}, checkpoint=path)
    mk.baum_welch(model, [1, 5, 7], prior={"rates": mk.GammaPrior(2, 1)}, checkpoint=path)
    with pytest.raises(ValueError, match="checkpoint of other data or options"):
        mk.baum_welch(model, [1, 5, 7], prior={"rates": mk.GammaPrior(2, 3)}, checkpoint=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {"means": mk.GammaPrior(1, 1)}}, "'means' takes a NormalWishartPrior"),
        ({"prior": {"means": 2}}, r"prior\['means'\] must be a prior"),
        ({"prior": mk.DirichletPrior(2)}, "must map parameter names"),
        ({"prior": {"rates": mk.GammaPrior(1, 1)}}, "there is no parameter 'rates'"),
        ({"prior": {"means": mk.NormalWishartPrior([1, 2, 3])}}, r"mean has shape \(3,\)"),
        ({"prior": {"means": mk.NormalWishartPrior(scale=-1)}}, "cannot be negative"),
        ({"prior": {"means": mk.NormalWishartPrior(scale=MATRIX)}}, "set covariance"),
        ({"prior": {"means": NORMAL_WISHART, "emission": NORMAL_WISHART}}, "two entries"),
        ({"prior": {"transitions": mk.DirichletPrior(0.5)}, "stationary": True}, "below 1"),
        ({"prior": {"means": NORMAL_WISHART}, "emission": mk.StudentT}, "does not apply"),
    ],
)
def test_invalid_prior(options, message):
    x = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(ValueError, match=message):
        mk.fit(x, **{"states": 2, "emission": mk.Gaussian} | options)
