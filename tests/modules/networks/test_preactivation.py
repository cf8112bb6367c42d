from dataclasses import replace

import pytest
import torch
from support.helpers import make_backend
from support.image_networks import CONV_NET, make_image_task
from torch.nn import functional

from inferl import BadInputError
from inferl.modules.backend.portable import portable
from inferl.modules.networks.network import compute_outputs
from inferl.modules.settings import NetSettings

MUPC_NET = NetSettings(conv=[], hidden=[7, 7, 7], mupc=True)
NETS = {
    "leaky": replace(CONV_NET, activation="leaky_relu", negative_slope=0.3),
    "layer_norm": replace(CONV_NET, layer_norm=True),
    "mupc": MUPC_NET,
    "all": replace(MUPC_NET, layer_norm=True, activation="leaky_relu"),
}


@portable
def differentiate_layer(network, layer, values, direction, error, gradient):
    activity = network.apply_activation(values)
    network.write_parameter_gradient(layer, activity, error, gradient)
    jvp = network.compute_input_jvp(layer, activity, direction)
    return jvp, network.compute_input_vjp(layer, activity, error)


@pytest.mark.parametrize(
    ("backend_name", "name"), [*(("torch", name) for name in NETS), ("compiled", "all")]
)
def test_layer_derivatives_match_autograd(backend_name, name):
    architecture, parameters, inputs = make_image_task(NETS[name], ensemble_size=2)
    backend = make_backend(backend_name)
    generator = torch.Generator().manual_seed(0)
    for layer in range(1, len(architecture.sizes) - 1):

        def forward(parameters, values, layer=layer):
            network = architecture.make_network(parameters)
            return network.forward_layer(layer, network.apply_activation(values))

        widths = [architecture.sizes[layer + offset] for offset in (0, 0, 1)]
        arrays = [torch.randn(len(inputs), width, generator=generator).double() for width in widths]
        values, direction, error = arrays
        gradient = torch.zeros_like(parameters)
        network = architecture.make_network(backend.view_tensor(parameters))
        jvp, vjp = backend.call(
            differentiate_layer, network, layer, *map(backend.view_tensor, [*arrays, gradient])
        )
        point = (parameters, values)
        expected_jvp = torch.autograd.functional.jvp(forward, point, (0 * parameters, direction))[1]
        expected = (expected_jvp, *torch.autograd.functional.vjp(forward, point, error)[1])
        torch.testing.assert_close(tuple(map(torch.as_tensor, (jvp, gradient, vjp))), expected)


@pytest.mark.parametrize("name", NETS)
def test_torch_module_matches_network(name):
    architecture, parameters, inputs = make_image_task(NETS[name], ensemble_size=2)
    outputs = compute_outputs(architecture.make_network(parameters), inputs.repeat(2, 1))
    torch.testing.assert_close(architecture.to_torch_module(parameters, 1)(inputs), outputs[4:])


def test_mupc_matches_published_scaling():
    architecture, parameters, inputs = make_image_task(MUPC_NET)
    network = architecture.make_network(parameters)
    first, *hidden, last = (
        network.inner.get_layer_parameters(parameters, layer)[0][0] for layer in range(4)
    )
    values = inputs @ first / inputs.shape[1] ** 0.5
    for weight in hidden:
        values = values + functional.relu(values) @ weight / (7 * 4) ** 0.5
    torch.testing.assert_close(compute_outputs(network, inputs), functional.relu(values) @ last / 7)
    assert first.std().item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("net", [replace(CONV_NET, mupc=True), replace(MUPC_NET, hidden=[7, 8])])
def test_mupc_rejects_layers_without_skip_connections(net):
    with pytest.raises(BadInputError, match="dense hidden layers of one width"):
        make_image_task(net)
