import numpy as np
import pytest
import torch
from gymnasium import spaces
from support.bandits import PPO, register_bandit
from support.helpers import assert_same_run

from inferl import load_agent, resume, train
from inferl.app.config.loading import load_config
from inferl.app.training.probing import probe_spaces
from inferl.datamodules.envs.actions import BoxDecoder
from inferl.datamodules.envs.observations import ObservationEncoder
from inferl.datamodules.envs.scaling import choose_action_scaling
from inferl.modules.objectives.distributions import Normal

TIMESTAMP = 1_700_000_000
FLOAT32_MAX = float(np.finfo(np.float32).max)
FLOAT64_MAX = float(np.finfo(np.float64).max)
SINH_1 = 1.1752012
TORCH_BACKPROP = {"net.backend": "torch", "rule.name": "bp"}  # needs no compilation


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (-2, 4, np.float32, [-2, 1, 4]),
        (3, 3, np.float32, [3, 3, 3]),
        (0, 1e10, np.float32, [0, 5e9, 1e10]),
        (1e20, 2e20, np.float64, [1e20, 1.5e20, 2e20]),
        (TIMESTAMP, TIMESTAMP + 60, np.float64, [TIMESTAMP, TIMESTAMP + 30, TIMESTAMP + 60]),
        (-np.inf, np.inf, np.float32, [-1, 0, 1]),
        (-FLOAT64_MAX, FLOAT64_MAX, np.float64, [-1, 0, 1]),
        (-65504, 65504, np.float16, [-1, 0, 1]),
        (-1e6, 1e6, np.float32, [-1e6, 0, 1e6]),
        (-1e12, 1e12, np.float32, [-SINH_1, 0, SINH_1]),
        (-100, np.inf, np.float32, [-SINH_1, 0, SINH_1]),
        (0, FLOAT32_MAX, np.float64, [0, 1, 1 + SINH_1]),
        (5, np.inf, np.float16, [5, 6, 6 + SINH_1]),
        (5, 1e12, np.float32, [5, 6, 6 + SINH_1]),
        (-np.inf, -5, np.float32, [-6 - SINH_1, -6, -5]),
    ],
)
def test_decoder_scales_by_bounds(low, high, dtype, expected):
    space = spaces.Box(low, high, (1,), dtype)
    decode = BoxDecoder(space, choose_action_scaling(space))
    actions = [decode(np.float32([output]))[0] for output in (-1, 0, 1)]
    np.testing.assert_allclose(actions, np.array(expected, dtype), rtol=0, atol=1e-6)
    for output in (-1e30, 1e30, np.nan):
        action = decode(np.float32([output]))
        assert space.contains(action) and np.isfinite(action).all()


def test_bounds_mode_scales_by_every_finite_bound():
    space = spaces.Box(np.float32([-1e10, 5]), np.float32([1e10, np.inf]))
    env = register_bandit(spaces.Discrete(1), space, [0], lambda *_: 0)
    decode = probe_spaces(load_config("ppo", [env, "env.action_scaling=bounds"])).decode
    assert decode(np.float32([0.5, 0])).tolist() == [5e9, 6]


def test_decoder_resolves_actions_near_large_single_bound():
    space = spaces.Box(1e9, np.inf, (1,))
    decode = BoxDecoder(space, choose_action_scaling(space))
    assert len({decode(np.float32([output]))[0] for output in (-0.5, -0.25, 0, 0.25, 0.5)}) == 5


@pytest.mark.parametrize("squash_mean", [False, True])
def test_ppo_learns_optimum_of_mixed_entries(squash_mean):
    low, high, optimum, scale = np.transpose(
        [
            (5, np.inf, 9, 4),
            (-np.inf, -5, -6.5, 1.5),
            (-1e12, 1e12, 2, 2),
            (0, 1e10, 7e9, 3e9),
            (TIMESTAMP, TIMESTAMP + 60, TIMESTAMP + 45, 20),
        ]
    )
    env = register_bandit(
        spaces.Discrete(1),
        spaces.Box(low, high, dtype=np.float64),
        [0],
        lambda _, action: -np.abs((action - optimum) / scale).sum(),
    )
    overrides = {"algo.squash_mean": squash_mean, "optim.lr": 0.01}
    run = train("ppo", PPO, env, TORCH_BACKPROP, overrides, steps=6000)
    np.testing.assert_array_less(np.abs(load_agent(run).act(0) - optimum) / scale, 0.25)


def test_partly_squashed_normal_matches_autograd():
    output = torch.tensor([[0.5, 2.0], [-1.0, -3.0]], requires_grad=True)
    action = torch.tensor([[0.1, 1.0], [0.3, -2.0]])
    log_std = torch.tensor([-0.5, 0.2])
    mean = torch.stack([output[:, 0].tanh(), output[:, 1]], 1)
    expected = torch.distributions.Normal(mean, log_std.exp()).log_prob(action).sum(1)
    expected.sum().backward()
    normal = Normal(action, log_std, True, torch.tensor([1.0, 0.0]))
    torch.testing.assert_close(normal.compute_log_prob(output.detach()), expected.detach())
    torch.testing.assert_close(normal.compute_score(output.detach()), output.grad)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32, np.uint32])
def test_rescale_separates_large_observations(dtype):
    timestamp_space = spaces.Box(TIMESTAMP, TIMESTAMP + 60, (1,), dtype)
    encode = ObservationEncoder(
        spaces.Dict(a=spaces.Box(0, 2, (1,)), b=spaces.Tuple([timestamp_space])), rescale=True
    )
    for offset, expected in ((0, -1), (15, -0.5), (60, 1)):
        observation = {"a": np.float32([2]), "b": (np.array([TIMESTAMP + offset], dtype),)}
        assert encode(observation).tolist() == [1, expected]


@pytest.mark.parametrize(
    ("preset", "timestamp_space", "overrides"),
    [
        ("ppo", spaces.Box(-np.inf, np.inf, (1,), np.float64), PPO),
        ("ppo", spaces.Box(0, 2 * 10**9, (1,), np.int32), {**PPO, "env.rescale": True}),
        ("reinforce", spaces.Box(0, 2**63 - 1, (1,), np.int64), {"algo.batch_size": 16}),
        (
            "dqn",
            spaces.Box(TIMESTAMP, TIMESTAMP + 60, (1,), np.int64),
            {"env.rescale": True, "algo.learning_starts": 300, "net.hidden": [16]},
        ),
    ],
)
def test_agent_separates_timestamps_across_resume(preset, timestamp_space, overrides):
    observations = [
        {"time": np.array([TIMESTAMP + offset], timestamp_space.dtype)} for offset in (0, 60)
    ]
    env = register_bandit(
        spaces.Dict(time=timestamp_space), spaces.Discrete(2), observations, np.equal
    )
    logging_overrides = {"log.progress": False, "log.every": 100, "diagnostics.every": None}
    settings = (overrides, env, TORCH_BACKPROP, logging_overrides)
    resumed = resume(train(preset, *settings, steps=300), steps=600)
    assert_same_run(resumed, train(preset, *settings, steps=600))
    agent = load_agent(resumed)
    assert [agent.act(observation) for observation in observations] == [0, 1]
