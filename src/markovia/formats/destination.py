"""The destination of a result: a file or standard output. It needs only the standard library."""

import re
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from ..core.files import open_atomic_writer

#: C0 and C1 controls except tab and line feed, and the bidirectional overrides and isolates.
_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Replace each control character with its JSON escape, so that JSON keeps its value."""
    return _CONTROL_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def get_format_suffix(path: str | None) -> str:
    """Return the lowercase suffix that precedes any `.gz`, or "" for standard output."""
    return Path((path or "").lower().removesuffix(".gz")).suffix


def write_output(chunks: Iterable[bytes | str], path: str | None = None) -> None:
    """Replace the file `path` atomically, or write to standard output if it is None.

    Text is encoded as UTF-8. On a terminal, control characters are escaped.
    """
    sys.stdout.flush()
    with nullcontext(sys.stdout.buffer) if path is None else open_atomic_writer(path) as file:
        is_terminal = file.isatty()
        for chunk in chunks:
            if is_terminal:
                text = chunk if isinstance(chunk, str) else chunk.decode(errors="replace")
                chunk = escape_controls(text)
            file.write(chunk.encode(errors="backslashreplace") if isinstance(chunk, str) else chunk)
        file.flush()
