"""Storage of shards between passes, with a deterministic map-reduce over them."""

import functools
import pickle
import tempfile
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import dask
import dask.dataframe as dd
from dask.delayed import Delayed, delayed
from distributed import Client, wait

from ..backends.statistics import Statistics, merge_statistics
from ..core.threads import disable_threading
from ..data.frames import ColumnSchema
from .sharding import Shard, build_shards

#: Takes a shard and its index. Its results merge with `+`.
type ShardTask = Callable[[Shard, int], Statistics]

_FAN_IN = 8


def connect_client(address: str) -> Client:
    """Connect to the scheduler at `address`, without changing Dask's default client."""
    return Client(address, set_as_default=False, timeout=10)


class ClusterShardStore:
    """Shards in the workers' memory, which spills to their disks.

    The scheduler keeps the task graph, so it recomputes the shards of a lost worker.
    """

    def __init__(self, shards: list[Delayed], client: Client) -> None:
        self.client, self.shards = client, client.compute(shards, optimize_graph=False)
        with client.as_current():
            wait(self.shards)
        client.gather([shard for shard in self.shards if shard.status == "error"][:1])

    def map_reduce(self, task: ShardTask) -> Statistics:
        client, count = self.client, len(self.shards)
        # As a future, the task and its model are serialized once for all shards.
        tasks = [client.submit(_return_task, task, pure=False)] * count
        futures = client.map(_run_task, tasks, self.shards, range(count), pure=False)
        while len(futures) > 1:
            groups = batched(futures, _FAN_IN, strict=False)
            futures = [client.submit(_merge_results, *group, pure=False) for group in groups]
        return futures[0].result()


def _return_task(task: ShardTask) -> ShardTask:
    return task


def _run_task(task: ShardTask, shard: Shard | None, index: int) -> Statistics:
    with disable_threading():  # The worker's threads already occupy its cores.
        return None if shard is None else task(shard, index)


def _merge_results(*results: Statistics) -> Statistics:
    return functools.reduce(merge_statistics, results)


class DiskShardStore:
    """Shards in a private temporary directory, loaded one at a time."""

    def __init__(self, shards: list[Delayed]) -> None:
        self.directory = tempfile.TemporaryDirectory(prefix="markovia-")
        self.paths = [Path(self.directory.name, str(index)) for index in range(len(shards))]
        writes = map(delayed(_write_shard), shards, self.paths, strict=True)
        with dask.config.set(temporary_directory=self.directory.name):
            dask.compute(*writes, scheduler="synchronous")

    def map_reduce(self, task: ShardTask) -> Statistics:
        result = None
        for index, path in enumerate(self.paths):
            with path.open("rb") as file:
                shard = pickle.load(file)
            if shard is not None:
                result = merge_statistics(result, task(shard, index))
        return result


def _write_shard(shard: Shard | None, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(shard, file, pickle.HIGHEST_PROTOCOL)


type ShardStore = ClusterShardStore | DiskShardStore


@dataclass(eq=False)
class ShardSource:
    """The frame that shards are built from. It is read again for the covariates of a formula."""

    frame: dd.DataFrame
    labels: Hashable
    client: Client | None
    latest_key: tuple[ColumnSchema, frozenset[str]] | None = None
    latest_store: ShardStore | None = None

    def get_store(self, schema: ColumnSchema, covariates: tuple[str, ...] = ()) -> ShardStore:
        """Build the shards with these columns, unless the previous call had the same ones."""
        key, client, store = (schema, frozenset(covariates)), self.client, self.latest_store
        if store is None or key != self.latest_key:
            shards = build_shards(self.frame, schema, self.labels, client, covariates)
            store = DiskShardStore(shards) if client is None else ClusterShardStore(shards, client)
            self.latest_key, self.latest_store = key, store
        return store
