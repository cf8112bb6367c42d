"""The structure of a network, independent of its parameter values."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from inferl.errors import BadInputError
from inferl.modules.backend import ops
from inferl.modules.backend.convolution import ConvGeometry, to_torch_conv_weight
from inferl.modules.backend.portable import Array
from inferl.modules.networks.network import ConvNetwork, DenseNetwork, Network
from inferl.modules.networks.spectral_norm import estimate_spectral_norm

ACTIVATION_MODULES = {ops.RELU: nn.ReLU, ops.TANH: nn.Tanh, ops.SIGMOID: nn.Sigmoid}
MAX_MICROBATCH_ACTIVATIONS = 2**24


class Architecture:
    """Lays out an ensemble's parameters in one flat vector, with a contiguous slice per layer.

    Args:
        sizes: The width of the input, then of each layer.
        parameter_counts: The number of parameters in each layer of one member.
        ensemble_size: The number of members.
    """

    supports_numba = False
    is_dense = False  # whether every layer is fully connected, so that no units share weights
    signature: dict[str, Any] | None = None  # identifies a network that the config does not

    def __init__(
        self, sizes: Sequence[int], parameter_counts: Sequence[int], ensemble_size: int
    ) -> None:
        self.sizes = list(sizes)
        self.ensemble_size = ensemble_size
        self.offsets = [0, *accumulate(ensemble_size * count for count in parameter_counts)]
        # An ensemble's rows are grouped by member, so a slice of them is not a valid batch.
        self._max_microbatch_size = (
            max(MAX_MICROBATCH_ACTIVATIONS // sum(sizes), 1) if ensemble_size == 1 else sys.maxsize
        )

    @property
    def parameter_count(self) -> int:
        return self.offsets[-1]

    def split_by_layer(self, flat: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yield each layer's slice of `flat`, a vector with the layout of the parameters."""
        return (flat[start:stop] for start, stop in pairwise(self.offsets))

    def scale_output(self, parameters: torch.Tensor, factor: float) -> None:
        """Multiply the output layer's slice of `parameters` by `factor`, in place."""
        *_, output_layer = self.split_by_layer(parameters)
        output_layer.mul_(factor)

    def split_microbatches(self, row_count: int) -> list[slice]:
        """Return slices that bound the memory of the activations, or [] if the batch fits."""
        size = self._max_microbatch_size
        if row_count <= size:
            return []
        return [slice(start, start + size) for start in range(0, row_count, size)]

    def compute_spectral_norm(
        self, parameters: torch.Tensor, layer: int, activity: torch.Tensor
    ) -> float:
        """Return the largest singular value of the Jacobian of `layer`, over all members.

        Args:
            parameters: Shape [parameter_count].
            layer: The layer's index.
            activity: The layer's input. The Jacobian is evaluated at each member's first row.
        """
        rows = activity[:: max(len(activity) // self.ensemble_size, 1)]
        network = self.make_network(parameters)
        return estimate_spectral_norm(partial(network.forward_layer, layer), rows)

    def compute_unit_outputs(self, network: Network, layer: int, activity: Array) -> Array:
        """Return the activation function's outputs that `layer` reads, given its input."""
        return activity

    def make_network(self, parameters: Array) -> Network:
        """Return a network that is a view of `parameters`, with shape [parameter_count]."""
        raise NotImplementedError

    def initialize_parameters(self, generator: torch.Generator, scheme: str) -> torch.Tensor:
        """Sample a float32 parameter vector. `scheme` is a value of `net.init`."""
        raise NotImplementedError

    def to_torch_module(self, parameters: torch.Tensor, member: int) -> nn.Sequential:
        """Copy one member into torch modules, with the device and dtype of `parameters`."""
        raise NotImplementedError


class ConvBlock(NamedTuple):
    """One convolution. `output_shape` is (filters, height, width)."""

    geometry: ConvGeometry
    output_shape: tuple[int, int, int]


def plan_convolutions(
    image_shape: tuple[int, int, int] | None,
    convolutions: Sequence[Sequence[int]],
    *,
    channels_first: bool = True,
) -> list[ConvBlock]:
    """Apply `convolutions`, each a filter count, kernel size and stride, to `image_shape`."""
    blocks: list[ConvBlock] = []
    for filter_count, kernel_size, stride in convolutions:
        if image_shape is None:
            raise BadInputError("net.conv is set, but the observation is not an image.")
        geometry = ConvGeometry(*image_shape, kernel_size, stride, channels_first and not blocks)
        if kernel_size > min(geometry.height, geometry.width):
            raise BadInputError(
                f"net.conv: kernel size {kernel_size} exceeds the layer's input size, "
                f"{geometry.height} by {geometry.width}."
            )
        image_shape = (filter_count, *geometry.compute_output_size())
        blocks.append(ConvBlock(geometry, image_shape))
    return blocks


def copy_parameters(module: nn.Module, weight: torch.Tensor, bias: torch.Tensor) -> nn.Module:
    """Give `module` copies of `weight` and `bias`, and return it."""
    module.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
    module.bias = nn.Parameter(bias.clone())
    return module


def make_linear_module(weight: torch.Tensor, bias: torch.Tensor) -> nn.Module:
    """Copy `weight` [outputs, inputs] and `bias` [outputs] into a torch module."""
    output_size, input_size = weight.shape
    return copy_parameters(nn.Linear(input_size, output_size, device="meta"), weight, bias)


class SequentialArchitecture(Architecture):
    """Optional convolutions, followed by dense layers.

    Args:
        sizes: The width of the input, then of each dense layer.
        activation: A value of `net.activation`.
        ensemble_size: The number of members.
        image_shape: The input's channels, height and width, if it is an image.
        convolutions: The filter count, kernel size and stride of each convolution.
        negative_slope: The slope of `leaky_relu` below zero.
    """

    supports_numba = True

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        ensemble_size: int = 1,
        image_shape: tuple[int, int, int] | None = None,
        convolutions: Sequence[Sequence[int]] = (),
        negative_slope: float = 0.01,
    ) -> None:
        conv_layers = [[block] for block in plan_convolutions(image_shape, convolutions)]
        self._set_layers(sizes, activation, ensemble_size, conv_layers, negative_slope)

    def _set_layers(
        self,
        sizes: Sequence[int],
        activation: str,
        ensemble_size: int,
        conv_layers: Sequence[Sequence[ConvBlock]],
        negative_slope: float,
    ) -> None:
        """Lay out the parameters. Each of `conv_layers` has a block per branch of the network."""
        self.is_dense = not conv_layers
        self._activation = ops.ACTIVATIONS[activation.removeprefix("leaky_")]
        self._negative_slope = float(negative_slope) if activation == "leaky_relu" else 0.0
        input_size, *dense_sizes = sizes
        blocks = list(chain(*conv_layers))
        widths = [input_size]
        widths += [sum(math.prod(block.output_shape) for block in layer) for layer in conv_layers]
        self._hidden_shapes = [list(layer[0].output_shape) for layer in conv_layers]  # as in torch
        self._hidden_shapes += [[size] for size in dense_sizes[:-1]]
        # These have an entry for each convolution block. Weights then have one per dense layer.
        self._geometries = [block.geometry for block in blocks]
        self._weight_shapes = [
            (geometry.kernel_size**2 * geometry.channels, shape[0]) for geometry, shape in blocks
        ]
        self._weight_shapes += pairwise([widths[-1], *dense_sizes])
        block_counts = [(fan_in + 1) * fan_out for fan_in, fan_out in self._weight_shapes]
        self._block_offsets = [0, *accumulate(ensemble_size * count for count in block_counts)]
        remaining_counts = iter(block_counts)
        conv_counts = [sum(islice(remaining_counts, len(layer))) for layer in conv_layers]
        Architecture.__init__(
            self, [*widths, *dense_sizes], [*conv_counts, *remaining_counts], ensemble_size
        )

    def make_network(self, parameters: Array) -> Network:
        dense = self._make_dense_network(parameters)
        if not self._geometries:
            return dense
        return ConvNetwork(dense, np.array(self._geometries), parameters, self.ensemble_size)

    def initialize_parameters(self, generator: torch.Generator, scheme: str) -> torch.Tensor:
        parameters = torch.empty(self.parameter_count)
        for layer, (fan_in, fan_out) in enumerate(self._weight_shapes):
            if layer < len(self._geometries):
                fan_out *= self._geometries[layer].kernel_size ** 2
            squared_bounds = {  # of the weight and of the bias
                "torch": (1 / fan_in, 1 / fan_in),
                "wide": (3 / fan_in, 3 / fan_in),
                "lecun": (3 / fan_in, 0),
                "glorot": (6 / (fan_in + fan_out), 0),
            }[scheme]
            tensors = self._get_weight_and_bias(parameters, layer)
            for tensor, bound in zip(tensors, map(math.sqrt, squared_bounds), strict=True):
                tensor.uniform_(-bound, bound, generator=generator)
        return parameters

    def compute_spectral_norm(
        self, parameters: torch.Tensor, layer: int, activity: torch.Tensor
    ) -> float:
        if not self.is_dense:
            return super().compute_spectral_norm(parameters, layer, activity)
        weight, _ = self._get_weight_and_bias(parameters, layer)
        return float(torch.linalg.matrix_norm(weight, 2).max())

    def to_torch_module(self, parameters: torch.Tensor, member: int) -> nn.Sequential:
        return nn.Sequential(*chain(*self._make_torch_blocks(parameters, member)))

    def _make_torch_blocks(self, parameters: torch.Tensor, member: int) -> list[list[nn.Module]]:
        """Return each layer's modules, which map the previous pre-activations to its own."""
        blocks: list[list[nn.Module]] = [[] for _ in self._weight_shapes]
        conv_count = len(self._geometries)
        if conv_count:
            image = self._geometries[0]
            blocks[0].append(nn.Unflatten(1, (image.channels, image.height, image.width)))
        for layer, (_, fan_out) in enumerate(self._weight_shapes):
            modules = blocks[layer]
            if layer > 0:
                modules.append(self._make_activation_module())
            weights, biases = self._get_weight_and_bias(parameters, layer)
            if layer < conv_count:
                geometry = self._geometries[layer]
                module = nn.Conv2d(
                    geometry.channels, fan_out, geometry.kernel_size, geometry.stride, device="meta"
                )
                weight = to_torch_conv_weight(weights[member], geometry)
                modules.append(copy_parameters(module, weight, biases[member]))
                continue
            weight = weights[member].T
            if conv_count and layer == conv_count:
                # Our feature maps are channels-last, and nn.Flatten gives channels-first.
                modules.append(nn.Flatten())
                _, channel_count = self._weight_shapes[layer - 1]
                weight = weight.unflatten(1, (-1, channel_count)).mT.flatten(1)
            modules.append(make_linear_module(weight, biases[member]))
        return blocks

    def _make_activation_module(self) -> nn.Module:
        slope = self._negative_slope
        return nn.LeakyReLU(slope) if slope else ACTIVATION_MODULES[self._activation]()

    def _make_dense_network(self, parameters: Array) -> DenseNetwork:
        return DenseNetwork(
            parameters,
            np.array(self._weight_shapes),
            np.array(self._block_offsets),
            self.ensemble_size,
            self._activation,
            self._negative_slope,
        )

    def _get_weight_and_bias(self, parameters: Array, layer: int) -> tuple[Array, Array]:
        return self._make_dense_network(parameters).get_layer_parameters(parameters, layer)
