"""Computes and applies the gradient of one parameter vector, for every algorithm and rule."""

import math
from collections.abc import Callable, Iterable

import torch
import torch.distributed as dist

from inferl.datamodules.interface import TrainingCounters
from inferl.errors import DivergenceError
from inferl.modules.backend import ops
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.parameters import FlatParameters
from inferl.modules.objectives.losses import OutputLoss
from inferl.modules.optimization.optimizers import OptimizerStep
from inferl.modules.rules.interface import LearningRule, compute_gradients, is_scheduled
from inferl.modules.rules.registry import list_effective_keys, make_rule
from inferl.modules.rules.settings import RuleSettings
from inferl.modules.settings import OptimSettings

# The layout of a learner's metric vector. Checkpoints store sums in this order.
LOSS_INDEX = 0
ENERGY_INDEX = 1
GRADIENT_NORM_INDEX = 2
UPDATE_COUNT_INDEX = 3
METRIC_VECTOR_SIZE = 4
METRIC_INDICES = {"loss": LOSS_INDEX, "energy": ENERGY_INDEX, "gradient_norm": GRADIENT_NORM_INDEX}

# The metric vector precedes the gradient in one buffer, so that one all-reduce sums both. Padding
# it to 16 elements keeps the gradient aligned for SIMD loads.
GRADIENT_OFFSET = 16


def get_buffer_size(parameters: FlatParameters) -> int:
    """Return the length of a learner's buffer, padded so that another one can follow it."""
    return GRADIENT_OFFSET * (1 + math.ceil(len(parameters.flat) / GRADIENT_OFFSET))


def get_metric_prefix(learner_name: str) -> str:
    """Return the prefix of a learner's metric names, such as `critic_`."""
    return "" if learner_name == "online" else f"{learner_name}_"


def compute_metric_means(metric_sums: torch.Tensor) -> dict[str, float]:
    """Return the means per update of one learner's `metric_sums`, or {} before any update."""
    sums = metric_sums.tolist()
    update_count = sums[UPDATE_COUNT_INDEX]
    if not update_count:
        return {}
    return {name: sums[index] / update_count for name, index in METRIC_INDICES.items()}


@portable
def _select_loss_rows(loss: OutputLoss, rows: Array) -> OutputLoss:
    return loss.select_rows(rows)


@portable
def _accumulate_metrics(gradient: Array, metrics: Array, metric_sums: Array) -> Array:
    """Complete `metrics`, add it to `metric_sums`, and return the L2 norm of `gradient`."""
    gradient_norm = ops.compute_l2_norm(gradient)
    metrics[GRADIENT_NORM_INDEX] = gradient_norm
    metrics[UPDATE_COUNT_INDEX:] = 1  # for a single index, torch would copy 1 from the host
    for i in ops.iterate_elements(metric_sums):
        metric_sums[i] += metrics[i]
    return gradient_norm


