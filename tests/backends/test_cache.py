"""The kernel cache never costs a result, and Numba's settings are honoured."""

import os
import subprocess
import sys

import pytest

from markovia.backends.simd.cache import KernelCache

# The kernel that looks up scores calls another, so its entry depends on a second entry.
PROGRAM = """
import markovia as mk
from markovia.backends.simd.numba_pipeline import listen_for_compilation
calls = []
with listen_for_compilation(lambda: calls.append(None)):
    print(mk.Categorical([[0.25, 0.75]]).log_density([0, 1]).tobytes().hex(), bool(calls))
"""


def run_python(*arguments, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda data: bytes(len(data)),
        lambda data: data[:-1],
        lambda data: data[:-1] + b"?",
    ],
    ids=["empty", "zeroed", "truncated", "changed"],
)
def test_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damage):
    cache = KernelCache([tmp_path])
    cache.write_entry("key", b"machine code")
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read_entry("key") is None
    cache.write_entry("key", b"machine code")
    assert cache.read_entry("key") == b"machine code"


def test_entry_under_another_name_is_a_miss(tmp_path):
    cache = KernelCache([tmp_path])
    cache.write_entry("first", b"1")
    cache.write_entry("second", b"2")
    first, second = tmp_path.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert cache.read_entry("first") is cache.read_entry("second") is None


def test_unwritable_directory_is_read_and_skipped_for_writes(tmp_path, monkeypatch):
    """Root ignores permissions, so the operating system's refusal is simulated."""
    KernelCache([tmp_path / "image"]).write_entry("old", b"1")
    cache, replace = KernelCache([tmp_path / "image", tmp_path / "user"]), os.replace

    def refuse_image(source, target):
        if "image" in str(target):
            raise PermissionError(13, "Permission denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse_image)
    cache.write_entry("new", b"2")
    assert (cache.read_entry("old"), cache.read_entry("new")) == (b"1", b"2")
    assert cache.write_error is None
    assert [len(list(directory.iterdir())) for directory in cache.directories] == [1, 1]


def test_results_are_identical_for_any_state_of_the_cache(tmp_path):
    def run_program(prefix=""):
        process = run_python("-c", prefix + PROGRAM, NUMBA_CACHE_DIR=tmp_path)
        assert process.returncode == 0, process.stderr
        return process.stdout.split()

    # A file size limit fails writes as a full disk does.
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    expected, has_compiled = run_program(full_disk)
    assert (has_compiled, list(tmp_path.rglob("*.*"))) == ("True", [])
    assert run_program() == [expected, "True"]
    assert run_program(full_disk) == [expected, "False"]
    paths = [
        path for path in tmp_path.rglob("*.kernel") if b"look_up_scores" not in path.read_bytes()
    ]
    assert paths
    for path in paths:
        path.write_bytes(bytes(path.stat().st_size))
    assert run_program() == [expected, "True"]
    assert run_program() == [expected, "False"]


def test_disabled_jit_is_refused():
    process = run_python("-c", PROGRAM, NUMBA_DISABLE_JIT=1)
    assert "RuntimeError: NUMBA_DISABLE_JIT is set" in process.stderr


def test_disabled_avx_selects_no_avx_intrinsics():
    code = "from markovia.backends.simd.vectors import AVX2, AVX512; print(AVX2, AVX512)"
    assert run_python("-c", code, NUMBA_ENABLE_AVX=0).stdout.split() == ["False", "False"]


def test_compile_command_reports_an_unwritable_cache(tmp_path):
    (tmp_path / "file").touch()
    code = f"""
from markovia.cli import workloads
workloads.list_workloads = lambda _: [lambda: exec({PROGRAM!r}, {{}})]
import runpy; runpy.run_module("markovia", run_name="__main__")
"""
    process = run_python("-c", code, "compile", NUMBA_CACHE_DIR=tmp_path / "file")
    assert process.returncode != 0
    assert "set NUMBA_CACHE_DIR to a writable directory" in process.stderr
