"""Decorators that let one definition run on torch tensors and, compiled, on NumPy arrays.

They only record their argument. `numba/registry.py` registers the recorded definitions before each
compilation, so the torch back end never imports Numba.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from inferl.object_registry import DECORATOR_CALLS

# A tensor on the torch back end and an ndarray on the Numba back end. Portable code may use
# arithmetic, comparisons, slices, `shape`, `reshape`, `sum`, and the functions in `ops`.
type Array = Any

# The definitions that are not yet registered with Numba.
PENDING_PORTABLES: list[Any] = []
PENDING_PRIMITIVES: list[Callable[..., Any]] = []

PORTABLE_DEFINITIONS: set[Any] = set()

# The contents at import time of each file that has a portable definition, by file name.
PORTABLE_SOURCES: dict[str, bytes] = {}


def portable[Definition: Callable[..., Any]](definition: Definition) -> Definition:
    """Make a function, or the public methods of a NamedTuple, callable from compiled code.

    Numba dispatches methods by name. Methods with equal names must therefore have equal numbers of
    parameters, and no method may have the name of a field of any NamedTuple.
    """
    with suppress(OSError, TypeError):  # a notebook's or an unpickled definition has no file
        path = Path(inspect.getfile(definition))
        PORTABLE_SOURCES[str(path)] = path.read_bytes()
    DECORATOR_CALLS.append((portable, definition))
    PORTABLE_DEFINITIONS.add(definition)
    PENDING_PORTABLES.append(definition)
    return definition


def register_primitive[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a torch function that compiled code replaces with its Numba implementation.

    The implementation is the function of the same name in the `numba` subpackage.
    """
    PENDING_PRIMITIVES.append(function)
    return function
