"""Hidden chains in continuous time, against enumeration with SciPy's `expm`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

import markovia as mk
from markovia.core.arrays import log
from tests import enumeration

RATES = np.array([[-0.7, 0.5, 0.2], [0.3, -0.9, 0.6], [0, 0, 0]])
SLOPES = np.array([[0, 0.8, -0.4], [0.3, 0, 0.5], [0, 0, 0]])
TIMES, Z = np.array([0.0, 0.4, 1.9, 2.0, 3.5, 4.1]), np.array([1.0, -1.0, 0.5, 0.0, -0.5, 0.0])
X = np.array([0.2, 1.4, np.nan, -0.3, 1.8, 0.9])
MODEL = mk.ContinuousHMM([0.6, 0.4, 0], RATES, mk.Gaussian([0, 1.5, 1], [1, 1, 2]))
DESIGN = mk.Design.fit("z", mk.Sequences(X, [6], {"z": Z}))  # Its mean is 0.
COVARIATE_MODEL = MODEL.changed(transition_effects=mk.Effects(DESIGN, SLOPES[..., None]))


def build_generator(model, z):
    rates = RATES.clip(0) * np.exp(SLOPES * z * bool(model.designs))
    return rates - np.diag(rates.sum(axis=1))


@pytest.mark.parametrize("has_death", [False, True])
@pytest.mark.parametrize("model", [MODEL, COVARIATE_MODEL], ids=["constant", "covariate"])
def test_inference_matches_enumeration(model, has_death):
    data, scores = mk.Sequences(X, [6], {"z": Z}, TIMES), model.emission.log_density(X)
    matrices = np.array(
        [expm(build_generator(model, z) * t) for z, t in zip(Z, np.diff(TIMES), strict=False)]
    )
    if has_death:
        model, data = model.changed(exact_states=[2]), mk.labelled(data, [None] * 5 + [2])
        matrices[-1] = matrices[-1] @ build_generator(model, Z[4]).clip(0)
        scores[[0, 1, 3, 4], 2] = scores[5, :2] = -np.inf

    def compute_log_joint(path):
        steps = np.arange(len(path))
        return (
            log(model.start)[path[0]]
            + log(matrices[steps[:-1], path[:-1], path[1:]]).sum()
            + scores[steps, path].sum()
        )

    enumeration.assert_matches_enumeration(model, data, compute_log_joint)
    enumeration.assert_gradients_match_differences(model, data)


@pytest.mark.parametrize("model", [MODEL, COVARIATE_MODEL], ids=["constant", "covariate"])
def test_interpolation_and_forecast_equal_the_posteriors_of_missing_steps(model):
    model = model.changed(exact_states=2)
    sequences = [(X, TIMES, [None] * 5 + [2]), (X[:3], TIMES[:3] + 1, [None] * 3)]
    parts = [
        mk.labelled(mk.Sequences(x, [len(x)], {"z": Z[: len(x)]}, t), labels)
        for x, t, labels in sequences
    ]
    queries = np.array([0.4, 1.2, 3.9, 5.0])
    actual = model.interpolate_states(mk.Sequences.of(parts), queries)
    assert np.isnan(actual[1, 0]).all()
    for rows, (x, times, labels) in zip(actual, sequences, strict=True):
        frame = pd.DataFrame({"x": x, "z": Z[: len(x)], "label": labels}, times)
        frame = frame.reindex(np.union1d(times, queries[queries > times[0]]))
        data = mk.Sequences.from_frame(
            frame.assign(z=frame.z.ffill(), t=frame.index), "x", time="t", labels="label"
        )
        assert_allclose(
            rows[queries > times[0]], model.smooth(data)[frame.index.isin(queries)], atol=1e-12
        )
    forecast = model.forecast(
        parts[1], 2, interval=2.1, covariates={"z": Z[2]} if model.designs else None
    )
    assert_allclose(forecast.states[0, 0], actual[1, -1])


def test_no_prediction_uses_the_emission_of_an_exact_state():
    values, labels = np.append(X[:5], np.nan), [None] * 5 + [2]
    died = mk.labelled(mk.Sequences(values, [6], times=TIMES), labels)
    alive = mk.labelled(mk.Sequences(X[:3], [3], times=TIMES[:3]), [None] * 3)
    data = mk.Sequences.of([died, alive])
    results = []
    for mean in 1.0, 1000.0:
        model = MODEL.changed(exact_states=2, emission=mk.Gaussian([0, 1.5, mean], [1, 1, 2]))
        forecast, sample = model.forecast(data, 1), model.sample(times=TIMES * 9, seed=0)
        predictions = forecast.expected, forecast.quantile(0.9), forecast.log_density(0.5)
        results.append([*predictions, model.impute(data), model.residuals(data)])
        assert_array_equal(np.isnan(sample.observations.values), sample.states == 2)
    for first, second in zip(*results, strict=True):
        assert_allclose(first, second)
    assert sample.states[-1] == 2
    probabilities = forecast.states[1, 0]
    assert_allclose(
        forecast.expected, [[np.nan], [1.5 * probabilities[1] / sum(probabilities[:2])]]
    )
    assert np.flatnonzero(np.isnan(model.impute(data))).tolist() == [5]


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
def test_dates_are_days_and_rows_may_be_in_any_order(create_frame, tmp_path):
    dates, order = (
        np.datetime64("2020-01-01T00", "us") + (TIMES * 86_400e6).astype("m8[us]"),
        [3, 0, 5, 1, 4, 2],
    )
    model = MODEL.changed(columns="x", time="date")
    model.save(tmp_path / "model.json")
    actual = mk.load(tmp_path / "model.json").smooth(
        create_frame({"date": dates[order], "x": X[order]})
    )
    assert_allclose(actual, MODEL.smooth(mk.Sequences(X, [6], times=TIMES))[order], atol=1e-9)


def test_fit_recovers_rates_and_hazard_ratios_in_any_unit():
    rng, lengths = np.random.default_rng(0), [10] * 150
    times, z = rng.exponential(1, (150, 10)).cumsum(axis=1).ravel(), rng.normal(size=1500)
    effects = mk.Effects(DESIGN, [[[0], [0.7]], [[-0.5], [0]]])
    truth = mk.ContinuousHMM(
        [0.5, 0.5], [[0, 0.3], [0.5, 0]], mk.Poisson([1, 7]), transition_effects=effects
    )
    data = truth.sample(lengths, times=times, covariates={"z": z}, seed=0).observations
    result, scaled = (
        mk.fit(each, states=2, emission=mk.Poisson, transition_formula="z", restarts=2)
        for each in (data, data.with_times(1e4 * times))
    )
    assert result.log_likelihood > truth.log_likelihood(data).sum()
    assert_allclose(scaled.model.rates * 1e4, result.model.rates, rtol=1e-3)
    intervals = result.intervals(0.999)
    for name, expected in (
        ("transition_rates", truth.rates.clip(0)),
        ("hazard_ratios", np.exp(effects.slopes)),
    ):
        assert (intervals[name].lower <= expected).all()
        assert (expected <= intervals[name].upper).all()
    refit = mk.fit(data, initial=truth.changed(rates=[[0, 1e-4], [30, 0]]))
    assert_allclose(refit.log_likelihood, result.log_likelihood, atol=0.01)


def test_labelled_deaths_need_no_observation():
    rng, truth = (
        np.random.default_rng(0),
        MODEL.changed(emission=mk.Gaussian([0, 4, 0], [1, 1, 1]), rates=RATES / 3),
    )
    parts = []
    for _ in range(200):
        jumps = truth.chain.sample(6, seed=rng)
        death_times = jumps.times[jumps.states == 2]
        times = np.append(np.arange(0, min([6, *death_times]), 0.7), death_times)
        states = jumps.states[np.searchsorted(jumps.times, times, "right") - 1]
        x = np.where(states == 2, np.nan, truth.emission.sample(states, rng))
        parts.append(
            mk.labelled(mk.Sequences(x, [len(x)], times=times), np.where(states == 2, 2, np.nan))
        )
    result = mk.fit(
        mk.Sequences.of(parts), states=3, emission=mk.Gaussian, exact_states=[2], restarts=2
    )
    assert result.n_parameters == 9
    assert result.notes == ("state 2 is exact, so no prediction uses its emission",)
    order = [*np.argsort(result.model.emission.means[:2]), 2]
    interval = result.intervals(0.999)["transition_rates"]
    lower, upper = (bound[order][:, order] for bound in (interval.lower, interval.upper))
    assert (lower <= truth.rates.clip(0)).all()
    assert (truth.rates.clip(0) <= upper).all()


def test_misclassified_check_ups_reach_the_published_likelihood(get_dataset_path):
    frame, free = pd.read_csv(get_dataset_path("series/cav.csv")), np.nan
    is_first = frame.firstobs == 1
    frame = frame.assign(grade=frame.state.mask(is_first), known=frame.state.where(is_first))
    result = mk.fit(
        mk.Sequences.from_frame(frame, "grade", sequence="PTNUM", time="years", labels="known"),
        states=[1, 2, 3, 4],
        emission=mk.Categorical,
        topology=[[0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]],
        exact_states=[4],
        fixed={
            "probabilities": [
                [free, free, 0, 0],
                [free, free, free, 0],
                [0, free, free, 0],
                [0, 0, 0, 1],
            ]
        },
        pseudocounts=0,
    )
    assert_allclose(-2 * result.log_likelihood, 3933.737902, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.smooth(X), "requires data with times"),
        (lambda: MODEL.changed(exact_states=[1]), "must be absorbing, but state 1"),
        (lambda: MODEL.stream(), "continuous time"),
        (
            lambda: mk.Sequences(X, [2, 4], times=[0, 1, 0, 1, 1, 2]),
            "sequence 1, step 2 is 1 and the one before",
        ),
        (
            lambda: mk.Sequences(X, [2, 4], times=[0, 1, 0, np.nan, 1, 2]),
            "sequence 1, step 1 is nan",
        ),
        (
            lambda: mk.Sequences.from_frame(
                pd.DataFrame({"x": X[:3], "id": list("abb"), "t": [0, 1, 1]}),
                sequence="id",
                time="t",
            ),
            "row 1 and row 2 are in sequence 'b'",
        ),
        (
            lambda: mk.Sequences.from_frame(
                pd.DataFrame({"x": X[:3], "id": list("abb"), "t": [0, 1, None]}),
                sequence="id",
                time="t",
            ),
            "row 2, in sequence 'b'",
        ),
        (
            lambda: mk.fit(X, states=2, emission=mk.Gaussian, exact_states=[1]),
            "requires data with times",
        ),
        (
            lambda: mk.fit(
                mk.Sequences(X, [6], times=TIMES), states=2, emission=mk.Gaussian, exact_states=[1]
            ),
            "no step is known to enter",
        ),
        (
            lambda: mk.fit(
                mk.Sequences(X, [6], times=TIMES),
                states=2,
                emission=mk.Gaussian,
                durations=mk.Poisson,
            ),
            "counts steps",
        ),
    ],
)
def test_invalid_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
