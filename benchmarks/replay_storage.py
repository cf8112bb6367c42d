"""The CPU time of one `add` and one `sample(64)`, for TorchRL's TensorDict path and for ours.

The buffers hold CartPole-sized transitions. Every path takes and returns NumPy data, as the
environments and the CPU back ends do. Each figure is the minimum over interleaved repeats.
"""

import logging
import time
from collections.abc import Callable

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer

from inferl.datamodules.buffers.ring_buffer import ColumnStorage, RingBuffer, allocate_transitions
from inferl.datamodules.buffers.samplers import AgeSampler
from inferl.datamodules.interface import Transitions
from inferl.datamodules.serialization import from_tensors

CAPACITY = 10_000
OBSERVATION_SIZE = 4
BATCH_SIZE = 64
CALL_COUNT = 2_000
REPEAT_COUNT = 7

OBSERVATION = np.zeros(OBSERVATION_SIZE, np.float32)
TRANSITION = Transitions(OBSERVATION, 0, 1.0, 0.99, OBSERVATION, 1)

type Operations = tuple[Callable[[], object], Callable[[], object]]


def make_tensordict_operations() -> Operations:
    buffer = ReplayBuffer(storage=LazyTensorStorage(CAPACITY))
    return (
        lambda: buffer.add(TensorDict(TRANSITION._asdict())),
        lambda: from_tensors(Transitions, buffer.sample(BATCH_SIZE)),
    )


def make_column_operations(*, use_locks: bool) -> Operations:
    storage = ColumnStorage(allocate_transitions(CAPACITY, OBSERVATION_SIZE))
    buffer = RingBuffer(storage, AgeSampler(np.random.default_rng(0)))
    add = buffer.add if use_locks else buffer.add_row
    sample = buffer.sample if use_locks else buffer.sample_rows
    return lambda: add(TRANSITION), lambda: sample(BATCH_SIZE)


def measure_microseconds(operation: Callable[[], object]) -> float:
    start_time = time.process_time()
    for _ in range(CALL_COUNT):
        operation()
    return (time.process_time() - start_time) / CALL_COUNT * 1e6


def main() -> None:
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    torch.set_num_threads(1)
    paths = {
        "ReplayBuffer, LazyTensorStorage": make_tensordict_operations(),
        "ColumnStorage, `add` and `sample`": make_column_operations(use_locks=True),
        "ColumnStorage, `add_row` and `sample_rows`": make_column_operations(use_locks=False),
    }
    timings = [
        [list(map(measure_microseconds, operations)) for operations in paths.values()]
        for _ in range(REPEAT_COUNT)
    ]
    print(f"| Path | add (µs) | sample({BATCH_SIZE}) (µs) |\n|---|---|---|")
    for name, (add_time, sample_time) in zip(paths, np.min(timings, 0), strict=True):
        print(f"| {name} | {add_time:.1f} | {sample_time:.1f} |")


if __name__ == "__main__":
    main()
