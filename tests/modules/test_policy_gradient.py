import math

import numpy as np
import pytest
from support.algorithm_modules import (
    FAST_POLICY_OVERRIDES,
    make_exploration_context,
    make_policy_module,
)
from support.helpers import SMALL_POLICY_OVERRIDES, needs_gpu

from inferl import BadInputError, evaluate, load_agent, train

ALGORITHM_OVERRIDES = {
    "cem": {"algo.batch_size": 30, "algo.epochs": 1},
    "reinforce": {"algo.batch_size": 16},
    "a2c": {"algo.rollout_steps": 16},
    "ppo": {"algo.rollout_steps": 128, "algo.epochs": 4, "algo.batch_size": 32},
}
RULE_OVERRIDES = {
    "bp": {"rule.name": "bp"},
    "sequential": {},
    "gradient": {
        "rule.solver": "gradient",
        "rule.rate": 0.2,
        "rule.steps": 12,
        "net.backend": "torch",
    },
    "gpu": pytest.param({"trainer.accelerator": "gpu", "diagnostics.every": 1000}, marks=needs_gpu),
}


def train_policy(preset, *overrides, **values):
    return train(preset, FAST_POLICY_OVERRIDES, ALGORITHM_OVERRIDES[preset], *overrides, **values)


def test_explore_samples_categorical_policy():
    module = make_policy_module("ppo", "algo.output_scale=2")
    actions = module.explore(make_exploration_context(np.ones((20_000, 4))))
    probabilities = np.exp(module.compute_log_probs(np.ones((2, 4)), np.arange(2)))
    assert abs(probabilities[0] - 0.5) > 0.1
    np.testing.assert_allclose(np.bincount(actions) / len(actions), probabilities, atol=0.01)


def test_explore_samples_gaussian_policy_with_squashed_mean():
    overrides = {"algo.output_scale": 5, "algo.squash_mean": True, "algo.initial_std": 0.3}
    module = make_policy_module("ppo", "env.id=InvertedPendulum-v5", overrides)
    actions = module.explore(make_exploration_context(np.ones((20_000, 4))))
    expected_mean = math.tanh(module.online.predict_outputs(np.ones((1, 4))).item())
    assert (actions.mean(), actions.std()) == pytest.approx((expected_mean, 0.3), abs=0.01)


@pytest.mark.parametrize("rule_overrides", RULE_OVERRIDES.values(), ids=RULE_OVERRIDES)
@pytest.mark.parametrize("preset", ALGORITHM_OVERRIDES)
def test_categorical_policy_learns_identity_mapping(preset, rule_overrides):
    agent = load_agent(
        train_policy(preset, rule_overrides, "env.id=toy_envs:Identity-v0", steps=1200)
    )
    assert [agent.act(observation) for observation in (-1, 0, 1)] == [-1, 0, 1]


@pytest.mark.parametrize("rule_overrides", RULE_OVERRIDES.values(), ids=RULE_OVERRIDES)
@pytest.mark.parametrize("preset", ALGORITHM_OVERRIDES)
def test_gaussian_policy_learns_optimal_action_within_bounds(preset, rule_overrides):
    observations = [1] if preset == "cem" else [-1, 1]  # CEM's elites may all share one observation
    env = {"id": "toy_envs:ContinuousTarget-v0", "kwargs": {"cues": observations}, "num_envs": 4}
    run = train_policy(preset, rule_overrides, "optim.decay_steps=2000", env=env, steps=2000)
    agent = load_agent(run)
    for observation in observations:
        np.testing.assert_allclose(agent.act([observation]), [[25 + 3 * observation, 10]], atol=1)


def test_policy_with_offset_observations_acts_identically_after_evaluation():
    env = {"id": "toy_envs:ContinuousTarget-v0", "kwargs": {"offset": 1000}, "num_envs": 4}
    run = train_policy("ppo", "eval.every=1000", env=env, steps=3000)
    agent = load_agent(run)
    actions = [agent.act([x]).tolist() for x in (999, 1001)]
    np.testing.assert_allclose(actions, [[[22, 10]], [[28, 10]]], atol=1)
    agent.evaluate(20, 0, 0)  # evaluation must leave the observation statistics unchanged
    assert [agent.act([x]).tolist() for x in (999, 1001)] == actions
    assert [load_agent(run).act([x]).tolist() for x in (999, 1001)] == actions
    assert evaluate(run)["mean_return"] > -1


def test_predict_values_rejects_policy_without_critic():
    agent = load_agent(train("cem", SMALL_POLICY_OVERRIDES["cem"], steps=5))
    with pytest.raises(BadInputError, match="no value function"):
        agent.values([0, 0, 0, 0])
