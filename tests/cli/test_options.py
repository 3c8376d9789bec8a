"""The syntax of options, and their conversion."""

import pytest

from markovia.cli.application import app
from markovia.cli.options import ReadOptions


def parse_fit_options(*options):
    return app.parse_args(["fit", "data.csv", *options])[1].arguments


@pytest.mark.parametrize(
    ("options", "name", "expected"),
    [
        ("-n3", "states", 3),
        ("--states=2..4", "states", range(2, 5)),
        ("-n 2 -n 3", "states", 3),
        ("--smoothing -1e-3", "smoothing", -0.001),
        ("-o ./a//none", "output", "./a//none"),
        ("-c [1] -c a,b --column=-x", "read_options", ReadOptions(columns=("[1]", "a,b", "-x"))),
        ("--order none --sheet 1", "read_options", ReadOptions(order="none", sheet="1")),
        ("--separator tab --decimal ,", "read_options", ReadOptions(separator="\t", decimal=",")),
        ("--separator -", "read_options", ReadOptions(separator="-")),
    ],
)
def test_conversion(options, name, expected):
    assert parse_fit_options(*options.split())[name] == expected
