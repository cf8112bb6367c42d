"""A small image input, and networks that read it."""

import torch

from inferl.datamodules.interface import NetworkSpec
from inferl.modules.networks.factory import make_architecture
from inferl.modules.settings import NetSettings

ROW_COUNT = 4
ACTION_COUNT = 3
IMAGE_SPEC = NetworkSpec(2 * 9 * 8, ACTION_COUNT, image=(2, 9, 8))
CONV_NET = NetSettings(conv=[[5, 3, 2], [4, 2, 1]], hidden=[6], activation="tanh")
CUSTOM_NET = NetSettings(layers="toy_networks:make_pooled_network")


def make_image_task(net, ensemble_size=1):
    """Return an architecture, its float64 parameter vector, and ROW_COUNT input rows."""
    generator = torch.Generator().manual_seed(0)
    architecture = make_architecture(net, IMAGE_SPEC, ACTION_COUNT, ensemble_size)
    parameters = architecture.initialize_parameters(generator, "wide").double()
    inputs = torch.rand(ROW_COUNT, IMAGE_SPEC.inputs, generator=generator).double()
    return architecture, parameters, inputs
