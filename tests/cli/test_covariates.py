"""Every command with covariates, compared with the library."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.cli import main
from markovia.formats import source
from tests.cli.helpers import parse_csv

TRANSITIONS, REGRESSION = "depth + factor(site)", "lag(y, 1) + habitat + log(flow)"
FORMULAS = f"--transition-formula '{TRANSITIONS}' --formula '{REGRESSION}'"
SEARCH = "-n 2 --restarts 2"
PROBABILITIES = ["p_0", "p_1"]


def create_frame():
    rng, size = np.random.default_rng(0), 240
    depth, states = rng.normal(size=size).round(2), np.zeros(size, int)
    for step in range(1, size):
        states[step] = states[step - 1] ^ (rng.logistic() < depth[step] - 1.5)
    habitat, flow = rng.choice(["forest", "marsh"], size), rng.uniform(500, 5000, size).round(2)
    return pd.DataFrame(
        {
            "id": np.repeat(["a", "b"], size // 2),
            "year": np.tile(np.arange(1900, 1900 + size // 2), 2),
            "y": (rng.normal(6 * states + (habitat == "marsh") + np.log(flow))).round(3),
            "count": rng.poisson(np.exp(1 + 2 * states + depth / 2)),
            "depth": depth,
            "flow": flow,
            "habitat": habitat,
            "site": rng.choice(["01", "02", "10"], size),
            "known": np.where(rng.random(size) < 0.1, np.array(["low", "high"])[states], None),
        }
    )


FRAME = create_frame()
PAST, FUTURE = FRAME.query("year < 2017"), FRAME.query("year >= 2017").drop(columns="y")


@functools.cache
def fit_model(transition_formula=TRANSITIONS, formula=REGRESSION):
    data = mk.Sequences.from_frame(FRAME, "y", sequence="id", order="year")
    emission = mk.Regression.recipe(formula) if formula else mk.Gaussian
    options = {"transition_formula": transition_formula, "restarts": 2}
    return mk.fit(data, states=2, emission=emission, **options).model


@pytest.fixture(autouse=True)
def input_files(working_directory):
    for name, frame in ("data", FRAME), ("past", PAST), ("future", FUTURE):
        frame.to_csv(f"{name}.csv", index=False)
    fit_model().save("model.json")


@pytest.fixture
def run_fit(run_command):
    """Fit, and return the JSON result with the saved model."""

    def run_fit(options, path="data.csv"):
        result = json.loads(run_command(f"fit {path} {options} --json -o fitted.json"))
        return result | {"model": mk.load("fitted.json")}

    return run_fit


def replace_cell(name, row, value, path="data.csv", frame=FRAME):
    frame = frame.astype({name: object}).reset_index(drop=True)
    frame.loc[row, name] = value
    frame.to_csv(path, index=False)


WRITERS = {
    "plain.csv": lambda path: FRAME.to_csv(path, index=False),
    "comma.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=","),
    "thousands.csv": lambda path: FRAME.assign(flow=FRAME.flow.map("{:,.2f}".format)).to_csv(path),
    "names.csv": lambda path: FRAME.rename(columns=lambda name: f" {name.upper()}").to_csv(path),
    "shuffled.csv": lambda path: FRAME.sample(frac=1, random_state=0).to_csv(path),
    "sheet.xlsx": lambda path: FRAME.to_excel(path, startrow=2, index=False),
    "typed.parquet": FRAME.to_parquet,
}


@pytest.mark.parametrize("path", WRITERS)
def test_each_spelling_of_a_table_gives_the_library_result(run_command, run_fit, path):
    WRITERS[path](path)
    expected = fit_model().log_likelihood(FRAME).sum()
    result = run_fit(f"-c y --sequence id --order year -e gaussian {SEARCH} {FORMULAS}", path)
    assert_allclose(result["log_likelihood"], expected, atol=0.01)
    scores = json.loads(run_command(f"score model.json {path} --json"))
    assert_allclose(sum(row["log_likelihood"] for row in scores), expected)


def test_newest_first_rows_are_sorted_with_their_covariates(run_fit):
    FRAME[::-1].to_csv("reversed.csv", index=False)
    options = "--sequence id -e gaussian -n 2 --formula 'y ~ year + lag(depth, 1)'"
    expected = run_fit(options)["log_likelihood"]
    assert_allclose(run_fit(options, "reversed.csv")["log_likelihood"], expected, atol=0.01)


def test_coefficients_and_intervals_are_named(run_command, run_fit):
    options = f"-c y --sequence id -e gaussian {SEARCH} {FORMULAS} --intervals"
    result = run_fit(options)
    model, coefficients = result["model"], result["coefficients"]
    expected = model.transition_coefficients["factor(site)[02]"]
    assert_allclose(coefficients["transition_coefficients"]["factor(site)[02]"], expected)
    expected = model.emission.named_coefficients["habitat[marsh]"]
    assert_allclose(coefficients["coefficients"]["habitat[marsh]"], expected)
    assert result["intervals"]["coefficients"]["names"] == list(model.emission.design.names)
    assert "transition_coefficients[0, 1, depth]" in run_command(f"fit data.csv {options}")
    assert "at the mean covariates" in run_command("show fitted.json")


def test_states_and_family_are_selected_given_the_covariates(run_fit):
    options = "-c count --formula depth --transition-formula depth -n 1..3 --restarts 2"
    model = run_fit(options)["model"]
    assert (model.n_states, model.emission.family) == (2, mk.Poisson)


def test_family_selection_scores_the_residuals(run_fit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    pd.DataFrame({"x": x, "y": 20 * x + rng.standard_t(1.5, 300)}).to_csv("t.csv", index=False)
    assert run_fit("--formula x -n 1", "t.csv")["model"].emission.family is mk.StudentT


@pytest.mark.parametrize(
    ("columns", "formula"),
    [(["y", "depth"], "depth"), (["y", "depth"], "lag(depth, 1)"), (["y"], "lag(y, 1)")],
)
def test_default_observations_exclude_covariates(run_fit, columns, formula):
    FRAME[columns].to_csv("few.csv")
    result = run_fit(f"-e gaussian {SEARCH} --transition-formula '{formula}'", "few.csv")
    assert result["model"].columns == ("y",)


@pytest.mark.parametrize(
    "formulas",
    ["--formula habitat --formula depth", "--formula 'COUNT ~ depth' --formula 'y ~ habitat'"],
)
def test_each_column_has_its_formula_and_shared_names(run_fit, formulas):
    options = f"-c y -c count -e gaussian -e poisson {formulas} --shared variances --shared depth"
    parts = run_fit(f"{options} {SEARCH}")["model"].emission.parts
    assert [(part.design.formula, part.family, part.shared) for part in parts] == [
        ("habitat", mk.Gaussian, ("variances",)),
        ("depth", mk.Poisson, ("depth",)),
    ]


@pytest.mark.parametrize("formulas", ["--formula 1 --formula depth", "--formula 'count ~ depth'"])
def test_column_without_terms_keeps_its_plain_family(run_fit, formulas):
    options = f"-c flow -c count -e weibull -e zero-inflated-poisson {formulas} {SEARCH}"
    flow, count = run_fit(options)["model"].emission.parts
    assert (type(flow), type(count.emission)) == (mk.Weibull, mk.Regression)


def test_gaussian_columns_with_different_gaps(run_fit):
    replace_cell("flow", 5, None)
    result = run_fit(f"-c y -c flow -e gaussian --formula depth {SEARCH}")
    assert result["n_observations"] == len(FRAME)


def test_labels_and_start_formula(run_fit):
    FRAME.assign(id=np.arange(len(FRAME)) // 8).to_csv("data.csv", index=False)
    options = "-c y -e gaussian --sequence id --labels known --start-formula depth --restarts 2"
    model = run_fit(options)["model"]
    assert (model.states, list(model.start_coefficients)) == (
        ("high", "low"),
        ["intercept", "depth"],
    )


def test_checkpoint_resumes_only_with_the_same_covariates(run_command, run_fit):
    options = f"-c y -e gaussian {SEARCH} --transition-formula depth --checkpoint progress.json"
    assert run_fit(options)["log_likelihood"] == pytest.approx(run_fit(options)["log_likelihood"])
    FRAME.assign(depth=FRAME.depth.to_numpy()[::-1]).to_csv("data.csv", index=False)
    assert "progress.json" in run_command(f"fit data.csv {options}", 1)


def test_parquet_directory(run_command, run_fit):
    pytest.importorskip("distributed")
    FRAME.to_parquet("parts", partition_cols=["id"])
    result = run_fit(f"-c y --sequence id --order year {SEARCH} {FORMULAS}", "parts")
    assert_allclose(result["log_likelihood"], fit_model().log_likelihood(FRAME).sum(), atol=0.01)
    run_command("decode model.json parts -o decoded")
    decoded = pd.read_parquet("decoded").sort_values(["id", "year"])
    assert_allclose(decoded[PROBABILITIES], fit_model().smooth(FRAME), atol=1e-9)
    error = run_command("fit parts -c y --sequence id --start-formula dept", 1)
    assert "in --start-formula, term 'dept'" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--transition-formula 'depth +'", "in --transition-formula, formula .* position 8"),
        ("--start-formula 'log(dept)'", r"in --start-formula, term 'log\(dept\)': .* no column"),
        ("--formula 'log(depth)'", r"in --formula, term 'log\(depth\)': .* line 3 of data.csv"),
        ("--formula 'log(habitat)'", r"in --formula, term 'log\(habitat\)': line 2 of data.csv"),
        ("--transition-formula Y", r"'Y' is an observation"),
        ("--formula 'lag(y, 1) + Y'", "'Y' and 'y' name the same column"),
        ("--formula 'count ~ depth'", "response 'count', but --column does not"),
        ("--formula 'y ~ depth' --formula 'y ~ flow'", "response 'y' twice"),
        ("--formula 'y ~ depth' --formula flow", "each --formula must name its column"),
        ("--formula depth --formula flow", "--formula occurs 2 times"),
        ("--formula depth -e weibull", "does not apply to --emission weibull"),
        ("--formula depth -e gaussian --shared sizes", "--shared has 'sizes'"),
        ("--shared variances", "--shared requires --formula"),
        ("--formula depth --format words", "term 'depth': it requires a table"),
    ],
)
def test_invalid_formula_options(run_command, options, message):
    assert re.search(message, run_command(f"fit data.csv -c y -n 2 {options}", 1))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("depth", "1.5x", "has '1.5x', which is not a number"),
        ("depth", "n/a", "'depth' is missing"),
        ("habitat", "Marsh", "--near-names"),
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        f"fit data.csv -c y -e gaussian {FORMULAS}",
        "decode model.json data.csv",
        "filter model.json data.csv",
    ],
)
def test_invalid_cell_names_its_term_and_line(run_command, command, name, value, message):
    replace_cell(name, 30, value)
    error = run_command(command, 1)
    assert [
        part for part in (f"term '{name}'", "line 32 of data.csv", message) if part not in error
    ] == []


@pytest.mark.parametrize("template", ["${}", "{}%", "{} km", "01/02/{}"])
def test_quantities_and_dates_are_not_levels(run_command, template):
    cells = [template.format(10 + row % 20) for row in range(len(FRAME))]
    FRAME.assign(x=cells).to_csv("data.csv", index=False)
    error = run_command("fit data.csv -c y --formula x", 1)
    assert re.search(r"term 'x': line 2 of data.csv.*factor\(x\)", error)


def test_null_token_among_numeric_levels(run_command, run_fit):
    FRAME.assign(x=np.resize(["1", "2", "none"], len(FRAME))).to_csv("data.csv", index=False)
    options = "-c y -e gaussian -n 1 --formula 'factor(x)'"
    assert "missing at line 4" in run_command(f"fit data.csv {options}", 1)
    assert "factor(x)[none]" in run_fit(f"{options} --na symbol")["coefficients"]["coefficients"]


def test_invalid_design_stops_the_family_selection(run_command):
    error = run_command("fit data.csv -c y --formula 'log(depth)'", 1)
    assert ("in --formula" in error, "Emission for" in error) == (True, False)


def test_near_names_apply_to_levels(run_command):
    expected = run_command("score model.json data.csv")
    FRAME.assign(habitat=" " + FRAME.habitat.str.upper()).to_csv("data.csv", index=False)
    assert run_command("score model.json data.csv --near-names same") == expected


def test_later_file_is_read_with_the_fitted_types(run_command):
    frame = FRAME.query("site == '10' and habitat == 'marsh'")
    frame.rename(columns={"y": "level"}).to_csv("later.csv", index=False)
    decoded = pd.DataFrame(json.loads(run_command("decode model.json later.csv -c level --json")))
    assert_allclose(decoded[PROBABILITIES], fit_model().smooth(frame))
    assert set(decoded.site.astype(str)) == {"10"}


@pytest.mark.parametrize(
    ("term", "cells", "name"),
    [
        ("x", ["FALSE", "TRUE"], "x"),
        ("x", ["none", "some"], "x[some]"),
        ("factor(x)", ["9", "10"], "factor(x)[10]"),
        ("factor(x)", ["0,50", "1,5"], "factor(x)[1.5]"),
        ("factor(x)", ["1.1", "1.10"], "factor(x)[1.10]"),
        ("factor(x)", ["1", "2+"], "factor(x)[2+]"),
        ("x", ["a", "b\x1b[2J"], "x[b\x1b[2J]"),
    ],
)
def test_column_types(run_command, run_fit, term, cells, name):
    FRAME.assign(x=np.resize(cells, len(FRAME))).to_csv("data.csv", index=False, sep="\t")
    result = run_fit(f"-c y -e gaussian -n 1 --formula '{term}'")
    assert list(result["coefficients"]["coefficients"]) == ["intercept", name]
    scores = parse_csv(run_command("score fitted.json data.csv"), sep="\t")
    assert_allclose(scores.log_likelihood, result["log_likelihood"])
    assert "\x1b" not in run_command("show fitted.json")


@pytest.mark.parametrize("read_size", [40, 10_000])
def test_filter_reads_covariates_from_each_line(run_command, monkeypatch, read_size):
    monkeypatch.setattr(source, "_INCREMENTAL_READ_SIZE", read_size)
    tables = []
    for frame in FRAME[:7], FRAME[7:20]:
        frame.to_csv("feed.csv", index=False)
        tables.append(parse_csv(run_command("filter model.json feed.csv --state state.json")))
    assert_allclose(pd.concat(tables)[PROBABILITIES], fit_model().filter(FRAME[:20]), atol=1e-12)


def test_filter_answers_the_lines_before_an_unseen_level(capsys):
    replace_cell("site", 5, "03")
    assert main(["filter", "model.json", "data.csv"]) == 1
    stdout, error = capsys.readouterr()
    assert len(parse_csv(stdout)) == 5
    assert re.search("line 7 of data.csv.*unseen level", error)


@pytest.mark.parametrize("frame", [FUTURE, FUTURE[::-1], FUTURE[:3].drop(columns=["id", "year"])])
def test_forecast_reads_future_covariates(run_command, frame):
    frame.to_csv("future.csv", index=False, sep=";", decimal=",")
    table = parse_csv(run_command("forecast model.json past.csv --covariates future.csv"))
    expected = fit_model().forecast(PAST, covariates=frame)
    assert_allclose(table[PROBABILITIES], expected.states.reshape(-1, 2))
    assert_allclose(table.y_expected, expected.expected.ravel())


def test_forecast_needs_only_unknown_covariates(run_command):
    model = fit_model("lag(depth, 1)", None)
    model.save("model.json")
    table = parse_csv(run_command("forecast model.json past.csv --steps 1"))
    assert_allclose(table.y_expected, model.forecast(PAST, 1).expected.ravel())
    assert "requires --covariates" in run_command("forecast model.json past.csv --steps 2", 1)


def test_forecast_of_a_categorical_regression_has_probabilities(run_command, run_fit):
    model = run_fit("--formula 'habitat ~ depth' -n 1")["model"]
    table = parse_csv(run_command("forecast fitted.json past.csv --covariates future.csv"))
    intercept, slope = model.emission.coefficients[0, 1]
    assert_allclose(table.habitat_p_marsh, 1 / (1 + np.exp(-intercept - slope * FUTURE.depth)))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("forecast model.json past.csv", "requires --covariates, a table with .*'depth'"),
        (
            "forecast model.json past.csv --covariates future.csv --steps 4",
            "--steps is 4, but --cov",
        ),
        ("forecast model.json past.csv --covariates data.csv", "line 2 of data.csv is not after"),
        ("forecast model.json past.csv --covariates gap.csv", "missing at line 6 of gap.csv"),
        ("forecast model.json past.csv --covariates gap.csv -o gap.csv", "is an input"),
        ("forecast levels.json past.csv -c y --covariates future.csv", "reads no covariate"),
        ("sample model.json", "requires --covariates"),
        ("sample model.json --covariates gap.csv", "missing at line 6 of gap.csv"),
        ("sample model.json --covariates future.csv --length 4", "3 rows for sequence 'a'"),
        ("sample model.json --covariates future.csv --sequences 2", "defines 2 sequences"),
        ("sample levels.json --sequence 2", "require --covariates"),
        ("explain model.json 1 2", "requires --covariates"),
        ("explain model.json 1 2 --covariates future.csv", "one sequence of 2 rows"),
    ],
)
def test_invalid_covariates_file(run_command, command, message):
    replace_cell("depth", 4, None, "gap.csv", FUTURE)
    assert re.search(message, run_command(command, 1))


def test_sample_has_its_covariates(run_command):
    FRAME.sort_values("year", kind="stable").to_csv("data.csv", index=False)
    run_command("sample model.json --covariates data.csv --seed 0 -o sample.csv")
    table = pd.read_csv("sample.csv", dtype={"site": str})
    inputs = ["id", "year", "depth", "site", "habitat", "flow"]
    assert list(table) == [*inputs, "y", "state"]
    pd.testing.assert_frame_equal(table[inputs], FRAME[inputs])
    assert_allclose(table.y, fit_model().sample(covariates=FRAME, seed=0)[1].values)


def test_sample_repeats_one_sequence_and_escapes_text(run_command, run_fit):
    FRAME.assign(habitat="=" + FRAME.habitat).to_csv("data.csv", index=False)
    run_fit("-c y -e gaussian -n 1 --formula habitat")
    table = parse_csv(
        run_command("sample fitted.json --covariates data.csv --length 4 --sequences 2")
    )
    assert table.sequence.tolist() == [0] * 4 + [1] * 4
    assert table.habitat.tolist() == ("'=" + FRAME.habitat[:4]).tolist() * 2


def test_lagged_observations_need_no_covariates_file(run_command):
    model = fit_model(None, "lag(y, 1)")
    model.save("model.json")
    table = parse_csv(run_command("sample model.json --length 5 --seed 0"))
    assert_allclose(table.y, model.sample(5, seed=0)[1])
    Path("feed.csv").write_text("7\n8\n13\n")
    table = parse_csv(run_command("filter model.json feed.csv"))
    assert_allclose(table[PROBABILITIES], model.filter([7, 8, 13]))
    assert len(parse_csv(run_command("forecast model.json past.csv --steps 2"))) == 4


def test_explain_uses_the_transitions_of_each_step(run_command):
    frame = FRAME[:4]
    frame[::-1].drop(columns="y").to_csv("rows.csv", index=False)
    values = " ".join(map(str, frame.y))
    result = json.loads(run_command(f"explain model.json {values} --covariates rows.csv --json"))
    assert_allclose(result["log_forward"], fit_model().forward(frame))
    assert "Best path" in run_command(f"explain model.json {values} --covariates rows.csv")


def test_report_scores_with_covariates(run_command):
    pytest.importorskip("matplotlib")
    run_command("report model.json data.csv")
    assert f"{fit_model().log_likelihood(FRAME).sum():,.4f}" in Path("report.html").read_text()


PUBLISHED_FITS = {
    "elk": (
        "-c step_km -c angle -e gamma -e von-mises --sequence ID --transition-formula dist_water",
        -1884.746642,
    ),
    "speed": ("-c rt -e gaussian --transition-formula 'lag(Pacc, 1)'", -44.199479),
    "fedfunds": (
        "--formula 'fedfunds ~ lag(fedfunds, 1) + ogap + inf' -e gaussian --shared variances "
        "--stationary",
        -229.25614,
    ),
    "seatbelts": ("-c DriversKilled -e poisson --formula 'law + periodic(month, 12)'", -819.091883),
}


@pytest.mark.parametrize("name", PUBLISHED_FITS)
def test_published_log_likelihood(run_fit, get_dataset_path, name):
    options, expected = PUBLISHED_FITS[name]
    header, *rows = get_dataset_path(f"series/{name}.csv").read_text().splitlines(keepends=True)
    first_row = 3 if name == "fedfunds" else 0  # Row 3 supplies the lag of the first with `inf`.
    Path("data.csv").write_text("".join([header, *rows[first_row:]]))
    result = run_fit(f"{options} -n 2 --smoothing 0")
    assert_allclose(result["log_likelihood"], expected, atol=1e-4)
