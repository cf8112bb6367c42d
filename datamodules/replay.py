"""Experience replay with n-step returns."""

import math
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from inferl.datamodules.base import ExperienceDataModule
from inferl.datamodules.buffers.device_storage import DeviceReplay
from inferl.datamodules.buffers.frame_storage import FrameStorage
from inferl.datamodules.buffers.replay_inputs import DeviceReplayInputs, ReplayInputs, make_packer
from inferl.datamodules.buffers.ring_buffer import (
    ColumnStorage,
    RingBuffer,
    allocate_transitions,
    load_rows_chronologically,
)
from inferl.datamodules.buffers.samplers import AgeSampler
from inferl.datamodules.interface import (
    Actor,
    EnvStep,
    HeldOutBatch,
    StoredBatch,
    Transitions,
    load_batch,
)
from inferl.datamodules.normalization import RunningNormalizer
from inferl.datamodules.serialization import deserialize_transition, serialize_transition
from inferl.datamodules.settings import ReplaySettings
from inferl.errors import BadInputError

MAX_HELD_OUT_SAMPLES = 256
STATISTICS_INTERVAL = 256  # environment steps between updates of the observation statistics
MAX_STATISTICS_SAMPLES = 1024  # per update and rank


class ReplayDataModule(ExperienceDataModule):
    """Each rank stores its local transitions, and samples its shard of every batch from them."""

    stores_next_masks = True

    def __init__(self, settings: ReplaySettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = settings
        self.overlaps_updates = settings.overlap
        directory = Path(settings.buffer_folder).expanduser() if settings.buffer_folder else None
        if directory and not self.spaces.shapes.pixels:
            raise BadInputError("algo.buffer_folder requires pixel observations.")
        if directory and not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise BadInputError(f"algo.buffer_folder: {directory} is not a writable directory.")
        self._frame_directory = directory
        self.normalizer = RunningNormalizer.from_settings(settings, self.spaces)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        capacity = self.ranks.get_shard_size(self.settings.buffer_size)
        spec = self.spaces.shapes
        cache_size = self.env.num_envs * (self.settings.n_step + 2)  # covers the n-step queues
        mask_size = self.spaces.mask_size
        packer = None if spec.pixels else make_packer(self.settings, self.spaces)
        self._inputs = ReplayInputs(packer, self.normalizer)
        storage = (
            ColumnStorage(allocate_transitions(capacity, packer.size, packer.dtype, mask_size))
            if packer
            else FrameStorage(capacity, spec, self._frame_directory, cache_size, mask_size)
        )
        self._frame_storage = storage if isinstance(storage, FrameStorage) else None
        self.buffer = RingBuffer(storage, AgeSampler(self.rng))
        self._device_replay: DeviceReplayInputs | None = None
        self._local_batch_size = self.ranks.get_shard_size(self.settings.batch_size)
        # For each environment, the latest steps, whose n-step returns are still incomplete.
        self._n_step_queues: list[deque[Transitions]] = [deque() for _ in range(self.env.num_envs)]
        # After `n_step` iterations, no rank's buffer is empty.
        min_step = self.settings.n_step * self.steps_per_iteration
        self._first_update_step = max(self.settings.learning_starts, min_step)

    def store_step(self, env_index: int, step: EnvStep) -> None:
        observation, action, reward, next_observation, terminated, truncated, serial = step
        if self._frame_storage is not None:
            self._frame_storage.cache_step(observation, next_observation)
        discount = 0.0 if terminated else self.settings.gamma
        queue = self._n_step_queues[env_index]
        queue.append(Transitions(observation, action, reward, discount, next_observation, serial))
        self._flush_queue(queue, 0 if terminated or truncated else self.settings.n_step - 1)

    def _flush_queue(self, queue: deque[Transitions], max_length: int) -> None:
        """Store multi-step transitions from the front of `queue` until `max_length` remain."""
        while len(queue) > max_length:
            self.buffer.add_row(self._inputs.pack_transition(_merge_n_step(queue)))
            queue.popleft()

    def generate_due_batches(self, actor: Actor) -> Iterator[Transitions | StoredBatch]:
        step = self.progress.steps
        interval = self.settings.train_every
        previous_step = max(step - self.steps_per_iteration, self._first_update_step - 1)
        if step // STATISTICS_INTERVAL > previous_step // STATISTICS_INTERVAL or (
            previous_step < self._first_update_step <= step
        ):
            self._update_statistics(is_first=previous_step < self._first_update_step)
        interval_count = step // interval - previous_step // interval
        if interval_count <= 0:
            return
        device_replay = self._synchronize_device(actor)
        for _ in range(interval_count * self.settings.gradient_steps):
            if device_replay:
                yield StoredBatch(device_replay, self.buffer.sample_indices(self._local_batch_size))
            else:
                yield self._inputs.convert_batch(self.buffer.sample_rows(self._local_batch_size))

    def _update_statistics(self, *, is_first: bool) -> None:
        """Measure the transitions that were stored since the last call. This is a collective."""
        if not self.normalizer.needs_observations:
            return
        row_count = len(self.buffer)
        if not is_first:
            local_count = math.ceil(STATISTICS_INTERVAL / self.ranks.world_size)
            row_count = min(row_count, max(local_count, self.env.num_envs))
        rows = self._get_newest_rows(row_count, MAX_STATISTICS_SAMPLES)
        observations = self._inputs.unpack_observations(rows.observation)
        self.normalizer.update_statistics(observations, self.ranks.all_gather_object)

    def _get_newest_rows(self, row_count: int, max_sample_count: int) -> Transitions:
        """Return evenly spaced rows, as stored, from the `row_count` newest."""
        stored_count = len(self.buffer)
        sample_count = min(row_count, max_sample_count)
        offsets = np.linspace(stored_count - row_count, stored_count - 1, sample_count)
        storage = self.buffer.storage
        rows: Transitions = storage.get(
            (offsets.astype(np.int64) + storage.oldest_index) % stored_count
        )
        return rows

    def _synchronize_device(self, actor: Actor) -> DeviceReplayInputs | None:
        """Return the device's copy of the buffer, brought up to date, if `actor` can have one."""
        if self._device_replay is None and (device := actor.storage_device):
            replay = DeviceReplay(self.buffer.storage, device)
            self._device_replay = DeviceReplayInputs(replay, self._inputs, device)
        device_replay = self._device_replay
        return device_replay if device_replay and device_replay.synchronize() else None

    def sample_held_out(self, batch: Transitions | StoredBatch) -> HeldOutBatch | None:
        batch = load_batch(batch)
        row_count = len(self.buffer)
        rows = self._inputs.convert_batch(self._get_newest_rows(row_count, MAX_HELD_OUT_SAMPLES))
        mask = ~np.isin(rows.serial, batch.serial)
        if not mask.any():
            return None
        population_size = (row_count - len(np.unique(batch.serial))) * self.ranks.world_size
        action = rows.action.reshape(len(mask), -1)[mask, 0]  # without any action masks
        return HeldOutBatch(rows.observation[mask], action, population_size)

    def get_buffer_state(self) -> dict[str, Any]:
        queues = [list(map(serialize_transition, queue)) for queue in self._n_step_queues]
        return {"storage": self.buffer.storage.state_dict(), "n_step_queues": queues}

    def load_buffer_states(
        self, rank_states: list[dict[str, Any]], restarted_indices: list[int]
    ) -> None:
        rank = self.ranks.rank
        world_size = self.ranks.world_size
        if len(rank_states) == world_size:
            rows = load_rows_chronologically(rank_states[rank]["storage"])
        else:
            shards = [load_rows_chronologically(state["storage"]) for state in rank_states]
            rows = _reshard_transitions(shards, rank, world_size)
        if len(rows.serial):
            self.buffer.extend(rows)

        # The queues of removed ranks are flushed into the buffers of the remaining ranks.
        for saved_rank in range(rank, len(rank_states), world_size):
            for env_index, steps in enumerate(rank_states[saved_rank]["n_step_queues"]):
                queue = deque(map(deserialize_transition, steps))
                if saved_rank == rank and env_index not in restarted_indices:
                    self._n_step_queues[env_index] = queue
                else:
                    self._flush_queue(queue, 0)
        self._delay_updates_while_empty()

    def _delay_updates_while_empty(self) -> None:
        """Delay updates until every rank has a transition: resharding may give a rank none."""
        iteration_count = 0
        if not len(self.buffer):
            iteration_count = self.settings.n_step - max(map(len, self._n_step_queues))
        if delay := max(self.ranks.all_gather_object(iteration_count)) * self.steps_per_iteration:
            self._first_update_step = max(self._first_update_step, self.progress.steps + delay)


def _merge_n_step(steps: deque[Transitions]) -> Transitions:
    """Return the transition that spans `steps`, which are consecutive within one episode."""
    first = steps[0]
    if len(steps) == 1:
        return first
    reward = 0.0
    discount = 1.0
    for step in steps:
        reward += discount * step.reward
        discount *= step.discount
    last = steps[-1]
    action = first.action
    if isinstance(action, np.ndarray) and action.ndim:  # an index, and then the next mask
        action = np.concatenate([action[:1], last.action[1:]])
    return Transitions(
        first.observation, action, reward, discount, last.next_observation, first.serial
    )


def _reshard_transitions(shards: list[Transitions], rank: int, world_size: int) -> Transitions:
    """Merge `shards` chronologically, and return the new shard of `rank`.

    Rows are assigned round-robin. Rows that share frames are assigned in contiguous ranges instead,
    so that few frames are stored on several ranks.
    """
    merged = Transitions(*map(np.concatenate, zip(*shards, strict=True)))
    order = np.argsort(merged.serial)
    shares_frames = merged.observation.dtype == object
    indices = np.array_split(order, world_size)[rank] if shares_frames else order[rank::world_size]
    return Transitions(*(column[indices] for column in merged))
