"""Two deep-exploration tasks, whose optimal reward requires one long sequence of actions."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

type StepResult = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


CHAIN_EXTRA_STEPS = 9


def _validate_size(size: Any, min_size: int) -> None:
    if not isinstance(size, int) or size < min_size:
        raise ValueError(f"size must be an integer >= {min_size}; got {size!r}")


class Chain(gym.Env[np.ndarray, Any]):
    """The chain of Osband et al. (2016): `size` states in a row, starting from the second.

    The reward is 0.001 for left (0) in the first state, and 1 for right (1) in the last. Episodes
    are truncated after size + 9 steps, so the optimal return is 11. Observations are thermometer
    codes.
    """

    def __init__(self, size: int = 100) -> None:
        _validate_size(size, 2)
        self.size = size
        self.observation_space = spaces.Box(0, 1, (size,))
        self.action_space = spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = 1
        self._step_count = 0
        return self._make_observation(), {}

    def step(self, action: Any) -> StepResult:
        next_state = self._state + (1 if action == 1 else -1)
        reward = 1.0 if next_state == self.size else 0.001 if next_state < 0 else 0.0
        self._state = min(max(next_state, 0), self.size - 1)
        self._step_count += 1
        truncated = self._step_count >= self.size + CHAIN_EXTRA_STEPS
        return self._make_observation(), reward, False, truncated, {}

    def _make_observation(self) -> np.ndarray:
        observation = np.zeros(self.size, np.float32)
        observation[: self._state + 1] = 1
        return observation


class DeepSea(gym.Env[np.ndarray, Any]):
    """bsuite's Deep Sea (Osband et al., 2020): descend a square grid from its top left cell.

    Each move right costs 0.01 / size, and moving right at every step gives a reward of 1. The
    action that moves right is sampled for each cell from `mapping_seed`, once for all episodes.
    """

    def __init__(self, size: int = 20, mapping_seed: int = 42) -> None:
        _validate_size(size, 1)
        self.size = size
        self.observation_space = spaces.Box(0, 1, (size, size))
        self.action_space = spaces.Discrete(2)
        self.right_action = np.random.default_rng(mapping_seed).integers(2, size=(size, size))

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = 0
        self._column = 0
        return self._make_observation(), {}

    def step(self, action: Any) -> StepResult:
        reward = 0.0
        if action == self.right_action[self._row, self._column]:
            reward = (self._column == self.size - 1) - 0.01 / self.size
            self._column += 1
        else:
            self._column = max(self._column - 1, 0)
        self._row += 1
        return self._make_observation(), reward, self._row == self.size, False, {}

    def _make_observation(self) -> np.ndarray:
        observation = np.zeros((self.size, self.size), np.float32)
        if self._row < self.size:
            observation[self._row, self._column] = 1
        return observation
