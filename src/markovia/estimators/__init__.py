"""scikit-learn estimators with hmmlearn's API. docs/hmmlearn.md lists the differences."""

from ..core.extras import require_extra

with require_extra("estimators"):
    from .conversion import from_hmmlearn
    from .families import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM
    from .monitor import ConvergenceMonitor
    from .variational import VariationalCategoricalHMM, VariationalGaussianHMM

__all__ = [
    "GMMHMM",
    "CategoricalHMM",
    "ConvergenceMonitor",
    "GaussianHMM",
    "MultinomialHMM",
    "PoissonHMM",
    "VariationalCategoricalHMM",
    "VariationalGaussianHMM",
    "from_hmmlearn",
]
