"""PyTorch tensors as observations. PyTorch is imported only once a caller has passed a tensor."""

from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ..core.arrays import Array

if TYPE_CHECKING:
    from torch import Tensor
    from torch.types import Device


def is_tensor(data: object) -> TypeGuard[Tensor]:
    return hasattr(data, "requires_grad")


def is_gpu_tensor(data: object) -> TypeGuard[Tensor]:
    return getattr(data, "is_cuda", False) is True


def validate_tensor(tensor: Tensor) -> None:
    """Refuse a tensor whose gradient would be lost, or that has no real values."""
    if tensor.requires_grad:
        raise ValueError(
            "the data is a tensor that requires a gradient, which models do not compute: "
            "use markovia.torch.compute_log_partition, or pass tensor.detach()"
        )
    if tensor.is_complex():
        raise ValueError(f"observations must be real numbers or text, not {tensor.dtype}")


def copy_to_host(tensor: Tensor) -> Array:
    """Convert to NumPy, with no copy for a CPU tensor. Floats of under 32 bits become float32."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def create_tensor(values: Array, device: Device) -> Tensor:
    """Copy an array with any strides, including negative ones, which PyTorch refuses."""
    import torch

    return torch.tensor(values.ravel(), device=device).view(values.shape)


def copy_to_device(values: Any, like: Tensor) -> Any:
    """Convert a numeric array to a tensor on the device of `like`. Anything else is unchanged."""
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    return create_tensor(values, like.device) if is_numeric else values


def concatenate_tensors(tensors: list[Tensor]) -> Tensor:
    import torch

    return torch.cat(tensors)
