"""Runs the unfinished trials of a sweep, and ranks all of them."""

import csv
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from inferl.app.artifacts import atomic_io
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config.loading import parse_override_layers
from inferl.app.config.schema import flatten_config, has_key_prefix
from inferl.app.config.variants import ConfigVariants
from inferl.app.experiments.executor import Executor
from inferl.app.experiments.planner import TrialPlanner
from inferl.app.experiments.sweep_spec import SweepSpec
from inferl.app.experiments.trial import PollCallback, TrialSpec
from inferl.app.experiments.trial_plan import TrialPlan, build_plan
from inferl.app.training.exit_codes import convert_system_exit
from inferl.app.training.objects import FlatOverride
from inferl.errors import BadInputError, TrainingError

if TYPE_CHECKING:
    from inferl.app.experiments.optuna_search import Pruner

log = logging.getLogger("inferl")

# The swept values, and their trial or the reason why they have none.
type Candidate = tuple[dict[str, Any], TrialSpec | Exception]


class TrialResult(NamedTuple):
    """The outcome of one trial of a sweep.

    Attributes:
        values: The swept parameters, by dotted key.
        score: The sweep's metric, or None if the trial failed or was stopped early.
        directory: The run directory, or None if the trial's config is invalid.
        error: The reason why there is no score, or None.
    """

    values: dict[str, Any]
    score: float | None
    directory: Path | None
    error: str | None


class SweepRanking(list[TrialResult]):
    """The trials of a sweep, best first. `metric` is the name of their score."""

    def __init__(self, results: Iterable[TrialResult] = (), metric: str = "score") -> None:
        super().__init__(results)
        self.metric = metric

    def __str__(self) -> str:
        return self.format_table()

    def format_table(self) -> str:
        width = max(len(self.metric), 10)
        lines = [f"rank  {self.metric:>{width}}  trial"]
        for rank, result in enumerate(self, 1):
            if result.score is None:
                lines.append(_format_failure(result))
            else:
                label = _format_values(result.values)
                lines.append(f"{rank:4}  {result.score:{width}.5g}  {label}  ({result.directory})")
        return "\n".join(lines)


