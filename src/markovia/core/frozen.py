"""Immutable objects that are defined by their constructor arguments."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .arrays import make_read_only


class Frozen:
    """An immutable object: `_set_fields` sets its attributes, and its arrays are read-only."""

    def _set_fields(self, **attributes: object) -> None:
        for name, value in attributes.items():
            self.__dict__[name] = make_read_only(value) if isinstance(value, np.ndarray) else value

    def _replace_fields(self, **attributes: object) -> Self:
        """Copy without validation. Caches, whose names start with an underscore, are dropped."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__getstate__())
        copy._set_fields(**attributes)
        return copy

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that reproduce this object, by name."""
        raise NotImplementedError

    def changed(self, **arguments: object) -> Self:
        """Construct a copy with other values for some constructor arguments.

        Args:
            **arguments: The constructor arguments to override, by name.

        Returns:
            A new, validated object of the same class.
        """
        return type(self)(**self.arguments | arguments)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name[0] != "_"}

    def __setstate__(self, state: dict[str, object]) -> None:
        self._set_fields(**state)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: use `changed` to replace {name}")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)


def compare_arguments(first: Any, second: Any) -> bool:
    """Test constructor arguments for equality, recursively, with dense and sparse arrays."""
    if isinstance(first, dict):
        same_keys = first.keys() == second.keys()
        return same_keys and all(compare_arguments(first[key], second[key]) for key in first)
    if isinstance(first, list):
        return len(first) == len(second) and all(map(compare_arguments, first, second, strict=True))
    if hasattr(first, "tocsr") or hasattr(second, "tocsr"):
        is_comparable = type(first) is type(second) and first.shape == second.shape
        return is_comparable and not (first != second).nnz
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)


def format_repr(instance: object, arguments: Mapping[str, object]) -> str:
    """Format the constructor call, abbreviating long values and omitting None."""
    items = (f"{key}={_format_value(item)}" for key, item in arguments.items() if item is not None)
    return f"{type(instance).__name__}({', '.join(items)})"


def _format_value(value: object) -> str:
    if isinstance(value, np.ndarray):
        text = np.array2string(value, precision=4, separator=", ", threshold=64, edgeitems=2)
        return " ".join(text.split()).replace(" ,", ",").replace(" ]", "]").replace("[ ", "[")
    if isinstance(value, tuple) and len(value) > 12:
        return f"({', '.join(map(repr, value[:6]))}, ...)"
    return repr(value)
