"""Each published variant, against an autograd implementation of its equations."""

import numpy as np
import torch
from support.rule_cases import (
    AutogradReference,
    assert_results_close,
    make_random_case,
    run_rule,
)
from torch import nn

from inferl.datamodules.interface import NetworkSpec, SupervisedBatch, TrainingCounters
from inferl.modules.dqn import DQN
from inferl.modules.rules.registry import make_rule_settings
from inferl.modules.settings import NetSettings, OptimSettings, QSettings


def test_momentum_solver_matches_torch_sgd():
    case = make_random_case(0, "tanh", "squared")
    reference = AutogradReference(case)
    values = [value.detach().requires_grad_() for value in reference.compute_predictions()[:-1]]
    optimizer = torch.optim.SGD(values, lr=0.1, momentum=0.7)
    for _ in range(6):
        optimizer.zero_grad()
        reference.compute_energy(values).backward()
        optimizer.step()
    expected = reference.differentiate(reference.compute_energy(values))
    actual = run_rule("torch", case, solver="momentum", steps=6, rate=0.1, momentum=0.7)
    assert_results_close(actual, expected, 1e-10)


def test_lagrangian_solver_matches_autograd():
    case = make_random_case(1, "tanh", "taken_action")
    reference = AutogradReference(case)
    penalty, dual_rate = 1.5, 0.4

    def compute_residuals(values):
        return list(map(torch.sub, values, reference.compute_predictions(values)))

    def compute_lagrangian(values, multipliers):
        pairs = zip(compute_residuals(values), multipliers, strict=True)
        hidden_energy = sum(0.5 * penalty * (r + m / penalty).square().sum() for r, m in pairs)
        return hidden_energy + reference.compute_loss(reference.compute_predictions(values)[-1])

    values = [value.detach().requires_grad_() for value in reference.compute_predictions()[:-1]]
    next_multipliers = list(map(torch.zeros_like, values))
    for _ in range(5):
        multipliers = next_multipliers
        gradients = torch.autograd.grad(compute_lagrangian(values, multipliers), values)
        values = [
            (value - 0.1 * gradient).detach().requires_grad_()
            for value, gradient in zip(values, gradients, strict=True)
        ]
        pairs = zip(compute_residuals(values), multipliers, strict=True)
        next_multipliers = [m + dual_rate * r.detach() for r, m in pairs]
    expected = reference.differentiate(compute_lagrangian(values, multipliers))
    settings = {"steps": 5, "rate": 0.1, "precisions": penalty, "dual_rate": dual_rate}
    actual = run_rule("torch", case, solver="alm", **settings)
    assert_results_close(actual._replace(energy=expected.energy), expected, 1e-10)


def test_lagrangian_solver_converges_to_backprop_on_linear_network():
    case = make_random_case(2, "relu", "squared", scale=0.7)
    settings = {"gates": "feedforward", "steps": 900, "rate": 0.2, "dual_rate": 0.5}
    actual = run_rule("torch", case, solver="alm", **settings)
    assert_results_close(actual, AutogradReference(case).run_backprop(), 1e-6)


def make_regression(**rule_keys):
    """Return a float64 module that trains by SGD, a batch, and a torch copy of its network."""
    net = NetSettings(hidden=[5, 4], activation="tanh", backend="torch")
    rule = make_rule_settings(**rule_keys)
    module = DQN(QSettings(), net, rule, OptimSettings("sgd", 0.05), NetworkSpec(3, 2), 0).double()
    module.setup_backend()
    module.make_learners(module.configure_optimizers(), distributed=False)
    rng = np.random.default_rng(0)
    batch = SupervisedBatch(rng.normal(size=(6, 3)), rng.normal(size=(6, 2)))
    return module, batch, module.to_torch_module()


def compute_energy(network, inputs, values, targets):
    predictions = [network[0](inputs), network[1:3](values[0]), network[3:](values[1])]
    pairs = zip(predictions, [*values, targets], strict=True)
    return sum(0.5 * (prediction - value).square().sum() for prediction, value in pairs)


def initialize_values(network, inputs):
    return [network[:stop](inputs).detach().requires_grad_() for stop in (1, 3)]


def assert_same_parameters(module, network):
    flatten = nn.utils.parameters_to_vector
    actual = flatten(module.to_torch_module().parameters())
    torch.testing.assert_close(actual, flatten(network.parameters()), rtol=0, atol=1e-12)


def test_incremental_rule_steps_weights_and_values_together():
    module, batch, network = make_regression(name="ipc", steps=4, rate=0.2)
    inputs, targets = map(torch.tensor, batch)
    for update in range(2):
        module.learn(batch, TrainingCounters(updates=update))
        values = initialize_values(network, inputs)
        groups = [{"params": values, "lr": 0.2}, {"params": network.parameters(), "lr": 0.05}]
        optimizer = torch.optim.SGD(groups)
        for _ in range(4):
            optimizer.zero_grad()
            compute_energy(network, inputs, values, targets).backward()
            optimizer.step()
        assert_same_parameters(module, network)


def test_centred_rule_alternates_sign_of_nudge():
    solver_keys = {"solver": "gradient", "steps": 5, "rate": 0.2, "rate_control": "fixed"}
    module, batch, network = make_regression(
        name="centred", beta=0.3, presynaptic="settled", **solver_keys
    )
    inputs, targets = map(torch.tensor, batch)
    for update, beta in enumerate([0.3, -0.3, 0.3]):
        module.learn(batch, TrainingCounters(updates=update))
        nudged_targets = torch.lerp(network(inputs), targets, beta).detach()
        values = initialize_values(network, inputs)
        for _ in range(5):
            optimizer = torch.optim.SGD(values, lr=0.2)
            optimizer.zero_grad()
            compute_energy(network, inputs, values, nudged_targets).backward()
            optimizer.step()
        network.zero_grad()
        (compute_energy(network, inputs, values, nudged_targets) / beta).backward()
        torch.optim.SGD(network.parameters(), lr=0.05).step()
        assert_same_parameters(module, network)
