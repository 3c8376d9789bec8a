"""Explicit durations, against enumeration and the untruncated recursion over segments."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import markovia as mk
from markovia.core.arrays import log
from tests import enumeration

JUMPS = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [0.9, 0.1, 0]])
ABSORBING = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [0, 0, 1]])
DURATIONS = {
    "poisson": mk.Poisson([0.5, 2, 6]),
    "negative binomial": mk.NegativeBinomial([1, 4, 9], [0.3, 1, 20]),
    "heavy tail": mk.NegativeBinomial([1e4, 50, 2], [0.05, 0.01, 1]),
    "categorical": mk.Categorical([[0.2, 0, 0.8, 0], [0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 0, 0]]),
}


def create_model(durations, jumps=JUMPS, separation=1.0):
    emission = mk.Gaussian(separation * np.arange(3), [1, 0.8, 1.2])
    return mk.HMM([0.5, 0.3, 0.2], jumps, emission, durations=durations)


def tabulate_stays(model, length):
    """The log probabilities that a stay lasts exactly, and at least, 1 to `length` steps."""
    family, draws = model.durations, np.arange(length)[:, None]
    if isinstance(family, mk.Categorical):
        masses = np.pad(family.probabilities.T, [(0, length), (0, 0)])
        exact, at_least = log(masses[:length]), log(np.cumsum(masses[::-1], axis=0)[::-1][:length])
    else:
        law = (
            stats.poisson(family.rates)
            if isinstance(family, mk.Poisson)
            else stats.nbinom(family.sizes, family.sizes / (family.sizes + family.means))
        )
        exact, survivals = law.logpmf(draws), law.sf(draws - 1)
        sums = np.logaddexp.accumulate(law.logpmf(np.arange(length + 999)[::-1, None]))[::-1]
        at_least = np.where(survivals > 1e-290, log(survivals), sums[:length])
    is_absorbing = model.transitions.diagonal() == 1
    return np.where(is_absorbing, -np.inf, exact), np.where(is_absorbing, 0.0, at_least)


def run_segment_recursion(model, x, reduce=logsumexp):
    """Log alpha of each step, with no limit on the length of a stay."""
    exact, at_least = tabulate_stays(model, len(x))
    scores = stats.norm(model.emission.means, np.sqrt(model.emission.variances)).logpdf(x[:, None])
    sums = np.vstack([np.zeros(model.n_states), scores.cumsum(axis=0)])
    entries, alphas = [log(model.start)], []
    for t in range(len(x)):
        terms = np.array(entries) + sums[t + 1] - sums[: t + 1]
        alphas.append(reduce(terms + at_least[t::-1], axis=0))
        entries.append(
            reduce(reduce(terms + exact[t::-1], axis=0)[:, None] + log(model.transitions), axis=0)
        )
    return np.array(alphas)


@pytest.mark.parametrize("jumps", [JUMPS, ABSORBING], ids=["recurrent", "absorbing"])
@pytest.mark.parametrize("family", DURATIONS)
def test_inference_matches_enumeration(family, jumps):
    model, x = create_model(DURATIONS[family], jumps), np.array([0.1, 1.9, 0.8, 1.1, 2.4, -0.3])
    scores, (exact, at_least) = model.emission.log_density(x), tabulate_stays(model, len(x))

    def compute_log_joint(path):
        runs = [(state, len(list(steps))) for state, steps in itertools.groupby(path)]
        total = log(model.start)[path[0]] + scores[np.arange(len(path)), path].sum()
        for (state, length), (successor, _) in itertools.pairwise(runs):
            total += exact[length - 1, state] + log(jumps)[state, successor]
        return total + at_least[runs[-1][1] - 1, runs[-1][0]]

    data = mk.Sequences(x, [len(x)])
    enumeration.assert_matches_enumeration(model, data, compute_log_joint)
    enumeration.assert_gradients_match_differences(model, data)


@pytest.mark.parametrize("separation", [0.05, 1.5, 40])
@pytest.mark.parametrize("family", ["poisson", "negative binomial", "heavy tail"])
def test_stays_far_in_the_tail_match_untruncated_recursion(family, separation):
    model, rng = create_model(DURATIONS[family], separation=separation), np.random.default_rng(0)
    x = separation * np.repeat([0, 2, 1, 0, 2], [150, 3, 90, 2, 255]) + rng.normal(size=500)
    alphas = run_segment_recursion(model, x)
    expected = logsumexp(alphas[-1])
    assert_allclose(model.log_likelihood(x), expected, rtol=0, atol=1e-7)
    assert_allclose(
        mk.baum_welch(model, x, iterations=0).log_likelihood, expected, rtol=0, atol=1e-7
    )
    assert_allclose(model.filter(x), np.exp(alphas - logsumexp(alphas, axis=1)[:, None]), atol=1e-7)
    assert_allclose(
        model.viterbi(x).log_probability, run_segment_recursion(model, x, np.max)[-1].max()
    )
    assert_allclose(model.stream().update(x), model.filter(x), atol=1e-7)


def test_geometric_durations_equal_markov_chain_on_a_sequence_that_is_split():
    model = create_model(mk.NegativeBinomial([2, 4, 3], np.ones(3)), separation=2)
    chain = mk.HMM(model.start, model.chain.transitions, model.emission)
    x = chain.sample(20_000, seed=0).observations
    assert_allclose(model.log_likelihood(x), chain.log_likelihood(x), rtol=0, atol=1e-7)
    for method in "smooth", "residuals":
        assert_allclose(getattr(model, method)(x), getattr(chain, method)(x), atol=1e-7)
    assert_allclose(model.forecast(x, 300).states, chain.forecast(x, 300).states, atol=1e-9)


@pytest.mark.parametrize("length", [3, 8, 40])
def test_forecast_uses_the_time_spent_in_the_state(length):
    model = mk.HMM(
        [1, 0], [[0, 1], [1, 0]], mk.Gaussian([0, 50], [1, 1]), durations=mk.Poisson([9, 400])
    )
    survivals = stats.poisson(9).sf(length - 2 + np.arange(31))
    assert_allclose(
        model.forecast(np.zeros(length), 30).states[:, 0], survivals[1:] / survivals[0], atol=1e-12
    )


def test_autoregression_with_durations_is_forecast_by_simulation():
    emission = mk.Autoregressive([0, 10], [[0.0], [0.0]], [0.01, 0.01])
    durations = mk.Categorical(np.eye(5)[[4, 1]])
    model = mk.HMM([1, 0], [[0, 1], [1, 0]], emission, durations=durations)
    assert_allclose(model.forecast(np.zeros(3), 6).expected, [0, 0, 10, 10, 0, 0], atol=0.01)


@pytest.mark.parametrize("family", DURATIONS)
def test_stream_matches_batch(family, tmp_path):
    model = create_model(DURATIONS[family], separation=2)
    enumeration.assert_stream_matches_batch(model, model.sample(200, seed=1).observations, tmp_path)


def test_stream_is_unchanged_by_a_late_impossible_step():
    model = mk.HMM(
        [1, 0],
        [[0, 1], [1, 0]],
        mk.Categorical(np.eye(2)),
        durations=mk.Categorical(np.eye(3)[[2, 1]]),
    )
    stream, x = model.stream(lag=2, decode=True), np.tile([0, 0, 0, 1, 1], 40)
    stream.update(x[:5])
    expected = stream.arguments["state"]
    with pytest.raises(mk.ImpossibleSequenceError, match="step 205"):
        stream.update([*x, 1])
    np.testing.assert_equal(stream.arguments["state"], expected)
    assert model.log_likelihood(mk.Sequences.of([x, [*x, 1]])).tolist() == [0, -np.inf]


def test_sampled_stays_follow_their_distributions():
    model = create_model(DURATIONS["negative binomial"])
    states = model.sample([100_000, 1, 100_000], seed=0).states[:100_000]
    runs = np.array([(state, len(list(steps))) for state, steps in itertools.groupby(states)])
    for state, expected in enumerate(np.exp(tabulate_stays(model, 12)[0]).T):
        stays = runs[runs[:, 0] == state, 1]
        assert_allclose(np.bincount(stays)[1:13] / len(stays), expected, atol=0.02)
    assert_allclose(
        np.bincount(states) / len(states), model.chain.stationary_distribution(), atol=0.01
    )


@pytest.mark.parametrize("family", DURATIONS)
def test_em_is_monotone_and_model_survives_a_file(family, tmp_path):
    model = create_model(DURATIONS[family], ABSORBING, 2)
    data = model.sample([12] * 30, seed=0).observations
    result = mk.baum_welch(model, data, iterations=8, tolerance=None, weights=np.arange(1, 31))
    assert np.diff(result.history).min() > -1e-9
    assert result.history[-1] > result.history[0]
    result.model.save(tmp_path / "model.json")
    assert mk.load(tmp_path / "model.json") == result.model
    assert_allclose(model.reordered([2, 0, 1]).log_likelihood(data), model.log_likelihood(data))


@pytest.mark.parametrize("family", [mk.Poisson, mk.NegativeBinomial, mk.Categorical])
def test_fit_recovers_censored_stays(family):
    truth = mk.HMM(
        [0.5, 0.5], [[0, 1], [1, 0]], mk.Gaussian([0, 2.5], [1, 1]), durations=mk.Poisson([3, 8])
    )
    data = truth.sample([25] * 80, seed=0).observations
    result = mk.fit(data, states=2, emission=mk.Gaussian, durations=family, restarts=1)
    assert result.log_likelihood > truth.log_likelihood(data).sum()
    assert_allclose(result.model.expected_stays(), [4, 9], rtol=0.1)
    interval = (
        result.compute_interval(lambda model: model.expected_stays())
        if family is mk.Poisson
        else None
    )
    assert interval is None or ((interval.lower < [4, 9]) & (interval.upper > [4, 9])).all()
    refit = mk.fit(data, initial=result.model)
    assert_allclose(refit.log_likelihood, result.log_likelihood, atol=0.05)
    assert refit.n_parameters == result.n_parameters


def test_absorbing_state_has_no_duration_parameters():
    x = mk.Sequences.of(
        np.repeat([0.0, 5.0], [k, 12 - k]) + np.random.default_rng(k).normal(size=12)
        for k in range(2, 9)
    )
    result = mk.fit(
        x, states=2, emission=mk.Gaussian, durations=mk.Poisson, topology="left-to-right"
    )
    assert result.n_parameters == 5
    assert_allclose(result.model.expected_stays(), [5, np.inf], rtol=0.05)
    assert result.intervals()["duration_rates"].standard_error[1] == 0


def test_response_times_reach_the_published_likelihood(get_dataset_path):
    x = pd.read_csv(get_dataset_path("series/speed.csv"))["rt"].to_numpy()
    result = mk.fit(
        x, states=2, emission=mk.Gaussian, durations=mk.NegativeBinomial, pseudocounts=0
    )
    assert result.log_likelihood > -85.779368
    assert_allclose(
        logsumexp(run_segment_recursion(result.model, x)[-1]), result.log_likelihood, atol=1e-6
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: create_model(DURATIONS["poisson"], np.full((3, 3), 1 / 3)),
            r"transitions\[0, 0\] is 0.33.* must be 0",
        ),
        (lambda: create_model(mk.Poisson([1, 2])), "durations"),
        (lambda: create_model(mk.Gamma([1, 2, 3], [1, 2, 3])), "must be a Poisson"),
        (lambda: create_model(DURATIONS["poisson"]).trellis([0.0, 1]), "explicit durations"),
        (lambda: mk.in_sequence([create_model(DURATIONS["poisson"])] * 2), "explicit durations"),
        (
            lambda: mk.baum_welch(create_model(DURATIONS["poisson"]), [0.0, 1], stationary=True),
            "stationary does not apply",
        ),
        (
            lambda: mk.fit([0.0, 1, 2], states=2, emission=mk.Gaussian, durations=mk.Gamma),
            "durations must be",
        ),
        (
            lambda: create_model(mk.Poisson([4e5, 1, 9e5])).log_joint(
                np.zeros(1_500_000), np.zeros(1_500_000, int)
            ),
            "a stay of 1,500,000 steps needs .* the limit is",
        ),
    ],
)
def test_invalid_durations_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
