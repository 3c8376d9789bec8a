"""The backend that runs a pass."""

import re
from contextlib import AbstractContextManager
from contextvars import ContextVar

from ..core.errors import format_parameter
from ..core.extras import require_extra
from ..data.sequences import Sequences
from .cpu.backend import CpuBackend
from .interface import Backend

_CPU_BACKEND = CpuBackend()
_default_backend = ContextVar[Backend]("backend", default=_CPU_BACKEND)


def get_backend(data: Sequences | None = None, *, allow_tensors: bool = False) -> Backend:
    """The backend of the device of `data`.

    Args:
        allow_tensors: If `data` holds a GPU tensor, leave the results on that GPU, as tensors.
    """
    if data is None or data.device is None:
        return _default_backend.get()
    return load_cuda_backend(data.device, allow_tensors and data.tensor is not None)


def move_to_device(data: Sequences, device: str | None) -> Sequences:
    """Validate a `device` argument, and run the passes over `data` there. None changes nothing."""
    if device is None:
        return data
    name = validate_device(device)
    is_there = name == "cuda" and data.tensor is not None
    return data if is_there else data.with_device(name)


def validate_device(device: object) -> str | None:
    """The name of a GPU that is ready for use, or None for "cpu"."""
    if (name := str(device)) == "cpu":
        return None
    if not re.fullmatch(r"cuda(:[0-9]{1,4})?", name):
        expected = "'cpu', 'cuda' or a GPU such as 'cuda:1'"
        raise ValueError(f"{format_parameter('device')} must be {expected}, not {device!r}")
    load_cuda_backend(name, False)
    return name


def use_backend(backend: Backend) -> AbstractContextManager[object]:
    """Within a `with` block, make `backend` the current thread's default."""
    return _default_backend.set(backend)


def load_cuda_backend(device: str, returns_tensors: bool) -> Backend:
    with require_extra("cuda"):
        from .cuda.backend import CudaBackend
    return CudaBackend(device, _CPU_BACKEND, returns_tensors)
