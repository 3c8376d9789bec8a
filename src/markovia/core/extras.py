"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap imports, so that `ModuleNotFoundError` names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error.name} is not installed: pip install 'markovia[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from None
