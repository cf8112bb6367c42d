"""Finds the runs below a directory, and groups them into arms."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from inferl.app.artifacts.run_directory import RunDirectory, read_json
from inferl.app.config.schema import has_key_prefix
from inferl.app.reporting.run_record import RunRecord
from inferl.app.reporting.settings_reader import SettingsReader
from inferl.credentials import find_embedded_credentials, redact_text, redact_value
from inferl.errors import BadInputError

MANIFEST_FILENAME = "study.json"
TUNING_DIRECTORY = "tuning"
TASK_KEYS = ("env.kwargs", "env.max_episode_steps")  # with env.id, these define a task


@dataclass
class ArmRuns:
    settings: dict[str, Any]  # by dotted key: those that affect learning, except the seed
    runs: list[tuple[int | None, RunRecord]] = field(default_factory=list)  # with their seeds
    name: str = ""
    label: str = ""  # for display: see `labels.assign_labels`
    task: str = ""
    published: dict[str, float] = field(default_factory=dict)
    tuning: list[dict[str, Any]] = field(default_factory=list)

    @cached_property
    def results_by_seed(self) -> dict[int | None, list[RunRecord]]:
        """The finished runs of each seed. A copy or an exact repeat of a run is omitted."""
        by_seed: dict[int | None, list[RunRecord]] = {}
        for seed, run in self.runs:
            if run.has_result and not any(map(run.has_same_results, by_seed.setdefault(seed, []))):
                by_seed[seed].append(run)
        return by_seed

    @property
    def completed_runs(self) -> list[RunRecord]:
        return [run for runs in self.results_by_seed.values() for run in runs]


@dataclass
class StudyResults:
    title: str
    arms: list[ArmRuns]
    keys: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    measures: list[str] = field(default_factory=list)
    curves: list[str] = field(default_factory=list)

    def group_by_task(self) -> dict[str, list[ArmRuns]]:
        tasks: dict[str, list[ArmRuns]] = {}
        for arm in self.arms:
            tasks.setdefault(arm.task, []).append(arm)
        return tasks

    def list_varied_keys(self) -> list[str]:
        return list(dict.fromkeys([*self.keys, *find_differing_keys(self.arms)]))


def collect_runs(root: Path) -> StudyResults:
    """Group the runs below `root` as its study.json lists them or, without one, by settings."""
    if not root.is_dir():
        raise BadInputError(f"{root} is not a directory.")
    has_manifest = (root / MANIFEST_FILENAME).exists()
    reader = SettingsReader(is_study=has_manifest)
    study = (
        _collect_from_manifest(root, reader) if has_manifest else _collect_by_settings(root, reader)
    )
    _redact_credentials(study, reader.credentials)
    if not any(arm.completed_runs for arm in study.arms):
        raise BadInputError(f"No run below {root} has finished.")
    task_keys = [key for key in find_differing_keys(study.arms) if has_key_prefix(key, TASK_KEYS)]
    for arm in study.arms:
        env_id = arm.settings.get("env.id", "Not started")
        arm.task = arm.task or f"{env_id} {_format_label(arm, task_keys)}".strip()
    for arms in study.group_by_task().values():
        keys = find_differing_keys(arms)
        shared_keys = [key for key in keys if all(key in arm.settings for arm in arms)]
        label_keys = _select_distinguishing_keys(arms, [*shared_keys, *keys]) or ["algo.name"]
        for arm in arms:
            arm.name = arm.name or _format_label(arm, label_keys)
            study.notes += _describe_repeated_seeds(arm, root)
    return study


def _describe_repeated_seeds(arm: ArmRuns, root: Path) -> Iterator[str]:
    for seed, runs in arm.results_by_seed.items():
        if len(runs) > 1:
            paths = ", ".join(os.path.relpath(run.directory.path, root) for run in runs)
            yield (
                f"{arm.task}, {arm.name}: seed {seed} has {len(runs)} runs with different results "
                f"({paths}). Each counts as a seed. Check that they ran the same code."
            )


def _redact_credentials(study: StudyResults, credentials: list[str]) -> None:
    """Redact the literal credentials that runs of version 0.4 and earlier may contain.

    Placeholders are numbered, so that arms that differ only in a credential stay distinct.
    """
    labels = [study.title, *study.notes, *(arm.name for arm in study.arms)]
    embedded = [secret for label in labels for secret in find_embedded_credentials(label)]
    unique = dict.fromkeys([*credentials, *embedded])
    secrets = {secret: f"<redacted {number}>" for number, secret in enumerate(unique, 1)}
    study.title = redact_text(study.title, secrets)
    study.notes = redact_value(study.notes, secrets)
    for arm in study.arms:
        arm.name = redact_text(arm.name, secrets)
        for key, value in arm.settings.items():
            if has_key_prefix(key, ["env.kwargs"]):
                arm.settings[key] = redact_value(value, secrets)
        for _, run in arm.runs:
            if "error" in run.summary:
                run.summary["error"] = redact_text(str(run.summary["error"]), secrets)


def find_differing_keys(arms: list[ArmRuns]) -> list[str]:
    all_settings = [arm.settings for arm in arms if arm.settings]
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if len({repr(settings.get(key)) for settings in all_settings}) > 1]


def _select_distinguishing_keys(arms: list[ArmRuns], keys: list[str]) -> list[str]:
    """Greedily select keys that distinguish the arms, trying the algorithm and the rule first."""
    selected_keys: list[str] = []
    for key in sorted(keys, key=lambda key: not key.endswith(".name")):
        labels = {_format_label(arm, selected_keys) for arm in arms}
        extended_labels = {_format_label(arm, [*selected_keys, key]) for arm in arms}
        if len(extended_labels) > len(labels):
            selected_keys.append(key)
    return selected_keys


def _format_label(arm: ArmRuns, keys: list[str]) -> str:
    return " ".join(f"{key}={arm.settings[key]}" for key in keys if key in arm.settings)


def _collect_from_manifest(root: Path, reader: SettingsReader) -> StudyResults:
    study = read_json(root / MANIFEST_FILENAME)
    arms = []
    try:
        for entry in study["arms"]:
            groups = _group_runs([root / name for name in entry["runs"]], reader, study["keys"])
            arms += _split_study_arm(entry, groups, study["notes"])
        listed = {run.directory.config_path for arm in arms for _, run in arm.runs}
        if unlisted_count := len(set(root.glob("*/config.yaml")) - listed):
            study["notes"].append(
                f"{unlisted_count} more runs in this directory are from other commands."
            )
        report_fields = (study[key] for key in ("keys", "notes", "measures", "curves"))
        return StudyResults(study["title"], arms, *report_fields)
    except (KeyError, TypeError) as error:
        raise BadInputError(f"{root / MANIFEST_FILENAME} is corrupt: {error!r}.") from None


def _split_study_arm(
    entry: dict[str, Any], groups: list[ArmRuns], notes: list[str]
) -> list[ArmRuns]:
    """Return the planned arm, then one arm for each group of runs that has other settings.

    Args:
        entry: The arm's entry in study.json. Before version 0.5 it had no `budget`, and the
            largest group is then the planned one.
        groups: The arm's runs, grouped by settings. Runs that have not started have none.
        notes: The report's notes, to which one is appended for each additional arm.
    """
    started = sorted((group for group in groups if group.settings), key=_get_sort_key)
    budget = entry.get("budget", {})
    on_budget = [group for group in started if budget.items() <= group.settings.items()]
    planned = max(on_budget, key=lambda group: len(group.runs), default=ArmRuns({}))
    pending = [run for group in groups if not group.settings for run in group.runs]
    labels = {key: entry[key] for key in ("name", "task", "published", "tuning")}
    arms = [replace(planned, runs=planned.runs + pending, **labels)]
    for group in started:
        if group is not planned:
            reference = ArmRuns({**(planned.settings or group.settings), **budget})
            difference = _format_label(group, find_differing_keys([reference, group]))
            arms.append(replace(group, name=f"{entry['name']} {difference}", task=entry["task"]))
            notes.append(
                f"{entry['name']}: {len(group.runs)} of {len(entry['runs'])} runs were changed to "
                f"{difference}, and are reported as a separate arm."
            )
    return arms if arms[0].runs else arms[1:]


def _collect_by_settings(root: Path, reader: SettingsReader) -> StudyResults:
    directories = sorted(_find_run_directories(root))
    complete = [path for path in directories if RunDirectory(path).config_path.exists()]
    notes = [
        f"{os.path.relpath(path, root)} has no config.yaml, and is left out."
        for path in sorted({*directories} - {*complete})
    ]
    arms = sorted(_group_runs(complete, reader, []), key=_get_sort_key)
    return StudyResults(root.resolve().name, arms, notes=notes)


def _find_run_directories(root: Path) -> Iterator[Path]:
    """Yield the run directories below `root`, following symlinks and skipping tuning runs."""
    visited = set()
    for path, subdirectories, filenames in os.walk(root, followlinks=True):
        real_path = os.path.realpath(path)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories.sort()
        if MANIFEST_FILENAME in filenames and TUNING_DIRECTORY in subdirectories:
            subdirectories.remove(TUNING_DIRECTORY)
        run_files = {"config.yaml", "summary.json", "episodes.csv"}.intersection(filenames)
        if len(run_files) > 1:
            yield Path(path)


def _group_runs(paths: list[Path], reader: SettingsReader, varied: list[str]) -> list[ArmRuns]:
    """Group the runs by their settings. Runs without config.yaml have empty settings."""
    groups: dict[str, ArmRuns] = {}
    cache: dict[bytes, dict[str, Any]] = {}
    for directory in map(RunDirectory, paths):
        seed, settings = _read_settings(directory, reader, varied, cache)
        group = groups.setdefault(repr(sorted(settings.items())), ArmRuns(dict(settings)))
        group.runs.append((seed, RunRecord(directory)))
    return list(groups.values())


def _read_settings(
    directory: RunDirectory,
    reader: SettingsReader,
    varied: list[str],
    cache: dict[bytes, dict[str, Any]],
) -> tuple[int | None, dict[str, Any]]:
    """Parsing takes 15 ms, so `cache` has the settings by the text after the seed's line."""
    if not directory.config_path.exists():
        return None, {}
    with suppress(OSError):  # `reader` reports it
        if match := re.fullmatch(
            rb"(?s)seed: (\d{1,18})\n(.*)", directory.config_path.read_bytes()
        ):
            if match[2] not in cache:
                _, cache[match[2]] = reader.read_settings(directory, varied)
            return int(match[1]), cache[match[2]]
    return reader.read_settings(directory, varied)


def _get_sort_key(arm: ArmRuns) -> list[tuple[float, str]]:
    values = [arm.settings["algo.name"], *arm.settings.values()]
    return [(value if isinstance(value, int | float) else 0, str(value)) for value in values]
