import numpy as np
import pytest
import torch
from gymnasium import spaces

from inferl.datamodules.buffers.observation_packing import ObservationPacker
from inferl.datamodules.envs.observations import ObservationEncoder

IMAGE = spaces.Box(0, 255, (16, 16, 3), np.uint8)
TIME = spaces.Box(1.7e9, 1.8e9, (1,), np.float64)
GRID = spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [-2, 0]])


@pytest.mark.parametrize(
    ("space", "expected_bytes"),
    [
        (spaces.Discrete(50_000, start=-7), 4),
        (spaces.Tuple([GRID, spaces.MultiBinary(3), spaces.Discrete(9)]), 4 * (4 + 3 + 1)),
        (spaces.Dict(a=IMAGE), 768),
        (spaces.Dict(a=spaces.Discrete(3), b=IMAGE, c=spaces.Box(-1, 1, (3,))), 768 + 4 * 4),
        (spaces.Dict(a=spaces.Box(0, 1, (5, 5), bool), b=IMAGE, c=TIME), 768 + 32 + 8),
    ],
)
def test_rows_are_compact_and_lossless(space, expected_bytes):
    encoder = ObservationEncoder(space, rescale=False)
    packer = ObservationPacker(encoder, keeps_float64=True)
    space.seed(0)
    encoded = np.array([encoder(space.sample()) for _ in range(5)])
    rows = np.array(list(map(packer.pack_observation, encoded)))
    assert rows[0].nbytes == expected_bytes
    np.testing.assert_array_equal(packer.unpack_rows(rows), encoded, strict=True)
    np.testing.assert_array_equal(
        packer.unpack_tensor(torch.tensor(rows)).numpy(), encoded, strict=True
    )
    assert packer.unpack_tensor(torch.tensor(rows, device="meta")).shape == encoded.shape
