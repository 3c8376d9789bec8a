"""`markovia chain`."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.cli import main


def test_words_letters_and_jumps(run_command):
    Path("text.txt").write_text("the cat the dog\nthe cat\n")
    assert json.loads(run_command("chain text.txt --format words --json"))["model"]["transitions"][
        2
    ] == [
        2 / 3,
        1 / 3,
        0,
    ]
    assert "Mean time to absorption" in run_command("chain text.txt --format letters")
    Path("jumps.csv").write_text("t,state\n0,up\n4,down\n4.5,up\n")
    assert json.loads(run_command("chain jumps.csv -c state --time t --json"))["model"][
        "rates"
    ] == [
        [-2, 2],
        [0.25, -0.25],
    ]


def test_dates_give_rates_per_day(run_command):
    Path("log.csv").write_text("on,state\n2024-01-01,up\n2024-01-05,down\n2024-01-07,up\n")
    run_command("chain log.csv --column state --time on -o jumps.json")
    assert_allclose(mk.load("jumps.json").rates, [[-0.5, 0.5], [0.25, -0.25]])


RATINGS = "firm,day,rating,end\n1,0,A,50\n1,2,B,50\n1,3,A,50\n2,0,B,40\n2,4,A,40\n"
VISITS = "id,t,state\n" + "".join(
    f"{index},0,{pair[0]}\n{index},2,{pair[1]}\n"
    for index, pair in enumerate(["11"] * 7 + ["12"] * 3 + ["21"] + ["22"] * 4)
)


@pytest.mark.parametrize(("until", "exposure"), [("50", 95), ("end", 85), ("last", 2)])
def test_histories_that_end_at_a_jump_require_until(run_command, until, exposure):
    Path("ratings.csv").write_text(RATINGS)
    line = "chain ratings.csv -c rating --sequence firm --time day"
    assert "2 sequence(s) end on entering state 'A'" in (error := run_command(line, 1))
    assert "--until" in error
    document = json.loads(run_command(f"{line} --until {until} --intervals --json"))
    assert_allclose(document["model"]["rates"][0][1], 1 / exposure)
    assert document["intervals"]["rates"]["lower"][0][1] < 1 / exposure


def test_repeated_states_require_visits_or_jumps(run_command):
    Path("visits.csv").write_text(VISITS)
    line = "chain visits.csv -c state --sequence id --time t"
    assert "line 3 of visits.csv, in sequence 0, repeats a state" in run_command(line, 1)
    document = json.loads(
        run_command(f"{line} --visits --horizon 2 --prevalence p.svg -o c.json --json")
    )
    assert_allclose(document["probabilities"], [[0.7, 0.3], [0.2, 0.8]], atol=1e-6)
    assert_allclose(np.sum(document["expected_times"], axis=1), 2)
    assert "expected" in Path("p.svg").read_text()
    assert "0.7000  0.3000" in run_command("show c.json --horizon 2")
    document = json.loads(run_command(f"{line} --jumps --until last --json"))
    assert_allclose(document["model"]["rates"][0][1], 3 / 20)


def test_cells_with_bars_are_sets_of_states(run_command):
    """A visit that may be in either state adds nothing."""
    Path("visits.csv").write_text(VISITS + "0,1,1|2\n9,5,2 | 1\n")
    document = json.loads(
        run_command("chain visits.csv -c state --sequence id --time t --visits --horizon 2 --json")
    )
    assert document["model"]["states"] == [1, 2]
    assert_allclose(document["probabilities"], [[0.7, 0.3], [0.2, 0.8]], atol=1e-5)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (VISITS, "--visits", "--visits requires --time"),
        (VISITS, "--time t --until 3 --exact 2", "--until applies to jumps, but --exact to visits"),
        (VISITS, "--time t --exact 7", "the states are 1, 2"),
        (
            VISITS,
            "--time t --exact 2",
            "line 23 of v.csv, in sequence 10, changes from 2 to 1, but --topology and --exact",
        ),
        (VISITS, "--time t --jumps --until soon", "--until must be a number"),
        (VISITS + "3,2,2\n", "--time t --visits", "line 32 of v.csv, in sequence 3, is 2"),
        ("id,t,state\n1,01/02/2020,a\n1,03/04/2020,b\n", "--time t", "two readings"),
        ("id,t,state\n1,20200131,a\n1,20200201,b\n", "--time t", "two readings"),
    ],
)
def test_invalid_times_and_options_are_named(run_command, text, options, message):
    Path("v.csv").write_text(text)
    assert message in run_command(f"chain v.csv -c state --sequence id {options}", 1)


@pytest.mark.parametrize(
    ("times", "is_reported"),
    [
        (np.arange(20) ** 2, True),
        (np.busday_offset("2024-01-01", np.arange(20)), False),
        (np.arange("2020-01", "2021-09", dtype="datetime64[M]").astype("datetime64[D]"), False),
    ],
)
def test_irregular_order_is_reported(times, is_reported, capsys):
    Path("s.csv").write_text(
        "t,state\n" + "".join(f"{t},{'ab'[i % 3 > 0]}\n" for i, t in enumerate(times))
    )
    assert main(["chain", "s.csv", "-c", "state", "--order", "t"]) == 0
    assert ("each row counts as one step. --time" in capsys.readouterr().err) == is_reported


def test_funnel_from_clicks_to_forecast_and_report(run_command):
    rows = ["1,2,buy", "1,1,home", "2,1,home", "3,1,home", "3,2,home", "4,1,home"]
    Path("clicks.csv").write_text("\n".join(["user,click,page", *rows]))
    assert "--end exit" in run_command("chain clicks.csv -c page --sequence user --order click")
    line = "chain clicks.csv -c page --sequence user --order click --absorbing buy --end exit"
    result = json.loads(run_command(f"{line} --horizon 2 --json -o funnel.json"))
    assert result["absorption"]["outcomes"] == ["buy", "exit"]
    assert_allclose(result["absorption"]["probabilities"][0], [0.25, 0.75])
    assert_allclose(result["probabilities"][1], [0.24, 0.04, 0.72])
    stdout = run_command(f"{line} --horizon 2 --intervals")
    for expected in "Probability of absorption", "after 2 step(s)", "transitions[home, buy]":
        assert expected in stdout
    assert "whole number" in run_command("show funnel.json --horizon 1.5", 1)
    assert run_command("forecast funnel.json clicks.csv --steps 1").splitlines()[:3] == [
        "sequence,ahead,click,p_buy,p_home,p_exit,page_expected",
        "1,1,3,1.0,0.0,0.0,buy",
        "2,1,2,0.2,0.2,0.6,exit",
    ]
    run_command("report funnel.json")
    assert "Outcomes" in Path("report.html").read_text()
