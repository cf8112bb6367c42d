"""The primitives of a convolution without padding, and their torch implementations.

Each row is one flattened image, with the channels last unless it is the network's input. `weight`
has shape [members, kernel * kernel * channels, filters]: a dense layer, applied to each patch.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from inferl.modules.backend.portable import Array, portable, register_primitive


@portable
class ConvGeometry(NamedTuple):
    """The shape of the input image, and the size and stride of the square kernel."""

    channels: int
    height: int
    width: int
    kernel_size: int
    stride: int
    channels_first: bool  # whether the input has its channels first

    def compute_output_size(self) -> tuple[int, int]:
        """Return the height and width of the output."""
        offset = self.stride - self.kernel_size
        return (self.height + offset) // self.stride, (self.width + offset) // self.stride


def to_torch_conv_weight(weight: torch.Tensor, geometry: ConvGeometry) -> torch.Tensor:
    """View one member's `weight` in torch's layout, [filters, channels, kernel, kernel]."""
    return weight.unflatten(0, (geometry.kernel_size, geometry.kernel_size, -1)).permute(3, 2, 0, 1)


@register_primitive
def convolve(inputs: Array, weight: Array, bias: Array, geometry: ConvGeometry) -> Array:
    """Convolve each row of `inputs`. Shape [batch, output height * output width * filters]."""
    members = _split_by_member(_unflatten_inputs(inputs, geometry), weight, geometry)
    outputs = [
        functional.conv2d(images, member_weight, member_bias, geometry.stride)
        for (images, member_weight), member_bias in zip(members, bias, strict=True)
    ]
    return _flatten_images(outputs, weight.dtype)


@register_primitive
def compute_conv_input_gradient(errors: Array, weight: Array, geometry: ConvGeometry) -> Array:
    """Backpropagate `errors` from the output to the input, which must have its channels last."""
    stride = geometry.stride
    padding = [(size - geometry.kernel_size) % stride for size in (geometry.height, geometry.width)]
    error_images = _unflatten_images(errors, *geometry.compute_output_size())
    gradients = [
        functional.conv_transpose2d(images, member_weight, stride=stride, output_padding=padding)
        for images, member_weight in _split_by_member(error_images, weight, geometry)
    ]
    return _flatten_images(gradients, weight.dtype)


@register_primitive
def write_conv_gradient(
    inputs: Array,
    errors: Array,
    weight_gradient: Array,
    bias_gradient: Array,
    geometry: ConvGeometry,
) -> None:
    """Overwrite `weight_gradient` and `bias_gradient`, given the `errors` on the output."""
    member_count, filter_count = bias_gradient.shape
    members = _split_by_member(_unflatten_inputs(inputs, geometry), weight_gradient, geometry)
    error_images = _unflatten_images(errors, *geometry.compute_output_size())
    member_errors = error_images.tensor_split(member_count)
    for (images, gradient), error in zip(members, member_errors, strict=True):
        gradient.copy_(conv2d_weight(images, gradient.shape, error, geometry.stride))
    patch_count = errors.numel() // bias_gradient.numel()
    torch.sum(errors.reshape(member_count, patch_count, filter_count), 1, out=bias_gradient)


def _unflatten_images(rows: Array, height: int, width: int) -> Array:
    """View channels-last `rows` as [batch, channels, height, width]."""
    return rows.unflatten(1, (height, width, -1)).permute(0, 3, 1, 2)


def _unflatten_inputs(inputs: Array, geometry: ConvGeometry) -> Array:
    """Return [batch, channels, height, width] in channels-last memory, where torch is fastest."""
    if not geometry.channels_first:
        return _unflatten_images(inputs, geometry.height, geometry.width)
    images = inputs.unflatten(1, (-1, geometry.height, geometry.width))
    return images.contiguous(memory_format=torch.channels_last)


def _flatten_images(member_images: list[Array], dtype: torch.dtype) -> Array:
    """Concatenate the members' images, and flatten each to a channels-last row."""
    images = member_images[0] if len(member_images) == 1 else torch.cat(member_images)
    return images.permute(0, 2, 3, 1).flatten(1).to(dtype)


def _split_by_member(
    images: Array, weight: Array, geometry: ConvGeometry
) -> Iterator[tuple[Array, Array]]:
    """Pair each member's images with a view of its weight in torch's layout."""
    weights = [to_torch_conv_weight(member_weight, geometry) for member_weight in weight]
    return zip(images.tensor_split(len(weight)), weights, strict=True)
