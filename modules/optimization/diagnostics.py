"""Schedules the diagnostics of single updates. They use copies, so training is unaffected."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from inferl.datamodules.interface import HeldOutBatch, TrainingCounters
from inferl.modules.backend.dispatch import disable_reduced_precision
from inferl.modules.backend.portable import Array
from inferl.modules.networks.network import Network
from inferl.modules.objectives.losses import OutputLoss
from inferl.modules.optimization.learner import Learner, get_metric_prefix
from inferl.modules.optimization.snapshot import (
    UpdateSnapshot,
    capture_snapshot,
    compute_active_fractions,
    compute_gradient_cosines,
    compute_inference_metrics,
    compute_spectral_norms,
    compute_target_alignment,
)
from inferl.modules.rules.settings import RuleSettings
from inferl.modules.settings import DiagnosticSettings

# The bounds of the interval under `diagnostics.every=auto`, in environment steps.
MIN_AUTO_INTERVAL = 250
MAX_AUTO_INTERVAL = 50_000


class DiagnosedAlgorithm(Protocol):
    """The members of `Algorithm` that diagnostics use."""

    rule: RuleSettings
    learners: dict[str, Learner]

    @property
    def device(self) -> torch.device: ...

    def run_update(self, batch: Any, progress: TrainingCounters, /) -> None: ...

    def get_inference_loss(self, loss: OutputLoss, /) -> OutputLoss: ...

    def predict_values(self, observations: np.ndarray, /) -> np.ndarray: ...


class Diagnostics:
    """Measures the first update, and then the first one in each interval of environment steps.

    Args:
        settings: The `diagnostics` section of the config.
        sample_held_out: Maps a batch to transitions outside it, or to None if there are none.
        log_interval: `log.every`. A row of metrics holds only one measurement.

    Attributes:
        last_step: The environment step of the last measured update.
        metrics: That update's results, until they are logged.
    """

    def __init__(
        self,
        settings: DiagnosticSettings,
        sample_held_out: Callable[[Any], HeldOutBatch | None],
        log_interval: int,
    ) -> None:
        self.settings = settings
        self._sample_held_out = sample_held_out
        self._log_interval = log_interval
        self.set_last_step(-1)
        self.metrics: dict[str, float] = {}

    def set_last_step(self, step: int) -> None:
        """Schedule the next measurement. It depends only on `step`, so resuming is exact."""
        self.last_step = step
        every = self.settings.every
        interval = self._compute_auto_interval(step) if every == "auto" else every
        self._next_step = math.inf if interval is None else (step // interval + 1) * interval

    def _compute_auto_interval(self, step: int) -> int:
        """Double the interval after every second measurement: 1, 2, 3, 4, 6, 8, 12, 16, ..."""
        interval = max(self._log_interval, MIN_AUTO_INTERVAL)
        while 4 * interval <= step and interval < MAX_AUTO_INTERVAL:
            interval = min(2 * interval, MAX_AUTO_INTERVAL)
        return interval

    def is_due(self, progress: TrainingCounters) -> bool:
        return progress.steps >= self._next_step

    def train_with_diagnostics(
        self, algorithm: DiagnosedAlgorithm, batch: Any, progress: TrainingCounters
    ) -> None:
        """Call `algorithm.run_update(batch, progress)`, and add its diagnostics to `metrics`."""
        self.set_last_step(progress.steps)
        held_out = self._sample_held_out(batch)
        if held_out is None:
            snapshots = _train_with_snapshots(algorithm, batch, progress)
        else:
            old_q_values = _predict_action_values(algorithm, held_out)
            snapshots = _train_with_snapshots(algorithm, batch, progress)
            change = np.abs(_predict_action_values(algorithm, held_out) - old_q_values)
            self.metrics["interference"] = float(change.mean()) * held_out.population_size
        with disable_reduced_precision(algorithm.device):
            for name, snapshot in snapshots.items():
                updated_network = algorithm.learners[name].parameters.copy_network()
                metrics = self._measure_update(snapshot, updated_network, algorithm.rule)
                prefix = get_metric_prefix(name)
                self.metrics |= {prefix + key: value for key, value in metrics.items()}

    def _measure_update(
        self, snapshot: UpdateSnapshot, updated_network: Network, rule: RuleSettings
    ) -> dict[str, float]:
        metrics = {"target_alignment": compute_target_alignment(snapshot, updated_network)}
        if self.settings.settling:
            metrics |= compute_spectral_norms(snapshot, rule.rate)
            metrics |= compute_active_fractions(snapshot)
            metrics |= compute_inference_metrics(snapshot, rule)
            metrics |= compute_gradient_cosines(snapshot, rule)
        return metrics


def _train_with_snapshots(
    algorithm: DiagnosedAlgorithm, batch: Any, progress: TrainingCounters
) -> dict[str, UpdateSnapshot]:
    """Call `algorithm.run_update`, and return a snapshot of each learner's last update."""
    snapshots = {}

    def store_snapshot(name: str, inputs: Array, loss: OutputLoss) -> None:
        parameters = algorithm.learners[name].parameters
        snapshots[name] = capture_snapshot(parameters, inputs, algorithm.get_inference_loss(loss))

    for name, learner in algorithm.learners.items():
        learner.pre_update_hook = partial(store_snapshot, name)
    algorithm.run_update(batch, progress)
    for learner in algorithm.learners.values():
        learner.pre_update_hook = None
    return snapshots


def _predict_action_values(algorithm: DiagnosedAlgorithm, batch: HeldOutBatch) -> np.ndarray:
    """Return Q(observation, action) for each row of `batch`."""
    q_values = algorithm.predict_values(batch.observation)
    return np.asarray(q_values[np.arange(len(q_values)), batch.action])
