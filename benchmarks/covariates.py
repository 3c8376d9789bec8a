"""Models with covariates, against statsmodels' Markov switching regression and dynamax."""

import functools
import time

import numpy as np
import polars as pl

import markovia as mk

from .datasets import DATA_DIRECTORY
from .peers import CompiledCall
from .timing import time_call, time_median

_OPTIMUM_TOLERANCE = 0.01  # In nats.
_MAX_PEER_SECONDS = 120


def simulate_problem(state_count, step_count, covariate_count=2, seed=0):
    """A Gaussian HMM whose transitions depend on normal covariates, with its data."""
    rng = np.random.default_rng(seed)
    covariates = rng.normal(size=(step_count, covariate_count))
    design = mk.Design.fit("x", mk.Sequences(np.zeros(step_count), [step_count], covariates))
    slopes = rng.normal(0, 0.7, (state_count, state_count, covariate_count))
    model = mk.HMM(
        np.full(state_count, 1 / state_count),
        0.85 * np.eye(state_count) + 0.15 / state_count,
        mk.Gaussian(2.0 * np.arange(state_count), rng.uniform(0.5, 1.5, state_count)),
        transition_effects=mk.Effects(design, slopes),
    )
    return model, model.sample([step_count], covariates=covariates, seed=rng).observations


def _stack_logits(model):
    """Shape (P, N, N): the log odds of the transitions against the last state."""
    coefficients = np.array(list(model.transition_coefficients.values()))
    return coefficients - coefficients[:, :, -1:]


def _create_statsmodels(values, state_count, transition_covariates=None, **options):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    if transition_covariates is not None:
        options |= {"exog_tvtp": np.c_[np.ones(len(values)), transition_covariates]}
        options |= {"switching_variance": True}
    return MarkovRegression(values, state_count, **options)


def _convert_parameters(peer, model):
    """The parameter vector of statsmodels' `peer`, for a model from `simulate_problem`."""
    parameters, logits = np.empty(peer.k_params), _stack_logits(model)
    for state in range(model.n_states):
        parameters[peer.parameters[state, "regime_transition"]] = logits[:, state, :-1].T.ravel()
        parameters[peer.parameters[state, "exog"]] = model.emission.means[state]
        parameters[peer.parameters[state, "variance"]] = model.emission.variances[state]
    return parameters


