"""Walk-forward validation: each step is predicted by a model that was fitted to earlier steps."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from ..core.arrays import Floats, Integers
from ..core.errors import prefix_errors
from ..core.special import logsumexp
from ..core.validation import validate_integer
from ..data.sequences import Observations, Sequences, as_sequences
from ..emissions.base import Emission
from ..emissions.recipe import Recipe
from ..models.columns import build_state_columns
from ..models.hmm import HMM
from ..models.summary import Summary, SummaryMixin, Table
from .fit import FitOptions, fit
from .template import States

_DEFAULT_FIT_COUNT = 10
_BASELINE_OPTIONS = "seed", "device"
_SEARCH_OPTIONS = "restarts", "topology", "tied", "durations"  # A refit has these from its model.


@dataclass(frozen=True, eq=False, repr=False)
class WalkForward(SummaryMixin):
    """The result of `walk_forward`, for the K test steps in time order. It prints as its `summary`.

    Attributes:
        models: Each fitted model. They have the same state order.
        starts: The first step that each model predicts, and so the end of its training data.
        log_scores: Shape (K,): each step's log density, given the earlier steps.
        baseline_log_scores: Shape (K,): the same, for models of one state.
        probabilities: Shape (K, N): the state probabilities as they were known after each step.
        data: All the data.
    """

    models: tuple[HMM, ...]
    starts: Integers
    log_scores: Floats
    baseline_log_scores: Floats
    probabilities: Floats
    data: Sequences

    def to_frame(self) -> Any:
        """Return the test rows of the data in time order, with the results that were known at each.

        It adds `state` and `p_NAME` from `probabilities`, `log_score` and `baseline_log_score`.
        """
        from ..data.frame_writer import set_columns

        vocabulary = self.models[0].vocabulary
        states = vocabulary.decode_codes(self.probabilities.argmax(axis=1))
        columns: dict[Hashable, Any] = build_state_columns(vocabulary, states, self.probabilities)
        columns |= {"log_score": self.log_scores, "baseline_log_score": self.baseline_log_scores}
        steps = np.arange(self.starts[0], self.data.shape[0])
        rows = steps if self.data.rows is None else self.data.rows[steps]
        return set_columns(self.data, columns, rows=rows, keep_inputs=True)

    def summary(self) -> Summary:
        """Return the total log scores, and their difference in each period between two fits."""
        gains = np.add.reduceat(
            self.log_scores - self.baseline_log_scores, self.starts - self.starts[0]
        )
        totals = self.log_scores.sum(), self.baseline_log_scores.sum()
        line = (
            f"Walk-forward test on {len(self.log_scores):,} steps: better than one state in "
            f"{(gains > 0).sum()} of {len(gains)} period(s)"
        )
        names = f"{self.models[0].n_states} states", "1 state", "gain"
        pairs = zip(names, (*totals, gains.sum()), strict=True)
        rows = [[name, f"{x:,.1f}", f"{x / len(self.log_scores):.4f}"] for name, x in pairs]
        return Summary([line], [Table("Log scores", ["", "total", "mean"], rows)])


def walk_forward(
    data: Observations,
    *,
    states: States,
    emission: type[Emission] | Recipe,
    start: int | None = None,
    every: int | None = None,
    **options: Unpack[FitOptions],
) -> WalkForward:
    """Test a model out of sample, beside the same emission with one state.

    The first fit searches as `fit` does. Each later one continues from it, on all the steps so far.
    No result for a step depends on a later step.

    Args:
        data: One sequence.
        states: The number of states N, or their names.
        emission: A family such as `Gaussian`, or a recipe.
        start: The number of steps for the first fit. The default is half of them.
        every: The number of steps between fits. The default gives ten fits.
        **options: The keyword arguments of `fit`, except `checkpoint` and `weights`.

    Returns:
        The models, and the predictive scores and state probabilities of the later steps.

    Raises:
        ValueError: If `data` has several sequences, or as for `fit`.
    """
    sequences = as_sequences(data)
    if len(sequences) > 1:
        raise ValueError(
            f"data must be one sequence, not {len(sequences):,}: see held_out in choose_states"
        )
    if options.get("checkpoint") or options.get("weights") is not None or options.get("end"):
        raise ValueError("checkpoint, weights and end do not apply to a walk-forward test")
    length = sequences.shape[0]
    start = validate_integer(length // 2 if start is None else start, "start", 2, length - 1)
    every = -(-(length - start) // _DEFAULT_FIT_COUNT) if every is None else every
    starts = np.arange(start, length, validate_integer(every, "every", 1))
    models, scores, probabilities = _run_periods(
        sequences, starts, {"states": states, "emission": emission, **options}
    )
    shared = {name: value for name, value in options.items() if name in _BASELINE_OPTIONS}
    baseline = _run_periods(sequences, starts, {"states": 1, "emission": emission, **shared})[1]
    return WalkForward(models, starts, scores, baseline, probabilities, sequences)


def _run_periods(
    data: Sequences, starts: Integers, options: dict[str, Any]
) -> tuple[tuple[HMM, ...], Floats, Floats]:
    """The model of each period, and each later step's log score and filtered probabilities."""
    models, scores, probabilities = [], [], []
    for start, stop in zip(starts, [*starts[1:], data.shape[0]], strict=True):
        past, extended = (data.select_ranges(data.offsets, np.array([n])) for n in (start, stop))
        with prefix_errors(f"in the period from step {start:,}, "):
            models.append(model := fit(past, **options).model)
            probabilities.append(model.filter(extended)[start:])
        scores.append(np.diff(logsumexp(model.forward(extended)[start - 1 :])))
        omitted = "states", "emission", *_SEARCH_OPTIONS
        options = {k: x for k, x in options.items() if k not in omitted} | {"initial": model}
    return tuple(models), np.concatenate(scores), np.concatenate(probabilities)
