"""One-step environments with any spaces, for tests of scaling and export."""

import itertools
from types import SimpleNamespace

import gymnasium as gym

from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.settings import EnvSettings

PPO = {
    "log.progress": False,
    "net.hidden": [32],
    "diagnostics.every": None,
    "algo.rollout_steps": 128,
    "algo.epochs": 4,
    "optim.lr": 3e-3,
}
_id_counter = itertools.count()


def make_codec(observation_space, **env_settings):
    env = SimpleNamespace(observation_space=observation_space, action_space=gym.spaces.Discrete(2))
    return SpaceCodec.from_env(env, EnvSettings(**env_settings))


def register_bandit(observation_space, action_space, observations, compute_reward):
    """Register an environment that samples one of `observations`, and return its override.

    `compute_reward` takes the index of that observation and the action.
    """

    class BanditEnv(gym.Env):
        def __init__(self):
            self.observation_space = observation_space
            self.action_space = action_space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.index = int(self.np_random.integers(len(observations)))
            return observations[self.index], {}

        def step(self, action):
            assert action_space.contains(action)
            reward = float(compute_reward(self.index, action))
            return observations[self.index], reward, True, False, {}

    env_id = f"BanditEnv{next(_id_counter)}-v0"
    gym.register(env_id, BanditEnv, disable_env_checker=True)
    return {"env.id": env_id}
