"""Steps a vector environment, and saves and restores its active episodes."""

import logging
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from inferl.datamodules.envs.batch_encoding import encode_batch, encode_row
from inferl.datamodules.envs.batch_rows import get_row, read_info_values
from inferl.datamodules.envs.batched_env import BatchedEnv, VectorStep
from inferl.datamodules.envs.group import EnvGroup, EpisodeStatistics
from inferl.datamodules.envs.results import convert_info_values, list_logged_keys
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.interface import RESET_SERIAL, Actions, EnvStep

log = logging.getLogger("inferl")

MAX_HISTORY_BYTES = 2**28
ARRAY_OVERHEAD_BYTES = 128
MIN_REPORTED_REPLAY_STEPS = 10_000
CHECKED_INPUT_COUNT = 64  # of each past observation; the current one is checked entirely


class VectorGroup(EnvGroup):
    """A sub-environment's last seed, and its actions since then, determine its state.

    It is seeded again when an episode ends at least `env.reseed_interval` steps after that. Without
    partial resets, seeding is possible only when all episodes end together.

    Args:
        env: The vector environment, which this object closes.
        spaces: The spaces of one sub-environment.
        info_keys: `env.info_keys`.
        sample_seed: Returns the seed of the next episode.
    """

    def __init__(
        self,
        env: BatchedEnv,
        spaces: SpaceCodec,
        info_keys: list[str],
        sample_seed: Callable[[], int],
    ) -> None:
        self.num_envs = count = env.num_envs
        self.ended_episodes = []
        self._env = env
        self._spaces = spaces
        self._info_keys = list_logged_keys(info_keys)
        self._sample_seed = sample_seed
        self._reset_seeds = [0] * count
        self._steps_since_seed = np.zeros(count, np.int64)
        self._action_history: deque[np.ndarray] = deque()  # each has shape [num_envs, ...]
        # The statistics of the active episodes.
        self._returns = np.zeros(count)
        self._lengths = np.zeros(count, np.int64)
        self.next_masks = env.masks.next if env.masks else [None] * count
        self._infos: list[dict[str, float]] = [{} for _ in range(count)]
        inputs = range(spaces.shapes.inputs)
        self._checked_inputs = slice(None, None, -(-len(inputs) // CHECKED_INPUT_COUNT))
        self._observation_sums = np.zeros((count, len(inputs[self._checked_inputs])))
        try:
            self.restart_episodes()
        except BaseException:
            env.close()
            raise

    def get_observations(self) -> np.ndarray:
        return self._observations

    def get_action_masks(self) -> list[np.ndarray | None]:
        return self._env.masks.current if self._env.masks else self.next_masks

    def get_episode_seeds(self) -> list[int]:
        return list(self._episode_seeds)

    def send_actions(self, actions: Actions, *, replaces_forbidden: bool = False) -> None:
        self._actions = actions
        decoded = list(map(self._spaces.decode, actions))
        if replaces_forbidden and self._env.masks:
            decoded = self._env.masks.replace_forbidden(decoded)
        self._env.send_actions(np.array(decoded, self._env.action_space.dtype))
        history = self._action_history
        history.append(np.array(actions))
        if len(history) * (history[-1].nbytes + ARRAY_OVERHEAD_BYTES) > MAX_HISTORY_BYTES:
            history.popleft()

    def receive_steps(self, first_serial: int) -> list[EnvStep]:
        rows = self._rows
        step, next_rows = self._receive_step()
        serials = list(range(first_serial, first_serial + self.num_envs))
        for index in step.is_reset.nonzero()[0].tolist():
            serials[index] = RESET_SERIAL
        is_done = step.terminated | step.truncated
        if ended_indices := is_done.nonzero()[0].tolist():
            for index in ended_indices:
                statistics = (float(self._returns[index]), int(self._lengths[index]))
                episode = EpisodeStatistics(serials[index], *statistics, self._infos[index])
                self.ended_episodes.append(episode)
                self._episode_seeds[index] = self._sample_seed()
            self._clear_statistics(ended_indices)
            self._reseed_due_envs(is_done)
        columns = (step.training_rewards, step.training_terminated, step.truncated)
        rewards, terminated, truncated = (column.tolist() for column in columns)
        return list(
            map(EnvStep, rows, self._actions, rewards, next_rows, terminated, truncated, serials)
        )

    def _receive_step(self) -> tuple[VectorStep, list[np.ndarray]]:
        """Update the observations and statistics. Also return each action's next observation."""
        self._observation_sums += self._observations[:, self._checked_inputs]
        step = self._env.receive_step()
        self._set_observations(self._encode_observations(step.observations))
        self._steps_since_seed += 1
        self._returns += step.rewards
        self._lengths += ~step.is_reset
        for key in self._info_keys if step.info else ():
            for index, value in read_info_values(step.info, key, step.final_observations).items():
                if not step.is_reset[index]:
                    self._infos[index] |= convert_info_values({key: value}, [key])
        next_rows = list(self._rows)
        for index, observation in step.final_observations.items():
            next_rows[index] = encode_row(self._spaces.encode, observation, index)
        return step, next_rows

    def _encode_observations(self, batch: Any) -> np.ndarray:
        copy = self._env.reuses_observations
        return encode_batch(self._spaces.encode, batch, self.num_envs, copy=copy)

    def _set_observations(self, observations: np.ndarray) -> None:
        self._observations = observations
        self._rows = list(observations)  # consecutive steps share these views

    def _clear_statistics(self, indices: list[int]) -> None:
        for index in indices:
            self._returns[index] = 0.0
            self._lengths[index] = 0
            self._observation_sums[index] = 0.0
            self._infos[index] = {}

    def _reseed_due_envs(self, is_done: np.ndarray) -> None:
        interval = self._env.reseed_interval
        if interval is None:
            if is_done.all():
                self._reset_envs(self._episode_seeds, is_done)
        elif (is_due := is_done & (self._steps_since_seed >= interval)).any():
            self._reset_envs(self._episode_seeds, is_due)

    def _reset_envs(self, seeds: list[int], mask: np.ndarray) -> None:
        """Reset the sub-environments in `mask` with their `seeds`, and forget their actions."""
        indices = mask.nonzero()[0].tolist()
        if mask.all():
            observations = self._encode_observations(self._env.reset(list(seeds))[0])
        else:
            batch, _ = self._env.reset(list(seeds), mask)
            observations = self._observations.copy()
            for index in indices:
                observations[index] = encode_row(self._spaces.encode, get_row(batch, index), index)
        self._set_observations(observations)
        self._clear_statistics(indices)
        for index in indices:
            self._reset_seeds[index] = seeds[index]
        self._steps_since_seed[mask] = 0
        for _ in range(len(self._action_history) - self._steps_since_seed.max()):
            self._action_history.popleft()

    def restart_episodes(self) -> None:
        self._episode_seeds = [self._sample_seed() for _ in range(self.num_envs)]
        self._reset_envs(self._episode_seeds, np.ones(self.num_envs, bool))

    def get_episode_states(self) -> list[dict[str, Any]]:
        history = np.array(self._action_history)
        states = []
        for index, step_count in enumerate(self._steps_since_seed.tolist()):
            is_complete = step_count <= len(history)
            actions = history[-step_count:, index] if step_count and is_complete else np.zeros(0)
            states.append(
                {
                    "seed": self._reset_seeds[index],
                    "episode_seed": self._episode_seeds[index],
                    "actions": torch.from_numpy(actions.copy()),
                    "checksum": self._compute_checksum(index) if is_complete else None,
                }
            )
        return states

    def _compute_checksum(self, index: int) -> int:
        arrays = (self._observations, self._observation_sums, self._returns, self._lengths)
        return zlib.crc32(b"".join(array[index].tobytes() for array in arrays))

    def restore_episodes(self, states: list[dict[str, Any]]) -> list[int]:
        if any(state["checksum"] is None for state in states):
            log.warning(
                "The actions since the vector environment's last seeded reset exceeded %d MiB, so "
                "the checkpoint does not have them.",
                MAX_HISTORY_BYTES >> 20,
            )
        self._episode_seeds = [state["episode_seed"] for state in states]
        actions = [state["actions"].numpy() for state in states]
        self._replay_actions([state["seed"] for state in states], actions)
        differs = np.array(
            [state["checksum"] != self._compute_checksum(i) for i, state in enumerate(states)]
        )
        if differs.any():
            differs |= self._env.reseed_interval is None
            self._reset_envs(self._episode_seeds, differs)
        return differs.nonzero()[0].tolist()

    def _replay_actions(self, seeds: list[int], actions: list[np.ndarray]) -> None:
        """Reset with `seeds`, at such steps that all the sequences in `actions` end together.

        All sub-environments must step, so until its reset, each takes its first allowed action.
        """
        longest = max(actions, key=len)
        history = np.zeros((len(longest), self.num_envs, *longest.shape[1:]), longest.dtype)
        start_steps = np.array([len(longest) - len(sequence) for sequence in actions])
        for index, sequence in enumerate(actions):
            if len(sequence):
                history[start_steps[index] :, index] = sequence
        self._reset_envs(seeds, np.ones(self.num_envs, bool))
        if len(longest) >= MIN_REPORTED_REPLAY_STEPS:
            log.info("Replaying %d steps to restore the environments.", len(longest))
        for step_count, batch in enumerate(history, 1):
            self.send_actions(batch.tolist() if batch.ndim == 1 else batch, replaces_forbidden=True)
            step, _ = self._receive_step()
            self._clear_statistics((step.terminated | step.truncated).nonzero()[0].tolist())
            if (is_starting := start_steps == step_count).any():
                self._reset_envs(seeds, is_starting)

    def close(self) -> None:
        self._env.close()
