"""Fits whose start and transitions depend on covariates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit

import markovia as mk
from tests.covariates import TRANSITION_COEFFICIENTS, create_covariates, create_model

OPTIONS = {"states": 2, "emission": mk.Gaussian, "transition_formula": "x"}


def simulate_frame(step_count=600, slopes=(1.5, -1.0), seed=0):
    rng = np.random.default_rng(seed)
    x, states = rng.normal(size=step_count), np.zeros(step_count, int)
    for t in range(1, step_count):
        states[t] = states[t - 1] ^ (rng.random() < expit(-1.5 + slopes[states[t - 1]] * x[t]))
    return pd.DataFrame({"y": 3.0 * states + rng.normal(size=step_count), "x": x})


@pytest.fixture(scope="module")
def frame():
    return simulate_frame()


@pytest.fixture(scope="module")
def panel():
    lengths = [8] * 400
    return create_model(False).sample(lengths, covariates=create_covariates(3200), seed=0)


def assert_local_maximum(result):
    """A general optimizer on the free coordinates must gain nothing."""
    objective, model = result.objective, result.model
    constraints = objective.constraints
    masks = constraints.compute_free_masks(model)
    center = {
        name: constraints.domains[name].unconstrain_values(x)
        for name, x in model.parameters.items()
    }
    bounds = np.cumsum([mask.sum() for mask in masks.values()])

    def compute_loss(offsets):
        coordinates = {name: values.copy() for name, values in center.items()}
        for name, part in zip(masks, np.split(offsets, bounds[:-1]), strict=True):
            coordinates[name][masks[name]] += part
        return -objective.compute_log_posterior(constraints.apply_coordinates(model, coordinates))

    optimum = minimize(compute_loss, np.zeros(bounds[-1]), options={"maxiter": 15})
    assert -optimum.fun - result.history[-1] < 2e-4
    assert (np.diff(result.history) >= 0).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pseudocounts": 0},
        {"stationary": True},
        {"sticky": 20, "pseudocounts": {"transition_slopes": 3}},
        {"fixed": {"transition_slopes": [[[0], [0.5]], [[np.nan], [0]]]}},
        {"fixed": {"transitions": [[0.9, np.nan], [np.nan, np.nan]]}},
        {"tied": [0, 1, 1], "states": 3, "topology": "cyclic"},
    ],
    ids=str,
)
def test_fit_reaches_a_maximum(frame, options):
    result = mk.fit(frame, **OPTIONS | options)
    assert result.model.columns == ("y",)
    assert_local_maximum(result)
    for name, values in options.get("fixed", {}).items():
        is_fixed = ~np.isnan(values)
        assert_allclose(result.model.parameters[name][is_fixed], np.array(values)[is_fixed])


def test_panel_fit_recovers_coefficients_and_keeps_structural_zeros(panel):
    topology = np.isfinite(TRANSITION_COEFFICIENTS[:, :, 0])
    formulas = {"transition_formula": "depth + lag(wind, 1)", "start_formula": "wind"}
    data = mk.labelled(panel.observations, np.where(np.arange(3200) % 3, panel.states, np.nan))
    result = mk.fit(data, states=3, emission=mk.Gaussian, topology=topology, **formulas)
    assert result.n_parameters == 6 + 5 * 3 + 2 * 2
    assert result.model.compute_transitions({"depth": 1e4, "wind": 9})[0, 0, 2] == 0
    interval = result.intervals()["transition_coefficients"]
    is_free = topology & ~np.eye(3, dtype=bool)
    errors = (
        interval.estimate[is_free] - TRANSITION_COEFFICIENTS[is_free]
    ) / interval.standard_error[is_free]
    assert 0.3 < np.sqrt(np.mean(errors**2)) < 1.7
    assert "transition_coefficients[0, 1, depth]" in str(result.intervals())
    assert "transition_coefficients[0, 0, depth]" not in str(result.intervals())


def test_gradients_match_central_differences(panel):
    model, data = create_model(), panel.observations
    rng, gradients = np.random.default_rng(0), create_model().compute_gradients(data)
    for name, values in model.parameters.items():
        step = 1e-6 * rng.normal(size=values.shape) * values
        moved = (
            model.replace_unchecked(model.parameters | {name: values + h}) for h in (step, -step)
        )
        forward, backward = (each.log_likelihood(data).sum() for each in moved)
        assert_allclose(np.vdot(gradients[name], step), (forward - backward) / 2, rtol=1e-6)


def test_unit_of_a_covariate_changes_only_its_coefficients(frame):
    first, second = (
        mk.fit(each, **OPTIONS) for each in (frame, frame.assign(x=frame.x * 1e6 + 1e9))
    )
    assert_allclose(first.log_likelihood, second.log_likelihood, rtol=1e-10)
    slopes = (each.intervals()["transition_coefficients"] for each in (first, second))
    for original, scaled in zip(*(each[:4] for each in slopes), strict=True):
        assert_allclose(original[..., 1], scaled[..., 1] * 1e6, rtol=1e-4)


def test_perfect_separation_gives_finite_coefficients_and_a_note(frame):
    separated = frame.assign(y=8.0 * (frame.x > 0) + np.random.default_rng(1).normal(size=600))
    result = mk.fit(separated, **OPTIONS)
    assert result.converged
    assert 5 < result.model.transition_coefficients["x"][0, 1] < 50
    assert (
        "of 'x' for the transitions from 0 to 1, 1 to 0: there is perfect separation"
        in result.notes[0]
    )
    assert result.intervals()["transition_coefficients"].on_boundary[0, 1].all()
    covariates = {"x": [-2, 0, 0.1, 2]}
    interval = result.compute_interval(
        lambda model: model.compute_transitions(covariates), domain=mk.PROBABILITY
    )
    assert interval.on_boundary.all()
    assert np.isfinite(mk.fit(separated, **OPTIONS, pseudocounts=0).log_likelihood)
    assert not mk.fit(frame, **OPTIONS).notes


def test_separation_of_one_level_leaves_the_other_intervals(frame):
    is_constant = np.abs(frame.y.diff()).fillna(0) < 0.3
    data = frame.assign(site=np.where(is_constant, "still", "open"))
    result = mk.fit(data, **OPTIONS | {"transition_formula": "x + site"})
    assert "coefficients of 'site[still]' for" in result.notes[0]
    interval = result.intervals()["transition_coefficients"]
    assert interval.on_boundary[0, 1, 1:].tolist() == [False, True]
    assert interval.lower[0, 1, 1] < 1.5 < interval.upper[0, 1, 1]
    assert result.intervals()["transitions"].on_boundary[0].all()  # Its mean includes that level.


def test_weakly_determined_slopes_get_the_errors_of_a_logistic_regression():
    api, rng = (
        pytest.importorskip("statsmodels.api", reason="needs the test extra"),
        np.random.default_rng(0),
    )
    x, states = np.linspace(-1, 1, 41), np.zeros((41, 2), int)
    states[[19, *range(21, 41)], 1] = 1  # One pair of steps prevents separation.
    data = mk.Sequences(states.ravel() + rng.normal(size=82), [2] * 41, x.repeat(2))
    topology = np.triu(np.ones((2, 2), bool))
    result = mk.fit(mk.labelled(data, states.ravel()), **OPTIONS, topology=topology)
    expected = api.Logit(states[:, 1], api.add_constant(x)).fit(disp=False).bse
    assert_allclose(
        result.intervals()["transition_coefficients"].standard_error[0, 1], expected, rtol=0.02
    )


@pytest.mark.parametrize("formula", ["x", "lag(x, 1)"])
def test_covariates_are_not_default_observations(frame, formula):
    data = mk.Sequences.from_frame(frame.assign(id=frame.index // 200), sequence="id")
    model = mk.fit(data, **OPTIONS | {"transition_formula": formula}, restarts=1).model
    assert (model.columns, model.sequence) == (("y",), "id")
    assert model.smooth(data).shape == (600, 2)


def test_other_training_functions_accept_covariates(frame, tmp_path):
    plain, result = mk.fit(frame[["y"]], states=2, emission=mk.Gaussian), mk.fit(frame, **OPTIONS)
    refit = mk.fit(frame, initial=plain.model, transition_formula="x")
    assert_allclose(refit.log_likelihood, result.log_likelihood, atol=1e-4)
    assert_allclose(
        mk.fit(frame, initial=refit.model).log_likelihood, result.log_likelihood, atol=1e-4
    )
    assert mk.compare_fits(plain, result).p_value < 1e-10
    assert mk.baum_welch(result.model, frame).log_likelihood >= result.log_likelihood
    hard = mk.viterbi_training(result.model, frame).model
    assert_allclose(
        hard.transition_coefficients["x"], result.model.transition_coefficients["x"], atol=0.6
    )
    assert mk.choose_states(frame, **OPTIONS | {"states": [1, 2, 3]}).chosen == 2
    path = tmp_path / "checkpoint.json"
    assert (
        mk.fit(frame, **OPTIONS, checkpoint=path).model
        == mk.fit(frame, **OPTIONS, checkpoint=path).model
    )


def test_refit_with_another_topology_estimates_its_slopes(frame):
    expected = mk.fit(frame, **OPTIONS)
    model = expected.model.changed(transitions=[[0.9, 0.1], [0, 1]])
    result = mk.fit(frame, initial=model, topology="full")
    assert result.n_parameters == expected.n_parameters
    assert_allclose(result.log_likelihood, expected.log_likelihood, atol=1e-4)


def test_sequence_weights_equal_repetition(frame):
    halves = [
        mk.Sequences(part.y.to_numpy(), [300], part.x.to_numpy())
        for part in (frame[:300], frame[300:])
    ]
    model = mk.fit(mk.Sequences.of(halves), **OPTIONS).model
    weighted = mk.baum_welch(model, mk.Sequences.of(halves), weights=[1, 3], iterations=3)
    repeated = mk.baum_welch(model, mk.Sequences.of([halves[0], *[halves[1]] * 3]), iterations=3)
    assert_allclose(
        weighted.model.transition_effects.slopes, repeated.model.transition_effects.slopes
    )


def test_search_on_a_subsample_recovers_slopes():
    result = mk.fit(simulate_frame(60_000), **OPTIONS)
    assert_allclose(result.model.transition_coefficients["x"], [[0, 1.5], [-1, 0]], atol=0.08)


def test_intercept_only_formula_gives_the_plain_model(frame):
    fits = (mk.fit(frame[["y"]], **OPTIONS | {"transition_formula": each}) for each in ("1", None))
    assert_array_equal(*(each.model.transitions for each in fits))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transition_formula": "gap"}, r"in transition_formula, .*'gap'.* step 17"),
        ({"transition_formula": "lag(x, 2)"}, r"lag\(x, 2\).* step 1"),
        ({"transition_formula": "x + constant"}, "'constant' is constant"),
        ({"transition_formula": "x + double"}, "'double' is collinear"),
        ({"transition_formula": "depth"}, "no column 'depth'"),
        ({"transition_formula": "y ~ x"}, "takes no response"),
        ({"transition_formula": "y"}, "'y' is an observation"),
        ({"start_formula": "x"}, "in start_formula, "),
        ({"end": True}, "cannot have end probabilities"),
        ({"min_stay": 3}, "min_stay excludes transition_formula"),
        ({"device": "cuda"}, "trains on the CPU"),
        ({"fixed": {"transition_slopes": np.ones((2, 2, 1))}}, "it is 0 at a reference"),
    ],
)
def test_invalid_formula_names_its_cause(frame, options, message):
    columns = {"gap": frame.x.mask(frame.index == 17), "constant": 1, "double": 2 * frame.x}
    with pytest.raises(ValueError, match=message):
        mk.fit(mk.Sequences.from_frame(frame.assign(**columns), "y"), **OPTIONS | options)


@pytest.mark.parametrize("seed", range(3))
def test_elk_match_movehmm(get_dataset_path, seed):
    elk = pd.read_csv(get_dataset_path("series/elk.csv"))
    data = mk.Sequences.from_frame(elk, ["step_km", "angle"], sequence="ID")
    recipe = mk.Product.recipe([mk.Gamma, mk.VonMises])
    result = mk.fit(
        data, states=2, emission=recipe, transition_formula="dist_water", pseudocounts=0, seed=seed
    )
    assert_allclose(result.log_likelihood, -1884.746642, atol=1e-4)
    slopes = result.model.transition_coefficients["dist_water"] * elk.dist_water.std()
    assert_allclose(slopes, [[0, -0.366418], [1.05875, 0]], atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_response_times_match_depmixs4(get_dataset_path, seed):
    data = mk.Sequences.from_frame(pd.read_csv(get_dataset_path("series/speed.csv")), "rt")
    options = OPTIONS | {"transition_formula": "lag(Pacc, 1)", "pseudocounts": 0, "seed": seed}
    assert_allclose(mk.fit(data, **options).log_likelihood, -44.199479, atol=1e-4)
