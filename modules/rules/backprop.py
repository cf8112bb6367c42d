"""Backpropagation."""

from typing import NamedTuple

from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import (
    ForwardResult,
    Network,
    backpropagate_errors,
    run_forward_pass,
    write_layer_gradients,
)
from inferl.modules.objectives.losses import OutputLoss
from inferl.modules.rules.settings import NoSettings


@portable
class Backprop(NamedTuple):
    """Computes the exact gradient of the loss, which it also reports as the energy."""

    unused: bool = False  # Numba cannot call a method of an empty tuple

    def write_gradients(
        self, network: Network, inputs: Array, loss: OutputLoss, gradient: Array
    ) -> tuple[Array, Array]:
        feedforward = run_forward_pass(network, network.forward_layer(0, inputs))
        write_backprop_gradients(network, inputs, feedforward, loss, gradient)
        total_loss = loss.compute_loss(feedforward.output).sum()
        return total_loss, total_loss


def make_backprop(settings: NoSettings) -> Backprop:
    return Backprop()


@portable
def write_backprop_gradients(
    network: Network, inputs: Array, feedforward: ForwardResult, loss: OutputLoss, gradient: Array
) -> None:
    """Overwrite `gradient`, given the forward pass of `inputs`."""
    activities, output = feedforward
    output_error = loss.compute_output_gradient(output)
    errors = backpropagate_errors(network, activities, output_error)
    write_layer_gradients(network, inputs, activities, errors, output_error, gradient)
    loss.write_loss_parameter_gradient(output, output_error, gradient[len(network.parameters) :])
