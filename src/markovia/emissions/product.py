"""A different family for each group of columns."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..backends.densities import Density, SumDensity
from ..backends.observations import NESTED_LIST_HINT, ProductObservations
from ..core.arrays import Array, Floats, Integers, as_matrix, build_slices
from ..core.labels import ParameterLabels
from ..core.validation import validate_integer, validate_shape
from ..data.conversion import as_steps
from ..data.sequences import Sequences, as_sequences
from .base import Emission, Options, ParameterTable, SortKeys, stack_sort_keys
from .composite import Composite
from .recipe import Recipe, as_recipe

type Family = type[Emission] | Recipe


class Product(Composite):
    """Groups of columns that are independent given the state.

    `p(x | i)` is the product of the parts' densities, and each part takes the next `n_columns`
    columns of `x`. Parameter `name` of part k is "k.name"; in training options, `name` alone
    refers to all parts that have it. The `recipe` options are `parts` and `widths`.

    Args:
        parts: Emissions that each have N states. It is also an attribute.
    """

    def __init__(self, parts: Sequence[Emission]) -> None:
        super().__init__(parts)
        for index, part in enumerate(parts):
            if part.n_states != self.n_states:
                raise ValueError(
                    f"parts[{index}] has {part.n_states} states, but parts[0] has {self.n_states}"
                )

    @classmethod
    def recipe(
        cls, parts: Sequence[Family] | Mapping[Any, Family], widths: Sequence[int] | None = None
    ) -> Recipe:
        """Return a product of families, for the `emission` argument of `fit`.

        Args:
            parts: Families or recipes in column order. For a data frame, they can be keyed by
                column names: `{"step": Gamma, ("x", "y"): Gaussian}`. Regressions that all name
                their responses need no keys.
            widths: The column count of each part in a list. The default is 1 for each.
        """
        columns = None
        if isinstance(parts, Mapping):
            groups = [key if isinstance(key, tuple) else (key,) for key in parts]
            columns, widths, parts = sum(groups, ()), list(map(len, groups)), list(parts.values())
        widths = widths or [1] * len(parts)
        widths = [validate_integer(width, f"widths[{i}]", 1) for i, width in enumerate(widths)]
        validate_shape((len(widths),), (len(parts),), "widths", "parts")
        recipes = list(map(as_recipe, parts))
        if columns is None and [len(recipe.columns or ()) for recipe in recipes] == widths:
            columns = tuple(name for recipe in recipes for name in recipe.columns or ())
        return Recipe(cls, {"parts": recipes, "widths": widths}, columns)

    @classmethod
    def initial(
        cls,
        data: Sequences,
        n_states: int,
        parts: Sequence[Recipe] = (),
        widths: Sequence[int] = (),
    ) -> Self:
        if not parts:
            raise ValueError("Product needs parts: use Product.recipe([Gamma, VonMises])")
        pairs = zip(parts, split_columns(data, widths), strict=True)
        return cls([recipe.create_emission(columns, n_states) for recipe, columns in pairs])

    @classmethod
    def _expand_options(cls, options: Options, shape: tuple[int, int]) -> list[Options]:
        """Zip the parts' alternatives, padded with their last, to avoid a Cartesian product."""
        pairs = zip(options.get("parts", ()), options.get("widths", ()), strict=True)
        by_part = [recipe.expand_options((shape[0], width)) for recipe, width in pairs]
        return [
            {**options, "parts": [recipes[min(index, len(recipes) - 1)] for recipes in by_part]}
            for index in range(max(map(len, by_part), default=1))
        ]

    @property
    def n_states(self) -> int:
        return self.parts[0].n_states

    @property
    def _column_parts(self) -> tuple[Emission, ...]:
        return self.parts

    @property
    def _widths(self) -> list[int]:
        return [part.n_columns for part in self.parts]

    def _pair_with_data(self, data: Sequences) -> list[tuple[Emission, Sequences]]:
        return list(zip(self.parts, split_columns(data, self._widths), strict=True))

    def select_states(self, states: Integers) -> Self:
        return self._replace_parts(part.select_states(states) for part in self.parts)

    def validate_observations(self, sequences: Sequences) -> ProductObservations:
        pairs = self._pair_with_data(sequences)
        observations = [part.validate_observations(columns) for part, columns in pairs]
        return ProductObservations(sequences, observations)

    def describe_density(self) -> Density:
        return SumDensity([part.density for part in self.parts])

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        return self.sample_sequences(as_sequences(states), rng)

    def sample_sequences(
        self, paths: Sequences, rng: np.random.Generator, past: Array | None = None
    ) -> Array:
        if past is None:
            return _join_columns([part.sample_sequences(paths, rng) for part in self.parts])
        pairs = self._pair_with_data(as_sequences(past))
        return _join_columns([part.sample_sequences(paths, rng, x.values) for part, x in pairs])

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        """NaN for columns of symbols, which have no order."""
        probabilities = np.full((len(x), self.n_states, self.n_columns), np.nan)
        pairs = self._pair_with_data(data)
        for (part, columns), span in zip(pairs, build_slices(self._widths), strict=True):
            if not all(part.vocabularies):
                probabilities[:, :, span] = part.compute_cdf(columns, x[:, span], upper)
        return probabilities

    def compute_moments(self, row_count: int) -> Floats:
        return np.concatenate([part.compute_moments(row_count) for part in self.parts], axis=3)

    def label_parameters(
        self, states: Sequence[Hashable], columns: Sequence[Hashable]
    ) -> dict[str, ParameterLabels]:
        pairs = zip(self.parts, build_slices(self._widths), strict=True)
        return self._merge_mappings(
            [part.label_parameters(states, columns[span]) for part, span in pairs]
        )

    def impute_values(self, weights: Floats, x: Array) -> Array:
        pairs = self._pair_with_data(as_sequences(x))
        return _join_columns([part.impute_values(weights, data.values) for part, data in pairs])

    def get_sort_keys(self) -> SortKeys:
        return stack_sort_keys(*(part.get_sort_keys() for part in self.parts if part.parameters))

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        masks = [part.find_degenerate_states(occupancy) for part in self.parts]
        return np.any(masks, axis=0)

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        names = columns or [f"column {index}" for index in range(self.n_columns)]
        for part, span in zip(self.parts, build_slices(self._widths), strict=True):
            for table in part.list_tables(names[span]):
                yield table._replace(title=f"{table.title} ({type(part).__name__})")

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        """At random, the features of only one part, because others may be mostly noise."""
        pairs = self._pair_with_data(data)
        blocks = [part.compute_clustering_features(columns, rng) for part, columns in pairs]
        return blocks[rng.integers(len(blocks))] if rng.random() < 0.4 else np.column_stack(blocks)


def split_columns(data: Sequences, widths: Sequence[int]) -> list[Sequences]:
    """The data of each part, for parts with these column counts."""
    table = as_matrix(data.values)
    if table.shape[1] != sum(widths):
        raise ValueError(
            f"the data has {table.shape[1]} column(s), but the parts take "
            f"{sum(widths)}; {NESTED_LIST_HINT}"
        )
    names, spans = data.columns or tuple(range(table.shape[1])), build_slices(widths)
    data = data._replace_fields(parent_columns=data.parent_columns or data.columns)
    return [data.with_values(as_steps(table[:, span]), names[span]) for span in spans]


def _join_columns(arrays: list[Array]) -> Array:
    """Concatenate columns, as objects if NumPy would otherwise convert numbers to text."""
    dtype = object if any(array.dtype.kind in "UO" for array in arrays) else None
    return np.concatenate([as_matrix(array) for array in arrays], axis=1, dtype=dtype)
