import pytest
import torch
from support.algorithm_modules import make_random_transitions, make_variational_module
from support.helpers import SMALL_POLICY_OVERRIDES, SMALL_RUN_OVERRIDES, read_checkpoint

from inferl import train
from inferl.datamodules.interface import TrainingCounters
from inferl.modules.objectives.losses import ActionValueLoss
from inferl.modules.settings import OptimSettings


@pytest.mark.parametrize("backend_name", ["torch", "compiled"])
def test_only_apply_gradient_changes_parameters_and_metrics(backend_name):
    module = make_variational_module(backend_name=backend_name, optim=OptimSettings("sgd", lr=1e-8))
    backend = module.backend
    batch = make_random_transitions(7)
    weights = backend.per_row(module.row_weights(batch))
    loss = ActionValueLoss(
        backend.as_index_array(batch.action), backend.per_row(batch.reward), weights, 1.0
    )
    counters = TrainingCounters()
    initial_parameters = module.online.flat.detach().clone()

    learner = module.learners["online"]
    learner.compute_gradient(backend.as_float_array(batch.observation), loss, counters)
    gradient = torch.asarray(learner.gradient, copy=True)
    assert gradient.any()
    assert torch.equal(module.online.flat, initial_parameters)
    assert "loss" not in module.metrics(counters)

    learner.apply_gradient(counters)
    torch.testing.assert_close(module.online.flat.data, initial_parameters - 1e-8 * gradient)
    assert module.metrics(counters)["gradient_norm"] == pytest.approx(gradient.norm().item())


def test_lr_schedule_matches_expected_values():
    optim = OptimSettings(lr=2.0, decay_steps=100, final_share=0.25)
    assert [optim.compute_lr(env_steps) for env_steps in (0, 50, 500)] == [2, 1.25, 0.5]


def train_parameters(preset, *overrides, **values):
    return read_checkpoint(train(preset, *overrides, **values))["state_dict"]["online.flat"]


def test_clip_norm_bounds_parameter_change():
    overrides = {"optim": {"name": "sgd", "lr": 1.0, "clip_norm": 0.01}, "rule.name": "bp"}
    before = train_parameters("dqn", SMALL_RUN_OVERRIDES, overrides, steps=29)
    after = train_parameters("dqn", SMALL_RUN_OVERRIDES, overrides, steps=30)  # the first update
    assert (after - before).norm().item() == pytest.approx(0.01, rel=1e-3)


def test_microbatch_update_matches_full_batch(monkeypatch):
    overrides = {
        **SMALL_POLICY_OVERRIDES["reinforce"],
        "env.id": "Pendulum-v1",
        "updates": 2,
        "net.backend": "torch",
        "rule.sweeps": 2,
        "optim.name": "sgd",
        "trainer.precision": 64,
    }
    expected = train_parameters("reinforce", overrides)
    monkeypatch.setattr("inferl.modules.networks.architecture.MAX_MICROBATCH_ACTIVATIONS", 5000)
    torch.testing.assert_close(train_parameters("reinforce", overrides), expected)
