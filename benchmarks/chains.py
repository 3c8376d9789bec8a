"""Observable chains, streams and sampling."""

from functools import partial

import numpy as np
import quantecon
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.msm import MarkovStateModel
from scipy import sparse

import markovia as mk

from . import peers
from .cases import Case
from .timing import time_call, time_interleaved


def compare_with_peers():
    """deeptime is timed on counting alone, which is only the first part of its fit."""
    rng, steps = np.random.default_rng(0), 1_000_000
    for states in 3, 30, 300, 1000:
        transitions = rng.dirichlet(np.ones(states), states)
        ours, theirs, deeptime_chain = (
            mk.MarkovChain(transitions),
            quantecon.MarkovChain(transitions),
            MarkovStateModel(transitions),
        )
        x = ours.sample(steps, seed=0).states
        np.testing.assert_allclose(
            mk.fit_chain(x).model.transitions, quantecon.markov.estimate_mc(x).P
        )
        np.testing.assert_allclose(
            ours.stationary_distribution(), theirs.stationary_distributions[0]
        )
        comparisons = {
            "fit": [
                partial(mk.fit_chain, x),
                partial(quantecon.markov.estimate_mc, x),
                partial(TransitionCountEstimator(1, "sliding").fit, x),
            ],
            "sample": [
                partial(ours.sample, steps),
                partial(theirs.simulate, steps),
                partial(deeptime_chain.simulate, steps, start=0),
            ],
            "stationary": [
                lambda p=transitions: mk.MarkovChain(p).stationary_distribution(),
                lambda p=transitions: quantecon.MarkovChain(p).stationary_distributions,
            ],
            "stationary, against gth_solve alone": [
                ours.stationary_distribution,
                partial(quantecon.markov.gth_solve, transitions),
            ],
        }
        times = {
            name: time_interleaved(*calls, min_seconds=0.3) for name, calls in comparisons.items()
        }
        print(
            f"{states} states:",
            "; ".join(f"{name} {min(t[1:]) / t[0]:.2f}x" for name, t in times.items()),
        )


def measure_million_states():
    rng, states = np.random.default_rng(0), 1_000_000
    sources = np.repeat(np.arange(states), 3)
    neighbors = (sources + np.tile([-1, 0, 1], states)) % states
    for name, targets in (
        ("ring", neighbors),
        (
            "interlinked",
            np.where(neighbors == sources, rng.integers(states, size=len(neighbors)), neighbors),
        ),
    ):
        chain = mk.MarkovChain(
            sparse.csr_array((np.full(len(neighbors), 1 / 3), (sources, targets)))
        )
        (x, _), sampling = time_call(partial(chain.sample, 10 * states, seed=0))
        fitting = time_call(partial(mk.fit_chain, x, states=range(states)))[1]
        distribution, solving = time_call(chain.stationary_distribution)
        residual = np.abs(distribution @ chain.transitions - distribution).sum()
        print(
            f"{name}: sample {sampling:.1f} s, fit {fitting:.1f} s, classify "
            f"{time_call(chain.closed_classes)[1]:.1f} s, stationary {solving:.1f} s to "
            f"{residual:.0e}"
        )


def measure_streams_and_sampling():
    for family, size in ("categorical", 4), ("diagonal", 1), ("poisson", 1):
        model, data = Case(family, size, 8, "long").build_problem()
        stream, peer, x = model.stream(), peers.convert_to_hmmlearn(model), data.values
        (update_time,) = time_interleaved(partial(stream.update, x[0].item()))
        block, batch = time_interleaved(partial(stream.update, x), partial(model.filter, x))
        ours, theirs = time_interleaved(partial(model.sample, 10_000), partial(peer.sample, 10_000))
        print(
            f"{family}: one update {update_time * 1e6:.1f} microseconds; a block takes "
            f"{block / batch:.2f}x filter's time; sampling {theirs / ours:.0f}x hmmlearn"
        )


BENCHMARKS = [compare_with_peers, measure_million_states, measure_streams_and_sampling]
