"""The conversion of hmmlearn's estimators."""

import numpy as np
from sklearn.base import BaseEstimator

from ..core.validation import validate_choice
from .base import Estimator
from .families import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM
from .variational import VariationalCategoricalHMM, VariationalGaussianHMM

_CLASSES: dict[str, type[Estimator]] = {
    cls.__name__: cls
    for cls in (
        CategoricalHMM,
        MultinomialHMM,
        PoissonHMM,
        GaussianHMM,
        GMMHMM,
        VariationalCategoricalHMM,
        VariationalGaussianHMM,
    )
}


def from_hmmlearn(fitted: BaseEstimator) -> Estimator:
    """Convert a fitted hmmlearn model.

    Args:
        fitted: An instance of one of the classes of `hmmlearn.hmm` or `hmmlearn.vhmm`.

    Returns:
        The estimator of the same name, with the same arguments, parameters and posteriors. Its
        `to_markovia` gives an `HMM`.

    Raises:
        ValueError: `fitted` is of another class, or its parameters are missing or invalid.
    """
    cls = _CLASSES[validate_choice(type(fitted).__name__, "the class of fitted", *_CLASSES)]
    estimator = cls(**fitted.get_params())
    attributes = [attribute for attribute, _ in estimator._parameter_codes.values()]
    attributes += [name for name in vars(fitted) if name.endswith(("_prior_", "_posterior_"))]
    for attribute in attributes:
        if hasattr(fitted, attribute):
            setattr(estimator, attribute, np.array(getattr(fitted, attribute)))
    estimator.to_markovia()  # Validates the parameters.
    return estimator
