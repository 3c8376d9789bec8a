"""Model files: an object's constructor arguments as JSON. docs/model-files.md gives the format."""

import gzip
import importlib
import inspect
import io
import json
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .component import Component
from .files import FilePath, open_atomic_writer
from .frozen import Frozen, compare_arguments, format_repr
from .validation import validate_indices, validate_integer

type Document = dict[str, Any]

FORMAT_VERSION = 1
MAX_DECOMPRESSED_BYTES = 128 << 20

#: For each earlier version, the function that converts its document to the next version's.
MIGRATIONS: dict[int, Callable[[Document], Document]] = {}

_TOP_LEVEL_KINDS = """
    HMM MarkovChain HigherOrderChain ContinuousChain Classifier Stream
    Autoregressive Bernoulli Binomial Categorical Gamma Gaussian GaussianMixture LogScores
    Multinomial NegativeBinomial Poisson Product Stacked StudentT Tied VonMises
"""
#: Files of custom classes may already use these names, so their kinds start with "markovia.".
_QUALIFIED_KINDS = """
    Beta ContinuousHMM Design DirichletPrior Effects GammaPrior LogNormal
    MeanSwitchingAutoregressive NormalWishartPrior OnlineEM Regression Weibull WrappedCauchy
    ZeroInflated
"""

#: Every class that a file may name. A built-in kind maps to the module that exports it, which is
#: imported on first use. A user's subclass of `Serializable` maps to its latest definition.
CLASS_REGISTRY: dict[str, str | type] = {
    **dict.fromkeys(_TOP_LEVEL_KINDS.split(), "markovia"),
    **{f"markovia.{name}": "markovia" for name in _QUALIFIED_KINDS.split()},
    "Checkpoint": "markovia.training.checkpoint",
    "Recognizer": "markovia.speech",
    "Tagger": "markovia.tagging",
}

#: What a constructor may raise for arguments of the wrong type, shape or magnitude.
_DECODING_ERRORS = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError


