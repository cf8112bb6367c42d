"""Converts YAML and command-line values to the Python values that they may denote.

The meaning of `010` or `no` depends on the key's type. pydantic's lax mode cannot make that
conversion: it rejects "1e6" as an int, and accepts True as one.
"""

import math
import numbers
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any, Literal

import numpy as np

from inferl.app.config import yaml_io
from inferl.app.config.type_hints import collect_base_types, is_free_form
from inferl.errors import BadInputError

INTEGER_BITS = 63  # excluding the sign

_NULL_STRINGS = ("None", "null", "~", "")
_DOTTED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")


class CliString(str):
    """An unparsed value from the command line."""


def parse_cli_string(key: str, value: Any) -> Any:
    """Parse `value` as YAML if it is a CliString, and otherwise return it unchanged."""
    if isinstance(value, CliString):
        return yaml_io.parse_yaml(str(value), f"The value of {key}")
    return value


def iterate_candidates(key: str, value: Any, hint: Any) -> Iterator[Any]:
    """Yield the Python values that `value` may denote for type `hint`, in order of precedence."""
    base_types = collect_base_types(hint)
    if is_free_form(hint):
        data = to_builtin_types(key, value)
        yield {str(name): item for name, item in data.items()} if isinstance(data, dict) else data
        if data is None:
            yield {}
        return
    if not base_types.isdisjoint({int, float, bool, Literal}):
        yield _coerce_to_numbers(key, value, base_types)
    if not base_types.isdisjoint({str, Literal}):
        text = _coerce_to_text(key, value, base_types)
        yield text
        if Literal in base_types:
            yield _normalize_choices(text)


def to_builtin_types(key: str, value: Any, depth: int = 0) -> Any:
    """Convert a free-form `value` to the types that config.yaml and a checkpoint can store."""
    value = parse_cli_string(key, value)
    if depth > yaml_io.MAX_NESTING_DEPTH:
        raise yaml_io.make_nesting_error(key)
    if isinstance(value, yaml_io.Scalar):
        return value.value
    if isinstance(value, Mapping):
        if not all(type(name) in (bool, int, float, str) for name in value):
            raise BadInputError(f"The keys of {key} must be strings or numbers.")
        return {
            name: to_builtin_types(f"{key}.{name!s:.80}", item, depth + 1)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [to_builtin_types(key, item, depth + 1) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise BadInputError(f"{key} must be a number, string, list or mapping, not {value!r:.80}.")


def _coerce_to_numbers(key: str, value: Any, base_types: frozenset[Any]) -> Any:
    """Convert each scalar of `value` that spells a number or a boolean, even a quoted one."""
    if int in base_types and float not in base_types:
        _reject_dotted_thousands(key, value)
    value = parse_cli_string(key, value)
    if isinstance(value, list | tuple):
        items = [_coerce_to_numbers(key, item, base_types) for item in value]
        return tuple(items) if tuple in base_types else items
    if isinstance(value, str):
        with suppress(BadInputError):
            parsed = yaml_io.parse_yaml(value.lower(), key)
            value = parsed if isinstance(parsed, int | float | yaml_io.Scalar) else value
    value = value.item() if isinstance(value, np.generic) else yaml_io.unwrap_scalars(value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return _normalize_number(value) if is_number else value


def _normalize_number(number: Any) -> int | float:
    """Return an int if `number` is integral and fits in an int64, and otherwise a float."""
    if abs(number) < 2**INTEGER_BITS and number % 1 == 0:
        return int(number)
    try:
        return float(number)
    except OverflowError:
        return math.inf


def _reject_dotted_thousands(key: str, value: Any) -> None:
    if isinstance(value, str | yaml_io.Scalar) and _DOTTED_THOUSANDS.fullmatch(str(value).strip()):
        raise BadInputError(
            f"{key}: {value} is ambiguous: the dot could be a decimal point or a thousands "
            "separator. Write the integer with digits only."
        )


def _coerce_to_text(key: str, value: Any, base_types: frozenset[Any]) -> Any:
    """Convert each scalar of `value` to its source text, so that 1.10 remains "1.10"."""
    if isinstance(value, CliString) and NoneType in base_types and value in _NULL_STRINGS:
        return None
    if not base_types.isdisjoint({list, tuple}):
        value = parse_cli_string(key, value)
    if isinstance(value, list | tuple):
        items = [_coerce_to_text(key, item, base_types) for item in value]
        return tuple(items) if tuple in base_types else items
    is_scalar = isinstance(value, str | os.PathLike | int | float | yaml_io.Scalar)
    return str(value) if is_scalar else value


def _normalize_choices(text: Any) -> Any:
    """Strip and lowercase each string in `text`, since choices are case-insensitive."""
    if isinstance(text, list | tuple):
        return type(text)(map(_normalize_choices, text))
    return text.strip().lower() if isinstance(text, str) else text
