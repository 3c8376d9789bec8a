"""Invalid input raises a ValueError that names its cause and its location."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import markovia as mk

NAN, INF = np.nan, np.inf
UNIFORM = [[0.5, 0.5], [0.5, 0.5]]
COUNTS, REALS = mk.Poisson([1, 2]), mk.Gaussian([0, 1], [1, 1])
SYMBOLS = mk.Categorical(UNIFORM)
RAMP = np.arange(20.0)


def build_model(emission, **options):
    return mk.HMM(**{"start": [0.5, 0.5], "transitions": UNIFORM, "emission": emission} | options)


def fit_model(data, emission=mk.Gaussian, **options):
    return mk.fit(data, **{"states": 2, "emission": emission} | options)


INVALID_INPUT_CASES = {
    "row 1 of transitions sums to 0.9": lambda: build_model(
        COUNTS, transitions=[[1, 0], [0.4, 0.5]]
    ),
    "row 0 of transitions plus end sums to 1.1": lambda: build_model(COUNTS, end=[0.1, 0]),
    "start sums to 0.9": lambda: build_model(COUNTS, start=[0.4, 0.5]),
    r"transitions\[0, 1\] is -0.5": lambda: build_model(COUNTS, transitions=[[1.5, -0.5], [0, 1]]),
    r"transitions\[1, 0\] is nan": lambda: build_model(
        COUNTS, transitions=sparse.csr_array([[1, 0], [NAN, 1]])
    ),
    r"start has shape \(3,\)": lambda: build_model(COUNTS, start=[1, 0, 0]),
    "must be square": lambda: build_model(COUNTS, transitions=[[1, 0]]),
    "the emission has 3 states": lambda: build_model(mk.Poisson([1, 2, 3])),
    "family with its parameters": lambda: build_model(mk.Poisson),
    r"states\[1\] repeats": lambda: build_model(COUNTS, states="aa"),
    r"rates\[1\] is nan": lambda: mk.Poisson([1, NAN]),
    r"variances\[0\] is 0": lambda: mk.Gaussian([0], [0]),
    r"variances has shape \(1,\)": lambda: mk.Gaussian([0, 1], [1]),
    r"covariances\[0\] is not positive": lambda: mk.Gaussian(
        [[0, 0]], covariances=[[[1, 2], [2, 1]]]
    ),
    r"symmetric, but covariances\[0, 0, 1\] is 0.5 and covariances\[0, 1, 0\] is 0$": lambda: (
        mk.Gaussian([[0, 0]], covariances=[[[1, 0.5], [0, 1]]])
    ),
    "row 0 of probabilities": lambda: mk.Categorical([[0.5, 0.6]]),
    "step 1 is inf": lambda: build_model(REALS).smooth([0, INF]),
    "sequence 1, step 0 is -inf": lambda: build_model(REALS).viterbi(
        mk.Sequences([0, -INF], [1, 1])
    ),
    "step 1 is 'x', but it must be a number": lambda: build_model(REALS).filter([1.0, "x"]),
    "step 2 is 2, which is not one of 0, 1": lambda: build_model(SYMBOLS).log_likelihood([0, 1, 2]),
    "step 0 is -1, which": lambda: build_model(SYMBOLS).log_likelihood([-1]),
    "step 1 is 0.5, which": lambda: build_model(SYMBOLS).log_likelihood([0, 0.5]),
    "step 1 is inf, which": lambda: build_model(SYMBOLS).log_likelihood([0, INF]),
    "step 200000 is inf": lambda: build_model(REALS).smooth(np.repeat([0, INF], 200_000)),
    "step 300000 is 7": lambda: build_model(SYMBOLS).smooth(np.repeat([0, 7], 300_000)),
    "step 1 is 1.5, but a count": lambda: build_model(COUNTS).log_likelihood([1, 1.5]),
    "step 0 is -2, but a count": lambda: build_model(COUNTS).log_likelihood([-2]),
    "in radians": lambda: fit_model([10, 170, 350], mk.VonMises),
    "zero_probabilities": lambda: build_model(mk.Gamma([1, 1], [1, 1])).smooth([0]),
    "all together": lambda: build_model(mk.Multinomial([[0.5, 0.5]] * 2)).smooth([[0, NAN]]),
    "the data is empty": lambda: build_model(COUNTS).log_likelihood([]),
    "sequence 1: the data is empty": lambda: mk.Sequences.of([[1], []]),
    "lengths sum to 3, but there are 2": lambda: mk.Sequences([1, 2], [1, 2]),
    "sequence 0 has length -1": lambda: mk.Sequences([1, 2], [-1, 3]),
    r"write Sequences\.of": lambda: build_model(COUNTS).smooth([[1, 2], [3]]),
    "has 2 column": lambda: build_model(COUNTS).smooth([[1, 2], [3, 4]]),
    "states has 1 steps": lambda: build_model(COUNTS).log_joint([1, 2], [0]),
    "state at step 1 is 'z'": lambda: build_model(COUNTS, states="ab").log_joint(
        [1, 2], ["a", "z"]
    ),
    "label at step 0 is 5": lambda: build_model(COUNTS).smooth(mk.labelled([1], [5])),
    "length is required": lambda: build_model(COUNTS).sample(),
    "the limit is 1,000,000,000": lambda: build_model(COUNTS).sample(10**12),
    "column 1 is constant": lambda: fit_model(np.column_stack([RAMP, 0 * RAMP])),
    "column 1 is a linear": lambda: fit_model(
        np.column_stack([RAMP, 2 * RAMP]), mk.Gaussian.recipe(covariance="full")
    ),
    "the topology makes it 0": lambda: fit_model(
        RAMP, topology="left-to-right", fixed={"start": [NAN, 0.2]}
    ),
    "never in state 0": lambda: fit_model(RAMP, topology="left-to-right", stationary=True),
    "more states": lambda: fit_model([1.0, 2.0], states=3),
    "the limit is 2,048": lambda: fit_model(RAMP, states=10**6),
    "every observation is missing": lambda: fit_model([NAN, NAN], mk.Poisson),
    "to start from a model, pass it as initial": lambda: fit_model(RAMP, REALS),
    "no parameter 'mean'": lambda: mk.baum_welch(build_model(REALS), RAMP, fixed="mean"),
    r"variances\[0\] is -1": lambda: fit_model(RAMP, fixed={"variances": [-1, 1]}),
    r"weights has shape \(2,\)": lambda: fit_model(RAMP, weights=[1, 2]),
    "partly labelled": lambda: mk.fit_labelled([1, 2], ["a", None], emission=mk.Poisson),
    "impossible .* step 1": lambda: mk.baum_welch(build_model(mk.Poisson([0, 0])), [0, 1]),
    "row 0 of rates sums": lambda: mk.ContinuousChain([[-1, 2], [1, -1]]),
    "times decrease after step 1": lambda: mk.fit_jumps([0, 2, 1], "aba"),
}


@pytest.mark.parametrize("message", INVALID_INPUT_CASES)
def test_invalid_input_raises_value_error(message):
    with pytest.raises(ValueError, match=message):
        INVALID_INPUT_CASES[message]()


def test_missing_value_representations_are_equivalent():
    expected = build_model(SYMBOLS).forward([0, None, 1])
    with_sentinel = build_model(mk.Categorical(UNIFORM, missing=-1))
    unseen_as_missing = build_model(mk.Categorical(UNIFORM, symbols="ac", unseen="missing"))
    for table in (
        build_model(SYMBOLS).forward([0, NAN, 1]),
        build_model(SYMBOLS).forward(np.ma.masked_equal([0, 9, 1], 9)),
        with_sentinel.forward(np.array([0, -1, 1], np.int8)),
        unseen_as_missing.forward("abc"),
        unseen_as_missing.forward(b"abc"),
    ):
        assert table.tolist() == expected.tolist()


def test_model_is_immutable():
    transitions = np.array(UNIFORM)
    for each in (
        (original := build_model(COUNTS, transitions=transitions)),
        pickle.loads(pickle.dumps(original)),
    ):
        transitions[0] = 0
        assert each.transitions.tolist() == UNIFORM
        with pytest.raises(AttributeError):
            each.emission = REALS
        for array in each.start, each.transitions, each.emission.rates:
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 1
