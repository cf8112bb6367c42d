"""The base LightningModule of every algorithm."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule

from inferl.datamodules.interface import (
    Actions,
    BatchGenerator,
    ExplorationContext,
    TrainingCounters,
)
from inferl.errors import BadInputError
from inferl.importing import import_object
from inferl.modules.backend.dispatch import (
    Backend,
    disable_reduced_precision,
    use_deterministic_convolutions,
)
from inferl.modules.backend.graphs import GraphFunction
from inferl.modules.backend.portable import Array
from inferl.modules.networks.parameters import FlatParameters, collect_signatures
from inferl.modules.objectives.factorized import apply_masks
from inferl.modules.objectives.losses import OutputLoss
from inferl.modules.optimization.diagnostics import Diagnostics
from inferl.modules.optimization.graph_update import GraphUpdate
from inferl.modules.optimization.learner import (
    METRIC_VECTOR_SIZE,
    Learner,
    compute_metric_means,
    get_buffer_size,
    get_metric_prefix,
)
from inferl.modules.optimization.optimizers import make_optimizer
from inferl.modules.rules.interface import is_scheduled, supports_numba
from inferl.modules.rules.registry import make_rule, uses_inference, validate_depth
from inferl.modules.rules.settings import RuleSettings
from inferl.modules.settings import NetSettings, OptimSettings

# Resolved at call time, since `inferl.app` imports this package.
AGENT_LOADER = "inferl:load_agent"


class CheckpointHooks(Protocol):
    """Records the experiment's config and spaces in checkpoints."""

    def write_metadata(self, checkpoint: dict[str, Any]) -> None: ...

    def prepare_checkpoint(self, checkpoint: dict[str, Any], module: torch.nn.Module) -> None: ...


class Preprocessor(Protocol):
    """Maps a batch of raw observations to the network's inputs, with shape [batch, inputs]."""

    @property
    def uses_statistics(self) -> bool: ...

    def __call__(self, observations: Any, device: torch.device) -> torch.Tensor: ...


