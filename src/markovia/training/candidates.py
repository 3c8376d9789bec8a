"""Selection by BIC among the alternatives of a recipe, such as covariance types or orders."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..core.arrays import as_matrix
from ..core.errors import format_argument
from ..data.sequences import Sequences
from ..emissions.normal_wishart import NormalWishartPrior
from ..emissions.recipe import Recipe
from ..models.hmm import HMM
from .criteria import ModelScore, compute_information_criterion
from .dataset import InMemoryDataset
from .objective import Objective
from .priors import Priors

type Scorer = Callable[[InMemoryDataset, HMM], float]
#: The objective of each alternative, with the recipe options that distinguish it from the others.
type Candidates = dict[Objective, dict[str, str | int]]


class OptionChoice(NamedTuple):
    """The selection of one recipe option by BIC.

    Attributes:
        value: The selected value.
        alternatives: All the values that were compared, including `value`.
    """

    value: str | int
    alternatives: tuple[str | int, ...]


def build_candidates(
    recipe: Recipe, sample: Sequences, build_objective: Callable[[Recipe], Objective]
) -> Candidates:
    """The alternatives that are valid for the data. If there is none, raise the first error."""
    recipes = recipe.expand_options(as_matrix(sample.values).shape)
    options = [dict(_flatten_options(each)) for each in recipes]
    varying_keys = [key for key in options[0] if len({values[key] for values in options}) > 1]
    candidates, errors = {}, []
    for alternative, values in zip(recipes, options, strict=True):
        try:
            candidates[build_objective(alternative)] = {key: values[key] for key in varying_keys}
        except ValueError as error:  # Such as collinear columns, for a full covariance.
            errors.append(error)
    if not candidates:
        raise errors[0]
    return candidates


def validate_prior_shapes(priors: Priors | None, recipe: Recipe, sample: Sequences) -> None:
    """Refuse a `scale` that would mean a matrix in one alternative, and variances in another."""
    if isinstance(priors, Mapping) and recipe.expand_options(as_matrix(sample.values).shape)[1:]:
        for name, prior in priors.items():
            if isinstance(prior, NormalWishartPrior) and prior.scale.ndim > 1:
                raise ValueError(
                    f"the scale of prior[{name!r}] has shape {prior.scale.shape}, whose meaning "
                    "depends on the covariance type: set covariance in the emission's recipe"
                )


def _flatten_options(recipe: Recipe, prefix: str = "") -> Iterator[tuple[str, str | int]]:
    for name, value in recipe.options.items():
        if isinstance(value, str | int):
            yield prefix + name, value
        elif name == "parts":
            for index, part in enumerate(value):
                yield from _flatten_options(part, f"{prefix}{index}.")


def align_lags(models: Sequence[HMM]) -> list[HMM]:
    """Equivalent models with one lag count, so that their likelihoods cover the same steps."""
    if not (lag_count := max(model.emission.lag_count for model in models)):
        return list(models)
    return [model.changed(emission=model.emission.pad_lags(lag_count)) for model in models]


def score_on_common_steps(
    objectives: Sequence[Objective],
    models: Sequence[HMM],
    scorer: Scorer = InMemoryDataset.compute_log_likelihood,
) -> Iterator[ModelScore]:
    """Score the fitted model of each objective, on the steps that all the models can score."""
    for objective, model in zip(objectives, align_lags(models), strict=True):
        data = objective.data.copy_uncached()
        observation_count = data.map_reduce(InMemoryDataset.count_observed, model)
        parameter_count = objective.constraints.count_free_parameters()
        yield ModelScore(data.map_reduce(scorer, model), parameter_count, observation_count)


def compute_bics(
    objectives: Sequence[Objective],
    models: Sequence[HMM],
    scorer: Scorer = InMemoryDataset.compute_log_likelihood,
) -> list[float]:
    scores = score_on_common_steps(objectives, models, scorer)
    return [compute_information_criterion("bic", *score) for score in scores]


def select_by_bic(
    objectives: Sequence[Objective],
    models: Sequence[HMM],
    scorer: Scorer = InMemoryDataset.compute_log_likelihood,
) -> int:
    """The index of the model with the lowest BIC."""
    if len(models) == 1:
        return 0
    criteria = compute_bics(objectives, models, scorer)
    return min(range(len(models)), key=criteria.__getitem__)


def list_choices(candidates: Candidates, selected: Objective) -> dict[str, OptionChoice]:
    """The `selected` value of each option for which several values were valid."""
    choices = {}
    for name, value in candidates[selected].items():
        alternatives = tuple(dict.fromkeys(options[name] for options in candidates.values()))
        if len(alternatives) > 1:
            choices[name] = OptionChoice(value, alternatives)
    return choices


def describe_range_end(name: str, value: int, values: Sequence[int], minimum: int) -> list[str]:
    """A note if `value` is at an end of `values` beyond which there are valid values."""
    if len(values) < 2 or not (value == max(values) or minimum < value == min(values)):
        return []
    end, size = ("upper", "larger") if value == max(values) else ("lower", "smaller")
    argument = format_argument(name, value)
    return [f"{argument} is at the {end} end of its range, so a {size} value may be better"]
