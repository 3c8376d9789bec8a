"""Encoding symbols, or the names of states, as codes: 0 to V - 1, and V for a missing step."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from ..core.arrays import Array, Integers, iterate_row_blocks, make_read_only
from ..data.sequences import Sequences
from ..data.vocabulary import MAX_LOOKUP_RANGE, Vocabulary, format_names
from .observations import NESTED_LIST_HINT, ValidatedObservations
from .routines.symbols import look_up_codes, mark_present_values
from .simd.prefetch import build_tile_indices


class SymbolObservations(ValidatedObservations):
    """Categorical observations, read as codes. Numbers and characters are not copied.

    Args:
        noun: What error messages call a value.
    """

    tensor: Any = None  #: Replaces `values` on a GPU.

    def __init__(self, sequences: Sequences, vocabulary: Vocabulary, noun: str = "symbol") -> None:
        self.sequences, self.vocabulary, self.noun = sequences, vocabulary, noun
        tensor = sequences.tensor
        if tensor is not None and tensor.numel() == len(tensor) and vocabulary.integer_lookup:
            self.min_value, self.lookup = vocabulary.integer_lookup
            self.tensor = tensor
            return
        values = _get_single_column(sequences)
        lookup = vocabulary.integer_lookup if values.dtype.kind in "biuf" else None
        if values.dtype.kind == "U" and values.dtype.itemsize == 4 and vocabulary.character_lookup:
            values, lookup = values.view(np.uint32), vocabulary.character_lookup
        elif values.dtype == np.uint8 and not lookup:
            lookup = vocabulary.character_lookup
        if lookup is None:
            values = make_read_only(vocabulary.encode_values(values))
            lookup = vocabulary.code_lookup
        self.values = values
        self.min_value, self.lookup = lookup

    @cached_property
    def values(self) -> Array:
        """The T numbers that `lookup` encodes."""
        return _get_single_column(self.sequences)

    def read_codes(self, step_indices: Integers, out: Integers) -> Integers:
        """Write to `out` the codes of the steps that `build_tile_indices` lists, and return it."""
        if not look_up_codes(step_indices, out, self.values, self.min_value, self.lookup):
            self.raise_unknown_symbol()
        return out

    def compute_codes(self) -> Integers:
        """The code of every step."""
        codes = np.empty(len(self.values), np.int32)
        for offset, block in iterate_row_blocks(codes):
            indices = build_tile_indices(offset, len(block))
            block[:] = self.read_codes(indices, indices)[: len(block)]
        return codes

    def compute_complete_codes(self, hint: str = "") -> Integers:
        """`compute_codes`, but a missing step raises a ValueError that ends with `hint`."""
        codes = self.compute_codes()
        for index in np.flatnonzero(codes == self.vocabulary.size)[:1]:
            location = self.sequences.format_location(index)
            raise ValueError(f"the {self.noun} at {location} is missing{hint}")
        return codes

    def find_missing(self) -> Array:
        return np.equal(self.compute_codes(), self.vocabulary.size)

    def raise_unknown_symbol(self) -> NoReturn:
        """Report the first unknown value, whichever block found one."""
        for offset, block in iterate_row_blocks(self.values):
            codes = indices = build_tile_indices(offset, len(block))
            if not look_up_codes(indices, codes, self.values, self.min_value, self.lookup):
                break
        index = offset + int(np.argmax(codes < 0))
        value = self.sequences.values.item(index)
        if self.values.dtype == np.uint8 and not self.vocabulary.integer_lookup:
            value = chr(value)
        raise ValueError(
            f"the {self.noun} at {self.sequences.format_location(index)} is {value!r}, "
            f"which is not one of {format_names(self.vocabulary.symbols)}"
        )


def _get_single_column(sequences: Sequences) -> Array:
    values = sequences.values
    if values.size != len(values):
        raise ValueError(
            f"a step has one symbol, but the data has {values.shape[1]} columns; {NESTED_LIST_HINT}"
        )
    return values if values.ndim == 1 else values.reshape(-1)


def find_unique_values(sequences: Sequences) -> list[Any]:
    """The sorted values that occur and are not missing. Integral floats become integers."""
    values, unique = _get_single_column(sequences), set[Any]()
    is_text = values.dtype.kind == "U" and values.dtype.itemsize == 4
    if is_text or values.dtype.kind in "iu":
        integers = values.view(np.uint32) if is_text else values
        minimum, maximum = int(integers.min()), int(integers.max())
        if maximum - minimum < MAX_LOOKUP_RANGE and maximum < 2**62:
            is_present = np.zeros(maximum - minimum + 1, np.uint8)
            mark_present_values(make_read_only(integers), minimum, is_present)
            present = np.flatnonzero(is_present) + minimum
            return list((present.astype(np.uint32).view("U1") if is_text else present).tolist())
    for _, block in iterate_row_blocks(values):
        unique.update((block if block.dtype == object else np.unique(block)).tolist())
    for value in unique:
        if not isinstance(value, str | int | float | np.generic | None):
            raise ValueError(f"a symbol or a name must be a string or a number, got {value!r}")
    observed = [value for value in unique if value is not None and value == value]
    observed = [int(v) if isinstance(v, float) and v.is_integer() else v for v in observed]
    return sorted(observed, key=lambda value: (isinstance(value, str), value))
