"""An estimator for each model of `hmmlearn.vhmm`, with its arguments in hmmlearn's order.

Each hyperparameter has the attributes `NAME_prior_` and `NAME_posterior_`.
A fit initializes those that are not assigned.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..core.arrays import Floats
from ..core.domains import COVARIANCE, POSITIVE, REAL, Domain, Simplex
from ..core.priors import ConjugatePrior, DirichletPrior
from ..core.validation import validate_entries, validate_shape
from ..data.sequences import Sequences
from ..emissions.covariance import FULL_TYPES
from ..emissions.normal_wishart import NormalWishartPrior
from ..models.hmm import HMM
from ..training.constraints import ParameterConstraints
from ..training.dataset import InMemoryDataset
from ..training.em import EMRun
from ..training.initialization import Initializer
from ..training.monitor import Progress
from ..training.variational.default_priors import build_default_priors
from ..training.variational.objective import Distributions, VariationalObjective
from ..training.variational.search import search_posteriors
from .base import Estimator, RandomState
from .categorical import CategoricalEstimator
from .gaussian import GaussianEstimator
from .initialization import run_cached_search, select_run

#: Hyperparameters in hmmlearn's shapes, by the NAME of their attributes.
type Hyperparameters = dict[str, Floats]


class VariationalEstimator(Estimator):
    """An estimator of the posterior. Its parameter attributes are the posterior means."""

    _names_by_code: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "s": ("startprob",),
        "t": ("transmat",),
    }

    def _export_distributions(self, distributions: Distributions) -> Hyperparameters:
        """Convert bound priors or posteriors to hmmlearn's hyperparameters."""
        return {
            attribute.removesuffix("_"): np.array(each.concentration)
            for attribute, name in self._parameter_codes.values()
            if isinstance(each := distributions.get(name), DirichletPrior)
        }

    def _import_distributions(
        self, arrays: Hyperparameters, template: HMM
    ) -> dict[str, ConjugatePrior]:
        """The inverse of `_export_distributions`."""
        return {
            name: DirichletPrior(arrays[attribute[:-1]]).bind_parameter(
                name, template.parameters, template.domains
            )
            for attribute, name in self._parameter_codes.values()
            if isinstance(template.domains[name], Simplex)
        }

    def _create_default_priors(self, template: HMM, data: Sequences) -> Hyperparameters:
        return self._export_distributions(build_default_priors(template, data))

    def _get_hyperparameter_domain(self, name: str) -> Domain:
        return POSITIVE

    def _validate_hyperparameter(
        self, values: ArrayLike, name: str, shape: tuple[int, ...]
    ) -> Floats:
        array = self._get_hyperparameter_domain(name).validate_values(values, name, len(shape))
        validate_shape(array.shape, shape, name, f"{self._describe_sizes()} and X")
        return array

    def _list_attributes(self, code: str) -> list[str]:
        names = self._names_by_code[code]
        return [f"{name}_{kind}_" for name in names for kind in ("posterior", "prior")]

    def _read_attributes(
        self, kind: str, codes: list[str], defaults: Hyperparameters
    ) -> Hyperparameters:
        """`defaults`, with the "prior" or "posterior" attributes of these letters instead."""
        arrays = dict(defaults)
        for name in (name for code in codes for name in self._names_by_code[code]):
            attribute = f"{name}_{kind}_"
            arrays[name] = self._validate_hyperparameter(
                getattr(self, attribute), attribute, arrays[name].shape
            )
        return arrays

    def _create_posteriors(
        self, initializer: Initializer, objective: VariationalObjective
    ) -> Hyperparameters:
        """Those of a single start."""
        model = initializer.create_initial_model(0)
        values = self._create_initial_values(initializer.template, initializer.data.sequences, True)
        model = model.replace_unchecked(model.parameters | values)
        return self._export_distributions(objective.build_posteriors(model))

    def _read_priors(
        self, template: HMM, sample: Sequences, assigned: list[str]
    ) -> Hyperparameters:
        """The assigned attributes, or else the arguments, or else the defaults for `sample`."""
        arrays = self._create_default_priors(template, sample)
        for name, values in arrays.items():
            if getattr(self, argument := f"{name}_prior") is not None:
                values = self._read_argument(argument, values.shape)
                arrays[name] = self._validate_hyperparameter(values, argument, values.shape)
        return self._read_attributes("prior", assigned, arrays)

    def _create_run(self, data: InMemoryDataset) -> tuple[EMRun, bool]:
        assigned, sample = self._find_assigned_codes(self._list_attributes), data.sequences
        if is_resumed := len(assigned) == len(self._names_by_code):
            sample = sample.select_ranges(np.array([0]), np.array([1]))  # For the shapes alone.
        template = self._build_template(data, is_resumed)
        arrays = self._read_priors(template, sample, assigned)
        priors, untrained = (
            self._import_distributions(arrays, template),
            self._list_untrained_names(),
        )
        objective = VariationalObjective.from_priors(data, ParameterConstraints(template), priors)
        if not is_resumed:
            rng = self._create_rng()
            if not (assigned or untrained or self._has_single_start):
                searched = (
                    None if self.n_init else run_cached_search(search_posteriors, objective, {})
                )
                return select_run(objective, objective, self.n_init, rng, searched), True
            arrays = self._create_posteriors(Initializer(objective, rng), objective)
        arrays = self._read_attributes("posterior", assigned, arrays)
        model = objective.build_model(self._import_distributions(arrays, template))
        objective = replace(objective, constraints=ParameterConstraints(template, untrained))
        return EMRun.from_model(objective, model), False

    def _store_run(self, run: EMRun) -> None:
        objective, model = run.objective, run.current.model
        assert isinstance(objective, VariationalObjective)
        self._set_parameter_attributes(model)
        for kind, each in (
            ("prior", objective.priors),
            ("posterior", objective.build_posteriors(model)),
        ):
            for name, values in self._export_distributions(each).items():
                setattr(self, f"{name}_{kind}_", values if values.ndim else float(values))

    def _get_reported_value(self, progress: Progress) -> float:
        return progress.objective


