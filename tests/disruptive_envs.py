"""An environment that exits, hangs or signals its own process: `disruptive_envs:Disruptive-v0`."""

import ctypes
import os
import signal
import sys
import time

import gymnasium as gym
from toy_envs import ConstantRewardEnv


def hang_in_c(library_type):
    """Deadlock on a mutex, which signals do not interrupt. ctypes.PyDLL also holds the GIL."""
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        library_type(None).pthread_mutex_lock(mutex)


ACTIONS = {
    "exit": lambda: sys.exit(0),
    "hard_exit": lambda: os._exit(0),
    "sigterm": lambda: signal.raise_signal(signal.SIGTERM),
    "sigint": lambda: signal.raise_signal(signal.SIGINT),
    "sleep": lambda: time.sleep(0.1),
    "hang": lambda: time.sleep(600),
    "hang_in_c": lambda: hang_in_c(ctypes.CDLL),
    "hang_with_gil": lambda: hang_in_c(ctypes.PyDLL),
}


class Disruptive(ConstantRewardEnv):
    """Performs `actions` in every call of `method` from step `start_step` on, on rank `rank`."""

    def __init__(self, actions, method="step", start_step=0, rank=None):
        super().__init__()
        self.actions, self.method, self.start_step, self.rank = actions, method, start_step, rank
        self.step_count = 0
        self.perform_actions("constructor")

    def perform_actions(self, method):
        is_on_rank = self.rank in (None, int(os.environ.get("LOCAL_RANK", 0)))
        if is_on_rank and method == self.method and self.step_count >= self.start_step:
            for action in self.actions:
                ACTIONS[action]()

    def reset(self, *, seed=None, options=None):
        self.perform_actions("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.step_count += 1
        self.perform_actions("step")
        return super().step(action)

    def close(self):
        self.perform_actions("close")


def get_overrides(*actions, **kwargs):
    env = {"id": "disruptive_envs:Disruptive-v0", "kwargs": {"actions": list(actions), **kwargs}}
    return {"env": env}


gym.register("Disruptive-v0", "disruptive_envs:Disruptive", max_episode_steps=8)
