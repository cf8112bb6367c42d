"""Deep Q-learning (Mnih et al., 2015) and double DQN (van Hasselt et al., 2016).

Both regress Q(s, a) onto the TD target

    y = r + γ Q_target(s', argmax_a' Q_selector(s', a')),

where the selector is the target network in DQN, and the online network in double DQN. The argmax
is over the allowed actions. An action with several factors has one Q-value per combination.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from inferl.datamodules.interface import (
    ExplorationContext,
    MaskedTransitions,
    NetworkSpec,
    SupervisedBatch,
    TrainingCounters,
    Transitions,
    split_masks,
)
from inferl.modules.algorithm import Algorithm
from inferl.modules.backend import ops
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.factory import make_architecture
from inferl.modules.networks.network import Network, compute_outputs
from inferl.modules.networks.parameters import FlatParameters
from inferl.modules.objectives.factorized import apply_masks, combine_masks
from inferl.modules.objectives.losses import (
    ActionValueLoss,
    OutputLoss,
    SquaredErrorLoss,
    validate_sample_shapes,
)
from inferl.modules.rules.settings import RuleSettings
from inferl.modules.settings import NetSettings, OptimSettings, QSettings

_get_constant_array = lru_cache(maxsize=8)(np.full)  # callers must not modify the cached array


@portable
def compute_td_targets(
    reward: Array, discount: Array, selector_q_values: Array, next_q_values: Array
) -> Array:
    """Return reward + discount * next_q_values[argmax selector_q_values]. Shape [batch].

    Args:
        reward: The n-step reward. Shape [batch].
        discount: γⁿ, or 0 after termination. Shape [batch].
        selector_q_values: Select the next action. Shape [batch, actions].
        next_q_values: Evaluate that action. Shape [batch, actions].
    """
    next_action = ops.argmax_rows(selector_q_values)
    return reward + discount * ops.gather_columns(next_q_values, next_action)


@portable
def compute_clamped_targets(
    network: Network, inputs: Array, action: Array, td_targets: Array
) -> Array:
    """Return the Q-values [batch, actions], with each row's `action` set to its TD target."""
    return ops.scatter_columns(compute_outputs(network, inputs), action, td_targets)


