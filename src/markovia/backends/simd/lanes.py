"""Operations across the lanes of a vector: reductions and permutations."""

from collections.abc import Callable
from functools import partial, reduce

from llvmlite import ir
from numba import types

from .arithmetic import emit_selection
from .llvm_types import F64, F64X8, I32, I32X8, I64X8, LANES
from .numba_internals import VECTOR, IntrinsicCall, VectorType, define_intrinsic, get_widest_type
from .vectors import AVX2, AVX512


@define_intrinsic(types.boolean)
def any_lane(call: IntrinsicCall) -> ir.Value:
    """(mask): whether any lane is set."""
    bits = call.builder.bitcast(call.values[0], ir.IntType(LANES))
    return call.builder.icmp_unsigned("!=", bits, bits.type(0))


@define_intrinsic(types.float64)
def get_lane(call: IntrinsicCall) -> ir.Value:
    """(vector, index): the value in one lane."""
    return call.builder.extract_element(call.get_register(0), call.cast_argument(1))


def _emit_reduction(call: IntrinsicCall, combine: Callable[..., ir.Value]) -> ir.Value:
    def reduce_register(value: ir.Value) -> ir.Value:
        for distance in 4, 2, 1:
            partners = [i ^ distance for i in range(LANES)]
            value = combine(value, call.shuffle_lanes(value, value, partners))
        return value

    return call.map_registers(reduce_register)


@define_intrinsic(get_widest_type)
def reduce_add(call: IntrinsicCall) -> ir.Value:
    """(vector): the sum of its lanes, in every lane."""
    return _emit_reduction(call, call.builder.fadd)


@define_intrinsic(get_widest_type)
def reduce_max(call: IntrinsicCall) -> ir.Value:
    """(vector): the maximum of its lanes, in every lane."""
    return _emit_reduction(call, partial(emit_selection, call.builder, ">"))


@define_intrinsic(VECTOR)
def sum_registers(call: IntrinsicCall) -> ir.Value:
    """(panel): the sum of its vectors."""
    registers = [call.get_register(0, i) for i in range(call.types[0].register_count)]
    return call.build_result(lambda _: reduce(call.builder.fadd, registers))


def _emit_permutation(call: IntrinsicCall, indices: ir.Value) -> ir.Value:
    """LLVM's generic lowering would copy the vector to memory once for each lane."""
    builder, vector = call.builder, call.get_register(0)
    if AVX512:
        return call.call_llvm("x86.avx512.permvar.df.512", F64X8, vector, indices)
    if AVX2:  # It permutes 32-bit values: the low halves, then the high halves.
        halves = builder.bitcast(vector, ir.VectorType(I32, 2 * LANES))
        indices = builder.trunc(indices, I32X8)
        parts = (call.shuffle_lanes(halves, halves, range(half, 2 * LANES, 2)) for half in (0, 1))
        low, high = (call.call_llvm("x86.avx2.permd", I32X8, part, indices) for part in parts)
        interleaved = [i + half for i in range(LANES) for half in (0, LANES)]
        return builder.bitcast(call.shuffle_lanes(low, high, interleaved), F64X8)
    memory = call.allocate_stack(F64X8, F64)
    builder.store(vector, builder.bitcast(memory, F64X8.as_pointer()))
    indices = builder.and_(indices, I64X8(LANES - 1))
    for i in map(I32, range(LANES)):
        value = builder.load(builder.gep(memory, [builder.extract_element(indices, i)]))
        vector = builder.insert_element(vector, value, i)
    return vector


@define_intrinsic(VECTOR)
def permute_lanes(call: IntrinsicCall) -> ir.Value:
    """(vector, indices): `vector[indices[lane]]` in each lane."""
    indices = call.builder.fptosi(call.get_register(1), I64X8 if AVX512 else I32X8)
    return call.build_result(lambda _: _emit_permutation(call, call.builder.sext(indices, I64X8)))


@define_intrinsic(VectorType(LANES))
def transpose_tile(call: IntrinsicCall) -> ir.Value:
    """(tile): the eight vectors in `allocate_tile` memory, transposed, as a panel."""
    start = call.builder.bitcast(call.values[0], F64X8.as_pointer())
    rows = [call.builder.load(call.builder.gep(start, [I32(i)]), align=8) for i in range(LANES)]
    for bit in 1, 2, 4:
        low = [LANES + (i ^ bit) if i & bit else i for i in range(LANES)]
        high = [LANES + i if i & bit else i ^ bit for i in range(LANES)]
        rows = [
            call.shuffle_lanes(rows[i & ~bit], rows[i | bit], high if i & bit else low)
            for i in range(LANES)
        ]
    return call.build_result(rows.__getitem__)
