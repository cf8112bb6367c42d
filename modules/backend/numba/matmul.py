"""Register-tiled multiplication and transposition of small matrices.

BLAS first repacks both operands, which takes as long as a small product itself. Numba's loop
vectorizer does not keep a tile in registers, so the tile's LLVM IR is generated explicitly.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from inferl.modules.backend.numba.arrays import allocate_matrix
from inferl.modules.backend.numba.codegen import ArrayAccessor, SimdBuilder
from inferl.modules.backend.portable import Array, portable

_HAS_AVX512 = "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features())
VECTOR_BYTES = 64 if _HAS_AVX512 else 32
# A wide tile occupies half of the CPU's vector registers. A narrow tile is one or two vectors wide.
WIDE_TILE_VECTORS = 4 if _HAS_AVX512 else 2
WIDE_TILE_ROWS = 4
NARROW_TILE_ROWS = 8


class Im2colView(NamedTuple):
    """The matrix M[i, j] = flat[row_offsets[i] + column_offsets[j]], never materialized."""

    flat: Array
    row_offsets: Array
    column_offsets: Array


@portable
def transpose_matrix(matrix: Array) -> Array:
    """Return a contiguous copy of matrixᵀ."""
    row_count, column_count = matrix.shape
    result = allocate_matrix(column_count, row_count, matrix)
    lane_count = VECTOR_BYTES // matrix.itemsize
    tiled_row_count = row_count - row_count % lane_count
    tiled_column_count = column_count - column_count % lane_count
    for row in range(0, tiled_row_count, lane_count):
        for column in range(0, tiled_column_count, lane_count):
            _transpose_tile(matrix, result, row, column)
    for column in range(column_count):
        for row in range(tiled_row_count if column < tiled_column_count else 0, row_count):
            result[column, np.uintp(row)] = matrix[np.uintp(row), column]
    return result


@intrinsic
def _transpose_tile(_: Any, matrix: Any, result: Any, row: Any, column: Any) -> Any:
    """Transpose a square tile by interleaving the two halves of its rows log2(lane_count) times."""
    lane_count = VECTOR_BYTES * 8 // result.dtype.bitwidth
    half = lane_count // 2
    permutations = [
        [start + i // 2 + lane_count * (i % 2) for i in range(lane_count)] for start in (0, half)
    ]

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        matrix_value, result_value, row, column = values
        source = ArrayAccessor(context, builder, matrix, matrix_value)
        target = ArrayAccessor(context, builder, result, result_value)
        simd = SimdBuilder(builder, context.get_data_type(result.dtype), lane_count)
        vectors = [
            simd.load(source.get_pointer(builder.add(row, row.type(i)), column))
            for i in range(lane_count)
        ]
        masks = [ir.VectorType(cgutils.int32_t, lane_count)(indices) for indices in permutations]
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for i, vector in enumerate(vectors):
            simd.store(vector, target.get_pointer(builder.add(column, column.type(i)), row))

    return types.void(matrix, result, types.intp, types.intp), generate_code


@portable
def matmul_add(left: Array, right: Array, addend: Array, result: Array) -> None:
    """Write left @ right + addend to `result`.

    Args:
        left: An array with any strides, or an `Im2colView`. Shape [rows, inner].
        right: Shape [inner, columns]. Its rows must be contiguous, as must those below.
        addend: Shape [columns] or [rows, columns]. It may be `result`.
        result: Shape [rows, columns].
    """
    row_count, column_count = result.shape
    lane_count = VECTOR_BYTES // result.itemsize
    wide_column_count = column_count - column_count % (WIDE_TILE_VECTORS * lane_count)
    for column in range(0, wide_column_count, WIDE_TILE_VECTORS * lane_count):
        for row in range(0, row_count - row_count % WIDE_TILE_ROWS, WIDE_TILE_ROWS):
            _matmul_tile(
                left, right, addend, result, row, column, WIDE_TILE_ROWS, WIDE_TILE_VECTORS
            )
        for row in range(row_count - row_count % WIDE_TILE_ROWS, row_count):
            _matmul_tile(left, right, addend, result, row, column, 1, WIDE_TILE_VECTORS)
    paired_column_count = column_count - column_count % (2 * lane_count)
    for column in range(wide_column_count, column_count, lane_count):
        for row in range(0, row_count - row_count % NARROW_TILE_ROWS, NARROW_TILE_ROWS):
            if column >= paired_column_count:
                _matmul_tile(left, right, addend, result, row, column, NARROW_TILE_ROWS, 1)
            elif column % (2 * lane_count) == 0:
                _matmul_tile(left, right, addend, result, row, column, NARROW_TILE_ROWS, 2)
        for row in range(row_count - row_count % NARROW_TILE_ROWS, row_count):
            _matmul_tile(left, right, addend, result, row, column, 1, 1)


@intrinsic(prefer_literal=True)
def _matmul_tile(
    _: Any,
    left: Any,
    right: Any,
    addend: Any,
    result: Any,
    row: Any,
    column: Any,
    row_count: Any,
    vector_count: Any,
) -> Any:
    """Compute the tile of `row_count` rows and `vector_count` vectors at result[row, column].

    Both counts are literals. A tile of one vector is masked, so it may extend past the last column.
    """
    lane_count = VECTOR_BYTES * 8 // result.dtype.bitwidth
    row_range = range(row_count.literal_value)
    vector_range = range(vector_count.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        *operands, first_row, first_column, _, _ = values
        left, right, addend, result = (
            _make_accessor(context, builder, operand_type, operand)
            for operand_type, operand in zip(signature.args, operands, strict=False)
        )
        rows = [builder.add(first_row, cgutils.intp_t(i)) for i in row_range]
        columns = [builder.add(first_column, cgutils.intp_t(j * lane_count)) for j in vector_range]
        simd = SimdBuilder(builder, context.get_data_type(result.array_type.dtype), lane_count)
        if len(columns) == 1:
            simd.mask_lanes(builder.sub(result.shape[1], columns[0]))

        accumulators = {}
        for i, j in product(row_range, vector_range):
            pointer = addend.get_pointer(*(rows[i], columns[j])[-addend.array_type.ndim :])
            accumulators[i, j] = cgutils.alloca_once_value(builder, simd.load(pointer))
        with cgutils.for_range(builder, right.shape[0]) as loop:
            right_vectors = [simd.load(right.get_pointer(loop.index, index)) for index in columns]
            for i in row_range:
                factor = simd.broadcast(builder.load(left.get_pointer(rows[i], loop.index)))
                for j in vector_range:
                    term = builder.fmul(factor, right_vectors[j], flags=["contract"])
                    total = builder.fadd(builder.load(accumulators[i, j]), term, flags=["contract"])
                    builder.store(total, accumulators[i, j])
        for (i, j), accumulator in accumulators.items():
            simd.store(builder.load(accumulator), result.get_pointer(rows[i], columns[j]))

    argument_types = left, right, addend, result, types.intp, types.intp, row_count, vector_count
    return types.void(*argument_types), generate_code


class _Im2colAccessor:
    """Emits the address computations for an `Im2colView`."""

    def __init__(self, context: Any, builder: Any, view_type: Any, value: Any) -> None:
        fields = zip(view_type, cgutils.unpack_tuple(builder, value), strict=True)
        self._view = Im2colView(*(ArrayAccessor(context, builder, *field) for field in fields))
        self._builder = builder

    def get_pointer(self, row: Any, column: Any) -> Any:
        row_offset = self._builder.load(self._view.row_offsets.get_pointer(row))
        row_pointer = self._view.flat.get_pointer(row_offset)
        column_offset = self._builder.load(self._view.column_offsets.get_pointer(column))
        return self._builder.gep(row_pointer, [column_offset])


def _make_accessor(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    accessor_class = ArrayAccessor if isinstance(value_type, types.Array) else _Im2colAccessor
    return accessor_class(context, builder, value_type, value)
