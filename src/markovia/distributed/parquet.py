"""Reading Parquet files and directories as a Dask data frame."""

import glob
import json
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from pathlib import PurePosixPath

import dask.dataframe as dd
import fsspec
import pyarrow as pa
import pyarrow.dataset as ds

from ..core.files import FilePath

_SUFFIXES = ".parquet", ".parq", ".pq"
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(path: FilePath | list[FilePath], identifiers: list[Hashable]) -> dd.DataFrame:
    """Read files, skipping those in a directory that are under a name starting with . or _.

    A Hive key in `identifiers` keeps its text, unless it converts losslessly to integers.
    """
    filesystem, _, roots = fsspec.get_fs_token_paths(path)
    files = []
    for root in roots:
        # With a schema, discovery opens no file, so it passes over a README.
        discovered = ds.dataset(root, pa.schema([]), filesystem=filesystem).files
        files += [file for file in discovered if file == root or file.endswith(_SUFFIXES)]
    if not files:
        raise ValueError(f"the data is empty: there are no Parquet files in {path}")
    schema = ds.dataset(files[0], filesystem=filesystem).schema
    keys = [
        pa.field(name, _infer_key_type(values, name in identifiers))
        for name, values in _collect_hive_keys(files).items()
        if name not in schema.names
    ]
    metadata = {}
    if (description := schema.pandas_metadata) is not None:  # It would convert the keys again.
        columns = [each for each in description["columns"] if each["field_name"] in schema.names]
        metadata["pandas"] = json.dumps(description | {"columns": columns})
    dataset = {
        "schema": pa.schema([*schema, *keys], metadata),
        "partitioning": {"flavor": "hive", "schema": pa.schema(keys)},
    }
    options = {"index": False, "blocksize": "32MiB", "ignore_metadata_file": True}
    patterns = list(map(glob.escape, files))
    return dd.read_parquet(patterns, filesystem=filesystem, dataset=dataset, **options)


def _collect_hive_keys(files: list[str]) -> dict[str, list[str | None]]:
    """By name, the values in the directory names of the form `name=value`."""
    keys = defaultdict(list)
    for file in files:
        for directory in PurePosixPath(file).parent.parts:
            name, separator, value = directory.partition("=")
            if separator:
                keys[name].append(None if value == _NULL_KEY else value)
    return keys


def _infer_key_type(values: list[str | None], is_identifier: bool) -> pa.DataType:
    text = pa.array(values, pa.string())
    for dtype in [pa.int64()] if is_identifier else [pa.int64(), pa.float64()]:
        with suppress(pa.ArrowInvalid):
            if text.cast(dtype).cast(pa.string()).equals(text) or not is_identifier:
                return dtype
    return pa.string()
