"""The names of the entries of parameter arrays."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

type Role = Literal["state", "to_state", "column", "term"]
ROLES: tuple[Role, ...] = "state", "to_state", "column", "term"


class Axis(NamedTuple):
    """What an axis runs over, and the name of each of its indices."""

    role: Role
    names: Sequence[Hashable]


class ParameterLabels(NamedTuple):
    """A parameter's `name` without any part's prefix, and its `column` if it has only one."""

    name: str
    axes: Sequence[Axis]
    column: Hashable = None

    def label_entry(self, index: Sequence[int]) -> dict[Role, Hashable]:
        """By role, the name of entry `index`. Two names of one role are joined by a comma."""
        labels: dict[Role, Hashable] = {} if self.column is None else {"column": self.column}
        seen = set()
        for (role, names), position in zip(self.axes, index, strict=True):
            labels[role] = f"{labels[role]}, {names[position]}" if role in seen else names[position]
            seen.add(role)
        return labels
