"""A training data set that is split into shards."""

import secrets
import shutil
from collections.abc import Callable, Hashable, Iterable
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from ..core.arrays import as_matrix
from ..core.files import FilePath
from ..data.frames import ColumnSchema, as_names, find_column_indices
from ..data.sequences import Sequences, as_sequences, concatenate_sequences
from ..models.chain import MarkovChain
from ..models.columns import (
    Columns,
    build_index_columns,
    build_score_columns,
    build_state_columns,
    rename_collisions,
)
from ..models.higher_order import HigherOrderChain
from ..models.hmm import HMM
from ..training.dataset import Dataset, InMemoryDataset
from ..training.subsampling import draw_stratified, split_windows
from .coverage import CovariateWindows
from .parquet import read_parquet
from .sharding import Shard
from .stores import ShardSource, ShardStore

type DiscreteTimeModel = HMM | MarkovChain | HigherOrderChain

_SAMPLE_STEP_COUNT = 100_000  # Excludes the steps of `_sample_distinct_values`.
_MAX_SYMBOL_COUNT = 1_000_000


class Partitions(Dataset):
    """Sequences in shards, on a Dask cluster or in a temporary directory on this machine.

    Create one with `from_parquet` or `from_dask`, and pass it as the data of `fit`, `baum_welch`,
    `viterbi_training`, `fit_labelled` or `fit_chain`. Each sequence lies in exactly one shard.

    Args:
        source: The frame to read, its column of labels, and the client of a cluster if any.
        schema: The names of the observation, sequence and order columns.

    Attributes:
        store: The storage that holds the shards.
        schema: The names of the observation, sequence and order columns.
        covariate_names: The covariates that the shards hold.
    """

    def __init__(self, source: ShardSource, schema: ColumnSchema) -> None:
        self._source, self._has_default_columns = source, schema.columns is None
        if schema.columns is None:
            roles = schema.sequence, schema.order, source.labels
            columns = tuple(name for name in source.frame.columns if name not in roles)
            schema = schema._replace(columns=columns)
        self.schema, self.covariate_names = schema, tuple[str, ...]()
        self.store: ShardStore = source.get_store(schema)
        self._lag_count = 0

    @classmethod
    def from_parquet(
        cls,
        path: FilePath | list[FilePath],
        columns: Hashable | Iterable[Hashable] = None,
        *,
        sequence: Hashable,
        order: Hashable = None,
        labels: Hashable = None,
        client: Client | None = None,
    ) -> Self:
        """Read Parquet files, and group their rows by sequence.

        Args:
            path: A file, directory, glob pattern or list of files that every worker can read. In
                a directory, names that start with . or _ are skipped, and Hive keys are columns.
            columns: The D observation columns. By default, all that have no other role.
            sequence: The column that identifies each row's sequence.
            order: The column that sorts each sequence. By default, rows keep the files' order.
            labels: A column of known states, which is null where the state is unknown.
            client: The client of a Dask cluster. With None, shards go to a temporary directory.

        Returns:
            The sharded sequences.

        Raises:
            FileNotFoundError: If a local `path` does not exist.
            ValueError: As in `from_dask`.
        """
        if isinstance(path, str | Path) and "://" not in str(path):
            path = str(Path(path).absolute())
            if "*" not in path and not Path(path).exists():
                raise FileNotFoundError(2, "No such file or directory", path)
        frame = read_parquet(path, identifiers=[sequence, labels])
        return cls.from_dask(
            frame, columns, sequence=sequence, order=order, labels=labels, client=client
        )

    @classmethod
    def from_dask(
        cls,
        frame: dd.DataFrame,
        columns: Hashable | Iterable[Hashable] = None,
        *,
        sequence: Hashable,
        order: Hashable = None,
        labels: Hashable = None,
        client: Client | None = None,
    ) -> Self:
        """Group the rows of a Dask data frame by sequence. Any shuffle runs in this call.

        Args:
            frame: One row per step. The rows of a sequence may be in any partitions.
            columns: The D observation columns. By default, all that have no other role.
            sequence: The column that identifies each row's sequence.
            order: The column that sorts each sequence. By default, rows keep the frame's order.
            labels: A column of known states, which is null where the state is unknown.
            client: The client of a Dask cluster. With None, shards go to a temporary directory.

        Returns:
            The sharded sequences.

        Raises:
            ValueError: If the data is empty, a column does not exist, a `sequence` or `order`
                value is null, a sequence exceeds the memory of one worker thread, or the cluster
                has no workers or one with under 500 MB.
        """
        if not len(frame.columns):
            raise ValueError("the data is empty: there are no Parquet files or columns")
        if sequence is None:
            raise ValueError("sequence must name a column, got None; memory-map a single sequence")
        schema = ColumnSchema(None if columns is None else as_names(columns), sequence, order)
        return cls(ShardSource(frame.copy(), labels, client), schema)

    def with_schema(self, schema: ColumnSchema) -> Self:
        """Return a view of the same shards with the observation columns `schema.columns`."""
        if not schema.columns:
            return self
        find_column_indices(schema.columns, self.schema.columns or ())
        view = copy(self)
        view.schema = self.schema._replace(columns=schema.columns)
        view._has_default_columns = False
        return view

    def with_covariates(self, names: Iterable[str], lag_count: int = 0) -> Self:
        """Return the same sequences in shards that also hold the columns `names`, as covariates.

        Default observation columns then exclude `names`, unless that would leave none. The
        representative sample holds each level with the `lag_count` steps before and after it.
        """
        names, columns = tuple(dict.fromkeys(names)), self.schema.columns or ()
        if set(names) == set(self.covariate_names) and lag_count <= self._lag_count:
            return self
        if self._has_default_columns:
            columns = tuple(name for name in columns if str(name) not in names) or columns
        view = copy(self)
        vars(view).pop("_sample", None)
        view.schema, view.covariate_names = self.schema._replace(columns=columns), names
        view._lag_count = lag_count
        view.store = self._source.get_store(view.schema, names)
        return view

    def map_reduce[T](self, task: Callable[..., T], *arguments: object) -> T:
        """Return the sum of `task(dataset, *arguments)` over the shards, added in a fixed order."""
        result: T = self.store.map_reduce(partial(_apply_to_shard, self.schema, task, arguments))
        return result

    def load_into_memory(self) -> InMemoryDataset:
        """Return all sequences as one data set in this process."""
        return InMemoryDataset(concatenate_sequences(self.map_reduce(_sample_windows, 1.0)))

    def get_representative_sample(self) -> Sequences:
        """Return about 100,000 steps of all shards, plus every symbol, label, level and extreme."""
        sample, schema = self._sample, self.schema
        return sample if sample.columns == schema.columns else as_sequences(sample, schema)

    @cached_property
    def _sample(self) -> Sequences:
        is_large = self.total_weight > 1.5 * _SAMPLE_STEP_COUNT
        rate = _SAMPLE_STEP_COUNT / self.total_weight if is_large else 1.0
        windows = self.map_reduce(_sample_windows, rate)
        if self.covariate_names and not is_large:  # Repeated rows would shift a spline's knots.
            return concatenate_sequences(windows)
        sample = concatenate_sequences(windows + self.map_reduce(_sample_distinct_values))
        if not self.covariate_names:
            return sample
        coverage = self.map_reduce(CovariateWindows.from_dataset, max(self._lag_count, 1))
        return coverage.extend_sample(sample)

    def get_start_sample(self) -> Sequences:
        """Return the first steps of up to about 100,000 sequences, plus every level."""
        rate = min(_SAMPLE_STEP_COUNT / self.map_reduce(_count_sequences), 1.0)
        sample = concatenate_sequences(self.map_reduce(_sample_first_steps, rate))
        if rate == 1 or not self.covariate_names:
            return sample
        return self.map_reduce(_cover_first_steps).extend_sample(sample)

    def score(self, model: DiscreteTimeModel, output_directory: FilePath) -> None:
        """Write the log-likelihood of each sequence to a new Parquet directory.

        The output has S rows, with the sequence column, `steps` and `log_likelihood`.

        Args:
            model: The model that scores the sequences.
            output_directory: A new directory, at the same path on the workers and this machine.
                It appears only when it is complete.

        Raises:
            ValueError: If `output_directory` exists or is not shared, or an observation is invalid.
        """
        self._select_inputs(model)._write_directory(partial(_score_shard, model), output_directory)

    def decode(self, model: HMM, output_directory: FilePath, *, probabilities: bool = True) -> None:
        """Write the Viterbi state and the posteriors of each step to a new Parquet directory.

        The output has T rows, sorted by sequence within each file. Its columns are the sequence
        column, the order column or `step`, the observations, `state`, and `p_NAME` for each of
        the N states. A result column whose name is already used gets the prefix `decoded_`.

        Args:
            model: The model that decodes the sequences.
            output_directory: A new directory, at the same path on the workers and this machine.
                It appears only when it is complete.
            probabilities: Whether to compute and write the posteriors.

        Raises:
            ValueError: If `output_directory` exists or is not shared, or an observation is invalid.
            ImpossibleSequenceError: If a sequence has probability zero under `model`.
        """
        compute = partial(_decode_shard, model, probabilities)
        self._select_inputs(model)._write_directory(compute, output_directory)

    def _select_inputs(self, model: DiscreteTimeModel) -> Self:
        """Return shards that hold the covariates of `model`."""
        if isinstance(model, HMM) and model.covariate_names:
            return self.with_schema(model.schema).with_covariates(model.covariate_names)
        return self

    def _write_directory(self, compute: Callable[[Shard], Columns], directory: FilePath) -> None:
        """Write one file per shard to a hidden directory, then rename it atomically."""
        target = Path(directory).absolute()
        if target.exists():
            raise ValueError(f"the output directory {directory} already exists")
        staging = target.with_name(f".{target.name}.{secrets.token_hex(4)}.unfinished")
        staging.mkdir()
        try:
            paths = self.store.map_reduce(partial(_write_results, compute, staging))
            if not all(path.exists() for path in paths):
                raise ValueError(f"the workers and this machine must share {target.parent}")
            staging.rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _apply_to_shard[T](
    schema: ColumnSchema, task: Callable[..., T], arguments: Iterable[object], shard: Shard, _: int
) -> T:
    return task(InMemoryDataset(as_sequences(shard.sequences, schema)), *arguments)


