"""Inference, streams, forecasts and simulation for models with covariates."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import kstest, norm

import markovia as mk
from markovia.backends import tuning
from tests.covariates import (
    DEVIATION,
    START_COEFFICIENTS,
    TRANSITION_COEFFICIENTS,
    compute_marginals,
    compute_matrix,
    compute_means,
    create_covariates,
    create_model,
    enumerate_paths,
)

VALUES, COVARIATES = np.array([0.3, -1.2, np.nan, 2.2, 1.0, 0.1]), create_covariates(6, seed=2)
DATA = mk.Sequences(VALUES, [6], COVARIATES)


@pytest.fixture(params=["whole", "in ranges"])
def model(request, monkeypatch):
    if request.param == "in ranges":  # Two matrices at a time.
        monkeypatch.setattr(tuning, "BUFFER_SIZE", 16)
    return create_model()


def select_rows(covariates, rows):
    return {name: values[rows] for name, values in covariates.items()}


def test_coefficients_are_in_the_units_of_the_covariates():
    model = create_model()
    assert list(model.transition_coefficients) == ["intercept", "depth", "lag(wind, 1)"]
    assert_allclose(
        np.dstack(list(model.transition_coefficients.values())), TRANSITION_COEFFICIENTS, atol=1e-12
    )
    assert_allclose(
        np.column_stack(list(model.start_coefficients.values())), START_COEFFICIENTS, atol=1e-12
    )
    matrix = compute_matrix({"depth": [0, 55], "wind": [0.5, 0.5]}, 1)
    assert_allclose(model.compute_transitions({"depth": [55], "wind": 0.5}), [matrix])
    occupancy = model.compute_occupancy({"depth": 55, "wind": 0.5})
    assert_allclose(occupancy, np.linalg.matrix_power(matrix, 4096)[:1])
    assert "lag(wind, 1)" in str(model.summary())


def test_probabilities_match_enumeration(model):
    paths, joint = enumerate_paths(VALUES, COVARIATES)
    assert_allclose(model.log_likelihood(DATA), [np.log(joint.sum())])
    assert_allclose(model.smooth(DATA), compute_marginals(VALUES, COVARIATES), atol=1e-14)
    filtered = [compute_marginals(VALUES[: t + 1], COVARIATES)[-1] for t in range(6)]
    assert_allclose(model.filter(DATA), filtered, atol=1e-14)
    assert_allclose(np.exp(model.forward(DATA) + model.backward(DATA)).sum(axis=1), joint.sum())
    indicators, posterior = np.eye(3)[paths], joint / joint.sum()
    pairs = np.einsum("k,kti,ktj->tij", posterior, indicators[:, :-1], indicators[:, 1:])
    assert_allclose(model.pair_posteriors(DATA), pairs, atol=1e-14)
    assert_allclose(model.expected_transitions(DATA), pairs.sum(axis=0), atol=1e-14)
    expected = posterior[joint > 0] @ np.log(joint[joint > 0])
    assert_allclose(model.expected_log_joint(DATA, model), expected)
    imputed = compute_marginals(VALUES, COVARIATES)[2] @ compute_means(COVARIATES)[2]
    assert_allclose(model.impute(DATA), np.nan_to_num(VALUES, nan=imputed))


def test_paths_match_enumeration(model):
    paths, joint = enumerate_paths(VALUES, COVARIATES)
    order = np.argsort(-joint)[:30]
    first = mk.Sequences(VALUES[:3], [3], create_covariates(3))
    best_paths = model.n_best(mk.Sequences.of([first, DATA]), 30)[1]
    assert_array_equal([path.indices for path in best_paths], paths[order])
    assert_allclose([path.log_probability for path in best_paths], np.log(joint[order]))
    assert_array_equal(model.viterbi(DATA).indices, paths[order[0]])
    assert_allclose(model.log_joint(DATA, paths[order[7]]), np.log(joint[order[7]]))
    assert_array_equal(
        model.trellis(DATA).pointers[range(1, 6), paths[order[0], 1:]], paths[order[0], :-1]
    )
    marginals = compute_marginals(VALUES, COVARIATES)
    sums = np.where(joint > 0, marginals[range(6), paths].sum(axis=1), 0)
    assert_array_equal(model.posterior_path(DATA).indices, paths[sums.argmax()])
    (draws,) = model.sample_paths(mk.Sequences.of([DATA] * 1500), seed=0)
    assert_allclose(np.eye(3)[draws.indices.reshape(-1, 6)].mean(axis=0), marginals, atol=0.05)


def test_reordering_and_saving_preserve_the_model(tmp_path):
    model = create_model()
    model.save(tmp_path / "model.json")
    for copy in mk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert copy == model
        assert_array_equal(copy.smooth(DATA), model.smooth(DATA))
    assert_allclose(model.reordered([2, 0, 1]).smooth(DATA), model.smooth(DATA)[:, [2, 0, 1]])


def test_frame_rows_may_be_in_any_order():
    model = create_model().changed(columns=["y"], sequence="id", order="time")
    frame = pd.DataFrame({"y": VALUES, "id": "a", "time": range(6), **COVARIATES})
    shuffled = pd.concat([frame, frame.assign(id="b")]).iloc[
        np.random.default_rng(0).permutation(12)
    ]
    assert_allclose(model.smooth(shuffled), model.smooth(DATA)[shuffled["time"]])


def test_residuals_and_forecasts_match_enumeration(model):
    means = compute_means(COVARIATES)
    predictions = [
        compute_marginals(np.append(VALUES[:t], np.nan), COVARIATES)[-1] for t in range(6)
    ]
    cdf = (predictions * norm.cdf(VALUES[:, None], means, DEVIATION)).sum(axis=1)
    assert_allclose(model.residuals(DATA), norm.ppf(cdf))

    past = mk.Sequences(VALUES[:2], [2], select_rows(COVARIATES, slice(2)))
    forecast = model.forecast(past, covariates=select_rows(COVARIATES, slice(2, 6)))
    states = compute_marginals(np.append(VALUES[:2], [np.nan] * 4), COVARIATES)[2:]
    assert_allclose(forecast.states, [states])
    assert_allclose(forecast.expected, [(states * means[2:]).sum(axis=1)])
    cdf = (states * norm.cdf(forecast.quantile(0.9).T, means[2:], DEVIATION)).sum(axis=1)
    assert_allclose(cdf, 0.9)
    densities = (states * norm.pdf(1.5, means[2:], DEVIATION)).sum(axis=1)
    assert_allclose(forecast.log_density([0.0, 1.5])[0, :, 1], np.log(densities))


def test_future_covariates_are_matched_by_sequence_key():
    model = create_model().changed(columns=["y"], sequence="id")
    past = pd.DataFrame({"y": VALUES, "id": list("aaabbb"), **COVARIATES})
    future = pd.DataFrame({"id": list("baba"), **create_covariates(4)})
    expected = [
        model.forecast(past[past.id == key], covariates=future[future.id == key]).states[0]
        for key in "ab"
    ]
    assert_allclose(model.forecast(past, covariates=future).states, expected)
    with pytest.raises(ValueError, match="has 0 rows for sequence 'b'"):
        model.forecast(past, covariates=future[future.id == "a"])
    with pytest.raises(ValueError, match="requires the future values of 'depth'"):
        model.forecast(past, 2, covariates={"wind": 0})
    with pytest.raises(ValueError, match=r"depth.*future step 2 of sequence 'a'"):
        model.forecast(past, covariates={"wind": 0, "depth": [1, np.nan]})


@pytest.mark.parametrize("block_length", [1, 7, 70])
@pytest.mark.parametrize(("lag", "decode"), [(0, False), (3, True)])
@pytest.mark.usefixtures("small_stream_batches")
def test_stream_matches_batch_inference(model, block_length, lag, decode, tmp_path):
    covariates = create_covariates(140)
    values = model.sample(140, covariates=covariates, seed=0).observations
    data, stream = mk.Sequences(values, [140], covariates), model.stream(lag=lag, decode=decode)
    filtered, smoothed, decoded = [], [], []
    for start in range(0, 140, block_length):
        rows = slice(start, start + block_length) if block_length > 1 else start
        filtered.append(stream.update(values[rows], select_rows(covariates, rows)))
        smoothed.append(stream.smoothed)
        decoded.append(stream.decoded)
        if start % 70 == 0:
            stream.save(tmp_path / "stream.json")
            stream = mk.load(tmp_path / "stream.json")
    result = stream.finish()
    assert_allclose(np.vstack(filtered), model.filter(data), atol=1e-12)
    assert_allclose(result.log_likelihood, model.log_likelihood(data))
    if decode:
        assert_array_equal(np.concatenate([*decoded, result.decoded]), model.viterbi(data).indices)
        assert_allclose(result.smoothed, model.smooth(data)[-lag:], atol=1e-12)
        prefix = mk.Sequences(values[:75], [75], select_rows(covariates, slice(75)))
        assert_allclose(np.vstack(smoothed)[71], model.smooth(prefix)[71], atol=1e-12)


def test_stream_rejects_a_missing_covariate_and_is_unchanged():
    stream = create_model().stream()
    stream.update(VALUES[:3], select_rows(COVARIATES, slice(3)))
    with pytest.raises(ValueError, match=r"depth.*step 3 of the stream"):
        stream.update(0.5, {"depth": np.nan, "wind": 0.0})
    stream.update(VALUES[3:], select_rows(COVARIATES, slice(3, 6)))
    assert_allclose(stream.log_likelihood, create_model().log_likelihood(DATA))


def test_stream_and_forecast_take_the_rows_of_a_frame():
    model, frame = create_model().changed(columns=["y"]), pd.DataFrame({"y": VALUES, **COVARIATES})
    stream = model.stream()
    assert_allclose([stream.update(row) for _, row in frame.iterrows()], model.filter(frame))
    rows = frame.iloc[0], frame.iloc[[0, 0]]
    assert_allclose(*(model.forecast(frame, 2, covariates=each).states for each in rows))


def test_lagged_symbols_are_forecast_and_saved(tmp_path):
    frame = pd.DataFrame({"letter": list("abbabbabbabbabbaabbabb"), "count": np.arange(22) % 4})
    recipe = mk.Product.recipe(
        [mk.Regression.recipe("lag(letter, 1) * lag(letter, 2)", mk.Categorical), mk.Poisson]
    )
    model = mk.fit(
        mk.Sequences.from_frame(frame, ["letter", "count"]), states=1, emission=recipe
    ).model
    forecast = model.forecast(frame, 2)
    assert forecast.expected[:, 0].tolist() == ["a", "b"]
    assert np.isnan(forecast.quantile(0.5)).tolist() == [[True, False]] * 2
    stream = model.stream()
    stream.update(frame.iloc[0])
    stream.save(tmp_path / "stream.json")
    resumed = mk.load(tmp_path / "stream.json")
    resumed.update(frame[1:])
    assert_allclose(resumed.log_likelihood, model.log_likelihood(frame))


def test_samples_have_the_distribution_of_the_model(model):
    batch = mk.Sequences.of([DATA] * 1500)
    states, observations = model.sample(covariates=batch, seed=0)
    expected = compute_marginals(np.full(6, np.nan), COVARIATES)
    assert_allclose(np.eye(3)[states.reshape(-1, 6)].mean(axis=0), expected, atol=0.05)
    assert kstest(model.residuals(observations), "norm").pvalue > 0.01


@pytest.fixture
def feedback_model():
    """The previous observation drives the transitions and the mean."""
    data = mk.Sequences(np.zeros(3), [3], {"y": [-1.0, 1.0, 0.0]})
    design = mk.Design.fit("lag(y, 1)", data)
    emission = mk.Regression(design, [[-1.0, 0.5], [1.0, -0.3]], variances=[0.5, 1.0])
    effects = mk.Effects(design, [[[0.0], [1.5]], [[-1.0], [0.0]]])
    return mk.HMM(
        [0.5, 0.5], np.full((2, 2), 0.5), emission, transition_effects=effects, columns=["y"]
    )


def test_lagged_observations_are_simulated(feedback_model):
    observations = feedback_model.sample([40] * 100 + [3], seed=0).observations
    residuals = feedback_model.residuals(observations)
    assert np.isnan(residuals).sum() == 101
    assert kstest(residuals, "norm", nan_policy="omit").pvalue > 0.01


def test_forecast_with_lagged_observations_matches_quadrature(feedback_model):
    past, grid = np.array([0.2, 1.4, -0.6]), np.linspace(-8, 8, 2001)[:, None]
    first = feedback_model.forecast(past)
    densities = first.states[0] * norm.pdf(grid, [-1.3, 1.18], np.sqrt([0.5, 1.0]))
    masses = densities / densities.sum()
    second = masses[:, :1] * expit(1.5 * grid) + masses[:, 1:] * expit(grid)
    mean = (
        second * (1 - 0.3 * grid) + (masses.sum(1, keepdims=True) - second) * (0.5 * grid - 1)
    ).sum()
    forecast = feedback_model.forecast(past, 2)
    assert_allclose(forecast.states[:, 1], [first.states[0, 1], second.sum()], atol=0.01)
    assert_allclose(forecast.expected, [first.expected[0], mean], atol=0.04)
    assert_allclose(forecast.quantile(0.2)[0], first.quantile(0.2), atol=0.05)


def test_autoregression_forecast_follows_varying_transitions():
    emission = mk.Autoregressive([-1.0, 0.5, 2.0], np.zeros((3, 1)), np.ones(3))
    forecast = (
        create_model().changed(emission=emission).forecast(DATA, covariates=create_covariates(4))
    )
    assert_allclose(forecast.expected, forecast.states @ emission.intercepts, atol=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda model: model.smooth(VALUES),
            "no column 'wind', because the data has no covariates",
        ),
        (lambda model: model.sample(5), r"requires covariates, with \['wind', 'depth'\]"),
        (lambda model: model.sample(5, covariates=COVARIATES), "length is 5, but the covariates"),
        (lambda model: mk.in_parallel([model, model]), "cannot compose a model that has a formula"),
        (lambda model: model.changed(columns=["depth"]), r"is an observation.*lag\(depth, 1\)"),
        (
            lambda model: model.changed(start_effects=model.transition_effects),
            "start_effects.slopes",
        ),
        (
            lambda model: model.changed(transitions=model.transitions / 2, end=[0.5] * 3),
            "end probabilities",
        ),
    ],
)
def test_invalid_call_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(create_model())


def test_forecast_density_of_text_symbols():
    frame = pd.DataFrame({"y": list("abbaabab"), "x": [0, 1, 2, 1, 0, 3, 2, 1]})
    model = mk.fit(frame, states=1, emission=mk.Regression.recipe("y ~ x", mk.Categorical)).model
    densities = np.exp(model.forecast(frame, covariates={"x": [0, 3]}).log_density(["a", "b"]))
    logits = model.emission.coefficients[0, 1] @ [[1, 1], [0, 3]]
    assert_allclose(densities[:, 1] / densities[:, 0], np.exp(logits))


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[0.5, 0.5], [0.0, 1.0]], [0, 1]),
        ([[1.0, 0.0], [0.5, 0.5]], [1, 0]),
        ([[0.0, 1.0], [1.0, 0.0]], [0.5, 0.5]),
        ([[1.0, 1e-200, 0.0], [0.0, 1.0, 1e-200], [1e-200, 1.0, 0.0]], [1e-200, 1, 1e-200]),
    ],
)
def test_occupancy_of_reducible_periodic_and_extreme_chains(matrix, expected):
    model = mk.HMM(np.eye(len(matrix))[0], matrix, mk.Poisson(np.ones(len(matrix))))
    assert_allclose(model.compute_occupancy({"x": [0, 1]}), [expected] * 2, atol=1e-100)
