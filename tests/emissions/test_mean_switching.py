"""Hamilton's model, against enumeration, statsmodels and the published estimates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

import markovia as mk
from tests import enumeration

MEANS, COEFFICIENTS, VARIANCE = np.array([-1.0, 1.5]), np.array([0.5, -0.3]), 0.7
MODEL = mk.HMM(
    [0.4, 0.6],
    [[0.7, 0.3], [0.2, 0.8]],
    mk.MeanSwitchingAutoregressive(MEANS, COEFFICIENTS, VARIANCE),
)
RECIPE = mk.Autoregressive.recipe(order=2, switching="mean")


def create_data(length, seed=0):
    rng = np.random.default_rng(seed)
    return mk.Sequences(rng.normal(size=length), [length], {"z": rng.normal(size=length)})


def add_covariate(model):
    slopes = np.array([[[0.0], [1.2]], [[-0.8], [0.0]]])
    return model.changed(transition_effects=mk.Effects(mk.Design.fit("z", create_data(50)), slopes))


@pytest.mark.parametrize("model", [MODEL, add_covariate(MODEL)], ids=["constant", "covariate"])
def test_inference_matches_enumeration(model):
    data = create_data(7)
    matrices = model.compute_transitions(data)

    def compute_log_joint(path):
        deviations, steps = data.values[: len(path)] - MEANS[path], np.arange(1, len(path))
        noise = (
            deviations[2:] - COEFFICIENTS[0] * deviations[1:-1] - COEFFICIENTS[1] * deviations[:-2]
        )
        total = np.log(model.start[path[0]] * matrices[steps, path[:-1], path[1:]].prod())
        return total + stats.norm.logpdf(noise, scale=VARIANCE**0.5).sum()

    enumeration.assert_matches_enumeration(model, data, compute_log_joint)
    enumeration.assert_gradients_match_differences(model, data)


@pytest.mark.parametrize("model", [MODEL, add_covariate(MODEL)], ids=["constant", "covariate"])
def test_stream_matches_batch(model, tmp_path):
    data = create_data(150)
    covariates = {"z": data.covariates["z"]} if model.designs else None
    enumeration.assert_stream_matches_batch(model, data.values, tmp_path, covariates)


def test_likelihood_and_posteriors_match_statsmodels():
    model = MODEL.changed(start=MODEL.chain.stationary_distribution())
    x = model.sample(300, seed=0).observations
    peer = MarkovAutoregression(x, 2, 2, switching_ar=False).smooth(
        [0.7, 0.2, *MEANS, VARIANCE, *COEFFICIENTS]
    )
    assert_allclose(model.log_likelihood(x), peer.llf)
    assert_allclose(model.smooth(x)[2:], peer.smoothed_marginal_probabilities, atol=1e-10)


@pytest.mark.parametrize("model", [MODEL, add_covariate(MODEL)], ids=["constant", "covariate"])
def test_forecast_mean_follows_the_deviations(model):
    data, future = create_data(30), np.array([2.0, -1.0])
    posteriors = model.smooth(data)
    forecast = model.forecast(data, 2, covariates={"z": future} if model.designs else None)
    deviations, probabilities = list(data.values[-2:] - posteriors[-2:] @ MEANS), posteriors[-1]
    for step, matrix in enumerate(model.compute_transitions({"z": future})):
        probabilities = probabilities @ matrix
        deviations.append(COEFFICIENTS @ deviations[:-3:-1])
        assert_allclose(forecast.states[0, step], probabilities)
        assert_allclose(
            forecast.expected[0, step], probabilities @ MEANS + deviations[-1], atol=0.04
        )


def test_fit_recovers_simulated_parameters_with_a_covariate(tmp_path):
    truth = add_covariate(MODEL)
    sample = truth.sample(covariates=create_data(900), seed=1)
    data = sample.observations
    assert stats.kstest(truth.residuals(data)[2:], "norm").pvalue > 0.01
    result = mk.fit(data, states=2, emission=RECIPE, transition_formula="z", restarts=3)
    assert result.log_likelihood > truth.log_likelihood(data).sum()
    assert result.n_parameters == 10
    intervals = result.intervals(0.999)
    for name, expected in truth.emission.parameters.items():
        assert (intervals[name].lower < expected).all()
        assert (expected < intervals[name].upper).all()
    result.model.save(tmp_path / "model.json")
    assert mk.load(tmp_path / "model.json") == result.model
    supervised = mk.fit_labelled(data.values, sample.states, emission=RECIPE).emission
    assert_allclose(supervised.coefficients[0], COEFFICIENTS, atol=0.1)
    assert_allclose(supervised.means, MEANS, atol=0.15)


def test_fixed_entries_stay_and_em_is_monotone():
    x = MODEL.sample(200, seed=2).observations
    fixed = {"means": [-0.5, np.nan], "coefficients": [[np.nan, 0.0]] * 2}
    result = mk.baum_welch(MODEL, x, fixed=fixed, tolerance=1e-13)
    assert np.diff(result.history).min() > -1e-10
    assert (result.model.emission.means[0], result.model.emission.coefficients[0, 1]) == (-0.5, 0)
    gradients = result.model.compute_gradients(x)
    assert_allclose([gradients["means"][1], gradients["coefficients"][0, 0]], 0, atol=1e-3)


def test_gnp_reaches_the_published_estimates(get_dataset_path):
    x = pd.read_csv(get_dataset_path("series/gnp.csv"))["growth"].to_numpy()
    recipe = mk.Autoregressive.recipe(order=4, switching="mean")
    result = mk.fit(x, states=2, emission=recipe, stationary=True, pseudocounts=0)
    assert_allclose(result.log_likelihood, -181.26339, atol=1e-5)
    assert_allclose(result.model.emission.means, [-0.358811, 1.163516], atol=1e-4)
    assert_allclose(result.model.emission.variances, 0.591368, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: mk.fit(
                np.arange(99.0) % 7,
                states=5,
                emission=mk.Autoregressive.recipe(order=12, switching="mean"),
            ),
            "order of 12 with 5 states needs .* the limit is",
        ),
        (lambda: mk.fit(np.eye(9, 2), states=2, emission=RECIPE), "one column"),
        (lambda: mk.Tied(MODEL.emission, [0, 0, 1]), "cannot be tied"),
        (
            lambda: MODEL.changed(transitions=[[0, 1], [1, 0]], durations=mk.Poisson([1, 2])),
            "excludes explicit durations",
        ),
        (lambda: mk.Autoregressive.recipe(switching="variance"), "switching"),
    ],
)
def test_invalid_models_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
