from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support.experience import STEP_COUNTER_ID, collect_experience
from support.helpers import SMALL_POLICY_OVERRIDES, assert_same_run, read_csv_rows

from inferl import BadInputError, evaluate, resume, train
from inferl.app.artifacts.source_hash import hash_sources
from inferl.app.config.loading import load_config
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.envs.frame_stack import FrameStack
from inferl.datamodules.replay import ReplayDataModule
from inferl.datamodules.settings import AtariSettings, Budget, EnvSettings, ReplaySettings

OVERRIDES = {**SMALL_POLICY_OVERRIDES["a2c"], "net.backend": "torch", "diagnostics.every": None}


class SampledEnv(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, observation_space):
        self.observation_space = observation_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def add_reward(env, amount=1, token=None):
    if token:
        raise ValueError(f"invalid token {token}")
    return gym.wrappers.TransformReward(env, lambda reward: reward + amount)


def test_wrappers_apply_in_order_with_arguments():
    clip = "{class_path: gymnasium.wrappers:ClipReward, init_args: {max_reward: 0.5}}"
    time = "gymnasium.wrappers:TimeAwareObservation"
    flatten = "gymnasium.wrappers.FlattenObservation"
    stack = "{class_path: gymnasium.wrappers:FrameStackObservation, init_args: {stack_size: 2}}"
    config = load_config("dqn", [f"env.wrappers=[{time}, {stack}, {flatten}, {clip}]"])
    env = make_env(replace(config.env, frame_stack=3))
    assert env.reset(seed=0)[0].shape == (3, 10)
    assert env.step(0)[1] == 0.5


def test_run_with_wrapper_object_and_frame_stack_resumes_exactly():
    wrappers = [lambda env: add_reward(env, 2)]
    overrides = {**OVERRIDES, "env.wrappers": wrappers, "env.frame_stack": 3}
    run = train("a2c", overrides, steps=60)
    resumed = resume(train("a2c", overrides, steps=50), {"env.wrappers": wrappers}, steps=60)
    assert_same_run(run, resumed)
    episode = read_csv_rows(run / "episodes.csv")[0]
    assert float(episode["return"]) == 3 * int(episode["length"])
    assert evaluate(run, episodes=1, objects=wrappers)["mean_return"] % 3 == 0


def test_frame_stack_matches_gymnasium():
    env = make_env(EnvSettings(STEP_COUNTER_ID, frame_stack=3))
    copying_env = gym.wrappers.TransformObservation(gym.make(STEP_COUNTER_ID), np.copy, None)
    expected_env = gym.wrappers.FrameStackObservation(copying_env, 3)
    assert env.observation_space == expected_env.observation_space
    for seed in (0, 1):
        np.testing.assert_array_equal(env.reset(seed=seed)[0], expected_env.reset(seed=seed)[0])
        for _ in range(4):
            np.testing.assert_array_equal(env.step(0)[0], expected_env.step(0)[0])


def test_frame_stack_keeps_categories_and_current_mask():
    parts = spaces.Tuple([spaces.Discrete(9, start=2), spaces.MultiDiscrete([5, 7])])
    space = spaces.Dict(parts=parts, action_mask=spaces.MultiBinary(2))
    env = FrameStack(SampledEnv(space), 2)
    first, second = env.reset(seed=0)[0], env.step(0)[0]
    assert env.observation_space.contains(second)
    assert env.observation_space["parts"][1] == spaces.MultiDiscrete([[5, 7], [5, 7]])
    assert second["action_mask"].shape == (2,)
    np.testing.assert_array_equal(second["parts"][1][0], first["parts"][1][1])


def test_reward_wrapper_changes_atari_training_reward():
    wrappers = [{"class_path": f"{__name__}:add_reward", "init_args": {"amount": -3}}]
    env = EnvSettings("Pong-ram-v4", wrappers=wrappers, atari=AtariSettings(noops=0))
    result = collect_experience(ReplayDataModule, ReplaySettings(), Budget(steps=2), env=env)
    assert result.datamodule.buffer[:].reward.tolist() == [-1, -1]


def test_unsupported_entry_error_names_a_working_wrapper():
    def make_text_env():
        return SampledEnv(spaces.Dict(mission=spaces.Text(5), cell=spaces.Discrete(3)))

    with pytest.raises(BadInputError, match="'mission' is a Text space") as error:
        train("a2c", OVERRIDES, env=make_text_env, out="run")
    assert not Path("run").exists()
    suggestion = str(error.value).split("'")[-2]
    train("a2c", OVERRIDES, suggestion, env=make_text_env, steps=1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.wrappers=[missing:Wrapper]", "env.wrappers: cannot apply 'missing:Wrapper'"),
        ("env.wrappers=[builtins:str]", "which is no Env"),
        ("env.wrappers=[{class_path: a:B, init_args: {token: s3cr3t}}]", "contains a credential"),
        ("env.id=Unknown-v0", "write env.id=MODULE:Unknown-v0"),
    ],
)
def test_invalid_environment_is_rejected(override, message):
    with pytest.raises(BadInputError, match=message):
        train("a2c", override)


def test_wrapper_error_is_redacted(monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t-value")
    wrapper = {"class_path": f"{__name__}:add_reward", "init_args": {"token": "${oc.env:TOKEN}"}}
    with pytest.raises(BadInputError, match=r"invalid token \$\{oc.env:TOKEN\}"):
        make_env(EnvSettings(wrappers=[wrapper]))


@pytest.mark.parametrize("name", ["local_wrapper:wrap", "local_wrapper.wrap"])
def test_source_hash_covers_wrappers(name):
    Path("local_wrapper.py").write_text("def wrap(env): return env")
    assert "local_wrapper" in hash_sources(load_config("dqn", [f"env.wrappers=[{name}]"]))
