"""Copies of stored experience in a device's memory, from which an update gathers its batch.

The host's copy stays complete. It serves checkpoints and diagnostics without a transfer from the
device, and training too once the device's copy no longer fits.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchrl.data.replay_buffers import TensorStorage

from inferl.datamodules.buffers.frame_storage import FrameStorage
from inferl.datamodules.buffers.ring_buffer import ColumnStorage
from inferl.datamodules.interface import Minibatch, Transitions
from inferl.packing import RecordLayout

log = logging.getLogger("inferl")

MAX_FREE_MEMORY_FRACTION = 0.7  # the rest is for the networks' activations, and other processes
MAX_TRANSFER_BYTES = 2**26  # bounds the pinned memory, which torch never returns to the system
# The frames to allocate per transition. The first observation of an episode adds a whole stack.
EXPECTED_FRAMES_PER_ROW = 1.125
FRAME_GROWTH_FACTOR = 1.5


class DeviceRows:
    """A TorchRL storage with one record of bytes per row, so that a write is one transfer.

    Args:
        columns: Arrays [rows, ...] with the shape and dtype of each field. They are not copied.
        capacity: The number of rows.
        device: The storage's device.

    Raises:
        torch.OutOfMemoryError: If the rows would take too much of a GPU's free memory.
    """

    def __init__(self, columns: Sequence[np.ndarray], capacity: int, device: torch.device) -> None:
        examples = [np.empty(column.shape[1:], column.dtype) for column in columns]
        self._layout = RecordLayout(examples, device)
        self._device = device
        self.capacity = capacity
        self.max_transfer_rows = max(MAX_TRANSFER_BYTES // self._layout.size, 1)
        byte_count = capacity * self._layout.size
        if byte_count > MAX_FREE_MEMORY_FRACTION * get_free_memory(device):
            raise torch.OutOfMemoryError(f"{byte_count / 1e9:,.1f} GB do not fit on {device}")
        self._records = torch.empty(capacity, self._layout.size, dtype=torch.uint8, device=device)
        self._storage = TensorStorage(self._records, device=device, compilable=True)

    def copy_range(self, columns: Sequence[np.ndarray], start: int, stop: int) -> None:
        """Copy the rows from `start` to `stop` of `columns` to the same indices."""
        for first in range(start, stop, self.max_transfer_rows):
            rows = slice(first, min(first + self.max_transfer_rows, stop))
            data = self._layout.pack_records(
                [column[rows] for column in columns], rows.stop - first
            )
            self._records[rows].copy_(data, non_blocking=True)

    def write_rows(self, indices: Sequence[int], columns: Sequence[Any]) -> None:
        """Write `columns`, each with one row per element of `indices`."""
        data = self._layout.pack_records(columns, len(indices))
        device_indices = torch.tensor(indices).to(self._device, non_blocking=True)
        self._records.index_copy_(0, device_indices, data.to(self._device, non_blocking=True))

    def gather_rows(self, indices: torch.Tensor) -> list[torch.Tensor]:
        """Return the columns at `indices`, which has any shape, with those leading axes."""
        return [
            field.contiguous() for field in self._layout.view_fields(self._storage.get(indices))
        ]


def get_free_memory(device: torch.device) -> float:
    """Return the bytes that `device` can still allocate. The run's estimate covers the CPU's."""
    if device.type != "cuda":
        return np.inf
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes


class DeviceReplay:
    """Implements `DeviceStorage` for the transitions of `storage`, with each frame stored once."""

    def __init__(
        self, storage: ColumnStorage[Transitions] | FrameStorage, device: torch.device
    ) -> None:
        self.version = 0
        self._storage = storage
        self._device = device
        self._host_rows = storage.rows if isinstance(storage, FrameStorage) else storage
        self._pool = storage.pool if isinstance(storage, FrameStorage) else None
        self._rows: DeviceRows | None = None
        self._frames: DeviceRows | None = None
        self._copied_count = 0
        self._is_too_large = False

    def synchronize(self) -> bool:
        """Copy the rows written since the last call, and return whether the device holds them."""
        if self._is_too_large:
            return False
        try:
            self._copy_new_rows()
            self._copy_new_frames()
        except torch.OutOfMemoryError as error:
            log.info("The replay buffer stays in host memory: %.200s.", error)
            self._is_too_large = True
            self._rows = self._frames = None
            if self._pool is not None:
                self._pool.written_indices = None
        return not self._is_too_large

    def load_batch(self, indices: np.ndarray) -> Transitions:
        return self._storage.get(indices)

    def gather_batch(self, indices: torch.Tensor) -> Transitions:
        assert self._rows is not None
        batch = Transitions(*self._rows.gather_rows(indices))
        if self._frames is None:
            return batch
        (observation,) = self._frames.gather_rows(batch.observation)
        (next_observation,) = self._frames.gather_rows(batch.next_observation)
        return batch._replace(
            observation=observation.flatten(1), next_observation=next_observation.flatten(1)
        )

    def _copy_new_rows(self) -> None:
        host_rows = self._host_rows
        capacity = host_rows.max_size
        if self._rows is None:
            self._rows = DeviceRows(host_rows.columns, capacity, self._device)
        stop = host_rows.oldest_index or len(host_rows)  # the index after the newest row
        start = stop - min(host_rows.written_count - self._copied_count, capacity)
        self._rows.copy_range(host_rows.columns, max(start, 0), stop)
        self._rows.copy_range(host_rows.columns, capacity + start, capacity)  # before a wrap
        self._copied_count = host_rows.written_count

    def _copy_new_frames(self) -> None:
        pool = self._pool
        if pool is None:
            return
        if self._frames is None or len(pool) > self._frames.capacity:
            self._frames = None  # frees its memory first
            expected_count = EXPECTED_FRAMES_PER_ROW * self._host_rows.max_size
            capacity = int(max(expected_count, FRAME_GROWTH_FACTOR * len(pool)))
            self._frames = DeviceRows([pool[0][None]], capacity, self._device)
            self.version += 1
            pool.written_indices = set(range(len(pool)))
        indices = list(pool.written_indices or ())
        pool.written_indices = set()
        step = self._frames.max_transfer_rows
        for chunk in (indices[start : start + step] for start in range(0, len(indices), step)):
            self._frames.write_rows(chunk, [[pool[index] for index in chunk]])


class DeviceRollout:
    """Implements `DeviceStorage` for the minibatches of one rollout at a time.

    Args:
        device: The device of the copy, or None for no copy.
        world_size: The number of ranks.
    """

    version = 0

    def __init__(self, device: torch.device | None, world_size: int) -> None:
        self._device = device
        self._world_size = world_size
        self._rows: DeviceRows | None = None

    def replace_columns(self, columns: list[np.ndarray]) -> bool:
        """Store the array fields of Minibatch, and return whether the device holds them."""
        self._columns = columns
        if self._rows is None and self._device:
            try:
                self._rows = DeviceRows(columns, len(columns[0]), self._device)
            except torch.OutOfMemoryError as error:
                log.info("Rollouts stay in host memory: %.200s.", error)
                self._device = None
        if self._rows:
            self._rows.copy_range(columns, 0, self._rows.capacity)
        return self._rows is not None

    def load_batch(self, indices: np.ndarray) -> Minibatch:
        return self._make_batch([column.take(indices, 0) for column in self._columns])

    def gather_batch(self, indices: torch.Tensor) -> Minibatch:
        assert self._rows is not None
        return self._make_batch(self._rows.gather_rows(indices))

    def _make_batch(self, fields: list[Any]) -> Minibatch:
        return Minibatch._make([*fields, len(fields[0]) * self._world_size])
