"""Applies `env.wrappers`, and suggests one for an unsupported observation space."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from inferl.credentials import resolve_references
from inferl.datamodules.envs.arguments import convert_arguments_for
from inferl.datamodules.envs.space_serialization import serialize_space
from inferl.datamodules.settings import EnvSettings
from inferl.errors import BadInputError
from inferl.importing import format_import_error, import_object


def apply_wrappers[Env: (gym.Env[Any, Any], VectorEnv)](env: Env, settings: EnvSettings) -> Env:
    """Return `env` inside `settings.wrappers`, of which the first is the innermost.

    Raises:
        BadInputError: A wrapper fails, or the resulting observation space is not supported.
    """
    base_class = VectorEnv if isinstance(env, VectorEnv) else gym.Env
    for name, arguments in settings.list_wrappers():
        arguments = resolve_references(arguments, "env.wrappers.init_args")
        try:
            wrapper = import_object(name)
            wrapped = wrapper(env, **convert_arguments_for(wrapper, arguments))
            if not isinstance(wrapped, base_class):
                raise TypeError(f"it returned {wrapped!r:.80}, which is no {base_class.__name__}")
        except Exception as error:  # users' code may raise anything
            env.close()
            message = f"env.wrappers: cannot apply {name!r}. {format_import_error(error)}"
            if base_class is VectorEnv:
                message += " A VectorEnv takes wrappers such as those in gymnasium.wrappers.vector."
            raise BadInputError(message) from error
        env = wrapped
    space = env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space
    try:
        _validate_observation_space(space)
    except BadInputError:
        env.close()
        raise
    return env


def _validate_observation_space(space: gym.Space[Any]) -> None:
    """Raise BadInputError if `space` is not supported, with a wrapper to add if one is known."""
    entries = space.spaces if isinstance(space, gym.spaces.Dict) else {}
    unsupported = {key: entry for key, entry in entries.items() if not _is_supported(entry)}
    if not unsupported or len(unsupported) == len(entries):
        serialize_space(space)
        return
    key, entry = next(iter(unsupported.items()))
    if type(entry).__module__.startswith("minigrid."):
        wrapper = "minigrid.wrappers:ImgObsWrapper"
    else:
        keys = [name for name in entries if name not in unsupported]
        arguments = f"{{filter_keys: [{', '.join(map(str, keys))}]}}"
        wrapper = f"{{class_path: gymnasium.wrappers:FilterObservation, init_args: {arguments}}}"
    raise BadInputError(
        f"env.id: the observation's entry {key!r} is a {type(entry).__name__} space, which is not "
        f"supported. To remove it, add 'env.wrappers=[{wrapper}]'."
    )


def _is_supported(space: gym.Space[Any]) -> bool:
    try:
        serialize_space(space)
    except BadInputError:
        return False
    return True
