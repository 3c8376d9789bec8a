"""Integer codes for symbols or state names: 0 to V - 1, and V for a missing step."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from ..core.arrays import Array, Integers, iterate_row_blocks

_INVALID_CODE = -1
MAX_LOOKUP_RANGE = 1 << 21  # The maximum range of keys in a lookup table.

#: The smallest key, and the codes of consecutive keys from it. Two more entries follow: the code
#: of a key out of range, and that of NaN.
type LookupTable = tuple[int, Integers]


class Vocabulary:
    """A mapping between `symbols` and codes. None, NaN and `missing` have the code `size`."""

    def __init__(
        self,
        symbols: tuple[Hashable, ...],
        missing: Hashable = None,
        unknown_as_missing: bool = False,
    ) -> None:
        self.symbols, self.size, self.missing = symbols, len(symbols), missing
        self.unknown_code = self.size if unknown_as_missing else _INVALID_CODE

    @cached_property
    def codes(self) -> dict[Hashable, int]:
        """The code of each symbol and of each missing-value marker."""
        missing_codes = dict.fromkeys([None, self.missing], self.size)
        return missing_codes | dict(zip(self.symbols, range(self.size), strict=True))

    @cached_property
    def array(self) -> Array:
        """The symbols, in a native dtype if that preserves them, and otherwise as objects."""
        array = np.array(self.symbols)
        return array if tuple(array.tolist()) == self.symbols else np.array(self.symbols, object)

    @cached_property
    def is_identity(self) -> bool:
        """Whether each symbol equals its code."""
        return self.array.dtype.kind == "i" and np.array_equal(self.array, np.arange(self.size))

    @cached_property
    def integer_lookup(self) -> LookupTable | None:
        """The table for numeric data; None unless the symbols are integers in a small range."""
        if self.missing is None and self.is_identity:
            return 0, np.append(np.arange(self.size), [self.unknown_code, self.size])
        codes = {key: code for key, code in self.codes.items() if isinstance(key, int)}
        return self._build_lookup(codes) if self.codes.keys() - codes.keys() == {None} else None

    @cached_property
    def character_lookup(self) -> LookupTable | None:
        """The table for Unicode code points; None if no symbol is a single character."""
        keys = [key for key in self.codes if isinstance(key, str) and len(key) == 1]
        return self._build_lookup({ord(key): self.codes[key] for key in keys}) if keys else None

    @cached_property
    def code_lookup(self) -> LookupTable:
        """The table for the result of `encode_values`."""
        return 0, np.append(np.arange(self.size + 1), [_INVALID_CODE, _INVALID_CODE])

    def _build_lookup(self, codes: dict[int, int]) -> LookupTable | None:
        minimum, maximum = min(codes), max(codes)
        if maximum - minimum > MAX_LOOKUP_RANGE or max(-minimum, maximum) > 2**52:
            return None
        lookup = np.full(maximum - minimum + 3, self.unknown_code)
        lookup[[key - minimum for key in codes]], lookup[-1] = list(codes.values()), self.size
        return int(minimum), lookup

    def decode_codes(self, codes: Integers) -> Array:
        """Return the symbol of each code."""
        return codes.astype(np.int64) if self.is_identity else self.array.take(codes)

    def encode_values(self, values: Array) -> Integers:
        """Return the code of each value by dictionary lookup, which works for any dtype."""
        codes = np.empty(len(values), np.int32)
        get_code, default = self.codes.get, self.unknown_code
        for start, block in iterate_row_blocks(values):
            codes[start:][: len(block)] = [get_code(value, default) for value in block.tolist()]
        if values.dtype.kind == "f":
            codes[np.isnan(values)] = self.size
        return codes


def format_names(names: tuple[Hashable, ...], max_count: int = 10) -> str:
    """Format the first `max_count` names for a message."""
    suffix = f", ... ({len(names):,} in all)" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + suffix
