"""Each library's calls for the four operations, and how to read their answers.

A library is a function of (model, sequences). It returns, by operation, the call to time and a
function from the call's result to the answer to compare: the total log-likelihood, the path, the
posteriors, or the transitions after EM.
"""

import functools
import logging

import numpy as np

import markovia as mk

from .cases import EM_ITERATIONS


def prepare_markovia(model, data, convert=lambda values: values):
    values, lengths = convert(data.values), data.lengths

    def create_sequences():
        """As the peers do, check the lengths on every call."""
        return mk.Sequences(values, lengths)

    def run_em():
        return mk.baum_welch(model, create_sequences(), iterations=EM_ITERATIONS, tolerance=None)

    return {
        "likelihood": (lambda: model.log_likelihood(create_sequences()), np.sum),
        "viterbi": (lambda: model.viterbi(create_sequences()), lambda path: path.indices),
        "smooth": (lambda: model.smooth(create_sequences()), np.asarray),
        "em": (run_em, lambda fit: fit.model.transitions),
    }


def convert_to_hmmlearn(model, implementation="scaling", iterations=EM_ITERATIONS):
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    emission, n = model.emission, model.n_states
    options = {"implementation": implementation, "init_params": "", "n_iter": iterations}
    options |= {"n_components": n, "tol": -np.inf}
    if isinstance(emission, mk.Categorical):
        peer = hmm.CategoricalHMM(n_features=len(emission.symbols), **options)
        peer.emissionprob_ = np.array(emission.probabilities)
    elif isinstance(emission, mk.Poisson):
        peer = hmm.PoissonHMM(**options)
        peer.lambdas_ = emission.rates.reshape(n, -1).copy()
    else:
        kind = "diag" if emission.covariances is None else "full"
        peer = hmm.GaussianHMM(covariance_type=kind, covars_prior=0.0, **options)
        peer.means_, peer.covars_ = (
            emission.means.reshape(n, -1).copy(),
            np.array(emission.density.covariances),
        )
    peer.startprob_, peer.transmat_ = np.array(model.start), np.array(model.transitions)
    return peer


def prepare_hmmlearn(model, data, implementation="scaling"):
    peer = convert_to_hmmlearn(model, implementation)
    arguments = data.values.reshape(len(data.values), -1), data.lengths
    return {
        "likelihood": (lambda: peer.score(*arguments), float),
        "viterbi": (lambda: peer.decode(*arguments), lambda result: result[1]),
        "smooth": (lambda: peer.predict_proba(*arguments), np.asarray),
        "em": (
            lambda: convert_to_hmmlearn(model, implementation).fit(*arguments),
            lambda fit: fit.transmat_,
        ),
    }


def prepare_hmmlearn_log(model, data):
    return prepare_hmmlearn(model, data, "log")


class CompiledCall:
    """A JAX function with its arguments. `executable` compiles it, and may run on any thread."""

    def __init__(self, function, *arguments):
        self.function, self.arguments = function, arguments

    @functools.cached_property
    def executable(self):
        import jax

        return jax.jit(self.function).lower(*self.arguments).compile()

    def __call__(self):
        import jax

        return jax.block_until_ready(self.executable(*self.arguments))


def map_sequences(function, start, transitions, scores):
    """Apply an inference function of dynamax to `scores` of shape (B, T, N)."""
    import jax

    if len(scores) == 1:  # Faster than a vmap over one sequence.
        return jax.tree.map(lambda a: a[None], function(start, transitions, scores[0]))
    return jax.vmap(lambda one: function(start, transitions, one))(scores)


def build_jax_problem(model, data):
    """The parameters and data as arrays, and functions for the scores and for the M-step."""
    import jax

    jax.config.update("jax_enable_x64", True)
    density, estimate, parameters = _translate_to_jax(model.emission)
    x = jax.numpy.asarray(data.values.reshape(len(data), data.lengths[0], -1))
    state = jax.tree.map(jax.numpy.asarray, (model.start, model.transitions, parameters))

    def compute_scores(parameters, x):
        return density(parameters, x.reshape(-1, x.shape[2])).reshape(*x.shape[:2], -1)

    def run_m_step(x, gamma, sequence_counts):
        counts = sequence_counts.sum(0)
        emission = estimate(x.reshape(-1, x.shape[2]), gamma.reshape(-1, gamma.shape[2]))
        return gamma[:, 0].mean(0), counts / counts.sum(1, keepdims=True), emission

    return state, x, compute_scores, run_m_step


def prepare_dynamax(model, data):
    """Its inference functions, jitted and vmapped, on densities and an M-step in plain JAX."""
    state, x, compute_scores, run_m_step = build_jax_problem(model, data)
    import jax
    from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

    def run_inference(function, state, x):
        return map_sequences(function, *state[:2], compute_scores(state[2], x))

    def run_em(state, x):
        def run_iteration(state, _):
            posterior = run_inference(hmm_smoother, state, x)
            return run_m_step(x, posterior.smoothed_probs, posterior.trans_probs), None

        return jax.lax.scan(run_iteration, state, length=EM_ITERATIONS)[0]

    def compile_call(function):
        return CompiledCall(function, state, x)

    def flatten_result(result):
        return np.asarray(result).reshape(-1, *result.shape[2:])

    return {
        "likelihood": (
            compile_call(lambda *a: run_inference(hmm_filter, *a).marginal_loglik),
            np.sum,
        ),
        "viterbi": (compile_call(lambda *a: run_inference(hmm_posterior_mode, *a)), flatten_result),
        "smooth": (
            compile_call(lambda *a: run_inference(hmm_smoother, *a).smoothed_probs),
            flatten_result,
        ),
        "em": (compile_call(run_em), lambda state: np.asarray(state[1])),
    }


