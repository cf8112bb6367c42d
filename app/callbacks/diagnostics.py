"""Enables the diagnostics of single updates, and logs their results."""

from typing import Any

from pytorch_lightning import Trainer

from inferl.app.callbacks.base import ExperimentCallback
from inferl.modules.algorithm import Algorithm
from inferl.modules.optimization.diagnostics import Diagnostics


class DiagnosticsCallback(ExperimentCallback):
    """Provides the metrics of docs/diagnostics.md, measured on rank 0."""

    def __init__(self, module: Algorithm, diagnostics: Diagnostics) -> None:
        self._module = module
        self._diagnostics = diagnostics

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            self._module.diagnostics = self._diagnostics

    def collect_metrics(self) -> dict[str, float]:
        return self._diagnostics.metrics

    def reset_metrics(self) -> None:
        self._diagnostics.metrics = {}

    def state_dict(self) -> dict[str, Any]:
        return {"last_step": self._diagnostics.last_step, "metrics": self._diagnostics.metrics}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._diagnostics.set_last_step(state_dict["last_step"])
        self._diagnostics.metrics = state_dict["metrics"]
