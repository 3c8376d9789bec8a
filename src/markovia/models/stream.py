"""Online inference on one sequence whose observations arrive incrementally."""

import copy
from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from ..backends import tuning
from ..backends.interface import LikelihoodSource, Recursion
from ..backends.numerics import MIN_SCALED_SUM
from ..backends.selection import get_backend
from ..core.arrays import Array, Floats, Integers, log
from ..core.errors import ImpossibleSequenceError, prefix_errors
from ..core.files import FilePath
from ..core.serialization import save
from ..core.special import logsumexp
from ..core.validation import validate_array, validate_indices, validate_integer, validate_shape
from ..data.covariates import CovariateData
from ..data.frames import find_column_indices, is_frame
from ..data.sequences import Observations, Sequences, as_sequences
from ..emissions.base import Emission
from ..inference.incremental import (
    FixedLagSmoother,
    OnlineViterbiDecoder,
    bind_features,
    count_features,
    run_steps,
)
from ..inference.prediction import propagate_log_messages
from ..transitions.durations import DurationTransitions
from ..transitions.expansion import NO_EXPANSION, AgeExpansion, Expansion, HistoryExpansion
from .covariates import (
    broadcast_covariates,
    is_named_row,
    prepare_covariate_data,
)
from .interface import HiddenModel
from .stream_history import StreamHistory
from .trellis import get_emission_expansion

_EXPANDED_STEP_COUNT = 64
_NEGLIGIBLE_LOG = -46.0  # A stay with this log probability may reach a tail.


class StreamResult(NamedTuple):
    """The results that a stream has not yet emitted, given that the sequence ends now.

    Attributes:
        smoothed: Shape (K, N): the posteriors of the last K steps, where K is at most `lag`.
        decoded: The remaining state names of the Viterbi path.
        log_likelihood: The log-likelihood of all steps, including any end probability.
    """

    smoothed: Floats
    decoded: Array
    log_likelihood: float


