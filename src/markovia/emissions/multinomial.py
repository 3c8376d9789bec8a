"""The multinomial family."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.observations import COUNTS, WHOLE_ROWS, NumericObservations
from ..core.arrays import Array, Floats, Integers, as_matrix, divide_or_zero, log
from ..core.domains import SIMPLEX
from ..core.estimation import ConstrainedEstimator
from ..core.special import look_up_log_factorials
from ..core.validation import validate_integer
from ..data.sequences import Sequences
from .base import Marginals, ParameterTable, get_parameter_shape
from .builtin import ExponentialFamily


class Multinomial(ExponentialFamily):
    """Counts of D outcomes, conditional on their total n, which may differ between steps.

    `p(x | i) = n! * product over d of probabilities[i, d]**x[d] / x[d]!`. A step's columns can only
    be missing all together. It has no recipe options. Each argument is also an attribute.

    Args:
        probabilities: Shape (N, D), with rows that sum to 1.
        trials: The total n for samples and forecasts. `fit` sets it if the data has only one total.
    """

    probabilities: Floats
    trials: int | None
    domains = {"probabilities": SIMPLEX}
    smoothed_parameters = ("probabilities",)
    _config_fields = ("trials",)

    def __init__(self, probabilities: ArrayLike, trials: int | None = None) -> None:
        self._set_fields(probabilities=SIMPLEX.validate_values(probabilities, "probabilities", 2))
        trials = None if trials is None else validate_integer(trials, "trials", 1, 10**9)
        self._set_fields(trials=trials)

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        totals = NumericObservations(data, None, COUNTS).table.sum(axis=1)
        shape = get_parameter_shape(data, n_states)
        if len(shape) == 1:
            raise ValueError(
                "the data has 1 column, but a multinomial needs a column for each outcome; "
                "for one symbol per step, use a categorical emission"
            )
        maximum = np.fmax.reduce(totals)
        trials = int(maximum) if 0 < maximum == np.fmin.reduce(totals) else None
        return cls(np.full(shape, 1 / shape[1]), trials)

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        observations = NumericObservations(sequences, self.n_columns, COUNTS)
        if np.isnan(observations.table.max()):
            observations.validate_support(WHOLE_ROWS)
        return observations

    def _compute_features(self, x: Floats) -> list[Floats]:
        return [x]

    def _compute_coefficients(self) -> list[Floats]:
        return [log(self.probabilities)]

    def _compute_log_base(self, x: Floats) -> Floats:
        log_numerators = look_up_log_factorials(x.sum(axis=1, keepdims=True))
        return log_numerators - look_up_log_factorials(x).sum(axis=1, keepdims=True)

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        return self.replace_unchecked(probabilities=keep("probabilities", statistics[0]))

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        return {"probabilities": divide_or_zero(statistics[0], self.probabilities)}

    def _require_trials(self) -> int:
        if self.trials is None:
            raise ValueError(
                "the multinomial emission has no trials, which samples and forecasts need"
            )
        return self.trials

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        normalized = self.probabilities / self.probabilities.sum(axis=1, keepdims=True)
        return rng.multinomial(self._require_trials(), normalized[states])

    def marginals(self) -> Marginals:
        from scipy.stats import binom

        return binom(self._require_trials(), self.probabilities)

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        from scipy.stats import binom

        totals = as_matrix(data.values).sum(axis=1)
        totals = np.where(totals == totals, totals, self.trials or np.nan)
        function = binom.sf if upper else binom.cdf
        return np.asarray(function(x[:, None], totals[:, None, None], self.probabilities))

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        header = columns or range(self.n_columns)
        yield ParameterTable("Emissions", header, self.probabilities, has_probabilities=True)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        counts = super().compute_clustering_features(data, rng)
        return np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
