"""Small jobs that together call the kernels of the built-in families, for `markovia compile`."""

from collections.abc import Callable
from functools import partial

import numpy as np

import markovia as mk

from ..backends import tuning
from ..core.validation import validate_integer
from ..emissions.base import Emission


def _create_emissions(state_count: int) -> list[Emission]:
    """One for each score kernel that a task kernel runs."""
    levels = np.arange(1.0, state_count + 1)
    return [
        mk.Gaussian(3 * levels, levels),
        mk.Gaussian(np.outer(levels, [3, 1]), covariances=levels[:, None, None] * np.eye(2)),
        mk.Poisson(levels**3),
        mk.Categorical(0.9 * np.eye(state_count) + 0.1 / state_count),
    ]


def _create_model(emission: Emission, is_ordered: bool = False) -> mk.HMM:
    count = emission.n_states
    if not is_ordered:
        return mk.HMM(np.full(count, 1 / count), 0.9 * np.eye(count) + 0.1 / count, emission)
    transitions = 0.5 * (np.eye(count) + np.eye(count, k=1))
    transitions[-1, -1] = 1.0
    return mk.HMM(np.eye(count)[0], transitions, emission)


def _run_inference(model: mk.HMM, lengths: list[int]) -> None:
    """Run the four operations, on counts and symbols as integers and as floats."""
    data = model.sample(lengths, seed=0).observations
    for dtype in {data.values.dtype, np.dtype(np.float64)}:
        x = mk.Sequences(data.values.astype(dtype), lengths)
        model.viterbi(x)
        model.smooth(x)
        mk.baum_welch(model, x, iterations=1)


def _run_analysis(emission: Emission) -> None:
    """Fit short and long data, and run the methods that have their own kernels."""
    model = _create_model(emission)
    for length in 200, 30_000:
        x = model.sample(length, seed=0).observations
        mk.fit(x, states=model.n_states, emission=type(emission), restarts=2)
        model.segments(x)
        model.forward(x)
        model.n_best(x, 2)
        model.sample_paths(x, seed=0)
        model.stream(lag=2, decode=True).update(x)
    model.viterbi(x[:200])
    mk.fit_chain(model.sample(200, seed=0).states).model.sample(10, seed=0)


def _run_timing() -> None:
    """Fit explicit durations, Hamilton's model, and chains in continuous time."""
    sample = _create_model(mk.Gaussian([0, 3], [1, 1])).sample([40] * 9, seed=0)
    times = np.tile(np.arange(40.0), 9)
    for data in sample.observations, sample.observations[0]:
        mk.fit(
            data, states=2, emission=mk.Gaussian, durations=mk.Poisson, restarts=1
        ).model.segments(data)
        mk.fit(
            data, states=2, emission=mk.Autoregressive.recipe(order=4, switching="mean"), restarts=1
        )
    data = sample.observations.with_times(times)
    for each in data, data.select_ranges(data.offsets[:1], data.lengths[:1]):
        mk.fit(each, states=2, emission=mk.Gaussian, restarts=1).model.segments(each)
    mk.fit_panel(data.with_values(sample.states))


def list_workloads(max_state_count: int) -> list[Callable[[], None]]:
    validate_integer(max_state_count, "max_states", 1, tuning.MAX_SPECIALIZED_STATE_COUNT)
    workloads: list[Callable[[], None]] = []
    for state_count, is_ordered in (3, False), (3, True), (20, True):
        for emission in _create_emissions(state_count):
            model = _create_model(emission, is_ordered)
            workloads += [partial(_run_inference, model, lengths) for lengths in ([40], [40] * 8)]
    for state_count in range(2, max_state_count + 1):
        lengths = [tuning.MIN_SPECIALIZED_STEP_COUNT // 64 + 1] * 64
        emissions = _create_emissions(state_count)
        workloads += [partial(_run_inference, _create_model(each), lengths) for each in emissions]
    levels = np.array([1.0, 5.0])
    others = [
        mk.StudentT(levels, levels, degrees=4 + levels),
        mk.GaussianMixture(np.full((2, 2), 0.5), np.outer(levels, [3, 4]), np.ones((2, 2))),
        mk.NegativeBinomial(levels**3, levels),
        mk.Autoregressive(levels, levels[:, None] / 10, levels),
        mk.Gamma(levels, levels),
    ]
    workloads.append(_run_timing)
    return workloads + [partial(_run_analysis, each) for each in _create_emissions(2) + others]
