"""The interface through which training uses emissions and transitions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from .arrays import Array, Floats
from .domains import Domain, Simplex
from .estimation import ConstrainedEstimator
from .frozen import Frozen
from .priors import ConjugatePrior, DirichletPrior


class Component(Frozen, ABC):
    """An immutable part of a model, with named parameters and an M-step.

    Attributes:
        smoothed_parameters: The names of the parameters that take the default prior. `updated`
            must pass expected counts to `keep` for these.
        has_newton_update: Whether `updated` takes a step that may overshoot. Training then halves
            a step that lowers its objective.
    """

    smoothed_parameters: tuple[str, ...] = ()
    has_newton_update = False

    @property
    def domains(self) -> Mapping[str, Domain]:
        """The domain of each parameter, by name."""
        return {}

    @property
    def prior_types(self) -> Mapping[str, type[ConjugatePrior]]:
        """Hook: by parameter name, the class of the conjugate prior that `updated` applies."""
        domains = self.domains.items()
        return {name: DirichletPrior for name, domain in domains if isinstance(domain, Simplex)}

    @property
    def parameters(self) -> dict[str, Floats]:
        """The read-only arrays that training estimates, by name."""
        return {name: getattr(self, name) for name in self.domains}

    def replace_unchecked(self, **parameters: Floats) -> Self:
        """Copy this component with new parameter values, without validation.

        Args:
            **parameters: Valid float64 arrays by name, each in the shape of its current value.

        Returns:
            A component that uses these arrays without copying them.
        """
        return self._replace_fields(**parameters)

    @abstractmethod
    def updated(self, statistics: Any, keep: ConstrainedEstimator) -> Self:
        """Run the M-step.

        Args:
            statistics: This component's sufficient statistics, merged over all the data.
            keep: Call `keep(name, estimate)` on each estimate, to apply fixed values and priors.

        Returns:
            A component whose expected log-likelihood is no lower than this one's.
        """

    def compute_gradients(self, statistics: Any) -> dict[str, Floats]:
        """Differentiate the expected complete-data log-likelihood, and so the log-likelihood.

        Entries are independent: a simplex is not renormalized, and equal copies are not summed. A
        covariance matrix has the symmetric gradient, and a probability or rate of 0 has 0.

        Args:
            statistics: This component's statistics, from an E-step at its current values.

        Returns:
            By name, the partial derivatives in the shape of the parameter. A parameter that is
            omitted is differentiated numerically, with several passes for each entry.
        """
        return {}

    def find_separated_entries(self, statistics: Any, min_information: float) -> dict[str, Array]:
        """Hook: by name, masks of the entries that the data in `statistics` does not bound.

        Perfect separation causes them: a whitened direction has less than `min_information`.
        Intervals hold them fixed, and report them `on_boundary`.
        """
        return {}

    def get_bound_mask(self, name: str) -> Array | None:
        """Hook: a mask of the entries of parameter `name` at a bound, or None if it has none."""
        return None

    def report_parameters(self) -> dict[str, Floats]:
        """Hook: the arrays that intervals report, by name. Each is a function of `parameters`."""
        return self.parameters

    @property
    def report_domains(self) -> Mapping[str, Domain]:
        """Hook: the domain of each array of `report_parameters`."""
        return self.domains
