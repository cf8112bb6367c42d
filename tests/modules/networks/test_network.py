"""Convolutional and user-defined networks under each rule, against autograd on torch modules."""

import numpy as np
import pytest
import torch
from support.helpers import make_backend, needs_gpu
from support.image_networks import ACTION_COUNT, CONV_NET, CUSTOM_NET, ROW_COUNT, make_image_task
from torch import nn

from inferl.modules.backend import convolution
from inferl.modules.backend.graphs import GraphFunction
from inferl.modules.objectives.distributions import Categorical, Normal
from inferl.modules.objectives.losses import ActionValueLoss, PolicyLoss
from inferl.modules.rules.interface import compute_gradients
from inferl.modules.rules.registry import make_rule, make_rule_settings

ACTION = torch.tensor([0, 2, 1, 2])
TARGET = torch.tensor([1.0, -1, 2, 0.5]).double()
GRAPH_RULE_SETTINGS = [
    {"name": "bp"},
    {},
    {"gates": "settled", "precisions": "matched"},
    {"solver": "equilibrium", "sweeps": 3},
    {"solver": "momentum", "steps": 2, "gates": "feedforward"},
    {"solver": "alm", "steps": 2},
    {"solver": "linearised"},
    {"solver": "gradient", "steps": 3},
    {"solver": "gradient", "steps": 3, "rate_control": "halve", "presynaptic": "settled"},
]


def compute_rule_gradient(backend_name, architecture, parameters, inputs, **rule_settings):
    """Return the learning rule's gradient of `compute_reference_loss`, on the CPU."""
    backend = make_backend(backend_name)
    ensemble_size = architecture.ensemble_size
    loss = ActionValueLoss(
        backend.as_index_array(ACTION.repeat(ensemble_size).numpy()),
        backend.per_row(TARGET.repeat(ensemble_size).numpy()),
        backend.per_row(np.ones(ensemble_size * ROW_COUNT)),
        np.inf,
    )
    network = architecture.make_network(backend.as_float_array(parameters.numpy()))
    gradient = backend.as_float_array(np.full(len(parameters), np.nan))
    inputs = backend.as_float_array(inputs.repeat(ensemble_size, 1).numpy())
    rule = make_rule(make_rule_settings(presynaptic="settled", **rule_settings))
    backend.call(compute_gradients, rule, network, inputs, loss, gradient)
    return torch.tensor(backend.to_numpy(gradient))


def compute_reference_loss(output):
    return 0.5 * (output[range(ROW_COUNT), ACTION] - TARGET).square().sum()


def assert_gradient_matches(architecture, gradient, reference_module, member=0, **tolerances):
    """Compare one member's part of the flat `gradient` with the `grad` of `reference_module`."""
    gradients = architecture.to_torch_module(gradient, member).parameters()
    for actual, parameter in zip(gradients, reference_module.parameters(), strict=True):
        torch.testing.assert_close(actual.data, parameter.grad, **tolerances)


def backpropagate_energy(reference_module, inputs, step_count, inference_rate):
    """Run inference with autograd, then store the energy's gradient in the parameters' `grad`."""
    layers = []
    pending = []
    for module in reference_module.modules():
        if not list(module.children()):
            pending.append(module)
            if list(module.parameters()):
                layers.append(nn.Sequential(*pending))
                pending = []
    activities = [inputs]
    for layer in layers[:-1]:
        activities.append(layer(activities[-1].clone()).detach().requires_grad_())
    hidden_activities = activities[1:]

    def compute_energy():
        *predictions, output = (
            layer(activity.clone()) for layer, activity in zip(layers, activities, strict=True)
        )
        errors = map(torch.sub, predictions, hidden_activities)
        return sum(0.5 * error.square().sum() for error in errors) + compute_reference_loss(output)

    for _ in range(step_count):
        gradients = torch.autograd.grad(compute_energy(), hidden_activities)
        for activity, gradient in zip(hidden_activities, gradients, strict=True):
            activity.data -= inference_rate * gradient
    compute_energy().backward()


@pytest.mark.parametrize(
    ("backend_name", "net"),
    [
        ("compiled", CONV_NET),
        ("torch", CONV_NET),
        ("torch", CUSTOM_NET),
        pytest.param("cuda", CONV_NET, marks=needs_gpu),
        pytest.param("cuda", CUSTOM_NET, marks=needs_gpu),
    ],
)
def test_backprop_matches_autograd_for_each_member(backend_name, net):
    architecture, parameters, inputs = make_image_task(net, ensemble_size=2)
    gradient = compute_rule_gradient(backend_name, architecture, parameters, inputs, name="bp")
    for member in range(2):
        reference_module = architecture.to_torch_module(parameters, member)
        compute_reference_loss(reference_module(inputs)).backward()
        assert_gradient_matches(architecture, gradient, reference_module, member)


