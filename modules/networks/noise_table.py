"""Gaussian noise indexed by a key, as in evolution strategies (Salimans et al., 2017).

Sampling new noise for every weight would cost more than the update itself. Keys also give ranks
and resumed runs identical noise without any shared state.
"""

import numpy as np
import torch

from inferl.modules.backend.portable import Array

TABLE_INDEX_BITS = 22
# 2^64 divided by the golden ratio, as an int64. It distributes consecutive keys evenly.
FIBONACCI_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64


def hash_to_offsets(keys: Array) -> Array:
    """Map an int, or each element of an int64 array, to an offset below 2^TABLE_INDEX_BITS."""
    return (keys * FIBONACCI_HASH_MULTIPLIER >> (64 - TABLE_INDEX_BITS)) & (2**TABLE_INDEX_BITS - 1)


def make_noise_table(seed: int, max_length: int) -> torch.Tensor:
    """Sample standard normal values, enough for a slice of `max_length` at any offset."""
    size = 2**TABLE_INDEX_BITS + max_length
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(size, np.float32))
