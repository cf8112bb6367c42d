"""Incremental predictive coding (Salvatori et al., 2024): weights learn at each inference step.

The hidden values start from a forward pass. Each step evaluates the errors once, and moves both
the values and the weights along the energy's negative gradient. The presynaptic activity is that
of the current values.
"""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.dispatch import Backend
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import Network, run_forward_pass, write_layer_gradients
from inferl.modules.objectives.losses import OutputLoss
from inferl.modules.rules.local_energy import LocalOptions, make_local_options
from inferl.modules.rules.predictive_coding import EnergyFunction
from inferl.modules.rules.settings import IncrementalSettings


@portable
class IncrementalStep(NamedTuple):
    """One step of inference and learning.

    Attributes:
        hidden_values: Every hidden layer's values, which the step updates in place.
            Shape [batch, hidden].
        is_first: Whether to initialize `hidden_values` from the forward pass.
    """

    hidden_values: Array
    is_first: bool
    rate: float
    options: LocalOptions

    def write_gradients(
        self, network: Network, inputs: Array, loss: OutputLoss, gradient: Array
    ) -> tuple[Array, Array]:
        energy_function = EnergyFunction(network, network.forward_layer(0, inputs), loss)
        feedforward = run_forward_pass(network, energy_function.first_prediction)
        energy = self.options.make_energy(energy_function, feedforward)
        if self.is_first:
            values = energy_function.compute_feedforward_values(feedforward)
        else:
            values = ops.split_columns(self.hidden_values, feedforward.activities)
        state = energy.evaluate_state(values)
        _, output, output_error, sample_energy, errors, _ = energy.make_result(state)
        write_layer_gradients(network, inputs, state.activities, errors, output_error, gradient)
        loss.write_loss_parameter_gradient(
            output, output_error, gradient[len(network.parameters) :]
        )

        feedback = energy.compute_feedback(state)
        rate = ops.fill_sample_vector(output, self.rate)
        next_values = [
            ops.add_scaled_difference(values[layer], rate, errors[layer], feedback[layer])
            for layer in range(len(values))
        ]
        row_indices = ops.arange_rows(output)
        ops.put_rows_where(
            self.hidden_values, row_indices, ops.concat_columns(next_values), row_indices >= 0
        )
        return loss.compute_loss(feedforward.output).sum(), sample_energy.sum()


@portable
class IncrementalRule(NamedTuple):
    """`rule.name=ipc`."""

    step_count: int
    rate: float
    options: LocalOptions

    def schedule_steps(
        self, backend: Backend, network: Network, inputs: Array, update_index: int
    ) -> list[IncrementalStep]:
        values = backend.call(_allocate_hidden_values, network, inputs)
        return [
            IncrementalStep(values, step == 0, self.rate, self.options)
            for step in range(self.step_count)
        ]


def make_incremental_rule(settings: IncrementalSettings) -> IncrementalRule:
    return IncrementalRule(settings.steps, settings.rate, make_local_options(settings))


@portable
def _allocate_hidden_values(network: Network, inputs: Array) -> Array:
    activities, _ = run_forward_pass(network, network.forward_layer(0, inputs))
    return ops.make_concat_zeros(activities)
