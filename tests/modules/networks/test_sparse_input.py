import numpy as np
import pytest
import torch
from gymnasium import spaces
from support.bandits import make_codec

from inferl.modules.backend import ops
from inferl.modules.networks.factory import make_architecture
from inferl.modules.networks.sparse_input import SparseInputNetwork
from inferl.modules.settings import NetSettings


def test_first_layer_matches_matrix_products(monkeypatch):
    """It runs as plain Python here. The first row selects the kernel, which suits any others."""
    monkeypatch.setattr(ops, "reshape_view", lambda flat, shape: flat.reshape(shape))
    spec = make_codec(spaces.Discrete(1100)).shapes
    architecture = make_architecture(NetSettings(hidden=[5]), spec, 2, ensemble_size=2)
    parameters = architecture.initialize_parameters(torch.Generator(), "wide").double().numpy()
    network = architecture.make_network(parameters)
    assert isinstance(network, SparseInputNetwork)
    rng = np.random.default_rng(0)
    inputs = np.zeros((2, 4, 1100))
    inputs[:, range(3), [1099, 0, 128]] = 1
    inputs[:, 3] = rng.normal(size=(2, 1100))
    errors = rng.normal(size=(2, 4, 5))
    weight, bias = parameters[:11_000].reshape(2, -1, 5), parameters[11_000:11_010].reshape(2, 1, 5)

    prediction = network.forward_layer(0, inputs.reshape(8, -1))
    assert prediction.reshape(2, 4, 5) == pytest.approx(inputs @ weight + bias)
    gradient = np.full_like(parameters, np.nan)
    network.write_parameter_gradient(0, inputs.reshape(8, -1), errors.reshape(8, -1), gradient)
    expected = np.concatenate([inputs.mT @ errors, errors.sum(1)], None)
    np.testing.assert_allclose(gradient[:11_010], expected)
