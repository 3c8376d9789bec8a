"""`partial_fit`, which delegates to `OnlineEM`."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.frozen import compare_arguments
from ..data.sequences import Sequences, concatenate_sequences
from ..models.hmm import HMM
from ..training.em import EMRun
from ..training.online.learner import OnlineEM
from .base import validate_column_count
from .em import EMEstimator

#: `partial_fit` keeps this many first steps and refits them, since a few may not show every state.
_WARMUP_STEP_COUNT = 8192


def _append_steps(earlier: Sequences, data: Sequences, is_continued: bool) -> Sequences:
    """Concatenate, with `data` as the rest of the last sequence if `is_continued`."""
    joined = concatenate_sequences([earlier, data])
    if not is_continued:
        return Sequences(joined.values, joined.lengths)
    return Sequences(joined.values, [*joined.lengths[:-2], joined.lengths[-2:].sum()])


class OnlineEstimator(EMEstimator):
    """An estimator that can also be updated online."""

    half_life: float | None
    _learner: OnlineEM | None = None
    _learner_arguments: dict[str, Any]
    _warmup_data: Sequences | None = None

    def _store_run(self, run: EMRun) -> None:
        super()._store_run(run)
        self._learner = self._warmup_data = None

    def partial_fit(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Self:
        """Update the parameters in `params` by online EM, in constant memory.

        It continues from the parameter attributes. Without them, it initializes as `fit` does, and
        again each time that the data doubles, until there are 8,192 steps.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the whole sequences in `X`. By default, `X` continues the
                sequence of the last call.

        Returns:
            This estimator, with its parameter attributes updated.

        Raises:
            ValueError: The data or an argument of the estimator is invalid.
        """
        self._validate_arguments()
        if not self.__sklearn_is_fitted__():
            self._record_column_names(X)
            self._initial_feature_count = getattr(self, "n_features", None)
            return self._fit_warmup(self._build_sequences(X, lengths))
        data, learner, joined = self._build_sequences(X, lengths), self._get_learner(), None
        validate_column_count(learner.model, data)
        if self._warmup_data is not None:
            joined = _append_steps(self._warmup_data, data, is_continued=lengths is None)
            if len(joined.values) >= min(2 * learner.weight, _WARMUP_STEP_COUNT):
                return self._fit_warmup(joined)
        try:
            model = learner.update(data) if lengths is None else learner.update_sequences(data)
        except ValueError:
            if joined is None:
                raise
            return self._fit_warmup(joined)  # It adds a new symbol, or else raises the error.
        self._set_parameter_attributes(model)
        self._trained, self._warmup_data = (model, learner.weight + learner.steps), joined
        return self

    def _fit_warmup(self, data: Sequences) -> Self:
        estimator = copy.copy(self)  # An error leaves this one unchanged.
        estimator.n_features = self._initial_feature_count
        estimator._fit_sequences(data)
        self.__dict__.update(vars(estimator))
        if len(data.values) < _WARMUP_STEP_COUNT:  # A copy, since the caller may reuse its array.
            self._warmup_data = Sequences(data.values.copy(), data.lengths)
        return self

    def _get_learner(self) -> OnlineEM:
        """The learner, which is created anew if an attribute or argument has been changed."""
        model, options = self.to_markovia(), dict[str, Any]()
        if self._trained and self._has_parameters(model, self._trained[0]):
            model, options["weight"] = self._trained
        else:
            self._learner = self._warmup_data = None
        arguments = {name: np.asarray(value) for name, value in self.get_params().items()}
        if not (self._learner and compare_arguments(arguments, self._learner_arguments)):
            options.update(half_life=self.half_life, prior=self._read_priors(model))
            self._learner = OnlineEM(model, fixed=self._list_untrained_names(), **options)
            self._learner_arguments = arguments
        return self._learner

    @staticmethod
    def _has_parameters(model: HMM, other: HMM) -> bool:
        pairs = zip(model.parameters.values(), other.parameters.values(), strict=True)
        return all(np.array_equal(first.ravel(), second.ravel()) for first, second in pairs)
