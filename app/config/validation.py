"""Validates config values with pydantic, and formats errors that name the key."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from inferl.app.config import yaml_io
from inferl.app.config.coercion import INTEGER_BITS, iterate_candidates
from inferl.app.config.separators import NUMBER_FORMAT_ADVICE
from inferl.app.config.type_hints import (
    collect_base_types,
    describe_type,
    is_free_form,
)
from inferl.credentials import redact_literal_credentials
from inferl.errors import BadInputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MAX_PYTHON_VALUES = 100_000
MAX_DISPLAY_LENGTH = 80

_NUMBER_WITH_COMMA = re.compile(r"[-+]?[0-9][0-9.]*+,[0-9][0-9.,eE+-]*+")
_INTEGER_LIMIT = 10**yaml_io.MAX_NUMBER_LENGTH


def validate_value(key: str, value: Any, hint: Any) -> Any:
    """Return `value` as type `hint`, or raise BadInputError.

    Args:
        key: The name of the value in error messages.
        value: A Python value, a parsed YAML value or a CliString.
        hint: A type, optionally with `annotated_types` constraints.
    """
    validate_size(key, value)
    adapter = _build_adapter(hint)
    for candidate in iterate_candidates(key, value, hint):
        with suppress(ValueError):  # the base class of pydantic's ValidationError
            return adapter.validate_python(candidate)
    raise BadInputError(
        f"{key} must be {describe_type(hint)}, not {_format_value(value, hint)}."
        f"{_format_number_advice(value, hint)}"
    )


def validate_size(key: str, value: Any) -> None:
    """Raise BadInputError if a Python value is cyclic, or too large to convert and store."""
    pending = [(value, 0)]
    value_count = 0
    while pending:
        item, depth = pending.pop()
        if depth > 2 * yaml_io.MAX_NESTING_DEPTH:  # `to_builtin_types` applies the exact limit
            raise yaml_io.make_nesting_error(key)
        if isinstance(item, int) and abs(item) >= _INTEGER_LIMIT:
            raise yaml_io.make_number_length_error(key)
        if isinstance(item, str) and len(item) > yaml_io.MAX_FILE_BYTES:
            raise BadInputError(f"{key} has more than {yaml_io.MAX_FILE_BYTES:,} characters.")
        if isinstance(item, Mapping | list | tuple):
            value_count += len(item)
            if value_count > MAX_PYTHON_VALUES:
                raise BadInputError(f"{key} has more than {MAX_PYTHON_VALUES:,} values.")
            children = [*item, *item.values()] if isinstance(item, Mapping) else item
            pending += [(child, depth + 1) for child in children]


@cache
def _build_adapter(hint: Any) -> "TypeAdapter[Any]":
    from pydantic import ConfigDict, TypeAdapter  # `inferl --help` does not need it

    config = ConfigDict(
        strict=True, allow_inf_nan=False, extra="forbid", arbitrary_types_allowed=True
    )
    return TypeAdapter(hint, config=config)


def _format_value(value: Any, hint: Any) -> str:
    if is_free_form(hint):
        value = redact_literal_credentials(yaml_io.unwrap_scalars(value))
    text = repr(value)
    return text if len(text) < MAX_DISPLAY_LENGTH else f"{text[: MAX_DISPLAY_LENGTH - 3]}..."


def _format_number_advice(value: Any, hint: Any) -> str:
    """Explain a rejection that the description of `hint` does not, or return ""."""
    if isinstance(value, str) and _NUMBER_WITH_COMMA.fullmatch(value):
        return f" {NUMBER_FORMAT_ADVICE}."
    with suppress(ValueError):
        if int in collect_base_types(hint) and float(str(value)) >= 2**INTEGER_BITS:
            return f" Integers must be below 2^{INTEGER_BITS}."
    return ""
