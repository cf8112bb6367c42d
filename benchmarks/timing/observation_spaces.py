"""Compares the throughput with that of Stable-Baselines3 (SB3) on structured observations.

Both libraries train the same layers with the same schedule. The ratios use CPU time, and exclude
start-up and a warm-up. The MiniGrid rows need `minigrid`.
"""

import tempfile
import time
from argparse import Namespace

import gymnasium as gym
import numpy as np
import torch
from common import print_table
from gymnasium import spaces
from pytorch_lightning import Callback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from timing.throughput import build_sb3_model
from torch import nn

from inferl import train
from inferl.app.config.loading import load_config
from inferl.app.training.trainer import limit_threads
from inferl.datamodules.envs.factory import make_env

VECTOR_SIZE = 8
EPISODE_LENGTH = 100
DQN = "dqn algo.learning_starts=64 algo.buffer_size=2000 algo.epsilon.start=0.05"
PPO = "ppo algo.rollout_steps=512"
DICT = f"env.id={__name__}:RandomDict-v0 env.kwargs.side="
MINIGRID = "env.id=minigrid:MiniGrid-Empty-5x5-v0 env.wrappers=[minigrid.wrappers:ImgObsWrapper]"
DISCRETE = f"env.id={__name__}:RandomDiscrete-v0 env.kwargs.state_count="
# Each task has its settings, the steps of the warm-up, and the steps that are timed.
TASKS = {
    "Dict of a 3×8×8 image and a vector, DQN": (f"{DQN} {DICT}8", 200, 400),
    "Dict of a 3×8×8 image and a vector, PPO": (f"{PPO} {DICT}8", 512, 1536),
    "Dict of a 3×16×16 image and a vector, DQN": (f"{DQN} {DICT}16", 100, 200),
    "Dict of a 3×16×16 image and a vector, PPO": (f"{PPO} {DICT}16", 512, 1024),
    "MiniGrid-Empty-5x5, DQN": (f"{DQN} {MINIGRID}", 300, 600),
    "MiniGrid-Empty-5x5, PPO": (f"{PPO} {MINIGRID}", 512, 1536),
    "Discrete(5,000), DQN": (f"{DQN} {DISCRETE}5000", 100, 200),
    "Discrete(50,000), DQN": (f"{DQN} {DISCRETE}50000", 70, 30),
}


class RandomObservations(gym.Env):
    """Cycles through samples of `observation_space`, so that a step costs almost nothing."""

    def __init__(self, observation_space: gym.Space) -> None:
        self.observation_space = observation_space
        self.action_space = spaces.Discrete(4)
        observation_space.seed(0)
        self._samples = [observation_space.sample() for _ in range(2 * EPISODE_LENGTH)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._index = int(self.np_random.integers(EPISODE_LENGTH))
        return self._samples[self._index], {}

    def step(self, action):
        self._index += 1
        return self._samples[self._index], float(action == self._index % 4), False, False, {}


def make_dict_env(side: int) -> RandomObservations:
    image = spaces.Box(0, 255, (3, side, side), np.uint8)
    return RandomObservations(spaces.Dict(image=image, vector=spaces.Box(-1, 1, (VECTOR_SIZE,))))


def make_discrete_env(state_count: int) -> RandomObservations:
    return RandomObservations(spaces.Discrete(state_count))


gym.register("RandomDict-v0", make_dict_env, max_episode_steps=EPISODE_LENGTH)
gym.register("RandomDiscrete-v0", make_discrete_env, max_episode_steps=EPISODE_LENGTH)


class SmallImageExtractor(BaseFeaturesExtractor):
    """inferl's default first layer: 16 filters of 3×3, and 64 units for any vector."""

    def __init__(self, space: gym.Space) -> None:
        is_dict = isinstance(space, spaces.Dict)
        channels, height, width = (space["image"] if is_dict else space).shape
        super().__init__(space, 16 * (height - 2) * (width - 2) + 64 * is_dict)
        self.convolution = nn.Sequential(nn.Conv2d(channels, 16, 3), nn.Flatten())
        self.dense = nn.Linear(VECTOR_SIZE, 64) if is_dict else None

    def forward(self, observations):
        if self.dense is None:
            return self.convolution(observations).relu()
        branches = [self.convolution(observations["image"]), self.dense(observations["vector"])]
        return torch.cat(branches, 1).relu()


class CpuTimer(Callback):
    """Records the CPU time after each training step, by environment step."""

    def __init__(self) -> None:
        self.seconds_by_step: dict[int, float] = {}

    def on_train_batch_end(self, trainer, *_) -> None:
        self.seconds_by_step.setdefault(trainer.datamodule.progress.steps, time.process_time())


def measure_inferl(arm: str, warm_up_steps: int, timed_steps: int) -> float:
    """Return the steps per CPU second."""
    timer = CpuTimer()
    step_count = warm_up_steps + timed_steps
    preset, *overrides = arm.split()
    quiet = [
        "wandb.mode=disabled",
        "log.progress=false",
        "eval.every=None",
        "diagnostics.every=None",
    ]
    with tempfile.TemporaryDirectory() as directory:
        schedule = {"steps": step_count, "log.every": warm_up_steps, "out": directory}
        train(preset, overrides, quiet, schedule, "threads=1", callbacks=[timer])
    return timed_steps / (timer.seconds_by_step[step_count] - timer.seconds_by_step[warm_up_steps])


def measure_sb3(arm: str, warm_up_steps: int, timed_steps: int, **model_options) -> float:
    """Return the steps per CPU second."""
    preset, *overrides = arm.split()
    config = load_config(preset, [overrides])
    with make_env(config.env) as env:
        space = env.observation_space
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    policy_kwargs = {}
    if isinstance(space, spaces.Dict) or len(space.shape) == 3:
        policy_kwargs["features_extractor_class"] = SmallImageExtractor
        if preset == "ppo":  # inferl's actor and critic share no layers
            policy_kwargs["share_features_extractor"] = False
    with limit_threads(1):
        model = build_sb3_model(config, "cpu", policy, **model_options, **policy_kwargs)
        model.learn(warm_up_steps)
        start_time = time.process_time()
        model.learn(timed_steps, reset_num_timesteps=False)
        return timed_steps / (time.process_time() - start_time)


def benchmark_observations(options: Namespace) -> None:
    rows = []
    for label, (arm, *step_counts) in TASKS.items():
        baseline = measure_sb3(arm, *step_counts)
        speeds = [measure_inferl(f"{arm} rule.name={rule}", *step_counts) for rule in ("pc", "bp")]
        cells = (f"{speed:,.0f} ({speed / baseline:.1f}×)" for speed in speeds)
        rows.append([label, f"{baseline:,.0f}", *cells])
    print_table(["Steps per CPU second", "SB3", "PC", "Backprop"], rows)
