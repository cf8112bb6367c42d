import tracemalloc
from collections import deque
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from inferl.datamodules.buffers import frame_storage
from inferl.datamodules.buffers.frame_storage import FrameStorage
from inferl.datamodules.buffers.ring_buffer import RingBuffer, load_rows_chronologically
from inferl.datamodules.buffers.samplers import AgeSampler
from inferl.datamodules.interface import NetworkSpec, Transitions

SPEC = NetworkSpec(4 * 32 * 32, 2, image=(4, 32, 32), pixels=True)


def make_buffer(capacity, directory=None):
    return RingBuffer(FrameStorage(capacity, SPEC, directory), AgeSampler(np.random.default_rng(0)))


def generate_transitions(count):
    """Yield stacks of random frames from two interleaved environments with random episode ends."""
    rng = np.random.default_rng(0)
    stacks = [deque(maxlen=4), deque(maxlen=4)]
    for serial in range(count):
        stack = stacks[serial % 2]
        if not stack or rng.random() < 0.1:
            stack.extend([rng.integers(256, size=1024, dtype=np.uint8)] * 4)
        observation = np.concatenate(stack)
        stack.append(rng.integers(256, size=1024, dtype=np.uint8))
        yield Transitions(observation, serial % 2, 0.5, 1.0, np.concatenate(stack), serial)


def assert_contents_equal(buffer, transitions):
    rows = buffer[(np.arange(len(buffer)) + buffer.storage.oldest_index) % len(buffer)]
    np.testing.assert_equal(list(rows), list(map(np.array, zip(*transitions, strict=True))))


@pytest.mark.parametrize("checksum", [frame_storage.zlib.crc32, lambda data: data[0] % 4])
@pytest.mark.parametrize("on_disk", [False, True])
def test_frame_storage_reconstructs_stacks_after_wraparound_and_resume(
    checksum, on_disk, tmp_path, monkeypatch
):
    monkeypatch.setattr(frame_storage, "BLOCK_BYTES", 7 * 1024)
    monkeypatch.setattr(frame_storage.zlib, "crc32", checksum)
    directory = tmp_path if on_disk else None
    expected = deque(maxlen=23)
    buffer = make_buffer(23, directory)
    for transition in generate_transitions(150):
        buffer.add_row(transition)
        expected.append(transition)
        assert_contents_equal(buffer, expected)
        if transition.serial % 17 == 0:
            state = buffer.storage.state_dict()
            buffer = make_buffer(23, directory)
            buffer.extend(load_rows_chronologically(state))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cache_size", [1, 6])
def test_cached_steps_give_same_rows_with_one_checksum_per_frame(cache_size, monkeypatch):
    checksum = Mock(wraps=frame_storage.zlib.crc32)
    monkeypatch.setattr(frame_storage.zlib, "crc32", checksum)
    storage = FrameStorage(5, SPEC, None, cache_size)
    buffer = RingBuffer(storage, AgeSampler(np.random.default_rng(0)))
    transitions = []
    for transition in generate_transitions(200):
        if transitions[1:] and (transitions[-2].next_observation == transition.observation).all():
            transition = transition._replace(observation=transitions[-2].next_observation)
        storage.cache_step(transition.observation, transition.next_observation)
        buffer.add_row(transition)
        transitions.append(transition)
        assert_contents_equal(buffer, transitions[-5:])
    assert len(storage.pool) < 20
    assert (checksum.call_count < 300) == (cache_size == 6)  # 4 more per episode


def test_frame_storage_supports_replay_buffer_api():
    transitions = list(generate_transitions(20))
    source = make_buffer(7)
    for transition in transitions[:10]:
        source.add(transition)
    buffer = make_buffer(7)
    buffer.load_state_dict(source.state_dict())
    assert_contents_equal(buffer, transitions[3:10])
    buffer.extend(Transitions(*map(np.array, zip(*transitions[10:15], strict=True))))
    assert_contents_equal(buffer, transitions[8:15])
    np.testing.assert_equal(list(buffer[0]), list(transitions[14]))
    assert buffer.sample(5).observation.shape == (5, SPEC.inputs)
    assert 6 in buffer.storage
    buffer.empty()
    assert buffer[:].observation.shape == (0, SPEC.inputs)
    assert buffer.storage.state_dict()["frames"] == []


def test_frame_storage_deduplicates_frames_and_saves_without_copying():
    buffer = make_buffer(500)
    for transition in generate_transitions(2000):
        buffer.add_row(transition)
    tracemalloc.start()
    state = buffer.storage.state_dict()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (block,) = state["frames"]
    assert 500 < len(block) < 600  # one for each step, and one for each episode's start
    assert (block.dtype, block.untyped_storage().nbytes()) == (torch.uint8, len(block) * 1024)
    assert peak_bytes < 20_000
