"""Whole runs on composite, coded and large observations: learning, resuming and export."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from support.bandits import PPO, register_bandit
from support.helpers import assert_same_run, read_checkpoint

from inferl import export, load_agent, resume, train

COMMON = {
    "net.backend": "torch",
    "net.hidden": [16],
    "optim.lr": 0.01,
    "env.num_envs": 8,
    "log.progress": False,
    "log.every": 40,
    "eval.every": None,
    "diagnostics.every": None,
}
Q_LEARNING = {"algo.learning_starts": 100, "algo.train_every": 8, "algo.batch_size": 32}
DICT_SPACE = spaces.Dict(
    grid=spaces.Box(0, 255, (5, 5, 2), np.uint8),
    speed=spaces.Box(-np.inf, np.inf, (1,)),
    stack=spaces.Box(0, 255, (2, 5, 6, 2), np.uint8),
    turn=spaces.Discrete(3, start=1),
)
CONVOLUTION = {"net.conv": [[4, 3, 2]]}


def make_grid(bit):
    grid = np.ones((5, 5, 2), np.uint8)
    grid[2, 1, 0] = 2 + 8 * bit
    return grid


def register_dict_bandit():
    """The optimal action depends on one code of the grid, and on a large entry of the vector."""
    stack = np.arange(120, dtype=np.uint8).reshape(2, 5, 6, 2)
    observations = [
        {"grid": make_grid(bit), "speed": np.float32([speed]), "stack": stack, "turn": 2}
        for bit in (0, 1)
        for speed in (1e6, 2e6)
    ]
    return register_bandit(DICT_SPACE, spaces.Discrete(4), observations, np.equal), observations


def test_ppo_learns_dict_with_images_and_exports():
    env, observations = register_dict_bandit()
    run = train("ppo", PPO, env, COMMON, CONVOLUTION, steps=1024)
    agent = load_agent(run)
    assert agent.module.online.architecture.sizes[1] == 16 + 64 + 16 + 64
    assert agent.act(observations).tolist() == [0, 1, 2, 3]

    samples = [*observations, *(DICT_SPACE.sample() for _ in range(3))]
    batch = {key: np.array([sample[key] for sample in samples]) for key in DICT_SPACE}
    encoded = np.array(list(map(agent.spaces.encode, samples)))
    expected = torch.tensor(agent.normalizer.normalize_observations(encoded))
    torch.testing.assert_close(agent.module.preprocessor(batch, "cpu"), expected)
    export(run, "policy.onnx")
    feeds = {f"observation.{key}": values for key, values in batch.items()}
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(["action"], feeds)
    assert actions.tolist() == agent.act(samples).tolist()


def test_q_learning_learns_dict_with_images_across_resume():
    env, observations = register_dict_bandit()
    settings = (env, COMMON, CONVOLUTION, Q_LEARNING, "rule.name=bp")
    run = resume(train("ddqn", *settings, steps=296), steps=800)
    assert_same_run(run, train("ddqn", *settings, steps=800))
    assert load_agent(run).act(observations).tolist() == [0, 1, 2, 3]
    copy = train("ddqn", *settings, init_from=run, steps=8)
    assert load_agent(copy).act(observations).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("space", "observations"),
    [
        (spaces.Box(-np.inf, np.inf, (1,)), np.float32([[1e6], [2e6]])),
        (spaces.Box(0, np.inf, (1,), np.float64), np.array([[1.7e9], [1.7e9 + 60]])),
        (DICT_SPACE["grid"], [make_grid(0), make_grid(1)]),
        (spaces.Discrete(50_000), [49_999, 0]),
    ],
)
def test_default_q_learning_separates_observations(space, observations):
    env = register_bandit(space, spaces.Discrete(2), observations, np.equal)
    overrides = {"net.hidden": []} if isinstance(space, spaces.Discrete) else {}
    agent = load_agent(train("dqn", env, COMMON, Q_LEARNING, overrides, "rule.name=bp", steps=400))
    assert [agent.act(observation) for observation in observations] == [0, 1]


def test_device_batches_equal_host_batches():
    """The statistics change at step 256, after the graph has been recorded."""
    env, _ = register_dict_bandit()
    settings = (env, COMMON, CONVOLUTION, Q_LEARNING, "optim.name=sgd", "optim.lr=0.001")
    host, device = (
        read_checkpoint(train("dqn", *settings, "rule.name=bp", f"net.backend={name}", steps=272))
        for name in ("torch", "graph")
    )
    torch.testing.assert_close(device["state_dict"], host["state_dict"])
