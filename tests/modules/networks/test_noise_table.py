import numpy as np
import torch

from inferl.modules.networks.noise_table import hash_to_offsets, make_noise_table


def test_consecutive_keys_give_independent_standard_normal_noise():
    table = make_noise_table(seed=0, max_length=2).numpy()
    keys = np.arange(20_000)
    offsets = hash_to_offsets(keys)
    expected = [key * 0x9E3779B97F4A7C15 % 2**64 >> 42 for key in keys.tolist()]
    assert offsets.tolist() == hash_to_offsets(torch.tensor(keys)).tolist() == expected
    assert list(map(hash_to_offsets, keys.tolist())) == expected
    samples = np.stack([table[offsets[:-1]], table[offsets[:-1] + 1], table[offsets[1:]]])
    np.testing.assert_allclose(np.cov(samples), np.eye(3), atol=0.04)
