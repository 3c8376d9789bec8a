"""The shuffle for workers with little memory."""

import dask.dataframe
import pandas as pd
import pytest

from markovia.distributed.shuffle import shuffle_partitions


@pytest.mark.parametrize("count", [1, 2, 7, 17, 40])
def test_shuffle_groups_sequences_and_preserves_rows(frame, count):
    partitions = dask.dataframe.from_pandas(frame, 9).to_delayed()
    shards = dask.compute(*shuffle_partitions(partitions, "user", count), scheduler="synchronous")
    assert len(shards) == count
    assert sum(shard.user.nunique() for shard in shards) == frame.user.nunique()
    assert sorted(pd.concat(shards).time) == sorted(frame.time)
