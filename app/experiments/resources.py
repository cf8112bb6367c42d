"""Decides which trials can run at once on this machine, and on which GPUs."""

from collections import Counter
from functools import cached_property
from pathlib import Path

from inferl.app.config.schema import Config
from inferl.app.experiments.trial import TrialSpec
from inferl.app.training.machine_limits import get_memory_limit, list_visible_gpus

PROCESS_OVERHEAD_BYTES = 400 * 2**20  # the private memory of a forked trial with a small network


def count_ranks(config: Config) -> int:
    """Return the ranks per node. `auto` counts as one."""
    devices = config.trainer.devices
    if isinstance(devices, list):
        return len(devices)
    return max(devices, 1) if isinstance(devices, int) else 1


def count_cores() -> int:
    """Return the cores that this process's affinity and its cgroup's quota allow."""
    import joblib  # slow to import, and not needed for --help or a config error

    return int(joblib.cpu_count())


def compute_worker_count(config: Config) -> int:
    """Return how many runs of `config` fit on the available cores."""
    return max(count_cores() // (config.threads * count_ranks(config)), 1)


def estimate_trial_bytes(trial: TrialSpec) -> float:
    from inferl.app.training.memory_estimate import estimate_rank_bytes  # imports torch

    rank_count = count_ranks(trial.config)
    parts = estimate_rank_bytes(trial.config, trial.spaces, rank_count) if trial.spaces else {}
    return rank_count * (PROCESS_OVERHEAD_BYTES + sum(parts.values()))


class ResourcePool:
    """The cores, memory and GPUs of the running trials. One trial can always run.

    Args:
        workers: If set, the number of concurrent trials, in place of the cores and the memory.
        trials_per_gpu: The trials that may share a GPU.
    """

    def __init__(self, workers: int | None, trials_per_gpu: int) -> None:
        self._workers = workers
        self._trials_per_gpu = trials_per_gpu
        self._trials: dict[Path, tuple[TrialSpec, list[str]]] = {}
        self._byte_counts: dict[Path, float] = {}

    @cached_property
    def _gpus(self) -> list[str]:
        return list_visible_gpus()

    @cached_property
    def _limits(self) -> tuple[int, int]:
        return count_cores(), get_memory_limit()

    def acquire_resources(self, trial: TrialSpec) -> dict[str, str] | None:
        """Return the environment variables to start `trial` with, or None if it must wait."""
        if self._trials and not self._has_capacity(trial):
            return None
        trainer = trial.config.trainer
        gpus: list[str] = []
        if trainer.accelerator != "cpu" and self._gpus:
            loads = Counter(gpu for _, used_gpus in self._trials.values() for gpu in used_gpus)
            if isinstance(trainer.devices, list):  # the user has chosen them
                gpus = [gpu for index, gpu in enumerate(self._gpus) if index in trainer.devices]
            else:
                count = None if trainer.devices in ("auto", -1) else count_ranks(trial.config)
                gpus = sorted(self._gpus, key=loads.__getitem__)[:count]
            if any(loads[gpu] >= self._trials_per_gpu for gpu in gpus):
                return None
        self._trials[trial.directory.path] = trial, gpus
        is_assigned = gpus and not isinstance(trainer.devices, list)
        return {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if is_assigned else {}

    def release_resources(self, trial: TrialSpec) -> None:
        del self._trials[trial.directory.path]

    def _has_capacity(self, new_trial: TrialSpec) -> bool:
        trials = [new_trial, *(trial for trial, _ in self._trials.values())]
        if self._workers:
            return len(trials) <= self._workers
        core_limit, byte_limit = self._limits
        if sum(trial.config.threads * count_ranks(trial.config) for trial in trials) > core_limit:
            return False
        for trial in trials:
            if trial.directory.path not in self._byte_counts:
                self._byte_counts[trial.directory.path] = estimate_trial_bytes(trial)
        return sum(self._byte_counts[trial.directory.path] for trial in trials) <= byte_limit
