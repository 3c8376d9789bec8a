"""An input file: decompression, format detection and text decoding."""

import codecs
import gzip
import io
import itertools
import json
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..examples import NILE

SUFFIXES = {
    "table": (".csv", ".tsv"),
    "excel": (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
    "parquet": (".parquet", ".pq"),
    "fasta": (".fa", ".fasta", ".fna", ".faa", ".ffn", ".fas"),
}


MAX_EXPANSION_RATIO = 100
UNCHECKED_SIZE = 256 << 20

_WHOLE_READ_SIZE = 1 << 26
_INCREMENTAL_READ_SIZE = 1 << 20


@dataclass(frozen=True)
class InputFile:
    """An input file and the command's options for reading it. None means automatic detection.

    Attributes:
        path: A file path, `-` for standard input, or `example:nile`.
        header: The line of the column names, or 0 if there is none.
        wide: Whether each row of a table is a sequence.
        na: "missing" or "symbol", for NA and the like among symbols.
        blank_rows: "missing" or "skip", for empty rows inside a table of one column.
        near_names: "same" or "apart", for spelling variants of a name. This option and
            `blank_rows` are never detected: if they are needed, None raises a ValueError.
    """

    path: str
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    blank_rows: str | None = None
    near_names: str | None = None
    header: int | None = None
    wide: bool | None = None
    na: str | None = None

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path

    def format_location(self, index: int) -> str:
        """Format the location of the line with a 0-based `index`, for an error message."""
        return f"line {index + 1} of {self.name}"

    def read_contents(self) -> tuple[str, bytes]:
        """Return the file format and the decompressed contents."""
        data = b"".join(self._iterate_bytes(_WHOLE_READ_SIZE))
        if not data or data.isspace():
            raise ValueError(f"{self.name} is empty")
        return self.format or self.get_suffix_format() or (
            "fasta" if data.startswith(b">") else "table"
        ), data

    def get_suffix_format(self) -> str | None:
        name = self.path.lower().removesuffix(".gz")
        return next((key for key, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)

    def decode_text(self, data: bytes) -> str:
        """Decode `data`, and convert every line ending to a line feed."""
        return next(self._decode_blocks([data], is_whole=True))

    def iterate_lines(self) -> Iterator[str]:
        """Yield the complete lines of each read, without waiting for a full buffer."""
        partial_line = ""
        for text in self._decode_blocks(self._iterate_bytes(_INCREMENTAL_READ_SIZE)):
            lines, newline, partial_line = (partial_line + text).rpartition("\n")
            if newline:
                yield lines + newline
        if partial_line:
            yield partial_line

    def _iterate_bytes(self, size: int) -> Iterator[bytes]:
        """Yield up to `size` decompressed bytes at a time, as they become available."""
        path = NILE if self.path == "example:nile" else Path(self.path)
        with nullcontext(sys.stdin.buffer) if self.path == "-" else path.open("rb") as raw_file:
            file: Any = raw_file if hasattr(raw_file, "peek") else io.BufferedReader(raw_file)
            if not file.peek(2).startswith(b"\x1f\x8b"):
                yield from iter(partial(file.read1, size), b"")
                return
            counter, total = _CountingReader(file), 0
            try:
                for block in iter(partial(gzip.GzipFile(fileobj=counter).read1, size), b""):
                    validate_expansion(self, total := total + len(block), counter.count)
                    yield block
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise ValueError(f"{self.name} is a corrupt gzip file: {error}") from None

    def _decode_blocks(self, blocks: Iterable[bytes], is_whole: bool = False) -> Iterator[str]:
        decoder, line = None, 1
        for block in itertools.chain(blocks, [b""]):
            try:
                if decoder is None:
                    encoding = self.encoding or json.detect_encoding(block)
                    "".encode(encoding)  # Raises for a codec that is not for text, such as zip.
                    decoder = io.IncrementalNewlineDecoder(
                        codecs.getincrementaldecoder(encoding)(), True
                    )
                yield decoder.decode(block, final=is_whole or not block)
            except LookupError:
                raise ValueError(f"--encoding {encoding!r} is not a known encoding") from None
            except UnicodeError as error:
                line += block.count(b"\n", 0, getattr(error, "start", 0))
                raise ValueError(
                    f"{self.name} is not {self.encoding or 'UTF-8'} text, at line {line}: "
                    "specify --encoding, such as cp1252, or --format"
                ) from None
            line += block.count(b"\n")


class _CountingReader(io.RawIOBase):
    """Counts the bytes that are read from `file`, which may be a pipe."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.file, self.count = file, 0

    def read(self, size: int = -1) -> bytes:
        self.count += len(data := self.file.read1(size))
        return data


def validate_expansion(source: InputFile, size: int, compressed_size: int) -> None:
    """Refuse a file that would exhaust memory. Genomes and tables expand 3 to 20 times."""
    if size > max(MAX_EXPANSION_RATIO * compressed_size, UNCHECKED_SIZE):
        raise ValueError(
            f"{source.name} expands to over {UNCHECKED_SIZE >> 20} MB, and more than "
            f"{MAX_EXPANSION_RATIO} times, which is the limit: decompress it first"
        )
