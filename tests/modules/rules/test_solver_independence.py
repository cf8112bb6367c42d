"""A row's result depends neither on other members nor on whether converged rows are dropped."""

import math

import pytest
import torch

from inferl.modules.backend import ops
from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.objectives.distributions import Categorical, Normal
from inferl.modules.objectives.losses import ActionValueLoss, PolicyLoss, SquaredErrorLoss
from inferl.modules.rules.interface import compute_gradients
from inferl.modules.rules.registry import make_rule, make_rule_settings

LAYER_SIZES = [4, 16, 16, 3]
SAMPLE_COUNT = 24
LOSS_NAMES = ["taken_action", "squared", "categorical", "normal"]
SOLVER_SETTINGS = [
    {},
    {"gates": "settled", "precisions": "matched"},
    {"solver": "equilibrium"},
    {"solver": "linearised"},
    {"solver": "gradient", "rate": 0.5, "early_stop": 0.01},
    {"solver": "gradient", "rate": 0.5, "rate_control": "halve"},
]


def make_member(seed):
    """Return one member's parameters, inputs, actions and targets."""
    generator = torch.Generator().manual_seed(seed)
    architecture = SequentialArchitecture(LAYER_SIZES, "relu")
    parameters = (2 + seed) * architecture.initialize_parameters(generator, "torch")
    inputs = torch.randn(SAMPLE_COUNT, 4, generator=generator)
    action = torch.randint(3, (SAMPLE_COUNT,), generator=generator)
    target = torch.randn(SAMPLE_COUNT, 3, generator=generator)
    return parameters.double(), inputs.double(), action, target.double()


def compute_member_gradients(members, loss_name, settings):
    """Return the gradient of each member of an ensemble. Shape [members, parameters]."""
    architecture = SequentialArchitecture(LAYER_SIZES, "relu", len(members))
    network = architecture.make_network(torch.empty(architecture.parameter_count).double())
    for index, (parameters, *_) in enumerate(members):
        member_network = SequentialArchitecture(LAYER_SIZES, "relu").make_network(parameters)
        for layer in range(network.count_layers()):
            sources = member_network.get_layer_parameters(parameters, layer)
            targets = network.get_layer_parameters(network.parameters, layer)
            for view, source in zip(targets, sources, strict=True):
                view[index] = source[0]
    _, inputs, action, target = map(torch.cat, zip(*members, strict=True))
    ones = torch.ones(len(inputs)).double()
    policy_arrays = target[:, 0], -ones, 0.2 * target[:, 0].sign(), 0.01 * ones
    normal = Normal(target, 0 * ones[:3], squashed=False)
    loss = {
        "taken_action": ActionValueLoss(action, target[:, 0], ones, math.inf),
        "squared": SquaredErrorLoss(target, ones),
        "categorical": PolicyLoss(Categorical(action), *policy_arrays, uses_importance_ratio=True),
        "normal": PolicyLoss(normal, *policy_arrays, uses_importance_ratio=True),
    }[loss_name]
    gradient = torch.zeros(architecture.parameter_count + 3).double()
    compute_gradients(make_rule(make_rule_settings(**settings)), network, inputs, loss, gradient)
    views = [
        view
        for layer in range(network.count_layers())
        for view in network.get_layer_parameters(gradient, layer)
    ]
    return torch.cat([view.flatten(1) for view in views], 1)


@pytest.mark.parametrize("loss_name", LOSS_NAMES)
@pytest.mark.parametrize("settings", SOLVER_SETTINGS, ids=str)
def test_ensemble_gradient_equals_separate_members(loss_name, settings):
    members = [make_member(seed) for seed in range(3)]
    expected = torch.cat(
        [compute_member_gradients([member], loss_name, settings) for member in members]
    )
    actual = compute_member_gradients(members, loss_name, settings)
    torch.testing.assert_close(actual, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("loss_name", LOSS_NAMES)
def test_equilibrium_solver_static_shapes_match_eager(loss_name, monkeypatch):
    expected = compute_member_gradients([make_member(1)], loss_name, {"solver": "equilibrium"})
    monkeypatch.setattr(ops, "find_active_rows", lambda mask, member_count: ops.arange_rows(mask))
    actual = compute_member_gradients([make_member(1)], loss_name, {"solver": "equilibrium"})
    torch.testing.assert_close(actual, expected, rtol=1e-7, atol=1e-7)
