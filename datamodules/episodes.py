"""Batches of complete episodes."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from inferl.datamodules.base import ExperienceDataModule
from inferl.datamodules.interface import Actor, EnvStep, Episodes
from inferl.datamodules.normalization import RunningNormalizer
from inferl.datamodules.serialization import from_tensors, to_tensors
from inferl.datamodules.settings import EpisodeSettings


class EpisodeDataModule(ExperienceDataModule):
    """A batch is the next `algo.batch_size` episodes to end on any rank. All ranks receive it.

    Active episodes continue into a later batch: discarding them would favor short episodes.
    """

    def __init__(self, settings: EpisodeSettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = settings
        self.normalizer = RunningNormalizer.from_settings(settings, self.spaces)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._active_episodes: list[list[EnvStep]] = [[] for _ in range(self.env.num_envs)]
        # A completed episode is one EnvStep with a row per step.
        self._ungathered_episodes: list[EnvStep] = []  # this rank's, from the last iteration
        self._completed_episodes: list[EnvStep] = []  # from all ranks, for the next batch

    def store_step(self, env_index: int, step: EnvStep) -> None:
        self._active_episodes[env_index].append(step)
        if step.terminated or step.truncated:
            self._ungathered_episodes.append(_stack_steps(self._active_episodes[env_index]))
            self._active_episodes[env_index] = []

    def generate_due_batches(self, actor: Actor) -> Iterator[Episodes]:
        episodes_by_rank = self.ranks.all_gather_object(self._ungathered_episodes)
        self._ungathered_episodes = []
        for episode in itertools.chain(*episodes_by_rank):
            self._completed_episodes.append(episode)
            if len(self._completed_episodes) == self.settings.batch_size:
                batch = self._build_batch(self._completed_episodes)
                self._completed_episodes = []
                yield from itertools.repeat(batch, self.settings.epochs)

    def _build_batch(self, episodes: list[EnvStep]) -> Episodes:
        """Update the normalizer with `episodes`, and concatenate them."""
        steps = EnvStep(*map(np.concatenate, zip(*episodes, strict=True)))
        self.normalizer.update_statistics(steps.observation)
        gamma = self.settings.gamma
        returns_to_go = [_compute_returns_to_go(episode.reward, gamma) for episode in episodes]
        return Episodes(
            observation=self.normalizer.normalize_observations(steps.observation),
            action=steps.action,
            return_to_go=np.concatenate(returns_to_go),
            time=np.concatenate([np.arange(len(episode.reward)) for episode in episodes]),
            own_share=slice(self.ranks.rank, None, self.ranks.world_size),
        )

    def get_buffer_state(self) -> dict[str, Any]:
        # All ranks have the same completed episodes, so only rank 0 saves them.
        completed_episodes = self._completed_episodes if self.ranks.rank == 0 else []
        return {
            "completed_episodes": list(map(to_tensors, completed_episodes)),
            "active_episodes": [
                to_tensors(_stack_steps(steps)) if steps else {} for steps in self._active_episodes
            ],
        }

    def load_buffer_states(
        self, rank_states: list[dict[str, Any]], restarted_indices: list[int]
    ) -> None:
        self._completed_episodes = [
            from_tensors(EnvStep, episode) for episode in rank_states[0]["completed_episodes"]
        ]
        for env_index in set(range(self.env.num_envs)) - set(restarted_indices):
            if columns := rank_states[self.ranks.rank]["active_episodes"][env_index]:
                rows = zip(*from_tensors(EnvStep, columns), strict=True)
                self._active_episodes[env_index] = list(map(EnvStep._make, rows))


def _stack_steps(steps: list[EnvStep]) -> EnvStep:
    return EnvStep(*map(np.array, zip(*steps, strict=True)))


def _compute_returns_to_go(rewards: np.ndarray, gamma: float) -> list[float]:
    """Return G_t = r_t + γ G_{t+1} for each step of one episode."""
    reversed_returns = itertools.accumulate(
        rewards[::-1].tolist(), lambda next_return, reward: reward + gamma * next_return
    )
    return list(reversed_returns)[::-1]
