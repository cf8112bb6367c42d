"""Makes the trials of one command, and finds the runs that earlier commands left for them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_file_layers
from inferl.app.config.resolution import resolve_config
from inferl.app.config.schema import BUDGET_KEYS, Config, flatten_config
from inferl.app.experiments.identity import select_learning_settings
from inferl.app.experiments.trial import DIRECTORY_PREFIX, TrialCode, TrialSpec
from inferl.app.training.probing import probe_action_masks, probe_spaces
from inferl.errors import BadInputError


class TrialPlanner:
    """Probes each environment and hashes each user's code once, however many trials share them.

    Args:
        varied_keys: The keys that tell trials apart even if they do not affect learning.
    """

    def __init__(self, varied_keys: Sequence[str]) -> None:
        self._varied_keys = varied_keys
        self._shared: dict[str, tuple[TrialCode, Any]] = {}
        self._mask_flags: dict[str, bool] = {}

    def make_trial(self, parent_directory: Path, config: Config) -> TrialSpec:
        """Raise BadInputError if the environment or the code of `config` is unusable."""
        rule = config.rule
        code_keys = (config.net.layers, config.algo.name, rule.name, rule.solver, config.init_from)
        key = repr((config.env, *code_keys))
        if key not in self._shared:
            spaces = probe_spaces(config)
            self._shared[key] = TrialCode.from_config(config), spaces
        code, spaces = self._shared[key]
        return TrialSpec.from_config(parent_directory, config, self._varied_keys, code, spaces)

    def locate_runs(self, trials: list[TrialSpec]) -> list[TrialSpec]:
        """Return `trials`, which share a parent directory, each with the run that it continues.

        That is the run with its name or, since a release with other keys gave it another name, one
        with the same settings and code.
        """
        if not trials:
            return []
        parent = trials[0].directory.path.parent
        names = {path.parent.name for path in parent.glob(f"{DIRECTORY_PREFIX}*/config.yaml")}
        trials = [_skip_rebudgeted_runs(trial, names) for trial in trials]
        planned_names = {trial.directory.path.name for trial in trials}
        if planned_names <= names:
            return trials
        candidates = defaultdict(list)
        for directory in (RunDirectory(parent / name) for name in sorted(names - planned_names)):
            values = yaml_io.read_yaml(directory.config_path)
            candidates[values.get("seed")].append((directory, flatten_config(values)))
        return [
            trial
            if trial.directory.path.name in names
            else self._find_equal_run(trial, candidates[trial.config.seed])
            for trial in trials
        ]

    def _find_equal_run(
        self, trial: TrialSpec, candidates: list[tuple[RunDirectory, dict[str, Any]]]
    ) -> TrialSpec:
        if not candidates or trial.code.object_digest:  # a run does not record that digest
            return trial
        settings = select_learning_settings(trial.config, self._varied_keys)
        stored_keys = [key for key in settings if key != "trainer.devices"]
        for directory, values in candidates:
            is_similar = all(values.get(key, settings[key]) == settings[key] for key in stored_keys)
            if is_similar and self._has_same_identity(directory, trial, settings):
                return replace(trial, directory=directory)
        return trial

    def _has_same_identity(
        self, directory: RunDirectory, trial: TrialSpec, settings: dict[str, Any]
    ) -> bool:
        """Compare with the run's checkpoint, whose migration sets the keys that it lacks."""
        from inferl.app.artifacts.checkpoint_io import load_checkpoint  # imports torch

        try:
            checkpoint = load_checkpoint(directory.last_checkpoint_path)
            layers = [checkpoint["config"], *load_file_layers(directory.config_path)]
            updates = checkpoint.get("config_updates", {})
            config = resolve_config([*layers, updates], [])
        except BadInputError:
            return False
        # Before format 5, every run ignored action masks, which most environments do not have.
        if "action_masks" in updates.get("env", {}) and not self._has_masks(trial):
            config.env.action_masks = trial.config.env.action_masks
        hashes = checkpoint["source_hashes"]  # formats 1 to 3 have none
        has_same_code = hashes == trial.code.source_hashes or not (hashes or config.init_from)
        return has_same_code and select_learning_settings(config, self._varied_keys) == settings

    def _has_masks(self, trial: TrialSpec) -> bool:
        key = repr(trial.config.env)
        if key not in self._mask_flags:
            self._mask_flags[key] = probe_action_masks(trial.config)
        return self._mask_flags[key]


def _skip_rebudgeted_runs(trial: TrialSpec, run_names: set[str]) -> TrialSpec:
    """Return `trial`, in a new directory if its run was resumed with another budget.

    Such a run is no longer a result for `trial.config`. It is left unchanged, and the trial uses
    the first of `trial-HASH-2`, `trial-HASH-3`, ... that is unused or has the trial's budget.
    """
    first_path = trial.directory.path
    for suffix in itertools.count(2):
        if trial.directory.path.name not in run_names:
            break
        stored = yaml_io.read_yaml(trial.directory.config_path)
        if all(stored.get(key) == getattr(trial.config, key) for key in BUDGET_KEYS):
            break
        trial = replace(trial, directory=RunDirectory(f"{first_path}-{suffix}"))
    return trial
