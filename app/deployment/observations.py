"""Splits raw observations, and batches of them, along the structure of their space."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from inferl.datamodules.envs.observations import iterate_leaf_values
from inferl.datamodules.envs.scaling import iterate_leaves
from inferl.errors import BadInputError


def split_batch(space: spaces.Space[Any], value: Any) -> list[Any] | None:
    """Return the observations in `value`, or None if it is not a batch of `space`."""
    if _is_observation_list(space, value):
        observations = list(value)
    elif _has_leaf_shapes(space, value, batch_axis_count=1):
        batches = list(map(np.asarray, iterate_leaf_values(space, value)))
        if len(sizes := {len(batch) for batch in batches}) > 1:
            raise BadInputError(f"The batch's entries have different lengths: {sorted(sizes)}.")
        samples = zip(*batches, strict=True)
        observations = [nest_leaf_values(space, iter(sample)) for sample in samples]
    else:
        return None
    if not observations:
        raise BadInputError("The batch of observations is empty.")
    return observations


def nest_leaf_values(space: spaces.Space[Any], values: Iterator[Any]) -> Any:
    """Build an observation of `space` from the values of its leaves."""
    if isinstance(space, spaces.Dict):
        return {key: nest_leaf_values(subspace, values) for key, subspace in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest_leaf_values(subspace, values) for subspace in space.spaces)
    return next(values)


def _is_observation_list(space: spaces.Space[Any], value: Any) -> bool:
    if isinstance(space, spaces.Dict):
        return isinstance(value, list)
    # For a Tuple space, a list may also be one observation.
    return (
        isinstance(space, spaces.Tuple)
        and isinstance(value, list)
        and all(_has_leaf_shapes(space, item, batch_axis_count=0) for item in value)
    )


def _has_leaf_shapes(space: spaces.Space[Any], value: Any, batch_axis_count: int) -> bool:
    try:
        if isinstance(space, spaces.Tuple) and len(value) != len(space):
            return False
        shapes = list(map(np.shape, iterate_leaf_values(space, value)))
    except (LookupError, TypeError, ValueError):
        return False
    return all(
        len(shape) >= batch_axis_count and shape[batch_axis_count:] == leaf.shape
        for shape, (_, leaf) in zip(shapes, iterate_leaves(space), strict=True)
    )
