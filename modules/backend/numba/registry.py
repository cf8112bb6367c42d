"""Registers the definitions that `portable` and `register_primitive` recorded with Numba."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core.typing.templates import builtin_registry
from numba.extending import overload, overload_method

from inferl.modules.backend.numba import activations, convolution, linear, linear_system, ops
from inferl.modules.backend.numba.fingerprint import IMPLEMENTATION_ATTRIBUTE
from inferl.modules.backend.numba.pipeline import DeferredLinkCompiler
from inferl.modules.backend.portable import PENDING_PORTABLES, PENDING_PRIMITIVES

# Sums may be reordered, so that they vectorize. NaN and infinity keep their IEEE semantics.
JIT_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_OVERLOAD_OPTIONS = {
    **JIT_OPTIONS,
    "pipeline_class": DeferredLinkCompiler,
    "no_cfunc_wrapper": True,
}
_IMPLEMENTATION_MODULES = (activations, convolution, linear, linear_system, ops)


def register_pending_definitions() -> None:
    """Register the definitions that were decorated since the previous call."""
    # Each is removed after its registration, so that a KeyboardInterrupt loses none.
    while PENDING_PRIMITIVES:
        primitive = PENDING_PRIMITIVES[0]
        _register_function(primitive, _find_implementation(primitive.__name__))
        del PENDING_PRIMITIVES[0]
    while PENDING_PORTABLES:
        definition = PENDING_PORTABLES[0]
        if inspect.isclass(definition):
            _register_class(definition)
        else:
            _register_function(definition, definition)
        del PENDING_PORTABLES[0]


def clear_compiled_functions() -> None:
    """Make later kernels compile every portable function again, with its current globals."""
    for template in builtin_registry.functions:
        if getattr(template, "_jit_options", {}).get("pipeline_class") is DeferredLinkCompiler:
            template._impl_cache.clear()


def _find_implementation(name: str) -> Callable[..., Any]:
    for module in _IMPLEMENTATION_MODULES:
        if hasattr(module, name):
            return getattr(module, name)
    raise NotImplementedError(f"The primitive {name} has no implementation in {__package__}.")


def _register_function(function: Callable[..., Any], implementation: Callable[..., Any]) -> None:
    """Make compiled code call `implementation` wherever it names `function`."""
    setattr(function, IMPLEMENTATION_ATTRIBUTE, implementation)
    overload(function, jit_options=_OVERLOAD_OPTIONS, strict=False)(lambda *_: implementation)


def _register_class(tuple_class: type) -> None:
    for name, member in vars(tuple_class).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            _register_method(name, member.__code__.co_argcount)


@cache
def _register_method(name: str, arity: int) -> None:
    """Make compiled code resolve the method `name` on the class of any NamedTuple."""

    def find_method(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name, None)

    # Numba binds the arguments of a method call to this signature, and does not support *args.
    parameters = [
        inspect.Parameter(f"argument_{index}", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        for index in range(arity)
    ]
    vars(find_method)["__signature__"] = inspect.Signature(parameters)
    register = overload_method(
        types.BaseNamedTuple, name, jit_options=_OVERLOAD_OPTIONS, strict=False
    )
    register(find_method)
