"""Choosing an emission family for each column, by fitting the plausible ones to a subsample."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Floats, as_matrix
from ..data.conversion import as_steps
from ..data.formulas import parse_formula
from ..data.sequences import Sequences, as_sequences
from ..emissions.base import Emission
from ..emissions.binomial import Bernoulli
from ..emissions.categorical import Categorical
from ..emissions.gamma import Gamma
from ..emissions.gaussian import Gaussian
from ..emissions.negative_binomial import NegativeBinomial
from ..emissions.poisson import Poisson
from ..emissions.product import Product, split_columns
from ..emissions.recipe import Recipe
from ..emissions.regression.emission import Regression
from ..emissions.regression.families import RESPONSE_TYPES
from ..emissions.scores import LogScores
from ..emissions.student_t import StudentT
from ..emissions.von_mises import VonMises
from ..emissions.zero_inflated import ZeroInflated
from ..models.hmm import HMM
from .criteria import compute_information_criterion
from .dataset import InMemoryDataset
from .fit import fit
from .formulas import validate_formulas
from .result import Fit
from .subsampling import Subsampler
from .template import build_template_model

type Family = type[Emission]

_SUBSAMPLE_SIZE = 6000  # In steps.
_MAX_CATEGORY_COUNT = 12  # More distinct integers than this are not codes or ratings.
_MIN_CONTINUOUS_VALUE_COUNT = 30
_BIC_MARGIN = 10.0  # A later family is more complex or has a smaller support, so needs a margin.


class FamilyChoice(NamedTuple):
    """A column's family, and the BIC of each family that was fitted to that column alone."""

    family: Family
    scores: dict[Family, float]


def choose_families(
    data: Sequences,
    state_counts: Sequence[int],
    preferred: Collection[Family] = (),
    formulas: Sequence[str | None] = (),
) -> list[FamilyChoice]:
    """Choose a family for each column of `data`.

    Args:
        data: Observations that include each column's extreme values.
        state_counts: Increasing numbers of states. Each family is scored at its best one.
        preferred: Families that exclude all others, in any column for which one is plausible.
        formulas: For each column, None or the formula of a regression on the covariates of `data`.
    """
    columns = [as_steps(column) for column in as_matrix(data.values).T]
    formulas = [each if each and parse_formula(each).terms else None for each in formulas]
    formulas = formulas or [None] * len(columns)
    joint_data = data._replace_fields(labels=None)
    parts = split_columns(joint_data, [1] * len(columns))
    choices = [
        _choose_family(part, state_counts, preferred, formula)
        for part, formula in zip(parts, formulas, strict=True)
    ]

    # Only adjacent columns of one elliptical family can be correlated, which may matter more.
    is_continuous = list(map(_is_continuous, columns, choices, strict=True))
    if not any(map(all, itertools.pairwise(is_continuous))):
        return choices
    separate = tuple(choice.family for choice in choices)
    assignments = [
        tuple(joint if flag else each for each, flag in zip(separate, is_continuous, strict=True))
        for joint in (Gaussian, StudentT)
    ]
    if separate == assignments[0]:
        return choices
    assignments.append(separate)
    joint_recipes = {
        each: combine_recipes(list(map(_create_recipe, each, formulas, strict=True)), data)
        for each in assignments
    }
    joint_scores = _score_recipes(joint_data, joint_recipes, state_counts, lambda each, _: each.bic)
    best = _select_best(joint_scores, separate)
    return [choice._replace(family=family) for choice, family in zip(choices, best, strict=True)]


def _choose_family(
    data: Sequences, state_counts: Sequence[int], preferred: Collection[Family], formula: str | None
) -> FamilyChoice:
    families = list_plausible_families(data.values)
    families = [family for family in families if not formula or family in RESPONSE_TYPES]
    families = [family for family in families if family in preferred] or families
    if formula:
        validate_formulas(_create_recipe(families[0], formula), data)
    for each in dict.fromkeys([formula, None]):  # In a subsample, a term may be constant.
        recipes = {family: _create_recipe(family, each) for family in families}
        if scores := _score_recipes(data, recipes, state_counts, _compute_discrete_bic):
            break
    return FamilyChoice(_select_best(scores, families[0]), scores)


def _create_recipe(family: Family, formula: str | None) -> Recipe:
    return Regression.recipe(formula, family) if formula else Recipe(family)


