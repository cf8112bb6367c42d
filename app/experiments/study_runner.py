"""Runs the unfinished trials of a study: first the tuning seeds, then the reported seeds."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import filelock
from tqdm import tqdm

from inferl.app.artifacts import atomic_io
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config.schema import Config
from inferl.app.experiments.executor import Executor
from inferl.app.experiments.planner import TrialPlanner
from inferl.app.experiments.study import TUNING_SEED_OFFSET, Arm, Study
from inferl.app.experiments.trial import TrialSpec
from inferl.app.experiments.trial_plan import TrialPlan, build_plan
from inferl.app.experiments.tuning import (
    TuningRow,
    propose_extension,
    select_best_row,
    summarize_trials,
)
from inferl.app.reporting.grouping import MANIFEST_FILENAME, TUNING_DIRECTORY
from inferl.errors import BadInputError, TrainingError

log = logging.getLogger("inferl")


@dataclass
class _ArmState:
    """`rows` has the tuned candidates, and `pending` those that are still to be tuned."""

    arm: Arm
    pending: list[dict[str, Any]]
    rows: list[TuningRow] = field(default_factory=list)
    extension_count: int = 0

    def get_best_values(self) -> dict[str, Any]:
        return select_best_row(self.rows)["values"] if self.rows else {}


class StudyRunner:
    """The constructor raises the errors of configs and environments. It writes nothing."""

    def __init__(self, study: Study, output_directory: Path, executor: Executor) -> None:
        if RunDirectory(output_directory).config_path.exists():
            raise BadInputError(f"out: {output_directory} holds a run. Choose another directory.")
        self._study = study
        self._directory = output_directory
        self._executor = executor
        self._planner = TrialPlanner(study.keys)
        self._states = [
            _ArmState(arm, arm.list_candidates() if arm.grid else []) for arm in study.arms
        ]
        self._first_trials = [
            self._planner.make_trial(output_directory, arm.build_config(arm.list_candidates()[0]))
            for arm in study.arms
        ]
        self._tuning_trials = self._build_tuning_trials()
        self._manifest: dict[str, Any] = {}

    def plan_trials(self) -> TrialPlan:
        """List the trials, as far as the results so far determine them."""
        entries = []
        while tuning_trials := _flatten_groups(self._tuning_trials):
            entries += [(_format_label(trial), trial, True) for trial in tuning_trials]
            if not all(trial.has_result() for trial in tuning_trials):
                break
            self._record_tuning_results()
        for state, trials in zip(self._states, self._build_reported_trials(), strict=True):
            entries += [(_format_label(trial), trial, not state.pending) for trial in trials]
        extension_count = self._study.max_extensions
        may_extend = extension_count and any(state.pending for state in self._states)
        note = f"Tuning may add up to {extension_count} values to each arm's grid."
        return build_plan(entries, [note] if may_extend else [])

    def run_trials(self) -> list[str]:
        """Return the error messages of the failed runs. Divergence is a result, not a failure."""
        self._validate_training()
        with atomic_io.translate_write_errors(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)
        while trials := _flatten_groups(self._tuning_trials):
            if failures := _run_unfinished_trials(trials, self._executor, "Tuning"):
                raise TrainingError(
                    f"Tuning failed, and the same command retries it. {failures[0]}"
                )
            self._record_tuning_results()
        trials_by_arm = self._build_reported_trials()
        self._manifest = self._build_manifest(trials_by_arm)
        with self.publish_manifest():
            pass
        # Ordered by seed, so that an interrupted study has equally many runs of each arm.
        trials = [trial for same_seed in zip(*trials_by_arm, strict=True) for trial in same_seed]
        return _run_unfinished_trials(trials, self._executor, "Runs")

    @contextmanager
    def publish_manifest(self) -> Iterator[None]:
        """Write study.json, and keep other commands in the directory from replacing it."""
        with filelock.FileLock(self._directory / ".lock"):
            text = json.dumps(self._manifest, indent=1)
            atomic_io.write_text(self._directory / MANIFEST_FILENAME, text)
            yield

    def _validate_training(self) -> None:
        """Raise every other error that can be found without training."""
        self._executor.validate_configs([trial.config for trial in self._first_trials])
        from inferl.app.training.builders import build_datamodule, build_module
        from inferl.app.training.run import TrainingRun

        for trial in self._first_trials:
            assert trial.spaces is not None
            if self._executor.slurm:  # this machine's devices and memory are not the nodes'
                build_module(trial.config, trial.spaces)
                build_datamodule(trial.config, trial.spaces)
            else:
                TrainingRun(trial.config, trial.spaces, trial.config.initial_checkpoint_path)

    def _build_tuning_trials(self) -> list[list[TrialSpec]]:
        """Return the trials of each pending candidate, in the order of the arms."""
        candidates = [(state.arm, values) for state in self._states for values in state.pending]
        return self._build_trials(candidates, is_tuning=True)

    def _build_reported_trials(self) -> list[list[TrialSpec]]:
        candidates = [(state.arm, state.get_best_values()) for state in self._states]
        return self._build_trials(candidates, is_tuning=False)

    def _record_tuning_results(self) -> None:
        """Score the pending candidates, and replace them by the extensions of their grids."""
        groups = iter(self._tuning_trials)
        for state in (state for state in self._states if state.pending):
            for values in state.pending:
                row = {"values": values, "is_extension": state.extension_count > 0}
                state.rows.append(row | summarize_trials(next(groups)))
            state.pending = []
            extension = propose_extension(state.rows)
            if extension and state.extension_count < self._study.max_extensions:
                state.pending = [extension]
                state.extension_count += 1
        self._tuning_trials = self._build_tuning_trials()

    def _build_trials(
        self, candidates: list[tuple[Arm, dict[str, Any]]], *, is_tuning: bool
    ) -> list[list[TrialSpec]]:
        """Return a trial for each seed of each candidate."""
        study = self._study
        seed_count = study.tuning_seeds if is_tuning else study.seeds
        parent = self._directory / TUNING_DIRECTORY if is_tuning else self._directory
        trials = []
        for arm, values in candidates:
            config = self._name_config(arm, arm.build_config(values), is_tuning=is_tuning)
            first_seed = config.seed + (TUNING_SEED_OFFSET if is_tuning else 0)
            trials += [
                self._planner.make_trial(parent, replace(config, seed=seed))
                for seed in range(first_seed, first_seed + seed_count)
            ]
        trials = self._planner.locate_runs(trials)
        return [trials[start : start + seed_count] for start in range(0, len(trials), seed_count)]

    def _name_config(self, arm: Arm, config: Config, *, is_tuning: bool) -> Config:
        """In W&B, the study is a group, and an arm's runs share a name."""
        name = " ".join(filter(None, [arm.task, arm.name, "(tuning)" if is_tuning else ""]))
        default_group = os.environ.get("WANDB_RUN_GROUP") or self._directory.resolve().name
        wandb_settings = replace(
            config.wandb,
            group=config.wandb.group or default_group,
            name=config.wandb.name or os.environ.get("WANDB_NAME") or name,
        )
        return replace(config, wandb=wandb_settings, log=replace(config.log, progress=False))

    def _build_manifest(self, trials_by_arm: list[list[TrialSpec]]) -> dict[str, Any]:
        notes = list(self._study.notes)
        arm_entries = []
        for state, trials in zip(self._states, trials_by_arm, strict=True):
            best_row = state.rows and select_best_row(state.rows)
            arm_entries.append(
                {
                    "name": state.arm.name,
                    "task": state.arm.task,
                    "published": state.arm.published,
                    "tuning": [{**row, "chosen": row is best_row} for row in state.rows],
                    "budget": asdict(trials[0].config.budget),
                    "runs": [trial.directory.path.name for trial in trials],
                }
            )
            if state.extension_count:
                notes.append(self._describe_extension(state))
                log.info("%s", notes[-1])
        return {**vars(self._study), "notes": notes, "arms": arm_entries}

    def _describe_extension(self, state: _ArmState) -> str:
        ((key, best_value),) = state.get_best_values().items()
        added = ", ".join(f"{row['values'][key]:g}" for row in state.rows if row["is_extension"])
        limit = f", still on the edge at max_extensions={self._study.max_extensions}"
        return (
            f"{state.arm.name}: the best {key} was on the grid's edge, so tuning added {added}. "
            f"It chose {best_value:g}{limit if propose_extension(state.rows) else ''}."
        )


