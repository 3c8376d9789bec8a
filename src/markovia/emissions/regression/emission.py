"""The regression family."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...backends.densities import Density
from ...backends.interface import LikelihoodSource
from ...backends.observations import NumericObservations
from ...backends.statistics import Statistics
from ...core.arrays import Array, Floats, Integers, as_matrix
from ...core.domains import Domain
from ...core.estimation import ConstrainedEstimator
from ...core.validation import validate_array, validate_indices
from ...data.formulas import Design, Formula, parse_formula
from ...data.frames import ColumnSchema
from ...data.sequences import Observations, Sequences, as_sequences
from ..base import (
    Emission,
    Marginals,
    Options,
    ParameterTable,
    SortKeys,
    list_parameter_tables,
    stack_sort_keys,
)
from ..builtin import BuiltinEmission
from ..gaussian import Gaussian
from ..recipe import Recipe
from .families import (
    RESPONSE_TYPES,
    Family,
    as_family_recipe,
    as_shared_names,
    create_response,
    resolve_shared_names,
)
from .initialization import compute_residual_features
from .observations import (
    build_design_matrix,
    get_response_columns,
    name_responses,
    validate_response_use,
)
from .response import Response

_MAX_INFORMATION_SIZE = 200_000_000  # Entries of the matrices of the M-step.
_SMALL_STEP_COUNT = 10  # Below it, a narrow state of a plain family is spurious.


class Regression(BuiltinEmission):
    """A response whose mean depends on covariates, with other coefficients in each state.

    With `x[t]` the P columns of `design` at step t, the linear predictor of state i is
    `coefficients[i] @ x[t]`. The response follows `family`, whose mean has this link to it:

    | Family | Link | Other arguments | Shape of `coefficients` |
    | --- | --- | --- | --- |
    | `Gaussian` | Identity | `variances` or `covariances` | (N, P), or (N, D, P) for D columns |
    | `StudentT` | Identity | `variances`, `degrees` | (N, P) |
    | `Poisson` | Log | | (N, P) |
    | `NegativeBinomial` | Log | `sizes` | (N, P) |
    | `Gamma` | Log, for the positive values | `shapes`, `zero_probabilities` | (N, P) |
    | `Bernoulli`, `Binomial` | Logit | `trials`, for `Binomial` | (N, P) |
    | `Categorical` | Multinomial logit | `symbols` | (N, V, P), with 0 for the first symbol |

    A step with a missing response is missing, whatever its covariates; the columns of a response
    can only be missing together. The likelihood is conditional on the steps whose lags are before
    the start of their sequence or are missing responses. Any other missing covariate is an error.
    Each argument is also an attribute.

    Args:
        design: The fitted formula, from `Design.fit`. Its `names` label the P columns.
        coefficients: In the units of the covariates, with the intercept first.
        family: One of the families above, its name, or its recipe.
        shared: The terms and parameters that are equal in all states, as for `recipe`.
        **arguments: The arguments of `family` other than its location, with N rows.

    Raises:
        ValueError: If an argument is invalid, or a shared value differs between states.
    """

    design: Design
    coefficients: Floats
    family: type[Emission]
    shared: tuple[str, ...]
    covariances: Floats | None = None
    zero_probabilities: Floats | None = None
    response: Response[Any]
    parsed_formula: Formula
    #: The rows of the whitened design that `bind_covariates` selected.
    bound_features: Floats | None = None
    _allows_overrides = False

    def __init__(
        self,
        design: Design,
        coefficients: ArrayLike,
        family: Family = Gaussian,
        shared: str | Iterable[str] = (),
        **arguments: Any,
    ) -> None:
        if not isinstance(design, Design):
            raise ValueError(f"design must be the result of Design.fit, not {design!r}")
        formula, recipe = parse_formula(design.formula), as_family_recipe(family)
        validate_response_use(formula)
        shared, dimensions = as_shared_names(shared), RESPONSE_TYPES[recipe.family].dimensions
        coefficients = validate_array(coefficients, "coefficients", *dimensions)
        response = create_response(design, coefficients, recipe, shared, arguments)
        self._set_fields(**response.list_arguments(), coefficients=coefficients, response=response)
        for name, values in self.parameters.items():
            response.domains[name].validate_values(values, name, values.ndim)
        smoothed = [name for name in response.template.smoothed_parameters if name in self.domains]
        self._set_fields(
            design=design,
            family=recipe.family,
            shared=shared,
            parsed_formula=formula,
            smoothed_parameters=(*["coefficients"] * response.can_separate, *smoothed),
            has_iterative_update=response.has_iterative_update,
            has_newton_update=response.has_newton_update,
        )

    @classmethod
    def recipe(
        cls, formula: str, family: Family = Gaussian, shared: str | Iterable[str] = ()
    ) -> Recipe:
        """Return a regression with options, for the `emission` argument of `fit`.

        Under the default prior, the coefficients of counts and symbols are normal with a standard
        deviation of 5 for each standard deviation of a term, so they are finite even under perfect
        separation. Those of Gaussian, t and gamma responses have no prior.

        Args:
            formula: Such as `"law + periodic(month, 12)"`. A name before `~` selects the response
                from a data frame. The terms can read the response only through `lag`.
            family: A family of the class's table, or its recipe, such as
                `Binomial.recipe(trials=10)`.
            shared: What all states have in common: terms of the formula, "intercept", or the
                parameters "variances", "degrees", "sizes" and "shapes".

        Raises:
            ValueError: If the formula does not parse, or the family is not supported.
        """
        parsed, recipe = parse_formula(formula), as_family_recipe(family)
        validate_response_use(parsed)
        options = {"formula": formula, "family": recipe.family, "shared": as_shared_names(shared)}
        return Recipe(cls, {**recipe.options, **options}, get_response_columns(parsed))

    @classmethod
    def initial(
        cls,
        data: Sequences,
        n_states: int,
        formula: str | None = None,
        family: Family = Gaussian,
        shared: str | Iterable[str] = (),
        **options: Any,
    ) -> Self:
        if formula is None:
            raise ValueError('Regression needs a formula: use Regression.recipe("y ~ x")')
        parsed, family = parse_formula(formula), as_family_recipe(family).family
        response_type, column_count = RESPONSE_TYPES[family], as_matrix(data.values).shape[1]
        validate_response_use(parsed, data)
        if column_count > 1 and family is not Gaussian:
            raise ValueError(
                f"a {family.__name__} regression has one response, but the data has {column_count} "
                'columns: name it, as in "y ~ x", or use a Product of regressions'
            )
        plain = Recipe(family, options).create_emission(data, n_states)
        values = response_type.encode_values(plain, data)
        if not (is_observed := ~np.isnan(values[:, 0])).any():
            raise ValueError(f"every value of {data.format_column(0)} is missing")
        design = Design.fit(formula, name_responses(data, parsed.response), is_observed)
        arguments = plain.arguments
        locations = arguments.pop(response_type.location_name)
        coefficients = np.zeros((*locations.shape, len(design.names)))
        emission = cls(design, coefficients, family, shared, **arguments)
        emission._validate_training_size()
        # Unlike a copy from its arguments, `plain` records whether its support can be extended.
        emission.response.template = plain
        coefficients[..., 0] = emission.response.compute_pooled_predictors(values[is_observed])
        return emission.replace_unchecked(coefficients=coefficients)

    def _validate_training_size(self) -> None:
        """Limit the matrices of the M-step, in which a shared term couples all the states."""
        group_count = 1 if self.response.domain.has_shared_columns else self.n_states
        if (size := self.coefficients.size**2 // group_count) > _MAX_INFORMATION_SIZE:
            raise ValueError(
                f"coefficients of shape {self.coefficients.shape} require matrices of {size:,} "
                f"entries, but the limit is {_MAX_INFORMATION_SIZE:,}"
            )

    @classmethod
    def _expand_options(cls, options: Options, shape: tuple[int, int]) -> list[Options]:
        family: type[Emission] = options.get("family", Gaussian)
        return family._expand_options(options, shape)

    def validate_options(self, options: Options) -> None:
        """Require the terms, the family and the shared values of a recipe's `options`."""
        formula, family = options.get("formula"), options.get("family", self.family)
        if formula is not None and parse_formula(formula).terms != self.parsed_formula.terms:
            raise ValueError(f"formula is {formula!r}, but initial has {self.design.formula!r}")
        if family is not self.family:
            raise ValueError(f"family is {family.__name__}, but initial has {self.family.__name__}")
        shared = options.get("shared", self.shared)
        is_shared, names = resolve_shared_names(self.design, self.response.template, shared)
        if names != self.response.shared_names or any(is_shared != self.response.domain.is_shared):
            raise ValueError(f"shared is {shared!r}, but initial has {self.shared!r}")

    @property
    def named_coefficients(self) -> dict[str, Floats]:
        """By the name of each column of the design, its coefficients of shape (N,) or (N, K)."""
        return dict(zip(self.design.names, np.moveaxis(self.coefficients, -1, 0), strict=True))

    def compute_means(self, data: Sequences) -> Floats:
        """Compute each state's mean response at the T rows of the covariates of `data`.

        A lag reads its own row, as in `HMM.compute_transitions`.

        Returns:
            Shape (T, N, D) or, for a categorical response, probabilities of shape (T, N, V).
        """
        features = self.design.build_matrix(data, np.ones(data.shape[0], bool), ignore_lags=True)
        means = self.response.compute_means(self.parameters, np.inner(features, self._whitened))
        return data.restore_row_order(means)

    @property
    def domains(self) -> Mapping[str, Domain]:
        return self.response.domains

    @property
    def arguments(self) -> dict[str, Any]:
        structure = {"design": self.design, "family": self.family.__name__, "shared": self.shared}
        return structure | {"coefficients": None} | self.response.list_arguments() | self.parameters

    @property
    def n_columns(self) -> int:
        return int(self.response.template.n_columns)

    @property
    def designs(self) -> list[Design]:
        return [self.design]

    @cached_property
    def _baseline(self) -> Emission:
        """The plain family at the mean of the design's rows."""
        baseline: Emission = self.response.create_baseline(self.parameters)
        return baseline

    @property
    def _whitened(self) -> Floats:
        return self.response.domain.whiten_values(self.coefficients)

    # The likelihood.

    def _read_data(self, data: Sequences) -> tuple[Floats, Floats]:
        """The whitened design and the encoded responses."""
        values = self.response.encode_values(self.response.template, data)
        if self.bound_features is not None:
            return self._get_bound_features(len(values)), values
        validate_response_use(self.parsed_formula, data)
        data = name_responses(data, self.parsed_formula.response)
        return build_design_matrix(self.design, data, ~np.isnan(values[:, 0])), values

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        features, values = self._read_data(sequences)
        table = np.hstack(self.response.list_table_columns(features, values))
        table[np.isnan(features[:, 0] + values[:, 0])] = np.nan
        return NumericObservations(sequences.with_values(table), None, None)

    def _create_native_source(self, x: Observations) -> LikelihoodSource:
        columns = get_response_columns(self.parsed_formula)
        return super()._create_native_source(as_sequences(x, ColumnSchema(columns)))

    def describe_density(self) -> Density:
        return self.response.describe_density(self.parameters)

    def updated(self, statistics: Statistics, keep: ConstrainedEstimator) -> Self:
        if statistics is None:  # No step is observed.
            return self
        estimates = self.response.estimate_parameters(self.parameters, statistics, keep)
        return self.replace_unchecked(**estimates)

    def compute_gradients(self, statistics: Statistics) -> dict[str, Floats]:
        if statistics is None:
            return {name: np.zeros_like(values) for name, values in self.parameters.items()}
        gradients = self.response.compute_gradients(self.parameters, statistics)
        whitened = gradients["coefficients"].reshape(self.coefficients.shape)
        return gradients | {"coefficients": whitened @ self.response.domain.design_inverse}

    def find_separated_entries(
        self, statistics: Statistics, min_information: float
    ) -> dict[str, Array]:
        if statistics is None or not self.response.can_separate:
            return {}
        mask = self.response.domain.find_unbounded_entries(
            self.coefficients.shape, statistics[0], min_information
        )
        return {"coefficients": mask}

    # Predictions for the bound rows.

    def bind_covariates(self, data: Sequences, rows: slice | Integers) -> Self:
        return self._replace_fields(bound_features=self.design.build_matrix(data)[rows])

    def _get_bound_features(self, row_count: int) -> Floats:
        if (features := self.bound_features) is None:
            raise ValueError(
                f"the regression on {self.design.formula!r} has no distribution without "
                "covariates: pass them to the model's method, or call bind_covariates"
            )
        if len(features) != row_count:
            raise ValueError(f"there are {row_count} steps, but {len(features)} rows of covariates")
        return features

    def _fill_bound_features(self, row_count: int) -> tuple[Floats, Array]:
        """The bound rows with the mean row for NaN, and a mask of those that were replaced."""
        features = self._get_bound_features(row_count)
        is_missing = np.isnan(features[:, 0])
        return np.where(is_missing[:, None], np.eye(1, features.shape[1]), features), is_missing

    def marginals(self) -> Marginals:
        raise ValueError("a regression has no marginals: its distribution depends on covariates")

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        features, _ = self._fill_bound_features(len(states))
        states = validate_indices(states, self.n_states)
        predictors = np.matvec(self._whitened[states], features)
        return self.response.sample_values(self.parameters, predictors, states, rng)

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        features, is_missing = self._fill_bound_features(len(x))
        predictors = np.inner(features, self._whitened)
        marginals = self.response.create_step_family(self.parameters, predictors).marginals()
        probabilities = (marginals.sf if upper else marginals.cdf)(x.repeat(self.n_states, axis=0))
        probabilities = np.reshape(probabilities, predictors.shape)
        return np.where(is_missing[:, None, None], np.nan, probabilities)

    def compute_moments(self, row_count: int) -> Floats:
        if any(self.vocabularies):
            return super().compute_moments(row_count)
        features, is_missing = self._fill_bound_features(row_count)
        predictors = np.inner(features, self._whitened)
        moments = self.response.create_step_family(self.parameters, predictors).compute_moments(1)
        return np.where(is_missing[:, None, None], np.nan, moments.reshape(2, *predictors.shape))

    def impute_values(self, weights: Floats, x: Array) -> Array:
        features, is_missing = self._fill_bound_features(len(x))
        means = self.response.compute_means(self.parameters, np.inner(features, self._whitened))
        means = np.where(is_missing[:, None], np.nan, np.vecmat(weights, means))
        return self.response.impute_values(means, x)

    # Summaries and the search.

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        names = [f"column {index}" for index in range(self.n_columns)]
        names = [self.parsed_formula.response or "the response"] if len(names) == 1 else names
        titles = self.response.list_predictor_names(columns or names)
        matrices = self.coefficients.reshape(self.n_states, -1, len(self.design.names))
        for index, title in enumerate(titles):
            if index or not self.response.has_reference:
                yield ParameterTable(
                    f"Coefficients of the {title}", self.design.names, matrices[:, index]
                )
        others = {name: x for name, x in self.parameters.items() if name != "coefficients"}
        yield from list_parameter_tables(others, columns)

    def get_sort_keys(self) -> SortKeys:
        """The plain family's keys at the mean covariates, and then the whitened slopes."""
        keys, variances = self._baseline.get_sort_keys()
        slopes = self._whitened[:, :, 1:]
        scales = 1.0 if self.response.is_unitless else variances[:, : self.n_columns, None]
        slope_keys = as_matrix(slopes), as_matrix(np.broadcast_to(scales, slopes.shape))
        return stack_sort_keys((keys, variances), slope_keys)

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        """The plain family's test, with two more steps required for each slope.

        A state with fewer steps can interpolate them, so a distant mean does not validate it.
        """
        slope_count = np.count_nonzero(~self.response.domain.is_shared[1:])
        counts = occupancy * _SMALL_STEP_COUNT / (_SMALL_STEP_COUNT + 2 * slope_count)
        mask = self._baseline.find_degenerate_states(counts)
        if slope_count and (is_small := counts < _SMALL_STEP_COUNT).any():
            predictors = self._whitened[[counts.argmax()] * self.n_states, :, 0]
            aligned = self.response.create_family(self.parameters, predictors, slice(None))
            mask |= is_small & aligned.find_degenerate_states(counts)
        return mask

    def get_bound_mask(self, name: str) -> Array | None:
        return None if name == "coefficients" else self._baseline.get_bound_mask(name)

    def extend_support(self, probability: float) -> Self:
        extended = self.response.template.extend_support(probability).parameters
        added = {name: x for name, x in extended.items() if name not in self._baseline.parameters}
        return self.changed(**added) if added else self

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        responses = self.response.template.compute_clustering_features(data, rng)
        return compute_residual_features(responses, self.design.build_matrix(data), rng)

    def perturb_parameters(self, data: Sequences, rng: np.random.Generator) -> Self:
        """Restore the mean predictor, which a fixed slope can shift by many Newton steps."""
        values = self.response.encode_values(self.response.template, data)
        if not self.has_newton_update or not (is_observed := ~np.isnan(values[:, 0])).any():
            return self
        pooled = self.response.compute_pooled_predictors(values[is_observed])
        coefficients = self.coefficients.copy()
        coefficients[..., 0] += pooled - self._whitened[:, :, 0].mean(axis=0)
        return self.replace_unchecked(coefficients=coefficients)