class VariationalCategoricalHMM(CategoricalEstimator, VariationalEstimator):
    """A `CategoricalHMM` that variational Bayes trains, which empties unneeded states.

    Args:
        n_components: The largest number of states, N.
        startprob_prior: The Dirichlet concentrations of `startprob_`. By default, 1 / N.
        transmat_prior: Those of each row of `transmat_`. By default, 1 / N.
        emissionprob_prior: Those of each row of `emissionprob_`. By default, 1 / `n_features`.
        n_features: The number of symbols. By default, 1 more than the largest in the data.
        algorithm: The decoder of `predict`: "viterbi", or "map" for posterior decoding.
        random_state: Seeds the initialization and `sample`.
        n_iter: The maximum number of iterations after the initialization.
        tol: The gain in the lower bound below which it has converged. None runs all iterations.
        verbose: Whether to print each iteration's bound to standard error.
        params: The posteriors to estimate: s (start), t (transitions) and e (emission).
        init_params: The priors and posteriors to initialize even if they are assigned.
        implementation: "log" or "scaling". Both give the same result.
        n_init: The number of starts, instead of the search. 1 is a single start, as in hmmlearn.

    Attributes:
        startprob_posterior_: Shape (N,). Each posterior also has a `_prior_` of the same shape.
        transmat_posterior_: Shape (N, N).
        emissionprob_posterior_: Shape (N, `n_features`).
    """

    _names_by_code = {**VariationalEstimator._names_by_code, "e": ("emissionprob",)}

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        emissionprob_prior: ArrayLike | None = None,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 500,
        tol: float | None = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_init: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _create_posteriors(
        self, initializer: Initializer, objective: VariationalObjective
    ) -> Hyperparameters:
        """As in hmmlearn, a draw from the prior divides each state's steps among the symbols."""
        prior, rng = objective.priors["probabilities"], check_random_state(self.random_state)
        concentration = prior.arguments["concentration"]
        counts = np.array([rng.dirichlet(row) for row in concentration])
        counts *= objective.data.step_count / self.n_components
        return super()._create_posteriors(initializer, objective) | {
            "emissionprob": concentration + counts
        }


class _DiagonalWishart(NormalWishartPrior):
    """hmmlearn's form for variances: one Wishart matrix in each state, with a diagonal scale."""

    _pooled_count = 1

    @property
    def _column_indices(self) -> Floats:
        return np.tile(np.arange(float(self.mean[0].size)), len(self.mean))[:, None]


