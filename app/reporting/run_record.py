"""Reads one run directory."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from inferl.app.artifacts.run_directory import RunDirectory, read_json
from inferl.app.config import yaml_io
from inferl.app.config.schema import BUDGET_KEYS, Config
from inferl.datamodules.settings import Budget
from inferl.errors import BadInputError


class RunRecord:
    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        self.summary = directory.read_summary()

    @property
    def diverged(self) -> bool:
        return bool(self.summary.get("diverged"))

    @property
    def has_result(self) -> bool:
        """True if the run finished or diverged, and False if it was stopped or crashed."""
        return self.summary.get("status") == "finished" or self.diverged

    @property
    def outcome(self) -> str:
        return str(self.summary.get("error") or self.summary.get("status", "not started"))

    @property
    def budget_in_steps(self) -> float:
        """The environment steps of the run. If it diverged, they are extrapolated to its budget."""
        fraction = 1.0
        if self.diverged:
            values = yaml_io.read_yaml(self.directory.config_path)
            totals = {key: values[key] for key in BUDGET_KEYS if values.get(key)}
            budget = Budget(**totals) if totals else Config().budget
            fraction = budget.compute_completed_fraction(self.summary)
        return float(self.summary["env_steps"] / fraction) if fraction else math.nan

    def has_same_results(self, other: "RunRecord") -> bool:
        """Compare episodes, or metrics if there are none. Timings and log intervals may differ."""
        if self.diverged != other.diverged or not self.episodes.equals(other.episodes):
            return False
        return not self.episodes.empty or bool(self.metrics.equals(other.metrics))

    @cached_property
    def episodes(self) -> pd.DataFrame:
        return _read_table(self.directory.episodes_path, "step", "episode", "return")

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return _read_table(self.directory.metrics_path, "step")

    @cached_property
    def timing(self) -> np.ndarray:
        """Steps and seconds of training, including the first and last step. Shape [2, points]."""
        points = [[0, 0], [self.summary["env_steps"], self.summary["train_seconds"]]]
        if self.directory.timing_path.exists():
            table = _read_table(self.directory.timing_path, "step", "seconds")
            points += map(list, zip(table["step"], table["seconds"], strict=True))
        return np.transpose(sorted(points))

    def get_metric(self, column: str) -> pd.Series:
        """Return the logged values of `column`, indexed by step."""
        if column not in self.metrics:
            return pd.Series(dtype=float)
        steps, values = self.metrics["step"].to_numpy(), self.metrics[column].to_numpy()
        is_logged = ~np.isnan(values)
        return pd.Series(values[is_logged], steps[is_logged], copy=False)

    @cached_property
    def grid(self) -> dict[str, Any]:
        return read_json(self.directory.grid_path) if self.directory.grid_path.exists() else {}


def _read_table(path: Path, *required_columns: str) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, dtype=float)
        is_incomplete = np.isnan([table[column] for column in required_columns]).any(0)
        return table[~is_incomplete] if is_incomplete.any() else table
    except KeyError as missing:
        raise BadInputError(f"{path} lacks the column {missing}.") from None
    except (OSError, ValueError) as error:
        raise BadInputError(f"Cannot read {path}: {str(error).strip()}.") from None
