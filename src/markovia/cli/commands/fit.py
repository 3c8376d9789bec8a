"""`markovia fit`."""

import inspect
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import markovia as mk

from ..console import print_json, print_notice, print_sections, show_progress
from ..options import (
    DataPath,
    Device,
    ExactStates,
    Integer,
    IntegerOrRange,
    JsonFlag,
    OutputPath,
    PathString,
    ReadOptions,
    Scheduler,
)

if TYPE_CHECKING:
    from ...formats.observations import LoadedData

FAMILY_CLASS_NAMES = {
    "gaussian": "Gaussian",
    "categorical": "Categorical",
    "poisson": "Poisson",
    "mixture": "GaussianMixture",
    "student-t": "StudentT",
    "autoregressive": "Autoregressive",
    "bernoulli": "Bernoulli",
    "binomial": "Binomial",
    "multinomial": "Multinomial",
    "negative-binomial": "NegativeBinomial",
    "gamma": "Gamma",
    "von-mises": "VonMises",
    "log-normal": "LogNormal",
    "weibull": "Weibull",
    "beta": "Beta",
    "wrapped-cauchy": "WrappedCauchy",
}
#: By its own name, the name of each family that has a zero-inflated form.
ZERO_INFLATED_NAMES = {
    f"zero-inflated-{name}": name
    for name in [
        "poisson",
        "negative-binomial",
        "binomial",
        "gamma",
        "log-normal",
        "weibull",
        "beta",
    ]
}
MAX_DEFAULT_STATES = 6
MIN_STEPS_PER_STATE = 5
DNA_MIN_STAY = 1000
MAX_SUMMARIZED_STEPS = 2_000_000  # The segments of longer data are left to `decode`.

Formula = Annotated[str, Parameter(metavar="FORMULA")]
type Families = Annotated[
    tuple[str, ...],
    Parameter(("--emission", "-e"), choices=FAMILY_CLASS_NAMES | ZERO_INFLATED_NAMES),
]


@Parameter(name="*", group="Emissions")
@dataclass(frozen=True)
class EmissionOptions:
    """The families, and the arguments of their `recipe` methods under the same names."""

    families: Families | None = None
    """The family, or if repeated, one for each column. By default, BIC selects it."""
    covariance: Literal["diagonal", "spherical", "full", "tied"] | None = None
    """By default, BIC selects diagonal or full."""
    min_variance: float | None = None
    """The variance floor. By default, the variance of the data's rounding error."""
    components: Integer | None = None
    """The mixture components in each state. By default, 2."""
    order: Annotated[IntegerOrRange | None, Parameter("--lags")] = None
    """The order of an autoregression, or a range such as 1..4 to select from. By default, 1."""
    switching: Literal["all", "mean"] | None = None
    """What switches in an autoregression. mean gives Hamilton's model. By default, all."""
    trials: Integer | None = None
    """The trial count of a binomial."""
    unseen: Literal["error", "missing"] | None = None
    """How the model treats a symbol that was not in the training data. By default, error."""


@Parameter(name="*", group="Transitions")
@dataclass(frozen=True)
class TransitionOptions:
    """Arguments of `markovia.fit` under the same names. `reach` belongs to `topology`."""

    topology: str = "full"
    """full, left-to-right, banded, cyclic, or a mask such as 110,011,101."""
    reach: Integer = 1
    """The maximum distance between the states of a transition."""
    end: bool = False
    """Also learn end probabilities."""
    stationary: bool = False
    """Start from the stationary distribution."""
    sticky: float = 0.0
    """A pseudocount added to each self-transition."""
    min_stay: float | None = None
    """A lower bound on each state's mean duration. By default none, or up to 1,000 for DNA."""
    durations: Literal["poisson", "negative-binomial", "categorical"] | None = None
    """The family of explicit durations. By default, stays are geometric."""


