import numpy as np
import torch
from gymnasium import spaces
from support.bandits import make_codec

from inferl.datamodules.normalization import Moments, RunningNormalizer, TensorNormalizer
from inferl.datamodules.settings import ReplaySettings


def test_running_moments_match_batch_moments_at_any_offset():
    values = np.random.default_rng(0).normal([1e6, 0, 5], [1, 100, 0], (500, 3))
    normalizer = RunningNormalizer(np.ones(3, bool))
    assert not normalizer.normalize_observations(values).any()
    for chunk in np.split(values, [2, 90, 300]):
        local, remote = np.array_split(chunk, 2)
        remote_moments = Moments.from_samples(remote)
        normalizer.update_statistics(local, lambda moments, other=remote_moments: [moments, other])
    expected = (values - values.mean(0)) / (values.std(0) + 1e-30)
    np.testing.assert_allclose(normalizer.normalize_observations(values), expected, atol=0.05)
    assert normalizer.normalize_observations(np.array([0, 1e9, 5])).tolist() == [-10, 10, 0]


def test_normalizer_treats_ordinary_float64_as_float32():
    values = np.random.default_rng(0).normal([0, 500, 8.3], [1, 20, 0], (100, 3))
    results = []
    for observations in (values, values.astype(np.float32)):
        normalizer = RunningNormalizer(np.ones(3, bool))
        normalizer.update_statistics(observations)
        results.append(normalizer.normalize_observations(observations))
    np.testing.assert_array_equal(*results, strict=True)


def test_auto_standardizes_only_large_entries_and_keeps_them():
    space = spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(1)])
    normalizer = RunningNormalizer.from_settings(ReplaySettings(), make_codec(space))
    ordinary = np.float32([[50, 20, 1], [-50, 40, 1]])
    normalizer.update_statistics(ordinary)
    assert normalizer.normalize_observations(ordinary) is ordinary
    batches = [ordinary, np.float32([[900, 20, 1]]), np.tile(ordinary, (500, 1))]
    for batch in batches[1:]:
        normalizer.update_statistics(batch)
    column = np.concatenate(batches)[:, 0]
    assert np.sqrt(np.mean(column**2)) < 100
    expected = np.c_[(ordinary[:, 0] - column.mean()) / column.std(), ordinary[:, 1:]]
    np.testing.assert_allclose(normalizer.normalize_observations(ordinary), expected, rtol=1e-5)


def test_tensor_normalizer_follows_statistics():
    """Only a change of the operations needs a new graph: at first, and for float64 centering."""
    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    normalizer = RunningNormalizer.from_settings(ReplaySettings(), make_codec(space))
    copy = TensorNormalizer(normalizer, torch.device("cpu"))
    versions = []
    for offset in (1.7e9, 1.7e9 + 60, 0, 5):
        batch = np.array([[offset, 20], [offset + 1, 40]])
        normalizer.update_statistics(batch)
        copy.synchronize()
        versions.append(copy.version)
        expected = torch.tensor(normalizer.normalize_observations(batch))
        torch.testing.assert_close(copy.normalize_tensor(torch.tensor(batch)), expected)
    assert versions == [1, 1, 2, 2]
