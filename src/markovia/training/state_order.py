"""The canonical order of fitted states."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Integers
from ..emissions.base import Emission
from .objective import Objective
from .result import Fit


def sort_states(result: Fit) -> Fit:
    """Put the states of `result` in canonical order. Their names keep their positions."""
    order = compute_state_order(result.model.emission)
    model = result.model.reordered(order, result.model.states)
    occupancy, departures = result.occupancy[order], result.departures[order]
    return replace(result, model=model, occupancy=occupancy, departures=departures)


def are_states_exchangeable(objective: Objective) -> bool:
    """Whether the template, the fixed values and the priors are the same for every state."""
    model, fixed = objective.constraints.template, objective.constraints.fixed
    arrays = [*model.parameters.items(), *fixed.items(), *objective.prior.list_arrays()]
    count = model.n_states
    # A rotation and a swap generate every permutation.
    for order in np.roll(np.arange(count), 1), np.r_[1 % count, 0, 2:count][:count]:
        for name, values in arrays:
            permuted = values[order]
            if name in ("transitions", "transition_slopes"):
                permuted[:, :count] = permuted[:, order]
            if not np.allclose(permuted, values, rtol=1e-12, atol=0):
                return False
    return bool(model.emission.parameters)


def compute_state_order(emission: Emission) -> Integers:
    """Sort by the first statistic that separates the states at least half as well as the best.

    The separation of two states is their squared difference over the sum of their variances. It is
    capped at 1, so that an earlier statistic that separates them clearly is always preferred.
    """
    keys, variances = emission.get_sort_keys()
    separations = np.zeros(keys.shape[1])
    for row, row_variances in zip(keys, variances, strict=True):
        differences = np.square(keys - row)
        scales = np.maximum(variances + row_variances, differences + 1e-300)
        separations += (differences / scales).sum(axis=0)
    primary = keys[:, np.argmax(separations >= separations.max() / 2)]
    return np.lexsort((*keys.T[::-1], primary))