class Serializable(Frozen):
    """An immutable object that is compared, printed and saved by its `arguments`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        is_reserved = isinstance(CLASS_REGISTRY.get(cls.__name__), str)
        if not is_reserved and not cls.__module__.startswith("markovia."):
            CLASS_REGISTRY[cls.__name__] = cls

    def save(self, path: FilePath) -> None:
        """Write this object as a JSON file that `markovia.load` reads back exactly.

        Args:
            path: The file to create, or to replace atomically. A .gz name gives gzip.

        Raises:
            ValueError: The name of a custom class is already that of another class.
            OSError: The file cannot be written. An existing file is then unchanged.
        """
        save(self, path)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and compare_arguments(self.arguments, other.arguments)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return format_repr(self, self.arguments)


def resolve_kind(kind: object) -> type:
    """Return the class that `CLASS_REGISTRY` holds for `kind`, importing it if necessary."""
    if not isinstance(kind, str) or kind not in CLASS_REGISTRY:
        raise ValueError(f"kind is {kind!r}, which is not defined; define a custom class first")
    entry, name = CLASS_REGISTRY[kind], kind.removeprefix("markovia.")
    return getattr(importlib.import_module(entry), name) if isinstance(entry, str) else entry


def save(instance: object, path: FilePath) -> None:
    """Write an instance of a class in `CLASS_REGISTRY` atomically."""
    content = format_document(instance).encode()
    with open_atomic_writer(path) as file:
        file.write(content)


def format_document(instance: object, version: int | None = None) -> str:
    """Return the text of a model file. Floats have enough digits to round-trip exactly."""
    header = {"format": "markovia", "version": version or FORMAT_VERSION}
    return _format_json(header | encode_value(instance), "\n") + "\n"


def encode_value(value: Any) -> Any:
    """Convert a value to JSON types. An object becomes its `kind` and its non-None arguments."""
    if isinstance(value, np.ndarray):
        return encode_value(value.tolist()) if value.dtype == object else value.tolist()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [encode_value(item) for item in value]
    if hasattr(value, "tocoo"):
        matrix = value.tocoo()
        kind, arguments = "sparse", {"size": matrix.shape[0], "sources": matrix.row}
        arguments |= {"targets": matrix.col, "values": matrix.data}
    elif isinstance(value, Mapping):
        kind, arguments = "mapping", dict(value)
    elif hasattr(value, "arguments"):
        kind, arguments = _get_kind(value), value.arguments
    else:
        return value
    fields = {key: encode_value(item) for key, item in arguments.items() if item is not None}
    return {"kind": kind} | fields


def _get_kind(instance: object) -> str:
    """Return the class name, after checking that `load` would not build an unrelated class."""
    kind = type(instance).__name__
    if type(instance).__module__.startswith("markovia.") and f"markovia.{kind}" in CLASS_REGISTRY:
        return f"markovia.{kind}"
    registered = resolve_kind(kind)
    # A model may load as its base class of the same name. A family may not: its density differs.
    loads_as_base = isinstance(instance, registered) and not isinstance(instance, Component)
    # Modules are compared, not classes, so that an instance outlives a redefinition of its class.
    if registered.__module__ != type(instance).__module__ and not loads_as_base:
        raise ValueError(f"{registered.__module__} also defines {kind}: rename your class to save")
    return kind


def _format_json(value: object, newline: str) -> str:
    """Format JSON with each innermost list on one line, so that a matrix has one line per row."""
    indented = newline + "  "
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {_format_json(value[key], indented)}" for key in value]
        return "{" + indented + f",{indented}".join(lines) + newline + "}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        lines = [_format_json(item, indented) for item in value]
        return "[" + indented + f",{indented}".join(lines) + newline + "]"
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def load(path: FilePath) -> Any:
    """Read a file that `save` wrote, in this release or an earlier one.

    The arguments in the file are validated by their constructors. No code in the file is run.

    Args:
        path: A model file, plain or gzip. Any custom class that it names must be defined.

    Returns:
        The saved object: a model, emission, classifier, stream, online learner, tagger or
        recognizer.

    Raises:
        ValueError: The file is damaged, is not a model file, or has a newer format version.
        OSError: The file cannot be read.
    """
    content = Path(path).read_bytes()
    text = _decompress_file(content, path) if content.startswith(b"\x1f\x8b") else content
    try:
        document = json.loads(text, parse_constant=_reject_constant)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a model file: {error}") from None
    if not isinstance(document, dict) or document.pop("format", None) != "markovia":
        raise ValueError(f'{path} is not a model file: it lacks "format": "markovia"')
    version = document.pop("version", None)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(f"{path} has version {version}, above {FORMAT_VERSION}: upgrade markovia")
    try:
        for source_version in range(validate_integer(version, "version", 1), FORMAT_VERSION):
            document = MIGRATIONS[source_version](document)
        resolve_kind(document.get("kind"))  # "sparse" and "mapping" are only arguments.
        # A model lists its states, so a larger matrix is corrupt and would only exhaust memory.
        return _decode_value(document, max_sparse_size=max(len(content), 1 << 16))
    except _DECODING_ERRORS as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def load_as[T](path: FilePath, expected_type: type[T]) -> T:
    """Call `load`, and raise `ValueError` unless the result is an `expected_type`."""
    instance = load(path)
    if not isinstance(instance, expected_type):
        actual_name = type(instance).__name__
        raise ValueError(f"{path} holds a {actual_name}, not a {expected_type.__name__}")
    return instance


def _decompress_file(content: bytes, path: FilePath) -> bytes:
    try:
        text = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_DECOMPRESSED_BYTES + 1)
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if len(text) > MAX_DECOMPRESSED_BYTES:
        limit = f"{MAX_DECOMPRESSED_BYTES >> 20} MiB"
        raise ValueError(f"{path} expands beyond the limit of {limit}: decompress it first")
    return text


def _reject_constant(token: str) -> NoReturn:
    raise ValueError(f"{token} is not a JSON number")


@np.errstate(over="ignore")  # The constructors reject a sum that overflows.
def _decode_value(value: object, max_sparse_size: int) -> object:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_decode_value(item, max_sparse_size) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.pop("kind", None)
    arguments = {key: _decode_value(item, max_sparse_size) for key, item in value.items()}
    if kind == "mapping":
        return arguments
    create = partial(_decode_sparse, max_sparse_size) if kind == "sparse" else resolve_kind(kind)
    try:
        inspect.signature(create).bind(**arguments)
    except TypeError as error:  # Its message ends with the quoted name.
        key = str(error)[str(error).find("'") :]
        problem = "has the unknown key" if "unexpected" in str(error) else "lacks the key"
        raise ValueError(f"{kind} {problem} {key}") from None
    return create(**arguments)


def _decode_sparse(max_size: int, size: Any, sources: Any, targets: Any, values: Any) -> object:
    from scipy.sparse import coo_array

    size = validate_integer(size, "size", 1, max_size)
    rows = validate_indices(sources or np.empty(0, int), size, "sources")
    columns = validate_indices(targets or np.empty(0, int), size, "targets")
    return coo_array((np.array(values, np.float64), (rows, columns)), shape=(size, size))
