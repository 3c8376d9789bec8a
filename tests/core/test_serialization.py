"""Model files: the samples in tests/saved, the class registry and migrations."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import markovia as mk
from markovia.core import serialization
from markovia.core.serialization import (
    CLASS_REGISTRY,
    FORMAT_VERSION,
    Serializable,
    format_document,
)
from tests.covariates import create_covariates, enumerate_paths
from tests.families import Exponential

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "saved"
SAMPLE_PATHS = sorted(SAMPLE_DIRECTORY.glob("v*/*.json"))
BUILTIN_KINDS = {kind for kind, entry in CLASS_REGISTRY.items() if isinstance(entry, str)}


@pytest.fixture
def round_trip(tmp_path):
    """A function that saves and loads an object. The registry is restored after the test."""

    def save_and_load(instance):
        instance.save(tmp_path / "model.json")
        return mk.load(tmp_path / "model.json")

    original_entries = CLASS_REGISTRY.copy()
    yield save_and_load
    CLASS_REGISTRY.clear()
    CLASS_REGISTRY.update(original_entries)


def define_subclass(name, base=Exponential, module="notebook"):
    return type(name, (base,), {"__module__": module})


def test_current_version_has_sample_of_every_kind():
    paths = SAMPLE_DIRECTORY.glob(f"v{FORMAT_VERSION}/*.json")
    text = "".join(path.read_text("utf-8") for path in paths)
    assert set(re.findall(r'"kind": "([\w.]+)"', text)) == BUILTIN_KINDS | {"sparse", "mapping"}


@pytest.mark.parametrize("path", SAMPLE_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_sample_round_trips(path):
    assert json.loads(format_document(mk.load(path))) == json.loads(path.read_bytes())


def test_samples_give_recorded_results():
    model = mk.load(SAMPLE_DIRECTORY / "v1" / "weather.json")
    assert model.viterbi([3, 1, 3]).states.tolist() == ["hot", "cold", "hot"]
    stream = mk.load(SAMPLE_DIRECTORY / "v1" / "covariates.json")
    stream.update(0.5, {"depth": 10.0, "wind": 1.0})
    covariates = {
        name: np.append(each, last)
        for (name, each), last in zip(create_covariates(3).items(), (10, 1), strict=True)
    }
    joint = enumerate_paths(np.array([0.3, -1.2, 2.2, 0.5]), covariates)[1]
    assert stream.log_likelihood == pytest.approx(np.log(joint.sum()))
    stream = mk.load(SAMPLE_DIRECTORY / "v1" / "durations.json")
    stream.update(2.0)
    expected = stream.model.log_likelihood([0.1, -0.4, 0.3, 2.0])
    assert stream.log_likelihood == pytest.approx(expected)
    learner = mk.load(SAMPLE_DIRECTORY / "v1" / "online.json")
    assert learner.update([[0.4, 1]]).transitions[0, 0] == pytest.approx(0.89523833)
    tagger = mk.load(SAMPLE_DIRECTORY / "v1" / "tagger.json")
    (actual,) = tagger.tag_with_confidence([["the", "Zebra", "quacked"]])
    expected = {"DET": 0.99798, "NOUN": 0.98797, "VERB": 0.99525}
    assert actual == [(tag, pytest.approx(p, abs=1e-5)) for tag, p in expected.items()]


def test_sparse_model_and_escaped_names_round_trip(round_trip):
    transitions = sparse.csr_array([[1 / 3, 2 / 3], [0, 5e-324]])
    model = mk.HMM([1, 0], transitions, mk.Poisson([0.1, 1e300]), end=[0, 1], states=['"é\n', 1.5])
    assert round_trip(model) == model


def test_every_exported_serializable_class_is_registered():
    exported = [getattr(mk, name) for name in mk.__all__]
    classes = [cls for cls in exported if isinstance(cls, type) and issubclass(cls, Serializable)]
    names = {kind.removeprefix("markovia.") for kind in BUILTIN_KINDS}
    assert {cls.__name__ for cls in classes} - names == {"Emission"}


def test_custom_family_may_have_name_of_qualified_kind(round_trip, tmp_path):
    custom, builtin = define_subclass("Weibull")(rates=[1, 2]), mk.Weibull([1, 2], [3, 4])
    assert round_trip(builtin) == builtin
    assert round_trip(custom) == custom
    assert json.loads((tmp_path / "model.json").read_text())["kind"] == "Weibull"


def test_loading_imports_only_required_modules():
    code = f"""
