"""Environments with random action masks, which raise an error on an action that is not allowed."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

# Each space, with the first value and the number of values of each of its factors.
SPACES = {
    "discrete": (spaces.Discrete(70, start=-3), [-3], [70]),
    "multidiscrete": (
        spaces.MultiDiscrete([[2, 3], [4, 1]], np.int16, start=[[0, 25], [-2, 7]]),
        [0, 25, -2, 7],
        [2, 3, 4, 1],
    ),
    "multibinary": (spaces.MultiBinary([1, 3]), [0] * 3, [2] * 3),
    "box": (spaces.Box(np.array([-1, 3]), np.array([1, 6]), dtype=np.int32), [-1, 3], [3, 4]),
}
TIME_LIMIT = 5


class MaskedEnv(gym.Env):
    """Observes a code that determines the mask. A terminal state has the empty mask, and code 0.

    Args:
        space: A key of `SPACES`.
        source: "info", "observation", "method", or "none" for no mask.
        layout: "flat", or "gymnasium" for the layout that `action_space.sample` takes.
        pixels: Whether to observe the code as an image.
    """

    def __init__(self, space="discrete", source="info", layout="flat", pixels=False):
        self.action_space, self.starts, self.sizes = SPACES[space]
        self.source, self.layout, self.pixels = source, layout, pixels
        self.observation_space = spaces.Box(0, 1, (1,))
        if pixels:
            self.observation_space = spaces.Box(0, 255, (1, 5, 5), np.uint8)
        if source == "observation":
            self.code = 1
            mask_space = describe_mask(self.format_mask())
            self.observation_space = spaces.Dict(
                code=self.observation_space, action_mask=mask_space
            )
        if source == "method":
            self.action_masks = self.format_mask

    def make_factor_masks(self, code):
        rng = np.random.default_rng(code)
        scores = [rng.random(size) for size in self.sizes]
        return [(score >= min(score.max(), 0.6)) & (code > 0) for score in scores]

    def format_mask(self):
        masks = self.make_factor_masks(self.code)
        if self.layout == "flat" or len(masks) == 1:
            return np.concatenate(masks).astype(np.int8)
        if isinstance(self.action_space, spaces.MultiBinary):
            return np.int8([[2 if mask.all() else mask.argmax() for mask in masks]])
        masks = [mask.astype(np.int8) for mask in masks]
        return (masks[0], masks[1]), (masks[2], masks[3])

    def observe_code(self):
        observation = np.float32([self.code / 256])
        if self.pixels:
            observation = np.full((1, 5, 5), self.code, np.uint8)
        if self.source == "observation":
            return {"code": observation, "action_mask": self.format_mask()}, {}
        return observation, {"action_mask": self.format_mask()} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.code = int(self.np_random.integers(1, 256))
        return self.observe_code()

    def step(self, action):
        assert self.action_space.contains(action), action
        indices = np.ravel(action) - self.starts
        masks = self.make_factor_masks(self.code)
        is_allowed = all(mask[index] for mask, index in zip(masks, indices, strict=True))
        assert is_allowed or self.source == "none", f"action={action} is masked"
        self.time += 1
        terminated = self.np_random.random() < 0.2
        self.code = 0 if terminated else int(self.np_random.integers(1, 256))
        observation, info = self.observe_code()
        return observation, float(indices.mean()), terminated, self.time == TIME_LIMIT, info


def describe_mask(mask):
    if isinstance(mask, tuple):
        return spaces.Tuple(map(describe_mask, mask))
    return spaces.Box(0, 2, mask.shape, np.int8)


class BatchedMethod(VectorWrapper):
    """Has one `action_masks` for all sub-environments, which have none."""

    def action_masks(self):
        return np.array(self.env.call("format_mask"))


def make_vector_env(mode="NextStep", kind="sync", **arguments):
    """Return three sub-environments, also for evaluation."""
    if kind == "batched":
        arguments["source"] = "hidden"
    env_class = AsyncVectorEnv if kind == "async" else SyncVectorEnv
    options = {"context": "fork"} if kind == "async" else {}
    env = env_class([lambda: MaskedEnv(**arguments)] * 3, autoreset_mode=mode, **options)
    return BatchedMethod(env) if kind == "batched" else env


gym.register("Masked-v0", MaskedEnv, disable_env_checker=True)
