"""The base class of policy methods: a categorical, factorized or Gaussian policy, and its update.

Each method minimizes -A log π(a|s) - β H(π(·|s)), for its advantages A and the entropy bonus β.
PPO replaces log π with the clipped importance ratio.
"""

import math
from bisect import bisect
from itertools import accumulate

import numpy as np
import torch

from inferl.datamodules.interface import Actions, ExplorationContext, NetworkSpec, TrainingCounters
from inferl.modules.algorithm import Algorithm
from inferl.modules.backend.dispatch import get_array_module
from inferl.modules.backend.portable import Array
from inferl.modules.networks.factory import make_architecture
from inferl.modules.networks.parameters import FlatParameters
from inferl.modules.objectives.distributions import (
    Categorical,
    Distribution,
    Normal,
    compute_log_probs,
)
from inferl.modules.objectives.factorized import FactorLayout
from inferl.modules.objectives.losses import OutputLoss, PolicyLoss, validate_sample_shapes
from inferl.modules.rules.settings import RuleSettings
from inferl.modules.settings import NetSettings, OptimSettings, PolicySettings

# For A < 0, -A log π has no minimum, so inference could diverge. The loss is therefore constant
# once log π has decreased by this many nats. Backprop reaches that only after several updates.
MAX_LOG_PROB_DECREASE = 1.0
UNBOUNDED_LOG_RATIO = 1e9
MAX_NUDGE_LOG_STD = 15  # bounds |log σ| in the nudge factor, which keeps it within float32


class _MaskedTanh(torch.nn.Module):
    """Applies tanh to the columns where `mask` is true."""

    def __init__(self, mask: torch.Tensor) -> None:
        super().__init__()
        self.mask = torch.nn.Buffer(mask)

    def forward(self, output: torch.Tensor) -> torch.Tensor:
        return torch.where(self.mask, output.tanh(), output)


