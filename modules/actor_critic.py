"""Advantage actor-critic (Mnih et al., 2016) and PPO (Schulman et al., 2017).

The actor and the critic are separate networks, and both are trained by the run's learning rule.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from inferl.datamodules.interface import Minibatch, NetworkSpec, TrainingCounters
from inferl.modules.backend.dispatch import get_array_module
from inferl.modules.networks.factory import make_architecture
from inferl.modules.networks.parameters import FlatParameters
from inferl.modules.objectives.losses import ScalarSquaredErrorLoss
from inferl.modules.policy_gradient import PolicyGradientAlgorithm
from inferl.modules.rules.settings import RuleSettings
from inferl.modules.settings import (
    A2CSettings,
    NetSettings,
    OptimSettings,
    PPOSettings,
)


class A2C(PolicyGradientAlgorithm):
    """The actor minimizes -A log π, and the critic regresses V(s) onto the λ-return."""

    settings: A2CSettings
    has_value_function = True
    supports_graphs = True

    def __init__(
        self,
        settings: A2CSettings,
        net: NetSettings,
        rule: RuleSettings,
        optim: OptimSettings,
        spec: NetworkSpec,
        seed: int,
    ) -> None:
        super().__init__(settings, net, rule, optim, spec, seed)
        critic_net = settings.critic.resolve_network_settings(net)
        architecture = make_architecture(critic_net, spec, output_size=1)
        generator = torch.Generator().manual_seed(seed + 1)
        initial_values = architecture.initialize_parameters(generator, net.init)
        self.critic = FlatParameters(architecture, initial_values)
        critic_lr = settings.critic.lr
        critic_optim = optim if critic_lr is None else replace(optim, lr=critic_lr)
        self.optimizer_settings["critic"] = critic_optim

    def predict_values(self, observations: np.ndarray) -> np.ndarray:
        return self.critic.predict_outputs(observations)[:, 0]

    def copy_critic(self) -> torch.nn.Module | None:
        return self.critic.to_torch_module()

    def learn(self, batch: Minibatch, progress: TrainingCounters) -> None:
        observations, action, advantage, old_log_prob, value_target, batch_size = batch
        self.improve(observations, action, advantage, old_log_prob, batch_size, progress)

        backend = self.backend
        # The loss is ½ weight (V - target)², so 2 / batch_size gives the mean squared error.
        weight = 2 / batch_size if self.settings.critic.loss == "mse" else 1.0
        value_loss = ScalarSquaredErrorLoss(
            backend.as_float_array(value_target.reshape(-1, 1)),
            backend.per_row(get_array_module(value_target).full_like(value_target, weight)),
        )
        self.learners["critic"].update(backend.as_float_array(observations), value_loss, progress)


class PPO(A2C):
    """The actor minimizes -min(r A, clip(r, 1 - ε, 1 + ε) A), for the ratio r = π / π_old."""

    settings: PPOSettings
    uses_importance_ratio = True

    def log_ratio_limits(self) -> tuple[float, float]:
        return math.log(1 - self.settings.clip), math.log(1 + self.settings.clip)
