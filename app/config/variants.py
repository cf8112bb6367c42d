"""Loads many configs that differ in a few numbers, at a fraction of the cost of `load_config`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from inferl.app.config import presets
from inferl.app.config.loading import Override, load_config, load_file_layers, parse_override_layers
from inferl.app.config.schema import Config
from inferl.app.config.type_hints import get_field_types, is_free_form, is_section
from inferl.app.config.validation import validate_value

# No other key's value or validity depends on the numbers under these.
NUMERIC_PREFIXES = ("seed", "optim.", "algo.", "rule.", "net.")

_get_field_types: Callable[[type], dict[str, Any]] = cache(get_field_types)


class ConfigVariants:
    """Equals `load_config(source, [*overrides, values])`, for many `values`."""

    def __init__(self, source: str, overrides: Sequence[Override]) -> None:
        self._source = source
        self._overrides = overrides
        self._configs: dict[str, Config] = {}
        file_layers = load_file_layers(presets.find_config_file(source, Path()))
        self._has_interpolation = "${" in repr([file_layers, parse_override_layers(overrides)])

    def load_variant(self, values: dict[str, Any]) -> Config:
        """Return the config with `values`, by dotted key. Configs may share their sections."""
        numbers = {
            key: value
            for key, value in values.items()
            if type(value) in (int, float) and key.startswith(NUMERIC_PREFIXES)
        }
        cache_key = repr([(key, key in numbers or repr(value)) for key, value in values.items()])
        if cache_key in self._configs and not (self._has_interpolation or "${" in cache_key):
            config = self._configs[cache_key]
            try:
                for key, value in numbers.items():
                    config = _replace_number(config, key, key.split("."), value)
                return config
            except LookupError:
                pass
        self._configs[cache_key] = load_config(self._source, [*self._overrides, values])
        return self._configs[cache_key]


def _replace_number(section: Any, key: str, names: list[str], value: Any) -> Any:
    """Return a copy of `section` with `value` at the path `names`, which must be declared."""
    name, *remaining_names = names
    hint = _get_field_types(type(section))[name]
    if remaining_names and is_section(hint):
        value = _replace_number(getattr(section, name), key, remaining_names, value)
    elif remaining_names or is_free_form(hint):
        raise LookupError(key)
    else:
        value = validate_value(key, value, hint)
    return replace(section, **{name: value})
