"""The likelihood-ratio test of nested fits."""

import zlib
from dataclasses import dataclass

import numpy as np

from ..backends.observations import ProductObservations, ValidatedObservations
from ..core.arrays import Array, Integers, as_matrix, iterate_row_blocks
from ..core.errors import format_parameter
from ..emissions.autoregressive import Autoregressive
from ..emissions.base import Emission
from ..emissions.composite import Composite
from ..emissions.mixture import GaussianMixture
from ..emissions.product import Product
from ..emissions.stacked import Stacked
from ..emissions.tied import Tied
from ..models.hmm import HMM
from ..models.summary import Summary, SummaryMixin
from .dataset import InMemoryDataset
from .loop import refine_model
from .objective import Objective
from .priors import JointPrior
from .result import Fit

_CONVERGENCE_ERROR = 0.01  # Of a maximum; a long series adds the relative error.
_RELATIVE_CONVERGENCE_ERROR = 1e-8


@dataclass(frozen=True, repr=False)
class LikelihoodRatioTest(SummaryMixin):
    """The result of `compare_fits`. It prints as its `summary`.

    Attributes:
        statistic: Twice the difference of the `log_likelihoods`.
        degrees_of_freedom: The difference of the numbers of free parameters.
        p_value: The chi-squared probability of a statistic at least this large under the null.
        log_likelihoods: The maxima of the null and of the alternative, without any prior.
        notes: Warnings about the chi-squared approximation.
    """

    statistic: float
    degrees_of_freedom: int
    p_value: float
    log_likelihoods: tuple[float, float]
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the test's result and notes, for a terminal or a notebook."""
        null, alternative = self.log_likelihoods
        lines = [
            f"Likelihood ratio statistic {self.statistic:,.4f}, "
            f"{self.degrees_of_freedom:,} degree(s) of freedom, p-value {self.p_value:.3g}",
            f"log-likelihood {null:,.4f} for the null, {alternative:,.4f} for the alternative",
        ]
        return Summary(
            [*lines, *(f"Note: {note}" for note in self.notes)],
            [],
            lambda: {
                name: [getattr(self, name)]
                for name in ("statistic", "degrees_of_freedom", "p_value")
            },
        )


def compare_fits(null: Fit, alternative: Fit) -> LikelihoodRatioTest:
    """Test a fit against a more general fit of the same data, by their likelihood ratio.

    Each fit is first refined to the neighboring maximum without a prior.

    Args:
        null: A special case of `alternative`, with fewer terms, or with fixed or tied parameters.
        alternative: A fit with the same number of states and the same families.

    Returns:
        The statistic, its degrees of freedom and its p-value.

    Raises:
        ValueError: If the fits differ in their data, scored steps, state counts or families, or if
            `alternative` has no more parameters or a lower maximum.
    """
    from scipy.special import chdtrc

    _validate_nesting(null, alternative)
    _validate_same_data(null, alternative)
    maxima = _maximize_likelihood(null), _maximize_likelihood(alternative)
    gain = maxima[1] - maxima[0]
    if gain < -_CONVERGENCE_ERROR - _RELATIVE_CONVERGENCE_ERROR * abs(maxima[0]):
        raise ValueError(
            f"the log-likelihood of alternative, {maxima[1]:,.4f}, is below that of null, "
            f"{maxima[0]:,.4f}: the fits are not nested, or alternative is at a local maximum and "
            f"needs more {format_parameter('restarts')}"
        )
    statistic, degrees = 2 * max(gain, 0.0), alternative.n_parameters - null.n_parameters
    notes = []
    if _count_allowed_events(null) < _count_allowed_events(alternative):
        notes.append("the null sets probabilities to 0, so the p-value is conservative")
    p_value = float(chdtrc(degrees, statistic))
    return LikelihoodRatioTest(statistic, degrees, p_value, maxima, tuple(notes))


def _validate_nesting(null: Fit, alternative: Fit) -> None:
    for name, fit in ("null", null), ("alternative", alternative):
        if not isinstance(fit, Fit):
            raise ValueError(f"{name} must be a Fit, not {type(fit).__name__}")
    structures = [_describe_structure(fit.model) for fit in (null, alternative)]
    for name, first in structures[0].items():
        if first != (second := structures[1][name]):
            raise ValueError(
                f"the {name} must be the same for the chi-squared distribution to hold, but null "
                f"has {first} and alternative has {second}; compare their BIC instead"
            )
    if alternative.n_parameters <= null.n_parameters:
        raise ValueError(
            f"alternative must have more free parameters than null, but has "
            f"{alternative.n_parameters:,} against {null.n_parameters:,}"
        )