def _sample_windows(dataset: InMemoryDataset, rate: float) -> list[Sequences]:
    if rate == 1:
        return [dataset.sequences]
    offsets, lengths, _ = split_windows(dataset.sequences, _SAMPLE_STEP_COUNT // 32)
    selected = draw_stratified(np.full(len(offsets), rate))
    return [dataset.sequences.select_ranges(offsets[selected], lengths[selected])]


def _count_sequences(dataset: InMemoryDataset) -> int:
    return len(dataset.sequences)


def _sample_first_steps(dataset: InMemoryDataset, rate: float) -> list[Sequences]:
    data = dataset.sequences
    offsets = data.offsets[draw_stratified(np.full(len(data), rate))]
    return [data.select_ranges(offsets, np.ones_like(offsets))]


def _cover_first_steps(dataset: InMemoryDataset) -> CovariateWindows:
    return CovariateWindows.from_dataset(InMemoryDataset(_sample_first_steps(dataset, 1.0)[0]), 0)


def _sample_distinct_values(dataset: InMemoryDataset) -> list[Sequences]:
    """Select one step for each symbol and label, and the extremes of each numeric column."""
    data, rows = dataset.sequences, []
    for column in [*as_matrix(data.values).T, *([] if data.labels is None else [data.labels])]:
        observed = pd.Series(column, copy=False).dropna()
        if column.dtype.kind in "iuf" and len(observed):
            rows.append([observed.idxmin(), observed.idxmax()])
            if len(observed) < len(column) / 10:  # Windows would contain too few of its values.
                rows.append(observed.index[:: len(observed) // 1000 + 1])
        if column.dtype.kind != "f" or (observed[:1000] % 1 == 0).all():
            rows.append(observed.drop_duplicates().index[:_MAX_SYMBOL_COUNT])
    offsets = np.unique(np.concatenate([[0], *rows]).astype(np.int64))
    return [data.select_ranges(offsets, np.ones_like(offsets))]


def _score_shard(model: DiscreteTimeModel, shard: Shard) -> Columns:
    data = shard.sequences
    return build_score_columns(data, model.log_likelihood(data), data.schema.sequence)


def _decode_shard(model: HMM, probabilities: bool, shard: Shard) -> Columns:
    data = shard.sequences
    columns = build_index_columns(data, data.schema.sequence, shard.times)
    columns.update(zip(data.columns or (), as_matrix(data.values).T, strict=True))
    names = model.decode_states(np.arange(model.n_states))
    names = names.astype(str) if names.dtype == object else names
    states = names[model.viterbi(data).indices]
    results = build_state_columns(
        model.vocabulary, states, model.smooth(data) if probabilities else None
    )
    return columns | rename_collisions(results, columns)


def _write_results(
    compute: Callable[[Shard], Columns], directory: Path, shard: Shard, index: int
) -> list[Path]:
    path = directory / f"part-{index:05}.parquet"
    pd.DataFrame(compute(shard), copy=False).to_parquet(path, index=False)
    return [path]