@Parameter(name="*", group="Continuous time")
@dataclass(frozen=True)
class TimeOptions:
    """The options of a hidden chain in continuous time."""

    time: str | None = None
    """The column of each row's time or date. It also sorts the rows."""
    exact: ExactStates = None
    misclassification: Annotated[str | None, Parameter(metavar="MASK")] = None
    """The observations are states, which may be wrong. Row i marks what state i may be seen as."""


@Parameter(name="*", group="Covariates")
@dataclass(frozen=True)
class FormulaOptions:
    """Formulas, which name other columns of the table."""

    transition_formula: Formula | None = None
    """The covariates of the transitions into each row, such as 'depth + periodic(hour, 24)'."""
    start_formula: Formula | None = None
    """The covariates of each sequence's first state."""
    regressions: Annotated[tuple[Formula, ...] | None, Parameter("--formula")] = None
    """A regression in each state, such as 'lag(y, 1) + x', or if repeated, one for each column."""
    shared: tuple[str, ...] | None = None
    """A term of --formula, or a parameter such as variances, that is equal in all states."""


@Parameter(name="*", group="Search")
@dataclass(frozen=True)
class SearchOptions:
    """Arguments of `markovia.fit` under the same names."""

    seed: Integer = 0
    """The random seed."""
    checkpoint: PathString | None = None
    """Save the fit's progress here, and resume from it."""
    restarts: Integer | None = None
    """The number of initializations. By default, it depends on the problem."""
    iterations: Integer = 500
    """The maximum number of EM iterations for the best initialization."""


