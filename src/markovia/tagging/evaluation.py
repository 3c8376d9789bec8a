"""The accuracy and confusions of a tagger."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from ..models.summary import Summary, SummaryMixin, Table, escape_name


@dataclass(frozen=True, repr=False)
class Evaluation(SummaryMixin):
    """The result of `Tagger.evaluate`. An accuracy is from 0 to 1, or NaN if it covers no word.

    Attributes:
        counts: The number of words by (is in the training data, reference tag, predicted tag).
    """

    counts: Counter[tuple[bool, str, str]]

    def _compute_accuracy(self, is_known: bool | None) -> tuple[int, float]:
        """The number of known or unknown words, or with None of all words, and their accuracy."""
        total = correct = 0
        for (word_is_known, expected, predicted), count in self.counts.items():
            if is_known in (None, word_is_known):
                total, correct = total + count, correct + count * (expected == predicted)
        return total, correct / total if total else math.nan

    @property
    def accuracy(self) -> float:
        """The fraction of all words that are tagged correctly."""
        return self._compute_accuracy(is_known=None)[1]

    @property
    def known_accuracy(self) -> float:
        """The accuracy on words that are in the training data."""
        return self._compute_accuracy(is_known=True)[1]

    @property
    def unknown_accuracy(self) -> float:
        """The accuracy on words that are not in the training data."""
        return self._compute_accuracy(is_known=False)[1]

    def confusions(self, limit: int = 10) -> list[tuple[str, str, int]]:
        """List the most frequent errors.

        Args:
            limit: The maximum length of the list.

        Returns:
            (reference tag, predicted tag, count) tuples, by decreasing count.
        """
        errors = Counter[tuple[str, str]]()
        for (_, expected, predicted), count in self.counts.items():
            errors[expected, predicted] += count * (expected != predicted)
        return [(*pair, count) for pair, count in errors.most_common(limit) if count]

    def summary(self) -> Summary:
        """Return tables of the accuracies and of the ten most frequent confusions."""
        accuracies = Table("Accuracy", ["", "words", "correct"], [])
        for name, is_known in ("all", None), ("known", True), ("unknown", False):
            total, accuracy = self._compute_accuracy(is_known)
            accuracies.rows.append([name, f"{total:,}", f"{accuracy:.2%}" if total else ""])
        confusions = Table("Most frequent confusions", ["expected", "predicted", "count"], [])
        for expected, predicted, count in self.confusions():
            confusions.rows.append([escape_name(expected), escape_name(predicted), f"{count:,}"])
        return Summary([], [accuracies, confusions], self._build_columns)

    def _build_columns(self) -> dict[Hashable, object]:
        rows = [(*key, count) for key, count in self.counts.most_common()]
        names = "is_known", "expected", "predicted", "count"
        return {name: [row[index] for row in rows] for index, name in enumerate(names)}
