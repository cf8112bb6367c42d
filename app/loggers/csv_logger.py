"""Writes metrics.csv, clock.csv and episodes.csv."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.callbacks.timer import TrainingTimer
from inferl.app.episode_info import get_column_name
from inferl.app.loggers.csv_writer import ResumableCsvWriter
from inferl.datamodules.base import ExperienceDataModule
from inferl.errors import DivergenceError


class ResumableCsvLogger(Logger, Callback):
    """Runs on rank 0. It is a callback too, because checkpoints store only callbacks' state."""

    def __init__(
        self, directory: RunDirectory, datamodule: ExperienceDataModule, timer: TrainingTimer
    ) -> None:
        super().__init__()
        self._directory = directory
        self._datamodule = datamodule
        self._timer = timer
        self._pending_metrics: dict[str, float] = {}
        # Timings have their own file, so that the other two are reproducible.
        self._writers = {
            "metrics": ResumableCsvWriter(directory.metrics_path, ["step", "episodes", "updates"]),
            "timing": ResumableCsvWriter(directory.timing_path, ["step", "seconds"]),
            "episodes": ResumableCsvWriter(
                directory.episodes_path, ["step", "episode", "return", "length"]
            ),
        }

    # A ModelCheckpoint with no dirpath writes to save_dir/name/version/checkpoints.
    @property
    def save_dir(self) -> str:
        return str(self._directory.path)

    @property
    def name(self) -> str:
        return "callbacks"

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing: config.yaml has them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Write a row if `metrics` has `env_steps`. Other metrics are added to the next row."""
        row = {name: value for name, value in metrics.items() if name != "epoch"}
        if "env_steps" not in row:
            self._pending_metrics |= {name: float(value) for name, value in row.items()}
            return
        env_steps = row.pop("env_steps")
        seconds = round(self._timer.train_seconds, 3)
        self._writers["timing"].append_rows([{"step": env_steps, "seconds": seconds}])
        self._writers["metrics"].append_rows([self._pending_metrics | row | {"step": env_steps}])
        self._pending_metrics = {}

    def read_metrics(self) -> list[dict[str, float]]:
        """Return the rows so far, in the form that `log_metrics` received them."""
        rows = self._writers["metrics"].read_rows()
        return [{"env_steps": int(row.pop("step")), **row} for row in rows]

    def on_train_start(self, *_: Any) -> None:
        for writer in self._writers.values():
            writer.rewrite_file()

    def on_train_batch_end(self, *_: Any) -> None:
        episodes = self._datamodule.new_episodes
        first_number = self._datamodule.progress.episodes - len(episodes) + 1
        self._writers["episodes"].append_rows(
            [
                {"step": step, "episode": number, "return": total_reward, "length": length}
                | {get_column_name(key): value for key, value in sorted(info.items())}
                for number, (step, total_reward, length, info) in enumerate(episodes, first_number)
            ]
        )

    def on_exception(self, _: Trainer, __: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, DivergenceError):  # ReturnTracker has gathered the last episodes
            self.on_train_batch_end()

    def state_dict(self) -> dict[str, Any]:
        return {name: writer.text for name, writer in self._writers.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, writer in self._writers.items():
            writer.load_text(state_dict[name])
