"""A copy of one update's network, inputs and loss, and the diagnostics computed from it.

Snapshots use the torch back end, which needs no compilation and is fast enough for rare updates.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from inferl.modules.backend.portable import Array
from inferl.modules.networks.architecture import Architecture
from inferl.modules.networks.network import Network, compute_outputs, run_forward_pass
from inferl.modules.networks.parameters import FlatParameters
from inferl.modules.objectives.losses import OutputLoss
from inferl.modules.rules.backprop import Backprop
from inferl.modules.rules.inspection import (
    compute_layer_energies,
    count_iterations,
    run_iterations,
    sum_step_gradients,
)
from inferl.modules.rules.predictive_coding import EnergyFunction
from inferl.modules.rules.registry import get_inference_settings, make_rule
from inferl.modules.rules.settings import RuleSettings

MAX_DIAGNOSTIC_SAMPLES = 256  # per ensemble member
# The energy is logged after each of these iteration counts that is below the solver's limit.
LOGGED_ITERATION_COUNTS = (0, *(4**exponent for exponent in range(8)))


class UpdateSnapshot(NamedTuple):
    """The network before an update, and that update's inputs and loss."""

    architecture: Architecture
    network: Network
    inputs: torch.Tensor
    loss: OutputLoss
    loss_parameter_count: int = 0  # parameters outside the network, such as a policy's log std


def capture_snapshot(parameters: FlatParameters, inputs: Array, loss: OutputLoss) -> UpdateSnapshot:
    """Copy the deterministic network, and evenly spaced rows of `inputs` and `loss`, to torch."""
    architecture = parameters.architecture
    inputs = _copy_to_torch(inputs, parameters.flat.dtype)
    loss = _copy_to_torch(loss, parameters.flat.dtype)
    member_rows = torch.arange(len(inputs), device=inputs.device)
    member_rows = member_rows.view(architecture.ensemble_size, -1)
    stride = math.ceil(member_rows.shape[1] / MAX_DIAGNOSTIC_SAMPLES)
    rows = member_rows[:, ::stride].flatten()
    return UpdateSnapshot(
        architecture,
        parameters.copy_network(),
        inputs[rows],
        loss.select_rows(rows),
        parameters.sampled_parameter_count - architecture.parameter_count,
    )


def compute_target_alignment(snapshot: UpdateSnapshot, updated_network: Network) -> float:
    """Return the cosine between the output's change and the loss's negative output gradient."""
    output = compute_outputs(snapshot.network, snapshot.inputs)
    output_change = compute_outputs(updated_network, snapshot.inputs) - output
    return _compute_cosine(output_change, -snapshot.loss.compute_output_gradient(output))


def compute_active_fractions(snapshot: UpdateSnapshot) -> dict[str, float]:
    """Return, per hidden layer, the mean fraction of samples for which a unit is positive.

    A ReLU layer is dead at 0 and linear at 1. Units that are never positive are excluded.
    """
    network = snapshot.network
    activities, _ = run_forward_pass(network, network.forward_layer(0, snapshot.inputs))
    metrics = {}
    for layer, activity in enumerate(activities, 1):
        is_active = snapshot.architecture.compute_unit_outputs(network, layer, activity) > 0
        fractions = is_active.unflatten(0, (network.ensemble_size, -1)).float().mean(1)
        metrics[f"active_{layer}"] = (fractions.sum() / fractions.count_nonzero().clamp(1)).item()
    return metrics


def compute_spectral_norms(snapshot: UpdateSnapshot, inference_rate: float) -> dict[str, float]:
    """Return each layer's spectral norm s as `gain_<layer>`, and `stability_margin`.

    The margin is the minimum over layers of 2 - inference_rate * (1 + s²). Below zero, inference
    at that fixed rate can be unstable. The first layer is excluded, since its input is clamped,
    and the last layer's s² is multiplied by the loss's curvature.
    """
    architecture, network, inputs, loss, _ = snapshot
    activities, output = run_forward_pass(network, network.forward_layer(0, inputs))
    spectral_norms = [
        architecture.compute_spectral_norm(network.parameters, layer, activity)
        for layer, activity in enumerate([inputs, *activities])
    ]
    metrics = {f"gain_{layer}": norm for layer, norm in enumerate(spectral_norms, 1)}
    if activities:
        _, *hidden_norms, output_norm = spectral_norms
        loss_curvature = loss.estimate_curvature(output).max().item()
        curvatures = [*(norm**2 for norm in hidden_norms), loss_curvature * output_norm**2]
        metrics["stability_margin"] = 2 - inference_rate * (1 + max(curvatures))
    return metrics


def compute_inference_metrics(snapshot: UpdateSnapshot, rule: RuleSettings) -> dict[str, float]:
    """Run predictive coding on the snapshot, even if `rule.name` is `bp`.

    Returns:
        The energy after several iteration counts, and the final energy of each layer. A network
        without hidden layers has no metrics.
    """
    _, network, inputs, loss, _ = snapshot
    if network.count_layers() == 1:
        return {}
    energy_function = EnergyFunction(network, network.forward_layer(0, inputs), loss)
    feedforward = run_forward_pass(network, energy_function.first_prediction)
    rule = get_inference_settings(rule)
    max_count = count_iterations(rule)
    metrics = {}
    for count in [*(count for count in LOGGED_ITERATION_COUNTS if count < max_count), max_count]:
        result = run_iterations(rule, count, energy_function, feedforward)
        metrics[f"energy_after_{count}"] = result.energy.sum().item()
    layer_energies = compute_layer_energies(rule, energy_function, feedforward, result)
    for layer, energy in enumerate(layer_energies, 1):
        metrics[f"energy_layer_{layer}"] = energy.sum().item()
    metrics["energy_output"] = loss.compute_loss(result.output).sum().item()
    return metrics


def compute_gradient_cosines(snapshot: UpdateSnapshot, rule: RuleSettings) -> dict[str, float]:
    """Return the cosine between the gradients of `rule` and backprop, in all and per layer.

    If `rule` is backprop, predictive coding with its other keys replaces it.
    """
    architecture, network, inputs, loss, loss_parameter_count = snapshot
    if network.count_layers() == 1:
        return {}
    compared_rule = make_rule(get_inference_settings(rule) if rule.name == "bp" else rule)
    size = architecture.parameter_count + loss_parameter_count
    gradient, expected = (
        sum_step_gradients(item, network, inputs, loss, size)[: architecture.parameter_count]
        for item in (compared_rule, Backprop())
    )
    metrics = {"gradient_cosine": _compute_cosine(gradient, expected)}
    layers = zip(*map(architecture.split_by_layer, (gradient, expected)), strict=True)
    for layer, pair in enumerate(layers, 1):
        metrics[f"gradient_cosine_{layer}"] = _compute_cosine(*pair)
    return metrics


def _copy_to_torch(value: Any, float_dtype: torch.dtype) -> Any:
    """Copy an array, or each array in nested NamedTuples, to a tensor."""
    if isinstance(value, tuple):
        return type(value)(*(_copy_to_torch(item, float_dtype) for item in value))
    if isinstance(value, np.ndarray | torch.Tensor):
        tensor = torch.asarray(value, copy=True)
        return tensor.to(float_dtype) if tensor.is_floating_point() else tensor
    return value


def _compute_cosine(first: torch.Tensor, second: torch.Tensor) -> float:
    vectors = (first.double().flatten(), second.double().flatten())
    return torch.cosine_similarity(*vectors, dim=0, eps=1e-300).item()
