"""Errors for data that does not suit a formula, and for damaged designs."""

import copy
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import markovia as mk
from markovia import Design
from markovia.core.serialization import format_document


def read_frame(frame):
    return mk.Sequences.from_frame(frame, "y", sequence="id")


def replace_cell(series, value):
    """Row 7 is step 2 of sequence 1."""
    return series.astype(object).mask(series.index == 7, value)


LOCATION = "sequence 1, step 2 (row 7)"


@pytest.mark.parametrize(
    ("formula", "create_column", "message"),
    [
        ("log(v)", None, "term 'log(v)': there is no column 'v'; the columns are 'id', 'y'"),
        ("w", lambda d: replace_cell(d.x, None), f"term 'w': column 'w' is missing at {LOCATION}"),
        ("w", lambda d: replace_cell(d.f, None), f"column 'w' is missing at {LOCATION}"),
        ("w", lambda d: replace_cell(d.x, np.inf), f"is inf at {LOCATION}, but it must be finite"),
        ("log(w)", lambda d: replace_cell(d.z, 0), f"is 0 at {LOCATION}, but log requires"),
        (
            "lag(w)",
            lambda d: replace_cell(d.x, None),
            f"'lag(w, 1)' at sequence 1, step 3 (row 10): column 'w' is missing at {LOCATION}",
        ),
        ("lag(x, 100)", None, "'lag(x, 100)' has no value at sequence 0, step 0"),
        ("w", lambda d: replace_cell(d.x, "n/a"), f"is 'n/a' at {LOCATION}, among numbers"),
        (
            "w",
            lambda d: replace_cell(d.hour.astype(str), "?"),
            f"is '?' at {LOCATION}, among numbers",
        ),
        ("w", lambda d: replace_cell(d.id, "?"), f"is '?' at {LOCATION}, among numbers"),
        ("factor(w)", lambda d: replace_cell(d.id * 1.0, np.inf), LOCATION),
        ("x + w", lambda d: d.z * 1e-310, "term 'w' is outside the range of float64"),
        ("w", lambda d: d.x.astype(str), "holds numbers as text"),
        ("log(w)", lambda d: replace_cell(d.z, "-"), f"but column 'w' is '-' at {LOCATION}"),
        ("w", lambda d: pd.date_range("2020", periods=300), "holds dates or times"),
        ("w", lambda d: pd.date_range("2020", periods=300, tz="UTC"), "holds dates or times"),
        ("w", lambda d: pd.date_range("2020", periods=300).date, "holds dates or times"),
        ("w", lambda d: pd.period_range("2020", periods=300, freq="D"), "holds dates or times"),
        ("w", lambda d: pd.date_range("2020", periods=300).astype(str), "holds dates as text"),
        ("w", lambda d: [{}] * 300, "must hold numbers, booleans or text, not dict"),
        ("x + w", lambda d: 0.1, "term 'w' is constant"),
        ("w", lambda d: (d.z + 0.1) - d.z + 5, "term 'w' is constant"),
        ("w", lambda d: "a", "term 'w': it is constant: its only level is 'a'"),
        ("periodic(hour, 2)", None, "its column 'periodic(hour, 2)[sin]' is constant"),
        ("x + f + z + w", lambda d: d.x - 2 * d.z, "term 'w' is collinear with 'x', 'z' in"),
        ("w + x", lambda d: d.x + 1e11, "term 'x' is collinear with 'w'"),
        ("x + w", lambda d: (d.x * 1.8 + 3).astype("float32"), "term 'w' is collinear with 'x'"),
        ("x + poly(x, 2)", None, "its column 'poly(x, 2)[1]' is collinear with 'x'"),
        ("poly(id, 3)", None, "requires 4 distinct values, but has 3"),
        ("f * w", lambda d: d.g.mask(d.f == "b", "u"), "its column 'f[b]:w[v]' is constant"),
        ("factor(x):factor(z)", None, "but the limit is 1,000"),
        ("factor(x) + z", None, "301 columns, but only 300 rows"),
        ("w", lambda d: np.sign(d.y) * 1.7e308, "rescale"),
    ],
)
def test_fit_error_names_term_and_row(frame, formula, create_column, message):
    if create_column:
        frame["w"] = create_column(frame)
    with pytest.raises(ValueError, match=re.escape(message)):
        Design.fit(formula, read_frame(frame))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("f", "new", f"'new' at {LOCATION}, which is an unseen level; the fitted levels are 'a',"),
        ("id2", 7, f"term 'factor(id2)': column 'id2' is 7 at {LOCATION}, which is an unseen"),
        ("x", None, f"term 'poly(x, 2)': column 'x' is missing at {LOCATION}"),
        ("x", 1e200, f"term 'poly(x, 2)' overflows at {LOCATION}"),
        ("z", "oops", f"term 'z': it requires numbers, but column 'z' is 'oops' at {LOCATION}"),
    ],
)
def test_build_error_names_term_and_row(frame, name, value, message):
    frame["id2"] = frame["id"]
    design = Design.fit("f + poly(x, 2) + z + factor(id2)", read_frame(frame))
    frame[name] = replace_cell(frame[name], value)
    with pytest.raises(ValueError, match=re.escape(message)):
        design.build_matrix(read_frame(frame), np.ones(300, bool))


