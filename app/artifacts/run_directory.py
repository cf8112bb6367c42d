"""The layout of a run directory, and the lock that limits it to one process."""

import itertools
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock

from inferl.app.artifacts import atomic_io
from inferl.app.config import yaml_io
from inferl.app.config.schema import Config
from inferl.errors import BadInputError

# These apply to one command, so neither config.yaml nor a checkpoint stores them.
TRANSIENT_KEYS = ("out", "ckpt_path", "allow_code_changes")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise BadInputError(f"Cannot read {path}: {error}.") from None


def get_job_suffix() -> str:
    """Return the part of a default directory's name by which a requeued SLURM job finds it."""
    return f"-job{job_id}" if (job_id := os.environ.get("SLURM_JOB_ID")) else ""


class RunDirectory:
    """The paths of one run's files."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_path = self.path / "config.yaml"
        self.episodes_path = self.path / "episodes.csv"
        self.metrics_path = self.path / "metrics.csv"
        self.summary_path = self.path / "summary.json"
        self.timing_path = self.path / "clock.csv"
        self.grid_path = self.path / "grid.json"
        self.last_checkpoint_path = self.path / "checkpoints" / "last.ckpt"
        self.best_checkpoint_path = self.path / "checkpoints" / "best.ckpt"

    @classmethod
    def open_existing(cls, path: str | Path) -> "RunDirectory":
        directory = cls(path)
        if not (directory.config_path.is_file() or directory.last_checkpoint_path.is_file()):
            raise BadInputError(f"{path} is not a run directory: it has no config.yaml.")
        return directory

    @classmethod
    def create_unique(cls, label: str) -> "RunDirectory":
        """Create a directory under runs/, named by `label`, the time and any SLURM job's id."""
        stem = atomic_io.slugify_label(label).lower() + time.strftime("-%Y%m%d-%H%M%S")
        stem += get_job_suffix()
        for attempt in itertools.count(1):
            directory = cls(Path("runs", stem if attempt == 1 else f"{stem}-{attempt}"))
            with atomic_io.translate_write_errors(directory.path):
                directory.path.parent.mkdir(exist_ok=True)
                try:
                    directory.path.mkdir()
                    break
                except FileExistsError:
                    continue
        return directory

    @classmethod
    def find_checkpoint(cls, run: str | Path) -> Path:
        """Return `run` if it is a file, and otherwise the path of that run's last.ckpt."""
        path = Path(run).expanduser()
        return path if path.is_file() else cls.open_existing(path).last_checkpoint_path

    def read_summary(self) -> dict[str, Any]:
        """Return summary.json, or an empty dict before the first checkpoint."""
        return read_json(self.summary_path) if self.summary_path.exists() else {}

    def is_unstarted(self) -> bool:
        """Return whether a run was set up here, and ended before its first environment step."""
        if not (self.config_path.exists() and self.last_checkpoint_path.parent.is_dir()):
            return False
        if summary := self.read_summary():
            return summary.get("status") != "running" and summary.get("env_steps") == 0
        tables = (path for path in (self.episodes_path, self.metrics_path) if path.exists())
        has_rows = any(path.read_bytes().count(b"\n") > 1 for path in tables)
        return not has_rows and not any(self.last_checkpoint_path.parent.glob("*.ckpt"))

    def prepare_new_run(self) -> None:
        """Remove the state of an unstarted run, or require an empty directory. Hold the lock."""
        self.validate_empty()
        for path in (self.last_checkpoint_path, self.best_checkpoint_path, self.summary_path):
            path.unlink(missing_ok=True)

    def validate_empty(self) -> None:
        with atomic_io.translate_write_errors(self.path):
            if self.is_unstarted():
                return
            if self.config_path.exists():
                raise BadInputError(
                    f"out: {self.path} already holds a run. "
                    "Choose another directory, or continue that run with `inferl resume`."
                )
            if self.path.exists() and any(
                not item.name.startswith(".") for item in self.path.iterdir()
            ):
                raise BadInputError(f"out: {self.path} is not empty. Choose another directory.")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the lock, which the operating system releases if this process is killed."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with atomic_io.translate_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise BadInputError(f"{self.path} is in use by another process.") from None
        try:
            yield
        finally:
            lock.release()

    def write_config(self, config: Config) -> None:
        """Write config.yaml without `out`, so that training from it creates a new run.

        `ckpt_path` is included only until this directory has a checkpoint to resume from.
        """
        values = {key: value for key, value in asdict(config).items() if key not in TRANSIENT_KEYS}
        if config.initial_checkpoint_path and not self.last_checkpoint_path.exists():
            values["ckpt_path"] = str(config.initial_checkpoint_path)
        atomic_io.write_text(self.config_path, yaml_io.dump_yaml(values))
        self.last_checkpoint_path.parent.mkdir(exist_ok=True)
