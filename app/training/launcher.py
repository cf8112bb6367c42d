"""Starts this machine's other ranks, unless torchrun or SLURM already has.

Lightning would run the whole command again for each rank. That breaks in notebooks and in scripts
that train several runs, and lets each rank resolve a different config. So each receives rank 0's.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import cloudpickle
import torch.distributed as dist
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from inferl.app.config.schema import TrainerSettings
from inferl.app.training.cluster import are_ranks_slurm_tasks, is_in_slurm_step, is_single_rank
from inferl.app.training.subprocess_environment import build_subprocess_environment
from inferl.errors import BadInputError, TrainingError


def ignore_interactive_mode() -> AbstractContextManager[object]:
    """Make a Trainer that is created in a notebook accept ranks that this module launches."""
    return patch(
        "pytorch_lightning.trainer.connectors.accelerator_connector._IS_INTERACTIVE", False
    )


def select_cluster_plugins(settings: TrainerSettings) -> list[ClusterEnvironment]:
    """Replace Lightning's detection of SLURM, which takes any allocation for a launch by srun."""
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return []
    if not are_ranks_slurm_tasks(settings):
        environment = LightningEnvironment()
        if is_single_rank(settings):
            environment.set_global_rank(0)  # rank_zero_only would follow SLURM_PROCID
        return [environment]
    if os.environ.get("ENVIRONMENT") == "BATCH" and not is_in_slurm_step():
        raise ValueError(f"num_nodes={settings.num_nodes} needs `srun` before the command.")
    # Lightning's requeueing would save a checkpoint of its own, in the middle of a training step.
    return [SLURMEnvironment(auto_requeue=False)]


@contextmanager
def launch_local_ranks(trainer: Trainer, job: dict[str, Any]) -> Iterator[list[int]]:
    """Start `rank_worker` with `job` for each other local rank, and yield their process ids."""
    strategy = trainer.strategy
    cluster = strategy.cluster_environment if isinstance(strategy, DDPStrategy) else None
    if cluster is None or cluster.creates_processes_externally:
        yield []
        return
    variables = {
        "MASTER_ADDR": cluster.main_address,
        "MASTER_PORT": str(cluster.main_port),
        "NODE_RANK": str(cluster.node_rank()),
        "WORLD_SIZE": str(trainer.world_size),
        "LOCAL_RANK": "0",
    }
    with patch.dict(os.environ, variables), ExitStack() as stack:
        workers = [
            stack.enter_context(_start_worker(rank, job)) for rank in range(1, trainer.num_devices)
        ]
        for rank, (worker, ready_reader) in enumerate(workers, 1):
            if not os.read(ready_reader, 1):
                if worker.wait() != 2:
                    raise TrainingError(f"Rank {rank} failed before training started.")
                raise BadInputError(
                    f"trainer.devices: rank {rank} could not start. Each rank is a new process, so "
                    "name a custom environment as env.id=my_module:MyEnv-v0."
                )
        try:
            yield [worker.pid for worker, _ in workers]
        except RuntimeError as error:
            # A rank that fails drops its connections, which is all that this one sees of it.
            if not isinstance(error, TrainingError) and any(_has_exited(w) for w, _ in workers):
                raise TrainingError("Another rank failed. The last checkpoint is kept.") from error
            raise
        finally:
            if dist.is_initialized():
                dist.destroy_process_group()


def _has_exited(worker: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        worker.wait(timeout=2)
    return worker.returncode is not None


@contextmanager
def _start_worker(rank: int, job: dict[str, Any]) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """Yield the process, and a pipe that receives one byte once the rank is ready to join."""
    ready_reader, ready_writer = os.pipe()
    environment = {**os.environ, "LOCAL_RANK": str(rank), **build_subprocess_environment()}
    command = [sys.executable, "-m", "inferl.app.training.rank_worker", str(ready_writer)]
    worker = subprocess.Popen(
        command, stdin=subprocess.PIPE, env=environment, pass_fds=[ready_writer]
    )
    os.close(ready_writer)
    try:
        assert worker.stdin is not None
        worker.stdin.write(cloudpickle.dumps(job))
        worker.stdin.flush()
        yield worker, ready_reader
        worker.wait()
    finally:
        os.close(ready_reader)
        worker.kill()
        worker.communicate()
