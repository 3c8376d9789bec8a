"""The responses that least squares fits: Gaussian and Student's t, with the identity link."""

from typing import Any

import numpy as np

from ...backends.densities import Density
from ...backends.statistics import MIN_DIVISOR, Moments, StatisticsTuple
from ...core.arrays import Array, Floats, Integers
from ...core.estimation import ConstrainedEstimator
from ..gaussian import Gaussian
from ..location_scale_family import LocationScaleFamily
from ..student_t import StudentT
from .callback import CallbackResponse
from .least_squares import LeastSquares, describe_linear_model, solve_quadratic_step
from .response import Parameters, Response


class LinearResponse[F: LocationScaleFamily](Response[F]):
    """The predictors plus noise. Subclasses supply the moments of the table."""

    link_name = "mean"
    is_unitless = False

    def compute_locations(self, predictors: Floats, parameters: Parameters) -> Floats:
        return predictors

    def compute_pooled_predictors(self, values: Floats) -> Floats:
        return np.asarray(values.mean(axis=0))

    def sample_values(
        self, parameters: Parameters, predictors: Floats, states: Integers, rng: np.random.Generator
    ) -> Array:
        zeros = np.zeros((len(parameters["coefficients"]), predictors.shape[1]))
        noise = self.create_family(parameters, zeros, slice(None)).sample(states, rng)
        return noise + predictors.reshape(noise.shape)

    def compute_means(self, parameters: Parameters, predictors: Floats) -> Floats:
        return predictors

    def _create_problem(self, parameters: Parameters, statistics: Any) -> LeastSquares:
        return LeastSquares(statistics, self.create_baseline(parameters)._components)

    def estimate_parameters(
        self, parameters: Parameters, statistics: Any, keep: ConstrainedEstimator
    ) -> dict[str, Floats]:
        problem, name = self._create_problem(parameters, statistics), self.template._covariance_name
        coefficients = self._estimate_coefficients(parameters["coefficients"], problem, keep)
        scatter = problem.compute_residual_scatter(self.domain.whiten_values(coefficients))
        scatter, counts = (self.pool_statistics(name, x, keep) for x in (scatter, problem.counts))
        noise = problem.noise.estimate_covariances(scatter, counts, problem.moments, keep)
        return {"coefficients": coefficients, name: noise.reshape(parameters[name].shape)}

    def _estimate_coefficients(
        self, current: Floats, problem: LeastSquares, keep: ConstrainedEstimator
    ) -> Floats:
        """The exact maximum, given the current covariances."""
        domain, fixed = self.domain, keep.get_fixed_mask("coefficients")
        has_prior = keep.get_pseudocounts("coefficients") is not None
        if fixed is None and not has_prior and not domain.has_shared_columns:
            optimum = domain.unwhiten_values(problem.solve_coefficients(), current.shape)
            return keep("coefficients", optimum)
        derivatives = problem.compute_derivatives(domain.whiten_values(current))
        subspace = domain.get_subspace(current.shape, fixed)
        step = solve_quadratic_step(self.add_prior(current, derivatives, keep), subspace)
        return self.apply_step(current, step, keep)

    def compute_gradients(self, parameters: Parameters, statistics: Any) -> dict[str, Floats]:
        problem, name = self._create_problem(parameters, statistics), self.template._covariance_name
        whitened = self.domain.whiten_values(parameters["coefficients"])
        return {
            "coefficients": problem.compute_coefficient_gradients(whitened),
            name: problem.compute_covariance_gradients(whitened).reshape(parameters[name].shape),
        }


class GaussianResponse(LinearResponse[Gaussian]):
    """One or several columns, on the native kernels. The statistics are the table's `Moments`."""

    dimensions = (2, 3)

    @property
    def has_iterative_update(self) -> bool:
        """Shared coefficients depend on the variances."""
        return self.domain.has_shared_columns

    def list_table_columns(self, features: Floats, values: Floats) -> list[Floats]:
        return [features[:, 1:], values]

    def describe_density(self, parameters: Parameters) -> Density:
        whitened = self.domain.whiten_values(parameters["coefficients"])
        return describe_linear_model(whitened, self.create_baseline(parameters)._components)


class StudentTResponse(LinearResponse[StudentT], CallbackResponse[StudentT]):
    """Least squares, weighted by the expected latent precision factor u of each step.

    The statistics are the weighted `Moments`, the sums of E[u - log u], and the step counts.
    """

    def _compute_distances(
        self, parameters: Parameters, predictors: Floats, values: Floats
    ) -> tuple[Floats, Floats]:
        """The squared standardized residuals, and the squared scales."""
        variances = parameters[self.template._covariance_name].reshape(-1)
        return np.square(values - predictors) / variances, variances

    def compute_scores(self, parameters: Parameters, predictors: Floats, values: Floats) -> Floats:
        from scipy.special import betaln

        distances, variances = self._compute_distances(parameters, predictors, values)
        degrees = parameters["degrees"]
        constants = betaln(degrees / 2, 0.5) + np.log(degrees * variances) / 2
        return np.asarray(-(degrees + 1) / 2 * np.log1p(distances / degrees) - constants)

    def compute_statistics(
        self,
        parameters: Parameters,
        predictors: Floats,
        values: Floats,
        features: Floats,
        weights: Floats,
    ) -> StatisticsTuple:
        from scipy.special import digamma

        distances, _ = self._compute_distances(parameters, predictors, values)
        shapes = (parameters["degrees"] + 1) / 2
        factors = 2 * shapes / (parameters["degrees"] + distances)
        latent = factors - np.log(factors + 1e-300) - (digamma(shapes) - np.log(shapes))
        table, factors = np.hstack([features[:, 1:], values]), (factors * weights).T
        count = factors.sum(axis=1, keepdims=True)
        center = factors @ table / np.maximum(count, MIN_DIVISOR)
        deviations = table.T - center[:, :, None]
        moments = Moments(count, center, (deviations * factors[:, None]) @ deviations.mT)
        return StatisticsTuple((moments, (weights * latent).sum(axis=0), weights.sum(axis=0)))

    def _create_problem(self, parameters: Parameters, statistics: Any) -> LeastSquares:
        moments, _, step_counts = statistics
        noise = self.create_baseline(parameters)._components
        return LeastSquares(moments, noise, step_counts[:, None])

    def estimate_parameters(
        self, parameters: Parameters, statistics: Any, keep: ConstrainedEstimator
    ) -> dict[str, Floats]:
        latent_sums, counts = (self.pool_statistics("degrees", x, keep) for x in statistics[1:])
        degrees = self.create_baseline(parameters).estimate_degrees(latent_sums, counts, keep)
        return super().estimate_parameters(parameters, statistics, keep) | {"degrees": degrees}

    def compute_gradients(self, parameters: Parameters, statistics: Any) -> dict[str, Floats]:
        degrees = self.create_baseline(parameters).compute_degree_gradients(*statistics[1:])
        return super().compute_gradients(parameters, statistics) | {"degrees": degrees}
