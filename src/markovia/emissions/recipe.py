"""An emission family with its fitting options."""

from dataclasses import dataclass, field, replace
from typing import Self

from ..data.sequences import Sequences
from .base import Emission, Options


@dataclass(frozen=True)
class Recipe:
    """A family with its options, for `fit` and `fit_labelled`. A family's `recipe` creates one.

    Attributes:
        family: The emission class.
        options: Keyword arguments for `family.initial`.
        columns: The names of the columns to select from a data frame, or None for all of them.
    """

    family: type[Emission]
    options: Options = field(default_factory=dict)
    columns: tuple[str, ...] | None = None

    @property
    def formulas(self) -> list[str]:
        """The formulas of this recipe, and of any recipes among its options."""
        formulas = [self.options["formula"]] if "formula" in self.options else []
        for value in self.options.values():
            for item in value if isinstance(value, list) else [value]:
                formulas += item.formulas if isinstance(item, Recipe) else []
        return formulas

    def create_emission(self, data: Sequences, n_states: int) -> Emission:
        """Return `family.initial(data, n_states, **options)`, the template of a fit."""
        return self.family.initial(data, n_states, **self.options)

    def expand_options(self, shape: tuple[int, int]) -> list[Self]:
        """Return a recipe for each alternative that BIC compares, for data of `shape` (T, D)."""
        alternatives = self.family._expand_options(self.options, shape)
        return [replace(self, options=options) for options in alternatives]


def as_recipe(emission: type[Emission] | Recipe | None) -> Recipe:
    """Convert a family to its default recipe."""
    if isinstance(emission, type) and issubclass(emission, Emission):
        return Recipe(emission)
    if not isinstance(emission, Recipe):
        raise ValueError(
            "emission must be a family such as markovia.Gaussian, or a recipe such as "
            f"Gaussian.recipe(covariance='full'), not {emission!r}; "
            "to start from a model, pass it as initial"
        )
    return emission
