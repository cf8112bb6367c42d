"""Identifies a custom network independently of its weights, so that loading detects an edit."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import nn

PROBE_ROW_COUNT = 4
PROBE_VALUE_COUNT = 64  # stored for each layer
# Relative to a layer's largest output. Allows for other processors and reduced-precision matmul.
PROBE_TOLERANCE = 0.01


def compute_signature(
    network: nn.Module, layers: Sequence[nn.Module], input_shape: tuple[int, ...]
) -> dict[str, Any]:
    """Describe `network` with built-in types. Its trainable parameters are overwritten.

    Args:
        network: The module that the user's function returned.
        layers: The same modules, grouped into consecutive layers.
        input_shape: The shape of one input row.

    Returns:
        `parameters`: the name and shape of each parameter. `modules`: the classes of the torch
        modules, in order. `outputs`: samples of each layer's output for fixed inputs and weights,
        which reveal edits to constants and to `forward` methods.
    """
    parameters = [
        f"{name} with shape {tuple(parameter.shape)}{'' if parameter.requires_grad else ', frozen'}"
        for name, parameter in network.named_parameters()
    ]
    # User-defined classes may be renamed, and containers compute nothing.
    modules = [
        type(module).__name__
        for _, module in network.named_modules(remove_duplicate=False)
        if type(module).__module__.startswith("torch.nn.")
        and not any(True for _ in module.children())
    ]
    outputs = _probe_layers(layers, input_shape)
    return {"parameters": parameters, "modules": modules, "outputs": outputs}


@torch.no_grad()
def _probe_layers(layers: Sequence[nn.Module], input_shape: tuple[int, ...]) -> list[list[float]]:
    rng = np.random.RandomState(0)  # NumPy guarantees this sequence across versions
    rows = torch.from_numpy(rng.rand(PROBE_ROW_COUNT, *input_shape)).float()
    outputs = []
    # A network that rejects arbitrary weights is still valid. It is compared up to that layer.
    with suppress(Exception):
        for layer in layers:
            for parameter in layer.parameters():
                if parameter.requires_grad:
                    fan_in = math.prod(parameter.shape[1:])
                    bound = math.sqrt(6 / fan_in) if parameter.ndim > 1 else 1
                    parameter.copy_(torch.as_tensor(rng.uniform(-bound, bound, parameter.shape)))
            rows = layer(rows)
            indices = rng.permutation(rows.numel())[:PROBE_VALUE_COUNT]
            outputs.append(rows.flatten()[indices].tolist())
    return outputs


def find_signature_difference(saved: dict[str, Any], current: dict[str, Any]) -> str | None:
    """Describe the first difference between two results of `compute_signature`, if any."""
    for key, noun in (("parameters", "parameter"), ("modules", "module")):
        for expected, actual in zip_longest(saved[key], current[key], fillvalue="(none)"):
            if expected != actual:
                return f"it has the {noun} {actual} where the checkpoint has {expected}"
    for index, pair in enumerate(zip_longest(saved["outputs"], current["outputs"], fillvalue=())):
        expected, actual = (np.nan_to_num(values, posinf=0, neginf=0) for values in pair)
        tolerance = PROBE_TOLERANCE * np.abs(expected).max(initial=0)
        has_same_shape = expected.shape == actual.shape
        if not (has_same_shape and np.allclose(actual, expected, rtol=0, atol=tolerance)):
            return f"layer {index + 1} computes other outputs from the same inputs and weights"
    return None
