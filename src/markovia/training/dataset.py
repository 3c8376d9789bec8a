"""Training data, and the backend passes over it.

Each pass is a function of sequences in memory, and its results merge by `+`. So data of any size
needs only `map_reduce`, which runs a pass on each part and sums the results.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density
from ..backends.interface import FlatEStep, LikelihoodSource, StateMask
from ..backends.observations import ValidatedObservations
from ..backends.selection import get_backend, move_to_device
from ..backends.statistics import SufficientStatistics
from ..core.arrays import Array, Floats, Integers, sum_weighted_logs
from ..core.validation import validate_non_negative_array, validate_shape
from ..data.frames import NO_SOURCE, ColumnSchema, FrameSource
from ..data.sequences import Observations, Sequences, as_sequences
from ..data.tensors import copy_to_host, is_tensor
from ..models.hmm import HMM
from ..models.labels import build_state_mask
from ..models.trellis import bind_trellis, count_path, run_e_step
from ..transitions.component import Purpose
from ..transitions.expansion import TrellisInputs

#: One sequence, `Sequences`, or a dataset such as `distributed.Partitions`.
type TrainingData = Observations | Dataset


class Dataset(ABC):
    """Sequences in one or more parts: in memory, on disk or on a cluster."""

    device: str | None = None  #: The GPU that runs its passes.
    source: FrameSource = NO_SOURCE  #: The library in which its results are data frames.

    @abstractmethod
    def map_reduce[T](self, task: Callable[..., T], *arguments: object) -> T:
        """The sum of `task(part, *arguments)` over the parts, each an `InMemoryDataset`."""

    @abstractmethod
    def load_into_memory(self) -> InMemoryDataset:
        """All the data, as one part."""

    @abstractmethod
    def get_representative_sample(self) -> Sequences:
        """Sequences that cover the range of the data, including every symbol and label."""

    @abstractmethod
    def with_schema(self, schema: ColumnSchema) -> Dataset:
        """The same data with the columns that `schema` selects, and nothing cached."""

    @abstractmethod
    def with_covariates(self, names: Iterable[str], lag_count: int = 0) -> Dataset:
        """The same data with only the covariates `names`. An unknown name raises `ValueError`.

        Its representative sample suits formulas with lags of up to `lag_count`.
        """

    def get_start_sample(self) -> Sequences:
        """A representative sample in which each sequence begins at a first step of the data."""
        return self.get_representative_sample()

    def copy_uncached(self) -> Dataset:
        """The same data, for a model with another emission or other states."""
        return self.with_schema(ColumnSchema())

    @cached_property
    def total_weight(self) -> float:
        """The weighted number of steps."""
        return self.map_reduce(InMemoryDataset.count_steps)

    @cached_property
    def step_count(self) -> int:
        """The unweighted number of steps."""
        return self.map_reduce(_count_rows)


def _count_rows(part: InMemoryDataset) -> int:
    return part.sequences.shape[0]


class InMemoryDataset(Dataset):
    """Weighted sequences in memory.

    The first pass validates them and caches the result, so all passes must use models with the
    same emission family and states. Other models need `copy_uncached`.
    """

    def __init__(self, sequences: Sequences, weights: Floats | None = None) -> None:
        self.sequences, self.weights, self.device = sequences, weights, sequences.device
        self.source = sequences.source.drop_parts()
        self.observations: ValidatedObservations | None = None
        self.state_mask: StateMask | None = None
        self._emission_size = 0

    def map_reduce[T](self, task: Callable[..., T], *arguments: object) -> T:
        return task(self, *arguments)

    def get_representative_sample(self) -> Sequences:
        return as_sequences(self.sequences)

    def load_into_memory(self) -> InMemoryDataset:
        return self

    def with_schema(self, schema: ColumnSchema) -> InMemoryDataset:
        return InMemoryDataset(as_sequences(self.sequences, schema, keep_tensor=True), self.weights)

    def with_covariates(self, names: Iterable[str], lag_count: int = 0) -> InMemoryDataset:
        return InMemoryDataset(self.sequences.select_covariates(names), self.weights)

    def with_device(self, device: str | None) -> InMemoryDataset:
        is_there = device == self.device
        return (
            self if is_there else InMemoryDataset(self.sequences.with_device(device), self.weights)
        )

    def bind_observations(self, model: HMM) -> LikelihoodSource:
        """As `HMM.bind_observations`, with cached validation."""
        if self.observations is None:
            self.state_mask = build_state_mask(self.sequences, model.vocabulary)
            self._emission_size = sum(values.size for values in model.emission.parameters.values())
            self.observations = model.emission.validate_observations(self.sequences)
        return LikelihoodSource(model.emission.density, self.observations, self.state_mask)

    def bind_model(self, model: HMM, purpose: Purpose = Purpose.POSTERIOR) -> TrellisInputs:
        """The arguments of a backend recursion over these sequences."""
        return bind_trellis(model, self.bind_observations(model), purpose)

    def compute_posteriors(self, model: HMM) -> Floats:
        table, source, expansion = self.bind_model(model)
        return get_backend().run_forward_backward(table, source, expansion.projection)[0]

    def find_viterbi_paths(self, model: HMM) -> tuple[Integers, Floats]:
        """The state of each step, and the log probability of each sequence's path."""
        table, source, expansion = self.bind_model(model, Purpose.VITERBI)
        path, totals = get_backend(self.sequences).run_viterbi(table, source)
        return expansion.collapse_path(path), totals

    def sum_weighted(self, sequence_values: Array) -> float:
        """The weighted sum of one value per sequence."""
        if self.weights is None:
            return float(sequence_values.sum())
        return sum_weighted_logs(self.weights, sequence_values)

    def get_step_weights(self) -> Floats | None:
        return None if self.weights is None else self.weights.repeat(self.sequences.lengths)

    def count_steps(self) -> float:
        """The weighted number of steps."""
        return self.sum_weighted(self.sequences.lengths)

    def find_missing(self, model: HMM) -> Array:
        """Whether each step is missing."""
        return self.bind_observations(model).observations.find_missing()

    def count_observed(self, model: HMM) -> float:
        """The weighted number of steps that are not missing."""
        steps = np.flatnonzero(self.find_missing(model))
        sequence_indices = np.searchsorted(self.sequences.last_indices, steps)
        missing_counts = np.bincount(sequence_indices, minlength=len(self.sequences))
        return self.sum_weighted(self.sequences.lengths - missing_counts)

    def compute_log_likelihood(self, model: HMM) -> float:
        table, source, _ = self.bind_model(model)
        return self.sum_weighted(get_backend(self.sequences).run_forward(table, source))

    def run_e_step(self, model: HMM, density: Density | None = None) -> SufficientStatistics:
        """The expected statistics of `model`, with any `density` in place of its emission's."""
        source = self.bind_observations(model)
        source.density = density or source.density
        return run_e_step(model, source, self.weights, self._emission_size)

    def prepare_e_step(self, model: HMM) -> FlatEStep | None:
        """As `Backend.prepare_e_step`, for a model whose table does not depend on the data."""
        backend, source = get_backend(self.sequences), self.bind_observations(model)
        return backend.prepare_e_step(model.table, source, self.weights, self._emission_size)

    def count_viterbi_paths(self, model: HMM) -> SufficientStatistics:
        """The statistics of the Viterbi paths, with their log probability as `log_likelihood`."""
        path, log_probabilities = self.find_viterbi_paths(model)
        return self.count_path(model, path, self.sum_weighted(log_probabilities))

    def count_path(
        self, model: HMM, path: Integers, log_likelihood: float = 0.0
    ) -> SufficientStatistics:
        """The statistics of known states."""
        statistics = count_path(model, self.bind_observations(model), path, self.weights)
        return replace(statistics, log_likelihood=log_likelihood)