@pytest.mark.parametrize("net", [CONV_NET, CUSTOM_NET])
@pytest.mark.parametrize(
    ("rule_settings", "reference_step_count", "tolerance"),
    [
        ({"solver": "gradient", "steps": 5, "rate": 0.1, "rate_control": "fixed"}, 5, 1e-9),
        ({"solver": "equilibrium", "sweeps": 100, "tolerance": 0.0}, 600, 1e-4),
    ],
)
def test_predictive_coding_matches_autograd(net, rule_settings, reference_step_count, tolerance):
    architecture, parameters, inputs = make_image_task(net)
    reference_module = architecture.to_torch_module(parameters, 0)
    backpropagate_energy(reference_module, inputs, reference_step_count, inference_rate=0.1)
    gradient = compute_rule_gradient("torch", architecture, parameters, inputs, **rule_settings)
    assert_gradient_matches(architecture, gradient, reference_module, atol=tolerance, rtol=0)


def test_numba_convolution_matches_torch_for_random_shapes():
    rng = np.random.default_rng(0)
    backend = make_backend("compiled")
    for _ in range(25):
        channels, kernel_size, stride, ensemble_size = rng.integers(1, [20, 5, 4, 3]).tolist()
        height, width, filter_count = (kernel_size + rng.integers(0, [9, 9, 70])).tolist()
        channels_first = rng.random() < 0.3
        geometry = convolution.ConvGeometry(
            channels, height, width, kernel_size, stride, channels_first
        )
        shapes = {
            "inputs": (2 * ensemble_size, channels * height * width),
            "errors": (2 * ensemble_size, np.prod(geometry.compute_output_size()) * filter_count),
            "weight": (ensemble_size, kernel_size**2 * channels, filter_count),
            "bias": (ensemble_size, filter_count),
        }
        # Small integers make every sum exact.
        arrays = {name: rng.integers(-9, 9, shape).astype(float) for name, shape in shapes.items()}
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        argument_names = {convolution.convolve: ("inputs", "weight", "bias")}
        if not channels_first:  # only the network's input is channels-first, and it has no gradient
            argument_names[convolution.compute_conv_input_gradient] = ("errors", "weight")
        for function, names in argument_names.items():
            actual = backend.call(function, *map(arrays.get, names), geometry)
            np.testing.assert_array_equal(actual, function(*map(tensors.get, names), geometry))
        backend.call(convolution.write_conv_gradient, *arrays.values(), geometry)
        convolution.write_conv_gradient(*tensors.values(), geometry)
        np.testing.assert_equal(arrays, {name: tensor.numpy() for name, tensor in tensors.items()})


def make_losses(device):
    """Return an action-value loss, and a policy loss for each distribution."""
    action = ACTION.to(device)
    target = TARGET.to(device)
    gaussian = Normal(target.repeat(ACTION_COUNT, 1).T, target[:ACTION_COUNT], True)
    policy_losses = [
        PolicyLoss(distribution, *[target] * 4, True)
        for distribution in (Categorical(action), gaussian)
    ]
    return [ActionValueLoss(action, target, target.abs(), 1.0), *policy_losses]


@pytest.mark.parametrize("rule_settings", GRAPH_RULE_SETTINGS, ids=str)
def test_rule_does_not_synchronize_with_host(rule_settings):
    """A tensor on the meta device has no data, so reading its value raises an error."""
    architecture, parameters, inputs = make_image_task(CONV_NET)
    network = architecture.make_network(parameters.to("meta"))
    rule = make_rule(make_rule_settings(**rule_settings))
    for loss in make_losses("meta"):
        gradient = network.parameters.new_empty(len(parameters) + ACTION_COUNT)
        _, energy = compute_gradients(rule, network, inputs.to("meta"), loss, gradient)
        assert energy.is_meta


@needs_gpu
@pytest.mark.parametrize("rule_settings", GRAPH_RULE_SETTINGS, ids=str)
def test_cuda_graph_uses_current_inputs_and_parameters(rule_settings, caplog):
    architecture, parameters, inputs = make_image_task(CONV_NET)
    network = architecture.make_network(parameters.cuda())
    rule = make_rule(make_rule_settings(**rule_settings, tolerance=0))
    loss, *_ = make_losses("cuda")
    actual = network.parameters.clone()
    expected = network.parameters.clone()
    run_graph = GraphFunction(
        lambda rows: compute_gradients(rule, network, rows, loss, actual),
        make_backend("cuda"),
        "the rule",
        fuse=False,
    )
    for _ in range(3):
        run_graph(inputs.uniform_().numpy())
        compute_gradients(rule, network, inputs.cuda(), loss, expected)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-2)
        network.parameters.sub_(0.01 * actual)
    assert "Not using" not in caplog.text
