"""Measures the steps per second of one run, in inferl and in Stable-Baselines3 (SB3).

An `arm` is a preset and its overrides, separated by spaces. `options` are those of speed.py.
"""

import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from functools import partial

import ale_py  # noqa: F401 (registers the games)
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

from inferl import train
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config.loading import load_config
from inferl.app.config.schema import Config
from inferl.app.reporting.metrics import SUMMARY_METRICS
from inferl.app.reporting.run_record import RunRecord
from inferl.app.training.trainer import limit_threads
from inferl.datamodules.envs.wrappers import apply_wrappers
from inferl.modules.settings import A2CSettings, PPOSettings, QSettings

# A steady-state run has this many equal intervals, of which the first is an untimed warm-up.
INTERVAL_COUNT = 4


def measure_inferl(
    arm: str, options: Namespace, *, steady_state: bool = False, use_cli: bool = False
) -> float:
    """Return inferl's steps per second. `steady_state` excludes warm-up, W&B and the last save."""
    preset, *overrides = arm.split()
    if steady_state:
        step_count = load_config(preset, [overrides]).steps
        overrides.append(f"log.every={round(step_count / INTERVAL_COUNT)}")
    with tempfile.TemporaryDirectory() as output_directory:
        overrides += [
            f"threads={options.threads}",
            f"trainer.accelerator={_get_device(options)}",
            f"wandb.mode={'disabled' if steady_state else 'offline'}",
            f"out={output_directory}",
        ]
        if use_cli:
            command = [sys.executable, "-m", "inferl", "train", preset, *overrides]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        else:
            train(preset, overrides)
        directory = RunDirectory(output_directory)
        if not steady_state:
            return SUMMARY_METRICS["steps_per_second"].compute_value(RunRecord(directory))
        timing_rows = np.loadtxt(directory.timing_path, delimiter=",", skiprows=1)[:INTERVAL_COUNT]
        timed_steps, timed_seconds = timing_rows[-1] - timing_rows[0]
        return timed_steps / timed_seconds


def measure_sb3(
    arm: str, step_count: int, options: Namespace, *, steady_state: bool = False
) -> float:
    """Return SB3's steps per second with the settings of `arm`, or NaN if SB3 lacks it."""
    preset, *overrides = arm.split()
    config = load_config(preset, [overrides])
    if not isinstance(config.algo, QSettings | A2CSettings):
        return np.nan
    with limit_threads(options.threads):
        model = build_sb3_model(config, _get_device(options))
        if steady_state:
            model.learn(round(step_count / INTERVAL_COUNT))
        warm_up_steps = model.num_timesteps
        start_time = time.perf_counter()
        model.learn(step_count - warm_up_steps, reset_num_timesteps=False)
        seconds = time.perf_counter() - start_time
    model.env.close()
    return (model.num_timesteps - warm_up_steps) / seconds


def _get_device(options: Namespace) -> str:
    return "cuda" if options.gpu else "cpu"


def build_sb3_model(
    config: Config, device: str, policy: str = "MlpPolicy", ppo_class: type = PPO, **policy_kwargs
) -> BaseAlgorithm:
    """Return SB3's algorithm with the settings of `config`. Atari has SB3's own policy."""
    algo = config.algo
    env_count = config.env.num_envs
    arguments = {"learning_rate": config.optim.lr, "seed": config.seed, "device": device}
    if "NoFrameskip" in config.env.id:  # both libraries default to the network of Mnih et al.
        workers = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
        env = make_atari_env(config.env.id, env_count, **(workers if env_count > 1 else {}))
        env = VecFrameStack(env, 4)
        arguments |= {"policy": "CnnPolicy", "env": env}
    else:
        activation = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[config.net.activation]
        policy_kwargs |= {"net_arch": config.net.hidden, "activation_fn": activation}
        # SB3 cannot use a Gymnasium VectorEnv, so it always steps separate environments.
        env = make_vec_env(
            partial(gym.make, config.env.id, **config.env.kwargs),
            env_count,
            wrapper_class=partial(apply_wrappers, settings=config.env),
        )
        if config.env.frame_stack > 1:
            env = VecFrameStack(env, config.env.frame_stack)
        arguments |= {"policy": policy, "env": env, "policy_kwargs": policy_kwargs}
    if isinstance(algo, QSettings):
        return DQN(
            **arguments,
            batch_size=algo.batch_size,
            buffer_size=min(algo.buffer_size, config.steps),
            learning_starts=algo.learning_starts,
            train_freq=max(algo.train_every // env_count, 1),
            gradient_steps=max(env_count // algo.train_every, 1),
            target_update_interval=algo.target_every,
            exploration_initial_eps=algo.epsilon.start,
            exploration_final_eps=algo.epsilon.end,
            exploration_fraction=algo.epsilon.decay / config.steps,
        )
    arguments["n_steps"] = algo.rollout_steps // env_count
    if isinstance(algo, PPOSettings):
        return ppo_class(**arguments, batch_size=algo.batch_size, n_epochs=algo.epochs)
    return A2C(**arguments)
