"""A mutated model file either raises `ValueError` with its path, or loads as a usable object."""

import copy
import json
import math
import random
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import pytest

import markovia as mk
from markovia.core.serialization import format_document

SAMPLE_PATHS = sorted((Path(__file__).parents[1] / "saved").glob("v*/*.json"))
EXCLUDED_KINDS = {"Tagger", "Recognizer", "markovia.Design"}  # They have tests of their own.
NESTED_OBJECT = {"kind": "Poisson", "rates": [1.0]}
REPLACEMENTS = [None, True, "text", 0, -1, 0.5, 2**27, 10**12, -(2**63), 10**400, math.nan]
REPLACEMENTS += [math.inf, [], [[]], [None], ["text"], {}, NESTED_OBJECT, [NESTED_OBJECT]]


def collect_documents():
    """Return the samples by name, and a model for each part of a `Product` sample."""
    documents = {}
    for path in SAMPLE_PATHS:
        name, document = f"{path.parent.name}/{path.stem}", json.loads(path.read_bytes())
        if document["kind"] not in EXCLUDED_KINDS:
            documents[name] = document
        for index, part in enumerate(document.get("emission", {}).get("parts", [])):
            documents[f"{name}/{index}-{part['kind']}"] = document | {"emission": part}
    return documents


DOCUMENTS = collect_documents()


