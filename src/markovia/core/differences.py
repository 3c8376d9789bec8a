"""Central differences of a log-likelihood, with steps that do not depend on the data's unit."""

from collections.abc import Callable, Mapping

import numpy as np

from .arrays import Floats
from .domains import Covariance, Domain, Positive, Probability, Shared, Simplex

type LogLikelihood = Callable[[Mapping[str, Floats]], float]

TARGET_CHANGE = 1e-3  #: Of the log-likelihood, over one step.
_MAX_TRIALS = 40
_MAX_RELATIVE_STEP = 0.005  # Of the distance to the domain's boundary.


def find_step_size(
    compute_change: Callable[[float], float], step: float, max_step: float = np.inf
) -> float:
    """The step for which `compute_change`, which is about quadratic, is near `TARGET_CHANGE`.

    The search starts at `step`. `compute_change` returns NaN for a step that is too long, and its
    last call is with the result.
    """
    proposal = min(step, max_step)
    for _ in range(_MAX_TRIALS):
        step = proposal
        ratio = compute_change(step) / TARGET_CHANGE
        factor = 1e-2 if np.isnan(ratio) else min(max(ratio, 1e-4), 1e4) ** -0.5
        proposal = min(step * factor, max_step)
        if 0.25 < ratio < 4 or proposal == step:
            break
    return step


def complete_gradients(
    gradients: Mapping[str, Floats],
    function: LogLikelihood,
    parameters: dict[str, Floats],
    domains: Mapping[str, Domain],
) -> dict[str, Floats]:
    """`gradients`, with central differences of `function` for the `parameters` that it omits."""
    return {
        name: gradients[name]
        if name in gradients
        else _differentiate_parameter(function, parameters, name, domains[name])
        for name in parameters
    }


@np.errstate(all="ignore")
def _differentiate_parameter(
    function: LogLikelihood, parameters: dict[str, Floats], name: str, domain: Domain
) -> Floats:
    values, domain = parameters[name], domain.domain if isinstance(domain, Shared) else domain
    center, gradients = function(parameters), np.zeros_like(values)

    def differentiate_along(direction: Floats, max_step: float) -> float:
        def evaluate_pair(step: float) -> Floats:
            pair = values + step * direction, values - step * direction
            return np.array([function(parameters | {name: x}) - center for x in pair])

        step = find_step_size(lambda size: np.abs(evaluate_pair(size)).max(), 1e-3, max_step)
        near, far = (np.subtract(*evaluate_pair(size)) for size in (step, 2 * step))
        return float((8 * near - far) / (12 * step))  # Richardson extrapolation.

    max_steps = _MAX_RELATIVE_STEP * _compute_boundary_distances(values, domain)
    for index in np.argwhere(max_steps > 0):
        direction = np.zeros_like(values)
        direction[*index] = 1.0
        if isinstance(domain, Covariance):
            direction = (direction + direction.mT) / 2
        gradients[*index] = differentiate_along(direction, max_steps[*index])
    return gradients


def _compute_boundary_distances(values: Floats, domain: Domain) -> Floats:
    """How far each entry can move in both directions."""
    if isinstance(domain, Covariance):
        deviations = np.einsum("...ii->...i", np.linalg.inv(values)) ** -0.5
        return np.asarray(deviations[..., :, None] * deviations[..., None, :])
    if isinstance(domain, Probability):
        return np.minimum(values, 1 - values)
    return values if isinstance(domain, Positive | Simplex) else np.full(values.shape, np.inf)
