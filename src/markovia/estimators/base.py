"""The methods that all estimators share, which delegate to markovia's models and training loop."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array, check_random_state

from ..backends.selection import get_backend
from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.domains import SIMPLEX, Domain
from ..core.errors import prefix_errors
from ..core.validation import (
    broadcast_array,
    validate_array,
    validate_choice,
    validate_integer,
    validate_non_negative_array,
    validate_shape,
)
from ..data.frames import find_column_indices, is_frame
from ..data.sequences import Sequences
from ..emissions.base import Emission
from ..models.chain import MarkovChain
from ..models.hmm import HMM
from ..training.dataset import InMemoryDataset
from ..training.em import EMRun
from ..training.loop import TrainingLoop
from ..training.monitor import Progress, TrainingMonitor
from ..training.template import MAX_STATE_COUNT
from .monitor import Monitor, print_iteration

type RandomState = int | np.random.RandomState | None
#: Maps a letter of `params` or `init_params` to its attribute and its parameter name in markovia.
type ParameterCodes = dict[str, tuple[str, str]]

#: With so few iterations, the caller is stepping through EM, and expects an unconverged start.
_MAX_STEPPING_ITERATIONS = 1

_logger = logging.getLogger("markovia.estimators")


def _draw_seed(random_state: RandomState) -> int:
    return int(check_random_state(random_state).randint(2**31))


def validate_column_count(model: HMM, data: Sequences) -> None:
    if (count := as_matrix(data.values).shape[1]) != model.emission.n_columns:
        raise ValueError(
            f"X has {count} features, but the estimator has {model.emission.n_columns}"
        )


class Estimator(BaseEstimator):  # type: ignore[misc]
    """The base class of the estimators, for N states and T observations with D columns.

    As in hmmlearn, the parameter attributes may be assigned instead of fitted.

    Attributes:
        startprob_: The start probabilities, of shape (N,).
        transmat_: The transition matrix, of shape (N, N).
        n_features: After `fit`, the number of symbols of a `CategoricalHMM`, or else D.
        n_features_in_: D, after `fit`.
        feature_names_in_: The column names, after `fit` on a data frame. Later frames are
            matched to them by name.
    """

    n_features: int | None
    n_init: int | None
    _emission_codes: ClassVar[ParameterCodes] = {}

    def _store_arguments(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` unchanged and unvalidated, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    # The conversion between attributes and models.

    @property
    def _parameter_codes(self) -> ParameterCodes:
        chain_codes = {"s": ("startprob_", "start"), "t": ("transmat_", "transitions")}
        return chain_codes | self._emission_codes

    def _build_emission(self) -> Emission:
        """Build the emission that the parameter attributes describe."""
        raise NotImplementedError

    def _create_emission(self, data: Sequences) -> Emission:
        """Create a template for training on `data`."""
        raise NotImplementedError

    def _create_placeholder(self, data: Sequences) -> Emission:
        """Create an emission with the shapes of that template, and with no variance floor."""
        return self._create_emission(data)

    def _read_array(self, attribute: str, domain: Domain, *shape: int | None) -> Floats:
        """Validate an attribute under its own name. None in `shape` allows any length."""
        values = domain.validate_values(getattr(self, attribute), attribute, len(shape))
        expected = tuple(size or actual for size, actual in zip(shape, values.shape, strict=True))
        validate_shape(values.shape, expected, attribute, self._describe_sizes())
        return values

    def _describe_sizes(self) -> str:
        names = (name for name in ("n_components", "n_mix") if hasattr(self, name))
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _read_parameter(self, attribute: str, column_count: int | None = None) -> Floats:
        """Validate a parameter attribute, and convert it from hmmlearn's shape to markovia's."""
        count = self.n_components
        shapes = {"startprob_": (count,), "transmat_": (count, count)}
        return self._read_array(attribute, SIMPLEX, *shapes.get(attribute, (count, None)))

    def _convert_to_attribute(self, attribute: str, values: Floats, column_count: int) -> Floats:
        """Convert a parameter from markovia's shape to hmmlearn's."""
        return values

    def _set_parameter_attributes(self, model: HMM) -> None:
        self.n_features_in_ = column_count = model.emission.n_columns
        self.n_features = len(model.emission.vocabularies[0] or ()) or column_count
        for attribute, name in self._parameter_codes.values():
            values = self._convert_to_attribute(attribute, model.parameters[name], column_count)
            setattr(self, attribute, np.array(values))

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, attribute) for attribute, _ in self._parameter_codes.values())

    def to_markovia(self) -> HMM:
        """Build the model that the parameter attributes describe.

        Returns:
            An immutable `HMM`, which later changes to the estimator do not affect.

        Raises:
            NotFittedError: A parameter attribute is missing.
            ValueError: A parameter attribute is invalid, or does not match `n_components`.
        """
        if not self.__sklearn_is_fitted__():
            names = ", ".join(name.lstrip("_") for name, _ in self._parameter_codes.values())
            raise NotFittedError(f"{type(self).__name__} is not fitted: call fit, or set {names}")
        validate_choice(self.implementation, "implementation", "log", "scaling")
        chain = map(self._read_parameter, ["startprob_", "transmat_"])
        return HMM(next(chain), next(chain), self._build_emission())

    def _build_sequences(self, X: Any, lengths: ArrayLike | None) -> Sequences:
        if not is_frame(X):
            X = _validate_table(X)
        elif hasattr(self, "feature_names_in_"):
            find_column_indices(self.feature_names_in_, X.columns)  # Reports a missing column.
            X = X[list(self.feature_names_in_)]
        return Sequences(X, [len(X)] if lengths is None else lengths)

    # Training.

    def _validate_arguments(self) -> None:
        validate_integer(self.n_components, "n_components", 1)
        validate_integer(self.n_iter, "n_iter", 0)
        if self.n_init is not None:
            validate_integer(self.n_init, "n_init", 1, 100_000)
        if not isinstance(self.tol, Real | None):
            raise ValueError(f"tol must be a number or None, not {self.tol!r}")
        validate_choice(self.algorithm, "algorithm", "viterbi", "map")
        validate_choice(self.implementation, "implementation", "log", "scaling")

    def _record_column_names(self, X: Any) -> None:
        self.__dict__.pop("feature_names_in_", None)
        columns = list(getattr(X, "columns", ()))
        if is_frame(X) and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.array(columns, object)

    def _find_assigned_codes(self, list_attributes: Callable[[str], Iterable[str]]) -> list[str]:
        """The letters that are not in `init_params`, and whose attributes are all assigned."""
        codes = []
        for code in self._parameter_codes:
            attributes = list(list_attributes(code))
            if not all(hasattr(self, attribute) for attribute in attributes):
                continue
            if code not in self.init_params:
                codes.append(code)
            elif not hasattr(self, "n_features_in_"):  # They are not those of an earlier fit.
                message = "%s is assigned, but will be overwritten, because init_params contains %r"
                _logger.warning(message, attributes[0].lstrip("_"), code)
        return codes

    def _list_untrained_names(self) -> list[str]:
        codes = self._parameter_codes.items()
        return [name for code, (_, name) in codes if code not in self.params]

    def _build_template(self, data: InMemoryDataset, is_resumed: bool = False) -> HMM:
        """A model with uniform transitions. If `is_resumed`, it needs only the right shapes."""
        count = validate_integer(self.n_components, "n_components", 1, MAX_STATE_COUNT)
        with prefix_errors(f"in X with n_samples={data.step_count}, "):
            uniform = np.full((count, count), 1 / count)
            if is_resumed:
                return HMM(uniform[0], uniform, self._create_placeholder(data.sequences))
            if count > data.step_count:
                raise ValueError(f"there are fewer samples than n_components={count}")
            template = HMM(uniform[0], uniform, self._create_emission(data.sequences))
            if not data.count_observed(template):
                raise ValueError("every observation is missing")
        return template

    def _create_initial_values(
        self, template: HMM, data: Sequences, needs_locations: bool
    ) -> dict[str, Floats]:
        """The parameters of a single start that follow hmmlearn's rules, not `Initializer`'s."""
        return {}

    def _read_argument(self, name: str, shape: tuple[int, ...]) -> Floats:
        """Broadcast a constructor argument to `shape`. None stands for 0."""
        values = 0.0 if getattr(self, name) is None else getattr(self, name)
        return broadcast_array(validate_array(values, name, *range(5)), shape, name)

    def _read_counts(self, name: str, shape: tuple[int, ...]) -> Floats:
        """As `_read_argument`, for values that cannot be negative."""
        return validate_non_negative_array(self._read_argument(name, shape), name, len(shape))

    @property
    def _has_single_start(self) -> bool:
        return self.n_init == 1 if self.n_init else bool(self.n_iter <= _MAX_STEPPING_ITERATIONS)

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(_draw_seed(self.random_state))

    def _create_run(self, data: InMemoryDataset) -> tuple[EMRun, bool]:
        """The run to converge, and whether it may be accelerated."""
        raise NotImplementedError

    def _store_run(self, run: EMRun) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _get_reported_value(self, progress: Progress) -> float:
        """The value for the history of `monitor_`."""
        return progress.log_likelihood

    @cached_property
    def monitor_(self) -> Any:
        """The `Monitor` of the last fit. A `ConvergenceMonitor` may be assigned to it."""
        return Monitor(self.tol, self.n_iter, self.verbose)

    def fit(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Self:
        """Estimate the parameters in `params`, after initializing those in `init_params`.

        An assigned attribute that is not in `init_params` is its parameter's initial value.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the S sequences in `X`. By default, `X` is one sequence.

        Returns:
            This estimator, with its parameter attributes and `monitor_` set.

        Raises:
            ValueError: The data or an argument of the estimator is invalid.
        """
        self._validate_arguments()
        self._record_column_names(X)
        self._fit_sequences(self._build_sequences(X, lengths))
        return self

    @np.errstate(under="ignore")  # Negligible posteriors underflow.
    def _fit_sequences(self, data: Sequences) -> None:
        record = Monitor(self.tol, self.n_iter, self.verbose)
        custom_monitor = None if isinstance(self.monitor_, Monitor) else self.monitor_
        getattr(custom_monitor, "_reset", lambda: None)()

        def report_progress(progress: Progress) -> None:
            record.history.append(self._get_reported_value(progress))
            if custom_monitor is None and self.verbose:
                print_iteration(record.history)
            elif custom_monitor and progress.done:
                custom_monitor.report(run.history[-2])
                if custom_monitor.converged:
                    raise StopIteration

        run, is_accelerated = self._create_run(InMemoryDataset(data))
        has_tolerance = custom_monitor is None and self.tol is not None and self.tol >= 0
        tolerance = min(self.tol, 1e300) / len(data.values) if has_tolerance else None
        loop = TrainingLoop(self.n_iter, tolerance, is_accelerated)
        record.converged = loop.run_interruptibly(
            lambda: run, lambda _, converged: converged, TrainingMonitor(report_progress)
        )
        record.iter = len(record.history) - 1
        self._store_run(run)
        self.monitor_ = custom_monitor or record

    # Inference.

    def _prepare_inference(self, X: Any, lengths: ArrayLike | None) -> tuple[HMM, Sequences]:
        model, data = self.to_markovia(), self._build_sequences(X, lengths)
        validate_column_count(model, data)
        return model, data

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Compute the log-likelihood.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the S sequences in `X`. By default, `X` is one sequence.

        Returns:
            The sum over all sequences.
        """
        model, data = self._prepare_inference(X, lengths)
        return float(np.sum(model.log_likelihood(data)))

    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Compute the posterior state probabilities.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the S sequences in `X`. By default, `X` is one sequence.

        Returns:
            An array of shape (T, N).
        """
        model, data = self._prepare_inference(X, lengths)
        return model.smooth(data)

    def score_samples(self, X: ArrayLike, lengths: ArrayLike | None = None) -> tuple[float, Floats]:
        """Compute `score` and `predict_proba` in one forward-backward pass.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the S sequences in `X`. By default, `X` is one sequence.

        Returns:
            The total log-likelihood, and the posteriors of shape (T, N).
        """
        model, data = self._prepare_inference(X, lengths)
        source = model.bind_observations(data)
        posteriors, log_likelihoods = get_backend().run_forward_backward(model.table, source)
        return float(log_likelihoods.sum()), data.restore_row_order(posteriors)

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, Integers]:
        """Find the most probable state path.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the S sequences in `X`. By default, `X` is one sequence.
            algorithm: "viterbi", or "map" for posterior decoding. By default, the estimator's.

        Returns:
            The total log probability of the path, and its state indices of shape (T,).
        """
        model, data = self._prepare_inference(X, lengths)
        algorithm = validate_choice(algorithm or self.algorithm, "algorithm", "viterbi", "map")
        path = model.viterbi(data) if algorithm == "viterbi" else model.posterior_path(data)
        return float(np.sum(path.log_probability)), path.indices

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Integers:
        """Find the state path, as `decode` does.

        Args:
            X: Observations of shape (T, D), as an array or a data frame.
            lengths: The lengths of the S sequences in `X`. By default, `X` is one sequence.

        Returns:
            State indices of shape (T,).
        """
        return self.decode(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, currstate: int | None = None
    ) -> tuple[Array, Integers]:
        """Sample one sequence.

        Args:
            n_samples: Its length, T.
            random_state: A seed or generator. By default, the estimator's.
            currstate: The first state. By default, it is drawn from `startprob_`.

        Returns:
            The observations of shape (T, D), and the state indices of shape (T,).
        """
        model = self.to_markovia()
        if currstate is not None:
            model = model.changed(start=model.chain.distribution(0, currstate))
        seed = _draw_seed(self.random_state if random_state is None else random_state)
        states, observations = model.sample(n_samples, seed=seed)
        return as_matrix(observations), states

    def get_stationary_distribution(self) -> Floats:
        """Return the stationary distribution of `transmat_`, with shape (N,)."""
        return MarkovChain(self.transmat_).stationary_distribution()


def _validate_table(X: Any) -> Any:
    """Refuse sparse, complex and empty input as scikit-learn does, which is slow on small input."""
    if isinstance(X, np.ndarray) and X.size and X.dtype.kind in "iuf":
        return X
    return check_array(
        X, dtype=None, ensure_2d=np.ndim(X) != 1, ensure_all_finite=False, input_name="X"
    )