def as_dataset(
    data: TrainingData, weights: ArrayLike | None, schema: ColumnSchema, device: str | None = None
) -> Dataset:
    """Convert training data to a dataset on `device`. Sequences of weight 0 are dropped."""
    if isinstance(data, Dataset):
        if weights is not None:
            raise ValueError(f"weights requires data in memory, not {type(data).__name__}")
        if device not in (None, "cpu"):
            raise ValueError(
                f"device={device!r} requires data in memory, not {type(data).__name__}"
            )
        return data.with_schema(schema)
    sequences = move_to_device(as_sequences(data, schema, keep_tensor=True), device)
    if weights is None:
        return InMemoryDataset(sequences)
    weights = validate_sequence_weights(weights, sequences)
    if not (is_used := weights > 0).any():
        raise ValueError("weights must have a positive entry, but all are 0")
    if not is_used.all():
        sequences = select_sequences(sequences, is_used).with_device(sequences.device)
    return InMemoryDataset(sequences, weights[is_used])


def validate_sequence_weights(weights: ArrayLike, sequences: Sequences) -> Floats:
    """Convert `weights` to an array with one non-negative number per sequence."""
    weights = copy_to_host(weights) if is_tensor(weights) else weights
    weights = validate_non_negative_array(weights, "weights", 1)
    validate_shape(weights.shape, (len(sequences),), "weights", "the sequences")
    return weights


def select_sequences(sequences: Sequences, selection: Array | list[int]) -> Sequences:
    """The whole sequences at these indices, or in this boolean mask."""
    return sequences.select_ranges(sequences.offsets[selection], sequences.lengths[selection])
