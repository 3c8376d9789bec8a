"""Design matrices, against formulaic and SciPy."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline

import markovia as mk
from markovia import Design

ALL_TERMS = "f * x + poly(z, 3) + spline(lag(x, 2), 3) + periodic(hour, 24):g + log(z) + wet"


def read_frame(frame, sequence=None):
    return mk.Sequences.from_frame(frame, "y", sequence=sequence)


def compute_user_columns(design, data):
    return design.build_matrix(data) @ np.linalg.inv(design.whitening)


def fit_user_columns(formula, data):
    design = Design.fit(formula, data)
    return pd.DataFrame(compute_user_columns(design, data), columns=design.names)


def assert_same_column_space(actual, expected):
    coefficients, _, rank, _ = np.linalg.lstsq(actual, expected)
    assert rank == actual.shape[1] == np.linalg.matrix_rank(expected)
    assert_allclose(actual @ coefficients, expected, atol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        *["1", "x + z", "x * z", "x:z", "log(z) + wet", "poly(x, 4)", "f", "f * g", "f * x"],
        *["x:f", "f + x:f", "f + f:g", "(x + z) * f", "f * g * x", "poly(z, 2) * g"],
    ],
)
def test_columns_match_formulaic(frame, formula):
    expected = model_matrix(formula, frame)
    names = [name.replace("[T.", "[").replace("Intercept", "intercept") for name in expected]
    actual = fit_user_columns(formula, read_frame(frame))
    assert list(actual) == names
    assert_allclose(actual, np.asarray(expected, float), atol=1e-10)


def test_random_interactions_span_columns_of_formulaic(frame):
    frame["h"] = frame["h"].astype(str)
    rng, data = np.random.default_rng(0), read_frame(frame)
    terms = [":".join(t) for size in (1, 2, 3) for t in itertools.combinations("fghxz", size)]
    for _ in range(25):
        formula = " + ".join(rng.choice(terms, rng.integers(1, 6), replace=False))
        expected = np.asarray(model_matrix(formula, frame), float)
        actual = fit_user_columns(formula, data)
        assert_same_column_space(actual.to_numpy(), expected)
        for name in actual.columns[1:]:  # Each column is the product that its name states.
            parts = [frame[p] if len(p) == 1 else frame[p[0]] == p[2:-1] for p in name.split(":")]
            assert_allclose(actual[name], np.prod(parts, axis=0), atol=1e-9)


def test_spline_is_natural_and_extrapolates_linearly(frame):
    knots = np.quantile(frame["z"], np.linspace(0, 1, 5))
    design = Design.fit("spline(z, 4)", read_frame(frame))
    expected = model_matrix(f"cr(z, knots={knots[1:-1].tolist()})", frame)
    assert_same_column_space(design.build_matrix(read_frame(frame)), np.asarray(expected))
    points = np.linspace(-30, 40, 200)
    inside = points.clip(knots[0], knots[-1])
    spline = CubicSpline(knots, np.eye(5)[:, 1:], bc_type="natural")
    actual = compute_user_columns(design, mk.Sequences(points, [200], {"z": points}))
    expected = spline(inside) + spline(inside, 1) * (points - inside)[:, None]
    assert_allclose(actual[:, 1:], expected, atol=1e-9)


def test_spline_accepts_tied_quantiles(frame):
    frame["z"] = frame["z"].where(frame["wet"], 0)
    assert len(Design.fit("spline(z, 4)", read_frame(frame)).names) == 5


def test_periodic_factor_and_matrix_columns(frame):
    covariates = {"m": frame[["x", "z"]].to_numpy(), "t": frame["hour"], "h": frame["h"]}
    data = mk.Sequences(frame["y"], [300], covariates | {"k": frame["id"] * 5.0})
    actual = fit_user_columns("m + periodic(t, 24) + h + factor(k)", data)
    angles = frame["hour"] * np.pi / 12
    expected = {"intercept": 1, "m[0]": frame["x"], "m[1]": frame["z"]}
    expected |= {"periodic(t, 24)[sin]": np.sin(angles), "periodic(t, 24)[cos]": np.cos(angles)}
    expected |= {"h[high]": frame["h"] == "high"}
    expected |= {"factor(k)[5]": frame["id"] == 1, "factor(k)[10]": frame["id"] == 2}
    assert list(actual) == list(expected)
    assert_allclose(actual, pd.DataFrame(expected).astype(float), atol=1e-12)


def test_polars_columns_match_pandas(frame):
    frame["wet"] = frame["wet"].astype("boolean").mask(frame.index == 5)
    other = pl.from_pandas(frame).cast({"f": pl.Categorical, "h": pl.String})
    other = other.cast({"h": pl.Enum(["low", "none", "high"])})
    required, formula = frame.index != 5, "f + g + h + wet + x"
    first, second = (Design.fit(formula, read_frame(each), required) for each in (frame, other))
    assert first == second


def test_matrix_is_whitened_on_required_rows(frame):
    data = read_frame(frame, "id")
    required = np.arange(300) % 7 > 0
    design = Design.fit(ALL_TERMS, data, required)
    matrix = design.build_matrix(data)
    fitted = matrix[required & ~design.find_lagged_gaps(data)]
    assert_allclose(fitted.T @ fitted / len(fitted), np.eye(len(design.names)), atol=1e-11)
    assert (fitted[:, 0] == 1).all()
    assert_array_equal(design.whitening, np.triu(design.whitening))
    assert matrix.flags.c_contiguous
    assert not matrix.flags.writeable
    assert design.variables == ("f", "x", "z", "wet", "hour", "g")
    assert design.terms[:4] == ("intercept", "f", "f", "x")


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-120, 0), (1e120, 0), (3.7, -1e6)])
@pytest.mark.parametrize(
    "formula", ["x * z * f", "f + x:f", "poly(x, 5)", "spline(x, 4) * g", "x + lag(x)"]
)
def test_matrix_is_invariant_to_unit_and_offset(frame, formula, scale, offset):
    frame[["x", "z"]] = (frame[["x", "z"]] * 1024).round() / 1024  # Exact after the offset.
    changed = frame.assign(x=frame["x"] * scale + offset, z=frame["z"] * scale + offset)
    first, second = (
        Design.fit(formula, d).build_matrix(d) for d in map(read_frame, [frame, changed])
    )
    assert_allclose(second, first, atol=1e-8)


def test_lags_stay_within_sequences_across_blocks():
    rng = np.random.default_rng(0)
    lengths = [1, 2, 16_380, 3, 30_000]
    groups = np.repeat(np.arange(5), lengths)
    z = pd.Series(rng.gamma(2, size=len(groups)))
    data = mk.Sequences(z, lengths, {"z": z, "f": np.where(z > 2, "b", "a")})
    design = Design.fit("lag(z, 3) + log(lag(z)) + lag(f, 2)", data)
    shifted = [z.groupby(groups).shift(lag) for lag in (3, 1, 2)]
    expected = np.column_stack([0 * z + 1, shifted[0], np.log(shifted[1]), shifted[2] > 2])
    expected[shifted[0].isna()] = np.nan
    assert_allclose(compute_user_columns(design, data), expected, atol=1e-10)
    assert_array_equal(design.find_lagged_gaps(data), shifted[0].isna())
    unlagged = design.build_matrix(data, ignore_lags=True) @ np.linalg.inv(design.whitening)
    assert_allclose(unlagged[:, 1:], np.column_stack([z, np.log(z), z > 2]), atol=1e-10)
    assert (design.lag_count, design.unlagged_variables) == (3, ())


def test_lagged_gaps_include_missing_observations_only(frame):
    design = Design.fit("lag(y) + lag(x) + z", read_frame(frame))
    frame.loc[[10, 30], "y"] = frame.loc[20, "x"] = frame.loc[31, "z"] = np.nan
    data = read_frame(frame)
    assert np.flatnonzero(design.find_lagged_gaps(data)).tolist() == [0, 11]
    assert np.flatnonzero(np.isnan(design.build_matrix(data)).all(1)).tolist() == [0, 11, 21, 31]


def test_invalid_values_outside_required_rows_are_ignored(frame):
    frame.loc[0, "f"], frame.loc[1, "z"], frame.loc[2, "x"] = "A", -1, np.inf
    data, required = read_frame(frame), np.arange(300) > 2
    design = Design.fit("f + log(z) + x", data, required)
    assert design == Design.fit("f + log(z) + x", read_frame(frame[3:]))
    assert_array_equal(np.isnan(design.build_matrix(data, required)).all(axis=1), ~required)


def test_matrix_is_cached_for_equal_designs_and_copies(frame):
    data = read_frame(frame)
    design = Design.fit("x + f", data)
    matrix = design.build_matrix(data)
    assert pickle.loads(pickle.dumps(design)).build_matrix(data.with_values(data.values)) is matrix
    other = data.with_covariates(frame.assign(x=frame["x"] + 1))
    assert not np.allclose(design.build_matrix(other), matrix)
    lagged = Design.fit("lag(x)", data)
    split = data._replace_fields(lengths=np.array([100, 200]))
    assert [lagged.find_lagged_gaps(each).sum() for each in (data, split)] == [1, 2]
    assert len(pickle.dumps(data)) == len(pickle.dumps(read_frame(frame)))
    intercept = Design.fit("1", data)
    for length in 2, 3:
        bare = mk.Sequences(np.zeros(length), [length])
        assert_array_equal(intercept.build_matrix(bare), np.ones((length, 1)))


def test_build_matrix_allocates_little_besides_result():
    values = np.random.default_rng(0).gamma(2, size=500_000)
    data = mk.Sequences(values, [len(values)], {"x": values, "f": np.where(values > 2, "a", "b")})
    design = Design.fit("poly(x, 2) + f * log(lag(x))", data)
    tracemalloc.start()
    matrix = design.build_matrix(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.15 * matrix.nbytes


def test_saved_design_gives_identical_matrix(frame, tmp_path):
    frame["wind speed"] = frame["y"] ** 2
    design = Design.fit(f"{ALL_TERMS} + factor(id) + `wind speed`", read_frame(frame))
    design.save(tmp_path / "design.json")
    loaded = mk.load(tmp_path / "design.json")
    assert loaded == design
    assert_array_equal(loaded.whitening, design.whitening)
    assert_array_equal(*(each.build_matrix(read_frame(frame)) for each in (loaded, design)))
