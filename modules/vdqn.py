"""Variational DQN (Tang and Kucukelbir, 2017) and its double variant (Bell-Thomas, 2020).

The agent explores by Thompson sampling: it acts greedily under weights sampled from the posterior.
With randomized prior functions (Osband et al., 2018), each ensemble member adds a fixed random
network p to its trainable network f, and regresses

    f(s, a) + p(s, a)  onto  r + γ max_a' (f_target + p)(s', a').
"""

from statistics import NormalDist
from typing import Any

import numpy as np
import torch

from inferl.datamodules.interface import (
    ExplorationContext,
    NetworkSpec,
    TrainingCounters,
    Transitions,
)
from inferl.modules.backend import ops
from inferl.modules.backend.dispatch import get_array_module
from inferl.modules.backend.portable import Array
from inferl.modules.dqn import DQN
from inferl.modules.networks.factory import make_architecture
from inferl.modules.networks.network import Network, compute_outputs
from inferl.modules.networks.noise_table import hash_to_offsets
from inferl.modules.networks.parameters import FlatParameters
from inferl.modules.networks.posterior import GaussianPosterior
from inferl.modules.settings import VariationalSettings

STD_SAMPLE_COUNT = 1024  # per ensemble member
# These separate the noise keys of bootstrap masks, per-row samples and weight samples.
MASK_KEY_OFFSET = 2**40
ROW_KEY_OFFSET = 2**41
ROW_KEY_MASK = 2**62 - 1


class _EnsembleMean(torch.nn.Module):
    """The mean over members, each of which is the sum of its network and any prior function."""

    def __init__(self, networks: list[torch.nn.Module], ensemble_size: int) -> None:
        super().__init__()
        self.networks = torch.nn.ModuleList(networks)
        self.ensemble_size = ensemble_size

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = torch.stack([network(inputs) for network in self.networks])
        return outputs.sum(0) / self.ensemble_size


