import pytest
import torch
from support.rule_cases import LIBRARY_CASES
from torch import nn
from torch.nn import functional

from inferl import BadInputError, run_inference


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("case", LIBRARY_CASES.values(), ids=LIBRARY_CASES)
def test_run_inference_matches_reference_library(case):
    network = nn.Sequential()
    for weight, bias in zip(case["weights"], case["biases"], strict=True):
        linear = nn.Linear(len(weight[0]), len(weight)).double()
        linear.weight.data, linear.bias.data = (
            torch.tensor(x, dtype=float) for x in (weight, bias)
        )
        activation = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}[case["activation"]]
        network.extend([linear, activation()])
    target = torch.tensor(case.get("target", 0), dtype=float)
    action = torch.tensor(case.get("action", 0))
    loss_function = {
        "squared": lambda output: 0.5 * (output - target).square().sum(1),
        "taken_action": lambda output: 0.5 * (output[range(len(output)), action] - target) ** 2,
        "cross_entropy": lambda output: functional.cross_entropy(output, action, reduction="none"),
    }[case["loss"]]
    keys = {"solver": "gradient", "steps": case["steps"], "rate": case["rate"]}
    keys["rate_control"] = "halve" if case["halve"] else "fixed"
    if case["name"] == "tanh-equilibrium":
        keys = {"solver": "equilibrium", "sweeps": 100, "tolerance": 0}
    inputs = torch.tensor(case["input"], dtype=float)
    result = run_inference(network[:-1], inputs, loss_function, presynaptic="settled", **keys)
    assert result.energy.sum().item() == pytest.approx(case["energy"], rel=1e-6)
    for layer, expected in enumerate(zip(case["weight_grads"], case["bias_grads"], strict=True)):
        for name, gradient in zip(("weight", "bias"), expected, strict=True):
            actual = result.gradients[f"{2 * layer}.{name}"]
            torch.testing.assert_close(
                actual, torch.tensor(gradient, dtype=float), rtol=0, atol=1e-5
            )


def test_run_inference_reaches_closed_form_of_linear_network():
    """The output error is (I + Σ JJᵀ)⁻¹ times the residual."""
    network = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 6), nn.Linear(6, 5)).double()
    inputs, target = torch.randn(2, 3).double(), torch.randn(2, 5).double()
    result = run_inference(network, inputs, lambda y: 0.5 * (y - target).square().sum(1), sweeps=30)
    jacobians = [network[2].weight @ network[1].weight, network[2].weight]
    gram = torch.eye(5) + sum(jacobian @ jacobian.T for jacobian in jacobians)
    residual = network(inputs) - target
    output_error = torch.linalg.solve(gram, residual.T).T
    torch.testing.assert_close(result.errors, [output_error @ jacobian for jacobian in jacobians])
    torch.testing.assert_close(result.output, target + output_error)
    torch.testing.assert_close(network[2](result.activities[1]), result.output)
    torch.testing.assert_close(result.energy, 0.5 * (residual * output_error).sum(1))
    torch.testing.assert_close(result.energy_trace[0], 0.5 * residual.square().sum(1))
    assert result.energy_trace.shape == (31, 2)
    assert (result.energy_trace[:5].diff(dim=0) < 0).all()
    assert all(parameter.grad is None for parameter in network.parameters())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4, batch_first=True)

    def forward(self, sequence):
        return self.lstm(sequence)[0]


@pytest.mark.parametrize(
    "make_block",
    [
        lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
        Recurrent,
        lambda: nn.Sequential(nn.Hardsigmoid(), nn.LayerNorm(4)),
    ],
    ids=["attention", "lstm", "no-second-derivative"],
)
@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_sequential_solver_differentiates_module(make_block):
    network = nn.Sequential(nn.Embedding(5, 4), make_block(), nn.Flatten(), nn.Linear(12, 1))
    arguments = (network, torch.randint(5, (4, 3)), lambda output: (output[:, 0] - 1) ** 2)
    with torch.no_grad():
        actual = run_inference(*arguments, sweeps=60, precisions=1)
    expected = run_inference(*arguments, solver="linearised")
    assert actual.activities[0].shape == (4, 3, 4)
    assert actual.gradients.keys() == dict(network.named_parameters()).keys()
    assert actual.energy.tolist() == pytest.approx(expected.energy.tolist(), rel=0.01)


def test_energy_trace_rejects_changed_targets():
    network = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
    target = torch.zeros(2)
    result = run_inference(network, torch.randn(2, 3), lambda y: (y[:, 0] - target) ** 2)
    target += 1
    with pytest.raises(BadInputError, match="has changed"):
        _ = result.energy_trace


def test_incremental_rule_reports_its_own_inference():
    network = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    arguments = (network, torch.randn(2, 3), lambda y: (y[:, 0] - 1) ** 2)
    actual = run_inference(*arguments, name="ipc", steps=5)
    expected = run_inference(*arguments, solver="gradient", rate_control="fixed", steps=5)
    torch.testing.assert_close(actual.energy_trace, expected.energy_trace)


def test_run_inference_without_hidden_layers_matches_autograd():
    network = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    inputs = torch.randn(4, 3)
    result = run_inference(network, inputs, lambda output: output.sum(1))
    network(inputs).sum().backward()
    torch.testing.assert_close(result.gradients["0.weight"], network[0].weight.grad)
    assert result.errors == result.activities == []


@pytest.mark.parametrize(
    ("module", "loss_function", "keys", "message"),
    [
        (nn.ReLU(), torch.sum, {}, r"one loss per sample, with shape \(4,\)"),
        (nn.Dropout(), lambda output: output[:, 0], {}, "stochastic"),
        (nn.BatchNorm1d(3), lambda output: output[:, 0], {}, "depends on other samples"),
        (nn.ReLU(), lambda output: output[:, 0], {"sweep": 2}, "Did you mean 'rule.sweeps'"),
    ],
)
def test_run_inference_rejects_invalid_argument(module, loss_function, keys, message):
    network = nn.Sequential(nn.Linear(3, 3), module, nn.Linear(3, 1))
    with pytest.raises(BadInputError, match=message):
        run_inference(network, torch.randn(4, 3), loss_function, **keys)
