"""Selects where the trials of `compare`, `sweep` and `reproduce` run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from inferl.app.config.schema import Config
from inferl.app.experiments import local_executor
from inferl.app.experiments.resources import compute_worker_count
from inferl.app.experiments.slurm_settings import SlurmSettings, require_slurm
from inferl.app.experiments.trial import PollCallback, TrialOutcome, TrialSpec
from inferl.errors import BadInputError

ExecutorName = Literal["local", "slurm"]

DEFAULT_SLURM_CONCURRENCY = 8


@dataclass
class Executor:
    """The options `workers`, `trials_per_gpu` and `slurm.*`. Without the last, trials are local."""

    workers: int | None = None
    trials_per_gpu: int = 1
    slurm: SlurmSettings | None = None

    def validate_configs(self, configs: list[Config]) -> None:
        """Raise BadInputError if trials with `configs` cannot be started from this machine."""
        if any(config.trainer.num_nodes > 1 for config in configs):
            raise BadInputError("A trial runs on one node, so trainer.num_nodes must be 1.")
        if self.slurm:
            require_slurm()

    def count_concurrent_trials(self, config: Config) -> int:
        """Return the number of trials like `config` that are expected to run at once."""
        default_count = DEFAULT_SLURM_CONCURRENCY if self.slurm else compute_worker_count(config)
        return self.workers or default_count

    def run_trials(self, trials: list[TrialSpec], on_poll: PollCallback) -> Iterator[TrialOutcome]:
        """Yield each of `trials`, which share a parent directory, as it ends."""
        if trials:
            trials[0].directory.path.parent.mkdir(exist_ok=True)
        if self.slurm is None:
            return local_executor.run_trials(trials, self.workers, on_poll, self.trials_per_gpu)
        from inferl.app.experiments import slurm_executor  # imports submitit

        return slurm_executor.run_trials(trials, self.slurm, self.workers, on_poll)
