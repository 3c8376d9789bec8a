"""An estimator for each model of `hmmlearn.hmm`, with its arguments in hmmlearn's order.

They must not be dataclasses: Dask hashes and copies those by their fields, without the fitted
attributes.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, Integers, as_matrix
from ..core.domains import RATE, SIMPLEX
from ..core.priors import DirichletPrior, GammaPrior, Values
from ..core.validation import validate_entries, validate_integer
from ..data.sequences import Sequences
from ..emissions.covariance import FULL_TYPES
from ..emissions.mixture import GaussianMixture
from ..emissions.multinomial import Multinomial
from ..emissions.normal_wishart import NormalWishartPrior, validate_scale
from ..emissions.poisson import Poisson
from ..models.hmm import HMM
from .base import RandomState
from .categorical import CategoricalEstimator
from .em import EmissionPriors
from .gaussian import GaussianEstimator, LocationScaleEstimator
from .online import OnlineEstimator


class CategoricalHMM(CategoricalEstimator, OnlineEstimator):
    """An HMM for one column of integer symbols, from 0 to `n_features` - 1.

    Args:
        n_components: The number of states, N.
        startprob_prior: The Dirichlet prior of `startprob_`: concentrations, where 1 is no
            prior. By default, markovia's weak prior.
        transmat_prior: The Dirichlet prior of each row of `transmat_`, likewise.
        emissionprob_prior: The Dirichlet prior of each row of `emissionprob_`, likewise.
        n_features: The number of symbols. By default, 1 more than the largest in the data.
        algorithm: The decoder of `predict`: "viterbi", or "map" for posterior decoding.
        random_state: Seeds the initialization and `sample`.
        n_iter: The maximum number of EM iterations after the initialization.
        tol: The gain in the objective below which EM has converged. None runs all iterations.
        verbose: Whether to print each iteration's log-likelihood to standard error.
        params: The parameters to estimate: s (start), t (transitions) and e (emission).
        init_params: The parameters to initialize even if their attributes are assigned.
        implementation: "log" or "scaling". Both give the same result.
        n_init: The number of starts, instead of the search. 1 is a single start, as in hmmlearn.
        half_life: In `partial_fit`, the number of steps after which data has half its weight.

    Attributes:
        emissionprob_: Symbol probabilities, of shape (N, `n_features`).
    """

    _location_code = "e"

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        *,
        emissionprob_prior: ArrayLike | None = None,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 500,
        tol: float | None = 1e-4,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        n_init: int | None = None,
        half_life: float | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _read_emission_priors(self, model: HMM) -> EmissionPriors:
        values = model.parameters["probabilities"]
        return {"probabilities": self._read_dirichlet("emissionprob_prior", values)}


class MultinomialHMM(OnlineEstimator):
    """An HMM for rows of counts in D categories.

    Args:
        n_components: The number of states, N.
        n_trials: The sum of each row of `X`: one number, or one per row. By default, any sum.
        startprob_prior: The Dirichlet prior of `startprob_`: concentrations, where 1 is no
            prior. By default, markovia's weak prior.
        transmat_prior: The Dirichlet prior of each row of `transmat_`, likewise.
        algorithm: The decoder of `predict`: "viterbi", or "map" for posterior decoding.
        random_state: Seeds the initialization and `sample`.
        n_iter: The maximum number of EM iterations after the initialization.
        tol: The gain in the objective below which EM has converged. None runs all iterations.
        verbose: Whether to print each iteration's log-likelihood to standard error.
        params: The parameters to estimate: s (start), t (transitions) and e (emission).
        init_params: The parameters to initialize even if their attributes are assigned.
        implementation: "log" or "scaling". Both give the same result.
        n_init: The number of starts, instead of the search. 1 is a single start, as in hmmlearn.
        half_life: In `partial_fit`, the number of steps after which data has half its weight.

    Attributes:
        emissionprob_: Category probabilities, of shape (N, D).
    """

    _emission_codes = {"e": ("emissionprob_", "probabilities")}
    _location_code = "e"

    def __init__(
        self,
        n_components: int = 1,
        n_trials: int | Integers | None = None,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 500,
        tol: float | None = 1e-4,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_init: int | None = None,
        half_life: float | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _build_sequences(self, X: Any, lengths: ArrayLike | None) -> Sequences:
        data = super()._build_sequences(X, lengths)
        if self.n_trials is not None:
            sums = as_matrix(data.values).sum(axis=1)
            is_valid = ~(np.abs(sums - self.n_trials) > 0)  # True for NaN, a missing value.
            validate_entries(is_valid, sums, "the sum of X", "it must equal n_trials")
        return data

    def _read_parameter(self, attribute: str, column_count: int | None = None) -> Floats:
        if attribute == "emissionprob_":
            return self._read_array(attribute, SIMPLEX, self.n_components, column_count)
        return super()._read_parameter(attribute)

    def _build_emission(self) -> Multinomial:
        probabilities = self._read_parameter("emissionprob_")
        if self.n_trials is None or np.ptp(self.n_trials):
            return Multinomial(probabilities)
        return Multinomial(probabilities, int(np.max(self.n_trials)))

    def _create_emission(self, data: Sequences) -> Multinomial:
        return Multinomial.initial(data, self.n_components)

    def _read_emission_priors(self, model: HMM) -> EmissionPriors:
        """No argument sets it, so it has the default prior only if the transitions do."""
        return {"probabilities": None if self.transmat_prior is None else DirichletPrior(1.0)}


class PoissonHMM(OnlineEstimator):
    """An HMM for D columns of counts.

    Args:
        n_components: The number of states, N.
        startprob_prior: The Dirichlet prior of `startprob_`: concentrations, where 1 is no
            prior. By default, markovia's weak prior.
        transmat_prior: The Dirichlet prior of each row of `transmat_`, likewise.
        lambdas_prior: Events added to each state's total. By default, markovia's weak prior.
        lambdas_weight: Steps added to each state's count.
        algorithm: The decoder of `predict`: "viterbi", or "map" for posterior decoding.
        random_state: Seeds the initialization and `sample`.
        n_iter: The maximum number of EM iterations after the initialization.
        tol: The gain in the objective below which EM has converged. None runs all iterations.
        verbose: Whether to print each iteration's log-likelihood to standard error.
        params: The parameters to estimate: s (start), t (transitions) and l (rates).
        init_params: The parameters to initialize even if their attributes are assigned.
        implementation: "log" or "scaling". Both give the same result.
        n_init: The number of starts, instead of the search. 1 is a single start, as in hmmlearn.
        half_life: In `partial_fit`, the number of steps after which data has half its weight.

    Attributes:
        lambdas_: Poisson rates, of shape (N, D).
    """

    _emission_codes = {"l": ("lambdas_", "rates")}
    _location_code = "l"

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        lambdas_prior: ArrayLike | None = None,
        lambdas_weight: ArrayLike = 0.0,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 500,
        tol: float | None = 1e-4,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        n_init: int | None = None,
        half_life: float | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _read_parameter(self, attribute: str, column_count: int | None = None) -> Floats:
        if attribute == "lambdas_":
            return self._read_array(attribute, RATE, self.n_components, column_count)
        return super()._read_parameter(attribute)

    def _build_emission(self) -> Poisson:
        return Poisson(self._read_parameter("lambdas_"))

    def _create_emission(self, data: Sequences) -> Poisson:
        return Poisson.initial(data, self.n_components)

    def _read_emission_priors(self, model: HMM) -> EmissionPriors:
        if self.lambdas_prior is None and not np.any(self.lambdas_weight):
            return {}
        rates = model.parameters["rates"]
        shape = as_matrix(rates).shape
        events, steps = (
            self._read_counts(name, shape) for name in ("lambdas_prior", "lambdas_weight")
        )
        return {"rates": GammaPrior(events.reshape(rates.shape) + 1, steps.reshape(rates.shape))}

    def _convert_to_attribute(self, attribute: str, values: Floats, column_count: int) -> Floats:
        return as_matrix(values) if attribute == "lambdas_" else values


class GaussianHMM(GaussianEstimator, OnlineEstimator):
    """An HMM with a Gaussian over D real columns in each state.

    Args:
        n_components: The number of states, N.
        covariance_type: "diag", "spherical", "full", or "tied" across states.
        min_covar: Added to each initial variance. It is the floor of a constant column alone.
        startprob_prior: The Dirichlet prior of `startprob_`: concentrations, where 1 is no
            prior. By default, markovia's weak prior.
        transmat_prior: The Dirichlet prior of each row of `transmat_`, likewise.
        means_prior: The mean of the normal prior of `means_`.
        means_weight: The number of observations that this prior counts as.
        covars_prior: Added to each sum of squares. A number is added to every entry of a matrix.
        covars_weight: The degrees of freedom. Any excess over 1, or over D for matrices, is added
            to each state's count.
        algorithm: The decoder of `predict`: "viterbi", or "map" for posterior decoding.
        random_state: Seeds the initialization and `sample`.
        n_iter: The maximum number of EM iterations after the initialization.
        tol: The gain in the objective below which EM has converged. None runs all iterations.
        verbose: Whether to print each iteration's log-likelihood to standard error.
        params: The parameters to estimate: s (start), t (transitions), m (means), c (covars).
        init_params: The parameters to initialize even if their attributes are assigned.
        implementation: "log" or "scaling". Both give the same result.
        n_init: The number of starts, instead of the search. 1 is a single start, as in hmmlearn.
        half_life: In `partial_fit`, the number of steps after which data has half its weight.

    Attributes:
        means_: Shape (N, D).
    """

    _location_code = "m"

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | None = None,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike = 0.0,
        covars_weight: ArrayLike = 1,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 500,
        tol: float | None = 1e-4,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int | None = None,
        half_life: float | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _read_emission_priors(self, model: HMM) -> EmissionPriors:
        column_count, is_full = model.emission.n_columns, self._covariance in FULL_TYPES
        row_shape = self.n_components, 1 if is_full else column_count
        dimension = column_count if is_full else 1
        weight = self._read_counts("means_weight", row_shape)
        degrees = np.maximum(self._read_argument("covars_weight", row_shape), dimension)
        shape = self._get_covars_shape(column_count) if is_full else row_shape
        scale = validate_scale(self._read_argument("covars_prior", shape), is_full, "covars_prior")
        mean = self._read_argument("means_prior", (self.n_components, column_count))
        return _build_normal_wishart(model, mean, weight, scale, degrees)


class GMMHMM(LocationScaleEstimator, OnlineEstimator):
    """An HMM with a mixture of K Gaussians over D real columns in each state.

    Args:
        n_components: The number of states, N.
        n_mix: The number of mixture components, K.
        min_covar: Added to each initial variance. It is the floor of a constant column alone.
        startprob_prior: The Dirichlet prior of `startprob_`: concentrations, where 1 is no
            prior. By default, markovia's weak prior.
        transmat_prior: The Dirichlet prior of each row of `transmat_`, likewise.
        weights_prior: The Dirichlet prior of each row of `weights_`, likewise.
        means_prior: The mean of the normal prior of `means_`.
        means_weight: The number of observations that this prior counts as.
        covars_prior: The scale of an inverse Wishart prior or, for "diag" and "spherical", the
            shape of an inverse gamma prior. None has no effect.
        covars_weight: The former's degrees of freedom, or the latter's scale. None has no effect.
        algorithm: The decoder of `predict`: "viterbi", or "map" for posterior decoding.
        covariance_type: "diag", "spherical", "full", or "tied" across the components of a state.
        random_state: Seeds the initialization and `sample`.
        n_iter: The maximum number of EM iterations after the initialization.
        tol: The gain in the objective below which EM has converged. None runs all iterations.
        verbose: Whether to print each iteration's log-likelihood to standard error.
        params: The parameters to estimate: s (start), t (transitions), m (means), c (covars)
            and w (weights).
        init_params: The parameters to initialize even if their attributes are assigned.
        implementation: "log" or "scaling". Both give the same result.
        n_init: The number of starts, instead of the search. 1 is a single start, as in hmmlearn.
        half_life: In `partial_fit`, the number of steps after which data has half its weight.

    Attributes:
        weights_: Shape (N, K).
        means_: Shape (N, K, D).
        covars_: Shape (N, K, D) for "diag", (N, K) for "spherical", (N, K, D, D) for "full" and
            (N, D, D) for "tied".
    """

    _emission_codes = {"w": ("weights_", "weights")}
    _location_code = "m"
    _covars_attribute = "covars_"

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float | None = None,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        weights_prior: ArrayLike | None = 1.0,
        means_prior: ArrayLike = 0.0,
        means_weight: ArrayLike = 0.0,
        covars_prior: ArrayLike | None = None,
        covars_weight: ArrayLike | None = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: RandomState = None,
        n_iter: int = 500,
        tol: float | None = 1e-4,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
        *,
        n_init: int | None = None,
        half_life: float | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _build_emission(self) -> GaussianMixture:
        return GaussianMixture(self._read_parameter("weights_"), **self._read_emission_arguments())

    def _determines_start(self, assigned: Values) -> bool:
        """Components are seldom identified, so the search would not follow a dense `transmat_`."""
        is_dense = "transitions" in assigned and assigned["transitions"].all()
        return bool(is_dense) or super()._determines_start(assigned)

    def _create_family(self, data: Sequences, min_variance: Floats | None) -> GaussianMixture:
        count = validate_integer(self.n_mix, "n_mix", 1, 1024)
        return GaussianMixture.initial(
            data, self.n_components, self._covariance, min_variance, count
        )

    def _read_emission_priors(self, model: HMM) -> EmissionPriors:
        column_count, leading = model.emission.n_columns, self._leading_shape
        mean = self._read_argument("means_prior", (*leading, column_count))
        weight = self._read_counts("means_weight", leading)[..., None]
        shape = self._get_covars_shape(column_count)
        if self._covariance in FULL_TYPES:  # An inverse Wishart scale, and its degrees of freedom.
            scale = validate_scale(self._read_argument("covars_prior", shape), True, "covars_prior")
            name, extra_counts = "covars_weight", self._read_argument("covars_weight", shape[:-2])
            is_tied = self._covariance == "tied"
            counts = extra_counts + column_count + 1 + (self.n_mix if is_tied else 1)
            counts, dimension = (
                counts.reshape(*leading[: 2 - is_tied], *(1,) * (1 + is_tied)),
                column_count,
            )
        else:  # An inverse gamma shape, and its scale.
            pooled_count = column_count if self._covariance == "spherical" else 1
            scale = 2 * self._read_counts("covars_weight", shape) / pooled_count
            name, dimension = "covars_prior", 1
            counts = 1 + 2 * (self._read_argument(name, shape) + 1) / pooled_count
            counts = self._expand_covars(counts, column_count)
        degrees = dimension + (0 * counts if getattr(self, name) is None else counts)
        validate_entries(
            degrees >= 0, degrees, f"the degrees of freedom from {name}", "they cannot be negative"
        )
        scale = self._expand_covars(scale, column_count)
        priors = _build_normal_wishart(model, mean, weight, scale, degrees)
        return priors | {
            "weights": self._read_dirichlet("weights_prior", model.parameters["weights"])
        }


def _build_normal_wishart(
    model: HMM, mean: Floats, weight: Floats, scale: Floats, degrees: Floats
) -> EmissionPriors:
    """The prior, unless it has no effect. `weight` and `degrees` have an axis for the columns."""
    means, covariances = model.parameters["means"], model.parameters.get("covariances")
    dimension = 1 if covariances is None else covariances.shape[-1]
    if not (weight.any() or scale.any() or (degrees != dimension).any()):
        return {}
    if covariances is None:
        arrays = (
            np.broadcast_to(x, mean.shape).reshape(means.shape) for x in (weight, scale, degrees)
        )
        return {"means": NormalWishartPrior(mean.reshape(means.shape), *arrays)}
    return {
        "means": NormalWishartPrior(
            mean.reshape(means.shape), weight[..., 0], scale, degrees[..., 0]
        )
    }
