import itertools
from contextlib import closing

import numpy as np
import psutil
import pytest
from support.experience import collect_experience

from inferl.app.artifacts.migrations import _keep_atari_wrapper
from inferl.app.config.loading import load_config
from inferl.datamodules.envs import native_atari
from inferl.datamodules.envs.factory import make_env, make_training_env, uses_native_atari
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.envs.vector_group import VectorGroup
from inferl.datamodules.replay import ReplayDataModule
from inferl.datamodules.settings import AtariSettings, Budget, EnvSettings, ReplaySettings


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("ppo/pong", True),
        ("ppo/pong env.subprocesses=true env.id=ale_py:ALE/Pong-v5", True),
        ("ppo/pong env.id=PongDeterministic-v4 env.kwargs.full_action_space=true", True),
        ("ppo/pong env.kwargs.difficulty=1", False),
        ("ppo/pong env.wrappers=[a:B]", False),
        ("ddqn/pong-ram", False),
        ("ddqn/pong-small", False),
        ("pc-thesis/pong-dqn", False),
        ("vdqn-paper/pong-dqn", False),
    ],
)
def test_native_atari_is_selected_where_settings_allow(arguments, expected):
    preset, *overrides = arguments.split()
    assert uses_native_atari(load_config(preset, overrides).env) is expected


def test_format_4_keeps_atari_wrapper():
    atari = {"enabled": True, "stack": 4, "size": 84}
    checkpoint = {
        "config": {"env": {"atari": atari}},
        "spaces": {"observation": {"shape": [4, 84, 84]}},
    }
    _keep_atari_wrapper(checkpoint)
    assert atari["native"] is False


@pytest.mark.parametrize(("game", "action", "life_count"), [("Breakout", 0, 5), ("MsPacman", 0, 0)])
def test_native_atari_trains_on_signal_and_logs_raw_games(game, action, life_count):
    # Without FIRE, Breakout would not start. Ms. Pac-Man has rewards above 1, and is truncated.
    atari = AtariSettings(size=32, life_loss_terminal=life_count > 0)
    env = EnvSettings(f"{game}NoFrameskip-v4", max_episode_steps=180, atari=atari)
    result = collect_experience(
        ReplayDataModule, ReplaySettings(), Budget(episodes=1), env=env, action=action
    )
    rows = result.datamodule.buffer[:]
    episode = result.episodes[0]
    assert (rows.discount == 0).sum() == life_count
    assert (episode.length == 180) == (life_count == 0)
    assert set(rows.reward) <= {0, 1}
    assert life_count or episode.total_reward == 10 * rows.reward.sum() > 0
    # The final observation continues the stack too, so it is not the next game's first.
    assert (rows.observation[:, 1024:] == rows.next_observation[:, :-1024]).all()
    assert (rows.observation[1:] == rows.next_observation[:-1]).all()


def open_group(settings):
    env = make_training_env(settings)
    spaces = SpaceCodec.from_env(env, settings)
    return closing(VectorGroup(env, spaces, [], itertools.count(1).__next__))


def take_steps(group, actions):
    steps = []
    for batch in actions.tolist():
        group.send_actions(batch)
        steps.append(group.receive_steps(1))
    return steps


def test_native_atari_restores_sticky_games_across_resets(monkeypatch):
    monkeypatch.setattr(native_atari, "RESEED_STEPS_PER_ENV", 3)
    settings = EnvSettings("ALE/Pong-v5", num_envs=2, atari=AtariSettings(max_frames=80))
    actions = np.random.default_rng(0).integers(6, size=(60, 2))
    thread_count = psutil.Process().num_threads()
    with open_group(settings) as group:
        take_steps(group, actions[:5])
        group._reset_envs([0, 7], np.array([False, True]))  # the games now end at different steps
        take_steps(group, actions[5:22])
        group._env.reseed_interval = 1000
        take_steps(group, actions[22:45])
        states = group.get_episode_states()
        assert [len(state["actions"]) for state in states] == [25, 40]
        expected = take_steps(group, actions[45:])
        assert group.restore_episodes(states) == []
        np.testing.assert_equal(take_steps(group, actions[45:]), expected)
        group.send_actions([0, 0])
    assert psutil.Process().num_threads() <= thread_count


def test_native_atari_evaluates_and_renders_training_game():
    settings = EnvSettings("ALE/Pong-v5")
    actions = np.random.default_rng(0).integers(6, size=(30, 1))
    with open_group(settings) as group:
        steps = take_steps(group, actions)
    with make_env(settings, render_mode="rgb_array") as env:
        env.reset(seed=1)
        for (action,), (step,) in zip(actions, steps, strict=True):
            observation = env.step(action)[0]
            np.testing.assert_array_equal(observation.ravel(), step.next_observation)
        screen = env.render()
    assert screen.shape == (210, 160, 3)
    # The player's paddle is in the same rows of both images.
    screen_rows = np.flatnonzero(screen[35:192, 141, 1] > 150) + 35
    frame_rows = np.flatnonzero(observation[-1, 14:77, 74] > 120) + 14
    assert screen_rows.mean() / 210 == pytest.approx(frame_rows.mean() / 84, abs=0.01)
