"""Exact, fast Markov chains and hidden Markov models.

Names are imported when they are first used, because NumPy and Numba are slow to load.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
