"""Aligned scratch memory, reused between calls because page faults are slow."""

import math
from collections.abc import Hashable

import numpy as np

from ....core.arrays import Array, Floats
from ... import tuning
from ...simd.vectors import LANES

_ALIGNMENT = 64
PADDING = LANES * LANES  #: A panel may extend this many elements past the end of an array.


def allocate_aligned(size: int) -> Floats:
    """Zeros that start on a cache line, with padding after them."""
    memory = np.zeros(size + PADDING + _ALIGNMENT // 8)
    start = -memory.__array_interface__["data"][0] % _ALIGNMENT // 8
    return memory[start : start + size]


class Workspace:
    """Named buffers for one thread. Use it as `with Workspace.acquire_idle() as workspace`."""

    def __init__(self) -> None:
        self._memory: dict[str, Floats] = {}
        self._views: dict[str, Array] = {}
        self._children: dict[Hashable, Workspace] = {}
        self._byte_count = 0

    @staticmethod
    def acquire_idle() -> Workspace:
        try:
            return _idle_workspaces.pop()
        except IndexError:
            return Workspace()

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *_: object) -> None:
        byte_count = self.count_bytes() if self._children else self._byte_count
        if byte_count <= tuning.MAX_IDLE_WORKSPACE_BYTES:
            _idle_workspaces.append(self)

    def count_bytes(self) -> int:
        return self._byte_count + sum(map(Workspace.count_bytes, self._children.values()))

    def get_child(self, key: Hashable) -> Workspace:
        """A workspace with a separate namespace, for a nested evaluator."""
        if key not in self._children:
            self._children[key] = Workspace()
        return self._children[key]

    def get_buffer(self, name: str, size: int) -> Floats:
        """At least `size` values, valid until `name` is requested again."""
        memory = self._memory.get(name)
        if memory is None or size > len(memory):
            self._byte_count += 8 * (size - len(self._memory.get(name, ())))
            memory = self._memory[name] = allocate_aligned(size)
        return memory

    def get_array(self, name: str, shape: tuple[int, ...], dtype: type = np.float64) -> Array:
        """An array of eight-byte items, valid until `name` is requested again."""
        view = self._views.get(name)
        if view is None or view.shape != shape:
            memory = self.get_buffer(name, math.prod(shape))
            view = self._views[name] = np.ndarray(shape, dtype, memory)
        return view

    def get_tiles(self, name: str, tile_count: int, width: int) -> Floats:
        """`tile_count` tiles of `width` vectors each."""
        return self.get_array(name, (tile_count, width, LANES))


_idle_workspaces: list[Workspace] = []
