"""`markovia fit`, and other commands on the models that it saves."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.cli.commands.fit import FAMILY_CLASS_NAMES
from tests.cli.helpers import parse_csv
from tests.families import EXAMPLES


def test_nile_change_point(run_command):
    stdout = run_command(
        "fit example:nile --column volume --order year --states 1..3 --smoothing 0 -o nile.json"
    )
    assert "Gaussian HMM with 2" in stdout
    assert "Estimator: maximum likelihood" in stdout
    segments = parse_csv(run_command("decode nile.json example:nile --segments"))
    assert segments[["from", "to"]].values.tolist() == [[1871, 1898], [1899, 1970]]
    assert_allclose(
        parse_csv(run_command("forecast nile.json example:nile --steps 2")).volume_expected,
        850.76,
        atol=0.01,
    )
    assert json.loads(run_command("show nile.json --json")) == json.loads(
        Path("nile.json").read_text()
    )


def test_earthquakes_and_lambda_genome(run_command, get_dataset_path):
    result = json.loads(
        run_command(
            f"fit {get_dataset_path('series/earthquakes.csv')} "
            "-c count --states 3 --smoothing 0 --json"
        )
    )
    assert result["log_likelihood"] == pytest.approx(-328.5275, abs=1e-4)
    genome = get_dataset_path("genomes/lambda_NC_001416.fa")
    result = json.loads(run_command(f"fit {genome} --states 2 -o lambda.json --json"))
    assert_allclose(
        parse_csv(run_command(f"score lambda.json {genome}")).log_likelihood,
        result["log_likelihood"],
    )
    assert run_command(f"decode lambda.json {genome}").splitlines()[-1].split("\t")[2] == "48502"


@pytest.mark.parametrize("name", FAMILY_CLASS_NAMES)
def test_fit_and_forecast_each_family(run_command, name):
    example = next(
        e for e in EXAMPLES.values() if type(e.emission).__name__ == FAMILY_CLASS_NAMES[name]
    )
    mk.HMM([1, 0], [[0.9, 0.1], [0.1, 0.9]], example.emission).save("truth.json")
    sample = parse_csv(
        run_command("sample truth.json --length 300 --seed 0 -o data.csv")
        or Path("data.csv").read_text()
    )
    options = " ".join(f"-c {column}" for column in sample.columns[:-1]) + " --trials 9" * (
        name == "binomial"
    )
    run_command(
        f"fit data.csv {options} -e {name} -n 2 --restarts 2 --topology 11,11 -o model.json"
    )
    assert type(mk.load("model.json").emission) is type(example.emission)
    assert len(parse_csv(run_command("forecast model.json data.csv --steps 3"))) == 3


@pytest.mark.parametrize("name", ["negative-binomial", "binomial --trials 9", "weibull"])
def test_fit_zero_inflated_family(run_command, name):
    Path("data.csv").write_text("a,b\n" + "0,3\n4,0\n0,0\n6,2\n5,7\n" * 4)
    run_command(f"fit data.csv -c a -c b -e zero-inflated-{name} -n 1 --restarts 1 -o model.json")
    parameters = mk.load("model.json").parameters
    zeros = [values for key, values in parameters.items() if key.endswith("zero_probabilities")]
    assert_allclose(np.ravel(zeros), [0.4, 0.4], atol=0.05)


def test_partial_labels(run_command):
    Path("data.csv").write_text("level,known\n" + "0.5,low\n-1.5,\n1,NA\n9.5,\n11,high\n10,\n" * 3)
    run_command("fit data.csv --labels known -o model.json")
    model = mk.load("model.json")
    assert (model.states, model.emission.means.round().tolist()) == (("high", "low"), [10, 0])


@pytest.mark.parametrize(("option", "value"), [("--lags", 2), ("--min-variance", 1)])
def test_option_of_another_family_is_rejected(run_command, option, value):
    error = run_command(f"fit example:nile -c volume -e poisson {option} {value}", 1)
    assert f"{option} does not apply to poisson" in error