def _describe_structure(model: HMM) -> dict[str, object]:
    """The properties that nested models have in common."""
    return {
        "number of states": model.n_states,
        "family of each column": ", ".join(_list_families(model.emission)),
        "use of end probabilities": "none" if model.end is None else "them",
    }


def _list_families(emission: Emission) -> list[str]:
    """The name of each column's family, whatever its covariates, lags and ties."""
    name = getattr(getattr(emission, "family", None), "__name__", type(emission).__name__)
    match emission:
        case Product():
            return [family for part in emission.parts for family in _list_families(part)]
        case Tied() | Stacked():
            return _list_families(emission.parts[0])
        case Composite():
            return [f"{name}({family})" for family in _list_families(emission.parts[0])]
        case GaussianMixture():
            name += f" of {emission.weights.shape[1]} components"
        case Autoregressive():
            name = "Gaussian"
    return [name] * emission.n_columns


def _validate_same_data(*fits: Fit) -> None:
    null, alternative = (f.objective.data.map_reduce(_compute_checksums, f.model) for f in fits)
    if null[0] != alternative[0]:
        raise ValueError("null and alternative must have the same observations, weights and labels")
    if null[1] != alternative[1]:
        raise ValueError(
            f"null and alternative score different steps, with {null[2]:,} and {alternative[2]:,} "
            "values, because a step whose lagged values are absent is not scored; give null the "
            f"same lags, and set their coefficients to 0 with {format_parameter('fixed')}"
        )


def _compute_checksums(part: InMemoryDataset, model: HMM) -> Integers:
    """Checksums of the data and of its scored values, and the count of those.

    They are sums over sequences, so they do not depend on how the data is partitioned.
    """
    data, observations = part.sequences, part.bind_observations(model).observations
    table = as_matrix(data.values)
    is_scored = (table == table) & ~_find_unscored_steps(model.emission, observations)
    weights = np.ones(len(data)) if part.weights is None else part.weights
    arrays = [data.values] if data.labels is None else [data.values, data.labels]
    totals = np.array([0, 0, is_scored.sum()])
    for offset, length, weight in zip(data.offsets, data.lengths, weights, strict=True):
        steps, checksum = slice(offset, offset + length), zlib.crc32(weight.tobytes())
        for array in arrays:
            for _, block in iterate_row_blocks(array[steps]):
                checksum = zlib.crc32(_encode_values(block.ravel()), checksum)
        totals[:2] += checksum, zlib.crc32(is_scored[steps].tobytes(), checksum)
    return totals


def _encode_values(values: Array) -> bytes:
    """Bytes that do not depend on the width of the dtype."""
    is_numeric = values.dtype.kind in "biuf"
    return values.astype(np.float64).tobytes() if is_numeric else repr(values.tolist()).encode()


def _find_unscored_steps(emission: Emission, observations: ValidatedObservations) -> Array:
    """Shape (T, D): whether the family of each column treats the step as missing."""
    if isinstance(emission, Tied | Stacked):
        return _find_unscored_steps(emission.parts[0], observations)
    if isinstance(emission, Product) and isinstance(observations, ProductObservations):
        return np.hstack(
            list(map(_find_unscored_steps, emission.parts, observations.parts, strict=True))
        )
    return observations.find_missing()[:, None].repeat(emission.n_columns, axis=1)


def _maximize_likelihood(fit: Fit) -> float:
    constraints, model = fit.objective.constraints, fit.model
    objective = Objective(fit.objective.data, constraints, JointPrior(constraints))
    # `extend_support` fixes a mass at zero, of less than one observation, as part of the prior.
    added = {
        name: np.zeros_like(model.parameters[name])
        for name, mask in constraints.fixed.items()
        if name.endswith("zero_probabilities")
        and (mask & (model.parameters[name] * fit.n_observations < 1)).all()
    }
    if added and fit.objective.prior.has_default:
        candidates = model, model.replace_unchecked(model.parameters | added)
        model = max(candidates, key=objective.compute_log_posterior)
    return objective.compute_log_posterior(refine_model(objective, model, iterations=499))


def _count_allowed_events(fit: Fit) -> int:
    """The number of start, transition and end probabilities that are not structural zeros."""
    parameters = fit.objective.constraints.template.parameters
    return sum(int(np.count_nonzero(parameters[name])) for name in ("start", "transitions"))
