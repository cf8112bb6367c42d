"""The base class of the callbacks that every Trainer needs in order to run an experiment."""

from pytorch_lightning import Callback, LightningModule, Trainer


class ExperimentCallback(Callback):
    """Runs on every rank, before the user's callbacks, so that those see the current metrics.

    Checkpoints store a subclass's state under its class name. Renaming one needs a migration.
    """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        trainer.callbacks = sorted(  # type: ignore[attr-defined]
            trainer.callbacks,  # type: ignore[attr-defined]
            key=lambda callback: not isinstance(callback, ExperimentCallback),
        )

    def collect_metrics(self) -> dict[str, float]:
        """Return this callback's columns of the next metrics row, with no side effect."""
        return {}

    def reset_metrics(self) -> None:
        """Discard the values of the row that has just been logged."""
