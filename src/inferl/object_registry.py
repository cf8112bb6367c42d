"""Names the callables that users pass in place of config strings, and resolves those names.

A config stores `module:qualified_name`, never code. Where that name does not identify the object,
as for a lambda, a closure or a partial, `#` and a digest of its content follow. The registry holds
the objects that another process could not import.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from inferl.fingerprinting import compute_fingerprint, is_module_attribute

DIGEST_LENGTH = 12
# Marks an importable factory whose name is also the id of a registered environment.
FACTORY_SUFFIX = "#factory"

_objects_by_name: dict[str, Any] = {}
# The calls of decorators that have side effects, which unpickling a definition does not repeat.
DECORATOR_CALLS: list[tuple[Callable[[Any], Any], Any]] = []


class UnavailableObjectError(ImportError):
    """A config names an object that exists only in the process that defined it."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} cannot be imported, and this process was given no object with that name and "
            "content. Pass the same object again from Python: resume(run, {KEY: object}), or "
            "objects=[object] in evaluate, load_agent and export. An object at the top level of a "
            "module needs neither"
        )


def register_object(value: Any) -> str:
    """Return the name under which `import_object` finds `value` in this process."""
    name = _get_qualified_name(value)
    if is_module_attribute(value) and not is_process_local(name):
        return name
    fingerprint = compute_fingerprint(value)
    # A notebook can define several objects under one name. The first keeps it.
    if not is_module_attribute(value) or not _can_bind(name, value):
        name += f"#{fingerprint.digest[:DIGEST_LENGTH]}"
    while not fingerprint.is_complete and _objects_by_name.get(name, value) is not value:
        name += "+"
    bind_object(name, value)
    return name


def bind_object(name: str, value: Any) -> None:
    _objects_by_name[name] = value


def get_registered_object(name: str) -> Any:
    """Return the object that is bound to `name`, or None."""
    return _objects_by_name.get(name)


def is_process_local(name: str) -> bool:
    """Return whether `name` is that of an object that other processes cannot import."""
    return name.startswith("__main__:") or "#" in name.removesuffix(FACTORY_SUFFIX)


def list_object_references(name: str) -> frozenset[str]:
    """Return the strings and the `module:name` references in the object that `name` stands for."""
    if name in _objects_by_name:
        return compute_fingerprint(_objects_by_name[name]).references
    return frozenset([name.removesuffix(FACTORY_SUFFIX)])


def matches_name(value: Any, name: str, *, ignore_content: bool = False) -> bool:
    """Return whether `value` is the object that a config, perhaps of another process, names."""
    if get_registered_object(name) is value:
        return True
    stored_name, _, digest = name.removesuffix(FACTORY_SUFFIX).partition("#")
    stored_module, _, stored_attribute = stored_name.partition(":")
    module, _, attribute = _get_qualified_name(value).partition(":")
    # One file is `__main__` when it is run, and has its own name when it is imported.
    is_same_module = module == stored_module or "__main__" in (module, stored_module)
    if attribute != stored_attribute or not is_same_module:
        return False
    if ignore_content:
        return True
    if not digest:
        return hasattr(value, "__qualname__") and _can_bind(name, value)
    fingerprint = compute_fingerprint(value)
    is_unambiguous = fingerprint.is_complete or name not in _objects_by_name
    return is_unambiguous and fingerprint.digest.startswith(digest.rstrip("+"))


def _can_bind(name: str, value: Any) -> bool:
    if _objects_by_name.get(name, value) is value:
        return True
    fingerprint = compute_fingerprint(value)
    registered_digest = compute_fingerprint(_objects_by_name[name]).digest
    return fingerprint.is_complete and fingerprint.digest == registered_digest


def _get_qualified_name(value: Any) -> str:
    while isinstance(value, partial):
        value = value.func
    definition = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(definition, '__module__', None) or '__main__'}:{definition.__qualname__}"
