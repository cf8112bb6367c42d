"""Collective operations on Python objects, across the ranks of a run."""

from pathlib import Path
from typing import IO, Any, cast

import torch
import torch.distributed as dist

TRANSFER_CHUNK_BYTES = 2**24


class RankGroup:
    """This process's rank, and the process group of all ranks."""

    def __init__(self, rank: int = 0, world_size: int = 1) -> None:
        self.rank = rank
        self.world_size = world_size
        # Always Gloo: NCCL would transfer entire replay buffers through GPU memory.
        self._group: Any = dist.new_group(backend="gloo") if world_size > 1 else None

    def get_shard_size(self, total: int) -> int:
        """Return this rank's number of `total` items. Shard sizes differ by at most one."""
        return len(range(self.rank, total, self.world_size))

    def all_gather_object[Item](self, item: Item) -> list[Item]:
        """Return the `item` of each rank, in rank order."""
        items = [item] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(items, item, self._group)
        return items

    def gather_to_rank_zero(self, item: Any, temporary_directory: Path) -> list[Any]:
        """Return the `item` of each rank on rank 0, and an empty list on the other ranks.

        Items are transferred in chunks and memory-mapped from a file in `temporary_directory`, so
        that no rank holds a second replay buffer in memory.
        """
        if self.rank == 0:
            # With a fixed name, the next save replaces the file that a killed process leaves.
            path = temporary_directory / ".rank.partial"
            return [item, *(self._receive_item(rank, path) for rank in range(1, self.world_size))]
        torch.save(item, cast(IO[bytes], _RankWriter(self._group)))
        dist.send_object_list([None], 0, self._group)
        return []

    def _receive_item(self, rank: int, path: Path) -> Any:
        try:
            with path.open("wb") as file:
                message: list[Any] = [b""]
                while message[0] is not None:
                    file.write(message[0])
                    dist.recv_object_list(message, rank, self._group)
            return torch.load(path, weights_only=True, mmap=True)
        finally:
            path.unlink(missing_ok=True)


class _RankWriter:
    """A binary file object that sends its data to rank 0."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self._pending = bytearray()

    def write(self, data: Any) -> None:
        for start in range(0, len(data), TRANSFER_CHUNK_BYTES):
            self._pending += data[start : start + TRANSFER_CHUNK_BYTES]
            if len(self._pending) >= TRANSFER_CHUNK_BYTES:
                self.flush()

    def flush(self) -> None:
        dist.send_object_list([self._pending], 0, self._group)
        self._pending.clear()
