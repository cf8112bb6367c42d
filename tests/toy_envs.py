"""Environments with known optimal policies and returns. Use them as `toy_envs:NAME-v0`."""

import ctypes
import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def register_env(name, **options):
    """Return a class decorator that registers the id `{name}-v0`."""

    def register_class(cls):
        gym.register(f"{name}-v0", f"toy_envs:{cls.__name__}", **options)
        return cls

    return register_class


@register_env("ConstantReward", max_episode_steps=8)
class ConstantRewardEnv(gym.Env):
    """The reward is always 1. With `ends`, every step terminates the episode."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, self.ends, False, {}


@register_env("NoTimeLimit")
class NoTimeLimitEnv(ConstantRewardEnv):
    """Registered without a time limit."""


@register_env("StepCounter", max_episode_steps=7, disable_env_checker=True)
class StepCounterEnv(gym.Env):
    """Observes (episode id, time) in a reused array. The reward is the time.

    Episodes with an odd id terminate at time 4.
    """

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.integers(10**6), 0], np.float32)
        return self.state, {}

    def step(self, action):
        self.state[1] += 1
        episode_id, time = self.state
        return self.state, float(time), bool(time == 4 and episode_id % 2), False, {}


@register_env("Identity", disable_env_checker=True)
class IdentityEnv(gym.Env):
    """The reward is 1 if the action equals the observed -1, 0 or 1. `kind` selects the space."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, kind="discrete"):
        cue = spaces.Discrete(3, start=-1)
        noise = spaces.Box(-1, 1, (2, 2))
        self.kind = kind
        self.observation_space = {
            "discrete": cue,
            "tuple": spaces.Tuple([noise, cue]),
            "dict": spaces.Dict(noise=noise, cue=cue),
        }[kind]

    def make_observation(self, cue):
        noise = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        by_kind = {"discrete": cue, "tuple": (noise, cue), "dict": {"cue": cue, "noise": noise}}
        return by_kind[self.kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(-1, 2))
        return self.make_observation(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.make_observation(self.cue), float(action == self.cue), True, False, {}


@register_env("Nondeterministic", max_episode_steps=50, disable_env_checker=True)
class NondeterministicEnv(ConstantRewardEnv):
    """Observations are independent of the seed."""

    def step(self, action):
        return np.random.default_rng().random(1, np.float32), 1.0, False, False, {}


@register_env("FaultInjection", max_episode_steps=8, disable_env_checker=True)
class FaultInjectionEnv(ConstantRewardEnv):
    """Injects `fault` from step number `at` on, counted over all episodes."""

    def __init__(self, fault, at):
        super().__init__()
        self.fault = fault
        self.remaining_steps = at

    def step(self, action):
        self.remaining_steps -= 1
        observation, reward, *other_results = super().step(action)
        if self.remaining_steps > 0:
            return observation, reward, *other_results
        if self.fault == "crash":
            os._exit(7)
        if self.fault == "second rank" and os.environ.get("LOCAL_RANK") == "1":
            raise RuntimeError("the simulator broke")
        invalid_results = {
            "observation": (observation * np.nan, reward),
            "reward": (observation, np.inf),
            "shape": (np.ones(3, np.float32), reward),
            "huge reward": (observation, 1e300),
        }
        return *invalid_results.get(self.fault, (observation, reward)), *other_results


@register_env("RewardTable", max_episode_steps=8, disable_env_checker=True)
class RewardTableEnv(ConstantRewardEnv):
    """The reward is `rewards[action]`, or 0 for a missing key."""

    def __init__(self, rewards):
        super().__init__()
        self.rewards = rewards

    def step(self, action):
        return np.ones(1, np.float32), self.rewards.get(action, 0), False, False, {}


@register_env("ContinuousTarget", disable_env_checker=True)
class ContinuousTargetEnv(gym.Env):
    """Observes `offset + cue`. The optimal action is (25 + 3 * cue, 10), where 10 is a bound."""

    def __init__(self, offset=0.0, cues=(-1, 1)):
        self.offset = offset
        self.cues = cues
        self.observation_space = spaces.Box(offset - 1, offset + 1, (1,))
        self.action_space = spaces.Box(np.float32([[20, 0]]), np.float32([[30, 10]]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.choice(self.cues)
        return np.array([self.offset + self.cue], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        distance = np.abs(action[0] - [25 + 3 * self.cue, 10]).sum()
        return np.array([self.offset], np.float32), -float(distance), True, False, {}


@register_env("StdoutWriting", max_episode_steps=8)
class StdoutWritingEnv(ConstantRewardEnv):
    """Writes to stdout from Python and from C, and samples from NumPy's global RNG."""

    def step(self, action):
        print("from Python")
        ctypes.CDLL(None).puts(b"from C")
        return np.random.random(1).astype(np.float32), np.random.random(), False, False, {}


@register_env("Spot", max_episode_steps=6, disable_env_checker=True)
class ImageClassificationEnv(gym.Env):
    """The reward is 1 if the action is the half of the image that contains the nonzero pixel."""

    action_space = spaces.Discrete(2)

    def __init__(self, last=True, dtype="uint8", side=8):
        self.last = last
        self.side = side
        self.max_value = 255 if dtype == "uint8" else 1
        shape = (side, side + 1, 3) if last else (3, side, side + 1)
        self.observation_space = spaces.Box(0, self.max_value, shape, np.dtype(dtype).type)

    def make_observation(self):
        row, column = self.np_random.integers(self.side, size=2)
        self.half = int(2 * row >= self.side)
        image = np.zeros((self.side, self.side + 1, 3), self.observation_space.dtype)
        image[row, column, 1] = self.max_value
        return image if self.last else image.transpose(2, 0, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.make_observation(), {}

    def step(self, action):
        reward = float(action == self.half)
        return self.make_observation(), reward, bool(self.np_random.random() < 0.1), False, {}


@register_env("WideBounds", disable_env_checker=True)
class WideBoundsEnv(gym.Env):
    """One step, with a weighted sum of the action as its reward. Format 4 scales it differently."""

    observation_space = spaces.Box(np.float64([0, 0]), np.float64([2e9, 4]), dtype=np.float64)
    action_space = spaces.Box(np.float32([-0.5, 0]), np.float32([np.inf, 10]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(0, 4, 2), {}

    def step(self, action):
        return np.zeros(2), float(action @ [10, 1]), True, False, {}
