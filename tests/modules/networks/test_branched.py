"""Branched networks under each rule, against autograd on a hand-written torch network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.helpers import make_backend
from torch.nn import functional

from inferl.datamodules.interface import InputComponent, NetworkSpec
from inferl.errors import BadInputError
from inferl.modules.networks.factory import make_architecture
from inferl.modules.objectives.losses import SquaredErrorLoss
from inferl.modules.rules.interface import compute_gradients
from inferl.modules.rules.registry import make_rule, make_rule_settings
from inferl.modules.settings import NetSettings

ROW_COUNT = 3
COMPONENTS = (
    InputComponent(2 * 7 * 6, (2, 7, 6)),
    InputComponent(3),
    InputComponent(5 * 5 * 3, (3, 5, 5), channels_first=False),
)
SPEC = NetworkSpec(sum(component.size for component in COMPONENTS), 2, components=COMPONENTS)
NET = NetSettings(conv=[[4, 3, 2], [3, 2, 1]], hidden=[6], activation="tanh")


def make_task(net=NET, ensemble_size=1):
    """Return an architecture, its parameters, inputs and targets, in float64."""
    generator = torch.Generator().manual_seed(0)
    architecture = make_architecture(net, SPEC, 2, ensemble_size)
    parameters = architecture.initialize_parameters(generator, "wide").double()
    inputs = torch.randn(ROW_COUNT, SPEC.inputs, generator=generator).double()
    return architecture, parameters, inputs, torch.randn(ROW_COUNT, 2, generator=generator).double()


def compute_rule_gradient(task, **rule_settings):
    architecture, parameters, inputs, targets = task
    member_count = architecture.ensemble_size
    weights = inputs.new_ones(member_count * ROW_COUNT)
    loss = SquaredErrorLoss(targets.repeat(member_count, 1), weights)
    gradient = torch.full_like(parameters, np.nan)
    rule = make_rule(make_rule_settings(**rule_settings))
    network = architecture.make_network(parameters)
    make_backend("torch").call(
        compute_gradients, rule, network, inputs.repeat(member_count, 1), loss, gradient
    )
    return gradient


def make_reference_layers(module):
    """Write NET's four layers on the parameters of `module`, with plain torch functions."""
    pairs = list(zip(*[iter(module.parameters())] * 2, strict=True))

    def convolve(images, block, stride):
        return functional.conv2d(images, *pairs[block], stride).permute(0, 2, 3, 1).flatten(1)

    def apply_dense(rows, block):
        weight, bias = pairs[block]
        return functional.linear(rows, weight.flatten(1), bias)

    def unflatten(rows, *channels_last_shape):
        return rows.unflatten(1, channels_last_shape).permute(0, 3, 1, 2)

    def apply_first(inputs):
        first, vector, last = inputs.split([84, 3, 75], 1)
        first = convolve(first.unflatten(1, (2, 7, 6)), 0, 2)
        return torch.cat(
            [first, apply_dense(vector, 1), convolve(unflatten(last, 5, 5, 3), 2, 2)], 1
        )

    def apply_second(values):
        first, vector, last = values.tanh().split([3 * 2 * 4, 64, 2 * 2 * 4], 1)
        first = convolve(unflatten(first, 3, 2, 4), 3, 1)
        return torch.cat(
            [first, apply_dense(vector, 4), convolve(unflatten(last, 2, 2, 4), 5, 1)], 1
        )

    dense_layers = [
        lambda values, block=block: apply_dense(values.tanh(), block) for block in (6, 7)
    ]
    return [apply_first, apply_second, *dense_layers]


def assert_gradient_matches(architecture, gradient, module, member=0, atol=1e-9):
    gradients = architecture.to_torch_module(gradient, member).parameters()
    for actual, parameter in zip(gradients, module.parameters(), strict=True):
        torch.testing.assert_close(actual.data, parameter.grad, atol=atol, rtol=0)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_backprop_matches_autograd_for_each_member(layer_norm):
    task = architecture, parameters, inputs, targets = make_task(
        replace(NET, layer_norm=layer_norm), 2
    )
    gradient = compute_rule_gradient(task, name="bp")
    for member in range(2):
        module = architecture.to_torch_module(parameters, member)
        first_layer, *layers = make_reference_layers(module)
        output = first_layer(inputs)
        for layer in layers:
            output = layer(
                functional.layer_norm(output, output.shape[1:]) if layer_norm else output
            )
        torch.testing.assert_close(module(inputs), output)
        (0.5 * (output - targets).square().sum()).backward()
        assert_gradient_matches(architecture, gradient, module, member)


@pytest.mark.parametrize(
    ("rule_settings", "step_count", "atol"),
    [
        ({"solver": "gradient", "steps": 5, "rate": 0.2, "rate_control": "fixed"}, 5, 1e-9),
        ({"solver": "equilibrium", "sweeps": 40, "tolerance": 0.0}, 150, 1e-4),
        ({"solver": "sequential", "sweeps": 40, "gates": "settled"}, 150, 1e-4),
    ],
)
def test_predictive_coding_matches_autograd(rule_settings, step_count, atol):
    task = architecture, parameters, inputs, targets = make_task()
    module = architecture.to_torch_module(parameters, 0)
    layers = make_reference_layers(module)
    values = [inputs]
    for layer in layers[:-1]:
        values.append(layer(values[-1]).detach().requires_grad_())

    def compute_energy():
        triples = zip(layers, values, [*values[1:], targets], strict=True)
        return sum(0.5 * (layer(below) - above).square().sum() for layer, below, above in triples)

    for _ in range(step_count):
        gradients = torch.autograd.grad(compute_energy(), values[1:])
        for value, gradient in zip(values[1:], gradients, strict=True):
            value.data -= 0.2 * gradient
    compute_energy().backward()
    gradient = compute_rule_gradient(task, presynaptic="settled", **rule_settings)
    assert_gradient_matches(architecture, gradient, module, atol=atol)


@pytest.mark.parametrize("solver", ["sequential", "linearised", "momentum", "alm"])
def test_solver_does_not_synchronize_with_host(solver):
    """A tensor on the meta device has no data, so reading its value raises an error."""
    architecture, *tensors = make_task(ensemble_size=2)
    task = (architecture, *(tensor.to("meta") for tensor in tensors))
    steps = {"steps": 1} if solver in ("momentum", "alm") else {}
    assert compute_rule_gradient(task, solver=solver, **steps).is_meta


def test_shallower_branches_continue_with_dense_blocks():
    components = (
        InputComponent(36 * 36, (1, 36, 36)),
        InputComponent(25, (1, 5, 5)),
        COMPONENTS[1],
    )
    spec = NetworkSpec(36 * 36 + 25 + 3, 2, components=components)
    assert make_architecture(NetSettings(hidden=[8]), spec, 2).sizes[1:] == [
        32 * 8 * 8 + 16 * 3 * 3 + 64,
        64 * 3 * 3 + 144 + 64,
        64 + 144 + 64,
        8,
        2,
    ]
    assert make_architecture(NetSettings(conv=[], hidden=[8]), spec, 2).sizes[1:] == [8, 2]
    with pytest.raises(BadInputError, match=r"net\.conv=\[\]"):
        make_architecture(NetSettings(mupc=True), spec, 2)
