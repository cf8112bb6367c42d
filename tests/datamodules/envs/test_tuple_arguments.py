import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.settings import AtariSettings, EnvSettings


def test_make_env_passes_frameskip_range_to_ale():
    settings = EnvSettings("ALE/Pong-v5", {"frameskip": [2, 5]}, atari=AtariSettings(enabled=False))
    with make_env(settings) as env:
        frames = [env.reset(seed=0)[1]["frame_number"]]
        frames += [env.step(0)[-1]["frame_number"] for _ in range(30)]
    assert {frames[index + 1] - frames[index] for index in range(30)} == {2, 3, 4}


def test_make_env_converts_only_tuple_parameters(monkeypatch):
    received = []

    def create_env(walls: list[tuple[int, int]], either: list | tuple, untyped, goal=(0, 0)):
        received.extend([walls, either, untyped, goal])
        return CartPoleEnv()

    spec = gym.envs.registration.EnvSpec("Tuples-v0", create_env)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    kwargs = {"walls": [[1, 2]], "either": [3], "untyped": [4], "goal": [5, 6]}
    make_env(EnvSettings(spec.id, kwargs))
    assert received == [[(1, 2)], [3], [4], (5, 6)]
