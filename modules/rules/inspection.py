"""Runs a rule or a solver outside training, for diagnostics and `run_inference`."""

from dataclasses import replace
from typing import Any

import torch

from inferl.modules.backend import ops
from inferl.modules.backend.dispatch import Backend
from inferl.modules.backend.portable import Array
from inferl.modules.networks.network import ForwardResult, Network
from inferl.modules.objectives.losses import OutputLoss
from inferl.modules.rules.interface import compute_gradients, is_scheduled
from inferl.modules.rules.local_energy import make_local_options
from inferl.modules.rules.predictive_coding import (
    EnergyFunction,
    InferenceResult,
    make_inference_result,
)
from inferl.modules.rules.registry import make_solver, resolve_solver
from inferl.modules.rules.settings import RuleSettings

# A solver's key with one of these names counts its iterations.
ITERATION_KEYS = ("sweeps", "steps")


def count_iterations(settings: RuleSettings) -> int:
    """Return the solver's number of iterations, or 1 if it has no key for that."""
    key = _find_iteration_key(settings)
    return int(getattr(settings, key)) if key else 1


def run_iterations(
    settings: RuleSettings, count: int, energy_function: EnergyFunction, feedforward: ForwardResult
) -> InferenceResult:
    """Run the solver for `count` iterations. For 0, return the state before inference."""
    key = _find_iteration_key(settings)
    # The gradient solver can start from another state than the feedforward one.
    if (count == 0 and settings.solver != "gradient") or not feedforward.activities:
        activities, output = feedforward
        loss = energy_function.loss
        errors = list(map(torch.zeros_like, activities))
        return make_inference_result(
            errors, output, loss.compute_output_gradient(output), loss.compute_loss(output)
        )
    changes: dict[str, Any] = {key: count} if key else {}
    solver = make_solver(replace(settings, **changes))
    result: InferenceResult = solver.minimize_energy(energy_function, feedforward)
    return result


def compute_layer_energies(
    settings: RuleSettings,
    energy_function: EnergyFunction,
    feedforward: ForwardResult,
    result: InferenceResult,
) -> list[torch.Tensor]:
    """Return ½·π·|e|² for each hidden layer. Each has shape [batch]."""
    weighted_errors = result.weighted_errors
    if settings.solver == "alm":  # its weighted errors include the multipliers
        energy = make_local_options(settings).make_energy(energy_function, feedforward)
        weighted_errors = energy.weight_errors(result.errors)
    return [0.5 * product for product in map(ops.dot_rows, result.errors, weighted_errors)]


def sum_step_gradients(
    rule: Any,
    network: Network,
    inputs: Array,
    loss: OutputLoss,
    gradient_size: int,
    backend: Backend | None = None,
) -> torch.Tensor:
    """Return the gradient of the first update, summed over its steps at constant weights."""
    parameters = torch.as_tensor(network.parameters)
    backend = backend or Backend(parameters.device, parameters.dtype, compiled=False)
    total = parameters.new_zeros(gradient_size)
    for step in rule.schedule_steps(backend, network, inputs, 0) if is_scheduled(rule) else [rule]:
        gradient = torch.full_like(total, torch.nan)
        backend.call(compute_gradients, step, network, inputs, loss, backend.view_tensor(gradient))
        total += gradient
    return total


def _find_iteration_key(settings: RuleSettings) -> str | None:
    keys = resolve_solver(settings.solver).list_keys()
    return next((key for key in ITERATION_KEYS if key in keys), None)