import sys, markovia
assert type(markovia.load({str(SAMPLE_DIRECTORY / "v1" / "stream.json")!r})).__name__ == "Stream"
assert not {{"markovia.tagging", "markovia.speech", "markovia.training"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_custom_family_may_have_name_of_internal_class(round_trip):
    bases = {
        base.__name__ for kind in BUILTIN_KINDS for base in serialization.resolve_kind(kind).__mro__
    }
    for name in bases - BUILTIN_KINDS | {"Model", "Linear", "Path", "Fit"}:
        model = mk.HMM([1], [[1]], define_subclass(name)(rates=[2]))
        assert round_trip(model) == model


@pytest.mark.parametrize("name", ["Custom", "Composite"])
def test_redefined_family_loads_as_latest_definition(name, round_trip):
    stale = define_subclass(name)(rates=[2])
    latest = define_subclass(name)(rates=[2])
    assert round_trip(stale) == round_trip(latest) == latest != stale


def test_hmm_subclass_round_trips(weather, round_trip):
    model = define_subclass("Forecaster", mk.HMM)(**weather.arguments)
    assert round_trip(model) == model != weather
    assert round_trip(define_subclass("HMM", mk.HMM)(**weather.arguments)) == weather


def test_name_collision_is_rejected_on_save(weather, round_trip):
    shadowed = define_subclass("Custom")(rates=[2])
    define_subclass("Custom", module="library")
    subclass_instance = define_subclass("Poisson", mk.Poisson)([2])
    for emission in shadowed, subclass_instance, define_subclass("HMM")(rates=[2]):
        with pytest.raises(ValueError, match="rename your class"):
            round_trip(emission)
    assert round_trip(weather) == weather
    assert round_trip(mk.Poisson([2])) == mk.Poisson([2])


def test_migrations_run_in_order_from_file_version(round_trip, tmp_path, monkeypatch):
    """The family's parameter is `a` in version 1, `b` in version 2 and `c` in version 3."""

    def create_migration(old_key, new_key):
        def rename_key(document):
            document["emission"][new_key] = document["emission"].pop(old_key)
            return document

        return rename_key

    for version, key in enumerate("abc", 1):
        family = define_subclass("Custom")
        family.domains = {key: mk.POSITIVE}
        model = mk.HMM([1], [[1]], family(**{key: [2]}))
        monkeypatch.setattr(serialization, "FORMAT_VERSION", version)
        model.save(tmp_path / f"{version}.json")
    migrations = {2: create_migration("b", "c"), 1: create_migration("a", "b")}
    monkeypatch.setattr(serialization, "MIGRATIONS", migrations)
    assert [mk.load(tmp_path / f"{version}.json") for version in (1, 2, 3)] == [model] * 3

    (tmp_path / "1.json").write_text((tmp_path / "1.json").read_text().replace('"a"', '"z"'))
    with pytest.raises(ValueError, match=r"1\.json is damaged"):
        mk.load(tmp_path / "1.json")
    monkeypatch.setattr(serialization, "FORMAT_VERSION", 2)
    with pytest.raises(ValueError, match="upgrade markovia"):
        mk.load(tmp_path / "3.json")


def test_every_earlier_version_has_migration():
    assert sorted(serialization.MIGRATIONS) == list(range(1, FORMAT_VERSION))


def test_failed_save_preserves_existing_file(weather, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("the disk is full")

    (tmp_path / "model.json").write_text("original")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="full"):
        weather.save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]
