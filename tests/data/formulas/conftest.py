import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """Three interleaved sequences of 100 steps."""
    rng, count = np.random.default_rng(0), 300
    return pd.DataFrame(
        {
            "id": np.arange(count) % 3,
            "y": rng.normal(size=count),
            "x": rng.normal(3, 2, count),
            "z": rng.gamma(2, size=count),
            "hour": rng.integers(24, size=count),
            "wet": rng.random(count) < 0.3,
            "f": rng.choice(["c", "a", "b"], count),
            "g": rng.choice(["u", "v"], count),
            "h": pd.Categorical(rng.choice(["low", "high"], count), ["low", "none", "high"]),
        }
    )
