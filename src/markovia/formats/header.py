"""Finding a table's header: on several rows, below a title, one cell short, or absent."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .grid import HEAD_LENGTH, TOTAL_PATTERN, Grid, is_numeric, is_prose, is_word
from .names import normalize_name
from .source import InputFile

DUPLICATE_SUFFIX = " (again)"
_MAX_LEVEL_COUNT = 4  # Rows of a header above its names, or below them.
_UNIT_PATTERN = re.compile(r"[(\[].*[)\]]")


class Expectation(NamedTuple):
    """What the options and the model say about a table: its column names, and its symbols."""

    names: Sequence[object] = ()
    symbols: Sequence[object] = ()


class Header(NamedTuple):
    """The records above `rows` are the preamble. With no header, `rows` is empty."""

    names: list[str]
    rows: range
    texts: list[str]  #: The records of `rows`, which recur in concatenated files.
    numeric_columns: list[int]  #: Those of numbers, dates or times.


def find_header(source: InputFile, grid: Grid, expected: Expectation) -> Header:
    return _Head(source, grid, expected).build_header()


def has_names(grid: Grid, names: Sequence[object]) -> bool:
    """Whether the first rows of `grid` have all of `names`."""
    cells = itertools.chain(*grid[:HEAD_LENGTH].list_cells())
    return set(map(normalize_name, names)) <= set(map(normalize_name, cells))


class _Head:
    """The first rows of a grid. Methods take and return row indices."""

    def __init__(self, source: InputFile, grid: Grid, expected: Expectation) -> None:
        self.source, self.grid = source, grid
        head = grid[: HEAD_LENGTH + (source.header or 0)]
        self.rows, self.records = head.list_cells(), head.records.to_dicts()
        self.keys, self.symbols = (set(map(normalize_name, each)) for each in expected)
        self.filled = [i for i, record in enumerate(self.records) if record["filled_width"]]
        self.uncommented = [i for i in self.filled if not self.rows[i][0].startswith("# ")]
        counts = Counter(self.records[i]["width"] for i in self.uncommented)
        self.width = max(counts, key=lambda width: (counts[width], width), default=1)
        sizes = sorted(map(self._count_values, self.uncommented[-20:])) or [1]
        self.typical_size = sizes[len(sizes) * 3 // 4]
        self.titles = list(itertools.takewhile(self._may_be_title, self.filled))
        self.numeric_columns = list(filter(self._is_numeric_column, range(grid.cells.width)))
        if self.typical_size == 1 and not self.numeric_columns:
            # A symbol may have several words too, so here a title must be set apart.
            ends = [i for i in self.titles if i + 1 not in self.filled or i not in self.uncommented]
            self.titles = [i for i in self.titles if i <= max(ends, default=-1)]

    def _count_values(self, index: int) -> int:
        return sum(map(bool, self.rows[index]))

    def _is_repeated_below(self, index: int, column: int) -> bool:
        cell = self.rows[index][column]
        return bool(cell) and (self.grid.cells[index + 1 :, column] == cell).any()

    def _may_be_title(self, index: int) -> bool:
        """Whether a row is too narrow for the table or, else, prose or set apart."""
        size, first = self._count_values(index), self.rows[index][0]
        if index not in self.uncommented or first.startswith("sep="):
            return True
        if self.typical_size > 1 and not self.source.wide:
            is_partial_row = self.records[index]["width"] >= self.width and is_numeric(first)
            return 2 * size <= self.typical_size and not (
                is_partial_row or self._is_numbering(index)
            )
        is_set_apart = index + 1 not in self.filled and index + 1 < len(self.rows)
        is_text = is_prose(first) or (is_set_apart and is_word(first))
        return size == 1 and is_text and not self._is_repeated_below(index, 0)

    def _is_numeric_column(self, column: int) -> bool:
        """Whether numbers prevail from the first one on, and only a header precedes that."""
        cells = [(i, self.rows[i][column]) for i in self.uncommented if i not in self.titles]
        cells = [(i, cell) for i, cell in cells if not re.match(TOTAL_PATTERN, self.rows[i][0])]
        numeric_rows = [i for i, cell in cells if is_numeric(cell)]
        if not numeric_rows:
            return False
        word_rows = [i for i, cell in cells if is_word(cell) and not _UNIT_PATTERN.fullmatch(cell)]
        above_count = sum(i < numeric_rows[0] for i in word_rows)
        max_above_count = 1 if self.typical_size == 1 else max(len(numeric_rows), 3)
        return above_count <= max_above_count and len(word_rows) - above_count <= len(numeric_rows)

    def _count_words(self, index: int) -> tuple[int, int]:
        """The words, and the numbers, that a row has in the numeric columns."""
        cells = [self.rows[index][column] for column in self.numeric_columns]
        return sum(map(is_word, cells)), sum(map(is_numeric, cells))

    def _get_names(self, index: int) -> list[str]:
        """A row's cells, without the # that makes a header a comment."""
        first, *others = self.rows[index]
        is_exact = normalize_name(first) in self.keys
        return [first if is_exact else first.lstrip("# ") or first, *others]

    def _count_names(self, index: int) -> int:
        return len(self.keys & set(map(normalize_name, self._get_names(index))))

    def _is_index_name(self, index: int) -> bool:
        """pandas names its index on a row of its own, below several levels of column names."""
        has_one_name = self.records[index]["filled_width"] == 1 < self.records[index]["width"]
        return has_one_name and index - 1 in self.filled and self._count_values(index - 1) > 1

    def _is_header_like(self, index: int) -> bool:
        cells = self._get_names(index)
        if self.symbols & set(map(normalize_name, cells)) and not self._count_names(index):
            return False
        if index == self.filled[len(self.titles)] and self._is_numbering(index):
            return True
        if not any(map(is_word, cells)):
            return False
        if self.numeric_columns and (cells[0] or self.numeric_columns != [0]):
            word_count, number_count = self._count_words(index)
            return word_count > number_count
        return not any(self._is_repeated_below(index, column) for column in range(len(cells)))

    def _is_numbering(self, index: int) -> bool:
        """Whether a row numbers its columns, as pandas does, or as a wide table does with years."""
        first, *others = self.rows[index]
        if not self.source.wide:
            return not first and others == list(map(str, range(len(others))))
        if any(others[-3:]) and sum(map(is_word, others[:5])) and not is_numeric(first):
            others = [cell for cell in others if cell.isdecimal() and len(cell) == 4]  # Years.
        numbers = [int(cell) for cell in others if cell.isdecimal() and len(cell) < 9]
        steps = {second - first for first, second in itertools.pairwise(numbers)}
        if not (len(numbers) == len(others) > 1 and len(steps) == 1 and min(steps) > 0):
            return False
        is_distinct = not is_numeric(first) or numbers[0] > 1000 or len(self.numeric_columns) < 2
        return is_distinct and not self._is_repeated_below(
            index, self.rows[index].index(others[-1])
        )

    def _find_name_row(self, start: int) -> int | None:
        """The row of column names, if any. `start` is the first row that is not a title."""
        if (line := self.source.header) is not None:
            lines = [record["line"] for record in self.records]
            if line and line not in lines:
                raise ValueError(
                    f"--header is {line}, but no row of {self.source.name} starts there"
                )
            return lines.index(line) if line else None
        candidates = [
            i for i in self.filled if self.keys and self._count_names(i) == len(self.keys)
        ]
        if candidates := [i for i in candidates[:3] if not self._is_index_name(i)]:
            return min(candidates, key=lambda i: i in self.titles and i + 1 in candidates)

        rows = [i for i in self.uncommented if i >= start][: None if self.numeric_columns else 1]
        candidates = list(itertools.takewhile(self._is_header_like, rows))
        for index in self.titles[-1:] if not candidates else ():
            # Above one column, a name may look like a title. NumPy writes a header as a comment.
            is_as_wide = self.records[index]["filled_width"] == self.width
            candidates = [index] if is_as_wide and self._count_words(index)[0] else []

        def rank_row(index: int) -> tuple[int, ...]:
            distinct_count = len(set(self.rows[index]) - {""})
            is_name_row = not (self._is_index_name(index) or self._has_units(index))
            name_count = len(self.keys & set(map(normalize_name, self._join_levels(index).names)))
            return is_name_row, name_count, distinct_count, index

        return max(candidates, key=rank_row, default=None)

    def _has_units(self, index: int) -> bool:
        return all(map(_UNIT_PATTERN.fullmatch, filter(None, self.rows[index])))

    def _is_subheader(self, index: int) -> bool:
        """Whether a row below the names has units or subnames, and is not data with an error."""
        word_count, number_count = self._count_words(index)
        first = self.rows[index][0]
        has_evidence = len(self.numeric_columns) > 1 or not first or self._has_units(index)
        is_rule = self.width > 1 and not "".join(self.rows[index]).strip("-=: ")
        return is_rule or (word_count > 0 == number_count and has_evidence and first[:1] != "#")

    def _has_row_names(self, index: int, stop: int) -> bool:
        """R omits their column's name. Decimal commas widen rows too, so commas need R's quotes."""
        rows, width = [i for i in self.uncommented if i >= stop], self.records[index]["width"]
        is_wider = all(self.records[i]["width"] == width + 1 for i in rows)
        is_filled = any(self.records[i]["filled_width"] > width for i in rows)
        is_quoted = all(self.records[i]["text"].startswith('"') for i in rows)
        is_unique = len({self.rows[i][0] for i in rows}) == len(rows)
        return is_wider and is_filled and is_unique and (is_quoted or self.grid.separator != ",")

    def _join_names(self, index: int, rows: range) -> list[str]:
        """The names of row `index`. A blank or repeated one is joined with its other levels."""
        names, below = self._get_names(index), self.rows[index + 1 : rows.stop]
        if below and self._is_index_name(rows[-1]):
            names[0] = below.pop()[0]
        if below and self._count_values(index + 1) > self._count_values(index):
            names = _fill_rightward(names)
        above = map(_fill_rightward, self.rows[rows.start : index])
        counts, columns = Counter(names), zip(*above, names, *below, strict=True)
        return [
            name if name and counts[name] == 1 else " ".join(dict.fromkeys(filter(None, parts)))
            for name, parts in zip(names, columns, strict=True)
        ]

    def build_header(self) -> Header:
        start = [*self.filled, len(self.rows)][len(self.titles)]
        if (index := self._find_name_row(start)) is None:
            width = self.grid.cells.width if self.source.wide else self.width
            names = _make_unique([""] * min(width, self.grid.cells.width))
            return Header(names, range(start, start), [], self.numeric_columns)
        return self._join_levels(index)

    def _join_levels(self, index: int) -> Header:
        """The header whose names are in row `index`."""
        start, stop = index, index + 1
        while stop in self.filled and self._is_subheader(stop) and stop < index + _MAX_LEVEL_COUNT:
            stop += 1
        if any(count > 1 for name, count in Counter(self.rows[index]).items() if name):
            while start - 1 in self.uncommented and index - start < _MAX_LEVEL_COUNT:
                start -= 1
        rows = range(start, stop)
        names, width = self._join_names(index, rows), max(self.records[i]["width"] for i in rows)
        if self._has_row_names(index, stop):
            names = ["", *names[:width]]
        elif not self.source.wide:
            names = names[:width]
        texts = [self.records[i]["text"] for i in rows]
        return Header(_make_unique(names), rows, texts, self.numeric_columns)


def _fill_rightward(cells: list[str]) -> list[str]:
    """Repeat the name of a group of columns, which a merged cell has only in the first."""
    filled = list(cells)
    for index in range(1, len(filled)):
        filled[index] = filled[index] or filled[index - 1]
    return filled


def _make_unique(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = cell or f"column_{number}"
        names[f"{name}{DUPLICATE_SUFFIX} {number}" if name in names else name] = None
    return list(names)
