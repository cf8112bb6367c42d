import pytest
import torch

from inferl.modules.backend.dispatch import Backend
from inferl.modules.optimization.optimizers import OptimizerStep, make_optimizer
from inferl.modules.settings import OptimSettings


def make_step(settings, parameters, *, compiled=True):
    backend = Backend(compiled=compiled, device=torch.device("cpu"), dtype=torch.float32)
    optimizer = make_optimizer(settings, parameters)
    return optimizer, OptimizerStep(settings, optimizer, backend).step


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("name", ["sgd", "adam", "adamw", "rmsprop"])
@pytest.mark.parametrize("extra", [{}, {"momentum": 0.8, "weight_decay": 0.3}], ids=str)
def test_step_and_state_match_torch_optimizer(name, extra, compiled):
    generator = torch.Generator().manual_seed(0)
    actual = torch.randn(50, generator=generator).requires_grad_()
    expected = actual.detach().clone().requires_grad_()
    actual.grad = expected.grad = gradient = torch.zeros(50)
    settings = OptimSettings(name=name, lr=0.01, **extra)
    optimizer, apply_step = make_step(settings, actual, compiled=compiled)
    reference = make_optimizer(settings, expected)
    for _ in range(30):
        gradient.normal_(generator=generator)[:5] = 0
        apply_step(0.01 if compiled else torch.tensor(0.01, dtype=torch.float64))
        reference.step()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(optimizer.state_dict()["state"], reference.state_dict()["state"])


def test_compiled_adam_flushes_decaying_parameters_to_zero():
    parameters = torch.linspace(0.01, 0.1, 50).requires_grad_()
    parameters.grad = torch.zeros(50)
    _, apply_step = make_step(OptimSettings(), parameters)
    for _ in range(3000):
        torch.mul(parameters.detach(), 100, out=parameters.grad)
        apply_step(0.001)
        assert not ((parameters != 0) & (parameters.abs() < 1e-30)).any()
    assert (parameters == 0).any()
