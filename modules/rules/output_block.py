"""Minimizes the energy over the top hidden layer and the output together, in closed form.

With J the output's Jacobian in that layer and λ the output error, the layer's error at the minimum
is e = Jᵀλ / π. A squared loss on several outputs gives a linear system for λ. Any other loss is
replaced by its second-order model along its feedforward gradient g. With curvature c,

    loss ≈ constant + t + ½ c t² / |g|²,    t = g · (output - feedforward output),

so λ = a·g for a scalar a. The model is constant beyond a clip boundary, and it is exact for a
squared loss on one output.
"""

import math
from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import ForwardResult, Network
from inferl.modules.objectives.losses import ClipBoundary, OutputLoss
from inferl.modules.rules.gauss_newton import compute_output_error


@portable
class LossModel(NamedTuple):
    """The loss around the feedforward output."""

    feedforward_output: Array  # shape [batch, outputs]
    gradient: Array  # g, with shape [batch, outputs]
    gradient_norm_squared: Array  # shape [batch]
    curvature: Array  # c, with shape [batch]
    max_decrease: Array | None  # -t at the clip boundary, if the loss has one
    squared_weight: Array | None  # the result of `OutputLoss.get_squared_weight`

    def is_rank_one(self) -> bool:
        """Return whether the output error is always a multiple of g."""
        return _is_none(self.squared_weight) or self.gradient.shape[1] == 1

    def solve_error_scale(self, shift: Array, sensitivity: Array) -> Array:
        """Return the a at which t = `shift` - a·`sensitivity` is optimal. Shapes [batch]."""
        norm_squared = self.gradient_norm_squared
        scale = (norm_squared + self.curvature * shift) / (
            norm_squared + self.curvature * sensitivity
        )
        return _stop_at_boundary(self.max_decrease, scale, shift, sensitivity)


@portable
def make_loss_model(loss: OutputLoss, output: Array) -> LossModel:
    gradient = loss.compute_output_gradient(output)
    norm_squared = ops.dot_rows(gradient, gradient) + DIVISION_EPSILON
    return LossModel(
        output,
        gradient,
        norm_squared,
        loss.estimate_curvature(output),
        _compute_max_decrease(loss.find_clip_boundary(output), gradient, norm_squared),
        loss.get_squared_weight(),
    )


@portable
def solve_output_block(
    network: Network, model: LossModel, state: ForwardResult, offset: Array, variance: Array
) -> tuple[Array, Array]:
    """Solve for the top hidden layer's values, with the network linearized at `state`.

    Args:
        network: The network.
        model: The loss.
        state: The top hidden layer's activity, last in its list, and the output that it gives.
        offset: That layer's prediction minus its values in `state`. Shape [batch, units].
        variance: 1 / π of that layer. Shape [batch].

    Returns:
        The output error λ, with shape [batch, outputs], and the layer's weighted error π·e.
    """
    return _dispatch_on_loss(network, model, state, offset, variance, model.squared_weight)


@portable
def _dispatch_on_loss(
    network: Network,
    model: LossModel,
    state: ForwardResult,
    offset: Array,
    variance: Array,
    weight: Array | None,
) -> tuple[Array, Array]:
    """Select the method. If the argument `weight` is None, Numba compiles only the first."""
    activities, output = state
    output_layer = len(activities)
    if weight is None or model.is_rank_one():
        vjp = network.compute_input_vjp(output_layer, activities[-1], model.gradient)
        vjp_norm_squared, vjp_dot_offset, _ = ops.compute_row_gram(vjp, offset)
        shift = vjp_dot_offset + ops.dot_rows(
            model.gradient, ops.subtract(output, model.feedforward_output)
        )
        scale = model.solve_error_scale(shift, variance * vjp_norm_squared)
        return ops.scale_rows(scale, model.gradient), ops.scale_rows(scale, vjp)
    gradient = ops.add_scaled_difference(model.gradient, weight, output, model.feedforward_output)
    weighted_offset = ops.scale_rows(1 / variance, offset)
    output_error = compute_output_error(
        network, activities, weighted_offset, gradient, weight * variance
    )
    return output_error, network.compute_input_vjp(output_layer, activities[-1], output_error)


@portable
def _compute_max_decrease(
    boundary: ClipBoundary | None, gradient: Array, norm_squared: Array
) -> Array | None:
    """Return -t where a step against `gradient` reaches `boundary`, or infinity if it never does.

    An entropy bonus is part of `gradient`, and not of the boundary's normal.
    """
    if boundary is None:
        return None
    approach_rate = ops.dot_rows(boundary.normal, gradient) / norm_squared
    return ops.where(
        (boundary.distance >= 0) & (approach_rate > 0),
        boundary.distance / approach_rate,
        ops.fill_sample_vector(gradient, math.inf),
    )


@portable
def _stop_at_boundary(
    max_decrease: Array | None, scale: Array, shift: Array, sensitivity: Array
) -> Array:
    """Reduce `scale` for the samples whose t would be below -`max_decrease`."""
    if max_decrease is None:
        return scale
    limit = ops.clip((max_decrease + shift) / (sensitivity + DIVISION_EPSILON), 0.0, math.inf)
    return ops.where(limit < scale, limit, scale)


@portable
def _is_none(value: Array | None) -> bool:
    return value is None
