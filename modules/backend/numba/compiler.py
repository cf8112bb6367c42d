"""Compiles a portable function for the types of its arguments, and caches the kernel on disk."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import event
from numba.core.errors import TypingError
from numba.core.registry import cpu_target

from inferl.errors import TrainingError
from inferl.gc_control import disable_gc
from inferl.modules.backend.numba.arrays import strip_refcounts
from inferl.modules.backend.numba.disk_cache import KernelCache
from inferl.modules.backend.numba.fingerprint import (
    Fingerprint,
    combine_fingerprints,
    compute_fingerprints,
)
from inferl.modules.backend.numba.pipeline import KernelCompiler
from inferl.modules.backend.numba.registry import (
    JIT_OPTIONS,
    clear_compiled_functions,
    register_pending_definitions,
)
from inferl.modules.backend.portable import PORTABLE_SOURCES

PACKAGE_DIRECTORY = Path(__file__).parents[2]
CACHE_KEY_LENGTH = 16

# The source of this directory, all of which the imports above have just loaded. It includes the
# compiler's configuration, which no fingerprint covers.
_BACKEND_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("[!.]*.py")))
).digest()

# The state of each function and class when this process last requested a kernel that uses it.
_previous_fingerprints: dict[Any, Fingerprint] = {}


class _CompileListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def on_start(self, _: event.Event) -> None:
        self._callback()

    def on_end(self, _: event.Event) -> None:
        pass


def listen_for_compilation(callback: Callable[[], None]) -> AbstractContextManager[Any]:
    """Call `callback` whenever a compilation starts in the block. A cache hit starts none."""
    return event.install_listener("numba:compile", _CompileListener(callback))


def compile_kernel(function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """Compile `function` for the types of `args`, or load the kernel from the cache.

    Returns:
        The kernel, which takes the arguments as one tuple.

    Raises:
        TrainingError: Numba cannot compile a user's portable code.
    """
    register_pending_definitions()
    signature = (numba.typeof(args),)
    definitions = list(_find_definitions((function, *args)))
    fingerprints = compute_fingerprints(definitions)
    _invalidate_changed_functions(fingerprints)
    if all(_is_in_package(inspect.getfile(definition)) for definition in definitions):
        return _build_dispatcher(function, signature, _compute_cache_key(signature, fingerprints))
    # These files may register Numba overloads, which no fingerprint covers.
    user_files = sorted(name for name in PORTABLE_SOURCES if not _is_in_package(name))
    user_sources = [PORTABLE_SOURCES[name] for name in user_files]
    cache_key = _compute_cache_key(signature, fingerprints, *user_sources)
    try:
        return _build_dispatcher(function, signature, cache_key)
    except TypingError as error:
        raise TrainingError(
            f"Numba cannot compile {function.__name__}{_format_location(error, user_files)}. "
            "Portable code may use only `ops` and operations that both NumPy and torch support. "
            "Set net.backend=torch to run it without compilation."
        ) from error


def _compute_cache_key(
    signature: Any, fingerprints: dict[Any, Fingerprint], *sources: bytes
) -> str:
    """Hash everything that determines a kernel's machine code, to name its cache file.

    Numba detects edits only to the file of the cached function, and processes that add different
    signatures to one cache file can swap their code. One file per key avoids both problems.
    """
    cpu = cpu_target.target_context.codegen().magic_tuple()  # triple, name and features
    versions = numba.__version__, llvmlite.__version__, np.__version__
    digest = hashlib.sha256(_BACKEND_DIGEST + f"{signature}{cpu}{versions}".encode())
    digest.update(combine_fingerprints(fingerprints))
    for source in sources:
        digest.update(source)
    return digest.hexdigest()[:CACHE_KEY_LENGTH]


@cache  # a process never frees a kernel or its free lists, so all of its runs share them
def _build_dispatcher(
    function: Callable[..., Any], signature: Any, cache_key: str
) -> Callable[..., Any]:
    def kernel(args: tuple[Any, ...]) -> Any:
        return function(*strip_refcounts(args))

    kernel.__qualname__ = f"{function.__name__}_{cache_key}"
    dispatcher = numba.njit(pipeline_class=KernelCompiler, **JIT_OPTIONS)(kernel)
    with disable_gc(), ExitStack() as stack:
        with suppress(RuntimeError, OSError):  # no cache directory is writable
            dispatcher._cache = KernelCache(kernel)
            stack.enter_context(dispatcher._cache.acquire_lock(kernel.__qualname__))
        dispatcher.compile(signature)

    def add_signature(args: tuple[Any, ...]) -> Any:
        """Compile for other argument types, which need a separate cache key and file."""
        other_dispatcher: Any = compile_kernel(function, args)
        compile_result = other_dispatcher.overloads[(numba.typeof(args),)]
        dispatcher.add_overload(compile_result)
        return compile_result.entry_point

    dispatcher._compile_for_args = add_signature
    return dispatcher


def _format_location(error: TypingError, filenames: list[str]) -> str:
    """Return " at FILE, line N" for the first of `filenames` that `error` cites, or ""."""
    pattern = "|".join(re.escape(Path(name).name) for name in filenames)
    match = re.search(rf'\b({pattern})", (line \d+)', str(error))
    return f" at {', '.join(match.groups())}" if match else ""


def _invalidate_changed_functions(fingerprints: dict[Any, Fingerprint]) -> None:
    """Prevent Numba from linking functions that it compiled before one of their globals changed."""
    if any(_previous_fingerprints.get(key, value) != value for key, value in fingerprints.items()):
        clear_compiled_functions()
    _previous_fingerprints.update(fingerprints)


def _is_in_package(filename: str) -> bool:
    return Path(filename).is_relative_to(PACKAGE_DIRECTORY)


def _find_definitions(value: Any) -> Iterator[Any]:
    """Yield the functions and NamedTuple classes in a nested tuple."""
    if inspect.isfunction(value):
        yield value
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            yield type(value)
        for item in value:
            yield from _find_definitions(item)
