"""Replay storage for pixel observations, which stores each distinct frame once.

Frames are deduplicated by content. Every frame stack is therefore reconstructed exactly, regardless
of episode boundaries, time limits, n-step returns and interleaved environments.
"""

import tempfile
import zlib
from array import array
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchrl.data.replay_buffers import Storage

from inferl.datamodules.buffers.ring_buffer import (
    ColumnStorage,
    allocate_transitions,
    load_rows_chronologically,
)
from inferl.datamodules.interface import NetworkSpec, Transitions

BLOCK_BYTES = 2**27
MIN_FRAME_BYTES = 1024  # for smaller channels, deduplication costs more memory than it saves


class FramePool:
    """Reference-counted frames. The pool grows by blocks, and reuses unreferenced indices.

    Args:
        frame_bytes: The size of one frame.
        directory: If set, blocks are memory-mapped temporary files in this directory.

    Attributes:
        written_indices: If not None, it receives the index of each frame that is stored.
    """

    def __init__(self, frame_bytes: int, directory: Path | None) -> None:
        self._frame_bytes = frame_bytes
        self._directory = directory
        self._frames_per_block = max(BLOCK_BYTES // frame_bytes, 1)
        self._blocks: list[np.ndarray] = []
        self._reference_counts = array("q")
        self._checksums = array("q")
        self._free_indices: list[int] = []
        self._index_by_checksum: dict[int, int] = {}
        self.written_indices: set[int] | None = None

    def __len__(self) -> int:
        """Return the number of allocated indices, including the free ones."""
        return len(self._reference_counts)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._blocks[index // self._frames_per_block][index % self._frames_per_block, :]

    def intern_frame(self, frame: np.ndarray) -> int:
        """Return the index of `frame`, storing it if it is new. Then call `retain_frames`."""
        checksum = zlib.crc32(frame.data)
        index = self._index_by_checksum.get(checksum)
        if index is None or self[index].tobytes() != frame.tobytes():
            index = self._free_indices.pop() if self._free_indices else self._allocate_index()
            self._index_by_checksum[checksum] = index
            self._checksums[index] = checksum
            self[index][:] = frame
            if self.written_indices is not None:
                self.written_indices.add(index)
        return index

    def retain_frames(self, indices: list[int]) -> None:
        counts = self._reference_counts
        for index in indices:
            counts[index] += 1

    def release_frames(self, indices: list[int]) -> None:
        counts = self._reference_counts
        for index in indices:
            counts[index] -= 1
            if not counts[index]:
                self._free_indices.append(index)
                if self._index_by_checksum.get(self._checksums[index]) == index:
                    del self._index_by_checksum[self._checksums[index]]

    def get_allocated_frames(self) -> list[np.ndarray]:
        """Return one view per block, of shape [allocated frames, frame_bytes]."""
        frame_count = len(self._reference_counts)
        starts = range(0, frame_count, self._frames_per_block)
        pairs = zip(self._blocks, starts, strict=True)
        return [block[: frame_count - start] for block, start in pairs]

    def _allocate_index(self) -> int:
        index = len(self._reference_counts)
        if index == len(self._blocks) * self._frames_per_block:
            self._blocks.append(self._allocate_block())
        self._reference_counts.append(0)
        self._checksums.append(0)
        return index

    def _allocate_block(self) -> np.ndarray:
        shape = (self._frames_per_block, self._frame_bytes)
        if self._directory is None:
            return np.empty(shape, np.uint8)
        with tempfile.TemporaryFile(dir=self._directory) as file:
            # Write the file now, so that a full disk raises OSError rather than SIGBUS later.
            file.write(np.zeros(shape, np.uint8).data)
            file.flush()
            return np.asarray(np.memmap(file, np.uint8, "r+", shape=shape))


class FrameStorage(Storage):
    """A TorchRL Storage of Transitions: a FramePool, and rows that hold indices into it.

    Args:
        capacity: The maximum number of transitions.
        spec: The shape of the observations, which must be pixels.
        directory: See FramePool.
        cache_size: The number of observations that `cache_step` remembers.
        mask_size: The length of the mask that each action is stored with.
    """

    def __init__(
        self,
        capacity: int,
        spec: NetworkSpec,
        directory: Path | None,
        cache_size: int = 0,
        mask_size: int = 0,
    ) -> None:
        self._mask_size = mask_size
        self._cache_size = cache_size
        super().__init__(capacity)
        self._frame_count = count_frames(spec)
        self._frame_bytes = spec.inputs // self._frame_count
        self._directory = directory
        self._empty()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def oldest_index(self) -> int:
        return self.rows.oldest_index

    def contains(self, item: Any) -> Any:
        return item in self.rows

    def cache_step(self, observation: np.ndarray, next_observation: np.ndarray) -> None:
        """Intern a step's frames before its transition, and remember them by array identity.

        A stack that has moved by one frame then needs one checksum, and not one per frame and use.
        Neither array may change afterwards.
        """
        indices = self._intern_stack(observation)
        self._cache_stack(observation, indices)
        size = self._frame_bytes
        if observation[size:].tobytes() == next_observation[:-size].tobytes():
            next_indices = [*indices[1:], self.pool.intern_frame(next_observation[-size:])]
        else:
            next_indices = self._intern_stack(next_observation)
        self._cache_stack(next_observation, next_indices)
        while len(self._cache) > self._cache_size:
            _, (_, evicted_indices) = self._cache.popitem(last=False)
            self.pool.release_frames(evicted_indices)

    def _cache_stack(self, stack: np.ndarray, indices: list[int]) -> None:
        if id(stack) not in self._cache:
            self.pool.retain_frames(indices)
            self._cache[id(stack)] = stack, indices  # the reference keeps its id from being reused

    def set(self, cursor: Any, data: Transitions, *, set_cursor: bool = True) -> None:
        """Write one transition at an int `cursor`, or a batch at a tensor of indices.

        A batch's observations are byte arrays, or frame views from `load_rows_chronologically`.
        """
        observation, next_observation = self._intern_stacks(data)
        is_row = isinstance(cursor, int)
        for indices in (observation, next_observation):
            self.pool.retain_frames(indices if is_row else indices.ravel().tolist())
        row_count = len(self.rows)
        for row_index in [cursor] if is_row else cursor.tolist():
            if row_index < row_count:
                self.pool.release_frames(self._columns.observation[row_index].tolist())
                self.pool.release_frames(self._columns.next_observation[row_index].tolist())
        rows = data._replace(observation=observation, next_observation=next_observation)
        self.rows.set(cursor, rows, set_cursor=set_cursor)

    def get(self, index: Any) -> Transitions:
        rows = self.rows.get(index)
        return rows._replace(
            observation=self._gather_stacks(rows.observation),
            next_observation=self._gather_stacks(rows.next_observation),
        )

    def _empty(self) -> None:
        self.pool = FramePool(self._frame_bytes, self._directory)
        self._cache: OrderedDict[int, tuple[np.ndarray, list[int]]] = OrderedDict()
        self._columns = allocate_transitions(
            self.max_size, self._frame_count, np.int32, self._mask_size
        )
        self.rows = ColumnStorage(self._columns)

    def state_dict(self) -> dict[str, Any]:
        frames = list(map(torch.from_numpy, self.pool.get_allocated_frames()))
        return {**self.rows.state_dict(), "frames": frames}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        rows = load_rows_chronologically(state_dict)
        self._empty()
        if row_count := len(rows.serial):
            self.set(torch.arange(row_count).roll(-state_dict["oldest_index"]), rows)

    def _intern_stack(self, stack: np.ndarray) -> list[int]:
        """Return the index of each frame of one observation."""
        if entry := self._cache.get(id(stack)):
            return entry[1]
        return list(map(self.pool.intern_frame, stack.reshape(-1, self._frame_bytes)))

    def _intern_stacks(self, data: Transitions) -> list[Any]:
        """Return both observations' frame indices: lists, or for a batch arrays [rows, frames]."""
        intern_frame = self.pool.intern_frame
        stacks = (data.observation, data.next_observation)
        if data.observation.dtype == object:  # views that rows share: hash each one only once
            frame_by_id = {id(frame): frame for stack in stacks for frame in stack.flat}
            index_by_id = {key: intern_frame(frame) for key, frame in frame_by_id.items()}
            get_indices = np.vectorize(lambda frame: index_by_id[id(frame)], [np.int32])
            return list(map(get_indices, stacks))
        if data.observation.ndim == 1:
            return list(map(self._intern_stack, stacks))
        return [np.array(list(map(self._intern_stack, rows)), np.int32) for rows in stacks]

    def _gather_stacks(self, frame_indices: np.ndarray) -> np.ndarray:
        """Map indices of shape [..., frames] to observations of shape [..., inputs]."""
        frames = [self.pool[index] for index in frame_indices.ravel().tolist()]
        stacks = np.concatenate(frames) if frames else np.empty(0, np.uint8)
        return stacks.reshape(*frame_indices.shape[:-1], self._frame_count * self._frame_bytes)


def count_frames(spec: NetworkSpec) -> int:
    """Return the number of frames per observation: one per channel, unless channels are small."""
    assert spec.image is not None
    channels, height, width = spec.image
    return channels if height * width >= MIN_FRAME_BYTES else 1
