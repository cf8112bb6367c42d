from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from support.bandits import PPO, register_bandit
from torch import nn

from inferl import BadInputError, export, load_agent, train


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(2, 4, batch_first=True)

    def forward(self, inputs):
        return self.gru(inputs.view(len(inputs), -1, 2))[0][:, -1]  # len() fixes the traced batch


class Branching(nn.Module):
    def forward(self, inputs):
        return inputs if inputs.isfinite().all() else torch.zeros_like(inputs)


class ModeDependent(nn.Module):
    def forward(self, inputs):
        return inputs if self.training else inputs + 1


def build_mode_dependent(shape, output_count):
    return nn.Sequential(nn.Linear(shape[0], 4), ModeDependent(), nn.Linear(4, output_count))


def build_recurrent(shape, output_count):
    return nn.Sequential(nn.Linear(shape[0], 4), Recurrent(), nn.Linear(4, output_count))


def build_branching(shape, output_count):
    return nn.Sequential(nn.Linear(shape[0], 4), Branching(), nn.Linear(4, output_count))


def assert_export_matches_agent(run, observations):
    agent = load_agent(run)
    session = onnxruntime.InferenceSession(export(run, "policy.onnx"))
    for batch in (observations[:1], observations):
        inputs = {
            f"observation.{key}": np.array([observation[key] for observation in batch])
            for key in batch[0]
        }
        (actions,) = session.run(["action"], inputs)
        expected = np.array([agent.act(observation) for observation in batch])
        np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-4)
    assert len(np.unique(actions, axis=0)) > 1
    return actions


def test_export_preserves_dtypes_and_scaling():
    space = spaces.Dict(
        codes=spaces.MultiDiscrete([3, 4], dtype=np.uint8),
        index=spaces.Discrete(3, start=-1, dtype=np.int32),
        time=spaces.Box(0, 2**32 - 1, (1,), np.uint32),
    )
    observations = [
        {
            "codes": np.uint8([1, 2]),
            "index": np.int32(-1),
            "time": np.uint32([1_700_000_000 + step]),
        }
        for step in (0, 20, 60)
    ]
    action_space = spaces.Box(
        np.float64([5, 1.7e9]), np.float64([np.inf, 1.7e9 + 60]), dtype=np.float64
    )
    env = register_bandit(space, action_space, observations, lambda *_: 0)
    run = train(
        "ppo",
        PPO,
        env,
        "algo.squash_mean=true",
        "algo.output_scale=1",
        "net.backend=torch",
        steps=128,
    )
    assert assert_export_matches_agent(run, observations).dtype == np.float64


def test_export_of_recurrent_network_takes_any_batch_size():
    observations = [{"index": np.int64(index)} for index in range(3)]
    action_space = spaces.Discrete(2, start=3, dtype=np.int16)
    env = register_bandit(
        spaces.Dict(index=spaces.Discrete(3)),
        action_space,
        observations,
        lambda index, action: action == 3 + index % 2,
    )
    overrides = f"net.layers={__name__}:build_recurrent", "rule.name=bp", "optim.lr=0.03"
    run = train("ppo", PPO, env, *overrides, steps=384)
    assert assert_export_matches_agent(run, observations).dtype == np.int16
    policy = torch.export.load(export(run, "policy.pt2")).module()
    assert (
        policy({"index": torch.arange(3)})["action"].tolist()
        == load_agent(run).act(observations).tolist()
    )


@pytest.mark.parametrize(
    ("builder", "name"),
    [
        ("build_branching", "policy.onnx"),
        ("build_branching", "policy.pt"),
        ("build_mode_dependent", "policy.onnx"),
    ],
)
def test_export_of_unsupported_network_writes_nothing(builder, name):
    run = train(
        "ppo", PPO, "env.id=Pendulum-v1", f"net.layers={__name__}:{builder}", steps=1, out="run"
    )
    with pytest.raises(BadInputError, match=r"^net\.layers: .* cannot be exported"):
        export(run, name)
    assert list(Path().iterdir()) == [Path("run")]