class Stream[M: HiddenModel = Any]:
    """An online filter, with optional fixed-lag smoothing and Viterbi decoding.

    Create one with `HMM.stream`, and use it from one thread at a time. Results do not depend on
    how the sequence is split into blocks, and an update that raises an error changes nothing.

    Args:
        model: An `HMM` with N states.
        lag: The number of later observations on which each row of `smoothed` is conditioned.
        decode: Whether to compute `decoded`.
        state: The progress of an earlier stream, from its `arguments`.

    Attributes:
        steps: The number of observations so far.
        log_likelihood: Their log-likelihood, without any end probability.
        surprise: For each observation of the last update, its negative log density given the
            earlier ones.
        smoothed: Shape (K, N): the posteriors of the K steps that got their `lag`-th successor in
            the last update. It is empty if `lag` is 0.
        decoded: The state names of the Viterbi path that became final in the last update.

    Raises:
        ValueError: If `state` is malformed, or does not match the other arguments.
    """

    def __init__(
        self, model: M, lag: int = 0, decode: bool = False, state: Sequence[Any] | None = None
    ) -> None:
        if not hasattr(model, "bind_observations"):
            raise ValueError(f"model must be an HMM, not a {type(model).__name__}")
        self.model, self.decode = model, bool(decode)
        self.lag = validate_integer(lag, "lag", 0, 100_000)
        self.steps, self.log_likelihood = 0, 0.0
        if model.transition_model.has_rates:
            raise ValueError(
                "a stream takes evenly spaced steps, but the model is in continuous time"
            )
        self.surprise, self.smoothed = np.empty(0), np.empty((0, model.emission.n_states))
        self.decoded = model.vocabulary.decode_codes(np.empty(0, int))
        self._reset_trellis(np.ones(model.emission.n_states, np.int64))
        self._history = StreamHistory(model)
        if state is not None:
            with prefix_errors("state is invalid: ", TypeError, OverflowError):
                self._restore_state(state)

    def _reset_trellis(self, sizes: Integers) -> None:
        """Start the recursions anew. `sizes` are those of any expansion for durations."""
        component = self.model.transition_model
        histories = get_emission_expansion(self.model.emission)
        table = component.table
        if effects := component.effects.get("transitions"):
            features = np.empty((0, len(effects.design.names)))
            table = component.bind_features({"transitions": features})
        self._expansion: Expansion = histories or NO_EXPANSION
        if histories:
            table = histories.expand_table(table)
        elif isinstance(component, DurationTransitions):
            self._expansion = component.create_expansion(sizes)
            table = component.expand_table(self._expansion, has_tails=True)
        self._table, self._log_filtered = table.without_final, table.log_initial
        self._filter = get_backend().create_incremental_recursion(self._table, Recursion.FORWARD)
        self._smoother = FixedLagSmoother(table, self.lag)
        self._decoder = OnlineViterbiDecoder(table)

    @property
    def filtered(self) -> Floats:
        """Shape (N,): P(the last step's state given the data so far); initially `model.start`."""
        return self._expansion.collapse_rows(np.exp(self._log_filtered))

    def update(self, block: Observations, covariates: CovariateData | None = None) -> Floats:
        """Process the next observations.

        Args:
            block: One observation, or T consecutive observations. T may be 0.
            covariates: Those of `block`, as arrays or scalars by name, unless it has its own,
                as a frame or one of its rows does.

        Returns:
            The filtered probabilities, of shape (N,) for one observation and otherwise (T, N).

        Raises:
            ImpossibleSequenceError: If an observation has probability 0, given the earlier ones.
        """
        model, schema = self.model, self.model.schema
        if model.covariate_names and is_named_row(block, schema.columns or ()):
            block, covariates = self._split_row(block, covariates)
        is_single = is_single_observation(model.emission, block)
        if not is_single and isinstance(block, Sized) and not len(block):
            self.surprise, self.smoothed = self.surprise[:0], self.smoothed[:0]
            self.decoded = self.decoded[:0]
            return np.empty((0, model.emission.n_states))
        if is_single and schema.columns and (get_keys := getattr(block, "keys", None)):
            block = np.asarray(block)[find_column_indices(schema.columns, get_keys())]  # pandas row
        if is_single:  # An array skips the tests for frames and indices.
            block = np.array([block]) if isinstance(block, (int, float)) else [block]
        data = as_sequences(block, schema)
        if len(data) > 1:
            raise ValueError(f"block must hold one sequence, but holds {len(data):,}")
        step_count = len(data.values)
        if covariates is not None:
            data = data.with_covariates(broadcast_covariates(covariates, step_count))
        source, features, last_steps = self._history.bind_block(data, self.steps)
        if self._expansion is NO_EXPANSION:
            rows = self._filter_block(source, features, self._get_previous_message(data))
        else:
            rows = self._filter_expanded(source, features)
        self.steps, self._history.last_steps = self.steps + step_count, last_steps
        return rows[0] if is_single else data.restore_row_order(rows)

    def _split_row(
        self, row: Mapping[Any, Any], covariates: CovariateData | None
    ) -> tuple[Any, CovariateData]:
        """The observation in a row of named values, and its covariates unless they are given."""
        columns, items = self.model.schema.columns or (), dict(row.items())
        find_column_indices(columns, items)
        if covariates is None:
            covariates = {
                str(k): x for k, x in items.items() if str(k) in self.model.covariate_names
            }
        return [items[name] for name in columns] if columns[1:] else items[columns[0]], covariates

    def _get_previous_message(self, data: Sequences) -> Floats:
        """The last log filtered probabilities or, before the first block `data`, its log start."""
        component = self.model.transition_model
        if self.steps or "start" not in component.effects:
            return self._log_filtered
        table = component.build_table(prepare_covariate_data(self.model, data))
        return np.asarray(table.compute_log_starts(np.zeros(1, int))[0])

    def _create_impossible_error(self, block_step: int) -> ImpossibleSequenceError:
        step = self.steps + block_step
        message = f"the observation at step {step} is impossible under this model"
        return ImpossibleSequenceError(f"{message}; the stream is unchanged", 0, step)

    def _filter_block(self, source: LikelihoodSource, features: Floats, message: Floats) -> Floats:
        if len(features) == 1:
            return self._filter_incrementally(self._filter.score_step(source, 0), features, message)
        step_ns = self._table.estimate_step_cost(skip_zeros=True) * tuning.COST_UNIT_NS
        is_long = len(features) * (step_ns + tuning.INCREMENTAL_STEP_NS) > tuning.MAX_INCREMENTAL_NS
        if is_long and (rows := self._filter_batch(source, features, message)) is not None:
            return rows
        return self._filter_incrementally(get_backend().compute_scores(source), features, message)

    def _filter_expanded(self, source: LikelihoodSource, features: Floats) -> Floats:
        """Filter on the trellis states, a few steps at a time. An error restores the stream."""
        if isinstance(expansion := self._expansion, HistoryExpansion):
            density = self.model.emission.describe_histories(expansion.histories)
            source = expansion.expand_source(source, density)
            if features.size:
                table = self.model.transition_model.bind_features({"transitions": features})
                features = expansion.expand_table(table).weights
        scores, results, first_step = get_backend().compute_scores(source), [], self.steps
        backup = vars(self).copy()
        backup |= {name: copy.copy(backup[name]) for name in ("_smoother", "_decoder")}
        try:
            for start in range(0, len(scores), _EXPANDED_STEP_COUNT):
                block = scores[start : (stop := start + _EXPANDED_STEP_COUNT)]
                if isinstance(self._expansion, AgeExpansion):
                    expansion = self._reserve_ages(self._expansion, len(block))
                    block = block.take(expansion.states, axis=1)
                rows = self._filter_incrementally(block, features[start:stop], self._log_filtered)
                results.append(
                    (
                        self._expansion.collapse_rows(rows),
                        self.surprise,
                        self.smoothed,
                        self.decoded,
                    )
                )
                self.steps += len(block)
        except BaseException:
            vars(self).update(backup)
            raise
        rows, self.surprise, self.smoothed, self.decoded = map(
            np.concatenate, zip(*results, strict=True)
        )
        self.steps = first_step
        return rows

    def _reserve_ages(self, old: AgeExpansion, step_count: int) -> AgeExpansion:
        """Grow the expansion until no stay that matters can reach a tail in `step_count` steps."""
        matters, deltas = self._log_filtered > _NEGLIGIBLE_LOG, self._decoder.blocks[-1][-1:]
        matters |= (deltas > deltas.max(initial=-np.inf) + _NEGLIGIBLE_LOG).any(axis=0)
        sizes = np.full(len(old.sizes), step_count + 2)
        np.maximum.at(sizes, old.states, old.ages * matters + step_count + 2)
        component = self.model.transition_model
        assert isinstance(component, DurationTransitions)
        if (component.limit_sizes(sizes) <= old.sizes).all():
            return old
        log_filtered, smoother, decoder = self._log_filtered, self._smoother, self._decoder
        self._reset_trellis(np.maximum(old.sizes, sizes + sizes // 4))
        new = self._expansion
        assert isinstance(new, AgeExpansion)
        self._log_filtered = new.embed_rows(log_filtered, old)
        log_filtered = new.embed_rows(smoother.window[0], old)
        scores = smoother.window[1][:, old.entries[new.states]]
        self._smoother.window = np.array([log_filtered, scores])
        self._smoother.features, self._decoder = smoother.features, copy.copy(decoder)
        self._decoder.replace_table(
            self._smoother.table, [new.embed_rows(each, old) for each in decoder.blocks]
        )
        return new

    def _filter_incrementally(self, scores: Floats, features: Floats, message: Floats) -> Floats:
        """Filter with low latency, in log space."""
        table, is_first = self._table, not self.steps
        rows, shifts, total = run_steps(self._filter, table, message, is_first, scores, features)
        if total == -np.inf:
            raise self._create_impossible_error(int(np.argmax(rows.max(axis=1) == -np.inf)))
        if len(scores) == 1 and abs(total) < 100:  # A larger total would lose precision.
            rows, surprise = rows - (total - shifts.item()), np.array([-total])
        else:
            sums = logsumexp(rows)
            rows, surprise = rows - sums[:, None], -shifts - np.diff(sums, prepend=0.0)
        self._smooth_and_decode(rows, scores, features, message)
        self._log_filtered, self.surprise = rows[-1], surprise
        self.log_likelihood += total
        return np.exp(rows)

    def _smooth_and_decode(
        self, log_filtered: Floats, scores: Floats, features: Floats, message: Floats
    ) -> None:
        if self.lag:
            smoothed = self._smoother.process_steps(log_filtered, scores, features)
            self.smoothed = self._expansion.collapse_rows(smoothed)
        if self.decode:
            path = self._decoder.process_steps(scores, features, message)
            self.decoded = self.model.vocabulary.decode_codes(self._expansion.collapse_path(path))

    def _filter_batch(
        self, source: LikelihoodSource, features: Floats, message: Floats
    ) -> Floats | None:
        """Filter a long block with high throughput. None if the smoother needs log space."""
        backend, table, prediction = get_backend(), bind_features(self._table, features), message
        if self.steps:
            prediction = propagate_log_messages(table, prediction[None], np.zeros(1, int))[0]
        log_survival = float(logsumexp(prediction[None])[0])  # That the sequence has not ended.
        try:
            result = backend.resume_filter(table, source, prediction - log_survival)
        except ImpossibleSequenceError as error:
            raise self._create_impossible_error(error.step) from None
        rows, log_densities, last_prediction, total = result
        if self.lag and rows.min() < MIN_SCALED_SUM:
            return None
        if self.lag or self.decode:
            log_filtered = np.log(rows) if self.lag else rows[:0]
            self._smooth_and_decode(log_filtered, backend.compute_scores(source), features, message)
        row_sums = table.sum_rows(table.weights)
        if np.abs(row_sums - 1).max() > 1e-14:
            log_densities[1:] += log(np.einsum("tn,n->t", rows[:-1], row_sums))
        log_densities[0] += log_survival
        # Repeat the last step in log space, because its entries in `rows` may have underflowed.
        scores = self._filter.score_step(source, len(rows) - 1)
        messages = self._filter.run_steps(last_prediction - last_prediction.max(), True, scores)[0]
        self._log_filtered = messages[0] - logsumexp(messages)
        self.surprise = np.negative(log_densities, out=log_densities)
        self.log_likelihood += total + log_survival
        return rows

    def finish(self) -> StreamResult:
        """Compute the results not yet emitted, given that the sequence ends now.

        The stream is unchanged, and accepts further updates.

        Returns:
            The remaining `smoothed` rows and `decoded` states, and the final `log_likelihood`.

        Raises:
            ImpossibleSequenceError: If every reachable state has an end probability of 0.
        """
        log_ends = self._log_filtered + self._smoother.table.log_final
        log_end = float(logsumexp(log_ends[None])[0]) if self.steps else 0.0
        if log_end == -np.inf:
            message = f"no reachable state is allowed to end at step {self.steps - 1}"
            raise ImpossibleSequenceError(message, 0, self.steps - 1)
        smoothed = self._expansion.collapse_rows(self._smoother.smooth_pending_steps())
        path = self._expansion.collapse_path(self._decoder.decode_pending_steps())
        decoded = self.model.vocabulary.decode_codes(path)
        return StreamResult(smoothed, decoded, self.log_likelihood + log_end)

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that resume this stream. None stands for -inf and NaN."""
        (history, covariates), decoder = self._history.export_steps(), self._decoder
        state: list[Any] = [self.steps, self.log_likelihood, decoder.is_first_row_emitted, history]
        for rows in self._log_filtered, self._smoother.window, np.concatenate(decoder.blocks):
            state.append(np.where(rows > -np.inf, rows, np.array(None)).ravel())
        if self.model.covariate_names:
            features = self._smoother.features, np.concatenate(decoder.features)
            state += [*(rows.ravel() for rows in features), *covariates]
        if isinstance(self._expansion, AgeExpansion):
            state.append(self._expansion.sizes)
        return {"model": self.model, "lag": self.lag, "decode": self.decode, "state": state}

    def _restore_state(self, state: Sequence[Any]) -> None:
        steps, log_likelihood, is_first_row_emitted, history, *arrays = state
        log_filtered, window, deltas, *others = arrays
        if self.model.durations is not None:
            *others, sizes = others
            validate_shape(
                np.shape(sizes), (self.model.emission.n_states,), "the sizes", "the states"
            )
            self._reset_trellis(
                validate_indices(sizes, len(log_filtered) + 1, "the sizes").astype(np.int64)
            )
        self.steps = steps = validate_integer(steps, "steps", 0)
        self.log_likelihood = float(validate_array(log_likelihood, "log_likelihood", 0))
        size, window_size = self._table.state_count, 2 * min(steps, self.lag)
        self._log_filtered = _parse_log_rows(log_filtered, "the filter", size, 1, 1)[0]
        if abs(logsumexp(self._log_filtered[None])[0]) > 1e-3:
            raise ValueError("the filtered probabilities must sum to 1")
        window = _parse_log_rows(window, "the smoothing window", size, window_size, window_size)
        if (window > 1e-3).any():
            raise ValueError("the smoothing window must hold logarithms of at most 0")
        self._smoother.window = window.reshape(2, -1, size)
        limit = steps if self.decode else 0
        self._decoder.blocks = [_parse_log_rows(deltas, "the trellis", size, min(limit, 1), limit)]
        if is_first_row_emitted not in (False, limit > 0):
            raise ValueError(f"the decoder's flag cannot be {is_first_row_emitted!r}")
        self._decoder.is_first_row_emitted = bool(is_first_row_emitted)
        smoothed, decoded, *covariates = others if self.model.covariate_names else [[], [], *others]
        width, decoded_count = count_features(self._table), len(self._decoder.blocks[0])
        self._smoother.features = _parse_features(smoothed, window_size // 2, width)
        self._decoder.features = [_parse_features(decoded, decoded_count, width)]
        self._history.restore_steps(history, covariates, steps)

    def save(self, path: FilePath) -> None:
        """Write the model and the stream's progress to `path`. `markovia.load` resumes it."""
        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, tuple(self.arguments.values())

    def __repr__(self) -> str:
        return f"<Stream: {self.steps:,} steps, log-likelihood {self.log_likelihood:,.4f}>"


def is_single_observation(emission: Emission, block: Observations) -> bool:
    """Whether `block` is one observation, and not a sequence of them."""
    if isinstance(block, int | float | None):
        return True
    return _get_block_ndim(emission, block) < (1 if emission.n_columns == 1 else 2)


def _get_block_ndim(emission: Emission, block: Observations) -> int:
    """The dimension count of `block`, or 2 if it cannot be a single observation."""
    if isinstance(block, str):  # One symbol, or a string of one-character symbols.
        return int(block not in (emission.vocabularies[0] or ()) and len(block) != 1)
    if isinstance(block, list | tuple):
        are_rows = (hasattr(row, "__len__") and not isinstance(row, str) for row in block[:64])
        return 2 if not block or any(are_rows) else 1
    is_container = isinstance(block, Sequences | bytes) or is_frame(block)
    return 2 if is_container else np.asarray(block).ndim


def _parse_log_rows(values: Any, name: str, width: int, min_rows: int, max_rows: int) -> Floats:
    """Convert a flat list of saved log weights, with None for -inf, to rows of length `width`."""
    flat = np.array(values, np.float64)
    if flat.ndim != 1 or flat.size % width or not min_rows <= flat.size // width <= max_rows:
        expected = f"{min_rows} to {max_rows} rows of {width} values"
        raise ValueError(f"{name} must be a flat list of {expected}, but has shape {flat.shape}")
    rows = np.where(np.isnan(flat), -np.inf, flat).reshape(-1, width)
    if not np.isfinite(rows.max(axis=1)).all():
        raise ValueError(f"each row of {name} must have a finite maximum")
    return rows


def _parse_features(values: Any, row_count: int, width: int) -> Floats:
    """Convert a flat list of saved design rows."""
    flat = np.array(values, np.float64)
    if flat.shape != (row_count * width,) or not np.isfinite(flat).all():
        raise ValueError(f"the design rows must be a flat list of {row_count * width} numbers")
    return flat.reshape(row_count, width)
