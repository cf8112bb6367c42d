"""Parses `${key}` references between config keys, and orders them by dependency."""

import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from inferl.app.config.coercion import to_builtin_types
from inferl.app.config.schema import has_key_prefix
from inferl.app.config.type_hints import KeyTypes, accepts_text, is_section
from inferl.app.config.validation import validate_size
from inferl.errors import BadInputError, format_suggestion

MAX_REFERENCE_COUNT = 32

# A subset of OmegaConf's grammar: resolvers and concatenation could expand without bound.
_REFERENCE = re.compile(r"\$\{ ?([\w.]{1,200})(?:\[\d{1,4}\]){0,2} ?\}", re.ASCII)


class Interpolation:
    """A value that can be validated only after all layers are merged.

    It is not a dataclass, because OmegaConf would convert that to a mapping.

    Args:
        template: A `${key}` string, or a list that contains such strings.
        dependencies: The config keys that `template` refers to.
    """

    def __init__(self, template: Any, dependencies: list[str]) -> None:
        self.template = template
        self.dependencies = dependencies


def parse_interpolation(key: str, value: Any, key_types: KeyTypes) -> Interpolation | None:
    """Return the Interpolation that `value` denotes, or None if it is a literal value of `key`."""
    if accepts_text(key_types[key]):
        return None
    validate_size(key, value)
    if not any(_iterate_references(value)):
        return None
    template = to_builtin_types(key, value)
    references = list(_iterate_references(template))
    if len(references) > MAX_REFERENCE_COUNT:
        raise BadInputError(f"{key} has more than {MAX_REFERENCE_COUNT} references.")
    return Interpolation(template, [_find_dependency(key, text, key_types) for text in references])


def sort_by_dependency(interpolations: Mapping[str, Interpolation]) -> list[str]:
    """Return the keys of `interpolations`, each after its dependencies."""
    graph = {key: interpolation.dependencies for key, interpolation in interpolations.items()}
    try:
        return [key for key in TopologicalSorter(graph).static_order() if key in graph]
    except CycleError as error:
        _, cycle = error.args
        raise BadInputError(f"References form a cycle: {' -> '.join(reversed(cycle))}.") from None


def _iterate_references(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_references(item)
    elif isinstance(value, str) and "${" in value:
        yield value


def _find_dependency(key: str, reference: str, key_types: KeyTypes) -> str:
    """Return the config key that holds the target of `reference`, a part of the value of `key`."""
    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise BadInputError(
            f"{key}: {reference!r:.80} is not a valid reference. Write one ${{key}}, such as "
            "${steps}, as the entire value or list item."
        )
    target = match[1]
    if is_section(key_types.get(target)):
        raise BadInputError(f"{key} refers to {target}, which is a section and not a value.")
    value_keys = [name for name, hint in key_types.items() if not is_section(hint)]
    for name in value_keys:
        if has_key_prefix(target, [name]):
            return name
    raise BadInputError(
        f"{key} refers to the unknown key {target!r}.{format_suggestion(target, value_keys)}"
    )
