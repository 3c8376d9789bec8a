"""The categorical family."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density, TableDensity
from ..backends.routines.sampling import AliasTable, build_alias_table, sample_alias_rows
from ..backends.symbols import SymbolObservations, find_unique_values
from ..chains.passage import validate_table_size
from ..core.arrays import Array, Floats, Integers, divide_or_zero
from ..core.domains import SIMPLEX
from ..core.estimation import ConstrainedEstimator
from ..core.validation import validate_choice, validate_indices, validate_length, validate_names
from ..data.sequences import Sequences, as_sequences
from ..data.vocabulary import Vocabulary
from .base import ParameterTable, SortKeys
from .builtin import BuiltinEmission
from .recipe import Recipe

type Unseen = Literal["error", "missing"]


class Categorical(BuiltinEmission):
    """Symbols from a vocabulary of size V.

    `p(symbols[v] | i) = probabilities[i, v]`. The `recipe` options are `symbols`, `missing` and
    `unseen`. Each argument is also an attribute.

    Args:
        probabilities: Shape (N, V), with rows that sum to 1.
        symbols: V distinct strings or numbers. The default is 0 to V - 1.
        missing: A value that marks a missing step, such as -1 or "N".
        unseen: How to treat a value that is not a symbol: as an "error" or as "missing".
    """

    probabilities: Floats
    symbols: tuple[Hashable, ...]
    missing: Hashable
    unseen: Unseen
    domains = {"probabilities": SIMPLEX}
    smoothed_parameters = ("probabilities",)
    _config_fields = ("symbols", "missing", "unseen")

    def __init__(
        self,
        probabilities: ArrayLike,
        *,
        symbols: Iterable[Hashable] | None = None,
        missing: Hashable = None,
        unseen: Unseen = "error",
    ) -> None:
        table = SIMPLEX.validate_values(probabilities, "probabilities", 2)
        names = validate_names(symbols, table.shape[1], "symbols")
        if missing is not None:
            (missing,) = validate_names([missing], 1, "missing")
            if missing in names:
                raise ValueError(f"missing is {missing!r}, but that value is also in symbols")
        validate_choice(unseen, "unseen", "error", "missing")
        self._set_fields(probabilities=table, symbols=names, missing=missing, unseen=unseen)

    @classmethod
    def recipe(
        cls,
        *,
        symbols: Iterable[Hashable] | None = None,
        missing: Hashable = None,
        unseen: Unseen = "error",
    ) -> Recipe:
        """Return this family with options, for the `emission` argument of `fit`.

        Args:
            symbols: The vocabulary. The default is the distinct values in the data, sorted.
            missing: A value that marks a missing step.
            unseen: How to treat a value that is not a symbol: as an "error" or as "missing".
        """
        symbols = None if symbols is None else tuple(validate_length(symbols, "symbols"))
        return Recipe(cls, {"symbols": symbols, "missing": missing, "unseen": unseen})

    @classmethod
    def initial(
        cls,
        data: Sequences,
        n_states: int,
        symbols: Sequence[Hashable] | None = None,
        missing: Hashable = None,
        unseen: Unseen = "error",
    ) -> Self:
        if symbols is None:
            symbols = [value for value in find_unique_values(data) if value != missing]
        if not symbols:
            raise ValueError("every observation is missing")
        validate_table_size(n_states, len(symbols))
        uniform = np.full((n_states, len(symbols)), 1 / len(symbols))
        return cls(uniform, symbols=symbols, missing=missing, unseen=unseen)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols, self.missing, self.unseen == "missing")

    def replace_unchecked(self, **parameters: Floats) -> Self:
        return self._replace_fields(**parameters, _vocabulary=self._vocabulary)

    def validate_observations(self, sequences: Sequences) -> SymbolObservations:
        return SymbolObservations(sequences, self._vocabulary)

    def describe_density(self) -> Density:
        return TableDensity(self.probabilities)

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        return self.replace_unchecked(probabilities=keep("probabilities", statistics))

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        return {"probabilities": divide_or_zero(statistics, self.probabilities)}

    @cached_property
    def _alias_table(self) -> AliasTable:
        state_count, symbol_count = self.probabilities.shape
        row_offsets = np.arange(state_count + 1) * symbol_count
        codes = np.tile(np.arange(symbol_count), state_count)
        return build_alias_table(row_offsets, self.probabilities, codes)

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        rows = validate_indices(states, self.n_states)
        return self._vocabulary.decode_codes(sample_alias_rows(self._alias_table, rows, rng))

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        yield ParameterTable("Emissions", self.symbols, self.probabilities, has_probabilities=True)

    def impute_values(self, weights: Floats, x: Array) -> Array:
        """Impute the most probable symbol."""
        codes = self.validate_observations(as_sequences(x)).compute_codes()
        is_missing = codes == len(self.symbols)
        codes[is_missing] = (weights[is_missing] @ self.probabilities).argmax(axis=1)
        return self._vocabulary.decode_codes(codes)[:, None]

    def get_sort_keys(self) -> SortKeys:
        """Symbols have no order, so states sort lexicographically by decreasing probability."""
        return -self.probabilities, np.zeros_like(self.probabilities)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        """A random embedding of each symbol."""
        embeddings = rng.normal(size=(len(self.symbols) + 1, 4))
        embeddings[-1] = np.nan
        return embeddings.take(self.validate_observations(data).compute_codes(), axis=0)
