"""Checks what training assumes of every learning rule and solver, on small random tasks."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from inferl.modules.backend.dispatch import Backend
from inferl.modules.networks.architecture import Architecture, SequentialArchitecture
from inferl.modules.networks.network import run_forward_pass
from inferl.modules.objectives.distributions import Normal
from inferl.modules.objectives.losses import (
    ActionValueLoss,
    OutputLoss,
    PolicyLoss,
    SquaredErrorLoss,
)
from inferl.modules.rules.backprop import Backprop
from inferl.modules.rules.inspection import compute_layer_energies, sum_step_gradients
from inferl.modules.rules.interface import supports_numba
from inferl.modules.rules.locality import is_local
from inferl.modules.rules.predictive_coding import EnergyFunction
from inferl.modules.rules.registry import list_effective_keys, make_rule, make_solver
from inferl.modules.rules.settings import RuleSettings

SAMPLE_COUNT = 6  # per ensemble member
OUTPUT_COUNT = 3
TOLERANCE = 1e-6


class _Task(NamedTuple):
    description: str
    architecture: Architecture
    parameters: torch.Tensor
    inputs: torch.Tensor
    loss: OutputLoss

    def compute_gradient(self, rule: Any, samples: slice = slice(None)) -> torch.Tensor:
        """Return the gradient of `rule` on those `samples` of each member."""
        members = torch.arange(len(self.inputs)).view(self.architecture.ensemble_size, -1)
        rows = members[:, samples].flatten()
        size = len(self.parameters) + OUTPUT_COUNT * isinstance(self.loss, PolicyLoss)
        network = self.architecture.make_network(self.parameters)
        return sum_step_gradients(
            rule, network, self.inputs[rows], self.loss.select_rows(rows), size
        )

    def require_condition(self, condition: Any, failure: str) -> None:
        if not condition:
            raise AssertionError(f"On {self.description}, {failure}.")


def check_contract(settings: RuleSettings, *, compile_kernel: bool) -> dict[str, bool | None]:
    """Raise AssertionError unless the rule and solver of `settings` meet the contract.

    Returns:
        `compiled`: whether they support the Numba back end. `local`: whether the solver reads only
        adjacent layers, or None if the rule has no solver.
    """
    rule = make_rule(settings)
    has_solver = "solver" in list_effective_keys(settings)
    tasks = list(_generate_tasks())
    for task in tasks:
        if has_solver:
            _check_solver(task, settings)
        _check_rule(task, rule)
    if compile_kernel and supports_numba(rule):
        _check_kernel(tasks[0], rule)
    local = is_local(make_solver(settings)) if has_solver else None
    return {"compiled": supports_numba(rule), "local": local}


def _generate_tasks() -> Iterator[_Task]:
    generator = torch.Generator().manual_seed(0)
    architectures = {
        "an ensemble of two": SequentialArchitecture([4, 8, 7, 6, OUTPUT_COUNT], "tanh", 2),
        "one hidden layer": SequentialArchitecture([4, 8, OUTPUT_COUNT], "relu"),
        "a convolution": SequentialArchitecture(
            [32, 5, OUTPUT_COUNT], "tanh", 1, (2, 4, 4), [[3, 3, 1]]
        ),
    }
    for name, architecture in architectures.items():
        row_count = architecture.ensemble_size * SAMPLE_COUNT
        parameters = architecture.initialize_parameters(generator, "wide").double()
        inputs = torch.randn(row_count, architecture.sizes[0], generator=generator).double()
        target = torch.randn(row_count, OUTPUT_COUNT, generator=generator).double()
        value = target[:, 0].clone()
        weight = torch.rand(row_count, generator=generator).double()
        value[0] = 0  # as an advantage, this leaves only the entropy bonus
        policy = Normal(target, torch.zeros(OUTPUT_COUNT).double(), squashed=False)
        losses = (
            ActionValueLoss(target.argmax(1), value, weight, torch.inf),
            SquaredErrorLoss(target, weight),
            PolicyLoss(policy, 0.1 * value, -5 * weight, value.sign(), 0.01 * weight, True),
        )
        for loss in losses:
            yield _Task(
                f"{name} with {type(loss).__name__}", architecture, parameters, inputs, loss
            )


def _check_solver(task: _Task, settings: RuleSettings) -> None:
    network = task.architecture.make_network(task.parameters)
    function = EnergyFunction(network, network.forward_layer(0, task.inputs), task.loss)
    feedforward = run_forward_pass(network, function.first_prediction)
    activities, output = feedforward
    arguments = [function.first_prediction, *activities, output]
    originals = list(map(torch.clone, arguments))
    result = make_solver(settings).minimize_energy(function, feedforward)
    task.require_condition(
        all(map(torch.equal, arguments, originals)), "the solver modifies its arguments"
    )
    actual_shapes = [
        tuple(array.shape)
        for array in (*result.errors, result.output, result.output_error, result.energy)
    ]
    expected_shapes = [tuple(array.shape) for array in (*activities, output, output, output[:, 0])]
    task.require_condition(
        actual_shapes == expected_shapes,
        f"errors, output, output_error and energy have the shapes {actual_shapes}, "
        f"not {expected_shapes}",
    )
    if isinstance(task.loss, ActionValueLoss):  # solvers may report a model of other losses
        hidden_energy = sum(compute_layer_energies(settings, function, feedforward, result))
        task.require_condition(
            _is_close(result.energy, hidden_energy + task.loss.compute_loss(result.output)),
            "energy is not the loss at output plus half the squared errors",
        )


def _check_rule(task: _Task, rule: Any) -> None:
    parameters = task.parameters.clone()
    gradient = task.compute_gradient(rule)
    task.require_condition(
        gradient.isfinite().all(), "part of the gradient is unwritten or not finite"
    )
    task.require_condition(
        torch.equal(task.parameters, parameters), "the rule modifies the parameters"
    )
    task.require_condition(
        torch.equal(task.compute_gradient(rule), gradient),
        "two calls give different gradients, so a resumed run would differ",
    )
    task.require_condition(
        gradient @ task.compute_gradient(Backprop()) > 0,
        "a step against the gradient increases the loss. An error is prediction minus value",
    )
    shards = itertools.starmap(slice, [(0, 0), (0, 2), (2, None)])
    task.require_condition(
        _is_close(sum(task.compute_gradient(rule, shard) for shard in shards), gradient),
        "the gradients of a batch's shards do not sum to the batch's, so ranks would disagree",
    )


def _check_kernel(task: _Task, rule: Any) -> None:
    backend = Backend(torch.device("cpu"), torch.float64, compiled=True)
    parameters, inputs, loss = tree_map_only(
        torch.Tensor, backend.view_tensor, (task.parameters, task.inputs, task.loss)
    )
    network = task.architecture.make_network(parameters)
    gradient = sum_step_gradients(rule, network, inputs, loss, len(parameters), backend)
    task.require_condition(
        _is_close(gradient, task.compute_gradient(rule)),
        "the compiled gradient differs from that on torch",
    )


def _is_close(actual: Any, expected: Any) -> bool:
    return torch.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)
