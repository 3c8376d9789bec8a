"""EM on worker processes, on loopback."""

import pickle
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import markovia as mk
from markovia.distributed import Partitions
from markovia.training.dataset import InMemoryDataset

from .cases import Case
from .timing import time_call, time_interleaved, time_median


@contextmanager
def start_workers(count, memory):
    scheduler_options = {"dashboard_address": "127.0.0.1:0"}
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": scheduler_options,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(
            n_workers=count, threads_per_worker=1, memory_limit=memory, silence_logs=50, **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def write_parquet(model, steps, file_row_count, is_interleaved=False):
    """Yield a reader of a Parquet directory of 1,000-step sequences, and the data in memory.

    If `is_interleaved`, the files are in time order, and each has a few steps of every sequence.
    """
    data = model.sample([1000] * (steps // 1000), seed=0).observations
    with tempfile.TemporaryDirectory() as directory:
        for offset in range(0, steps, file_row_count):
            rows = np.arange(offset, min(offset + file_row_count, steps))
            if is_interleaved:
                rows = rows % len(data) * 1000 + rows // len(data)
            values = data.values[rows].reshape(len(rows), -1)
            frame = pd.DataFrame(values).add_prefix("x").assign(who=rows // 1000, when=rows % 1000)
            frame.to_parquet(Path(directory, f"{offset}.parquet"), compression=None)
        yield partial(Partitions.from_parquet, directory, sequence="who", order="when"), data


def measure_scaling():
    model = Case("diagonal", 1, 16, "short").build_problem()[0]
    with (
        write_parquet(model, 100_000_000, 2_000_000) as (read_partitions, data),
        start_workers(1, 9e9) as one,
        start_workers(2, 4.5e9) as two,
    ):
        (one_worker_data, _), (two_worker_data, sharding_time) = (
            time_call(partial(read_partitions, client=each)) for each in (one, two)
        )
        steps = [
            partial(each.map_reduce, InMemoryDataset.run_e_step, model)
            for each in (one_worker_data, two_worker_data, InMemoryDataset(data))
        ]
        single, double, local = time_interleaved(*steps, min_seconds=40)
        shards = len(two_worker_data.store.shards)
        overhead = (
            time_median(partial(two_worker_data.map_reduce, InMemoryDataset.count_steps)) / shards
        )
    print(f"an E-step: one worker {single:.2f} s, two {double:.2f} s, two threads {local:.2f} s")
    print(
        f"sharding {sharding_time:.0f} s; {shards} shards, {overhead * 1e3:.1f} ms of overhead each"
    )
    statistics = InMemoryDataset(data.select_ranges(np.array([0]), np.array([1000]))).run_e_step(
        model
    )
    print(f"two workers: {local / double:.0%} of two threads, {single / double:.2f}x one worker")
    print(
        f"the model is {len(pickle.dumps(model)):,} bytes, and statistics "
        f"{len(pickle.dumps(statistics)):,}"
    )


def measure_larger_than_memory():
    model, memory = Case("diagonal", 14, 3, "short").build_problem()[0], 1e9
    with (
        write_parquet(model, 36_000_000, 150_000, True) as (read_partitions, data),
        start_workers(1, memory) as client,
    ):
        parts, sharding_time = time_call(partial(read_partitions, client=client))
        result, elapsed = time_call(
            partial(mk.baum_welch, model, parts, iterations=2, tolerance=None)
        )
        np.testing.assert_allclose(
            result.history,
            mk.baum_welch(model, data, iterations=2, tolerance=None).history,
            rtol=1e-9,
        )
        print(
            f"{data.values.nbytes / 1e9:.1f} GB on a worker with {memory / 1e9:.1f} GB: "
            f"sharding {sharding_time:.0f} s, two iterations {elapsed:.0f} s"
        )


BENCHMARKS = [measure_scaling, measure_larger_than_memory]
