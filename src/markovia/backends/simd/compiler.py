"""The decorators that compile kernels, and the key of their disk cache."""

import functools
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .cache import KernelCache
from .numba_pipeline import create_inline_function, create_kernel, list_cache_directories

# The key covers every file whose functions or constants a kernel compiles in.
_PATTERNS = (
    "simd/*.py",
    "routines/*.py",
    "cpu/kernels/*.py",
    "numerics.py",
    "tuning.py",
    "../core/domains.py",
    "../core/special.py",
)
SOURCE_PATHS = sorted(path for each in _PATTERNS for path in Path(__file__).parents[1].glob(each))
_CACHE_KEY = hashlib.sha256(b"".join(map(Path.read_bytes, SOURCE_PATHS))).hexdigest()
CACHE = KernelCache(list_cache_directories(Path(__file__).parent))


def _add_cache_key[F: Callable[..., object]](function: F) -> F:
    # The name is also the linker symbol, so it must differ between the closures of one function.
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    variant = repr([_CACHE_KEY, *(getattr(each, "__qualname__", each) for each in constants)])
    function.__qualname__ += f"_{hashlib.sha256(variant.encode()).hexdigest()[:16]}"
    return function


def compile_kernel[F: Callable[..., object]](function: F) -> F:
    """Compile `function` on its first call, to run without the GIL."""
    return create_kernel(_add_cache_key(function), CACHE, nogil=True)


def compile_short_kernel[F: Callable[..., object]](function: F) -> F:
    """As `compile_kernel`, but keep the GIL: regaining it could take longer than the call."""
    return create_kernel(_add_cache_key(function), CACHE, nogil=False)


def compile_inline[F: Callable[..., object]](function: F) -> F:
    """Inline `function` into the kernels that call it. Branches on constant arguments fold away."""
    return create_inline_function(_add_cache_key(function))


@functools.cache
def get_inline_version(kernel: Any) -> Any:
    """`kernel` for a caller to inline, so that its loops unroll where the caller fixes a shape."""
    function = kernel.py_func
    copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = function.__qualname__
    return compile_inline(copy)
