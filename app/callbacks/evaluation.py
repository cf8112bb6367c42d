"""Periodic evaluation of the greedy policy."""

import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from pytorch_lightning import Trainer

from inferl.app.callbacks.base import ExperimentCallback
from inferl.app.deployment.agent import Agent
from inferl.app.episode_info import average_infos
from inferl.app.training.signals import TrainingInterrupted
from inferl.datamodules.base import ExperienceDataModule
from inferl.seeding import SeedStream


class Evaluator(ExperimentCallback):
    """Provides `eval_return` every `eval.every` environment steps. Rank 0 runs the episodes.

    Attributes:
        is_due: The last training step ended with an evaluation. Equal on all ranks.
        is_pending: A signal interrupted that evaluation, so a resumed run starts with it.
        has_new_best: That evaluation had the highest return so far.
        best_metrics: `best_eval_return` and `best_eval_step`, after the first evaluation.
        capped_count: The evaluation episodes that `eval.step_cap` has truncated.
        allow_interruption: Makes a context in which a signal raises TrainingInterrupted.
    """

    def __init__(self, agent: Agent, datamodule: ExperienceDataModule) -> None:
        self._agent = agent
        self._datamodule = datamodule
        self._metrics: dict[str, float] = {}
        self.is_due = False
        self.is_pending = False
        self.has_new_best = False
        self.best_metrics: dict[str, float] = {}
        self.capped_count = 0
        self.allow_interruption: Callable[[], AbstractContextManager[None]] = nullcontext

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        interval = self._agent.config.eval.every
        is_scheduled = interval is not None and self._datamodule.has_crossed_interval(interval)
        self.is_due = is_scheduled or self.is_pending
        self.is_pending = False
        self.has_new_best = False
        if self.is_due and trainer.is_global_zero:
            try:
                self._evaluate_agent()
            except TrainingInterrupted:
                self.is_pending = True

    def _evaluate_agent(self) -> None:
        config = self._agent.config
        with self.allow_interruption():
            result = self._agent.evaluate(config.eval.episodes, config.seed, SeedStream.VALIDATION)
        mean_return = statistics.fmean(result.returns)
        self._metrics = {"eval_return": mean_return}
        for name, value in average_infos(result.infos).items():
            self._metrics[f"eval_{name}"] = value
        if result.step_cap:
            self._metrics["eval_capped_episodes"] = result.capped_count
            self.capped_count += result.capped_count
        if not self.best_metrics or mean_return > self.best_metrics["best_eval_return"]:
            self.has_new_best = True
            self.best_metrics = {
                "best_eval_return": mean_return,
                "best_eval_step": self._datamodule.progress.steps,
            }

    def collect_metrics(self) -> dict[str, float]:
        return self._metrics

    def reset_metrics(self) -> None:
        self._metrics = {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "best_metrics": self.best_metrics,
            "capped_count": self.capped_count,
            "is_pending": self.is_pending,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_metrics = state_dict["best_metrics"]
        self.capped_count = state_dict["capped_count"]
        self.is_pending = state_dict["is_pending"]
        self._datamodule.is_next_step_empty = self.is_pending
