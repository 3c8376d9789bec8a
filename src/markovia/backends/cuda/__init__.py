"""The GPU backend: Triton kernels on PyTorch tensors."""
