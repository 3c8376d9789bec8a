"""Exception types, and the names that messages give to parameters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

#: By parameter name, the option that supplies it. The command sets this while it runs.
OPTION_NAMES = ContextVar[Mapping[str, str]]("OPTION_NAMES")


def format_parameter(name: str) -> str:
    """Name a parameter as the caller does: `min_stay` in Python, `--min-stay` in the command."""
    return OPTION_NAMES.get({}).get(name, name)


def format_argument(name: str, value: object) -> str:
    """Format an argument as the caller does: `order=2` in Python, `--lags 2` in the command."""
    option = format_parameter(name)
    if option == name:
        return f"{name}={value!r}"
    return option if value is True else f"{option} {value}"


@contextmanager
def prefix_errors(prefix: str, *other_types: type[Exception]) -> Iterator[None]:
    """Raise a `ValueError` or any of `other_types` as a `ValueError` that starts with `prefix`."""
    types: tuple[type[Exception], ...] = (ValueError, *other_types)
    try:
        yield
    except types as error:
        raise ValueError(f"{prefix}{error}") from None


class ImpossibleSequenceError(ValueError):
    """A path or posterior was requested for a sequence whose probability is 0.

    Args:
        message: The text of the error.
        sequence: Stored as the attribute of that name.
        step: Stored as the attribute of that name.

    Attributes:
        sequence: The index of the impossible sequence.
        step: The first step at which its probability is 0, counted from the sequence's start.
    """

    def __init__(self, message: str, sequence: int, step: int) -> None:
        super().__init__(message)
        self.sequence, self.step = sequence, step

    def __reduce__(self) -> tuple[type[Self], tuple[str, int, int]]:
        return type(self), (str(self), self.sequence, self.step)
