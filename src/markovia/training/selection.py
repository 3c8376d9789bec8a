"""Model selection: the number of states."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal, Unpack

from ..core.errors import format_parameter
from ..core.validation import validate_choice, validate_integer
from ..data.frames import FrameSource
from ..emissions.base import Emission
from ..emissions.recipe import Recipe
from ..models.hmm import HMM
from ..models.summary import Summary, SummaryMixin, Table
from .candidates import align_lags, describe_range_end, score_on_common_steps
from .criteria import ModelScore, compute_information_criterion
from .dataset import InMemoryDataset, TrainingData
from .fit import FitOptions, fit
from .formulas import prepare_model_dataset
from .result import Fit
from .template import MAX_STATE_COUNT

type Criterion = Literal["bic", "aic", "held-out"]


@dataclass(frozen=True, repr=False)
class SelectionResult[F](SummaryMixin):
    """The result of `choose_states` or `choose_order`. It prints as its `summary`.

    `to_frame()` has a row for each size.

    Attributes:
        size: The model size that was varied: "states" or "order".
        criterion: "bic", "aic" or "held-out".
        fits: The fit of each size.
        scores: By size, BIC, AIC, or -2 times the held-out log-likelihood. Lower is better.
        details: By size, the training `log_likelihood`, `parameter_count` and
            `observation_count`, on the steps that all the models can score.
    """

    size: Literal["states", "order"]
    criterion: Criterion
    fits: dict[int, F]
    scores: dict[int, float]
    details: dict[int, ModelScore]
    _source: FrameSource

    def _has_collapsed(self, size: int) -> bool:
        return bool(getattr(self.fits[size], "collapsed_states", ()))

    @property
    def chosen(self) -> int:
        """The size with the lowest score. Fits with a collapsed state rank last."""
        return min(self.fits, key=lambda size: (self._has_collapsed(size), self.scores[size]))

    @property
    def best(self) -> F:
        """The fit of the `chosen` size."""
        return self.fits[self.chosen]

    @property
    def notes(self) -> tuple[str, ...]:
        """A warning if the `chosen` size is at an end of the range that was compared."""
        minimum = 1 if self.size == "states" else 0
        return tuple(describe_range_end(self.size, self.chosen, list(self.fits), minimum))

    def summary(self) -> Summary:
        """Return the notes, and a table with a row for each size."""
        rows = []
        for size, (log_likelihood, parameter_count, _) in self.details.items():
            status = "best" if size == self.chosen else "collapsed" * self._has_collapsed(size)
            cells = f"{parameter_count:,}", f"{log_likelihood:,.2f}", f"{self.scores[size]:,.2f}"
            rows.append([str(size), *cells, status])
        score_name = "-2 held-out" if self.criterion == "held-out" else self.criterion.upper()
        title = f"Choice of {self.size}" + ", on common steps" * (self.size == "order")
        header = [self.size, "parameters", "log-likelihood", score_name, ""]
        return Summary(
            [f"Note: {note}" for note in self.notes],
            [Table(title, header, rows)],
            self._build_columns,
            self._source,
        )

    def _build_columns(self) -> dict[Hashable, object]:
        details = list(self.details.values())
        return {
            self.size: list(self.details),
            "parameters": [each.parameter_count for each in details],
            "log_likelihood": [each.log_likelihood for each in details],
            self.criterion.replace("-", "_"): [self.scores[size] for size in self.details],
            "collapsed": list(map(self._has_collapsed, self.details)),
            "chosen": [size == self.chosen for size in self.details],
        }


def choose_states(
    data: TrainingData,
    *,
    states: Iterable[int],
    emission: type[Emission] | Recipe,
    criterion: Criterion | None = None,
    held_out: TrainingData | None = None,
    **options: Unpack[FitOptions],
) -> SelectionResult[Fit]:
    """Fit each number of states, and select one by BIC, AIC or held-out likelihood.

    Args:
        data: One sequence, `Sequences`, or `Partitions`.
        states: The numbers of states to compare, such as `range(1, 6)`.
        emission: A family such as `Gaussian`, or a recipe.
        criterion: "bic", "aic" or "held-out". The default is "held-out" if there is `held_out`
            data, and otherwise "bic".
        held_out: Validation data for the "held-out" criterion.
        **options: The keyword arguments of `fit`, except `checkpoint`.

    Returns:
        Each fit and its score, with the `chosen` number and its `best` fit.

    Raises:
        ValueError: If an argument is invalid, or `held_out` has probability 0 under every fit.
    """
    criterion = criterion or ("bic" if held_out is None else "held-out")
    validate_choice(criterion, "criterion", "bic", "aic", "held-out")
    if (criterion == "held-out") != (held_out is not None):
        requirement = "requires" if held_out is None else "does not use"
        raise ValueError(f"criterion={criterion!r} {requirement} held_out")
    requested = states if isinstance(states, Iterable) else []
    counts = sorted({validate_integer(each, "states", 1, MAX_STATE_COUNT) for each in requested})
    if not counts:
        raise ValueError(f"states must be numbers to compare, such as range(1, 6), not {states!r}")
    if options.get("checkpoint"):
        name = format_parameter("checkpoint")
        raise ValueError(f"{name} applies to a single fit: give one number of states")
    fits = {count: fit(data, states=count, emission=emission, **options) for count in counts}
    objectives = [result.objective for result in fits.values()]
    models = [result.model for result in fits.values()]
    details = dict(zip(counts, score_on_common_steps(objectives, models), strict=True))
    if held_out is None:
        scores = [compute_information_criterion(criterion, *score) for score in details.values()]
    else:
        models = align_lags(list(map(_smooth_start, fits.values())))
        scores = [-2 * _score_held_out(model, held_out) for model in models]
    if min(scores) == math.inf:
        raise ValueError("held_out has probability 0 under every fit: set pseudocounts above 0")
    scores_by_count = dict(zip(counts, scores, strict=True))
    return SelectionResult(
        "states", criterion, fits, scores_by_count, details, objectives[0].data.source
    )


def _smooth_start(result: Fit) -> HMM:
    """Add one count to a start with no prior, which one sequence concentrates on one state."""
    objective, model = result.objective, result.model
    if "start" in objective.prior.terms:
        return model
    start = objective.data.map_reduce(_count_sequences) * model.start
    start += result.occupancy / result.occupancy.sum() * (objective.constraints.template.start > 0)
    return objective.constraints.apply_values(model, {"start": start / start.sum()})


def _score_held_out(model: HMM, data: TrainingData) -> float:
    try:
        dataset = prepare_model_dataset(data, None, model)
        return dataset.map_reduce(InMemoryDataset.compute_log_likelihood, model)
    except ValueError as error:
        raise ValueError(f"in held_out, {error}") from None


def _count_sequences(part: InMemoryDataset) -> int:
    return len(part.sequences)
