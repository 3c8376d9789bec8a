"""Checkpoint files, from which an EM run resumes."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from ..core.errors import format_parameter
from ..core.files import FilePath
from ..core.serialization import Serializable, format_document, load_as
from ..core.validation import validate_array, validate_integer, validate_positive_array
from ..models.hmm import HMM
from .em import EMRun
from .objective import Objective

#: The version in the model text that is digested, so that checkpoints outlive a format change.
DIGEST_VERSION = 1


class Checkpoint(Serializable):
    """The saved state of an `EMRun`.

    Attributes:
        model: The current model.
        history: The objective at the initial model and after each iteration.
        stride: The run's `max_step_length`.
        digest: A CRC-32 of the constraints, the prior and any search options.
    """

    model: HMM
    history: list[float]
    stride: float
    digest: int

    def __init__(self, model: HMM, history: Sequence[float], stride: float, digest: int) -> None:
        if not isinstance(model, HMM):
            raise ValueError(f"model must be an HMM, not {type(model).__name__}")
        values = validate_array(history, "history", 1).tolist()
        for value in *history, stride:  # NumPy would convert text and booleans.
            if not isinstance(value, Real) or isinstance(value, bool):
                raise ValueError(f"history and stride must be numbers, not {value!r}")
        stride = float(validate_positive_array(stride, "stride", 0))
        digest = validate_integer(digest, "digest", 0, 2**32 - 1)
        self._set_fields(model=model, history=values, stride=stride, digest=digest)

    @property
    def arguments(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("model", "history", "stride", "digest")}


@dataclass(frozen=True)
class CheckpointFile:
    """The checkpoint of one call.

    Attributes:
        path: The file.
        objectives: The objectives that the call's run may have.
        search_options: A description of what determined the run's initial model.
    """

    path: FilePath
    objectives: Sequence[Objective]
    search_options: str = ""

    def save_run(self, run: EMRun) -> None:
        """Replace the file atomically."""
        digest = self._compute_digests(run.objective)[1]
        Checkpoint(run.current.model, run.history, run.max_step_length, digest).save(self.path)

    def load_run(self) -> EMRun | None:
        """The saved run, which must be of one of `objectives`; None if there is no file."""
        if not Path(self.path).exists():
            return None
        saved = load_as(self.path, Checkpoint)
        for objective in self.objectives:
            if saved.digest in self._compute_digests(objective):
                iterate = EMRun.from_model(objective, saved.model).current
                if math.isclose(iterate.value, saved.history[-1], rel_tol=1e-11):
                    return EMRun(objective, iterate, saved.history.copy(), saved.stride)
        seed, prior, checkpoint = map(format_parameter, ["seed", "pseudocounts", "checkpoint"])
        raise ValueError(
            f"{self.path} is the checkpoint of other data or options, such as {seed} or "
            f"{prior}: delete it, or set {checkpoint} to another path"
        )

    def _compute_digests(self, objective: Objective) -> tuple[int, int]:
        """The digest without the search options, as the first release saved it, and with them.

        The digested text is part of the file format: any change to it rejects existing checkpoints.
        """
        constraints = objective.constraints
        arrays = [*sorted(constraints.fixed.items()), *objective.prior.list_arrays()]
        entries = [(name, values.tolist()) for name, values in arrays]
        template = format_document(constraints.template, DIGEST_VERSION)
        digest = zlib.crc32(repr((template, entries, constraints.stationary)).encode())
        return digest, zlib.crc32(self.search_options.encode(), digest)
