"""The Poisson, negative binomial and gamma responses, whose predictor is the log of the mean."""

import numpy as np

from ...backends.statistics import StatisticsTuple
from ...core.arrays import Floats, divide_or_zero
from ...core.domains import MIN_EXPECTED_COUNT, divide_by_weight
from ...core.estimation import ConstrainedEstimator
from ...core.special import HALF_LOG_TAU
from ..gamma import MAX_SHAPE, MIN_SHAPE, Gamma
from ..negative_binomial import (
    MAX_SIZE,
    MIN_SIZE,
    NegativeBinomial,
    compute_log_probabilities,
    compute_stirling_error,
)
from ..poisson import Poisson
from ..roots import estimate_gamma_shape
from ..zero_mass import ZeroMass
from .generalized import ScalarResponse
from .response import Parameters

_MAX_EXPONENT = 300.0  # The square of a mean must be finite.


def _compute_bounded_exp(exponents: Floats) -> Floats:
    return np.exp(exponents.clip(-_MAX_EXPONENT, _MAX_EXPONENT))


class _CountResponse[F: Poisson | NegativeBinomial](ScalarResponse[F]):
    link_name = "log mean"

    def compute_locations(self, predictors: Floats, parameters: Parameters) -> Floats:
        return _compute_bounded_exp(predictors)

    def compute_pooled_predictors(self, values: Floats) -> Floats:
        return np.asarray(np.log((values.sum(axis=0) + 0.5) / len(values)))


class PoissonResponse(_CountResponse[Poisson]):
    """Scores relative to a mean that equals the count, so that large terms do not cancel."""

    location_name = "rates"

    def list_table_columns(self, features: Floats, values: Floats) -> list[Floats]:
        counts = np.fmax(values, 1.0)
        peaks = -compute_stirling_error(counts) - np.log(counts) / 2 - HALF_LOG_TAU
        return [features, values, np.log(counts), peaks]

    def compute_scores(self, parameters: Parameters, predictors: Floats, values: Floats) -> Floats:
        counts, log_counts, peaks = values.T[:, :, None]
        log_ratios = np.minimum(predictors, _MAX_EXPONENT) - log_counts
        if_positive = peaks - counts * (np.expm1(log_ratios) - log_ratios)
        return np.asarray(np.where(counts > 0, if_positive, -np.exp(log_ratios)))

    def differentiate_scores(
        self, parameters: Parameters, predictors: Floats, values: Floats
    ) -> tuple[Floats, Floats]:
        means = _compute_bounded_exp(predictors)
        return values[:, :1] - means, means


class NegativeBinomialResponse(_CountResponse[NegativeBinomial]):
    """The statistics end with the step counts, and the first two derivatives for the sizes."""

    def compute_scores(self, parameters: Parameters, predictors: Floats, values: Floats) -> Floats:
        return compute_log_probabilities(
            values, _compute_bounded_exp(predictors), parameters["sizes"]
        )

    def differentiate_scores(
        self, parameters: Parameters, predictors: Floats, values: Floats
    ) -> tuple[Floats, Floats, *tuple[Floats, ...]]:
        from scipy.special import digamma, zeta

        means, sizes = _compute_bounded_exp(predictors), parameters["sizes"]
        totals = means + sizes
        excess = (values - means) / totals
        counts, indices = np.unique(values[:, 0], return_inverse=True)
        shifted = counts[:, None] + sizes
        first = (digamma(shifted) - digamma(sizes))[indices] - np.log1p(means / sizes) - excess
        second = (zeta(2, shifted) - zeta(2, sizes))[indices] + (means / sizes + excess) / totals
        curvatures = (values + sizes) / totals * (means / totals) * sizes
        return sizes * excess, curvatures, np.ones(1), first, second

    def estimate_parameters(
        self, parameters: Parameters, statistics: StatisticsTuple, keep: ConstrainedEstimator
    ) -> dict[str, Floats]:
        counts, first, second = (self.pool_statistics("sizes", x, keep) for x in statistics[1:])
        # Newton's step for the log size, of at most 1, because the likelihood is not concave.
        sizes = parameters["sizes"]
        step = divide_or_zero(first, np.maximum(-first - sizes * second, np.abs(first)))
        proposal = (sizes * np.exp(step)).clip(MIN_SIZE, MAX_SIZE)
        sizes = np.where(counts < MIN_EXPECTED_COUNT, sizes, proposal)
        estimates = super().estimate_parameters(parameters, statistics, keep)
        return estimates | {"sizes": keep("sizes", sizes)}

    def compute_gradients(
        self, parameters: Parameters, statistics: StatisticsTuple
    ) -> dict[str, Floats]:
        return super().compute_gradients(parameters, statistics) | {"sizes": statistics[2]}


