import math

import numpy as np
import pytest
import torch
from support.algorithm_modules import get_last_loss, make_exploration_context, mock_learners
from support.helpers import SMALL_RUN_OVERRIDES, needs_gpu

from inferl import BadInputError, evaluate, load_agent, train
from inferl.datamodules.interface import NetworkSpec, TrainingCounters, Transitions
from inferl.modules.dqn import DQN, DoubleDQN
from inferl.modules.rules.registry import make_rule_settings
from inferl.modules.settings import (
    EpsilonSettings,
    NetSettings,
    OptimSettings,
    QSettings,
)

FAST_LEARNING_OVERRIDES = {
    **SMALL_RUN_OVERRIDES,
    "algo.buffer_size": 1000,
    "optim.lr": 0.01,
    "eval.every": None,
    "diagnostics.every": None,
}
RULE_OVERRIDES = {
    "bp": {"rule.name": "bp"},
    "sequential": {},
    "gradient": {"rule.solver": "gradient", "rule.rate": 0.2, "trainer.precision": 64},
}


def make_single_state_module(algorithm_class, backend_name="torch", **settings):
    """Build a module with online Q-values (1, 5, 2) and target Q-values (30, 10, 20)."""
    net = NetSettings(hidden=[], backend=backend_name)
    module = algorithm_class(
        QSettings(**settings), net, make_rule_settings(), OptimSettings(), NetworkSpec(1, 3), seed=0
    )
    module.online.flat.data = torch.tensor([0.0, 0, 0, 1, 5, 2])
    module.target.flat.data = torch.tensor([0.0, 0, 0, 30, 10, 20])
    module.setup_backend()
    mock_learners(module)
    return module


def capture_loss(module, env_steps=1):
    """Train on two transitions, of which the second is terminal, and return the loss."""
    observation = np.zeros((2, 1), np.float32)
    action = np.array([0, 2])
    reward = np.array([1.0, 3.0])
    discount = np.array([0.5, 0.0])
    batch = Transitions(observation, action, reward, discount, observation, np.arange(2))
    module.learn(batch, TrainingCounters(steps=env_steps))
    return get_last_loss(module)


@pytest.mark.parametrize("backend_name", ["torch", "compiled"])
@pytest.mark.parametrize(
    ("algorithm_class", "loss_name", "expected_targets"),
    [
        (DQN, "squared", [1 + 0.5 * 30, 3]),
        (DoubleDQN, "squared", [1 + 0.5 * 10, 3]),
        (DoubleDQN, "clamp", [[6, 5, 2], [1, 5, 3]]),
    ],
)
def test_td_targets_match_expected_values(
    backend_name, algorithm_class, loss_name, expected_targets
):
    module = make_single_state_module(algorithm_class, backend_name, loss=loss_name)
    assert capture_loss(module).target.tolist() == expected_targets


@pytest.mark.parametrize(
    ("settings", "expected_losses"),
    [
        ({}, [12.5, 0.5]),
        ({"loss": "huber", "huber_delta": 2.0}, [8, 0.5]),
        ({"reduction": "mean", "batch_size": 4}, [3.125, 0.125]),
    ],
)
def test_td_loss_matches_expected_values(settings, expected_losses):
    loss = capture_loss(make_single_state_module(DoubleDQN, **settings))
    assert loss.compute_loss(torch.tensor([[1.0, 5, 2]] * 2)).tolist() == expected_losses


@pytest.mark.parametrize("backend_name", ["torch", "compiled"])
@pytest.mark.parametrize(
    ("tau", "env_steps", "expected_q_value"),
    [(1.0, 10, 30), (1.0, 11, 1), (0.5, 11, 15.5), (0.5, 21, 8.25)],
)
def test_target_updates_are_scheduled_by_env_steps(backend_name, tau, env_steps, expected_q_value):
    module = make_single_state_module(DQN, backend_name, target_every=10, tau=tau)
    for _ in range(2):
        capture_loss(module, env_steps)
    assert module.target.flat[3] == expected_q_value


def test_epsilon_schedules_match_expected_values():
    exponential = EpsilonSettings("exponential", 1.0, 0.01, 500)
    assert exponential.compute_epsilon(1000, 0) == pytest.approx(0.01 + 0.99 * math.exp(-2))
    per_episode = EpsilonSettings("linear", 1.0, 0.1, 30, "episodes")
    epsilons = [per_episode.compute_epsilon(999, episode_count) for episode_count in (0, 10, 60)]
    assert epsilons == pytest.approx([1, 0.7, 0.1])


def test_explore_samples_uniform_actions_with_probability_epsilon():
    module = make_single_state_module(DQN, epsilon=EpsilonSettings(start=0.3, end=0.3))
    actions = module.explore(make_exploration_context(np.zeros((30_000, 1))))
    assert np.bincount(actions) / len(actions) == pytest.approx([0.1, 0.8, 0.1], abs=0.01)


def test_predict_value_std_rejects_point_estimate():
    with pytest.raises(BadInputError, match="no posterior"):
        load_agent(train("dqn", SMALL_RUN_OVERRIDES, steps=1)).spread(np.zeros(4))


@pytest.mark.parametrize("rule_overrides", RULE_OVERRIDES.values(), ids=RULE_OVERRIDES)
@pytest.mark.parametrize("overrides", [{}, {"algo.n_step": 3, "env.num_envs": 3}], ids=str)
def test_dqn_bootstraps_after_truncation(rule_overrides, overrides):
    task = {"env.id": "toy_envs:ConstantReward-v0", "algo.gamma": 0.9, "algo.epsilon.end": 1.0}
    schedule = {"steps": 2500, "optim.decay_steps": 2500, "log.every": 2500}
    run = train("ddqn", FAST_LEARNING_OVERRIDES, rule_overrides, task, overrides, schedule)
    assert load_agent(run).values([1.0]) == pytest.approx([10, 10], abs=0.2)


def test_dqn_does_not_bootstrap_after_termination():
    task = {"env.id": "toy_envs:ConstantReward-v0", "env.kwargs.ends": True}
    run = train("dqn", FAST_LEARNING_OVERRIDES, task, steps=500)
    assert load_agent(run).values([1.0]) == pytest.approx([1, 1], abs=0.05)


@pytest.mark.parametrize(
    ("space_type", "arguments"),
    [
        ("discrete", ""),
        ("tuple", "algo.loss=huber net.activation=tanh"),
        ("dict", "algo.tau=0.1 algo.target_every=1 algo.reduction=mean"),
        ("discrete", "net.backend=torch algo.loss=clamp rule.presynaptic=settled rule.sweeps=2"),
        (
            "discrete",
            "rule.name=bp trainer.precision=bf16-mixed optim.name=rmsprop optim.clip_norm=1",
        ),
        ("discrete", "rule.name=bp optim.name=sgd optim.momentum=0.5 trainer.precision=64"),
        pytest.param("discrete", "trainer.accelerator=gpu", marks=needs_gpu),
    ],
)
def test_dqn_learns_spaces_with_negative_start(space_type, arguments):
    task = {"env.id": "toy_envs:Identity-v0", "env.kwargs.kind": space_type}
    overrides = {**FAST_LEARNING_OVERRIDES, "diagnostics.every": 1000}  # the first update
    run = train("ddqn", overrides, task, arguments.split(), steps=400)
    assert evaluate(run, episodes=30)["mean_return"] == 1
    if space_type == "discrete":
        agent = load_agent(run)
        assert [agent.act(observation) for observation in (-1, 0, 1)] == [-1, 0, 1]
