"""Each density description, evaluated on whole arrays by its textbook formula."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from ...core.arrays import Array, Floats, build_slices, log
from ...core.special import HALF_LOG_TAU
from .. import densities, gaussian_densities
from ..densities import Density
from ..gaussian_densities import GaussianDensity
from ..observations import (
    LaggedObservations,
    NumericObservations,
    OffsetObservations,
    ProductObservations,
    ValidatedObservations,
)
from ..statistics import MIN_DIVISOR, Histogram, Moments, Statistics, StatisticsTuple
from ..symbols import SymbolObservations

#: Values of shape (T, D), T symbol codes, or a list of these.
type Values = Any
#: Log scores of shape (T, N), and the function from weights of that shape to the statistics.
type Evaluation = tuple[Floats, Callable[[Floats], Statistics]]


def read_values(observations: ValidatedObservations, offset: int = 0) -> Values:
    match observations:
        case NumericObservations():
            if observations.needs_finite_test:
                observations.validate_support()
            return observations.table[offset:].astype(np.float64)
        case SymbolObservations():
            return observations.compute_codes()[offset:]
        case LaggedObservations():
            return observations.build_windows()[offset:]
        case ProductObservations():
            return [read_values(part, offset) for part in observations.parts]
        case OffsetObservations():
            return read_values(observations.observations, offset + observations.offset)
    raise TypeError(f"there is no reader for {type(observations).__name__}")


def evaluate_density(density: Density, x: Values) -> Evaluation:
    match density:
        case densities.TableDensity(probabilities):
            table = np.vstack([log(probabilities.T), np.zeros(len(probabilities))])
            return table[x], lambda w: np.array([np.bincount(x, c, len(table))[:-1] for c in w.T])
        case densities.PoissonDensity(rates):
            scores = np.nansum(stats.poisson.logpmf(x[:, None], rates), axis=2)
            return scores, partial(_compute_diagonal_moments, x)
        case densities.CountDensity(compute_log_probabilities):
            counts = np.unique(x[~np.isnan(x)])
            scores = np.where(np.isnan(x), 0.0, compute_log_probabilities(np.nan_to_num(x)))
            return scores, lambda w: Histogram(counts, (x == counts).T @ w)
        case densities.LinearDensity(coefficients, compute_features, compute_log_base):
            with np.errstate(all="ignore"):
                features = np.where(np.isnan(x), 0.0, compute_features(x))[:, :, None]
                terms = np.where(features == 0, 0.0, features * coefficients[:, None])
            log_base = compute_log_base(x)
            shared = 0.0 if log_base is None else np.nansum(log_base, axis=1, keepdims=True)
            return terms.sum(axis=(0, 3)) + shared, lambda w: w.T @ features[:, :, 0]
        case densities.PrecomputedDensity():
            return x.copy(), lambda _: 0
        case densities.CallbackDensity():
            return density.compute_scores(x), partial(density.compute_statistics, x)
        case densities.OverriddenDensity(scoring, accumulating):
            return evaluate_density(scoring, x)[0], evaluate_density(accumulating, x)[1]
        case densities.WeightedDensity(numeric, log_weights):
            scores, function = evaluate_density(numeric, x)
            is_observed = (~np.isnan(x)).reshape(len(x), log_weights.shape[1], -1).any(axis=2)
            return scores + is_observed @ log_weights.T, function
        case densities.SumDensity(parts):
            columns, functions = zip(*map(evaluate_density, parts, x, strict=True), strict=True)
            return np.sum(columns, axis=0), lambda w: StatisticsTuple(f(w) for f in functions)
        case densities.StackedDensity(parts):
            columns, functions = zip(*(evaluate_density(part, x) for part in parts), strict=True)
            pairs = list(zip(functions, build_slices([p.state_count for p in parts]), strict=True))
            return np.hstack(columns), lambda w: StatisticsTuple(f(w[:, s]) for f, s in pairs)
        case densities.TiedDensity(inner, groups):
            scores, function = evaluate_density(inner, x)
            return scores[:, groups], lambda w: function(w @ np.eye(inner.state_count)[groups])
        case GaussianDensity():
            gaussian = _GaussianTerms(density, x)
            return gaussian.peaks - gaussian.distances / 2, lambda w: gaussian.compute_moments(w, w)
        case gaussian_densities.ConditionalGaussianDensity(means, whitening):
            residuals = np.matvec(whitening, x[:, None] - means)
            log_scales = np.log(np.einsum("nii->ni", whitening[..., -whitening.shape[1] :]))
            scores = np.nan_to_num((stats.norm.logpdf(residuals) + log_scales).sum(axis=2))
            values, is_observed = np.nan_to_num(x)[:, None], ~np.isnan(x[:, :1])
            return scores, lambda w: _compute_full_moments(values, w * is_observed)
        case gaussian_densities.MixtureDensity():
            return _evaluate_mixture(density, x)
        case gaussian_densities.StudentTDensity():
            return _evaluate_student_t(density, x)
    raise TypeError(f"there is no evaluator for {type(density).__name__}")


def _compute_diagonal_moments(x: Floats, weights: Floats) -> Moments:
    entry_weights, values = weights[:, :, None] * ~np.isnan(x[:, None]), np.nan_to_num(x[:, None])
    count = entry_weights.sum(axis=0)
    mean = (entry_weights * values).sum(axis=0) / count.clip(MIN_DIVISOR)
    return Moments(count, mean, (entry_weights * (values - mean) ** 2).sum(axis=0))


def _compute_full_moments(values: Floats, weights: Floats) -> Moments:
    """`values` has shape (T, N, D) or (T, 1, D)."""
    count = weights.sum(axis=0)[:, None]
    mean = (weights[:, :, None] * values).sum(axis=0) / count.clip(MIN_DIVISOR)
    return Moments(count, mean, np.einsum("tn,tni,tnj->nij", weights, values - mean, values - mean))


class _GaussianTerms:
    """For each step and state, the marginal of the observed columns and the rest's conditional."""

    def __init__(self, density: GaussianDensity, x: Floats) -> None:
        self.x, self.is_diagonal, is_observed = x, density.is_diagonal, ~np.isnan(x)
        identity, covariances = np.eye(x.shape[1]), density.covariances
        covariances = covariances[:, None] * identity if self.is_diagonal else covariances
        # With identity blocks for missing columns, one inverse serves every pattern of them.
        is_pair_observed = is_observed[:, None, :, None] & is_observed[:, None, None, :]
        padded = np.where(is_pair_observed, covariances, identity)
        precisions = np.linalg.inv(padded) * is_pair_observed
        residuals = np.nan_to_num(x[:, None] - density.means)
        self.dimensions: Array = is_observed.sum(axis=1, keepdims=True)
        self.distances = np.vecdot(residuals, np.matvec(precisions, residuals))
        self.peaks = -self.dimensions * HALF_LOG_TAU - np.linalg.slogdet(padded)[1] / 2
        self.completed = density.means + np.matvec(covariances @ precisions, residuals)
        self.conditional_covariances = covariances - covariances @ precisions @ covariances

    def compute_moments(self, weights: Floats, covariance_weights: Floats) -> Moments:
        if self.is_diagonal:
            return _compute_diagonal_moments(self.x, weights)
        moments = _compute_full_moments(self.completed, weights * (self.dimensions > 0))
        observed_weights = covariance_weights * (self.dimensions > 0)
        moments.squares += np.einsum("tn,tnij->nij", observed_weights, self.conditional_covariances)
        return moments


