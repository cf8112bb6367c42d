"""Reads an environment's spaces before a run is built."""

from contextlib import closing
from typing import TYPE_CHECKING

from inferl.app.config.schema import Config
from inferl.app.training.exit_codes import convert_system_exit
from inferl.errors import BadInputError
from inferl.modules.settings import QSettings

if TYPE_CHECKING:
    from inferl.datamodules.envs.spaces import SpaceCodec

MAX_JOINT_ACTIONS = 4096  # Q-learning has one output for each, and must explore them all


@convert_system_exit()
def probe_spaces(config: Config) -> "SpaceCodec":
    """Return the spaces of `config.env`, or raise BadInputError if the algorithm rejects them."""
    from inferl.datamodules.envs.isolation import run_isolated

    return run_isolated(config.env, lambda: _read_spaces(config))


@convert_system_exit()
def probe_action_masks(config: Config) -> bool:
    """Return whether a run on `config.env` would apply action masks."""
    from inferl.datamodules.envs.factory import make_env
    from inferl.datamodules.envs.isolation import run_isolated
    from inferl.datamodules.envs.runner import EnvRunner
    from inferl.datamodules.envs.spaces import SpaceCodec

    def reset_env() -> bool:
        with closing(make_env(config.env)) as env:
            spaces = SpaceCodec.from_env(env, config.env)
            return EnvRunner(env, spaces, config.seed).action_mask is not None

    return run_isolated(config.env, reset_env)


def _read_spaces(config: Config) -> "SpaceCodec":
    from inferl.datamodules.envs.factory import make_env
    from inferl.datamodules.envs.spaces import SpaceCodec

    with closing(make_env(config.env)) as env:
        spaces = SpaceCodec.from_env(env, config.env)
        if spaces.shapes.continuous and isinstance(config.algo, QSettings):
            raise BadInputError(
                f"env.id: Q-learning needs a Discrete action space, and this one is "
                f"{env.action_space}. Try ppo."
            )
        joint_count = spaces.shapes.count_joint_actions() if spaces.shapes.action_factors else 0
        if joint_count > MAX_JOINT_ACTIONS and isinstance(config.algo, QSettings):
            count = f"{joint_count:,}" if joint_count < 10**15 else "over 10¹⁵"
            raise BadInputError(
                f"env.id: Q-learning supports up to {MAX_JOINT_ACTIONS:,} joint actions, and "
                f"{env.action_space} has {count}. Try ppo."
            )
    return spaces
