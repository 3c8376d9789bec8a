"""Grouping rows into shards."""

from unittest.mock import Mock

import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.distributed import Partitions
from tests.distributed.helpers import KEY_COLUMNS, MODEL


def test_files_already_grouped_by_sequence(frame, client, tmp_path):
    for index, (_, rows) in enumerate(frame.groupby(frame.user.str[-1] < "5")):
        rows.to_parquet(tmp_path / f"{index}.parquet")
    partitions = Partitions.from_parquet(tmp_path, "x", **KEY_COLUMNS, client=client)
    expected = MODEL.log_likelihood(mk.Sequences.from_frame(frame, "x", **KEY_COLUMNS)).sum()
    assert_allclose(mk.baum_welch(MODEL, partitions, iterations=0).log_likelihood, expected)


def test_default_order_is_file_order(frame, input_directory, client):
    partitions = Partitions.from_parquet(input_directory, "x", sequence="user", client=client)
    expected = MODEL.log_likelihood(mk.Sequences.from_frame(frame, "x", sequence="user")).sum()
    assert_allclose(mk.baum_welch(MODEL, partitions, iterations=0).log_likelihood, expected)


def test_sequence_exceeds_memory_limit(input_directory, monkeypatch):
    monkeypatch.setattr("markovia.distributed.sharding.MEMORY_LIMIT", 2_000_000)
    with pytest.raises(ValueError, match="sequence 'id0' has 9,000 rows"):
        Partitions.from_parquet(input_directory, "x", **KEY_COLUMNS)


@pytest.mark.parametrize(
    ("memory_limits", "message"),
    [([], "no workers"), ([0, 499e6], "is 499 MB"), ([0, 600e6], "has 2 MB per thread")],
)
def test_insufficient_workers(input_directory, memory_limits, message, monkeypatch):
    """A limit of 0 means unlimited. Each worker has 100 threads."""
    workers = [{"memory_limit": limit, "nthreads": 100} for limit in memory_limits]
    client = Mock(**{"scheduler_info.return_value": {"workers": dict(enumerate(workers))}})
    monkeypatch.setattr(
        "markovia.distributed.sharding.compute",
        lambda *queries, scheduler: [query.compute(scheduler="synchronous") for query in queries],
    )
    with pytest.raises(ValueError, match=message):
        Partitions.from_parquet(input_directory, "x", **KEY_COLUMNS, client=client)
