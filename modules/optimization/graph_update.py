"""Runs an algorithm's whole update as a graph: one upload, and no read on the host.

The graph gathers the batch from the device's copy of the buffer, and computes the targets, the
gradients, the optimizers' steps and the metrics. It sees the counters as tensors, so its schedules
are computed on the device. With several ranks, one all-reduce splits it into two graphs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from inferl.datamodules.interface import DeviceStorage, StoredBatch, TrainingCounters
from inferl.modules.backend.graphs import Assembler, GraphFunction
from inferl.modules.optimization.learner import Learner


@dataclass(frozen=True)
class _StoredBatchAssembler:
    """Gathers a batch. A storage's `version` changes whenever it moves its tensors."""

    storage: DeviceStorage
    version: int

    def __call__(self, counters: torch.Tensor, indices: torch.Tensor) -> Sequence[Any]:
        return self.storage.gather_batch(indices), counters


@dataclass(frozen=True)
class _HostBatchAssembler:
    """Rebuilds a batch whose fields are arrays, followed by `constants`."""

    batch_type: type
    constants: tuple[Any, ...]

    def __call__(self, counters: torch.Tensor, *fields: torch.Tensor) -> Sequence[Any]:
        return self.batch_type(*fields, *self.constants), counters


class GraphUpdate:
    """Replaces calls of `learn`, whose learners must not depend on each other's steps.

    Args:
        learn: An algorithm's `learn`, which must accept a batch and counters of tensors.
        learners: The algorithm's learners.
        allreduce_buffer: Spans every learner's results, if there are several ranks.
        fuse: Whether to fuse the kernels with torch.compile.
    """

    def __init__(
        self,
        learn: Callable[[Any, TrainingCounters], None],
        learners: Sequence[Learner],
        allreduce_buffer: torch.Tensor | None,
        *,
        fuse: bool,
    ) -> None:
        self._learn = learn
        self._learners = learners
        self._allreduce_buffer = allreduce_buffer
        for learner in learners:
            learner.defers_step = True
        backend = learners[0].parameters.backend
        first_stage = self._compute_and_apply if allreduce_buffer is None else self._compute
        self._first_graph = GraphFunction(first_stage, backend, "the update", fuse=fuse)
        self._second_graph = GraphFunction(self._apply, backend, "the optimizer", fuse=fuse)

    def __call__(self, batch: Any, progress: TrainingCounters) -> None:
        counters = np.array([progress.steps, progress.episodes, progress.updates], np.int64)
        assemble, arrays = _split_batch(batch)
        hooks = [learner.pre_update_hook for learner in self._learners]
        if any(hooks):
            self._set_hooks([None] * len(hooks))  # a graph must not record them
            observer = self._enable_hooks(hooks)
            self._first_graph.call_with_observer(
                counters, *arrays, assemble=assemble, observer=observer
            )
        else:
            self._first_graph(counters, *arrays, assemble=assemble)
        if self._allreduce_buffer is not None:
            dist.all_reduce(self._allreduce_buffer)  # NCCL makes the stream wait, and not the host
            self._second_graph(counters)

    def _compute(self, batch: Any, counters: torch.Tensor) -> None:
        self._learn(batch, _view_counters(counters))

    def _apply(self, counters: torch.Tensor) -> None:
        for learner in self._learners:
            learner.finish_update(_view_counters(counters))

    def _compute_and_apply(self, batch: Any, counters: torch.Tensor) -> None:
        self._compute(batch, counters)
        self._apply(counters)

    @contextmanager
    def _enable_hooks(self, hooks: Sequence[Any]) -> Iterator[None]:
        self._set_hooks(hooks)
        try:
            yield
        finally:
            self._set_hooks([None] * len(hooks))

    def _set_hooks(self, hooks: Sequence[Any]) -> None:
        for learner, hook in zip(self._learners, hooks, strict=True):
            learner.pre_update_hook = hook


def _split_batch(batch: Any) -> tuple[Assembler, list[np.ndarray]]:
    """Return the arrays to upload, and the function that makes the batch of them on the device."""
    if isinstance(batch, StoredBatch):
        return _StoredBatchAssembler(batch.storage, batch.storage.version), [batch.indices]
    arrays = [field for field in batch if isinstance(field, np.ndarray)]
    return _HostBatchAssembler(type(batch), batch[len(arrays) :]), arrays


def _view_counters(counters: Any) -> TrainingCounters:
    """Convert the int64 `counters` [3]. Steps are float64, as Python's quotients of them are."""
    steps, episodes, updates = counters
    return TrainingCounters(steps.double(), episodes, updates)
