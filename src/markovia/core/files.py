"""Atomic file writes."""

import gzip
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

type FilePath = str | os.PathLike[str]


@contextmanager
def open_atomic_writer(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` once it is complete. If `path` ends in .gz, it is gzip."""
    with _open_replacement(path) as file:
        if Path(path).name.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as compressor:
                yield cast(BinaryIO, compressor)
        else:
            yield file


@contextmanager
def _open_replacement(path: FilePath) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` once it is complete and synced to disk."""
    if Path(path).exists() and not Path(path).is_file():  # A device or pipe cannot be replaced.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.filename == str(temporary_path):
            error.filename = os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


class SaveThrottle:
    """Spaces periodic saves so that they take a small fraction of the time."""

    _INTERVAL_FACTOR = 20  # The interval between saves, over the time that one takes.

    def __init__(self) -> None:
        self._next_time = 0.0

    def save_if_due(self, save: Callable[[], object], force: bool = False) -> None:
        """Call `save` if the interval has elapsed, or if `force` is set."""
        if (start_time := time.monotonic()) >= self._next_time or force:
            save()
            self._next_time = start_time + self._INTERVAL_FACTOR * (time.monotonic() - start_time)
