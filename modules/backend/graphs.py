"""Records a function of device tensors once, and replays it without Python or host reads.

The function is traced on fake tensors, which fails if it reads a value or has a data-dependent
shape. On a GPU its kernels are then captured as a CUDA graph. On the CPU the trace is replayed,
which freezes Python's state in the same way, so the same loop can be tested there.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from inferl.modules.backend.dispatch import Backend
from inferl.packing import RecordLayout

log = logging.getLogger("inferl")

INPUT_ALIGNMENT_BYTES = 256  # that of a new tensor: cuBLAS selects its kernels by alignment
WARM_UP_CALL_COUNT = 2  # cuBLAS, cuDNN and Triton initialize on first use, which a graph forbids
MAX_FUSED_NODE_COUNT = 2000  # compiling takes about a minute per thousand
# A replay must change each tensor as the eager call does, within these fractions of the norm of
# that change and of the tensor. Adam's first step magnifies the rounding of gradients near zero.
CHANGE_TOLERANCE = 0.1
VALUE_TOLERANCE = 1e-5

# Maps the uploaded tensors to the function's arguments. It is part of the graph, and must be
# hashable: equal values share a graph.
type Assembler = Callable[..., Sequence[Any]]


def pass_through(*tensors: torch.Tensor) -> Sequence[torch.Tensor]:
    return tensors


class Trace(NamedTuple):
    """A function's tensor operations.

    Attributes:
        module: Takes the tensors among the function's arguments.
        state: The other tensors that the function reads or writes.
    """

    module: torch.fx.GraphModule
    state: list[torch.Tensor]


class _StrictFakeMode(FakeTensorMode):
    """The base class really runs arithmetic whose operands are all real, even if it is in place."""

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self.lift_fns:
            args = tree_map_only(torch.Tensor, self._make_fake, args)
        return super().dispatch(func, types, args, kwargs or {})

    def _make_fake(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.is_our_fake(tensor) else self.from_tensor(tensor)


def trace_function(function: Callable[..., Any], arguments: Sequence[Any]) -> Trace:
    """Run `function(*arguments)` on fake tensors, which changes no real tensor."""
    leaves, structure = tree_flatten(arguments)

    def call_with_tensors(*tensors: torch.Tensor) -> Any:
        remaining = iter(tensors)
        fake_leaves = [next(remaining) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        return function(*tree_unflatten(fake_leaves, structure))

    # The mode that make_fx would create has symbols for values and shapes that it cannot know.
    with _StrictFakeMode(allow_non_fake_inputs=True) as mode:
        module = make_fx(call_with_tensors)(*map(mode.from_tensor, _list_tensors(arguments)))
    return Trace(module, _merge_views(module))


def _merge_views(module: torch.fx.GraphModule) -> list[torch.Tensor]:
    """Make `module` view one vector per storage, and return those vectors.

    torch.compile rejects writes to inputs that share a storage, as a flat vector's views do.
    """
    graph = module.graph
    names: dict[int, str] = {}
    for node in graph.find_nodes(op="get_attr"):
        view = getattr(module, str(node.target))
        storage = view.untyped_storage()
        name = names.setdefault(storage.data_ptr(), f"storage_{len(names)}")
        if not hasattr(module, name):
            module.register_buffer(name, view.detach().new_empty(0).set_(storage))
        start = view.storage_offset()
        with graph.inserting_before(node):
            source = graph.get_attr(name)
            if view.is_contiguous():  # the compiler fuses writes to slices best
                source = graph.call_method("narrow", (source, 0, start, view.numel()))
                source = graph.call_method("view", (source, tuple(view.shape)))
            else:
                layout = (tuple(view.shape), view.stride(), start)
                source = graph.call_method("as_strided", (source, *layout))
        node.replace_all_uses_with(source)
        graph.erase_node(node)
    module.recompile()
    return [getattr(module, name) for name in names.values()]


def fuse_trace(trace: Trace) -> Callable[..., Any]:
    """Compile `trace.module`. Timings select no kernel whose rounding could differ between runs."""
    options: dict[str, Any] = {"deterministic": True}
    return torch.compile(trace.module, fullgraph=True, dynamic=False, options=options)


class _Graph(NamedTuple):
    layout: RecordLayout
    packed_inputs: torch.Tensor  # shape [1, layout.size]
    state: list[torch.Tensor]
    call_eagerly: Callable[[], Any]
    replay: Callable[[], Any]


class GraphFunction:
    """Calls `function` on uploaded arrays, with one graph per assembler, shapes and dtypes.

    Each graph is checked against an eager call before its first use. Recording and checking leave
    all tensors as they were. If either fails, the function runs eagerly, with a warning.

    Args:
        function: Has no effect on Python objects. The next call may overwrite its result.
        backend: Gives the device, and counts the time spent recording.
        description: Names the function in warnings.
        fuse: Whether to fuse its kernels with torch.compile.
    """

    def __init__(
        self, function: Callable[..., Any], backend: Backend, description: str, *, fuse: bool
    ) -> None:
        self._function = function
        self._backend = backend
        self._description = description
        self._fuse = fuse
        self._graphs: dict[Any, _Graph] = {}

    def __call__(self, *arrays: np.ndarray, assemble: Assembler = pass_through) -> Any:
        return self._upload_inputs(arrays, assemble).replay()

    def call_with_observer(
        self, *arrays: np.ndarray, assemble: Assembler, observer: AbstractContextManager[None]
    ) -> Any:
        """Call the function with the usual effects, after a dry run of its code in `observer`."""
        graph = self._upload_inputs(arrays, assemble)
        with _preserve_tensors(graph.state), observer:
            result = graph.call_eagerly()
        return result if graph.replay is graph.call_eagerly else graph.replay()

    def _upload_inputs(self, arrays: Sequence[np.ndarray], assemble: Assembler) -> _Graph:
        key = (assemble, *[(array.shape, array.dtype) for array in arrays])
        if (graph := self._graphs.get(key)) is None:
            start_time = time.perf_counter()
            graph = self._graphs[key] = self._record_graph(arrays, assemble)
            self._backend.compile_seconds += time.perf_counter() - start_time
        graph.packed_inputs.copy_(graph.layout.pack_records(arrays, 1), non_blocking=True)
        return graph

    def _record_graph(self, arrays: Sequence[np.ndarray], assemble: Assembler) -> _Graph:
        device = self._backend.device
        layout = RecordLayout(arrays, device, INPUT_ALIGNMENT_BYTES)
        packed_inputs = layout.pack_records(arrays, 1).to(device)
        get_arguments = partial(assemble, *layout.view_fields(packed_inputs[0]))

        def call_eagerly() -> Any:
            return self._function(*get_arguments())

        def call_traced(module: Callable[..., Any]) -> Any:
            with torch.autocast(device.type, enabled=False):  # the trace holds the casts
                return module(*_list_tensors(get_arguments()))

        for fuse in dict.fromkeys([self._fuse, False]):
            try:
                trace = trace_function(self._function, get_arguments())
                call = call_eagerly if device.type == "cuda" else partial(call_traced, trace.module)
                if fuse and len(trace.module.graph.nodes) <= MAX_FUSED_NODE_COUNT:
                    log.info("Compiling %s. Later runs reuse the result.", self._description)
                    call = partial(call_traced, fuse_trace(trace))
                with _preserve_tensors(trace.state):
                    replay = _capture_cuda_graph(call) if device.type == "cuda" else call
                _check_replay(replay, call_eagerly, trace.state)
                return _Graph(layout, packed_inputs, trace.state, call_eagerly, replay)
            except Exception as error:  # users' layers and solvers can fail in a trace in any way
                kind = "fused graph" if fuse else "graph"
                log.warning("Not using a %s for %s: %.300r", kind, self._description, error)
        return _Graph(layout, packed_inputs, [], call_eagerly, call_eagerly)


def _capture_cuda_graph(call: Callable[[], Any]) -> Callable[[], Any]:
    """Return a function that replays the kernels of `call`. Warming up really runs them."""
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALL_COUNT):
            call()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        static_result = call()

    def replay() -> Any:
        graph.replay()
        return static_result

    return replay


def _check_replay(
    replay: Callable[[], Any], call_eagerly: Callable[[], Any], state: list[torch.Tensor]
) -> None:
    """Raise RuntimeError unless both functions have the same result and effects on `state`."""
    with _preserve_tensors(state) as initial_values:
        expected_values = [tensor.clone() for tensor in (*_list_tensors(call_eagerly()), *state)]
    result_count = len(expected_values) - len(state)
    with _preserve_tensors(state):
        actual_values = [*_list_tensors(replay()), *state]
        initial_values = [*map(torch.zeros_like, actual_values[:result_count]), *initial_values]
        for tensors in zip(initial_values, expected_values, actual_values, strict=True):
            initial, expected, actual = (tensor.double().nan_to_num(0, 0, 0) for tensor in tensors)
            limit = CHANGE_TOLERANCE * expected.dist(initial) + VALUE_TOLERANCE * expected.norm()
            if (error := actual.dist(expected)) > limit:
                raise RuntimeError(
                    f"a tensor of shape {tuple(actual.shape)} differs from an eager call's by "
                    f"{error:.3g} in norm, where the limit is {limit:.3g}."
                )


@contextmanager
def _preserve_tensors(tensors: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Yield copies of `tensors`, and write them back afterwards."""
    copies = [tensor.detach().clone() for tensor in tensors]
    try:
        yield copies
    finally:
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.detach().copy_(copy)


def _list_tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]
