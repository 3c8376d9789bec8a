"""Test data, and a Dask cluster of real processes on loopback."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from tests.distributed.helpers import MODEL, write_parquet_files


@pytest.fixture(scope="package")
def cluster_client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["disk", "cluster"])
def client(request):
    """The `client` argument for each kind of shard store."""
    return request.getfixturevalue("cluster_client") if request.param == "cluster" else None


@pytest.fixture(scope="package")
def frame():
    """Shuffled rows. One sequence has most of them, and the symbol "rare" occurs once."""
    rng = np.random.default_rng(0)
    states, data = MODEL.sample([9000, *rng.integers(1, 60, 80)], seed=0)
    keys = np.repeat([f"id{i}" for i in range(len(data))], data.lengths)
    symbols = np.where(data.values > 1, "up", "down").astype(object)
    symbols[-1] = "rare"
    columns = {"x": data.values, "label": states, "symbol": symbols}
    rows = pd.DataFrame({"user": keys, "time": np.arange(len(keys)), **columns})
    return rows.sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture(scope="package")
def input_directory(frame, tmp_path_factory):
    return write_parquet_files(frame, tmp_path_factory.mktemp("parquet") / "data")
