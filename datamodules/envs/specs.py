"""Finds an environment's registration, and the code that it refers to, without constructing it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import (
    EnvSpec,
    WrapperSpec,
    find_highest_version,
    get_env_id,
    parse_env_id,
)

from inferl.datamodules.envs.callables import find_factory
from inferl.datamodules.envs.mujoco_log import redirect_mujoco_warnings
from inferl.datamodules.settings import EnvSettings
from inferl.errors import BadInputError
from inferl.importing import format_import_error, import_object

BUILTIN_PACKAGES = ("gymnasium", "ale_py", "minatar", "pybullet_envs_gymnasium", "inferl")


def get_registered_spec(env_id: str) -> EnvSpec | None:
    """Return the spec that `gym.make` would use, which for an unversioned id is the latest."""
    try:
        namespace, name, version = parse_env_id(env_id.rpartition(":")[2])
    except gym.error.Error:
        return None
    if version is None:
        version = find_highest_version(namespace, name)
    return gym.registry.get(get_env_id(namespace, name, version))


def load_spec(settings: EnvSettings) -> EnvSpec | None:
    """Import the modules of `settings.id` and of its entry points, so that forks inherit them.

    Returns:
        None for a factory, an unknown id, or a built-in package that `make_env` registers itself.
    """
    redirect_mujoco_warnings()
    try:
        if find_factory(settings.id):
            return None
        if ":" in settings.id:
            import_object(f"{settings.id.partition(':')[0]}:")
        spec = get_registered_spec(settings.id)
        for reference in list_code_references(spec, vectorize=settings.vectorize) if spec else ():
            if not _is_builtin_reference(reference):
                import_object(f"{reference.partition(':')[0]}:")
    except Exception as error:  # users' modules may raise anything
        raise BadInputError(
            f"env.id: cannot make {settings.id!r}. {format_import_error(error)}"
        ) from error
    return spec


def is_builtin_env(settings: EnvSettings) -> bool:
    """Return whether the environment runs only code from `BUILTIN_PACKAGES`."""
    spec = load_spec(settings)
    wrapper_names = [name for name, _ in settings.list_wrappers()]
    if not all(map(_is_builtin_reference, wrapper_names)):
        for name in wrapper_names:  # so that forks inherit the modules
            with suppress(Exception):  # applying the wrapper reports the error
                import_object(name)
        return False
    if spec is None:
        return find_factory(settings.id) is None
    references = list_code_references(spec, vectorize=settings.vectorize)
    return all(map(_is_builtin_reference, references))


def _is_builtin_reference(reference: str) -> bool:
    return reference.partition(":")[0].partition(".")[0] in BUILTIN_PACKAGES


def list_code_references(spec: EnvSpec, *, vectorize: bool = False) -> list[str]:
    """Return `module:name` for the entry point, each wrapper, and each object in their kwargs."""
    references = []
    specs: list[EnvSpec | WrapperSpec] = [spec, *spec.additional_wrappers]
    for component in specs:
        if isinstance(component.entry_point, str):
            references.append(component.entry_point)
        references += _walk_objects([component.entry_point, component.kwargs])
    if not (vectorize or spec.entry_point is None):
        return references
    if isinstance(spec.vector_entry_point, str):
        references.append(spec.vector_entry_point)
    return references + list(_walk_objects(spec.vector_entry_point))


def _walk_objects(value: Any) -> Iterator[str]:
    if isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _walk_objects(item)
        return
    definition = value if hasattr(value, "__qualname__") else type(value)
    module_name = getattr(definition, "__module__", None) or "builtins"
    if module_name.partition(".")[0] not in ("builtins", "numpy", "pathlib"):
        yield f"{module_name}:{definition.__qualname__}"