class Algorithm(LightningModule):
    """Selects actions, and converts each batch to an output loss for its learners.

    A subclass implements `explore`, `select_greedy_actions` and `learn`. Set-up has three stages,
    because each takes views of memory that Lightning may replace until then:

    1. `__init__` creates `online` and any other `FlatParameters`. `optimizer_settings` has an entry
       for each trainable one, under its attribute name.
    2. `setup_backend` runs once the parameters have their final device and dtype. The module can
       then select actions.
    3. `make_learners` runs once the optimizers' state is restored. The module can then train.

    Attributes:
        supports_graphs: Whether `learn` accepts a batch and counters of tensors, reads none of
            them on the host and changes no Python object. A user's subclass does not inherit it.
        run_exploration: `compute_exploration_outputs`, as a graph where graphs are in use.
        run_update: `learn`, as a graph where possible.
        storage_device: The device on which `run_update` gathers a `StoredBatch`, if it can.
    """

    online: FlatParameters
    backend: Backend
    preprocessor: Preprocessor
    run_exploration: Callable[..., Array]
    run_update: Callable[[Any, TrainingCounters], None]
    storage_device: torch.device | None = None
    has_value_function = True
    supports_graphs = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not cls.__module__.startswith("inferl."):
            cls.supports_graphs = vars(cls).get("supports_graphs", False)

    def __init__(self, net: NetSettings, rule: RuleSettings, optim: OptimSettings) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.net = net
        self.rule = rule
        self.uses_inference = uses_inference(rule.name)
        self.optimizer_settings = {"online": optim}
        self.learners: dict[str, Learner] = {}
        self.metric_sums = torch.zeros(0, dtype=torch.float64)  # the learners' vectors, in order
        # The experiment and its callbacks set these.
        self.diagnostics: Diagnostics | None = None
        self.checkpoint_hooks: CheckpointHooks | None = None
        self.required_callbacks: list[Callback] = []
        self.is_epoch_complete = False

    # Methods that algorithms override

    def explore(self, context: ExplorationContext) -> Actions:
        """Return a training action for each row of `context.observations`."""
        raise NotImplementedError

    def compute_exploration_outputs(self, observations: Array, *arguments: Array) -> Array:
        """Return the part of `explore` that runs on the device. Shape [environments, actions]."""
        return self.online.compute_outputs(observations)

    def select_greedy_actions(
        self, observations: np.ndarray, masks: np.ndarray | None = None
    ) -> Actions:
        """Return the best action that `masks` allows for each row of `observations`."""
        raise NotImplementedError

    def learn(self, batch: Any, progress: TrainingCounters) -> None:
        """Update each learner on this rank's shard of a batch."""
        raise NotImplementedError

    def predict_values(self, observations: np.ndarray) -> np.ndarray:
        """Map `observations` [batch, inputs] to Q-values [batch, actions] or values [batch]."""
        raise BadInputError("This agent learns only a policy, and has no value function.")

    def mask_outputs(self, outputs: Array, masks: Array) -> Array:
        """Return `outputs` [batch, actions], with MASKED_VALUE where `masks` forbids them."""
        return apply_masks(outputs, masks)

    def predict_value_std(self, observation: np.ndarray) -> np.ndarray:
        """Map `observation` [..., inputs] to its Q-values' standard deviations [..., actions]."""
        raise BadInputError(
            "This agent has no posterior. Only vdqn and dvdqn estimate a standard deviation."
        )

    def get_inference_loss(self, loss: OutputLoss) -> OutputLoss:
        """Return the loss that predictive coding would use where this run's rule gets `loss`."""
        return loss

    def forward_inputs(self, inputs: torch.Tensor) -> torch.Tensor:
        """Map preprocessed `inputs` [batch, inputs] to the outputs [batch, actions]."""
        return self.online.forward(inputs)

    def to_torch_module(self) -> torch.nn.Module:
        """Copy the policy into torch modules that return action scores or a continuous action."""
        return self.online.to_torch_module()

    def get_output_name(self) -> str | None:
        """Return the name under which an export includes the result of `to_torch_module`."""
        return None

    def copy_critic(self) -> torch.nn.Module | None:
        """Copy the critic, if any, into torch modules that return state values [batch, 1]."""
        return None

    def metrics(self, progress: TrainingCounters) -> dict[str, float]:
        """Return the scheduled values at `progress`, and means per update since `reset_metrics`."""
        metrics = {
            get_metric_prefix(name) + key: mean
            for name, sums in self._split_metric_sums().items()
            for key, mean in compute_metric_means(sums).items()
        }
        metrics["lr"] = self.optimizer_settings["online"].compute_lr(progress.steps)
        return metrics

    def reset_metrics(self) -> None:
        self.metric_sums.zero_()

    # Set-up

    def supports_numba(self) -> bool:
        """Return whether the network and the learning rule can both be compiled."""
        return self.online.architecture.supports_numba and supports_numba(make_rule(self.rule))

    def validate_rule(self) -> None:
        """Raise BadInputError if `rule` cannot be built, or does not fit a trainable network."""
        make_rule(self.rule)
        for name in self.optimizer_settings:
            hidden_count = len(getattr(self, name).architecture.sizes) - 2
            validate_depth(self.rule, hidden_count, f"the {name} network")

    def setup_backend(self, *, mixed_precision: bool = False) -> None:
        """Select the back end for the parameters' current device and dtype, and bind them to it."""
        use_numba = (
            self.device.type == "cpu"
            and not mixed_precision
            and self.net.backend in ("auto", "compiled")
            and self.supports_numba()
        )
        self.backend = Backend(self.device, self.online.flat.dtype, compiled=use_numba)
        for name, child in self.named_children():
            if isinstance(child, FlatParameters):
                child.setup_backend(self.backend)
                vars(self)[name] = child  # bypasses the slow nn.Module.__getattr__ at every step
        self.run_exploration = self.compute_exploration_outputs

    def make_learners(self, optimizers: list[torch.optim.Optimizer], *, distributed: bool) -> None:
        """Set `learners`, and the functions that act and update during training.

        Args:
            optimizers: The result of `configure_optimizers`, with any saved state loaded.
            distributed: Whether the learners sum their gradients over ranks.
        """
        if not hasattr(self, "backend"):
            raise RuntimeError("Call setup_backend before make_learners.")
        if not len(self.metric_sums):  # no checkpoint has restored it
            size = len(self.optimizer_settings) * METRIC_VECTOR_SIZE
            self.metric_sums = self.metric_sums.new_zeros(size)
        self.metric_sums = self.metric_sums.to(self.device)
        metric_sums = self._split_metric_sums()
        sizes = [get_buffer_size(getattr(self, name)) for name in self.optimizer_settings]
        buffer = self.online.flat.new_zeros(sum(sizes))
        self.learners = {
            name: Learner(
                getattr(self, name),
                self.rule,
                self.optimizer_settings[name],
                optimizer,
                metric_sums[name],
                learner_buffer,
                distributed=distributed,
            )
            for name, optimizer, learner_buffer in zip(
                self.optimizer_settings, optimizers, buffer.split(sizes), strict=True
            )
        }
        self.run_update = self.learn
        self.storage_device = None
        is_gpu_default = self.net.backend == "auto" and self.device.type == "cuda"
        if is_gpu_default or self.net.backend == "graph":
            self._setup_graphs(buffer if distributed else None)

    def _setup_graphs(self, allreduce_buffer: torch.Tensor | None) -> None:
        self.run_exploration = GraphFunction(
            self.compute_exploration_outputs, self.backend, "acting", fuse=False
        )
        rule = make_rule(self.rule)
        # A rule that is not portable may have state in Python, which a graph would freeze.
        is_stateless = supports_numba(rule) or self.net.backend == "graph"
        if not self.supports_graphs or is_scheduled(rule) or not is_stateless:
            return
        fuse = self.net.fuse
        if fuse is None:  # convolutions spend their time in cuDNN
            fuse = self.device.type == "cuda" and self.online.architecture.is_dense
        learners = list(self.learners.values())
        self.run_update = GraphUpdate(self.learn, learners, allreduce_buffer, fuse=fuse)
        self.storage_device = self.device

    def _split_metric_sums(self) -> dict[str, torch.Tensor]:
        """Return each learner's view of `metric_sums`, by name."""
        views = self.metric_sums.chunk(len(self.optimizer_settings))
        return dict(zip(self.optimizer_settings, views, strict=True))

    # Lightning's training hooks, in call order

    def configure_callbacks(self) -> list[Callback]:
        return self.required_callbacks

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.checkpoint_hooks:
            self.checkpoint_hooks.prepare_checkpoint(checkpoint, self)
        self.metric_sums = checkpoint["metric_sums"].clone()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [
            make_optimizer(settings, getattr(self, name).flat)
            for name, settings in self.optimizer_settings.items()
        ]

    def on_fit_start(self) -> None:
        self.setup_backend(mixed_precision="mixed" in self.trainer.precision)

    def on_train_start(self) -> None:
        self.make_learners(self.trainer.optimizers, distributed=self.trainer.world_size > 1)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        """Return -1, which ends Lightning's epoch, once `is_epoch_complete` has been set."""
        if not self.is_epoch_complete:
            return None
        self.is_epoch_complete = False
        return -1

    def training_step(self, generate_batches: BatchGenerator, batch_idx: int) -> None:
        """Train on every batch that `generate_batches` yields.

        One training step spans many updates, because Lightning's overhead per step exceeds the
        cost of a small update.
        """
        progress = None
        diagnostics = self.diagnostics
        with ExitStack() as stack:
            if self.uses_inference and not self.backend.compiled:
                stack.enter_context(disable_reduced_precision(self.device))
            elif self.device.type == "cuda":
                stack.enter_context(use_deterministic_convolutions())
            try:
                for batch, progress in generate_batches(self):
                    if diagnostics and diagnostics.is_due(progress):
                        diagnostics.train_with_diagnostics(self, batch, progress)
                    else:
                        self.run_update(batch, progress)
            except Exception:  # an environment may fail on the actions of a diverged policy
                self._check_divergence(progress)
                raise
        self._check_divergence(progress)

    def _check_divergence(self, progress: TrainingCounters | None) -> None:
        """Raise DivergenceError before any callback can save the step. None means no update."""
        if progress is not None:
            for learner in self.learners.values():
                learner.check_divergence(progress)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["metric_sums"] = self.metric_sums
        checkpoint["network_signatures"] = collect_signatures(self)
        if self.checkpoint_hooks:
            self.checkpoint_hooks.write_metadata(checkpoint)

    # Using a trained module

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        *,
        strict: bool | None = None,
        weights_only: bool | None = None,
    ) -> Self:
        """Return the trained module in a checkpoint of any format.

        Args:
            checkpoint_path: A checkpoint file, or a run directory.
            map_location: The module's device. None is the CPU.
            strict: Has no effect, since loading is always strict.
            weights_only: Has no effect, since pickled code never runs.
        """
        module = import_object(AGENT_LOADER)(checkpoint_path).module
        if not isinstance(module, cls):
            raise BadInputError(
                f"{checkpoint_path} holds a {type(module).__name__}, not a {cls.__name__}."
            )
        module.to(map_location or "cpu").setup_backend()
        return module

    def forward(self, observations: Any) -> torch.Tensor:
        """Return the network's outputs, with autograd and without sampling.

        Args:
            observations: Raw observations, with a leading batch axis. For a Dict or Tuple space,
                a dict or tuple of such batches.

        Returns:
            Q-values, logits, or the means of continuous actions before squashing and scaling.
            Shape [batch, actions].
        """
        is_trained_elsewhere = self._trainer is not None and self.trainer.state.finished
        if is_trained_elsewhere and not self.learners and self.preprocessor.uses_statistics:
            raise BadInputError(
                "This module was trained in other processes, which kept its observation "
                "statistics. Use load_from_checkpoint."
            )
        flat = self.online.flat
        return self.forward_inputs(self.preprocessor(observations, flat.device).to(flat.dtype))
