import numpy as np
import pytest
from gymnasium import spaces

from inferl import BadInputError
from inferl.datamodules.envs.observations import ObservationEncoder

MIXED_SPACE = spaces.Dict(
    [
        ("z", spaces.Discrete(3, start=-1)),
        ("a", spaces.Tuple([spaces.Box(0, 255, (2,), np.uint8), spaces.MultiBinary(2)])),
        ("m", spaces.MultiDiscrete([2, 2], start=[5, 0])),
        ("b", spaces.Box(np.float32([0, -np.inf]), np.float32([4, np.inf]))),
    ]
)
OBSERVATION = {"a": ([51, 255], [1, 0]), "b": [1, 7], "m": [6, 0], "z": -1}


def test_encoder_matches_expected_values():
    assert ObservationEncoder(MIXED_SPACE, rescale=False)(OBSERVATION) == pytest.approx(
        [1, 0, 0, 0.2, 1, 1, 0, 0, 1, 1, 0, 1, 7]
    )
    rescaled = ObservationEncoder(MIXED_SPACE, rescale=True)(OBSERVATION)
    assert rescaled == pytest.approx([1, 0, 0, -0.6, 1, 1, 0, 0, 1, 1, 0, -0.5, 7])


@pytest.mark.parametrize(
    "invalid_entry",
    [{"z": -2}, {"z": 2}, {"z": 0.5}, {"b": [1, 2, 3]}, {"b": [np.nan, 0]}, {"a": None}],
)
def test_encoder_rejects_invalid_observation(invalid_entry):
    with pytest.raises(BadInputError, match="the observation"):
        ObservationEncoder(MIXED_SPACE, rescale=False)({**OBSERVATION, **invalid_entry})


def test_encoder_rejects_observation_beyond_float32():
    encode = ObservationEncoder(spaces.Box(-np.inf, np.inf, (1,), np.float64), rescale=False)
    with np.errstate(over="ignore"), pytest.raises(BadInputError, match="not finite"):
        encode([1e300])


def test_encoder_rejects_oversized_space_before_allocation():
    with pytest.raises(BadInputError, match="1,000,000,000,000 entries"):
        ObservationEncoder(spaces.Discrete(10**12), rescale=False)


@pytest.mark.parametrize(
    ("shape", "dtype", "channels", "image", "axes"),
    [
        ((4, 7, 6), np.uint8, "auto", (4, 7, 6), (0, 1, 2)),
        ((7, 6, 3), np.uint8, "auto", (3, 7, 6), (2, 0, 1)),
        ((10, 10, 10), bool, "auto", (10, 10, 10), (2, 0, 1)),
        ((7, 6, 3), np.float32, "first", (7, 6, 3), (0, 1, 2)),
        ((2, 7, 6, 3), np.uint8, "auto", (6, 7, 6), (0, 3, 1, 2)),
        ((7, 6), np.uint8, "auto", (1, 7, 6), (0, 1)),
        ((7, 6), np.float32, "auto", None, (0, 1)),
        ((2, 2, 3), np.uint8, "auto", None, (0, 1, 2)),
        ((7, 6, 3), np.uint8, "none", None, (0, 1, 2)),
    ],
)
def test_encoder_detects_image_and_moves_channels_first(shape, dtype, channels, image, axes):
    max_value = 255 if dtype == np.uint8 else 1
    space = spaces.Box(0, max_value, shape, dtype, seed=0)
    encode = ObservationEncoder(space, rescale=False, channels=channels)
    observation = space.sample()
    assert (encode.image, encode.pixels) == (image, bool(image) and dtype != np.float32)
    encoded = encode(observation) / (255 if encode.pixels else 1)
    assert encoded == pytest.approx(observation.transpose(axes).ravel() / max_value)


@pytest.mark.parametrize("value", [0.5, 256, -1, np.nan])
def test_encoder_rejects_pixels_outside_uint8(value):
    encode = ObservationEncoder(spaces.Box(0, 255, (6, 6), np.uint8), rescale=False)
    assert (encode(np.full((6, 6), 7.0).tolist()) == 7).all()
    with pytest.raises(BadInputError, match="does not match"):
        encode(np.full((6, 6), value))


def test_encoder_finds_images_among_components():
    image = spaces.Box(0, 255, (6, 5, 3), np.uint8, seed=0)
    stack = spaces.Box(0, 255, (2, 6, 5, 3), np.uint8, seed=0)
    space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (6, 6)), image, stack])
    encode = ObservationEncoder(space, rescale=False, channels="last")
    assert encode.components == ((38, None, True), (90, (3, 6, 5), False), (180, (6, 6, 5), True))
    *vectors, image_value, stack_value = space.sample()
    expected = np.concatenate([image_value, stack_value.transpose(0, 3, 1, 2)], None) / 255
    assert encode((*vectors, image_value, stack_value))[38:] == pytest.approx(expected)
    with pytest.raises(BadInputError, match="does not match"):
        encode((*vectors, image_value + 0.5, stack_value))
    assert not ObservationEncoder(space, rescale=False, channels="none").components
