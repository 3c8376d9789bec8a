"""The base class of the emissions that are composed of others."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..backends.observations import ValidatedObservations
from ..backends.statistics import Statistics, StatisticsTuple
from ..core.arrays import Array, Floats, Integers
from ..core.domains import Domain
from ..core.estimation import ConstrainedEstimator
from ..core.labels import ParameterLabels
from ..core.priors import ConjugatePrior
from ..data.formulas import Design
from ..data.sequences import Sequences
from .base import Emission
from .builtin import BuiltinEmission


class Composite(BuiltinEmission):
    """Delegates parameters, columns and training hooks to its `parts`.

    By default, all parts read the same columns, and parameter `name` of part i is "i.name". A
    subclass defines how the states of the parts combine.
    """

    parts: tuple[Emission, ...]
    _allows_overrides = False

    def __init__(self, parts: Sequence[Emission]) -> None:
        if not isinstance(parts, Sequence) or not parts:
            raise ValueError(f"parts must be a non-empty list of emissions, not {parts!r}")
        smoothed_names = []
        for index, part in enumerate(parts):
            if not isinstance(part, Emission):
                raise ValueError(f"parts[{index}] must be an emission, not {part!r}")
            if part.state_lag_count:
                name = type(part).__name__
                raise ValueError(
                    f"{name} depends on earlier states, so it cannot be tied or combined"
                )
            smoothed_names += [self._get_prefix(index) + name for name in part.smoothed_parameters]
        self._set_fields(parts=tuple(parts), smoothed_parameters=tuple(smoothed_names))
        self._set_fields(lag_count=max(part.lag_count for part in parts))
        self._set_fields(has_iterative_update=any(part.has_iterative_update for part in parts))
        self._set_fields(has_newton_update=any(part.has_newton_update for part in parts))

    def _get_prefix(self, index: int) -> str:
        """The prefix of the parameter names of part `index`."""
        return f"{index}."

    def _parse_name(self, prefixed_name: str) -> tuple[int, str]:
        """The index of a parameter's part, and its name in that part."""
        index, _, name = prefixed_name.partition(".")
        return int(index), name

    @property
    def _column_parts(self) -> tuple[Emission, ...]:
        """The parts whose columns, concatenated, are those of an observation."""
        return self.parts[:1]

    def _pair_with_data(self, data: Sequences) -> list[tuple[Emission, Sequences]]:
        """Each part, with its columns of `data`."""
        return [(part, data) for part in self.parts]

    def _pair_with_statistics(self, statistics: Statistics) -> list[tuple[Emission, Statistics]]:
        """Each part, with its statistics, which are None if it has no data."""
        return list(zip(self.parts, statistics, strict=True))

    def _merge_mappings[T](self, mappings: Iterable[Mapping[str, T]]) -> dict[str, T]:
        """Merge one mapping for each part, with prefixed keys."""
        pairs = zip(map(self._get_prefix, range(len(self.parts))), mappings, strict=True)
        return {prefix + key: value for prefix, mapping in pairs for key, value in mapping.items()}

    def _replace_parts(self, parts: Iterable[Emission]) -> Self:
        """An unchecked copy, for parts that have the same structure as the current ones."""
        return self._replace_fields(parts=tuple(parts))

    def _rebuild_from_parts(self, parts: Iterable[Emission], /, **arguments: Any) -> Self:
        """A validated copy, for parts that may have a different structure."""
        return type(self)(**self._replace_parts(parts).arguments | arguments)

    @property
    def domains(self) -> Mapping[str, Domain]:
        return self._merge_mappings([part.domains for part in self.parts])

    @property
    def prior_types(self) -> Mapping[str, type[ConjugatePrior]]:
        return self._merge_mappings([part.prior_types for part in self.parts])

    @property
    def parameters(self) -> dict[str, Floats]:
        return self._merge_mappings([part.parameters for part in self.parts])

    @property
    def arguments(self) -> dict[str, Any]:
        return {"parts": self.parts}

    @property
    def n_columns(self) -> int:
        return sum(part.n_columns for part in self._column_parts)

    @property
    def circular_mask(self) -> list[bool]:
        return [is_circular for part in self._column_parts for is_circular in part.circular_mask]

    @property
    def vocabularies(self) -> list[tuple[Any, ...] | None]:
        return [symbols for part in self._column_parts for symbols in part.vocabularies]

    @property
    def designs(self) -> list[Design]:
        return [design for part in self.parts for design in part.designs]

    def bind_covariates(self, data: Sequences, rows: slice | Integers) -> Self:
        if not self.designs:
            return self
        return self._replace_parts(part.bind_covariates(data, rows) for part in self.parts)

    def replace_unchecked(self, **parameters: Floats) -> Self:
        by_part: list[dict[str, Floats]] = [{} for _ in self.parts]
        for prefixed_name, values in parameters.items():
            index, name = self._parse_name(prefixed_name)
            by_part[index][name] = values
        pairs = zip(self.parts, by_part, strict=True)
        return self._replace_parts(part.replace_unchecked(**changes) for part, changes in pairs)

    def changed(self, **arguments: Any) -> Self:
        return self._rebuild_from_parts([part.changed() for part in self.parts], **arguments)

    def updated(self, statistics: StatisticsTuple, keep: ConstrainedEstimator) -> Self:
        parts = list(self.parts)
        for index, part_statistics in enumerate(statistics):
            if part_statistics is not None:  # None means that the part has no data.
                part_keep = replace(keep, prefix=keep.prefix + self._get_prefix(index))
                parts[index] = parts[index].updated(part_statistics, part_keep)
        return self._replace_parts(parts)

    def recenter_statistics(self, statistics: Statistics) -> Statistics:
        pairs = zip(self.parts, statistics, strict=True)
        return StatisticsTuple(x if x is None else part.recenter_statistics(x) for part, x in pairs)

    def compute_gradients(self, statistics: Statistics) -> dict[str, Floats]:
        return self._merge_mappings(
            {name: np.zeros_like(values) for name, values in part.parameters.items()}
            if part_statistics is None
            else part.compute_gradients(part_statistics)
            for part, part_statistics in self._pair_with_statistics(statistics)
        )

    def find_separated_entries(
        self, statistics: Statistics, min_information: float
    ) -> dict[str, Array]:
        return self._merge_mappings(
            {}
            if part_statistics is None
            else part.find_separated_entries(part_statistics, min_information)
            for part, part_statistics in self._pair_with_statistics(statistics)
        )

    def report_parameters(self) -> dict[str, Floats]:
        return self._merge_mappings([part.report_parameters() for part in self.parts])

    @property
    def report_domains(self) -> Mapping[str, Domain]:
        return self._merge_mappings([part.report_domains for part in self.parts])

    def label_parameters(
        self, states: Sequence[Hashable], columns: Sequence[Hashable]
    ) -> dict[str, ParameterLabels]:
        return self._merge_mappings([part.label_parameters(states, columns) for part in self.parts])

    def validate_observations(self, sequences: Sequences) -> ValidatedObservations:
        return self.parts[0].validate_observations(sequences)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        return self.parts[0].compute_clustering_features(data, rng)

    def perturb_parameters(self, data: Sequences, rng: np.random.Generator) -> Self:
        pairs = self._pair_with_data(data)
        return self._replace_parts(part.perturb_parameters(columns, rng) for part, columns in pairs)

    def extend_support(self, probability: float) -> Self:
        return self._rebuild_from_parts(part.extend_support(probability) for part in self.parts)

    def pad_lags(self, lag_count: int) -> Self:
        return self._rebuild_from_parts(part.pad_lags(lag_count) for part in self.parts)

    def get_bound_mask(self, name: str) -> Array | None:
        index, part_name = self._parse_name(name)
        return self.parts[index].get_bound_mask(part_name)
