"""Reads the settings by which runs are grouped."""

from dataclasses import asdict
from typing import Any

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_file_layers
from inferl.app.config.resolution import resolve_config
from inferl.app.config.schema import (
    HARDWARE_KEYS,
    RUNTIME_KEYS,
    SCHEMA_KEYS,
    flatten_config,
    has_key_prefix,
)
from inferl.app.training.objects import get_object_names
from inferl.credentials import find_literal_credentials
from inferl.errors import BadInputError
from inferl.modules.rules.registry import list_unused_keys
from inferl.object_registry import is_process_local

UNUSED = "unused"


class SettingsReader:
    """Reads stored configs. It caches them, since resolving is slow and most differ by seed.

    Args:
        is_study: Also ignore the hardware keys, which may change while a study runs.
    """

    def __init__(self, *, is_study: bool = False) -> None:
        self._ignored_keys = ["seed", *RUNTIME_KEYS, *(HARDWARE_KEYS if is_study else ())]
        self.credentials: list[str] = []  # the literal credentials in the configs read so far
        self._flat_configs: dict[str, dict[str, Any]] = {}

    def read_settings(
        self, directory: RunDirectory, varied_keys: list[str]
    ) -> tuple[int, dict[str, Any]]:
        """Return the seed, and the settings that affect learning or are among `varied_keys`."""
        values = yaml_io.read_yaml(directory.config_path)
        seed = values.pop("seed", 0)
        cache_key = repr([values, varied_keys])
        if cache_key not in self._flat_configs:
            # A class from a script or a notebook is not available to validate its keys.
            names = get_object_names(values)
            if not any(is_process_local(names.get(key, "")) for key in SCHEMA_KEYS):
                values = _resolve_stored_config(directory, varied_keys)
            credentials = find_literal_credentials(values["env"]["kwargs"])
            self.credentials += [value for _, value in credentials]
            self._flat_configs[cache_key] = flatten_config(values)
        return seed, {
            key: value
            for key, value in self._flat_configs[cache_key].items()
            if has_key_prefix(key, varied_keys)
            or not (value == {} or has_key_prefix(key, self._ignored_keys))
        }


def _resolve_stored_config(directory: RunDirectory, varied_keys: list[str]) -> dict[str, Any]:
    try:
        config = resolve_config(load_file_layers(directory.config_path), [])
    except BadInputError as error:
        raise BadInputError(f"{directory.config_path}: {error}") from None
    values = asdict(config)
    for key in list_unused_keys(config.rule):  # their defaults differ between releases
        if not has_key_prefix(f"rule.{key}", varied_keys):
            values["rule"][key] = UNUSED
    return values
