"""Environment factories: callables that `env.id` names in place of a registered id."""

import hashlib
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from inferl.importing import import_object
from inferl.object_registry import get_registered_object

ATTRIBUTE_PATH = re.compile(r"[\w.]+")


class VectorEnvCreated(Exception):
    """Carries a factory's VectorEnv out of `gym.make`, which would reject it."""

    def __init__(self, env: VectorEnv) -> None:
        self.env = env


def find_factory(env_id: str) -> Callable[..., Any] | None:
    """Return the callable that `env_id` names, or None if it is to be a registered id.

    `my_module:Name` may be both. It then means the registered id, as it does in `gym.make`.
    """
    module_name, separator, name = env_id.partition(":")
    factory: Any = None
    if separator and ("#" in name or get_registered_object(env_id) is not None):
        factory = import_object(env_id)
    elif ATTRIBUTE_PATH.fullmatch(name):
        module = import_object(f"{module_name}:")
        if is_registered_name(name):
            return None
        if module_name == "__main__":
            factory = import_object(env_id)  # its error explains how to pass the object again
        else:
            factory = reduce(lambda value, key: getattr(value, key, None), name.split("."), module)
    return factory if callable(factory) else None


def is_registered_name(name: str) -> bool:
    """Return whether `gym.make` accepts `name`, which has neither a namespace nor a version."""
    return any(spec.name == name and not spec.namespace for spec in gym.registry.values())


def register_factory(env_id: str) -> str | None:
    """Return an id under which `gym.make` calls the factory `env_id`, or None if it is not one."""
    factory = find_factory(env_id)
    if factory is None:
        return None

    # Wrappers deep-copy their spec, which must not copy the arguments of a partial.
    def create_env(**kwargs: Any) -> Any:
        env = factory(**kwargs)
        if isinstance(env, VectorEnv):
            raise VectorEnvCreated(env)
        return env

    create_env.__wrapped__ = factory  # type: ignore[attr-defined]  # for inspect.signature
    factory_id = f"inferl/Factory{hashlib.sha256(env_id.encode()).hexdigest()[:12]}-v0"
    gym.registry[factory_id] = gym.envs.registration.EnvSpec(factory_id, create_env)
    return factory_id
