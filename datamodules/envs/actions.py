"""Decoders from an agent's outputs to elements of the environment's action space."""

from typing import Any

import numpy as np
from gymnasium import spaces

from inferl.datamodules.envs.scaling import ActionScaling, get_bounds
from inferl.errors import BadInputError

MAX_SINH_ARGUMENT = 80.0  # sinh stays within float32
# An integer Box with more values than this in any entry is a rounded continuous action.
MAX_BOX_CATEGORY_COUNT = 256
MAX_EXACT_INTEGER = 2.0**53  # in float64


class DiscreteDecoder:
    """Maps a zero-based index to an element of a Discrete space."""

    def __init__(self, space: spaces.Discrete) -> None:
        self.size = int(space.n)
        self.start_index = int(space.start)

    def __call__(self, index: Any) -> Any:
        return self.start_index + index


class FactorizedDecoder:
    """Maps zero-based indices to an array of integers. Each entry of the array is one factor.

    Args:
        sizes: The number of values of each factor, with the shape of the action.
        start: The first value of each factor, with the shape and the dtype of the action.
    """

    def __init__(self, sizes: np.ndarray, start: np.ndarray) -> None:
        self.sizes: tuple[int, ...] = tuple(sizes.ravel().tolist())
        self.size = sum(self.sizes)
        self.start = start
        self._flat_start = start.ravel().astype(np.int64)

    def __call__(self, indices: Any) -> Any:
        """`indices` has shape [factors], or is one index of all joint actions in C order."""
        if isinstance(indices, int | np.integer):
            indices = np.unravel_index(indices, self.sizes)
        return (self._flat_start + indices).astype(self.start.dtype).reshape(self.start.shape)


class BoxDecoder:
    """Scales a vector of shape [actions], and clips it to the bounds of a Box."""

    def __init__(self, space: spaces.Box, scaling: ActionScaling) -> None:
        self.space = space
        self.size = space.low.size
        self.center = scaling.center
        self.width = scaling.width
        self.use_sinh = scaling.use_sinh if scaling.use_sinh.any() else None
        self.is_rounded = not np.issubdtype(space.dtype, np.floating)
        # Infinite bounds become the limits of the dtype, so that the cast cannot overflow.
        self.low = np.nan_to_num(space.low.ravel())
        self.high = np.nan_to_num(space.high.ravel())
        if self.is_rounded:  # float64 may round a large bound outward
            low, high = get_bounds(space)
            self.low = np.where(np.abs(low) < MAX_EXACT_INTEGER, low, np.nextafter(low, high))
            self.high = np.where(np.abs(high) < MAX_EXACT_INTEGER, high, np.nextafter(high, low))

    def __call__(self, vector: Any) -> Any:
        if self.use_sinh is not None:
            clipped = np.clip(vector, -MAX_SINH_ARGUMENT, MAX_SINH_ARGUMENT, dtype=np.float64)
            vector = np.where(self.use_sinh, np.sinh(clipped), vector)
        # NaN maps to a bound, so that divergence is detected by the next update, on all ranks.
        action = np.fmin(np.fmax(self.center + self.width * vector, self.low), self.high)
        if self.is_rounded:
            action = np.rint(action)
        return np.asarray(action.astype(self.space.dtype).reshape(self.space.shape))


type Decoder = DiscreteDecoder | FactorizedDecoder | BoxDecoder


def make_discrete_decoder(
    space: spaces.Space[Any], dtype: Any = None
) -> DiscreteDecoder | FactorizedDecoder | None:
    """Return None unless `space` has discrete actions. `dtype` replaces that of `space`."""
    if isinstance(space, spaces.Discrete):
        return DiscreteDecoder(space)
    if isinstance(space, spaces.MultiDiscrete):
        sizes, start = space.nvec, space.start
    elif isinstance(space, spaces.MultiBinary):
        sizes, start = np.full(space.shape, 2), np.zeros(space.shape)
    elif isinstance(space, spaces.Box) and not np.issubdtype(space.dtype, np.floating):
        sizes = np.asarray(space.high.astype(object) - space.low.astype(object) + 1)  # exact
        start = space.low
        if sizes.max(initial=0) > MAX_BOX_CATEGORY_COUNT:
            return None
    else:
        return None
    return FactorizedDecoder(sizes, np.asarray(start, dtype or space.dtype))


def make_decoder(space: spaces.Space[Any], scaling: ActionScaling, dtype: str) -> Decoder:
    """`dtype` is that of the environment's space, which a deserialized `space` may not have."""
    if space.shape is not None and 0 not in space.shape:
        if decoder := make_discrete_decoder(space, dtype):
            return decoder
        if isinstance(space, spaces.Box):
            return BoxDecoder(space, scaling)
    raise BadInputError(
        "env.id: the action space must be a nonempty Discrete, MultiDiscrete, MultiBinary or Box; "
        f"got {space}. A wrapper in env.wrappers can convert it."
    )
