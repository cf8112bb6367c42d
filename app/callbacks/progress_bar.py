"""The progress bar, on standard error."""

import sys
from typing import Any

from pytorch_lightning import Callback
from tqdm import tqdm

from inferl.app.callbacks.returns import ReturnTracker
from inferl.app.config.schema import BUDGET_KEYS
from inferl.datamodules.base import ExperienceDataModule


class ProgressBar(Callback):
    """Counts environment steps. Lightning's bars count training steps, whose number is unknown."""

    def __init__(self, datamodule: ExperienceDataModule, return_tracker: ReturnTracker) -> None:
        self._datamodule = datamodule
        self._return_tracker = return_tracker
        self._budget_key = next(key for key in BUDGET_KEYS if getattr(datamodule.budget, key))
        self._bar: tqdm[Any] | None = None

    def on_train_batch_end(self, *_: Any) -> None:
        progress = self._datamodule.progress
        budget = self._datamodule.budget
        if self._bar is None:
            self._bar = tqdm(
                total=budget.steps,
                initial=progress.steps,
                unit=" steps",
                dynamic_ncols=True,
                mininterval=0.2 if sys.stderr.isatty() else 10,
            )
        labels = []
        if metrics := self._return_tracker.collect_metrics():
            labels.append(f"return {metrics['recent_return']:.4g}")
        if (key := self._budget_key) != "steps":
            labels.append(f"{getattr(progress, key)}/{getattr(budget, key)} {key}")
        self._bar.set_postfix_str(", ".join(labels), refresh=False)
        self._bar.update(progress.steps - self._bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
