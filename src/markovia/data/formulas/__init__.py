"""Formulas: from text and covariates to a whitened design matrix, with no code evaluation."""

from .design import Design
from .parser import parse_formula
from .terms import Formula

__all__ = ["Design", "Formula", "parse_formula"]
