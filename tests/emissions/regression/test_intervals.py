"""The coverage of the confidence intervals of coefficients."""

import numpy as np
import pytest

import markovia as mk

from .cases import CASES, simulate_case


def compute_coverage(case, shared, seeds):
    """The fraction of the 95% intervals of free coefficients that contain the true values."""
    is_covered = []
    for seed in seeds:
        model, _, data = simulate_case(case, 600, seed, shared)
        result = mk.fit(data, initial=model, tolerance=1e-7)
        interval, values = result.intervals()["coefficients"], model.emission.coefficients
        is_free = result.objective.constraints.compute_free_masks(model)["coefficients"]
        is_covered += list(((interval.lower <= values) & (values <= interval.upper))[is_free])
    return np.mean(is_covered)


def test_rare_symbol_gives_no_interval_that_is_too_narrow():
    """State 1 emits the reference symbol 3 times, so its slopes are weakly determined."""
    model, _, data = simulate_case(CASES["categorical"], 600, seed=100)
    interval = mk.fit(data, initial=model, tolerance=1e-7).intervals()["coefficients"]
    values = model.emission.coefficients
    assert ((interval.lower <= values) & (values <= interval.upper))[1].all()
    assert (interval.standard_error[1, 1:] > 2 * interval.standard_error[0, 1:]).all()


@pytest.mark.parametrize(("name", "shared"), [("diagonal", ["z"]), ("poisson", [])])
def test_intervals_have_nominal_coverage(name, shared):
    assert 0.92 <= compute_coverage(CASES[name], shared, range(30)) <= 0.98
