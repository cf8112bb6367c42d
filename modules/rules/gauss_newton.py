"""Minimizes the energy of a squared loss on several outputs, by damped Gauss-Newton steps.

With errors e, the output Jacobian J, the loss gradient g and the loss weight c, the Gauss-Newton
Hessian I + c·JᵀJ has one large eigenvalue per output. By the Woodbury identity, the
Levenberg-Marquardt step of size t in (0, 1] needs only a linear system in output space:

    (I + ct·JJᵀ) λ = g + ct·Je,    e ← (1 - t)·e + t·Jᵀλ.

λ is the output error of the linearized network after the step, and t = 1 reaches that network's
equilibrium. For large |J|, a ReLU that changes state increases the energy sharply even if the step
is nearly exact, and the next step corrects it. So there is no line search: every step is taken, a
step that does not improve on the lowest energy reduces t, and the best iterate is returned.
"""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.linear_system import solve_gram_system, tile_identity
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import ForwardResult, Network, backpropagate_errors
from inferl.modules.rules.predictive_coding import ENERGY_RELATIVE_TOLERANCE, EnergyFunction

STEP_DECAY = 0.7
STEP_GROWTH = 2.0
MAX_MODEL_ERROR = 0.25  # t grows if the energy is within this fraction of the predicted decrease
MAX_STALLED_ITERATIONS = 6
# Where a ReLU input is near zero, one step achieves a small fraction of the remaining decrease.
TOLERANCE_FACTOR = 0.1
MAX_BLOCK_ELEMENTS = 2**24  # bounds the memory of the Jacobians and Gram matrices


class BestIterate(NamedTuple):
    """The iterate with the lowest energy, for each sample."""

    errors: Array  # shape [batch, hidden]
    energy: Array  # shape [batch]


