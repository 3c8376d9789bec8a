"""Algorithms that use only the backend interface, and so run on every backend."""
