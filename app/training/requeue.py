"""Finds the run that a SLURM job had started before it was requeued."""

import os
from dataclasses import asdict
from pathlib import Path

from inferl.app.artifacts.run_directory import TRANSIENT_KEYS, RunDirectory, get_job_suffix
from inferl.app.config import yaml_io
from inferl.app.config.schema import Config


def find_requeued_run(config: Config) -> RunDirectory | None:
    """Return the run with `config` in `out` or, without one, in this job's default directories."""
    if os.environ.get("SLURM_RESTART_COUNT", "0") == "0":
        return None
    pattern = f"*{get_job_suffix()}"
    default_paths = [*Path("runs").glob(pattern), *Path("runs").glob(f"{pattern}-*")]
    expected = _omit_transient_keys(asdict(config))
    for directory in map(RunDirectory, [config.out] if config.out else sorted(default_paths)):
        has_run = directory.config_path.exists() and not directory.is_unstarted()
        if has_run and _omit_transient_keys(yaml_io.read_yaml(directory.config_path)) == expected:
            return directory
    return None


def _omit_transient_keys(values: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if key not in TRANSIENT_KEYS}
