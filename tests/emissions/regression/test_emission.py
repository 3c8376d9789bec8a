"""A regression's arguments, missing data, and use within other emissions and training options."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import markovia as mk
from markovia.training import search

from .cases import (
    CASES,
    COEFFICIENTS,
    FORMULA,
    MATRICES,
    START,
    TRANSITIONS,
    remove_steps,
    sample_data,
    simulate_case,
)

MODEL, STATES, DATA = simulate_case(CASES["gaussian"], 300)
EMISSION, DESIGN = MODEL.emission, MODEL.emission.design
FRAME = pl.DataFrame({"y": DATA.values, **DATA.covariates})
RECIPE = mk.Regression.recipe(FORMULA)


def fit_frame(frame, *arguments, **options):
    emission = mk.Regression.recipe(*arguments, **options)
    return mk.fit(frame, states=2, emission=emission, restarts=1)


def remove_cells(name, *rows):
    return FRAME.with_columns(FRAME[name].clone().scatter(rows, None))


INVALID_CALLS = {
    "must be one of Gaussian, .* not VonMises": lambda: mk.Regression.recipe("x", mk.VonMises),
    "shared must name terms or parameters, but has 3": lambda: mk.Regression.recipe("x", shared=3),
    "shared has 'sizes', but .* 'variances', 'intercept', 'x'": lambda: fit_frame(
        FRAME, "y ~ x", shared="sizes"
    ),
    "reads the response 'y' at the current step": lambda: mk.Regression.recipe("y ~ log(y)"),
    "reads the response 'x' at the current step": lambda: fit_frame(
        mk.Sequences.from_frame(FRAME, "x"), "x:z"
    ),
    "response is 'z', but the observations are \\['y'\\]": lambda: mk.fit(
        FRAME, states=2, emission=mk.Product.recipe({"y": mk.Regression.recipe("z ~ x")})
    ),
    "term 'z': column 'z' is missing at step 17": lambda: fit_frame(remove_cells("z", 17), "y ~ z"),
    "term 'lag\\(z, 1\\)' at step 18": lambda: fit_frame(remove_cells("z", 17), "y ~ lag(z, 1)"),
    "column 'x' is missing at step 5": lambda: EMISSION.log_density(
        DATA.with_covariates(remove_cells("x", 5))
    ),
    "a count must be a non-negative integer": lambda: fit_frame(FRAME, "y ~ x", mk.Poisson),
    "has one response, but the data has 2": lambda: fit_frame(
        mk.Sequences.from_frame(FRAME, ["y", "z"]), "x", mk.StudentT
    ),
    "can only be missing all together": lambda: fit_frame(
        mk.Sequences.from_frame(remove_cells("z", 4), ["y", "z"]), "x"
    ),
    "needs a formula": lambda: mk.fit(DATA, states=2, emission=mk.Regression),
    "design must be the result of Design.fit": lambda: mk.Regression("x", [[0, 1]]),
    "an entry for each column": lambda: mk.Regression(DESIGN, [[0, 1]], mk.Poisson),
    "has no argument 'sizes'": lambda: mk.Regression(DESIGN, COEFFICIENTS, "Poisson", sizes=[1, 1]),
    "requires the argument 'shapes'": lambda: mk.Regression(DESIGN, COEFFICIENTS, mk.Gamma),
    "variances has shape \\(3,\\), .* coefficients": lambda: EMISSION.changed(variances=[1, 1, 1]),
    "coefficients\\[1, 2\\] is -0.6, but its term is shared": lambda: EMISSION.changed(shared="z"),
    "variances\\[1\\] is 1.5": lambda: EMISSION.changed(shared="variances"),
    "the first symbol is the reference": lambda: mk.Regression(DESIGN, MATRICES, mk.Categorical),
    "no distribution without covariates": lambda: EMISSION.sample(STATES, np.random.default_rng(0)),
    "3 steps, but 2 rows": lambda: EMISSION.bind_covariates(DATA, slice(2)).log_density([1, 2, 3]),
    "must have the same design": lambda: mk.Stacked(
        [EMISSION, EMISSION.changed(design=mk.Design.fit("z + x", DATA))]
    ),
    "limit is 200,000,000": lambda: mk.fit(
        DATA.with_values(STATES),
        states=2,
        emission=mk.Regression.recipe("x", mk.Categorical.recipe(symbols=range(9000))),
    ),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_input_is_rejected(message):
    with pytest.raises(ValueError, match=message):
        INVALID_CALLS[message]()


def test_recipes_report_formulas_and_columns():
    first, second = mk.Regression.recipe("y ~ x"), mk.Regression.recipe("n ~ z", mk.Poisson)
    assert (first.columns, RECIPE.columns) == (("y",), None)
    assert mk.Product.recipe([first, second]).columns == ("y", "n")
    nested = mk.Product.recipe([mk.Gamma, mk.Product.recipe([first, second])], [1, 2])
    assert (nested.formulas, nested.columns) == (["y ~ x", "n ~ z"], None)
    assert mk.Gaussian.recipe().formulas == []


def test_shared_terms_match_whatever_spacing_and_order():
    shared = [" poly( x,2 )", "z : x", "intercept"]
    result = fit_frame(FRAME, "y ~ poly(x, 2) + z + x:z", shared=shared)
    coefficients = result.model.emission.coefficients
    assert (coefficients[0] == coefficients[1]).tolist() == [True, True, True, False, True]
    assert result.n_parameters == 3 + 6 + 2


def test_missing_response_needs_no_covariates():
    frame = remove_cells("y", 17).with_columns(remove_cells("x", 17)["x"])
    assert fit_frame(frame, "y ~ x").n_observations == 299


@pytest.mark.parametrize("is_named", [False, True])
def test_lags_of_response_match_autoregression(is_named):
    values = remove_steps(DATA, [20, 150]).values
    data = mk.Sequences(values, [100, 1, 199], {"y": values})
    if is_named:
        frame = pl.DataFrame({"y": values, "id": np.repeat([0, 1, 2], data.lengths)})
        data = mk.Sequences.from_frame(frame, "y", sequence="id")
    emission = mk.Autoregressive([0.5, -1], [[0.8, -0.2], [-0.4, 0.3]], [0.5, 2])
    design = mk.Regression.recipe("y ~ lag(y, 1) + lag(y, 2)").create_emission(data, 2).design
    coefficients = np.column_stack([emission.intercepts, emission.coefficients])
    regression = mk.Regression(design, coefficients, variances=emission.variances)
    expected, actual = (
        mk.baum_welch(mk.HMM(START, TRANSITIONS, each), data, iterations=5)
        for each in (emission, regression)
    )
    assert_allclose(actual.history, expected.history, rtol=1e-11)
    assert actual.n_observations == expected.n_observations == 300 - 5 - 6
    assert regression.lag_count == 0


def test_intercept_alone_matches_plain_family():
    data = simulate_case(CASES["poisson"], 100)[2]
    for family in mk.Gaussian, mk.Poisson:
        expected, actual = (
            mk.fit(data, states=2, emission=each, pseudocounts=0, restarts=4)
            for each in (family, mk.Regression.recipe("1", family))
        )
        assert actual.log_likelihood == pytest.approx(expected.log_likelihood)
        assert actual.n_parameters == expected.n_parameters


def test_fixed_slope_gives_offset():
    exposures = np.exp(40 + DATA.covariates["z"])
    y = np.random.default_rng(0).poisson(exposures * np.exp(-39.0 + 2 * STATES))
    data = mk.Sequences(y, [300], {"exposure": exposures})
    recipe, fixed = mk.Regression.recipe("log(exposure)", mk.Poisson), [[np.nan, 1]] * 2
    result = mk.fit(data, states=2, emission=recipe, fixed={"coefficients": fixed}, restarts=2)
    assert_allclose(result.model.emission.coefficients, [[-39, 1], [-37, 1]], atol=0.1)


@pytest.mark.parametrize("name", ["coefficients", "variances"])
def test_shared_values_cannot_be_fixed_in_one_state(name):
    model, _, data = simulate_case(CASES["gaussian"], 30, shared=["x", "variances"])
    mask = np.zeros(model.parameters[name].shape, bool)
    mask[0] = True
    with pytest.raises(ValueError, match="in all states or in none"):
        mk.baum_welch(model, data, fixed={name: mask})


def test_large_counts_score_accurately():
    emission = mk.Regression(mk.Design.fit("1", DATA), [[np.log(1e14)]], mk.Poisson)
    y = 1e14 + np.arange(3) * 1e7
    assert_allclose(emission.log_density(y)[:, 0], stats.norm.logpdf(y, 1e14, 1e7), rtol=1e-7)


def test_categorical_samples_and_imputes_symbols():
    symbols = mk.Categorical.recipe(symbols="abc")
    emission = mk.Regression(DESIGN, CASES["categorical"].coefficients, symbols)
    rows = np.zeros(4000, int)
    draws = emission.bind_covariates(DATA, rows).sample(rows + 1, np.random.default_rng(0))
    expected = np.exp(emission.bind_covariates(DATA, rows[:3]).log_density(list("abc"))[:, 1])
    assert_allclose([np.mean(draws == symbol) for symbol in "abc"], expected, atol=0.03)
    bound = emission.bind_covariates(
        DATA.with_covariates(remove_cells("x", 1)), np.array([0, 0, 1])
    )
    x = np.array([[None], ["a"], [None]])
    imputed = bound.impute_values(np.tile([0.0, 1], (3, 1)), x)[:, 0]
    assert imputed[:2].tolist() == ["abc"[expected.argmax()], "a"]
    assert np.isnan(imputed[2])


def test_row_without_covariates_is_sampled_at_mean_row():
    emission = EMISSION.replace(variances=[1e-20, 1e-20])
    bound = emission.bind_covariates(DATA.with_covariates(remove_cells("x", 0)), slice(1))
    expected = COEFFICIENTS[1] @ [1, FRAME["x"].mean(), FRAME["z"].mean()]
    assert_allclose(bound.sample(np.array([1]), np.random.default_rng(0)), [expected])


def test_product_conditions_on_lags_of_other_parts():
    counts = simulate_case(CASES["poisson"], 300)[2].values
    frame = remove_cells("y", 9).with_columns(n=counts)
    parts = [mk.Regression.recipe("y ~ x + z"), mk.Regression.recipe("n ~ lag(y, 1)", mk.Poisson)]
    emission = mk.fit(frame, states=2, emission=mk.Product.recipe(parts), restarts=2).model.emission
    assert [design.formula for design in emission.designs] == ["y ~ x + z", "n ~ lag(y, 1)"]
    data = mk.Sequences.from_frame(frame, ["y", "n"])
    bound = emission.bind_covariates(data, slice(None))
    assert_allclose(bound.log_density(data.values), emission.log_density(data))
    cdf = bound.compute_cdf(data, data.values)
    assert np.argwhere(np.isnan(cdf[:, 0])).tolist() == [[0, 1], [9, 0], [10, 1]]


def test_stacked_and_tied_states_match_plain_regression():
    narrow = EMISSION.replace(variances=[1e-20, 1e-20])
    stacked = mk.Stacked([narrow.select_states(np.array([state])) for state in (0, 1)])
    tied = mk.Tied(narrow.select_states(np.array([1, 0])), [1, 0])
    weights, missing = np.eye(2)[STATES], np.full((300, 1), np.nan)
    expected = narrow.bind_covariates(DATA, slice(None)).impute_values(weights, missing)
    for emission in stacked, tied:
        bound = emission.bind_covariates(DATA, slice(None))
        assert_allclose(bound.impute_values(weights, missing), expected)
        assert_allclose(bound.sample(STATES, np.random.default_rng(0)), expected[:, 0], atol=1e-8)


def test_tied_states_are_fitted():
    result = mk.fit(DATA, states=3, emission=RECIPE, tied=[0, 0, 1], restarts=3)
    assert result.model.emission.emission.coefficients.shape == (2, 3)
    assert result.log_likelihood > MODEL.log_likelihood(DATA)


def test_refit_keeps_design_and_checks_recipe():
    other = simulate_case(CASES["gaussian"], 200, seed=1)[2]
    emission = mk.fit(other, initial=MODEL, emission=mk.Regression.recipe("x+z")).model.emission
    assert emission.design == DESIGN
    assert emission.min_variance > 0
    assert_allclose(emission.coefficients[:, 1:], COEFFICIENTS[:, 1:], atol=0.3)
    for name, value in {"formula": "x", "family": mk.StudentT, "shared": "variances"}.items():
        recipe = mk.Regression.recipe(**{"formula": FORMULA, name: value})
        with pytest.raises(ValueError, match=f"{name} is .*, but initial has"):
            mk.fit(other, initial=MODEL, emission=recipe)


def test_choose_states_finds_true_count():
    assert mk.choose_states(DATA, states=[1, 2, 3], emission=RECIPE, restarts=4).chosen == 2


def test_bic_selects_full_covariance():
    data = simulate_case(CASES["full"], 300)[2]
    assert mk.fit(data, states=2, emission=RECIPE, restarts=3).choices["covariance"].value == "full"


@pytest.mark.parametrize("name", ["gaussian", "student", "negative binomial"])
def test_sequence_weights_match_repetition(name):
    model, _, data = simulate_case(CASES[name], 100, lengths=[60, 40])
    repeated = data.select_ranges(np.array([0, 0, 60]), np.array([60, 60, 40]))
    expected = mk.baum_welch(model, repeated, iterations=3).history
    assert_allclose(mk.baum_welch(model, data, weights=[2, 1], iterations=3).history, expected)


def test_search_on_subsample_reaches_maximum(monkeypatch):
    monkeypatch.setattr(search, "_SUBSAMPLE_ITERATION_NS", (1, 1))
    model, _, data = simulate_case(CASES["gaussian"], 8000)
    data = data.with_covariates({**data.covariates, "y": data.values})
    result = fit_frame(data, "y ~ x + z + lag(y, 1)")
    assert result.log_likelihood > model.log_likelihood(remove_steps(data, [0]))


def test_state_that_interpolates_few_steps_is_degenerate():
    emission = EMISSION.replace(
        coefficients=COEFFICIENTS + np.array([[0], [90]]), variances=[1, 1e-4]
    )
    assert_array_equal(emission.find_degenerate_states(np.array([288.0, 12])), [False, True])
    assert not emission.find_degenerate_states(np.array([280.0, 20])).any()


def test_states_are_sorted_by_slope_if_means_are_equal():
    covariates = {"x": DATA.covariates["x"] - 10}
    design = mk.Design.fit("x", DATA.with_covariates(covariates))
    model = MODEL.changed(emission=mk.Regression(design, [[0, 2], [0, -2]], variances=[1, 1]))
    data, recipe = sample_data(model, covariates)[1], mk.Regression.recipe("x")
    for seed in range(3):
        emission = mk.fit(data, states=2, emission=recipe, seed=seed, restarts=3).model.emission
        assert_allclose(emission.named_coefficients["x"], [-2, 2], atol=0.2)


def test_summary_labels_coefficients():
    emission = simulate_case(CASES["categorical"], 30)[0].emission
    tables = [*EMISSION.list_tables(["y"]), *emission.list_tables(None)]
    assert [table.title for table in tables] == [
        "Coefficients of the mean of y",
        "Emissions of y",
        "Coefficients of the logit of 1 against 0",
        "Coefficients of the logit of 2 against 0",
    ]
    assert tables[0].header == ("intercept", "x", "z")
    assert_array_equal(tables[3].values, emission.coefficients[:, 2])
