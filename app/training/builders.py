"""Builds the LightningModule and the DataModule that a config describes."""

import logging
import pkgutil

from inferl.app.config.registry import get_datamodule_path, resolve_algorithm
from inferl.app.config.schema import Config
from inferl.datamodules.base import ExperienceDataModule
from inferl.datamodules.envs.actions import BoxDecoder
from inferl.datamodules.envs.scaling import choose_action_scaling
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.importing import import_object
from inferl.modules.algorithm import Algorithm
from inferl.seeding import SeedStream, derive_seed

log = logging.getLogger("inferl")


def build_module(config: Config, spaces: SpaceCodec) -> Algorithm:
    module_class = import_object(resolve_algorithm(config.algo.name).module)
    seed = derive_seed(config.seed, SeedStream.WEIGHTS)
    module: Algorithm = module_class(
        config.algo, config.net, config.rule, config.optim, spaces.shapes, seed
    )
    module.validate_rule()
    # Lightning would convert it only after loading a checkpoint into float32.
    return module.double() if str(config.trainer.precision).startswith("64") else module


def build_datamodule(config: Config, spaces: SpaceCodec) -> ExperienceDataModule:
    datamodule_class = pkgutil.resolve_name(get_datamodule_path(vars(config.algo)))
    intervals = (config.log.every, config.eval.every, config.checkpoint.every)
    datamodule: ExperienceDataModule = datamodule_class(
        config.algo,
        env=config.env,
        spaces=spaces,
        seed=config.seed,
        budget=config.budget,
        callback_intervals=[interval for interval in intervals if interval],
        schedules_use_episodes=config.algo.schedules_use_episodes(),
    )
    _log_ignored_action_bounds(spaces)
    return datamodule


def _log_ignored_action_bounds(spaces: SpaceCodec) -> None:
    decoder = spaces.decode
    if isinstance(decoder, BoxDecoder):
        finite = choose_action_scaling(decoder.space, "bounds").squashable
        if (finite & spaces.action_scaling.use_sinh).any():
            log.info(
                "The action bounds of %s are very wide, so exploration starts at a scale of 1. "
                "If the best actions are as large as the bounds, set env.action_scaling=bounds.",
                decoder.space,
            )
