"""The base class of all emission families, and the types that its methods return."""

import itertools
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import CallbackDensity, Density
from ..backends.observations import NumericObservations, ValidatedObservations
from ..backends.statistics import Statistics
from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.component import Component
from ..core.labels import Axis, ParameterLabels
from ..core.serialization import Serializable
from ..core.validation import validate_choice, validate_shape
from ..data.formulas import Design
from ..data.sequences import Sequences
from ..data.vocabulary import Vocabulary

#: The keyword arguments of a family's `initial`. Each family has different ones.
type Options = Mapping[str, Any]
#: Statistics of shape (N, K), and the sampling variance of each for one observation.
type SortKeys = tuple[Floats, Floats]


class Marginals(Protocol):
    """Univariate distributions in an array of shape (N, D), against which `x` broadcasts.

    The method names are those of SciPy's frozen distributions, which satisfy this protocol.
    """

    def mean(self) -> Floats | float: ...
    def var(self) -> Floats | float: ...
    def cdf(self, x: Floats | float, /) -> Floats | float: ...
    def sf(self, x: Floats | float, /) -> Floats | float: ...


class ParameterTable(NamedTuple):
    """Parameters for a model summary, with a row of `values` for each state."""

    title: str
    header: Sequence[object]
    values: Floats
    has_probabilities: bool = False


