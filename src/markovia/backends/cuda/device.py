"""Finding the GPU, launching kernels on it, and moving arrays to and from it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from ...core.arrays import Array
from ...data.tensors import create_tensor
from .. import tuning

_INTERPRETER_MEMORY_BYTES = 1 << 32


def find_device(name: str) -> torch.device:
    """The GPU called `name`, or the CPU if Triton's interpreter runs the kernels."""
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    if torch.version.cuda is None:
        cause = f"PyTorch {torch.__version__} was built without CUDA"
    elif not (count := torch.cuda.device_count()) or not torch.cuda.is_available():
        cause = "PyTorch finds no NVIDIA GPU with a working driver"
    elif (index := int(name.partition(":")[2] or torch.cuda.current_device())) >= count:
        cause = f"the GPUs are numbered 0 to {count - 1}"
    elif torch.cuda.get_device_capability(index) < (8, 0):
        cause = f"{torch.cuda.get_device_name(index)} has a compute capability below 8.0"
    else:
        return torch.device("cuda", index)
    raise ValueError(f"device {name!r} is not available: {cause}")


def get_buffer_size(device: torch.device) -> int:
    """The float64 values in a block's widest buffer. Free memory varies, so it is not used."""
    memory = _INTERPRETER_MEMORY_BYTES
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    return min(int(memory * tuning.GPU_BUFFER_FRACTION) // 8, tuning.MAX_GPU_BUFFER_SIZE)


def get_shared_memory_size(device: torch.device) -> float:
    """The bytes of shared memory that one program may use."""
    if device.type != "cuda":
        return np.inf
    return int(torch.cuda.get_device_properties(device).shared_memory_per_block_optin)


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: int) -> None:
    """Run `kernel` on the device of its first argument."""
    with torch.cuda.device_of(arguments[0]), np.errstate(all="ignore"):  # The interpreter is NumPy.
        kernel[grid](*arguments, **constants, enable_fp_fusion=True)


def bind_kernel(kernel: Any, *arguments: Any, **constants: int) -> Callable[[int, int], None]:
    """A function that launches `kernel` with a program count and a new last argument.

    It skips Triton's dispatch on the arguments, so the last one must be an int32 that `kernel` is
    not specialized for. The caller selects the device.
    """
    if triton.knobs.runtime.interpret:
        return lambda count, last: launch_kernel(
            kernel, (count,), *arguments[:-1], last, **constants
        )
    with torch.cuda.device_of(arguments[0]):
        compiled = kernel.warmup(*arguments, grid=(1,), **constants, enable_fp_fusion=True)
    addresses = [each.data_ptr() if isinstance(each, Tensor) else each for each in arguments[:-1]]
    values = [constants[name] for name in kernel.arg_names[len(arguments) :]]
    get_launcher = functools.cache(lambda count: compiled[count, 1, 1])
    stream = torch.cuda.current_stream(arguments[0].device).cuda_stream
    return lambda count, last: get_launcher(count)(*addresses, last, *values, stream=stream)


def upload_array(values: Array | Tensor, device: torch.device) -> Tensor:
    if isinstance(values, Tensor):
        return values.to(device).contiguous()
    return create_tensor(values, device)


def download_array(tensor: Tensor) -> Array:
    return tensor.cpu().numpy()


def count_tiles(size: int, tile_size: int) -> int:
    return -(-size // tile_size)


def choose_tile_size(size: int, maximum: int) -> int:
    """The smallest power of 2 that holds `size`, up to `maximum`."""
    return min(1 << (size - 1).bit_length(), maximum)
