import math

import numpy as np
import pytest
import torch
from support.backends import all_backends, parametrize_backends
from support.image_networks import CONV_NET, CUSTOM_NET, make_image_task
from support.rule_cases import (
    LIBRARY_CASES,
    AutogradReference,
    RuleResult,
    assert_results_close,
    get_library_result,
    make_random_case,
    run_rule,
)
from torch.utils._python_dispatch import TorchDispatchMode

from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.networks.network import compute_outputs, run_forward_pass
from inferl.modules.objectives.distributions import Categorical, Normal
from inferl.modules.objectives.losses import ActionValueLoss, PolicyLoss
from inferl.modules.rules import sequential_solver
from inferl.modules.rules.predictive_coding import EnergyFunction
from inferl.modules.rules.registry import make_rule, make_rule_settings, make_solver


def solve_tangent_network(case, precisions=1.0):
    """Minimize the tangent network's energy by one dense least-squares problem per sample.

    `precisions` may be a function of one sample's layer Jacobians.
    """
    *hidden_values, outputs = AutogradReference(case).compute_predictions()
    activation = getattr(torch, case["activation"])
    slopes = [torch.autograd.grad(activation(x).sum(), x)[0].numpy() for x in hidden_values]
    activities = [case["input"], *(activation(x).detach().numpy() for x in hidden_values)]
    boundaries = np.cumsum([0, *(len(bias) for bias in case["biases"])])
    energy = 0
    errors = []
    for sample, output in enumerate(outputs.detach().numpy()):
        jacobians = [w * s[sample] for w, s in zip(case["weights"][1:], slopes, strict=True)]
        # The errors are `matrix` @ (change in the hidden values) + `offset`.
        matrix = -np.eye(boundaries[-1], boundaries[-2])
        for layer, jacobian in enumerate(jacobians):
            start, middle, stop = boundaries[layer : layer + 3]
            matrix[middle:stop, start:middle] = jacobian
        offset = np.append(np.zeros(boundaries[-2]), output - case["target"][sample])
        is_taken = np.arange(len(output)) == case["action"][sample]
        output_weights = case["weight"][sample] * (is_taken | (case["loss"] == "squared"))
        values = precisions(jacobians) if callable(precisions) else precisions
        weights = np.repeat(np.broadcast_to(values, len(jacobians)), np.diff(boundaries)[:-1])
        weights = np.append(weights, output_weights)
        root = np.sqrt(weights)
        error = matrix @ np.linalg.lstsq(root[:, None] * matrix, -root * offset)[0] + offset
        energy += 0.5 * weights @ error**2
        errors.append(weights * error)
    layer_errors = np.split(np.array(errors), boundaries[1:-1], axis=1)
    return RuleResult(
        energy,
        [error.T @ activity for error, activity in zip(layer_errors, activities, strict=True)],
        [error.sum(0) for error in layer_errors],
    )


def run_sweeps(backend_name, case, **settings):
    return run_rule(backend_name, case, presynaptic="feedforward", **settings)


@pytest.mark.parametrize("output_count", [1, 5])
@pytest.mark.parametrize("layer_count", [2, 3, 4, 5, 6])
def test_sweeps_converge_to_dense_solution(layer_count, output_count):
    sizes = (3, *[8, 6, 7, 5, 9][: layer_count - 1], output_count)
    case = make_random_case(layer_count, "relu", "squared", sizes, sample_count=5)
    actual = run_sweeps("compiled", case, sweeps=5000)
    assert_results_close(actual, solve_tangent_network(case), 1e-8)


@all_backends
@pytest.mark.parametrize("precisions", [1.0, 3.0, [4.0, 0.5, 2.0]], ids=str)
def test_fixed_precisions_converge_to_dense_solution(backend_name, precisions):
    case = make_random_case(0, "tanh", "taken_action")
    actual = run_sweeps(backend_name, case, sweeps=200, precisions=precisions)
    assert_results_close(actual, solve_tangent_network(case, precisions), 1e-7)


@parametrize_backends("loss_name", ["taken_action", "squared"], compiled_values=["taken_action"])
def test_matched_precisions_converge_within_16_sweeps(backend_name, loss_name):
    def match_precisions(jacobians):
        gains = [4 * np.linalg.norm(jacobian, 2) ** 2 for jacobian in jacobians]
        return np.cumprod(gains[::-1])[::-1]

    case = make_random_case(1, "tanh", loss_name, scale=1.5)
    actual = run_sweeps(backend_name, case, sweeps=16, precisions="matched", gain_iterations=300)
    assert_results_close(actual, solve_tangent_network(case, match_precisions), 1e-6)


@pytest.mark.parametrize("loss_name", ["taken_action", "huber", "cross_entropy"])
@pytest.mark.parametrize("precisions", [1.0, [0.5, 3.0]], ids=str)
def test_collinear_sweeps_match_general_sweeps(monkeypatch, loss_name, precisions):
    case = make_random_case(2, "relu", loss_name, sizes=(3, 9, 8, 4), scale=2)
    actual = run_rule("torch", case, sweeps=3, precisions=precisions)
    monkeypatch.setattr(
        sequential_solver,
        "_run_collinear_sweeps",
        sequential_solver._run_tangent_sweeps,
    )
    assert_results_close(actual, run_rule("torch", case, sweeps=3, precisions=precisions), 1e-12)


