"""The pseudo-residuals of one-step forecasts."""

import math

import numpy as np

from ..backends.selection import get_backend
from ..chains.classes import build_sparse_matrix
from ..core.arrays import Array, Floats, Integers, Seed, as_matrix, compute_group_ranks
from ..core.validation import create_rng
from ..data.sequences import Sequences, as_sequences
from ..emissions.base import Emission
from ..transitions.expansion import AgeExpansion, TrellisInputs
from .forecast import exclude_states, get_symbol_mask
from .prediction import predict_state_probabilities
from .trellis import expand_emission

_CDF_BLOCK_SIZE = 1 << 18  # Entries of the (T, N, D) array of distribution function values.
_MAX_LOWER_TAIL = 0.99  # Above this, the upper tail has more digits.
_BRANCH_CUT_TOLERANCE = 1e-4  # Covers pi written as 3.1416.


def _predict_states(inputs: TrellisInputs, data: Sequences) -> Floats:
    """P(each step's state given the earlier steps): of model states, unless they have histories."""
    (table, source, expansion), backend = inputs, get_backend(data)
    steps: Integers | slice = slice(1, None)
    if len(data) > 1:  # A sequence's last step predicts nothing, and may be certain to end.
        steps = np.flatnonzero(~data.first_step_mask)
    indices = np.arange(data.shape[0])[steps]
    starts = np.exp(table.compute_log_starts(np.arange(len(data))))
    if isinstance(expansion, AgeExpansion):  # The filter predicts, so no result has M columns.
        projection = build_sparse_matrix(table) @ expansion.projection
        predictions = backend.run_filter(table, source, None, projection)[indices - 1]
        predictions /= predictions.sum(axis=1, keepdims=True)
        starts = expansion.collapse_rows(starts)
    else:
        filtered = backend.run_filter(table, source)
        previous = filtered.take(indices - 1, axis=0) if len(data) > 1 else filtered[:-1]
        predictions = predict_state_probabilities(table, previous, indices)
    weights = np.empty((data.shape[0], starts.shape[1]))
    weights[steps], weights[data.offsets] = predictions, starts
    return weights


def compute_residuals(
    inputs: TrellisInputs, emission: Emission, data: Sequences, seed: Seed, excluded: Array | None
) -> Floats:
    """The residuals of `data.values` in step order, given that no `excluded` state occurs."""
    from scipy.special import ndtri

    if all(emission.vocabularies):
        raise ValueError("residuals need a numeric column, but the emission has only symbols")
    values = as_matrix(data.values)
    weights = exclude_states(_predict_states(inputs, data), excluded)
    emission = expand_emission(emission, inputs.expansion) if emission.state_lag_count else emission
    rng, lag_count = None if seed is None else create_rng(seed), emission.lag_count
    block_length = max(_CDF_BLOCK_SIZE // weights.shape[1] // values.shape[1], 8 * lag_count, 1)
    residuals = np.empty(values.shape)
    for offset in range(0, len(values), block_length):
        rows = np.arange(max(offset - lag_count, 0), min(offset + block_length, len(values)))
        span = slice(rows[0], rows[-1] + 1)
        x = np.where(get_symbol_mask(emission), np.nan, values[span]).astype(np.float64)
        if any(emission.circular_mask):
            x = np.where(emission.circular_mask, _wrap_angles(x), x)
        fractions = np.full(x.shape, 0.5) if rng is None else rng.random(x.shape)
        bound = emission.bind_covariates(data, span)
        lower = _compute_tail_probability(bound, x, weights[span], fractions, is_upper=False)
        quantiles, is_extreme = ndtri(lower), lower > _MAX_LOWER_TAIL
        if len(tail := np.unique(np.nonzero(is_extreme)[0])):
            tail = np.arange(len(x)) if lag_count else tail  # Lags need the earlier rows.
            arguments = emission.bind_covariates(data, rows[tail]), x[tail], weights[rows[tail]]
            upper = _compute_tail_probability(*arguments, fractions[tail], is_upper=True)
            quantiles[is_extreme] = -ndtri(upper[is_extreme[tail]])
        residuals[offset : span.stop] = quantiles[offset - span.start :]
    if lag_count:
        residuals[compute_group_ranks(data.lengths) < lag_count] = np.nan
    return residuals.reshape(data.values.shape)


def _wrap_angles(angles: Floats) -> Floats:
    """Map angles into (-pi, pi), the range over which the distribution function rises from 0 to 1.

    An angle recorded as pi or -pi was rounded onto the branch cut. It moves to the midpoint of the
    half degree that rounds to it, because its tail probability would otherwise be 0.
    """
    wrapped = angles - math.tau * np.round(angles / math.tau)
    on_branch_cut = np.abs(wrapped) > math.pi - _BRANCH_CUT_TOLERANCE
    return np.where(on_branch_cut, np.copysign(math.radians(179.75), angles), wrapped)


def _compute_tail_probability(
    emission: Emission, x: Floats, weights: Floats, fractions: Floats, *, is_upper: bool
) -> Floats:
    """Where the distribution function jumps at `x`, `fractions` interpolate across the jump."""
    indices: Integers | slice = slice(None)
    if not (emission.is_continuous or emission.lag_count or emission.designs or x.shape[1] > 1):
        distinct, indices = np.unique(x[:, 0], return_inverse=True)  # Counts repeat.
        x = distinct[:, None]

    def compute_limit(points: Floats) -> Floats:
        values = emission.compute_cdf(as_sequences(x), points, is_upper)[indices]
        return np.asarray(np.einsum("tn,tnd->td", weights, values))

    probabilities = compute_limit(x)
    if not emission.is_continuous:
        left_limit = compute_limit(np.nextafter(x, -np.inf))
        probabilities = left_limit + fractions * (probabilities - left_limit)
    return probabilities.clip(1e-300, 1)
