"""Runs Atari games in ALE's own vector environment, which preprocesses frames in C++ threads."""

from typing import Any

import joblib
import numpy as np
from ale_py import Action
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from inferl.datamodules.envs.batched_env import BatchedEnv, VectorStep
from inferl.datamodules.settings import EnvSettings

# A seeded reset reloads the ROM, which stalls all sub-environments for about 200 steps of one.
# These intervals limit that to about 5% of the run time on up to 16 cores. Resuming replays them.
RESEED_STEPS_PER_ENV = 4000
MAX_RESEED_INTERVAL = 50_000
SCREEN_SHAPE = {"img_height": 210, "img_width": 160}
# `env.atari` replaces these, and `env.kwargs` may not set them.
REPLACED_KEYS = {"frameskip", "max_num_frames_per_episode"}
SUPPORTED_KEYS = {
    "game",
    "full_action_space",
    "repeat_action_probability",
    "obs_type",
    "render_mode",
}


def supports_settings(settings: EnvSettings, spec: EnvSpec, kwargs: dict[str, Any]) -> bool:
    """Return whether NativeAtariEnv can apply `settings` to the ALE game `spec` with `kwargs`."""
    atari = settings.atari
    arguments = spec.kwargs | kwargs
    has_wrappers = bool(spec.additional_wrappers or settings.wrappers) or settings.frame_stack > 1
    return (
        (atari.enabled and atari.native and atari.background)
        and not has_wrappers
        and arguments.get("obs_type") != "ram"
        and arguments.keys() <= SUPPORTED_KEYS | REPLACED_KEYS
        and settings.kwargs.keys().isdisjoint([*REPLACED_KEYS, "render_mode"])
    )


class _Emulators(AtariVectorEnv):
    def __init__(self, **arguments: Any) -> None:
        self.metadata = {}  # the base class would write to that of every VectorEnv
        super().__init__(**arguments)

    def close_extras(self, **_: Any) -> None:
        vars(self).pop("ale", None)  # only its destructor stops the threads


class NativeAtariEnv(BatchedEnv):
    """Applies `env.atari`. An episode is a complete game, and rewards are the raw score.

    ALE presses FIRE only at the start of a game, for one frame, which a sticky action may ignore.
    So FIRE replaces the first action of each life instead.

    Args:
        settings: The `env` config.
        spec: The game's registration.
        kwargs: The arguments that replace those of `spec`.
        num_envs: The number of emulators.
    """

    reuses_observations = False
    env: _Emulators

    def __init__(
        self,
        settings: EnvSettings,
        spec: EnvSpec,
        kwargs: dict[str, Any],
        num_envs: int,
    ) -> None:
        self._settings = atari = settings.atari
        game = spec.kwargs | kwargs
        step_limit = settings.max_episode_steps or spec.max_episode_steps or atari.max_frames
        sticky = game.get("repeat_action_probability", 0.25)
        arguments = {
            "game": game["game"],
            "num_envs": num_envs,
            "num_threads": min(num_envs, joblib.cpu_count()),  # ALE's count ignores CPU quotas
            "autoreset_mode": AutoresetMode.SAME_STEP,
            "full_action_space": game.get("full_action_space", False),
            "repeat_action_probability": sticky if atari.sticky is None else atari.sticky,
            "max_num_frames_per_episode": min(atari.max_frames, step_limit * atari.frame_skip),
            "frameskip": atari.frame_skip,
            "noop_max": atari.noops + 1,  # ALE's bound is exclusive
            "reward_clipping": False,
            "use_fire_reset": False,
        }
        super().__init__(
            _Emulators(
                **arguments, img_height=atari.size, img_width=atari.size, stack_num=atari.stack
            )
        )
        self.time_limit = step_limit
        self.reseed_interval = min(RESEED_STEPS_PER_ENV * num_envs, MAX_RESEED_INTERVAL)
        self.render_mode = "rgb_array" if game.get("render_mode") else None
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
        # ALE cannot render these emulators, so a second set plays the same games in color.
        self._color_env = None
        if self.render_mode:
            self._color_env = _Emulators(**arguments, **SCREEN_SHAPE, grayscale=False, stack_num=1)
        action_set = self.env.ale.get_action_set()
        has_fire = atari.fire and Action.FIRE in action_set
        self._fire_index = action_set.index(Action.FIRE) if has_fire else None
        self._lives = np.zeros(num_envs, np.int32)
        self._is_new_life = np.ones(num_envs, bool)

    def send_actions(self, actions: np.ndarray) -> None:
        if self._fire_index is not None:
            actions = np.where(self._is_new_life, self._fire_index, actions)
        self.env.send(actions)
        if self._color_env:
            screens, *_, info = self._color_env.step(actions)
            self._screens = info.get("final_obs", screens)

    def receive_step(self) -> VectorStep:
        """The step has no `info`: at the end of a game, ALE's describes the next one."""
        settings = self._settings
        observations, rewards, terminated, truncated, info = self.env.recv()
        rewards = rewards.astype(np.float64)
        is_done = terminated | truncated
        self._is_new_life = (info["lives"] < self._lives) | is_done
        self._lives = info["lives"]
        is_life_lost = self._is_new_life ^ is_done
        return VectorStep(
            observations,
            rewards,
            terminated,
            truncated,
            training_rewards=np.sign(rewards) if settings.clip_rewards else rewards,
            training_terminated=terminated | (is_life_lost & settings.life_loss_terminal),
            info={},
            final_observations={i: info["final_obs"][i] for i in is_done.nonzero()[0].tolist()},
            is_reset=self._is_reset_pending,
        )

    def render_first_env(self) -> Any:
        return self._screens[0, 0] if self._color_env else None

    def close(self) -> None:
        super().close()
        if self._color_env:
            self._color_env.close()

    def _reset_env(self, seeds: list[int], mask: np.ndarray | None) -> Any:
        mask = np.ones(self.num_envs, bool) if mask is None else mask
        arguments: dict[str, Any] = {"seed": np.array(seeds)[mask], "options": {"reset_mask": mask}}
        observations, info = self.env.reset(**arguments)
        if self._color_env:
            self._screens, _ = self._color_env.reset(**arguments)
        self._lives = info["lives"]
        self._is_new_life = self._is_new_life | mask
        return observations, {}
