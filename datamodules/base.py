"""The base DataModule: environment stepping, budgets, training steps, ranks and checkpoints."""

import itertools
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import LightningDataModule

from inferl.datamodules.distributed import RankGroup
from inferl.datamodules.envs.action_masks import stack_masks
from inferl.datamodules.envs.batched_env import BatchedEnv
from inferl.datamodules.envs.factory import make_env, make_training_env, uses_native_atari
from inferl.datamodules.envs.group import EnvGroup, EpisodeStatistics, RunnerGroup
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.envs.subprocess_env import SubprocessEnv
from inferl.datamodules.envs.vector_group import VectorGroup
from inferl.datamodules.interface import (
    RESET_SERIAL,
    Actor,
    BatchGenerator,
    EnvStep,
    ExplorationContext,
    HeldOutBatch,
    TrainingCounters,
    append_masks,
)
from inferl.datamodules.normalization import RunningNormalizer
from inferl.datamodules.serialization import deserialize_batch, serialize_batch
from inferl.datamodules.settings import Budget, EnvSettings
from inferl.errors import BadInputError
from inferl.seeding import (
    SeedStream,
    derive_seed,
    get_global_rng_state,
    seed_global_rngs,
    set_global_rng_state,
)

log = logging.getLogger("inferl")

# Long enough to amortize Lightning's per-step overhead, and short enough to respond to signals.
TRAINING_STEP_SECONDS = 0.2
MAX_ITERATIONS_PER_STEP = 500


