"""Step lengths and turning angles."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import markovia as mk

NAN = np.nan


@pytest.mark.parametrize("library", [pd, pl])
def test_interleaved_tracks_with_gap_and_stop(library):
    rows = [(0, 0), (3, 4), (3, 4), (3, 6), (2, 6), (NAN, 6), (0, 0), (0, 1)]
    x, y = np.repeat(rows, 2, axis=0)[::-1].T
    frame = library.DataFrame({"x": x, "y": y, "id": [0, 1] * 8, "t": np.arange(16)[::-1]})
    result = mk.measure_tracks(frame, ["x", "y"], sequence="id", order="t", degrees=False)
    assert type(result) is type(frame)
    assert_allclose(result["step_length"].to_numpy()[::-2], [5, 0, 2, 1, NAN, NAN, 1, NAN])
    assert_allclose(result["turning_angle"].to_numpy()[::-2], [NAN] * 3 + [np.pi / 2] + [NAN] * 4)


def test_elk_matches_published_columns(get_dataset_path):
    elk = pd.read_csv(get_dataset_path("series/elk.csv"))
    result = mk.measure_tracks(elk, ["Northing", "Easting"], sequence="ID")
    assert_allclose(result.step_length / 1000, elk.step_km, atol=1e-9)
    assert_allclose(result.turning_angle, elk.angle, atol=1e-8)


def test_degrees_follow_the_ellipsoid():
    """A degree of the equator, across the antimeridian; then the meridian's first degree."""
    frame = pd.DataFrame({"Latitude": [0, 0, 1], "Longitude": [179.5, -179.5, -179.5]})
    result = mk.measure_tracks(frame, ["Latitude", "Longitude"])
    assert_allclose(result.step_length, [111.319491, 110.574389, NAN], atol=2e-6)
    assert_allclose(result.turning_angle, [NAN, np.pi / 2, NAN])


def test_straight_line_on_the_globe_has_no_turn():
    """The compass bearing reverses over the pole."""
    frame = pd.DataFrame({"lon": [10, 10, -170, -170], "lat": [88, 89.5, 89, 88]})
    assert_allclose(mk.measure_tracks(frame, ["lon", "lat"]).turning_angle[1:3], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1, 2], "y": [3, 4]}, "may be longitude and latitude, or projected"),
        ({"lon": [1, 2], "lat": [3, 95]}, "latitude at step 1 is 95"),
        ({"x": [1e3, np.inf], "y": [3, 4]}, "column 'x' is infinite at step 1"),
        ({"x": ["a", "b"], "y": [3, 4]}, "must be numbers"),
        ({"x": [1, 2]}, "two columns"),
    ],
)
def test_invalid_coordinates(columns, message):
    with pytest.raises(ValueError, match=message):
        mk.measure_tracks(pd.DataFrame(columns), list(columns))
