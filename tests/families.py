"""An example of every emission family, with a reference density from SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import markovia as mk


class Exponential(mk.Emission):
    """A custom family."""

    domains = {"rates": mk.POSITIVE}

    @classmethod
    def initial(cls, data, n_states):
        return cls(rates=np.ones(n_states))

    def log_density(self, x):
        return np.log(self.rates) - x[:, None] * self.rates

    def statistics(self, x, weights):
        return np.stack([weights.sum(axis=0), x @ weights])

    def updated(self, statistics, keep):
        return self.replace(rates=keep("rates", statistics[0] / statistics[1]))

    def sample(self, states, rng):
        return rng.exponential(1 / self.rates[states])


class Example(NamedTuple):
    emission: mk.Emission
    recipe: type[mk.Emission] | mk.Recipe
    #: Takes the emission, a state and one row, or for an autoregression a window of rows.
    compute_log_density: Callable[..., float]


def sum_observed_columns(score_columns):
    """Convert log densities of independent columns to one that integrates out NaN."""

    def score_row(emission, state, x):
        return np.sum(score_columns(emission, state, np.nan_to_num(x, nan=1)), where=~np.isnan(x))

    return score_row


def score_location_scale(distribution, location, emission, index, x, **options):
    """The log density of the observed columns of `x`, with the covariance at `index`."""
    is_observed = ~np.isnan(x)
    if emission.covariances is None:
        matrix = np.diag(np.atleast_1d(emission.variances[index]))
    else:
        matrix = emission.covariances[index]
    parameters = np.atleast_1d(location)[is_observed], matrix[np.ix_(is_observed, is_observed)]
    return distribution(*parameters, **options).logpdf(x[is_observed])


def score_gaussian(emission, index, x):
    mean = emission.means[index]
    return score_location_scale(stats.multivariate_normal, mean, emission, index, x)


def score_student_t(emission, state, x):
    location, degrees = emission.means[state], emission.degrees[state]
    return score_location_scale(stats.multivariate_t, location, emission, state, x, df=degrees)


def score_mixture(emission, state, x):
    weights = emission.weights[state]
    scores = [score_gaussian(emission, (state, index), x) for index in range(len(weights))]
    return np.log(weights @ np.exp(scores))


def score_autoregressive(emission, state, window):
    if len(window) <= emission.lag_count or np.isnan(window).any():
        return 0.0
    matrices = emission.coefficients[state].reshape(emission.lag_count, emission.n_columns, -1)
    mean = emission.intercepts[state] + np.einsum("kij,kj->i", matrices, window[-2::-1])
    return score_location_scale(stats.multivariate_normal, mean, emission, state, window[-1])


def score_categorical(emission, state, x):
    return np.log(emission.probabilities[state, int(x[0])])


@sum_observed_columns
def score_poisson(emission, state, x):
    return stats.poisson.logpmf(x, emission.rates[state])


@sum_observed_columns
def score_binomial(emission, state, x):
    return stats.binom.logpmf(x, emission.trials, emission.probabilities[state])


def score_multinomial(emission, state, x):
    return stats.multinomial.logpmf(x, emission.trials, emission.probabilities[state])


@sum_observed_columns
def score_negative_binomial(emission, state, x):
    mean, size = emission.means[state], emission.sizes[state]
    return stats.nbinom.logpmf(x, size, size / (size + mean))


@sum_observed_columns
def score_gamma(emission, state, x):
    zero_mass = 0 if emission.zero_probabilities is None else emission.zero_probabilities[state]
    density = stats.gamma.pdf(x, emission.shapes[state], scale=emission.scales[state])
    return np.log(np.where(x == 0, zero_mass, (1 - zero_mass) * density))


@sum_observed_columns
def score_von_mises(emission, state, x):
    return stats.vonmises.logpdf(x, emission.concentrations[state], emission.means[state])


@sum_observed_columns
def score_log_normal(emission, state, x):
    return stats.lognorm.logpdf(x, emission.shapes[state], scale=emission.medians[state])


@sum_observed_columns
def score_weibull(emission, state, x):
    return stats.weibull_min.logpdf(x, emission.shapes[state], scale=emission.scales[state])


@sum_observed_columns
def score_beta(emission, state, x):
    return stats.beta.logpdf(x, emission.alphas[state], emission.betas[state])


@sum_observed_columns
def score_wrapped_cauchy(emission, state, x):
    angles = (x - emission.means[state]) % (2 * np.pi)
    return stats.wrapcauchy.logpdf(angles, emission.concentrations[state])


@sum_observed_columns
def score_zero_inflated_poisson(emission, state, x):
    zero_mass, rates = emission.zero_probabilities[state], emission.emission.rates[state]
    return np.log(zero_mass * (x == 0) + (1 - zero_mass) * stats.poisson.pmf(x, rates))


def score_zero_inflated_weibull(emission, state, x):
    zero_mass = emission.zero_probabilities[state]
    if x[0] == 0:
        return np.log(zero_mass)
    return np.log1p(-zero_mass) + score_weibull(emission.emission, state, x)


def score_product(emission, state, x):
    gamma, von_mises = emission.parts
    return score_gamma(gamma, state, x[:1]) + score_von_mises(von_mises, state, x[1:])


def score_exponential(emission, state, x):
    return stats.expon.logpdf(x[0], scale=1 / emission.rates[state])


MEANS = np.array([[0.0, 1, -1], [3, -2, 1]])
VARIANCES = np.array([[1.0, 0.5, 2], [0.7, 1.5, 1]])
COVARIANCES = np.array(
    [[[2, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 1]], [[1, -0.5, 0.2], [-0.5, 1, 0], [0.2, 0, 3]]]
)
MIXTURE_MEANS = np.stack([MEANS - 2.5, MEANS + 2.5], axis=1)
MIXTURE_WEIGHTS = [[0.3, 0.7], [0.6, 0.4]]

EXAMPLES = {
    "categorical": Example(
        mk.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]), mk.Categorical, score_categorical
    ),
    "gaussian": Example(mk.Gaussian([0, 3], [1, 2]), mk.Gaussian, score_gaussian),
    "diagonal": Example(mk.Gaussian(MEANS, VARIANCES), mk.Gaussian, score_gaussian),
    "spherical": Example(
        mk.Gaussian(MEANS, [[1] * 3, [2] * 3], covariance="spherical"),
        mk.Gaussian.recipe(covariance="spherical"),
        score_gaussian,
    ),
    "full": Example(
        mk.Gaussian(MEANS, covariances=COVARIANCES),
        mk.Gaussian.recipe(covariance="full"),
        score_gaussian,
    ),
    "tied": Example(
        mk.Gaussian(MEANS, covariances=COVARIANCES[[0, 0]], covariance="tied"),
        mk.Gaussian.recipe(covariance="tied"),
        score_gaussian,
    ),
    "mixture": Example(
        mk.GaussianMixture(MIXTURE_WEIGHTS, MIXTURE_MEANS, np.stack([VARIANCES] * 2)),
        mk.GaussianMixture.recipe(),
        score_mixture,
    ),
    "tied mixture": Example(
        mk.GaussianMixture(
            MIXTURE_WEIGHTS,
            MIXTURE_MEANS,
            covariances=np.stack([COVARIANCES] * 2, 1),
            covariance="tied",
        ),
        mk.GaussianMixture.recipe(covariance="tied"),
        score_mixture,
    ),
    "student": Example(mk.StudentT([0, 6], [1, 2], degrees=[3, 5]), mk.StudentT, score_student_t),
    "diagonal student": Example(
        mk.StudentT(MEANS, VARIANCES, degrees=[3, 5]), mk.StudentT, score_student_t
    ),
    "full student": Example(
        mk.StudentT(MEANS, covariances=COVARIANCES, degrees=[3, 5]),
        mk.StudentT.recipe(covariance="full"),
        score_student_t,
    ),
    "poisson": Example(mk.Poisson([[2, 9000], [7, 9200]]), mk.Poisson, score_poisson),
    "bernoulli": Example(
        mk.Bernoulli([[0.1, 0.8, 0.3], [0.9, 0.3, 0.6]]), mk.Bernoulli, score_binomial
    ),
    "binomial": Example(mk.Binomial([0.2, 0.6], 9), mk.Binomial.recipe(trials=9), score_binomial),
    "multinomial": Example(
        mk.Multinomial([[0.1, 0.3, 0.6], [0.5, 0.3, 0.2]], 7), mk.Multinomial, score_multinomial
    ),
    "negative binomial": Example(
        mk.NegativeBinomial([3, 30], [2, 5]), mk.NegativeBinomial, score_negative_binomial
    ),
    "gamma": Example(mk.Gamma([[0.8, 2], [5, 3]], [[1, 1], [2, 0.1]]), mk.Gamma, score_gamma),
    "gamma with zeros": Example(mk.Gamma([1.5, 5], [1, 2], [0.3, 0.05]), mk.Gamma, score_gamma),
    "von mises": Example(mk.VonMises([-2.5, 0.3], [2, 5]), mk.VonMises, score_von_mises),
    "log-normal": Example(
        mk.LogNormal([[1, 3], [6, 2]], [[0.5, 0.2], [0.3, 0.6]]), mk.LogNormal, score_log_normal
    ),
    "weibull": Example(
        mk.Weibull([[0.8, 2], [5, 3]], [[1, 1], [4, 0.3]]), mk.Weibull, score_weibull
    ),
    "beta": Example(mk.Beta([[0.8, 2], [9, 3]], [[3, 0.7], [2, 8]]), mk.Beta, score_beta),
    "wrapped cauchy": Example(
        mk.WrappedCauchy([[-2.5, 1], [0.3, 2]], [[0.6, 0.9], [0.8, 0.5]]),
        mk.WrappedCauchy,
        score_wrapped_cauchy,
    ),
    "zero-inflated poisson": Example(
        mk.ZeroInflated(mk.Poisson([[2, 9], [8, 3]]), [[0.4, 0.1], [0.15, 0.3]]),
        mk.ZeroInflated.recipe(mk.Poisson),
        score_zero_inflated_poisson,
    ),
    "zero-inflated weibull": Example(
        mk.ZeroInflated(mk.Weibull([1.2, 3], [1, 6]), [0.4, 0.1]),
        mk.ZeroInflated.recipe(mk.Weibull),
        score_zero_inflated_weibull,
    ),
    "product": Example(
        mk.Product([mk.Gamma([1.5, 5], [1, 2]), mk.VonMises([-2.5, 0.3], [2, 5])]),
        mk.Product.recipe([mk.Gamma, mk.VonMises]),
        score_product,
    ),
    "autoregressive": Example(
        mk.Autoregressive([0.5, -1], [[0.8, -0.2], [-0.4, 0.3]], [0.5, 2]),
        mk.Autoregressive.recipe(order=2),
        score_autoregressive,
    ),
    "vector autoregressive": Example(
        mk.Autoregressive(MEANS, COVARIANCES[::-1, None] * np.tri(3) / 4, covariances=COVARIANCES),
        mk.Autoregressive.recipe(covariance="full"),
        score_autoregressive,
    ),
    "custom": Example(Exponential(rates=[0.2, 3]), Exponential, score_exponential),
}