class GammaResponse(ScalarResponse[Gamma]):
    """The predictor gives the mean of the positive values. Any mass at zero is constant.

    With r the ratio of a positive value to its mean, the statistics end with the counts of
    positive values, the sums of r - 1 - log r, and the counts of zeros.
    """

    location_name = "scales"
    link_name = "log mean"
    can_separate = False

    def compute_locations(self, predictors: Floats, parameters: Parameters) -> Floats:
        return _compute_bounded_exp(predictors) / parameters["shapes"][:, None]

    def compute_pooled_predictors(self, values: Floats) -> Floats:
        return np.asarray(np.log(values.mean(axis=0, where=values > 0)))

    def _compute_log_ratios(self, predictors: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The logs of the values, and of their ratios to the means. Both are 0 for a zero."""
        logs = np.log(values + (values == 0))
        return logs, np.minimum(logs - predictors, _MAX_EXPONENT) * (values > 0)

    def compute_scores(self, parameters: Parameters, predictors: Floats, values: Floats) -> Floats:
        logs, log_ratios = self._compute_log_ratios(predictors, values)
        shapes = parameters["shapes"]
        peaks = np.log(shapes) / 2 - HALF_LOG_TAU - compute_stirling_error(shapes)
        scores: Floats = peaks - logs - shapes * (np.expm1(log_ratios) - log_ratios)
        if (zeros := parameters.get("zero_probabilities")) is None:
            return scores
        at_zero, if_positive = ZeroMass(zeros).compute_log_masses()
        return np.where(values > 0, scores + if_positive.T, at_zero.T)

    def differentiate_scores(
        self, parameters: Parameters, predictors: Floats, values: Floats
    ) -> tuple[Floats, Floats, *tuple[Floats, ...]]:
        _, log_ratios = self._compute_log_ratios(predictors, values)
        shapes, excess = parameters["shapes"], np.expm1(log_ratios)
        is_positive = (values > 0).astype(np.float64)
        curvatures = shapes * is_positive * np.exp(log_ratios)
        return shapes * excess, curvatures, is_positive, excess - log_ratios, 1 - is_positive

    def estimate_parameters(
        self, parameters: Parameters, statistics: StatisticsTuple, keep: ConstrainedEstimator
    ) -> dict[str, Floats]:
        counts, deviances = (self.pool_statistics("shapes", x, keep) for x in statistics[1:3])
        shapes = estimate_gamma_shape(divide_by_weight(deviances, counts), MIN_SHAPE, MAX_SHAPE)
        estimates = super().estimate_parameters(parameters, statistics, keep)
        estimates["shapes"] = keep("shapes", shapes)
        if (name := "zero_probabilities") in parameters:
            estimates[name] = keep.estimate_probability(name, statistics[3], statistics[1])
        return estimates

    def compute_gradients(
        self, parameters: Parameters, statistics: StatisticsTuple
    ) -> dict[str, Floats]:
        from scipy.special import digamma

        (_, counts, deviances, zero_counts), shapes = statistics, parameters["shapes"]
        gradients = super().compute_gradients(parameters, statistics)
        gradients["shapes"] = counts * (np.log(shapes) - digamma(shapes)) - deviances
        if (zeros := parameters.get("zero_probabilities")) is not None:
            gradients |= ZeroMass(zeros).compute_gradients(np.array([zero_counts, counts]))
        return gradients