class Emission(Component, Serializable):
    """The distribution of an observation in each of N states, as one immutable object.

    A custom family subclasses `Emission` and defines these members in NumPy:

    | Member | Purpose | Required |
    | --- | --- | --- |
    | `domains` | Maps each parameter's name to its domain, such as `POSITIVE` | Yes |
    | `log_density(x)` | Scores observations | Yes |
    | `statistics(x, weights)` | Sufficient statistics, for the E-step | Yes |
    | `updated(statistics, keep)` | The M-step | Yes |
    | `sample(states, rng)` | Draws observations | Yes |
    | `initial(data, n_states)` | A template for initialization | By `fit` |
    | `marginals()` | Each column's distribution | By forecasts, residuals and plots |
    | `compute_gradients(statistics)` | Replaces central differences | No |
    | `n_columns` | The number of columns, D | If D > 1 |

    The methods may run on several threads at once, and never receive a wholly missing step. The
    members that are marked as hooks are called only by the library, and have working defaults.

    Args:
        **parameters: An array for each name in `domains`, with N rows and at most 4 dimensions.
            Each becomes a read-only attribute.

    Raises:
        ValueError: If a parameter is absent or outside its domain, or the row counts differ.
    """

    def __init_subclass__(cls) -> None:
        """Disable inherited gradients and continuity if they are older than what they describe."""
        super().__init_subclass__()
        if "marginals" in vars(cls) and "is_continuous" not in vars(cls):
            cls.is_continuous = False
        names = {"compute_gradients", "log_density", "statistics"}
        owner = next(base for base in cls.__mro__ if names & vars(base).keys())
        if "compute_gradients" not in vars(owner):
            cls.compute_gradients = Component.compute_gradients  # type: ignore[method-assign]

    def __init__(self, **parameters: ArrayLike) -> None:
        if parameters.keys() != self.domains.keys():
            expected = f"the keyword arguments {list(self.domains)}"
            raise ValueError(f"{type(self).__name__} takes {expected}, got {list(parameters)}")
        for name, domain in self.domains.items():
            values = domain.validate_values(parameters[name], name, 1, 2, 3, 4)
            self._set_fields(**{name: values})
            if len(values) != self.n_states:
                raise ValueError(f"{name} has {len(values)} rows, but n_states is {self.n_states}")

    @abstractmethod
    def log_density(self, x: Array) -> Floats:
        """Compute the log density, or log probability, of each observation in each state.

        Args:
            x: Observations of shape (T,) if D is 1, and otherwise (T, D) with NaN where missing.

        Returns:
            Shape (T, N), with -inf for an impossible observation. NaN and +inf are errors.
        """

    @abstractmethod
    def statistics(self, x: Array, weights: Floats) -> Statistics:
        """Compute the sufficient statistics that `updated` takes.

        Args:
            x: Observations, as for `log_density`.
            weights: Posterior state probabilities of shape (T, N).

        Returns:
            Any object, such as an array, for which `+` merges the statistics of two blocks.
        """

    @abstractmethod
    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        """Draw an observation for each state index.

        Args:
            states: State indices of shape (T,).
            rng: The source of random numbers.

        Returns:
            Shape (T,) or (T, D).
        """

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        """Create a template for `fit`, which replaces its values during initialization.

        Args:
            data: The training data, or a sample of it.
            n_states: The number of states, N.

        Returns:
            Any valid emission with N states and the columns of `data`.
        """
        raise ValueError(
            f"{cls.__name__} does not define `initial`, so training needs an initial model: "
            "use fit(initial=model) or baum_welch"
        )

    def marginals(self) -> Marginals:
        """Return the marginal distribution of each column in each state.

        Returns:
            An object with `mean()`, `var()`, `cdf(x)` and `sf(x)` whose parameters have shape
            (N, D), such as a frozen SciPy distribution.

        Raises:
            ValueError: If the family does not define it.
        """
        raise ValueError(f"{type(self).__name__} does not define `marginals`")

    @property
    def n_columns(self) -> int:
        """The number of columns in an observation, D."""
        return 1

    @property
    def n_states(self) -> int:
        """The number of states, N."""
        return len(getattr(self, next(iter(self.domains))))

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that recreate this emission, by name."""
        return self.parameters | {name: getattr(self, name) for name in self._config_fields}

    def replace(self, **parameters: ArrayLike) -> Self:
        """Return a copy with new values for some parameters.

        Args:
            **parameters: New values by name, each with the shape of the current value.

        Raises:
            ValueError: If a name is unknown, a shape differs or a value is outside its domain.
        """
        current, validated = self.parameters, {}
        for name, values in parameters.items():
            validate_choice(name, f"a parameter of {type(self).__name__}", *current)
            validate_shape(np.shape(values), current[name].shape, name, "its current value")
            validated[name] = self.domains[name].validate_values(values, name, current[name].ndim)
        return self.replace_unchecked(**validated)

    # Hooks for models: the columns, prediction and summaries.

    #: Hook: the number of earlier observations on which the density depends.
    lag_count = 0
    #: Hook: the number of earlier states on which it depends. See `expand_histories`.
    state_lag_count = 0
    #: Hook: True if no value of any column has a positive probability, which saves work.
    is_continuous = False
    #: The constructor arguments that are saved but not estimated.
    _config_fields: ClassVar[tuple[str, ...]] = ()
    #: By parameter, what its second axis counts, if that is not the columns.
    _axis_nouns: ClassVar[Mapping[str, str]] = {}

    @property
    def vocabularies(self) -> list[tuple[Any, ...] | None]:
        """Hook: the symbols of each column, or None for a numeric column."""
        return [getattr(self, "symbols", None)] * self.n_columns

    @property
    def circular_mask(self) -> list[bool]:
        """Hook: whether each column is an angle."""
        return [False] * self.n_columns

    @property
    def designs(self) -> list[Design]:
        """Hook: the fitted formulas through which the distribution depends on covariates."""
        return []

    def bind_covariates(self, data: Sequences, rows: slice | Integers) -> Emission:
        """Hook: a copy whose row-wise methods apply to exactly the `rows` of `data`'s covariates.

        A row that has no valid covariates scores as missing, gives NaN from `compute_cdf` and
        `impute_values`, and is sampled at the mean of the covariates.
        """
        return self

    def expand_histories(self, histories: Integers) -> Emission:
        """Hook: with `state_lag_count` P, an emission with a state for each row of `histories`.

        A row has P + 1 consecutive state indices, oldest first. `updated` takes its statistics.
        """
        raise NotImplementedError

    def describe_histories(self, histories: Integers) -> Density:
        """Hook: the density of `expand_histories(histories)`."""
        return self.expand_histories(histories).density

    def select_states(self, states: Integers) -> Emission:
        """Hook: the emission of the state indices `states`, in that order."""
        selected = {name: values[states] for name, values in self.parameters.items()}
        return self.replace_unchecked(**selected)

    def sample_sequences(
        self, paths: Sequences, rng: np.random.Generator, past: Array | None = None
    ) -> Array:
        """Hook: `sample` along `paths`, with `rng`. With lags, each continues the rows `past`."""
        return self.sample(paths.values, rng)

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        """Hook: P(X <= x), or P(X > x) if `upper`, at each step of `data`; shape (T, N, D)."""
        marginals = self.marginals()
        return np.asarray((marginals.sf if upper else marginals.cdf)(x[:, None, :]))

    def impute_values(self, weights: Floats, x: Array) -> Array:
        """Hook: `x` of shape (T, D) with missing values imputed from (T, N) state `weights`."""
        return np.where(np.isnan(x), weights @ self.marginals().mean(), x)

    def compute_moments(self, row_count: int) -> Floats:
        """Hook: shape (2, `row_count`, N, D): means and variances; NaN for symbols and angles."""
        moments = np.full((2, 1, self.n_states, self.n_columns), np.nan)
        if not any(self.vocabularies) and not any(self.circular_mask):
            marginals = self.marginals()
            with np.errstate(over="ignore", invalid="ignore"):  # SciPy also computes the kurtosis.
                moments[0], moments[1] = marginals.mean(), marginals.var()
        return np.broadcast_to(moments, (2, row_count, *moments.shape[2:]))

    def label_parameters(
        self, states: Sequence[Hashable], columns: Sequence[Hashable]
    ) -> dict[str, ParameterLabels]:
        """Hook: the labels of each of `report_parameters`, from the names of states and columns."""
        labels, symbols = {}, self.vocabularies[0]
        for name, values in self.report_parameters().items():
            axes = [Axis("state", states)] if len(values) == len(states) else []
            for size in values.shape[len(axes) :]:
                if len(axes) == values.ndim - 1 and (terms := self.report_domains[name].labels):
                    axes.append(Axis("term", terms))
                elif len(axes) == 1 and (noun := self._axis_nouns.get(name)):
                    axes.append(Axis("term", [f"{noun} {index + 1}" for index in range(size)]))
                elif symbols and size == len(symbols):
                    axes.append(Axis("term", symbols))
                else:
                    is_column = size == len(columns)
                    axes.append(Axis("column", columns) if is_column else Axis("term", range(size)))
            labels[name] = ParameterLabels(name, axes, columns[0] if len(columns) == 1 else None)
        return labels

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        """Hook: the parameter tables of a summary. `columns` names the columns of the data."""
        return list_parameter_tables(self.parameters, columns)

    # Hooks for training.

    #: Hook: whether `updated` only increases its objective, so that labeled data needs iterations.
    has_iterative_update = False

    @classmethod
    def _expand_options(cls, options: Options, shape: tuple[int, int]) -> list[Options]:
        """The alternatives that `options` allow for data of shape (T, D), simplest first."""
        return [options]

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        """Hook: T feature vectors of `data`, for k-means initialization. `rng` may vary them."""
        return NumericObservations(data, None).table.astype(np.float64)

    def perturb_parameters(self, data: Sequences, rng: np.random.Generator) -> Self:
        """Hook: use `rng` and `data` to separate the latent components of a state, if any."""
        return self

    def recenter_statistics(self, statistics: Statistics) -> Statistics:
        """Hook: adapt the `statistics` that gave this emission, so that later ones add to them.

        Online EM calls it. It is needed if they are relative to the parameters of their E-step.
        """
        return statistics

    def extend_support(self, probability: float) -> Self:
        """Hook: add a parameter for valid but unobserved values, which sums to `probability`."""
        return self

    def pad_lags(self, lag_count: int) -> Self:
        """Hook: an equivalent emission that, if it has lags, conditions on `lag_count` steps."""
        return self

    def get_sort_keys(self) -> SortKeys:
        """Hook: the statistics by which fitted states are sorted, in order of precedence."""
        keys = as_matrix(next(iter(self.parameters.values())))
        return keys, np.zeros_like(keys)

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        """Hook: a mask of the states that have collapsed, given their `occupancy` in steps."""
        return np.zeros(self.n_states, bool)

    # Hooks for backends.

    def validate_observations(self, sequences: Sequences) -> ValidatedObservations:
        """Hook: check `sequences`, and wrap them in the form that `density` takes."""
        return NumericObservations(sequences, None)

    def describe_density(self) -> Density:
        """Hook: the description that a backend evaluates. The default calls the NumPy methods."""
        methods = self.log_density, self.statistics
        return CallbackDensity(type(self).__name__, *methods, self.n_states, self._vocabulary)

    @property
    def density(self) -> Density:
        """Hook: the cached result of `describe_density`."""
        return self._density

    @cached_property
    def _density(self) -> Density:  # The underscore excludes it from copies and pickles.
        return self.describe_density()

    @property
    def _vocabulary(self) -> Vocabulary | None:
        """Decodes the observations for the NumPy methods, if they are validated as symbols."""
        return None


def list_parameter_tables(
    parameters: Mapping[str, Floats], columns: Sequence[str] | None
) -> Iterator[ParameterTable]:
    """One table of the parameters with a number for each state, and a table of each other one."""
    names = columns or ()
    scalars = {name: values for name, values in parameters.items() if values[0].size == 1}
    if scalars:
        title = f"Emissions of {names[0]}" if len(names) == 1 else "Emissions"
        matrices = [as_matrix(values) for values in scalars.values()]
        yield ParameterTable(title, list(scalars), np.hstack(matrices))
    for name, values in parameters.items():
        if name not in scalars:
            axes = [names if len(names) == n else map(str, range(n)) for n in values.shape[1:]]
            header = list(map(", ".join, itertools.product(*axes)))
            yield ParameterTable(name.capitalize(), header, as_matrix(values))


def get_parameter_shape(data: Sequences, *leading_shape: int) -> tuple[int, ...]:
    """`leading_shape`, followed by the column count of `data` if that is more than 1."""
    column_count = data.values.size // len(data.values)
    return (*leading_shape, column_count) if column_count > 1 else leading_shape


def stack_sort_keys(*sort_keys: SortKeys) -> SortKeys:
    """Concatenate sort keys along the key axis."""
    keys, variances = (np.column_stack(arrays) for arrays in zip(*sort_keys, strict=True))
    return keys, variances


def build_moment_sort_keys(means: Floats, variances: Floats) -> SortKeys:
    """Sort keys for the mean of each column, and then for the log of its variance."""
    log_variances = np.log(variances.clip(1e-300))
    return stack_sort_keys((means, variances), (log_variances, np.full(variances.shape, 2.0)))
