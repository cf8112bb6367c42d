import io
from enum import StrEnum

import numpy as np
import pytest
import torch
from gymnasium import spaces

from inferl import BadInputError
from inferl.datamodules.envs.observations import ObservationEncoder
from inferl.datamodules.envs.space_serialization import deserialize_space, serialize_space


def save_and_load_space(space):
    file = io.BytesIO()
    torch.save(serialize_space(space), file)
    file.seek(0)
    return deserialize_space(torch.load(file, weights_only=True))


def test_round_trip_preserves_space_and_key_order():
    space = spaces.Dict(
        [
            ("z", spaces.Discrete(3, start=-1)),
            ("a", spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 255, (2,), np.uint8)])),
            ("m", spaces.MultiDiscrete([2, 2], start=[5, 0])),
            ("b", spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf]))),
        ]
    )
    restored = save_and_load_space(space)
    assert restored == space
    assert list(restored) == ["z", "a", "m", "b"]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_round_trip_preserves_integer_bounds(dtype):
    low = [np.iinfo(dtype).min, 2**53 + 1]
    high = [np.iinfo(dtype).max, 2**53 + 3]
    space = save_and_load_space(
        spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
    )
    assert (space.low.tolist(), space.high.tolist(), space.dtype) == (low, high, dtype)


@pytest.mark.parametrize("key", [np.int64(1), np.str_("a"), StrEnum("Part", ["arm"]).arm])
def test_round_trip_converts_dict_keys_to_builtin_types(key):
    space = save_and_load_space(spaces.Dict({key: spaces.Discrete(2)}))
    encode = ObservationEncoder(space, rescale=False)
    assert encode({key: 1}).tolist() == [0, 1]
    with pytest.raises(BadInputError, match="does not match"):
        encode({})


def test_serialize_space_names_unsupported_space():
    with pytest.raises(BadInputError, match="Text"):
        serialize_space(spaces.Tuple([spaces.Text(5)]))
