"""A second series and tracks, colored by state; and residual autocorrelation."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose
from statsmodels.tsa.stattools import acf

import markovia as mk
from markovia import plots

DATES = pd.date_range("2024-01-01", periods=6, name="date")
COLORS = plots.get_state_colors(2)


def test_prices_keep_their_own_dates(build_model, ax):
    """There is no return on the first date, and no state for the last."""
    model = build_model(mk.Gaussian([0, 9], [1, 1]))
    prices = pd.Series([1.0, 2, 3, 4, 5, 6], DATES, name="price")
    plots.regimes(model, pd.Series([0.0, 0, 9, 9], DATES[1:5]), prices[::-1], ax=ax)
    lines = ax.collections[0]
    assert [each[:, 1].tolist() for each in lines.get_segments()] == [[1, 2, 3], [3, 4, 5], [5, 6]]
    assert_allclose(lines.get_colors()[:2], COLORS)
    assert lines.get_segments()[1][0, 0] == date2num(DATES[2])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("date", "price")
    with pytest.raises(ValueError, match="no date in that range"):
        plots.regimes(model, pd.Series([0.0, 9], DATES[:2]), prices[3:], ax=ax)
    with pytest.raises(ValueError, match="y has 6 steps, but the data has 2"):
        plots.regimes(model, [0.0, 9], prices, ax=ax)


def test_tracks_are_not_joined_and_cross_the_antimeridian(build_model, ax):
    model = build_model(mk.Gaussian([0, 9], [1, 1]), columns="v", sequence="id")
    frame = pd.DataFrame({"id": list("ababa"), "v": [0, 9, 9, 9, 9], "lat": [60, 61, 60, 61, 60]})
    frame["lon"] = [179.0, 177, -179, 178, -178]
    plots.tracks(model, frame, ["lat", "lon"], ax=ax)
    lines = ax.collections[0]
    assert [(each[:, 0] % 360).tolist() for each in lines.get_segments()] == [
        [179, 181],
        [181, 182],
        [177, 178],
    ]
    assert_allclose(lines.get_colors(), COLORS[[0, 1, 1]])
    assert np.ptp(ax.dataLim.intervalx) == 5
    assert ax.get_aspect() == pytest.approx(2, rel=0.02)


def test_autocorrelation_matches_statsmodels(ax):
    model, x = mk.HMM([1], [[1]], mk.Gaussian([0], [1])), np.sin(np.arange(300) / 3)
    plots.autocorrelation(model, x, lags=5, ax=ax)
    for bars, values in zip(ax.containers, [x, np.abs(x)], strict=False):
        assert_allclose([bar.get_height() for bar in bars], acf(values, True, 5)[1:], atol=1e-9)


def test_autocorrelation_stays_within_sequences(ax):
    data = mk.Sequences([1.0, 1, -1, -1] * 5, [2] * 10)
    plots.autocorrelation(mk.HMM([1], [[1]], mk.Gaussian([0], [1])), data, ax=ax)
    assert [bar.get_height() for bar in ax.containers[0]] == [pytest.approx(1)]
