"""A model and a table that the command's tests share."""

import io
import sys

import pandas as pd

import markovia as mk

PROGRAM = [sys.executable, "-m", "markovia"]
LEVEL_MODEL = mk.HMM(
    [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], mk.Gaussian([0, 1200], [9, 9e4]), columns="level"
)
LEVELS = [1.5, None, -2.25, 1234.5]
CLEAN_CSV = "day,level\n2024-01-30,1.5\n2024-01-31,\n2024-02-01,-2.25\n2024-02-02,1234.5\n"


def parse_csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)
