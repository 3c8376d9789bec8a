"""The interface between `Regression` and the family of its response."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ...backends.densities import Density
from ...backends.observations import WHOLE_ROWS, NumericObservations
from ...core.arrays import Array, Floats, Integers
from ...core.coefficients import Derivatives
from ...core.domains import Domain, Shared
from ...core.estimation import ConstrainedEstimator
from ...data.sequences import Sequences
from ..base import Emission
from .domain import RegressionCoefficients

#: The parameters of a regression by name, with "coefficients" in the user's units.
type Parameters = Mapping[str, Floats]


class Response[F: Emission](ABC):
    """A plain family, with a link to its location. It holds no parameter values.

    Predictors are the K linear predictors of a state: one for each column or symbol.

    Attributes:
        template: An emission of the plain family, which supplies its options.
        domain: That of the coefficients.
        domains: The domain of each parameter of the regression.
        shared_names: The parameters other than the coefficients that all states have in common.
    """

    #: The parameter of the plain family that the predictors determine.
    location_name: ClassVar[str] = "means"
    link_name: ClassVar[str]
    #: The numbers of dimensions that the coefficients can have.
    dimensions: ClassVar[tuple[int, ...]] = (2,)
    is_unitless: ClassVar[bool] = True
    has_reference: ClassVar[bool] = False
    has_newton_update: ClassVar[bool] = False
    #: Whether the likelihood can have its maximum at infinite coefficients.
    can_separate: ClassVar[bool] = False

    def __init__(self, template: F, domain: RegressionCoefficients, shared: set[str]) -> None:
        self.template, self.domain, self.shared_names = template, domain, shared
        self.domains: dict[str, Domain] = {"coefficients": domain}
        for name, each in template.domains.items():
            if name != self.location_name:
                self.domains[name] = Shared(each, 0) if name in shared else each

    @property
    def has_iterative_update(self) -> bool:
        return True

    def list_arguments(self) -> dict[str, Any]:
        """The arguments of `template`, without its location."""
        return {
            name: x for name, x in self.template.arguments.items() if name != self.location_name
        }

    def list_predictor_names(self, columns: Sequence[str]) -> list[str]:
        """What each of the K predictors equals, given the names of the responses."""
        return [f"{self.link_name} of {name}" for name in columns]

    # The link.

    @abstractmethod
    def compute_locations(self, predictors: Floats, parameters: Parameters) -> Floats:
        """The plain family's location parameter, from predictors of shape (R, K)."""

    @abstractmethod
    def compute_pooled_predictors(self, values: Floats) -> Floats:
        """Shape (K,): the link of the mean of `values`, which come from `encode_values`."""

    def create_family(
        self, parameters: Parameters, predictors: Floats, states: Integers | slice
    ) -> F:
        """The plain family whose state r has `predictors[r]`, and the rest of `states[r]`."""
        rows = {name: x[states] for name, x in parameters.items() if name != "coefficients"}
        locations = self.compute_locations(predictors, rows)
        if parameters["coefficients"].ndim == 2:
            locations = locations.reshape(-1)
        return self.template.replace_unchecked(**rows, **{self.location_name: locations})

    def create_baseline(self, parameters: Parameters) -> F:
        """The plain family at the mean of the design's rows."""
        predictors = self.domain.whiten_values(parameters["coefficients"])[:, :, 0]
        return self.create_family(parameters, predictors, slice(None))

    # Observations and predictions.

    @classmethod
    def encode_values(cls, template: F, data: Sequences) -> Floats:
        """Validate the responses, and return them with shape (T, D) and rows of NaN if missing."""
        observations = template.validate_observations(data)
        assert isinstance(observations, NumericObservations)
        if observations.needs_finite_test:
            observations.validate_support()
        if template.n_columns > 1:
            observations.validate_support(WHOLE_ROWS)
        return observations.table.astype(np.float64, copy=False)

    @abstractmethod
    def list_table_columns(self, features: Floats, values: Floats) -> list[Floats]:
        """The column blocks of the table that the density takes, from the whitened design."""

    def sample_values(
        self, parameters: Parameters, predictors: Floats, states: Integers, rng: np.random.Generator
    ) -> Array:
        """Draw a response for each of T `states`, with `predictors` of shape (T, K)."""
        family = self.create_family(parameters, predictors, states)
        return family.sample(np.arange(len(states)), rng)

    def create_step_family(self, parameters: Parameters, predictors: Floats) -> F:
        """The plain family with a state for each pair in `predictors`, of shape (T, N, K)."""
        step_count, state_count, row_count = predictors.shape
        states = np.tile(np.arange(state_count), step_count)
        return self.create_family(parameters, predictors.reshape(-1, row_count), states)

    def compute_means(self, parameters: Parameters, predictors: Floats) -> Floats:
        """The means at `predictors`, in their shape (T, N, K)."""
        means = self.create_step_family(parameters, predictors).marginals().mean()
        return np.reshape(means, predictors.shape)

    def impute_values(self, means: Floats, x: Array) -> Array:
        """`x` with its missing values replaced from `means` of shape (T, K), which may be NaN."""
        return np.where(np.isnan(x), means, x)

    # Training.

    @abstractmethod
    def describe_density(self, parameters: Parameters) -> Density:
        """The description of the density of the rows of the table."""

    @abstractmethod
    def estimate_parameters(
        self, parameters: Parameters, statistics: Any, keep: ConstrainedEstimator
    ) -> dict[str, Floats]:
        """The M-step."""

    @abstractmethod
    def compute_gradients(self, parameters: Parameters, statistics: Any) -> dict[str, Floats]:
        """As `Component.compute_gradients`, but for the whitened coefficients."""

    def pool_statistics(self, name: str, sums: Floats, keep: ConstrainedEstimator) -> Floats:
        """Give each state the total of `sums` over the states, if parameter `name` is shared."""
        if name not in self.shared_names:
            return sums
        if (fixed := keep.get_fixed_mask(name)) is not None and (fixed != fixed[0]).any():
            raise ValueError(f"fixed must cover the shared {name} in all states or in none")
        return sums.sum(axis=0, keepdims=True).repeat(len(sums), axis=0)

    def add_prior(
        self, coefficients: Floats, derivatives: Derivatives, keep: ConstrainedEstimator
    ) -> Derivatives:
        """Add the derivatives of the log prior of `coefficients`, if they have one."""
        if (pseudocounts := keep.get_pseudocounts("coefficients")) is None:
            return derivatives
        return derivatives + self.domain.compute_prior_derivatives(coefficients, pseudocounts)

    def apply_step(self, coefficients: Floats, step: Floats, keep: ConstrainedEstimator) -> Floats:
        """Add a `step` of the whitened coefficients."""
        change = self.domain.unwhiten_values(step, coefficients.shape)
        return keep("coefficients", coefficients + change)
