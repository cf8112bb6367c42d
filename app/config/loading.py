"""Reads presets, YAML files and overrides as config layers."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from inferl.app.config import presets, yaml_io
from inferl.app.config.coercion import CliString, parse_cli_string
from inferl.app.config.conflicts import reject_overridden_keys
from inferl.app.config.nesting import nest_keys, nest_unique_keys
from inferl.app.config.resolution import ConfigLayer, InheritedLayer, StoredLayer, resolve_config
from inferl.app.config.schema import Config
from inferl.app.config.validation import validate_size
from inferl.credentials import reject_literal_credentials, select_constructor_arguments
from inferl.errors import BadInputError

MAX_EXTENDED_FILES = 32

# "key=value", a mapping with dotted or nested keys, or an iterable of either.
type Override = str | Mapping[str, Any] | Iterable[Any]


def load_config(source: str | Path, overrides: Iterable[Override] = ()) -> Config:
    """Load the config of a new run.

    Stored configs use `resolve_config`, which accepts literal credentials and ineffective keys.

    Args:
        source: A preset's name, or the path of a YAML file.
        overrides: Applied in order, after the files.
    """
    file_layers = load_file_layers(presets.find_config_file(str(source), Path()))
    override_layers = parse_override_layers(overrides)
    config = resolve_config(file_layers, override_layers)
    reject_literal_credentials(select_constructor_arguments(asdict(config)))
    if not config.ckpt_path:  # otherwise the keys must equal the checkpoint's
        inherited_layers: list[ConfigLayer] = [
            layer for layer in file_layers if isinstance(layer, InheritedLayer)
        ]
        # A trial's process receives its validated config as one complete override.
        top_level_keys = {field.name for field in fields(Config)}
        inherited_layers += [layer for layer in override_layers if top_level_keys <= layer.keys()]
        reject_overridden_keys(config, inherited_layers)
    return config


def load_file_layers(path: Path, extended_by: tuple[Path, ...] = ()) -> list[ConfigLayer]:
    """Return the layers of the files that `path` extends, followed by the layer of `path`.

    Args:
        path: A YAML file.
        extended_by: The resolved paths of the files that extend it, to detect cycles.
    """
    resolved_path = path.resolve()
    if resolved_path in extended_by:
        raise BadInputError(f"{path} extends itself.")
    values = yaml_io.read_with_source_text(path)
    values.pop("description", None)
    bases = values.pop("extends", None) or []
    base_layers = []
    for base in bases if isinstance(bases, list) else [bases]:
        base_path = presets.find_config_file(str(base), path.parent)
        base_layers += load_file_layers(base_path, (*extended_by, resolved_path))
        if len(base_layers) > MAX_EXTENDED_FILES:
            raise BadInputError(f"{path} extends more than {MAX_EXTENDED_FILES} files.")
    layer = nest_unique_keys(values, str(path))
    is_preset = resolved_path.is_relative_to(presets.CONFIG_DIRECTORY.resolve() / "presets")
    is_stored = path.name == "config.yaml" and path.with_name("checkpoints").is_dir()
    layer_class = StoredLayer if is_stored else InheritedLayer if is_preset else dict
    return [*base_layers, layer_class(layer)]


def parse_override_layers(overrides: Iterable[Override]) -> list[ConfigLayer]:
    """Return one layer per override, or raise BadInputError for a literal credential."""
    layers = []
    for override in overrides:
        if isinstance(override, str):
            key, value = parse_override(override)
            layers.append(_build_override_layer({key: value}))
        elif isinstance(override, Mapping):
            layers.append(_build_override_layer(override))
        else:
            layers += parse_override_layers(override)
    return layers


def parse_override(argument: str) -> tuple[str, CliString]:
    """Split `key=value` or `--key=value` into the key and the unparsed value."""
    key, separator, value = argument.removeprefix("--").partition("=")
    if not separator:
        raise BadInputError(f"Expected key=value, and got {argument!r}.")
    return key.strip(), CliString(value)


def _build_override_layer(values: Mapping[str, Any]) -> ConfigLayer:
    validate_size("An override's key", list(values))
    for key, value in values.items():
        validate_size(f"{key!s:.200}", value)
    layer = nest_keys(values)
    reject_literal_credentials(_parse_cli_strings(select_constructor_arguments(layer)))
    return layer


def _parse_cli_strings(value: Any) -> Any:
    """Parse each CliString. Invalid YAML remains a string: its error could quote a credential."""
    if isinstance(value, Mapping):
        return {name: _parse_cli_strings(item) for name, item in value.items()}
    if isinstance(value, CliString):
        with suppress(BadInputError):
            return yaml_io.unwrap_scalars(parse_cli_string("an override", value))
    return value
