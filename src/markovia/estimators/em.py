"""The estimators that EM trains: their priors, starts and criteria."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats
from ..core.priors import ConjugatePrior, DirichletPrior, Values
from ..models.hmm import HMM
from ..training.constraints import Fixed, ParameterConstraints
from ..training.criteria import compute_information_criterion
from ..training.dataset import InMemoryDataset
from ..training.em import EMRun
from ..training.initialization import Initializer
from ..training.monitor import TrainingMonitor
from ..training.objective import Objective
from ..training.priors import JointPrior
from ..training.search import MultiStartSearch
from ..training.state_order import are_states_exchangeable, compute_state_order
from .base import Estimator, validate_column_count
from .initialization import run_cached_search, select_run

#: By parameter name, a prior, or None for the default.
type EmissionPriors = dict[str, ConjugatePrior | None]

_SMALLEST_POSITIVE = 1e-300


def _search_modes(
    objective: Objective, restarts: int | None, rng: np.random.Generator, monitor: TrainingMonitor
) -> EMRun:
    return MultiStartSearch(objective, restarts, rng, monitor).find_best_run()


class EMEstimator(Estimator):
    """An estimator of the posterior mode."""

    #: The letter of the parameter that most distinguishes the states.
    _location_code: str
    #: The model that the attributes were last set from, and the number of steps in it.
    _trained: tuple[HMM, float] | None = None

    def _read_dirichlet(self, argument: str, values: Floats) -> DirichletPrior | None:
        """The prior that `argument` gives to a parameter with these `values`, if it is not None."""
        if getattr(self, argument) is None:
            return None
        return DirichletPrior(self._read_counts(argument, values.shape).clip(_SMALLEST_POSITIVE))

    def _read_emission_priors(self, model: HMM) -> EmissionPriors:
        raise NotImplementedError

    def _read_priors(self, model: HMM) -> dict[str, ConjugatePrior]:
        """Convert the `*_prior` arguments. Those that are None leave markovia's default prior."""
        priors = self._read_emission_priors(model)
        priors["start"] = self._read_dirichlet("startprob_prior", model.start)
        priors["transitions"] = self._read_dirichlet("transmat_prior", model.table.weights)
        return {name: prior for name, prior in priors.items() if prior}

    def _build_objective(
        self, data: InMemoryDataset, model: HMM, fixed: Fixed, use_default: bool = True
    ) -> Objective:
        constraints = ParameterConstraints(model, fixed)
        prior = JointPrior(constraints, use_default=use_default, priors=self._read_priors(model))
        return Objective(data, constraints, prior)

    def _open_zeros(self, model: HMM) -> HMM:
        """As in hmmlearn, a zero in the emission is not structural where its prior adds counts."""
        values, untrained = model.parameters, self._list_untrained_names()
        for name, prior in self._read_emission_priors(model).items():
            if prior and model.domains[name].is_closed and name not in untrained:
                has_counts = next(iter(prior.arguments.values())) > 1
                values[name] = np.maximum(values[name], _SMALLEST_POSITIVE * has_counts)
        return model.replace_unchecked(values)

    def _determines_start(self, assigned: Values) -> bool:
        """Whether the `assigned` parameters leave a single start, and no search."""
        return self._parameter_codes[self._location_code][1] in assigned

    def _create_run(self, data: InMemoryDataset) -> tuple[EMRun, bool]:
        codes, untrained = self._parameter_codes, self._list_untrained_names()
        assigned = dict(codes[code] for code in self._find_assigned_codes(lambda k: codes[k][:1]))
        if len(assigned) == len(codes):  # No default prior, so that each iterate equals hmmlearn's.
            model, self._keeps_order = self._open_zeros(self.to_markovia()), True
            validate_column_count(model, data.sequences)
            objective = self._build_objective(data, model, untrained, use_default=False)
            return EMRun.from_model(objective, model), False

        template, values = self._build_template(data), {}
        for attribute, name in assigned.items():
            array = self._read_parameter(attribute, template.emission.n_columns)
            values[name] = array.reshape(template.parameters[name].shape)
        self._keeps_order = not are_states_exchangeable(
            self._build_objective(data, template, values)
        )
        is_single = self._has_single_start or self._location_code not in self.params
        if is_single or self._determines_start(values):
            return self._create_single_run(data, template, values), False
        return self._create_best_run(data, template, values), True

    def _build_start_objective(
        self, data: InMemoryDataset, template: HMM, assigned: Values, is_single: bool
    ) -> Objective:
        """The objective of `Initializer`, in which the values that it must not set are fixed."""
        location, untrained = (
            self._parameter_codes[self._location_code][1],
            self._list_untrained_names(),
        )
        values = {name: template.parameters[name] for name in untrained if name != location}
        if is_single or untrained:
            needs_locations = is_single and location not in assigned
            initial = self._create_initial_values(template, data.sequences, needs_locations)
            values |= {name: x for name, x in initial.items() if is_single or name in untrained}
        return self._build_objective(data, template, {**values, **assigned}).remove_sparsity()

    def _create_single_run(self, data: InMemoryDataset, template: HMM, assigned: Values) -> EMRun:
        start_objective = self._build_start_objective(data, template, assigned, is_single=True)
        model = Initializer(start_objective, self._create_rng()).create_initial_model(0)
        return EMRun.from_model(
            self._build_objective(data, model, self._list_untrained_names()), model
        )

    def _create_best_run(self, data: InMemoryDataset, template: HMM, assigned: Values) -> EMRun:
        """Of a trained parameter's assigned values, the search takes only the zeros."""
        start_objective = self._build_start_objective(data, template, assigned, is_single=False)
        untrained, start_values = (
            self._list_untrained_names(),
            start_objective.constraints.template.parameters,
        )
        trained = {name: values for name, values in assigned.items() if name not in untrained}
        fixed = {name: start_values[name] for name in untrained}
        for name, values in trained.items():
            if template.domains[name].is_closed:
                fixed[name] = np.where(values == 0, 0.0, np.nan)
        structure = ParameterConstraints(template, fixed).structure
        objective = self._build_objective(data, structure, untrained)
        searched = None if self.n_init else run_cached_search(_search_modes, objective, trained)
        return select_run(objective, start_objective, self.n_init, self._create_rng(), searched)

    def _store_run(self, run: EMRun) -> None:
        model = run.current.model
        if not self._keeps_order:
            model = model.reordered(compute_state_order(model.emission), model.states)
        self._set_parameter_attributes(model)
        self._trained = model, run.objective.data.step_count

    def aic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Compute the Akaike information criterion.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the S sequences in `X`. By default, `X` is one sequence.

        Returns:
            -2 log-likelihood + 2 k, for k free parameters. Lower is better.
        """
        return self._compute_criterion("aic", X, lengths)

    def bic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Compute the Bayesian information criterion.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the S sequences in `X`. By default, `X` is one sequence.

        Returns:
            -2 log-likelihood + k log T, for k free parameters. Lower is better.
        """
        return self._compute_criterion("bic", X, lengths)

    def _compute_criterion(self, name: str, X: Any, lengths: ArrayLike | None) -> float:
        model = self.to_markovia()
        parameters = model.parameters
        for key, values in parameters.items():
            if model.domains[key].is_closed:  # As in hmmlearn, a probability of 0 counts as free.
                parameters[key] = np.full_like(values, 0.5)
        count = ParameterConstraints(model.replace_unchecked(parameters)).count_free_parameters()
        return compute_information_criterion(name, self.score(X, lengths), count, len(X))
