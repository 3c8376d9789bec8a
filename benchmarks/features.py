"""The features that no peer has, at a usual size and at ten times that."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import markovia as mk
from markovia import plots

from .timing import time_median

STEP_COUNT, STATE_COUNT = 50_000, 4


def _print_row(name, prepare):
    """`prepare` takes a number of steps, and gives the call to time."""
    calls = prepare(STEP_COUNT), prepare(10 * STEP_COUNT)
    for call in calls:
        call()
    small, large = (time_median(call, min_count=1) * 1e3 for call in calls)
    print(f"| {name} | {small:,.1f} | {large:,.0f} |", flush=True)


def _bind_sample(model, call):
    return lambda steps: partial(call, model.sample(steps, seed=0).observations)


def _build_model():
    return mk.HMM(
        np.full(STATE_COUNT, 1 / STATE_COUNT),
        0.9 * np.eye(STATE_COUNT) + 0.1 / STATE_COUNT,
        mk.Gaussian(2 * np.arange(STATE_COUNT), np.ones(STATE_COUNT)),
    )


def measure_inference():
    model = _build_model()
    transitions = np.random.default_rng(0).dirichlet(
        np.ones(STATE_COUNT), (STATE_COUNT, STATE_COUNT)
    )
    calls = {
        "`segments`": model.segments,
        "`posterior_path`": model.posterior_path,
        "`n_best`, 5": partial(model.n_best, k=5),
        "`sample_paths`, 5": partial(model.sample_paths, count=5, seed=0),
        "A forecast's intervals": lambda x: model.forecast(x, 10).interval(),
        "`impute`": lambda x: model.impute(np.where(np.arange(len(x)) % 9, x.ravel(), np.nan)),
        "`residuals`": model.residuals,
        "A stream with `lag=10`": lambda x: model.stream(lag=10).update(x),
        "A stream that decodes": lambda x: model.stream(decode=True).update(x),
        "`second_order`, Viterbi": mk.second_order(model, transitions).viterbi,
        "`report`": partial(plots.report, model),
    }
    for name, call in calls.items():
        _print_row(name, _bind_sample(model, call))


def _create_frame(model, step_count):
    """A table with a time, an observation, and the positions of a random walk."""
    times = pd.date_range("2000-01-01", periods=step_count, freq="h")
    east, north = np.random.default_rng(0).normal(0, 500, (2, step_count)).cumsum(axis=1)
    values = model.sample(step_count, seed=0).observations
    return pd.DataFrame({"time": times, "value": values, "east": east, "north": north})


def measure_frames():
    model = _build_model().changed(columns=["value"], order="time")
    calls = {
        "`decode` of a frame": model.decode,
        "`segments`, as a frame": lambda frame: model.segments(frame).to_frame(),
        "A forecast, as a frame": lambda frame: model.forecast(frame, 10).to_frame(),
        "`measure_tracks`": partial(mk.measure_tracks, coordinates=["east", "north"], order="time"),
        "`walk_forward`": lambda frame: mk.walk_forward(
            frame["value"], states=STATE_COUNT, emission=mk.Gaussian
        ),
    }
    for name, call in calls.items():
        _print_row(name, lambda count, call=call: partial(call, _create_frame(model, count)))


def measure_panels():
    """Sequences of ten steps."""
    model = _build_model()
    calls = {
        "`report` of a panel": (model, partial(plots.report, model)),
        "A chain's forecast of a panel": (model.chain, partial(model.chain.forecast, steps=10)),
        "A funnel's fit and outcomes": (
            model.chain,
            lambda x: mk.fit_chain(x, absorbing=0, end=STATE_COUNT).model.summarize_outcomes(),
        ),
    }
    for name, (source, call) in calls.items():
        _print_row(
            name,
            lambda count, source=source, call=call: partial(
                call, source.sample([10] * (count // 10), seed=0).observations
            ),
        )


def measure_training():
    model, level = _build_model(), np.arange(1.0, STATE_COUNT + 1)
    families = [
        mk.NegativeBinomial(level**2, level),
        mk.Binomial(level / 5, trials=20),
        mk.VonMises(level, level),
        mk.Autoregressive(level, level[:, None] / 5, level),
        mk.Product([mk.Gamma(level, level), mk.VonMises(level, level)]),
        mk.LogNormal(level, level / 5),
        mk.Weibull(level, level),
        mk.Beta(level, level[::-1]),
        mk.WrappedCauchy(level, level / 5),
        mk.ZeroInflated(mk.Poisson(level**2), level / 10),
    ]
    for family in families:
        family_model = mk.HMM(model.start, model.transitions, family)
        _print_row(
            f"An iteration, `{type(family).__name__}`",
            _bind_sample(family_model, partial(mk.baum_welch, family_model, iterations=1)),
        )
    _print_row(
        "`fit`", _bind_sample(model, partial(mk.fit, states=STATE_COUNT, emission=mk.Gaussian))
    )

    def prepare_intervals(step_count):
        result = mk.baum_welch(
            model, model.sample(step_count, seed=0).observations, accelerated=True
        )
        return lambda: replace(result).intervals()  # A copy, because a fit caches its information.

    _print_row("`intervals`", prepare_intervals)
    _print_row("`fit_chain`, order 3", _bind_sample(model.chain, partial(mk.fit_chain, order=3)))
    continuous_chain = mk.ContinuousChain(
        np.ones((STATE_COUNT, STATE_COUNT)) - STATE_COUNT * np.eye(STATE_COUNT)
    )
    _print_row(
        "`fit_jumps`",
        lambda n: partial(mk.fit_jumps, *continuous_chain.sample(n / (STATE_COUNT - 1), seed=0)),
    )


def _sample_with_covariates(step_count, family, **arguments):
    """A model whose transitions and emission depend on two covariates, and a data factory."""
    rng, base = np.random.default_rng(0), _build_model()
    covariates = {"x": rng.normal(size=(step_count, 2))}
    design = mk.Design.fit("x", mk.Sequences(np.zeros(step_count), [step_count], covariates))
    shape = (STATE_COUNT, 3, 3) if family is mk.Categorical else (STATE_COUNT, 3)
    coefficients = rng.normal(size=shape)
    if family is mk.Categorical:
        coefficients -= coefficients[:, :1]
    model = base.changed(
        emission=mk.Regression(design, coefficients, family, **arguments),
        transition_effects=mk.Effects(design, rng.normal(0, 0.3, (STATE_COUNT, STATE_COUNT, 2))),
    )
    values = model.sample(covariates=covariates, seed=0).observations
    return model, partial(mk.Sequences, values, [step_count], covariates)


def _bind_covariate_sample(call, family, **arguments):
    def prepare(step_count):
        model, create_data = _sample_with_covariates(step_count, family, **arguments)
        return lambda: call(model, create_data())  # New data, so that its design is not cached.

    return prepare


def measure_covariates():
    ones = np.ones(STATE_COUNT)
    calls = {
        "`log_likelihood`": mk.HMM.log_likelihood,
        "`viterbi`": mk.HMM.viterbi,
        "`compute_gradients`": mk.HMM.compute_gradients,
        "`residuals`": mk.HMM.residuals,
        "`sample`": lambda model, x: model.sample(covariates=x, seed=0),
        "a forecast's intervals": lambda model, x: model.forecast(
            x, covariates=np.zeros((10, 2))
        ).interval(),
        "a stream with `lag=10`": lambda model, x: model.stream(lag=10).update(x),
    }
    for name, call in calls.items():
        prepare = _bind_covariate_sample(call, mk.Gaussian, variances=ones)
        _print_row(f"With covariates, {name}", prepare)
    families = {
        mk.Gaussian: {"variances": ones},
        mk.StudentT: {"variances": ones, "degrees": 5 * ones},
        mk.Poisson: {},
        mk.NegativeBinomial: {"sizes": 5 * ones},
        mk.Binomial: {"trials": 20},
        mk.Gamma: {"shapes": 5 * ones},
        mk.Categorical: {},
    }
    for family, arguments in families.items():
        prepare = _bind_covariate_sample(partial(mk.baum_welch, iterations=1), family, **arguments)
        _print_row(f"An iteration, a `{family.__name__}` regression", prepare)


def create_words():
    rng = np.random.default_rng(0)
    transitions = 0.8 * np.eye(STATE_COUNT) + 0.2 * np.eye(STATE_COUNT, k=1)
    return {
        name: mk.HMM(
            np.eye(STATE_COUNT)[0],
            transitions,
            mk.Gaussian(rng.normal(0, 3, STATE_COUNT), np.ones(STATE_COUNT)),
            end=1 - transitions.sum(axis=1),
        )
        for name in "abcdefghij"
    }


def sample_utterances(words, step_count, word_count):
    rng = np.random.default_rng(0)
    texts = rng.choice(list(words), (step_count // (20 * word_count), word_count)).tolist()
    parts = [np.concatenate([words[w].sample(seed=rng).observations for w in t]) for t in texts]
    return mk.Sequences.of(parts), texts


def prepare_embedded_iteration(words, step_count):
    return partial(
        mk.embedded_baum_welch, words, *sample_utterances(words, step_count, 5), iterations=1
    )


def measure_joined_models():
    words = create_words()
    _print_row(
        "Viterbi on a loop of 10 joined models",
        lambda n: partial(
            mk.in_loop(mk.in_parallel(words)).viterbi, sample_utterances(words, n, 5)[0]
        ),
    )
    _print_row(
        "`embedded_baum_welch`, an iteration",
        partial(prepare_embedded_iteration, words),
    )
    _print_row(
        "`Classifier.predict`, 10 classes",
        lambda n: partial(
            mk.Classifier(list(words.values())).predict, sample_utterances(words, n, 1)[0]
        ),
    )


BENCHMARKS = [
    measure_inference,
    measure_frames,
    measure_panels,
    measure_training,
    measure_covariates,
    measure_joined_models,
]
