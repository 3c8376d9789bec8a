"""Triton kernels. An argument in capitals, or that is None, is compiled into the kernel.

No kernel uses a floating-point atomic operation, so results repeat from run to run.
"""
