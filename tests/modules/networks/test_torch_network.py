import pytest
import torch
from support.helpers import needs_gpu
from support.image_networks import make_image_task

from inferl.errors import BadInputError
from inferl.modules.networks.network import compute_outputs
from inferl.modules.settings import NetSettings

NET_WITH_CONSTANTS = NetSettings(layers="toy_networks:make_network_with_constants")


@pytest.mark.parametrize(
    ("function_name", "message"),
    [
        ("missing", "failed to build a torch module.*missing"),
        ("CustomBlock", "a single block"),
        ("make_unseeded_network", "different tensors for the same seed"),
        ("make_dropout_network", "is stochastic"),
        ("make_batch_norm_network", "depends on other samples"),
        ("make_wrong_output_network", r"output shape \(4,\) per sample; expected \(3,\)"),
        ("make_tied_network", "shares parameters"),
    ],
)
def test_torch_architecture_rejects_invalid_network(function_name, message):
    with pytest.raises(BadInputError, match=message):
        make_image_task(NetSettings(layers=f"toy_networks:{function_name}"))


def test_scale_output_scales_only_last_module():
    net = NetSettings(layers="toy_networks:with_block_on_top")
    architecture, parameters, _ = make_image_task(net)
    architecture.scale_output(parameters, 0.0)
    last_module_size = (8 + 1) * 3
    assert parameters[:-last_module_size].all()
    assert not parameters[-last_module_size:].any()


@pytest.mark.parametrize(
    ("network_device", "parameter_device"),
    [
        ("cpu", "meta"),
        pytest.param("cpu", "cuda", marks=needs_gpu),
        pytest.param("cuda", "cpu", marks=needs_gpu),
    ],
)
def test_to_torch_module_uses_device_of_parameters(network_device, parameter_device):
    architecture, parameters, inputs = make_image_task(NET_WITH_CONSTANTS)
    network = architecture.make_network(parameters.to(network_device))  # moves the constants
    module = architecture.to_torch_module(parameters.to(parameter_device), 0)
    assert {tensor.device.type for tensor in module.state_dict().values()} == {parameter_device}
    outputs = module(inputs.to(parameter_device))
    expected = compute_outputs(network, inputs.to(network_device))
    assert outputs.shape == expected.shape
    if not outputs.is_meta:
        torch.testing.assert_close(outputs, expected, check_device=False)


def test_to_torch_module_uses_dtype_of_parameters():
    architecture, parameters, inputs = make_image_task(NET_WITH_CONSTANTS)
    outputs = architecture.to_torch_module(parameters, 0)(inputs)
    expected = compute_outputs(architecture.make_network(parameters), inputs)
    torch.testing.assert_close(outputs, expected)
