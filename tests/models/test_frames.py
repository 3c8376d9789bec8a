"""Results as data frames, with the user's index, dates and names."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from tests.families import EXAMPLES

ARGUMENTS = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], mk.Gaussian([0, 5], [1, 4])
MODEL = mk.HMM(*ARGUMENTS, states=["low", "high"], columns="x", sequence="id", order="day")
COLUMNS = {
    "id": list("ababa"),
    "day": [date(2024, 1, day) for day in (9, 2, 7, 4, 5)],
    "x": [6.0, 0.0, 5.0, 0.5, 0.1],
}


@pytest.fixture(params=["pandas", "polars"])
def frame(request):
    if request.param == "polars":
        return pl.DataFrame(COLUMNS)
    return pd.DataFrame(COLUMNS, index=[50, 40, 40, 20, 10])


def test_decode_keeps_rows_and_library(frame):
    result = MODEL.decode(frame)
    assert type(result) is type(frame)
    assert list(result.columns) == ["id", "day", "x", "state", "p_low", "p_high"]
    assert list(frame.columns) == list(COLUMNS)
    assert list(result["state"]) == ["high", "low", "high", "low", "low"]
    assert_allclose(result["p_high"], MODEL.smooth(frame)[:, 1])
    assert list(getattr(result, "index", [])) == list(getattr(frame, "index", []))
    again = MODEL.decode(MODEL.read_sequences(result))
    assert list(again.columns)[-3:] == ["decoded_state", "decoded_p_low", "decoded_p_high"]


def test_decode_of_series_and_arrays():
    series = pd.Series([6.0, 0, 0], pd.date_range("2024-01-01", periods=3)[::-1], name="y")
    result = MODEL.decode(series)
    assert result.index.equals(series.index)
    assert result[["y", "state"]].to_numpy().tolist() == [[6, "high"], [0, "low"], [0, "low"]]
    assert MODEL.decode(mk.Sequences.of([series, series[:1]])).index.equals(
        series.index[[0, 1, 2, 0]]
    )
    result = MODEL.decode(mk.Sequences([6.0, 0, 0], [1, 2]))
    assert result.iloc[0, :3].to_dict() == {"sequence": 0, "value": 6, "state": "high"}


def test_segments_have_dates(frame):
    segments = MODEL.segments(frame)
    result = segments.to_frame()
    assert type(result) is type(frame)
    assert [list(result[name]) for name in ("id", "state", "steps")] == [
        list("aab"),
        ["low", "high", "low"],
        [1, 2, 2],
    ]
    assert [[each.day for each in result[name]] for name in ("from", "to")] == [
        [5, 7, 2],
        [5, 9, 4],
    ]
    assert_allclose(pickle.loads(pickle.dumps(segments)).confidence, segments[-1])


def test_groups_merge_runs_and_sum_posteriors():
    emission = mk.Categorical(np.tile(np.eye(2), (2, 1)), symbols="CA")
    transitions = np.kron([[0.9, 0.1], [0.1, 0.9]], np.ones((2, 2))) * [0.9, 0.1, 0.1, 0.9]
    model = mk.HMM([0.25] * 4, transitions, emission, states=["C+", "A+", "C-", "A-"])
    data = mk.Sequences.of(["AAACAAACCCCACCCC", "CCCC"])
    segments = model.segments(data, groups={"island": ["C+", "A+"], "sea": ["C-", "A-"]})
    assert segments.state.tolist() == ["sea", "island", "island"]
    assert (segments.start.tolist(), segments.end.tolist()) == ([0, 7, 0], [7, 16, 4])
    island = model.smooth(data)[:, :2].sum(axis=1)
    assert_allclose(
        segments.confidence, [1 - island[:7].mean(), island[7:16].mean(), island[16:].mean()]
    )
    assert_allclose(model.decode(data, groups=["+", "+", "-", "-"])["p_+"], island)
    assert "C-" in model.segments(data, groups={"island": ["C+", "A+"]}).state
    for groups, message in [
        ({"a": ["C+"], "b": ["C+"]}, "two"),
        ({"a": ["G"]}, "'G'"),
        ("ab", "4"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.segments(data, groups=groups)


def test_forecast_continues_each_sequence(frame):
    forecast = MODEL.forecast(frame, 2)
    result = forecast.to_frame(0.9)
    assert type(result) is type(frame)
    assert list(zip(result["id"], result["day"], strict=True)) == [
        (key, date(2024, 1, day)) for key, day in zip("aabb", (11, 13, 6, 8), strict=True)
    ]
    high = forecast.states[..., 1].ravel()
    assert_allclose(result["x_variance"], 1 + 3 * high + 25 * high * (1 - high))
    assert_allclose(result["x_upper"], forecast.quantile(0.95).ravel())


@pytest.mark.parametrize(
    "frequency", ["D", "B", "W-FRI", "MS", "ME", "BME", "QS", "YE", "h", "15min"]
)
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_forecast_dates_match_pandas(frequency, zone):
    """The forecast of daily and hourly steps spans a change to summer time."""
    dates = pd.date_range(end="2024-03-31 06:00", periods=60, freq=frequency, tz=zone, name="date")
    result = MODEL.forecast(pd.Series(0.0, dates[:50]), 10).to_frame()
    assert list(result["date"]) == list(dates[50:])


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (
            pd.period_range("2023Q2", periods=3, freq="Q"),
            [pd.Period("2024Q1"), pd.Period("2024Q2")],
        ),
        (pd.Index([1990, 1995, 2000]), [2005, 2010]),
        (pd.Index(["2023-10", "2023-11", "2023-12"]), ["2024-01", "2024-02"]),
        (pd.Index([202310, 202311, 202312]), [202401, 202402]),
        (pd.Index([20240227, 20240228, 20240229]), [20240301, 20240302]),
        (pd.Index([20240229, 20240230, 20240231]), [20240232, 20240233]),
        (pd.to_timedelta([0, 2, 4], "s"), list(pd.to_timedelta([6, 8], "s"))),
    ],
)
def test_forecast_of_other_labels(index, expected):
    series = pd.Series(0.0, index.rename("t"))
    assert list(MODEL.forecast(series, 2).to_frame()["t"]) == expected


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ("2024-03-30 02:30", ["2024-03-31T03:30:00+02:00", "2024-04-01T02:30:00+02:00"]),
        ("2024-03-30 09:00", ["2024-03-31T09:00:00+02:00", "2024-04-01T09:00:00+02:00"]),
        ("2024-10-26 02:30", ["2024-10-27T02:30:00+02:00", "2024-10-28T02:30:00+01:00"]),
    ],
)
def test_forecast_of_skipped_and_repeated_local_times(library, end, expected):
    times = pd.date_range(end=end, periods=9, tz="Europe/Paris")
    frame = library.DataFrame({"t": times.to_pydatetime().tolist(), "x": [0.0] * 9})
    forecast = MODEL.forecast(mk.Sequences.from_frame(frame, "x", order="t"), 2)
    assert [each.isoformat() for each in forecast.to_frame()["t"]] == expected


def test_forecast_in_continuous_time_uses_interval():
    rates = [[-1, 1], [1, -1]]
    model = mk.ContinuousHMM([1, 0], rates, ARGUMENTS[2], columns="x", sequence="id", time="day")
    times = model.forecast(pl.DataFrame(COLUMNS), 2, interval=7).times
    assert times.astype("M8[D]").tolist() == [
        [date(2024, 1, d) for d in row] for row in [(16, 23), (11, 18)]
    ]


@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - {"custom", "vector autoregressive"}))
def test_forecast_variance_matches_simulation(name):
    emission = EXAMPLES[name].emission
    model = mk.HMM([0.3, 0.7], [[0.3, 0.7]] * 2, emission)
    values = model.sample(40_000, seed=0).observations
    variances = np.reshape(model.forecast(values[:9], 30).variance[-1], -1)
    for index, column in enumerate(values.reshape(len(values), -1).T):
        if emission.vocabularies[index] or emission.circular_mask[index]:
            assert np.isnan(variances[index])
        elif np.min(getattr(emission, "degrees", 9)) > 4:
            assert variances[index] == pytest.approx(column.astype(float).var(), rel=0.08)
        else:  # The sample variance of heavy tails does not converge quickly.
            assert variances[index] > column.var() / 2


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_every_parameter_entry_has_distinct_labels(name):
    model = mk.HMM(*ARGUMENTS[:2], mk.Tied(EXAMPLES[name].emission, [1, 0]), states=["a", "b"])
    result = model.summary().to_frame()
    assert len(result) == 8 + sum(each.size for each in model.emission.parameters.values())
    assert not result.duplicated(["parameter", "state", "to_state", "column", "term"]).any()
    assert set(result.state) == {"a", "b"}


def test_intervals_and_choice_have_names():
    emission = mk.Product([mk.Gamma([1, 6], [1, 2]), mk.VonMises([2, 0], [1, 3])])
    values = mk.HMM(*ARGUMENTS[:2], emission).sample(300, seed=0).observations
    frame = pl.DataFrame(values, ["step_km", "angle"])
    recipe = mk.Product.recipe([mk.Gamma, mk.VonMises])
    choice = mk.choose_states(frame, states=[1, 2], emission=recipe, restarts=2)
    assert choice.to_frame().select("states", "bic", "chosen").rows() == [
        (n, choice.scores[n], n == 2) for n in (1, 2)
    ]
    intervals = choice.best.intervals()
    (row,) = intervals.to_frame().filter(parameter="shapes", state=1).to_dicts()
    assert (row["column"], row["lower"]) == ("step_km", intervals["0.shapes"].lower[1])
    assert "step_km: shapes[1]" in str(intervals)
    occupancy = choice.best.to_frame().filter(parameter="occupancy")["estimate"]
    assert_allclose(occupancy, choice.best.occupancy / 300)
