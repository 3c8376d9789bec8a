"""The plots of transitions, occupancy and mean responses against a covariate."""

import base64
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import markovia as mk
from markovia import plots
from tests.covariates import (
    MEAN_COEFFICIENTS,
    TRANSITION_COEFFICIENTS,
    create_covariates,
    create_model,
)

COVARIATES = create_covariates(60)
DATA = mk.Sequences(np.random.default_rng(0).normal(size=60), [60], COVARIATES)
LEVELS, Z = ["$\\frac$", "<b>", "marsh"], 1.959964


def get_band(ax, index=-1):
    """The distinct x coordinates of a band, with its lower and upper bounds."""
    points = pd.DataFrame(ax.collections[index].get_paths()[0].vertices).groupby(0)[1]
    return points.min().index.to_numpy(), points.min().to_numpy(), points.max().to_numpy()


@pytest.fixture(scope="module")
def frame():
    """Two states that the observations reveal, with a factor that drives the transitions."""
    rng = np.random.default_rng(0)
    codes, depth = rng.choice(3, 900, p=[0.25, 0.25, 0.5]), rng.gamma(3, size=900)
    states = np.cumsum(rng.random(900) < np.array([0.1, 0.2, 0.4])[codes]) % 2
    y = 40 * states + 0.5 * depth + rng.normal(size=900)
    return pd.DataFrame({"y": y, "$x$": np.array(LEVELS)[codes], "depth": depth, "state": states})


@pytest.fixture(scope="module")
def fit(frame):
    recipe = mk.Regression.recipe("y ~ depth")
    return mk.fit(frame, states=2, emission=recipe, transition_formula="`$x$`", pseudocounts=0)


def test_transitions_and_occupancy_match_coefficients(ax):
    depth = np.linspace(COVARIATES["depth"][1:].min(), COVARIATES["depth"][1:].max(), 101)
    wind = COVARIATES["wind"][:-1].mean()
    matrices = np.array([softmax(TRANSITION_COEFFICIENTS @ [1, d, wind], axis=1) for d in depth])
    panels = plots.transition_effects(create_model(), "depth", x=DATA, ax=ax).child_axes
    pairs = [pair for pair in np.ndindex(3, 3) if pair != (0, 2)]
    for panel, (i, j) in zip(panels, pairs, strict=True):
        assert panel.get_title() == f"{i} \N{RIGHTWARDS ARROW} {j}"
        assert_allclose(panel.lines[0].get_data(), [depth, matrices[:, i, j]])
    assert ax.get_title("left") == f"estimates at lag(wind, 1) = {wind:.4g}"
    lines = plots.occupancy(create_model(), "depth", x=DATA, ax=ax).lines
    expected = np.linalg.matrix_power(matrices, 2**20)[:, 0]
    assert_allclose([line.get_ydata() for line in lines], expected.T)


def test_at_overrides_typical_value(ax):
    plots.transition_effects(create_model(), "wind", x=DATA, at={"depth": 5}, ax=ax)
    wind, actual = ax.child_axes[0].lines[0].get_data()
    assert_allclose(actual, [softmax(TRANSITION_COEFFICIENTS[0] @ [1, 5, w])[0] for w in wind])
    assert ax.get_title("left") == "estimates at depth = 5"


def test_factor_bars_match_binomial_intervals(fit, frame, ax):
    panel = plots.transition_effects(fit, ax=ax).child_axes[1]
    groups = frame[frame.state.shift() == 0].groupby("$x$").state
    p, count = groups.mean().to_numpy(), groups.size().to_numpy()
    bounds = expit(np.log(p / (1 - p)) + np.outer([-Z, Z], (count * p * (1 - p)) ** -0.5))
    assert_allclose(panel.lines[0].get_ydata(), p, atol=1e-4)
    assert_allclose(np.array(panel.collections[0].get_segments())[:, :, 1], bounds.T, atol=1e-4)


def test_regression_band_matches_least_squares(fit, frame, ax):
    plots.regression(fit, ax=ax)
    rows = frame[frame.state == 1]
    design = np.vander(rows.depth, 2)
    coefficients, (squared_error,), *_ = np.linalg.lstsq(design, rows.y)
    depth, lower, upper = get_band(ax)
    grid, covariance = np.vander(depth, 2), np.linalg.inv(design.T @ design)
    radius = Z * np.sqrt(np.vecdot(grid @ covariance, grid) * squared_error / len(rows))
    assert_allclose([lower, upper], grid @ coefficients + [-radius, radius], atol=1e-4)
    assert_allclose(ax.collections[0].get_offsets(), frame[["depth", "y"]])
    colors = plots.get_state_colors(2)[frame.state, :3]
    assert_allclose(ax.collections[0].get_facecolors()[:, :3], colors)


