"""Zero inflation of any family of counts or amounts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density, LinearDensity, SumDensity
from ..backends.interface import LikelihoodSource
from ..backends.observations import NumericObservations, ProductObservations, ValidatedObservations
from ..backends.selection import get_backend
from ..backends.statistics import Statistics, StatisticsTuple, merge_statistics
from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.domains import PROBABILITY
from ..core.estimation import ConstrainedEstimator
from ..core.validation import validate_shape
from ..data.sequences import Sequences, as_sequences
from .base import (
    Emission,
    Marginals,
    Options,
    ParameterTable,
    SortKeys,
    get_parameter_shape,
    stack_sort_keys,
)
from .composite import Composite
from .recipe import Recipe, as_recipe
from .regression.emission import Regression
from .zero_inflated_regression import build_observations, describe_mixture
from .zero_mass import ZeroInflatedMarginals, ZeroMass

_TEST_DRAW_COUNT = 16  # For each state.
_MAX_TEST_DRAW = 2.0**40  # A larger continuous value may be rounded to an integer.


class ZeroInflated(Composite):
    """Counts or amounts with excess zeros.

    In state i, each column is 0 with probability `zero_probabilities[i]`, and otherwise follows
    `emission`. A count of 0 may come from either part. A column is taken for counts if the samples
    of `emission` are integers. The parameters are those of `emission`, with the same names, and
    `zero_probabilities`. Each argument is also an attribute.

    Args:
        emission: An emission of counts or amounts with N states, or a `Regression` of them.
            Columns of counts must be independent.
        zero_probabilities: Shape (N,) or (N, D).
    """

    count_mask: Array  #: Shape (D,): the columns in which `emission` has a mass at zero.

    def __init__(self, emission: Emission, zero_probabilities: ArrayLike) -> None:
        _validate_base(emission)
        values = PROBABILITY.validate_values(zero_probabilities, "zero_probabilities", 1, 2)
        shape = emission.n_states, emission.n_columns
        validate_shape(as_matrix(values).shape, shape, "zero_probabilities", "states x columns")
        super().__init__([emission, ZeroMass(values)])
        plain = emission.response.template if isinstance(emission, Regression) else emission
        self._set_fields(count_mask=_find_count_columns(plain))
        if self.count_mask.any():
            self._set_fields(has_iterative_update=True)
        elif any(design.lag_count for design in emission.designs):
            raise ValueError(
                "ZeroInflated cannot wrap a regression of amounts whose formula has lags: "
                "use Regression.recipe(formula, Gamma), which has its own zero_probabilities"
            )
        if self.count_mask.sum() > 1:
            self._validate_independence()

    @classmethod
    def recipe(cls, family: type[Emission] | Recipe) -> Recipe:
        """Return a family with zero inflation, for the `emission` argument of `fit`.

        Args:
            family: A family or a recipe, such as `Poisson` or `Binomial.recipe(trials=9)`.
        """
        recipe = as_recipe(family)
        return Recipe(cls, {"parts": [recipe]}, recipe.columns)

    @classmethod
    def initial(cls, data: Sequences, n_states: int, parts: Sequence[Recipe] = ()) -> Self:
        if not parts:
            raise ValueError("ZeroInflated needs a family: use ZeroInflated.recipe(Poisson)")
        probabilities = np.full(get_parameter_shape(data, n_states), 0.5)
        errors = []
        # A family of amounts may reject zeros, and a custom one may also reject NaN.
        for convert in as_sequences, _mask_zeros, _fill_zeros:
            try:
                with np.errstate(all="ignore"):
                    return cls(parts[0].create_emission(convert(data), n_states), probabilities)
            except ValueError as error:
                errors.append(error)
        raise errors[1]  # It is not about a zero, and it locates a value of `data`.

    @classmethod
    def _expand_options(cls, options: Options, shape: tuple[int, int]) -> list[Options]:
        recipes = [each for part in options.get("parts", ()) for each in part.expand_options(shape)]
        return [{"parts": [recipe]} for recipe in recipes] or [options]

    @property
    def emission(self) -> Emission:
        """The distribution of the values that are not replaced by 0."""
        return self.parts[0]

    @property
    def zero_probabilities(self) -> Floats:
        """The probability that a value is replaced by 0."""
        return self._zero_mass.zero_probabilities

    @property
    def _zero_mass(self) -> ZeroMass:
        assert isinstance(self.parts[1], ZeroMass)
        return self.parts[1]

    @property
    def _count_regression(self) -> Regression | None:
        """`emission`, if its probability of a zero depends on covariates."""
        emission = self.emission
        return emission if isinstance(emission, Regression) and self.count_mask.any() else None

    @property
    def arguments(self) -> dict[str, Any]:
        return {"emission": self.emission, "zero_probabilities": self.zero_probabilities}

    @property
    def n_states(self) -> int:
        return self.emission.n_states

    def _get_prefix(self, index: int) -> str:
        return ""

    def _parse_name(self, prefixed_name: str) -> tuple[int, str]:
        return int(prefixed_name == "zero_probabilities"), prefixed_name

    def select_states(self, states: Integers) -> Self:
        return self._replace_parts(part.select_states(states) for part in self.parts)

    def extend_support(self, probability: float) -> Self:
        return self  # A gamma must not add a second mass at zero.

    # `emission` reads zeros as missing, so any backend evaluates it unchanged. The zeros of a
    # column all have one probability, which is a coefficient of the other part. Only a regression
    # of counts needs a density of its own.

    def _pair_with_data(self, data: Sequences) -> list[tuple[Emission, Sequences]]:
        return [(self.emission, _mask_zeros(data)), (self._zero_mass, data)]

    def validate_observations(self, sequences: Sequences) -> ValidatedObservations:
        if regression := self._count_regression:
            return build_observations(regression, sequences)
        pairs = self._pair_with_data(sequences)
        return ProductObservations(sequences, [part.validate_observations(x) for part, x in pairs])

    def _bind_rows(self, rows: Floats) -> LikelihoodSource:
        observations = self.emission.validate_observations(as_sequences(rows))
        return LikelihoodSource(self.emission.density, observations)

    @cached_property
    def _zero_source(self) -> LikelihoodSource:
        """A step for each column of counts, which is 0 there and missing in the other columns."""
        return self._bind_rows(np.where(np.eye(self.n_columns)[self.count_mask], 0.0, np.nan))

    def _validate_independence(self) -> None:
        with suppress(ValueError):  # The columns can only be missing all together.
            zeros = self._bind_rows(np.where([self.count_mask], 0.0, np.nan))
            joint, separate = map(get_backend().compute_scores, (zeros, self._zero_source))
            if np.allclose(joint[0], separate.sum(axis=0)):
                return
        raise ValueError(
            f"ZeroInflated needs independent columns of counts, but those of "
            f"{type(self.emission).__name__} depend on each other"
        )

    @cached_property
    def _log_masses(self) -> tuple[Floats, Floats, Floats]:
        """Of shape (N, D): log P(0), log P(not replaced), and log P(not replaced, and 0)."""
        replaced, retained = self._zero_mass.compute_log_masses()
        drawn = np.full(replaced.shape, -np.inf)
        if self.count_mask.any():
            drawn[:, self.count_mask] = get_backend().compute_scores(self._zero_source).T
        return np.logaddexp(replaced, retained + drawn), retained, retained + drawn

    def describe_density(self) -> Density:
        if regression := self._count_regression:
            return describe_mixture(regression, self._zero_mass)
        indicators = self._zero_mass.density
        assert isinstance(indicators, LinearDensity)
        coefficients = np.array(self._log_masses[:2])
        return SumDensity([self.emission.density, replace(indicators, coefficients=coefficients)])

    def _pair_with_statistics(self, statistics: Statistics) -> list[tuple[Emission, Statistics]]:
        """Complete the E-step: `emission` gets its expected fraction of the zero counts."""
        base_statistics, counts = statistics
        if self.count_mask.any() and not self._count_regression:
            log_total, _, log_drawn = self._log_masses
            drawn_counts = counts[0] * np.exp(log_drawn - log_total.clip(-1e308))
            weights = np.ascontiguousarray(drawn_counts.T[self.count_mask])
            zero_statistics = get_backend().compute_statistics(self._zero_source, weights)
            base_statistics = merge_statistics(base_statistics, zero_statistics)
            counts = np.array([counts[0] - drawn_counts, counts[1] + drawn_counts])
        return [(self.emission, base_statistics), (self._zero_mass, counts)]

    def updated(self, statistics: StatisticsTuple, keep: ConstrainedEstimator) -> Self:
        pairs = self._pair_with_statistics(statistics)
        return super().updated(StatisticsTuple(each for _, each in pairs), keep)

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        return self.sample_sequences(as_sequences(states), rng)

    def sample_sequences(
        self, paths: Sequences, rng: np.random.Generator, past: Array | None = None
    ) -> Array:
        draws = self.emission.sample_sequences(paths, rng, past)
        return np.where(self._zero_mass.sample(paths.values, rng).reshape(draws.shape), draws, 0)

    def marginals(self) -> Marginals:
        return ZeroInflatedMarginals(self._zero_mass, self.emission.marginals())

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        return self._zero_mass.mix_cdf(x[:, None], self.emission.compute_cdf(data, x, upper), upper)

    def compute_moments(self, row_count: int) -> Floats:
        return self._zero_mass.mix_moments(*self.emission.compute_moments(row_count))

    def impute_values(self, weights: Floats, x: Array) -> Array:
        masked, result = np.where(x == 0, np.nan, x), np.array(x, np.float64)
        for column, probabilities in enumerate(as_matrix(self.zero_probabilities).T):
            retained = weights * (1 - probabilities)
            totals = retained.sum(axis=1, keepdims=True)
            means = totals * self.emission.impute_values(retained / totals.clip(1e-300), masked)
            np.copyto(result[:, column], means[:, column], where=np.isnan(result[:, column]))
        return result

    def get_sort_keys(self) -> SortKeys:
        return stack_sort_keys(*(part.get_sort_keys() for part in self.parts))

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        retained = 1 - as_matrix(self.zero_probabilities).mean(axis=1)
        return self.emission.find_degenerate_states(occupancy * retained + 1e-300)

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        for part, label in (
            (self.emission, type(self.emission).__name__),
            (self._zero_mass, "zeros"),
        ):
            for table in part.list_tables(columns):
                yield table._replace(title=f"{table.title} ({label})")

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        """At random, without the indicators of zeros, which may not depend on the state."""
        features = self.emission.compute_clustering_features(_mask_zeros(data), rng)
        if rng.random() < 0.5:
            return features
        return np.column_stack([features, np.abs(np.sign(_read_table(data)))])


def _validate_base(emission: object) -> None:
    if not isinstance(emission, Emission):
        raise ValueError(
            f"emission must be an Emission instance, not {emission!r}; "
            "to fit a family, use ZeroInflated.recipe(family)"
        )
    problems = {
        "has symbols": any(emission.vocabularies),
        "has angles": any(emission.circular_mask),
        "depends on earlier steps": emission.lag_count,
        "contains a regression": emission.designs and not isinstance(emission, Regression),
        "has no parameters": not emission.domains,
        "already has zero_probabilities": any("zero_probabilities" in k for k in emission.domains),
    }
    for problem in filter(problems.get, problems):
        name = type(emission).__name__
        raise ValueError(
            f"ZeroInflated needs a family of counts or amounts, but this {name} {problem}"
        )


def _find_count_columns(emission: Emission) -> Array:
    """A custom family does not declare whether `log_density` is a mass, but its samples show it."""
    states = np.arange(emission.n_states).repeat(_TEST_DRAW_COUNT)
    draws = as_matrix(emission.sample(states, np.random.default_rng(0)))
    is_small = np.abs(draws) < _MAX_TEST_DRAW
    return np.asarray(is_small.any(axis=0) & np.all(draws == draws.round(), 0, where=is_small))


def _read_table(data: Sequences) -> Floats:
    return NumericObservations(data, None, None).table.astype(np.float64)


def _mask_zeros(data: Sequences) -> Sequences:
    """`data` with each 0 missing."""
    table = _read_table(data)
    table[table == 0] = np.nan
    return data.with_values(table.reshape(data.values.shape), data.columns)


def _fill_zeros(data: Sequences) -> Sequences:
    """`data` with each 0 replaced by a nonzero value of its column, if there is any."""
    table = _read_table(data)
    for column in table.T:
        if len(others := column[np.abs(column) > 0]):
            column[column == 0] = np.resize(others, np.count_nonzero(column == 0))
    return data.with_values(table.reshape(data.values.shape), data.columns)
