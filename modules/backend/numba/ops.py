"""Numba implementations of the elementwise and indexing primitives that `backend/ops.py` documents.

Matrices have the network's dtype. Per-sample vectors are float64, so that arithmetic with Python
floats does not change their type. An index is cast to unsigned where the check for a negative index
would prevent the loop from vectorizing.
"""

import numpy as np

from inferl.modules.backend.numba.arrays import (
    allocate_like,
    allocate_matrix,
    allocate_rows,
    view_with_shape,
)
from inferl.modules.backend.portable import Array, portable

BLOCK_ROWS = 64  # of `split_row_blocks`


def reshape_view(flat: Array, shape: tuple[int, ...]) -> Array:
    return view_with_shape(flat, shape)


def add_scaled(base: Array, scale: Array, direction: Array) -> Array:
    result = allocate_like(base)
    for row in range(len(base)):
        factor = base.dtype.type(scale[row])
        for column in range(base.shape[1]):
            result[row, column] = base[row, column] + factor * direction[row, column]
    return result


def add_scaled_difference(base: Array, scale: Array, left: Array, right: Array) -> Array:
    result = allocate_like(base)
    for row in range(len(base)):
        factor = base.dtype.type(scale[row])
        for column in range(base.shape[1]):
            difference = left[row, column] - right[row, column]
            result[row, column] = base[row, column] + factor * difference
    return result


def scale_rows(scale: Array, matrix: Array) -> Array:
    result = allocate_like(matrix)
    for row in range(len(matrix)):
        factor = matrix.dtype.type(scale[row])
        for column in range(matrix.shape[1]):
            result[row, column] = factor * matrix[row, column]
    return result


def center_rows(matrix: Array) -> Array:
    result = allocate_like(matrix)
    for row in range(len(matrix)):
        total = matrix.dtype.type(0)
        for column in range(matrix.shape[1]):
            total += matrix[row, column]
        mean = matrix.dtype.type(total / matrix.shape[1])
        for column in range(matrix.shape[1]):
            result[row, column] = matrix[row, column] - mean
    return result


def scale_columns(matrix: Array, scale: Array) -> Array:
    result = allocate_like(matrix)
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            result[row, column] = matrix[row, column] * scale[column]
    return result


def sum_columns(matrix: Array) -> Array:
    result = np.zeros(matrix.shape[1], matrix.dtype)
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            result[column] += matrix[row, column]
    return result


def add_gaussian_noise(mean: Array, variance: Array, noise_table: Array, offsets: Array) -> Array:
    result = allocate_like(mean)
    for row in range(len(mean)):
        offset = offsets[row]
        for column in range(mean.shape[1]):
            noise = noise_table[np.uintp(offset + column)]
            result[row, column] = mean[row, column] + np.sqrt(variance[row, column]) * noise
    return result


def dot_rows(left: Array, right: Array) -> Array:
    result = np.empty(len(left))
    for row in range(len(left)):
        total = left.dtype.type(0)
        for column in range(left.shape[1]):
            total += left[row, column] * right[row, column]
        result[row] = total
    return result


def compute_row_gram(left: Array, right: Array) -> tuple[Array, Array, Array]:
    result = np.empty((3, len(left)))
    for row in range(len(left)):
        left_dot_left = left_dot_right = right_dot_right = left.dtype.type(0)
        for column in range(left.shape[1]):
            left_dot_left += left[row, column] * left[row, column]
            left_dot_right += left[row, column] * right[row, column]
            right_dot_right += right[row, column] * right[row, column]
        result[0, row] = left_dot_left
        result[1, row] = left_dot_right
        result[2, row] = right_dot_right
    return result[0], result[1], result[2]


def argmax_rows(matrix: Array) -> Array:
    result = np.zeros(len(matrix), np.int64)
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            if matrix[row, column] > matrix[row, result[row]]:
                result[row] = column
    return result


def gather_columns(matrix: Array, column_indices: Array) -> Array:
    result = np.empty(len(matrix))
    for row in range(len(matrix)):
        result[row] = matrix[row, column_indices[row]]
    return result


def scatter_columns(matrix: Array, column_indices: Array, values: Array) -> Array:
    for row in range(len(matrix)):
        matrix[row, column_indices[row]] = values[row]
    return matrix


def take_rows(array: Array, row_indices: Array) -> Array:
    result = allocate_rows(len(row_indices), array)
    for i in range(len(row_indices)):
        _copy_row(array, row_indices[i], result, i)
    return result


def put_rows_where(array: Array, row_indices: Array, values: Array, mask: Array) -> None:
    for i in range(len(row_indices)):
        if mask[i]:
            _copy_row(values, i, array, row_indices[i])


@portable
def _copy_row(source: Array, source_row: int, target: Array, target_row: int) -> None:
    # Slice assignment takes seconds to compile, and is slower at run time.
    if source.ndim == 1:
        target[target_row] = source[source_row]
    else:
        for column in range(source.shape[1]):
            target[target_row, column] = source[source_row, column]


