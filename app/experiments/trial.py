"""One trial of a study or a sweep, independently of the executor that runs it."""

import pickle
from collections.abc import Callable, Container, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.artifacts.source_hash import hash_sources
from inferl.app.config.resolution import resolve_config
from inferl.app.config.schema import Config
from inferl.app.experiments.identity import compute_identity, select_learning_settings
from inferl.app.training import commands
from inferl.app.training.object_bundle import ObjectBundle
from inferl.errors import BadInputError

if TYPE_CHECKING:
    from inferl.datamodules.envs.spaces import SpaceCodec

DIRECTORY_PREFIX = "trial-"


class TrialCode(NamedTuple):
    """The user's code that a trial runs. `source_hashes` also covers the weights of `init_from`."""

    source_hashes: dict[str, str]
    objects: ObjectBundle
    object_digest: str

    @classmethod
    def from_config(cls, config: Config) -> Self:
        objects = ObjectBundle.from_config(config)
        objects.serialize()  # raises before anything is written
        return cls(_hash_inputs(config), objects, objects.compute_digest())


@dataclass(eq=False)
class TrialSpec:
    """Everything that another process needs to run a trial. `spaces` is only for estimates."""

    config: Config
    directory: RunDirectory
    code: TrialCode
    spaces: "SpaceCodec | None" = None

    @classmethod
    def from_config(
        cls,
        parent_directory: Path,
        config: Config,
        varied_keys: Sequence[str] = (),
        code: TrialCode | None = None,
        spaces: "SpaceCodec | None" = None,
    ) -> Self:
        """Name the run directory by the trial's identity, so that a restart finds it."""
        config = replace(config, out=None)
        code = code or TrialCode.from_config(config)
        settings = select_learning_settings(config, varied_keys)
        identity = compute_identity(settings, [*code.source_hashes.values(), code.object_digest])
        directory = RunDirectory(parent_directory / f"{DIRECTORY_PREFIX}{identity}")
        return cls(config, directory, code, spaces)

    def serialize(self) -> bytes:
        """Store the config as a dictionary, since its classes may be among the objects."""
        return pickle.dumps((asdict(self.config), self.directory, self.code))

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        """Rebuild the trial in another process, and register its objects there."""
        values, directory, code = pickle.loads(data)
        code.objects.install()
        return cls(resolve_config([values], []), directory, code)

    @property
    def log_path(self) -> Path:
        return self.directory.path.with_suffix(".log")

    def has_changed_sources(self) -> bool:
        try:
            return _hash_inputs(self.config) != self.code.source_hashes
        except BadInputError:  # the checkpoint of `init_from` was deleted
            return True

    def has_result(self) -> bool:
        """Return whether the run has finished or diverged, so that repeating it changes nothing."""
        summary = self.directory.read_summary()
        return summary.get("status") == "finished" or bool(summary.get("diverged"))

    def read_final_summary(self) -> dict[str, Any]:
        """Return the run's summary, or an empty dict if it has not finished."""
        summary = self.directory.read_summary()
        return summary if summary.get("status") == "finished" else {}

    def read_completed_fraction(self) -> float:
        """Return the fraction of the budget that was complete at the last checkpoint."""
        if not (summary := self.directory.read_summary()):
            return 0.0
        return 1.0 if self.has_result() else self.config.budget.compute_completed_fraction(summary)

    def describe_failure(self, exit_code: int | None) -> str | None:
        """Return why the trial's process ended, or None if it finished. None is an unknown code."""
        summary = self.directory.read_summary()
        if not exit_code and summary.get("status") == "finished":
            return None
        if exit_code is None:
            return str(summary.get("error") or f"ended before finishing; see {self.log_path}")
        if exit_code == 0:
            return f"ended with status 0 before finishing; see {self.log_path}"
        log_path = self.log_path
        lines = log_path.read_text(errors="replace").splitlines() if log_path.exists() else []
        if exit_code in (1, 2) and lines:
            return lines[-1].removeprefix("inferl: error: ")
        return f"ended with status {exit_code}; see {log_path}"


# A trial that has ended, and its error message if it failed.
type TrialOutcome = tuple[TrialSpec, str | None]
# Takes the running trials, and returns those to stop.
type PollCallback = Callable[[list[TrialSpec]], Container[TrialSpec]]


def _hash_inputs(config: Config) -> dict[str, str]:
    """Return the hashes of the user's source files, and of the weights of `init_from`."""
    hashes = hash_sources(config, from_disk=True)
    if config.init_from and not config.ckpt_path:
        from inferl.app.training.initial_weights import InitialWeights  # imports torch

        hashes = {**hashes, "init_from": InitialWeights(config).compute_digest()}
    return hashes


def run_trial(trial: TrialSpec) -> None:
    """Train `trial` in this process, or resume it if it has started before."""
    values = asdict(trial.config)
    if trial.directory.config_path.exists() and not trial.directory.is_unstarted():
        del values["ckpt_path"]
        commands.resume(trial.directory.path, values)
    else:  # `values` has every key, so the preset has no effect
        commands.train("dqn", values, out=trial.directory.path)
