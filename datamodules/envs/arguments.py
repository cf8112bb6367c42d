"""Converts config lists to tuples for the constructor parameters that expect tuples."""

import inspect
import types
from collections.abc import Mapping
from typing import Any, Union, get_args, get_origin

from gymnasium.envs import registration

from inferl.datamodules.envs.specs import get_registered_spec


def convert_tuple_arguments(
    env_id: str, kwargs: dict[str, Any], *, vectorize: bool = False
) -> dict[str, Any]:
    """Return `kwargs`, with tuples where a parameter's annotation or default value is a tuple.

    YAML has no tuples, and some constructors reject a list or compare it with a tuple.

    Args:
        env_id: A registered id, optionally with a `module:` prefix or without a version.
        kwargs: The keyword arguments for the environment's constructor.
        vectorize: Whether the constructor is the `vector_entry_point`.
    """
    if not any(isinstance(value, list | dict) for value in kwargs.values()):
        return kwargs
    spec = get_registered_spec(env_id)
    creator: Any = spec and (spec.vector_entry_point if vectorize else spec.entry_point)
    if spec is None or creator is None:
        return kwargs  # gym.make reports the invalid id
    creator = registration.load_env_creator(creator) if isinstance(creator, str) else creator
    return convert_arguments_for(creator, kwargs, spec.kwargs)


def convert_arguments_for(
    creator: Any, kwargs: dict[str, Any], defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Convert `kwargs` for the callable `creator`. `defaults` replace those of its signature."""
    parameters = get_parameters(creator)
    converted = {}
    for key, value in kwargs.items():
        parameter = parameters.get(key)
        default = (defaults or {}).get(key, parameter and parameter.default)
        converted[key] = _convert_value(value, parameter and parameter.annotation, default)
    return converted


def get_parameters(creator: Any) -> Mapping[str, inspect.Parameter]:
    for evaluate_strings in (True, False):
        try:
            return inspect.signature(creator, eval_str=evaluate_strings).parameters
        except (AttributeError, NameError, SyntaxError, TypeError, ValueError):
            continue  # annotations may use names that are imported only under TYPE_CHECKING
    return {}


def _convert_value(value: Any, annotation: Any, default: Any) -> Any:
    """Convert nested lists. An annotation has priority over the type of `default`."""
    is_union = get_origin(annotation) in (Union, types.UnionType)
    union_members = get_args(annotation) if is_union else (annotation,)
    item_types = {get_origin(member) or member: get_args(member) for member in union_members}
    if isinstance(value, dict):
        value_type = (item_types.get(dict) or (None,))[-1]
        defaults = default if isinstance(default, dict) else {}
        return {
            key: _convert_value(item, value_type, defaults.get(key)) for key, item in value.items()
        }
    if not isinstance(value, list):
        return value
    is_tuple = list not in item_types and (tuple in item_types or isinstance(default, tuple))
    arguments = item_types.get(tuple if is_tuple else list) or (None,)
    if len(arguments) != len(value) or ... in arguments:
        arguments = arguments[:1] * len(value)
    item_default = default[0] if isinstance(default, list | tuple) and default else None
    items = [_convert_value(*pair, item_default) for pair in zip(value, arguments, strict=True)]
    return tuple(items) if is_tuple else items
