"""The manual's examples run, and its link targets exist."""

import doctest
import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import markovia as mk
from markovia.core.priors import Prior
from tests.test_runtime import PUBLIC_PACKAGE_SUFFIXES, list_public_functions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PUBLIC_FILES = {
    "covariates": ["elk.csv", "fedfunds.csv"],
    "durations": ["speed.csv", "gnp.csv"],
    "tracks": ["elk.csv"],
    "visits": ["cav.csv"],
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page_examples_and_links(page, tmp_path, monkeypatch, request):
    if page.stem == "gpu":
        request.getfixturevalue("cuda")
    if page.stem == "hmmlearn":
        pytest.importorskip("hmmlearn", reason="needs the test-peers extra")
    for name in PUBLIC_FILES.get(page.stem, ()):
        shutil.copy(request.getfixturevalue("get_dataset_path")(f"series/{name}"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    text = page.read_text("utf-8")
    for script in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        # The README's lines set up an environment first, and the tests are running already.
        lines = [line.rpartition(".venv/bin/")[2] for line in script.splitlines()]
        commands = "\n".join(line for line in lines if not line.startswith("pytest"))
        subprocess.run(["bash", "-euo", "pipefail", "-c", commands], check=True)
    flags = doctest.NORMALIZE_WHITESPACE
    assert not doctest.testfile(str(page), False, optionflags=flags, encoding="utf-8").failed
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()


def test_reference_lists_every_exported_name():
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    assert set(mk.__all__) <= set(re.findall(r"^::: markovia\.(\w+)$", text, re.MULTILINE))


@pytest.mark.parametrize("suffix", PUBLIC_PACKAGE_SUFFIXES)
def test_public_docstrings_name_every_parameter(suffix):
    package, omissions = importlib.import_module(f"markovia{suffix}"), {}
    for exported in (getattr(package, name) for name in package.__all__):
        for function in list_public_functions(exported):
            name = function.__name__
            bases = set(getattr(exported, "__mro__", ())[1:])
            if name not in ("__init__", "recipe") and bases & {mk.Emission, Prior}:
                continue  # The reference describes these once, under `Emission`, or omits them.
            documented = exported if name == "__init__" else getattr(exported, name, function)
            words = set(re.findall(r"\w+", inspect.getdoc(documented) or ""))
            names = {each for each in inspect.signature(function).parameters if each[0] != "_"}
            missing = names - {"self", "cls"} - words
            if missing or not words:
                omissions[function.__qualname__] = missing
    assert not omissions, str(omissions)
