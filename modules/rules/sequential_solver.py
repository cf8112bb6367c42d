"""Local inference that relaxes one layer at a time, by an exact line search.

A sweep solves the top hidden layer together with the output, and then visits the other hidden
layers from the top down. With J the Jacobian of the next layer's prediction and ε = π·e the
weighted error, layer l moves along the negative gradient of the energy:

    d = Jᵀ ε_{l+1} - ε_l,    α = |d|² / (π_l |d|² + π_{l+1} |J d|²),    x_l ← x_l - α·d.

That reads the two layers and the weights between them. With feedforward gates, J is constant and
the energy is quadratic, so α is exact. With settled gates, J follows x, and α is exact until a
slope changes.
"""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import ForwardResult, Network
from inferl.modules.rules.output_block import LossModel, make_loss_model, solve_output_block
from inferl.modules.rules.precisions import LayerVariances, Precisions, make_precisions
from inferl.modules.rules.predictive_coding import EnergyFunction, InferenceResult
from inferl.modules.rules.settings import SequentialSettings


class SweepResult(NamedTuple):
    """The state of the tangent network after the last sweep."""

    weighted_errors: list[Array]  # ε, each of shape [batch, units]
    output_error: Array  # shape [batch, outputs]
    top_offset: Array  # the top hidden layer's prediction minus its feedforward value


@portable
class SequentialSolver(NamedTuple):
    """`rule.solver=sequential rule.gates=feedforward`."""

    sweep_count: int
    precisions: Precisions

    def minimize_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> InferenceResult:
        network, _, loss = energy_function
        activities, output = feedforward
        model = make_loss_model(loss, output)
        layer_variances = self.precisions.compute_variances(network, activities)
        if len(activities) == 2 and model.is_rank_one():
            result = _run_collinear_sweeps(
                network, model, feedforward, layer_variances, self.sweep_count
            )
        else:
            result = _run_tangent_sweeps(
                network, model, feedforward, layer_variances, self.sweep_count
            )
        weighted_errors, output_error, top_offset = result
        errors = weighted_errors
        if not self.precisions.is_unit:
            errors = _divide_by_precisions(weighted_errors, layer_variances)
        top_change = ops.subtract(top_offset, errors[-1])
        output = output + network.compute_input_jvp(len(activities), activities[-1], top_change)
        energy = energy_function.sum_energy(errors, weighted_errors, output)
        return InferenceResult(errors, output, output_error, energy, weighted_errors, True)


@portable
class SettledSequentialSolver(NamedTuple):
    """`rule.solver=sequential rule.gates=settled`."""

    sweep_count: int
    precisions: Precisions

    def minimize_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> InferenceResult:
        network, _, loss = energy_function
        output = feedforward.output
        activities = feedforward.activities[:]
        top = len(activities) - 1
        model = make_loss_model(loss, output)
        layer_variances = self.precisions.compute_variances(network, activities)
        variances = layer_variances.variances
        values = energy_function.compute_feedforward_values(feedforward)
        predictions = [*values, output]
        weighted_errors = [ops.zeros_like(activity) for activity in activities]
        output_error = model.gradient
        # The last of these visits solves the output block once more.
        for visit in range(self.sweep_count * len(activities) + 1):
            layer = top - visit % len(activities)
            if layer == top:
                state = ForwardResult(activities, predictions[-1])
                offset = ops.subtract(predictions[top], values[top])
                output_error, weighted_errors[top] = solve_output_block(
                    network, model, state, offset, variances[top]
                )
            else:
                direction, _, step_size = _search_line(
                    network, activities, weighted_errors, layer_variances, layer
                )
                weighted_errors[layer] = ops.add_scaled(
                    weighted_errors[layer], step_size, direction
                )
            values[layer] = ops.add_scaled(
                predictions[layer], -variances[layer], weighted_errors[layer]
            )
            activities[layer] = network.apply_activation(values[layer])
            prediction = network.forward_layer(layer + 1, activities[layer])
            if layer < top:
                # Adding the change keeps the digits that subtracting the values would cancel.
                weighted_errors[layer + 1] = ops.add_scaled_difference(
                    weighted_errors[layer + 1],
                    1 / (variances[layer + 1] + DIVISION_EPSILON),
                    prediction,
                    predictions[layer + 1],
                )
            predictions[layer + 1] = prediction
        errors = _divide_by_precisions(weighted_errors, layer_variances)
        energy = energy_function.sum_energy(errors, weighted_errors, predictions[-1])
        return InferenceResult(
            errors, predictions[-1], output_error, energy, weighted_errors, False
        )


