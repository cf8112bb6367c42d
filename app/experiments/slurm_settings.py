"""The `slurm.*` options. This module does not import submitit."""

import importlib.util
import re
import shutil
from dataclasses import dataclass
from typing import Annotated, Any, Self

from annotated_types import Ge

from inferl.app.config.validation import validate_value
from inferl.errors import BadInputError

DEFAULT_MINUTES = 60
MIN_MINUTES = 5  # SLURM can send its warning a minute early, and a trial needs time to progress
DEFAULT_SIGNAL_DELAY_SECONDS = 90
# A job is one task, and inferl or submitit sets these.
RESERVED_OPTIONS = ("array", "signal", "output", "error", "nodes", "ntasks", "ntasks_per_node")


@dataclass
class SlurmSettings:
    """`time` is in minutes, `setup` has shell commands, and `options` has sbatch's options."""

    time: int
    signal_delay_seconds: int
    setup: list[str]
    options: dict[str, Any]

    @classmethod
    def from_options(cls, values: dict[str, Any]) -> Self:
        """Validate `values`, whose keys omit the prefix `slurm.`."""
        remaining = {name.replace("-", "_"): value for name, value in values.items()}

        def pop_value(name: str, default: Any, hint: Any) -> Any:
            return validate_value(f"slurm.{name}", remaining.pop(name, default), hint)

        time = pop_value("time", DEFAULT_MINUTES, Annotated[int, Ge(MIN_MINUTES)])
        delay = pop_value("signal_delay_s", DEFAULT_SIGNAL_DELAY_SECONDS, Annotated[int, Ge(1)])
        if 2 * delay > 60 * time:
            raise BadInputError("slurm.signal_delay_s must be at most half of slurm.time.")
        setup = pop_value("setup", [], list[str])
        options: dict[str, Any] = {}
        for name, value in remaining.items():
            if name in RESERVED_OPTIONS or not re.fullmatch(r"[a-z][a-z_]*", name):
                raise BadInputError(f"slurm.{name:.80} is not an sbatch option that can be set.")
            if not str(value).isprintable():
                raise BadInputError(f"slurm.{name} must be one line of text.")
            if str(value).lower() not in ("false", "none"):
                options[name] = True if str(value).lower() == "true" else str(value)
        return cls(time, delay, setup, options)


def require_slurm() -> None:
    """Raise BadInputError unless this machine can submit jobs."""
    if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
        raise BadInputError("executor=slurm needs sbatch, squeue and srun on the PATH.")
    if not importlib.util.find_spec("submitit"):
        raise BadInputError("executor=slurm needs submitit: install inferl with its `slurm` extra.")
