"""The members of `HMM` that streams and summaries use, declared here to avoid an import cycle."""

from typing import Protocol

from ..backends.interface import LikelihoodSource
from ..data.formulas import Design
from ..data.frames import ColumnSchema
from ..data.sequences import Observations
from ..data.vocabulary import Vocabulary
from ..emissions.base import Emission
from ..transitions.component import HomogeneousTransitions


class HiddenModel(Protocol):
    """The components of a hidden Markov model. `HMM` implements this protocol."""

    emission: Emission
    variant: str | None
    schema: ColumnSchema
    vocabulary: Vocabulary

    @property
    def transition_model(self) -> HomogeneousTransitions: ...
    @property
    def durations(self) -> Emission | None: ...
    @property
    def designs(self) -> list[Design]: ...
    @property
    def covariate_names(self) -> tuple[str, ...]: ...
    def bind_observations(self, x: Observations) -> LikelihoodSource: ...
