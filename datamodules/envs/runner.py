"""Steps one environment, validates its results, and saves and restores its active episode."""

import traceback
import zlib
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from inferl.datamodules.envs.results import (
    convert_info_values,
    convert_reward,
    detach_tensors,
    list_logged_keys,
    validate_result,
)
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.envs.worker_process import WorkerTraceback
from inferl.datamodules.interface import TRAINING_SIGNAL_KEY
from inferl.errors import TrainingError

STEPPING_MODULES = (__name__, "inferl.datamodules.envs.batched_env")


class EnvRunner:
    """Each episode has a seed, so the seed and the subsequent actions determine its state.

    Restoring therefore needs no pickle and no simulator-specific code. A checksum of the
    observations and the total reward verify that replaying the actions reproduced the state.

    Attributes:
        action_mask: The parsed mask of `observation`, or None. It is also None on termination, and
            if the last observation of a truncated episode allows no action.
    """

    def __init__(
        self, env: gym.Env[Any, Any], spaces: SpaceCodec, seed: int, info_keys: Iterable[str] = ()
    ) -> None:
        self.env = env
        self._info_keys = list_logged_keys(info_keys)
        self._spaces = spaces
        self.reset_episode(seed)

    def reset_episode(self, seed: int) -> None:
        self.seed = seed
        self.actions: list[Any] = []
        self.total_reward = 0.0
        self.info: dict[str, float] = {}  # the last value of each logged key
        self.is_done = False
        self._checksum = 0
        observation, info = validate_result(self.env.reset(seed=seed), "reset", 2)
        self._record_step(observation, 0.0, info, terminated=False)

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """Apply `action`, and return (reward, terminated, truncated) as used for training."""
        result = validate_result(self.env.step(self._spaces.decode(action)), "step", 5)
        observation, raw_reward, raw_terminated, truncated, info = result
        self.actions.append(action)
        self.is_done = bool(raw_terminated or truncated)
        reward = self._record_step(observation, raw_reward, info, terminated=raw_terminated)
        default_signal = (reward, raw_terminated)
        if info:
            self.info |= convert_info_values(info, self._info_keys)
        reward, terminated = info.get(TRAINING_SIGNAL_KEY, default_signal)
        return reward, bool(terminated or raw_terminated), bool(truncated)

    def _record_step(
        self, observation: Any, raw_reward: Any, info: Any, *, terminated: Any
    ) -> float:
        """Update the attributes and the checksum, and return the reward as a float."""
        parser = self._spaces.mask_parser
        self.action_mask: np.ndarray | None = None
        try:
            reward = convert_reward(raw_reward)
            self.observation: np.ndarray = self._spaces.encode(detach_tensors(observation))
            mask = parser.find_mask(observation, info) if parser and not terminated else None
            if parser and mask is not None:
                parse = parser.parse_final_mask if self.is_done else parser.parse_mask
                self.action_mask = parse(mask)
        except ValueError as error:
            raise TrainingError(
                f"The environment returned an invalid result at step {len(self.actions)} of the "
                f"episode with seed {self.seed}: {error}."
            ) from error
        self.total_reward += reward
        self._checksum = zlib.crc32(self.observation.data, self._checksum)
        if self.action_mask is not None:
            self._checksum = zlib.crc32(self.action_mask.data, self._checksum)
        return reward

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "actions": torch.from_numpy(np.array(self.actions)),
            "checksum": self._checksum,
            "total_reward": self.total_reward,
        }

    def restore_episode(self, state: dict[str, Any]) -> bool:
        """Replay the saved episode. If the result differs, restart the episode and return False."""
        self.reset_episode(state["seed"])
        actions = state["actions"].numpy()
        for action in actions.copy() if self._spaces.shapes.continuous else actions.tolist():
            if self.is_done or not self._is_allowed(action):
                break
            self.step(action)
        matches = self._checksum == state["checksum"] and self.total_reward == state["total_reward"]
        if self.is_done or not matches:
            self.reset_episode(state["seed"])
            return False
        return True

    def _is_allowed(self, action: Any) -> bool:
        parser = self._spaces.mask_parser
        mask = self.action_mask
        return parser is None or mask is None or parser.is_allowed(action, mask)


def is_environment_error(error: BaseException) -> bool:
    """Return whether an environment's `reset` or `step` raised `error`, here or in a worker."""
    frames = traceback.walk_tb(error.__traceback__)
    return isinstance(error.__cause__, WorkerTraceback) or any(
        frame.f_globals.get("__name__") in STEPPING_MODULES for frame, _ in frames
    )
