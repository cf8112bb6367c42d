"""Predictive coding: infer the hidden values, then update each layer from its local error.

With hidden values x_l, predictions mu_l = g(x_{l-1}) W_l + b_l and errors e_l = mu_l - x_l,

    E = ½ Σ_l π_l |e_l|² + loss(mu_L),    ∂E/∂W_l = g(x_{l-1})ᵀ π_l e_l,    π_L e_L = ∂loss/∂mu_L.

The precisions π are 1 by default. The papers define the error with the opposite sign. With
this sign, it is the gradient of E with respect to the prediction, as in backpropagation.
"""

from typing import NamedTuple, Protocol

from inferl.modules.backend import ops
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import (
    ForwardResult,
    Network,
    run_forward_pass,
    write_layer_gradients,
)
from inferl.modules.objectives.losses import OutputLoss
from inferl.modules.rules.backprop import write_backprop_gradients
from inferl.modules.rules.registry import make_solver
from inferl.modules.rules.settings import RuleSettings

# For a loss with a small weight, rounding error can exceed the energy decrease from inference.
# A relative increase of at most this much is therefore not treated as an increase.
ENERGY_RELATIVE_TOLERANCE = 1e-6


@portable
class EnergyFunction(NamedTuple):
    """The energy of one batch, which is independent between samples."""

    network: Network
    first_prediction: Array  # mu_1, which is constant because the input is clamped
    loss: OutputLoss

    def forward_from_errors(self, errors: Array) -> ForwardResult:
        """Compute the activities and output for concatenated `errors` of shape [batch, hidden]."""
        activities = []
        prediction = self.first_prediction
        start = 0
        for layer in range(1, self.network.count_layers()):
            values = ops.subtract_columns(prediction, errors, start)
            activity = self.network.apply_activation(values)
            activities.append(activity)
            prediction = self.network.forward_layer(layer, activity)
            start += activity.shape[1]
        return ForwardResult(activities, prediction)

    def compute_feedforward_values(self, feedforward: ForwardResult) -> list[Array]:
        """Return the hidden values at zero errors, before the activation function."""
        values = [ops.copy(self.first_prediction)]
        for layer in range(1, len(feedforward.activities)):
            values.append(self.network.forward_layer(layer, feedforward.activities[layer - 1]))
        return values

    def compute_inferred_activities(
        self, feedforward: ForwardResult, result: "InferenceResult"
    ) -> list[Array]:
        """Return g(x) for the hidden values x that have the errors of `result`."""
        if len(result.errors) == 0:
            return feedforward.activities
        if not result.is_tangent:
            return self.forward_from_errors(ops.concat_columns(result.errors)).activities
        values = self.compute_feedforward_values(feedforward)
        activities = []
        shift = ops.zeros_like(values[0])  # of the layer's prediction
        for layer in range(len(values)):
            change = ops.subtract(shift, result.errors[layer])
            activities.append(self.network.apply_activation(values[layer] + change))
            shift = self.network.compute_input_jvp(layer + 1, feedforward.activities[layer], change)
        return activities

    def sum_energy(self, errors: list[Array], weighted_errors: list[Array], output: Array) -> Array:
        """Return loss(`output`) + ½ Σ_l e_l·π_l e_l. Shape [batch]."""
        energy = self.loss.compute_loss(output)
        for layer in range(len(errors)):
            energy = energy + 0.5 * ops.dot_rows(errors[layer], weighted_errors[layer])
        return energy

    def select_rows(self, row_indices: Array) -> "EnergyFunction":
        """Return the energy of the samples at `row_indices`."""
        first_prediction = ops.take_rows(self.first_prediction, row_indices)
        return EnergyFunction(self.network, first_prediction, self.loss.select_rows(row_indices))


class InferenceResult(NamedTuple):
    """The state after inference."""

    errors: list[Array]  # one per hidden layer, each of shape [batch, units]
    output: Array  # shape [batch, outputs]
    output_error: Array  # shape [batch, outputs]
    energy: Array  # shape [batch]
    weighted_errors: list[Array]  # the weight gradient's: `errors` times their precisions
    is_tangent: bool  # whether the errors are those of the network's feedforward tangent


@portable
def make_inference_result(
    errors: list[Array], output: Array, output_error: Array, energy: Array
) -> InferenceResult:
    """Return the result of inference with unit precisions, on the network itself."""
    return InferenceResult(errors, output, output_error, energy, errors, False)


class InferenceSolver(Protocol):
    def minimize_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> InferenceResult:
        """Minimize the energy over the hidden values. `feedforward` is the state at zero errors."""


@portable
class PredictiveCoding(NamedTuple):
    """Computes the gradient of the energy at the hidden values that `solver` infers.

    Attributes:
        solver: The inference method.
        uses_inferred_activities: Whether the presynaptic activities in ∂E/∂W are those after
            inference (`rule.presynaptic=settled`) instead of those of the feedforward pass.
    """

    solver: InferenceSolver
    uses_inferred_activities: bool

    def write_gradients(
        self, network: Network, inputs: Array, loss: OutputLoss, gradient: Array
    ) -> tuple[Array, Array]:
        energy_function = EnergyFunction(network, network.forward_layer(0, inputs), loss)
        feedforward = run_forward_pass(network, energy_function.first_prediction)
        feedforward_loss = loss.compute_loss(feedforward.output).sum()
        if network.count_layers() == 1:  # there are no hidden values to infer
            write_backprop_gradients(network, inputs, feedforward, loss, gradient)
            return feedforward_loss, feedforward_loss
        result = self.solver.minimize_energy(energy_function, feedforward)
        self.write_local_gradients(energy_function, inputs, feedforward, result, gradient)
        return feedforward_loss, result.energy.sum()

    def write_local_gradients(
        self,
        energy_function: EnergyFunction,
        inputs: Array,
        feedforward: ForwardResult,
        result: InferenceResult,
        gradient: Array,
    ) -> None:
        """Overwrite `gradient` with each layer's presynaptic activityᵀ @ its inferred error."""
        network, _, loss = energy_function
        activities, output = feedforward
        if self.uses_inferred_activities:
            activities = energy_function.compute_inferred_activities(feedforward, result)
            output = result.output
        errors = result.weighted_errors
        write_layer_gradients(network, inputs, activities, errors, result.output_error, gradient)
        loss_parameter_gradient = gradient[len(network.parameters) :]
        if len(loss_parameter_gradient) == 0:
            return
        # A smaller policy standard deviation also increases the output's sensitivity to the hidden
        # values, so `uses_inferred_activities` applies to its gradient too.
        if self.uses_inferred_activities:
            loss_gradient = result.output_error
        else:
            loss_gradient = loss.compute_output_gradient(output)
        loss.write_loss_parameter_gradient(output, loss_gradient, loss_parameter_gradient)


def make_predictive_coding(settings: RuleSettings) -> PredictiveCoding:
    return PredictiveCoding(make_solver(settings), settings.presynaptic == "settled")
