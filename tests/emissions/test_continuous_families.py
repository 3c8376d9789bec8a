"""The M-steps, limits and supports of the log-normal, Weibull, beta and wrapped Cauchy families."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import markovia as mk
from markovia.core.estimation import ConstrainedEstimator

#: By family, the SciPy log density at its two parameters.
LOG_DENSITIES = {
    mk.LogNormal: lambda x, median, shape: stats.lognorm.logpdf(x, shape, scale=median),
    mk.Weibull: lambda x, shape, scale: stats.weibull_min.logpdf(x, shape, scale=scale),
    mk.Beta: stats.beta.logpdf,
    mk.WrappedCauchy: lambda x, mean, r: stats.wrapcauchy.logpdf((x - mean) % (2 * np.pi), r),
}
TYPICAL_PARAMETERS = {
    mk.LogNormal: (3.0, 0.7),
    mk.Weibull: (1.7, 20.0),
    mk.Beta: (0.6, 4.0),
    mk.WrappedCauchy: (3.0, 0.8),
}


@pytest.fixture(params=LOG_DENSITIES, ids=lambda family: family.__name__)
def family(request):
    return request.param


def create_emission(family, *parameters):
    return family(*np.reshape(parameters, (2, 1)))


def draw_values(emission, count, rng):
    return emission.sample(np.zeros(count, int), rng)


def draw_emission(family, rng):
    """One state, with parameters from a wide range."""
    first, second = 10 ** rng.uniform(-1, 1.5, 2)
    if family is mk.WrappedCauchy:
        return create_emission(family, rng.uniform(-3, 3), second / (1 + second))
    return create_emission(family, first, second)


@np.errstate(divide="ignore", invalid="ignore")
def run_m_step(emission, x, weights, fixed_names=()):
    fixed = {name: np.ones(1, bool) for name in fixed_names}
    keep = ConstrainedEstimator(emission.parameters, emission.domains, fixed)
    return emission.updated(emission.statistics(x, weights), keep)


@pytest.mark.parametrize("fixed_index", [None, 0, 1])
def test_m_step_converges_to_numerical_maximum(family, fixed_index):
    rng, truth = np.random.default_rng(0), np.array(TYPICAL_PARAMETERS[family])
    x, weights = draw_values(create_emission(family, *truth), 200, rng), rng.random((200, 1))
    start, is_free = 0.9 * truth, np.arange(2) != fixed_index

    def compute_loss(values):
        return -weights[:, 0] @ LOG_DENSITIES[family](x, *np.where(is_free, values, start))

    options = {"xatol": 1e-8, "fatol": 1e-12}
    result = optimize.minimize(compute_loss, start, method="Nelder-Mead", options=options)
    emission = create_emission(family, *start)
    for _ in range(40):
        emission = run_m_step(emission, x, weights, np.array(list(family.domains))[~is_free])
    actual = np.concatenate(list(emission.parameters.values()))
    assert_allclose(actual, np.where(is_free, result.x, start), rtol=1e-6)


def test_m_step_never_lowers_likelihood(family):
    rng = np.random.default_rng(0)
    for _ in range(100):
        x = np.concatenate([draw_values(draw_emission(family, rng), n, rng) for n in (20, 2)])
        emission, weights = draw_emission(family, rng), rng.random((22, 1)) ** 8
        fixed_names = list(family.domains)[rng.integers(3) :][:1]
        before = np.vdot(weights, emission.log_density(x))
        after = np.vdot(weights, run_m_step(emission, x, weights, fixed_names).log_density(x))
        assert after >= before - 1e-10 * abs(before)


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        (mk.LogNormal, (1e9, 1e-5)),
        (mk.LogNormal, (1e-9, 30)),
        (mk.Weibull, (1e5, 1e9)),
        (mk.Weibull, (0.05, 1e-9)),
        (mk.Beta, (2, 1e18)),
        (mk.Beta, (3e6, 1e6)),
        (mk.Beta, (0.02, 0.5)),
        (mk.WrappedCauchy, (-3.14, 0.9999)),
    ],
)
def test_extreme_parameters_are_recovered(family, parameters):
    truth = create_emission(family, *parameters)
    x = draw_values(truth, 2000, np.random.default_rng(0))
    result = mk.fit(x, states=1, emission=family, restarts=1)
    assert 0 < result.log_likelihood - truth.log_density(x).sum() < 8
    assert not result.notes
    assert np.isfinite(result.model.forecast(x, 1).interval()).all()


def test_narrow_log_normal_keeps_precision():
    x = 1e9 * np.exp(1e-5 * np.array([-2.0, 0.5]))
    expected = LOG_DENSITIES[mk.LogNormal](x, 1e9, 1e-5)
    assert_allclose(mk.LogNormal([1e9], [1e-5]).log_density(x)[:, 0], expected, atol=1e-8)


def test_repeated_value_collapses_state(family):
    first = create_emission(family, *TYPICAL_PARAMETERS[family])
    x = draw_values(first, 100, np.random.default_rng(0))
    x[50:] = np.median(x)
    labelled = mk.fit_labelled(x, np.arange(100) // 50, emission=family)
    result = mk.baum_welch(labelled, x, iterations=2)
    assert result.collapsed_states == (1,)
    assert any("at their bound" in note for note in result.notes)


@pytest.mark.parametrize("family", [mk.LogNormal, mk.Weibull])
@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_fit_is_invariant_to_unit(family, unit):
    model = mk.HMM([1, 0], [[0.9, 0.1], [0.1, 0.9]], mk.Weibull([1, 3], [1, 5]))
    x, recipe = model.sample(300, seed=0).observations, mk.ZeroInflated.recipe(family)
    x[::10] = 0
    expected, actual = (mk.fit(x * k, states=2, emission=recipe, restarts=2) for k in (1, unit))
    assert_allclose(actual.log_likelihood + 270 * np.log(unit), expected.log_likelihood)
    assert_allclose(actual.model.smooth(x * unit), expected.model.smooth(x), atol=1e-5)


@pytest.mark.parametrize(
    "family", [mk.LogNormal, mk.Weibull, mk.Beta, mk.Gamma.recipe(zeros=False)]
)
def test_zero_is_refused_with_its_location(family):
    with pytest.raises(ValueError, match=r"step 2 is 0\.0, but .* ZeroInflated"):
        mk.fit([0.5, 0.2, 0.0, 0.4], states=1, emission=family)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: mk.Beta([1], [1]).log_density([0.5, 1]), "step 1 is 1.0, .* between 0 and 1"),
        (lambda: mk.Weibull([1], [1]).log_density([1, np.inf]), "step 1 is inf"),
        (lambda: mk.LogNormal([1], [1]).log_density([[1, 2]]), "2 column"),
        (lambda: mk.WrappedCauchy([0], [0.5]).log_density([1, 90]), "step 1 .* radians"),
        (lambda: mk.WrappedCauchy([0], [1]), r"concentrations\[0\] is 1.* below 1"),
        (lambda: mk.Weibull([1, 2], [1]), "scales has shape"),
        (lambda: mk.fit([[1, np.nan]] * 3, states=1, emission=mk.Weibull), "no positive value"),
    ],
)
def test_invalid_input_is_refused(operation, message):
    with pytest.raises(ValueError, match=message):
        operation()


def test_wrapped_cauchy_cdf_integrates_density():
    emission, x = mk.WrappedCauchy([2.5], [0.9]), np.array([[-3.0], [0.0], [2.6], [np.pi]])

    def compute_density(angle):
        return np.exp(LOG_DENSITIES[mk.WrappedCauchy](angle, 2.5, 0.9))

    expected = [integrate.quad(compute_density, -np.pi, stop)[0] for stop in x[:, 0]]
    assert_allclose(emission.compute_cdf(mk.Sequences(x, [4]), x).ravel(), expected)


def test_uniform_wrapped_cauchy_can_be_refitted():
    x = draw_values(mk.WrappedCauchy([1], [0.7]), 500, np.random.default_rng(0))
    initial = mk.HMM([1], [[1]], mk.WrappedCauchy([0], [0]))
    emission = mk.fit(x, initial=initial, pseudocounts=3).model.emission
    assert_allclose([emission.means, emission.concentrations], [[1], [0.7]], atol=0.05)
    fixed = mk.fit(x, initial=initial, fixed="concentrations")
    assert_array_equal(fixed.model.emission.concentrations, 0)
    assert fixed.log_likelihood == pytest.approx(-500 * np.log(2 * np.pi))


def test_elk_fit_is_a_maximum_of_scipy_likelihood(get_dataset_path):
    """The model of Morales et al. (2004), with a mass for the one step of length 0."""
    frame = pd.read_csv(get_dataset_path("series/elk.csv"))
    parts = {"step_km": mk.ZeroInflated.recipe(mk.Weibull), "angle": mk.WrappedCauchy}
    tracks = mk.Sequences.from_frame(frame, list(parts), sequence="ID")
    result = mk.fit(tracks, states=2, emission=mk.Product.recipe(parts), pseudocounts=0)
    model, (steps, angles) = result.model, tracks.values.T[:, :, None]
    inflated, turns = model.emission.parts
    zeros = inflated.zero_probabilities.clip(1e-300)

    def compute_loss(values):
        shapes, scales, means, r = values.reshape(4, 2)
        positive = np.log1p(-zeros) + LOG_DENSITIES[mk.Weibull](steps, shapes, scales)
        scores = np.nan_to_num(np.where(steps == 0, np.log(zeros), positive))
        scores += np.nan_to_num(LOG_DENSITIES[mk.WrappedCauchy](angles, means, r))
        scorer = mk.HMM(model.start, model.transitions, mk.LogScores(2))
        return -scorer.log_likelihood(mk.Sequences(scores, tracks.lengths)).sum()

    start = np.concatenate([*inflated.emission.parameters.values(), *turns.parameters.values()])
    assert -compute_loss(start) == pytest.approx(result.log_likelihood)
    assert optimize.minimize(compute_loss, start).fun > -result.log_likelihood - 1e-4
    assert inflated.emission.scales[0] < 0.5 < 2 < inflated.emission.scales[1]
    assert_allclose(np.cos(turns.means), [-1, 1], atol=0.05)
