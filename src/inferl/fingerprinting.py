"""Hashes a callable by its code and the values that it captures, equally in every process."""

import copyreg
import dis
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any, NamedTuple

PICKLE_PROTOCOL = 4


class Fingerprint(NamedTuple):
    """The content of an object.

    Attributes:
        digest: A hash that does not depend on addresses, file names or line numbers.
        references: The strings that the object holds, and `module:name` for the code that it uses.
        is_complete: False if a captured value, such as a lock, was hashed by its type alone.
    """

    digest: str
    references: frozenset[str]
    is_complete: bool


def compute_fingerprint(value: Any) -> Fingerprint:
    hasher = _Hasher()
    digest = hasher.hash_value(value).hex()
    return Fingerprint(digest, frozenset(hasher.references), hasher.is_complete)


def is_module_attribute(value: Any) -> bool:
    """Return whether `value` is found under its own module and qualified name."""
    try:
        module = sys.modules[value.__module__]
        return reduce(getattr, value.__qualname__.split("."), module) is value
    except (AttributeError, KeyError):
        return False


class _Hasher:
    """Importable code is hashed by name, since source hashes cover it. The rest is by content."""

    def __init__(self) -> None:
        self.references: set[str] = set()
        self.is_complete = True
        # Each entry keeps its object alive, so that the id is not reused.
        self._digests: dict[int, tuple[Any, bytes]] = {}

    def hash_value(self, value: Any) -> bytes:
        if type(value) is str:
            self.references.add(value)
        if type(value) is bytes:
            return hashlib.sha256(value).digest()
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return hashlib.sha256(ascii((value,)).encode()).digest()
        if id(value) not in self._digests:
            self._digests[id(value)] = value, b"cycle"
            try:
                digests = list(map(self.hash_value, self._list_parts(value)))
            except Exception:  # users' __reduce__ may raise anything
                self.is_complete = False
                digests = []
            if type(value) in (set, frozenset):
                digests.sort()
            content = b"".join([type(value).__qualname__.encode(), *digests])
            self._digests[id(value)] = value, hashlib.sha256(content).digest()
        return self._digests[id(value)][1]

    def _list_parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) in (dict, types.MappingProxyType):
            return list(value.items())
        if is_module_attribute(value) and value.__module__ != "__main__":
            return [f"{value.__module__}:{value.__qualname__}"]
        match value:
            case types.ModuleType():
                return [f"{value.__name__}:"]
            case types.CodeType():
                self.references.update(
                    f"{instruction.argval}:"
                    for instruction in dis.get_instructions(value)
                    if instruction.opname == "IMPORT_NAME"
                )
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
            case types.FunctionType() | type():
                self.references.add(f"{value.__module__}:{value.__qualname__}")
                is_class = isinstance(value, type)
                return _list_class_parts(value) if is_class else _list_function_parts(value)
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
        if type(value).__module__.startswith("torch") and hasattr(value, "numpy"):
            return [value.numpy(force=True)]  # a tensor's pickle holds its address
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(PICKLE_PROTOCOL)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _list_function_parts(function: Any) -> list[Any]:
    captured_values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not assigned yet
            captured_values.append(cell.cell_contents)
    names = sorted(set(_iterate_names(function.__code__)) & function.__globals__.keys())
    global_values = {name: function.__globals__[name] for name in names}
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, defaults, captured_values, global_values]


def _iterate_names(code: types.CodeType) -> Iterator[str]:
    yield from (name for name in code.co_names if not name.startswith("__"))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_names(constant)


def _list_class_parts(cls: Any) -> list[Any]:
    """Omit the attributes that Python maintains, which hold line numbers and caches."""
    attributes = {
        name: attribute
        for name, attribute in vars(cls).items()
        if not name.startswith(("__annotat", "_abc_"))
        and (inspect.isfunction(attribute) or not name.startswith("__"))
    }
    annotations = {}
    with suppress(NameError):  # a name may be imported only under TYPE_CHECKING
        annotations = inspect.get_annotations(cls)
    return [cls.__name__, cls.__bases__, attributes, annotations]
