"""FASTA input and output, with one byte per step."""

import re

import numpy as np

from ..backends.symbols import find_unique_values
from ..data.sequences import Sequences
from .source import InputFile

_GAPS = b"-."
_AMBIGUITY_CODES = b"RYSWKMBDHVX"
_UPPERCASE_TABLE = bytes(range(256)).upper()
_NUCLEOTIDE_TABLE = re.sub(b"[%b]" % (_GAPS + _AMBIGUITY_CODES), b"N", _UPPERCASE_TABLE)
_PROTEIN_TABLE = re.sub(b"[%b]" % _GAPS, b"X", _UPPERCASE_TABLE)
_HEADER_PATTERN = re.compile(rb"[ \t]*([^\s]*)[^\r\n]*")
_WHITESPACE = b" \t\r\n"
_LINE_WIDTH = 70
_SAMPLE_SIZE = 1 << 16
_LETTERS_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?[-A-Za-z.*\s]*")
_BASES_PATTERN = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?=[-ACGTUN]{20})[-ACGTUNRYSWKM\r\n]*", re.IGNORECASE
)
_WRAPPING_WIDTHS = 60, 70, 80


def has_bare_bases(source: InputFile, data: bytes) -> bool:
    """Whether a file with no FASTA header is one sequence of bases, on one line or wrapped."""
    if not _BASES_PATTERN.fullmatch(sample := data[:_SAMPLE_SIZE]):
        return False
    widths = set(map(len, sample.removeprefix(b"\xef\xbb\xbf").split()[:-1]))
    if widths and not (len(widths) == 1 and widths.pop() in _WRAPPING_WIDTHS):
        raise ValueError(
            f"{source.name} has lines of bases with no FASTA header: specify --format fasta for "
            "one sequence, or --format letters for one on each line"
        )
    return True


def read_fasta(
    source: InputFile, data: bytes, is_nucleotide: bool | None
) -> tuple[Sequences, list[str], str]:
    """Return the records in uppercase, their alphabet, and the symbol for a missing step.

    That symbol is X for amino acids. For nucleotides it is N, which replaces every ambiguity code.
    Either replaces the gaps of an alignment. A file with no header is one record.
    If `is_nucleotide` is None, it is true when at least 90% of a sample are bases.
    """
    if b"\x00" in data[:8]:  # UTF-16 or UTF-32.
        data = source.decode_text(data).encode()
    starts = [match.start() for match in re.finditer(rb">(?<![^\r\n\xbf]>)", data)]
    if not starts and _LETTERS_PATTERN.fullmatch(data[:_SAMPLE_SIZE]):
        data, starts = b">\n" + data.removeprefix(b"\xef\xbb\xbf"), [0]
    if not starts or re.sub(rb"(?m)^(\xef\xbb\xbf)?([;#].*)?", b"", data[: starts[0]]).strip():
        raise ValueError(f"{source.name} is not FASTA: it does not begin with a > line")
    headers = [match for start in starts if (match := _HEADER_PATTERN.match(data, start + 1))]
    spans = list(zip(map(re.Match.end, headers), [*starts[1:], len(data)], strict=True))
    if is_nucleotide is None:
        sample = b"".join(data[start : min(start + 10_000, stop)] for start, stop in spans[:100])
        sample = sample.translate(_UPPERCASE_TABLE, _WHITESPACE + _GAPS)
        is_nucleotide = len(sample.translate(None, b"ACGTUN")) <= 0.1 * len(sample)
    table = _NUCLEOTIDE_TABLE if is_nucleotide else _PROTEIN_TABLE
    records = [data[start:stop].translate(table, _WHITESPACE) for start, stop in spans]
    names = [header[1].decode(errors="replace") or str(i) for i, header in enumerate(headers)]
    if b"" in records:
        raise ValueError(f"record {names[records.index(b'')]!r} of {source.name} is empty")
    sequences = Sequences(b"".join(records), list(map(len, records)))
    sequences = sequences.with_keys(np.array(names, object))
    letters = [chr(code) for code in find_unique_values(sequences) if chr(code) != "X"]
    if is_nucleotide:
        return sequences, list("ACGU" if "U" in letters and "T" not in letters else "ACGT"), "N"
    return sequences, [letter for letter in letters if letter.isupper() or letter == "*"], "X"


def format_fasta(name: str, letters: str) -> str:
    """Format one record."""
    lines = (letters[i : i + _LINE_WIDTH] for i in range(0, len(letters), _LINE_WIDTH))
    return "\n".join([f">{name}", *lines, ""])
