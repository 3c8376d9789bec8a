"""Estimation of discrete-time chains, and selection of their order."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from ...chains.passage import validate_table_size
from ...core.errors import format_parameter
from ...core.validation import validate_choice, validate_integer, validate_non_negative
from ...data.frames import ColumnSchema, as_names
from ...data.vocabulary import Vocabulary, format_names
from ...models.chain import MarkovChain
from ...models.higher_order import HigherOrderChain
from ..criteria import ModelScore, compute_information_criterion
from ..dataset import TrainingData, as_dataset
from ..priors import smooth_start_counts
from ..selection import SelectionResult
from . import counting
from .result import ChainFit

_MAX_ORDER = 62

type NeverLeftPolicy = Literal["stay", "uniform", "error"]
type DiscreteChainFit = ChainFit[MarkovChain] | ChainFit[HigherOrderChain]


class ChainOptions(TypedDict, total=False):
    """The keyword arguments of `fit_chain`, except `order`."""

    smoothing: float | None
    states: Iterable[Hashable] | None
    never_left: NeverLeftPolicy
    sparse: bool | None
    weights: ArrayLike | None
    absorbing: Hashable | Iterable[Hashable]
    end: Hashable


@overload
def fit_chain(
    data: TrainingData, *, order: Literal[1] = 1, **options: Unpack[ChainOptions]
) -> ChainFit[MarkovChain]: ...
@overload
def fit_chain(
    data: TrainingData, *, order: int, **options: Unpack[ChainOptions]
) -> DiscreteChainFit: ...
def fit_chain(
    data: TrainingData,
    *,
    order: int = 1,
    smoothing: float | None = None,
    states: Iterable[Hashable] | None = None,
    never_left: NeverLeftPolicy = "stay",
    sparse: bool | None = None,
    weights: ArrayLike | None = None,
    absorbing: Hashable | Iterable[Hashable] = (),
    end: Hashable = None,
) -> DiscreteChainFit:
    """Estimate a Markov chain from transition counts. Transitions at a missing step are omitted.

    Args:
        data: State names: one sequence, S `Sequences`, or `Partitions`.
        order: The number of previous states that the next state depends on.
        smoothing: A pseudocount for every entry. By default only start counts that include a zero
            are smoothed.
        states: The state names, in order. The default is the values of `data`, sorted or in the
            order of an ordered categorical.
        never_left: For order 1, how to treat a state with no outgoing transition. Without
            smoothing, "stay" makes it absorbing and "uniform" gives it a uniform row. "error"
            raises `ValueError`.
        sparse: Whether the transitions of order 1 are a SciPy sparse array. The default is True
            for more than 2,048 states without smoothing.
        weights: Shape (S,): the weight of each sequence.
        absorbing: States, such as a purchase, at whose first visit a sequence is complete.
        end: The name of an absorbing state that follows every sequence that is not complete.
            Without it, such a sequence is censored: it would have continued.

    Returns:
        The fit. Its `model` is a `MarkovChain` for order 1, and otherwise a `HigherOrderChain`.

    Raises:
        ValueError: If an argument is invalid, or `data` has a value that is not in `states`.
    """
    if smoothing is not None:
        validate_non_negative(smoothing, "smoothing")
    validate_choice(never_left, "never_left", "stay", "uniform", "error")
    dataset = as_dataset(data, weights, ColumnSchema())
    sample = dataset.get_representative_sample()
    vocabulary = counting.build_vocabulary(sample, states)
    endings = counting.Endings.from_names(vocabulary, as_names(absorbing), end)
    if validate_integer(order, "order", 0, _MAX_ORDER) != 1:
        if never_left == "error":
            raise ValueError(f"never_left='error' requires order 1, but order is {order}")
        if endings.absorbing:
            names = " and ".join(map(format_parameter, ["absorbing", "end"]))
            raise ValueError(f"{names} require {format_parameter('order')} 1, not {order}")
        ngrams = dataset.map_reduce(counting.count_ngrams, vocabulary, order)
        return _estimate_higher_order(ngrams, vocabulary, order, smoothing).with_labels(sample)
    if sparse is None:
        sparse = vocabulary.size > counting.MAX_DENSE_STATE_COUNT and not smoothing
    if sparse and (smoothing or never_left == "uniform"):
        raise ValueError("smoothing and never_left='uniform' require sparse=False")
    counts = dataset.map_reduce(counting.count_transitions, endings, sparse)
    return _estimate_first_order(counts, endings, smoothing, never_left).with_labels(sample)


def _estimate_first_order(
    table: counting.Matrix,
    endings: counting.Endings,
    smoothing: float | None,
    policy: NeverLeftPolicy,
) -> ChainFit[MarkovChain]:
    vocabulary, absorbing = endings.vocabulary, list(endings.absorbing)
    size, counts, starts = vocabulary.size, table[1:], table[:1].sum(axis=0)
    if smoothing is None:
        start, smoothing = smooth_start_counts(starts), 0.0
    else:
        start = starts + (smoothing or not starts.any())
    start[absorbing] = starts[absorbing]  # Smoothing must not add sequences that are complete.
    totals = counts.sum(axis=1)
    empty_rows = np.flatnonzero(totals == 0)
    never_left = tuple(vocabulary.decode_codes(np.setdiff1d(empty_rows, absorbing)).tolist())
    if never_left and policy == "error":
        names = format_names(never_left)
        raise ValueError(f"state {names} is never left, and never_left is 'error'")
    divisors = np.where(totals + smoothing > 0, totals + size * smoothing, 1.0)[:, None]
    transitions: Any  # Dense or sparse.
    if not isinstance(counts, np.ndarray):
        ones, diagonal_keys = np.ones(len(empty_rows)), empty_rows * (size + 1)
        self_loops = counting.build_matrix(ones, diagonal_keys, (size, size), sparse=True)
        transitions = counts / divisors + self_loops
    elif smoothing:
        transitions = (counts + smoothing) / divisors
    else:
        transitions = counts / divisors
        if policy == "stay":
            transitions[empty_rows, empty_rows] = 1
        else:
            transitions[empty_rows] = 1 / size
    if isinstance(counts, np.ndarray):
        transitions[absorbing] = np.equal.outer(absorbing, np.arange(size))
    model = MarkovChain(transitions, start=start / start.sum(), states=vocabulary.symbols)
    observation_count = float(totals.sum() + starts.sum())
    return ChainFit(
        model,
        counts,
        starts,
        (size - len(absorbing) + 1) * (size - 1),
        observation_count,
        never_left,
    )


def _estimate_higher_order(
    ngrams: counting.SparseCounts, vocabulary: Vocabulary, order: int, smoothing: float | None
) -> ChainFit[HigherOrderChain]:
    """The chain of the result of `count_ngrams`."""
    if not len(ngrams.keys):
        name = format_parameter("order")
        raise ValueError(f"{name} is {order}, but no {order + 1} consecutive steps are observed")
    size = vocabulary.size
    context_keys, rows = np.unique(ngrams.keys // size, return_inverse=True)
    validate_table_size(len(context_keys), size)
    counts = np.zeros((len(context_keys), size))
    counts[rows, ngrams.keys % size] = ngrams.counts
    powers = (size + 1) ** np.arange(order, dtype=np.int64)[::-1]
    contexts = context_keys[:, None] // powers % (size + 1) - 1
    smoothed = counts + (smoothing or 0.0)
    if smoothing is None:  # A context with a -1 belongs to the first steps of a sequence.
        is_start = (contexts < 0).any(axis=1)
        smoothed[is_start] = smooth_start_counts(counts[is_start])
    probabilities = smoothed / smoothed.sum(axis=1, keepdims=True)
    model = HigherOrderChain(contexts, probabilities, states=vocabulary.symbols)
    return ChainFit(model, counts, np.empty(0), size ** (order + 1) - 1, float(counts.sum()))


def choose_order(
    data: TrainingData,
    *,
    orders: Iterable[int] = range(4),
    criterion: Literal["bic", "aic"] = "bic",
    **options: Unpack[ChainOptions],
) -> SelectionResult[DiscreteChainFit]:
    """Fit a chain of each order, and select one by BIC or AIC.

    Every order is scored without smoothing, on the steps that have a full context at the highest.

    Args:
        data: State names: one sequence, `Sequences`, or `Partitions`.
        orders: The orders to compare.
        criterion: "bic" or "aic".
        **options: The keyword arguments of `fit_chain`.

    Returns:
        Each fit and its score, with the `chosen` order and its `best` fit.

    Raises:
        ValueError: If an argument is invalid, or no sequence is long enough for the highest order.
    """
    validate_choice(criterion, "criterion", "bic", "aic")
    if options.get("absorbing") or options.get("end") is not None:
        raise ValueError("absorbing and end require order 1, so there is no order to choose")
    distinct_orders = sorted({validate_integer(each, "order", 0, _MAX_ORDER) for each in orders})
    fits = {order: fit_chain(data, order=order, **options) for order in distinct_orders}
    if not fits:
        raise ValueError(f"orders must be numbers to compare, such as range(4), not {orders!r}")
    max_order = max(fits)
    vocabulary = fits[max_order].model.vocabulary
    dataset, size = as_dataset(data, options.get("weights"), ColumnSchema()), vocabulary.size
    ngrams = dataset.map_reduce(counting.count_ngrams, vocabulary, max_order, max_order)
    if not len(ngrams.keys):
        raise ValueError(f"no sequence is long enough for order {max_order}")
    scores, details = {}, {}
    for order in fits:
        keys = ngrams.keys // size % (size + 1) ** order * size + ngrams.keys % size
        counts = counting.count_keys(keys, ngrams.counts)
        result = _estimate_higher_order(counts, vocabulary, order, 0.0)
        parameter_count = size**order * (size - 1)
        details[order] = ModelScore(result.log_likelihood, parameter_count, ngrams.counts.sum())
        scores[order] = compute_information_criterion(criterion, *details[order])
    return SelectionResult("order", criterion, fits, scores, details, dataset.source)
