"""The binomial and Bernoulli families."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.observations import COUNTS, NumericObservations, SupportConstraint
from ..core.arrays import Array, Floats, Integers, as_matrix, log
from ..core.domains import PROBABILITY
from ..core.errors import format_parameter
from ..core.estimation import ConstrainedEstimator
from ..core.special import look_up_log_factorials
from ..core.validation import validate_integer
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, get_parameter_shape
from .builtin import ExponentialFamily
from .recipe import Recipe


class _BinomialFamily(ExponentialFamily):
    """The distribution of `Binomial` and `Bernoulli`, which take different arguments."""

    probabilities: Floats
    trials: int
    domains = {"probabilities": PROBABILITY}
    smoothed_parameters = ("probabilities",)

    def __init__(self, probabilities: ArrayLike, trials: int) -> None:
        probabilities = PROBABILITY.validate_values(probabilities, "probabilities", 1, 2)
        trials = validate_integer(trials, "trials", 1, 10**9)
        self._set_fields(probabilities=probabilities, trials=trials)

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        support = SupportConstraint(
            lambda x: COUNTS.find_violations(x) | (x > self.trials),
            f"it must be an integer from 0 to trials, which is {self.trials}",
        )
        return NumericObservations(sequences, self.n_columns, support)

    def _compute_features(self, x: Floats) -> list[Floats]:
        return [x, self.trials - x]

    def _compute_coefficients(self) -> list[Floats]:
        with np.errstate(divide="ignore"):
            return [log(as_matrix(self.probabilities)), np.log1p(-as_matrix(self.probabilities))]

    def _compute_log_base(self, x: Floats) -> Floats | None:
        if self.trials == 1:
            return None
        log_numerator = look_up_log_factorials(np.array(self.trials))
        return log_numerator - look_up_log_factorials(x) - look_up_log_factorials(self.trials - x)

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        probabilities = keep.estimate_probability("probabilities", *statistics)
        return self.replace_unchecked(probabilities=probabilities)

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        gradients = PROBABILITY.compute_count_gradients(self.probabilities, statistics)
        return {"probabilities": gradients}

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        return rng.binomial(self.trials, self.probabilities[states])

    def get_sort_keys(self) -> SortKeys:
        probabilities = as_matrix(self.probabilities)
        return probabilities, probabilities * (1 - probabilities) / self.trials

    def marginals(self) -> Marginals:
        from scipy.stats import binom

        return binom(self.trials, as_matrix(self.probabilities))


class Binomial(_BinomialFamily):
    """Counts of successes in a fixed number of trials, in independent columns.

    `p(x | i) = C(trials, x) * p**x * (1 - p)**(trials - x)`, where `p = probabilities[i]`. If the
    number of trials varies, use a `Multinomial` of successes and failures. The `recipe` option
    `trials` is required. Each argument is also an attribute.

    Args:
        probabilities: Success probabilities of shape (N,) or (N, D).
        trials: The number of trials in each observation.
    """

    _config_fields = ("trials",)

    @classmethod
    def recipe(cls, *, trials: int) -> Recipe:
        """Return this family with options, for the `emission` argument of `fit`.

        Args:
            trials: The number of trials in each observation.
        """
        return Recipe(cls, {"trials": trials})

    @classmethod
    def initial(cls, data: Sequences, n_states: int, trials: int | None = None) -> Self:
        if trials is None:
            raise ValueError(f"{format_parameter('trials')} is required, to fit a binomial")
        return cls(np.full(get_parameter_shape(data, n_states), 0.5), trials)


class Bernoulli(_BinomialFamily):
    """Values of 0 or 1, in independent columns: the binomial distribution with one trial.

    `p(1 | i) = probabilities[i]`. It has no recipe options. The argument is also an attribute.

    Args:
        probabilities: The probability of a 1, with shape (N,) or (N, D).
    """

    def __init__(self, probabilities: ArrayLike) -> None:
        super().__init__(probabilities, 1)

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        return cls(np.full(get_parameter_shape(data, n_states), 0.5))
