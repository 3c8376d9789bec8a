"""Windows that hold the rare values of covariates, which a random sample would miss.

Which rows a design learns from depends on its lags and on the component that it belongs to. So a
value is sampled in each stratum: near either end of a sequence or not, and observed or not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from ..core.arrays import Array, Integers, as_matrix, compute_group_ranks
from ..data.factors import Factor
from ..data.formulas.bases import MAX_LEVEL_COUNT
from ..data.sequences import Sequences, concatenate_sequences
from ..training.dataset import InMemoryDataset

_ROWS_PER_GROUP = 4
_STRATUM_COUNT = 16
_MAX_PAIRED_COUNT = 12  # Covariates whose combinations are sampled, for their interactions.
_CONTINUOUS_VALUE_COUNT = 32  # Enough for a spline of a covariate that is nearly always 0.


@dataclass
class CovariateWindows:
    """A few rows of each group, with `margin` steps on either side. Instances merge by `+`."""

    windows: Sequences
    margin: int

    @classmethod
    def from_dataset(cls, dataset: InMemoryDataset, margin: int) -> CovariateWindows:
        data = dataset.sequences
        return cls(_select_windows(data, _find_group_rows(data, margin), margin), margin)

    def __add__(self, other: CovariateWindows) -> CovariateWindows:
        windows = concatenate_sequences([self.windows, other.windows])
        return self.from_dataset(InMemoryDataset(windows), self.margin)

    def extend_sample(self, sample: Sequences) -> Sequences:
        """Append only the windows of groups that are rare in `sample`, to keep its quantiles."""
        data = concatenate_sequences([sample, self.windows])
        rows = _find_group_rows(data, self.margin)
        if not len(rows := rows[rows >= sample.shape[0]]):
            return sample
        return concatenate_sequences([sample, _select_windows(data, rows, self.margin)])


def _find_group_rows(data: Sequences, margin: int) -> Integers:
    """Return the first rows of each group in each stratum, in ascending order."""
    steps = compute_group_ranks(data.lengths)
    is_near_end = steps >= (data.lengths - margin).repeat(data.lengths)
    is_missing = pd.isna(as_matrix(data.values)).any(axis=1)
    strata = (steps == 0) + 2 * (steps < margin) + 4 * is_near_end + 8 * is_missing
    rows = []
    for groups in _iterate_groupings(data):
        keys = (groups * _STRATUM_COUNT + strata).astype(np.uint16)  # For a radix sort.
        is_early = compute_group_ranks(np.bincount(keys)) < _ROWS_PER_GROUP
        rows.append(np.argsort(keys, kind="stable")[is_early])
    return np.unique(np.concatenate(rows))


def _iterate_groupings(data: Sequences) -> Iterator[Integers]:
    """Yield each row's group: by each covariate, by each pair of discrete ones, and by all."""
    discrete = list[Integers]()
    for column in map(data.covariates.get_column, data.covariates):
        for values in as_matrix(column.codes if isinstance(column, Factor) else column).T:
            groups = _encode_groups(values) if values.dtype.kind in "biuf" else np.zeros(1, int)
            if groups.max() <= MAX_LEVEL_COUNT:
                discrete = [*discrete, groups][:_MAX_PAIRED_COUNT]
            elif isinstance(column, Factor):
                groups = groups.clip(max=2 * MAX_LEVEL_COUNT)  # Enough to exceed the limit.
            else:
                groups = groups.clip(max=_CONTINUOUS_VALUE_COUNT)
                groups[[np.nanargmin(values), np.nanargmax(values)]] = _CONTINUOUS_VALUE_COUNT + 1
            yield groups
    for first, *others in [*combinations(discrete, 2), *[discrete] * (len(discrete) > 2)]:
        for other in others:
            first = _encode_groups(first * (MAX_LEVEL_COUNT + 1) + other)
        if first.max() <= MAX_LEVEL_COUNT:
            yield first


def _encode_groups(values: Array) -> Integers:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0])


def _select_windows(data: Sequences, rows: Integers, margin: int) -> Sequences:
    """Copy the steps within `margin` of ascending `rows`. Windows that overlap are merged."""
    indices = np.searchsorted(data.last_indices, rows)
    starts = np.maximum(rows - margin, data.offsets[indices])
    stops = np.minimum(rows + margin, data.last_indices[indices]) + 1
    is_separate = starts[1:] >= stops[:-1]
    starts, stops = starts[np.append(True, is_separate)], stops[np.append(is_separate, True)]
    return data.select_ranges(starts, stops - starts)