def make_sequential_solver(
    settings: SequentialSettings,
) -> SequentialSolver | SettledSequentialSolver:
    solver_class = SettledSequentialSolver if settings.gates == "settled" else SequentialSolver
    return solver_class(settings.sweeps, make_precisions(settings))


@portable
def _run_tangent_sweeps(
    network: Network,
    model: LossModel,
    feedforward: ForwardResult,
    layer_variances: LayerVariances,
    sweep_count: int,
) -> SweepResult:
    """Run the sweeps on the network linearized at `feedforward`."""
    activities = feedforward.activities
    top = len(activities) - 1
    errors = [ops.zeros_like(activity) for activity in activities]
    offset = errors[top]
    variance = layer_variances.variances[top]
    output_error, errors[top] = solve_output_block(network, model, feedforward, offset, variance)
    for _ in range(sweep_count if top > 0 else 0):
        for layer in range(top - 1, -1, -1):
            direction, jvp, step_size = _search_line(
                network, activities, errors, layer_variances, layer
            )
            errors[layer] = ops.add_scaled(errors[layer], step_size, direction)
            if layer + 1 < top:
                next_step = -step_size * layer_variances.ratios[layer]
                errors[layer + 1] = ops.add_scaled(errors[layer + 1], next_step, jvp)
            else:
                offset = ops.add_scaled(offset, -step_size * layer_variances.variances[layer], jvp)
        output_error, errors[top] = solve_output_block(
            network, model, feedforward, offset, variance
        )
    return SweepResult(errors, output_error, offset)


@portable
def _run_collinear_sweeps(
    network: Network,
    model: LossModel,
    feedforward: ForwardResult,
    layer_variances: LayerVariances,
    sweep_count: int,
) -> SweepResult:
    """Compute `_run_tangent_sweeps` for two hidden layers and a rank-one loss, with fewer products.

    Every sweep then has the same directions, so only each sample's two scales change.
    """
    activities = feedforward.activities
    top_vjp = network.compute_input_vjp(2, activities[1], model.gradient)
    direction = network.compute_input_vjp(1, activities[0], top_vjp)
    jvp = network.compute_input_jvp(1, activities[0], direction)
    norm_squared = ops.dot_rows(direction, direction)
    step_size = _compute_step_size(norm_squared, jvp, layer_variances.ratios[0])
    sensitivity = layer_variances.variances[1] * ops.dot_rows(top_vjp, top_vjp)
    shift_per_scale = -layer_variances.variances[0] * norm_squared
    lower_scale = ops.fill_sample_vector(jvp, 0.0)
    top_scale = model.solve_error_scale(lower_scale, sensitivity)
    for _ in range(sweep_count):
        lower_scale = lower_scale + step_size * (top_scale - lower_scale)
        top_scale = model.solve_error_scale(shift_per_scale * lower_scale, sensitivity)
    return SweepResult(
        [ops.scale_rows(lower_scale, direction), ops.scale_rows(top_scale, top_vjp)],
        ops.scale_rows(top_scale, model.gradient),
        ops.scale_rows(-layer_variances.variances[0] * lower_scale, jvp),
    )


@portable
def _search_line(
    network: Network,
    activities: list[Array],
    weighted_errors: list[Array],
    layer_variances: LayerVariances,
    layer: int,
) -> tuple[Array, Array, Array]:
    """Return d, J·d and π_l·α for the hidden layer with index `layer`."""
    vjp = network.compute_input_vjp(layer + 1, activities[layer], weighted_errors[layer + 1])
    direction = ops.subtract(vjp, weighted_errors[layer])
    jvp = network.compute_input_jvp(layer + 1, activities[layer], direction)
    norm_squared = ops.dot_rows(direction, direction)
    return direction, jvp, _compute_step_size(norm_squared, jvp, layer_variances.ratios[layer])


@portable
def _compute_step_size(norm_squared: Array, jvp: Array, ratio: Array) -> Array:
    """Return π_l·α, from |d|², J·d and π_{l+1} / π_l. Shape [batch]."""
    return norm_squared / (norm_squared + ratio * ops.dot_rows(jvp, jvp) + DIVISION_EPSILON)


@portable
def _divide_by_precisions(
    weighted_errors: list[Array], layer_variances: LayerVariances
) -> list[Array]:
    return [
        ops.scale_rows(layer_variances.variances[layer], weighted_errors[layer])
        for layer in range(len(weighted_errors))
    ]
