"""Networks for a Dict or Tuple observation that has an image: one branch per input component.

The first layers are block diagonal. Each block is a convolution on its own branch, and the layer's
prediction is the concatenation of the blocks' outputs. The dense layers then read all the branches.
The result is an ordinary stack of layers, so every rule applies to it and inference stays local.

A dense block is a 1×1 convolution on a 1×1 image, whose channels are its inputs.
"""

import math
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import torch
from torch import nn

from inferl.datamodules.interface import InputComponent
from inferl.modules.backend import ops
from inferl.modules.backend.convolution import ConvGeometry, to_torch_conv_weight
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.architecture import (
    ConvBlock,
    SequentialArchitecture,
    copy_parameters,
    make_linear_module,
    plan_convolutions,
)
from inferl.modules.networks.network import ConvNetwork, Network
from inferl.modules.networks.preactivation import PreActivationArchitecture

# A dense block has as many outputs as inputs, within these limits.
MIN_DENSE_BLOCK_WIDTH = 64
MAX_DENSE_BLOCK_WIDTH = 256


class Branch(NamedTuple):
    """An input component, and the filter count, kernel size and stride of its convolutions."""

    component: InputComponent
    convolutions: Sequence[Sequence[int]]


@portable
class BranchedNetwork(NamedTuple):
    """Implements `Network`."""

    blocks: ConvNetwork  # its layers are the blocks of each branched layer, then the dense layers
    parameters: Array
    ensemble_size: int
    branch_count: int
    branch_depth: int  # the number of branched layers

    def count_layers(self) -> int:
        return self.blocks.count_layers() - self.branch_depth * (self.branch_count - 1)

    def find_first_block(self, layer: int) -> int:
        """Return the index in `blocks` of the first block of `layer`."""
        return layer + min(layer, self.branch_depth) * (self.branch_count - 1)

    def split_branch_inputs(self, layer: int, matrix: Array) -> list[Array]:
        """Split `matrix`, which has the shape of the input of `layer`, into its blocks' columns."""
        parts = []
        start = 0
        for block in range(self.find_first_block(layer), self.find_first_block(layer + 1)):
            geometry = self.blocks.get_conv_geometry(block)
            width = geometry.channels * geometry.height * geometry.width
            parts.append(ops.slice_columns(matrix, start, width))
            start += width
        return parts

    def split_branch_outputs(self, layer: int, matrix: Array) -> list[Array]:
        """Split `matrix`, which has the shape of the output of `layer`, by block."""
        parts = []
        start = 0
        for block in range(self.find_first_block(layer), self.find_first_block(layer + 1)):
            height, width = self.blocks.get_conv_geometry(block).compute_output_size()
            _, bias = self.blocks.dense.get_layer_parameters(self.parameters, block)
            parts.append(ops.slice_columns(matrix, start, height * width * bias.shape[1]))
            start += parts[-1].shape[1]
        return parts

    def apply_activation(self, values: Array) -> Array:
        return self.blocks.apply_activation(values)

    def forward_layer(self, layer: int, activity: Array) -> Array:
        first = self.find_first_block(layer)
        if layer >= self.branch_depth:
            return self.blocks.forward_layer(first, activity)
        activities = self.split_branch_inputs(layer, activity)
        return ops.concat_columns(
            [self.blocks.forward_layer(first + i, activities[i]) for i in range(self.branch_count)]
        )

    def compute_input_vjp(self, layer: int, activity: Array, error: Array) -> Array:
        first = self.find_first_block(layer)
        if layer >= self.branch_depth:
            return self.blocks.compute_input_vjp(first, activity, error)
        activities = self.split_branch_inputs(layer, activity)
        errors = self.split_branch_outputs(layer, error)
        return ops.concat_columns(
            [
                self.blocks.compute_input_vjp(first + i, activities[i], errors[i])
                for i in range(self.branch_count)
            ]
        )

    def compute_input_jvp(self, layer: int, activity: Array, direction: Array) -> Array:
        first = self.find_first_block(layer)
        if layer >= self.branch_depth:
            return self.blocks.compute_input_jvp(first, activity, direction)
        activities = self.split_branch_inputs(layer, activity)
        directions = self.split_branch_inputs(layer, direction)
        return ops.concat_columns(
            [
                self.blocks.compute_input_jvp(first + i, activities[i], directions[i])
                for i in range(self.branch_count)
            ]
        )

    def write_parameter_gradient(
        self, layer: int, activity: Array, error: Array, gradient: Array
    ) -> None:
        first = self.find_first_block(layer)
        if layer >= self.branch_depth:
            self.blocks.write_parameter_gradient(first, activity, error, gradient)
        else:
            activities = self.split_branch_inputs(layer, activity)
            errors = self.split_branch_outputs(layer, error)
            for i in range(self.branch_count):
                self.blocks.write_parameter_gradient(first + i, activities[i], errors[i], gradient)


