"""Statistics of the training episodes' returns and `info` values."""

import logging
import statistics
from collections import deque
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from inferl.app.callbacks.base import ExperimentCallback
from inferl.app.episode_info import average_infos
from inferl.datamodules.base import ExperienceDataModule
from inferl.datamodules.settings import SUCCESS_KEY
from inferl.errors import DivergenceError

log = logging.getLogger("inferl")

RETURN_WINDOW_SIZE = 20


class ReturnTracker(ExperimentCallback):
    """Provides `recent_return`, `mean_return` and `info` means, once an episode has ended."""

    def __init__(self, datamodule: ExperienceDataModule) -> None:
        self._datamodule = datamodule
        self._recent_returns: deque[float] = deque(maxlen=RETURN_WINDOW_SIZE)
        self._recent_infos: deque[dict[str, float]] = deque(maxlen=RETURN_WINDOW_SIZE)
        self._return_sum = 0.0
        self._unseen_keys = set(datamodule.env.info_keys)

    def on_train_batch_end(self, *_: Any) -> None:
        for episode in self._datamodule.new_episodes:
            self._return_sum += episode.total_reward
            self._recent_returns.append(episode.total_reward)
            self._unseen_keys.difference_update(episode.info)
            # Once the key has been seen, `success_rate` remains in every row.
            reports_success = self._recent_infos and SUCCESS_KEY in self._recent_infos[-1]
            self._recent_infos.append(
                ({SUCCESS_KEY: 0.0} if reports_success else {}) | episode.info
            )

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero and self._recent_infos and self._unseen_keys:
            log.warning(
                "env.info_keys: no episode reported %s.", ", ".join(sorted(self._unseen_keys))
            )

    def on_exception(self, _: Trainer, __: LightningModule, exception: BaseException) -> None:
        # A diverged run is scored, and its score must not depend on where training steps end.
        if isinstance(exception, DivergenceError):
            self._datamodule.gather_episodes()
            self.on_train_batch_end()

    def collect_metrics(self) -> dict[str, float]:
        if not self._recent_returns:
            return {}
        return {
            "recent_return": statistics.fmean(self._recent_returns),
            "mean_return": self._return_sum / self._datamodule.progress.episodes,
            **average_infos(self._recent_infos),
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent_returns": list(self._recent_returns),
            "recent_infos": list(self._recent_infos),
            "return_sum": self._return_sum,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._recent_returns = deque(state_dict["recent_returns"], RETURN_WINDOW_SIZE)
        self._recent_infos = deque(state_dict["recent_infos"], RETURN_WINDOW_SIZE)
        self._unseen_keys.difference_update(*self._recent_infos)
        self._return_sum = state_dict["return_sum"]
