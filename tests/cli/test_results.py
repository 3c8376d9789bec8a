"""The columns of each table of results."""

import json
import math
from pathlib import Path

import pytest

import markovia as mk


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("score levels.json data.csv", "sequence,steps,log_likelihood"),
        ("decode levels.json data.csv", "day,level,state,p_0,p_1"),
        ("decode levels.json data.csv --segments", "sequence,state,start,end,confidence"),
        (
            "decode levels.json data.csv --segments --order day",
            "sequence,state,start,end,from,to,confidence",
        ),
        (
            "forecast levels.json data.csv",
            "sequence,ahead,p_0,p_1,level_expected,level_lower,level_upper,level_variance",
        ),
        ("filter levels.json data.csv", "step,state,p_0,p_1,surprise"),
        ("sample levels.json", "level,state"),
        ("sample levels.json --sequences 2", "sequence,level,state"),
        ("sample chain.json", "state"),
        ("sample jumps.json --sequences 2", "sequence,time,state"),
    ],
)
def test_header(run_command, line, expected):
    mk.MarkovChain([[0.5, 0.5], [0.1, 0.9]]).save("chain.json")
    mk.ContinuousChain([[-1, 1], [2, -2]]).save("jumps.json")
    assert run_command(line).splitlines()[0] == expected


@pytest.mark.parametrize("data_path", ["data.csv", "."], ids=["file", "directory"])
def test_score_rejects_continuous_chain(run_command, data_path):
    mk.ContinuousChain([[-1, 1], [2, -2]]).save("jumps.json")
    line = f"score jumps.json {data_path} -c level --sequence day -o scores"
    assert "ContinuousChain, which cannot be scored" in run_command(line, 1)


def test_decode_groups(run_command):
    (row,) = json.loads(
        run_command("decode levels.json data.csv --segments --group all=0,1 --json")
    )
    assert (row["state"], row["confidence"]) == ("all", pytest.approx(1))
    assert run_command("decode levels.json data.csv --group a=1").startswith(
        "day,level,state,p_0,p_a"
    )
    assert "--group is '2'" in run_command("decode levels.json data.csv --group a=2", 1)


def test_coordinates_give_steps_and_angles(run_command):
    Path("track.csv").write_text("T;X;Y;depth\n4;0;4,5;7\n1;0;0;5\n2;3;0;6\n3;3;4,5;8\n")
    emission = mk.Product([mk.Gamma([1], [2]), mk.VonMises([0], [1])])
    mk.HMM([1], [[1]], emission, columns=["step_length", "turning_angle"]).save("track.json")
    line = "track.json track.csv --order t --coordinates x y"
    assert "--degrees or --projected" in run_command(f"decode {line}", 1)
    rows = json.loads(run_command(f"decode {line} --projected --json"))
    assert [row["step_length"] for row in rows] == [None, 3, 4.5, 3]
    assert rows[2]["turning_angle"] == pytest.approx(math.pi / 2)
    run_command(f"report {line} --projected --overlay depth")
    assert "<figcaption>Tracks" in Path("report.html").read_text()
