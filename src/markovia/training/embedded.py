"""Embedded training of units, such as words, from transcripts without time alignments.

The units in parallel form one HMM, the union model. A transcript's model is its units in sequence,
so its expected counts map onto the union model, which has the ordinary M-step and training loop.
"""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import build_slices
from ..data.sequences import Observations, as_sequences
from ..emissions.stacked import Stacked
from ..emissions.tied import Tied
from ..models.composition import in_parallel, in_sequence
from ..models.hmm import HMM
from .constraints import ParameterConstraints
from .dataset import InMemoryDataset
from .em import EMRun
from .loop import TrainingLoop
from .monitor import Callback, FitInterrupted, TrainingMonitor
from .objective import EStep, Objective
from .priors import JointPrior
from .transcripts import FILLER_SKIP_PROBABILITY, TranscribedCorpus, unpack_emission

#: Models by name. The key type is not `Hashable`, because `Mapping` is invariant in it.
type Units = Mapping[Any, HMM]


@dataclass(frozen=True, eq=False)
class EmbeddedFit:
    """The result of `embedded_baum_welch`.

    Attributes:
        models: The trained model of each unit, by name.
        log_likelihood: The log-likelihood of the data, conditional on its transcripts.
        history: The log-likelihood of the initial models, and after each iteration.
        converged: Whether training stopped because it reached the tolerance.
    """

    models: dict[Any, HMM]
    log_likelihood: float
    history: tuple[float, ...]
    converged: bool


def embedded_baum_welch(
    models: Units,
    data: Observations,
    transcripts: Iterable[str | Iterable[Hashable]],
    *,
    filler: Hashable = None,
    iterations: int = 100,
    tolerance: float | None = 1e-6,
    fixed: str | Iterable[str] = (),
    progress: Callback = None,
) -> EmbeddedFit:
    """Train unit models by Baum-Welch, from the list of units in each sequence.

    Args:
        models: The initial model of each unit, with end probabilities. Models whose emissions are
            the same object, or are `Tied` to the same object, share its estimates.
        data: S `Sequences`.
        transcripts: For each sequence, a list of unit names, or a string of names separated by
            whitespace.
        filler: The name of a unit, such as silence, that occurs before and after each unit of a
            transcript with probability 0.5.
        iterations: The maximum number of iterations.
        tolerance: The run has converged when an iteration improves the log-likelihood by at most
            this much per step. None runs every iteration.
        fixed: Names of parameters that keep their initial values in every unit.
        progress: Called with a `Progress` before the first iteration and after each one. Its
            `model` is the units in parallel.

    Returns:
        The trained `models`, with their log-likelihood and convergence history.

    Raises:
        ValueError: If an argument is invalid, or a transcript names an unknown unit.
        ImpossibleSequenceError: If a sequence has probability 0 under its transcript.
        FitInterrupted: On Ctrl-C. Its `models` are the units after the last complete iteration.
    """
    loop = TrainingLoop(iterations, tolerance, accelerated=False)
    union_model, sequences = in_parallel(models), as_sequences(data)
    parsed = [tuple(each.split() if isinstance(each, str) else each) for each in transcripts]
    if len(parsed) != len(sequences):
        raise ValueError(f"there are {len(parsed)} transcripts for {len(sequences)} sequences")
    if () in parsed:
        raise ValueError(f"transcripts[{parsed.index(())}] is empty")
    if filler is not None and filler not in models:
        raise ValueError(f"filler is {filler!r}, which is not a key of models")
    if union_model.end is None:
        name = next(iter(models))
        raise ValueError(f"model {name!r} has no end probabilities, which are required")
    union_model.emission.validate_observations(sequences)
    codes = {name: index for index, name in enumerate(models)}
    units = [
        np.array([codes[name] for name in _list_unit_names(models, words, filler)])
        for words in parsed
    ]
    sizes = np.array([unit.n_states for unit in models.values()])
    corpus = TranscribedCorpus(union_model, sizes, sequences, units, filler is not None)
    constraints = ParameterConstraints(union_model, fixed)
    e_step = EStep(corpus.run_e_step, is_marginal=False)
    objective = Objective(InMemoryDataset(sequences), constraints, JointPrior(constraints), e_step)
    create_run = functools.partial(EMRun.from_model, objective, union_model)

    def build_result(run: EMRun, converged: bool) -> EmbeddedFit:
        trained = _extract_units(models, run.current.model)
        return EmbeddedFit(trained, run.current.value, tuple(run.history), converged)

    try:
        return loop.run_interruptibly(create_run, build_result, TrainingMonitor(progress))
    except FitInterrupted as interrupt:
        raise FitInterrupted(interrupt.model, _extract_units(models, interrupt.model)) from None


def _list_unit_names(units: Units, words: Sequence[Hashable], filler: Hashable) -> list[Any]:
    """The names of a transcript's units, with any `filler` around each word."""
    for word in words:
        if word not in units:
            raise ValueError(f"there is no model for {word!r}")
    return (
        list(words)
        if filler is None
        else [filler, *(name for word in words for name in (word, filler))]
    )


def build_transcript_model(
    units: Units, words: Sequence[Hashable], filler: Hashable
) -> tuple[list[Any], HMM]:
    """The unit names of a transcript, with any `filler` around each word, and their model."""
    names = _list_unit_names(units, words, filler)
    skips = None if filler is None else np.resize([FILLER_SKIP_PROBABILITY, 0.0], len(names))
    return names, in_sequence([units[name] for name in names], skips=skips)


def _extract_units(models: Units, union_model: HMM) -> dict[Any, HMM]:
    """`models`, with the parameters that they have in `union_model`."""
    from scipy.sparse import csr_array

    parts, groups = unpack_emission(union_model)
    part_indices = np.repeat(np.arange(len(parts)), [part.n_states for part in parts])
    units, matrix = {}, csr_array(union_model.transitions)
    slices = build_slices([unit.n_states for unit in models.values()])
    for name, states in zip(models, slices, strict=True):
        unit, start, block = models[name], union_model.start[states], matrix[states, states]
        used = np.unique(part_indices[groups[states]])
        emission = parts[used[0]] if len(used) == 1 else Stacked([parts[i] for i in used])
        rows = np.searchsorted(np.flatnonzero(np.isin(part_indices, used)), groups[states])
        is_untied = np.array_equal(rows, np.arange(emission.n_states))
        units[name] = unit.changed(
            start=start / start.sum() if start.any() else unit.start,
            transitions=block if unit.table.pattern else block.toarray(),
            emission=emission if is_untied else Tied(emission, rows),
            end=None if union_model.end is None else union_model.end[states],
        )
    return units
