"""Merges validated layers and resolves their interpolations with OmegaConf."""

from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from inferl.app.config.interpolation import Interpolation, sort_by_dependency
from inferl.app.config.nesting import nest_keys
from inferl.app.config.type_hints import KeyTypes, accepts_text
from inferl.app.config.validation import validate_value
from inferl.errors import BadInputError

# `${oc.env:NAME}` is resolved later by OmegaConf, whose parser is slow on long strings.
MAX_INTERPOLATION_LENGTH = 10_000


class _Opaque:
    """A leaf of a text or free-form value, which OmegaConf must not interpret.

    It would expand `${...}` in a string, and fail to replace a mapping by a list.
    """

    def __init__(self, value: Any) -> None:
        self.value = value


def merge_layers(layers: Sequence[dict[str, Any]], key_types: KeyTypes) -> dict[str, Any]:
    """Merge `layers`, then resolve and validate the interpolations that remain.

    Args:
        layers: Validated values or Interpolations by dotted key, in increasing precedence.
            Mappings are merged recursively, and lists are replaced.
        key_types: The type hint of each key.

    Returns:
        The nested values, as built-in types.
    """
    final_values: dict[str, Any] = {}
    nodes = []
    try:
        for layer in filter(None, _drop_replaced_values(layers)):
            final_values |= layer
            wrapped = {
                key: _wrap_leaves(value) if accepts_text(key_types[key]) else value
                for key, value in layer.items()
            }
            nodes.append(OmegaConf.create(nest_keys(wrapped), flags={"allow_objects": True}))
        merged = OmegaConf.unsafe_merge(*nodes)
    except OmegaConfBaseException as error:
        raise BadInputError(f"Cannot merge the config: {_get_reason(error)}.") from None
    assert isinstance(merged, DictConfig)
    interpolations = {
        key: value for key, value in final_values.items() if isinstance(value, Interpolation)
    }
    # Validating each result before another key refers to it bounds the size of the expansion.
    for key in sort_by_dependency(interpolations):
        _resolve_key(merged, key, interpolations[key].template, key_types[key])
    return dict(_unwrap_leaves(OmegaConf.to_container(merged)))


def _drop_replaced_values(layers: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Omit each value that a later layer replaces. OmegaConf is slow to build and merge nodes."""
    last_indices = {
        key: index
        for index, layer in enumerate(layers)
        for key, value in layer.items()
        if not isinstance(value, dict)
    }
    return [
        {key: value for key, value in layer.items() if index >= last_indices.get(key, 0)}
        for index, layer in enumerate(layers)
    ]


def _resolve_key(config: DictConfig, key: str, template: Any, hint: Any) -> None:
    """Set `key` in `config` to the resolved `template`, validated as type `hint`."""
    label = f"{key}={template!s:.80}"
    try:
        OmegaConf.update(config, key, template, merge=False)
        value = OmegaConf.select(config, key)
        if OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True)
    except OmegaConfBaseException as error:
        raise BadInputError(f"Cannot resolve {label}: {_get_reason(error)}.") from None
    value = validate_value(label, _unwrap_leaves(value, key), hint)
    OmegaConf.update(config, key, value, merge=False)


def _get_reason(error: OmegaConfBaseException) -> str:
    return str(error).splitlines()[0][:200].rstrip(".")


def _wrap_leaves(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _wrap_leaves(item) for name, item in value.items()}
    return _Opaque(value)


def _unwrap_leaves(value: Any, key: str = "") -> Any:
    """Return a copy of `value` without _Opaque wrappers, and validate its strings."""
    if isinstance(value, _Opaque):
        value = value.value
    if isinstance(value, dict):
        return {
            name: _unwrap_leaves(item, f"{key}.{name}".removeprefix("."))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_unwrap_leaves(item, key) for item in value]
    if isinstance(value, str):
        _validate_text(key, value)
    return value


def _validate_text(key: str, text: str) -> None:
    if text == "???":
        raise BadInputError(f"{key} is ???, which marks a required value. Set it.")
    if "${" in text and len(text) > MAX_INTERPOLATION_LENGTH:
        raise BadInputError(
            f"{key} contains ${{ and has more than {MAX_INTERPOLATION_LENGTH:,} characters."
        )
