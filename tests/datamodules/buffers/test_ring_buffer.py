import io

import numpy as np
import psutil
import pytest
import torch

from inferl.datamodules.buffers.ring_buffer import (
    ColumnStorage,
    RingBuffer,
    allocate_transitions,
    load_rows_chronologically,
)
from inferl.datamodules.buffers.samplers import AgeSampler
from inferl.datamodules.interface import Transitions

pytestmark = pytest.mark.filterwarnings("error")


def make_buffer(capacity, row_count=0):
    buffer = RingBuffer(
        ColumnStorage(allocate_transitions(capacity, 2)), AgeSampler(np.random.default_rng(0))
    )
    for serial in range(row_count):
        buffer.add_row(make_transition(serial))
    return buffer


def make_transition(serial):
    observation = np.full(2, serial, np.float32)
    return Transitions(observation, serial % 2, serial / 2, 0.9, observation + 1, serial)


@pytest.mark.parametrize("row_count", [3, 5, 13])
def test_row_methods_match_replay_buffer_methods(row_count):
    expected = make_buffer(5)
    for serial in range(row_count):
        expected.add(make_transition(serial))
    buffer = make_buffer(5, row_count)
    np.testing.assert_equal(buffer[:], expected[:])
    np.testing.assert_equal(buffer.sample_rows(8), expected.sample(8))


def test_numpy_indexing_matches_tensordict_indexing():
    storage = make_buffer(5, 7).storage
    np.testing.assert_equal(storage[np.array([4, 0, 0])], storage[torch.tensor([4, 0, 0])])


@pytest.mark.parametrize("row_count", [3, 5, 13])
def test_sampling_is_unchanged_after_chronological_extend(row_count):
    source = make_buffer(5, row_count)
    buffer = make_buffer(5)
    buffer.extend(load_rows_chronologically(source.storage.state_dict()))
    assert buffer[:].serial.tolist() == list(range(row_count))[-5:]
    source.add_row(make_transition(row_count))
    buffer.add_row(make_transition(row_count))
    np.testing.assert_equal(buffer.sample_rows(20), source.sample_rows(20))


@pytest.mark.parametrize("row_count", [0, 3, 13])
def test_load_state_dict_restores_rows_and_cursor(row_count):
    buffer = make_buffer(5, 2)
    buffer.load_state_dict(make_buffer(5, row_count).state_dict())
    buffer.add_row(make_transition(row_count))
    torch.testing.assert_close(
        buffer.storage.state_dict(), make_buffer(5, row_count + 1).storage.state_dict()
    )


def test_empty_resets_length_and_cursor():
    buffer = make_buffer(5, 7)
    buffer.empty()
    buffer.add_row(make_transition(9))
    assert (buffer[:].serial.tolist(), buffer.storage.oldest_index) == ([9], 0)


def test_large_buffer_commits_and_saves_only_written_rows():
    initial_bytes = psutil.Process().memory_info().rss
    buffer = make_buffer(10**7, 3)  # 480 MB when full
    file = io.BytesIO()
    torch.save(buffer.storage.state_dict(), file)
    assert psutil.Process().memory_info().rss - initial_bytes < 10**8
    assert file.tell() < 10**4
