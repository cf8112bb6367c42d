"""Writes summary.json."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from inferl.app.artifacts import atomic_io
from inferl.app.callbacks.timer import TrainingTimer
from inferl.app.training.experiment import Experiment

_LIBRARIES = ("torch", "pytorch-lightning", "torchrl", "gymnasium", "numba", "numpy")
LIBRARY_VERSIONS = {name: version(name) for name in _LIBRARIES}

type Status = Literal["running", "finished", "stopped", "failed"]


class RunSummary:
    """The status and the totals of a run, on rank 0."""

    def __init__(self, path: Path, experiment: Experiment, timer: TrainingTimer) -> None:
        self._path = path
        self._experiment = experiment
        self._timer = timer

    def collect_fields(self, status: Status) -> dict[str, Any]:
        experiment = self._experiment
        progress = experiment.datamodule.progress
        return {
            "status": status,
            "env_steps": progress.steps,
            "updates": progress.updates,
            "episodes": progress.episodes,
            "mean_return": None,
            **experiment.return_tracker.collect_metrics(),
            **experiment.evaluator.best_metrics,
            "eval_capped_episodes": experiment.evaluator.capped_count,
            "train_seconds": self._timer.train_seconds,
            "checkpoint_seconds": self._timer.checkpoint_seconds,
            "versions": LIBRARY_VERSIONS,
        }

    def write_fields(self, fields: dict[str, Any]) -> None:
        atomic_io.write_text(self._path, json.dumps(fields, indent=2) + "\n")