def test_regression_pairs_observations_with_their_lags(build_model, ax):
    y = np.array([1.0, 4.0, 2.0, 7.0, 5.0, 3.0])
    design = mk.Design.fit("lag(y, 1)", mk.Sequences(y, [6], {"y": y}))
    model = build_model(mk.Regression(design, [[0, 1], [2, 0.5]], variances=[1, 1]), columns="y")
    plots.regression(model, x=mk.Sequences(y, [3, 3]), ax=ax)
    assert ax.collections[0].get_offsets().tolist() == [[1, 4], [4, 2], [7, 5], [5, 3]]
    assert_allclose(ax.lines[1].get_ydata(), 2 + 0.5 * np.linspace(1, 7, 101))
    assert ax.get_xlabel() == "lag(y, 1)"


def test_regression_finds_tied_part_of_product(ax):
    model = create_model()
    parts = [mk.Gaussian([0, 0, 0], [1, 1, 1]), mk.Tied(model.emission, [2, 2, 0])]
    data = mk.Sequences(np.column_stack([DATA.values] * 2), [60], COVARIATES)
    lines = plots.regression(model.changed(emission=mk.Product(parts)), x=data, ax=ax).lines
    for line, (intercept, slope) in zip(lines, MEAN_COEFFICIENTS[[2, 2, 0]], strict=True):
        assert_allclose(line.get_ydata(), intercept + slope * line.get_xdata())


@pytest.mark.parametrize(
    ("family", "scale"), [(mk.Binomial.recipe(trials=4), 4), (mk.Categorical, 1)]
)
def test_regression_inverts_link_for_matrix_column(family, scale, ax):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    data = mk.Sequences(rng.binomial(scale, expit(2 * x[:, 1])), [300], x)
    fit = mk.fit(data, states=1, emission=mk.Regression.recipe("x", family))
    grid, actual = plots.regression(fit, "x[1]", ax=ax).lines[0].get_data()
    intercept, first, second = fit.model.emission.coefficients.ravel()[-3:]
    assert_allclose(actual, scale * expit(intercept + first * x[:, 0].mean() + second * grid))
    _, lower, upper = get_band(ax)
    assert ((lower > 0) & (lower <= actual) & (actual <= upper) & (upper < scale)).all()


def test_other_factor_is_held_at_its_mode(frame, ax):
    fit = mk.fit(frame, states=1, emission=mk.Regression.recipe("y ~ depth + `$x$`"))
    assert plots.regression(fit, "depth", ax=ax).get_title("left").endswith(r"\$x\$ = marsh")
    with pytest.raises(ValueError, match="'bog' at the plotted covariates, which is an unseen"):
        plots.regression(fit, "depth", at={"$x$": "bog"}, ax=ax)


def test_singular_information_omits_bands(fit, frame, ax):
    emission = fit.model.emission.select_states(np.array([0, 0]))
    singular = mk.baum_welch(fit.model.changed(emission=emission), frame, iterations=0)
    assert "no standard errors" in plots.occupancy(singular, ax=ax).get_title("left")
    assert "not positive definite" in plots.report(singular, frame)


def test_report_has_effects_with_names_as_text(fit, frame):
    page = plots.report(fit, frame)
    images = {
        caption: base64.b64decode(image).decode()
        for caption, image in re.findall(r'alt="(.*?)" src=".*?base64,(.*?)"', page)
    }
    for caption in "Transitions by $x$", "Occupancy by $x$", "Regression of y on depth":
        assert "95% pointwise intervals" in images[caption]
    assert ">$\\frac$<" in images["Occupancy by $x$"]
    assert "at the mean covariates" in images["Transitions"]
    assert "<b>" not in page
    row = re.search(r"<th>0 to 1: [^<]*\[marsh\]</th>(.*?)</tr>", page)[1]
    expected = [each[0, 1, 2] for each in fit.intervals()["transition_coefficients"][:4]]
    assert_allclose(np.array(re.findall(r"<td>(.*?)</td>", row), float), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariate": None}, "covariate is required.*'depth', 'wind'"),
        ({"covariate": "hour"}, "covariate must be 'depth' or 'wind', not 'hour'"),
        ({"covariate": DATA}, "pass the data as x="),
        ({"x": None}, "x is required"),
        ({"at": {"hour": 1}}, "a key of at must be"),
        ({"at": {"depth": 1}}, "the covariate that the plot varies"),
        ({"at": {"wind": [1, 2]}}, "must be one number or level"),
        ({"at": {"wind": "calm"}}, "requires numbers"),
        ({"level": 95}, "level"),
    ],
)
def test_invalid_argument_is_named(arguments, message, ax):
    with pytest.raises(ValueError, match=message):
        plots.occupancy(create_model(), **{"covariate": "depth", "x": DATA} | arguments, ax=ax)


@pytest.mark.parametrize("plot", [plots.transition_effects, plots.occupancy, plots.regression])
def test_model_without_covariates_is_rejected(plot, weather):
    with pytest.raises(ValueError, match=r"transition_formula|must be a Regression"):
        plot(weather, x=[1, 2])