class ExperienceDataModule(LightningDataModule, ABC):
    """Collects experience in iterations: in each, every environment on every rank takes one step.

    A training step is about `TRAINING_STEP_SECONDS` of iterations and updates. Where it ends has
    no effect on learning. It ends at every multiple of `callback_intervals`, in environment steps.

    Attributes:
        overlaps_updates: Store and train on one iteration while the environments compute the next.
        stores_next_masks: Store each action with the mask of the next observation, not its own.
        new_episodes: The episodes that ended in the last training step, on all ranks, in order.
        temporary_directory: Where rank 0 may write large temporary files.
        update_intervals: A training step also ends at every multiple of these, in updates. The
            remaining batches of that iteration are pending until the next step.
        is_next_step_empty: Make the next training step collect nothing, so that only callbacks run.
        omits_rank_states: Leave the buffers, episodes and RNGs out of `state_dict`.
    """

    overlaps_updates = False
    stores_next_masks = False

    def __init__(
        self,
        env: EnvSettings,
        spaces: SpaceCodec,
        seed: int,
        budget: Budget,
        callback_intervals: Sequence[int] = (),
        *,
        schedules_use_episodes: bool = False,
    ) -> None:
        super().__init__()
        self.env = env
        self.spaces = spaces
        self.seed = seed
        self.budget = budget
        self.progress = TrainingCounters()
        self.normalizer = RunningNormalizer()
        self.rng = np.random.default_rng()  # seeded once the rank is known
        self._envs: EnvGroup = RunnerGroup(
            [], spaces, [], self._sample_episode_seed
        )  # until `setup`
        self.new_episodes: list[EpisodeStatistics] = []
        self.temporary_directory = Path()
        self._open_envs = ExitStack()
        self.update_intervals: Sequence[int] = ()
        self.is_next_step_empty = False
        self.omits_rank_states = False
        self._callback_intervals = callback_intervals
        self._pending_batches: list[Any] = []
        self._needs_checkpoint = False
        self._needs_episode_count = schedules_use_episodes or budget.episodes is not None
        self._unstored_steps: list[EnvStep] = []
        self._iterations_per_step = 1

    def setup_rank_group(self) -> None:
        """Create `ranks`, and seed this rank's RNGs."""
        trainer = self.trainer
        self.ranks = RankGroup(trainer.global_rank, trainer.world_size) if trainer else RankGroup()
        self._seed_rngs()
        self._needs_checkpoint = self.progress.steps > 0  # `setup` discards the buffers

    def setup(self, stage: str) -> None:
        self.setup_rank_group()
        self._envs = self._open_envs.enter_context(closing(self._make_env_group()))
        self.env = replace(self.env, num_envs=self._envs.num_envs)  # a factory may determine it
        self.spaces.is_masked = self._envs.get_action_masks()[0] is not None
        self.steps_per_iteration = self.env.num_envs * self.ranks.world_size

    def _make_env_group(self) -> EnvGroup:
        settings = self.env
        arguments = (self.spaces, settings.info_keys, self._sample_episode_seed)
        if settings.subprocesses and not uses_native_atari(settings):
            # For index 0, this is the seed that the constructor has in process.
            seeds = [
                derive_seed(self.seed, SeedStream.GLOBAL, self.ranks.rank, index)
                for index in range(settings.num_envs)
            ]
            return RunnerGroup((SubprocessEnv(settings, seed) for seed in seeds), *arguments)
        first_env = make_training_env(settings)
        if isinstance(first_env, BatchedEnv):
            return VectorGroup(first_env, *arguments)
        other_envs = (make_env(settings) for _ in range(1, settings.num_envs))
        return RunnerGroup(itertools.chain([first_env], other_envs), *arguments)

    def train_dataloader(self) -> Iterator[BatchGenerator]:
        return itertools.repeat(self.generate_batches)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch

    def teardown(self, stage: str) -> None:
        self._open_envs.close()

    @property
    def is_finished(self) -> bool:
        """Whether the budget is exhausted and no batch is pending."""
        budget = self.budget
        progress = self.progress
        return not self._pending_batches and (
            (budget.steps is not None and progress.steps >= budget.steps)
            or (budget.episodes is not None and progress.episodes >= budget.episodes)
            or (budget.updates is not None and progress.updates >= budget.updates)
        )

    def has_crossed_interval(self, interval: int) -> bool:
        """Return whether the last training step completed a multiple of `interval` env steps."""
        has_crossed = self.progress.steps // interval > self._start_step // interval
        return has_crossed and not self._pending_batches

    def generate_batches(self, actor: Actor) -> Iterator[tuple[Any, TrainingCounters]]:
        """Yield the batches of one training step, stepping the environments between them."""
        if self._needs_checkpoint:
            raise BadInputError(
                "This DataModule has been used in an earlier fit. To continue that training, "
                "pass its checkpoint as ckpt_path."
            )
        start_time = time.perf_counter()
        progress = self.progress
        self.new_episodes = []
        pending_batches = self._pending_batches
        self._pending_batches = []
        self._start_step = progress.steps - (self.steps_per_iteration if pending_batches else 0)
        iteration_count = 0 if self.is_next_step_empty else self._iterations_per_step
        self.is_next_step_empty = False
        step_limit = min(
            self._start_step + iteration_count * self.steps_per_iteration,
            _find_next_multiple(self._start_step, self._callback_intervals),
        )
        update_limit = _find_next_multiple(progress.updates, self.update_intervals)

        yield from self._count_updates(pending_batches, update_limit)
        while (
            progress.steps < step_limit and progress.updates < update_limit and not self.is_finished
        ):
            self.start_iteration(actor)
            if self.overlaps_updates:
                self._store_steps()
                # Batches are not deferred, since they would see the next iteration's counters.
                yield from self._count_updates(self.generate_due_batches(actor), math.inf)
            self.finish_iteration()
            if self._needs_episode_count:
                self.gather_episodes()
            if not self.overlaps_updates:
                self._store_steps()
                yield from self._count_updates(self.generate_due_batches(actor), update_limit)
        self._store_steps()
        self.gather_episodes()

        completed_count = (progress.steps - self._start_step) / self.steps_per_iteration
        rate = completed_count / (time.perf_counter() - start_time)
        target_count = int(min(self.ranks.all_gather_object(rate)) * TRAINING_STEP_SECONDS) + 1
        self._iterations_per_step = min(target_count, MAX_ITERATIONS_PER_STEP)

    def _count_updates(
        self, batches: Iterable[Any], update_limit: float
    ) -> Iterator[tuple[Any, TrainingCounters]]:
        """Yield `batches` up to `update_limit` updates, and keep the rest for the next step."""
        progress = self.progress
        for batch in batches:
            if progress.updates < update_limit:
                yield batch, progress
                progress.updates += 1
            else:
                self._pending_batches.append(batch)

    def start_iteration(self, actor: Actor) -> None:
        """Select an action for each environment. Those in threads or subprocesses start to step."""
        envs = self._envs
        observations = self.normalizer.normalize_observations(envs.get_observations())
        seeds = envs.get_episode_seeds()
        self._masks = stack_masks(envs.get_action_masks(), is_masked=self.spaces.is_masked)
        context = ExplorationContext(observations, seeds, self.rng, self.progress, self._masks)
        envs.send_actions(actor.explore(context))

    def finish_iteration(self) -> None:
        """Complete every environment's step, and restart the episodes that have ended."""
        first_serial = self.progress.steps + self.ranks.rank * self.env.num_envs + 1
        self._unstored_steps = self._envs.receive_steps(first_serial)
        if self._masks is not None:
            self._unstored_steps = self._attach_masks(self._unstored_steps, self._masks)
        self.progress.steps += self.steps_per_iteration

    def _attach_masks(self, steps: list[EnvStep], masks: np.ndarray) -> list[EnvStep]:
        """Append `masks`, or those of the next observations, to the actions of `steps`."""
        if self.stores_next_masks:
            masks = np.ones_like(masks)
            for index, mask in enumerate(self._envs.next_masks):
                if mask is not None:
                    masks[index] = mask
        rows = append_masks([step.action for step in steps], masks)
        return [step._replace(action=row) for step, row in zip(steps, rows, strict=True)]

    def _store_steps(self) -> None:
        steps = self._unstored_steps
        self._unstored_steps = []
        for env_index, step in enumerate(steps):
            if step.serial == RESET_SERIAL:
                self.skip_step(env_index, step)
            else:
                self.store_step(env_index, step)

    def gather_episodes(self) -> None:
        """Add the episodes that have ended on any rank to `new_episodes`. This is a collective."""
        local_episodes = self._envs.ended_episodes
        episodes = sorted(itertools.chain(*self.ranks.all_gather_object(local_episodes)))
        local_episodes.clear()
        self.new_episodes += episodes
        self.progress.episodes += len(episodes)

    def _seed_rngs(self) -> None:
        keys = (self.ranks.rank, self.progress.steps)
        bit_generator = np.random.PCG64(derive_seed(self.seed, SeedStream.EXPERIENCE, *keys))
        self.rng.bit_generator.state = bit_generator.state
        seed_global_rngs(derive_seed(self.seed, SeedStream.GLOBAL, *keys))

    def _sample_episode_seed(self) -> int:
        return int(self.rng.integers(2**31))

    def state_dict(self) -> dict[str, Any]:
        """Gather the state of all ranks: Lightning saves only rank 0's, and loads it on all."""
        shared_state = {
            "progress": asdict(self.progress),
            "normalizer": self.normalizer.state_dict(),
        }
        if self.omits_rank_states:
            return {**shared_state, "ranks": []}
        local_state = {
            "rng": self.rng.bit_generator.state,
            "global_rng": get_global_rng_state(),
            "env_runners": self._envs.get_episode_states(),
            "buffer": self.get_buffer_state(),
            "pending_batches": list(map(serialize_batch, self._pending_batches)),
        }
        return {
            **shared_state,
            "is_masked": self.spaces.is_masked,
            "ranks": self.ranks.gather_to_rank_zero(local_state, self.temporary_directory),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["is_masked"] != self.spaces.is_masked:
            raise BadInputError(
                "The checkpoint was trained without action masks, so set env.action_masks=false."
                if self.spaces.is_masked
                else f"The checkpoint was trained with action masks, and {self.env.id} has none."
            )
        self.progress = TrainingCounters(**state_dict["progress"])
        self.normalizer.load_state_dict(state_dict["normalizer"])
        self._needs_checkpoint = False
        rank = self.ranks.rank
        rank_states = state_dict["ranks"]
        # Pending batches are sharded for the saved world size.
        has_same_ranks = len(rank_states) == self.ranks.world_size
        pending_batches = rank_states[rank]["pending_batches"] if has_same_ranks else []
        self._pending_batches = list(map(deserialize_batch, pending_batches))
        if rank < len(rank_states):
            restarted_indices = self._restore_envs(rank_states[rank])
        else:
            self._seed_rngs()
            self._envs.restart_episodes()
            restarted_indices = list(range(self._envs.num_envs))
        self.load_buffer_states([state["buffer"] for state in rank_states], restarted_indices)

    def _restore_envs(self, local_state: dict[str, Any]) -> list[int]:
        """Restore the episodes and RNGs, and return the indices of the restarted environments."""
        restarted_indices = self._envs.restore_episodes(local_state["env_runners"])
        self.rng.bit_generator.state = local_state["rng"]
        set_global_rng_state(local_state["global_rng"])
        if restarted_indices:
            log.warning(
                "%s did not reproduce its episode from the same seed and actions, so the episode "
                "restarts. The run now differs from an uninterrupted one.",
                self.env.id,
            )
        return restarted_indices

    @abstractmethod
    def store_step(self, env_index: int, step: EnvStep) -> None:
        """Store one step of this rank's environment `env_index`."""

    def skip_step(self, env_index: int, step: EnvStep) -> None:
        """Handle a step in which a vector environment only reset. It must not be trained on."""

    @abstractmethod
    def generate_due_batches(self, actor: Actor) -> Iterator[Any]:
        """Yield the batches scheduled after an iteration. All ranks yield the same number."""

    def sample_held_out(self, batch: Any) -> HeldOutBatch | None:
        """Return stored experience that is not in `batch`, for measuring interference."""
        return None

    @abstractmethod
    def get_buffer_state(self) -> dict[str, Any]:
        """Return this rank's stored experience, as tensors and built-in types."""

    @abstractmethod
    def load_buffer_states(
        self, rank_states: list[dict[str, Any]], restarted_indices: list[int]
    ) -> None:
        """Load this rank's shard of the saved experience.

        Args:
            rank_states: The result of `get_buffer_state` on each rank of the saved run.
            restarted_indices: The environments whose saved episode was not restored.
        """


def _find_next_multiple(count: int, intervals: Iterable[int]) -> float:
    """Return the smallest multiple of any of `intervals` above `count`, or infinity."""
    return min(((count // interval + 1) * interval for interval in intervals), default=math.inf)
