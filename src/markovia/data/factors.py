"""Text and categorical covariates, stored as integer codes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Array, Integers

type Level = str | int | float

_NUMPY_SCALARS = np.number, np.bool_, np.str_


@dataclass(frozen=True, eq=False)
class Factor:
    """The index in `levels` of each row's value, or -1 if it is missing.

    Attributes:
        codes: Shape (T,) or (T, K).
        levels: The distinct values. Some may have no row.
        is_categorical: Whether the caller declared the levels, as opposed to passing text.
    """

    codes: Integers
    levels: tuple[Level, ...]
    is_categorical: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __getitem__(self, rows: Integers) -> Factor:
        return Factor(self.codes[rows], self.levels, self.is_categorical)

    def __sizeof__(self) -> int:
        return self.codes.nbytes + sum(level.__sizeof__() for level in self.levels)

    def decode_values(self) -> Array:
        """Return the values as objects, with None if missing."""
        return np.array([*self.levels, None], dtype=object)[self.codes]

    def map_levels(self, levels: Iterable[Level]) -> Integers:
        """Return a table from each code, including -1, to its index in `levels`, or else -1."""
        indices = {level: index for index, level in enumerate(levels)}
        return np.array([*(indices.get(level, -1) for level in self.levels), -1], np.int32)


def as_level(value: Any) -> Level:
    """Convert a category to a JSON scalar. A float with no fraction becomes an integer."""
    if type(value) is str:
        return value
    value = value.item() if isinstance(value, _NUMPY_SCALARS) else value
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    return value if type(value) in (int, bool) else str(value)


def sort_levels(levels: Iterable[Level]) -> tuple[Level, ...]:
    """Sort distinct levels, with numbers before text."""
    distinct = dict.fromkeys(levels)
    numbers = sorted(level for level in distinct if not isinstance(level, str))
    return *numbers, *sorted(level for level in distinct if isinstance(level, str))


def encode_factor(values: Array | Factor) -> Factor:
    """Convert numbers or text to a factor with sorted levels. None, NaN and inf are missing."""
    if isinstance(values, Factor):
        return values
    if values.dtype.kind in "biuf":
        is_finite = np.isfinite(values)
        distinct = np.unique(values[is_finite])
        codes = np.where(is_finite, np.searchsorted(distinct, values), -1)
        return Factor(codes.astype(np.int32), tuple(map(as_level, distinct.tolist())))
    items = values.ravel().tolist()
    item_levels = {item: as_level(item) for item in dict.fromkeys(items) if item is not None}
    levels = sort_levels(item_levels.values())
    indices = dict(zip(levels, range(len(levels)), strict=True))
    item_codes = {item: indices[level] for item, level in item_levels.items()} | {None: -1}
    codes = np.fromiter(map(item_codes.__getitem__, items), np.int32)
    return Factor(codes.reshape(values.shape), levels)


def concatenate_factors(parts: list[Factor]) -> Factor:
    """Concatenate rows. The levels are sorted, unless a categorical part has another order."""
    orders = dict.fromkeys(part.levels for part in parts)
    levels = tuple(dict.fromkeys(level for order in orders for level in order))
    is_categorical = any(part.is_categorical for part in parts)
    if not is_categorical or all(order == sort_levels(order) for order in orders):
        levels = sort_levels(levels)
    indices = {level: index for index, level in enumerate(levels)}
    tables = {order: np.array([*map(indices.get, order), -1], np.int32) for order in orders}
    codes = np.concatenate([tables[part.levels][part.codes] for part in parts])
    return Factor(codes, levels, is_categorical)
