"""Validates and converts the values that an environment's `reset` and `step` return."""

import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from inferl.datamodules.settings import SUCCESS_KEY
from inferl.errors import TrainingError


def detach_tensors(value: Any) -> Any:
    """Replace each tensor in `value` with an array. NumPy rejects gradients, GPUs and bfloat16."""
    if isinstance(value, (np.ndarray, float, int)):  # first, since the test for a tensor is slow
        return value
    torch = sys.modules.get("torch")  # importing it would delay the errors of invalid spaces
    if torch and isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, dict):
        return {key: detach_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = map(detach_tensors, value)
        return list(items) if isinstance(value, list) else tuple(items)
    return value


def validate_result(result: Any, method_name: str, expected_length: int) -> Any:
    """Return `result` if it is a tuple or list of `expected_length`, or raise TrainingError."""
    if not isinstance(result, tuple | list) or len(result) != expected_length:
        raise TrainingError(
            f"The environment's {method_name} must return {expected_length} values, "
            "as in the Gymnasium API."
        )
    return result


def convert_reward(reward: Any) -> float:
    """Return `reward` as a finite float. Some environments return a one-element array."""
    if isinstance(reward, float) and math.isfinite(reward):
        return float(reward)
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(np.asarray(detach_tensors(reward)).item())):
            return number
    raise ValueError(f"the reward {reward} is not a finite number")


def convert_batch_column(name: str, values: Any, dtype: type, count: int) -> np.ndarray:
    """Return a vector environment's `values` as a new finite array of shape [count]."""
    with suppress(TypeError, ValueError):
        column: np.ndarray = np.array(detach_tensors(values), dtype).reshape(count)
        if dtype is bool or math.isfinite(column.sum()):
            return column
    raise TrainingError(
        f"The vector environment's {name} must be {count} finite numbers; got {values!r:.200}."
    )


def list_logged_keys(info_keys: Iterable[str]) -> list[str]:
    """Return the keys of `info` that are logged, given `env.info_keys`."""
    return list(dict.fromkeys([SUCCESS_KEY, *info_keys]))


def convert_info_values(info: Mapping[str, Any], keys: Iterable[str]) -> dict[str, float]:
    """Return the entries `keys` of `info` as floats, without those that are None or not finite."""
    values = {}
    for key in keys:
        if (value := info.get(key)) is None:
            continue
        try:
            number = float(np.asarray(detach_tensors(value)).item())
        except (TypeError, ValueError):
            if key == SUCCESS_KEY:  # the user did not request it
                continue
            raise TrainingError(
                f"env.info_keys: info[{key!r}] must be a number; got {value!r:.80}."
            ) from None
        if math.isfinite(number):
            values[key] = number
    return values