def _prepare_dynamax(model, data):
    """Calls with the matrices precomputed inside the jitted function, and built at each step."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_filter

    def compute_likelihood(is_lazy, start, logits, means, variances, values, features):
        scores = jax.scipy.stats.norm.logpdf(values[:, None], means, jnp.sqrt(variances))

        def build_matrices(rows):
            return jax.nn.softmax(jnp.tensordot(rows, logits, 1), axis=-1)

        if is_lazy:
            return hmm_filter(
                start, None, scores, lambda t: build_matrices(features[t])
            ).marginal_loglik
        return hmm_filter(start, build_matrices(features), scores).marginal_loglik

    features = np.roll(np.c_[np.ones(len(data.values)), data.covariates["x"]], -1, axis=0)
    emission = model.emission
    arrays = model.start, _stack_logits(model), emission.means, emission.variances, data.values
    arguments = tuple(map(jnp.asarray, (*arrays, features)))
    return [
        CompiledCall(functools.partial(compute_likelihood, each), *arguments) for each in (0, 1)
    ]


def time_likelihoods():
    """Every library has its data prepared once, as it would be for an optimizer."""
    for step_count in 1000, 1_000_000:
        for state_count, covariate_count in (2, 1), (3, 2), (5, 4):
            model, data = simulate_problem(state_count, step_count, covariate_count)
            peer = _create_statsmodels(data.values, state_count, data.covariates["x"])
            parameters = _convert_parameters(peer, model)
            peer.initialize_known(model.start)  # It applies the first matrix twice to this.
            matrix = model.compute_transitions(data.covariates["x"][:1])[0]
            model = model.changed(start=model.start @ matrix @ matrix)
            calls = [functools.partial(peer.loglike, parameters), *_prepare_dynamax(model, data)]
            for call in calls:
                np.testing.assert_allclose(call(), model.log_likelihood(data), rtol=1e-9)
            calls.insert(0, functools.partial(model.log_likelihood, data))
            rounds = [[time_median(call, 0.1, 1) for call in calls] for _ in range(5)]
            ours, statsmodels, *dynamax = np.median(rounds, axis=0)
            print(
                f"{step_count:9,} steps, {state_count} states, {covariate_count} covariates:"
                f" {1e6 * ours:9,.0f} us, statsmodels {statsmodels / ours:5.1f}x,"
                f" dynamax {min(dynamax) / ours:5.1f}x",
                flush=True,
            )


def _time_restarts(peer, optimum, seed):
    """Seconds until statsmodels reaches `optimum`: its default fit, then its random search."""
    start_time, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start_time) < _MAX_PEER_SECONDS:
        try:
            options = {"search_reps": 20, "rng": 1000 * seed + count} if count else {}
            value = peer.loglike(peer.fit(return_params=True, **options))
        except np.linalg.LinAlgError, RuntimeError:
            value = -np.inf
        count += 1
        if value > optimum - _OPTIMUM_TOLERANCE:
            return time.perf_counter() - start_time, count
    return elapsed, np.inf


def _compare_fits(name, create_data, peer, **options):
    def run_fit(seed):
        return mk.fit(create_data(), states=peer.k_regimes, pseudocounts=0, seed=seed, **options)

    result = run_fit(0)
    ours = np.mean([time_call(functools.partial(run_fit, seed))[1] for seed in range(1, 4)])
    optimum = result.log_likelihood
    if result.model.transition_effects:  # Its start differs, so it refines our estimate.
        optimum = peer.loglike(
            peer.fit(_convert_parameters(peer, result.model), em_iter=0, return_params=True)
        )
    runs = [_time_restarts(peer, optimum, 0)]
    runs += [_time_restarts(peer, optimum, seed) for seed in (1, 2) if runs[0][0] < 20]
    theirs, count = np.mean(runs, axis=0)
    print(
        f"{name:42} {ours:6.3f} s, statsmodels {theirs:7.2f} s in {count:.1f} calls,"
        f" {theirs / ours:6.1f}x",
        flush=True,
    )


def time_simulated_fits():
    for state_count, step_count in (2, 1000), (3, 3000), (2, 100_000):
        data = simulate_problem(state_count, step_count, seed=1)[1]
        values, covariates = data.values, data.covariates["x"]
        _compare_fits(
            f"{step_count:,} steps, {state_count} states, on transitions",
            functools.partial(mk.Sequences, values, [step_count], covariates),
            _create_statsmodels(values, state_count, covariates),
            emission=mk.Gaussian,
            transition_formula="x",
        )


def time_public_fits():
    if not (DATA_DIRECTORY / "series").exists():
        return print("needs the public data: set MARKOVIA_DATA")
    funds = pl.read_csv(DATA_DIRECTORY / "series/fedfunds.csv")
    funds = funds.with_columns(previous=pl.col("fedfunds").shift())[4:]
    regressors = funds["previous", "ogap", "inf"].to_numpy()
    for state_count in 2, 3:
        _compare_fits(
            f"Federal funds, {state_count} states",
            lambda: funds,
            _create_statsmodels(funds["fedfunds"].to_numpy(), state_count, exog=regressors),
            emission=mk.Regression.recipe("fedfunds ~ previous + ogap + inf", shared="variances"),
            stationary=True,
        )
    speed = pl.read_csv(DATA_DIRECTORY / "series/speed.csv")["rt", "Pacc"]
    _compare_fits(
        "Response times, on transitions",
        lambda: speed,
        _create_statsmodels(speed["rt"].to_numpy(), 2, np.roll(speed["Pacc"], 1)),
        emission=mk.Gaussian,
        transition_formula="lag(Pacc, 1)",
    )


def measure_optima():
    """How many of 20 seeds reach each published maximum."""
    if not (DATA_DIRECTORY / "series").exists():
        return print("needs the public data: set MARKOVIA_DATA")
    names = "elk", "speed", "fedfunds", "seatbelts"
    elk, speed, funds, seatbelts = (
        pl.read_csv(DATA_DIRECTORY / f"series/{name}.csv") for name in names
    )
    tracks = mk.Sequences.from_frame(elk, ["step_km", "angle"], sequence="ID")
    movement = {
        "emission": mk.Product.recipe([mk.Gamma, mk.VonMises]),
        "transition_formula": "dist_water",
    }
    formula = "fedfunds ~ lag(fedfunds, 1) + ogap + inf"
    policy = {"emission": mk.Regression.recipe(formula, shared="variances"), "stationary": True}
    deaths = mk.Regression.recipe("DriversKilled ~ law + periodic(month, 12)", mk.Poisson)
    for name, data, options, optimum in [
        ("Elk", tracks, movement, -1884.746642),
        (
            "Response times",
            speed["rt", "Pacc"],
            {"emission": mk.Gaussian, "transition_formula": "lag(Pacc, 1)"},
            -44.199479,
        ),
        ("Federal funds", funds[3:], policy, -229.25614),
        ("Federal funds, 3 states", funds[3:], policy | {"states": 3}, -180.80562),
        ("Seatbelts", seatbelts, {"emission": deaths}, -819.091883),
    ]:
        run_fit = functools.partial(mk.fit, data, pseudocounts=0, **{"states": 2} | options)
        values = np.array([run_fit(seed=seed).log_likelihood for seed in range(20)])
        print(f"{name:24} {values.max():14.6f} {np.sum(values > optimum - 1e-4)} of 20", flush=True)


def measure_coverage(seed_count=400):
    """Of 95% intervals, after default fits of 150 sequences of 10 steps."""
    lengths, rng, hits = [10] * 150, np.random.default_rng(0), []
    covariates = {"depth": rng.normal(30, 10, 1500), "wind": rng.normal(size=1500)}
    data = mk.Sequences(np.zeros(1500), lengths, covariates)
    depth, wind = (mk.Design.fit(name, data) for name in covariates)
    model = mk.HMM(
        [0.4, 0.6],
        [[0.85, 0.15], [0.2, 0.8]],
        mk.Regression(wind, [[0.5, 0.3], [2.2, -0.2]], mk.Poisson),
        transition_effects=mk.Effects(depth, [[[0], [0.08]], [[-0.05], [0]]]),
        start_effects=mk.Effects(wind, [[0], [0.7]]),
    )
    expected = model.transition_model.report_parameters() | model.emission.parameters
    names = "transition_coefficients", "start_coefficients", "coefficients"
    for seed in range(seed_count):
        intervals = mk.fit(
            model.sample(covariates=data, seed=seed).observations,
            states=2,
            emission=mk.Regression.recipe("wind", mk.Poisson),
            transition_formula="depth",
            start_formula="wind",
        ).intervals()
        pairs = ((intervals[name], expected[name]) for name in names)
        hits.append([((each.lower <= x) & (x <= each.upper))[x != 0] for each, x in pairs])
    for name, rows in zip(names, zip(*hits, strict=True), strict=True):
        print(f"{name:24}", *(f"{rate:.1%}" for rate in np.mean(rows, axis=0)))


BENCHMARKS = [
    time_likelihoods,
    time_simulated_fits,
    time_public_fits,
    measure_optima,
    measure_coverage,
]