def generate_mutations(value, rng):
    """Yield (description, mutated copy), for every field and one element of each uniform list."""
    for replacement in [*REPLACEMENTS, [value]]:
        yield f" = {replacement!r:.40}", replacement
    keys = []
    if isinstance(value, dict):
        keys = list(value)
        yield " with an extra key", value | {"extra": 1}
        for key in keys:
            yield f" without {key}", {other: value[other] for other in value if other != key}
    elif isinstance(value, list) and value:
        is_uniform = len(set(map(type, value))) == 1
        keys = [rng.randrange(len(value))] if is_uniform else range(len(value))
        yield " = its first element", value[0]
        yield " shortened", value[:-1]
        yield " halved", value[: len(value) // 2]
        yield " extended", [*value, value[-1]]
        yield " doubled", value * 2
        yield " filled with null", [None] * len(value)
        yield " filled with 0", [0] * len(value)
    for key in keys:
        for description, replacement in generate_mutations(value[key], rng):
            mutated = copy.copy(value)
            mutated[key] = replacement
            yield f"[{key!r}]{description}", mutated


def create_observations(model):
    emission = getattr(model, "emission", None)
    if isinstance(emission, mk.Multinomial | mk.Tied):  # `trials` is optional; `LogScores` is tied.
        return np.ones((6, emission.n_columns))
    if names := getattr(model, "covariate_names", ()):
        covariates = dict.fromkeys(names, np.linspace(1, 2, 6))
        return model.sample([6], covariates=covariates, seed=0).observations
    return model.sample(6, seed=0).observations


def assert_usable(instance):
    """Call the main methods of a loaded object, and check that the results are numbers."""
    repr(instance)
    if isinstance(instance, mk.Stream):
        observations = create_observations(instance.model)
        assert np.isfinite(instance.filtered).all()
        assert np.isfinite(instance.finish().smoothed).all()
        assert np.isfinite(instance.update(observations)).all()
        assert np.isfinite(instance.smoothed).all()
        assert np.isfinite(instance.finish().log_likelihood)
    elif isinstance(instance, mk.OnlineEM):
        assert_usable(instance.update(create_observations(instance.model)).changed())
    elif isinstance(instance, mk.Classifier):
        assert instance.predict([None, None]) in instance.classes
    elif isinstance(instance, mk.ContinuousChain):
        assert np.isfinite(instance.stationary_distributions()).all()
    elif isinstance(instance, mk.Emission):
        start = np.full(instance.n_states, 1 / instance.n_states)
        assert_usable(mk.HMM(start, np.eye(instance.n_states), instance))
    elif hasattr(instance, "history"):
        assert np.isfinite(instance.history).all()
        assert instance.stride > 0
        assert isinstance(instance.digest, int)
        assert_usable(instance.model)
    else:
        str(instance.summary())
        assert not np.isnan(instance.log_likelihood(create_observations(instance)))
        if isinstance(instance, mk.HMM):
            assert all(isinstance(name, Hashable) for name in instance.schema)


def check_file(path):
    try:
        instance = mk.load(path)
    except ValueError as error:
        if str(path) not in str(error):
            raise
    else:
        try:
            assert_usable(instance)
        except ValueError as error:  # A valid mean of a covariate can be far from the data.
            if "the rate inf overflows" not in str(error):
                raise
        path.write_text(text := format_document(instance), "utf-8")
        assert format_document(mk.load(path)) == text


@pytest.mark.parametrize("name", DOCUMENTS)
def test_mutated_field_is_rejected_or_usable(name, tmp_path):
    path, failures = tmp_path / "mutated.json", []
    assert_usable(mk.load(write_document(path, DOCUMENTS[name])))
    for description, document in generate_mutations(DOCUMENTS[name], random.Random(0)):
        try:
            check_file(write_document(path, document))
        except Exception as error:
            failures.append(f"document{description}: {error!r:.120}")
    assert not failures, "\n".join(failures)


def write_document(path, document):
    """Write JSON, with infinity as a literal that is valid but overflows when parsed."""
    path.write_text(json.dumps(document).replace("Infinity", "1e999"))
    return path


@pytest.mark.parametrize("sample_path", SAMPLE_PATHS, ids=lambda path: path.stem)
def test_truncated_file_is_rejected(sample_path, tmp_path):
    content = sample_path.read_bytes().rstrip()
    for length in 0, len(content) - 1, *random.Random(0).sample(range(len(content)), 20):
        (tmp_path / "truncated.json").write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"truncated\.json is damaged"):
            mk.load(tmp_path / "truncated.json")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"transitions": [[0.7, 0.4], [0.5, 0.5]]}, "row 0 of transitions sums to 1.1"),
        ({"transitions": [["x", 0.4], [0.5, 0.5]]}, "transitions must be real numbers"),
        ({"start": [math.nan, 1]}, "NaN is not a JSON number"),
        ({"begin": [1, 0]}, "HMM has the unknown key 'begin'"),
        ({"emission": {"kind": "Poisson"}}, "Poisson lacks the key 'rates'"),
        ({"format": "other"}, "is not a model file"),
        ({"version": 99}, "version 99.*upgrade markovia"),
        *(({"version": v}, "version must be an integer") for v in (True, "1", 1.0, 0, -1, None)),
        *(({"kind": kind}, "not defined") for kind in ("os.system", "fit", "Emission", [], None)),
        ({"kind": "sparse"}, "kind is 'sparse'"),
        ({"emission": {"kind": ["Poisson"]}}, r"kind is \['Poisson'\]"),
    ],
)
def test_error_names_path_and_cause(fields, message, tmp_path):
    path = write_document(tmp_path / "model.json", DOCUMENTS["v1/weather"] | fields)
    with pytest.raises(ValueError, match=rf"model\.json .*{message}"):
        mk.load(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"size": 2**28}, "size is 268,435,456"), ({"targets": [0, 2, 0, 1]}, r"targets\[1\] is 2")],
)
def test_invalid_sparse_matrix_is_rejected(fields, message, tmp_path):
    document = DOCUMENTS["v1/joined"]
    document = document | {"transitions": document["transitions"] | fields}
    with pytest.raises(ValueError, match=message):
        mk.load(write_document(tmp_path / "model.json", document))


@pytest.mark.parametrize("depth", [100, 2000, 200_000])
def test_deep_nesting_is_rejected(depth, tmp_path):
    nested = '{"kind": "Product", "parts": [' * depth + "]}" * depth
    (tmp_path / "model.json").write_text('{"format": "markovia", "version": 1, ' + nested[1:])
    with pytest.raises(ValueError, match=r"model\.json is damaged"):
        mk.load(tmp_path / "model.json")
