import numpy as np
import pytest
import torch
from support.helpers import all_accelerators

from inferl.datamodules.buffers import device_storage
from inferl.datamodules.buffers.frame_storage import FrameStorage
from inferl.datamodules.buffers.ring_buffer import ColumnStorage, RingBuffer, allocate_transitions
from inferl.datamodules.buffers.samplers import AgeSampler
from inferl.datamodules.interface import NetworkSpec, Transitions

CAPACITY = 11
SPEC = NetworkSpec(3 * 33 * 33, 2, image=(3, 33, 33), pixels=True)


@all_accelerators
@pytest.mark.parametrize("has_frames", [False, True])
def test_device_rows_equal_written_rows(has_frames, accelerator, monkeypatch):
    """Bursts of any length wrap the ring, and unrelated frames outgrow the first allocation."""
    monkeypatch.setattr(device_storage, "MAX_TRANSFER_BYTES", 3000 if has_frames else 200)
    rng = np.random.default_rng(0)
    columns = allocate_transitions(CAPACITY, 3)
    storage = FrameStorage(CAPACITY, SPEC, None) if has_frames else ColumnStorage(columns)
    buffer = RingBuffer(storage, AgeSampler(rng))
    device = torch.device("cuda" if accelerator == "gpu" else "cpu")
    replay = device_storage.DeviceReplay(storage, device)
    rows = {}
    serial = 0
    for burst_length in [1, 0, 10, 11, *rng.integers(25, size=20)]:
        for _ in range(burst_length):
            pair = rng.integers(256, size=(2, SPEC.inputs if has_frames else 3))
            first, second = pair.astype(np.uint8 if has_frames else np.float32)
            row = Transitions(first, serial % 2, rng.normal(), rng.random(), second, serial)
            rows[serial % CAPACITY] = row
            buffer.add_row(row)
            serial += 1
        assert replay.synchronize()
        batch = replay.gather_batch(torch.tensor(list(rows), device=device))
        for actual, expected in zip(batch, zip(*rows.values(), strict=True), strict=True):
            np.testing.assert_array_equal(actual.cpu().numpy(), np.array(expected), strict=True)
    assert (replay.version > 1) == has_frames
