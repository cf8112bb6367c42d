"""Builds a `Config` from layers: selects the schema, validates each layer, and merges them."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cache
from typing import Any

from inferl.app.config.coercion import parse_cli_string
from inferl.app.config.interpolation import parse_interpolation
from inferl.app.config.registry import resolve_algorithm
from inferl.app.config.schema import BUDGET_KEYS, Config
from inferl.app.config.type_hints import KeyTypes, collect_key_types, get_field_types, is_section
from inferl.app.config.validation import validate_value
from inferl.app.config.yaml_io import unwrap_scalars
from inferl.datamodules.settings import AlgoSettings
from inferl.errors import BadInputError, format_suggestion
from inferl.modules.rules.registry import (
    get_inference_settings,
    get_settings_class,
    list_effective_keys,
    make_rule_settings,
    uses_inference,
)
from inferl.modules.rules.settings import RuleSettings

# The nested values of one file or override.
type ConfigLayer = dict[str, Any]


class InheritedLayer(dict[str, Any]):
    """A layer that the user did not write, such as a preset."""


class StoredLayer(InheritedLayer):
    """The config.yaml of a run directory, which has a value for every key."""


def resolve_config(file_layers: list[ConfigLayer], override_layers: list[ConfigLayer]) -> Config:
    """Validate and merge layers into a Config. A later layer takes precedence.

    Args:
        file_layers: One layer per file. Its `by_rule` entry for the selected rule follows it.
        override_layers: The layers that follow all files.
    """
    rule_name = _find_selection([*file_layers, *override_layers], "rule.name", RuleSettings.name)
    family = "pc" if uses_inference(rule_name) else "bp"
    groups = [*(_expand_by_rule(layer, family) for layer in file_layers), override_layers]
    all_layers = [layer for group in groups for layer in group]
    algorithm_name = _find_selection(all_layers, "algo.name", AlgoSettings.name)
    solver_name = _find_selection(all_layers, "rule.solver", RuleSettings.solver)
    settings_class: type = resolve_algorithm(algorithm_name).settings
    rule_class: type = get_settings_class(rule_name, solver_name)
    key_types, defaults = _build_schema(settings_class, rule_class)

    for group, file_layer in zip(groups, file_layers, strict=False):
        is_stored = isinstance(file_layer, StoredLayer)
        group[0] = _drop_replaced_rule_keys(group[0], rule_class, is_stored=is_stored)

    layers = [defaults]
    for group in groups:
        validated_layers = [_validate_layer(layer, key_types) for layer in group]
        # A group that sets any budget replaces all the budgets of earlier groups.
        if any(layer.get(key) for layer in validated_layers for key in BUDGET_KEYS):
            layers.append(dict.fromkeys(BUDGET_KEYS))
        layers += validated_layers
    layers.append({"algo.name": algorithm_name, "rule.name": rule_name, "rule.solver": solver_name})
    # OmegaConf takes 0.1 s to import, which `--help` and the errors above do not need.
    from inferl.app.config.merging import merge_layers

    config: Config = _build_section(Config, merge_layers(layers, key_types), key_types)
    if not any(getattr(config, key) for key in BUDGET_KEYS):
        raise BadInputError("There is no budget: set steps, episodes or updates.")
    return config


def _find_selection(layers: list[ConfigLayer], key: str, default: str) -> str:
    """Return the last value of the dotted `key`, in lowercase unless it is an import path."""
    section, _, field_name = key.partition(".")
    name = default
    for layer in layers:
        values = parse_cli_string(section, layer.get(section))
        if isinstance(values, dict) and field_name in values:
            name = str(values[field_name]).strip()
    return name if {":", "."} & set(name) else name.lower()


def _expand_by_rule(file_layer: ConfigLayer, rule_name: str) -> list[ConfigLayer]:
    """Return `file_layer` without its `by_rule`, and then the entry for `rule_name`."""
    common_values = dict(file_layer)
    by_rule = common_values.pop("by_rule", None) or {}
    if not isinstance(by_rule, dict) or not all(
        name in ("pc", "bp") and isinstance(values, dict) for name, values in by_rule.items()
    ):
        raise BadInputError("by_rule must map pc or bp to a mapping of config keys.")
    return [common_values, by_rule.get(rule_name, {})]


def _drop_replaced_rule_keys(
    layer: ConfigLayer, rule_class: type, *, is_stored: bool
) -> ConfigLayer:
    """Omit the keys that only belong to a rule or solver of `layer` that a later layer replaces.

    From a stored config, also omit that solver's defaults, which are not the new solver's.
    """
    values = layer.get("rule")
    if not isinstance(values, dict):
        return layer
    try:
        old_settings = make_rule_settings(
            name=_find_selection([layer], "rule.name", RuleSettings.name),
            solver=_find_selection([layer], "rule.solver", RuleSettings.solver),
        )
    except BadInputError:  # an invalid name is harmless once it is replaced
        return layer
    if type(old_settings) is rule_class:
        return layer
    defaults = vars(old_settings)
    dropped_keys = defaults.keys() - get_field_types(rule_class).keys()
    if is_stored:
        effective_keys = {
            *list_effective_keys(old_settings),
            *list_effective_keys(get_inference_settings(old_settings)),
        }
        dropped_keys |= {
            key
            for key, default in defaults.items()
            if key not in effective_keys or unwrap_scalars(values.get(key)) == default
        }
    return layer | {"rule": {key: item for key, item in values.items() if key not in dropped_keys}}


@cache
def _build_schema(algo_class: type, rule_class: type) -> tuple[KeyTypes, dict[str, Any]]:
    """Return the type and the default of each dotted key, given the classes of two sections."""
    sections = {"algo": algo_class, "rule": rule_class}
    key_types = collect_key_types(get_field_types(Config) | sections)
    defaults = Config(algo=algo_class(), rule=rule_class())
    return key_types, _validate_layer(asdict(defaults), key_types)


def _validate_layer(
    layer: Mapping[Any, Any], key_types: KeyTypes, prefix: str = ""
) -> dict[str, Any]:
    """Return the values of `layer` by dotted key, each as its key's type or an Interpolation."""
    validated = {}
    for name, value in layer.items():
        key = f"{prefix}{name}"
        if key not in key_types:
            raise _make_unknown_key_error(key, value, key_types)
        hint = key_types[key]
        if not is_section(hint):
            interpolation = parse_interpolation(key, value, key_types)
            validated[key] = interpolation or validate_value(key, value, hint)
        elif isinstance(section := parse_cli_string(key, value), Mapping):
            validated |= _validate_layer(section, key_types, f"{key}.")
        elif section is not None:  # `diagnostics=off` is an error, and not an empty section
            example = f"{key}.{fields(hint)[0].name}"
            raise BadInputError(f"{key} is a section and not a value. Set a key such as {example}.")
    return validated


def _make_unknown_key_error(key: str, value: Any, key_types: KeyTypes) -> BadInputError:
    """Name the key as the user wrote it: `otpim.lr`, although only `otpim` is unknown."""
    while isinstance(value, dict) and len(value) == 1:
        ((name, value),) = value.items()
        key += f".{name}"
    return BadInputError(f"Unknown key {key[:200]!r}.{format_suggestion(key, key_types)}")


def _build_section(
    section_class: type, values: dict[str, Any], key_types: KeyTypes, prefix: str = ""
) -> Any:
    """Instantiate the dataclass `section_class` and its subsections from complete `values`."""
    arguments = {}
    for name in (field.name for field in fields(section_class) if field.init):
        hint = key_types[prefix + name]
        if is_section(hint):
            subsection_values = values.get(name, {})
            arguments[name] = _build_section(hint, subsection_values, key_types, f"{prefix}{name}.")
        else:
            arguments[name] = values[name]
    return section_class(**arguments)
