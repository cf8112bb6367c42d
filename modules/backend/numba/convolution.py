"""Numba implementations of the primitives that `backend/convolution.py` documents."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from inferl.modules.backend.numba.arrays import allocate_matrix
from inferl.modules.backend.numba.matmul import Im2colView, matmul_add, transpose_matrix
from inferl.modules.backend.portable import Array, portable

if TYPE_CHECKING:  # that module imports torch, which this subpackage does not need
    from inferl.modules.backend.convolution import ConvGeometry


@portable
def _compute_im2col_offsets(geometry: ConvGeometry) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset of each patch in an image, and the offset of each element in a patch."""
    channels, height, width, kernel, stride, channels_first = geometry
    pixel_stride = 1 if channels_first else channels
    channel_stride = height * width if channels_first else 1
    output_height, output_width = geometry.compute_output_size()
    patch_offsets = np.empty(output_height * output_width, np.intp)
    for y in range(output_height):
        for x in range(output_width):
            patch_offsets[y * output_width + x] = (y * width + x) * stride * pixel_stride
    element_offsets = np.empty(kernel * kernel * channels, np.intp)
    for y in range(kernel):
        for x in range(kernel):
            for channel in range(channels):
                offset = (y * width + x) * pixel_stride + channel * channel_stride
                element_offsets[(y * kernel + x) * channels + channel] = offset
    return patch_offsets, element_offsets


def convolve(inputs: Array, weight: Array, bias: Array, geometry: ConvGeometry) -> Array:
    patch_offsets, element_offsets = _compute_im2col_offsets(geometry)
    patch_count = len(patch_offsets)
    filter_count = weight.shape[2]
    result = allocate_matrix(len(inputs), patch_count * filter_count, inputs)
    for row in range(len(inputs)):
        member = row * len(weight) // len(inputs)
        patches = Im2colView(inputs[row], patch_offsets, element_offsets)
        output = result[row].reshape((patch_count, filter_count))
        matmul_add(patches, weight[member], bias[member], output)
    return result


def compute_conv_input_gradient(errors: Array, weight: Array, geometry: ConvGeometry) -> Array:
    patch_offsets, element_offsets = _compute_im2col_offsets(geometry)
    sample_count = len(errors) // len(weight)
    segment_length = geometry.kernel_size * geometry.channels  # one row of a patch is contiguous
    image_size = geometry.channels * geometry.height * geometry.width
    result = allocate_matrix(len(errors), image_size, errors)
    patch_gradients = allocate_matrix(len(patch_offsets), len(element_offsets), errors)
    zeros = np.zeros(len(element_offsets), errors.dtype)
    for member in range(len(weight)):
        transposed = transpose_matrix(weight[member])
        for row in range(member * sample_count, (member + 1) * sample_count):
            patch_errors = errors[row].reshape((len(patch_offsets), len(transposed)))
            matmul_add(patch_errors, transposed, zeros, patch_gradients)
            result[row].fill(0)
            for patch in range(len(patch_offsets)):
                for source_start in range(0, len(element_offsets), segment_length):
                    target_start = patch_offsets[patch] + element_offsets[source_start]
                    for i in range(segment_length):
                        gradient = patch_gradients[patch, np.uintp(source_start + i)]
                        result[row, np.uintp(target_start + i)] += gradient
    return result


def write_conv_gradient(
    inputs: Array,
    errors: Array,
    weight_gradient: Array,
    bias_gradient: Array,
    geometry: ConvGeometry,
) -> None:
    patch_offsets, element_offsets = _compute_im2col_offsets(geometry)
    filter_count = weight_gradient.shape[2]
    weight_gradient.fill(0)
    bias_gradient.fill(0)
    for row in range(len(inputs)):
        member = row * len(weight_gradient) // len(inputs)
        patch_errors = errors[row].reshape((len(patch_offsets), filter_count))
        transposed_patches = Im2colView(inputs[row], element_offsets, patch_offsets)
        member_gradient = weight_gradient[member]
        matmul_add(transposed_patches, patch_errors, member_gradient, member_gradient)
        for patch in range(len(patch_offsets)):
            for column in range(filter_count):
                bias_gradient[member, column] += patch_errors[patch, column]
