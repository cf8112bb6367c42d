"""Reads the values that `compare` varies, from command-line strings and from mappings."""

import itertools
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Annotated, Any, Union, get_args, get_origin

from inferl.app.config.coercion import CliString
from inferl.app.config.loading import parse_override, parse_override_layers
from inferl.app.config.schema import Config, has_key_prefix
from inferl.app.config.separators import could_be_decimal, describe_ambiguity, is_split_number
from inferl.app.config.type_hints import get_field_types
from inferl.app.training.objects import FlatOverride
from inferl.errors import BadInputError


def parse_assignments(overrides: list[FlatOverride]) -> dict[str, Any]:
    """Return the values by dotted key. A later override replaces one value, but not several."""
    parse_override_layers(overrides)  # rejects credentials before an error message can quote them
    assignments: dict[str, Any] = {}
    for override in overrides:
        is_string = isinstance(override, str)
        for key, value in [parse_override(str(override))] if is_string else _flatten(override):
            previous = assignments.pop(key, value)
            if previous != value:
                if len(list_values(key, previous)) > 1:
                    raise BadInputError(
                        f"{key} is set twice. List all its values in one {key}=A,B."
                    )
                if isinstance(previous, Mapping) and isinstance(value, Mapping):
                    value = {**previous, **value}
            assignments[key] = value
    return assignments


def list_values(key: str, value: Any, configs: Iterable[Config] = ()) -> list[Any]:
    """Return the value of `key` in each arm.

    Args:
        key: A dotted config key, or one under `lr_grid`.
        value: A string from the command line, or a Python value.
        configs: Their classes declare the types of the keys under `algo` and `rule`.
    """
    if has_key_prefix(key, ["wandb"]):
        return [value]
    if isinstance(value, CliString):
        return list(map(CliString, split_at_commas(key, value)))
    if isinstance(value, tuple | range) or (
        isinstance(value, list) and not _accepts_list(key, configs)
    ):
        if not value:
            raise BadInputError(f"{key} has no values.")
        return list(value)
    return [value]


def split_at_commas(key: str, text: str) -> list[str]:
    """Split `text` at the commas that are outside brackets and quotes."""
    parts = []
    start = 0
    depth = 0
    quote = ""
    is_blank = True
    for index, character in enumerate(text):
        if quote:
            quote = "" if character == quote else quote
        elif character in "'\"" and (depth or is_blank):
            quote = character
        else:
            depth += (character in "[{") - (character in "]}")
        is_blank = is_blank and character.isspace()
        if character == "," and not (depth or quote):
            parts.append(text[start:index])
            start = index + 1
            is_blank = True
    parts.append(text[start:])
    if len(parts) > 1 and not all(part.strip() for part in parts):
        raise BadInputError(
            f"{key} has an empty value in {text!r:.200}. Put no space after a comma."
        )
    for left, right in itertools.pairwise(parts):
        if _is_ambiguous(key, left.lstrip(), right.rstrip()):
            raise BadInputError(
                f"{key}: {describe_ambiguity(left, right)}. "
                f"For two values, write {left:.20}.0,{right:.20}."
            )
    return [part.strip() for part in parts]


def _is_ambiguous(key: str, left: str, right: str) -> bool:
    """Return whether `left,right` is plausible as one value of `key`.

    64,128 and 0,1 are ordinary lists, except where an integer `left` is implausible by itself:
    as a learning rate, or as a single-digit step budget or buffer size.
    """
    if key.endswith(".lr") or key.partition(".")[0] == "lr_grid":
        return could_be_decimal(left, right) or is_split_number(left, right)
    if key in ("steps", "algo.buffer_size") and re.fullmatch(r"\d,\d{3}", f"{left},{right}"):
        return True
    return is_split_number(left, right)


def _flatten(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys. `env.kwargs`, whose keys may have dots, is split only to vary an entry."""
    for name, value in values.items():
        key = f"{prefix}{name}"
        is_mapping = isinstance(value, Mapping)
        if is_mapping and (not has_key_prefix(key, ["env.kwargs"]) or _contains_tuple(value)):
            yield from _flatten(value, f"{key}.")
        else:
            yield key, value


def _contains_tuple(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_contains_tuple, value.values()))
    return isinstance(value, tuple)


def _accepts_list(key: str, configs: Iterable[Config]) -> bool:
    if key.startswith("env.kwargs."):
        return True
    section, _, subkey = key.partition(".")
    if section in ("algo", "rule"):
        return any(_has_list_type(type(getattr(config, section)), subkey) for config in configs)
    return _has_list_type(Config, key)


def _has_list_type(hint: Any, key: str) -> bool:
    """Return whether the type at the dotted `key` below `hint` includes a list."""
    if key:
        name, _, subkey = key.partition(".")
        field_types = get_field_types(hint) if isinstance(hint, type) and is_dataclass(hint) else {}
        return name in field_types and _has_list_type(field_types[name], subkey)
    if get_origin(hint) in (Annotated, Union, types.UnionType):
        return any(_has_list_type(argument, "") for argument in get_args(hint))
    return get_origin(hint) is list
