import json

import gymnasium as gym
import pytest
from support.configs import assert_cli_rejects
from support.helpers import SMALL_POLICY_OVERRIDES

from inferl import BadInputError, evaluate, train
from inferl.app.cli import main

PPO = {
    **SMALL_POLICY_OVERRIDES["ppo"],
    "net.backend": "torch",
    "env.id": "Pendulum-v1",
    "env.max_episode_steps": 10,
}


def make_pendulum():
    return gym.make("Pendulum-v1", g=2)


def test_overrides_change_only_the_environment(capsys):
    run = train("ppo", PPO, "env.kwargs.g=5", steps=1)
    # Neither run has been updated, so they have the same weights.
    expected = evaluate(train("ppo", PPO, "env.kwargs.g=2", steps=1), 2)
    assert evaluate(run, 2) != expected
    assert main(["eval", str(run), "env.kwargs.g=2", "episodes=2"]) == 0
    assert json.loads(capsys.readouterr().out) == expected
    assert evaluate(run, 2, overrides="env.kwargs.g=2") == expected
    assert evaluate(run, 2, overrides={"env.kwargs.g": 2}) == expected
    assert evaluate(run, 2, env={"kwargs": {"g": 2}}) == expected
    assert evaluate(run, 2, overrides=["env.kwargs={}"], env=make_pendulum) == expected
    assert evaluate(run, 2, overrides=["env.kwargs.g=2", "env.max_episode_steps=1"]) != expected


def test_invalid_overrides_are_rejected(capsys):
    run = train("ppo", PPO, steps=1)
    capsys.readouterr()
    for override, message in [
        ("env.id=CartPole-v1", "the observation space is Box("),
        ("env.kwarg.g=1", "env.kwargs"),
        ("env.kwargs.unknown=1", "unknown"),
        ("env.rescale=true", "env.rescale configures the agent"),
        ("env=Pendulum-v1", "env is a section"),
        ("optim.lr=1", "Unknown key 'optim.lr'"),
        ("sample=often", "sample"),
    ]:
        assert_cli_rejects(capsys, ["eval", str(run), override], message)
    with pytest.raises(BadInputError, match=r"only env\.\*"):
        evaluate(run, overrides={"optim.lr": 1})
