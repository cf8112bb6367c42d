"""A factorized Gaussian over the weights (Blundell et al., 2015), trained on the negative ELBO

    E_q[loss(θ)] / σ² + λ KL(q ‖ prior),    θ = mean + softplus(rho) * noise.

Under the flat prior, the KL term is the negative entropy. Any learning rule can compute the
gradient at θ. Under predictive coding, the energy replaces the loss.
"""

import math
from typing import NamedTuple

import torch

from inferl.modules.backend import ops
from inferl.modules.backend.dispatch import Backend
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks import noise_table
from inferl.modules.networks.architecture import Architecture
from inferl.modules.networks.network import Network, compute_outputs
from inferl.modules.networks.parameters import FlatParameters
from inferl.modules.settings import PosteriorSettings


@portable
def sample_outputs_locally(
    mean_network: Network, variance_network: Network, inputs: Array, table: Array, offsets: Array
) -> Array:
    """Sample a dense network's outputs by local reparameterization (Kingma et al., 2015).

    Sampling each pre-activation gives the same distribution as sampling weights for each row.

    Args:
        mean_network: Has the posterior means as its parameters.
        variance_network: Has the posterior variances as its parameters.
        inputs: Shape [rows, inputs].
        table: The noise table.
        offsets: The start of each row's noise in `table`. Shape [rows].
    """
    prediction = inputs
    noise_count = 0
    for layer in range(mean_network.count_layers()):
        activity = mean_network.apply_activation(prediction) if layer > 0 else inputs
        variance = variance_network.forward_layer(layer, activity * activity)
        mean = mean_network.forward_layer(layer, activity)
        prediction = ops.add_gaussian_noise(mean, variance, table, offsets + noise_count)
        noise_count += prediction.shape[1]
    return prediction


class PosteriorArrays(NamedTuple):
    """Back-end arrays, each with shape [parameter_count]."""

    mean: Array
    rho: Array
    scale: Array  # softplus(rho)
    scale_derivative: Array  # d scale / d rho = sigmoid(rho)


@portable
def _write_scale_and_variance(posterior: PosteriorArrays, variance: Array) -> None:
    _, rho, scale, scale_derivative = posterior
    ops.write_softplus(rho, scale_derivative, scale)
    for i in ops.iterate_elements(scale):
        variance[i] = scale[i] * scale[i]


@portable
def _write_sample(posterior: PosteriorArrays, noise: Array, sample: Array) -> None:
    mean, _, scale, _ = posterior
    for i in ops.iterate_elements(sample):
        sample[i] = mean[i] + scale[i] * noise[i]


@portable
def _write_elbo_gradient(
    posterior: PosteriorArrays,
    noise: Array,
    gradient: Array,
    likelihood_precision: float,
    kl_weight: float,
    weighted_prior_precision: float,
) -> None:
    """Overwrite `gradient` with the negative ELBO's gradient with respect to mean and rho.

    Args:
        posterior: The posterior that θ was sampled from.
        noise: The noise of θ. Shape [parameter_count].
        gradient: Starts with the loss's gradient at θ. Shape [2 * parameter_count].
        likelihood_precision: 1 / σ².
        kl_weight: λ.
        weighted_prior_precision: λ / prior_scale², or 0 for the flat prior.
    """
    mean, _, scale, scale_derivative = posterior
    mean_gradient = gradient[: len(mean)]
    rho_gradient = gradient[len(mean) :]
    data_factor = ops.cast_scalar(mean, likelihood_precision)
    entropy_factor = ops.cast_scalar(mean, kl_weight)
    prior_factor = ops.cast_scalar(mean, weighted_prior_precision)
    for i in ops.iterate_elements(mean):
        data_term = data_factor * mean_gradient[i]
        rho_gradient[i] = scale_derivative[i] * (
            data_term * noise[i] - entropy_factor / scale[i] + prior_factor * scale[i]
        )
        mean_gradient[i] = data_term + prior_factor * mean[i]


