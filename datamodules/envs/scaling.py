"""Chooses the scaling of observations and actions from the bounds of their spaces.

Checkpoints store the result, so a change to these rules affects only new runs.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

# A bound from this magnitude on may be a placeholder for infinity. See `find_open_bounds`.
LARGE_BOUND = 1e9
# Covers the usual placeholders: sys.maxsize, 1e20, 1e30 and the float32 maximum.
INFINITE_BOUND = 1e18
FLOAT32_EPSILON = 2.0**-24
# Below this ratio of offset to scale, float32 resolves about 10,000 levels within the scale.
MAX_FLOAT32_RATIO = 1024.0
# The minimum number of representable values between a single bound and the initial action.
MIN_LEVEL_COUNT = 16


class ObservationScaling(NamedTuple):
    """The encoded observation is (observation - center) / width. Arrays have shape [inputs]."""

    center: np.ndarray
    width: np.ndarray
    float64: bool  # encode in float64, because a cast before centering could lose information


class ActionScaling(NamedTuple):
    """The action is center + width * f(output), clipped. Arrays have shape [actions]."""

    center: np.ndarray
    width: np.ndarray
    use_sinh: np.ndarray  # where f is sinh; elsewhere it is the identity
    squashable: np.ndarray  # where algo.squash_mean applies: outputs of ±1 span the entire range


def iterate_leaves(
    space: spaces.Space[Any], name: str = "observation"
) -> Iterator[tuple[str, spaces.Space[Any]]]:
    """Yield the dotted name and the space of each leaf, in encoding order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from iterate_leaves(subspace, f"{name}.{key}")
    else:
        yield name, space


def get_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return `low` and `high` as float64 vectors."""
    return space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)


def find_open_bounds(space: spaces.Box, min_dtype_limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Find the bounds that are infinite or placeholders for infinity, and so give no scale.

    Args:
        space: The space whose bounds to classify.
        min_dtype_limit: The maximum of the dtype is a placeholder if it is at least this large.

    Returns:
        Boolean masks for the lower and the upper bounds. Both have shape [entries].
    """
    low, high = get_bounds(space)
    dtype_limit = LARGE_BOUND
    if space.dtype != bool:
        get_info: Any = np.finfo if np.issubdtype(space.dtype, np.floating) else np.iinfo
        dtype_limit = max(float(get_info(space.dtype).max), min_dtype_limit)

    def compute_open_mask(bound: np.ndarray, opposite: np.ndarray) -> np.ndarray:
        # An opposite bound of 0 says nothing about the size of the values, but any other does.
        opposite_size = np.where(opposite == 0, INFINITE_BOUND * FLOAT32_EPSILON, np.abs(opposite))
        exceeds_precision = (bound >= LARGE_BOUND) & (bound * FLOAT32_EPSILON >= opposite_size)
        return np.asarray((bound >= dtype_limit) | exceeds_precision)

    symmetric = (low <= -LARGE_BOUND) & (high >= LARGE_BOUND)
    return symmetric | compute_open_mask(-low, high), symmetric | compute_open_mask(high, low)


def _scale_bounded_entries(space: spaces.Box, bounded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the center and width that map [-1, 1] onto `bounded` entries; 0 and 1 elsewhere."""
    low, high = get_bounds(space)
    center = np.zeros(len(low))
    width = np.ones(len(low))
    bounded = bounded & (low < high)
    center[bounded] = high[bounded] / 2 + low[bounded] / 2
    width[bounded] = high[bounded] / 2 - low[bounded] / 2
    return center, width


def choose_action_scaling(space: spaces.Space[Any], mode: str = "auto") -> ActionScaling:
    """Map outputs of ±1 to the bounds of a Box, where the bounds give a scale.

    An entry with an open bound starts at the value nearest to 0 that is one unit inside its other
    bound. Its scale is unknown, so it follows sinh: linear near the start, and exponential beyond.
    An entry with no bound at all is left unscaled. Other spaces get empty arrays.

    `mode` is `env.action_scaling`. With "bounds", only practically infinite bounds are open.
    """
    if not isinstance(space, spaces.Box):
        return ActionScaling(np.zeros(0), np.ones(0), np.zeros(0, bool), np.zeros(0, bool))
    low, high = get_bounds(space)
    low_open, high_open = find_open_bounds(space, 0)
    limits = np.finfo(space.dtype if np.issubdtype(space.dtype, np.floating) else np.float64)
    infinite = min(INFINITE_BOUND, float(limits.max))
    if mode == "bounds":
        low_open = low_open & (low <= -infinite)
        high_open = high_open & (high >= infinite)
    bounded = ~low_open & ~high_open
    center, width = _scale_bounded_entries(space, bounded)

    for direction, bound, one_sided in (
        (1, low, high_open & ~low_open),
        (-1, high, low_open & ~high_open),
    ):
        distance = np.maximum(direction * bound[one_sided], 0)
        width[one_sided] = np.maximum(1, MIN_LEVEL_COUNT * float(limits.eps) * distance)
        center[one_sided] = direction * np.maximum(
            direction * bound[one_sided] + width[one_sided], 0
        )

    unbounded = (low <= -infinite) & (high >= infinite)
    return ActionScaling(center, width, ~bounded & ~unbounded, bounded)


def choose_observation_scaling(space: spaces.Space[Any], *, rescale: bool) -> ObservationScaling:
    """Concatenate the scalings of the leaves of `space`. `rescale` is `env.rescale`."""
    leaf_scalings = [
        _choose_leaf_scaling(leaf, rescale=rescale) for _, leaf in iterate_leaves(space)
    ]
    centers, widths, needs_float64 = zip(*leaf_scalings, strict=True)
    return ObservationScaling(np.concatenate(centers), np.concatenate(widths), any(needs_float64))


def _choose_leaf_scaling(space: spaces.Space[Any], *, rescale: bool) -> ObservationScaling:
    size = spaces.flatdim(space)
    center = np.zeros(size)
    width = np.ones(size)
    if not isinstance(space, spaces.Box):
        return ObservationScaling(center, width, float64=False)
    low, high = get_bounds(space)
    if rescale:
        low_open, high_open = find_open_bounds(space, LARGE_BOUND)
        bounded = ~low_open & ~high_open & (low < high)
        center, width = _scale_bounded_entries(space, bounded)
        center = np.where(bounded, center, np.clip(0, low, high))
    elif space.dtype == np.uint8:
        width = np.maximum(high, 1)
    is_large = (low < -MAX_FLOAT32_RATIO) | (high > MAX_FLOAT32_RATIO)
    is_narrow = np.abs(center) / MAX_FLOAT32_RATIO > width
    is_lossy = not np.can_cast(space.dtype, np.float32)
    return ObservationScaling(center, width, is_lossy and bool((is_large | is_narrow).any()))
