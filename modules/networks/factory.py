"""Selects the architecture for the `net` settings and the observation's shape."""

from inferl.datamodules.interface import NetworkSpec
from inferl.modules.networks.architecture import Architecture, SequentialArchitecture
from inferl.modules.networks.branched import (
    Branch,
    BranchedArchitecture,
    BranchedPreActivationArchitecture,
)
from inferl.modules.networks.preactivation import PreActivationArchitecture
from inferl.modules.networks.sparse_input import SparseInputArchitecture
from inferl.modules.networks.torch_network import TorchArchitecture
from inferl.modules.settings import NetSettings

# Each convolution is [filter count, kernel size, stride].
NATURE_CNN_LAYERS = [[32, 8, 4], [64, 4, 2], [64, 3, 1]]  # Mnih et al. (2015)
MINATAR_CNN_LAYERS = [[16, 3, 1]]  # Young and Tian (2019)
NATURE_CNN_MIN_SIZE = 36  # the minimum height and width that its kernels accept
MIN_SPARSE_INPUTS = 1024


def make_architecture(
    net: NetSettings, spec: NetworkSpec, output_size: int, ensemble_size: int = 1
) -> Architecture:
    """Build the user's `net.layers` if it is set, and the built-in architecture otherwise.

    If `net.conv` is None and the observation has an image, its size selects the convolutions.
    """
    if net.layers:
        input_shape = spec.image or (spec.inputs,)
        return TorchArchitecture(net.layers, input_shape, output_size, ensemble_size)
    sizes = [spec.inputs, *net.hidden, output_size]
    has_preactivation = net.layer_norm or net.mupc
    options = {"layer_norm": net.layer_norm, "mupc": net.mupc}
    branches = [
        Branch(component, _select_convolutions(net, component.image) if component.image else [])
        for component in spec.components
    ]
    if branches and net.conv != []:
        branched_arguments = (net.activation, ensemble_size, branches, net.negative_slope)
        if has_preactivation:
            return BranchedPreActivationArchitecture(sizes, *branched_arguments, **options)
        return BranchedArchitecture(sizes, *branched_arguments)
    convolutions = _select_convolutions(net, spec.image) if spec.image else net.conv or []
    arguments = (net.activation, ensemble_size, spec.image, convolutions, net.negative_slope)
    if has_preactivation:
        return PreActivationArchitecture(sizes, *arguments, **options)
    if spec.one_hot_inputs >= MIN_SPARSE_INPUTS:
        return SparseInputArchitecture(sizes, *arguments)
    return SequentialArchitecture(sizes, *arguments)


def _select_convolutions(net: NetSettings, image_shape: tuple[int, int, int]) -> list[list[int]]:
    if net.conv is not None:
        return net.conv
    _, height, width = image_shape
    return NATURE_CNN_LAYERS if min(height, width) >= NATURE_CNN_MIN_SIZE else MINATAR_CNN_LAYERS
