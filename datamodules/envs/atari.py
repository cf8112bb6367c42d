"""The Atari preprocessing of Mnih et al. (2015), and the legacy ids that the papers use."""

import re
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode
from PIL import Image

from inferl.datamodules.interface import TRAINING_SIGNAL_KEY
from inferl.datamodules.settings import AtariSettings

ALEInterface.setLoggerMode(LoggerMode.Error)  # otherwise, the first emulator prints a banner


def convert_legacy_id(env_id: str) -> tuple[str, dict[str, Any]]:
    """Return the current id and kwargs for an id that contains `-ram` or `Deterministic`."""
    kwargs: dict[str, Any] = {}
    if re.search(r"-ram(?=(NoFrameskip|Deterministic)?(-v\d)?$)", env_id):
        env_id = env_id.replace("-ram", "")
        kwargs["obs_type"] = "ram"
    if "Deterministic-v" in env_id:
        env_id = env_id.replace("Deterministic", "")
        kwargs["frameskip"] = 3 if env_id.startswith("SpaceInvaders") else 4
    return env_id, kwargs


class AtariWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Applies `env.atari`. An episode is a complete game, and rewards are the raw score.

    Clipped rewards and life-loss terminations are in `info[TRAINING_SIGNAL_KEY]`. Gymnasium's
    AtariPreprocessing does not support RAM observations, and resets the game when a life is lost.

    Args:
        env: An ALE environment with `frameskip=1` and `obs_type="ram"`, the cheapest observation.
        settings: The `env.atari` config.
        use_ram: Observe the RAM rather than stacked frames.
    """

    def __init__(self, env: gym.Env[Any, Any], settings: AtariSettings, *, use_ram: bool) -> None:
        super().__init__(env)
        self._settings = settings
        self._use_ram = use_ram
        self._base_env = env.unwrapped
        self._ale = env.get_wrapper_attr("ale")
        self._presses_fire = settings.fire and Action.FIRE in self._ale.getMinimalActionSet()
        self._frames: deque[np.ndarray] = deque(maxlen=settings.stack)
        stack_shape = (settings.stack, settings.size, settings.size)
        shape = (self._ale.getRAMSize(),) if use_ram else stack_shape
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        if self._settings.noops:
            noop_count = int(self.np_random.integers(self._settings.noops)) + 1
            self._repeat_action(Action.NOOP, noop_count)
        self._press_fire()
        if self._ale.game_over():
            self._ale.reset_game()
        self._frames.clear()
        return self._make_observation(None), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        settings = self._settings
        ale = self._ale
        previous_lives = ale.lives()
        reward = 0.0
        previous_screen = None
        for frame_number in range(1, settings.frame_skip + 1):
            reward += float(self._base_env.step(action)[1])
            if frame_number == settings.frame_skip - 1 and not self._use_ram:
                previous_screen = ale.getScreenGrayscale()
        is_life_lost = ale.lives() < previous_lives
        if is_life_lost:
            reward += self._press_fire()
            previous_screen = None
        terminated = ale.game_over(with_truncation=False)
        training_terminated = terminated or (is_life_lost and settings.life_loss_terminal)
        info = {TRAINING_SIGNAL_KEY: (self.compute_training_reward(reward), training_terminated)}
        observation = self._make_observation(previous_screen)
        return observation, reward, terminated, ale.game_truncated(), info

    def compute_training_reward(self, reward: Any) -> float:
        return float(np.sign(reward) if self._settings.clip_rewards else reward)

    def _press_fire(self) -> float:
        """Start a life with FIRE if `env.atari.fire` applies, and return the reward."""
        if not self._presses_fire:
            return 0.0
        return self._repeat_action(Action.FIRE, self._settings.frame_skip)

    def _repeat_action(self, action: Action, frame_count: int) -> float:
        return float(sum(self._ale.act(action) for _ in range(frame_count)))

    def _make_observation(self, previous_screen: np.ndarray | None) -> np.ndarray:
        if self._use_ram:
            return self._ale.getRAM()
        screen = self._ale.getScreenGrayscale()
        if previous_screen is not None:  # some sprites are drawn only on alternate frames
            np.maximum(screen, previous_screen, out=screen)
        size = self._settings.size
        frame = np.asarray(Image.fromarray(screen).resize((size, size), Image.Resampling.BOX))
        if not self._settings.background:
            frame = np.abs(frame - np.bincount(frame.ravel()).argmax()).astype(np.uint8)
        self._frames.extend([frame] * (1 if self._frames else self._settings.stack))
        return np.array(self._frames)


class UpdateTrainingReward(gym.Wrapper[Any, Any, Any, Any]):
    """Derives the training reward from the result of the wrappers around an AtariWrapper."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._compute_training_reward = env.get_wrapper_attr("compute_training_reward")

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        _, training_terminated = info.get(TRAINING_SIGNAL_KEY, (reward, terminated))
        info[TRAINING_SIGNAL_KEY] = (self._compute_training_reward(reward), training_terminated)
        return observation, reward, terminated, truncated, info
