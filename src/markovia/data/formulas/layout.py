"""The columns of each term, as products of the columns of its expressions' bases.

A term spans one subspace for each subset of its factors: the product of its numeric expressions
with the treatment coding of that subset. It gets columns only for the subspaces that no earlier
term spans, which gives full rank.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from ...core.arrays import Floats, build_slices
from .bases import Basis, FactorBasis
from .terms import INTERCEPT, MAX_COLUMN_COUNT, Expression, Formula, Term, format_term

#: A product of basis columns in the user's units, with no reference level among them.
type Monomial = frozenset[tuple[int, int]]


@dataclass(frozen=True)
class Operand:
    """The columns of one basis that enter a product.

    Attributes:
        index: The index of the expression and of its basis.
        columns: All of the basis's columns, or all but the reference level.
        is_centered: Whether earlier terms absorb the centers, so that they may be subtracted.
    """

    index: int
    columns: range
    is_centered: bool


def _iterate_subsets(items: list[int]) -> Iterator[frozenset[int]]:
    for size in range(len(items) + 1):
        yield from map(frozenset, combinations(items, size))


class ColumnLayout:
    """The P columns of a formula with fitted `bases`, one for each of its expressions.

    Attributes:
        products: The operands of each run of columns. The first operand varies fastest.
        names: The name of each column.
        terms: The term of each column.
    """

    def __init__(self, formula: Formula, bases: list[Basis]) -> None:
        self.bases, self.products = bases, list[list[Operand]]([[]])
        self.names, self.terms = [INTERCEPT], [INTERCEPT]
        self._spanned = {frozenset[int]()}
        indices = {expression: index for index, expression in enumerate(formula.expressions)}
        for term in formula.terms:
            self._add_term(term, indices)
        sizes = [math.prod(len(each.columns) for each in operands) for operands in self.products]
        self.slices = build_slices(sizes)

    def _add_term(self, term: Term, indices: Mapping[Expression, int]) -> None:
        texts, text = {indices[each]: each.text for each in term}, format_term(term)
        for operands in self._code_term(list(texts)):
            size = math.prod(len(operand.columns) for operand in operands)
            if len(self.names) + size > MAX_COLUMN_COUNT:
                raise ValueError(
                    f"term {text!r}: the design has {len(self.names) + size:,} columns or more, "
                    f"but the limit is {MAX_COLUMN_COUNT:,}"
                )
            self.products.append(operands)
            self.terms += [text] * size
            self.names += [
                ":".join(texts[o.index] + self.bases[o.index].suffixes[j] for o, j in column)
                for column in _iterate_columns(operands)
            ]

    def _code_term(self, members: list[int]) -> Iterator[list[Operand]]:
        factors = [index for index in members if isinstance(self.bases[index], FactorBasis)]
        numeric, centered = frozenset(members).difference(factors), list[int]()
        for index in sorted(numeric):
            margins = (frozenset(members) - {index} - each for each in _iterate_subsets(centered))
            if self._spanned.issuperset(margins):
                centered.append(index)
        subspaces = [numeric | subset for subset in _iterate_subsets(factors)]
        # Each coding is a subspace and those of its factors that keep their reference level.
        codings = [(each, frozenset[int]()) for each in subspaces if each not in self._spanned]
        self._spanned.update(subspaces)
        for factor in factors:  # A subspace with and without a factor is that factor's full coding.
            for subspace, full in [coding for coding in codings if factor in coding[0]]:
                if (margin := (subspace - {factor}, full)) in codings:
                    codings[codings.index((subspace, full))] = subspace, full | {factor}
                    codings.remove(margin)
        for subspace, full in codings:
            starts = {i: int(i in factors and i not in full) for i in members if i in subspace}
            yield [
                Operand(index, range(start, len(self.bases[index].suffixes)), index in centered)
                for index, start in starts.items()
            ]

    def compute_columns(self, basis_columns: list[Floats], output: Floats) -> None:
        """Multiply the standardized columns of each basis into `output`, of shape (P, n)."""
        output[0] = 1
        for operands, span in zip(self.products[1:], self.slices[1:], strict=True):
            result = None
            for operand in operands:
                basis = self.bases[operand.index]
                columns = basis_columns[operand.index][operand.columns.start :]
                if not operand.is_centered and basis.centers.any():
                    columns = columns + (basis.centers / basis.scales)[:, None]
                if result is not None:
                    columns = (columns[:, None] * result).reshape(-1, output.shape[1])
                result = columns
            output[span] = result

    def compute_offset_ratios(self) -> Floats:
        """For each column, the factor by which centering has magnified the relative rounding."""
        ratios = [np.abs(basis.centers / basis.scales) for basis in self.bases]
        columns = (column for operands in self.products for column in _iterate_columns(operands))
        return np.array(
            [1 + sum(ratios[o.index][j] * o.is_centered for o, j in c) for c in columns]
        )

    def compute_standardization(self) -> Floats:
        """The upper triangular S for which `X @ S` is the result of `compute_columns`."""
        indices: dict[Monomial, int] = {}
        matrices = np.zeros((2, len(self.names), len(self.names)))
        columns = (column for operands in self.products for column in _iterate_columns(operands))
        for index, column in enumerate(columns):
            for is_standardized, matrix in enumerate(matrices):
                sums = [self._expand_column(*pair, bool(is_standardized)) for pair in column]
                for summands in product(*sums):
                    monomial = frozenset(key for key, _ in summands if key)
                    row = indices.setdefault(monomial, len(indices))
                    matrix[row, index] = math.prod(weight for _, weight in summands)
        return np.triu(np.linalg.solve(matrices[0], matrices[1]))

    def _expand_column(
        self, operand: Operand, column: int, is_standardized: bool
    ) -> list[tuple[tuple[int, int] | None, float]]:
        """Write a basis column as a weighted sum of columns in the user's units. None is 1."""
        index, basis = operand.index, self.bases[operand.index]
        if isinstance(basis, FactorBasis) and column == 0:
            return [(None, 1.0), *(((index, j), -1.0) for j in range(1, len(basis.levels)))]
        weight = 1 / basis.scales[column] if is_standardized else 1.0
        if is_standardized and operand.is_centered:
            return [((index, column), weight), (None, -basis.centers[column] * weight)]
        return [((index, column), weight)]


def _iterate_columns(operands: list[Operand]) -> Iterator[list[tuple[Operand, int]]]:
    """For each column of a product, each operand with the index of its basis column."""
    for columns in product(*(operand.columns for operand in reversed(operands))):
        yield list(zip(operands, reversed(columns), strict=True))