@portable
def compute_output_error(
    network: Network, activities: list[Array], errors: Array, gradient: Array, scale: Array
) -> Array:
    """Solve (I + s·JJᵀ) λ = g + s·Je for each sample.

    Args:
        network: The network that defines J.
        activities: The activity of every hidden layer, at which J is evaluated.
        errors: e, for all hidden layers or only the last ones. J covers the same layers.
            Shape [batch, units].
        gradient: g. Shape [batch, outputs].
        scale: s. Shape [batch].

    Returns:
        λ. Shape [batch, outputs].
    """
    result = ops.zeros_like(gradient)
    output_count = gradient.shape[1]
    unit_count = errors.shape[1]
    max_rows = MAX_BLOCK_ELEMENTS // (output_count * (unit_count + output_count))
    for row_indices in ops.split_rows(gradient, network.ensemble_size, max_rows):
        vjp = tile_identity(gradient, len(row_indices))
        repeated_indices = ops.take_rows(row_indices, ops.arange_rows(vjp) // output_count)
        jacobians = []
        layer = len(activities)
        column_count = 0
        while column_count < unit_count:
            activity = ops.take_rows(activities[layer - 1], repeated_indices)
            vjp = network.compute_input_vjp(layer, activity, vjp)
            jacobians.append(vjp)
            layer -= 1
            column_count += vjp.shape[1]
        jacobians.reverse()
        solution = solve_gram_system(
            ops.concat_columns(jacobians),
            ops.take_rows(errors, row_indices),
            ops.take_rows(gradient, row_indices),
            ops.take_rows(scale, row_indices),
        )
        ops.put_rows_where(result, row_indices, solution, row_indices >= 0)
    return result


@portable
def compute_model_energy(errors: Array, output_error: Array, weight: Array) -> Array:
    """Return ½|e|² + ½|λ|²/c, the energy of the linearized network. Shape [batch]."""
    output_energy = ops.dot_rows(output_error, output_error) / (weight + DIVISION_EPSILON)
    return 0.5 * (ops.dot_rows(errors, errors) + output_energy)


@portable
def run_gauss_newton(
    energy_function: EnergyFunction,
    feedforward: ForwardResult,
    max_iterations: int,
    tolerance: float,
) -> BestIterate:
    """Run up to two descents from the feedforward state, and keep each sample's lowest energy.

    The energy has local minima. The first descent starts at t = 1. Unless its first step converged,
    the second starts with a short step, as the gradient solver does, and can reach another minimum.

    Args:
        energy_function: The energy, whose loss is ½c|output - target|².
        feedforward: The activities and output at zero errors.
        max_iterations: The maximum number of steps in each descent.
        tolerance: `rule.tolerance`.
    """
    activities, output = feedforward
    network, _, loss = energy_function
    energy = loss.compute_loss(output)
    best = BestIterate(
        ops.make_concat_zeros(activities), energy + ENERGY_RELATIVE_TOLERANCE * energy
    )
    step_size = ops.fill_sample_vector(energy, 1.0)
    active = step_size > 0
    for descent in range(2):
        if descent == 1:
            gradient = loss.compute_output_gradient(output)
            vjp = ops.concat_columns(backpropagate_errors(network, activities, gradient))
            jacobian_norm_squared = ops.dot_rows(vjp, vjp) / (
                ops.dot_rows(gradient, gradient) + DIVISION_EPSILON
            )
            step_size = 1 / (1 + loss.estimate_curvature(output) * jacobian_norm_squared)
        active = _run_descent(
            energy_function, feedforward, step_size, active, best, max_iterations, tolerance
        )
        if len(ops.find_active_rows(active, network.ensemble_size)) == 0:
            break
    return best


@portable
def _run_descent(
    energy_function: EnergyFunction,
    feedforward: ForwardResult,
    step_size: Array,
    active: Array,
    best: BestIterate,
    max_iterations: int,
    tolerance: float,
) -> Array:
    """Iterate on the rows where `active` is true, and write improved iterates to `best`.

    Returns:
        Whether each row was still active after the first iteration. Shape [batch].
    """
    activities, output = feedforward
    errors = ops.make_concat_zeros(activities)
    energy = energy_function.loss.compute_loss(output)
    lowest_energy = energy + ENERGY_RELATIVE_TOLERANCE * energy  # of this descent
    row_indices = ops.arange_rows(energy)
    stall_count = ops.fill_sample_vector(energy, 0.0)
    network = energy_function.network
    needs_restart = active
    for iteration in range(max_iterations):
        # The first iteration keeps every row, so that `needs_restart` covers the batch.
        if iteration > 0:
            active_indices = ops.find_active_rows(active, network.ensemble_size)
            if len(active_indices) == 0:
                break
            energy_function = energy_function.select_rows(active_indices)
            row_indices = ops.take_rows(row_indices, active_indices)
            activities = [ops.take_rows(activity, active_indices) for activity in activities]
            errors = ops.take_rows(errors, active_indices)
            output = ops.take_rows(output, active_indices)
            energy = ops.take_rows(energy, active_indices)
            lowest_energy = ops.take_rows(lowest_energy, active_indices)
            step_size = ops.take_rows(step_size, active_indices)
            stall_count = ops.take_rows(stall_count, active_indices)
            active = ops.take_rows(active, active_indices)

        loss = energy_function.loss
        previous_energy = energy
        weight = loss.estimate_curvature(output)
        gradient = loss.compute_output_gradient(output)
        scale = weight * step_size
        output_error = compute_output_error(network, activities, errors, gradient, scale)
        vjp = ops.concat_columns(backpropagate_errors(network, activities, output_error))
        errors = ops.add_scaled_difference(errors, step_size, vjp, errors)
        model_energy = compute_model_energy(errors, output_error, weight)
        activities, output = energy_function.forward_from_errors(errors)
        energy = 0.5 * ops.dot_rows(errors, errors) + loss.compute_loss(output)

        is_best = active & (energy < ops.take_rows(best.energy, row_indices))
        ops.put_rows_where(best.errors, row_indices, errors, is_best)
        ops.put_rows_where(best.energy, row_indices, energy, is_best)

        improved = energy < lowest_energy
        margin = TOLERANCE_FACTOR * tolerance * lowest_energy
        stall_count = (stall_count + 1) * ~(lowest_energy - energy > margin)
        lowest_energy = ops.where(improved, energy, lowest_energy)
        margin = TOLERANCE_FACTOR * tolerance * lowest_energy
        model_error = energy - model_energy
        model_decrease = previous_energy - model_energy
        stationary = (step_size == 1) | (ops.absolute(model_decrease) <= step_size * margin)
        converged = stationary & (ops.absolute(model_error) <= margin)
        stalled = (stall_count >= MAX_STALLED_ITERATIONS) & ~(lowest_energy - model_energy > margin)
        active = active & ~(converged | stalled)
        if iteration == 0:
            needs_restart = active

        accurate = model_error < MAX_MODEL_ERROR * model_decrease
        increased_step_size = ops.where(
            accurate, ops.clip(STEP_GROWTH * step_size, 0.0, 1.0), step_size
        )
        step_size = ops.where(improved, increased_step_size, STEP_DECAY * step_size)
    return needs_restart
