"""Constructs an environment from the `env` config."""

import importlib
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from inferl.credentials import collect_secrets, redact_text, resolve_references
from inferl.datamodules.envs.action_masks import wrap_mask_method
from inferl.datamodules.envs.batched_env import BatchedEnv, FirstEnvView
from inferl.datamodules.envs.callables import register_factory
from inferl.datamodules.envs.frame_stack import FrameStack
from inferl.datamodules.envs.minatar import MinAtarWrapper
from inferl.datamodules.envs.mujoco_log import redirect_mujoco_warnings
from inferl.datamodules.envs.redaction import RedactExceptions
from inferl.datamodules.envs.registered import ALE_ENTRY_POINT, make_registered_env
from inferl.datamodules.envs.specs import get_registered_spec
from inferl.datamodules.envs.wrappers import apply_wrappers
from inferl.datamodules.settings import AtariSettings, EnvSettings
from inferl.errors import BadInputError
from inferl.importing import format_import_error, import_object

# The optional packages that register environment ids, and the extras that install them.
EXTRA_BY_PACKAGE = {"pybullet_envs_gymnasium": "bullet", "minatar": "minatar"}
ATARI_KEY_BY_ALE_KEY = {"frameskip": "frame_skip", "max_num_frames_per_episode": "max_frames"}


def make_env(settings: EnvSettings, **extra: Any) -> gym.Env[Any, Any]:
    """Create one environment. Of a vector environment, it is the first sub-environment.

    Args:
        settings: The `env` config. It is not modified, so it never holds a resolved
            `${oc.env:NAME}`.
        **extra: Additional constructor arguments, such as `render_mode`.
    """
    env = _construct_redacted_env(settings, 1, extra)
    if not isinstance(env, BatchedEnv):
        return env
    view = FirstEnvView(env)
    needs_window = extra.get("render_mode") == "human" and env.render_mode == "rgb_array"
    return gym.wrappers.HumanRendering(view) if needs_window else view


def make_training_env(settings: EnvSettings) -> gym.Env[Any, Any] | BatchedEnv:
    """Create a vector environment if `settings` describe one, and otherwise one environment."""
    return _construct_redacted_env(settings, settings.num_envs, {})


def uses_native_atari(settings: EnvSettings) -> bool:
    """Return whether `settings` select ALE's vector environment. Nothing is constructed."""
    return _find_native_game(settings, *_resolve_id(settings.id, settings.kwargs)) is not None


def _construct_redacted_env(
    settings: EnvSettings, num_envs: int, extra: dict[str, Any]
) -> gym.Env[Any, Any] | BatchedEnv:
    redirect_mujoco_warnings()
    kwargs = resolve_references(settings.kwargs) | extra
    secrets = collect_secrets([settings.kwargs, settings.wrappers])
    if not secrets:
        return _construct_wrapped_env(settings, num_envs, kwargs)
    try:
        env = _construct_wrapped_env(settings, num_envs, kwargs)
    except BadInputError as error:  # Gymnasium's TypeError message lists all kwargs
        message = redact_text(str(error), secrets)
    else:
        if not isinstance(env, BatchedEnv):
            return RedactExceptions(env, secrets)
        env.secrets = secrets
        return env
    # Raised outside the handler, so that __context__ does not reference the original.
    raise BadInputError(message)


def _construct_wrapped_env(
    settings: EnvSettings, num_envs: int, kwargs: dict[str, Any]
) -> gym.Env[Any, Any] | BatchedEnv:
    env = _construct_env(settings, num_envs, kwargs)
    if isinstance(env, BatchedEnv):
        return env
    if isinstance(env, VectorEnv):
        env = apply_wrappers(env, settings)
        return BatchedEnv(env, settings.frame_stack, reads_masks=settings.action_masks)
    env = apply_wrappers(env, settings)
    if settings.action_masks:
        env = wrap_mask_method(env)
    if settings.wrappers and env.has_wrapper_attr("compute_training_reward"):
        from inferl.datamodules.envs.atari import UpdateTrainingReward

        env = UpdateTrainingReward(env)
    return FrameStack(env, settings.frame_stack) if settings.frame_stack > 1 else env


