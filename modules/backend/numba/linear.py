"""Numba implementations of the linear-layer primitives that `backend/ops.py` documents."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from inferl.modules.backend.numba.arrays import allocate_matrix
from inferl.modules.backend.numba.matmul import matmul_add, transpose_matrix
from inferl.modules.backend.portable import Array, portable

# BLAS repacks both operands, so it is faster only if both limits are exceeded: for many rows times
# a matrix that is too large for the cache.
MAX_TILED_KERNEL_ROWS = 64
MAX_TILED_KERNEL_ELEMENTS = 256 * 256
MAX_DOT_KERNEL_ROWS = 4
MAX_DOT_KERNEL_COLUMNS = 4  # most SIMD lanes would be unused, so such a product is transposed
CACHE_BLOCK_ELEMENTS = 2**14  # the size of a block of the right operand that stays in the cache
MIN_CACHE_BLOCK_ROWS = 16
TRANSPOSE_BLOCK_ROWS = 64


@portable
def _write_product(left: Array, right: Array, bias: Array, result: Array) -> None:
    """Write left @ right + bias to `result`, with the tiled kernel or with BLAS."""
    if len(left) <= MAX_TILED_KERNEL_ROWS or right.size <= MAX_TILED_KERNEL_ELEMENTS:
        block_size = max(CACHE_BLOCK_ELEMENTS // right.shape[1], MIN_CACHE_BLOCK_ROWS)
        addend = as_strided(bias, result.shape, (0, bias.itemsize))
        for start in range(0, max(len(right), 1), block_size):
            stop = start + block_size
            matmul_add(left[:, start:stop], right[start:stop], addend, result)
            addend = result
    else:
        np.dot(left, right, result)
        for row in range(len(result)):
            for column in range(len(bias)):
                result[row, column] += bias[column]


@portable
def _write_dot_products(left: Array, right: Array, bias: Array, result: Array) -> None:
    """Write left @ rightᵀ + bias to `result`, with one dot product per element."""
    for unit in range(len(right)):
        for row in range(len(left)):
            total = bias[unit]
            for column in range(right.shape[1]):
                total += left[row, column] * right[unit, column]
            result[row, unit] = total


def apply_linear(inputs: Array, weight: Array, bias: Array) -> Array:
    sample_count = len(inputs) // len(weight)
    result = allocate_matrix(len(inputs), weight.shape[2], inputs)
    for member in range(len(weight)):
        start = member * sample_count
        stop = (member + 1) * sample_count
        if weight.shape[2] <= MAX_DOT_KERNEL_COLUMNS:
            transposed = transpose_matrix(weight[member])
            _write_dot_products(inputs[start:stop], transposed, bias[member], result[start:stop])
        else:
            _write_product(inputs[start:stop], weight[member], bias[member], result[start:stop])
    return result


def matmul_transposed(errors: Array, weight: Array) -> Array:
    sample_count = len(errors) // len(weight)
    result = allocate_matrix(len(errors), weight.shape[1], errors)
    zeros = np.zeros(weight.shape[1], errors.dtype)
    for member in range(len(weight)):
        start = member * sample_count
        stop = (member + 1) * sample_count
        if sample_count <= MAX_DOT_KERNEL_ROWS:
            _write_dot_products(errors[start:stop], weight[member], zeros, result[start:stop])
        elif (
            sample_count <= MAX_TILED_KERNEL_ROWS
            or weight[member].size <= MAX_TILED_KERNEL_ELEMENTS
        ):
            for unit in range(0, weight.shape[1], TRANSPOSE_BLOCK_ROWS):
                unit_stop = unit + TRANSPOSE_BLOCK_ROWS
                block = transpose_matrix(weight[member, unit:unit_stop])
                matmul_add(errors[start:stop], block, zeros, result[start:stop, unit:unit_stop])
        else:
            np.dot(errors[start:stop], weight[member].T, result[start:stop])
    return result


def write_linear_gradient(
    inputs: Array, errors: Array, weight_gradient: Array, bias_gradient: Array
) -> None:
    sample_count = len(inputs) // len(weight_gradient)
    for member in range(len(weight_gradient)):
        start = member * sample_count
        stop = (member + 1) * sample_count
        for column in range(errors.shape[1]):
            bias_gradient[member, column] = 0
        if errors.shape[1] <= MAX_DOT_KERNEL_COLUMNS:
            transposed = allocate_matrix(errors.shape[1], inputs.shape[1], inputs)
            zeros = np.zeros(inputs.shape[1], inputs.dtype)
            _write_product(errors[start:stop].T, inputs[start:stop], zeros, transposed)
            for unit in range(inputs.shape[1]):
                for column in range(len(transposed)):
                    weight_gradient[member, unit, column] = transposed[column, unit]
        else:
            _write_product(
                inputs[start:stop].T,
                errors[start:stop],
                bias_gradient[member],  # still zero
                weight_gradient[member],
            )
        for row in range(start, stop):
            for column in range(errors.shape[1]):
                bias_gradient[member, column] += errors[row, column]
