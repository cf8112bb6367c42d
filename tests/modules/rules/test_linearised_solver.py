import pytest
import torch
from support.backends import all_backends
from support.rule_cases import AutogradReference, assert_results_close, make_random_case, run_rule


@pytest.mark.parametrize(
    ("solver", "expected"), [("linearised", 0.0), ("sequential", 0.0), ("equilibrium", -0.2)]
)
def test_relu_truncates_negative_error_except_with_feedforward_gates(solver, expected):
    """The output sums units at 0.1 and 5. Residuals of ±1.5 give the first an error of ±0.5."""
    case = {
        "activation": "relu",
        "loss": "squared",
        "weights": [[[0.0], [0.0]], [[1.0, 1.0]]],
        "biases": [[0.1, 5.0], [0.0]],
        "input": [[0.0], [0.0]],
        "target": [[6.6], [3.6]],
    }
    result = run_rule("torch", case, presynaptic="feedforward", solver=solver)
    hidden_bias_gradient, _ = result.bias_gradients
    mean_error = hidden_bias_gradient[0] / 2
    assert mean_error == pytest.approx(expected, abs=0.05)


@all_backends
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_linearised_solver_matches_backprop_with_rescaled_samples(backend_name, activation):
    """The factor is 1 / (1 + weight · Σ|J|²), with J the output's Jacobian in each hidden layer."""
    case = make_random_case(1, activation, "taken_action", scale=2.0)
    *hidden_values, output = AutogradReference(case).compute_predictions()
    jacobians = torch.autograd.grad(output[range(len(output)), case["action"]].sum(), hidden_values)
    jacobian_norm_squared = sum(jacobian.square().sum(1) for jacobian in jacobians).numpy()
    weight = case["weight"] / (1 + case["weight"] * jacobian_norm_squared)
    expected = AutogradReference({**case, "weight": weight}).run_backprop()
    actual = run_rule(backend_name, case, solver="linearised", presynaptic="feedforward")
    assert_results_close(actual, expected, 1e-9)
