"""Carries the objects that a config names to the process of a rank or a trial."""

import inspect
import pickle
import re
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Any, Self

from inferl.app.config.schema import Config
from inferl.app.training.objects import get_object_names
from inferl.errors import BadInputError
from inferl.fingerprinting import compute_fingerprint
from inferl.importing import find_top_level_spec, get_loaded_source, import_object
from inferl.object_registry import DECORATOR_CALLS, bind_object, is_process_local

# `make_env` registers the ids of these packages in each process.
SELF_REGISTERING_PACKAGES = ("ale_py", "minatar", "pybullet_envs_gymnasium")


@dataclass
class ObjectBundle:
    """The state of this process that a new process could not import. It is never written to disk.

    Attributes:
        objects: The process-local objects, by their name in the config.
        env_specs: The Gymnasium registrations that the config or those objects refer to, by id.
        main_globals: The names in `__main__` that string annotations and entry points use.
        module_sources: The source of each module that those objects come from and that is not on
            `sys.path`, such as a test file, by name. Their definitions are pickled by value.
        decorator_calls: Pairs such as `(portable, function)`, to repeat on the unpickled copies.
    """

    objects: dict[str, Any]
    env_specs: dict[str, Any]
    main_globals: dict[str, Any]
    module_sources: dict[str, bytes | None]
    decorator_calls: list[tuple[Any, Any]]

    @classmethod
    def from_config(cls, config: Config) -> Self:
        import gymnasium as gym

        from inferl.datamodules.envs.specs import get_registered_spec

        objects = {}
        for name in get_object_names(asdict(config)).values():
            if is_process_local(name) or _get_unimportable_module(name):
                # The name is a registered id, or building the run reports the error.
                with suppress(AttributeError, ImportError, ValueError):
                    objects[name] = import_object(name)
        env_ids = {config.env.id, *(compute_fingerprint(objects).references & gym.registry.keys())}
        specs = (get_registered_spec(env_id) for env_id in sorted(env_ids) if ":" not in env_id)
        env_specs = {
            spec.id: spec
            for spec in specs
            if spec and not str(spec.entry_point).startswith(SELF_REGISTERING_PACKAGES)
        }
        main_globals = _find_annotation_globals(list(objects.values()))
        for entry_point in (str(spec.entry_point) for spec in env_specs.values()):
            if entry_point.startswith("__main__:"):
                main_globals[entry_point.partition(":")[2]] = import_object(entry_point)
        references = compute_fingerprint([objects, env_specs, main_globals]).references
        module_sources = {
            module.__name__: get_loaded_source(getattr(module, "__file__", ""))
            for module in filter(None, map(_get_unimportable_module, sorted(references)))
        }
        decorator_calls = [
            (decorator, definition)
            for decorator, definition in DECORATOR_CALLS
            if definition.__module__ in module_sources
            or (_is_local(definition) and _get_reference(definition) in references)
        ]
        return cls(objects, env_specs, main_globals, module_sources, decorator_calls)

    def compute_digest(self) -> str:
        """Hash the objects and the registered classes, or return "" if all can be imported."""
        local_specs = [spec for spec in self.env_specs.values() if callable(spec.entry_point)]
        if not (self.objects or local_specs or self.main_globals):
            return ""
        contents = [self.objects, local_specs, self.main_globals, self.module_sources]
        return compute_fingerprint(contents).digest

    def install(self) -> None:
        """Make the config's names resolve in this process."""
        import gymnasium as gym

        for name, value in self.objects.items():
            bind_object(name, value)
        for env_id, spec in self.env_specs.items():
            gym.registry[env_id] = spec
        for name in self.module_sources:
            sys.modules.setdefault(name, ModuleType(name))  # entry points import their module
        vars(sys.modules["__main__"]).update(self.main_globals)
        for decorator, definition in self.decorator_calls:
            decorator(definition)

    def serialize(self) -> bytes:
        import cloudpickle

        try:
            with ExitStack() as stack:
                for name in (
                    self.module_sources.keys() - cloudpickle.list_registry_pickle_by_value()
                ):
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
                return bytes(cloudpickle.dumps(vars(self)))
        except Exception as error:  # users' __reduce__ may raise anything
            raise BadInputError(
                f"Cannot send {', '.join([*self.objects, *self.env_specs])} to another process: "
                f"{error}. Create that value inside the callable, or define it in a module."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _deserialize_bundle, (self.serialize(),)


def _deserialize_bundle(data: bytes) -> ObjectBundle:
    return ObjectBundle(**pickle.loads(data))


def _is_local(definition: Any) -> bool:
    return definition.__module__ == "__main__" or "<locals>" in definition.__qualname__


def _get_reference(definition: Any) -> str:
    return f"{definition.__module__}:{definition.__qualname__}"


def _get_unimportable_module(reference: str) -> ModuleType | None:
    """Return the module of `module:name` if it is loaded, but a new process would not find it."""
    name, separator, _ = reference.partition(":")
    if not separator or name == "__main__" or name not in sys.modules:
        return None
    return None if find_top_level_spec(name.partition(".")[0]) else sys.modules[name]


def _find_annotation_globals(values: list[Any]) -> dict[str, Any]:
    """Return the globals that a script's classes need under `from __future__ import annotations`.

    The config schema evaluates the annotations of an algorithm and of its settings.
    """
    namespace = vars(sys.modules["__main__"])
    required: dict[str, Any] = {}
    while values:
        for base in getattr(values.pop(), "__mro__", ()):
            if base.__module__ != "__main__":
                continue
            with suppress(NameError):
                texts = [
                    hint for hint in inspect.get_annotations(base).values() if type(hint) is str
                ]
                for name in re.findall(r"\w+", " ".join(texts)):
                    if name in namespace and name not in required:
                        required[name] = namespace[name]
                        values.append(namespace[name])
    return required
