"""Batches sampled from a transition table, without running episodes. A step is one update."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from inferl.datamodules.base import ExperienceDataModule
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.interface import (
    Actor,
    EnvStep,
    HeldOutBatch,
    SupervisedBatch,
    Transitions,
)
from inferl.datamodules.mdp import MDP, value_iteration
from inferl.datamodules.settings import ReplaySettings
from inferl.errors import BadInputError
from inferl.seeding import SeedStream, derive_seed, seed_construction


class TransitionTableDataModule(ExperienceDataModule):
    """The thesis's hand-crafted buffer (its Algorithm 16), with each state-action pair once."""

    def __init__(self, settings: ReplaySettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = settings
        if not (self.budget.steps or self.budget.updates):
            raise BadInputError(
                f"algo.data={settings.data} runs no episodes: set updates or steps."
            )
        if settings.n_step > 1:
            raise BadInputError(f"algo.data={settings.data} requires algo.n_step=1.")
        with seed_construction(self.seed), closing(make_env(self.env)) as env:
            self.mdp = MDP.of(env)
        state_count = len(self.mdp.reward)
        self._observations = np.array([self.spaces.encode(state) for state in range(state_count)])

    def setup(self, stage: str) -> None:
        self.setup_rank_group()
        self.steps_per_iteration = 1

    def start_iteration(self, actor: Actor) -> None:
        """Do nothing: there are no environments."""

    def finish_iteration(self) -> None:
        self.progress.steps += 1

    def store_step(self, env_index: int, step: EnvStep) -> None:
        """Do nothing: there are no environments."""

    def _make_step_rng(self) -> np.random.Generator:
        """Return an RNG that depends only on the seed and the step, and so not on the rank."""
        return np.random.default_rng(derive_seed(self.seed, SeedStream.TABLE, self.progress.steps))

    def _sample_indices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return `algo.batch_size` indices below `count`, with as few repeats as possible."""
        return np.resize(rng.permutation(count), self.settings.batch_size)

    def _select_shard(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.ranks.rank :: self.ranks.world_size].copy()

    def generate_due_batches(self, actor: Actor) -> Iterator[Any]:
        state_count, action_count, _ = self.mdp.reward.shape
        rng = self._make_step_rng()
        self._pair_indices = self._sample_indices(rng, state_count * action_count)
        local_indices = self._select_shard(self._pair_indices)
        uniform = self._select_shard(rng.random(len(self._pair_indices)))
        state, action = np.divmod(local_indices, action_count)
        cumulative = self.mdp.probability[state, action].cumsum(1)
        outcome = (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(1)
        _, next_state, reward, terminated = (field[state, action, outcome] for field in self.mdp)
        yield Transitions(
            observation=self._observations[state],
            action=action,
            reward=reward,
            discount=self.settings.gamma * ~terminated,
            next_observation=self._observations[next_state],
            serial=local_indices,
        )

    def sample_held_out(self, batch: Any) -> HeldOutBatch | None:
        state_count, action_count, _ = self.mdp.reward.shape
        indices = np.setdiff1d(np.arange(state_count * action_count), self._pair_indices)
        state, action = np.divmod(indices, action_count)
        return HeldOutBatch(self._observations[state], action, len(state)) if len(state) else None

    def get_buffer_state(self) -> dict[str, Any]:
        return {}

    def load_buffer_states(
        self, rank_states: list[dict[str, Any]], restarted_indices: list[int]
    ) -> None:
        """Do nothing: batches depend only on the seed and the step."""


class OptimalValueDataModule(TransitionTableDataModule):
    """Each state with its optimal action values as the label (the thesis's Algorithm 17)."""

    def __init__(self, settings: ReplaySettings, **kwargs: Any) -> None:
        super().__init__(settings, **kwargs)
        self._optimal_values = value_iteration(self.mdp, settings.gamma)

    def generate_due_batches(self, actor: Actor) -> Iterator[SupervisedBatch]:
        indices = self._sample_indices(self._make_step_rng(), len(self._observations))
        state = self._select_shard(indices)
        yield SupervisedBatch(self._observations[state], self._optimal_values[state])

    def sample_held_out(self, batch: Any) -> None:
        return None
