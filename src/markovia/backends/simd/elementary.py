"""exp and log on vectors, to within a few units in the last place."""

import math

from .arithmetic import (
    add_to_exponent,
    compute_binary_scale,
    extract_exponent,
    fma,
    where,
)
from .compiler import compile_inline
from .vectors import Vector, splat

#: exp returns 0 below this. The product of three such factors is still a normal float, so kernels
#: avoid denormals, which are slow. docs/numerics.md bounds the error that this causes.
MIN_SCALED_PROBABILITY = 1e-100
LN2 = math.log(2)

_MIN_EXP_ARGUMENT = math.log(MIN_SCALED_PROBABILITY)
_LN2_HIGH = 0.6931471803691238  # Ends in zero bits, so its integer multiples are exact.
_LN2_LOW = 1.9082149292705877e-10
_BIAS = 2.0**52 + 1023
_ROUNDING_OFFSET = 1.5 * 2**52  # Adding this rounds to an integer, which the low bits then hold.
# The Chebyshev interpolant of (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2, then r and 1.
_EXP_SERIES = (
    2.510038549551032e-08,
    2.7620088445409746e-07,
    2.7557268459997064e-06,
    2.4801521295954376e-05,
    0.00019841269863053618,
    0.0013888888917213717,
    0.008333333333330062,
    0.04166666666662413,
    0.16666666666666669,
    0.5000000000000001,
    1.0,
    1.0,
)
_ATANH_SERIES = tuple(2 / n for n in range(23, 0, -2))


@compile_inline
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    """Two interleaved Horner chains. One has too much latency, and four need too many registers."""
    a, b, square = splat(coefficients[0]), splat(coefficients[1]), x * x
    for i in range(2, len(coefficients), 2):
        a, b = fma(a, square, coefficients[i]), fma(b, square, coefficients[i + 1])
    return fma(a, x, b)


@compile_inline
def exp(x: Vector) -> Vector:
    """For x below 700. NaN gives 0, which is correct for the difference of two -inf."""
    rounded = fma(x, 1 / LN2, _ROUNDING_OFFSET)
    exponent = rounded - _ROUNDING_OFFSET
    remainder = fma(exponent, -_LN2_LOW, fma(exponent, -_LN2_HIGH, x))
    value = add_to_exponent(_evaluate_polynomial(_EXP_SERIES, remainder), rounded)
    return where(x > _MIN_EXP_ARGUMENT, value, 0.0)


@compile_inline
def floor_log2(x: Vector) -> Vector:
    """For positive x."""
    return extract_exponent(x) - _BIAS


@compile_inline
def log(x: Vector) -> Vector:
    """For 0 and normal positive floats below 1e307."""
    centered = x * math.sqrt(2)
    mantissa = x * compute_binary_scale(centered)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    exponent = floor_log2(centered)
    value = fma(exponent, LN2, ratio * _evaluate_polynomial(_ATANH_SERIES, ratio * ratio))
    return where(x > 0.0, value, -math.inf)
