"""Reads a launcher's environment variables, without importing Lightning."""

import os
import sys

from inferl.app.config.schema import TrainerSettings


def is_single_rank(settings: TrainerSettings) -> bool:
    devices = settings.devices
    if isinstance(devices, list):
        return len(devices) == settings.num_nodes == 1
    is_default_cpu = devices == "auto" and settings.accelerator == "cpu"
    return (devices == 1 or is_default_cpu) and settings.num_nodes == 1


def is_in_slurm_step() -> bool:
    """Return whether srun started this process. A batch script has most other variables too."""
    return "SLURM_STEP_ID" in os.environ or "SLURM_STEPID" in os.environ


def are_ranks_slurm_tasks(settings: TrainerSettings) -> bool:
    """Return whether SLURM starts one task per rank. Otherwise, a task starts its own ranks."""
    task_count = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS") or "1"
    is_interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    if task_count == "1" or is_interactive or is_single_rank(settings):
        return False
    return is_in_slurm_step() or (settings.num_nodes > 1 and "NODE_RANK" not in os.environ)


def is_writing_rank(settings: TrainerSettings) -> bool:
    """Return whether this process will be rank 0, which alone writes to the run directory."""
    if is_single_rank(settings):
        return True
    name = "SLURM_PROCID" if are_ranks_slurm_tasks(settings) else "NODE_RANK"
    return os.environ.get("RANK", os.environ.get(name, "0")) == "0"


def get_process_group_rank() -> int:
    """Return this process's rank in an external launcher's process group, or 0 if none."""
    distributed = sys.modules.get("torch.distributed")
    return int(distributed.get_rank()) if distributed and distributed.is_initialized() else 0
