"""A point estimate of a network's parameters, which is also the base class of the posterior."""

from typing import Any

import numpy as np
import torch
from torch import nn

from inferl.modules.backend.dispatch import Backend, get_array_module
from inferl.modules.backend.portable import Array
from inferl.modules.networks.architecture import Architecture
from inferl.modules.networks.network import Network, compute_outputs


class FlatParameters(nn.Module):
    """One flat vector: the network's parameters, then any others, such as a policy's log std.

    Attributes:
        flat: The vector.
        sampled_parameter_count: The length of the gradient's prefix that a learning rule writes.
        values: `flat` as a back-end array. `setup_backend` sets this and the two networks.
        network: The deterministic network, which is a view of `flat`.
        sampled_network: The network that `sample_network` updates in place and returns. Its memory
            is fixed, so a graph can capture it.
    """

    def __init__(self, architecture: Architecture, initial_values: torch.Tensor) -> None:
        super().__init__()
        self.architecture = architecture
        self.flat = nn.Parameter(initial_values)
        self.sampled_parameter_count = len(initial_values)

    def setup_backend(self, backend: Backend) -> None:
        """Create the views of `flat`. Changing its device or dtype afterwards invalidates them."""
        self.backend = backend
        self.values = backend.view_tensor(self.flat)
        self.network = self._make_network(self.values)
        self.sampled_network = self.network

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Map `inputs` [members * batch, inputs] to outputs on torch, with autograd."""
        outputs: torch.Tensor = compute_outputs(self._make_network(self.flat), inputs)
        return outputs

    def predict_outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Map `inputs` [members * batch, inputs] to the deterministic network's outputs."""
        return self.backend.to_numpy(self.compute_outputs(inputs))

    def compute_outputs(self, inputs: Array) -> Array:
        """Return `predict_outputs` as a back-end array, with no read on the host."""
        if microbatches := self.architecture.split_microbatches(len(inputs)):
            outputs = [self.compute_outputs(inputs[rows]) for rows in microbatches]
            return get_array_module(outputs[0]).concatenate(outputs)
        backend = self.backend
        return backend.call(compute_outputs, self.network, backend.as_float_array(inputs))

    def copy_network(self) -> Network:
        """Return a copy of the deterministic network, on torch."""
        parameters = self.flat.detach()[: self.architecture.parameter_count]
        return self.architecture.make_network(parameters.clone())

    def to_torch_module(self, member: int = 0) -> nn.Sequential:
        """Copy the deterministic network of ensemble member `member` into torch modules."""
        return self.architecture.to_torch_module(self.flat.detach(), member)

    def refresh_derived_arrays(self) -> None:
        """Recompute the arrays that depend on `flat`. Call this after every change to it."""

    def sample_network(self, key: int) -> Network:
        """Resample and return `sampled_network`. Equal keys give equal samples on every rank."""
        return self.sampled_network

    def transform_gradient(self, key: int, gradient: Array) -> None:
        """Convert the gradient of `sample_network(key)` to the gradient of `flat`, in place.

        Args:
            key: The key of the sample.
            gradient: Has the shape of `flat`, and starts with the sample's gradient.
        """

    def _make_network(self, values: Array) -> Network:
        return self.architecture.make_network(values[: self.architecture.parameter_count])


def collect_signatures(module: nn.Module) -> dict[str, dict[str, Any]]:
    """Return the signature of each user-defined network in `module`, by attribute name."""
    return {
        name: child.architecture.signature
        for name, child in module.named_modules()
        if isinstance(child, FlatParameters) and child.architecture.signature
    }
