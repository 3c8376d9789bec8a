"""The Numba compiler settings, and the vector type that kernels are written in.

Import an operation from the module of its kind: `vectors`, `arithmetic`, `lanes`, `memory` or
`elementary`. The docstring of an intrinsic starts with the arguments that a kernel passes to it.
"""
