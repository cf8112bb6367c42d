import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

from inferl import BadInputError
from inferl.datamodules.envs.action_masks import MaskParser
from inferl.datamodules.envs.actions import make_decoder
from inferl.datamodules.envs.scaling import choose_action_scaling
from inferl.datamodules.interface import append_masks, split_masks

MULTI_DISCRETE = spaces.MultiDiscrete([2, 3])


def build_decoder(space):
    return make_decoder(space, choose_action_scaling(space), str(space.dtype))


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.MultiDiscrete([[2], [3]], np.int8, start=[[-9], [25]]), [(-9, -8), (25, 26, 27)]),
        (spaces.MultiBinary([1, 2]), [(0, 1), (0, 1)]),
        (spaces.Box(-128, 127, (), np.int8), [range(-128, 128)]),
        (spaces.Box(np.uint8([254, 7]), np.uint8([255, 7]), dtype=np.uint8), [(254, 255), (7,)]),
        (spaces.Box(0, 1, (2,), bool), [(False, True), (False, True)]),
    ],
)
def test_factorized_decoder_enumerates_space(space, values):
    decoder = build_decoder(space)
    assert decoder.sizes == tuple(map(len, values))
    pairs = zip(np.ndindex(decoder.sizes), itertools.product(*values), strict=True)
    for joint_index, (indices, expected) in enumerate(pairs):
        for action in (decoder(joint_index), decoder(np.array(indices))):
            assert space.contains(action)
            assert (action.dtype, tuple(action.ravel())) == (space.dtype, expected)


def test_wide_integer_box_is_rounded_within_bounds():
    decoder = build_decoder(spaces.Box(-1000, 1000, (3,), np.int16))
    assert decoder(np.array([-0.0126, 0.0126, 7])).tolist() == [-13, 13, 1000]
    decoder = build_decoder(spaces.Box(-np.inf, np.inf, (2,), np.int64))
    assert decoder(np.array([-1e30, 1e30])) == pytest.approx([-(2.0**63), 2.0**63])


@pytest.mark.parametrize(
    "space", [spaces.Tuple([spaces.Discrete(2)]), spaces.Box(0, 1, (0,), np.int8)]
)
def test_unsupported_action_space_is_rejected(space):
    with pytest.raises(BadInputError, match="the action space must be"):
        build_decoder(space)


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.Discrete(3), [True, False, True], [1, 0, 1]),
        (spaces.Discrete(3), torch.tensor([0.0, 1, 1]), [0, 1, 1]),
        (MULTI_DISCRETE, np.int8([0, 1, 1, 0, 1]), [0, 1, 1, 0, 1]),
        (MULTI_DISCRETE, (np.int8([0, 1]), [1, 0, 1]), [0, 1, 1, 0, 1]),
        (spaces.MultiDiscrete([3, 3]), np.eye(2, 3), [1, 0, 0, 0, 1, 0]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (spaces.MultiBinary(2), [1, 0, 1, 1], [1, 0, 1, 1]),
    ],
)
def test_parser_accepts_each_layout(space, mask, expected):
    parsed = MaskParser(spaces.Discrete(1), space).parse_mask(mask)
    assert (parsed.dtype, parsed.tolist()) == (bool, expected)


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), np.zeros(3), "allows no value, and"),
        (MULTI_DISCRETE, [1, 1, 0, 0, 0], "allows no value for entry 1"),
        (spaces.Discrete(3), np.ones(4), r"shape \(4,\) does not match .* expected 3 values"),
        (spaces.Discrete(3), [0, 0, -np.inf], "each 0 or 1"),
        (spaces.Discrete(3), [0, 1, 2], "each 0 or 1"),
        (spaces.Discrete(1), {"a": 1}, "does not match"),
        (spaces.Discrete(3), [], "does not match"),
        (MULTI_DISCRETE, ([1, 1, 1], [1, 1]), "one vector per entry"),
        (spaces.MultiDiscrete([3, 3]), np.ones((3, 2)), "does not match"),
        (spaces.MultiBinary(2), [True, False], "two per entry"),
    ],
)
def test_parser_rejects_invalid_mask(space, mask, message):
    with pytest.raises(BadInputError, match=message):
        MaskParser(spaces.Discrete(1), space).parse_mask(mask)


@pytest.mark.parametrize("mask_size", [1, 64, 130])
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_split_masks_inverts_append_masks(mask_size, convert):
    rng = np.random.default_rng(0)
    actions = rng.integers(9, size=(8, 2))
    masks = rng.random((8, mask_size)) < 0.5
    results = split_masks(convert(append_masks(actions, masks)), mask_size)
    assert [result.tolist() for result in results] == [actions.tolist(), masks.tolist()]
