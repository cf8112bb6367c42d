"""Names the arms for display, and describes their learning rules."""

import re
from collections import Counter
from contextlib import suppress

from inferl.app.reporting.grouping import ArmRuns, StudyResults
from inferl.errors import BadInputError
from inferl.modules.rules.registry import uses_inference


def list_label_keys(study: StudyResults) -> list[str]:
    """Return the names of arms and tasks that the option `labels` can replace."""
    names = [arm.name for arm in study.arms]
    parts = [part for name in names for part in _split_name(name)]
    return [*parts, *names, *study.group_by_task()]


def assign_labels(study: StudyResults, labels: dict[str, str]) -> None:
    """Set each arm's `label`, which is unique in its task, and matches it across tasks.

    A label omits the parts of the arm's name that only identify its task, such as `env.id=...`.
    `labels` replaces a whole name, what remains of it, or single parts.
    """
    study_parts = _find_common_parts(study.arms)
    for task, arms in study.group_by_task().items():
        task_parts = _find_common_parts(arms) - study_parts
        names_by_label: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for arm in arms:
            label = labels.get(arm.name) or _build_label(arm, task_parts, labels)
            if (other_name := names_by_label.setdefault(label, arm.name)) != arm.name:
                raise BadInputError(
                    f"labels: {other_name!r} and {arm.name!r} are both {label!r} in {task}."
                )
            counts[label] += 1
            arm.label = label if counts[label] == 1 else f"{label} ({counts[label]})"


def _build_label(arm: ArmRuns, task_parts: set[str], labels: dict[str, str]) -> str:
    parts = [part for part in _split_name(arm.name) if part not in task_parts]
    if not parts:  # the only arm of its task
        is_task_name = arm.name.startswith("env.") and "algo.name" in arm.settings
        parts = [f"algo.name={arm.settings['algo.name']}" if is_task_name else arm.name]
    return labels.get(" ".join(parts)) or " ".join(labels.get(part, part) for part in parts)


def _split_name(name: str) -> list[str]:
    """Split before each `key=`. A value may contain spaces."""
    return re.split(r" (?=[\w.]+=)", name)


def _find_common_parts(arms: list[ArmRuns]) -> set[str]:
    return set.intersection(*(set(_split_name(arm.name)) for arm in arms))


def describe_rule(arm: ArmRuns) -> str:
    """Name the learning rule and, under predictive coding, the solver and the nudge."""
    settings = arm.settings
    name = settings.get("rule.name", "")
    rule_names = {"bp": "backprop", "pc": "PC", "ipc": "incremental PC", "centred": "centred PC"}
    parts = [rule_names.get(name, name)]
    with suppress(BadInputError):  # a rule from a notebook cannot be imported
        if name and uses_inference(name):
            if name != "ipc":
                parts.append(f"{settings.get('rule.solver')} solver")
            nudge_keys = ["algo.nudge", *["rule.beta"] * (name == "centred")]
            nudges = [f"{key}={settings[key]}" for key in nudge_keys if settings.get(key)]
            parts.append(f"nudge {' and '.join(nudges)}" if nudges else "no nudge")
    return ", ".join(parts)
