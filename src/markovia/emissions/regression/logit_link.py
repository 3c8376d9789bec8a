"""The binomial, Bernoulli and categorical responses, whose predictors are logits."""

from collections.abc import Sequence

import numpy as np

from ...backends.statistics import StatisticsTuple
from ...core.arrays import Array, Floats
from ...core.coefficients import compute_logit_derivatives
from ...core.domains import PROBABILITY
from ...core.special import logsumexp
from ...data.sequences import Sequences, as_sequences
from ..binomial import Bernoulli, Binomial
from ..categorical import Categorical
from .generalized import GeneralizedResponse, ScalarResponse
from .response import Parameters


class BinomialResponse(ScalarResponse[Binomial | Bernoulli]):
    """The table ends with the log of the binomial coefficient."""

    location_name = "probabilities"
    link_name = "logit"

    def compute_locations(self, predictors: Floats, parameters: Parameters) -> Floats:
        return PROBABILITY.constrain_values(predictors)

    def compute_pooled_predictors(self, values: Floats) -> Floats:
        probability = (values.sum(axis=0) + 0.5) / (self.template.trials * len(values) + 1)
        return PROBABILITY.unconstrain_values(probability)

    def list_table_columns(self, features: Floats, values: Floats) -> list[Floats]:
        log_base = self.template._compute_log_base(np.nan_to_num(values))
        return [features, values, np.zeros_like(values) if log_base is None else log_base]

    def compute_scores(self, parameters: Parameters, predictors: Floats, values: Floats) -> Floats:
        (successes, log_base), trials = values.T[:, :, None], self.template.trials
        # The less probable outcome has the logit -abs(predictor).
        magnitudes, counts = np.abs(predictors), np.where(predictors < 0, 0, trials) - successes
        normalizers = trials * np.log1p(np.exp(-magnitudes))
        return np.asarray(log_base - np.abs(counts) * magnitudes - normalizers)

    def differentiate_scores(
        self, parameters: Parameters, predictors: Floats, values: Floats
    ) -> tuple[Floats, Floats]:
        from scipy.special import expit

        successes, trials = values[:, :1], self.template.trials
        probabilities, complements = expit(predictors), expit(-predictors)
        slopes = successes * complements - (trials - successes) * probabilities
        return slopes, trials * probabilities * complements


class CategoricalResponse(GeneralizedResponse[Categorical]):
    """A multinomial logit for each of V symbols. The table ends with the code of the symbol."""

    location_name = "probabilities"
    dimensions = (3,)
    has_reference = True

    def _compute_log_probabilities(self, predictors: Floats) -> Floats:
        """Shape (R, V), for `predictors` with R * V entries."""
        logits = predictors.reshape(-1, len(self.template.symbols))
        return logits - logsumexp(logits)[:, None]

    def compute_locations(self, predictors: Floats, parameters: Parameters) -> Floats:
        return np.exp(self._compute_log_probabilities(predictors))

    def compute_pooled_predictors(self, values: Floats) -> Floats:
        counts = np.bincount(values[:, 0].astype(np.intp), minlength=len(self.template.symbols))
        return np.asarray(np.log((counts + 0.5) / (counts[0] + 0.5)))

    def list_predictor_names(self, columns: Sequence[str]) -> list[str]:
        symbols = self.template.symbols
        return [f"logit of {symbol!r} against {symbols[0]!r}" for symbol in symbols]

    @classmethod
    def encode_values(cls, template: Categorical, data: Sequences) -> Floats:
        codes = template.validate_observations(data).compute_codes()
        return np.where(codes == len(template.symbols), np.nan, codes)[:, None]

    def compute_means(self, parameters: Parameters, predictors: Floats) -> Floats:
        """The probability of each symbol."""
        return self.compute_locations(predictors, parameters).reshape(predictors.shape)

    def impute_values(self, means: Floats, x: Array) -> Array:
        """Impute the most probable symbol."""
        codes = self.encode_values(self.template, as_sequences(x))[:, 0]
        is_missing = np.isnan(codes)
        codes[is_missing] = means[is_missing].argmax(axis=1)
        symbols = self.template._vocabulary.decode_codes(codes.astype(np.intp))
        if (is_unknown := is_missing & np.isnan(means[:, 0])).any():
            symbols = symbols.astype(np.float64 if symbols.dtype.kind in "iuf" else object)
            symbols[is_unknown] = np.nan
        return symbols[:, None]

    def compute_scores(self, parameters: Parameters, predictors: Floats, values: Floats) -> Floats:
        shape = len(values), -1, len(self.template.symbols)
        scores = self._compute_log_probabilities(predictors).reshape(shape)
        return scores[np.arange(len(values)), :, values[:, 0].astype(np.intp)]

    def compute_statistics(
        self,
        parameters: Parameters,
        predictors: Floats,
        values: Floats,
        features: Floats,
        weights: Floats,
    ) -> StatisticsTuple:
        counts = weights[:, :, None] * (values == np.arange(len(self.template.symbols)))[:, None]
        probabilities = self.compute_means(parameters, predictors.reshape(counts.shape))
        return StatisticsTuple([compute_logit_derivatives(counts, probabilities, features)])
