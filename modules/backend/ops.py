"""The primitives of portable code, and their torch implementations.

Each row of a matrix is one sample. An ensemble stacks one copy of the batch per member, so `weight`
has shape [members, inputs, outputs] and each member has an equal, contiguous block of rows.
"""

from typing import Any

import torch
from torch._subclasses import FakeTensor

from inferl.modules.backend.activation_types import RELU, SIGMOID, TANH
from inferl.modules.backend.portable import Array, portable, register_primitive

aten = torch.ops.aten

ACTIVATIONS = {"relu": RELU, "tanh": TANH, "sigmoid": SIGMOID}
DIVISION_EPSILON = 1e-30  # added to denominators, so that 0 / 0 evaluates to 0


def _unflatten_members(matrix: Array, weight: Array) -> Array:
    """View [batch, columns] as [members, batch / members, columns]."""
    member_count = weight.shape[0]
    row_count, column_count = matrix.shape
    return matrix.view(member_count, row_count // member_count, column_count)


@register_primitive
def reshape_view(flat: Array, shape: tuple[int, ...]) -> Array:
    """View the contiguous vector `flat` with `shape`, which must have as many elements."""
    return flat.reshape(shape)


@register_primitive
def apply_linear(inputs: Array, weight: Array, bias: Array) -> Array:
    """Return inputs @ weight + bias. Under autocast, only the product has reduced precision.

    Args:
        inputs: Shape [batch, inputs].
        weight: Shape [members, inputs, outputs].
        bias: Shape [members, outputs].
    """
    if weight.shape[0] == 1:  # one kernel on a GPU, where baddbmm first copies the bias
        return torch.addmm(bias[0], inputs, weight[0]).to(weight.dtype)
    result = torch.baddbmm(bias.unsqueeze(1), _unflatten_members(inputs, weight), weight)
    return result.flatten(0, 1).to(weight.dtype)


@register_primitive
def matmul_transposed(errors: Array, weight: Array) -> Array:
    """Return errors @ weightᵀ, for `errors` of shape [batch, outputs]. Shape [batch, inputs]."""
    return torch.bmm(_unflatten_members(errors, weight), weight.mT).flatten(0, 1).to(weight.dtype)


@register_primitive
def write_linear_gradient(
    inputs: Array, errors: Array, weight_gradient: Array, bias_gradient: Array
) -> None:
    """Overwrite `weight_gradient` with inputsᵀ @ errors, and `bias_gradient` with Σ errors."""
    errors = _unflatten_members(errors, weight_gradient)
    torch.bmm(_unflatten_members(inputs, weight_gradient).mT, errors, out=weight_gradient)
    torch.sum(errors, 1, out=bias_gradient)


@register_primitive
def apply_activation(activation: int, values: Array) -> Array:
    """Apply `activation`, a value of `ACTIVATIONS`, to each element of `values`."""
    return {RELU: torch.relu, TANH: torch.tanh, SIGMOID: torch.sigmoid}[activation](values)


@register_primitive
def multiply_activation_derivative(activation: int, activity: Array, errors: Array) -> Array:
    """Multiply `errors` by the slope of `activation` at its output `activity`, maybe in place."""
    if activation == RELU:
        return aten.threshold_backward.default(errors, activity, 0)
    backward = aten.tanh_backward if activation == TANH else aten.sigmoid_backward
    return backward.default(errors, activity)


@register_primitive
def scale_nonpositive(values: Array, signs: Array, factor: float) -> Array:
    """Return `values`, multiplied by `factor` wherever `signs` is not positive."""
    return torch.where(signs > 0, values, factor * values)


@register_primitive
def center_rows(matrix: Array) -> Array:
    """Subtract each row's mean from it."""
    return matrix - matrix.mean(1, keepdim=True)


@register_primitive
def write_softplus(values: Array, sigmoid: Array, result: Array) -> None:
    """Write log(1 + exp(values)) to the vector `result`. `sigmoid` is sigmoid(values)."""
    torch.logaddexp(values, values.new_zeros(()), out=result)


@register_primitive
def concat_columns(matrices: list[Array]) -> Array:
    """Concatenate `matrices` along the column axis."""
    return torch.cat(matrices, 1)


@register_primitive
def make_concat_zeros(matrices: list[Array]) -> Array:
    """Return zeros with the shape of `concat_columns(matrices)`."""
    return matrices[0].new_zeros(len(matrices[0]), sum(matrix.shape[1] for matrix in matrices))


@register_primitive
def slice_columns(matrix: Array, start: int, width: int) -> Array:
    """Return `width` columns from index `start`: a view on torch, and a copy on Numba."""
    return matrix[:, start : start + width]


@portable
def split_columns(matrix: Array, templates: list[Array]) -> list[Array]:
    """Split `matrix` into consecutive blocks of columns, with the shapes of `templates`."""
    blocks = []
    start = 0
    for template in templates:
        blocks.append(slice_columns(matrix, start, template.shape[1]))
        start += template.shape[1]
    return blocks


@register_primitive
def subtract_columns(left: Array, matrix: Array, start: int) -> Array:
    """Return left - matrix[:, start : start + left.shape[1]]."""
    return left - slice_columns(matrix, start, left.shape[1])


@portable
def subtract(left: Array, right: Array) -> Array:
    """Return left - right, for matrices of equal shape."""
    return subtract_columns(left, right, 0)


@register_primitive
def add_scaled(base: Array, scale: Array, direction: Array) -> Array:
    """Return base + scale * direction, for `scale` of shape [batch]."""
    return torch.addcmul(base, scale.unsqueeze(1), direction)


@register_primitive
def add_scaled_difference(base: Array, scale: Array, left: Array, right: Array) -> Array:
    """Return base + scale * (left - right). Numba computes it in one pass over memory."""
    return add_scaled(base, scale, left - right)


@register_primitive
def scale_rows(scale: Array, matrix: Array) -> Array:
    """Multiply each row of `matrix` by its element of `scale`, which has shape [batch]."""
    return scale.unsqueeze(1) * matrix


@register_primitive
def scale_columns(matrix: Array, scale: Array) -> Array:
    """Multiply each column of `matrix` by its element of `scale`, which has shape [columns]."""
    return matrix * scale


@register_primitive
def sum_columns(matrix: Array) -> Array:
    """Return the sum of each column. Shape [columns]."""
    return matrix.sum(0)


@register_primitive
def add_gaussian_noise(mean: Array, variance: Array, noise_table: Array, offsets: Array) -> Array:
    """Return mean + √variance * noise, where row i's noise starts at noise_table[offsets[i]]."""
    return torch.addcmul(mean, variance.sqrt(), noise_table.unfold(0, mean.shape[1], 1)[offsets])


@register_primitive
def dot_rows(left: Array, right: Array) -> Array:
    """Return the dot product of each pair of rows. Shape [batch]."""
    return (left * right).sum(1)


@register_primitive
def compute_row_gram(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Return left·left, left·right and right·right per row. Numba reads the memory once."""
    return dot_rows(left, left), dot_rows(left, right), dot_rows(right, right)


@register_primitive
def argmax_rows(matrix: Array) -> Array:
    """Return the column index of each row's maximum. Shape [batch]."""
    return matrix.argmax(1)


@register_primitive
def softmax(logits: Array) -> tuple[Array, Array]:
    """Return the probabilities, of shape [batch, columns], and each row's log-sum-exp."""
    return logits.softmax(1), logits.logsumexp(1)


@register_primitive
def gather_columns(matrix: Array, column_indices: Array) -> Array:
    """Return matrix[i, column_indices[i]] for each row i. Shape [batch]."""
    return matrix.gather(1, column_indices.unsqueeze(1)).squeeze(1)


@register_primitive
def scatter_columns(matrix: Array, column_indices: Array, values: Array) -> Array:
    """Set matrix[i, column_indices[i]] = values[i] in place, and return `matrix`."""
    return matrix.scatter_(1, column_indices.unsqueeze(1), values.unsqueeze(1))


@register_primitive
def take_rows(array: Array, row_indices: Array) -> Array:
    """Return a copy of array[row_indices], for a vector or a matrix."""
    return array.index_select(0, row_indices)


@register_primitive
def put_rows_where(array: Array, row_indices: Array, values: Array, mask: Array) -> None:
    """Set array[row_indices[i]] = values[i] for each i where mask[i] is true."""
    row_mask = mask if array.ndim == 1 else mask.unsqueeze(1)
    array.index_copy_(0, row_indices, torch.where(row_mask, values, take_rows(array, row_indices)))


@register_primitive
def find_active_rows(mask: Array, member_count: int) -> Array:
    """Return the row indices, in every member, of the samples where any member's `mask` is true.

    The members thus keep equal row counts. Shapes in a graph cannot depend on values, so there it
    returns every index. Callers must leave the results of rows with a false `mask` unchanged.
    """
    has_no_values = mask.is_meta or isinstance(mask, FakeTensor)
    if has_no_values or (mask.is_cuda and torch.cuda.is_current_stream_capturing()):
        return arange_rows(mask)
    sample_mask = mask.view(member_count, len(mask) // member_count).any(0)
    return sample_mask.repeat(member_count).nonzero().squeeze(1)


@register_primitive
def can_exit_early(condition: Array) -> bool:
    """Return `condition` on Numba, and False on torch, where reading it would block the host."""
    return False


@register_primitive
def split_row_blocks(matrix: Array, member_count: int) -> list[Array]:
    """Split the row indices into blocks that fit the CPU cache. On torch, one block is fastest."""
    return [arange_rows(matrix)]


@register_primitive
def split_rows(matrix: Array, member_count: int, max_rows: int) -> list[Array]:
    """Split the row indices into blocks that hold the same samples of every member.

    A block has at most `max_rows` rows, but at least one per member.
    """
    blocks = (
        arange_rows(matrix)
        .view(member_count, len(matrix) // member_count)
        .split(max(max_rows // member_count, 1), 1)
    )
    return [block.flatten() for block in blocks]


@register_primitive
def sum_by_member(values: Array, member_count: int) -> Array:
    """Sum the vector `values` over each member's rows. Shape [members]."""
    return values.view(member_count, -1).sum(1)


@register_primitive
def scale_by_member(scale: Array, values: Array) -> Array:
    """Multiply each member's rows of the vector `values` by its element of `scale`."""
    return (scale.unsqueeze(1) * values.view(len(scale), -1)).flatten()


@register_primitive
def arange_rows(array: Array) -> Array:
    """Return the row indices of `array`. Shape [batch]."""
    return torch.arange(len(array), device=array.device)


@register_primitive
def fill_sample_vector(array: Array, value: float) -> Array:
    """Return a vector with `value` for each row of `array`. Shape [batch]."""
    return array.new_full((len(array),), value)


@register_primitive
def zeros_like(array: Array) -> Array:
    """Return zeros with the shape and dtype of a vector or a matrix."""
    return torch.zeros_like(array)


@register_primitive
def copy(array: Array) -> Array:
    """Return a copy of a vector or a matrix."""
    return array.clone()


@register_primitive
def where(condition: Array, true_values: Array, false_values: Array) -> Array:
    """Select from two vectors, element by element."""
    return torch.where(condition, true_values, false_values)


@register_primitive
def absolute(values: Array) -> Array:
    """Return the absolute value of each element."""
    return values.abs()


@register_primitive
def exp(values: Array) -> Array:
    """Return the exponential of each element."""
    return values.exp()


@register_primitive
def clip(values: Array, low: float, high: float) -> Array:
    """Clamp each element of a vector to [low, high]."""
    return values.clamp(low, high)


@register_primitive
def iterate_elements(vector: Array) -> Any:
    """Return the indices for an elementwise loop: integers on Numba, and one slice on torch."""
    return [slice(None)]


@register_primitive
def cast_scalar(array: Array, value: float) -> float:
    """Return `value` as a scalar that does not promote the dtype of `array` in arithmetic."""
    return value


@register_primitive
def compute_l2_norm(vector: Array) -> Array:
    """Return the Euclidean norm of `vector`, accumulated in float64. Shape []."""
    return torch.linalg.vector_norm(vector, dtype=torch.float64)


@register_primitive
def lerp_in_place(target: Array, source: Array, coefficient: Array) -> None:
    """Set the vector `target` to target + coefficient * (source - target)."""
    target.lerp_(source, torch.as_tensor(coefficient, dtype=target.dtype))