def _evaluate_mixture(density: gaussian_densities.MixtureDensity, x: Floats) -> Evaluation:
    component_scores, compute_moments = evaluate_density(density.components, x)
    log_joint = component_scores.reshape(len(x), *density.weights.shape) + log(density.weights)

    def compute_statistics(weights: Floats) -> Statistics:
        posteriors = (weights[:, :, None] * special.softmax(log_joint, axis=2)).reshape(len(x), -1)
        return StatisticsTuple((compute_moments(posteriors), ~np.isnan(x).all(axis=1) @ posteriors))

    return special.logsumexp(log_joint, axis=2), compute_statistics


def _evaluate_student_t(density: gaussian_densities.StudentTDensity, x: Floats) -> Evaluation:
    gaussian, prior_shapes = _GaussianTerms(density.gaussian, x), density.degrees / 2
    # The latent precision factor has a gamma posterior.
    shapes, rates = prior_shapes + gaussian.dimensions / 2, prior_shapes + gaussian.distances / 2
    scores = special.gammaln(shapes) - special.gammaln(prior_shapes) - shapes * np.log(rates)

    def compute_statistics(weights: Floats) -> Statistics:
        weights = weights * (gaussian.dimensions > 0)
        moments = gaussian.compute_moments(weights * shapes / rates, weights)
        deviances = shapes / rates - special.digamma(shapes) + np.log(rates)
        sums = (weights * deviances).sum(axis=0), weights.sum(axis=0)
        return StatisticsTuple((moments, gaussian.compute_moments(weights, weights).count, *sums))

    return scores + prior_shapes * np.log(prior_shapes) + gaussian.peaks, compute_statistics
