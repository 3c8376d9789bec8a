"""Grouping the rows of a Dask data frame into shards of complete sequences."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import compute
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof
from distributed import Client
from distributed.system import MEMORY_LIMIT

from ..data.frames import ColumnSchema, find_column_indices
from ..data.sequences import Sequences
from .shuffle import shuffle_partitions

SHARD_BYTES = 64 << 20
_MEMORY_FACTOR = 10  # Peak memory of shuffling, sorting and decoding, relative to the rows' size.
_LIBRARY_BYTES = 400_000_000  # Memory of a worker that holds no data.
_MIN_WORKER_BYTES = 500_000_000
_P2P_BUFFER_BYTES = 3_000_000_000  # Dask's peer-to-peer shuffle is faster, but cannot spill these.
_POSITION_COLUMN = "markovia position"


@dataclass
class Shard:
    """Complete sequences, and the value of the order column at each step if there is one."""

    sequences: Sequences
    times: pd.api.extensions.ExtensionArray | None

    def __sizeof__(self) -> int:
        """Dask decides from this size when to spill a shard."""
        data = self.sequences
        covariates = map(data.covariates.get_column, data.covariates)
        return sum(map(sizeof, [data.values, data.lengths, data.labels, self.times, *covariates]))


def build_shards(
    frame: dd.DataFrame,
    schema: ColumnSchema,
    labels: Hashable,
    client: Client | None,
    covariates: tuple[str, ...] = (),
) -> list[Delayed]:
    """Return delayed shards that fit the memory of one thread. An empty shard is None."""
    thread_memory, thread_count, method = _plan_shuffle(client)
    if frame.index.name in covariates and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    frame_names = {str(name): name for name in frame.columns}
    extra_columns = [frame_names.get(name, name) for name in covariates]
    columns = *(schema.columns or ()), schema.sequence, schema.order, labels, *extra_columns
    names = [name for name in dict.fromkeys(columns) if name is not None]
    find_column_indices(names, frame.columns)
    frame, key = frame[names], schema.sequence
    if schema.order is None:
        meta = frame._meta.assign(**{_POSITION_COLUMN: 0})
        frame = frame.map_partitions(_add_position_column, meta=meta)
    row_bytes = sum(8 if dtype.kind in "biufM" else 64 for dtype in frame.dtypes)

    counts = frame.map_partitions(_count_rows, key, meta=_count_rows(frame._meta, key))
    groups = counts.groupby(key, dropna=False, observed=True)["rows"]
    split_count = math.ceil(frame.npartitions / 16)
    totals = groups.agg(["sum", "count"], split_out=split_count, shuffle_method="tasks")
    queries = totals["sum"].sum(), totals["sum"].nlargest(1), totals["count"].max()
    row_count, longest, max_partition_count = compute(*queries, scheduler=client or "synchronous")
    if not row_count:
        raise ValueError("the data is empty")
    if (required_bytes := int(longest.iloc[0]) * row_bytes * _MEMORY_FACTOR) > thread_memory:
        raise ValueError(
            f"sequence {longest.index.tolist()[0]!r} has {longest.iloc[0]:,} rows and requires "
            f"about {required_bytes / 1e6:,.0f} MB, but a worker has {thread_memory / 1e6:,.0f} MB "
            "per thread: increase the workers' memory, or split the sequence"
        )

    shard_bytes = min(SHARD_BYTES, thread_memory // (4 * _MEMORY_FACTOR))
    shard_count = thread_count * math.ceil(row_count * row_bytes / shard_bytes / thread_count)
    if max_partition_count == 1 and shard_count <= 2 * frame.npartitions <= 8 * shard_count:
        partitions = frame.to_delayed()  # Already grouped by sequence, and near the target size.
    elif method == "spilling":
        partitions = shuffle_partitions(frame.to_delayed(), key, shard_count)
    else:
        options = {"npartitions": shard_count, "ignore_index": True, "shuffle_method": method}
        partitions = frame.shuffle(key, **options).to_delayed()
    return [
        delayed(_create_shard)(partition, schema, labels, covariates) for partition in partitions
    ]


def _plan_shuffle(client: Client | None) -> tuple[int, int, str]:
    """Return the bytes available to each thread, the thread count and the shuffle method."""
    if client is None:
        return MEMORY_LIMIT, 1, "disk"
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    if not workers:
        raise ValueError("the Dask cluster has no workers")
    limits = np.array([worker["memory_limit"] or MEMORY_LIMIT for worker in workers])
    if limits.min() < _MIN_WORKER_BYTES:
        raise ValueError(
            f"a worker's memory limit is {limits.min() / 1e6:,.0f} MB, but must be at least "
            f"{_MIN_WORKER_BYTES / 1e6:,.0f} MB, or its libraries alone pause it indefinitely"
        )
    thread_counts = [worker["nthreads"] for worker in workers]
    thread_memory = (limits - _LIBRARY_BYTES) // thread_counts
    method = "p2p" if min(thread_memory * thread_counts) > _P2P_BUFFER_BYTES else "spilling"
    return int(thread_memory.min()), sum(thread_counts), method


def _add_position_column(frame: pd.DataFrame, partition_info: dict[str, int]) -> pd.DataFrame:
    positions = (partition_info["number"] << 40) + np.arange(len(frame))
    return frame.assign(**{_POSITION_COLUMN: positions})


def _count_rows(frame: pd.DataFrame, column: Hashable) -> pd.DataFrame:
    counts = frame[column].value_counts(dropna=False, sort=False).rename("rows")
    return counts.loc[counts > 0].reset_index()


def _create_shard(
    frame: pd.DataFrame, schema: ColumnSchema, labels: Hashable, covariates: tuple[str, ...]
) -> Shard | None:
    """Sort the rows, so that the shard does not depend on their order after the shuffle."""
    if not len(frame):
        return None
    columns, key, order = schema
    if frame[key].isna().any():
        raise ValueError(f"sequence column {key!r} must not contain missing values")
    sort_columns = [key, _POSITION_COLUMN if order is None else order]
    frame = frame.sort_values(sort_columns, ignore_index=True)
    row_keys = frame[key]

    def format_location(row: int) -> str:
        return f"a row of sequence {row_keys[row : row + 1].tolist()[0]!r}"

    sequences = Sequences.from_frame(
        frame, columns, sequence=key, order=order, labels=labels, locate=format_location
    )
    times = None if order is None else frame[order].array.copy()
    return Shard(sequences.with_keys(sequences.keys).select_covariates(covariates), times)
