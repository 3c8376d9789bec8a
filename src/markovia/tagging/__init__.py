"""A part-of-speech tagger: a second-order HMM, with a classifier for unknown words."""

from .conllu import read_conllu
from .evaluation import Evaluation
from .tagger import Tagger

__all__ = ["Evaluation", "Tagger", "read_conllu"]
