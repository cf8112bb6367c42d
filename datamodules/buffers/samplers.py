"""TorchRL samplers that use the DataModule's NumPy generator, whose state is in checkpoints."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchrl.data.replay_buffers import RandomSampler, Sampler, Storage


class AgeSampler(RandomSampler):
    """Samples uniformly with replacement, by offset from the storage's `oldest_index`.

    Batches are therefore independent of the ring's rotation, which resuming changes.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self._generator = rng

    def sample(self, storage: Storage, batch_size: int) -> tuple[np.ndarray, dict[str, Any]]:
        row_count = len(storage)
        oldest_index = storage.oldest_index
        offsets = (self._generator.random(batch_size) * row_count).astype(np.int64)
        return ((offsets + oldest_index) % row_count if oldest_index else offsets), {}


class PermutationSampler(Sampler):
    """Samples without replacement: each epoch splits one permutation into minibatches.

    Their sizes differ by at most one. TorchRL's SamplerWithoutReplacement would instead end with a
    minibatch of the few remaining rows, or drop them.

    Args:
        rng: The source of the permutations.
        world_size: The number of ranks. The `batch_size` of `sample` is the total over all ranks.
        max_batch_count: If set, an epoch ends after this many minibatches.
    """

    def __init__(
        self, rng: np.random.Generator, world_size: int = 1, max_batch_count: int | None = None
    ) -> None:
        self._generator = rng
        self._world_size = world_size
        self._max_batch_count = max_batch_count
        self._pending_indices: list[np.ndarray] = []

    @property
    def ran_out(self) -> bool:
        """Whether the next call of `sample` starts a new epoch."""
        return not self._pending_indices

    def sample(self, storage: Storage, batch_size: int) -> tuple[np.ndarray, dict[str, Any]]:
        if self.ran_out:
            row_count = len(storage)
            batch_count = min(max(round(row_count * self._world_size / batch_size), 1), row_count)
            batches = np.array_split(self._generator.permutation(row_count), batch_count)
            self._pending_indices = batches[: self._max_batch_count]
        return self._pending_indices.pop(0), {}

    def _empty(self) -> None:
        self._pending_indices = []

    def state_dict(self) -> dict[str, Any]:
        return {"pending_indices": [indices.tolist() for indices in self._pending_indices]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._pending_indices = list(map(np.array, state_dict["pending_indices"]))

    def dumps(self, path: Path) -> None:
        torch.save(self.state_dict(), path)

    def loads(self, path: Path) -> None:
        self.load_state_dict(torch.load(path, weights_only=True))
