"""Creates the Trainer of `inferl train`, and the process settings that it runs under."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy
from threadpoolctl import threadpool_limits

from inferl.app.artifacts.checkpoint_io import AtomicCheckpointIO
from inferl.app.config.schema import TrainerSettings
from inferl.app.training.launcher import ignore_interactive_mode, select_cluster_plugins
from inferl.app.training.signals import disable_lightning_handlers
from inferl.errors import BadInputError

# The beginnings of Lightning's warnings that do not apply to these runs.
IGNORED_WARNINGS = (
    "GPU available but not used",  # small networks train faster on the CPU
    "The `srun` command is available",
    "Using ModelCheckpoint with manual optimization",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
)


def create_trainer(settings: TrainerSettings) -> Trainer:
    """Return a Trainer with no callbacks or loggers, or raise BadInputError."""
    try:
        with ignore_interactive_mode(), suppress_lightning_messages():
            trainer = Trainer(
                **asdict(settings),
                plugins=[AtomicCheckpointIO(), *select_cluster_plugins(settings)],
                # Under SLURM, Lightning would resume from any hpc_ckpt_*.ckpt in this directory.
                default_root_dir=os.devnull,
                max_epochs=-1,
                logger=False,
                log_every_n_steps=1,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
        strategy = trainer.strategy
        if strategy.root_device.type not in ("cpu", "cuda"):
            raise ValueError("only CPUs and CUDA GPUs are supported")
        if TorchElasticEnvironment.detect():
            TorchElasticEnvironment().validate_settings(trainer.num_devices, trainer.num_nodes)
        elif isinstance(strategy, DDPStrategy) and strategy.cluster_environment:
            strategy.cluster_environment.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise BadInputError(f"trainer: {error}") from None
    disable_lightning_handlers(trainer)
    return trainer


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit the threads of torch and of BLAS."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        with threadpool_limits(thread_count, "blas"):
            yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def suppress_lightning_messages() -> Iterator[None]:
    """Hide `IGNORED_WARNINGS`, and Lightning's informational messages on hardware and restoring."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    previous_levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "|".join(IGNORED_WARNINGS))
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, previous_levels, strict=True):
                logger.setLevel(level)