def test_factor_accepts_numbers_as_text(frame):
    frame["w"] = (frame.index % 60).astype(str)
    assert len(Design.fit("factor(w)", read_frame(frame)).names) == 60


def test_polars_dates_are_rejected(frame):
    frame = pl.from_pandas(frame).with_columns(w=pl.col("hour").cast(pl.Date))
    with pytest.raises(ValueError, match="term 'w': column 'w' holds dates"):
        Design.fit("w", read_frame(frame))


def test_covariates_must_exist_and_match_in_width(frame):
    data = mk.Sequences(frame["y"], [300], frame[["x", "z"]].to_numpy())
    with pytest.raises(ValueError, match="covariate 'x' has 2 columns, but must have 1"):
        Design.fit("poly(x, 2)", data)
    with pytest.raises(ValueError, match="covariate 'x' has 1 columns, but must have 2"):
        Design.fit("x", data).build_matrix(data.with_covariates(frame))
    with pytest.raises(ValueError, match="the data has no covariates"):
        Design.fit("x", data.with_covariates(None))
    with pytest.raises(ValueError, match="data must be Sequences, not DataFrame"):
        Design.fit("x", frame)


def list_entries(node):
    """Each (container, key) of a JSON document, with one row of a matrix."""
    for key in node if isinstance(node, dict) else range(len(node)):
        if key != "decorrelation":
            yield node, key
        if isinstance(node[key], list):
            yield from list_entries(node[key][:2] if key == "decorrelation" else node[key])


def test_damaged_design_raises_only_value_error(frame, tmp_path):
    data, path = read_frame(frame), tmp_path / "design.json"
    design = Design.fit("g * x + poly(z, 2) + spline(lag(x), 2) + periodic(hour, 24)", data)
    document = json.loads(format_document(design))
    values = [None, True, 0, -1, 1e308, -1e308, 5e-324, 10**400, "", "x", "factor", [], [[]], [1]]
    loaded_count = 0
    for container, key in list(list_entries(document)):
        original = container[key]
        for value in [*values, {}, [original, original]]:
            container[key] = copy.deepcopy(value)
            path.write_text(json.dumps(document))
            try:
                damaged = mk.load(path)
                matrix = damaged.build_matrix(data)
            except ValueError:
                continue
            loaded_count += 1
            assert (np.isfinite(matrix).all(axis=1) | np.isnan(matrix).all(axis=1)).all()
            assert damaged == Design(**damaged.arguments)
        container[key] = original
    assert 0 < loaded_count < 300


@pytest.mark.parametrize("words", [["?"], ["1O"], ["?", "NA", "n/a"]])
@pytest.mark.parametrize("dtype", [str, int])
@pytest.mark.parametrize("level_count", [2, 3, 10])
def test_word_among_few_numbers_requires_explicit_factor(frame, level_count, dtype, words):
    frame["w"] = pd.Series(np.arange(300) % level_count).astype(dtype).astype(object)
    frame.loc[[7, 10, 13][: len(words)], "w"] = words  # Consecutive steps of one sequence.
    with pytest.raises(ValueError, match=re.escape(f"{words[0]!r} at {LOCATION}, among numbers")):
        Design.fit("w", read_frame(frame))
    assert len(Design.fit("factor(w)", read_frame(frame)).names) == level_count + len(words)


def test_number_among_words_is_a_level(frame):
    frame["w"] = np.resize(["low", "high", "0"], 300)
    assert list(Design.fit("w", read_frame(frame)).names) == ["intercept", "w[high]", "w[low]"]
