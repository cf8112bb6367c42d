"""Networks whose layers read the previous pre-activations: layer normalization, and μPC.

    mu_l = a_l · (g(norm(x_{l-1})) W_l + b_l) + τ_l · x_{l-1}

The normalization has no affine part (Ba et al., 2016). μPC (Innocenti et al., 2025) has weights
from N(0, 1), skip connections τ = 1 between hidden layers, and these multipliers a, for L weight
layers: 1 / √inputs for the first, 1 / √(width · L) for the hidden ones, and 1 / width for the last.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from inferl.errors import BadInputError
from inferl.modules.backend import ops
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.networks.network import Network

NORM_EPSILON = 1e-5  # as in torch.nn.LayerNorm


@portable
class PreActivationNetwork(NamedTuple):
    """Implements `Network`. Its activities are the hidden values, and its layers apply g."""

    inner: Network
    parameters: Array
    ensemble_size: int
    multipliers: np.ndarray  # a, with shape [layers]
    has_skip_connections: bool
    has_layer_norm: bool

    def count_layers(self) -> int:
        return self.inner.count_layers()

    def apply_activation(self, values: Array) -> Array:
        return values

    def forward_layer(self, layer: int, activity: Array) -> Array:
        prediction = self.inner.forward_layer(layer, self.compute_unit_outputs(layer, activity))
        return self.add_skip(layer, self.apply_multiplier(layer, prediction), activity)

    def compute_input_vjp(self, layer: int, activity: Array, error: Array) -> Array:
        unit_inputs, inverse_std = self.normalize_values(activity)
        unit_outputs = self.inner.apply_activation(unit_inputs)
        vjp = self.inner.compute_input_vjp(layer, unit_outputs, self.apply_multiplier(layer, error))
        if self.has_layer_norm:
            vjp = _multiply_norm_jacobian(unit_inputs, inverse_std, vjp)
        return self.add_skip(layer, vjp, error)

    def compute_input_jvp(self, layer: int, activity: Array, direction: Array) -> Array:
        unit_inputs, inverse_std = self.normalize_values(activity)
        change = direction
        if self.has_layer_norm:
            change = _multiply_norm_jacobian(unit_inputs, inverse_std, direction)
        jvp = self.inner.compute_input_jvp(layer, self.inner.apply_activation(unit_inputs), change)
        return self.add_skip(layer, self.apply_multiplier(layer, jvp), direction)

    def write_parameter_gradient(
        self, layer: int, activity: Array, error: Array, gradient: Array
    ) -> None:
        unit_outputs = self.compute_unit_outputs(layer, activity)
        scaled_error = self.apply_multiplier(layer, error)
        self.inner.write_parameter_gradient(layer, unit_outputs, scaled_error, gradient)

    def compute_unit_outputs(self, layer: int, activity: Array) -> Array:
        """Return the input of the weights of `layer`."""
        if layer == 0:
            return activity
        unit_inputs, _ = self.normalize_values(activity)
        return self.inner.apply_activation(unit_inputs)

    def normalize_values(self, values: Array) -> tuple[Array, Array]:
        """Return norm(`values`), and each row's inverse standard deviation."""
        if not self.has_layer_norm:
            return values, ops.fill_sample_vector(values, 1.0)
        centered = ops.center_rows(values)
        inverse_std = 1 / (ops.dot_rows(centered, centered) / values.shape[1] + NORM_EPSILON) ** 0.5
        return ops.scale_rows(inverse_std, centered), inverse_std

    def apply_multiplier(self, layer: int, matrix: Array) -> Array:
        if not self.has_skip_connections:
            return matrix
        multiplier = ops.fill_sample_vector(matrix, float(self.multipliers[layer]))
        return ops.scale_rows(multiplier, matrix)

    def add_skip(self, layer: int, branch: Array, skipped: Array) -> Array:
        if self.has_skip_connections and 0 < layer < self.inner.count_layers() - 1:
            return branch + skipped
        return branch


@portable
def _multiply_norm_jacobian(normalized: Array, inverse_std: Array, vectors: Array) -> Array:
    """Multiply each row of `vectors` by the normalization's Jacobian, which is symmetric."""
    projection = ops.dot_rows(normalized, vectors) / normalized.shape[1]
    return ops.scale_rows(
        inverse_std, ops.add_scaled(ops.center_rows(vectors), -projection, normalized)
    )


class _Residual(nn.Sequential):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.add(values, super().forward(values))


class PreActivationArchitecture(SequentialArchitecture):
    """A `SequentialArchitecture` with `net.layer_norm`, `net.mupc` or both."""

    def __init__(self, sizes: Sequence[int], *args: Any, layer_norm: bool, mupc: bool) -> None:
        super().__init__(sizes, *args)
        if mupc and not (self.is_dense and len(set(sizes[1:-1])) == 1):
            raise BadInputError(
                "net.mupc needs dense hidden layers of one width, for its skip connections. "
                "For an image, also set net.conv=[]."
            )
        self.is_dense = False  # a layer's Jacobian and noise are not those of its weights alone
        self._has_layer_norm = layer_norm
        self._is_mupc = mupc
        self._multipliers = np.ones(len(self.sizes) - 1)
        if mupc:
            input_size, width, *_ = sizes
            self._multipliers[:] = 1 / math.sqrt(width * len(self._multipliers))
            self._multipliers[[0, -1]] = 1 / math.sqrt(input_size), 1 / width

    def make_network(self, parameters: Array) -> PreActivationNetwork:
        return PreActivationNetwork(
            super().make_network(parameters),
            parameters,
            self.ensemble_size,
            self._multipliers,
            self._is_mupc,
            self._has_layer_norm,
        )

    def initialize_parameters(self, generator: torch.Generator, scheme: str) -> torch.Tensor:
        if not self._is_mupc:
            return super().initialize_parameters(generator, scheme)
        parameters = torch.zeros(self.parameter_count)
        for layer in range(len(self._multipliers)):
            weight, _ = self._get_weight_and_bias(parameters, layer)
            weight.normal_(generator=generator)
        return parameters

    def compute_unit_outputs(self, network: Any, layer: int, activity: Array) -> Array:
        return network.compute_unit_outputs(layer, activity)

    def to_torch_module(self, parameters: torch.Tensor, member: int) -> nn.Sequential:
        layers = zip(self._multipliers, self.split_by_layer(parameters), strict=True)
        scaled = torch.cat([float(multiplier) * flat for multiplier, flat in layers])
        first_block, *blocks = self._make_torch_blocks(scaled, member)
        modules = nn.Sequential(*first_block)
        for layer, block in enumerate(blocks, 1):
            if self._has_layer_norm:
                shape = self._hidden_shapes[layer - 1]
                block.insert(0, nn.LayerNorm(shape, NORM_EPSILON, elementwise_affine=False))
            has_skip = self._is_mupc and layer < len(blocks)
            modules.extend([_Residual(*block)] if has_skip else block)
        return modules
