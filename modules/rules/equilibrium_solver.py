"""Solves for the fixed point of predictive coding directly, with non-local iterations.

The unknowns are the errors e, from which the hidden values are recomputed. With J the Jacobian of
the output with respect to the hidden values and g the gradient of the loss,

    ∇E = e - Jᵀg,    ∇²E ≈ I + Jᵀ (∇²loss) J.

One backward pass gives v = Jᵀg, and thus the component of that Hessian along g: I + c·vvᵀ/|g|², for
a loss of curvature c. Its inverse preconditions conjugate gradients, with a line search for each
sample. If the loss depends on one output and no ReLU changes state, the first step is exact.
Converged samples are removed from the batch, so later iterations are cheap, and no sample's result
depends on another's.

At a clip boundary, such as PPO's, g is discontinuous. The equilibrium may lie on the boundary, with
a subgradient g between those of the two sides. A step that would cross it is projected onto it.

A squared loss on several outputs has a large curvature along each of them, which a rank-one
preconditioner does not cover. `gauss_newton` minimizes that energy.
"""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import ForwardResult
from inferl.modules.objectives.losses import ClipBoundary
from inferl.modules.rules.gauss_newton import compute_output_error, run_gauss_newton
from inferl.modules.rules.line_search import LineSearchState, SolverState, run_line_search
from inferl.modules.rules.predictive_coding import (
    ENERGY_RELATIVE_TOLERANCE,
    EnergyFunction,
    InferenceResult,
    make_inference_result,
)
from inferl.modules.rules.search_direction import (
    compute_boundary_multiplier,
    compute_conjugate_direction,
    compute_newton_direction,
    compute_rank_one_correction,
    project_to_clip_boundary,
)
from inferl.modules.rules.settings import EquilibriumSettings

# Consecutive iterations without progress. Where a ReLU input is zero, the gradient never vanishes.
MAX_STALLED_ITERATIONS = 2


@portable
class EquilibriumSolver(NamedTuple):
    """`rule.solver=equilibrium`."""

    max_iterations: int  # `rule.sweeps`
    tolerance: float  # `rule.tolerance`, relative to each sample's energy

    def minimize_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> InferenceResult:
        weight = energy_function.loss.get_squared_weight()
        return _dispatch_on_loss(self, energy_function, feedforward, weight)


def make_equilibrium_solver(settings: EquilibriumSettings) -> EquilibriumSolver:
    return EquilibriumSolver(settings.sweeps, settings.tolerance)


@portable
def _dispatch_on_loss(
    solver: EquilibriumSolver,
    energy_function: EnergyFunction,
    feedforward: ForwardResult,
    weight: Array | None,
) -> InferenceResult:
    """Select the method. If the argument `weight` is None, Numba compiles only the first."""
    network, _, loss = energy_function
    max_iterations, tolerance = solver
    if weight is None or feedforward.output.shape[1] == 1:
        best = _run_conjugate_gradients(energy_function, feedforward, max_iterations, tolerance)
        layer_errors = ops.split_columns(best.errors, feedforward.activities)
        boundary = loss.find_clip_boundary(best.output)
        output_error = _refine_output_error(energy_function, best, layer_errors[-1], boundary)
        return make_inference_result(layer_errors, best.output, output_error, best.energy)
    errors, energy = run_gauss_newton(energy_function, feedforward, max_iterations, tolerance)
    activities, output = energy_function.forward_from_errors(errors)
    layer_errors = ops.split_columns(errors, feedforward.activities)
    gradient = loss.compute_output_gradient(output)
    # The Newton step of `_refine_output_error`, over all outputs.
    output_error = compute_output_error(network, activities, layer_errors[-1], gradient, weight)
    return make_inference_result(layer_errors, output, output_error, energy)


@portable
def _run_conjugate_gradients(
    energy_function: EnergyFunction,
    feedforward: ForwardResult,
    max_iterations: int,
    tolerance: float,
) -> SolverState:
    """Minimize the energy with the rank-one preconditioner. Return each sample's best iterate."""
    activities, output = feedforward
    errors = ops.make_concat_zeros(activities)
    energy = energy_function.loss.compute_loss(output)
    energy_bound = energy + ENERGY_RELATIVE_TOLERANCE * ops.absolute(energy)
    best = SolverState(errors, activities, output, energy_bound)
    # `best` covers the batch. The other variables cover the samples at `row_indices`.
    state = best
    row_indices = ops.arange_rows(energy)
    stall_count = ops.fill_sample_vector(energy, 0.0)
    previous_step = previous_gradient = errors  # placeholders, unused in the first iteration
    active = row_indices >= 0  # `find_active_rows` may keep converged rows, which must not change

    for iteration in range(max_iterations):
        gradient, direction, predicted_decrease = compute_newton_direction(energy_function, state)
        boundary = energy_function.loss.find_clip_boundary(state.output)
        direction, penalty = project_to_clip_boundary(boundary, energy_function, state, direction)
        if iteration > 0:
            direction = compute_conjugate_direction(
                direction, gradient, previous_step, previous_gradient, penalty == 0
            )
        predicted_minimum = energy - predicted_decrease + penalty
        derivative = ops.dot_rows(gradient, direction)
        line = LineSearchState(state.errors, direction, energy, derivative, predicted_minimum)
        next_state = run_line_search(energy_function, line, state, active, tolerance)
        if iteration == 0:
            best = next_state
        else:
            best.write_rows(row_indices, next_state, active)

        margin = tolerance * ops.absolute(next_state.energy)
        stall_count = (stall_count + 1) * (energy - next_state.energy <= margin)
        unconverged = ops.absolute(next_state.energy - predicted_minimum) > margin
        active = active & unconverged & (stall_count < MAX_STALLED_ITERATIONS)
        active_indices = ops.find_active_rows(active, energy_function.network.ensemble_size)
        if len(active_indices) == 0:
            break
        active = ops.take_rows(active, active_indices)
        row_indices = ops.take_rows(row_indices, active_indices)
        stall_count = ops.take_rows(stall_count, active_indices)
        previous_errors = ops.take_rows(state.errors, active_indices)
        previous_gradient = ops.take_rows(gradient, active_indices)
        energy_function = energy_function.select_rows(active_indices)
        state = next_state.select_rows(active_indices)
        energy = state.energy
        previous_step = ops.subtract(state.errors, previous_errors)
    return best


@portable
def _refine_output_error(
    energy_function: EnergyFunction,
    state: SolverState,
    last_layer_error: Array,
    boundary: ClipBoundary | None,
) -> Array:
    """Return the output error after one more Newton step on the last hidden layer only.

    Inference cancels nearly all of the output residual, so the remainder can have a relative error
    of 100% while the energy is within 1% of its minimum. At the fixed point, this step is zero.
    """
    network, _, loss = energy_function
    output_layer = len(state.activities)
    activity = state.activities[-1]
    output_error = loss.compute_output_gradient(state.output)
    vjp = network.compute_input_vjp(output_layer, activity, output_error)
    gradient = ops.subtract(last_layer_error, vjp)
    curvature = loss.estimate_curvature(state.output)
    coefficient, _ = compute_rank_one_correction(curvature, output_error, vjp, gradient)
    output_error = ops.add_scaled(output_error, coefficient, output_error)
    if boundary is None:
        return output_error
    normal = network.compute_input_vjp(output_layer, activity, boundary.normal)
    multiplier = compute_boundary_multiplier(boundary.distance, normal, gradient)
    return ops.add_scaled(output_error, multiplier, boundary.normal)
