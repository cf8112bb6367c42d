"""The public functions that start training.

torch and Lightning take seconds to import, so each validates what it can before importing them.
"""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config import yaml_io
from inferl.app.config.conflicts import warn_of_unused_rule_keys
from inferl.app.config.loading import Override, load_config, load_file_layers, parse_override_layers
from inferl.app.config.resolution import resolve_config
from inferl.app.config.schema import Config
from inferl.app.training.cluster import is_writing_rank
from inferl.app.training.exit_codes import convert_system_exit
from inferl.app.training.extensions import Extensions
from inferl.app.training.objects import replace_objects
from inferl.app.training.probing import probe_spaces
from inferl.app.training.requeue import find_requeued_run
from inferl.errors import BadInputError

if TYPE_CHECKING:
    from inferl.datamodules.base import ExperienceDataModule
    from inferl.modules.algorithm import Algorithm


@convert_system_exit()
def train(
    source: str | Path,
    /,
    *overrides: Override,
    callbacks: Any = None,
    loggers: Any = None,
    **values: Any,
) -> Path:
    """Train one agent.

    Args:
        source: A preset's name, or a YAML file.
        *overrides: "key=value" strings, or mappings with dotted or nested keys. In a mapping,
            `env.id` may be an environment factory, `net.layers` a network builder, and
            `algo.name` an algorithm class.
        callbacks: Lightning callbacks, in addition to the built-in ones and the config's.
        loggers: Lightning loggers, in addition to the CSV files, W&B and the config's.
        **values: Overrides of top-level keys, such as `seed=1`. `env=factory` sets `env.id`.

    Returns:
        The run directory.
    """
    config = load_config(source, replace_objects([*overrides, values]))
    if requeued_run := find_requeued_run(config):
        return resume(requeued_run.path, callbacks=callbacks, loggers=loggers)
    warn_of_unused_rule_keys(config.rule)
    extensions = Extensions.from_arguments(callbacks, loggers)
    directory = RunDirectory(config.out) if config.out else None
    if directory and is_writing_rank(config.trainer):
        directory.validate_empty()
    _validate_init_from(config)
    spaces = probe_spaces(config)
    from inferl.app.training.run import TrainingRun

    with ExitStack() as locks:
        run = TrainingRun(config, spaces, config.initial_checkpoint_path, extensions)
        return run.train(directory, locks, is_new=True)


@convert_system_exit()
def resume(
    run: str | Path,
    /,
    *overrides: Override,
    callbacks: Any = None,
    loggers: Any = None,
    **values: Any,
) -> Path:
    """Continue the run in the directory `run`, and return that directory.

    The other arguments are those of `train`. A budget among the overrides is the new total. An
    object that cannot be imported by its name is passed again, as in `{"env.id": factory}`.
    """
    directory = RunDirectory.open_existing(run)
    file_layers = load_file_layers(directory.config_path)
    stored_config = yaml_io.read_yaml(directory.config_path)
    changes = parse_override_layers(replace_objects([*overrides, values], stored_config))
    config = resolve_config(file_layers, changes)
    extensions = Extensions.from_arguments(callbacks, loggers)
    last_path = directory.last_checkpoint_path
    if config.out or any(layer.get("ckpt_path") for layer in changes):
        raise BadInputError(
            "resume works in place, and takes no out or ckpt_path. To continue in a new directory: "
            f"inferl train {directory.config_path} ckpt_path={last_path} out=NEW"
        )
    with ExitStack() as locks:
        if is_writing_rank(config.trainer):
            locks.enter_context(directory.acquire_lock())
            if yaml_io.read_yaml(directory.config_path) != stored_config:  # until it was locked
                file_layers = load_file_layers(directory.config_path)
                config = resolve_config(file_layers, changes)
        checkpoint = None
        if last_path.exists():
            from inferl.app.artifacts.checkpoint_io import load_checkpoint

            # An older config.yaml lacks the newer keys, which the migrated checkpoint has.
            checkpoint = load_checkpoint(last_path)
            saved_env = checkpoint["config"]["env"]
            updates = checkpoint.get("config_updates", {})
            if updates or saved_env != asdict(config.env):
                config = resolve_config([{"env": saved_env}, *file_layers, updates], changes)
        spaces = probe_spaces(config)
        from inferl.app.training.run import TrainingRun

        # A run that was killed before its first save starts again from its initial checkpoint.
        has_saved = last_path.exists() or directory.summary_path.exists()
        checkpoint_path = last_path if has_saved else config.initial_checkpoint_path
        training_run = TrainingRun(config, spaces, checkpoint_path, extensions, checkpoint)
        del checkpoint  # its memory map would keep the file on disk after a save replaces it
        return training_run.train(directory, locks, is_new=False)


@convert_system_exit()
def build_experiment(
    source: str | Path, /, *overrides: Override, **values: Any
) -> tuple["Algorithm", "ExperienceDataModule"]:
    """Return the module and the DataModule to pass to your own `Trainer.fit`.

    The arguments are those of `train`. Nothing is written, and your Trainer decides on devices,
    checkpoints and loggers.
    """
    config = load_config(source, replace_objects([*overrides, values]))
    if config.callbacks or config.loggers:
        raise BadInputError("build_experiment takes no callbacks or loggers. Give them to Trainer.")
    _validate_init_from(config)
    spaces = probe_spaces(config)
    from inferl.app.artifacts.checkpoint_io import load_checkpoint
    from inferl.app.training.experiment import Experiment

    path = config.initial_checkpoint_path
    experiment = Experiment(config, spaces, load_checkpoint(path) if path else None)
    return experiment.module, experiment.datamodule


def _validate_init_from(config: Config) -> None:
    if config.init_from and not config.ckpt_path:
        try:
            RunDirectory.find_checkpoint(config.init_from)
        except BadInputError as error:
            raise BadInputError(f"init_from: {error}") from None
