"""An example data set.

Attributes:
    NILE: The path of a CSV file with the columns `year` and `volume`: the annual flow of the Nile
        at Aswan from 1871 to 1970, in 1e8 cubic meters. It is in the public domain, and was taken
        from statsmodels, which credits Cobb (1978).
"""

from pathlib import Path

import numpy as np

from ..core.arrays import Integers

__all__ = ["NILE", "nile"]

NILE = Path(__file__).with_name("nile.csv")


def nile() -> tuple[Integers, Integers]:
    """Load the annual flow of the Nile at Aswan.

    Returns:
        The years 1871 to 1970 and the flow volumes in 1e8 cubic meters, each of shape (100,).
    """
    years, volumes = np.loadtxt(NILE, np.int64, delimiter=",", skiprows=1, unpack=True)
    return years, volumes
