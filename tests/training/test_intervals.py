"""Standard errors and confidence intervals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import markovia as mk
from markovia.core.coefficients import Coefficients
from markovia.examples import nile
from markovia.training.dataset import InMemoryDataset
from tests.families import EXAMPLES, Exponential
from tests.training.models import STICKY_TRANSITIONS, UNIFORM_TRANSITIONS, build_model, draw_sample


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1, 1e9)])
def test_standard_errors_match_closed_forms(scale, offset):
    x = np.random.default_rng(0).normal(size=500) * scale + offset
    intervals = mk.fit(x, states=1, emission=mk.Gaussian).intervals()
    assert_allclose(intervals["means"].standard_error, x.std() / 500**0.5, rtol=2e-3)
    assert_allclose(intervals["variances"].standard_error, x.var() * (2 / 500) ** 0.5, rtol=2e-3)


def test_separated_states_have_binomial_errors_and_boundary_flags():
    true_model = mk.HMM(
        [1, 0, 0], [[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.5, 0, 0.5]], mk.Poisson([5, 500, 5000])
    )
    states, x = true_model.sample(900, seed=0)
    transitions = mk.fit(x, states=3, emission=mk.Poisson).intervals()["transitions"]
    assert (transitions.on_boundary == (true_model.transitions == 0)).all()
    expected = np.sqrt(
        transitions.estimate * (1 - transitions.estimate) / np.bincount(states[:-1])[:, None]
    )
    assert_allclose(
        transitions.standard_error, np.where(transitions.on_boundary, np.nan, expected), rtol=5e-3
    )


@pytest.mark.parametrize("offset", [0, 3e4, 1e6, 1e9])
def test_ill_conditioned_errors_match_least_squares(offset):
    random_walk = np.cumsum(np.random.default_rng(0).normal(size=200))
    result = mk.fit(random_walk + offset, states=1, emission=mk.Autoregressive)
    expected = np.sqrt(result.model.emission.variances / (199 * random_walk[:-1].var()))
    assert_allclose(result.intervals()["coefficients"].standard_error[0], expected, rtol=0.01)


def test_intervals_exclude_default_prior():
    default, unsmoothed = (
        mk.fit(nile()[1], states=2, emission=mk.Gaussian, pseudocounts=c) for c in (None, 0)
    )
    actual, expected = default.intervals(), unsmoothed.intervals()
    assert actual["start"].on_boundary.all()
    assert actual["transitions"].on_boundary.tolist() == [[True, True], [False, False]]
    for name, values in default.model.parameters.items():
        assert_allclose(actual[name].estimate, values)
        assert_allclose(actual[name][1:4], expected[name][1:4], rtol=1e-2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "emission", [mk.Gaussian([0, 0], [1, 1]), mk.Poisson([1, 1]), mk.Categorical([[0.5, 0.5]] * 2)]
)
def test_unidentifiable_model_raises_without_warnings(emission):
    model = mk.HMM([0.5, 0.5], UNIFORM_TRANSITIONS, emission)
    result = mk.baum_welch(model, model.sample(200, seed=0).observations)
    with pytest.raises(ValueError, match="not identifiable"):
        result.intervals()


def compute_reference_errors(result):
    """Standard errors from second differences of the objective, if no entry is on a boundary."""
    model, objective, constraints = result.model, result.objective, result.objective.constraints
    center = {k: constraints.domains[k].unconstrain_values(v) for k, v in model.parameters.items()}
    entries = [
        (k, i) for k, m in constraints.compute_free_masks(model).items() for i in np.argwhere(m)
    ]

    def displace_model(offsets):
        coordinates = {name: values.copy() for name, values in center.items()}
        for (name, index), offset in zip(entries, offsets, strict=True):
            coordinates[name][*index] += offset
        return constraints.apply_coordinates(model, coordinates)

    def evaluate(offsets):
        return objective.compute_log_posterior(displace_model(offsets))

    steps = 1e-3 * np.eye(len(entries))
    differences = [
        [evaluate(a - b) + evaluate(b - a) - evaluate(a + b) - evaluate(-a - b) for a in steps]
        for b in steps
    ]
    covariance, errors = np.linalg.inv(differences), {}
    for name in center:
        slopes = np.array(
            [
                displace_model(a).parameters[name] - displace_model(-a).parameters[name]
                for a in steps
            ]
        )
        errors[name] = np.sqrt(np.einsum("i...,ij,j...->...", slopes, covariance, slopes))
    return errors


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tied", {}),
        ("spherical", {"fixed": {"means": np.eye(2, 3, dtype=bool)}}),
        ("binomial", {"pseudocounts": 5}),
        ("gaussian", {"stationary": True, "pseudocounts": 5}),
        ("custom", {"sticky": 20}),
    ],
)
def test_errors_match_second_differences(name, options):
    model = mk.HMM([0.5, 0.5], STICKY_TRANSITIONS, EXAMPLES[name].emission)
    data = model.sample([8] * 60, seed=0).observations
    result = mk.baum_welch(model, data, accelerated=True, tolerance=1e-13, **options)
    for key, expected in compute_reference_errors(result).items():
        assert_allclose(result.intervals()[key].standard_error, expected, rtol=2e-3)


class Line(mk.Emission):
    """Unit-variance residuals of column 1 on column 0, with no analytic gradients."""

    domains, n_columns = {"coefficients": mk.REAL}, 2

    def log_density(self, x):
        return stats.norm.logpdf(x[:, 1:] - np.vander(x[:, 0], 2, True) @ self.coefficients.T)

    def statistics(self, x, weights):
        return weights.sum(axis=0)

    def updated(self, statistics, keep):
        return self

    def sample(self, states, rng):
        raise NotImplementedError


def fit_line(family, offset):
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    slope, intercept = np.polyfit(x, y, 1)
    model = mk.HMM([1], [[1]], family(coefficients=[[intercept - slope * offset, slope]]))
    return mk.baum_welch(model, np.column_stack([x + offset, y])), x


def test_ill_conditioned_custom_family_matches_least_squares():
    result, x = fit_line(Line, 1e6)
    errors = result.intervals()["coefficients"].standard_error
    assert_allclose(errors[0], np.array([1e6, 1]) / (200 * x.var()) ** 0.5, rtol=1e-3)


def test_component_hooks_label_hold_and_add_entries():
    class Separated(Line):
        domains = {"coefficients": Coefficients(np.array([[1, -1.5], [0, 0.5]]), ["one", "ogap"])}
        report_domains = domains | {"exponentials": mk.POSITIVE}

        def find_separated_entries(self, statistics, min_information):
            return {"coefficients": np.array([[True, False]])}

        def report_parameters(self):
            return self.parameters | {"exponentials": np.exp(self.coefficients)}

    result, x = fit_line(Separated, 3)
    intervals, error = result.intervals(), np.sum((x + 3) ** 2) ** -0.5
    assert_allclose(intervals["coefficients"].standard_error, [[np.nan, error]], rtol=1e-6)
    for name in "lower", "upper":
        expected = np.exp(getattr(intervals["coefficients"], name))
        assert_allclose(getattr(intervals["exponentials"], name), expected, rtol=1e-6)
    assert "coefficients[0, ogap]" in str(intervals)
    assert "exponentials[0, 1]" in str(intervals)


def test_sparse_model_with_end_matches_dense_model():
    matrix = np.array([[0.7, 0.3, 0], [0.1, 0.5, 0.3], [0.4, 0, 0.4]])
    true_model = mk.HMM([1, 0, 0], matrix, mk.Poisson([5, 500, 5000]), end=[0, 0.1, 0.2])
    data = mk.Sequences.of(true_model.sample(seed=seed).observations for seed in range(40))
    matrix, end = matrix * [[0.9], [1], [1]], [0.1, 0.1, 0.2]
    models = [
        true_model.changed(transitions=x, end=end) for x in (matrix, sparse.csr_array(matrix))
    ]
    expected, actual = (mk.baum_welch(model, data).intervals() for model in models)
    assert expected["end"].on_boundary.tolist() == [True, False, False]
    assert not expected["transitions"].on_boundary.any()
    for name, interval in expected.items():
        assert_allclose(actual[name], interval, rtol=1e-5, atol=1e-12)


@pytest.fixture
def passes(monkeypatch):
    """A list that gains an entry for each pass over data in memory."""
    calls, map_reduce = [], InMemoryDataset.map_reduce

    def count_pass(self, task, *arguments):
        calls.append(task)
        return map_reduce(self, task, *arguments)

    monkeypatch.setattr(InMemoryDataset, "map_reduce", count_pass)
    return calls


@pytest.mark.parametrize(
    "emission",
    [
        mk.Gaussian(np.arange(2) * 3, np.ones(2)),
        mk.Gaussian(np.arange(6) * 3, np.ones(6)),
        mk.Product([mk.Poisson(np.arange(1, 7) ** 2 * 5), Exponential(rates=np.ones(6))]),
    ],
)
def test_pass_count_is_linear_and_information_is_cached(emission, passes):
    model = build_model(emission, stay=0.6)
    result = mk.baum_welch(model, model.sample(2000, seed=0).observations, accelerated=True)
    passes.clear()
    result.intervals()
    assert 0 < len(passes) <= 8 * result.n_parameters
    passes.clear()
    result.intervals(0.5), result.compute_interval(lambda model: model.transitions)
    assert not passes


def test_hundreds_of_parameters_have_multinomial_errors():
    x = np.random.default_rng(0).permutation(np.arange(450).repeat(20))
    interval = mk.fit(x, states=1, emission=mk.Categorical).intervals()["probabilities"]
    assert_allclose(interval.standard_error, (1 / 450 * 449 / 450 / len(x)) ** 0.5, rtol=2e-3)


def test_parameter_limit():
    result = mk.fit(np.arange(10_002), states=1, emission=mk.Categorical, restarts=1)
    with pytest.raises(ValueError, match="10,001 free parameters; the limit"):
        result.intervals()


def test_gamma_mean_has_closed_form_interval():
    x = np.random.default_rng(0).gamma(3, 2, size=400)
    result = mk.fit(x, states=1, emission=mk.Gamma)
    interval = result.compute_interval(
        lambda model: model.emission.shapes * model.emission.scales, 0.9, mk.POSITIVE
    )
    relative_error = (400 * result.model.emission.shapes) ** -0.5
    assert_allclose(interval.standard_error, x.mean() * relative_error, rtol=1e-4)
    factors = np.exp(special.ndtri([[0.05], [0.95]]) * relative_error)
    assert_allclose([interval.lower, interval.upper], x.mean() * factors, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"pseudocounts": 0}, {"min_stay": 200}])
def test_derived_interval_of_parameter_equals_its_interval(options):
    result = mk.fit(nile()[1], states=2, emission=mk.Gaussian, **options)
    expected = result.intervals()["transitions"]
    actual = result.compute_interval(lambda model: model.transitions, domain=mk.PROBABILITY)
    assert expected.on_boundary.any()
    assert_allclose(actual, expected)


def test_interval_includes_estimate_that_default_prior_shifts():
    result = mk.fit([0] * 30 + [1] * 2, states=1, emission=mk.Bernoulli)
    interval = result.compute_interval(lambda model: model.emission.probabilities.item(), 0.01)
    assert interval.estimate.shape == interval.on_boundary.shape == ()
    assert interval.lower < 2 / 32 < interval.estimate == interval.upper


@pytest.mark.parametrize("length", range(300, 310))
def test_constant_quantity_has_no_width(length):
    x = draw_sample(mk.Poisson([2, 9]), length).observations
    result = mk.fit(x, states=2, emission=mk.Poisson, restarts=1)
    interval = result.compute_interval(lambda m: m.transitions.sum(1), domain=mk.PROBABILITY)
    assert_allclose([interval.lower, interval.upper], 1, rtol=1e-14)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["means"], "function must be callable"),
        ([lambda model: model.start, 95], "level"),
        ([lambda model: model.start, 0.95, mk.SIMPLEX], "domain must be REAL, POSITIVE or"),
        ([lambda model: [1, -1], 0.95, mk.POSITIVE], r"function\(model\)\[1\] is -1"),
        ([lambda model: np.nan], "must be finite"),
        ([lambda model: model], "must be real numbers"),
    ],
)
def test_invalid_derived_quantity_raises_before_any_pass(arguments, message, passes):
    result = mk.fit([1, 2, 4], states=1, emission=mk.Poisson)
    passes.clear()
    with pytest.raises(ValueError, match=message):
        result.compute_interval(*arguments)
    assert not passes
