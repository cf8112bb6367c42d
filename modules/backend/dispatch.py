"""Converts arrays for the selected back end, and runs portable functions on it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch

from inferl.gc_control import disable_gc
from inferl.modules.backend.portable import Array
from inferl.modules.backend.tf32 import disable_tf32

log = logging.getLogger("inferl")

MMAP_THRESHOLD_BYTES = 30 * 2**20


class Backend:
    """The array type, device and dtype on which portable functions run.

    Attributes:
        compiled: True for Numba kernels on ndarrays, and False for torch operations on tensors.
        device: The device of the tensors.
        is_host: Whether that is the CPU, where reading a value blocks nothing.
        dtype: The floating-point dtype of the network.
        compile_seconds: The total time spent compiling or loading kernels, and recording graphs.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype, *, compiled: bool) -> None:
        self.compiled = compiled
        self.device = device
        self.is_host = device.type == "cpu"
        self.dtype = dtype
        self.compile_seconds = 0.0
        self._numpy_dtype = torch.empty(0, dtype=dtype).numpy().dtype
        self._kernels: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._has_logged_compilation = False
        # Freeing this block raises glibc's dynamic mmap threshold, so smaller blocks are reused.
        # Otherwise each large temporary is mapped again, and page faults dominate its cost.
        np.empty(MMAP_THRESHOLD_BYTES, np.uint8)

    def view_tensor(self, tensor: torch.Tensor) -> Array:
        """Return a back-end array that shares memory with `tensor`."""
        return tensor.detach().numpy() if self.compiled else tensor.detach()

    def as_float_array(self, values: Array) -> Array:
        """Convert `values` to a back-end array of `dtype`. uint8 values are scaled to [0, 1]."""
        if self.compiled:
            if values.dtype == np.uint8:
                return np.multiply(values, 1 / 255, dtype=self._numpy_dtype)
            return values.astype(self._numpy_dtype, copy=False)
        tensor = self.as_index_array(values)  # transfer pixels as bytes
        if tensor.dtype == torch.uint8:
            return tensor.to(self.dtype).mul_(1 / 255)
        return tensor.to(self.dtype)

    def per_row(self, values: Array) -> Array:
        """Convert a float64 vector of shape [batch] to the per-sample vector that `ops` takes."""
        return values if self.compiled else self.as_float_array(values)

    def as_index_array(self, values: Array) -> Array:
        """Convert integer `values` to a back-end array of the same dtype."""
        if self.compiled:
            return values
        tensor = torch.as_tensor(values)
        # CUDA stages pageable memory before it returns, so `values` may be changed afterwards.
        return tensor if self.is_host else tensor.to(self.device, non_blocking=True)

    def to_numpy(self, array: Array) -> np.ndarray:
        """Convert a back-end array to an ndarray. On the CPU, the two share memory."""
        return array if self.compiled else array.cpu().numpy()

    def call[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Call a portable function. The Numba back end compiles it on first use."""
        if not self.compiled:
            return function(*args)
        key = (function, *map(type, args))
        if (kernel := self._kernels.get(key)) is None:
            start_time = time.perf_counter()
            with _import_compiler().listen_for_compilation(self._log_compilation_once):
                kernel = self._kernels[key] = compile_kernel(function, args)
            self.compile_seconds += time.perf_counter() - start_time
        return kernel(args)

    def _log_compilation_once(self) -> None:
        if not self._has_logged_compilation:
            log.info("Compiling for this machine. Later runs reuse the result.")
        self._has_logged_compilation = True


def get_array_module(array: Array) -> Any:
    """Return torch for a tensor and NumPy otherwise, for the functions that both provide."""
    return np if isinstance(array, np.ndarray) else torch


def compile_kernel(function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """Return the Numba kernel of `function` for the types of `args`. It takes one tuple."""
    return _import_compiler().compile_kernel(function, args)


def _import_compiler() -> ModuleType:
    """Import Numba on first use, because the torch back end does not need it."""
    with disable_gc():
        from inferl.modules.backend.numba import compiler
    return compiler


@contextmanager
def disable_reduced_precision(device: torch.device) -> Iterator[None]:
    """Disable autocast and TF32: inference compares energies that they cannot distinguish."""
    with torch.autocast(device.type, enabled=False), disable_tf32():
        yield


@contextmanager
def use_deterministic_convolutions() -> Iterator[None]:
    """Make cuDNN select the same, reproducible algorithms in every process."""
    cudnn = torch.backends.cudnn
    previous_flags = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic = True
    cudnn.benchmark = False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = previous_flags
