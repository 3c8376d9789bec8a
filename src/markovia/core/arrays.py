"""Array types, and NumPy helpers that every layer uses."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK_SIZE = 1 << 17  # Elements per block, chosen to fit in the CPU cache.

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Integers = NDArray[np.integer[Any]]
type Seed = int | np.random.Generator | None


def make_read_only[A: Array](array: A) -> A:
    """Return a read-only view. The flags of `array` are unchanged."""
    view = array.view()
    view.setflags(write=False)
    return view


@np.errstate(divide="ignore")
def log(probabilities: Array) -> Floats:
    """Return the natural logarithm, with -inf for 0 and no warning."""
    return np.log(probabilities, dtype=np.float64)


@functools.lru_cache(maxsize=16)
def get_lower_mask(size: int) -> Array:
    """Return the shared mask of a square matrix's lower triangle, with its diagonal."""
    return make_read_only(np.tri(size, dtype=bool))


def divide_or_zero(numerators: Floats, denominators: Floats) -> Floats:
    """Return the quotients, with 0 where a denominator is 0."""
    return numerators / np.where(denominators == 0, np.inf, denominators)


def compute_group_ranks(sizes: Integers) -> Integers:
    """Return each element's index in its group: sizes (2, 3) give 0 1 0 1 2."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def concatenate_ranges(starts: Integers, lengths: Integers) -> Integers:
    """Return the integers of each range: starts (7, 2) and lengths (2, 3) give 7 8 2 3 4."""
    return np.repeat(starts, lengths) + compute_group_ranks(lengths)


def group_indices(labels: Integers, count: int) -> list[Integers]:
    """Return the ascending indices of each label from 0 to `count - 1`."""
    order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=count))[:-1])


def compute_moving_sums(values: Floats, radius: int) -> Floats:
    """Return, for each row, the sum of the rows within `radius` of it."""
    sums = np.zeros((len(values) + 2 * radius + 1, *values.shape[1:]))
    sums[radius + 1 : radius + 1 + len(values)] = values
    np.cumsum(sums, axis=0, out=sums)
    return sums[2 * radius + 1 :] - sums[: len(values)]


def iterate_row_blocks(values: Array) -> Iterator[tuple[int, Array]]:
    """Iterate over cache-sized blocks of rows, as (index of the first row, block) pairs."""
    stride = max(_BLOCK_SIZE * len(values) // values.size, 1)
    return ((start, values[start : start + stride]) for start in range(0, len(values), stride))


def as_matrix(parameter: Array) -> Array:
    """Reshape (N,) to (N, 1), and flatten any axes after the first."""
    return parameter.reshape(len(parameter), -1)


def build_slices(sizes: Sequence[int]) -> list[slice]:
    """Return consecutive slices of the lengths in `sizes`, starting at 0."""
    return [slice(*pair) for pair in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def sum_weighted_logs(weights: Floats, logs: Floats) -> float:
    """Return `sum(weights * logs)`, with 0 * -inf defined as 0."""
    return float((weights * np.where(weights > 0, logs, 0.0)).sum())