class PolicyGradientAlgorithm(Algorithm):
    """`online` holds the policy network, followed by the log std of each continuous action."""

    settings: PolicySettings
    uses_importance_ratio = False
    has_value_function = False

    def __init__(
        self,
        settings: PolicySettings,
        net: NetSettings,
        rule: RuleSettings,
        optim: OptimSettings,
        spec: NetworkSpec,
        seed: int,
    ) -> None:
        super().__init__(net, rule, optim)
        self.settings = settings
        self.continuous = spec.continuous
        self.is_factorized = bool(spec.action_factors)
        self.factor_sizes = spec.action_factors or (spec.actions,)
        # tanh would confine an unbounded action dimension to an arbitrary interval.
        self.squash_mask: np.ndarray | None = None
        if settings.squash_mean and spec.unbounded_actions:
            self.squash_mask = ~np.isin(np.arange(spec.actions), spec.unbounded_actions)
        architecture = make_architecture(net, spec, spec.actions)
        generator = torch.Generator().manual_seed(seed)
        network_parameters = architecture.initialize_parameters(generator, net.init)
        architecture.scale_output(network_parameters, settings.output_scale)
        log_std_count = spec.actions if self.continuous else 0
        log_std = torch.full((log_std_count,), math.log(settings.initial_std))
        self.online = FlatParameters(architecture, torch.cat([network_parameters, log_std]))

    def setup_backend(self, *, mixed_precision: bool = False) -> None:
        super().setup_backend(mixed_precision=mixed_precision)
        mask = self.squash_mask
        self._squash_weights = None if mask is None else self.backend.as_float_array(mask)
        self._factors = FactorLayout(self.factor_sizes, self.backend)

    @property
    def log_std(self) -> Array:
        """A back-end view with shape [actions], which is empty for discrete actions."""
        return self.online.values[self.online.architecture.parameter_count :]

    def select_greedy_actions(
        self, observations: np.ndarray, masks: np.ndarray | None = None
    ) -> Actions:
        output = self.online.predict_outputs(observations)
        return (
            self._compute_mean(output) if self.continuous else self._select_indices(output, masks)
        )

    def _select_indices(
        self, logits: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator | None = None
    ) -> Actions:
        indices = self._factors.select_indices(logits, masks, rng)
        return indices if self.is_factorized else list(indices[:, 0].tolist())

    def _compute_mean(self, output: np.ndarray) -> np.ndarray:
        """Map the network's `output` to the mean of continuous actions. Shape [batch, actions]."""
        if self.squash_mask is not None:
            return np.where(self.squash_mask, np.tanh(output), output)
        return np.tanh(output) if self.settings.squash_mean else output

    def explore(self, context: ExplorationContext) -> Actions:
        """Sample an action from the policy for each environment."""
        rng = context.random
        output = self.backend.to_numpy(self.run_exploration(context.observations))
        if self.is_factorized or context.action_masks is not None:
            return self._select_indices(output, context.action_masks, rng)
        if not self.continuous:
            return [_sample_categorical(logits, rng.random()) for logits in output.tolist()]
        mean = self._compute_mean(output)
        std = np.exp(self.backend.to_numpy(self.log_std))
        return np.asarray(mean + std * rng.standard_normal(mean.shape), np.float32)

    def to_torch_module(self) -> torch.nn.Module:
        modules = self.online.to_torch_module()
        if self.squash_mask is not None:
            modules.append(_MaskedTanh(torch.tensor(self.squash_mask, device=self.device)))
        elif self.continuous and self.settings.squash_mean:
            modules.append(torch.nn.Tanh())
        return modules

    def get_output_name(self) -> str | None:
        return None if self.continuous else "logits"

    def make_distribution(self, action: Array) -> Distribution:
        """Return the policy's distribution, bound to the `action` field of a batch."""
        backend = self.backend
        if not self.continuous:
            if action.ndim == 2:
                return self._factors.make_distribution(action)
            return Categorical(backend.as_index_array(action))
        is_squashed = self.settings.squash_mean
        return Normal(
            backend.as_float_array(action), self.log_std, is_squashed, self._squash_weights
        )

    def compute_log_probs(self, observations: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Return log π(action | observation) in float64. Shape [batch]."""
        return self.backend.to_numpy(self.evaluate_actions(observations, action)).astype(np.float64)

    def evaluate_actions(self, observations: np.ndarray, action: np.ndarray) -> Array:
        """Return log π(action | observation) as a back-end array. Shape [batch]."""
        output = self.online.compute_outputs(observations)
        return self.backend.call(compute_log_probs, self.make_distribution(action), output)

    def improve(
        self,
        observations: Array,
        action: Array,
        advantage: Array,
        old_log_prob: Array,
        batch_size: int,
        progress: TrainingCounters,
    ) -> None:
        """Update the policy once on this rank's shard of a batch.

        Args:
            observations: Shape [rows, inputs].
            action: Rows of the batch's `action`, which include any masks.
            advantage: Shape [rows].
            old_log_prob: log π(action) before the first update on this data. Shape [rows].
            batch_size: The number of rows over all ranks.
            progress: The run's step, episode and update counts.
        """
        validate_sample_shapes(action, advantages=advantage, old_log_probs=old_log_prob)
        settings = self.settings
        backend = self.backend
        weight = 1 / batch_size if settings.reduction == "mean" else settings.rho
        nudge = self.compute_nudge_factor() if self.uses_inference else 1.0
        advantage = backend.per_row(np.asarray(advantage, float) if backend.compiled else advantage)
        array_module = get_array_module(advantage)
        lower_limit, upper_limit = self.log_ratio_limits()
        lower_limits = array_module.full_like(advantage, lower_limit)
        loss = PolicyLoss(
            self.make_distribution(action),
            nudge * weight * advantage,
            backend.per_row(old_log_prob),
            array_module.where(advantage < 0, lower_limits, upper_limit),
            array_module.zeros_like(advantage) + nudge * settings.entropy_bonus / batch_size,
            self.uses_importance_ratio,
            settings.entropy_bonus > 0,
        )
        self.learners["online"].update(backend.as_float_array(observations), loss, progress, nudge)

    def log_ratio_limits(self) -> tuple[float, float]:
        """Return the lower and upper bounds of log(π / π_old), beyond which the loss is clipped."""
        return -MAX_LOG_PROB_DECREASE, UNBOUNDED_LOG_RATIO

    def compute_nudge_factor(self) -> Array:
        """Return the factor that scales the policy loss during predictive coding's inference.

        A Gaussian policy's output gradient is proportional to 1 / σ², so its factor includes σ².
        """
        if self.settings.nudge is None:
            return 1.0
        if not self.continuous:
            return self.settings.nudge
        if not self.backend.compiled:
            limit = MAX_NUDGE_LOG_STD
            return self.settings.nudge * (2 * self.log_std.mean().clamp(-limit, limit)).exp()
        mean_log_std = float(self.log_std.sum()) / len(self.log_std)
        clipped_log_std = min(max(mean_log_std, -MAX_NUDGE_LOG_STD), MAX_NUDGE_LOG_STD)
        return self.settings.nudge * math.exp(2 * clipped_log_std)

    def get_inference_loss(self, loss: OutputLoss) -> OutputLoss:
        if self.uses_inference or not isinstance(loss, PolicyLoss):  # a critic has no nudge
            return loss
        nudge = self.compute_nudge_factor()
        return loss._replace(
            advantage=nudge * loss.advantage, entropy_coefficient=nudge * loss.entropy_coefficient
        )

    def metrics(self, progress: TrainingCounters) -> dict[str, float]:
        metrics = super().metrics(progress)
        if self.continuous:
            metrics["action_std"] = float(np.exp(self.backend.to_numpy(self.log_std)).mean())
        return metrics


def _sample_categorical(logits: list[float], uniform_variate: float) -> int:
    """Invert the CDF of softmax(`logits`). For one short row, lists are faster than NumPy."""
    max_logit = max(logits)
    cumulative_weights = list(accumulate([math.exp(logit - max_logit) for logit in logits]))
    return bisect(cumulative_weights, uniform_variate * cumulative_weights[-1], hi=len(logits) - 1)
