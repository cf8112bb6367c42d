import math
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support.backends import all_backends, parametrize_backends
from support.rule_cases import (
    ACTION_VALUE_LOSS_NAMES,
    CONVERGED_SETTINGS,
    LIBRARY_CASES,
    LOSS_NAMES,
    AutogradReference,
    RuleResult,
    assert_results_close,
    get_library_result,
    make_random_case,
    run_rule,
)

from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.networks.network import backpropagate_errors, compute_outputs
from inferl.modules.objectives.losses import ActionValueLoss
from inferl.modules.rules import search_direction
from inferl.modules.rules.interface import compute_gradients
from inferl.modules.rules.registry import make_rule, make_rule_settings


@all_backends
def test_equilibrium_solver_matches_reference_library(backend_name):
    case = LIBRARY_CASES["tanh-equilibrium"]
    actual = run_rule(backend_name, case, **CONVERGED_SETTINGS)
    assert_results_close(actual, get_library_result(case), 1e-6)
    assert run_rule(backend_name, case, solver="equilibrium").energy == pytest.approx(
        case["energy"], rel=0.01
    )


@parametrize_backends(
    "loss_name", LOSS_NAMES, compiled_values=["squared", *ACTION_VALUE_LOSS_NAMES]
)
def test_equilibrium_solver_matches_autograd_fixed_point(backend_name, loss_name):
    case = make_random_case(2, "tanh", loss_name, scale=0.7)
    expected = AutogradReference(case).run_predictive_coding(700, 0.2)
    assert_results_close(run_rule(backend_name, case, **CONVERGED_SETTINGS), expected, 1e-6)


@all_backends
@pytest.mark.parametrize("output_count", [1, 3])
def test_equilibrium_solver_matches_closed_form_for_linear_network(backend_name, output_count):
    """E = ½ rᵀ S⁻¹ r with S = I + Σ J Jᵀ. Large biases keep every ReLU active."""
    case = make_random_case(3, "relu", "squared", sizes=(4, 7, 6, output_count), scale=2.0)
    case["biases"][0] += 100
    case["biases"][1] += 2000
    case["weight"] = np.ones_like(case["weight"])
    predictions = AutogradReference(case).compute_predictions()
    *hidden_values, output = (prediction.detach().numpy() for prediction in predictions)
    assert min(values.min() for values in hidden_values) > 10
    residual = np.random.default_rng(0).normal(size=output.shape)
    case["target"] = output - residual
    _, hidden_weight, output_weight = case["weights"]
    jacobians = [output_weight @ hidden_weight, output_weight, np.eye(output_count)]
    output_error = residual @ np.linalg.inv(sum(jacobian @ jacobian.T for jacobian in jacobians))
    errors = [output_error @ jacobian for jacobian in jacobians]
    activities = [case["input"], *hidden_values]
    expected = RuleResult(
        0.5 * (residual * output_error).sum(),
        [error.T @ activity for error, activity in zip(errors, activities, strict=True)],
        [error.sum(0) for error in errors],
    )
    actual = run_rule(backend_name, case, solver="equilibrium", presynaptic="feedforward", sweeps=1)
    assert actual.energy == pytest.approx(expected.energy, rel=1e-9)
    assert_results_close(actual, expected, 1e-3)


@all_backends
def test_output_layer_gradient_is_accurate_with_large_output_weights(backend_name):
    """The final residual is so small that an energy within 1% does not bound its relative error."""
    case = make_random_case(0, "tanh", "taken_action", sizes=(4, 32, 32, 2), sample_count=32)
    case["weights"][-1] *= 30
    output = AutogradReference(case).compute_predictions()[-1].detach().numpy()
    case["target"] += output[range(len(output)), case["action"]]
    actual = run_rule(backend_name, case, solver="equilibrium").weight_gradients[-1]
    expected = run_rule(backend_name, case, **CONVERGED_SETTINGS).weight_gradients[-1]
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("output_scale", [1, 30, 60])
def test_linear_network_converges_in_one_iteration_in_float32(output_scale, monkeypatch):
    architecture = SequentialArchitecture([4, 32, 32, 2], "relu")
    generator = torch.Generator().manual_seed(0)
    network = architecture.make_network(architecture.initialize_parameters(generator, "wide"))
    architecture.scale_output(network.parameters, output_scale)
    for layer, bias_value in enumerate((5, 30)):  # every ReLU stays active
        _, bias = network.get_layer_parameters(network.parameters, layer)
        bias.fill_(bias_value)
    inputs = torch.rand(64, 4, generator=generator)
    action = torch.zeros(64, dtype=torch.int64)
    target = compute_outputs(network, inputs)[:, 0] + output_scale
    loss = ActionValueLoss(action, target, torch.ones(64), math.inf)
    backward_pass = Mock(wraps=backpropagate_errors)
    monkeypatch.setattr(search_direction, "backpropagate_errors", backward_pass)
    compute_gradients(
        make_rule(make_rule_settings(solver="equilibrium")),
        network,
        inputs,
        loss,
        0 * network.parameters,
    )
    assert backward_pass.call_count == 1