@portable
def _allocate_concatenated(matrices: list[Array]) -> Array:
    column_count = 0
    for matrix in matrices:
        column_count += matrix.shape[1]
    return allocate_matrix(len(matrices[0]), column_count, matrices[0])


def make_concat_zeros(matrices: list[Array]) -> Array:
    result = _allocate_concatenated(matrices)
    result.fill(0)
    return result


def concat_columns(matrices: list[Array]) -> Array:
    result = _allocate_concatenated(matrices)
    start = 0
    for matrix in matrices:
        for row in range(len(matrix)):
            for column in range(matrix.shape[1]):
                result[row, np.uintp(start + column)] = matrix[row, column]
        start += matrix.shape[1]
    return result


def slice_columns(matrix: Array, start: int, width: int) -> Array:
    result = allocate_matrix(len(matrix), width, matrix)
    for row in range(len(matrix)):
        for column in range(width):
            result[row, column] = matrix[row, np.uintp(start + column)]
    return result


def subtract_columns(left: Array, matrix: Array, start: int) -> Array:
    result = allocate_like(left)
    for row in range(len(left)):
        for column in range(left.shape[1]):
            result[row, column] = left[row, column] - matrix[row, np.uintp(start + column)]
    return result


def find_active_rows(mask: Array, member_count: int) -> Array:
    sample_count = len(mask) // member_count
    sample_mask = np.zeros(sample_count, np.bool_)
    for row in range(len(mask)):
        sample_mask[row % sample_count] |= mask[row]
    row_indices = np.empty(len(mask), np.int64)
    active_count = 0
    for row in range(len(mask)):
        if sample_mask[row % sample_count]:
            row_indices[active_count] = row
            active_count += 1
    return row_indices[:active_count]


def can_exit_early(condition: bool) -> bool:
    return condition


def split_row_blocks(matrix: Array, member_count: int) -> list[Array]:
    sample_count = len(matrix) // member_count
    blocks = []
    block_count = (
        sample_count // BLOCK_ROWS if member_count == 1 and sample_count >= BLOCK_ROWS else 1
    )
    for block in range(block_count):
        stop = (block + 1) * BLOCK_ROWS if block + 1 < block_count else len(matrix)
        blocks.append(np.arange(block * BLOCK_ROWS, stop))
    return blocks


def split_rows(matrix: Array, member_count: int, max_rows: int) -> list[Array]:
    sample_count = len(matrix) // member_count
    block_size = max(max_rows // member_count, 1)
    blocks = []
    for start in range(0, sample_count, block_size):
        size = min(block_size, sample_count - start)
        row_indices = np.empty(member_count * size, np.int64)
        for i in range(len(row_indices)):
            row_indices[i] = i // size * sample_count + start + i % size
        blocks.append(row_indices)
    return blocks


def sum_by_member(values: Array, member_count: int) -> Array:
    result = np.empty(member_count)
    row_count = len(values) // member_count
    for member in range(member_count):
        result[member] = values[member * row_count : (member + 1) * row_count].sum()
    return result


def scale_by_member(scale: Array, values: Array) -> Array:
    result = np.empty(len(values))
    row_count = len(values) // len(scale)
    for member in range(len(scale)):
        for row in range(member * row_count, (member + 1) * row_count):
            result[row] = scale[member] * values[row]
    return result


def arange_rows(array: Array) -> Array:
    return np.arange(len(array))


def fill_sample_vector(array: Array, value: float) -> Array:
    result = np.empty(len(array))
    for row in range(len(result)):
        result[row] = value
    return result


def zeros_like(array: Array) -> Array:
    result = allocate_like(array)
    result.fill(0)
    return result


def copy(array: Array) -> Array:
    result = allocate_like(array)
    for row in range(len(array)):
        _copy_row(array, row, result, row)
    return result


def where(condition: Array, true_values: Array, false_values: Array) -> Array:
    result = np.empty(len(condition))
    for i in range(len(result)):
        result[i] = true_values[i] if condition[i] else false_values[i]
    return result


def absolute(values: Array) -> Array:
    return np.abs(values)


def exp(values: Array) -> Array:
    return np.exp(values)


def clip(values: Array, low: float, high: float) -> Array:
    result = np.empty(len(values))
    for i in range(len(result)):
        result[i] = low if values[i] < low else high if values[i] > high else values[i]
    return result


def iterate_elements(vector: Array) -> range:
    return range(np.uintp(0), np.uintp(len(vector)))  # unsigned, so that the loop vectorizes


def cast_scalar(array: Array, value: float) -> Array:
    return array.dtype.type(value)


def compute_l2_norm(vector: Array) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += np.float64(vector[i]) * vector[i]
    return np.sqrt(total)


def lerp_in_place(target: Array, source: Array, coefficient: float) -> None:
    factor = target.dtype.type(coefficient)
    for i in range(len(target)):
        target[i] = source[i] if coefficient == 1 else target[i] + factor * (source[i] - target[i])
