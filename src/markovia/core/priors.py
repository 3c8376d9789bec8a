"""The interface of a prior, and the priors of probabilities and rates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array, Floats, divide_or_zero, log, sum_weighted_logs
from .domains import MIN_EXPECTED_COUNT, Domain, Simplex, divide_by_weight
from .frozen import Frozen, format_repr
from .validation import broadcast_array, validate_non_negative_array, validate_positive_array

#: Arrays by parameter name.
type Values = Mapping[str, Floats]
#: A frozen SciPy distribution.
type Distribution = Any


class Prior(Frozen, ABC):
    """A prior of one parameter, or of several jointly, which an M-step applies in closed form.

    Attributes:
        names: The parameters that it is bound to. Its arrays then have their shapes.
        pseudocounts: The counts that it adds to the expected counts, if that is how it applies.
        is_sparse: Whether its density is unbounded at 0. The M-step then sets an entry with little
            data to 0, and the log density omits the unbounded terms.
    """

    names: tuple[str, ...] = ()
    pseudocounts: Floats | None = None
    is_sparse = False
    _field_names: ClassVar[tuple[str, ...]] = ()

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._field_names}

    def __repr__(self) -> str:
        return format_repr(self, self.arguments)

    @abstractmethod
    def compute_log_density(self, values: Values) -> float:
        """The unnormalized log density at the parameter `values`."""

    @abstractmethod
    def compute_gradients(self, values: Values) -> dict[str, Floats]:
        """The partial derivatives of `compute_log_density`, for each of `names`."""

    def add_statistics(self, statistics: Any, counts: Floats) -> tuple[Any, Floats]:
        """Add its pseudo-observations to the `statistics` of `counts` steps."""
        raise NotImplementedError

    def estimate_rate(
        self, means: Floats, exposures: Floats, dispersions: Floats | float
    ) -> Floats:
        """The posterior mode, from the arguments of `ConstrainedEstimator.estimate_rate`."""
        raise NotImplementedError

    def remove_sparsity(self) -> Self:
        """A prior with the same log density, whose M-step sets no entry to 0."""
        return self


class PseudocountPrior(Prior):
    """`pseudocounts` times the log prior that `domain` defines, as the default prior is."""

    pseudocounts: Floats
    domain: Domain
    _field_names: ClassVar[tuple[str, ...]] = ("pseudocounts",)

    def __init__(self, name: str, domain: Domain, pseudocounts: Floats) -> None:
        is_sparse = bool(pseudocounts.min() < 0)
        self._set_fields(
            names=(name,), domain=domain, pseudocounts=pseudocounts, is_sparse=is_sparse
        )

    @cached_property
    def _weights(self) -> Floats:
        return self.pseudocounts.clip(0) if self.is_sparse else self.pseudocounts

    def compute_log_density(self, values: Values) -> float:
        logs = self.domain.compute_log_prior(values[self.names[0]])
        total = float(np.vdot(self._weights, logs))  # It is NaN if a zero gives 0 * -inf.
        return total if total == total else sum_weighted_logs(self._weights, logs)

    def compute_gradients(self, values: Values) -> dict[str, Floats]:
        (name,) = self.names
        return {name: self.domain.compute_prior_gradients(values[name], self._weights)}

    def estimate_rate(
        self, means: Floats, exposures: Floats, dispersions: Floats | float
    ) -> Floats:
        counts = self.pseudocounts.reshape(means.shape)
        denominators = (exposures - counts * dispersions).clip(MIN_EXPECTED_COUNT)
        smoothed: Floats = np.minimum((means * exposures + counts) / denominators, 1.0)
        return np.maximum(means, smoothed)

    def remove_sparsity(self) -> Self:
        return self._replace_fields(pseudocounts=self._weights, is_sparse=False)


class ConjugatePrior(Prior):
    """A prior whose posterior is of the same class, as variational Bayes requires.

    A posterior is determined by its mean and by the expected number of steps in it. So training
    holds it as an ordinary model at that mean, with those counts.
    """

    @abstractmethod
    def bind_parameter(self, name: str, values: Values, domains: Mapping[str, Domain]) -> Self:
        """A copy for the parameter `name` of a model. The zeros in `values` are structural."""

    def select_states(self, mask: Array) -> Self:
        """An unbound copy for the states in `mask`."""
        return type(self)(**{name: values[mask] for name, values in self.arguments.items()})

    @abstractmethod
    def validate_proper(self) -> None:
        """Raise `ValueError` unless the density has a finite integral."""

    @abstractmethod
    def shift_mode_to_mean(self) -> Prior:
        """The prior whose posterior mode is this one's posterior mean."""

    @abstractmethod
    def count_steps(self, statistics: Any) -> dict[str, Floats]:
        """For each of `names`, the expected number of steps in the `statistics` of an E-step."""

    @abstractmethod
    def build_posterior(self, means: Values, counts: Values) -> Self:
        """The posterior with these `means`, after the steps that `count_steps` gave."""

    @abstractmethod
    def compute_means(self) -> dict[str, tuple[Floats, Floats]]:
        """For each of `names`, its mean and the number of steps that it counts as."""

    @abstractmethod
    def compute_divergence(self, prior: Self) -> float:
        """The Kullback-Leibler divergence of this posterior from `prior`."""

    @abstractmethod
    def compute_expectations(self) -> tuple[dict[str, Floats], Floats | None]:
        """The expected log-likelihood under this posterior, as that of a model plus a constant.

        Returns:
            The parameters of that model that differ from the posterior mean. And any constant to
            add to a state's log density, as the `log_weights` of a `WeightedDensity`.
        """

    @abstractmethod
    def compute_marginals(self) -> dict[str, Distribution]:
        """By parameter name, the marginal distribution of each entry."""


