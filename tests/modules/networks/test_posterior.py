"""The Gaussian posterior, through VDQN, against autograd and closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.algorithm_modules import make_random_transitions, make_variational_module
from support.helpers import SMALL_RUN_OVERRIDES, read_checkpoint
from torch.distributions import Normal, kl_divergence

from inferl import train
from inferl.datamodules.interface import TrainingCounters
from inferl.modules.rules.registry import make_rule_settings
from inferl.modules.settings import OptimSettings

CONVERGED_RULE = make_rule_settings(
    gates="settled", presynaptic="settled", sweeps=200, tolerance=0, steps=500, rate=0.2
)
RULES = {
    "bp": make_rule_settings(name="bp"),
    "equilibrium": replace(CONVERGED_RULE, solver="equilibrium"),
    "gradient": replace(CONVERGED_RULE, solver="gradient"),
}


def split_layers(parameters):
    """Return the weights and biases of a 3-5-2 network, keeping any leading dimensions."""
    weight_1, bias_1, weight_2, bias_2 = parameters.split([15, 5, 10, 2], -1)
    return weight_1.unflatten(-1, (3, 5)), bias_1, weight_2.unflatten(-1, (5, 2)), bias_2


@pytest.mark.parametrize(
    ("backend_name", "rule_name"), [("compiled", "bp"), *(("torch", name) for name in RULES)]
)
@pytest.mark.parametrize("prior", ["flat", "gaussian"])
def test_elbo_gradient_matches_autograd(backend_name, prior, rule_name):
    rule = RULES[rule_name]
    settings = {"sigma": 0.5, "kl_weight": 0.7, "prior_scale": 0.3, "initial_scale": 0.1}
    module = make_variational_module(
        backend_name=backend_name, rule=rule, batch_size=7, prior=prior, **settings
    )
    batch = make_random_transitions(7)
    module.learn(batch, TrainingCounters(steps=1, updates=5))

    flat = module.online.flat.detach().clone().requires_grad_()
    mean, rho = flat.chunk(2)
    posterior = Normal(mean, torch.nn.functional.softplus(rho))
    noise = torch.as_tensor(module.online.get_noise(5))
    weight_1, bias_1, weight_2, bias_2 = split_layers(mean + posterior.scale * noise)
    prediction = torch.tensor(batch.observation) @ weight_1 + bias_1

    def compute_energy(hidden):
        q_values = (hidden.tanh() @ weight_2 + bias_2)[range(7), batch.action]
        td_errors = q_values - torch.tensor(batch.reward)
        return 0.5 * td_errors.square().sum() + 0.5 * (hidden - prediction).square().sum()

    hidden = prediction
    for _ in range(0 if rule.name == "bp" else 500):
        hidden = hidden.detach().requires_grad_()
        hidden = (hidden - 0.2 * torch.autograd.grad(compute_energy(hidden), hidden)[0]).detach()
    if prior == "flat":
        kl_term = -posterior.entropy().sum()
    else:
        gaussian_prior = Normal(*torch.tensor([0, 0.3], dtype=torch.float64))
        kl_term = kl_divergence(posterior, gaussian_prior).sum()
    (expected,) = torch.autograd.grad(compute_energy(hidden) / 0.5**2 + 0.7 * kl_term, flat)
    torch.testing.assert_close(module.online.flat.grad, expected, rtol=1e-6, atol=1e-6)

    metrics = module.metrics(TrainingCounters())
    loss = compute_energy(prediction).item()
    assert metrics["vi_loss"] == pytest.approx(loss / 0.5**2 + 0.7 * kl_term.item())
    assert metrics["bellman_error"] == pytest.approx(2 * loss / 7)
    assert metrics["entropy"] == pytest.approx(posterior.entropy().sum().item())
    assert (metrics["scale_1"], metrics["scale_2"]) == pytest.approx((0.1, 0.1))


def test_linear_regression_converges_to_mean_field_optimum():
    """The optimum has the exact posterior's means, and variances of 1 / diag(precision)."""
    batch = make_random_transitions(20, action_count=1)
    batch.observation[:, 1] += batch.observation[:, 0]  # correlated, so mean-field is not exact
    optim = OptimSettings(lr=0.03, decay_steps=3000, final_share=0.02)
    module = make_variational_module(
        hidden_sizes=(),
        backend_name="compiled",
        optim=optim,
        action_count=1,
        sigma=0.5,
        prior_scale=0.4,
        target_draw="mean",
    )
    history = []
    for step in range(6000):
        module.learn(batch, TrainingCounters(steps=step, updates=step))
        history.append(torch.stack([module.online.mean, module.online.scale]))
    mean, scale = torch.stack(history[3000:]).mean(0).numpy()

    design_matrix = np.column_stack([batch.observation, np.ones(20)])
    precision = design_matrix.T @ design_matrix / 0.5**2 + np.eye(4) / 0.4**2
    expected_mean = np.linalg.solve(precision, design_matrix.T @ batch.reward / 0.5**2)
    assert mean == pytest.approx(expected_mean, abs=0.01)
    assert scale == pytest.approx(np.diag(precision) ** -0.5, rel=0.05)


@pytest.mark.parametrize("backend_name", ["torch", "compiled"])
def test_local_reparameterization_matches_weight_sampling(backend_name):
    module = make_variational_module(backend_name=backend_name, initial_scale=0.3)
    observation = np.array([1.0, -2, 0.5])
    noise = torch.randn(20_000, 32, generator=torch.Generator().manual_seed(0))
    weight_1, bias_1, weight_2, bias_2 = split_layers(module.online.mean + 0.3 * noise)
    hidden = (torch.tensor(observation) @ weight_1 + bias_1).tanh()
    q_values = (hidden[:, None] @ weight_2)[:, 0] + bias_2
    assert module.predict_value_std(observation) == pytest.approx(q_values.std(0).numpy(), rel=0.07)

    # Each update samples new noise for the same transition.
    batch = make_random_transitions(1, discount=1.0)
    batch = batch._replace(next_observation=observation[None], reward=np.zeros(1))
    td_targets = [
        module.targets(batch, TrainingCounters(updates=update)).item() for update in range(1500)
    ]
    max_q_values = q_values.max(1).values
    assert np.mean(td_targets) == pytest.approx(max_q_values.mean().item(), abs=0.05)
    assert np.std(td_targets) == pytest.approx(max_q_values.std().item(), abs=0.05)


def test_only_gaussian_prior_bounds_scales_of_unused_weights():
    overrides = {
        # No episode visits the upper right of this grid, so those inputs' weights are unused.
        "env.id": "inferl/DeepSea-v0",
        "env.kwargs.size": 3,
        "optim.lr": 0.03,
        "algo.prior_scale": 0.2,
        "algo.sigma": 0.1,  # at this lr, a smaller sigma makes the used weights' scales fluctuate
        "rule.name": "bp",
    }
    max_scales = {}
    for prior in ("gaussian", "flat"):
        run = train("vdqn", SMALL_RUN_OVERRIDES, overrides, f"algo.prior={prior}", steps=600)
        _, rho = read_checkpoint(run)["state_dict"]["online.flat"].chunk(2)
        max_scales[prior] = math.log1p(rho.max().exp())
    assert max_scales["gaussian"] < 0.3
    assert max_scales["flat"] > 2
