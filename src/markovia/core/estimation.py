"""The fixed values and priors that an M-step applies to each estimate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from .arrays import Array, Floats
from .domains import Domain, Simplex, divide_by_weight
from .priors import Prior


@dataclass(slots=True)
class ConstrainedEstimator:
    """The `keep` argument of `Emission.updated`, which applies constraints and priors.

    Training creates it. An M-step calls `keep(name, estimate)` for each parameter, and uses the
    result both as the new value and in any estimate that depends on that parameter:

    ```python
    def updated(self, statistics, keep):
        count, total = statistics
        return self.replace(rates=keep("rates", count / total))
    ```

    Attributes:
        current: The value of each parameter before the M-step, by name.
        domains: The domain of each parameter.
        fixed: A boolean mask for each parameter that has fixed entries.
        priors: The prior of each parameter that has one. A joint prior is under its first name.
        prefix: Prepended to each name, such as `"0."` for the first part of a `Product`.
    """

    current: Mapping[str, Floats]
    domains: Mapping[str, Domain]
    fixed: Mapping[str, Array] = field(default_factory=dict)
    priors: Mapping[str, Prior] = field(default_factory=dict)
    prefix: str = ""

    def __call__(self, name: str, estimate: Floats) -> Floats:
        """Apply the fixed values and the prior of one parameter to its estimate.

        Args:
            name: A key of the family's `domains`.
            estimate: The maximum-likelihood estimate, with as many entries as the parameter, and
                NaN where there is no data. For a `SIMPLEX` parameter, pass the expected counts:
                pseudocounts are added, and each distribution is normalized.

        Returns:
            The new value, in the shape of `estimate`. Entries that are fixed or have no data keep
            their current values.
        """
        name = self.prefix + name
        current, domain = self.current[name], self.domains[name]
        is_reshaped = estimate.shape != current.shape
        values = estimate.reshape(current.shape) if is_reshaped else estimate
        if (prior := self.priors.get(name)) and isinstance(domain, Simplex):
            values = values + cast(Floats, prior.pseudocounts)
            values = np.maximum(values, 0.0) if prior.is_sparse else values
        values = domain.apply_fixed_values(values, current, self.fixed.get(name))
        return values.reshape(estimate.shape) if is_reshaped else values

    def estimate_probability(self, name: str, successes: Floats, failures: Floats) -> Floats:
        """Estimate a `PROBABILITY` parameter, adding its pseudocounts to both counts.

        Args:
            name: A key of the family's `domains`.
            successes: Expected counts of successes, one for each entry of the parameter.
            failures: Expected counts of failures, likewise.

        Returns:
            The new value, in the shape of the parameter.
        """
        shape = self.current[self.prefix + name].shape
        successes = self.add_pseudocounts(name, successes.reshape(shape))
        failures = self.add_pseudocounts(name, failures.reshape(shape))
        return self(name, divide_by_weight(successes, successes + failures))

    def estimate_rate(
        self, name: str, means: Floats, exposures: Floats, dispersions: Floats | float = 0.0
    ) -> Floats:
        """Estimate the mean of a count distribution. Pseudocounts raise only means below 1.

        Args:
            name: A key of the family's `domains`.
            means: Weighted mean counts, one for each entry of the parameter.
            exposures: The expected number of steps in each mean; broadcasts to `means`.
            dispersions: The variance is `rate + dispersions * rate**2`; 0 for a Poisson.

        Returns:
            The new value, in the shape of `means`.
        """
        prior = self.priors.get(self.prefix + name)
        return self(name, prior.estimate_rate(means, exposures, dispersions) if prior else means)

    def get_pseudocounts(self, name: str) -> Floats | None:
        """Get the pseudocounts of a parameter, for an M-step that applies them itself.

        Args:
            name: A key of the family's `domains`.

        Returns:
            An array in the shape of the parameter, or None if it has none.
        """
        prior = self.priors.get(self.prefix + name)
        return prior.pseudocounts if prior else None

    def add_pseudocounts(self, name: str, counts: Floats) -> Floats:
        """Add any pseudocounts of a parameter to its expected counts.

        Args:
            name: A key of the family's `domains`.
            counts: An array in the shape of the parameter.

        Returns:
            The sum, in the same shape.
        """
        pseudocounts = self.get_pseudocounts(name)
        return counts if pseudocounts is None else counts + pseudocounts

    def get_fixed_mask(self, name: str) -> Array | None:
        """Get the fixed entries of a parameter, for an M-step that solves for several jointly.

        Args:
            name: A key of the family's `domains`.

        Returns:
            A boolean array in the shape of the parameter, or None if no entry is fixed.
        """
        return self.fixed.get(self.prefix + name)
