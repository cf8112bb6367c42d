"""Predictive coding on a user's torch network and loss, outside any run."""

import copy
from functools import cached_property

import torch
from torch import nn

from inferl.errors import BadInputError
from inferl.modules.backend.dispatch import disable_reduced_precision
from inferl.modules.networks.network import run_forward_pass
from inferl.modules.networks.torch_network import wrap_module
from inferl.modules.objectives.autograd_loss import LossFunction, make_autograd_loss
from inferl.modules.rules.inspection import count_iterations, run_iterations, sum_step_gradients
from inferl.modules.rules.predictive_coding import EnergyFunction, make_predictive_coding
from inferl.modules.rules.registry import get_inference_settings, make_rule, validate_depth
from inferl.modules.rules.settings import RuleSettings


class Inference:
    """The state of a network after inference. Each module with parameters ends a layer.

    With feedforward gates, predictions and `output` are those of the network's tangent at its
    forward pass. With settled gates, they are those of the network itself.

    Attributes:
        energy: Shape [batch].
        errors: For each hidden layer, its prediction minus its activity.
        activities: For each hidden layer, the values that inference adjusts. They precede the
            activation function, and have the shape of the module's output.
        output: The network's output, given those activities.
        gradients: The parameter gradients, summed over samples, keyed as `named_parameters()`.
    """

    @torch.enable_grad()
    def __init__(
        self,
        module: nn.Module,
        inputs: torch.Tensor,
        loss_function: LossFunction,
        settings: RuleSettings,
    ) -> None:
        if not (isinstance(module, nn.Module) and torch.is_tensor(inputs) and inputs.ndim):
            raise BadInputError("Expected a torch.nn.Sequential, and a tensor with a batch axis.")
        if not len(inputs):
            raise BadInputError("inputs has no samples.")
        module = copy.deepcopy(module)
        inputs = inputs.detach()
        network, shapes = wrap_module(module, inputs)
        validate_depth(settings, network.count_layers() - 1, "the network")
        *hidden_shapes, output_shape = shapes
        rows = inputs.reshape(len(inputs), -1)
        self._settings = solver_settings = get_inference_settings(settings)
        self._device = inputs.device

        def compute_losses(output: torch.Tensor) -> torch.Tensor:
            losses = loss_function(output.reshape(output_shape))
            if not torch.is_tensor(losses) or losses.shape != (len(inputs),):
                actual = tuple(losses.shape) if torch.is_tensor(losses) else type(losses).__name__
                raise BadInputError(
                    f"loss_function must return one loss per sample, with shape ({len(inputs)},), "
                    f"and not {actual}."
                )
            return losses

        with disable_reduced_precision(self._device):
            first_prediction = network.forward_layer(0, rows)
            self._feedforward = feedforward = run_forward_pass(network, first_prediction)
            loss = make_autograd_loss(compute_losses, feedforward.output)
            self._energy_function = function = EnergyFunction(network, first_prediction, loss)
            iteration_count = count_iterations(solver_settings)
            result = run_iterations(solver_settings, iteration_count, function, feedforward)
            values = function.compute_inferred_activities(feedforward, result)
            if settings.name == "pc" and hidden_shapes:
                gradient = torch.empty_like(network.parameters)
                rule = make_predictive_coding(settings)
                rule.write_local_gradients(function, rows, feedforward, result, gradient)
            else:
                size = len(network.parameters)
                gradient = sum_step_gradients(make_rule(settings), network, rows, loss, size)

        self.energy: torch.Tensor = result.energy.detach()
        self.errors = list(map(torch.reshape, result.errors, hidden_shapes))
        self.activities = list(map(torch.reshape, values, hidden_shapes))
        self.output = torch.reshape(result.output, output_shape)
        by_identity = network.unflatten_by_identity(gradient)
        self.gradients = {
            name: by_identity[id(parameter)]
            for name, parameter in module.named_parameters()
            if parameter.requires_grad
        }

    @cached_property
    @torch.enable_grad()
    def energy_trace(self) -> torch.Tensor:
        """The energy before inference and after each step or sweep. Shape [steps + 1, batch].

        The solver runs once for each number of steps, so the cost is quadratic in that number.
        """
        arguments = (self._energy_function, self._feedforward)
        counts = range(count_iterations(self._settings) + 1)
        with disable_reduced_precision(self._device):
            energies = [run_iterations(self._settings, n, *arguments).energy for n in counts]
        if not torch.allclose(energies[-1], self.energy, rtol=1e-3, atol=0, equal_nan=True):
            raise BadInputError(
                "loss_function has changed since run_inference. Read energy_trace before "
                "changing its targets."
            )
        return torch.stack(energies).detach()
