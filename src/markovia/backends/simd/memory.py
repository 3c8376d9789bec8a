"""Loads and stores, by flat element offset whatever the array's shape. None checks bounds."""

from llvmlite import ir
from numba import types

from .llvm_types import F64, F64X8, I1X8, I32, I32X8, I64, I64X8, LANES
from .numba_internals import VECTOR, IntrinsicCall, define_intrinsic, get_widest_type

_F64X2 = ir.VectorType(F64, 2)
_INTEGER_BIAS = 1.5 * 2**52  # Adding this leaves an integer in the low bits.


@define_intrinsic(types.CPointer(types.float64))
def allocate_tile(call: IntrinsicCall) -> ir.Value:
    """(): stack memory for eight vectors."""
    return call.allocate_stack(ir.ArrayType(F64X8, LANES), F64)


@define_intrinsic(types.CPointer(types.int64))
def allocate_indices(call: IntrinsicCall) -> ir.Value:
    """(): stack memory for eight integers."""
    return call.allocate_stack(ir.ArrayType(I64, LANES), I64)


@define_intrinsic(lambda _, __, *like: get_widest_type(VECTOR, *like))
def load(call: IntrinsicCall) -> ir.Value:
    """(array, offset[, like]): a vector, or a panel as wide as `like`."""
    return call.build_result(lambda i: call.builder.load(call.get_vector_address(i), align=8))


@define_intrinsic(lambda _, __, *like: get_widest_type(VECTOR, *like))
def load_splat(call: IntrinsicCall) -> ir.Value:
    """(array, offset[, like]): consecutive elements, each broadcast to one register."""
    return call.build_result(lambda i: call.splat(call.builder.load(call.get_address(i))))


@define_intrinsic(types.none)
def store(call: IntrinsicCall) -> None:
    """(array, offset, vector or panel)."""
    for i in range(get_widest_type(call.types[2]).register_count):
        call.builder.store(call.get_register(2, i), call.get_vector_address(i), align=8)


def _get_pair_address(call: IntrinsicCall, offset: ir.Value) -> ir.Value:
    address = call.builder.gep(call.get_address(), [offset])
    return call.builder.bitcast(address, _F64X2.as_pointer())


@define_intrinsic(lambda _, __, ___, like: like)
def load_columns(call: IntrinsicCall) -> ir.Value:
    """(array, column, offsets, like): one or two columns of the rows at eight `offsets`."""
    builder, width = call.builder, call.types[3].register_count
    offsets = [builder.load(builder.gep(call.values[2], [I32(lane)])) for lane in range(LANES)]

    def load_column(column: int) -> ir.Value:
        vector = F64X8(None)
        for lane, offset in enumerate(offsets):
            value = call.load_float(builder.gep(call.get_address(column), [offset]))
            vector = builder.insert_element(vector, value, I32(lane))
        return vector

    if width == 1 or call.types[0].dtype != types.float64:
        return call.build_result(load_column)
    pairs = [builder.load(_get_pair_address(call, offset), align=8) for offset in offsets]
    quads = [call.shuffle_lanes(pairs[i], pairs[i + 2], range(4)) for i in (0, 1, 4, 5)]
    even, odd = (call.shuffle_lanes(quads[i], quads[i + 2], range(LANES)) for i in (0, 1))
    order = [i + half for i in range(0, LANES, 2) for half in (0, LANES)]
    return call.build_result(lambda j: call.shuffle_lanes(even, odd, [i + j for i in order]))


@define_intrinsic(types.none)
def store_pair(call: IntrinsicCall) -> None:
    """(array, offset, panel, lane, accumulate): store or add one lane of each of two vectors."""
    builder, pair, address = call.builder, _F64X2(None), _get_pair_address(call, I64(0))
    for j in range(2):
        value = builder.extract_element(call.get_register(2, j), call.cast_argument(3))
        pair = builder.insert_element(pair, value, I32(j))
    total = builder.fadd(pair, builder.load(address, align=8))
    builder.store(
        builder.select(call.cast_argument(4, types.boolean), total, pair), address, align=8
    )


@define_intrinsic(VECTOR)
def gather(call: IntrinsicCall) -> ir.Value:
    """(array, offset, indices): element `offset + indices[lane]` in each lane."""
    builder = call.builder
    base = call.splat(builder.ptrtoint(call.get_address(), I64))
    indices = builder.sext(builder.fptosi(call.get_register(2), I32X8), I64X8)
    addresses = builder.add(base, builder.shl(indices, I64X8(3)))
    pointers = builder.inttoptr(addresses, ir.VectorType(F64.as_pointer(), LANES))
    arguments = pointers, I32(8), I1X8(1), F64X8(None)
    vector = call.call_llvm("masked.gather.v8f64.v8p0", F64X8, *arguments)
    return call.build_result(lambda _: vector)


@define_intrinsic(lambda array, _: array.dtype)
def load_scalar(call: IntrinsicCall) -> ir.Value:
    """(array, offset): one element, without Numba's costly test for a negative index."""
    return call.load_element()


@define_intrinsic(types.none)
def store_scalar(call: IntrinsicCall) -> None:
    """(array, offset, scalar): set one element, without the test for a negative index."""
    call.builder.store(call.cast_argument(2, call.types[0].dtype), call.get_address())


@define_intrinsic(types.none)
def store_integers(call: IntrinsicCall) -> None:
    """(int64 array, offset, vector): convert the lanes, which hold integers, and store them."""
    address = call.builder.bitcast(call.get_vector_address(), I64X8.as_pointer())
    # Only AVX-512 has an instruction for the conversion.
    builder, bias = call.builder, F64X8(_INTEGER_BIAS)
    bits = builder.bitcast(builder.fadd(call.get_register(2), bias), I64X8)
    builder.store(builder.sub(bits, builder.bitcast(bias, I64X8)), address, align=8)


@define_intrinsic(types.none)
def prefetch(call: IntrinsicCall) -> None:
    """(array, offset): start to load an element into the cache."""
    address = call.builder.bitcast(call.get_address(), ir.IntType(8).as_pointer())
    call.call_llvm("prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@define_intrinsic(lambda _, __, *shape: types.Array(types.float64, len(shape), "C"))
def view_floats(call: IntrinsicCall) -> ir.Value:
    """(array, offset, *shape): the memory at `offset` as an array of that shape."""
    return call.build_view()


@define_intrinsic(types.Array(types.int64, 1, "C"))
def view_integers(call: IntrinsicCall) -> ir.Value:
    """(array, offset, count): the memory at `offset` as `count` integers."""
    return call.build_view()
