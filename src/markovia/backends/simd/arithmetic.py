"""Operations on each lane separately. Scalars and narrower vectors are broadcast."""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from .llvm_types import F64X8, I64X8
from .numba_internals import IntrinsicCall, define_intrinsic, get_widest_type


def emit_selection(builder: ir.IRBuilder, relation: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """`a` in the lanes where `a relation b` holds, and `b` elsewhere."""
    return builder.select(builder.fcmp_ordered(relation, a, b), a, b)


@define_intrinsic(get_widest_type)
def fma(call: IntrinsicCall) -> ir.Value:
    """(a, b, c): a * b + c, fused where the processor supports it."""
    return call.map_registers(partial(call.call_llvm, "fmuladd.v8f64", F64X8))


@define_intrinsic(get_widest_type)
def maximum(call: IntrinsicCall) -> ir.Value:
    """(a, b): the greater, or b if either is NaN."""
    return call.map_registers(partial(emit_selection, call.builder, ">"))


@define_intrinsic(get_widest_type)
def minimum(call: IntrinsicCall) -> ir.Value:
    """(a, b): the lesser, or b if either is NaN."""
    return call.map_registers(partial(emit_selection, call.builder, "<"))


@define_intrinsic(get_widest_type)
def fabs(call: IntrinsicCall) -> ir.Value:
    """(a): the absolute value."""
    return call.map_registers(partial(call.call_llvm, "fabs.v8f64", F64X8))


@define_intrinsic(get_widest_type)
def where(call: IntrinsicCall) -> ir.Value:
    """(mask, a, b): a where `mask` is set, and b elsewhere."""
    return call.map_registers(call.builder.select)


@define_intrinsic(get_widest_type)
def where_positive(call: IntrinsicCall) -> ir.Value:
    """(a, b): b where a is above 0, and 0 elsewhere. Unlike a mask, a may be a panel."""
    builder, zeros = call.builder, F64X8(None)
    return call.map_registers(
        lambda a, b: builder.select(builder.fcmp_ordered(">", a, zeros), b, zeros)
    )


def _map_bits(call: IntrinsicCall, operation: Callable[[ir.Value], ir.Value]) -> ir.Value:
    bitcast = call.builder.bitcast
    return call.map_registers(lambda a: bitcast(operation(bitcast(a, I64X8)), F64X8))


@define_intrinsic(get_widest_type)
def add_to_exponent(call: IntrinsicCall) -> ir.Value:
    """(a, b): a times 2 to the power of the integer in b's lowest bits."""
    builder = call.builder

    def emit_addition(a: ir.Value, b: ir.Value) -> ir.Value:
        exponent = builder.shl(builder.bitcast(b, I64X8), I64X8(52))
        return builder.bitcast(builder.add(builder.bitcast(a, I64X8), exponent), F64X8)

    return call.map_registers(emit_addition)


@define_intrinsic(get_widest_type)
def extract_exponent(call: IntrinsicCall) -> ir.Value:
    """(a): 2**52 plus the exponent field of a, which must not be negative."""
    shift, two_to_the_52 = I64X8(52), I64X8(0x433 << 52)
    return _map_bits(call, lambda x: call.builder.or_(call.builder.lshr(x, shift), two_to_the_52))


@define_intrinsic(get_widest_type)
def compute_binary_scale(call: IntrinsicCall) -> ir.Value:
    """(a): the power of two that scales a positive a into [1, 2)."""
    mask, twice_bias = I64X8(0x7FF << 52), I64X8(0x7FE << 52)
    return _map_bits(call, lambda bits: call.builder.sub(twice_bias, call.builder.and_(bits, mask)))
