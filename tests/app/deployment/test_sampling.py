import numpy as np
import pytest
from gymnasium import spaces
from support.bandits import PPO, register_bandit
from support.helpers import SMALL_RUN_OVERRIDES

from inferl import evaluate, load_agent, train


def register_action_reward():
    """The reward is 1 for the action 6, and 0 for the action 5."""
    action_space = spaces.Discrete(2, start=5)
    return register_bandit(spaces.Discrete(1), action_space, [0], lambda _, action: action - 5)


def test_samples_follow_categorical_policy():
    overrides = "net.backend=torch", "algo.output_scale=1", "algo.normalise_observations=false"
    run = train("ppo", PPO, register_action_reward(), overrides, steps=1)
    agent = load_agent(run)
    probability = agent.module([0]).softmax(1)[0, 1].item()
    assert 0.05 < abs(probability - 0.5) < 0.45
    agent.rng = np.random.default_rng(0)
    assert agent.act([0] * 2000, sample=True).mean() - 5 == pytest.approx(probability, abs=0.04)

    result = evaluate(run, 300, sample=True)
    assert result["mean_return"] == pytest.approx(probability, abs=0.08)
    assert (
        evaluate(run, 50, sample=True, overrides="env.isolate=false")["returns"]
        == result["returns"][:50]
    )
    assert evaluate(run, 50, sample=True, seed=1)["returns"] != result["returns"][:50]
    assert evaluate(run, 50)["mean_return"] == round(probability)


def test_samples_follow_gaussian_policy():
    overrides = "net.backend=torch", "env.id=Pendulum-v1", "algo.initial_std=0.1"
    agent = load_agent(train("ppo", PPO, overrides, steps=1))
    agent.rng = np.random.default_rng(0)
    observations = np.zeros((2000, 3))
    deviations = agent.act(observations, sample=True) - agent.act(observations)
    assert deviations.std() == pytest.approx(0.2, rel=0.1)  # the bounds are ±2


def test_q_learning_samples_with_epsilon_of_checkpoint():
    overrides = "net.backend=torch", "algo.epsilon.end=0", "algo.learning_starts=1e9"
    run = train("dqn", SMALL_RUN_OVERRIDES, register_action_reward(), overrides, steps=100)
    agent = load_agent(run, "best")
    agent.rng = np.random.default_rng(0)
    is_greedy = agent.act([0] * 2000, sample=True) == agent.act(0)
    assert is_greedy.mean() == pytest.approx(0.75, abs=0.04)  # ε is 0.5