@pytest.mark.parametrize("loss_name", ["taken_action", "squared", "huber"])
@pytest.mark.parametrize("scale", [0.3, 3, 30])
def test_energy_never_increases_with_sweeps(loss_name, scale):
    case = make_random_case(3, "relu", loss_name, scale=scale)
    energies = [run_sweeps("torch", case, sweeps=count).energy for count in (1, 2, 3, 9)]
    assert (np.diff([run_rule("torch", case, name="bp").energy, *energies]) < 0).all()


@all_backends
def test_settled_gates_converge_to_autograd_fixed_point(backend_name):
    case = make_random_case(4, "tanh", "taken_action", scale=0.7)
    expected = AutogradReference(case).run_predictive_coding(step_count=400, rate=0.2)
    assert_results_close(run_rule(backend_name, case, gates="settled", sweeps=60), expected, 1e-6)


def test_settled_gates_match_reference_library():
    case = LIBRARY_CASES["tanh-equilibrium"]
    actual = run_rule("torch", case, gates="settled", sweeps=200)
    assert_results_close(actual, get_library_result(case), 1e-6)


@pytest.mark.parametrize("solver", ["gradient", "momentum"])
def test_feedforward_gates_give_descent_solvers_same_minimum(solver):
    case = make_random_case(5, "relu", "squared", scale=0.8)
    settings = {"gates": "feedforward", "precisions": [2.0, 1.0, 1.5], "steps": 700, "rate": 0.15}
    actual = run_sweeps("torch", case, solver=solver, rate_control="fixed", **settings)
    assert_results_close(actual, solve_tangent_network(case, settings["precisions"]), 1e-6)


@pytest.mark.parametrize("net", [CONV_NET, CUSTOM_NET])
def test_sweeps_match_linearised_solver_on_images(net):
    """That solver reaches the tangent network's minimum with VJPs alone."""
    architecture, parameters, inputs = make_image_task(net, ensemble_size=2)
    ones = torch.ones(len(inputs)).double()
    loss = ActionValueLoss(torch.tensor([0, 2, 1, 2]), ones, ones, torch.inf)
    gradients = parameters.repeat(2, 1)
    for settings, gradient in zip(
        [{"sweeps": 40}, {"solver": "linearised"}], gradients, strict=True
    ):
        rule = make_rule(make_rule_settings(**settings))
        rule.write_gradients(architecture.make_network(parameters), inputs, loss, gradient)
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-6)


@pytest.mark.parametrize("hidden", [[8], [8, 8], [8, 8, 8]], ids=str)
def test_policy_step_ends_on_clip_boundary(hidden):
    generator = torch.Generator().manual_seed(0)
    architecture = SequentialArchitecture([4, *hidden, 2], "tanh")
    network = architecture.make_network(architecture.initialize_parameters(generator, "wide"))
    first_prediction = network.forward_layer(0, torch.randn(4, 4, generator=generator))
    feedforward = run_forward_pass(network, first_prediction)
    policy = Normal(feedforward.output + 1, torch.zeros(2), squashed=False)
    advantage = torch.tensor([100, -100, 1e-3, 100])
    log_ratio = torch.tensor([0, 0, 0, 0.5])  # the last sample is clipped already
    old_log_prob = policy.compute_log_prob(feedforward.output) - log_ratio
    loss = PolicyLoss(policy, advantage, old_log_prob, 0.2 * advantage.sign(), 0 * advantage, True)
    result = make_solver(make_rule_settings()).minimize_energy(
        EnergyFunction(network, first_prediction, loss), feedforward
    )
    first_order_change = (result.output - feedforward.output).sum(1)  # the score is (1, 1)
    assert first_order_change[[0, 1, 3]].tolist() == pytest.approx([0.2, -0.2, 0], abs=1e-4)
    assert result.output_error[2].tolist() == pytest.approx([-1e-3, -1e-3])


@pytest.mark.parametrize("advantage", [0.0, 1e-9, -1e-9])
def test_entropy_bonus_survives_negligible_advantage(advantage):
    generator = torch.Generator().manual_seed(0)
    architecture = SequentialArchitecture([4, 8, 3], "tanh")
    network = architecture.make_network(architecture.initialize_parameters(generator, "wide"))
    inputs = torch.randn(5, 4, generator=generator)
    policy = Categorical(torch.zeros(5).long())
    old_log_prob = policy.compute_log_prob(compute_outputs(network, inputs))
    ones = torch.ones(5)
    bound = math.copysign(0.2, advantage) * ones
    loss = PolicyLoss(policy, advantage * ones, old_log_prob, bound, 0.01 * ones, True)
    gradients = network.parameters.repeat(2, 1)
    for name, gradient in zip(("pc", "bp"), gradients, strict=True):
        make_rule(make_rule_settings(name=name)).write_gradients(network, inputs, loss, gradient)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-9)


def test_default_gradient_dispatches_at_most_4_times_backprops_operations():
    class OperationCounter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += not function.is_view
            return function(*args, **kwargs or {})

    architecture = SequentialArchitecture([4, 8, 8, 2], "relu")
    network = architecture.make_network(torch.ones(architecture.parameter_count))
    loss = ActionValueLoss(torch.zeros(3).long(), torch.ones(3), torch.ones(3), torch.inf)
    counts = {}
    for name in ("pc", "bp"):
        arguments = (network, torch.ones(3, 4), loss, network.parameters.clone())
        with OperationCounter() as counter:
            make_rule(make_rule_settings(name=name)).write_gradients(*arguments)
        counts[name] = counter.count
    assert counts["pc"] <= 4 * counts["bp"]
