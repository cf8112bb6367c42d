"""Test cases for the learning rules, and an autograd implementation of the energy.

A case is a dictionary in the format of `data/pc_reference.json`.
"""

import json
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.nn import functional

from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.objectives.distributions import Categorical
from inferl.modules.objectives.losses import ActionValueLoss, PolicyLoss, SquaredErrorLoss
from inferl.modules.rules.interface import compute_gradients
from inferl.modules.rules.registry import make_rule, make_rule_settings
from support.backends import skip_untested_kernel
from support.helpers import ROOT, make_backend

LIBRARY_CASES = {
    case["name"]: case for case in json.loads((ROOT / "tests/data/pc_reference.json").read_text())
}
CONVERGED_SETTINGS = {"solver": "equilibrium", "sweeps": 300, "tolerance": 0.0}
ACTION_VALUE_LOSS_NAMES = ["taken_action", "huber"]
LOSS_NAMES = ["squared", *ACTION_VALUE_LOSS_NAMES, "cross_entropy"]
SAMPLE_KEYS = ("input", "action", "target", "weight")
HUBER_DELTA = 0.5


class RuleResult(NamedTuple):
    energy: float
    weight_gradients: list  # each of shape [outputs, inputs], after a member axis in an ensemble
    bias_gradients: list


def get_library_result(case):
    """Return the result that the reference library computed for one of `LIBRARY_CASES`."""
    return RuleResult(case["energy"], case["weight_grads"], case["bias_grads"])


def make_random_case(seed, activation, loss, sizes=(3, 6, 5, 4, 3), sample_count=11, scale=1.0):
    rng = np.random.default_rng(seed)
    shapes = list(pairwise(sizes))
    return {
        "activation": activation,
        "loss": loss,
        "weights": [
            scale * rng.normal(size=(fan_out, fan_in)) / math.sqrt(fan_in)
            for fan_in, fan_out in shapes
        ],
        "biases": [0.3 * rng.normal(size=fan_out) for _, fan_out in shapes],
        "input": rng.normal(size=(sample_count, sizes[0])),
        "action": rng.integers(sizes[-1], size=sample_count),
        "target": rng.normal(size=(sample_count, sizes[-1]) if loss == "squared" else sample_count),
        "weight": rng.uniform(0.2, 1.0, sample_count),
    }


def _make_loss(backend, case):
    weight = backend.per_row(np.array(case.get("weight", np.ones(len(case["input"])))))
    target = backend.as_float_array(np.array(case.get("target", 0.0)))
    action = backend.as_index_array(np.array(case.get("action", 0)))
    zeros = 0 * weight
    return {
        "squared": SquaredErrorLoss(target, weight),
        "taken_action": ActionValueLoss(action, target, weight, math.inf),
        "huber": ActionValueLoss(action, target, weight, HUBER_DELTA),
        "cross_entropy": PolicyLoss(
            Categorical(action), weight, zeros, zeros + 1e9, zeros, uses_importance_ratio=False
        ),
    }[case["loss"]]


def run_rule(backend_name, case, member_count=1, **settings):
    """Run the rule with `settings`, in which `presynaptic` defaults to "settled"."""
    skip_untested_kernel(backend_name, settings)
    backend = make_backend(backend_name)
    weights = [np.reshape(item, (member_count, *np.shape(item)[-2:])) for item in case["weights"]]
    sizes = [weights[0].shape[2], *(weight.shape[1] for weight in weights)]
    layers = zip(weights, case["biases"], strict=True)
    parameters = np.concatenate([np.append(weight.mT, bias) for weight, bias in layers])
    architecture = SequentialArchitecture(sizes, case["activation"], member_count)
    network = architecture.make_network(backend.as_float_array(parameters))
    gradient = backend.as_float_array(parameters * np.nan)
    inputs = backend.as_float_array(np.array(case["input"]))
    rule = make_rule(make_rule_settings(**{"presynaptic": "settled", **settings}))
    loss = _make_loss(backend, case)
    _, energy = backend.call(compute_gradients, rule, network, inputs, loss, gradient)
    gradients = [
        network.get_layer_parameters(backend.to_numpy(gradient), layer)
        for layer in range(len(weights))
    ]
    member_index = 0 if member_count == 1 else slice(None)
    return RuleResult(
        float(energy),
        [weight[member_index].mT for weight, _ in gradients],
        [bias[member_index] for _, bias in gradients],
    )


def assert_results_close(actual, expected, tolerance):
    assert actual.energy == pytest.approx(expected.energy, rel=tolerance)
    for actual_gradient, expected_gradient in zip(
        [*actual.weight_gradients, *actual.bias_gradients],
        [*expected.weight_gradients, *expected.bias_gradients],
        strict=True,
    ):
        np.testing.assert_allclose(
            actual_gradient, expected_gradient, rtol=tolerance, atol=tolerance
        )


def run_gradient_descent(compute_energy, values, step_count, rate):
    """Return the hidden `values` after `step_count` autograd steps on `compute_energy(values)`."""
    for _ in range(step_count):
        values = [value.detach().requires_grad_() for value in values]
        gradients = torch.autograd.grad(compute_energy(values), values)
        values = [
            value - rate * gradient for value, gradient in zip(values, gradients, strict=True)
        ]
    return [value.detach() for value in values]


class AutogradReference:
    """The loss and the energy of a case, implemented from their definitions."""

    def __init__(self, case):
        self._batch = {key: torch.tensor(case[key]) for key in SAMPLE_KEYS}
        self._loss_name = case["loss"]
        self._activation = getattr(torch, case["activation"])
        self._weights = [torch.tensor(weight, requires_grad=True) for weight in case["weights"]]
        self._biases = [torch.tensor(bias, requires_grad=True) for bias in case["biases"]]

    def compute_loss(self, output):
        action = self._batch["action"]
        target = self._batch["target"]
        action_value = output[range(len(output)), action]
        compute_sample_losses = {
            "squared": lambda: 0.5 * ((output - target) ** 2).sum(1),
            "taken_action": lambda: 0.5 * (action_value - target) ** 2,
            "huber": lambda: functional.huber_loss(
                action_value, target, reduction="none", delta=HUBER_DELTA
            ),
            "cross_entropy": lambda: functional.cross_entropy(output, action, reduction="none"),
        }[self._loss_name]
        return self._batch["weight"] @ compute_sample_losses()

    def compute_predictions(self, values=()):
        """Return each layer's prediction from the hidden `values`, or from the feedforward pass."""
        activity = self._batch["input"]
        predictions = []
        for layer, (weight, bias) in enumerate(zip(self._weights, self._biases, strict=True)):
            predictions.append(activity @ weight.T + bias)
            activity = self._activation(values[layer] if layer < len(values) else predictions[-1])
        return predictions

    def compute_energy(self, values):
        *predictions, output = self.compute_predictions(values)
        pairs = zip(values, predictions, strict=True)
        hidden_energy = sum(0.5 * ((value - prediction) ** 2).sum() for value, prediction in pairs)
        return hidden_energy + self.compute_loss(output)

    def run_backprop(self):
        return self.differentiate(self.compute_loss(self.compute_predictions()[-1]))

    def run_predictive_coding(self, step_count, rate, start="feedforward"):
        values = [value * (start != "zero") for value in self.compute_predictions()[:-1]]
        values = run_gradient_descent(self.compute_energy, values, step_count, rate)
        return self.differentiate(self.compute_energy(values))

    def differentiate(self, objective):
        gradients = torch.autograd.grad(objective, self._weights + self._biases)
        layer_count = len(self._weights)
        return RuleResult(objective.item(), gradients[:layer_count], gradients[layer_count:])
