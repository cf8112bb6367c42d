"""Calls the constructor of a registered id or a factory, which may return a VectorEnv."""

import inspect
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from inferl.datamodules.envs.arguments import convert_tuple_arguments, get_parameters
from inferl.datamodules.envs.callables import VectorEnvCreated, find_factory
from inferl.datamodules.envs.specs import get_registered_spec
from inferl.datamodules.settings import EnvSettings
from inferl.errors import BadInputError

ALE_ENTRY_POINT = "ale_py.env:AtariEnv"


def make_registered_env(
    settings: EnvSettings, env_id: str, num_envs: int, kwargs: dict[str, Any]
) -> gym.Env[Any, Any] | VectorEnv:
    """Return the result of `gym.make`, or of `gym.make_vec` where `settings` select it.

    Args:
        settings: The `env` config.
        env_id: The id under which `settings.id` is registered.
        num_envs: The size of a vector environment, unless its factory has a fixed one.
        kwargs: The constructor's arguments.
    """
    spec = get_registered_spec(env_id)
    factory = find_factory(settings.id)
    if spec and not factory and (settings.vectorize or spec.entry_point is None):
        if spec.entry_point == ALE_ENTRY_POINT:
            raise BadInputError("env.vectorize does not apply to Atari. See env.atari.native.")
        if spec.vector_entry_point is None:
            raise BadInputError(f"env.vectorize: {settings.id} has no vector_entry_point.")
        _reject_subprocesses(settings)
        kwargs = convert_tuple_arguments(env_id, kwargs, vectorize=True)
        if settings.max_episode_steps:
            kwargs = kwargs | {"max_episode_steps": settings.max_episode_steps}
        return gym.make_vec(spec, num_envs, "vector_entry_point", **kwargs)

    parameter = get_parameters(factory).get("num_envs") if factory else None
    is_required = parameter and parameter.default is inspect.Parameter.empty
    sets_size = parameter and "num_envs" not in kwargs and (is_required or settings.num_envs > 1)
    kwargs = convert_tuple_arguments(env_id, kwargs) | ({"num_envs": num_envs} if sets_size else {})
    try:
        env = gym.make(env_id, settings.max_episode_steps, **kwargs)
    except VectorEnvCreated as result:
        vector_env = result.env
    else:
        if settings.vectorize:
            env.close()
            raise BadInputError(f"env.vectorize: {settings.id} did not return a VectorEnv.")
        return env
    try:
        _validate_vector_env(vector_env, settings, num_envs if sets_size else None)
    except BadInputError:
        vector_env.close()
        raise
    return vector_env


def _validate_vector_env(env: VectorEnv, settings: EnvSettings, requested_size: int | None) -> None:
    _reject_subprocesses(settings)
    if settings.max_episode_steps:
        raise BadInputError(
            "env.max_episode_steps does not apply to a factory's VectorEnv. Set the time limit in "
            "the factory."
        )
    if settings.num_envs > 1 and env.num_envs != (requested_size or settings.num_envs):
        raise BadInputError(
            f"env.num_envs is {settings.num_envs}, but {settings.id} has {env.num_envs} "
            f"sub-environments. Set env.num_envs={env.num_envs}, or make the factory use a "
            "num_envs parameter."
        )


def _reject_subprocesses(settings: EnvSettings) -> None:
    if settings.subprocesses:
        raise BadInputError(
            "env.subprocesses does not apply to a VectorEnv. For subprocesses, the factory can "
            "return an AsyncVectorEnv."
        )
