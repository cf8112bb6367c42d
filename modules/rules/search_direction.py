"""The search directions of the equilibrium solver, whose module docstring defines the symbols."""

from inferl.modules.backend import ops
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import backpropagate_errors
from inferl.modules.objectives.losses import ClipBoundary
from inferl.modules.rules.line_search import SolverState
from inferl.modules.rules.predictive_coding import EnergyFunction

# A conjugate direction must keep this fraction of the Newton direction's directional derivative.
# If that direction is parallel to the previous step, the two cancel and leave only rounding error.
MIN_DESCENT_FRACTION = 1e-4


@portable
def compute_newton_direction(
    energy_function: EnergyFunction, state: SolverState
) -> tuple[Array, Array, Array]:
    """Precondition the energy gradient at `state` with the rank-one Hessian H.

    Returns:
        ∇E and H⁻¹∇E, of shape [batch, hidden], and the predicted energy decrease, of shape [batch].
    """
    network, _, loss = energy_function
    output_error = loss.compute_output_gradient(state.output)
    vjp = ops.concat_columns(backpropagate_errors(network, state.activities, output_error))
    gradient = ops.subtract(state.errors, vjp)
    coefficient, predicted_decrease = compute_rank_one_correction(
        loss.estimate_curvature(state.output), output_error, vjp, gradient
    )
    return gradient, ops.add_scaled(gradient, -coefficient, vjp), predicted_decrease


@portable
def compute_rank_one_correction(
    curvature: Array, output_error: Array, vjp: Array, gradient: Array
) -> tuple[Array, Array]:
    """Apply Sherman-Morrison to H = I + c·vvᵀ/|g|², for each sample.

    Args:
        curvature: c, the loss curvature. Shape [batch].
        output_error: g, the loss gradient. Shape [batch, outputs].
        vjp: v = Jᵀg. Shape [batch, hidden].
        gradient: ∇E. Shape [batch, hidden].

    Returns:
        The coefficient k = c·vᵀ∇E / (|g|² + c·|v|²), such that H⁻¹∇E = ∇E - k·v, and the predicted
        energy decrease ½(|∇E|² - k·vᵀ∇E). Both have shape [batch].
    """
    vjp_norm_squared, vjp_dot_gradient, gradient_norm_squared = ops.compute_row_gram(vjp, gradient)
    error_norm_squared = ops.dot_rows(output_error, output_error) + DIVISION_EPSILON
    denominator = error_norm_squared + curvature * vjp_norm_squared
    # For large |v|, the two terms of the decrease agree to more digits than float32 has.
    # Separating the component of ∇E orthogonal to v makes them cancel exactly.
    orthogonal_norm_squared = gradient_norm_squared - vjp_dot_gradient * (
        vjp_dot_gradient / (vjp_norm_squared + DIVISION_EPSILON)
    )
    predicted_decrease = 0.5 * (
        gradient_norm_squared * (error_norm_squared / denominator)
        + orthogonal_norm_squared * (curvature * vjp_norm_squared / denominator)
    )
    return curvature * vjp_dot_gradient / denominator, predicted_decrease


@portable
def project_to_clip_boundary(
    boundary: ClipBoundary | None,
    energy_function: EnergyFunction,
    state: SolverState,
    direction: Array,
) -> tuple[Array, Array]:
    """Project `direction` so that a step of size 1 from `state` does not cross `boundary`.

    Returns:
        The direction, of shape [batch, hidden], and the constraint penalty: the part of the
        predicted decrease that the projection loses, of shape [batch].
    """
    if boundary is None:
        return direction, ops.fill_sample_vector(direction, 0.0)
    normal = ops.concat_columns(
        backpropagate_errors(energy_function.network, state.activities, boundary.normal)
    )
    multiplier = compute_boundary_multiplier(boundary.distance, normal, direction)
    constraint_penalty = 0.5 * multiplier * multiplier * ops.dot_rows(normal, normal)
    return ops.add_scaled(direction, -multiplier, normal), constraint_penalty


@portable
def compute_boundary_multiplier(distance: Array, normal: Array, direction: Array) -> Array:
    """Return the multiple of the boundary normal to add to g so that the step ends on the boundary.

    Args:
        distance: `ClipBoundary.distance`. Shape [batch].
        normal: `ClipBoundary.normal`, backpropagated to the errors. Shape [batch, hidden].
        direction: The unconstrained direction. Shape [batch, hidden].

    Returns:
        The multiplier, clipped to [-1, 0] before the boundary and [0, 1] beyond it. Shape [batch].
    """
    multiplier = (distance + ops.dot_rows(normal, direction)) / (
        ops.dot_rows(normal, normal) + DIVISION_EPSILON
    )
    return ops.where(distance >= 0, ops.clip(multiplier, -1.0, 0.0), ops.clip(multiplier, 0.0, 1.0))


@portable
def compute_conjugate_direction(
    direction: Array,
    gradient: Array,
    previous_step: Array,
    previous_gradient: Array,
    unconstrained: Array,
) -> Array:
    """Return the Hestenes-Stiefel direction where it is a descent direction, else `direction`.

    Args:
        direction: The preconditioned gradient. Shape [batch, hidden], as are the next three.
        gradient: ∇E.
        previous_step: The change of the errors in the previous iteration.
        previous_gradient: ∇E before that change.
        unconstrained: Samples where it is false keep `direction`. Shape [batch].
    """
    derivative = ops.dot_rows(gradient, direction)
    gradient_change = ops.subtract(gradient, previous_gradient)
    secant_curvature = ops.dot_rows(previous_step, gradient_change)
    beta = -ops.dot_rows(gradient_change, direction) / secant_curvature
    is_descent = (
        derivative + beta * ops.dot_rows(gradient, previous_step)
        > MIN_DESCENT_FRACTION * derivative
    )
    is_valid = unconstrained & (secant_curvature > DIVISION_EPSILON) & is_descent
    return ops.add_scaled(direction, ops.where(is_valid, beta, ops.zeros_like(beta)), previous_step)
