"""The memory use of one million Atari-sized transitions, and the additional memory for saving them.

All frames are distinct, which is the worst case. This needs 8 GB of memory and of temporary disk.
"""

import resource
import tempfile

import numpy as np
import torch

from inferl.datamodules.buffers.frame_storage import FrameStorage
from inferl.datamodules.buffers.ring_buffer import RingBuffer
from inferl.datamodules.buffers.samplers import AgeSampler
from inferl.datamodules.interface import NetworkSpec, Transitions

CAPACITY = 1_000_000
EPISODE_LENGTH = 200
FRAME_BYTES = 84 * 84
STACK_SIZE = 4


def get_peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def make_frame(frame_id: int) -> np.ndarray:
    return np.full(FRAME_BYTES // np.int32().itemsize, frame_id, np.int32).view(np.uint8)


def main() -> None:
    initial_peak = get_peak_gigabytes()
    spec = NetworkSpec(STACK_SIZE * FRAME_BYTES, 6, image=(STACK_SIZE, 84, 84), pixels=True)
    buffer = RingBuffer(FrameStorage(CAPACITY, spec, None), AgeSampler(np.random.default_rng(0)))
    for step in range(CAPACITY + CAPACITY // 10):
        if step % EPISODE_LENGTH == 0:
            stack = np.tile(make_frame(-1 - step), STACK_SIZE)
        next_stack = np.concatenate([stack[FRAME_BYTES:], make_frame(step)])
        buffer.add_row(Transitions(stack, 0, 0.0, 1.0, next_stack, step))
        stack = next_stack
    filled_peak = get_peak_gigabytes()
    with tempfile.TemporaryFile() as file:
        torch.save(buffer.storage.state_dict(), file)
    print(f"The buffer takes {filled_peak - initial_peak:.2f} GB.")
    print(f"Saving adds {get_peak_gigabytes() - filled_peak:.2f} GB.")


if __name__ == "__main__":
    main()