class _FlatConv2d(nn.Module):
    """Maps flattened images to flattened, channels-last feature maps."""

    weight: nn.Parameter
    bias: nn.Parameter

    def __init__(self, geometry: ConvGeometry, weight: torch.Tensor, bias: torch.Tensor) -> None:
        super().__init__()
        self.geometry = geometry
        self.input_size = geometry.channels * geometry.height * geometry.width
        copy_parameters(self, to_torch_conv_weight(weight, geometry), bias)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        channels, height, width, _, stride, channels_first = self.geometry
        if channels_first:
            images = rows.unflatten(1, (channels, height, width))
        else:
            images = rows.unflatten(1, (height, width, channels)).permute(0, 3, 1, 2)
        outputs = nn.functional.conv2d(images, self.weight, self.bias, stride)
        return outputs.permute(0, 2, 3, 1).flatten(1)


class _BranchedLayer(nn.ModuleList):
    def __init__(self, blocks: Sequence[_FlatConv2d]) -> None:
        super().__init__(blocks)
        self.input_sizes = [block.input_size for block in blocks]

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        parts = torch.split(rows, self.input_sizes, 1)
        return torch.cat([block(part) for block, part in zip(self, parts, strict=True)], 1)


class BranchedArchitecture(SequentialArchitecture):
    """Branches of equal depth, followed by dense layers.

    A branch with fewer convolutions than another, such as a vector's, continues with dense blocks.

    Args:
        sizes: The width of the input, then of each dense layer.
        activation: A value of `net.activation`.
        ensemble_size: The number of members.
        branches: One for each consecutive component of the input.
        negative_slope: The slope of `leaky_relu` below zero.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        ensemble_size: int,
        branches: Sequence[Branch],
        negative_slope: float,
    ) -> None:
        self._branch_count = len(branches)
        self._branch_depth = max(len(branch.convolutions) for branch in branches)
        plans = [_plan_branch(branch, self._branch_depth) for branch in branches]
        self._set_layers(
            sizes, activation, ensemble_size, list(zip(*plans, strict=True)), negative_slope
        )
        self._hidden_shapes = [[size] for size in self.sizes[1:-1]]

    def make_network(self, parameters: Array) -> Network:
        blocks = super().make_network(parameters)
        assert isinstance(blocks, ConvNetwork)
        return BranchedNetwork(
            blocks, parameters, self.ensemble_size, self._branch_count, self._branch_depth
        )

    def _make_torch_blocks(self, parameters: torch.Tensor, member: int) -> list[list[nn.Module]]:
        conv_blocks = []
        linear_layers = []
        for block in range(len(self._weight_shapes)):
            weights, biases = self._get_weight_and_bias(parameters, block)
            if block < len(self._geometries):
                conv_blocks.append(
                    _FlatConv2d(self._geometries[block], weights[member], biases[member])
                )
            else:
                linear_layers.append(make_linear_module(weights[member].T, biases[member]))
        branched_layers = map(_BranchedLayer, batched(conv_blocks, self._branch_count))
        layers: list[nn.Module] = [*branched_layers, *linear_layers]
        return [layers[:1], *([self._make_activation_module(), layer] for layer in layers[1:])]


class BranchedPreActivationArchitecture(PreActivationArchitecture, BranchedArchitecture):
    """A `BranchedArchitecture` with `net.layer_norm`, which normalizes all branches together."""


def _plan_branch(branch: Branch, depth: int) -> list[ConvBlock]:
    """Return the `depth` blocks of `branch`."""
    size, image_shape, channels_first = branch.component
    blocks = plan_convolutions(image_shape, branch.convolutions, channels_first=channels_first)
    while len(blocks) < depth:
        input_size = math.prod(blocks[-1].output_shape) if blocks else size
        width = min(max(input_size, MIN_DENSE_BLOCK_WIDTH), MAX_DENSE_BLOCK_WIDTH)
        blocks += plan_convolutions((input_size, 1, 1), [(width, 1, 1)], channels_first=False)
    return blocks
