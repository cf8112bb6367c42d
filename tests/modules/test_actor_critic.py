import math

import numpy as np
import pytest
import torch
from support.algorithm_modules import FAST_POLICY_OVERRIDES, get_last_loss, make_policy_module

from inferl import load_agent, train
from inferl.datamodules.interface import Minibatch, TrainingCounters


@pytest.mark.parametrize(
    ("arguments", "expected_policy_loss", "expected_value_loss"),
    [
        ("", -(1.2 * 2 + 0.5 * 1 - 0.8 * 4) / 3, (1 + 4 + 9) / 3),
        ("algo.reduction=sum algo.critic.loss=sse", 0.05 * 0.3, (1 + 4 + 9) / 2),
        ("algo.entropy_bonus=0.5", 0.1 - 0.5 * math.log(2), 14 / 3),
    ],
)
def test_ppo_losses_match_expected_values(arguments, expected_policy_loss, expected_value_loss):
    module = make_policy_module("ppo", *arguments.split())
    ratios = np.array([1.5, 0.5, 0.5])
    batch = Minibatch(
        observation=np.zeros((3, 4)),
        action=np.array([0, 1, 0]),
        advantage=np.array([2.0, 1, -4]),
        log_probability=np.log(0.5 / ratios),
        value_target=np.array([1.0, 2, 3]),
        size=3,
    )
    module.learn(batch, TrainingCounters())
    policy_loss = get_last_loss(module).compute_loss(torch.zeros(3, 2)).sum()
    value_loss = get_last_loss(module, "critic").compute_loss(torch.zeros(3, 1)).sum()
    assert policy_loss == pytest.approx(expected_policy_loss, rel=1e-4)
    assert value_loss == pytest.approx(expected_value_loss)


@pytest.mark.parametrize(("terminates", "expected_value"), [(False, 1 / (1 - 0.8)), (True, 1)])
def test_critic_bootstraps_only_after_truncation_in_raw_reward_units(terminates, expected_value):
    env = {"id": "toy_envs:ConstantReward-v0", "kwargs": {"ends": terminates}}
    overrides = {"algo.gamma": 0.8, "algo.rollout_steps": 5, "optim.decay_steps": 1500}
    agent = load_agent(train("a2c", FAST_POLICY_OVERRIDES, overrides, env=env, steps=1500))
    assert agent.values([1]) == pytest.approx(expected_value, rel=0.05)
