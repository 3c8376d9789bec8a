"""The syntax of formulas, and the errors of invalid ones."""

import re
import time

import numpy as np
import pytest

from markovia.data.formulas import parse_formula
from markovia.data.formulas.terms import format_term


def list_terms(text):
    return list(map(format_term, parse_formula(text).terms))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1", []),
        ("~ 1 + a", ["a"]),
        ("a*b:c + d", ["a", "d", "b:c", "a:b:c"]),
        ("(a + b):(a + c)", ["a", "a:c", "b:a", "b:c"]),
        ("a:b + b:a + a:a", ["a", "a:b"]),
        ("Sepal.Length + température + 温度 + .x", ["Sepal.Length", "température", "温度", ".x"]),
        (
            "`a + b` + `c` + `1` + `2nd` + intercept",
            ["`a + b`", "c", "`1`", "`2nd`", "`intercept`"],
        ),
        ("lag(x) +\n log( lag(z,k=2) )", ["lag(x, 1)", "log(lag(z, 2))"]),
        ("log(lag(x)) + lag(log(x), 1) + log", ["log(lag(x, 1))", "log"]),
        ("periodic(t, 365.25):poly(x, degree=2.0)", ["periodic(t, 365.25):poly(x, 2)"]),
    ],
)
def test_terms_are_expanded_and_normalized(text, expected):
    assert list_terms(text) == expected


def test_response_variables_and_lag_count():
    formula = parse_formula("`y 1` ~ lag(spline(lag(x, 2), 3), 4) + z:lag(z)")
    assert (formula.response, formula.variables, formula.lag_count) == ("y 1", ("x", "z"), 6)
    assert formula.unlagged_variables == ("z",)
    assert parse_formula("~ x").response is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "position 1: expected a column name, but found the end"),
        ("a + + b", "position 5: expected a column name, but found '+'"),
        ("(a + b", "position 7: expected ')'"),
        ("wind speed", "position 6: expected '+', '*' or ':', but found 'speed'; put backticks"),
        ("`a", "backticks must enclose a name"),
        *[(text, "always an intercept") for text in ("x - 1", "x + 0", "0 + x", "-1 + x")],
        ("I(x^2)", "write poly(x, 2)"),
        ("x**2", "write poly(x, 2)"),
        ("C(x)", "write factor(x)"),
        ("bs(x, df=3)", "write spline(x, df)"),
        ("np.log(x)", "write log(x)"),
        ("(1 | id)", "no random effects"),
        ("y ~ .", "name each column"),
        ("log(y) ~ x", "must be one column name"),
        ("log(x + 1)", "log takes one column"),
        ("__import__('os')", "there is no function '__import__'; the functions are lag, log"),
        ("poly(x)", "poly requires the argument degree, as in poly(x, 2)"),
        ("lag(x, -1)", "k of lag must be a positive integer"),
        ("spline(x, 2.5)", "df of spline must be a positive integer"),
        ("periodic(x, 1e999)", "period of periodic must be a positive number"),
        ("log(poly(x, 2))", "log cannot be applied to poly(x, 2)"),
        (None, "must be a string"),
    ],
)
def test_invalid_formula_is_explained(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse_formula(text)


def join_names(separator, count, prefix="x"):
    return separator.join(f"{prefix}{index}" for index in range(count))


def test_formulas_past_limits_are_rejected_quickly():
    start = time.process_time()
    for text in [
        "x + " * 10**6,
        "(" * 5000,
        "log(" * 4000,
        join_names("*", 100),
        join_names(":", 100),
        join_names("+", 2000),
        f"({join_names('+', 900)}):({join_names('+', 900, 'z')})",
        f"({join_names('+', 900)})" + "*1" * 5000,
        "lag(lag(x, 100000))",
        "poly(x, 1e9)",
        "spline(x, 101)",
    ]:
        with pytest.raises(ValueError, match="limit"):
            parse_formula(text)
    assert time.process_time() - start < 3


def test_random_text_raises_only_value_error():
    fragments = [*"xxxzz++**::(())),,~`=-.^ 012é\0\ud800²", "1e3", "lag(x)", "`a b`", "k", "x", "+"]
    fragments += ["lag(", "log(", "poly(", "spline(", "periodic(", "factor(", ", 2)"]
    rng, valid_count = np.random.default_rng(0), 0
    for _ in range(8000):
        text = "".join(fragments[i] for i in rng.integers(len(fragments), size=rng.integers(1, 8)))
        try:
            terms = list_terms(text)
        except ValueError:
            continue
        valid_count += 1
        assert list_terms(" + ".join(["1", *terms])) == terms
    assert valid_count > 200
