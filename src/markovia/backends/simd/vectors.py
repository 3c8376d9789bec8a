"""A SIMD type for Numba: eight float64 lanes, which LLVM splits to suit the processor.

A `Vector` may span several registers; it is then called a panel. Arithmetic broadcasts scalars
to vectors and vectors to panels, so a register-blocked loop reads like a scalar one.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types

from .llvm_types import F64X8
from .llvm_types import LANES as LANES
from .numba_internals import (
    MASK,
    VECTOR,
    IntrinsicCall,
    MaskType,
    VectorType,
    define_intrinsic,
    define_operator,
)
from .numba_pipeline import CPU_FEATURES

# These exist only in compiled code, so they have no Python class.
type Vector = Any
type Mask = Any

AVX2 = "+avx2" in CPU_FEATURES and "-avx" not in CPU_FEATURES
#: Without AVX-512 a vector takes several hardware registers, and masked moves are slow.
AVX512 = "+avx512f" in CPU_FEATURES and not {"-avx", "-avx2"} & CPU_FEATURES
#: Accumulators in a product's inner loop: enough to hide latency, few enough to stay in registers.
PANEL_SIZE = 8 if AVX512 else 4
HALF_PANEL_SIZE = PANEL_SIZE // 2  #: For a loop that keeps several panels.
ADDITIVE_IDENTITY = -0.0  #: The compiler removes its addition. That of 0.0 would change -0.0.


@define_intrinsic(VECTOR)
def splat(call: IntrinsicCall) -> ir.Value:
    """(scalar): `scalar` in every lane."""
    return call.build_result(lambda _: call.get_register(0))


@define_intrinsic(lambda size, _: VectorType(size.literal_value), prefer_literal=True)
def splat_panel(call: IntrinsicCall) -> ir.Value:
    """(size, value): a panel of `size` registers, a constant, that is filled with `value`."""
    return call.build_result(lambda _: call.get_register(1))


@define_intrinsic(VECTOR)
def get_lane_indices(call: IntrinsicCall) -> ir.Value:
    """(): the numbers 0 to 7."""
    return call.build_result(lambda _: F64X8(list(map(float, range(LANES)))))


@define_intrinsic(types.none)
def assume_condition(call: IntrinsicCall) -> None:
    """(condition): let the compiler rely on `condition`, as when it fixes the length of a loop."""
    call.call_llvm("assume", ir.VoidType(), call.cast_argument(0, types.boolean))


@define_intrinsic(types.boolean)
def is_unlikely(call: IntrinsicCall) -> ir.Value:
    """(condition): its value. The compiler keeps the registers for the case that it is False."""
    condition = call.cast_argument(0, types.boolean)
    return call.call_llvm("expect.i1", condition.type, condition, condition.type(0))


def _define_arithmetic(instruction: str, *functions: object) -> None:
    def emit_arithmetic(call: IntrinsicCall) -> ir.Value:
        return call.map_registers(getattr(call.builder, instruction))

    for function in functions:
        define_operator(function, VectorType, None, emit_arithmetic)


def _define_comparison(relation: str, function: object) -> None:
    def emit_comparison(call: IntrinsicCall) -> ir.Value:
        compare = call.builder.fcmp_unordered if relation == "!=" else call.builder.fcmp_ordered
        return compare(relation, call.get_register(0), call.get_register(1))

    define_operator(function, VectorType, MASK, emit_comparison)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)
_define_comparison("<", operator.lt)
_define_comparison(">", operator.gt)
_define_comparison("==", operator.eq)
_define_comparison("!=", operator.ne)
define_operator(operator.and_, MaskType, MASK, lambda call: call.builder.and_(*call.values))
define_operator(operator.or_, MaskType, MASK, lambda call: call.builder.or_(*call.values))
