import pytest
import torch
from support.image_networks import CONV_NET, make_image_task
from torch import nn

from inferl.modules.networks.network import run_forward_pass


def test_convolution_spectral_norm_matches_full_jacobian():
    architecture, parameters, inputs = make_image_task(CONV_NET)
    network = architecture.make_network(parameters)
    activities, _ = run_forward_pass(network, network.forward_layer(0, inputs))
    actual = architecture.compute_spectral_norm(parameters, 1, activities[0])

    modules = architecture.to_torch_module(parameters, 0)
    _, convolution = (module for module in modules if isinstance(module, nn.Conv2d))
    image = torch.zeros(5, 4, 3).double()
    jacobian = torch.autograd.functional.jacobian(convolution, image).reshape(-1, image.numel())
    assert actual == pytest.approx(torch.linalg.matrix_norm(jacobian, 2).item(), rel=0.02)
