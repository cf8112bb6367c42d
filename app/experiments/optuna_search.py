"""A sweep's `method: bayes` and `early_terminate`, through Optuna."""

import csv
import json
import math
import zlib
from pathlib import Path
from statistics import NormalDist
from typing import Any

import optuna
from optuna.trial import TrialState

from inferl.app.artifacts import atomic_io
from inferl.app.artifacts.run_directory import read_json
from inferl.app.experiments.sweep_spec import SweepSpec, sample_parameter
from inferl.app.experiments.trial import TrialSpec

QUANTILE_MARGIN = 1e-4  # bounds a normal distribution at about 3.7 standard deviations

optuna.logging.set_verbosity(optuna.logging.WARNING)


class _Suggester:
    """Has the methods of `random.Random` that `sample_parameter` calls, and asks Optuna instead."""

    def __init__(self, trial: optuna.Trial, key: str) -> None:
        self._trial = trial
        self._key = key

    def choices(self, values: list[Any], weights: list[float] | None) -> list[Any]:
        indices = [index for index in range(len(values)) if not weights or weights[index]]
        return [values[self._trial.suggest_categorical(self._key, indices)]]

    def randint(self, low: int, high: int) -> int:
        return self._trial.suggest_int(self._key, low, high)

    def uniform(self, first: float, second: float) -> float:
        return self._trial.suggest_float(self._key, min(first, second), max(first, second))

    def normalvariate(self, mean: float, std: float) -> float:
        return mean + std * NormalDist().inv_cdf(self.uniform(QUANTILE_MARGIN, 1 - QUANTILE_MARGIN))

    def lognormvariate(self, mean: float, std: float) -> float:
        return math.exp(self.normalvariate(mean, std))


def _create_study(spec: SweepSpec, **arguments: Any) -> optuna.Study:
    return optuna.create_study(direction="maximize" if spec.maximize else "minimize", **arguments)


class BayesianSearch:
    """Suggests batches by a tree-structured Parzen estimator, after repeating the saved ones.

    Args:
        spec: The sweep.
        overrides: The command's. With the sweep's settings, they name the file of suggestions.
        output_directory: Holds that file.
    """

    def __init__(self, spec: SweepSpec, overrides: list[Any], output_directory: Path) -> None:
        self._parameters = spec.parameters
        settings = (spec.source, spec.fixed_overrides, spec.parameters, spec.metric, spec.maximize)
        checksum = zlib.crc32(ascii([*settings, *sorted(map(str, overrides))]).encode())
        self._path = output_directory / f"search-{checksum:08x}.json"
        self._history = read_json(self._path)["suggestions"] if self._path.exists() else []
        self._study = _create_study(spec)
        self._batch: list[optuna.Trial] = []
        self._suggested_count = 0

    def suggest_values(self, batch_size: int, max_count: int) -> list[dict[str, Any]]:
        """Return up to `max_count` of the remaining saved suggestions, or else a new batch."""
        start = self._suggested_count
        saved = self._history[start : start + max_count]
        for parameters in saved:
            self._study.enqueue_trial(parameters)
        # Seeded by the position, so that a restart suggests the same as an uninterrupted search.
        self._study.sampler = optuna.samplers.TPESampler(seed=start)
        self._batch = []
        batch = []
        for _ in range(len(saved) or min(batch_size, max_count)):
            self._batch.append(trial := self._study.ask())
            specs = self._parameters.items()
            batch.append(
                {key: sample_parameter(item, _Suggester(trial, key)) for key, item in specs}
            )
        self._suggested_count += len(batch)
        if not saved:
            self._history += [trial.params for trial in self._batch]
            atomic_io.write_text(self._path, json.dumps({"suggestions": self._history}))
        return batch

    def record_scores(self, scores: list[float | None]) -> None:
        """Score the last batch. The sampler ranks a trial without a score below all others."""
        for trial, score in zip(self._batch, scores, strict=True):
            if score is None or math.isnan(score):
                self._study.tell(trial, state=TrialState.PRUNED)
            else:
                self._study.tell(trial, score)


class Pruner:
    """Asynchronous successive halving, on the best value so far of the sweep's metric."""

    def __init__(self, spec: SweepSpec) -> None:
        assert spec.early_termination is not None
        min_iterations, self._max_iterations, factor = spec.early_termination
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_iterations, factor)
        self._study = _create_study(spec, pruner=pruner, sampler=optuna.samplers.RandomSampler())
        self._metric = spec.metric
        self._select_best = max if spec.maximize else min
        self._trials: dict[Path, tuple[optuna.Trial, list[float]]] = {}

    def select_stopped_trials(self, running: list[TrialSpec]) -> list[TrialSpec]:
        """Return the trials to stop, and record that decision beside each one's run."""
        stopped_trials = []
        for trial in running:
            if not self.read_reason(trial) and (reason := self.report_metrics(trial)):
                atomic_io.write_text(_get_reason_path(trial), reason)
                stopped_trials.append(trial)
        return stopped_trials

    def read_reason(self, trial: TrialSpec) -> str | None:
        """Return why `trial` was stopped, by this command or by an earlier one."""
        path = _get_reason_path(trial)
        return path.read_text() if path.exists() else None

    def report_metrics(self, trial: TrialSpec) -> str | None:
        """Enter the trial's new values in the brackets, and return a reason to stop it, if any."""
        directory = trial.directory
        if not directory.metrics_path.exists():
            return None
        if directory.path not in self._trials:
            self._trials[directory.path] = self._study.ask(), []
        optuna_trial, best_values = self._trials[directory.path]
        *lines, _ = directory.metrics_path.read_text().split("\n")  # the last may be incomplete
        values = [
            float(row[self._metric]) for row in csv.DictReader(lines) if row.get(self._metric)
        ]
        for value in values[len(best_values) : self._max_iterations and self._max_iterations - 1]:
            best_values.append(self._select_best([*best_values[-1:], value]))
            optuna_trial.report(best_values[-1], len(best_values))
            if optuna_trial.should_prune():
                return (
                    f"early_terminate stopped it after {len(best_values)} values of "
                    f"{self._metric}, of which the best was {best_values[-1]:.5g}"
                )
        return None


def _get_reason_path(trial: TrialSpec) -> Path:
    return trial.directory.path.with_suffix(".stopped")
