"""Multinomial logistic regression on hashed features."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.routines.sparse_logits import fill_probabilities, run_adagrad
from ..backends.routines.spelling import BUCKET_COUNT
from ..core.arrays import Floats, Integers
from ..core.validation import validate_entries
from .validation import validate_integers, validate_list


class HashedClassifier:
    """`weights` has a row for each of `buckets` and a column for each class, in hundredths."""

    def __init__(self, buckets: Integers, weights: Integers) -> None:
        self.buckets, self.weights = buckets, weights
        self._rows = np.zeros(BUCKET_COUNT + 1, np.int32)
        self._rows[buckets] = np.arange(1, len(buckets) + 1)
        self._table = np.pad(weights, [(1, 0), (0, 0)]).astype(np.float32) / np.float32(100)

    @classmethod
    def train(cls, features: Integers, targets: Floats, epoch_count: int = 6) -> Self:
        """Fit each row's class distribution in `targets`, with the buckets that recur."""
        counts = np.bincount(features.ravel(), minlength=BUCKET_COUNT)
        buckets, class_count = np.flatnonzero(counts[:BUCKET_COUNT] > 1), targets.shape[1]
        initial = cls(buckets, np.zeros((len(buckets), class_count), np.int32))
        rng = np.random.default_rng(0)
        order = np.concatenate([rng.permutation(len(features)) for _ in range(epoch_count)])
        weights, sums = initial._table, np.full(len(buckets) + 1, 0.5)
        run_adagrad(initial._rows[features], targets, order, weights, sums, np.empty(class_count))
        return cls(buckets, np.rint(100 * weights[1:]).astype(np.int32))

    @classmethod
    def from_lists(cls, lists: Sequence[ArrayLike], name: str, class_count: int) -> Self:
        """Validate the result of `to_lists`, which is the argument `name`."""
        buckets, weights = validate_list(lists, name, 2)
        buckets = validate_integers(buckets, f"{name}[0]", 0, BUCKET_COUNT)
        validate_entries(
            np.diff(buckets, prepend=-1) > 0, buckets, f"{name}[0]", "it must increase"
        )
        weights = validate_integers(weights, f"{name}[1]", -(2**31), 2**31).astype(np.int32)
        if len(weights) != len(buckets) * class_count:
            shape = len(buckets), class_count
            raise ValueError(f"{name}[1] must flatten shape {shape}, got {len(weights)} weights")
        return cls(buckets, weights.reshape(-1, class_count))

    def to_lists(self) -> list[Integers]:
        return [self.buckets, self.weights.ravel()]

    def predict_probabilities(self, features: Integers) -> Floats:
        """Compute P(class | features), for each row of buckets."""
        probabilities = np.empty((len(features), self.weights.shape[1]))
        fill_probabilities(self._rows.take(features), self._table, probabilities)
        return probabilities
