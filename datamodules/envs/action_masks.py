"""Reads and validates an environment's action masks.

A parsed mask is a boolean vector with one element for each value of each factor of the action, in
the order of the policy's logits. A Discrete action has one factor.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from inferl.datamodules.envs.actions import DiscreteDecoder, make_discrete_decoder
from inferl.datamodules.envs.results import detach_tensors, validate_result
from inferl.errors import BadInputError, TrainingError

MASK_KEY = "action_mask"  # of `info`, or of a Dict observation
MASK_METHOD = "action_masks"
DISABLE_HINT = "To ignore masks, set env.action_masks=false"


class MaskParser:
    """Converts the masks of an environment with discrete actions.

    Attributes:
        size: The length of a parsed mask.
        is_in_observation: Whether the observation has the mask. Otherwise `info` may have it.
    """

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
    ) -> None:
        decoder = make_discrete_decoder(action_space)
        assert decoder is not None
        self._decoder = decoder
        self._space = action_space
        self._sizes = (decoder.size,) if isinstance(decoder, DiscreteDecoder) else decoder.sizes
        self._starts = np.cumsum([0, *self._sizes[:-1]])
        self.size = decoder.size
        self.is_in_observation = (
            isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces
        )

    def find_mask(self, observation: Any, info: Any) -> Any:
        """Return the unparsed mask in the result of `reset` or `step`, or None."""
        if self.is_in_observation:
            return observation[MASK_KEY]
        return info.get(MASK_KEY) if info else None

    def parse_mask(self, mask: Any) -> np.ndarray:
        """Return a new vector of shape [size], or raise BadInputError."""
        allowed = self._flatten_mask(detach_tensors(mask))
        if (index := self._find_empty_factor(allowed)) is not None:
            entry = f" for entry {index} of the action" if len(self._sizes) > 1 else ""
            raise BadInputError(
                f"the action mask allows no value{entry}, and the episode has not ended"
            )
        return allowed

    def parse_final_mask(self, mask: Any) -> np.ndarray | None:
        """Parse the mask of an episode's last observation. If it allows no action, return None."""
        allowed = self._flatten_mask(detach_tensors(mask))
        return allowed if self._find_empty_factor(allowed) is None else None

    def is_allowed(self, action: Any, mask: np.ndarray) -> bool:
        """Return whether the parsed `mask` allows `action`, which is not decoded."""
        indices = action if np.ndim(action) else np.unravel_index(action, self._sizes)
        return bool(mask[self._starts + indices].all())

    def replace_forbidden(self, action: Any, mask: np.ndarray | None) -> Any:
        """Return the decoded `action`, or the first allowed one if the parsed `mask` forbids it."""
        decoder = self._decoder
        is_discrete = isinstance(decoder, DiscreteDecoder)
        start = decoder.start_index if isinstance(decoder, DiscreteDecoder) else decoder.start
        if mask is None or self.is_allowed(np.subtract(action, start, dtype=int).ravel(), mask):
            return action
        indices = np.array([part.argmax() for part in np.split(mask, self._starts[1:])])
        return decoder(indices.item() if is_discrete else indices)

    def _find_empty_factor(self, allowed: np.ndarray) -> int | None:
        has_value = np.logical_or.reduceat(allowed, self._starts).tolist()
        return None if all(has_value) else has_value.index(False)

    def _flatten_mask(self, mask: Any) -> np.ndarray:
        parts = [mask] if _is_numeric_array(mask) else list(_iterate_vectors(mask))
        values = parts[0] if len(parts) == 1 else None
        if values is None and tuple(map(np.size, parts)) == self._sizes:
            values = np.concatenate(parts, axis=None)
        if values is not None and _is_numeric_array(values):
            if values.shape == (self.size,) or self._has_factor_rows(values):
                allowed = values.astype(bool).ravel()
                if values.dtype == bool or (allowed == values.ravel()).all():
                    return allowed
            elif self._is_forcing_mask(values):
                return np.stack([values != 1, values != 0], -1).ravel()
        raise BadInputError(self._describe_mismatch(mask))

    def _has_factor_rows(self, values: np.ndarray) -> bool:
        """Return whether each vector along the last axis is the mask of one factor."""
        return values.size == self.size and set(values.shape[-1:]) == set(self._sizes)

    def _is_forcing_mask(self, values: np.ndarray) -> bool:
        """Return whether `values` is Gymnasium's mask of a MultiBinary: 0 or 1, or 2 for either."""
        return (
            isinstance(self._space, spaces.MultiBinary)
            and values.shape == self._space.shape
            and values.dtype.kind in "iu"
            and bool(((values >= 0) & (values <= 2)).all())
        )

    def _describe_mismatch(self, mask: Any) -> str:
        expected = f"{self.size} values, each 0 or 1"
        if isinstance(self._space, spaces.MultiBinary):
            expected += f" (two per entry), or integers from 0 to 2 of shape {self._space.shape}"
        elif len(self._sizes) > 1:
            expected += ", as one vector or as a tuple with one vector per entry of the action"
        shape = f" of shape {mask.shape}" if isinstance(mask, np.ndarray) else ""
        return (
            f"the action mask {' '.join(repr(mask).split()):.200}{shape} does not match "
            f"{self._space}; expected {expected}. {DISABLE_HINT}"
        )


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _iterate_vectors(mask: Any) -> Iterator[np.ndarray]:
    """Yield the innermost sequences of a nested `mask`, as arrays."""
    sequence_types = (tuple, list, np.ndarray)
    items = mask.tolist() if isinstance(mask, np.ndarray) and mask.dtype == object else mask
    if isinstance(items, tuple | list) and any(isinstance(item, sequence_types) for item in items):
        for item in items:
            yield from _iterate_vectors(item)
    else:
        yield np.asarray(items)


