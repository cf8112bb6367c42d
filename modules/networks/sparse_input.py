"""A dense network whose first layer skips the zeros of wide one-hot inputs, on the Numba back end.

It is a separate type so that other networks do not pay for its compilation.
"""

from typing import NamedTuple

import numpy as np

from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.networks.network import DenseNetwork, Network

MIN_COLUMNS_PER_NONZERO = 16  # denser inputs, such as standardized ones, use the dense kernels
BLOCK_COLUMNS = 128  # tested for zeros together, in SIMD lanes


@portable
def _count_nonzeros(matrix: Array, row: int, start: int, stop: int) -> int:
    count = np.int32(0)
    for column in range(start, stop):
        count = np.int32(count + (matrix[row, np.uintp(column)] != 0))
    return int(count)


@portable
def _is_sparse(inputs: Array) -> bool:
    """Judge by the first row. The result affects only speed and rounding."""
    width = inputs.shape[1]
    return (
        len(inputs) > 0 and _count_nonzeros(inputs, 0, 0, width) * MIN_COLUMNS_PER_NONZERO <= width
    )


@portable
def _list_nonzero_columns(matrix: Array, row: int) -> list[int]:
    columns = []
    for start in range(0, matrix.shape[1], BLOCK_COLUMNS):
        stop = min(start + BLOCK_COLUMNS, matrix.shape[1])
        if _count_nonzeros(matrix, row, start, stop) > 0:
            for column in range(start, stop):
                if matrix[row, column] != 0:
                    columns.append(column)
    return columns


@portable
class SparseInputNetwork(NamedTuple):
    """Implements `Network` for NumPy arrays, with the results of `dense` on any inputs."""

    dense: DenseNetwork
    parameters: Array
    ensemble_size: int

    def count_layers(self) -> int:
        return self.dense.count_layers()

    def apply_activation(self, values: Array) -> Array:
        return self.dense.apply_activation(values)

    def forward_layer(self, layer: int, activity: Array) -> Array:
        if layer > 0 or not _is_sparse(activity):
            return self.dense.forward_layer(layer, activity)
        weight, bias = self.dense.get_layer_parameters(self.parameters, layer)
        result = np.empty((len(activity), bias.shape[1]), activity.dtype)
        for row in range(len(activity)):
            member = row * self.ensemble_size // len(activity)
            for unit in range(bias.shape[1]):
                result[row, unit] = bias[member, unit]
            for column in _list_nonzero_columns(activity, row):
                for unit in range(bias.shape[1]):
                    result[row, unit] += activity[row, column] * weight[member, column, unit]
        return result

    def compute_input_vjp(self, layer: int, activity: Array, error: Array) -> Array:
        return self.dense.compute_input_vjp(layer, activity, error)

    def compute_input_jvp(self, layer: int, activity: Array, direction: Array) -> Array:
        return self.dense.compute_input_jvp(layer, activity, direction)

    def write_parameter_gradient(
        self, layer: int, activity: Array, error: Array, gradient: Array
    ) -> None:
        if layer > 0 or not _is_sparse(activity):
            self.dense.write_parameter_gradient(layer, activity, error, gradient)
            return
        weight, bias = self.dense.get_layer_parameters(gradient, layer)
        weight.fill(0)
        bias.fill(0)
        for row in range(len(activity)):
            member = row * self.ensemble_size // len(activity)
            for unit in range(bias.shape[1]):
                bias[member, unit] += error[row, unit]
            for column in _list_nonzero_columns(activity, row):
                for unit in range(bias.shape[1]):
                    weight[member, column, unit] += activity[row, column] * error[row, unit]


class SparseInputArchitecture(SequentialArchitecture):
    """A `SequentialArchitecture` without convolutions, for inputs that are mostly zeros."""

    def make_network(self, parameters: Array) -> Network:
        dense = self._make_dense_network(parameters)
        if not isinstance(parameters, np.ndarray):
            return dense
        return SparseInputNetwork(dense, parameters, self.ensemble_size)