def run_fit(
    data_path: DataPath,
    /,
    *,
    states: Annotated[IntegerOrRange | None, Parameter(alias="-n")] = None,
    criterion: Literal["bic", "aic"] = "bic",
    smoothing: float | None = None,
    intervals: bool = False,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
    scheduler: Scheduler = None,
    device: Device = None,
    read_options: ReadOptions = ReadOptions(),
    emission: EmissionOptions = EmissionOptions(),
    transitions: TransitionOptions = TransitionOptions(),
    time_options: TimeOptions = TimeOptions(),
    formula_options: FormulaOptions = FormulaOptions(),
    search: SearchOptions = SearchOptions(),
) -> None:
    """Fit a hidden Markov model, and list the regimes in the data.

    Args:
        states: The state count, or a range to select from. By default 1..6, or from --labels.
        criterion: The information criterion that selects the number of states.
        smoothing: A pseudocount for all starts, transitions and symbols.
            It replaces the default weak prior; 0 gives maximum likelihood.
        intervals: Show standard errors and 95% confidence intervals.
        output: Save the model here.
    """
    from ...models.labels import find_label_names
    from ...training.template import resolve_state_names
    from .. import formulas, inputs, outputs, summaries, timing

    inputs.select_device(device, data_path, scheduler)
    read_options = timing.order_by_time(read_options, time_options.time)
    if time_options.misclassification:
        emission = replace(emission, families=emission.families or ("categorical",))
    types = ["symbols" if name == "categorical" else "numbers" for name in emission.families or ()]
    start, transition = formula_options.start_formula, formula_options.transition_formula
    regressions = formula_options.regressions or ()
    covariates = formulas.list_covariates(start, transition, regressions)
    if not read_options.columns:
        responses = tuple(dict.fromkeys(formulas.list_responses(regressions)))
        read_options = replace(read_options, columns=responses or None)
    training_data = inputs.open_training_data(data_path, read_options, scheduler, types, covariates)
    with training_data as (data, loaded):
        if time_options.time:
            loaded = timing.add_times(loaded)
            data = loaded.sequences
        else:
            timing.report_irregular_order(loaded)
        step_count, keywords = len(loaded.sequences.values), asdict(search) | asdict(transitions)
        names: Sequence[Hashable] | None = None
        if time_options.misclassification:
            names, keywords["fixed"] = _fix_misclassification(
                time_options.misclassification, loaded
            )
            states = states or len(names)
        if states is None:
            max_states = min(MAX_DEFAULT_STATES, max(step_count // MIN_STEPS_PER_STATE, 1))
            states = len(find_label_names(loaded.sequences)) or range(1, max_states + 1)
        state_counts = states if isinstance(states, range) else [states]
        recipe = _build_recipe(emission, formula_options, loaded, state_counts)
        keywords.update(emission=recipe, pseudocounts=smoothing, device=device)
        keywords.update(start_formula=start, transition_formula=transition)
        keywords["min_stay"] = _resolve_min_stay(transitions, smoothing, loaded)
        keywords["topology"] = timing.parse_topology(transitions.topology, keywords.pop("reach"))
        family = transitions.durations
        keywords["durations"] = family and getattr(mk, FAMILY_CLASS_NAMES[family])
        if (time_options.exact or names) and (
            isinstance(states, range) or states != len(names or range(states))
        ):
            raise ValueError(
                "--exact and --misclassification require one number of --states, equal to"
                " the size of any mask"
            )
        if time_options.exact and isinstance(states, int):
            names = names or resolve_state_names(states, loaded.sequences)
            keywords["exact_states"] = timing.find_states(time_options.exact, names)
        selection = None
        with show_progress("Fitting") as update_bar:
            keywords["progress"] = lambda progress: update_bar(*_describe_progress(progress))
            if isinstance(states, range):
                selection = mk.choose_states(data, states=states, criterion=criterion, **keywords)
                fit = selection.best
            else:
                fit = mk.fit(data, states=names or states, **keywords)
        outputs.save_model(inputs.remember_format(fit.model, read_options), output)

        bounds = fit.intervals() if intervals else None
        if as_json:
            document = summaries.serialize_fit(fit, selection)
            document.update(estimator=fit.estimator, converged=fit.converged, history=fit.history)
            document["notes"] = fit.notes + (selection.notes if selection else ())
            if fit.model.designs:
                document["coefficients"] = summaries.serialize_coefficients(fit.model)
            if bounds:
                document["intervals"] = summaries.serialize_intervals(bounds)
            return print_json(document)
        has_segments = data is loaded.sequences and step_count <= MAX_SUMMARIZED_STEPS
        segments = summaries.summarize_segments(fit.model, loaded) if has_segments else None
        print_sections(selection, fit, bounds, segments)


def _fix_misclassification(
    text: str, loaded: LoadedData
) -> tuple[list[Hashable], dict[str, object]]:
    """The states, which are named after the symbols, and the `fixed` zeros of their emission."""
    import numpy as np

    from ...backends.symbols import find_unique_values
    from ..timing import parse_mask

    mask = np.array(parse_mask(text, "--misclassification"))
    symbols = find_unique_values(loaded.sequences)
    if len(mask) != len(symbols):
        raise ValueError(
            f"--misclassification has {len(mask)} rows, but the data has {len(symbols)} symbols"
        )
    return symbols, {"probabilities": np.where(mask, np.nan, 0.0)}


def _describe_progress(progress: mk.Progress) -> tuple[str, int, int | None]:
    """Return a bar's label, position and total. The total is an estimate after the search."""
    label = f"{progress.model.n_states} states, {progress.stage}: {progress.objective:,.2f}"
    total = progress.total if progress.stage == "searching" else max(2 * progress.done, 20)
    return label, progress.done, total


def _build_recipe(
    options: EmissionOptions,
    formula_options: FormulaOptions,
    loaded: LoadedData,
    state_counts: Sequence[int],
) -> mk.Recipe:
    from ...training.family_selection import combine_recipes
    from ...training.formulas import validate_formulas
    from ..formulas import assign_formulas, build_regressions, has_parameter

    arguments = {name: value for name, value in asdict(options).items() if value is not None}
    requested = arguments.pop("families", ("autoregressive",) if options.switching else ())
    formulas = assign_formulas(formula_options.regressions or (), loaded.sequences)
    shared = formula_options.shared or ()
    if shared and not any(formulas):
        raise ValueError("--shared requires --formula; --formula 1 has only an intercept")
    if loaded.format == "fasta":
        if shared:
            raise ValueError("--shared does not apply to FASTA")
        if requested not in ((), ("categorical",)):
            raise ValueError(f"FASTA requires --emission categorical, got {', '.join(requested)}")
        missing, unseen = loaded.missing_symbol, options.unseen or "error"
        return mk.Categorical.recipe(symbols=loaded.symbols, missing=missing, unseen=unseen)
    recipes = {}
    for name, class_name in FAMILY_CLASS_NAMES.items():
        family = getattr(mk, class_name)
        accepted = inspect.signature(family.recipe).parameters if hasattr(family, "recipe") else ()
        recipes[name] = mk.Recipe(family, {k: v for k, v in arguments.items() if k in accepted})
    preferred = [
        recipe.family
        for recipe in recipes.values()
        if recipe.options or any(has_parameter(recipe.family, name) for name in shared)
    ]
    names = requested or _choose_families(loaded.sequences, state_counts, preferred, formulas)
    names = [*names] * len(formulas) if len(names) == 1 else names
    if len(names) != len(formulas):
        raise ValueError(f"--emission occurs {len(names)} times, but --column {len(formulas)}")
    selected = [recipes[ZERO_INFLATED_NAMES.get(name, name)] for name in names]
    if unused := arguments.keys() - {key for recipe in selected for key in recipe.options}:
        option = min(unused).replace("order", "lags").replace("_", "-")
        raise ValueError(f"--{option} does not apply to {' or '.join(dict.fromkeys(names))}")
    selected = [
        mk.Autoregressive.recipe(**each.options) if "switching" in each.options else each
        for each in selected
    ]
    selected = build_regressions(selected, names, formulas, shared)
    for index, name in enumerate(names):
        if name in ZERO_INFLATED_NAMES:
            selected[index] = mk.ZeroInflated.recipe(selected[index])
    if len(set(requested)) > 1:
        recipe = mk.Product.recipe(selected)
    else:
        recipe = combine_recipes(selected, loaded.sequences)
    validate_formulas(recipe, loaded.sequences)
    return recipe


def _choose_families(
    data: mk.Sequences,
    state_counts: Sequence[int],
    preferred: Sequence[type[mk.Emission]],
    formulas: Sequence[str | None],
) -> list[str]:
    """Return the name of each column's family, and print the comparison."""
    from ...training.family_selection import choose_families

    names = {getattr(mk, class_name): name for name, class_name in FAMILY_CLASS_NAMES.items()}
    with show_progress("Comparing emission families"):
        choices = choose_families(data, state_counts, preferred, formulas)
    for index, (family, scores) in enumerate(choices):
        message = f"Emission for {data.format_column(index)}: {names[family]}"
        if len(scores) > 1:
            comparison = ", ".join(f"{names[key]} {bic:,.0f}" for key, bic in scores.items())
            message += f" (BIC of this column: {comparison})"
        print_notice(f"{message}. --emission changes it.")
    return [names[choice.family] for choice in choices]


def _resolve_min_stay(
    options: TransitionOptions, smoothing: float | None, loaded: LoadedData
) -> float:
    """For DNA, bound the stays by default. Otherwise, states model neighboring bases."""
    if options.min_stay is not None:
        return options.min_stay
    is_dna = loaded.format == "fasta" and loaded.missing_symbol == "N"
    if not is_dna or smoothing == 0 or options.sticky or options.topology == "cyclic":
        return 1.0
    min_stay = min(DNA_MIN_STAY, max(int(loaded.sequences.lengths.mean()) // 10, 1))
    print_notice(
        f"To find regions, mean durations are {min_stay:,} bases or more. --min-stay changes it."
    )
    return min_stay