class VariationalGaussianHMM(GaussianEstimator, VariationalEstimator):
    """A `GaussianHMM` that variational Bayes trains, which empties unneeded states.

    Args:
        n_components: The largest number of states, N.
        covariance_type: "full", "diag", "spherical", or "tied" across states.
        startprob_prior: The Dirichlet concentrations of `startprob_`. By default, 1 / N.
        transmat_prior: Those of each row of `transmat_`. By default, 1 / N.
        means_prior: The mean of the normal prior of `means_`. By default, the data's.
        beta_prior: The number of observations that this prior counts as. By default, so few that
            the means may vary as much as the data does.
        dof_prior: The degrees of freedom of the Wishart prior of the precisions. By default, D.
        scale_prior: Its inverse scale, in the shape of `covariance_type`. By default, an estimate
            of the variance within a state.
        algorithm: The decoder of `predict`: "viterbi", or "map" for posterior decoding.
        random_state: Seeds the initialization and `sample`.
        n_iter: The maximum number of iterations after the initialization.
        tol: The gain in the lower bound below which it has converged. None runs all iterations.
        verbose: Whether to print each iteration's bound to standard error.
        params: The posteriors to estimate: s (start), t (transitions), m (means), c (covars).
        init_params: The priors and posteriors to initialize even if they are assigned.
        implementation: "log" or "scaling". Both give the same result.
        n_init: The number of starts, instead of the search. 1 is a single start, as in hmmlearn.

    Attributes:
        startprob_posterior_: Shape (N,). Each posterior also has a `_prior_` of the same shape.
        transmat_posterior_: Shape (N, N).
        means_posterior_: Shape (N, D).
        beta_posterior_: Shape (N,).
        dof_posterior_: Shape (N,), or a number for "tied".
        scale_posterior_: In the shape of `covariance_type`, as an assigned `covars_` is.
    """

    _names_by_code = {
        **VariationalEstimator._names_by_code,
        "m": ("means", "beta"),
        "c": ("dof", "scale"),
    }

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        means_prior: ArrayLike | None = None,
        beta_prior: ArrayLike | None = None,
        dof_prior: ArrayLike | None = None,
        scale_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = 500,
        tol: float | None = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def _create_default_priors(self, template: HMM, data: Sequences) -> Hyperparameters:
        arrays = super()._create_default_priors(template, data)
        return arrays | {"dof": np.full(arrays["dof"].shape, float(template.emission.n_columns))}

    def _get_hyperparameter_domain(self, name: str) -> Domain:
        is_matrix = name.startswith("scale") and self._covariance in FULL_TYPES
        return REAL if name.startswith("means") else COVARIANCE if is_matrix else POSITIVE

    def _export_distributions(self, distributions: Distributions) -> Hyperparameters:
        each, count = distributions["means"], self.n_components
        assert isinstance(each, NormalWishartPrior)
        means = np.array(each.mean).reshape(count, -1)
        scale = np.array(self._convert_to_attribute("_covars_", each.scale, means.shape[1]))
        beta, dof = (
            values.reshape(count, -1).min(axis=1) for values in (each.weight, each.degrees)
        )
        dof = np.array(dof[0]) if self._covariance == "tied" else dof
        arrays = {"means": means, "beta": beta, "dof": dof, "scale": scale}
        return super()._export_distributions(distributions) | arrays

    def _import_distributions(
        self, arrays: Hyperparameters, template: HMM
    ) -> dict[str, ConjugatePrior]:
        values, name = template.parameters, self._parameter_codes["c"][1]
        limit = template.emission.n_columns - 1
        requirement = f"it must be above {limit}, the number of columns minus 1"
        validate_entries(
            arrays["dof"] > limit, arrays["dof"], "dof_prior or dof_posterior_", requirement
        )
        scale = self._expand_covars(arrays["scale"], template.emission.n_columns)
        kind = NormalWishartPrior if self._covariance in FULL_TYPES else _DiagonalWishart
        mean = arrays["means"].reshape(values["means"].shape)
        prior = kind(mean, arrays["beta"], scale.reshape(values[name].shape), arrays["dof"])
        bound = prior.bind_parameter("means", values, template.domains)
        return super()._import_distributions(arrays, template) | {"means": bound}
