"""The attributes and data of the estimators for symbols."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..backends.observations import COUNTS, NumericObservations
from ..core.validation import validate_integer
from ..data.frames import is_frame
from ..data.sequences import Sequences
from ..emissions.categorical import Categorical
from .base import Estimator


class CategoricalEstimator(Estimator):
    """An estimator with `emissionprob_`, for symbols from 0 to `n_features` - 1."""

    _emission_codes = {"e": ("emissionprob_", "probabilities")}

    def _build_sequences(self, X: Any, lengths: ArrayLike | None) -> Sequences:
        """As in hmmlearn, each row of an array holds consecutive symbols."""
        data = super()._build_sequences(X, lengths)
        if is_frame(X) or data.values.ndim == 1:
            return data
        return Sequences(data.values.ravel(), data.lengths * data.values.shape[1])

    def _read_parameter(self, attribute: str, column_count: int | None = None) -> Any:
        values = super()._read_parameter(attribute)
        if attribute == "emissionprob_" and self.n_features not in (None, count := values.shape[1]):
            raise ValueError(
                f"n_features is {self.n_features}, but emissionprob_ has {count} columns"
            )
        return values

    def _build_emission(self) -> Categorical:
        return Categorical(self._read_parameter("emissionprob_"))

    def _create_emission(self, data: Sequences) -> Categorical:
        symbols = NumericObservations(data, 1, COUNTS).table
        max_symbol = int(np.max(symbols, initial=0, where=symbols == symbols))
        count = validate_integer(self.n_features or max_symbol + 1, "n_features", 1, 10_000_000)
        if max_symbol >= count:
            raise ValueError(f"the largest symbol is {max_symbol}, but n_features is {count}")
        return Categorical.initial(data, self.n_components, range(count))
