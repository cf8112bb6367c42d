"""Numba implementations of the primitives that `backend/linear_system.py` documents."""

import numpy as np

from inferl.modules.backend.numba.arrays import allocate_matrix
from inferl.modules.backend.portable import Array


def tile_identity(template: Array, count: int) -> Array:
    size = template.shape[1]
    result = allocate_matrix(count * size, size, template)
    result.fill(0)
    for row in range(len(result)):
        result[row, row % size] = 1
    return result


def solve_gram_system(jacobian: Array, errors: Array, gradient: Array, scale: Array) -> Array:
    size = gradient.shape[1]
    result = allocate_matrix(len(gradient), size, gradient)
    factor = np.empty((size, size))
    solution = np.empty(size)
    for sample in range(len(gradient)):
        start = sample * size
        for i in range(size):  # row i of the Cholesky factor, and of the forward substitution
            for j in range(i + 1):
                total = 0.0
                for unit in range(jacobian.shape[1]):
                    total += np.float64(jacobian[start + i, unit]) * jacobian[start + j, unit]
                total *= scale[sample]
                for k in range(j):
                    total -= factor[i, k] * factor[j, k]
                factor[i, j] = np.sqrt(1 + total) if i == j else total / factor[j, j]
            total = 0.0
            for unit in range(jacobian.shape[1]):
                total += np.float64(jacobian[start + i, unit]) * errors[sample, unit]
            total = gradient[sample, i] + scale[sample] * total
            for k in range(i):
                total -= factor[i, k] * solution[k]
            solution[i] = total / factor[i, i]
        for i in range(size - 1, -1, -1):  # back substitution
            solution[i] /= factor[i, i]
            result[sample, i] = solution[i]
            for k in range(i):
                solution[k] -= factor[i, k] * solution[i]
    return result
