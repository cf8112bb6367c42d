"""The papers' tables and figures, as studies."""

from pathlib import Path
from typing import Any

from inferl.app.config import presets, yaml_io
from inferl.app.config.loading import parse_override_layers
from inferl.app.config.schema import BUDGET_KEYS, Config, flatten_config, has_key_prefix
from inferl.app.experiments.study import Arm, Study
from inferl.app.training.objects import FlatOverride
from inferl.errors import BadInputError, format_suggestion

# Overriding these changes how a run is executed or recorded, but not the experiment.
NON_EXPERIMENT_KEYS = ("wandb", "threads", "checkpoint", "eval")


def list_experiments() -> dict[str, Path]:
    return presets.list_config_files("experiments")


def load_experiment(
    name: str, overrides: list[FlatOverride], seed_count: int | None
) -> tuple[Study, float]:
    """Return the study with `overrides` in every arm, and its estimated seconds on one core."""
    paths = list_experiments()
    if name.lower() not in paths:
        suggestion = format_suggestion(name.lower(), paths) or " `inferl list` shows them all."
        raise BadInputError(f"Unknown experiment {name!r}.{suggestion}")
    document = yaml_io.read_yaml(paths[name.lower()])
    if "extends" in document:
        document = {**yaml_io.read_yaml(paths[document["extends"]]), **document}
    study = Study(
        title=f"{name.lower()}: {document['description']}",
        arms=[],
        seeds=seed_count or document["seeds"],
        notes=document.get("notes", []),
        measures=document.get("measures", []),
        curves=document.get("curves", []),
    )
    layers = map(flatten_config, parse_override_layers(overrides))
    overridden = {key: value for layer in layers for key, value in layer.items()}
    changes = [
        f"{key}={value}"
        for key, value in overridden.items()
        if not has_key_prefix(key, NON_EXPERIMENT_KEYS)
    ]
    if study.seeds < document["seeds"]:
        changes.insert(0, f"seeds={study.seeds} in place of {document['seeds']}")
    if changes:
        study.notes.insert(0, f"Not the full experiment. It was run with {', '.join(changes)}.")

    core_seconds = 0.0
    for entry in document["arms"]:
        source, *arm_overrides = f"{entry['run']} {document.get('shared', '')}".split()
        grid = {
            key: values for key, values in entry.get("grid", {}).items() if key not in overridden
        }
        published = entry.get("published", {})
        arm = Arm(
            entry["name"], source, [*arm_overrides, *overrides], entry.get("task"), grid, published
        )
        study.arms.append(arm)
        run_count = study.seeds + (study.tuning_seeds * len(arm.list_candidates()) if grid else 0)
        full_config = Arm("", source, [*arm_overrides]).build_config({})
        fraction = _compute_budget_fraction(full_config, arm.build_config({}), entry.get("steps"))
        core_seconds += run_count * entry["seconds"] * fraction
    return study, core_seconds


def _compute_budget_fraction(full_config: Config, config: Config, full_steps: int | None) -> float:
    """Return the budget of `config` as a fraction of that of `full_config`.

    `full_steps` is the length of a full run, if its budget is in episodes or updates.
    """
    full_budget: dict[str, Any] = {"steps": full_steps}
    full_budget |= {key: total for key in BUDGET_KEYS if (total := getattr(full_config, key))}
    fractions = [
        getattr(config, key) / total
        for key, total in full_budget.items()
        if total and getattr(config, key)
    ]
    return float(min(fractions, default=1))