def combine_recipes(recipes: Sequence[Recipe], data: Sequences) -> Recipe:
    """Combine a recipe for each column of `data`. Adjacent equal multivariate ones are merged."""
    parts, widths = [], list[int]()
    for recipe, group in itertools.groupby(recipes):
        count = len(list(group))
        columns = as_matrix(data.values)[:, sum(widths) :][:, :count]
        width = count if count > 1 and _is_multivariate(recipe, columns) else 1
        parts += [recipe] * (count // width)
        widths += [width] * (count // width)
    return parts[0] if len(parts) == 1 else Product.recipe(parts, widths)


def _is_multivariate(recipe: Recipe, columns: Array) -> bool:
    """Of the regressions, only a Gaussian one is, and its columns can only be missing together."""
    base = recipe.options["parts"][0] if recipe.family is ZeroInflated else recipe
    if base.family is not Regression:
        return base.family not in (Categorical, NegativeBinomial)
    if base.options["family"] is not Gaussian:
        return False
    is_missing = np.isnan(columns.astype(np.float64))
    return "covariance" in base.options or bool((is_missing == is_missing[:, :1]).all())


def list_plausible_families(column: Array) -> list[Family]:
    """The families whose support contains the column, in order of preference."""
    if column.dtype.kind not in "biuf":
        return [Categorical]
    values = np.unique(column[np.isfinite(column)]).astype(np.float64)
    if not len(values):
        return [Gaussian]
    if values.tolist() == [0, 1]:
        return [Bernoulli]
    is_integer, is_non_negative = (values == np.floor(values)).all(), values[0] >= 0
    # Radians that cover almost the full circle, from -pi or from 0.
    is_angle = any(
        start - 1e-3 <= values[0] < start + 0.3 and -0.3 < values[-1] - start - math.tau <= 1e-3
        for start in (-math.pi, 0.0)
    )
    plausible: dict[Family, object] = {
        Poisson: is_integer and is_non_negative,
        Gaussian: True,
        StudentT: True,
        NegativeBinomial: is_integer and is_non_negative,
        Gamma: is_non_negative and not is_integer,
        VonMises: is_angle and not is_integer,
        Categorical: is_integer and len(values) <= _MAX_CATEGORY_COUNT,
    }
    return [family for family, is_plausible in plausible.items() if is_plausible]


def _is_continuous(column: Array, choice: FamilyChoice) -> bool:
    """Whether the column's likelihood under its family is comparable with a Gaussian density."""
    if choice.family in (Gaussian, StudentT):
        return True
    if choice.family in (Categorical, VonMises) or (choice.family is Gamma and not column.all()):
        return False
    return len(np.unique(column)) >= _MIN_CONTINUOUS_VALUE_COUNT


def _select_best[K](scores: dict[K, float], default: K) -> K:
    best = next(iter(scores), default)
    for key, score in scores.items():
        best = key if score < scores[best] - _BIC_MARGIN else best
    return best


def _score_recipes[K](
    data: Sequences,
    recipes: dict[K, Recipe],
    state_counts: Iterable[int],
    compute_bic: Callable[[Fit, Sequences], float],
) -> dict[K, float]:
    """Each recipe's BIC, with states added until it rises. Recipes that fail are omitted."""
    scores: dict[K, float] = {}
    subsample = None
    for key, recipe in recipes.items() if len(recipes) > 1 else ():
        with suppress(ValueError):  # The final fit reports any error that is in the data.
            if subsample is None:
                subsampler = Subsampler(build_template_model(data, (0,), recipe), _SUBSAMPLE_SIZE)
                subsample = subsampler.draw_subsample(InMemoryDataset(data)).sequences
            fit_subsample = partial(fit, subsample, emission=recipe, iterations=20, tolerance=1e-6)
            for count in state_counts:
                restarts = 2 + count if count > 1 else 1
                result = fit_subsample(states=count, restarts=restarts)
                if result.collapsed_states and key in scores:  # The final fit avoids a collapse.
                    continue
                if (bic := compute_bic(result, subsample)) >= scores.get(key, math.inf):
                    break
                scores[key] = bic
    return scores


def _compute_discrete_bic(result: Fit, data: Sequences) -> float:
    """BIC from the probability of each value's rounding interval, which every family has."""
    model = result.model
    if model.emission.vocabularies[0]:
        return result.bic
    rows = np.flatnonzero(~model.bind_observations(data).observations.find_missing())
    emission = model.emission.bind_covariates(data, rows)
    values = data.values[rows].astype(float).ravel()
    indices: Array | slice = slice(None)
    if not model.designs:  # Equal values have equal probabilities.
        values, indices = np.unique(values, return_inverse=True)
    log_scores = np.zeros((data.shape[0], model.n_states))
    log_scores[rows] = np.log(_compute_interval_probabilities(emission, values))[indices]
    scorer = HMM(model.start, model.transitions, LogScores(model.n_states))
    log_likelihood = np.sum(scorer.log_likelihood(Sequences(log_scores, data.lengths)))
    counts = result.n_parameters, result.n_observations
    return compute_information_criterion("bic", log_likelihood, *counts)


def _compute_interval_probabilities(emission: Emission, values: Floats) -> Floats:
    """Shape (V, N): the probability of an interval around each of V `values`."""
    spacings = np.diff(np.unique(values))
    min_spacing = spacings.min() if len(spacings) else 1.0
    width = max(min_spacing, 1e-8 * np.ptp(values))
    data, bounds = as_sequences(values), [values[:, None] + side * width for side in (-0.5, 0.5)]
    below_start, below_stop = (emission.compute_cdf(data, bound) for bound in bounds)
    above_start, above_stop = (emission.compute_cdf(data, bound, True) for bound in bounds)
    # Differences of the smaller tail avoid cancellation.
    probabilities = np.where(below_start < 0.5, below_stop - below_start, above_start - above_stop)
    return np.asarray(probabilities[:, :, 0].clip(1e-300))
