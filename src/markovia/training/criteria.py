"""Information criteria."""

import math
from typing import TYPE_CHECKING, NamedTuple


class ModelScore(NamedTuple):
    """The inputs of an information criterion."""

    log_likelihood: float
    parameter_count: int
    observation_count: float


def compute_information_criterion(
    criterion: str, log_likelihood: float, parameter_count: int, observation_count: float
) -> float:
    """The value of `criterion`, which is "aic" or "bic"."""
    penalty = 2 if criterion == "aic" else math.log(max(observation_count, 1))
    return float(penalty * parameter_count - 2 * log_likelihood)


class CriteriaMixin:
    """Adds information criteria to a result that has these three attributes."""

    if TYPE_CHECKING:  # A subclass defines each as a field or a cached property.

        @property
        def log_likelihood(self) -> float: ...
        @property
        def n_parameters(self) -> int: ...
        @property
        def n_observations(self) -> float: ...

    @property
    def aic(self) -> float:
        """Akaike's criterion, `2 * n_parameters - 2 * log_likelihood`. Lower is better."""
        return self._compute_criterion("aic")

    @property
    def bic(self) -> float:
        """The Bayesian criterion, `log(n_observations) * n_parameters - 2 * log_likelihood`."""
        return self._compute_criterion("bic")

    def _compute_criterion(self, criterion: str) -> float:
        counts = self.n_parameters, self.n_observations
        return compute_information_criterion(criterion, self.log_likelihood, *counts)

    def _format_criteria(self, suffix: str = "") -> list[str]:
        criteria = f"AIC {self.aic:,.1f}, BIC {self.bic:,.1f}"
        counts = f"{self.n_observations:,.0f} observations, {self.n_parameters:,} free parameters"
        return [f"log-likelihood {self.log_likelihood:,.4f}, {criteria}", counts + suffix]
