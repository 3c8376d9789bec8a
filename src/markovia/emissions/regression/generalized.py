"""The responses that Newton's method fits, through a log or logit link.

Their statistics are a `StatisticsTuple` that starts with the `Derivatives` of the coefficients.
"""

from abc import abstractmethod

import numpy as np

from ...backends.statistics import StatisticsTuple
from ...core.arrays import Floats
from ...core.coefficients import Derivatives
from ...core.estimation import ConstrainedEstimator
from ..base import Emission
from .callback import CallbackResponse
from .response import Parameters


class GeneralizedResponse[F: Emission](CallbackResponse[F]):
    """Takes one damped Newton step in each M-step."""

    has_newton_update = can_separate = True

    def estimate_parameters(
        self, parameters: Parameters, statistics: StatisticsTuple, keep: ConstrainedEstimator
    ) -> dict[str, Floats]:
        current = parameters["coefficients"]
        subspace = self.domain.get_subspace(current.shape, keep.get_fixed_mask("coefficients"))
        derivatives = subspace.project_derivatives(self.add_prior(current, statistics[0], keep))
        step = subspace.expand_step(derivatives.solve_newton_step())
        return {"coefficients": self.apply_step(current, step, keep)}

    def compute_gradients(
        self, parameters: Parameters, statistics: StatisticsTuple
    ) -> dict[str, Floats]:
        return {"coefficients": statistics[0].gradient}


class ScalarResponse[F: Emission](GeneralizedResponse[F]):
    """One numeric column, with one predictor in each state."""

    @abstractmethod
    def differentiate_scores(
        self, parameters: Parameters, predictors: Floats, values: Floats
    ) -> tuple[Floats, Floats, *tuple[Floats, ...]]:
        """Arrays that broadcast to (T, N), for the statistics.

        Returns:
            The derivative of the log density for the predictor, and minus the second derivative.
            The weighted sums of any further arrays follow the `Derivatives` in the statistics.
        """

    def compute_statistics(
        self,
        parameters: Parameters,
        predictors: Floats,
        values: Floats,
        features: Floats,
        weights: Floats,
    ) -> StatisticsTuple:
        slopes, curvatures, *others = self.differentiate_scores(parameters, predictors, values)
        information = (features.T * (weights * curvatures).T[:, None]) @ features
        derivatives = Derivatives((weights * slopes).T @ features, information)
        return StatisticsTuple((derivatives, *(np.sum(weights * x, axis=0) for x in others)))
