"""Encodes observations as the flat vectors that networks take as input."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from inferl.datamodules.envs.scaling import (
    MAX_FLOAT32_RATIO,
    ObservationScaling,
    choose_observation_scaling,
    iterate_leaves,
)
from inferl.datamodules.interface import InputComponent
from inferl.errors import BadInputError

MAX_OBSERVATION_SIZE = 10**8
MIN_IMAGE_SIZE = 5  # in height and in width
MAX_PYTHON_SUM_SIZE = 50  # below this size, summing a list is faster than np.isfinite
MAX_PRINTED_SIZE = 100


class EncodedLeaf(NamedTuple):
    """The part of an encoded observation that holds one leaf of the space."""

    space: spaces.Space[Any]
    columns: slice
    image: tuple[int, int, int] | None  # (channels, height, width)
    channels_last: bool  # in `space`
    is_transposed: bool  # whether the encoder moves the channels first
    has_byte_range: bool  # whether it is uint8 with the upper bound 255, and divided by that
    is_pixels: bool  # whether it is an image of such bytes, or of booleans

    @property
    def size(self) -> int:
        return int(self.columns.stop - self.columns.start)

    @property
    def is_one_hot(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)


class ObservationEncoder:
    """Flattens a Box, one-hot encodes a Discrete, and concatenates a Dict or Tuple.

    Images are transposed to channels-first order. A uint8 or boolean image is encoded as `pixels`:
    uint8 values in which 255 represents 1.0. Other uint8 values are divided by their upper bound.

    The components of a Dict or Tuple are all floats. Its images keep their order of axes, except
    that a stack of images has its channels moved first.

    Args:
        space: The observation space.
        rescale: `env.rescale`.
        channels: `env.channels`.
        scaling: The scaling from a checkpoint. By default, the bounds of `space` determine it.

    Attributes:
        leaves: The layout of the encoded vector.
        image: The shape of `space`, if it is one image.
        components: The images of a Dict or Tuple that has any, and the vectors between them.
    """

    def __init__(
        self,
        space: spaces.Space[Any],
        *,
        rescale: bool,
        channels: str = "auto",
        scaling: ObservationScaling | None = None,
    ) -> None:
        if (size := spaces.flatdim(space)) > MAX_OBSERVATION_SIZE:
            raise BadInputError(
                f"env.id: an observation has {size:,} entries. "
                f"The limit is {MAX_OBSERVATION_SIZE:,}."
            )
        self.space = space
        self.size = size
        self.scaling = scaling or choose_observation_scaling(space, rescale=rescale)
        self.dtype: type[np.floating] = np.float64 if self.scaling.float64 else np.float32
        self.center = self.scaling.center.astype(self.dtype)
        self.width = self.scaling.width.astype(self.dtype)
        self._is_scaled = bool(self.center.any() or (self.width != 1).any())
        self.leaves = _describe_leaves(space, channels, rescale=rescale)
        self._transposed_leaves = [leaf for leaf in self.leaves if leaf.is_transposed]
        self.is_transposed = bool(self._transposed_leaves)
        self._is_composite = isinstance(space, spaces.Dict | spaces.Tuple)
        self.image = None if self._is_composite else self.leaves[0].image
        self.pixels = bool(self.image) and self.leaves[0].is_pixels
        self.components = _group_components(self.leaves) if self._is_composite else ()

    def __call__(self, observation: Any) -> np.ndarray:
        """Return a new array of shape [inputs]: environments may reuse the arrays they return."""
        try:
            if self._is_composite:
                flat = self._concatenate_leaves(observation)
            else:
                flat = _flatten_leaf(self.space, observation)
            if self.pixels:
                _validate_pixels(flat, self.space)
                pixels = flat.astype(np.uint8)
                return self.move_channels_first(
                    pixels * 255 if self.space.dtype == bool else pixels
                )
            vector = np.array(flat, self.dtype)
        except (LookupError, TypeError, ValueError):
            raise BadInputError(
                f"the observation {_summarize_observation(observation)} does not match {self.space}"
            ) from None
        if self._is_scaled:
            vector = (vector - self.center) / self.width
        if not _is_finite(vector.astype(np.float32) if self.scaling.float64 else vector):
            raise BadInputError(
                f"the observation {_summarize_observation(observation)} is not finite"
            )
        return self.move_channels_first(vector)

    def compute_units(self) -> np.ndarray:
        """Return the encoded size of a raw difference of 1, with shape [inputs].

        It is 1 except where `env.rescale` shrinks a wide range that is encoded in float64.
        """
        is_shrunk = self.scaling.float64 & (self.scaling.width > MAX_FLOAT32_RATIO)
        return self.move_channels_first(1 / np.where(is_shrunk, self.scaling.width, 1))

    def _concatenate_leaves(self, observation: Any) -> np.ndarray:
        parts = []
        for leaf, value in zip(
            self.leaves, iterate_leaf_values(self.space, observation), strict=True
        ):
            parts.append(_flatten_leaf(leaf.space, value))
            if leaf.is_pixels:
                _validate_pixels(parts[-1], leaf.space)
        return np.concatenate(parts)

    def move_channels_first(self, vector: np.ndarray) -> np.ndarray:
        """Transpose the images of `vector` in place, and return it."""
        for leaf in self._transposed_leaves:
            assert leaf.space.shape is not None
            images = vector[leaf.columns].reshape(-1, *leaf.space.shape[-3:])
            vector[leaf.columns] = images.transpose(0, 3, 1, 2).ravel()
        return vector


def _describe_leaves(
    space: spaces.Space[Any], channels: str, *, rescale: bool
) -> list[EncodedLeaf]:
    leaves = []
    start = 0
    for _, leaf in iterate_leaves(space):
        is_component = leaf is not space
        axis_count = len(leaf.shape or ())
        # A matrix beside an image, such as a stack of vectors, has no channel axis to specify.
        is_matrix_component = is_component and axis_count == 2 and channels != "none"
        image, channels_last = _detect_image_shape(
            leaf, "auto" if is_matrix_component else channels
        )
        has_full_range = isinstance(leaf, spaces.Box) and bool(np.all(leaf.high == 255))
        has_byte_range = leaf.dtype == np.uint8 and has_full_range and not rescale
        is_boolean = leaf.dtype == bool and not rescale
        stop = start + spaces.flatdim(leaf)
        leaves.append(
            EncodedLeaf(
                leaf,
                slice(start, stop),
                image,
                channels_last,
                is_transposed=channels_last and (not is_component or axis_count == 4),
                has_byte_range=has_byte_range,
                is_pixels=bool(image) and (has_byte_range or is_boolean),
            )
        )
        start = stop
    if channels in ("first", "last") and not any(leaf.image for leaf in leaves):
        raise BadInputError(f"env.channels={channels} requires an image space; got {space}.")
    return leaves


def _group_components(leaves: list[EncodedLeaf]) -> tuple[InputComponent, ...]:
    """Merge consecutive leaves that are not images. Without an image, the result is empty."""
    components: list[InputComponent] = []
    for leaf in leaves:
        size = leaf.size
        if not leaf.image and components and not components[-1].image:
            size += components.pop().size
        if size:
            channels_first = leaf.is_transposed or not leaf.channels_last
            components.append(InputComponent(size, leaf.image, channels_first))
    return tuple(components) if any(leaf.image for leaf in leaves) else ()


def _is_finite(vector: np.ndarray) -> bool:
    """Return whether all entries are finite. A sum of float32 cannot overflow a Python float."""
    if len(vector) < MAX_PYTHON_SUM_SIZE:
        return math.isfinite(sum(vector.tolist()))
    return np.isfinite(vector).all().item()


def _detect_image_shape(
    space: spaces.Space[Any], channels: str
) -> tuple[tuple[int, int, int] | None, bool]:
    """Return (channels, height, width) or None, and whether the channel axis of `space` is last.

    A space with four axes is a stack of images, whose channels are concatenated.
    """
    shape = space.shape if isinstance(space, spaces.Box | spaces.MultiBinary) else ()
    if channels == "none" or not 2 <= len(shape) <= 4:
        return None, False
    channels_last = len(shape) > 2 and (
        shape[-1] <= shape[-3] if channels == "auto" else channels == "last"
    )
    height, width = shape[-3:-1] if channels_last else shape[-2:]
    is_matrix = len(shape) == 2 and space.dtype not in (np.uint8, bool)
    if channels == "auto" and (is_matrix or min(height, width) < MIN_IMAGE_SIZE):
        return None, False
    return (math.prod(shape) // (height * width), height, width), channels_last


def _validate_pixels(values: np.ndarray, space: spaces.Space[Any]) -> None:
    """Raise ValueError if a conversion to the dtype of `space` would change any of `values`."""
    level_count = 2 if space.dtype == bool else 256
    if values.dtype != space.dtype and not np.isin(values, range(level_count)).all():
        raise ValueError(values)


def _summarize_observation(observation: Any) -> str:
    if isinstance(observation, np.ndarray) and observation.size > MAX_PRINTED_SIZE:
        return f"of {observation.dtype} and shape {observation.shape}"
    return repr(observation)


def iterate_leaf_values(space: spaces.Space[Any], observation: Any) -> Iterator[Any]:
    """Yield the value of each leaf of `space`, in encoding order."""
    if isinstance(space, spaces.Dict):
        for key, subspace in space.items():
            yield from iterate_leaf_values(subspace, observation[key])
    elif isinstance(space, spaces.Tuple):
        for subspace, value in zip(space.spaces, observation, strict=True):
            yield from iterate_leaf_values(subspace, value)
    else:
        yield observation


def _flatten_leaf(space: spaces.Space[Any], value: Any) -> np.ndarray:
    """Flatten `value`, or raise ValueError if it does not match `space`.

    Gymnasium's `flatten` accepts any size for a Box, and wraps an out-of-range Discrete.
    """
    array = np.asarray(value)
    if isinstance(space, spaces.Box):
        if array.shape == space.shape or array.size == space.low.size == 1:
            return array.ravel()
    else:
        integers = array.astype(space.dtype)
        if space.contains(integers) and (integers == value).all():
            return np.asarray(spaces.flatten(space, integers))
    raise ValueError(space)