class DirichletPrior(PseudocountPrior, ConjugatePrior):
    """The conjugate prior of a parameter whose rows are probability distributions.

    The posterior mode adds `concentration - 1` to each expected count. A concentration below 1
    favors sparse rows: an entry whose sum is negative becomes 0.

    Args:
        concentration: A positive number, or an array in the shape of the parameter. It is also an
            attribute.
    """

    concentration: Floats
    domain: Simplex
    support: Array
    _field_names = ("concentration",)

    def __init__(self, concentration: ArrayLike) -> None:
        values = validate_positive_array(concentration, "concentration", 0, 1, 2)
        self._set_fields(concentration=values)

    def bind_parameter(self, name: str, values: Values, domains: Mapping[str, Domain]) -> Self:
        support = values[name] > 0
        concentration = support * broadcast_array(
            self.concentration, support.shape, "concentration"
        )
        prior = self._replace_fields(concentration=concentration, support=support)
        PseudocountPrior.__init__(prior, name, domains[name], concentration - support)
        return prior

    def select_states(self, mask: Array) -> Self:
        values = np.where(self.support, self.concentration, 1.0)[mask]
        return type(self)(values[:, mask] if self.names == ("transitions",) else values)

    def validate_proper(self) -> None:
        pass

    def shift_mode_to_mean(self) -> Prior:
        return PseudocountPrior(self.names[0], self.domain, self.concentration)

    def count_steps(self, statistics: Floats) -> dict[str, Floats]:
        return {self.names[0]: self.domain.sum_distributions(statistics)}

    def build_posterior(self, means: Values, counts: Values) -> Self:
        totals = self._totals + counts[self.names[0]]
        concentration = means[self.names[0]] * totals
        return self._replace_fields(concentration=concentration, pseudocounts=None, _totals=totals)

    def compute_means(self) -> dict[str, tuple[Floats, Floats]]:
        return {self.names[0]: (self.concentration / self._totals, self._totals)}

    @cached_property
    def _totals(self) -> Floats:
        return self.domain.sum_distributions(self.concentration)

    @cached_property
    def _expected_logs(self) -> Floats:
        from scipy.special import digamma

        return np.asarray(digamma(self.concentration) - digamma(self._totals))

    @cached_property
    def _log_normalizer(self) -> float:
        from scipy.special import gammaln

        terms = gammaln(self.concentration).sum(where=self.support)
        return float(terms - gammaln(self._totals).sum())

    def compute_divergence(self, prior: Self) -> float:
        logs = np.where(self.support, self._expected_logs, 0.0)
        cross_term = float(np.vdot(self.concentration - prior.concentration, logs))
        return cross_term + prior._log_normalizer - self._log_normalizer

    def compute_expectations(self) -> tuple[dict[str, Floats], None]:
        return {self.names[0]: np.exp(self._expected_logs)}, None

    def compute_marginals(self) -> dict[str, Distribution]:
        from scipy.stats import beta

        return {self.names[0]: beta(self.concentration, self._totals - self.concentration)}


