"""Vector types and intrinsics, on Numba's private API. Review this module at each Numba upgrade."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import base, cgutils, typing
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .llvm_types import F64X8, I1X8, I32, I64, LANES

type Intrinsic = Callable[..., Any]
type Emitter = Callable[[IntrinsicCall], ir.Value]
#: A Numba type, or a function from the types of the arguments to one.
type ResultType = types.Type | Callable[..., types.Type]


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, register_count: int) -> None:
        self.register_count = register_count
        super().__init__(f"Vector{register_count}")


class MaskType(types.Type):  # type: ignore[misc]
    pass


VECTOR, MASK = VectorType(1), MaskType("Mask")
register_model(VectorType)(
    lambda manager, t: models.PrimitiveModel(manager, t, ir.ArrayType(F64X8, t.register_count))
)
register_model(MaskType)(lambda manager, t: models.PrimitiveModel(manager, t, I1X8))


def get_widest_type(*argument_types: types.Type) -> VectorType:
    """The type that all of `argument_types` broadcast to."""
    return VectorType(max(getattr(each, "register_count", 1) for each in argument_types))


class IntrinsicCall:
    """The call that is being compiled: its arguments, and methods that emit LLVM instructions."""

    def __init__(
        self,
        context: base.BaseContext,
        builder: ir.IRBuilder,
        signature: typing.Signature,
        values: Sequence[ir.Value],
    ) -> None:
        self._context, self.builder = context, builder
        self.types, self.values = signature.args, values
        self._result_type = signature.return_type
        self._register_count = get_widest_type(signature.return_type).register_count

    def cast_argument(self, argument: int, target: types.Type = types.int64) -> ir.Value:
        return self._context.cast(self.builder, self.values[argument], self.types[argument], target)

    def get_register(self, argument: int, index: int = 0) -> ir.Value:
        """One register of an argument, which is broadcast if it is narrower or a scalar."""
        value_type, value = self.types[argument], self.values[argument]
        if isinstance(value_type, VectorType):
            return self.builder.extract_value(value, index % value_type.register_count)
        if value_type == MASK:
            return value
        return self.splat(self.cast_argument(argument, types.float64))

    def splat(self, scalar: ir.Value) -> ir.Value:
        zeros = ir.Constant(ir.VectorType(scalar.type, LANES), None)
        vector = self.builder.insert_element(zeros, scalar, I32(0))
        return self.shuffle_lanes(vector, zeros, [0] * LANES)

    def shuffle_lanes(self, left: ir.Value, right: ir.Value, order: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(left, right, ir.VectorType(I32, len(order))(list(order)))

    def call_llvm(self, name: str, result_type: ir.Type, *values: ir.Value) -> ir.Value:
        """Call the LLVM intrinsic `llvm.{name}`."""
        signature = ir.FunctionType(result_type, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, values)

    def allocate_stack(self, storage_type: ir.Type, element_type: ir.Type) -> ir.Value:
        storage = cgutils.alloca_once(self.builder, storage_type)
        return self.builder.bitcast(storage, element_type.as_pointer())

    def get_address(self, displacement: int = 0) -> ir.Value:
        """Of an element of argument 0, an array or a pointer. Argument 1 is the flat offset."""
        array_type, data, offset = self.types[0], self.values[0], self.cast_argument(1)
        if isinstance(array_type, types.Array):
            data = self._context.make_array(array_type)(self._context, self.builder, data).data
        return self.builder.gep(data, [self.builder.add(offset, I64(displacement))])

    def get_vector_address(self, index: int = 0) -> ir.Value:
        return self.builder.bitcast(self.get_address(index * LANES), F64X8.as_pointer())

    def load_element(self) -> ir.Value:
        return self._context.unpack_value(self.builder, self.types[0].dtype, self.get_address())

    def load_float(self, address: ir.Value) -> ir.Value:
        """The element of argument 0 at `address`, converted to float64."""
        dtype = self.types[0].dtype
        value = self._context.unpack_value(self.builder, dtype, address)
        return self._context.cast(self.builder, value, dtype, types.float64)

    def build_view(self) -> ir.Value:
        """An array at `get_address`, whose shape is the later arguments. Its items have 8 bytes."""
        builder = self.builder
        view = self._context.make_array(self._result_type)(self._context, builder)
        shape = [self.cast_argument(argument) for argument in range(2, len(self.values))]
        sizes = list(itertools.accumulate(reversed(shape), builder.mul, initial=I64(1)))
        view.data = builder.bitcast(self.get_address(), view.data.type)
        view.shape, view.nitems, view.itemsize = (
            cgutils.pack_array(builder, shape),
            sizes[-1],
            I64(8),
        )
        view.strides = cgutils.pack_array(builder, [builder.mul(n, I64(8)) for n in sizes[-2::-1]])
        return view._getvalue()

    def build_result(self, emit_register: Callable[[int], ir.Value]) -> ir.Value:
        """The result of the call, from a function of the register index."""
        registers = [emit_register(index) for index in range(self._register_count)]
        return cgutils.pack_array(self.builder, registers)

    def map_registers(self, operation: Callable[..., ir.Value]) -> ir.Value:
        """The result of `operation` on the corresponding registers of all arguments."""
        arguments = range(len(self.values))
        return self.build_result(lambda i: operation(*(self.get_register(a, i) for a in arguments)))


def define_intrinsic(
    result_type: ResultType, *, prefer_literal: bool = False
) -> Callable[[Emitter], Intrinsic]:
    """A decorator that turns an emitter of instructions into a function for kernels to call."""

    def wrap_emitter(emitter: Emitter) -> Intrinsic:
        def type_call(_: object, *argument_types: types.Type) -> tuple[typing.Signature, object]:
            is_fixed = isinstance(result_type, types.Type)
            return_type: types.Type = result_type if is_fixed else result_type(*argument_types)

            def lower_call(
                context: base.BaseContext, builder: ir.IRBuilder, _: object, packed: ir.Value
            ) -> ir.Value:
                signature = return_type(*argument_types)
                values = cgutils.unpack_tuple(builder, packed[0])
                result = emitter(IntrinsicCall(context, builder, signature, values))
                return context.get_dummy_value() if result is None else result

            return return_type(types.StarArgTuple.from_types(argument_types)), lower_call

        type_call.__name__, type_call.__doc__ = emitter.__name__, emitter.__doc__
        return cast(Intrinsic, intrinsic(prefer_literal=prefer_literal)(type_call))

    return wrap_emitter


def define_operator(
    function: object, operand_class: type, result_type: types.Type | None, emitter: Emitter
) -> None:
    """Overload a binary `operator` function. A `result_type` of None means the wider operand's."""

    def type_call(left: types.Type, right: types.Type) -> types.Type | None:
        if isinstance(left, operand_class) or isinstance(right, operand_class):
            return result_type or get_widest_type(left, right)
        return None

    type_callable(function)(lambda _: type_call)
    for pair in (operand_class,) * 2, (operand_class, types.Number), (types.Number, operand_class):
        lower_builtin(function, *pair)(lambda *arguments: emitter(IntrinsicCall(*arguments)))
