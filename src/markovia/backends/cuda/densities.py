"""Each density description, evaluated on a block.

The host backend evaluates the rows that need a formula of their own: those that lack some columns
of a full covariance or a Student's t, and Poisson counts beyond the table of factorials.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ...core.arrays import Floats, build_slices, iterate_row_blocks, log
from ...core.special import FACTORIAL_TABLE_SIZE
from ...data.sequences import as_sequences
from .. import densities, gaussian_densities
from ..densities import Density
from ..gaussian_densities import GaussianDensity
from ..interface import Backend, LikelihoodSource
from ..numerics import MIN_COEFFICIENT
from ..observations import NumericObservations
from ..statistics import Histogram, Statistics, StatisticsTuple, merge_statistics
from .device import download_array, upload_array
from .gaussian import compute_diagonal_scores, compute_distances, compute_moments
from .readers import ObservationBlock
from .reductions import Grouping, sum_outer_products


class Scores(NamedTuple):
    """Log scores: row `rows[t]` of `table` at step t or, without `rows`, row t."""

    table: Tensor
    rows: Tensor | None = None

    def to_dense(self) -> Tensor:
        return self.table if self.rows is None else self.table[self.rows]


class Evaluation(NamedTuple):
    scores: Scores
    #: From weights of shape (T, N) to the statistics, on the host.
    compute_statistics: Callable[[Tensor], Statistics]


@dataclass
class Evaluator:
    device: torch.device
    host: Backend

    def evaluate_density(self, density: Density, x: Any) -> Evaluation:
        """`x` is the result of `read_block`."""
        match density:
            case densities.TableDensity(probabilities):
                table = upload_array(probabilities, self.device).T.log()
                scores = Scores(torch.cat([table, torch.zeros_like(table[:1])]), x.values)
                return Evaluation(scores, lambda w: _sum_by_key(x, scores, w)[:-1].T)
            case densities.CountDensity():
                return self._evaluate_counts(density, x)
            case densities.PoissonDensity():
                return self._evaluate_poisson(density, x)
            case densities.LinearDensity():
                return self._evaluate_linear(density, x)
            case densities.PrecomputedDensity():
                return Evaluation(Scores(x.values), lambda _: 0)
            case densities.CallbackDensity():
                return self._evaluate_callback(density, x)
            case densities.OverriddenDensity(scoring, accumulating):
                return self.evaluate_density(accumulating, x)._replace(
                    scores=self.evaluate_density(scoring, x).scores
                )
            case densities.WeightedDensity(numeric, log_weights):
                scores, function = self.evaluate_density(numeric, x)
                groups = (x.values == x.values).reshape(len(x.values), log_weights.shape[1], -1)
                offsets = groups.any(2).double() @ upload_array(log_weights, self.device).T
                return Evaluation(Scores(scores.to_dense() + offsets), function)
            case densities.SumDensity(parts):
                columns, functions = zip(
                    *map(self.evaluate_density, parts, x, strict=True), strict=True
                )
                total = functools.reduce(torch.add, map(Scores.to_dense, columns))
                return Evaluation(Scores(total), lambda w: StatisticsTuple(f(w) for f in functions))
            case densities.StackedDensity(parts):
                columns, functions = zip(
                    *(self.evaluate_density(part, x) for part in parts), strict=True
                )
                scores = Scores(torch.cat([each.to_dense() for each in columns], 1))
                pairs = list(
                    zip(functions, build_slices([p.state_count for p in parts]), strict=True)
                )
                return Evaluation(scores, lambda w: StatisticsTuple(f(w[:, s]) for f, s in pairs))
            case densities.TiedDensity(shared, groups):
                (table, rows), function = self.evaluate_density(shared, x)
                keys = upload_array(groups, self.device).long()
                return Evaluation(
                    Scores(table.index_select(1, keys), rows),
                    lambda w: function(Grouping(keys, shared.state_count).sum_rows(w.T).T),
                )
            case GaussianDensity(means, variances) if density.is_diagonal:
                scores = Scores(compute_diagonal_scores(x.values, means, variances))
                return Evaluation(scores, lambda w: compute_moments(x.values, w, is_diagonal=True))
            case GaussianDensity() | gaussian_densities.ConditionalGaussianDensity():
                values = x.filled_values
                distances, peaks = compute_distances(values, density.means, density.whitening)
                table = torch.add(peaks, distances, alpha=-0.5, out=distances)
                function = functools.partial(compute_moments, values, is_diagonal=False)
                return self._correct_incomplete_rows(
                    density, x, Evaluation(Scores(table), function)
                )
            case gaussian_densities.StudentTDensity():
                return self._correct_incomplete_rows(
                    density, x, self._evaluate_student_t(density, x)
                )
            case gaussian_densities.MixtureDensity():
                return self._evaluate_mixture(density, x)
        raise TypeError(f"there is no evaluator for {type(density).__name__}")

    def _evaluate_counts(self, density: densities.CountDensity, x: ObservationBlock) -> Evaluation:
        def factorize_counts() -> tuple[Floats, Tensor]:
            """The sorted counts, and each step's index in them plus 1, with 0 for missing."""
            values = torch.cat([x.values[:, 0].nan_to_num(-1.0), x.values.new_full((1,), -1.0)])
            counts, indices = values.unique(return_inverse=True)
            return download_array(counts[1:]), indices[:-1].int()

        counts, rows = x.get_derived("counts", factorize_counts)
        table = np.zeros((len(counts) + 1, density.state_count))
        table[1:] = density.compute_log_probabilities(counts[:, None])
        scores = Scores(upload_array(table, self.device), rows)
        return Evaluation(scores, lambda w: Histogram(counts, _sum_by_key(x, scores, w)[1:]))

    def _evaluate_poisson(
        self, density: densities.PoissonDensity, x: ObservationBlock
    ) -> Evaluation:
        def compute_features() -> tuple[Tensor, Tensor, Tensor]:
            counts = x.values.nan_to_num()
            large_rows = (counts >= FACTORIAL_TABLE_SIZE).any(1).nonzero()[:, 0]
            features = torch.cat([counts, x.values == x.values], 1)
            return features, -(counts + 1).lgamma().sum(1, keepdim=True), large_rows

        features, log_base, large_rows = x.get_derived("features", compute_features)
        coefficients = np.hstack([log(density.rates), -density.rates]).T
        scores = _compute_linear_scores(features, coefficients, log_base)
        evaluation = Evaluation(scores, lambda w: compute_moments(x.values, w, is_diagonal=True))
        return self._replace_rows(density, x, evaluation, large_rows, large_rows)

    def _evaluate_linear(self, density: densities.LinearDensity, x: ObservationBlock) -> Evaluation:
        def compute_features() -> tuple[Tensor, Tensor]:
            values = download_array(x.values)
            with np.errstate(all="ignore"):
                features = np.hstack(
                    [np.where(np.isnan(values), 0.0, f) for f in density.compute_features(values)]
                )
            log_base = density.compute_log_base(values)
            log_base = np.zeros(1) if log_base is None else np.nansum(log_base, 1, keepdims=True)
            return upload_array(features, self.device), upload_array(log_base, self.device)

        def compute_statistics(weights: Tensor) -> Statistics:
            sums = download_array(sum_outer_products(features, weights))
            return sums.reshape(len(density.coefficients), -1, density.state_count).mT

        features, log_base = x.get_derived("features", compute_features)
        coefficients = density.coefficients.mT.reshape(-1, density.state_count)
        return Evaluation(
            _compute_linear_scores(features, coefficients, log_base), compute_statistics
        )

    def _evaluate_callback(
        self, density: densities.CallbackDensity, x: ObservationBlock
    ) -> Evaluation:
        def compute_statistics(weights: Tensor) -> Statistics:
            parts = (
                density.compute_statistics(
                    rows, download_array(weights[offset : offset + len(rows)])
                )
                for offset, rows in blocks
            )
            return functools.reduce(merge_statistics, parts)

        blocks = x.get_derived(
            "host blocks", lambda: list(iterate_row_blocks(download_array(x.values)))
        )
        scores = torch.cat(
            [upload_array(density.compute_scores(rows), self.device) for _, rows in blocks]
        )
        return Evaluation(Scores(scores), compute_statistics)

    def _evaluate_mixture(
        self, density: gaussian_densities.MixtureDensity, x: ObservationBlock
    ) -> Evaluation:
        def compute_statistics(weights: Tensor) -> Statistics:
            posteriors = log_joint.softmax(2).nan_to_num_().mul_(weights[:, :, None]).flatten(1)
            is_observed = (x.missing_counts < x.values.shape[1]).double()
            step_counts = download_array(sum_outer_products(is_observed[:, None], posteriors)[0])
            return StatisticsTuple((compute_component_moments(posteriors), step_counts))

        (table, _), compute_component_moments = self.evaluate_density(density.components, x)
        log_joint = table.view(-1, *density.weights.shape).add_(
            upload_array(log(density.weights), self.device)
        )
        return Evaluation(Scores(log_joint.logsumexp(2)), compute_statistics)

    def _evaluate_student_t(
        self, density: gaussian_densities.StudentTDensity, x: ObservationBlock
    ) -> Evaluation:
        """For complete rows. The latent precision factor has a gamma posterior."""
        gaussian, values, prior_shapes = density.gaussian, x.filled_values, density.degrees / 2
        if gaussian.is_diagonal:
            constants = np.log(2 * np.pi * gaussian.covariances).sum(axis=1) / 2
            peaks = upload_array(-constants, self.device)
            distances = 2 * (
                peaks - compute_diagonal_scores(values, gaussian.means, gaussian.covariances)
            )
        else:
            distances, peaks = compute_distances(values, gaussian.means, gaussian.whitening)
        host_shapes = prior_shapes + values.shape[1] / 2
        log_ratios = special.gammaln(host_shapes) - special.gammaln(prior_shapes)
        log_ratios -= values.shape[1] / 2 * np.log(prior_shapes)
        corrections = special.digamma(host_shapes) - np.log(host_shapes)
        parameters = np.array([density.degrees, host_shapes, log_ratios, corrections])
        degrees, shapes, offsets, log_corrections = upload_array(parameters, self.device)

        def compute_statistics(weights: Tensor) -> Statistics:
            factors = 2 * shapes / (degrees + distances)
            deviances = factors - (factors + 1e-300).log() - log_corrections
            moments = compute_moments(values, weights * factors, is_diagonal=gaussian.is_diagonal)
            step_counts, deviance_sums = (
                download_array(weights.sum(0)),
                download_array((weights * deviances).sum(0)),
            )
            counts = np.broadcast_to(step_counts[:, None], moments.count.shape)
            return StatisticsTuple((moments, counts, deviance_sums, step_counts))

        scores = (distances / degrees).log1p_().mul_(-shapes).add_(peaks + offsets)
        return Evaluation(Scores(scores), compute_statistics)

    def _correct_incomplete_rows(
        self, density: Density, x: ObservationBlock, evaluation: Evaluation
    ) -> Evaluation:
        rows = x.incomplete_rows
        partial_rows = x.get_derived(
            "partial rows", lambda: rows[x.missing_counts[rows] < x.values.shape[1]]
        )
        return self._replace_rows(density, x, evaluation, rows, partial_rows)

    def _replace_rows(
        self,
        density: Density,
        x: ObservationBlock,
        evaluation: Evaluation,
        rows: Tensor,
        host_rows: Tensor,
    ) -> Evaluation:
        """Make `rows` missing in `evaluation`. Evaluate the subset `host_rows` on the host."""
        if not len(rows):
            return evaluation
        table, source = evaluation.scores.table.index_fill_(0, rows, 0.0), None
        if len(host_rows):
            sequences = as_sequences(download_array(x.values[host_rows]))
            source = LikelihoodSource(density, NumericObservations(sequences, None, None))
            table[host_rows] = upload_array(self.host.compute_scores(source), self.device)

        def compute_statistics(weights: Tensor) -> Statistics:
            statistics = evaluation.compute_statistics(weights.index_fill(0, rows, 0.0))
            if source is None:
                return statistics
            return statistics + self.host.compute_statistics(
                source, download_array(weights[host_rows])
            )

        return Evaluation(Scores(table), compute_statistics)


def _sum_by_key(x: ObservationBlock, scores: Scores, weights: Tensor) -> Floats:
    """The sum of the weights of the steps that use each row of `scores.table`."""
    keys = scores.rows
    assert keys is not None
    return download_array(
        x.get_derived("grouping", lambda: Grouping(keys, len(scores.table))).sum_rows(weights)
    )


def _compute_linear_scores(features: Tensor, coefficients: Floats, log_base: Tensor) -> Scores:
    finite_coefficients = np.maximum(coefficients, MIN_COEFFICIENT)
    scores = torch.addmm(log_base, features, upload_array(finite_coefficients, features.device))
    if coefficients.min() < MIN_COEFFICIENT:
        scores.masked_fill_(scores < MIN_COEFFICIENT / 2, -np.inf)
    return Scores(scores)
