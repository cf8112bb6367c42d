"""Inference under a squared loss on several outputs, such as the clamp loss."""

from functools import partial

import pytest
import torch
from support.helpers import all_accelerators, make_backend
from torch import nn

from inferl.modules.backend.graphs import GraphFunction
from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.networks.network import compute_outputs, run_forward_pass
from inferl.modules.networks.torch_network import TorchArchitecture
from inferl.modules.objectives.losses import ScalarSquaredErrorLoss, SquaredErrorLoss
from inferl.modules.rules import gauss_newton
from inferl.modules.rules.interface import compute_gradients
from inferl.modules.rules.predictive_coding import EnergyFunction
from inferl.modules.rules.registry import make_rule, make_rule_settings, make_solver

SAMPLE_COUNT = 16


def make_layers(shape, output_count):
    hidden_layers = [nn.Linear(shape[0], 24), nn.GELU(), nn.Linear(24, 24), nn.Tanh()]
    return nn.Sequential(*hidden_layers, nn.Linear(24, output_count))


def make_task(architecture, output_scale=20.0):
    """Return a network with its output layer scaled by `output_scale`, inputs and a clamp loss."""
    generator = torch.Generator().manual_seed(0)
    parameters = architecture.initialize_parameters(generator, "wide")
    architecture.scale_output(parameters, output_scale)
    network = architecture.make_network(parameters)
    inputs = torch.randn(SAMPLE_COUNT, architecture.sizes[0], generator=generator)
    target = compute_outputs(network, inputs)
    action = torch.randint(target.shape[1], (SAMPLE_COUNT,), generator=generator)
    target[range(SAMPLE_COUNT), action] += 2 * torch.randn(SAMPLE_COUNT, generator=generator)
    return network, inputs, SquaredErrorLoss(target, torch.ones(SAMPLE_COUNT))


def run_solver(network, inputs, loss, **settings):
    energy_function = EnergyFunction(network, network.forward_layer(0, inputs), loss)
    feedforward = run_forward_pass(network, energy_function.first_prediction)
    return make_solver(make_rule_settings(**{"solver": "equilibrium", **settings})).minimize_energy(
        energy_function, feedforward
    )


def compute_energy(network, inputs, loss, errors):
    """Compute the energy from its definition, with differentiable torch operations."""
    prediction = network.forward_layer(0, inputs)
    for layer, error in enumerate(errors, 1):
        prediction = network.forward_layer(layer, network.apply_activation(prediction - error))
    return 0.5 * sum(error.square().sum() for error in [*errors, prediction - loss.target])


@pytest.mark.parametrize(
    "make_architecture",
    [
        lambda: SequentialArchitecture([4, 32, 32, 3], "relu"),
        lambda: SequentialArchitecture([4, 32, 32, 18], "relu"),
        lambda: SequentialArchitecture([72, 24, 6], "relu", 1, (2, 6, 6), [[4, 3, 1]]),
        lambda: TorchArchitecture(f"{__name__}:make_layers", (4,), 6, 1),
    ],
    ids=["3 outputs", "18 outputs", "convolution", "user layers"],
)
def test_default_solver_is_within_one_percent_of_lbfgs(make_architecture):
    architecture = make_architecture()
    network, inputs, loss = make_task(architecture)
    result = run_solver(network, inputs, loss)
    energy = result.energy.sum().item()
    assert compute_energy(network, inputs, loss, result.errors) == pytest.approx(energy, rel=1e-3)

    float64_task = architecture.make_network(network.parameters.double()), inputs.double(), loss
    for start_factor in (0, 1):  # from the feedforward state, and from the solver's result
        errors = [(start_factor * error.double()).requires_grad_() for error in result.errors]
        optimizer = torch.optim.LBFGS(
            errors, max_iter=150, history_size=10, line_search_fn="strong_wolfe"
        )

        def compute_gradient(errors=errors, optimizer=optimizer):
            optimizer.zero_grad()
            (total := compute_energy(*float64_task, errors)).backward()
            return total

        optimizer.step(compute_gradient)
        assert energy < 1.01 * compute_energy(*float64_task, errors)


