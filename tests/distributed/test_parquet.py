"""The discovery of files and Hive keys in a Parquet directory."""

import pandas as pd
import polars as pl
import pytest

from markovia.distributed import Partitions


def load_sequences(path, **options):
    data = Partitions.from_parquet(path, "v", sequence="s", **options).load_into_memory().sequences
    return dict(zip(data.keys.tolist(), (values.tolist() for values in data), strict=True))


def test_hidden_and_other_files_are_skipped(tmp_path):
    directory = tmp_path / "_data"
    for index, name in enumerate(["2", "10", ".copy", "_old", "_temporary/0/a", ".trash/a"]):
        path = directory / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"s": [1], "v": [index]}).to_parquet(path)
    (directory / "0-README.md").write_text("notes")
    assert load_sequences(directory) == {1: [0, 1]}
    assert load_sequences(directory / "[0-9]*.parquet") == {1: [0, 1]}
    assert load_sequences(directory.rename(tmp_path / "data[1]")) == {1: [0, 1]}


def test_truncated_file_is_not_skipped(tmp_path):
    pd.DataFrame({"s": [1], "v": [1]}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_bytes(b"PAR1")
    with pytest.raises(ValueError, match=r"b\.parquet"):
        load_sequences(tmp_path)


@pytest.mark.parametrize(
    "keys", [["007", "7"], [5, 2**40], ["a/b c", "é"], ["1.1", "1.10"], pd.Categorical(["a", "b"])]
)
def test_hive_sequence_keys_keep_their_values(tmp_path, keys):
    pd.DataFrame({"s": keys, "v": [0, 1]}).to_parquet(tmp_path, partition_cols=["s"])
    assert load_sequences(tmp_path) == {keys[0]: [0], keys[1]: [1]}


@pytest.mark.parametrize(
    "times",
    [
        [-1, 9, 10],
        ["01", "02", "10"],
        [2.5, 9, 10],
        ["2023-12-31", "2024-01-01"],
        pd.Categorical([9, 10]),
        pd.date_range("2024-01-09", periods=3),
        pd.date_range("2024-01-09", periods=3, tz="UTC"),
        pd.array([9, 10], "Int64"),
    ],
)
def test_hive_key_orders_rows(tmp_path, times):
    values = list(range(len(times)))
    pd.DataFrame({"s": 1, "t": times, "v": values}).to_parquet(tmp_path, partition_cols=["t"])
    assert load_sequences(tmp_path, order="t") == {1: values}


def test_hive_key_that_the_files_also_store(tmp_path):
    pl.DataFrame({"s": [1, 2], "v": [0, 1]}).write_parquet(tmp_path, partition_by="s")
    assert load_sequences(tmp_path) == {1: [0], 2: [1]}
