"""The density of a zero-inflated regression of counts, whose P(0) differs at each step."""

import numpy as np

from ..backends.densities import CallbackDensity
from ..backends.observations import NumericObservations
from ..backends.statistics import StatisticsTuple
from ..core.arrays import Floats
from ..data.sequences import Sequences
from .regression.emission import Regression
from .zero_mass import ZeroMass


def build_observations(regression: Regression, data: Sequences) -> NumericObservations:
    """The table of `regression`, and then the count. A missing step is NaN in every column."""
    table = regression.validate_observations(data).table
    counts = np.where(np.isnan(table[:, :1]), np.nan, NumericObservations(data, 1, None).table)
    return NumericObservations(data.with_values(np.hstack([table, counts])), None, None)


def describe_mixture(regression: Regression, zero_mass: ZeroMass) -> CallbackDensity:
    """The statistics are those of both arguments, each with its expected fraction of the zeros."""
    base = regression.density
    assert isinstance(base, CallbackDensity)
    log_replaced, log_retained = (each.T for each in zero_mass.compute_log_masses())

    def score_rows(table: Floats) -> Floats:
        scores, is_zero = log_retained + base.log_density(table[:, :-1]), table[:, -1] == 0
        scores[is_zero] = np.logaddexp(scores[is_zero], log_replaced)
        return np.asarray(scores)

    def sum_rows(table: Floats, weights: Floats) -> StatisticsTuple:
        is_zero, retained = table[:, -1] == 0, weights.copy()
        log_fractions = log_replaced - score_rows(table[is_zero]).clip(-1e308)
        replaced = weights[is_zero] * np.exp(log_fractions)
        retained[is_zero] *= -np.expm1(log_fractions)
        counts = np.array([replaced.sum(axis=0), retained.sum(axis=0)])[:, :, None]
        return StatisticsTuple([base.statistics(table[:, :-1], retained), counts])

    density = CallbackDensity("ZeroInflated", score_rows, sum_rows, base.state_count)
    density.cost += base.cost
    return density
