"""Records which layers' arrays each operation of inference reads.

The network's layers have distinct widths, so an array's shape identifies its layer. A per-sample or
per-batch scalar belongs to every layer that it was computed from. The top hidden layer and the
output count as one, since solvers may solve them together.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.networks.network import run_forward_pass
from inferl.modules.objectives.losses import ActionValueLoss
from inferl.modules.rules.predictive_coding import EnergyFunction, InferenceSolver

SAMPLE_COUNT = 3
INPUT_WIDTH = 4
HIDDEN_WIDTHS = (5, 7, 9, 11, 13)
OUTPUT_WIDTH = 6
_LAYER_BY_WIDTH = {width: layer for layer, width in enumerate(HIDDEN_WIDTHS)} | {
    OUTPUT_WIDTH: len(HIDDEN_WIDTHS) - 1
}


class _ReadRecorder(TorchDispatchMode):
    """Collects, for each layer, the layers read by the operations that write its arrays."""

    def __init__(self) -> None:
        super().__init__()
        self.reads: dict[int, set[int]] = {layer: set() for layer in range(len(HIDDEN_WIDTHS))}
        self._sources = WeakIdKeyDictionary()

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        # These take only the dtype and the device from their argument.
        if function.overloadpacket.__name__.startswith(("new_", "zeros_like")):
            return result
        arguments = filter(torch.is_tensor, tree_leaves((args, kwargs)))
        sources = set().union(*map(self._find_layers, arguments))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            layers = _identify_layers(tensor)
            for layer in layers:
                self.reads[layer] |= sources
            if not layers:
                self._sources[tensor] = sources
        return result

    def _find_layers(self, tensor: torch.Tensor) -> set[int]:
        return _identify_layers(tensor) or self._sources.get(tensor, set())


def record_layer_reads(solver: InferenceSolver) -> dict[int, set[int]]:
    """Map each hidden layer's index to the layers that `solver` reads to compute its arrays."""
    generator = torch.Generator().manual_seed(0)
    sizes = [INPUT_WIDTH, *HIDDEN_WIDTHS, OUTPUT_WIDTH]
    architecture = SequentialArchitecture(sizes, "tanh")
    network = architecture.make_network(architecture.initialize_parameters(generator, "wide"))
    inputs = torch.randn(SAMPLE_COUNT, INPUT_WIDTH, generator=generator)
    ones = torch.ones(SAMPLE_COUNT)
    loss = ActionValueLoss(torch.arange(SAMPLE_COUNT), ones, ones, torch.inf)
    energy_function = EnergyFunction(network, network.forward_layer(0, inputs), loss)
    feedforward = run_forward_pass(network, energy_function.first_prediction)
    with _ReadRecorder() as recorder:
        solver.minimize_energy(energy_function, feedforward)
    reads: dict[int, set[int]] = recorder.reads
    return reads


def is_local(solver: InferenceSolver) -> bool:
    """Return whether every layer's arrays are computed from that layer and its two neighbors."""
    reads = record_layer_reads(solver)
    return all(abs(source - layer) <= 1 for layer, sources in reads.items() for source in sources)


def _identify_layers(tensor: torch.Tensor) -> set[int]:
    """Return the layer of an activity or a bias, or both layers of a weight matrix."""
    if tensor.ndim < 2:
        return set()
    return {_LAYER_BY_WIDTH[size] for size in tensor.shape if size in _LAYER_BY_WIDTH}