def _translate_to_jax(emission):
    """A family's log density, its M-step and its parameters."""
    import jax.numpy as jnp
    from jax.scipy.special import gammaln

    def estimate_means(x, gamma):
        return gamma.T @ x / gamma.sum(0)[:, None]

    def estimate_categorical(x, gamma):
        counts = jnp.zeros(emission.probabilities.T.shape).at[x[:, 0]].add(gamma)
        return counts / counts.sum(0)

    def score_poisson(rates, x):
        return x @ jnp.log(rates).T - rates.sum(1) - gammaln(x + 1.0).sum(1, keepdims=True)

    def score_diagonal(parameters, x):
        means, variances = parameters
        squares = x**2 @ (1 / variances).T - 2 * x @ (means / variances).T
        return -0.5 * (squares + (means**2 / variances + jnp.log(2 * np.pi * variances)).sum(1))

    def score_full(parameters, x):
        means, covariances = parameters
        whitening = jnp.linalg.inv(jnp.linalg.cholesky(covariances))
        z = jnp.einsum("nij,tj->tni", whitening, x) - jnp.einsum("nij,nj->ni", whitening, means)
        return -0.5 * ((z**2).sum(2) + jnp.linalg.slogdet(2 * np.pi * covariances)[1])

    def estimate_gaussian(x, gamma):
        means = estimate_means(x, gamma)
        if emission.covariances is None:
            return means, estimate_means(x**2, gamma) - means**2
        squares = jnp.einsum("tn,ti,tj->nij", gamma / gamma.sum(0), x, x)
        return means, squares - means[:, :, None] * means[:, None]

    if isinstance(emission, mk.Categorical):
        return (
            lambda table, x: jnp.log(table)[x[:, 0]],
            estimate_categorical,
            emission.probabilities.T,
        )
    if isinstance(emission, mk.Poisson):
        return score_poisson, estimate_means, emission.rates.reshape(emission.n_states, -1)
    parameters = emission.means.reshape(emission.n_states, -1), emission.density.covariances
    return (
        score_diagonal if emission.covariances is None else score_full,
        estimate_gaussian,
        parameters,
    )


def prepare_pomegranate(model, data, device="cpu"):
    import torch
    from pomegranate import distributions
    from pomegranate.hmm import DenseHMM

    torch.set_default_dtype(torch.float64)
    emission, n = model.emission, model.n_states

    def create_distribution(i):
        row = [torch.tensor(np.atleast_1d(values[i])) for values in emission.parameters.values()]
        if isinstance(emission, mk.Categorical):
            return distributions.Categorical(row[0][None], check_data=False)
        if isinstance(emission, mk.Poisson):
            return distributions.Poisson(*row, check_data=False)
        kind = "diag" if emission.covariances is None else "full"
        return distributions.Normal(*row, covariance_type=kind, check_data=False)

    def build_peer():
        chain = {"edges": torch.tensor(model.transitions), "starts": torch.tensor(model.start)}
        options = {"max_iter": EM_ITERATIONS, "tol": 0.0, "check_data": False}
        return DenseHMM(
            [create_distribution(i) for i in range(n)], ends=torch.ones(n), **chain, **options
        ).to(device)

    def run_em():
        """Its M-step always learns ends, which the next E-step would use: time single steps."""
        for _ in range(EM_ITERATIONS):
            trained_peer = build_peer()
            trained_peer.summarize(x)
            trained_peer.from_summaries()
        return trained_peer

    def run_e_steps():
        """On a GPU, building the model would be most of the time."""
        for _ in range(EM_ITERATIONS):
            peer.summarize(x)
        return peer

    def read_transitions(trained_peer):
        if trained_peer is peer:
            peer.from_summaries()
        transitions = trained_peer.edges.exp().numpy(force=True)
        return transitions / transitions.sum(1, keepdims=True)

    peer = build_peer()
    x = torch.tensor(data.values.reshape(len(data), data.lengths[0], -1), device=device)
    return {
        "likelihood": (lambda: peer.log_probability(x), lambda logs: float(logs.sum())),
        "viterbi": (lambda: peer.viterbi(x), lambda path: path.numpy().ravel()),
        "smooth": (lambda: peer.predict_proba(x), lambda gamma: gamma.numpy().reshape(-1, n)),
        "em": (run_em if device == "cpu" else run_e_steps, read_transitions),
    }


#: Usually the fastest first. Those that cannot take ragged batches get equal lengths.
PEERS = {
    "dynamax": prepare_dynamax,
    "hmmlearn": prepare_hmmlearn,
    "hmmlearn log": prepare_hmmlearn_log,
    "pomegranate": prepare_pomegranate,
}
EQUAL_LENGTHS = {"dynamax", "pomegranate"}