def _flatten_groups(groups: list[list[TrialSpec]]) -> list[TrialSpec]:
    return [trial for group in groups for trial in group]


def _format_label(trial: TrialSpec) -> str:
    is_tuning = trial.directory.path.parent.name == TUNING_DIRECTORY
    return f"{trial.config.wandb.name}" + f" optim.lr={trial.config.optim.lr:g}" * is_tuning


def _run_unfinished_trials(trials: list[TrialSpec], executor: Executor, title: str) -> list[str]:
    """Run the trials that have no result, with a progress bar, and return the error messages."""
    unfinished = {trial.directory.path: trial for trial in trials if not trial.has_result()}
    if not unfinished:
        return []
    fractions = {path: trial.read_completed_fraction() for path, trial in unfinished.items()}
    failures = []

    def count_completed() -> float:
        return len(trials) - sum(1 - fraction for fraction in fractions.values())

    with tqdm(
        desc=title,
        total=len(trials),
        initial=count_completed(),
        bar_format="{l_bar}{bar}| {n:.1f}/{total}, {elapsed} elapsed, {remaining} remaining",
        mininterval=0.2 if sys.stderr.isatty() else 10,
        smoothing=0,
        dynamic_ncols=True,
    ) as bar:

        def update_bar(running: list[TrialSpec]) -> list[TrialSpec]:
            for trial in running:
                fractions[trial.directory.path] = trial.read_completed_fraction()
            bar.update(count_completed() - bar.n)
            return []

        for trial, error in executor.run_trials(list(unfinished.values()), update_bar):
            del fractions[trial.directory.path]
            if error:
                message = f"{trial.config.wandb.name}, seed {trial.config.seed}: {error}"
                bar.write(message, sys.stderr)
                if not trial.has_result():
                    failures.append(message)
        update_bar([])
    return failures
