"""Tracks the action mask of each sub-environment of a vector environment."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from inferl.datamodules.envs.action_masks import MASK_KEY, MASK_METHOD, MaskParser, make_mask_parser
from inferl.datamodules.envs.batch_rows import get_row, iterate_column
from inferl.datamodules.envs.results import detach_tensors
from inferl.errors import TrainingError

# Maps indices to the unparsed masks of those sub-environments.
type MaskMethod = Callable[[list[int]], dict[int, Any]]


class VectorMasks:
    """The parsed masks, in lists that are updated in place. None stands for a missing mask.

    Attributes:
        current: The masks under which the next actions are selected.
        next: Those of the last step's next observations, as in `EnvRunner.action_mask`.
    """

    def __init__(self, env: VectorEnv, parser: MaskParser) -> None:
        self._parser = parser
        self._call_method = _find_mask_method(env)
        self._has_masks = parser.is_in_observation or self._call_method is not None
        self.current: list[np.ndarray | None] = [None] * env.num_envs
        self.next = list(self.current)

    def record_reset(self, observations: Any, info: Any, is_reset: np.ndarray | None) -> None:
        """Read the masks of the sub-environments in `is_reset`, or of all."""
        indices = [i for i in range(len(self.current)) if is_reset is None or is_reset[i]]
        for index, mask in self._find_masks(observations, info or {}, indices).items():
            self.current[index] = _parse_row(self._parser.parse_mask, mask, index)

    def record_step(
        self,
        observations: Any,
        info: dict[str, Any],
        terminated: np.ndarray,
        is_done: np.ndarray,
        has_reset: bool,
    ) -> None:
        """Read a step's masks. With `has_reset`, each ended episode has already been replaced."""
        if not (self._has_masks or MASK_KEY in info):
            return
        parser = self._parser
        indices = [i for i in range(len(self.current)) if has_reset or not terminated[i]]
        masks = self._find_masks(observations, info, indices)
        for index, previous in enumerate(self.current):
            mask = masks.get(index)
            if has_reset or not is_done[index]:
                self.current[index] = _parse_row(parser.parse_mask, mask, index)
            elif previous is not None:  # a reset will ignore the next action, or precede it
                self.current[index] = np.ones_like(previous)
            if not is_done[index]:
                self.next[index] = self.current[index]
            elif terminated[index]:
                self.next[index] = None
            else:
                mask = self._find_final_mask(info, index) if has_reset else mask
                self.next[index] = _parse_row(parser.parse_final_mask, mask, index)

    def replace_forbidden(self, actions: Sequence[Any]) -> list[Any]:
        """Apply `MaskParser.replace_forbidden` to each sub-environment's decoded action."""
        return list(map(self._parser.replace_forbidden, actions, self.current))

    def _find_masks(
        self, observations: Any, info: dict[str, Any], indices: list[int]
    ) -> dict[int, Any]:
        """Return the unparsed mask, or None, of each of `indices`."""
        try:
            if self._parser.is_in_observation:
                return {index: get_row(observations[MASK_KEY], index) for index in indices}
            masks = dict(iterate_column(info, MASK_KEY))
        except (LookupError, TypeError) as error:
            raise _make_row_count_error(len(self.current)) from error
        self._has_masks |= bool(masks)
        if self._call_method and not masks:
            return self._call_method(indices)
        return {index: masks.get(index) for index in indices}

    def _find_final_mask(self, info: dict[str, Any], index: int) -> Any:
        """`action_masks()` already describes the next episode, so it gives no final mask."""
        if self._parser.is_in_observation and "final_obs" in info:
            return get_row(info["final_obs"], index)[MASK_KEY]
        return dict(iterate_column(info.get("final_info", {}), MASK_KEY)).get(index)


def make_vector_masks(env: VectorEnv) -> VectorMasks | None:
    """Return None if the actions of `env` are continuous."""
    parser = make_mask_parser(env.single_observation_space, env.single_action_space)
    return VectorMasks(env, parser) if parser else None


def _find_mask_method(env: VectorEnv) -> MaskMethod | None:
    """Find `action_masks` on `env`, on an environment that it wraps, or on its sub-environments."""
    while not callable(method := getattr(env, MASK_METHOD, None)) and env is not env.unwrapped:
        env = env.env  # type: ignore[attr-defined]

    def select_rows(batch: Any, indices: list[int]) -> dict[int, Any]:
        if not hasattr(batch, "__len__") or len(batch) != env.num_envs:
            raise _make_row_count_error(env.num_envs)
        return {index: batch[index] for index in indices}

    if callable(method):
        return lambda indices: select_rows(detach_tensors(method()), indices)
    if not isinstance(env, SyncVectorEnv | AsyncVectorEnv):
        return None
    call_sub_envs = env.call
    if not all(call_sub_envs("has_wrapper_attr", MASK_METHOD)):
        return None
    if isinstance(env, SyncVectorEnv):  # omits terminated sub-environments, whose method may raise
        methods = [sub_env.get_wrapper_attr(MASK_METHOD) for sub_env in env.envs]
        if not all(map(callable, methods)):
            return None
        return lambda indices: {index: methods[index]() for index in indices}
    return lambda indices: select_rows(call_sub_envs(MASK_METHOD), indices)


def _make_row_count_error(row_count: int) -> TrainingError:
    return TrainingError(f"The vector environment's action masks do not have {row_count} rows.")


def _parse_row(
    parse: Callable[[Any], np.ndarray | None], mask: Any, index: int
) -> np.ndarray | None:
    try:
        return None if mask is None else parse(mask)
    except ValueError as error:
        raise TrainingError(
            f"The vector environment returned an invalid result at index {index}: {error}."
        ) from error
