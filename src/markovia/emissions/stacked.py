"""The concatenated states of several emissions."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from ..backends.densities import Density, StackedDensity
from ..core.arrays import Array, Floats, Integers, build_slices
from ..core.labels import ParameterLabels
from ..data.sequences import Sequences
from .base import Emission, ParameterTable
from .composite import Composite
from .tied import Tied


class Stacked(Composite):
    """The states of each part in turn, for the same observations. Joined models use it.

    State i of part k becomes state i plus the state counts of the parts before k. Parameter
    `name` of part k is "k.name". It has no recipe.

    Args:
        parts: Emissions of one family, with the same columns, symbols, designs and `trials`. If
            there are several, none may be autoregressive. It is also an attribute.
    """

    def __init__(self, parts: Sequence[Emission]) -> None:
        super().__init__(parts)
        expected_format = _get_data_format(parts[0])
        for index, part in enumerate(parts[1:], 1):
            if part.lag_count or _get_data_format(part) != expected_format:
                raise ValueError(
                    f"emission {index} cannot be stacked with emission 0: they must be of one "
                    "family, with the same columns and symbols, and with no autoregressive lags; "
                    "regressions must have the same design"
                )

    @cached_property
    def _state_slices(self) -> list[tuple[Emission, slice]]:
        slices = build_slices([part.n_states for part in self.parts])
        return list(zip(self.parts, slices, strict=True))

    @property
    def n_states(self) -> int:
        return int(self._state_slices[-1][1].stop)

    def select_states(self, states: Integers) -> Emission:
        return Tied(self, states)

    def describe_density(self) -> Density:
        return StackedDensity([part.density for part in self.parts])

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        steps, samples = [], []
        for part, span in self._state_slices:
            steps.append(np.flatnonzero((span.start <= states) & (states < span.stop)))
            if part.designs:  # It is bound to the covariates of every step.
                part_states = (states - span.start).clip(0, part.n_states - 1)
                samples.append(part.sample(part_states, rng)[steps[-1]])
            elif len(steps[-1]):
                samples.append(part.sample(states[steps[-1]] - span.start, rng))
        return np.concatenate(samples)[np.argsort(np.concatenate(steps))]

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        return np.concatenate([part.compute_cdf(data, x, upper) for part in self.parts], axis=1)

    def compute_moments(self, row_count: int) -> Floats:
        return np.concatenate([part.compute_moments(row_count) for part in self.parts], axis=2)

    def label_parameters(
        self, states: Sequence[Hashable], columns: Sequence[Hashable]
    ) -> dict[str, ParameterLabels]:
        return self._merge_mappings(
            [part.label_parameters(states[span], columns) for part, span in self._state_slices]
        )

    def impute_values(self, weights: Floats, x: Array) -> Array:
        parts = [p.emission.select_states(p.groups) if type(p) is Tied else p for p in self.parts]
        by_part = [part.parameters for part in parts]
        shapes = [{name: rows.shape[1:] for name, rows in arrays.items()} for arrays in by_part]
        for index, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise ValueError(
                    "imputation needs parts with the same parameter shapes for each state, "
                    f"but parts[{index}] has {shape} and parts[0] has {shapes[0]}"
                )
        merged = {name: np.concatenate([arrays[name] for arrays in by_part]) for name in shapes[0]}
        return parts[0].replace_unchecked(**merged).impute_values(weights, x)

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        occupancy = occupancy + 1e-300  # A part that is never visited must not divide by 0.
        masks = [part.find_degenerate_states(occupancy[span]) for part, span in self._state_slices]
        return np.concatenate(masks)

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        for tables in zip(*(part.list_tables(columns) for part in self.parts), strict=False):
            if len({(table.title, len(table.header)) for table in tables}) == 1:
                yield tables[0]._replace(values=np.concatenate([table.values for table in tables]))


def _get_data_format(emission: Emission) -> tuple[object, ...]:
    """The attributes that determine how an emission validates and encodes observations."""
    if isinstance(emission, Tied | Stacked):
        return _get_data_format(emission.parts[0])
    names = "missing", "unseen", "trials", "family", "design"
    options = (getattr(emission, name, None) for name in names)
    formats = list(map(_get_data_format, getattr(emission, "parts", ())))
    return type(emission).__name__, emission.vocabularies, emission.lag_count, formats, *options
