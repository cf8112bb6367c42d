"""Builds the study that the arguments of `compare` describe."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from inferl.app.config.coercion import CliString
from inferl.app.config.conflicts import reject_unused_varied_keys
from inferl.app.config.loading import load_config
from inferl.app.config.schema import SCHEMA_KEYS, Config, flatten_config, has_key_prefix
from inferl.app.config.validation import validate_value
from inferl.app.experiments.study import Arm, Study
from inferl.app.experiments.varied_values import list_values, parse_assignments, split_at_commas
from inferl.app.training.objects import FlatOverride
from inferl.errors import BadInputError

MAX_ARM_COUNT = 1000

# The config for each source, followed by the values of `SCHEMA_KEYS`: None if it is not overridden.
type BaseConfigs = dict[tuple[str | None, ...], Config]


def build_comparison_study(
    source: str | Path | Sequence[str | Path],
    overrides: list[FlatOverride],
    seed_count: int,
    tuning_seed_count: int,
) -> Study:
    """Return a study with an arm for each combination of the sources and the varied values."""
    assignments = parse_assignments(overrides)
    grids = {
        key: assignments.pop(key) for key in list(assignments) if has_key_prefix(key, ["lr_grid"])
    }
    sources = _list_sources(source)
    base_configs = _load_base_configs(sources, assignments)
    configs = list(base_configs.values())
    choices = {key: list_values(key, value, configs) for key, value in assignments.items()}
    if len(choices.get("seed", [])) > 1:
        raise BadInputError("seed is the first seed, and seeds=N sets the number of seeds.")
    _validate_arm_count(len(sources) * math.prod(map(len, choices.values())))
    varied_keys = [key for key, values in choices.items() if len(values) > 1]

    arms = []
    unused_grids = grids.keys() - {"lr_grid"}
    for preset, values in _list_combinations(sources, choices, base_configs):
        varied = {key: values[key] for key in varied_keys if key in values}
        labels = [preset] * (len(sources) > 1) + [f"{key}={varied[key]}" for key in varied]
        arm = Arm(" ".join(labels) or preset, preset, [{key: values[key]} for key in values])
        for key in ("lr_grid", *(f"lr_grid.{value}" for value in (preset, *varied.values()))):
            if key in grids:
                unused_grids.discard(key)
                arm.grid = {"optim.lr": _parse_learning_rates(key, grids[key])}
        arms.append(arm)
    for key in unused_grids:
        raise BadInputError(f"{key} names no arm. Its suffix must be one of the varied values.")
    if grids and "optim.lr" in varied_keys:
        raise BadInputError("optim.lr is varied, so it cannot be tuned by lr_grid as well.")
    configs = [arm.build_config({}) for arm in arms]
    _validate_distinct_arms(arms, configs)
    reject_unused_varied_keys(varied_keys, configs)
    title = ",".join(sources) + (f": {', '.join(varied_keys)}" if varied_keys else "")
    return Study(title, arms, seed_count, tuning_seed_count, varied_keys)


def _list_sources(source: str | Path | Sequence[str | Path]) -> list[str]:
    if isinstance(source, list | tuple):
        return list(map(str, list_values("The preset", source)))
    text = str(source)
    return [text] if os.path.exists(text) else split_at_commas("The preset", text)


def _load_base_configs(sources: list[str], assignments: dict[str, Any]) -> BaseConfigs:
    selections = [list_values(key, assignments.get(key)) for key in SCHEMA_KEYS]
    _validate_arm_count(len(sources) * math.prod(map(len, selections)))
    base_configs = {}
    for preset, *names in itertools.product(sources, *selections):
        selected = {key: name for key, name in zip(SCHEMA_KEYS, names, strict=True) if name}
        base_configs[_get_base_key(preset, selected)] = load_config(preset, [selected])
    return base_configs


def _get_base_key(preset: str, values: dict[str, Any]) -> tuple[str | None, ...]:
    return preset, *(str(values[key]) if values.get(key) else None for key in SCHEMA_KEYS)


def _parse_learning_rates(key: str, value: Any) -> list[float]:
    value = value.tolist() if hasattr(value, "tolist") else value
    rates = list_values(key, CliString(value) if isinstance(value, str) else value)
    if len(rates) > MAX_ARM_COUNT:
        raise BadInputError(f"{key} has more than {MAX_ARM_COUNT:,} values.")
    return [validate_value(key, rate, float) for rate in rates]


def _list_combinations(
    sources: list[str], choices: dict[str, list[Any]], base_configs: BaseConfigs
) -> list[tuple[str, dict[str, Any]]]:
    """Return each arm's source and values, without the keys that only other arms have."""
    config_keys = {
        base: flatten_config(asdict(config)).keys() for base, config in base_configs.items()
    }
    declared_keys = {
        key
        for keys in config_keys.values()
        for key in keys
        if has_key_prefix(key, ["algo", "rule"])
    }
    combinations = []
    for preset, *values in itertools.product(sources, *choices.values()):
        assignment = dict(zip(choices, values, strict=True))
        missing_keys = declared_keys - config_keys[_get_base_key(preset, assignment)]
        applicable = {key: value for key, value in assignment.items() if key not in missing_keys}
        if (preset, applicable) not in combinations or not missing_keys & assignment.keys():
            combinations.append((preset, applicable))
    return combinations


def _validate_arm_count(count: int) -> None:
    if count > MAX_ARM_COUNT:
        raise BadInputError(f"The varied values make more than {MAX_ARM_COUNT:,} arms.")


def _validate_distinct_arms(arms: list[Arm], configs: list[Config]) -> None:
    arms_by_config: dict[str, Arm] = {}
    for arm, config in zip(arms, configs, strict=True):
        first_arm = arms_by_config.setdefault(repr((asdict(config), arm.grid)), arm)
        if first_arm is not arm:
            raise BadInputError(f"The arms {first_arm.name!r} and {arm.name!r} are the same.")
