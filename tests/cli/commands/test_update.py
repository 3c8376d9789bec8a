"""`markovia update`."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import markovia as mk
from markovia.cli.streaming import BlockFeeder
from tests.cli.helpers import LEVEL_MODEL, LEVELS, PROGRAM


def test_file_matches_the_library(run_command):
    document = json.loads(
        run_command("update levels.json data.csv --half-life 50 -o new.json --json")
    )
    learner = mk.OnlineEM(LEVEL_MODEL, half_life=50)
    assert mk.load("new.json") == learner.update(LEVELS)
    assert (document["steps"], document["log_likelihood"]) == (4, learner.log_likelihood)


def test_sequences_are_read_whole(run_command):
    Path("many.csv").write_text("id,level\na,1\nb,900\na,2\nb,3\n")
    run_command("update levels.json many.csv --sequence id -o new.json")
    expected = mk.OnlineEM(LEVEL_MODEL).update_sequences(mk.Sequences([1, 2, 900, 3], [2, 2]))
    assert mk.load("new.json") == expected


def test_pipe_is_learned_as_it_arrives_and_resumed(run_command):
    command = [*PROGRAM, "update", "levels.json", "--state", "state.json"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as process:
        print("level\n1.5\n-2", file=process.stdin, flush=True)
        while process.poll() is None and not Path("state.json").exists():
            time.sleep(0.05)
        assert process.poll() is None
    run_command("update levels.json data.csv --state state.json")
    assert mk.load("state.json").steps == 6


def test_lines_before_invalid_line_are_saved(run_command):
    Path("feed.csv").write_text("level\n1\n2\n3\nabc\n6\n")
    assert "line 5" in run_command("update levels.json feed.csv --state state.json", 1)
    assert mk.load("state.json").steps == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("levels.json data.csv --half-life 9", "--half-life is 9, but --state state.json has none"),
        ("other.json data.csv", "other states, columns or emission"),
        ("levels.json data.csv -o state.json", "must be different files"),
    ],
)
def test_mismatched_state_is_refused_and_kept(run_command, arguments, message):
    LEVEL_MODEL.changed(emission=mk.Poisson(np.ones(2))).save("other.json")
    run_command("update levels.json data.csv --state state.json")
    before = Path("state.json").read_bytes()
    assert message in run_command(f"update {arguments} --state state.json", 1)
    assert Path("state.json").read_bytes() == before


@pytest.mark.parametrize("batch_length", [1000, 333, 2500])
def test_result_does_not_depend_on_when_lines_arrive(batch_length):
    x = LEVEL_MODEL.sample(2500, seed=0).observations
    feeder, expected = BlockFeeder(mk.OnlineEM(LEVEL_MODEL)), mk.OnlineEM(LEVEL_MODEL)
    for start in range(0, len(x), batch_length):
        feeder.add_batch(mk.Sequences.of([x[start : start + batch_length]]))
    for block in np.split(x, [1000, 2000]):
        expected.update(block)
    assert feeder.learner.model == expected.model


def test_impossible_symbol_is_located(run_command):
    mk.HMM([1], [[1]], mk.Categorical([[0.5, 0.5, 0]], symbols="abc")).save("model.json")
    Path("feed.csv").write_text("a\nb\n" * 700 + "c\na\n")
    assert "line 1401 of feed.csv is impossible" in run_command("update model.json feed.csv", 1)
