"""The library's errors name the command's options."""

import re
from pathlib import Path

import pytest

import markovia as mk
from tests.cli.helpers import LEVEL_MODEL

FIT = "fit steps.csv -c x -n 2 -e gaussian"


@pytest.mark.parametrize(
    ("line", "option"),
    [
        (f"{FIT} -n 0", "--states"),
        (f"{FIT} --seed -1", "--seed"),
        (f"{FIT} --restarts 0", "--restarts"),
        (f"{FIT} --iterations -1", "--iterations"),
        (f"{FIT} --smoothing -1", "--smoothing"),
        (f"{FIT} --sticky -1", "--sticky"),
        (f"{FIT} --min-stay -1", "--min-stay"),
        (f"{FIT} --min-variance -1", "--min-variance"),
        (f"{FIT} --topology ring", "--topology"),
        (f"{FIT} --topology 111,111,111", "--topology"),
        (f"{FIT} --topology banded --reach 0", "--reach"),
        (f"{FIT} --stationary --end", "--stationary"),
        (f"{FIT} --stationary --topology left-to-right", "--stationary"),
        (f"{FIT} -n 1..2 --checkpoint c.json", "--checkpoint"),
        (f"{FIT} -c double --covariance full", "--min-variance"),
        ("fit steps.csv -c constant -e gaussian", "--min-variance"),
        ("fit steps.csv -c x -e binomial", "--trials"),
        ("fit steps.csv -c x -e mixture --components 0", "--components"),
        ("fit steps.csv -c x -e autoregressive --lags 999", "--lags"),
        ("chain steps.csv -c x --lags 60..70", "--lags"),
        ("chain steps.csv -c x --smoothing -1", "--smoothing"),
        ("forecast levels.json data.csv --steps 0", "--steps"),
        ("forecast levels.json data.csv --level 95", "--level"),
        ("sample levels.json --length 0", "--length"),
        ("sample jumps.json --length -1", "--length"),
    ],
)
def test_error_names_option(run_command, line, option):
    Path("steps.csv").write_text(
        "x,double,constant\n" + "".join(f"{i % 7},{i % 7 * 2},1\n" for i in range(20))
    )
    mk.ContinuousChain([[-1, 1], [2, -2]]).save("jumps.json")
    message = run_command(line, 1)
    assert option in message
    assert not re.search(r"\w[(=_]", message)


def test_library_names_parameter_after_command(run_command):
    run_command("forecast levels.json data.csv --steps 0", 1)
    with pytest.raises(ValueError, match=r"^steps must"):
        LEVEL_MODEL.forecast([1.0], 0)