class VDQN(DQN):
    """DQN with a Gaussian posterior over the weights of each ensemble member."""

    settings: VariationalSettings
    online: GaussianPosterior
    target: GaussianPosterior

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.ensemble_size = self.settings.members
        self.prior_function = self._make_prior_function() if self.settings.random_prior else None

    def make_parameters(self, spec: NetworkSpec, seed: int) -> GaussianPosterior:
        architecture = make_architecture(self.net, spec, spec.actions, self.settings.members)
        generator = torch.Generator().manual_seed(seed)
        mean = architecture.initialize_parameters(generator, self.net.init)
        return GaussianPosterior(architecture, mean, self.settings, seed)

    def _make_prior_function(self) -> FlatParameters:
        architecture = self.online.architecture
        generator = torch.Generator().manual_seed(self.online.seed + 1)
        # This scheme has zero biases. Random ones would dominate the differences between states.
        parameters = architecture.initialize_parameters(generator, "lecun")
        architecture.scale_output(parameters, self.settings.random_prior)
        return FlatParameters(architecture, parameters).requires_grad_(False)

    def predict_values(self, observations: np.ndarray) -> np.ndarray:
        q_values = self._compute_member_q_values(self.online.network, observations)
        return np.asarray(self.backend.to_numpy(q_values).mean(0))

    def predict_value_std(self, observation: np.ndarray) -> np.ndarray:
        """Return each Q-value's standard deviation over weight samples and ensemble members.

        `observation` has shape [..., inputs], and the result [..., actions].
        """
        backend = self.backend
        sample_count = STD_SAMPLE_COUNT * self.ensemble_size
        inputs = backend.as_float_array(np.tile(observation, (sample_count, 1)))
        sample_offsets = hash_to_offsets(np.arange(sample_count))
        offsets = backend.as_index_array(sample_offsets.repeat(len(inputs) // sample_count))
        q_values = self.online.sample_outputs_per_row(inputs, offsets) + self._compute_prior(inputs)
        samples = backend.to_numpy(q_values).reshape(sample_count, *observation.shape[:-1], -1)
        return np.asarray(samples.std(0))

    def forward_inputs(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the mean over members of the posterior mean's values plus the prior function's."""
        tiled_inputs = inputs.repeat(self.ensemble_size, 1)
        q_values = self.online.forward(tiled_inputs)
        if self.prior_function is not None:
            q_values = q_values + self.prior_function.forward(tiled_inputs)
        return q_values.unflatten(0, (self.ensemble_size, -1)).mean(0)

    def to_torch_module(self) -> torch.nn.Module:
        networks: list[torch.nn.Module] = [
            parameters.to_torch_module(member)
            for parameters in (self.online, self.prior_function)
            if parameters is not None
            for member in range(self.ensemble_size)
        ]
        return _EnsembleMean(networks, self.ensemble_size)

    def compute_exploration_q_values(self, context: ExplorationContext) -> np.ndarray:
        """Evaluate one weight sample and one member per environment, as `algo.draw` specifies."""
        keys = context.episode_seeds
        if self.settings.draw == "step":
            keys = [int(context.random.random() * 2**31) for _ in keys]
        return self.backend.to_numpy(self.run_exploration(context.observations, np.array(keys)))

    def compute_exploration_outputs(self, observations: Array, *arguments: Array) -> Array:
        """Select each row's weight sample and member by its element of the one argument."""
        (keys,) = arguments
        q_values = []
        for index, key in enumerate(keys.tolist() if isinstance(keys, np.ndarray) else keys):
            rows = slice(index, index + 1)
            network = self.online.sample_network(key)
            member_q_values = self._compute_member_q_values(network, observations[rows])
            q_values.append(member_q_values[keys[rows] % self.ensemble_size, 0])
        return get_array_module(q_values[0]).concatenate(q_values)

    def train_on_transitions(self, batch: Transitions, progress: TrainingCounters) -> None:
        if self.ensemble_size > 1:
            row_count = len(batch.serial)
            batch = Transitions(*map(self._tile_for_members, batch))
            serial = batch.serial
            row_indices = get_array_module(serial).arange(len(serial), device=serial.device)
            # Each member's copy of a transition gets a unique serial, and so independent noise.
            batch = batch._replace(serial=serial * self.ensemble_size + row_indices // row_count)
        super().train_on_transitions(batch, progress)

    def targets(self, batch: Transitions, progress: TrainingCounters) -> Array:
        """Return the TD targets of the trainable network, which exclude the prior p(s, a)."""
        td_targets = super().targets(batch, progress)
        if self.prior_function is None:
            return td_targets
        backend = self.backend
        prior = self._compute_prior(backend.as_float_array(batch.observation))
        action = backend.as_index_array(batch.action)
        return td_targets - backend.call(ops.gather_columns, prior, action)

    def compute_next_q_values(
        self, batch: Transitions, progress: TrainingCounters
    ) -> tuple[Array, Array]:
        """Use the posterior mean, or a sample per row, as `algo.target_draw` specifies.

        The online and target networks share the noise of their pre-activations.
        """
        backend = self.backend
        inputs = backend.as_float_array(batch.next_observation)
        prior = self._compute_prior(inputs)

        def compute_q_values(posterior: GaussianPosterior) -> Array:
            if self.settings.target_draw == "mean":
                return backend.call(compute_outputs, posterior.network, inputs) + prior
            keys = batch.serial + _compute_row_key_offset(progress.updates + 1)
            offsets = backend.as_index_array(hash_to_offsets(keys))
            return posterior.sample_outputs_per_row(inputs, offsets) + prior

        next_q_values = compute_q_values(self.target)
        selector_q_values = compute_q_values(self.online) if self.double_q else next_q_values
        return selector_q_values, next_q_values

    def row_weights(self, batch: Any) -> Array:
        """Apply a fixed Bernoulli(`algo.bootstrap`) mask to each member's transitions."""
        weights = super().row_weights(batch)
        if self.settings.bootstrap == 1:
            return weights
        offsets = self.backend.as_index_array(hash_to_offsets(batch.serial + MASK_KEY_OFFSET))
        mask = self.online.noise_table[offsets] < NormalDist().inv_cdf(self.settings.bootstrap)
        return weights * (self.backend.to_numpy(mask) if isinstance(weights, np.ndarray) else mask)

    def metrics(self, progress: TrainingCounters) -> dict[str, float]:
        settings = self.settings
        posterior = self.online
        metrics = super().metrics(progress)
        if "loss" in metrics:
            batch_weight = settings.batch_size if settings.reduction == "sum" else 1
            expected_weight_sum = batch_weight * self.ensemble_size * settings.bootstrap
            metrics["bellman_error"] = 2 * metrics["loss"] / expected_weight_sum
            kl_penalty = settings.kl_weight * posterior.compute_kl_divergence()
            metrics["vi_loss"] = metrics["loss"] / settings.sigma**2 + kl_penalty
        metrics["entropy"] = posterior.compute_entropy()
        for layer, scales in enumerate(posterior.architecture.split_by_layer(posterior.scale), 1):
            metrics[f"scale_{layer}"] = scales.mean().item()
        return metrics

    def _compute_member_q_values(self, network: Network, observations: Array) -> Array:
        """Map `observations` [batch, inputs] to Q-values [members, batch, actions]."""
        inputs = self.backend.as_float_array(self._tile_for_members(observations))
        q_values = self.backend.call(compute_outputs, network, inputs) + self._compute_prior(inputs)
        return q_values.reshape(self.ensemble_size, len(observations), -1)

    def _compute_prior(self, inputs: Array) -> Array:
        """Return the prior function's outputs, or 0 if there is no prior function."""
        prior = self.prior_function
        return 0 if prior is None else self.backend.call(compute_outputs, prior.network, inputs)

    def _tile_for_members(self, rows: Array) -> Array:
        if self.ensemble_size == 1:
            return rows
        return get_array_module(rows).concatenate([rows] * self.ensemble_size)


def _compute_row_key_offset(count: Array) -> Array:
    """Return (count * ROW_KEY_OFFSET // 3) mod 2⁶², in a form that is exact in int64 too."""
    quotient, remainder = divmod(ROW_KEY_OFFSET, 3)
    return (count * quotient + count * remainder // 3) & ROW_KEY_MASK


class DoubleVDQN(VDQN):
    """The online posterior selects the next action, and the target posterior evaluates it."""

    double_q = True
