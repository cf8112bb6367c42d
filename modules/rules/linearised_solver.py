"""Computes, in closed form, the equilibrium of the network linearized at the feedforward pass.

With g the gradient of a loss of curvature c, and v = Jᵀg from one backward pass,

    e = s·v,    output error = s·g,    s = |g|² / (|g|² + c·|v|²).

This is exact for a squared loss on one output. For a squared loss on several outputs, one undamped
step of `gauss_newton` is exact. For other losses, it is the minimum along v. The gates keep their
feedforward state, as under `rule.gates=feedforward`.
"""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import ForwardResult, backpropagate_errors
from inferl.modules.rules.gauss_newton import compute_model_energy, compute_output_error
from inferl.modules.rules.predictive_coding import (
    EnergyFunction,
    InferenceResult,
    make_inference_result,
)
from inferl.modules.rules.settings import LinearisedSettings


@portable
class LinearisedSolver(NamedTuple):
    """`rule.solver=linearised`."""

    unused: bool = False  # Numba cannot call a method of an empty tuple

    def minimize_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> InferenceResult:
        weight = energy_function.loss.get_squared_weight()
        return _dispatch_on_loss(energy_function, feedforward, weight)


def make_linearised_solver(settings: LinearisedSettings) -> LinearisedSolver:
    return LinearisedSolver()


@portable
def _dispatch_on_loss(
    energy_function: EnergyFunction, feedforward: ForwardResult, weight: Array | None
) -> InferenceResult:
    """Select the method. If the argument `weight` is None, Numba compiles only the first."""
    if weight is None or feedforward.output.shape[1] == 1:
        return _solve_rank_one(energy_function, feedforward)
    activities, output = feedforward
    network = energy_function.network
    gradient = energy_function.loss.compute_output_gradient(output)
    zero_errors = ops.make_concat_zeros(activities)
    output_error = compute_output_error(network, activities, zero_errors, gradient, weight)
    errors = backpropagate_errors(network, activities, output_error)
    return make_inference_result(
        errors,
        ops.add_scaled_difference(output, 1 / (weight + DIVISION_EPSILON), output_error, gradient),
        output_error,
        compute_model_energy(ops.concat_columns(errors), output_error, weight),
    )


@portable
def _solve_rank_one(energy_function: EnergyFunction, feedforward: ForwardResult) -> InferenceResult:
    """Minimize the energy of the linearized network along v."""
    activities, output = feedforward
    loss = energy_function.loss
    gradient = loss.compute_output_gradient(output)
    vjps = backpropagate_errors(energy_function.network, activities, gradient)
    vjp_norm_squared = ops.fill_sample_vector(output, 0.0)
    for vjp in vjps:
        vjp_norm_squared = vjp_norm_squared + ops.dot_rows(vjp, vjp)
    gradient_norm_squared = ops.dot_rows(gradient, gradient) + DIVISION_EPSILON
    curvature = loss.estimate_curvature(output)
    scale = gradient_norm_squared / (gradient_norm_squared + curvature * vjp_norm_squared)
    return make_inference_result(
        [ops.scale_rows(scale, vjp) for vjp in vjps],
        ops.add_scaled(output, -scale * vjp_norm_squared / gradient_norm_squared, gradient),
        ops.scale_rows(scale, gradient),
        loss.compute_loss(output) - 0.5 * scale * vjp_norm_squared,
    )