class SweepRunner:
    """Runs a sweep file. The constructor validates its trials, and writes nothing."""

    def __init__(
        self,
        spec: SweepSpec,
        output_directory: Path,
        overrides: list[FlatOverride],
        executor: Executor,
    ) -> None:
        _validate_no_swept_overrides(spec, overrides)
        self._spec = spec
        self._directory = output_directory
        self._overrides = overrides
        self._executor = executor
        group = os.environ.get("WANDB_RUN_GROUP") or output_directory.name
        defaults = {"wandb.group": group, "log.progress": False}
        self._variants = ConfigVariants(spec.source, [defaults, spec.fixed_overrides, overrides])
        self._planner = TrialPlanner(list(spec.parameters))
        self._checked_networks: set[str] = set()
        self._candidates = self._build_candidates(spec.trials)
        self._trials = [trial for _, trial in self._candidates if isinstance(trial, TrialSpec)]
        if not self._trials:
            _, first_error = self._candidates[0]
            assert isinstance(first_error, Exception)
            raise first_error
        self._pruner: Pruner | None = None

    def plan_trials(self) -> TrialPlan:
        """List the trials. Those of a Bayesian search are random samples."""
        is_final = not self._spec.is_bayesian
        entries = []
        notes = [] if is_final else ["The search will choose other values than these samples."]
        for values, trial in self._candidates:
            if isinstance(trial, TrialSpec):
                entries.append((_format_values(values), trial, is_final))
            else:
                notes.append(_format_failure(TrialResult(values, None, None, str(trial))))
        return build_plan(entries, notes)

    def run_trials(self) -> SweepRanking:
        """Raise TrainingError if no trial has a score."""
        spec = self._spec
        self._executor.validate_configs([trial.config for trial in self._trials])
        with atomic_io.translate_write_errors(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)
        if spec.early_termination:
            from inferl.app.experiments import optuna_search

            self._pruner = optuna_search.Pruner(spec)
        results = self._run_search() if spec.is_bayesian else self._run_batch(self._candidates)
        unique = {result.directory or index: result for index, result in enumerate(results)}
        return _rank_results(spec, sorted(unique.values(), key=lambda item: not item.directory))

    def _run_search(self) -> list[TrialResult]:
        """Run batches of suggestions, each with as many trials as run at once."""
        from inferl.app.experiments.optuna_search import BayesianSearch

        search = BayesianSearch(self._spec, self._overrides, self._directory)
        batch_size = self._executor.count_concurrent_trials(self._trials[0].config)
        results: list[TrialResult] = []
        with RunDirectory(self._directory).acquire_lock():  # suggestions depend on their order
            while remaining_count := len(self._spec.trials) - len(results):
                batch = search.suggest_values(batch_size, remaining_count)
                batch_results = self._run_batch(self._build_candidates(batch))
                search.record_scores([result.score for result in batch_results])
                results += batch_results
        return results

    def _run_batch(self, candidates: list[Candidate]) -> list[TrialResult]:
        """Run the unfinished `candidates`, and return each one's result."""
        by_path = {
            trial.directory.path: (values, trial)
            for values, trial in candidates
            if isinstance(trial, TrialSpec)
        }
        pruner = self._pruner
        unfinished = []
        for _, trial in by_path.values():
            if not (trial.has_result() or (pruner and pruner.read_reason(trial))):
                unfinished.append(trial)
            elif pruner:
                pruner.report_metrics(trial)
        log.info("%d trials, of which %d are left to run.", len(candidates), len(unfinished))
        errors: dict[Path, str | None] = {}
        on_poll: PollCallback = pruner.select_stopped_trials if pruner else lambda running: ()
        for trial, message in self._executor.run_trials(unfinished, on_poll):
            errors[trial.directory.path] = message
            status = "failed" if message else "done"
            if pruner:
                pruner.report_metrics(trial)
                status = "stopped early" if message and pruner.read_reason(trial) else status
            label = _format_values(by_path[trial.directory.path][0])
            log.info("[%d/%d] %s: %s", len(errors), len(unfinished), label, status)
        results = []
        for values, candidate in candidates:
            if isinstance(candidate, Exception):
                results.append(TrialResult(values, None, None, str(candidate)))
                continue
            error = errors.get(candidate.directory.path) or candidate.describe_failure(None)
            error = error and ((pruner and pruner.read_reason(candidate)) or error)
            results.append(_read_result(candidate, values, self._spec.metric, error))
        return results

    def _build_candidates(self, value_sets: list[dict[str, Any]]) -> list[Candidate]:
        outcomes: list[TrialSpec | Exception] = []
        for values in value_sets:
            try:
                outcomes.append(self._build_trial(values))
            except (BadInputError, TrainingError) as error:
                outcomes.append(error)
        trials = [outcome for outcome in outcomes if isinstance(outcome, TrialSpec)]
        located = iter(self._planner.locate_runs(trials))
        return [
            (values, next(located) if isinstance(outcome, TrialSpec) else outcome)
            for values, outcome in zip(value_sets, outcomes, strict=True)
        ]

    @convert_system_exit()
    def _build_trial(self, values: dict[str, Any]) -> TrialSpec:
        config = self._variants.load_variant(values)
        trial = self._planner.make_trial(self._directory, config)
        if config.init_from and not config.ckpt_path:
            from inferl.app.training.experiment import Experiment  # imports torch

            key = repr((config.init_from, config.env, config.net, config.algo.name))
            if trial.spaces and key not in self._checked_networks:
                Experiment(config, trial.spaces, None)  # raises if the weights do not fit
                self._checked_networks.add(key)
        return trial


def _validate_no_swept_overrides(spec: SweepSpec, overrides: list[FlatOverride]) -> None:
    """An override of a swept key would rank trials under values that they did not have."""
    swept_keys = {key for values in spec.trials for key in flatten_config(values)}
    for key in (key for layer in parse_override_layers(overrides) for key in flatten_config(layer)):
        is_swept_section = any(has_key_prefix(swept_key, [key]) for swept_key in swept_keys)
        if is_swept_section or has_key_prefix(key, swept_keys):
            raise BadInputError(f"{key} is among the file's parameters. Change it there.")


def _read_result(
    trial: TrialSpec, values: dict[str, Any], metric: str, error: str | None
) -> TrialResult:
    """Read the score as W&B does: from the summary, or else the metric's last logged value."""
    directory = trial.directory
    if error:
        return TrialResult(values, None, directory.path, error)
    with directory.metrics_path.open() as file:
        rows = csv.DictReader(file)
        metrics = {key: float(cell) for row in rows for key, cell in row.items() if cell}
    metrics |= trial.read_final_summary()
    numbers = {key: value for key, value in metrics.items() if isinstance(value, int | float)}
    if metric not in numbers:
        error = f"it has no {metric}, only {', '.join(numbers)}."
    return TrialResult(values, numbers.get(metric), directory.path, error)


def _rank_results(spec: SweepSpec, results: list[TrialResult]) -> SweepRanking:
    scored = [result for result in results if result.score is not None]
    failed = [result for result in results if result.score is None]
    if not scored:
        raise TrainingError("\n".join(["No trial gave a result.", *map(_format_failure, failed)]))
    scored.sort(key=lambda result: result.score or 0, reverse=spec.maximize)
    return SweepRanking([*scored, *failed], spec.metric)


def _format_values(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def _format_failure(result: TrialResult) -> str:
    status = "stopped" if str(result.error).startswith("early_terminate") else "failed"
    return f"{status}  {_format_values(result.values)}: {result.error}"
