"""The CPU backend: SIMD kernels over chunks of sequences, on a thread pool."""