def test_linearised_solver_matches_closed_form():
    """λ = (I/c + JJᵀ)⁻¹ r, with J from autograd. The first row has a weight of zero."""
    network, inputs, loss = make_task(
        SequentialArchitecture([4, 12, 12, 5], "tanh"), output_scale=5.0
    )
    weight = torch.linspace(0, 2, SAMPLE_COUNT)
    result = run_solver(network, inputs, loss._replace(weight=weight), solver="linearised")
    for row in range(SAMPLE_COUNT):

        def compute_output(errors, row=row):
            activity = torch.tanh(network.forward_layer(0, inputs[row : row + 1]) - errors[:12])
            activity = torch.tanh(network.forward_layer(1, activity) - errors[12:])
            return network.forward_layer(2, activity)[0]

        jacobian = -torch.func.jacrev(compute_output)(torch.zeros(24))
        residual = compute_output(torch.zeros(24)) - loss.target[row]
        matrix = torch.eye(5) + weight[row] * jacobian @ jacobian.T
        output_error = torch.linalg.solve(matrix, weight[row] * residual)
        errors = output_error @ jacobian
        output = compute_output(torch.zeros(24)) - jacobian @ errors
        batch_result = (
            torch.cat(result.errors, 1),
            result.output,
            result.output_error,
            result.energy,
        )
        actual = tuple(array[row] for array in batch_result)
        expected = errors, output, output_error, 0.5 * residual @ output_error
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_output_error_is_near_fixed_point_with_large_output_weights():
    architecture = SequentialArchitecture([4, 32, 32, 6], "tanh")
    network, inputs, loss = make_task(architecture, output_scale=30.0)
    actual = run_solver(network, inputs, loss).output_error
    network = architecture.make_network(network.parameters.double())
    converged = run_solver(network, inputs.double(), loss, sweeps=100, tolerance=0.0)
    expected = converged.output - loss.target
    assert (actual - expected).norm() < 0.02 * expected.norm()


def test_jacobian_block_size_does_not_change_result(monkeypatch):
    task = make_task(SequentialArchitecture([4, 8, 8, 3], "relu", 2))
    expected = run_solver(*task, solver="linearised")
    monkeypatch.setattr(gauss_newton, "MAX_BLOCK_ELEMENTS", 6 * 3 * (16 + 3))
    torch.testing.assert_close(run_solver(*task, solver="linearised"), expected)


def test_scalar_squared_error_loss_matches_squared_error_loss():
    network, inputs, loss = make_task(SequentialArchitecture([4, 8, 8, 1], "relu"))
    actual = run_solver(network, inputs, ScalarSquaredErrorLoss(*loss))
    expected = run_solver(network, inputs, loss)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("solver", ["equilibrium", "linearised"])
def test_solver_never_reads_tensor_values(solver):
    """Reading the value of a tensor on the meta device is an error, as in a CUDA graph."""
    architecture = SequentialArchitecture([4, 8, 8, 3], "relu")
    network, inputs, loss = make_task(architecture)
    network = architecture.make_network(network.parameters.to("meta"))
    loss = SquaredErrorLoss(*(tensor.to("meta") for tensor in loss))
    assert run_solver(network, inputs.to("meta"), loss, solver=solver, sweeps=2).energy.is_meta


@all_accelerators
@pytest.mark.parametrize("solver", ["equilibrium", "linearised"])
def test_graph_matches_eager(solver, accelerator, caplog):
    """A graph cannot drop converged samples, and must leave them unchanged."""
    backend = make_backend("cuda" if accelerator == "gpu" else "torch")
    architecture = SequentialArchitecture([4, 32, 32, 6], "relu")
    network, inputs, loss = make_task(architecture)
    network = architecture.make_network(network.parameters.double().to(backend.device))
    inputs = inputs.double()
    loss = SquaredErrorLoss(*(tensor.double().to(backend.device) for tensor in loss))
    rule = make_rule(make_rule_settings(solver=solver, sweeps=3, tolerance=0.1))
    actual = network.parameters.clone()
    expected = network.parameters.clone()
    write_gradients = partial(compute_gradients, rule, network, loss=loss, gradient=actual)
    GraphFunction(write_gradients, backend, "the rule", fuse=False)(inputs.numpy())
    compute_gradients(rule, network, inputs.to(backend.device), loss, expected)
    assert "Not using" not in caplog.text
    torch.testing.assert_close(actual, expected)
