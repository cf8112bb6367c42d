"""The public functions that train many runs: `compare`, `reproduce` and `sweep`."""

import sys
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

from inferl.app import api
from inferl.app.artifacts import atomic_io
from inferl.app.config.loading import Override, parse_override
from inferl.app.config.schema import PositiveInt
from inferl.app.config.validation import validate_value
from inferl.app.experiments.catalog import load_experiment
from inferl.app.experiments.comparison import build_comparison_study
from inferl.app.experiments.executor import Executor, ExecutorName
from inferl.app.experiments.slurm_settings import SlurmSettings
from inferl.app.experiments.study import (
    DEFAULT_MAX_EXTENSIONS,
    DEFAULT_SEED_COUNT,
    DEFAULT_TUNING_SEED_COUNT,
    SeedCount,
    Study,
)
from inferl.app.experiments.sweep_runner import SweepRanking, SweepRunner
from inferl.app.experiments.sweep_spec import read_sweep_spec
from inferl.app.experiments.trial_plan import TrialPlan, format_duration
from inferl.app.training.exit_codes import convert_system_exit
from inferl.app.training.objects import FlatOverride, replace_objects
from inferl.errors import BadInputError, TrainingError

OPTION_TYPES: dict[str, Any] = {
    "out": str | None,
    "workers": PositiveInt | None,
    "count": PositiveInt | None,
    "seeds": SeedCount | None,
    "tuning_seeds": SeedCount | None,
    "max_extensions": Annotated[int, Interval(ge=0, le=100)],
    "executor": ExecutorName,
    "trials_per_gpu": PositiveInt,
    "dry_run": bool,
}
EXECUTION_DEFAULTS = {"executor": "local", "trials_per_gpu": 1, "dry_run": False}


@convert_system_exit()
def compare(
    source: str | Path | Sequence[str | Path],
    /,
    *overrides: Override,
    seeds: int = DEFAULT_SEED_COUNT,
    tuning_seeds: int = DEFAULT_TUNING_SEED_COUNT,
    lr_grid: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    max_extensions: int = DEFAULT_MAX_EXTENSIONS,
    workers: int | None = None,
    out: str | Path | None = None,
    **values: Any,
) -> Path | TrialPlan:
    """Train every combination of the varied values on several seeds, and write a report.

    The same call again skips the finished runs and resumes the others.

    Args:
        source: A preset's name or a YAML file, or several of them.
        *overrides: Strings as on the command line, such as "rule.name=pc,bp" or "seeds=3", or
            mappings. In a mapping, a tuple lists the arms' values, and so does a list for a key
            that does not accept a list.
        seeds: The number of seeds for each arm.
        tuning_seeds: The number of seeds for each learning rate in `lr_grid`.
        lr_grid: The values of `optim.lr` to tune each arm on. `{"bp": [...]}` tunes only the arms
            that have the value `bp`.
        max_extensions: The rates that tuning may add beyond the edge of an arm's grid.
        workers: The number of concurrent runs. By default, as many as fit.
        out: The output directory. By default, one under runs/ that depends on the overrides.
        **values: Overrides of top-level keys, such as `steps=10_000` or `env=factory`, and the
            options `executor`, `slurm`, `trials_per_gpu` and `dry_run` of docs/executors.md.

    Returns:
        The path of report.html or, with `dry_run=True`, the plan.
    """
    grid = {} if lr_grid is None else {"lr_grid": lr_grid}
    options, config_overrides = _split_options(
        [grid, *overrides, values],
        seeds=seeds,
        tuning_seeds=tuning_seeds,
        max_extensions=max_extensions,
        workers=workers,
        out=out,
    )
    study = build_comparison_study(
        source,
        config_overrides,
        options["seeds"] or DEFAULT_SEED_COUNT,
        options["tuning_seeds"] or DEFAULT_TUNING_SEED_COUNT,
    )
    study.max_extensions = options["max_extensions"]
    directory = _resolve_output_directory(
        options["out"], f"compare-{study.title}", config_overrides
    )
    return _run_study_and_report(study, directory, options)