class Learner:
    """Trains one `FlatParameters` with a learning rule and an optimizer.

    Args:
        parameters: The parameters to train, after their `setup_backend`.
        rule: Selects the learning rule.
        optim: The settings of `optimizer`.
        optimizer: Optimizes `parameters.flat`. Any saved state must be loaded already.
        metric_sums: Accumulates the metrics of each update. Shape [METRIC_VECTOR_SIZE].
        buffer: Zeros that hold the metrics and the gradient. Shape [get_buffer_size(parameters)].
        distributed: Whether to sum gradients over ranks.

    Attributes:
        gradient: `parameters.flat.grad` as a back-end array.
        pre_update_hook: Receives the inputs and the loss before each gradient is computed.
        defers_step: If set, `update` only computes this rank's gradient. The caller sums `buffer`
            over the ranks, and calls `finish_update`.
    """

    def __init__(
        self,
        parameters: FlatParameters,
        rule: RuleSettings,
        optim: OptimSettings,
        optimizer: torch.optim.Optimizer,
        metric_sums: torch.Tensor,
        buffer: torch.Tensor,
        *,
        distributed: bool,
    ) -> None:
        self.parameters = parameters
        self.pre_update_hook: Callable[[Array, OutputLoss], None] | None = None
        self.defers_step = False
        self._backend = parameters.backend
        self._rule_settings = rule
        self._rule = make_rule(rule)
        self._is_scheduled = is_scheduled(self._rule)
        self._optim = optim

        view_tensor = self._backend.view_tensor
        parameters.flat.grad = buffer[GRADIENT_OFFSET : GRADIENT_OFFSET + len(parameters.flat)]
        self.gradient = view_tensor(parameters.flat.grad)
        self._sampled_gradient = self.gradient[: parameters.sampled_parameter_count]
        self._metrics = view_tensor(buffer[:METRIC_VECTOR_SIZE])
        self._metric_sums = view_tensor(metric_sums)
        # The learning rule's results: the metrics and the sampled network's gradient.
        rule_results = buffer[: GRADIENT_OFFSET + parameters.sampled_parameter_count]
        self._rule_results = view_tensor(rule_results)
        self._allreduce_buffer = rule_results if distributed else None

        self._step_optimizer = OptimizerStep(optim, optimizer, self._backend).step

    def update(
        self, inputs: Array, loss: OutputLoss, progress: TrainingCounters, nudge: Array = 1.0
    ) -> None:
        """Call `compute_gradient`, then `apply_gradient`, for each of the rule's steps."""
        if self.defers_step:
            self._compute_local_gradient(inputs, loss, progress, nudge, None)
            return
        steps: Iterable[LearningRule | None] = (None,)
        if self._is_scheduled:
            network = self.parameters.network
            steps = self._rule.schedule_steps(self._backend, network, inputs, progress.updates)
        for step_rule in steps:
            self.compute_gradient(inputs, loss, progress, nudge, step_rule)
            self.apply_gradient(progress)

    def finish_update(self, progress: TrainingCounters) -> None:
        """Take the step that `update` has deferred."""
        self.parameters.transform_gradient(progress.updates, self.gradient)
        self.apply_gradient(progress)

    def compute_gradient(
        self,
        inputs: Array,
        loss: OutputLoss,
        progress: TrainingCounters,
        nudge: Array = 1.0,
        step_rule: LearningRule | None = None,
    ) -> None:
        """Overwrite `gradient` with the learning rule's gradient, summed over rows and ranks.

        Args:
            inputs: This rank's shard of the batch. Shape [members * batch, inputs].
            loss: The loss of each row of `inputs`.
            progress: `progress.updates` is the key of a posterior's weight sample.
            nudge: A factor that `loss` already includes, and that should affect inference only.
                The gradient, the loss and the energy are divided by it.
            step_rule: One step of a `ScheduledRule`. It may hold state for each row of `inputs`.
        """
        self._compute_local_gradient(inputs, loss, progress, nudge, step_rule)
        if self._allreduce_buffer is not None:
            dist.all_reduce(self._allreduce_buffer)
        self.parameters.transform_gradient(progress.updates, self.gradient)

    def _compute_local_gradient(
        self,
        inputs: Array,
        loss: OutputLoss,
        progress: TrainingCounters,
        nudge: Array,
        step_rule: LearningRule | None,
    ) -> None:
        parameters = self.parameters
        if self.pre_update_hook:
            self.pre_update_hook(inputs, loss)
        parameters.sample_network(progress.updates)
        if step_rule is not None:
            self._write_rule_results(step_rule, inputs, loss)
        elif microbatches := parameters.architecture.split_microbatches(len(inputs)):
            self._accumulate_microbatches(microbatches, inputs, loss)
        else:
            self._write_rule_results(self._rule, inputs, loss)
        if not isinstance(nudge, float) or nudge != 1:
            results = self._rule_results  # `*=` on the attribute would rebind it during a trace
            results *= 1 / nudge

    def apply_gradient(self, progress: TrainingCounters) -> None:
        """Record the update's metrics, clip `gradient`, and step the optimizer.

        Raises:
            DivergenceError: On Numba, if `gradient` is not finite. On torch, where reading its norm
                would block the host, it is replaced by zeros, and `check_divergence` raises.
        """
        norm = self._backend.call(
            _accumulate_metrics, self.gradient, self._metrics, self._metric_sums
        )
        max_norm = self._optim.clip_norm
        if not self._backend.compiled:
            if max_norm is not None:
                self.gradient.mul_((max_norm / norm).clamp(max=1))
            self.gradient.masked_fill_(~(norm < math.inf), 0)
        elif not math.isfinite(norm):
            raise self._make_divergence_error("gradient", progress)
        elif max_norm is not None and norm > max_norm:
            self.gradient *= max_norm / norm
        self._step_optimizer(self._optim.compute_lr(progress.steps))
        self.parameters.refresh_derived_arrays()

    def check_divergence(self, progress: TrainingCounters) -> None:
        """Raise DivergenceError if a parameter, or a gradient in the metrics, is not finite."""
        if not math.isfinite(self._metric_sums[GRADIENT_NORM_INDEX]):
            raise self._make_divergence_error("gradient", progress)
        if not math.isfinite(self._backend.call(ops.compute_l2_norm, self.parameters.values)):
            raise self._make_divergence_error("parameters", progress)

    def _accumulate_microbatches(
        self, microbatches: list[slice], inputs: Array, loss: OutputLoss
    ) -> None:
        row_indices = self._backend.call(ops.arange_rows, inputs)
        total = 0
        for rows in microbatches:
            microbatch_loss = self._backend.call(_select_loss_rows, loss, row_indices[rows])
            self._write_rule_results(self._rule, inputs[rows], microbatch_loss)
            total = total + self._rule_results
        self._rule_results[:] = total

    def _write_rule_results(self, rule: LearningRule, inputs: Array, loss: OutputLoss) -> None:
        """Write the sampled network's gradient, and the summed loss and energy."""
        network = self.parameters.sampled_network
        self._metrics[LOSS_INDEX], self._metrics[ENERGY_INDEX] = self._backend.call(
            compute_gradients, rule, network, inputs, loss, self._sampled_gradient
        )

    def _make_divergence_error(self, quantity: str, progress: TrainingCounters) -> DivergenceError:
        rule = self._rule_settings
        cause = "The weights or the targets have probably grown without bound."
        advice = f"Lower optim.lr (now {self._optim.lr:g}) or set optim.clip_norm."
        keys = list_effective_keys(rule)
        if "rate" in keys and not ("rate_control" in keys and rule.rate_control == "backtrack"):
            cause = f"Inference is probably unstable at rule.rate={rule.rate:g}."
            remedy = "Use rule.rate_control=backtrack" if "rate_control" in keys else "Lower it"
            advice = f"{remedy}, or use the sequential solver. Or: {advice}"
        return DivergenceError(
            f"Training diverged: non-finite {quantity} by step {progress.steps} "
            f"(update {progress.updates}). {cause} {advice}"
        )
