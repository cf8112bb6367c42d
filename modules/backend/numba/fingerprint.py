"""Hashes what Numba freezes into a kernel: bytecode, and the values that the bytecode reads.

It inspects the imported objects and not their files, which may have been edited since the import.
"""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np

# The attribute of a registered function that holds the function that Numba compiles for it.
IMPLEMENTATION_ATTRIBUTE = "numba_implementation"

# Their functions and classes are identified by name, and the cache key includes their versions.
_LIBRARIES = frozenset({"llvmlite", "numba", "numpy", "scipy", "torch"})
_SCALAR_TYPES = (type(None), int, float, complex, str, bytes, slice, np.dtype, numba.types.Type)


class Fingerprint(NamedTuple):
    """The state of one function or class, excluding the state of those that it refers to."""

    digest: bytes
    references: tuple[Any, ...]  # functions and classes


def compute_fingerprints(roots: Iterable[Any]) -> dict[Any, Fingerprint]:
    """Fingerprint every function and class that is reachable from `roots`, in a stable order."""
    fingerprints: dict[Any, Fingerprint] = {}
    pending = list(roots)
    while pending:
        if (definition := pending.pop()) not in fingerprints:
            fingerprints[definition] = _Hasher().hash_definition(definition)
            pending += fingerprints[definition].references
    return fingerprints


def combine_fingerprints(fingerprints: dict[Any, Fingerprint]) -> bytes:
    """Return one digest that is equal in every process with the same code and values."""
    indices = {definition: index for index, definition in enumerate(fingerprints)}
    graph = [
        (digest, [indices[reference] for reference in references])
        for digest, references in fingerprints.values()
    ]
    return hashlib.sha256(repr(graph).encode()).digest()


class _Hasher:
    """Computes the fingerprint of one definition."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self._references: list[Any] = []
        self._names: list[str] = []  # the globals and attributes that the bytecode names
        self._ancestor_ids: list[int] = []  # of the containers being hashed, to detect cycles

    def hash_definition(self, definition: Any) -> Fingerprint:
        self._add_value(definition.__qualname__)
        implementation = vars(definition).get(IMPLEMENTATION_ATTRIBUTE)
        package = str(definition.__module__).partition(".")[0]
        if implementation not in (None, definition):
            self._add_value(implementation)
        elif not implementation and (package in _LIBRARIES or package in sys.stdlib_module_names):
            self._add_value(definition.__module__)
        elif isinstance(definition, type):
            # Other special attributes include caches, such as `__slotnames__` after pickling.
            members = {
                name: member
                for name, member in vars(definition).items()
                if not name.startswith("__") or name in ("__new__", "__init__")
            }
            self._add_value([definition.__bases__, members])
        else:
            self._names = sorted(set(_list_names(definition.__code__)))
            self._add_value([definition.__code__, definition.__defaults__])
            self._add_value([cell.cell_contents for cell in definition.__closure__ or ()])
            self._add_namespace(definition.__globals__)
        return Fingerprint(self._digest.digest(), tuple(self._references))

    def _add_namespace(self, namespace: dict[str, Any]) -> None:
        names = [*self._names, "__getattr__"]
        self._add_value({name: namespace[name] for name in names if name in namespace})

    def _add_value(self, value: Any) -> None:
        self._digest.update(f"<{type(value).__qualname__}>".encode())
        if isinstance(value, FunctionType | type):
            self._references.append(value)
        elif isinstance(value, Enum):
            self._add_value(value.value)
        elif isinstance(value, np.ndarray | np.generic):
            self._digest.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        elif isinstance(value, _SCALAR_TYPES):
            self._digest.update(repr(value).encode())
        elif id(value) not in self._ancestor_ids:
            self._ancestor_ids.append(id(value))
            self._add_contents(value)
            self._ancestor_ids.pop()
        self._digest.update(b"</>")

    def _add_contents(self, value: Any) -> None:
        contents: Iterable[Any] = ()
        if isinstance(value, ModuleType):
            contents = [value.__name__]
            if value.__name__.partition(".")[0] not in _LIBRARIES:
                self._add_namespace(vars(value))
        elif isinstance(value, CodeType):
            contents = value.co_code, value.co_consts, value.co_names, value.co_varnames
        elif isinstance(value, tuple | list):
            contents = [type(value), *value] if hasattr(value, "_fields") else value
        elif isinstance(value, set | frozenset):
            contents = sorted(value, key=repr)
        elif isinstance(value, dict):
            contents = value.items()
        elif callable(value):  # a Numba dispatcher or intrinsic, a ufunc, or a built-in function
            contents = [getattr(value, name, None) for name in ("__name__", "__wrapped__")]
        for item in contents:
            self._add_value(item)


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