@convert_system_exit()
def reproduce(
    name: str,
    /,
    *overrides: Override,
    seeds: int | None = None,
    workers: int | None = None,
    out: str | Path | None = None,
    **values: Any,
) -> Path | TrialPlan:
    """Reproduce a table or figure of the papers, and return the path of report.html.

    `name` is one that `inferl list` shows, and `seeds` defaults to the experiment's. The overrides
    apply to every arm, as in `train`. The other options are those of `compare`.
    """
    options, config_overrides = _split_options(
        [*overrides, values], seeds=seeds, workers=workers, out=out
    )
    study, core_seconds = load_experiment(name, config_overrides, options["seeds"])
    worker_count = options["executor"].count_concurrent_trials(study.arms[0].build_config({}))
    duration = format_duration(core_seconds / min(worker_count, study.seeds * len(study.arms)))
    print(
        f"Expect about {duration}, with workers={worker_count} on 2.8 GHz cores.", file=sys.stderr
    )
    directory = _resolve_output_directory(options["out"], name, config_overrides)
    return _run_study_and_report(study, directory, options)


@convert_system_exit()
def sweep(
    file: str | Path,
    /,
    *overrides: Override,
    count: int | None = None,
    workers: int | None = None,
    out: str | Path | None = None,
    **values: Any,
) -> SweepRanking | TrialPlan:
    """Run a W&B sweep file, without an account.

    Args:
        file: The sweep's YAML file.
        *overrides: As in `train`. They apply to every trial.
        count: The maximum number of trials, which replaces the file's `run_cap`.
        workers: The number of concurrent trials. By default, as many as fit.
        out: The output directory. By default, the file's name under runs/.
        **values: Overrides of top-level keys, and the options of docs/executors.md.

    Returns:
        A list with a `TrialResult` for each trial, best first. Failed trials come last.
        With `dry_run=True`, the plan.
    """
    options, config_overrides = _split_options(
        [*overrides, values], count=count, workers=workers, out=out
    )
    path = Path(file).expanduser()
    directory = Path(options["out"] or f"runs/{path.stem}").expanduser()
    spec = read_sweep_spec(path, options["count"])
    runner = SweepRunner(spec, directory, config_overrides, options["executor"])
    return runner.plan_trials() if options["dry_run"] else runner.run_trials()


def _split_options(
    overrides: list[Override], **options: Any
) -> tuple[dict[str, Any], list[FlatOverride]]:
    """Return the validated `options`, updated from `overrides`, and the remaining overrides.

    The option `executor` is returned as an `Executor`.
    """
    options |= EXECUTION_DEFAULTS
    slurm_values: dict[str, Any] = {}
    remaining: list[FlatOverride] = []
    for override in replace_objects(overrides):
        entries = [parse_override(override)] if isinstance(override, str) else override.items()
        for key, value in entries:
            if key in options:
                options[key] = value
            elif key == "slurm":
                slurm_values |= validate_value(key, value, dict[str, Any])
            elif str(key).startswith("slurm."):
                slurm_values[key.removeprefix("slurm.")] = value
            else:
                remaining.append(override if isinstance(override, str) else {key: value})
    validated = {
        key: validate_value(key, value, OPTION_TYPES[key]) for key, value in options.items()
    }
    is_slurm = validated["executor"] == "slurm"
    if slurm_values and not is_slurm:
        raise BadInputError(f"slurm.{next(iter(slurm_values))} needs executor=slurm.")
    if is_slurm and validated["trials_per_gpu"] > 1:
        raise BadInputError("trials_per_gpu needs executor=local: a SLURM job has its own GPUs.")
    slurm = SlurmSettings.from_options(slurm_values) if is_slurm else None
    validated["executor"] = Executor(validated["workers"], validated["trials_per_gpu"], slurm)
    return validated, remaining


def _resolve_output_directory(out: str | None, label: str, overrides: list[FlatOverride]) -> Path:
    """The default depends on `overrides`, so that a short test does not replace a full report."""
    checksum = zlib.crc32(ascii(sorted(map(str, overrides))).encode())
    suffix = f"-{checksum:08x}" if overrides else ""
    return Path(out or Path("runs", atomic_io.slugify_label(label) + suffix)).expanduser()


def _run_study_and_report(
    study: Study, directory: Path, options: dict[str, Any]
) -> Path | TrialPlan:
    from inferl.app.experiments.study_runner import StudyRunner  # imports pandas

    runner = StudyRunner(study, directory, options["executor"])
    if options["dry_run"]:
        return runner.plan_trials()
    failures = runner.run_trials()
    with runner.publish_manifest():
        if not failures:
            return api.report(directory)
        with suppress(BadInputError):  # if no run finished, the failure is the more useful error
            print(f"A report of the other runs is at {api.report(directory)}", file=sys.stderr)
    raise TrainingError(
        f"{len(failures)} of the runs failed, and the same command retries them. {failures[0]}"
    )
