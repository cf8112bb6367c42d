"""Selects and merges the rows of a vector environment's observations and infos."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from inferl.datamodules.envs.results import detach_tensors


def get_row(batch: Any, index: int) -> Any:
    """Return one sub-environment's part of an array, or of a dict or tuple of arrays."""
    return map_arrays(lambda array: array[index], batch)


def read_info_values(
    info: dict[str, Any], key: str, final_observations: dict[int, Any]
) -> dict[int, Any]:
    """Return the step's `info[key]` by index, for the sub-environments that reported it."""
    values = dict(iterate_column(info, key))
    if "final_info" in info:  # for these indices, the other entries are those of the reset
        values = {i: value for i, value in values.items() if i not in final_observations}
        values.update(iterate_column(info["final_info"], key))
    return values


def iterate_column(info: dict[str, Any], key: str) -> Iterator[tuple[int, Any]]:
    if key not in info or isinstance(info[key], dict):
        return
    column = detach_tensors(info[key])
    if isinstance(column, list) or np.ndim(column) > 0:
        mask = info.get(f"_{key}")
        yield from ((i, value) for i, value in enumerate(column) if mask is None or mask[i])


def map_arrays(function: Callable[..., Any], *batches: Any) -> Any:
    first = batches[0]
    if isinstance(first, dict):
        return {key: map_arrays(function, *(batch[key] for batch in batches)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def merge_rows(mask: Any, selected: Any, other: Any) -> Any:
    """Return a new batch, with the rows of `selected` where `mask` is true."""

    def merge_arrays(selected_array: Any, other_array: Any) -> np.ndarray:
        merged = np.array(other_array)
        merged[mask] = np.asarray(selected_array)[mask]
        return merged

    return map_arrays(merge_arrays, selected, other)