class GammaPrior(ConjugatePrior):
    """The conjugate prior of Poisson rates.

    The posterior mode is `(shape - 1 + events) / (rate + steps)`. Each argument is a number or
    broadcasts to the rates, and is also an attribute.

    Args:
        shape: Positive. Below 1, a rate with few events becomes 0.
        rate: 0 or more: the number of pseudo-observations.
    """

    shape: Floats
    rate: Floats
    _field_names = ("shape", "rate")

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self._set_fields(shape=validate_positive_array(shape, "shape", 0, 1, 2))
        self._set_fields(rate=validate_non_negative_array(rate, "rate", 0, 1, 2))

    def bind_parameter(self, name: str, values: Values, domains: Mapping[str, Domain]) -> Self:
        rates = values[name]
        shape, rate = (broadcast_array(x, rates.shape, key) for key, x in self.arguments.items())
        shape, is_sparse = np.where(rates > 0, shape, 1.0), bool(shape.min() < 1)
        return self._replace_fields(names=(name,), shape=shape, rate=rate, is_sparse=is_sparse)

    def compute_log_density(self, values: Values) -> float:
        rates, weights = values[self.names[0]], np.maximum(self.shape - 1, 0.0)
        return sum_weighted_logs(weights, log(rates)) - float(np.vdot(self.rate, rates))

    def compute_gradients(self, values: Values) -> dict[str, Floats]:
        (name,) = self.names
        return {name: divide_or_zero((self.shape - 1).clip(0), values[name]) - self.rate}

    def estimate_rate(
        self, means: Floats, exposures: Floats, dispersions: Floats | float
    ) -> Floats:
        events = np.fmax(means * exposures, 0.0) + (self.shape.reshape(means.shape) - 1)
        return divide_by_weight(np.maximum(events, 0.0), exposures + self.rate.reshape(means.shape))

    def remove_sparsity(self) -> Self:
        return self._replace_fields(shape=self.shape.clip(1), is_sparse=False)

    def validate_proper(self) -> None:
        validate_positive_array(self.rate, "rate", 1, 2)

    def shift_mode_to_mean(self) -> Prior:
        return self._replace_fields(shape=self.shape + 1, is_sparse=False)

    def count_steps(self, statistics: Any) -> dict[str, Floats]:
        return {self.names[0]: statistics.count.reshape(self.rate.shape)}

    def build_posterior(self, means: Values, counts: Values) -> Self:
        rate = self.rate + counts[self.names[0]]
        return self._replace_fields(shape=means[self.names[0]] * rate, rate=rate)

    def compute_means(self) -> dict[str, tuple[Floats, Floats]]:
        return {self.names[0]: (self.shape / self.rate, self.rate)}

    def compute_divergence(self, prior: Self) -> float:
        terms = compute_shape_divergences(self.shape, prior.shape)
        terms += prior.shape * np.log(self.rate / prior.rate)
        return float((terms + self.shape * (prior.rate / self.rate - 1)).sum())

    def compute_expectations(self) -> tuple[dict[str, Floats], Floats]:
        from scipy.special import digamma

        rates = np.exp(digamma(self.shape)) / self.rate
        return {self.names[0]: rates}, (rates - self.shape / self.rate).reshape(len(rates), -1)

    def compute_marginals(self) -> dict[str, Distribution]:
        from scipy.stats import gamma

        return {self.names[0]: gamma(self.shape, scale=1 / self.rate)}


def compute_shape_divergences(shapes: Floats, prior_shapes: Floats) -> Floats:
    """The Kullback-Leibler divergence of each gamma distribution from another of the same rate."""
    from scipy.special import digamma, gammaln

    terms = (shapes - prior_shapes) * digamma(shapes) - gammaln(shapes) + gammaln(prior_shapes)
    return np.asarray(terms)
