"""The environments of one rank, which take their steps together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from inferl.datamodules.envs.runner import EnvRunner
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.envs.subprocess_env import SubprocessEnv
from inferl.datamodules.interface import Actions, EnvStep


class EpisodeStatistics(NamedTuple):
    step: int
    total_reward: float
    length: int
    info: dict[str, float]  # the last value of each logged `info` key that the episode reported


class EnvGroup(ABC):
    """Steps environments, restarts their episodes, and saves and restores the active ones.

    Attributes:
        ended_episodes: `receive_steps` appends to it, and the caller empties it.
        next_masks: The action mask of each next observation of the last `receive_steps`. It may be
            None if the episode has ended.
    """

    num_envs: int
    next_masks: list[np.ndarray | None]
    ended_episodes: list[EpisodeStatistics]

    @abstractmethod
    def get_observations(self) -> np.ndarray:
        """Return the encoded observations, with shape [num_envs, inputs]."""

    @abstractmethod
    def get_action_masks(self) -> list[np.ndarray | None]:
        """Return the parsed mask of each observation, or None where the environment gave none."""

    @abstractmethod
    def get_episode_seeds(self) -> list[int]:
        """Return a random number for each environment, which is constant within an episode."""

    @abstractmethod
    def send_actions(self, actions: Actions) -> None:
        """Start a step. Environments in other threads or processes begin immediately."""

    @abstractmethod
    def receive_steps(self, first_serial: int) -> list[EnvStep]:
        """Complete the step, and return one row per environment. Nothing modifies their arrays.

        Serials are consecutive, except that a step which only reset has `RESET_SERIAL`.
        """

    @abstractmethod
    def restart_episodes(self) -> None:
        """Start a new episode in every environment."""

    @abstractmethod
    def get_episode_states(self) -> list[dict[str, Any]]:
        """Return the state of each environment, as tensors and built-in types."""

    @abstractmethod
    def restore_episodes(self, states: list[dict[str, Any]]) -> list[int]:
        """Replay `states`, and return the indices of the episodes that had to restart instead."""

    @abstractmethod
    def close(self) -> None:
        """Close the environments. Their states remain, so that a checkpoint can still be saved."""


class RunnerGroup(EnvGroup):
    """Separate environments, in this process or in one subprocess each.

    Args:
        envs: Each is reset before the next is requested.
        spaces: The spaces of every environment.
        info_keys: `env.info_keys`.
        sample_seed: Returns the seed of the next episode.
    """

    def __init__(
        self,
        envs: Iterable[gym.Env[Any, Any]],
        spaces: SpaceCodec,
        info_keys: list[str],
        sample_seed: Callable[[], int],
    ) -> None:
        self.ended_episodes = []
        self._spaces = spaces
        self._sample_seed = sample_seed
        self._runners: list[EnvRunner] = []
        with ExitStack() as open_envs:
            for env in envs:
                open_envs.enter_context(closing(env))
                self._runners.append(EnvRunner(env, spaces, sample_seed(), info_keys))
            self._open_envs = open_envs.pop_all()
        self.num_envs = len(self._runners)
        self.next_masks = [None] * self.num_envs
        self._subprocess_envs = [
            runner.env for runner in self._runners if isinstance(runner.env, SubprocessEnv)
        ]

    def get_observations(self) -> np.ndarray:
        if self.num_envs == 1:
            return self._runners[0].observation[None]
        return np.array([runner.observation for runner in self._runners])

    def get_action_masks(self) -> list[np.ndarray | None]:
        return [runner.action_mask for runner in self._runners]

    def get_episode_seeds(self) -> list[int]:
        return [runner.seed for runner in self._runners]

    def send_actions(self, actions: Actions) -> None:
        self._actions = actions
        if self._subprocess_envs:
            for env, action in zip(self._subprocess_envs, actions, strict=True):
                env.start_step(self._spaces.decode(action))

    def receive_steps(self, first_serial: int) -> list[EnvStep]:
        steps = []
        for index, runner in enumerate(self._runners):
            serial = first_serial + index
            observation = runner.observation
            action = self._actions[index]
            reward, terminated, truncated = runner.step(action)
            self.next_masks[index] = runner.action_mask
            steps.append(
                EnvStep(
                    observation, action, reward, runner.observation, terminated, truncated, serial
                )
            )
            if runner.is_done:
                self.ended_episodes.append(
                    EpisodeStatistics(serial, runner.total_reward, len(runner.actions), runner.info)
                )
                runner.reset_episode(self._sample_seed())
        return steps

    def restart_episodes(self) -> None:
        for runner in self._runners:
            runner.reset_episode(self._sample_seed())

    def get_episode_states(self) -> list[dict[str, Any]]:
        return [runner.state_dict() for runner in self._runners]

    def restore_episodes(self, states: list[dict[str, Any]]) -> list[int]:
        runners = enumerate(self._runners)
        return [index for index, runner in runners if not runner.restore_episode(states[index])]

    def close(self) -> None:
        with self._open_envs:  # closes every environment, even if one raises
            for env in self._subprocess_envs:
                env.start_close()  # so that the workers' timeouts run concurrently
