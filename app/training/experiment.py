"""The module, the DataModule and the callbacks that a config describes, for any Trainer."""

from typing import Any

from inferl.app.artifacts.checkpoint_metadata import (
    CheckpointMetadata,
    restore_spaces,
    validate_networks,
    validate_resume_config,
)
from inferl.app.callbacks.diagnostics import DiagnosticsCallback
from inferl.app.callbacks.evaluation import Evaluator
from inferl.app.callbacks.loop_control import LoopControl
from inferl.app.callbacks.metrics import MetricsCallback
from inferl.app.callbacks.optimality import OptimalityMetrics
from inferl.app.callbacks.returns import ReturnTracker
from inferl.app.config.schema import Config
from inferl.app.deployment.agent import Agent
from inferl.app.training.builders import build_datamodule, build_module
from inferl.app.training.initial_weights import InitialWeights
from inferl.app.training.memory_estimate import validate_memory_requirements
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.modules.optimization.diagnostics import Diagnostics


class Experiment:
    """Validates and builds everything that learning needs. It writes no file.

    Args:
        config: The resolved config.
        spaces: The spaces of `config.env`.
        checkpoint: The checkpoint that the Trainer will resume from, if any. It takes precedence
            over `config.init_from`.
        device_count: The ranks on this machine, for the memory estimate.
        world_size: The ranks on all machines.
    """

    def __init__(
        self,
        config: Config,
        spaces: SpaceCodec,
        checkpoint: dict[str, Any] | None,
        device_count: int = 1,
        world_size: int = 1,
    ) -> None:
        self.config = config
        initial_weights = None
        if checkpoint:
            validate_resume_config(checkpoint, config, spaces)
            spaces = restore_spaces(checkpoint, config, spaces.dtypes)
        elif config.init_from:
            initial_weights = InitialWeights(config)
            spaces = initial_weights.restore_spaces(spaces)
        validate_memory_requirements(config, spaces, device_count, world_size)
        self.module = module = build_module(config, spaces)
        if checkpoint:
            validate_networks(checkpoint, config, module)
        self.datamodule = datamodule = build_datamodule(config, spaces)
        if initial_weights:
            initial_weights.load_into(module, datamodule.normalizer)
        self.checkpoint_metadata = CheckpointMetadata(config, spaces, datamodule.normalizer)
        module.checkpoint_hooks = self.checkpoint_metadata

        agent = Agent(config, spaces, module, datamodule.normalizer)
        self.return_tracker = ReturnTracker(datamodule)
        self.evaluator = Evaluator(agent, datamodule)
        self.optimality = OptimalityMetrics(agent) if config.diagnostics.optimum else None
        diagnostics = Diagnostics(config.diagnostics, datamodule.sample_held_out, config.log.every)
        sources = [*filter(None, [self.optimality]), DiagnosticsCallback(module, diagnostics)]
        self.metrics = MetricsCallback(
            config, module, datamodule, self.return_tracker, self.evaluator, sources
        )
        module.required_callbacks = [
            LoopControl(config, datamodule),
            self.return_tracker,
            self.evaluator,
            *sources,
            self.metrics,
        ]
