"""Tabular Q-learning (Watkins, 1989), as DQN with one layer and no biases.

With one-hot states, the weight matrix is the Q-table, and an SGD step on one transition is

    Q(s, a) += lr * (td_target - Q(s, a)).
"""

import torch

from inferl.datamodules.interface import NetworkSpec
from inferl.errors import BadInputError
from inferl.modules.backend.portable import Array
from inferl.modules.dqn import DQN
from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.networks.parameters import FlatParameters


class QTableParameters(FlatParameters):
    """One dense layer whose biases stay at zero."""

    def transform_gradient(self, key: int, gradient: Array) -> None:
        bias_count = self.architecture.sizes[-1]
        gradient[-bias_count:] = 0


class TabularQ(DQN):
    """Q-learning on a table that starts at zero."""

    def make_parameters(self, spec: NetworkSpec, seed: int) -> QTableParameters:
        if self.net.layers or self.net.conv:
            raise BadInputError("tabular has no network, so net.layers and net.conv must be unset.")
        architecture = SequentialArchitecture([spec.inputs, spec.actions], self.net.activation)
        return QTableParameters(architecture, torch.zeros(architecture.parameter_count))