class GaussianPosterior(FlatParameters):
    """`flat` holds all the means, followed by all the rhos. `network` is the posterior mean."""

    def __init__(
        self, architecture: Architecture, mean: torch.Tensor, settings: PosteriorSettings, seed: int
    ) -> None:
        # The inverse of softplus, in a form that does not overflow.
        rho = settings.initial_scale + math.log(-math.expm1(-settings.initial_scale))
        super().__init__(architecture, torch.cat([mean, torch.full_like(mean, rho)]))
        self.sampled_parameter_count = len(mean)
        self.settings = settings
        self.seed = seed

    def setup_backend(self, backend: Backend) -> None:
        super().setup_backend(backend)
        view_tensor = backend.view_tensor
        self.mean, self.rho = self.flat.detach().chunk(2)
        self.scale = torch.empty_like(self.mean)
        self._variance = torch.empty_like(self.mean)
        self._scale_derivative = torch.empty_like(self.mean)
        self._arrays = PosteriorArrays(
            *map(view_tensor, (self.mean, self.rho, self.scale, self._scale_derivative))
        )
        table = noise_table.make_noise_table(self.seed, len(self.mean))
        self.noise_table = view_tensor(table.to(self.mean))
        self._variance_network = self._make_network(view_tensor(self._variance))
        self.sampled_network = self._make_network(view_tensor(torch.zeros_like(self.mean)))
        self.refresh_derived_arrays()

    def refresh_derived_arrays(self) -> None:
        torch.sigmoid(self.rho, out=self._scale_derivative)
        variance = self._variance_network.parameters
        self.backend.call(_write_scale_and_variance, self._arrays, variance)

    def get_noise(self, key: int) -> Array:
        """Return the noise of `sample_network(key)`. Shape [parameter_count]."""
        return self._slice_noise(noise_table.hash_to_offsets(key))

    def sample_network(self, key: int) -> Network:
        return self._reparameterize(self.get_noise(key))

    def sample_outputs_per_row(self, inputs: Array, offsets: Array) -> Array:
        """Return the outputs under an independent weight sample for each row.

        Args:
            inputs: Shape [members * batch, inputs].
            offsets: The start of each row's noise in the noise table. Shape [members * batch].
        """
        call = self.backend.call
        if self.architecture.is_dense:
            networks = (self.network, self._variance_network)
            return call(sample_outputs_locally, *networks, inputs, self.noise_table, offsets)
        # Units that share weights have correlated noise, which rules out local reparameterization.
        outputs = call(compute_outputs, self.network, inputs)
        ensemble_size = self.architecture.ensemble_size
        indices = call(ops.arange_rows, offsets)
        for rows in indices.reshape(ensemble_size, len(indices) // ensemble_size).T:
            network = self._reparameterize(self._slice_noise(offsets[rows[:1]].sum()))
            outputs[rows] = call(compute_outputs, network, inputs[rows])
        return outputs

    def transform_gradient(self, key: int, gradient: Array) -> None:
        settings = self.settings
        is_gaussian = settings.prior == "gaussian"
        self.backend.call(
            _write_elbo_gradient,
            self._arrays,
            self.get_noise(key),
            gradient,
            settings.sigma**-2,
            settings.kl_weight,
            settings.kl_weight / settings.prior_scale**2 if is_gaussian else 0.0,
        )

    def compute_entropy(self) -> float:
        """Return the posterior's entropy in nats."""
        standard_normal_entropy = 0.5 * math.log(2 * math.pi * math.e)
        return self.scale.double().log().sum().item() + len(self.scale) * standard_normal_entropy

    def compute_kl_divergence(self) -> float:
        """Return KL(q ‖ prior). For the unnormalized flat prior, this is the negative entropy."""
        if self.settings.prior == "flat":
            return -self.compute_entropy()
        prior_variance = self.settings.prior_scale**2
        second_moment_sum = (self.mean.double().square() + self._variance).sum().item()
        log_normalizer = len(self.mean) * math.log(2 * math.pi * prior_variance)
        cross_entropy = 0.5 * (second_moment_sum / prior_variance + log_normalizer)
        return cross_entropy - self.compute_entropy()

    def _slice_noise(self, offset: Array) -> Array:
        count = self.architecture.parameter_count
        if torch.is_tensor(offset):  # a slice would read it on the host
            return self.noise_table[offset + torch.arange(count, device=offset.device)]
        return self.noise_table[offset : offset + count]

    def _reparameterize(self, noise: Array) -> Network:
        """Write mean + scale * `noise` into `sampled_network`, and return that network."""
        network = self.sampled_network
        self.backend.call(_write_sample, self._arrays, noise, network.parameters)
        return network