class DQN(Algorithm):
    """Q-learning with a target network and ε-greedy exploration."""

    settings: QSettings
    double_q = False
    supports_graphs = True

    def __init__(
        self,
        settings: QSettings,
        net: NetSettings,
        rule: RuleSettings,
        optim: OptimSettings,
        spec: NetworkSpec,
        seed: int,
    ) -> None:
        super().__init__(net, rule, optim)
        self.settings = settings
        self.factor_sizes = spec.action_factors or (spec.actions,)
        self.action_count = spec.count_joint_actions()
        spec = spec._replace(actions=self.action_count, action_factors=())
        self.online = self.make_parameters(spec, seed)
        self.target = self.make_parameters(spec, seed).requires_grad_(False)
        self.target_update_count = torch.zeros(1, dtype=torch.float64)

    def make_parameters(self, spec: NetworkSpec, seed: int) -> FlatParameters:
        """Initialize one Q-network."""
        architecture = make_architecture(self.net, spec, spec.actions)
        generator = torch.Generator().manual_seed(seed)
        initial_values = architecture.initialize_parameters(generator, self.net.init)
        return FlatParameters(architecture, initial_values)

    def setup_backend(self, *, mixed_precision: bool = False) -> None:
        super().setup_backend(mixed_precision=mixed_precision)
        self.target_update_count = self.target_update_count.to(self.device)
        self._target_update_count = self.backend.view_tensor(self.target_update_count)

    def predict_values(self, observations: np.ndarray) -> np.ndarray:
        return self.online.predict_outputs(observations)

    def get_output_name(self) -> str | None:
        return "q_values"

    def mask_outputs(self, outputs: Array, masks: Array) -> Array:
        return apply_masks(outputs, combine_masks(masks, self.factor_sizes))

    def select_greedy_actions(
        self, observations: np.ndarray, masks: np.ndarray | None = None
    ) -> list[int]:
        q_values = self.predict_values(observations)
        if masks is not None:
            q_values = self.mask_outputs(q_values, masks)
        return list(q_values.argmax(1).tolist())

    def explore(self, context: ExplorationContext) -> list[int]:
        """Return an ε-greedy action for each environment."""
        progress = context.progress
        epsilon = self.settings.epsilon.compute_epsilon(progress.steps, progress.episodes)
        variates = [context.random.random() for _ in range(len(context.observations))]
        if context.action_masks is not None:
            return self._explore_allowed_actions(context, variates, epsilon)
        greedy_actions = []
        if max(variates) >= epsilon:
            greedy_actions = self.compute_exploration_q_values(context).argmax(1).tolist()
        # A variate below epsilon is uniform on [0, epsilon), so it also selects the random action.
        return [
            int(variate / epsilon * self.action_count) if variate < epsilon else greedy_actions[i]
            for i, variate in enumerate(variates)
        ]

    def _explore_allowed_actions(
        self, context: ExplorationContext, variates: list[float], epsilon: float
    ) -> list[int]:
        is_random = max(variates) < epsilon
        q_values = np.empty(0) if is_random else self.compute_exploration_q_values(context)
        actions = []
        for index, mask in enumerate(combine_masks(context.action_masks, self.factor_sizes)):
            (allowed,) = mask.nonzero()
            if variates[index] < epsilon:
                actions.append(int(allowed[int(variates[index] / epsilon * len(allowed))]))
            else:
                actions.append(int(allowed[q_values[index, allowed].argmax()]))
        return actions

    def compute_exploration_q_values(self, context: ExplorationContext) -> np.ndarray:
        """Return the Q-values that `explore` maximizes. Shape [environments, actions]."""
        return self.backend.to_numpy(self.run_exploration(context.observations))

    def learn(self, batch: Transitions | SupervisedBatch, progress: TrainingCounters) -> None:
        if isinstance(batch, Transitions):
            self.train_on_transitions(batch, progress)
        else:
            self.train_on_q_values(batch, progress)

    def train_on_transitions(self, batch: Transitions, progress: TrainingCounters) -> None:
        """Regress the Q-value of each row's action onto its TD target."""
        self.update_target_network(progress)
        if batch.action.ndim == 2:
            batch = self._separate_masks(batch)
        backend = self.backend
        settings = self.settings
        td_targets = backend.per_row(self.targets(batch, progress))
        weights = backend.per_row(self.row_weights(batch))
        validate_sample_shapes(batch.action, targets=td_targets, weights=weights)
        inputs = backend.as_float_array(batch.observation)
        action = backend.as_index_array(batch.action)
        loss: OutputLoss
        if settings.loss == "clamp":
            network = self.online.sample_network(progress.updates)
            targets = backend.call(compute_clamped_targets, network, inputs, action, td_targets)
            loss = SquaredErrorLoss(targets, weights)
        else:
            huber_delta = settings.huber_delta if settings.loss == "huber" else math.inf
            loss = ActionValueLoss(action, td_targets, weights, huber_delta)
        self.learners["online"].update(inputs, loss, progress)

    def _separate_masks(self, batch: Transitions) -> MaskedTransitions:
        """Move the masks of the next observations, which replay stores in `action`."""
        indices, masks = split_masks(batch.action, sum(self.factor_sizes))
        masks = self.backend.as_index_array(combine_masks(masks, self.factor_sizes))
        # For NumPy, `flatten` makes the contiguous copy that kernels take.
        return MaskedTransitions.from_transitions(batch._replace(action=indices.flatten()), masks)

    def train_on_q_values(self, batch: SupervisedBatch, progress: TrainingCounters) -> None:
        """Regress every action's Q-value onto `batch.values`."""
        backend = self.backend
        weights = backend.per_row(self.row_weights(batch))
        loss = SquaredErrorLoss(backend.as_float_array(batch.values), weights)
        self.learners["online"].update(backend.as_float_array(batch.observation), loss, progress)

    def update_target_network(self, progress: TrainingCounters) -> None:
        """Apply the Polyak updates scheduled up to environment step `progress.steps - 1`.

        One update is scheduled every `algo.target_every` steps. With fixed online parameters,
        n updates with coefficient `tau` equal one with coefficient 1 - (1 - tau)ⁿ.
        """
        scheduled_count = (progress.steps - 1) // self.settings.target_every
        applied_count = self._target_update_count
        pending_count = scheduled_count - applied_count[0]
        if isinstance(progress.steps, torch.Tensor) or not self.backend.is_host:  # cannot branch
            pending_count = pending_count.clamp(min=0)
        elif pending_count <= 0:
            return
        polyak_tau = 1 - (1 - self.settings.tau) ** pending_count
        self.backend.call(ops.lerp_in_place, self.target.values, self.online.values, polyak_tau)
        self.target.refresh_derived_arrays()
        applied_count += pending_count

    def targets(self, batch: Transitions, progress: TrainingCounters) -> Array:
        """Return the TD targets, as a NumPy or back-end array. Shape [batch]."""
        backend = self.backend
        reward = backend.per_row(batch.reward)
        discount = backend.per_row(batch.discount)
        selector_q_values, next_q_values = self.next_values(batch, progress)
        return backend.call(compute_td_targets, reward, discount, selector_q_values, next_q_values)

    def next_values(self, batch: Transitions, progress: TrainingCounters) -> tuple[Array, Array]:
        """Return the Q-values that select the next action, and those that evaluate it.

        Both are back-end arrays with shape [batch, actions]. Masked actions have MASKED_VALUE.
        """
        selector_q_values, next_q_values = self.compute_next_q_values(batch, progress)
        if not isinstance(batch, MaskedTransitions):
            return selector_q_values, next_q_values
        mask = batch.next_action_mask
        return apply_masks(selector_q_values, mask), apply_masks(next_q_values, mask)

    def compute_next_q_values(
        self, batch: Transitions, progress: TrainingCounters
    ) -> tuple[Array, Array]:
        """Return `next_values` before masking."""
        backend = self.backend
        inputs = backend.as_float_array(batch.next_observation)
        next_q_values = backend.call(compute_outputs, self.target.network, inputs)
        if self.double_q:
            return backend.call(compute_outputs, self.online.network, inputs), next_q_values
        return next_q_values, next_q_values

    def row_weights(self, batch: Transitions | SupervisedBatch) -> Array:
        """Return each sample's weight in the loss. Shape [batch]. Do not modify it in place."""
        weight = 1 / self.settings.batch_size if self.settings.reduction == "mean" else 1.0
        row_count = len(batch.observation)
        if isinstance(batch.observation, np.ndarray):
            return _get_constant_array(row_count, weight)
        return self.online.values.new_full((row_count,), weight)

    def metrics(self, progress: TrainingCounters) -> dict[str, float]:
        epsilon = self.settings.epsilon.compute_epsilon(progress.steps, progress.episodes)
        return {**super().metrics(progress), "epsilon": epsilon}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["target_update_count"] = int(self.target_update_count)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.target_update_count.fill_(checkpoint["target_update_count"])


class DoubleDQN(DQN):
    """The online network selects the next action, and the target network evaluates it."""

    double_q = True
