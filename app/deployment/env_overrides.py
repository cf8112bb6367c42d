"""Applies the `env.*` overrides of an evaluation to a trained agent's config."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from inferl.app.config.coercion import parse_cli_string
from inferl.app.config.loading import Override, parse_override_layers
from inferl.app.config.resolution import ConfigLayer, resolve_config
from inferl.app.config.schema import Config, flatten_config, has_key_prefix
from inferl.app.training.objects import replace_objects
from inferl.datamodules.settings import EnvSettings
from inferl.errors import BadInputError

# These keys under `env` configure the agent's encoder and decoder, and not the environment.
CODEC_KEYS = ("rescale", "action_scaling", "channels", "detect_codes")


def parse_env_overrides(overrides: Iterable[Override]) -> list[ConfigLayer]:
    """Return the nonempty layers of `overrides`, or raise BadInputError for a key outside `env`."""
    layers = list(filter(None, parse_override_layers(replace_objects(overrides))))
    for key in (key for layer in layers for key in flatten_config(layer)):
        if not has_key_prefix(key, ["env"]):
            raise BadInputError(f"Unknown key {key[:200]!r}. An evaluation overrides only env.*.")
    return layers


def apply_env_overrides(config: Config, layers: list[ConfigLayer]) -> EnvSettings:
    """Return `config.env` with `layers` merged into it. `env.kwargs={}` removes the run's."""
    if not layers:
        return config.env
    values = asdict(config)
    if any(map(_has_empty_kwargs, layers)):
        values["env"]["kwargs"] = {}
    settings = resolve_config([values], layers).env
    for key in CODEC_KEYS:
        if (trained_value := getattr(config.env, key)) != getattr(settings, key):
            raise BadInputError(
                f"env.{key} configures the agent, which was trained with {trained_value!r}, so an "
                "evaluation cannot change it."
            )
    return settings


def _has_empty_kwargs(layer: ConfigLayer) -> bool:
    section: Any = parse_cli_string("env", layer["env"])
    return isinstance(section, dict) and parse_cli_string("env.kwargs", section.get("kwargs")) == {}
