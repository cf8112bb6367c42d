import numpy as np
import pytest

from inferl.datamodules.buffers.ring_buffer import ColumnStorage, RingBuffer, allocate_transitions
from inferl.datamodules.buffers.samplers import PermutationSampler
from inferl.datamodules.interface import Transitions


def make_buffer(**sampler_kwargs):
    """Return a full buffer whose serials are 0 to 9."""
    buffer = RingBuffer(
        ColumnStorage(allocate_transitions(10, 1)),
        PermutationSampler(np.random.default_rng(0), **sampler_kwargs),
    )
    for serial in range(10):
        buffer.add_row(Transitions(0.0, 0, 0.0, 1.0, 0.0, serial))
    return buffer


def sample_until_epoch_end(buffer, batch_size):
    batches = [buffer.sample(batch_size).serial.tolist()]
    while not buffer.sampler.ran_out:
        batches.append(buffer.sample(batch_size).serial.tolist())
    return batches


@pytest.mark.parametrize(
    ("sampler_kwargs", "batch_size", "expected_sizes"),
    [
        ({}, 3, [4, 3, 3]),
        ({}, 99, [10]),
        ({"world_size": 2}, 10, [5, 5]),
        ({"world_size": 2}, 1, [1] * 10),
        ({"max_batch_count": 2}, 3, [4, 3]),
    ],
)
def test_permutation_sampler_splits_epoch_evenly(sampler_kwargs, batch_size, expected_sizes):
    batches = sample_until_epoch_end(make_buffer(**sampler_kwargs), batch_size)
    assert list(map(len, batches)) == expected_sizes
    assert len(set(np.concatenate(batches))) == sum(expected_sizes)


def test_permutation_sampler_restores_partial_epoch(tmp_path):
    source = make_buffer()
    source.sample(3)
    source.sampler.dumps(tmp_path / "sampler")
    buffer = make_buffer()
    buffer.sampler.loads(tmp_path / "sampler")
    assert sample_until_epoch_end(buffer, 3) == sample_until_epoch_end(source, 3)
