"""A multi-round hash shuffle for workers with little memory.

Dask's peer-to-peer shuffle has buffers that cannot spill. Its task shuffle spills all fragments of
a partition together, and reads them all back for each one that is requested. Here each fragment
becomes a separate task result immediately, so a round writes and reads each row once.
"""

import math
from collections.abc import Hashable
from itertools import chain, pairwise

import pandas as pd
from dask import annotate
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed, delayed

_MAX_FAN_OUT = 16  # Above this, the extra tasks cost more than the copies that they save.


def shuffle_partitions(partitions: list[Delayed], column: Hashable, count: int) -> list[Delayed]:
    """Return `count` delayed frames, in which all rows with one value of `column` are together."""

    def route_rows(groups: list[list[Delayed]], targets: range) -> list[Delayed]:
        """Build the output frames `targets`. Each group of fragments is about one partition."""
        if len(targets) == 1:
            return [delayed(_concatenate_fragments)(list(chain(*groups)))]
        round_count = math.ceil(math.log(len(targets), _MAX_FAN_OUT))
        fan_out = math.ceil(len(targets) ** (1 / round_count))
        bounds = [targets.start + len(targets) * i // fan_out for i in range(fan_out + 1)]
        splits = [delayed(_split_rows)(group, column, count, bounds) for group in groups]
        outputs = []
        for branch, span in enumerate(pairwise(bounds)):
            with annotate(priority=1):  # Extract each fragment before the split is spilled.
                fragments = [split[branch] for split in splits]
            regrouped = [fragments[i : i + fan_out] for i in range(0, len(fragments), fan_out)]
            outputs += route_rows(regrouped, range(*span))
        return outputs

    return route_rows([[partition] for partition in partitions], range(count))


def _concatenate_fragments(fragments: list[pd.DataFrame]) -> pd.DataFrame:
    """An empty Parquet file has a categorical as unordered, and Dask would reject the mixture."""
    return concat(fragments, ignore_index=True, ignore_order=True)


def _split_rows(
    fragments: list[pd.DataFrame], column: Hashable, count: int, bounds: list[int]
) -> list[pd.DataFrame]:
    frame = _concatenate_fragments(fragments)
    targets = pd.util.hash_pandas_object(frame[column], index=False).to_numpy() % count
    return [frame[(start <= targets) & (targets < stop)] for start, stop in pairwise(bounds)]
