"""Notices, progress bars and JSON text."""

import functools
import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from ..formats.destination import escape_controls, write_output


def print_notice(message: str) -> None:
    """Print to standard error, with control characters escaped. A closed pipe is ignored."""
    with suppress(BrokenPipeError):
        print(escape_controls(message), file=sys.stderr, flush=True)


def print_sections(*sections: object) -> None:
    """Print the sections that are not None, separated by empty lines."""
    print(escape_controls("\n\n".join(map(str, filter(None, sections)))))


def print_json(value: object) -> None:
    """Print `format_json(value)` as UTF-8, whatever the encoding of standard output."""
    write_output([format_json(value)])


def format_json(value: object) -> str:
    """Return a line of strict JSON, in which null replaces NaN and infinities."""
    return json.dumps(_to_json_value(value), ensure_ascii=False) + "\n"


def _to_json_value(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def report_compilation() -> AbstractContextManager[None]:
    """Within this context, print one notice if a kernel is missing from the cache."""
    from ..backends.simd.numba_pipeline import listen_for_compilation

    message = "Compiling kernels for this processor. Later runs reuse them."
    return listen_for_compilation(functools.cache(lambda: print_notice(message)))


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[str, int, int | None], None]]:
    """Show a bar if standard error is a terminal. Yields `update(label, completed, total)`."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape_controls(label), total=None)
        yield lambda text, completed, total: bar.update(
            task, description=escape_controls(text), completed=completed, total=total
        )
