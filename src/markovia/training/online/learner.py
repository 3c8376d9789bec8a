"""`OnlineEM`: stepwise EM (Cappé and Moulines, 2009) on blocks of a stream, or on sequences."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...backends.interface import LikelihoodSource
from ...backends.selection import get_backend
from ...backends.statistics import SufficientStatistics
from ...core.arrays import Floats, Integers, divide_or_zero
from ...core.errors import ImpossibleSequenceError, prefix_errors
from ...core.files import FilePath
from ...core.serialization import save
from ...core.validation import (
    validate_array,
    validate_distributions,
    validate_integer,
    validate_non_negative,
    validate_positive_array,
    validate_shape,
)
from ...data.sequences import Observations, Sequences, as_sequences
from ...models.hmm import HMM
from ...models.stream import is_single_observation
from ...models.stream_history import StreamHistory
from ..constraints import ParameterConstraints
from ..dataset import InMemoryDataset
from ..objective import Objective
from ..priors import JointPrior, Priors
from .statistics import blend_statistics, export_statistics, restore_statistics, simulate_statistics

#: The range of the number of steps that the statistics cover, as fractions of all steps so far.
#: Early statistics come from poor models, and a shorter window gives EM more iterations.
_WINDOW_FRACTIONS = 1 / 32, 1 / 4
#: Within that range, the window has this many steps, and this many for each parameter entry.
_MIN_WINDOW, _MIN_WINDOW_PER_ENTRY = 5000, 50
_MAX_STEP_SIZE = 0.2  # The largest weight of one E-step in the statistics.
_MIN_BLOCK_LENGTH = 16


class OnlineEM:
    """Updates a model from blocks of one sequence, or from whole sequences, in constant memory.

    It keeps a running sum of expected statistics, and runs an M-step after each block. An update
    that raises an error changes nothing. Use it from one thread at a time.

    Args:
        model: The initial `HMM`, without covariates, durations or times. Its zeros stay zero.
        weight: The number of steps that `model` counts as, such as the number it was fitted to.
        half_life: The number of steps after which an observation has half its weight, to follow
            parameters that drift. By default, the model converges as a fit to all the data does.
        fixed: Names of parameters that keep their values in `model`.
        prior: By parameter name, a conjugate prior. A concentration or shape below 1 acts as 1,
            because later data could not raise a zero.
        pseudocounts: A count for each entry of every probability parameter, instead of the default
            prior's. 0 gives maximum likelihood.
        state: The progress of an earlier learner, from its `arguments`.

    Attributes:
        model: The current estimate.
        steps: The number of observations so far.
        log_likelihood: Their total log density, each under the model from before its block.

    Raises:
        ValueError: If an argument is invalid, or online EM does not apply to `model`.
    """

    def __init__(
        self,
        model: HMM,
        *,
        weight: float = 1000.0,
        half_life: float | None = None,
        fixed: str | Iterable[str] = (),
        prior: Priors | None = None,
        pseudocounts: float | None = None,
        state: Sequence[Any] | None = None,
    ) -> None:
        if isinstance(fixed, Mapping):
            raise ValueError("fixed must be parameter names, not a dictionary of values or masks")
        self.fixed = [fixed] if isinstance(fixed, str) else list(fixed)
        constraints = ParameterConstraints(model, self.fixed)
        if variant := model.variant or (model.designs and "covariates"):
            raise ValueError(f"online EM does not apply to a model with {variant}")
        self.weight, self.half_life = _validate_step_count(weight, "weight"), half_life
        if half_life is not None:
            self.half_life = _validate_step_count(half_life, "half_life")
        self.prior, self.pseudocounts = prior, pseudocounts
        counts = validate_non_negative(pseudocounts or 0.0, "pseudocounts")
        joint = JointPrior(constraints, counts, 0.0, pseudocounts != 0, prior).remove_sparsity()
        self._objective = Objective(InMemoryDataset(as_sequences([0])), constraints, joint)
        self.model, self.steps, self.log_likelihood = model, 0, 0.0
        self._iterate = model  # That of the E-steps, which `model` averages.
        self._entry_count = sum(values.size for values in model.parameters.values())
        self._statistics = simulate_statistics(model, 1.0 if state else self.weight)
        self._total_weight = self.weight  # That of the statistics, after forgetting.
        self._filtered: Floats | None = None  # Of the stream's last step.
        self._history = StreamHistory(model)
        if state is not None:
            with prefix_errors("state is invalid: ", TypeError, OverflowError):
                self._restore_state(state)

    def update(self, block: Observations) -> HMM:
        """Learn from the next observations of one sequence.

        Args:
            block: One observation or T consecutive ones, which follow those of the last call.

        Returns:
            The updated `model`.

        Raises:
            ValueError: If `block` is invalid, or the model has end probabilities.
            ImpossibleSequenceError: If an observation has probability 0, given the earlier ones.
        """
        if self.model.end is not None:
            raise ValueError(
                "a model with end probabilities needs whole sequences: use update_sequences"
            )
        if is_single_observation(self.model.emission, block):
            block = [block]
        if isinstance(block, Sized) and not len(block):
            return self.model
        if len(data := as_sequences(block, self.model.schema)) > 1:
            raise ValueError(f"block holds {len(data):,} sequences: use update_sequences")
        learner = copy.copy(self)
        learner._process_range(data, 0, len(data.values))
        vars(self).update(vars(learner))
        return self.model

    def update_sequences(self, data: Observations) -> HMM:
        """Learn from whole sequences. The next `update` then starts a new one.

        Args:
            data: One sequence, or S `Sequences`.

        Returns:
            The updated `model`.

        Raises:
            ValueError: If `data` is invalid.
            ImpossibleSequenceError: If a sequence has probability 0.
        """
        data, learner, index = as_sequences(data, self.model.schema), copy.copy(self), 0
        while index < len(data):
            start, length = data.offsets[index], learner._get_block_length()
            learner._filtered, learner._history.last_steps = None, None
            if data.lengths[index] > 2 * length and self.model.end is None:
                stop = index + 1
                learner._process_range(data, start, start + data.lengths[index])
            else:
                stop = max(int(np.searchsorted(data.last_indices, start + length)), index + 1)
                learner._process_block(data, start, data.lengths[index:stop], is_whole=True)
            index = stop
        learner._filtered, learner._history.last_steps = None, None
        vars(self).update(vars(learner))
        return self.model

    def __copy__(self) -> OnlineEM:
        """A copy whose updates do not affect this learner."""
        learner = object.__new__(type(self))
        vars(learner).update(vars(self), _history=copy.copy(self._history))
        return learner

    def _compute_window(self) -> float:
        """The number of steps over which the weight of an observation falls by a factor of e."""
        low, high = ((self.weight + self.steps) * each for each in _WINDOW_FRACTIONS)
        if self.half_life is not None:
            return min(self.half_life / math.log(2), high)
        return min(max(_MIN_WINDOW, _MIN_WINDOW_PER_ENTRY * self._entry_count, low), high)

    def _get_block_length(self) -> int:
        return max(int(_MAX_STEP_SIZE * self._compute_window()), _MIN_BLOCK_LENGTH)

    def _process_range(self, data: Sequences, start: int, stop: int) -> None:
        """Continue the stream over the rows from `start` to `stop`, in blocks."""
        while start < stop:
            length = self._get_block_length()
            length = length if start + 1.5 * length < stop else stop - start
            self._process_block(data, start, np.array([length]), is_whole=False)
            start += length

    def _process_block(
        self, data: Sequences, start: int, lengths: Integers, is_whole: bool
    ) -> None:
        """Run an E-step on consecutive ranges of `data` from the row `start`, and an M-step."""
        block = data.select_ranges(start + np.cumsum(lengths) - lengths, lengths)
        block = block._replace_fields(locate=partial(_format_location, data, start))
        try:
            if is_whole:
                statistics = InMemoryDataset(block).run_e_step(self._iterate)
            else:
                self._history.model = self._iterate
                source, _, self._history.last_steps = self._history.bind_block(block, self.steps)
                statistics = self._continue_e_step(source)
        except ImpossibleSequenceError as error:
            row = start + int(block.offsets[error.sequence]) + error.step
            index = int(np.searchsorted(data.last_indices, row))
            message = (
                f"the observation at {data.format_location(row)} is impossible under the model"
            )
            raise ImpossibleSequenceError(message, index, row - data.offsets[index]) from None
        self._run_m_step(statistics, len(block.values))

    def _continue_e_step(self, source: LikelihoodSource) -> SufficientStatistics:
        """The statistics of a block given the stream's past, with the transition into it."""
        table, previous = self._iterate.table, self._filtered
        if previous is not None:
            sources, targets, weights = table.edges
            pairs = previous[sources] * weights
            table = table.create_continuation(
                np.bincount(targets, pairs, len(previous)).astype(np.float64)
            )
        statistics = get_backend().run_e_step(table, source, None, self._entry_count)
        counts = statistics.transitions
        self._filtered = counts.ends / counts.ends.sum()
        if previous is None:
            return statistics
        pairs = divide_or_zero(pairs, table.initial[targets]) * counts.starts[targets]
        edges = counts.edges + table.scatter_edges(pairs)
        return replace(statistics, transitions=replace(counts, starts=0 * previous, edges=edges))

    def _run_m_step(self, statistics: SufficientStatistics, step_count: int) -> None:
        """Blend in the `statistics` of `step_count` steps, and update both models."""
        age, step_size = self.weight + self.steps, -math.expm1(-step_count / self._compute_window())
        # The sums stand for all the steps that are not forgotten, so that priors keep their weight.
        total = min(age + step_count, (self.half_life or math.inf) / math.log(2))
        factors = (1 - step_size) * total / self._total_weight, step_size * total / step_count
        sums = blend_statistics(self._statistics, statistics, *factors)
        iterate = self._objective.run_m_step(self._iterate, sums)
        sums.emission = iterate.emission.recenter_statistics(sums.emission)
        self._iterate, self._statistics, self._total_weight = iterate, sums, total
        self.steps += step_count
        self.log_likelihood += statistics.log_likelihood
        if self.half_life is not None:
            self.model = iterate
            return
        # Polyak averaging, with weights that grow linearly, removes the noise of a short window.
        fraction = 1 - (age / (age + step_count)) ** 2
        old, new = self.model.parameters, iterate.parameters
        domains = self._objective.constraints.domains.items()
        values = {
            name: each.interpolate_values(old[name], new[name], fraction) for name, each in domains
        }
        self.model = iterate.replace_unchecked(values)

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that resume this learner."""
        totals = [self.steps, self.log_likelihood, self._total_weight]
        position = [self._filtered, self._history.export_steps()[0]]
        iterate = list(self._iterate.parameters.values())
        state = [*totals, *position, iterate, export_statistics(self._statistics)]
        names = "model", "weight", "half_life", "fixed", "prior", "pseudocounts"
        return {name: getattr(self, name) for name in names} | {"state": state}

    def _restore_state(self, state: Sequence[Any]) -> None:
        steps, log_likelihood, total_weight, filtered, history, iterate, arrays = state
        self.steps = validate_integer(steps, "steps", 0, 2**63)
        self.log_likelihood = float(validate_array(log_likelihood, "log_likelihood", 0))
        self._total_weight = _validate_step_count(total_weight, "the total weight")
        if filtered is not None:
            self._filtered = validate_distributions(filtered, "the filter", 1)
            validate_shape(self._filtered.shape, self.model.start.shape, "the filter", "the states")
        self._history.restore_steps(history, [], 0 if history is None else len(history))
        values = {}
        for (name, current), saved in zip(self.model.parameters.items(), iterate, strict=True):
            values[name] = validate_array(saved, name, current.ndim)
            validate_shape(values[name].shape, current.shape, name, "the model")
        self._iterate = self.model.replace_unchecked(values)
        self._statistics = restore_statistics(self._statistics, arrays)
        for each in self._iterate, self._objective.run_m_step(self._iterate, self._statistics):
            each.changed(emission=each.emission.changed())  # Validates the values.

    def save(self, path: FilePath) -> None:
        """Write the model and the learner's progress to `path`. `markovia.load` resumes it."""
        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(OnlineEM, **self.arguments), ()

    def __repr__(self) -> str:
        return f"<OnlineEM: {self.steps:,} steps, log-likelihood {self.log_likelihood:,.4f}>"


def _validate_step_count(value: float, name: str) -> float:
    return float(validate_positive_array(value, name, 0))


def _format_location(data: Sequences, first_row: int, row: int) -> str:
    return data.format_location(first_row + row)
