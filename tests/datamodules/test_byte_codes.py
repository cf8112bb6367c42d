import numpy as np
import pytest
from gymnasium import spaces
from support.bandits import make_codec

from inferl.datamodules.normalization import RunningNormalizer
from inferl.datamodules.settings import OnPolicySettings

GRID_SHAPE = (7, 7, 3)
BYTE_GRID = spaces.Box(0, 255, GRID_SHAPE, np.uint8)


def normalize_after_updates(space, batches, *, standardize, **env):
    """Update a normalizer with each of `batches`, and return its result for the last."""
    codec = make_codec(space, **env)
    settings = OnPolicySettings(normalise_observations=standardize)
    normalizer = RunningNormalizer.from_settings(settings, codec)
    for batch in batches:
        encoded = np.array(list(map(codec.encode, batch)))
        normalizer.update_statistics(encoded)
    return normalizer.normalize_observations(encoded)


def sample_bytes(high, shape=GRID_SHAPE):
    return np.random.default_rng(high).integers(high + 1, size=(20, *shape), dtype=np.uint8)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [GRID_SHAPE, (4,)])
def test_codes_are_scaled_as_in_narrow_box(shape, standardize):
    batches = [sample_bytes(0, shape), sample_bytes(10, shape)]
    actual, expected = (
        normalize_after_updates(
            spaces.Box(0, high, shape, np.uint8), batches, standardize=standardize
        )
        for high in (255, 10)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("maxima", [[0], [0, 255], [5, 255], [32, 5]])
def test_pixels_stay_bytes_despite_dark_frames(maxima, standardize):
    batches = list(map(sample_bytes, maxima))
    actual = normalize_after_updates(BYTE_GRID, batches, standardize=standardize)
    np.testing.assert_array_equal(
        actual, np.moveaxis(batches[-1], 3, 1).reshape(20, -1), strict=True
    )


def test_detection_can_be_disabled():
    inputs = normalize_after_updates(
        BYTE_GRID, [sample_bytes(5)], standardize=True, detect_codes=False
    )
    assert (inputs.dtype, inputs.max()) == (np.uint8, 5)


def test_each_leaf_of_tuple_is_classified_separately():
    leaves = [sample_bytes(10), sample_bytes(255)]
    inputs = normalize_after_updates(
        spaces.Tuple([BYTE_GRID] * 2), [list(zip(*leaves, strict=True))], standardize=False
    )
    expected = np.hstack([leaves[0].reshape(20, -1) / 10, leaves[1].reshape(20, -1) / 255])
    np.testing.assert_allclose(inputs, expected, rtol=1e-6)


def test_bright_pixel_on_another_rank_ends_detection():
    normalizer = RunningNormalizer.from_settings(OnPolicySettings(), make_codec(BYTE_GRID))
    normalizer.update_statistics(
        sample_bytes(5).reshape(20, -1), lambda item: [item, [200] if item == [5] else item]
    )
    assert not (normalizer.normalizes_observations or normalizer.needs_observations)
