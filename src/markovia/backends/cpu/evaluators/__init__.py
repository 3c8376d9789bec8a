"""An evaluator on tiles for each density description. Importing the package registers them."""

from . import composite, gaussian, tabular  # noqa: F401
