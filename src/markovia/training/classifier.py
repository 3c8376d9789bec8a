"""Classification of whole sequences, with one HMM for each class."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..backends.symbols import SymbolObservations, find_unique_values
from ..core.arrays import Array, Floats, group_indices, log
from ..core.serialization import Serializable
from ..core.special import logsumexp
from ..core.validation import validate_names, validate_shape
from ..data.conversion import as_steps
from ..data.frames import ColumnSchema
from ..data.sequences import Observations, Sequences, as_sequences
from ..data.vocabulary import Vocabulary
from ..emissions.base import Emission
from ..emissions.recipe import Recipe, as_recipe
from ..models.hmm import HMM
from ..transitions.validation import validate_start
from .candidates import align_lags
from .dataset import select_sequences, validate_sequence_weights
from .fit import FitOptions, fit
from .template import States


@dataclass(frozen=True)
class _PooledRecipe(Recipe):
    """A recipe that takes its symbols and variance floors from the data of all classes."""

    pooled_data: Sequences = field(kw_only=True)

    def create_emission(self, data: Sequences, n_states: int) -> Emission:
        return super().create_emission(self.pooled_data, n_states)


class Classifier(Serializable):
    """A Bayes classifier of sequences, with one HMM for each of C classes.

    Args:
        models: The model of each class.
        classes: The C class names. The default is 0 to C - 1.
        priors: Shape (C,): the prior class probabilities. The default is uniform.

    Attributes:
        models: The model of each class.
        classes: The class names.
        priors: Shape (C,): the prior class probabilities.
    """

    models: tuple[HMM, ...]
    classes: tuple[Hashable, ...]
    priors: Floats

    def __init__(
        self,
        models: Sequence[HMM],
        *,
        classes: Iterable[Hashable] | None = None,
        priors: ArrayLike | None = None,
    ) -> None:
        is_valid = isinstance(models, Sequence) and all(isinstance(each, HMM) for each in models)
        if not is_valid or not models:
            raise ValueError("models must be a non-empty list of HMMs, one for each class")
        classes = validate_names(classes, len(models), "classes")
        priors = validate_start(priors, len(models), "the models", "priors")
        self._set_fields(models=tuple(models), classes=classes, priors=priors)

    @classmethod
    def fit(
        cls,
        data: Observations,
        classes: Observations,
        *,
        emission: type[Emission] | Recipe,
        states: States | None = None,
        **options: Unpack[FitOptions],
    ) -> Self:
        """Fit an HMM to the sequences of each class.

        Args:
            data: S `Sequences`.
            classes: Shape (S,): the class name of each sequence.
            emission: A family such as `Gaussian`, or a recipe.
            states: The number of states of each model, or their names.
            **options: The keyword arguments of `fit`, which apply to each class.

        Returns:
            A classifier with sorted classes, whose priors are their fractions of the total weight.

        Raises:
            ValueError: If an argument is invalid, or a class name is missing.
        """
        recipe = as_recipe(emission)
        sequences = as_sequences(data, ColumnSchema(recipe.columns))
        labels = as_sequences(as_steps(classes))
        validate_shape(labels.values.shape, (len(sequences),), "classes", "the sequences")
        vocabulary = Vocabulary(tuple(find_unique_values(labels)))
        codes = SymbolObservations(labels, vocabulary, "class").compute_codes()
        for index in np.flatnonzero(codes == vocabulary.size)[:1]:
            raise ValueError(f"the class of {sequences.format_sequence(index)} is missing")
        recipe = _PooledRecipe(recipe.family, recipe.options, pooled_data=sequences)
        weights, models = options.get("weights"), []
        if weights is not None:
            weights = validate_sequence_weights(weights, sequences)
        for indices in group_indices(codes, vocabulary.size):
            options["weights"] = None if weights is None else weights[indices]
            part = select_sequences(sequences, indices)
            models.append(fit(part, states=states, emission=recipe, **options).model)
        totals = np.bincount(codes, weights)
        priors = totals / totals.sum()
        return cls(align_lags(models), classes=vocabulary.symbols, priors=priors)

    @property
    def arguments(self) -> dict[str, object]:
        """The constructor arguments that recreate this classifier."""
        return {"models": self.models, "classes": self.classes, "priors": self.priors}

    def log_likelihoods(self, x: Observations) -> Floats:
        """Compute the log-likelihood of each sequence under each class.

        Args:
            x: One sequence, or S `Sequences`.

        Returns:
            Shape (C,), or (S, C) for `Sequences`.
        """
        sequences = as_sequences(self.models[0].read_sequences(x))
        return np.stack([model.log_likelihood(sequences) for model in self.models], axis=-1)

    def probabilities(self, x: Observations) -> Floats:
        """Compute the posterior class probabilities of each sequence.

        Args:
            x: One sequence, or S `Sequences`.

        Returns:
            Shape (C,), or (S, C) for `Sequences`.

        Raises:
            ValueError: If a sequence has probability 0 in every class.
        """
        scores = self.log_likelihoods(x) + log(self.priors)
        totals = logsumexp(np.atleast_2d(scores))
        for index in np.flatnonzero(totals == -np.inf)[:1]:
            raise ValueError(f"sequence {index} is impossible in every class")
        return np.exp(scores - totals.reshape(*scores.shape[:-1], 1))

    def predict(self, x: Observations) -> Array | Hashable:
        """Find the class with the highest posterior probability.

        Args:
            x: One sequence, or S `Sequences`.

        Returns:
            A class name or, for `Sequences`, an array of names with shape (S,).

        Raises:
            ValueError: If a sequence has probability 0 in every class.
        """
        best = self.probabilities(x).argmax(axis=-1)
        return Vocabulary(self.classes).decode_codes(best) if best.ndim else self.classes[best]
