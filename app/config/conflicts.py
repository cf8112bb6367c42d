"""Identifies config keys that other settings make ineffective."""

import logging
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from inferl.app.config.schema import Config, flatten_config
from inferl.errors import BadInputError
from inferl.modules.rules.registry import (
    RULES,
    SOLVERS,
    get_inference_settings,
    list_effective_keys,
    list_unused_keys,
)
from inferl.modules.rules.settings import RuleSettings

log = logging.getLogger("inferl")

_ARCHITECTURE_KEYS = ("conv", "hidden", "activation", "negative_slope", "layer_norm", "mupc")
# Each key is read only if the selector key has one of the listed values.
_SELECTORS: dict[str, tuple[str, tuple[Any, ...]]] = {
    **{f"net.{name}": ("net.layers", (None,)) for name in _ARCHITECTURE_KEYS},
    "net.init": ("net.mupc", (False,)),
    "rule.gain_factor": ("rule.precisions", ("matched",)),
    "rule.gain_iterations": ("rule.precisions", ("matched",)),
    "optim.momentum": ("optim.name", ("sgd", "rmsprop")),
    "optim.beta1": ("optim.name", ("adam", "adamw")),
    "optim.beta2": ("optim.name", ("adam", "adamw")),
    "optim.eps": ("optim.name", ("adam", "adamw", "rmsprop")),
    "algo.huber_delta": ("algo.loss", ("huber",)),
}


def reject_overridden_keys(config: Config, inherited_layers: Iterable[dict[str, Any]]) -> None:
    """Raise BadInputError if the user set a key that another key overrides.

    Args:
        config: The merged config.
        inherited_layers: Layers that the user did not write. Their values are accepted.
    """
    values = flatten_config(asdict(config))
    inherited_values = [flatten_config(layer) for layer in inherited_layers]
    overriding_keys = {
        "algo.critic.hidden": "net.layers",
        "algo.critic.activation": "net.layers",
    }
    if config.env.atari.enabled:
        overriding_keys["env.kwargs.repeat_action_probability"] = "env.atari.sticky"
    for key, overriding_key in overriding_keys.items():
        if values.get(key) is None or values.get(overriding_key) is None:
            continue
        if not any(layer.get(key) == values[key] for layer in inherited_values):
            raise BadInputError(
                f"{key} has no effect, because {overriding_key} overrides it. "
                "Remove one of them, or set it to None."
            )


def warn_of_unused_rule_keys(rule: RuleSettings) -> None:
    """Log the keys under `rule` that differ from their defaults, and that nothing reads.

    They are not errors, because presets and sweeps set keys for several solvers.
    """
    if rule.name == "bp":  # the diagnostics read the keys of predictive coding
        rule = get_inference_settings(rule)
    defaults = vars(type(rule)())
    unused_keys = list_unused_keys(rule)
    changed_keys = [f"rule.{key}" for key in unused_keys if getattr(rule, key) != defaults[key]]
    if changed_keys:
        selection = f"name={rule.name}" if "solver" in unused_keys else f"solver={rule.solver}"
        log.warning("With rule.%s, these have no effect: %s.", selection, ", ".join(changed_keys))


def reject_unused_varied_keys(keys: Iterable[str], configs: list[Config]) -> None:
    """Raise BadInputError if one of the varied `keys` is read under none of the `configs`."""
    flat_configs = [flatten_config(asdict(config)) for config in configs]
    for key in keys:
        section, _, name = key.partition(".")
        if section == "rule" and not any(name in list_effective_keys(c.rule) for c in configs):
            raise BadInputError(
                f"{key} is varied, but has no effect in any arm: it applies only with "
                f"{_describe_readers(name)}."
            )
        if key == "net.negative_slope" and not any(
            "leaky_relu" in c.values() for c in flat_configs
        ):
            raise BadInputError(f"{key} is varied, but no arm has the activation leaky_relu.")
        if key not in _SELECTORS:
            continue
        selector, choices = _SELECTORS[key]
        if all(values.get(selector, choices[0]) not in choices for values in flat_configs):
            raise BadInputError(
                f"{key} is varied, but has no effect in any arm: it applies only with "
                f"{selector}={' or '.join(map(str, choices))}."
            )


def _describe_readers(name: str) -> str:
    """List the built-in solvers and rules that read the key `rule.<name>`."""
    readers = [
        f"rule.{selector}={reader}"
        for selector, entries in (("solver", SOLVERS), ("name", RULES))
        for reader, entry in entries.items()
        if name in entry.list_keys()
    ]
    return " or ".join(readers) or "a custom rule or solver that is in use"
