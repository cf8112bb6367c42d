"""A TorchRL replay buffer whose items are named tuples of NumPy arrays.

Writing one row and gathering a small batch happen at every environment step, where TensorDict
indexing would cost as much as a small update. Those two operations use NumPy views of the
storage. benchmarks/replay_storage.py measures the difference.
"""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data.replay_buffers import (
    ReplayBuffer,
    RoundRobinWriter,
    Sampler,
    Storage,
    TensorStorage,
)

from inferl.datamodules.interface import EnvStep, NetworkSpec, Transitions, count_mask_words
from inferl.datamodules.serialization import from_tensors, to_tensors


class RingBuffer(ReplayBuffer):
    """A ReplayBuffer with additional methods for the per-step path.

    They call the writer and the sampler directly, which skips the locks, transforms and statistics
    of `add` and `sample`. They are not thread-safe.
    """

    def __init__(self, storage: Storage, sampler: Sampler) -> None:
        # A compilable writer keeps its cursor in an int rather than in shared memory.
        writer = RoundRobinWriter(compilable=True)
        super().__init__(
            storage=storage, sampler=sampler, writer=writer, collate_fn=lambda rows: rows
        )

    def add_row(self, row: EnvStep | Transitions) -> None:
        self.writer.add(row)

    def sample_indices(self, batch_size: int) -> Any:
        indices, _ = self.sampler.sample(self.storage, batch_size)
        return indices

    def sample_rows(self, batch_size: int) -> Any:
        return self.storage.get(self.sample_indices(batch_size))


class ColumnStorage[Columns: (EnvStep, Transitions)](TensorStorage):
    """A TensorStorage of a TensorDict that shares its memory with `columns`.

    Args:
        columns: Uninitialized arrays of shape [capacity, ...]. The operating system commits their
            pages only when they are written.

    Attributes:
        oldest_index: The index of the least recently written row.
        written_count: The number of rows ever written, including the overwritten ones.
    """

    def __init__(self, columns: Columns) -> None:
        super().__init__(_to_tensordict(columns))
        self.columns: Columns = columns
        self._row_count = 0  # the base class counts preallocated rows as written
        self.oldest_index = 0
        self.written_count = 0

    def __len__(self) -> int:
        return self._row_count

    def set(self, cursor: Any, data: Columns, *, set_cursor: bool = True) -> None:
        """Write one row at an int `cursor`, or a batch of rows at a tensor of indices."""
        if isinstance(cursor, int):
            for column, value in zip(self.columns, data, strict=True):
                column[cursor] = value
            added_count = 1
        else:
            super().set(cursor, _to_tensordict(data), set_cursor=set_cursor)
            added_count = len(data.serial)
        if set_cursor:
            last_index = cursor if isinstance(cursor, int) else int(cursor[-1])
            self._row_count = min(self._row_count + added_count, self.max_size)
            self.oldest_index = (last_index + 1) % self._row_count
            self.written_count += added_count

    def get(self, index: Any) -> Columns:
        """Return the rows at `index`. A slice returns views, and an index array returns copies."""
        if isinstance(index, np.ndarray):
            return type(self.columns)(*[column.take(index, 0) for column in self.columns])
        return from_tensors(type(self.columns), super().get(index))

    def _empty(self) -> None:
        self._row_count = 0
        self.oldest_index = 0

    def state_dict(self) -> dict[str, Any]:
        """Return views of the written rows. The base class would save the full capacity."""
        return {"columns": to_tensors(self[:]), "oldest_index": self.oldest_index}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        rows = from_tensors(type(self.columns), state_dict["columns"])
        self._row_count = len(rows.serial)
        self.oldest_index = state_dict["oldest_index"]
        self[: self._row_count] = rows


def _to_tensordict(columns: EnvStep | Transitions) -> TensorDict:
    tensors: dict[Any, torch.Tensor] = to_tensors(columns)
    return TensorDict(tensors, batch_size=[len(columns.serial)])


def allocate_transitions(
    row_count: int, observation_size: int, dtype: type = np.float32, mask_size: int = 0
) -> Transitions:
    """Return uninitialized columns. `dtype` is that of the observations."""
    return Transitions(
        observation=np.empty((row_count, observation_size), dtype),
        action=_allocate_indices(row_count, 0, mask_size),
        reward=np.empty(row_count, np.float64),
        discount=np.empty(row_count, np.float64),
        next_observation=np.empty((row_count, observation_size), dtype),
        serial=np.empty(row_count, np.int64),
    )


def _allocate_indices(row_count: int, factor_count: int, mask_size: int) -> np.ndarray:
    """Return a column of discrete actions. It is a vector if they have no factors and no masks."""
    if not factor_count and not mask_size:
        return np.empty(row_count, np.int64)
    return np.empty((row_count, max(factor_count, 1) + count_mask_words(mask_size)), np.int64)


def allocate_steps(row_count: int, spec: NetworkSpec, mask_size: int = 0) -> EnvStep:
    """Return uninitialized columns for the observations and actions that `spec` describes."""
    float_dtype = np.float64 if spec.float64 else np.float32
    columns = allocate_transitions(row_count, spec.inputs, np.uint8 if spec.pixels else float_dtype)
    action = (
        np.empty((row_count, spec.actions), np.float32)
        if spec.continuous
        else _allocate_indices(row_count, len(spec.action_factors), mask_size)
    )
    return EnvStep(
        observation=columns.observation,
        action=action,
        reward=columns.reward,
        next_observation=columns.next_observation,
        terminated=np.empty(row_count, bool),
        truncated=np.empty(row_count, bool),
        serial=columns.serial,
    )


def load_rows_chronologically(state: dict[str, Any]) -> Transitions:
    """Return the rows in the `state_dict()` of a replay storage, oldest first.

    For a FrameStorage, the observation columns are object arrays of shape [rows, frames] that hold
    views of the saved frames, so no frame is copied.
    """
    columns = from_tensors(Transitions, state["columns"])
    if "frames" in state:
        frames = np.fromiter((row for block in state["frames"] for row in block.numpy()), object)
        columns = columns._replace(
            observation=frames[columns.observation],
            next_observation=frames[columns.next_observation],
        )
    return Transitions(*(np.roll(column, -state["oldest_index"], 0) for column in columns))
