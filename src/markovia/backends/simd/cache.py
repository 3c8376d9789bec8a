"""The disk cache of compiled kernels. No state of it can change or prevent a result.

Each entry is one file that starts with a digest of its key and contents. An entry that cannot be
read or fails that check is compiled again, and one that cannot be written is not kept.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.files import open_atomic_writer

_DIGEST_SIZE = hashlib.sha256().digest_size


def _compute_digest(key: str, contents: bytes = b"") -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


@dataclass
class KernelCache:
    """Reads from any of `directories`, and writes to the first that is writable.

    Attributes:
        write_error: Why the last entry that no directory took was refused, or None.
    """

    directories: Sequence[Path]
    write_error: OSError | None = None

    def _list_paths(self, key: str) -> list[Path]:
        name = f"{_compute_digest(key)[:16].hex()}.kernel"
        return [directory / name for directory in self.directories]

    def read_entry(self, key: str) -> bytes | None:
        for path in self._list_paths(key):
            with suppress(OSError):
                data = path.read_bytes()
                if data[:_DIGEST_SIZE] == _compute_digest(key, data[_DIGEST_SIZE:]):
                    return data[_DIGEST_SIZE:]
        return None

    def write_entry(self, key: str, contents: bytes) -> None:
        last_error = None
        for path in self._list_paths(key):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with open_atomic_writer(path) as file:
                    file.write(_compute_digest(key, contents) + contents)
                return
            except OSError as error:
                last_error = error
        self.write_error = last_error
