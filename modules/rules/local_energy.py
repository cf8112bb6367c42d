"""The energy as a function of the hidden values, for solvers that update all layers at once."""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import ForwardResult
from inferl.modules.rules.precisions import Precisions, make_precisions
from inferl.modules.rules.predictive_coding import EnergyFunction, InferenceResult
from inferl.modules.rules.settings import LocalSettings

type LayerArrays = list[Array]  # one array per hidden layer, with a row for each sample


class LocalState(NamedTuple):
    """The quantities that follow from the hidden values."""

    errors: LayerArrays
    weighted_errors: LayerArrays  # π·e, which is the list `errors` itself if every π is 1
    activities: LayerArrays  # where the slopes are evaluated
    output: Array


@portable
class LocalEnergy(NamedTuple):
    """The energy of one batch, with the options `rule.gates` and `rule.precisions`.

    With feedforward gates, each layer is replaced by its tangent at the forward pass.

    Attributes:
        function: The network, its first prediction and the loss.
        tangent_values: The feedforward hidden values, or an empty list for settled gates.
        tangent_activities: The feedforward activities, or an empty list for settled gates.
        feedforward_output: Shape [batch, outputs].
        layer_precisions: π, each of shape [batch], or an empty list if every π is 1.
    """

    function: EnergyFunction
    tangent_values: LayerArrays
    tangent_activities: LayerArrays
    feedforward_output: Array
    layer_precisions: LayerArrays

    def evaluate_state(self, values: LayerArrays) -> LocalState:
        """Compute each layer's prediction from the `values` of the layer below."""
        network = self.function.network
        errors = []
        activities = []
        prediction = self.function.first_prediction
        for layer in range(len(values)):
            errors.append(ops.subtract(prediction, values[layer]))
            if len(self.tangent_values) == 0:
                activities.append(network.apply_activation(values[layer]))
                prediction = network.forward_layer(layer + 1, activities[-1])
            else:
                activities.append(self.tangent_activities[layer])
                change = ops.subtract(values[layer], self.tangent_values[layer])
                is_top = layer + 1 == len(values)
                base = self.feedforward_output if is_top else self.tangent_values[layer + 1]
                prediction = base + network.compute_input_jvp(layer + 1, activities[-1], change)
        return LocalState(errors, self.weight_errors(errors), activities, prediction)

    def weight_errors(self, errors: LayerArrays) -> LayerArrays:
        if len(self.layer_precisions) == 0:
            return errors
        return [
            ops.scale_rows(self.layer_precisions[layer], errors[layer])
            for layer in range(len(errors))
        ]

    def compute_feedback(self, state: LocalState) -> LayerArrays:
        """Return each layer's feedback error f, for which -∂E/∂x = π·e - f."""
        network, _, loss = self.function
        _, weighted_errors, activities, output = state
        feedback = []
        for layer in range(len(activities)):
            if layer + 1 < len(activities):
                next_error = weighted_errors[layer + 1]
            else:
                next_error = loss.compute_output_gradient(output)
            feedback.append(network.compute_input_vjp(layer + 1, activities[layer], next_error))
        return feedback

    def compute_energy(self, state: LocalState) -> Array:
        """Return the energy of each sample. Shape [batch]."""
        return self.function.sum_energy(state.errors, state.weighted_errors, state.output)

    def make_result(self, state: LocalState) -> InferenceResult:
        output_error = self.function.loss.compute_output_gradient(state.output)
        energy = self.compute_energy(state)
        is_tangent = len(self.tangent_values) > 0
        return InferenceResult(
            state.errors, state.output, output_error, energy, state.weighted_errors, is_tangent
        )

    def select_rows(self, row_indices: Array) -> "LocalEnergy":
        return LocalEnergy(
            self.function.select_rows(row_indices),
            take_layer_rows(self.tangent_values, row_indices),
            take_layer_rows(self.tangent_activities, row_indices),
            ops.take_rows(self.feedforward_output, row_indices),
            take_layer_rows(self.layer_precisions, row_indices),
        )


@portable
class LocalOptions(NamedTuple):
    """The values of `rule.gates` and `rule.precisions`."""

    uses_feedforward_gates: bool
    precisions: Precisions

    def make_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> LocalEnergy:
        activities, output = feedforward
        variances, _ = self.precisions.compute_variances(energy_function.network, activities)
        weighted_count = 0 if self.precisions.is_unit else len(variances)
        precisions = [1 / (variances[layer] + DIVISION_EPSILON) for layer in range(weighted_count)]
        if not self.uses_feedforward_gates:
            return LocalEnergy(energy_function, activities[:0], activities[:0], output, precisions)
        values = energy_function.compute_feedforward_values(feedforward)
        return LocalEnergy(energy_function, values, activities, output, precisions)


def make_local_options(settings: LocalSettings) -> LocalOptions:
    return LocalOptions(settings.gates == "feedforward", make_precisions(settings))


@portable
def take_layer_rows(arrays: LayerArrays, row_indices: Array) -> LayerArrays:
    return [ops.take_rows(array, row_indices) for array in arrays]
