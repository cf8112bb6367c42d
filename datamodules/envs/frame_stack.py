"""Stacks consecutive observations, for `env.frame_stack`.

Gymnasium's FrameStackObservation is slower, turns a MultiDiscrete space into a Box, which is not
one-hot encoded, and has no vector version.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from inferl.datamodules.envs.action_masks import MASK_KEY
from inferl.datamodules.envs.results import detach_tensors, validate_result

UNSTACKED_KEY = MASK_KEY  # it applies only to the current step


def stack_space(space: spaces.Space[Any], size: int) -> spaces.Space[Any]:
    """Return `space` with a leading axis of length `size` on each leaf."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            [
                (key, entry if key == UNSTACKED_KEY else stack_space(entry, size))
                for key, entry in space.items()
            ]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(stack_space(entry, size) for entry in space.spaces)
    if isinstance(space, spaces.MultiDiscrete):
        counts = np.stack([space.nvec] * size)
        return spaces.MultiDiscrete(counts, space.dtype, start=np.stack([space.start] * size))
    return batch_space(space, size)


def start_stack(observation: Any, space: spaces.Space[Any], size: int, axis: int) -> Any:
    """Repeat `observation`, of the unstacked `space`, along the new `axis` of each leaf."""
    return _map_leaves(lambda leaf: np.stack([leaf] * size, axis), space, observation)


def push_frame(stack: Any, observation: Any, space: spaces.Space[Any], axis: int) -> Any:
    """Return a new stack, without the oldest frame along `axis` and with `observation` last."""
    leading = (slice(None),) * axis

    def push_leaf(frames: np.ndarray, leaf: Any) -> np.ndarray:
        newest = np.asarray(leaf)[(*leading, None)]
        return np.concatenate((frames[(*leading, slice(1, None))], newest), axis)

    return _map_leaves(push_leaf, space, stack, observation)


def _map_leaves(function: Callable[..., Any], space: spaces.Space[Any], *values: Any) -> Any:
    """Apply `function` to the corresponding leaves of `values`. The last is the observation."""
    if isinstance(space, spaces.Box):  # first, since the tests for containers are slow
        return function(*values)
    if isinstance(space, spaces.Dict):
        return {
            key: values[-1][key]
            if key == UNSTACKED_KEY
            else _map_leaves(function, entry, *(value[key] for value in values))
            for key, entry in space.items()
        }
    if isinstance(space, spaces.Tuple):
        entries = zip(space.spaces, *values, strict=True)
        return tuple(_map_leaves(function, *entry) for entry in entries)
    return function(*values)


class FrameStack(gym.Wrapper[Any, Any, Any, Any]):
    """Observes the last `size` observations, oldest first. A reset repeats its observation."""

    def __init__(self, env: gym.Env[Any, Any], size: int) -> None:
        super().__init__(env)
        self._size = size
        self._frame_space = env.observation_space
        self.observation_space = stack_space(env.observation_space, size)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = validate_result(self.env.reset(seed=seed, options=options), "reset", 2)
        self._stack = start_stack(detach_tensors(observation), self._frame_space, self._size, 0)
        return self._stack, info

    def step(self, action: Any) -> Any:
        observation, *other_values = validate_result(self.env.step(action), "step", 5)
        self._stack = push_frame(self._stack, detach_tensors(observation), self._frame_space, 0)
        return self._stack, *other_values
