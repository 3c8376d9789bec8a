"""The elementary functions, the cache key, and the isolation of Numba's private API."""

import ast
import re
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markovia as mk
from markovia.backends.cpu.kernels.rows import exponentiate_tiles, normalize_tiles
from markovia.backends.simd.compiler import SOURCE_PATHS
from markovia.backends.simd.numba_pipeline import listen_for_compilation

PACKAGE_DIRECTORY = Path(mk.__file__).parent


def test_exp_and_log_accuracy():
    logs = np.concatenate([-np.logspace(-20, np.log10(230), 20_000), np.linspace(-3, 0, 20_000)])
    tiles = np.stack([logs.reshape(-1, 8), np.zeros((len(logs) // 8, 8))], axis=1)
    totals = np.empty((len(tiles), 1, 8))
    normalize_tiles(tiles, True, totals)
    expected = np.exp(logs.astype(np.longdouble))
    assert_allclose(tiles[:, 0].ravel(), expected / (1 + expected), rtol=1e-15)
    assert_allclose(totals.ravel(), np.log1p(expected), rtol=0, atol=5e-16)


@pytest.mark.parametrize("state_count", [1, 2, 3])
def test_exponentiation_with_ties_and_impossible_states(state_count):
    logs = np.random.default_rng(0).choice([-np.inf, -900, -2.5, 0, 7], (20, state_count, 8))
    tiles, shifts = logs.copy(), np.empty(160)
    exponentiate_tiles(tiles, shifts)
    expected_shifts = np.nan_to_num(logs.max(axis=1, keepdims=True), neginf=0.0)
    assert_array_equal(shifts, expected_shifts.ravel())
    assert_allclose(tiles, np.exp(logs - expected_shifts), rtol=1e-15)


def find_kernel_dependencies(path):
    """The files from which `path` imports a name for a kernel or for a module-level constant."""
    tree, names = ast.parse(path.read_text()), set()
    kernels = [
        node
        for node in ast.walk(tree)
        if {"compile_kernel", "compile_inline"}
        & set(map(ast.unparse, getattr(node, "decorator_list", [])))
    ]
    if not kernels:
        return
    constants = [node for node in tree.body if isinstance(node, ast.Assign)]
    for statement in constants + [statement for kernel in kernels for statement in kernel.body]:
        names |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    for node in tree.body:
        is_relative_import = isinstance(node, ast.ImportFrom) and node.level
        if is_relative_import and names & {alias.asname or alias.name for alias in node.names}:
            parts = (node.module or "__init__").split(".")
            yield path.parents[node.level - 1].joinpath(*parts).with_suffix(".py").resolve()


def test_cache_key_covers_kernel_dependencies():
    paths = PACKAGE_DIRECTORY.rglob("*.py")
    dependencies = {each for path in paths for each in find_kernel_dependencies(path)}
    assert {"tuning.py", "special.py", "rows.py"} <= {path.name for path in dependencies}
    assert dependencies <= {path.resolve() for path in SOURCE_PATHS}


def test_private_numba_api_is_isolated():
    """Other modules of the backends may import only `numba.types`."""
    pattern = re.compile(r"^ *(?!from numba import types$)(from|import) numba", re.MULTILINE)
    paths = (PACKAGE_DIRECTORY / "backends").rglob("*.py")
    names = [path.name for path in paths if pattern.search(path.read_text())]
    assert sorted(names) == ["numba_internals.py", "numba_pipeline.py"]


def test_listener_reports_only_compilation():
    add_one, calls = numba.njit(lambda x: x + 1), []
    with listen_for_compilation(lambda: calls.append(None)):
        add_one(1)
        call_count = len(calls)
        add_one(2)
    assert len(calls) == call_count > 0