def make_mask_parser(
    observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
) -> MaskParser | None:
    """Return None if `action_space` is continuous, so that no mask applies."""
    is_discrete = make_discrete_decoder(action_space) is not None
    return MaskParser(observation_space, action_space) if is_discrete else None


def stack_masks(masks: Sequence[np.ndarray | None], *, is_masked: bool) -> np.ndarray | None:
    """Return the `masks` of active episodes with shape [episodes, size], or None if there are none.

    Raises:
        TrainingError: Their presence contradicts `is_masked`.
    """
    for mask in masks:
        if (mask is None) == is_masked:
            states = ("no", "one") if is_masked else ("an", "none")
            raise TrainingError(
                "The environment returned {} action mask, but it had {} at the start of training. "
                "Return a mask from `reset`, and from each `step` that does not end the episode. "
                "{}.".format(*states, DISABLE_HINT)
            )
    return np.array(masks) if is_masked else None


class MaskInfoWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Adds the result of `get_mask` to each `info` that has no mask, except on termination."""

    def __init__(self, env: gym.Env[Any, Any], get_mask: Callable[[], Any]) -> None:
        super().__init__(env)
        self._get_mask = get_mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = validate_result(self.env.reset(seed=seed, options=options), "reset", 2)
        return observation, self._add_mask(info or {})

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = validate_result(
            self.env.step(action), "step", 5
        )
        return (
            observation,
            reward,
            terminated,
            truncated,
            info if terminated else self._add_mask(info),
        )

    def _add_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        return info if MASK_KEY in info else {**info, MASK_KEY: self._get_mask()}


def wrap_mask_method(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Return `env` with the result of its `action_masks()` in `info`, if it has that method."""
    if not env.has_wrapper_attr(MASK_METHOD) or not make_discrete_decoder(env.action_space):
        return env
    method = env.get_wrapper_attr(MASK_METHOD)
    return MaskInfoWrapper(env, method) if callable(method) else env
