"""Measures a run's training time, over all of its resumptions."""

import time
from typing import Any

from pytorch_lightning import Callback

from inferl.modules.algorithm import Algorithm


class TrainingTimer(Callback):
    """Counts the seconds since training started, excluding compilation.

    Attributes:
        checkpoint_seconds: The part of that time spent saving checkpoints.
    """

    def __init__(self, module: Algorithm) -> None:
        self._module = module
        self._previous_seconds = 0.0
        self._start_time: float | None = None
        self.checkpoint_seconds = 0.0

    @property
    def has_started(self) -> bool:
        return self._start_time is not None

    @property
    def train_seconds(self) -> float:
        elapsed = 0.0 if self._start_time is None else self._read_clock() - self._start_time
        return self._previous_seconds + elapsed

    def on_train_start(self, *_: Any) -> None:
        self._start_time = self._read_clock()

    def _read_clock(self) -> float:
        return time.perf_counter() - self._module.backend.compile_seconds

    def state_dict(self) -> dict[str, Any]:
        return {"train_seconds": self.train_seconds, "checkpoint_seconds": self.checkpoint_seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._previous_seconds = state_dict["train_seconds"]
        self.checkpoint_seconds = state_dict["checkpoint_seconds"]
