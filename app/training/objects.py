"""Replaces the objects among a command's overrides with the names that a config stores."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from inferl.app.config.registry import ALGORITHMS
from inferl.app.config.schema import SCHEMA_KEYS, flatten_config
from inferl.errors import BadInputError
from inferl.object_registry import (
    FACTORY_SUFFIX,
    bind_object,
    is_process_local,
    matches_name,
    register_object,
)

OBJECT_KEYS = ("env.id", "net.layers", *SCHEMA_KEYS)
WRAPPERS_KEY = "env.wrappers"  # its entries have the keys env.wrappers.0, env.wrappers.1, ...
OBJECT_SECTIONS = ("env", "net", "algo", "rule")

type FlatOverride = str | Mapping[str, Any]


def replace_objects(
    overrides: Iterable[Any], stored_config: dict[str, Any] | None = None
) -> list[FlatOverride]:
    """Return `overrides` as a flat list, with a name for each callable under `OBJECT_KEYS`.

    Args:
        overrides: Strings, mappings, and iterables of them.
        stored_config: The config of the run to resume. An object that it names keeps that name.
    """
    flat_overrides = list(_flatten_overrides(overrides))
    stored_names = get_object_names(stored_config or {})
    allows_changes = any(map(_allows_code_changes, flat_overrides))

    def convert_value(key: str, value: Any) -> Any:
        if key == WRAPPERS_KEY:
            return convert_wrappers(value)
        if key not in (*OBJECT_KEYS, *OBJECT_SECTIONS):
            return value
        if isinstance(value, list | tuple):  # the values of a study's arms
            items = [convert_item(key, item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        return convert_item(key, value)

    def convert_wrappers(value: Any, key: str = WRAPPERS_KEY) -> Any:
        if isinstance(value, list | tuple):  # the wrappers, or those of each arm of a study
            items = [convert_wrappers(item, f"{WRAPPERS_KEY}.{i}") for i, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, Mapping) and "class_path" in value:
            return {**value, "class_path": convert_item(key, value["class_path"])}
        return convert_item(key, value)

    def convert_item(key: str, value: Any) -> Any:
        if isinstance(value, Mapping) and key in OBJECT_SECTIONS:
            return {name: convert_value(f"{key}.{name}", item) for name, item in value.items()}
        if key in ("env", "env.id") and hasattr(value, "unwrapped") and not callable(value):
            raise BadInputError(
                f"{key} is an environment instance, but training creates several. Pass a factory, "
                "such as its class or a lambda."
            )
        if not callable(value) or key in ("net", "algo", "rule"):
            return value
        if key == "env":
            return {"id": convert_item("env.id", value)}
        name = stored_names.get(key, "")
        if is_process_local(name) and matches_name(value, name, ignore_content=allows_changes):
            bind_object(name, value)
            return name
        return _name_object(key, value)

    def convert_entry(key: str, value: Any) -> tuple[str, Any]:
        items = value if isinstance(value, list | tuple) else [value]
        has_mapping = any(isinstance(item, Mapping) for item in items)
        if key == "env" and any(map(callable, items)) and not has_mapping:
            key = "env.id"
        return key, convert_value(key, value)

    return [
        override
        if isinstance(override, str)
        else dict(convert_entry(key, value) for key, value in override.items())
        for override in flat_overrides
    ]


def bind_stored_objects(stored_config: dict[str, Any], objects: Any) -> None:
    """Make each of `objects` available under the name that `stored_config` has for it.

    Args:
        stored_config: The config in a checkpoint.
        objects: Callables, which are matched by name and content. A mapping from `OBJECT_KEYS` to
            callables skips that check, for code that was edited since training.
    """
    names = get_object_names(stored_config)
    if isinstance(objects, Mapping):
        for key, value in objects.items():
            if not is_process_local(names.get(key, "")):
                raise BadInputError(f"objects: the run has no unimportable object under {key!r}.")
            bind_object(names[key], value)
        return
    for value in objects if isinstance(objects, list | tuple | set) else [objects]:
        if not callable(value):
            raise BadInputError(f"objects must be a list of callables, and has {value!r:.80}.")
        for name in names.values():
            if is_process_local(name) and matches_name(value, name):
                bind_object(name, value)


def get_object_names(config_values: dict[str, Any]) -> dict[str, str]:
    """Return the values of `OBJECT_KEYS` and the wrappers that a config dictionary sets."""
    values = flatten_config(config_values)
    names = {key: str(values[key]) for key in OBJECT_KEYS if values.get(key)}
    for index, entry in enumerate(values.get(WRAPPERS_KEY) or ()):
        name = entry.get("class_path") if isinstance(entry, Mapping) else entry
        names[f"{WRAPPERS_KEY}.{index}"] = str(name)
    return names


def _flatten_overrides(overrides: Iterable[Any]) -> Iterator[FlatOverride]:
    for override in overrides:
        if isinstance(override, str | Mapping):
            yield override
        elif isinstance(override, Iterable):
            yield from _flatten_overrides(override)
        else:
            raise BadInputError(
                f'An override is a "key=value" string or a mapping, not {override!r:.80}.'
            )


def _allows_code_changes(override: FlatOverride) -> bool:
    if isinstance(override, str):
        return override.removeprefix("--").lower() == "allow_code_changes=true"
    return override.get("allow_code_changes") is True


def _name_object(key: str, value: Any) -> str:
    name = register_object(value)
    if key == "algo.name":
        return next((alias for alias, entry in ALGORITHMS.items() if entry.module == name), name)
    if key == "env.id" and not is_process_local(name):
        from inferl.datamodules.envs.callables import is_registered_name  # imports Gymnasium

        if is_registered_name(name.partition(":")[2]):
            return name + FACTORY_SUFFIX
    return name
