"""A user-defined sequence of torch modules (`net.layers`), differentiated by autograd.

Each module with trainable parameters ends a layer, and its output is that layer's prediction.
Modules without any, such as activations and pooling, belong to the next layer.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from inferl.errors import BadInputError
from inferl.importing import format_import_error, import_object
from inferl.modules.networks.architecture import Architecture
from inferl.modules.networks.signature import compute_signature
from inferl.seeding import preserve_global_rng_state, seed_global_rngs

VALIDATION_ROW_COUNT = 3

type ErrorFactory = Callable[[str], BadInputError]  # takes what is wrong with the network


class TorchLayer(NamedTuple):
    """The modules of one layer, and the shape of one input row."""

    modules: nn.Sequential
    input_shape: tuple[int, ...]

    def forward(self, parameters: torch.Tensor, activity: torch.Tensor) -> torch.Tensor:
        """Map `activity` [batch, inputs] to [batch, outputs], with one member's `parameters`."""
        # The copy keeps in-place activation functions from modifying the caller's tensor.
        inputs = activity.reshape(len(activity), *self.input_shape).clone()
        named_parameters = self.unflatten_parameters(parameters)
        output = torch.func.functional_call(self.modules, named_parameters, inputs)
        return torch.flatten(output.unsqueeze(-1), 1).to(parameters.dtype)

    def unflatten_parameters(self, parameters: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return views of the flat `parameters`, keyed like `named_parameters()`."""
        templates = _get_trainable_parameters(self.modules)
        chunks = parameters.split([template.numel() for template in templates.values()])
        return {
            name: chunk.view_as(templates[name])
            for name, chunk in zip(templates, chunks, strict=True)
        }


class TorchNetwork(NamedTuple):
    """Implements `Network`. Activation functions are part of the layers."""

    layers: list[TorchLayer]
    offsets: list[int]  # the boundaries of the layers in `parameters`
    parameters: torch.Tensor
    ensemble_size: int

    def count_layers(self) -> int:
        return len(self.layers)

    def apply_activation(self, values: torch.Tensor) -> torch.Tensor:
        return values

    def forward_layer(self, layer: int, activity: torch.Tensor) -> torch.Tensor:
        return self._forward_members(layer, self._slice_layer(self.parameters, layer), activity)

    def compute_input_vjp(
        self, layer: int, activity: torch.Tensor, error: torch.Tensor
    ) -> torch.Tensor:
        compute_vjp = torch.func.vjp(partial(self.forward_layer, layer), activity)[1]
        (vjp,) = compute_vjp(error)
        return torch.Tensor.contiguous(vjp)

    def compute_input_jvp(
        self, layer: int, activity: torch.Tensor, direction: torch.Tensor
    ) -> torch.Tensor:
        """Transpose the VJP. That is faster than forward mode, and custom Functions support it."""
        forward = partial(self.forward_layer, layer)
        with _disable_fused_kernels(self.layers[layer]):
            prediction, compute_vjp = torch.func.vjp(forward, activity)[:2]
            try:
                (jvp,) = torch.func.vjp(compute_vjp, torch.zeros_like(prediction))[1]((direction,))
            except RuntimeError:  # some operations, such as hardsigmoid, have no second derivative
                jvp = torch.func.jvp(forward, (activity,), (direction,))[1]
        return torch.Tensor.contiguous(jvp)

    def write_parameter_gradient(
        self, layer: int, activity: torch.Tensor, error: torch.Tensor, gradient: torch.Tensor
    ) -> None:
        forward = partial(self._forward_members, layer, activity=activity)
        compute_vjp = torch.func.vjp(forward, self._slice_layer(self.parameters, layer))[1]
        (vjp,) = compute_vjp(error)
        self._slice_layer(gradient, layer).copy_(vjp)

    def unflatten_by_identity(self, flat: torch.Tensor) -> dict[int, torch.Tensor]:
        """Return views of one member's `flat`, keyed by the id of each module's parameter."""
        return {
            id(layer.modules.get_parameter(name)): view
            for index, layer in enumerate(self.layers)
            for name, view in layer.unflatten_parameters(self._slice_layer(flat, index)).items()
        }

    def _slice_layer(self, flat: torch.Tensor, layer: int) -> torch.Tensor:
        return flat[self.offsets[layer] : self.offsets[layer + 1]]

    def _forward_members(
        self, layer: int, parameters: torch.Tensor, activity: torch.Tensor
    ) -> torch.Tensor:
        forward = self.layers[layer].forward
        outputs = map(
            forward, parameters.chunk(self.ensemble_size), activity.tensor_split(self.ensemble_size)
        )
        return torch.cat(list(outputs))


class TorchArchitecture(Architecture):
    """Builds and validates a user-defined network.

    Args:
        import_path: `module:function`. It maps `input_shape` and `output_size` to a torch module.
        input_shape: The shape of one input row.
        output_size: The number of outputs.
        ensemble_size: The number of members.
    """

    def __init__(
        self, import_path: str, input_shape: tuple[int, ...], output_size: int, ensemble_size: int
    ) -> None:
        self._import_path = import_path
        self._input_shape = input_shape
        self._output_size = output_size
        self.layers: list[TorchLayer] = []
        sizes = [math.prod(input_shape)]
        generator = torch.Generator().manual_seed(0)
        rows = torch.rand(VALIDATION_ROW_COUNT, *input_shape, generator=generator)
        # Checkpoints hold only trainable parameters, so every build must give the same constants.
        replica = self._build_module(seed=0)
        replica_layers = _split_layers(replica, self._make_error)
        for modules, replica_layer in zip(self._build_layers(seed=0), replica_layers, strict=True):
            if not all(map(torch.equal, _list_tensors(modules), _list_tensors(replica_layer))):
                raise self._make_error(
                    "returns different tensors for the same seed. Sample from torch's global RNG"
                )
            self.layers.append(TorchLayer(modules, tuple(rows.shape[1:])))
            rows = _run_and_validate_layer(modules, rows, self._make_error)
            sizes.append(rows[0].numel())
        if rows.shape != (VALIDATION_ROW_COUNT, output_size):
            raise self._make_error(
                f"has output shape {tuple(rows.shape[1:])} per sample; expected ({output_size},)"
            )
        super().__init__(
            sizes, _count_layer_parameters(self.layers, self._make_error), ensemble_size
        )
        self.signature = compute_signature(replica, replica_layers, input_shape)

    def make_network(self, parameters: torch.Tensor) -> TorchNetwork:
        for layer in self.layers:
            layer.modules.to(parameters.device, parameters.dtype)  # buffers and frozen parameters
        return TorchNetwork(self.layers, self.offsets, parameters, self.ensemble_size)

    def initialize_parameters(self, generator: torch.Generator, scheme: str) -> torch.Tensor:
        """Build each member with a seed from `generator`. The modules ignore `scheme`."""
        seeds = torch.randint(2**31, (self.ensemble_size,), generator=generator).tolist()
        members_by_layer = zip(*map(self._build_layers, seeds), strict=True)
        return _flatten_parameters(chain(*members_by_layer))

    def to_torch_module(self, parameters: torch.Tensor, member: int) -> nn.Sequential:
        network = nn.Sequential(nn.Unflatten(1, self._input_shape))
        for layer, flat in zip(self.layers, self.split_by_layer(parameters), strict=True):
            modules = copy.deepcopy(layer.modules).to(parameters.device, parameters.dtype)
            state = layer.unflatten_parameters(flat.chunk(self.ensemble_size)[member])
            modules.load_state_dict(state, strict=False)  # `state` omits the constants
            network.append(modules)
        return network

    def scale_output(self, parameters: torch.Tensor, factor: float) -> None:
        """Scale the last module with parameters, which may be only a part of the last layer."""
        *_, output_layer = self.split_by_layer(parameters)
        for member_parameters in output_layer.chunk(self.ensemble_size):
            named_parameters = self.layers[-1].unflatten_parameters(member_parameters)
            *_, last_module_name = map(_get_module_name, named_parameters)
            for name, parameter in named_parameters.items():
                if _get_module_name(name) == last_module_name:
                    parameter.mul_(factor)

    def _build_layers(self, seed: int) -> list[nn.Sequential]:
        return _split_layers(self._build_module(seed), self._make_error)

    def _build_module(self, seed: int) -> nn.Module:
        try:
            with preserve_global_rng_state():
                seed_global_rngs(seed)
                build = import_object(self._import_path)
                network: nn.Module = build(self._input_shape, self._output_size).float()
                with torch.no_grad():
                    network(torch.zeros(2, *self._input_shape))  # initializes lazy modules
        except Exception as error:  # user code may raise any exception
            raise self._make_error(
                f"failed to build a torch module for input shape {self._input_shape} and "
                f"output size {self._output_size}. {format_import_error(error)}"
            ) from error
        return network

    def _make_error(self, reason: str) -> BadInputError:
        return BadInputError(f"net.layers: {self._import_path} {reason.rstrip('.')}.")


def wrap_module(module: nn.Module, inputs: torch.Tensor) -> tuple[TorchNetwork, list[torch.Size]]:
    """Return a network with copied parameters, and each layer's output shape for `inputs`."""

    def make_error(reason: str) -> BadInputError:
        return BadInputError(f"The network {reason}.")

    layers = []
    shapes = []
    rows = inputs
    for modules in _split_layers(module, make_error):
        layers.append(TorchLayer(modules, tuple(rows.shape[1:])))
        rows = _run_and_validate_layer(modules, rows, make_error)
        shapes.append(rows.shape)
    offsets = [0, *accumulate(_count_layer_parameters(layers, make_error))]
    parameters = _flatten_parameters(layer.modules for layer in layers)
    return TorchNetwork(layers, offsets, parameters, ensemble_size=1), shapes


def _flatten_parameters(modules: Iterable[nn.Module]) -> torch.Tensor:
    by_module = (_get_trainable_parameters(module).values() for module in modules)
    return torch.cat([parameter.detach().flatten() for parameter in chain(*by_module)])


def _split_layers(network: nn.Module, make_error: ErrorFactory) -> list[nn.Sequential]:
    if not _get_trainable_parameters(network):
        raise make_error("has no trainable parameters")
    layers = []
    pending = nn.Sequential()
    for module in _flatten_sequential(network):
        pending.append(module)
        if _get_trainable_parameters(module):
            layers.append(pending)
            pending = nn.Sequential()
    layers[-1].extend(pending)
    module_names = set(map(_get_module_name, _get_trainable_parameters(network)))
    if len(layers) == 1 and len(module_names) > 1:
        raise make_error(
            "is a single block, so predictive coding would have no hidden activities to infer. "
            "Under either rule, return a torch.nn.Sequential of two or more blocks or layers"
        )
    return layers


def _run_and_validate_layer(
    modules: nn.Sequential, rows: torch.Tensor, make_error: ErrorFactory
) -> torch.Tensor:
    """Return the output for `rows`, which must be deterministic and independent per row."""
    with torch.no_grad(), preserve_global_rng_state():
        rng_state = torch.get_rng_state()
        output = modules(rows.clone())
        subset_output = modules(rows[1:].clone())
        is_stochastic = not torch.equal(rng_state, torch.get_rng_state())
    if not torch.is_tensor(output):
        raise make_error(f"has a layer that returns a {type(output).__name__}; expected a tensor")
    if is_stochastic or not torch.allclose(output[1:], subset_output, rtol=1e-3, atol=1e-4):
        raise make_error(
            "has an output that is stochastic or depends on other samples in the batch, as "
            "with dropout or batch normalization. Inference runs per sample: try LayerNorm"
        )
    return torch.Tensor.detach(output)


def _count_layer_parameters(layers: list[TorchLayer], make_error: ErrorFactory) -> list[int]:
    """Return each layer's number of trainable parameters, which no other layer may share."""
    by_layer = [_get_trainable_parameters(layer.modules).values() for layer in layers]
    tensor_ids = [id(tensor) for tensors in by_layer for tensor in tensors]
    if len(set(tensor_ids)) < len(tensor_ids):
        raise make_error("shares parameters between layers. Put them in one module")
    return [sum(tensor.numel() for tensor in tensors) for tensors in by_layer]


@contextmanager
def _disable_fused_kernels(layer: TorchLayer) -> Iterator[None]:
    """The fused kernels of attention and of recurrent modules have only a first VJP."""
    with ExitStack() as stack:
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if any(isinstance(module, nn.RNNBase) for module in layer.modules.modules()):
            library: Any
            for library in (torch.backends.cudnn, torch.backends.mkldnn):
                stack.callback(setattr, library, "enabled", library.enabled)
                library.enabled = False
        yield


def _flatten_sequential(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the modules of nested `nn.Sequential` containers, in execution order."""
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        for child in module:
            yield from _flatten_sequential(child)
    else:
        yield module


def _get_trainable_parameters(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}


def _list_tensors(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(), *module.buffers()]


def _get_module_name(parameter_name: str) -> str:
    return parameter_name.rpartition(".")[0]