def _construct_env(
    settings: EnvSettings, num_envs: int, kwargs: dict[str, Any]
) -> gym.Env[Any, Any] | VectorEnv | BatchedEnv:
    try:
        env_id, kwargs = _resolve_id(settings.id, kwargs)
        if spec := _find_native_game(settings, env_id, kwargs):
            from inferl.datamodules.envs.native_atari import NativeAtariEnv

            return NativeAtariEnv(settings, spec, kwargs, num_envs)
        env = make_registered_env(settings, env_id, num_envs, kwargs)
        if not isinstance(env, VectorEnv) and _is_unwrapped_atari(env) and settings.atari.enabled:
            return _wrap_atari(env, settings)
        if settings.atari.enabled and replace(settings.atari, native=True) != AtariSettings():
            raise BadInputError(f"env.atari requires an unwrapped ALE id; got {settings.id}.")
        if isinstance(env, VectorEnv):
            return env
        package = type(env.unwrapped).__module__
        if package.startswith("pybullet_envs"):
            env.reset(seed=0)  # the first episode differs from later episodes with the same seed
        return MinAtarWrapper(env) if package.startswith("minatar") else env
    except BadInputError:
        raise
    except Exception as error:  # constructors are users' code, and may raise anything
        message = f"env.id: cannot make {settings.id!r}. {format_import_error(error)}"
        if isinstance(error, gym.error.UnregisteredEnv) and ":" not in settings.id:
            message += f" If a module registers it, write env.id=MODULE:{settings.id}."
        raise BadInputError(message) from error


def _resolve_id(env_id: str, kwargs: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Register `env_id`, and return the id and the arguments for `gym.make`."""
    if factory_id := register_factory(env_id):
        return factory_id, kwargs
    if ":" in env_id:
        import_object(f"{env_id.partition(':')[0]}:")
    elif env_id not in gym.registry:
        env_id, implied_kwargs = _register_env_package(env_id)
        kwargs = implied_kwargs | kwargs
    return env_id, kwargs


def _find_native_game(settings: EnvSettings, env_id: str, kwargs: dict[str, Any]) -> EnvSpec | None:
    """Return the registration of `env_id`, if it is a game that NativeAtariEnv is to run."""
    spec = get_registered_spec(env_id)
    if spec is None or spec.entry_point != ALE_ENTRY_POINT:
        return None
    from inferl.datamodules.envs.native_atari import supports_settings

    return spec if supports_settings(settings, spec, kwargs) else None


def _register_env_package(env_id: str) -> tuple[str, dict[str, Any]]:
    """Import the package of `env_id`, and return its registered id and the kwargs it implies."""
    try:
        if "Bullet" in env_id:
            importlib.import_module("pybullet_envs_gymnasium")
        elif env_id.startswith("MinAtar/"):
            if "MinAtar/Breakout-v1" not in gym.registry:
                importlib.import_module("minatar.gym").register_envs()
        else:
            from inferl.datamodules.envs.atari import convert_legacy_id

            return convert_legacy_id(env_id)
    except ModuleNotFoundError as error:
        if error.name in EXTRA_BY_PACKAGE:
            message = f"install inferl with its `{EXTRA_BY_PACKAGE[error.name]}` extra."
            raise ModuleNotFoundError(message) from error
        raise
    return env_id, {}


def _is_unwrapped_atari(env: gym.Env[Any, Any]) -> bool:
    """Return whether `env` is an ALE game to which the user has added no wrappers."""
    spec = env.spec
    return bool(spec and "ale_py" in str(spec.entry_point) and not spec.additional_wrappers)


def _wrap_atari(base_env: gym.Env[Any, Any], settings: EnvSettings) -> gym.Env[Any, Any]:
    """Close `base_env`, and recreate it with the preprocessing of `settings.atari`."""
    from inferl.datamodules.envs.atari import AtariWrapper

    atari = settings.atari
    spec = base_env.unwrapped.spec
    assert spec is not None
    time_limit = base_env.spec and base_env.spec.max_episode_steps
    base_env.close()
    for ale_key, atari_key in ATARI_KEY_BY_ALE_KEY.items():
        if ale_key in settings.kwargs:
            raise BadInputError(
                f"env.kwargs.{ale_key} applies only with env.atari.enabled=false. "
                f"Otherwise, set env.atari.{atari_key}."
            )
    kwargs: dict[str, Any] = {"frameskip": 1, "obs_type": "ram"}
    kwargs["max_num_frames_per_episode"] = atari.max_frames
    if atari.sticky is not None:
        kwargs["repeat_action_probability"] = atari.sticky
    use_ram = spec.kwargs.get("obs_type") == "ram"
    env = AtariWrapper(gym.make(spec, **kwargs), atari, use_ram=use_ram)
    return gym.wrappers.TimeLimit(env, time_limit or atari.max_frames)
