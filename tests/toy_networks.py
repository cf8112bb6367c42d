"""Values for `net.layers`. Released checkpoints in tests/data name `with_block_on_top`."""

import math

import numpy as np
import torch
from torch import nn


def make_pooled_network(input_shape, output_size):
    channels, height, width = input_shape
    features = nn.Sequential(nn.Conv2d(channels, 4, 3, padding=1), nn.SiLU(inplace=True))
    head = [nn.Linear(4 * (height // 2) * (width // 2), 8), nn.Tanh(), nn.Linear(8, output_size)]
    return nn.Sequential(features, nn.AvgPool2d(2), nn.Flatten(), *head)


def make_mlp(input_shape, output_size, *hidden_modules):
    """Put `hidden_modules`, which have width 8, between two linear layers."""
    first_layer = nn.Linear(math.prod(input_shape), 8)
    return nn.Sequential(nn.Flatten(), first_layer, *hidden_modules, nn.Linear(8, output_size))


def make_dropout_network(input_shape, output_size):
    return make_mlp(input_shape, output_size, nn.Dropout())


def make_batch_norm_network(input_shape, output_size):
    return make_mlp(input_shape, output_size, nn.BatchNorm1d(8))


def make_wrong_output_network(input_shape, output_size):
    return make_mlp(input_shape, output_size + 1)


def make_tied_network(input_shape, output_size):
    shared_layer = nn.Linear(8, 8)
    return make_mlp(input_shape, output_size, shared_layer, shared_layer)


class CustomBlock(nn.Module):
    """Hides two linear layers in a module that is not an nn.Sequential."""

    def __init__(self, input_shape, output_size):
        super().__init__()
        self.layers = make_mlp(input_shape, output_size)

    def forward(self, inputs):
        return self.layers(inputs)


def with_block_on_top(input_shape, output_size):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(5), CustomBlock((5,), output_size))


def make_unseeded_network(input_shape, output_size):
    network = make_mlp(input_shape, output_size)
    network[1].register_buffer("features", torch.tensor(np.random.default_rng().random(3)))
    return network


def make_network_with_constants(input_shape, output_size):
    """Include a buffer and frozen parameters, which the flat parameter vector omits."""
    network = make_mlp(input_shape, output_size, nn.Linear(8, 8).requires_grad_(False))
    network[1].register_buffer("features", torch.rand(3))
    return network
