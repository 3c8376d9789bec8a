"""The location of the public data sets."""

import os
from pathlib import Path

DATA_DIRECTORY = Path(
    os.environ.get("MARKOVIA_DATA", Path(__file__).parents[2] / "shared" / "data")
)
