"""The templates of models with explicit durations, and of models in continuous time."""

from collections.abc import Hashable, Iterable
from functools import partial

import numpy as np

from ..core.arrays import Floats
from ..core.domains import Shared
from ..core.errors import format_parameter
from ..data.sequences import Sequences
from ..data.vocabulary import format_names
from ..emissions.base import Emission
from ..emissions.categorical import Categorical
from ..emissions.negative_binomial import NegativeBinomial
from ..emissions.poisson import Poisson
from ..emissions.recipe import Recipe
from ..models.continuous_hmm import ContinuousHMM
from ..models.durations import DURATION_FAMILIES
from ..models.hmm import HMM
from ..models.labels import build_state_mask
from ..transitions.expansion import compute_ages
from ..transitions.topology import Masks, Topology, as_masks
from ..transitions.visits import get_times
from .template import TopologyLike

_TEMPLATE_SIZE = 4.0  # Of a negative binomial. The search plans its effort from the template.


def allow_stays(topology: TopologyLike | None) -> Topology:
    """`topology` with every self-transition. A matrix may have rows of zeros, or be a generator."""
    if not isinstance(topology, str | Topology | None):
        dense = topology.toarray() if hasattr(topology, "toarray") else topology
        matrix = np.abs(np.array(dense, float))
        topology = matrix + np.eye(*matrix.shape) if matrix.ndim == 2 else matrix
    return Topology(partial(_build_masks_with_stays, "full" if topology is None else topology))


def _build_masks_with_stays(topology: TopologyLike, state_count: int) -> Masks:
    start, transitions = as_masks(topology, state_count)
    return Masks(start, transitions | np.eye(state_count, dtype=bool))


def _get_jump_probabilities(template: HMM) -> Floats:
    """Uniform over the other states that each can reach; 0 for an absorbing state."""
    is_jump = (template.table.matrix > 0) & ~template.table.get_self_loop_mask()
    return np.asarray(is_jump / is_jump.sum(axis=1, keepdims=True).clip(1))


# Explicit durations


def as_duration_recipe(durations: type[Emission] | Recipe) -> Recipe:
    recipe = durations if isinstance(durations, Recipe) else Recipe(durations)
    if recipe.family not in DURATION_FAMILIES:
        expected = "markovia.Poisson, markovia.NegativeBinomial or markovia.Categorical"
        raise ValueError(f"{format_parameter('durations')} must be {expected}, not {durations!r}")
    return recipe


def create_durations(recipe: Recipe, geometric_model: HMM, sample: Sequences) -> Emission:
    """Equal durations for all states, on the scale of the stays that `geometric_model` decodes.

    A `Categorical` allows stays of up to twice the longest of those.
    """
    count = geometric_model.n_states
    path = geometric_model.changed(start=np.full(count, 1 / count)).viterbi(sample).indices
    ages = compute_ages(sample.align_steps(path, "the path").values, sample)
    if recipe.family is Categorical:
        size = max(min(2 * (int(ages.max()) + 1), int(sample.lengths.max())), 2)
        symbols = recipe.options.get("symbols") or range(size)
        return Categorical(np.full((count, len(symbols)), 1 / len(symbols)), symbols=symbols)
    means = np.full(count, len(ages) / np.count_nonzero(ages == 0))
    if recipe.family is Poisson:
        return Poisson(means)
    return NegativeBinomial(means, np.full(count, _TEMPLATE_SIZE))


def add_durations(template: HMM, durations: Emission) -> HMM:
    jumps = _get_jump_probabilities(template)
    return template.changed(transitions=jumps + np.diag(~jumps.any(axis=1)), durations=durations)


# Continuous time


def compute_mean_interval(sample: Sequences) -> float:
    """The mean time between consecutive steps."""
    times = get_times(sample)
    if len(times) == len(sample):
        raise ValueError(
            "every sequence has one step, so there is no interval to estimate rates from"
        )
    spans = times[sample.last_indices] - times[sample.offsets]
    return float(spans.sum() / (len(times) - len(sample)))


def convert_to_continuous(
    template: HMM,
    sample: Sequences,
    topology: TopologyLike | None,
    exact_states: Iterable[Hashable],
) -> ContinuousHMM:
    """A model with the topology of `template`, in which each stay lasts about one interval.

    An exact state is absorbing. It is an error only if a matrix `topology` says otherwise.
    """
    if template.end is not None:
        raise ValueError(
            f"{format_parameter('end')} does not apply to a model with continuous time"
        )
    rates = _get_jump_probabilities(template) / compute_mean_interval(sample)
    start = template.start.copy()
    mask, exact_states = build_state_mask(sample, template.vocabulary), tuple(exact_states)
    for index in map(template.get_state_index, exact_states):
        rates[index] *= not isinstance(topology, str | Topology | None)
        start[index] *= mask is not None and index in mask.states[sample.offsets]
    columns, sequence, time = template.schema
    return ContinuousHMM(
        start / start.sum(),
        rates,
        template.emission,
        exact_states=exact_states,
        states=template.states,
        columns=columns,
        sequence=sequence,
        time=time,
    )


def fix_exact_emissions(template: ContinuousHMM, sample: Sequences) -> dict[str, Floats]:
    """The values of `fixed` for the emission parameters of exact states.

    If the symbols are the states' names, an exact state alone emits its name. Otherwise, its
    parameters are not estimated if all its labelled steps are missing.
    """
    emission, is_exact = template.emission, template.transition_model.exact_states
    if not is_exact.any():
        return {}
    if isinstance(emission, Categorical) and set(emission.symbols) == set(template.states):
        is_own = np.eye(len(is_exact), dtype=bool)
        is_own = is_own[:, [template.get_state_index(symbol) for symbol in emission.symbols]]
        is_fixed = is_exact[:, None] | is_own[is_exact].any(axis=0)
        return {"probabilities": np.where(is_fixed, is_own, np.nan)}
    source = template.bind_observations(sample)
    if source.mask is None:
        return {}
    observed_states = source.mask.states[~source.observations.find_missing()]
    unobserved_states = np.setdiff1d(source.mask.states, observed_states)
    is_unused = is_exact & np.isin(np.arange(len(is_exact)), unobserved_states)
    return {
        name: np.where(is_unused, values.T, np.nan).T
        for name, values in emission.parameters.items()
        if len(values) == len(is_exact) and not isinstance(emission.domains[name], Shared)
    }


def validate_exact_entries(model: HMM, sample: Sequences) -> None:
    """Check that some step is known to enter an exact state, if `model` has any."""
    if isinstance(model, ContinuousHMM) and model.exact_states:
        visits = model.transition_model.get_visits(model.bind_observations(sample))
        if not visits.is_entry.any():
            raise ValueError(
                f"{format_parameter('exact_states')} has {format_names(model.exact_states)}, "
                "but no step is known to enter that: give those steps "
                f"{format_parameter('labels')}, or name the states after the symbols that they emit"
            )
