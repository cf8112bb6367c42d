"""Converts spaces to and from built-in types, so that a checkpoint needs no environment."""

import numbers
from typing import Any

import numpy as np
from gymnasium import spaces

from inferl.errors import BadInputError


def serialize_space(space: spaces.Space[Any]) -> dict[str, Any]:
    """Return `space` as built-in types, or raise BadInputError if it is not supported."""
    match space:
        case spaces.Box():
            bounds = {"low": space.low.ravel().tolist(), "high": space.high.ravel().tolist()}
            return {"kind": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {
                "kind": "MultiDiscrete",
                "nvec": space.nvec.tolist(),
                "start": space.start.tolist(),
            }
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Tuple() if space.spaces:
            return {"kind": "Tuple", "parts": list(map(serialize_space, space.spaces))}
        case spaces.Dict() if space.spaces:
            items = [[_convert_key(key), serialize_space(value)] for key, value in space.items()]
            return {"kind": "Dict", "parts": items}
    raise BadInputError(
        f"env.id: the space {space} is not supported. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them. "
        "A wrapper in env.wrappers can convert it."
    )


def _convert_key(key: Any) -> str | int:
    """Return an equal str or int: a weights-only checkpoint rejects NumPy scalars and enums."""
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, numbers.Integral):
        return int(key)
    raise BadInputError(f"env.id: a Dict space's keys must be str or int; got {key!r}.")


def deserialize_space(data: dict[str, Any]) -> spaces.Space[Any]:
    """Invert `serialize_space`."""
    match data["kind"]:
        case "Box":
            dtype = np.dtype(data["dtype"]).type
            low = np.array(data["low"], dtype).reshape(data["shape"])
            high = np.array(data["high"], dtype).reshape(data["shape"])
            return spaces.Box(low, high, data["shape"], dtype)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Tuple":
            return spaces.Tuple(map(deserialize_space, data["parts"]))
    return spaces.Dict([(key, deserialize_space(value)) for key, value in data["parts"]])
