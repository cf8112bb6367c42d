"""Inspects the type hints of config keys, and formats them for messages and the key reference."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from annotated_types import Predicate

# Maps each dotted key to its type hint. The hint of a section, such as `optim`, is its dataclass.
type KeyTypes = dict[str, Any]

_BOUND_SYMBOLS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def is_section(hint: Any) -> bool:
    """Return whether `hint` is a settings dataclass, whose fields are config keys."""
    return isinstance(hint, type) and is_dataclass(hint)


def get_field_types(section: type) -> dict[str, Any]:
    """Return the type hint of each field of the dataclass `section`, with its constraints."""
    hints = get_type_hints(section, include_extras=True)
    return {field.name: hints[field.name] for field in fields(section)}


def collect_key_types(field_types: dict[str, Any], prefix: str = "") -> KeyTypes:
    """Return `field_types` and the fields of its sections, recursively, by dotted key."""
    key_types = {}
    for name, hint in field_types.items():
        key_types[prefix + name] = hint
        if is_section(hint):
            key_types |= collect_key_types(get_field_types(hint), f"{prefix}{name}.")
    return key_types


@cache
def collect_base_types(hint: Any) -> frozenset[Any]:
    """Return the unparameterized types within `hint`: list and int for `list[PositiveInt]`."""
    origin = get_origin(hint)
    if origin is Annotated:
        return collect_base_types(get_args(hint)[0])
    if origin is Literal:
        return frozenset([Literal])
    base_type = dict if is_typeddict(hint) else origin or hint
    return frozenset([base_type]).union(*map(collect_base_types, get_args(hint)))


def is_free_form(hint: Any) -> bool:
    """Return whether `hint` admits data whose types the schema does not declare."""
    return not collect_base_types(hint).isdisjoint({dict, Any})


def accepts_text(hint: Any) -> bool:
    """Return whether a value of type `hint` can contain arbitrary strings."""
    return is_free_form(hint) or str in collect_base_types(hint)


def describe_type(hint: Any) -> str:
    """Format `hint` with its constraints, as in `int ≥ 1 or None`."""
    origin = get_origin(hint)
    arguments = get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(map(describe_type, arguments))
    if origin is Annotated:
        return " ".join([describe_type(arguments[0]), *_describe_constraints(arguments[1:])])
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin is dict:
        return "a mapping"
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(describe_type, arguments))}]"
    if is_typeddict(hint):
        entries = (
            f"{name}{'?' * (name in hint.__optional_keys__)}: {describe_type(entry_hint)}"
            for name, entry_hint in get_type_hints(hint).items()
        )
        return f"{{{', '.join(entries)}}}"
    return {NoneType: "None", Ellipsis: "..."}.get(hint) or str(getattr(hint, "__name__", hint))


def _describe_constraints(constraints: Iterable[Any]) -> Iterator[str]:
    for constraint in constraints:
        bounds = {
            name: bound
            for name in _BOUND_SYMBOLS
            if (bound := getattr(constraint, name, None)) is not None
        }
        if len(bounds) == 2:
            lower, upper = bounds.values()
            opening = "[" if "ge" in bounds else "("
            closing = "]" if "le" in bounds else ")"
            yield f"in {opening}{lower}, {upper}{closing}"
        else:
            yield from (f"{_BOUND_SYMBOLS[name]} {bound}" for name, bound in bounds.items())
        if length := _describe_length(constraint):
            yield f"of length {length}"
        if isinstance(constraint, Predicate):
            yield f"({constraint.func.__doc__})"


def _describe_length(constraint: Any) -> str:
    min_length = getattr(constraint, "min_length", 0)
    max_length = getattr(constraint, "max_length", None)
    if max_length is None:
        return f"≥ {min_length}" if min_length else ""
    if min_length == max_length:
        return str(max_length)
    return f"{min_length} to {max_length}" if min_length else f"≤ {max_length}"
