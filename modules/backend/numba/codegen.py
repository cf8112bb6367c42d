"""Helpers that emit LLVM IR: function calls, array indexing and SIMD operations."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils


def emit_call(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    """Emit a call to the function `name`, and declare it if the module has not."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


class ArrayAccessor:
    """Emits the address computations for a Numba array."""

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        self._context = context
        self._builder = builder
        self._array = context.make_array(array_type)(context, builder, value)
        self.array_type = array_type
        self.shape = cgutils.unpack_tuple(builder, self._array.shape)

    def get_pointer(self, *indices: Any) -> Any:
        return cgutils.get_item_pointer(
            self._context, self._builder, self.array_type, self._array, indices
        )


class SimdBuilder:
    """Emits operations on vectors of `lane_count` elements."""

    def __init__(self, builder: Any, element_type: Any, lane_count: int) -> None:
        self._builder = builder
        self._lane_count = lane_count
        self._vector_type = ir.VectorType(element_type, lane_count)
        self._mask = ir.VectorType(ir.IntType(1), lane_count)([1] * lane_count)
        self._intrinsic_suffix = f"v{lane_count}{element_type.intrinsic_name}.p0"

    def mask_lanes(self, active_count: Any) -> None:
        """Restrict later loads and stores to the first `active_count` lanes."""
        index_type = ir.VectorType(active_count.type, self._lane_count)
        lane_indices = index_type(list(range(self._lane_count)))
        self._mask = self._builder.icmp_signed("<", lane_indices, self.broadcast(active_count))

    def broadcast(self, scalar: Any) -> Any:
        """Return a vector with `scalar` in every lane."""
        zeros = ir.VectorType(scalar.type, self._lane_count)(None)
        vector = self._builder.insert_element(zeros, scalar, cgutils.int32_t(0))
        shuffle_mask = ir.VectorType(cgutils.int32_t, self._lane_count)(None)
        return self._builder.shuffle_vector(vector, zeros, shuffle_mask)

    def load(self, pointer: Any) -> Any:
        """Load an unaligned vector. Masked lanes are zero."""
        name = f"llvm.masked.load.{self._intrinsic_suffix}"
        arguments = pointer, cgutils.int32_t(1), self._mask, self._vector_type(None)
        return emit_call(self._builder, name, self._vector_type, *arguments)

    def store(self, vector: Any, pointer: Any) -> None:
        """Store an unaligned vector. The memory of masked lanes is unchanged."""
        name = f"llvm.masked.store.{self._intrinsic_suffix}"
        arguments = vector, pointer, cgutils.int32_t(1), self._mask
        emit_call(self._builder, name, ir.VoidType(), *arguments)
