"""Input that would exhaust memory raises `ValueError`, in a process with 2 GiB of address space."""

import gzip
import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

EXPRESSIONS = [
    "mk.load('sparse.json')",
    "mk.load('sparse.json.gz')",
    "mk.load('spaces.json.gz')",
    "mk.choose_order(symbols, orders=huge)",
    "mk.choose_states(symbols, states=huge[1:], emission=mk.Poisson)",
    "mk.fit(symbols, states=huge, emission=mk.Poisson)",
    "mk.fit_chain(symbols, states=huge)",
    "mk.fit_labelled(symbols, symbols, states=huge, emission=mk.Poisson)",
    "mk.MarkovChain([[1]], states=huge)",
    "mk.MarkovChain([[1]]).sample(huge[1:])",
    "mk.Categorical.recipe(symbols=huge)",
    "mk.Autoregressive.recipe(order=huge[1:])",
    "mk.fit(wide, states=2, emission=mk.Gaussian.recipe(covariance='full'))",
    "mk.fit(wide, states=2, emission=mk.StudentT.recipe(covariance='tied'))",
    "mk.fit(wide, states=2, emission=mk.Autoregressive)",
    "mk.fit(wide.reshape(-1, 200), states=9,"
    " emission=mk.GaussianMixture.recipe(covariance='full', components=1000))",
    "mk.fit(np.arange(10**5), states=2048, emission=mk.Categorical)",
    "mk.ContinuousChain([[-1, 1], [2, -2]]).sample(1e15)",
]
SCRIPT = f"""
import json, resource
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
import numpy as np, markovia as mk
huge, symbols, wide = range(10**9), [0, 1, 1] * 9, np.random.default_rng(0).random((3, 20_000))
for expression in {EXPRESSIONS!r}:
    try:
        eval(expression)
    except ValueError as error:
        assert "limit" in str(error), (expression, error)
    else:
        raise AssertionError(expression)
assert len(mk.ContinuousChain([[-1, 1], [0, 0]]).sample(1e15).times) <= 2  # It is absorbed.
"""


def test_limits(tmp_path):
    matrix = {"kind": "sparse", "size": 2**28, "sources": [0], "targets": [0], "values": [1]}
    document = {"format": "markovia", "version": 1, "kind": "MarkovChain", "transitions": matrix}
    content, spaces = json.dumps(document).encode(), gzip.compress(b" " * 2**24)
    (tmp_path / "sparse.json").write_bytes(content)
    (tmp_path / "sparse.json.gz").write_bytes(gzip.compress(content) + spaces)
    (tmp_path / "spaces.json.gz").write_bytes(spaces * 512)
    # Each thread reserves address space.
    environment = os.environ | {"MARKOVIA_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, check=True)
