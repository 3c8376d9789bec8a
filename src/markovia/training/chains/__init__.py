"""Estimation of observable chains, from counts."""

from .discrete import choose_order, fit_chain
from .jumps import fit_jumps

__all__ = ["choose_order", "fit_chain", "fit_jumps"]
