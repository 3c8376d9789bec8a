"""Log densities that are linear in some features of the observation."""

import math

from ....core.arrays import Floats
from ...numerics import MIN_COEFFICIENT
from ...simd.arithmetic import fma, where
from ...simd.compiler import compile_kernel
from ...simd.memory import load, load_splat, store
from ...simd.vectors import HALF_PANEL_SIZE, LANES, splat_panel


@compile_kernel
def compute_linear_scores(features: Floats, coefficients: Floats, out: Floats) -> None:
    """out = features @ coefficients."""
    feature_count, state_count = features.shape[1], out.shape[1]
    for t in range(len(out)):
        for j in range(0, state_count, HALF_PANEL_SIZE):
            total = splat_panel(HALF_PANEL_SIZE, 0.0)
            for f in range(feature_count):
                feature = load(features, (t * feature_count + f) * LANES)
                panel = load_splat(coefficients, f * coefficients.shape[1] + j, total)
                total = fma(panel, feature, total)
            store(out, (t * state_count + j) * LANES, total)
        for k in range(t * state_count * LANES, (t + 1) * state_count * LANES, LANES):
            store(out, k, where(load(out, k) < MIN_COEFFICIENT / 2, -math.inf, load(out, k)))
