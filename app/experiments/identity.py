"""What makes two trials the same: the settings and the code that affect learning."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from inferl.app.config.schema import (
    HARDWARE_KEYS,
    RUNTIME_KEYS,
    Config,
    flatten_config,
    has_key_prefix,
)
from inferl.modules.rules.registry import list_unused_keys

# A callback such as EarlyStopping can end a run, on the metrics that these keys schedule.
CALLBACK_KEYS = ("callbacks", "eval", "log.every", "diagnostics")


def select_learning_settings(config: Config, varied_keys: Iterable[str] = ()) -> dict[str, Any]:
    """Return the settings that affect learning or are among `varied_keys`, by dotted key."""
    values = flatten_config(_view_as_dict(config))
    kept_prefixes = (*varied_keys, *(CALLBACK_KEYS if config.callbacks else ()))
    unused_keys = tuple(f"rule.{key}" for key in list_unused_keys(config.rule))
    settings = {key: values[key] for key in _select_keys(tuple(values), unused_keys, kept_prefixes)}
    devices = config.trainer.devices
    settings.setdefault("trainer.devices", len(devices) if isinstance(devices, list) else devices)
    return settings


def _view_as_dict(section: Any) -> dict[str, Any]:
    """Return `asdict(section)` without its copies, which would take most of a plan's time."""
    return {
        name: _view_as_dict(value) if hasattr(value, "__dataclass_fields__") else value
        for name, value in vars(section).items()
    }


@cache
def _select_keys(
    keys: tuple[str, ...], unused_keys: tuple[str, ...], kept_prefixes: tuple[str, ...]
) -> list[str]:
    ignored_prefixes = (*RUNTIME_KEYS, *HARDWARE_KEYS, "trainer.devices", *unused_keys)
    return [
        key
        for key in sorted(keys)
        if has_key_prefix(key, kept_prefixes) or not has_key_prefix(key, ignored_prefixes)
    ]


def compute_identity(settings: dict[str, Any], code_digests: Iterable[str]) -> str:
    """Return a short hash of `select_learning_settings` and of the user's code."""
    text = "".join([json.dumps(settings), *code_digests])
    return hashlib.sha256(text.encode()).hexdigest()[:10]
