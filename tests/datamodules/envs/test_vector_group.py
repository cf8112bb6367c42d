import logging
import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AutoresetMode
from support.experience import STEP_COUNTER_ID, collect_experience
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    read_checkpoint,
    read_summary,
)

from inferl import BadInputError, evaluate, load_agent, resume, train
from inferl.datamodules.envs import vector_group
from inferl.datamodules.envs.batch_encoding import encode_batch
from inferl.datamodules.envs.batched_env import BatchedEnv
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.envs.observations import ObservationEncoder
from inferl.datamodules.episodes import EpisodeDataModule
from inferl.datamodules.replay import ReplayDataModule
from inferl.datamodules.rollout import RolloutDataModule
from inferl.datamodules.settings import (
    Budget,
    EnvSettings,
    EpisodeSettings,
    ReplaySettings,
    RolloutSettings,
)
from inferl.errors import TrainingError

FAST = {"net.backend": "torch", "diagnostics.every": None, "rule.name": "bp", "env.isolate": False}
CARTPOLE = {"env.vectorize": True, "env.num_envs": 5}
MODES = [mode.value for mode in AutoresetMode]


def make_vector_env(num_envs, mode="NextStep", opaque=False, env_id=STEP_COUNTER_ID, kind="sync"):
    """With `opaque`, a wrapper hides that the sub-environments can be seeded separately."""
    vector_kwargs = {"autoreset_mode": mode, "copy": False}
    vector_kwargs |= {"context": "fork"} if kind == "async" else {}
    wrappers = [lambda env: gym.wrappers.TransformObservation(env, np.copy, None)]
    env = gym.make_vec(env_id, num_envs, kind, vector_kwargs, wrappers)
    return gym.vector.VectorWrapper(env) if opaque else env


def make_settings(frame_stack=1, **kwargs):
    return EnvSettings(f"{__name__}:make_vector_env", kwargs, num_envs=3, frame_stack=frame_stack)


def collect_transitions(env, **settings):
    result = collect_experience(
        ReplayDataModule, ReplaySettings(**settings), Budget(steps=150), env=env
    )
    return result.datamodule.buffer[:], result.episodes


@pytest.mark.parametrize("frame_stack", [1, 3])
@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_replay_stores_only_true_transitions(mode, opaque, frame_stack):
    rows, episodes = collect_transitions(make_settings(frame_stack, mode=mode, opaque=opaque))
    ids, times = rows.observation.reshape(-1, frame_stack, 2).transpose(2, 0, 1)
    next_ids, next_times = rows.next_observation.reshape(-1, frame_stack, 2).transpose(2, 0, 1)
    assert (ids == ids[:, :1]).all() and (next_ids == ids).all()
    offsets = np.arange(1 - frame_stack, 1)
    assert (times == np.maximum(rows.reward[:, None] - 1 + offsets, 0)).all()
    assert (next_times == np.maximum(rows.reward[:, None] + offsets, 0)).all()
    assert ((rows.discount == 0) == ((ids[:, 0] % 2 == 1) & (rows.reward == 4))).all()
    assert {(episode.total_reward, episode.length) for episode in episodes} == {(10, 4), (28, 7)}
    assert (len(rows.serial) < 150) == (opaque and mode == "NextStep")


def test_overlap_stores_and_updates_between_send_and_receive(monkeypatch):
    events = []

    def record_calls(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: events.append(name) or method(*args))

    record_calls(BatchedEnv, "send_actions")
    record_calls(BatchedEnv, "receive_step")
    record_calls(ReplayDataModule, "store_step")
    record_calls(ReplayDataModule, "generate_due_batches")
    collect_transitions(EnvSettings(vectorize=True), overlap=True)
    expected = ["send_actions", "store_step", "generate_due_batches", "receive_step"]
    assert " ".join(expected * 2) in " ".join(events)


@pytest.mark.parametrize(("kind", "overlap"), [("sync", False), ("async", True)])
def test_seedable_vector_env_equals_separate_envs(kind, overlap):
    expected_rows, expected = collect_transitions(EnvSettings(STEP_COUNTER_ID, num_envs=3))
    rows, episodes = collect_transitions(make_settings(kind=kind), overlap=overlap)
    np.testing.assert_equal(rows, expected_rows)
    assert episodes == expected


def test_async_workers_leave_process_group():
    with make_env(make_settings(kind="async")) as env:
        (worker,) = env.batched_env.env.processes
        assert os.getpgid(worker.pid) != os.getpgrp()


def test_rollout_replaces_reset_steps_with_transitions():
    settings = RolloutSettings(
        gamma=1,
        gae_lambda=0,
        rollout_steps=30,
        normalise_observations=False,
        normalise_rewards=False,
    )
    env = make_settings(opaque=True)
    batches = collect_experience(RolloutDataModule, settings, Budget(steps=150), env=env).batches
    assert [batch.size for batch in batches] == [30] * 5
    assert min(len(np.unique(batch.observation, axis=0)) for batch in batches) < 30
    for batch in batches:
        ids, times = batch.observation.T
        assert (times < np.where(ids % 2, 4, 7)).all()
        next_values = np.where((ids % 2 == 1) & (times == 3), 0, 10 * (times + 1))
        np.testing.assert_allclose(batch.value_target, times + 1 + next_values)


def test_episodes_exclude_reset_steps():
    settings = EpisodeSettings(batch_size=12, normalise_observations=False)
    env = make_settings(opaque=True)
    batch = collect_experience(EpisodeDataModule, settings, Budget(updates=1), env=env).batches[0]
    assert (batch.observation[:, 1] == batch.time).all()


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("ddqn", {**CARTPOLE, "algo.overlap": True, "algo.n_step": 2, "algo.train_every": 20}),
        ("ppo", {**CARTPOLE, "env.frame_stack": 2}),
        (
            "a2c",
            {
                "env.id": partial(make_vector_env, 3, "Disabled", env_id="CartPole-v1"),
                "algo.rollout_steps": 45,
            },
        ),
        ("cem", {"env.id": partial(make_vector_env, 3, "SameStep", True, "InvertedPendulum-v5")}),
    ],
)
def test_vector_run_resumes_exactly(preset, overrides, caplog):
    small = SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES)
    arguments = [small, FAST, overrides, "eval.every=None", "log.every=75"]
    resumed = resume(train(preset, arguments, steps=150), steps=225)
    assert_same_run(train(preset, arguments, steps=225), resumed)
    assert "did not reproduce" not in caplog.text


def test_resume_warns_if_actions_exceed_history_limit(monkeypatch, caplog):
    monkeypatch.setattr(vector_group, "MAX_HISTORY_BYTES", 1000)
    run = train("a2c", SMALL_POLICY_OVERRIDES["a2c"], FAST, CARTPOLE, steps=50)
    with caplog.at_level(logging.WARNING):
        assert read_summary(resume(run, steps=60))["env_steps"] == 60
    assert "the checkpoint does not have them" in caplog.text


def test_resume_restarts_nondeterministic_episodes(caplog):
    factory = partial(make_vector_env, 2, env_id="toy_envs:Nondeterministic-v0")
    run = resume(train("a2c", SMALL_POLICY_OVERRIDES["a2c"], FAST, env=factory, steps=6), steps=8)
    states = read_checkpoint(run)["RolloutDataModule"]["ranks"][0]["env_runners"]
    assert [len(state["actions"]) for state in states] == [1, 1]
    assert "did not reproduce" in caplog.text


def test_vector_run_evaluates_and_records_video(tmp_path):
    overrides = {**CARTPOLE, "env.max_episode_steps": 5, "env.frame_stack": 2}
    run = train("a2c", SMALL_POLICY_OVERRIDES["a2c"], FAST, overrides, steps=20)
    assert evaluate(run, episodes=2, video="video.gif")["returns"] == [5, 5]
    assert (tmp_path / "video.gif").stat().st_size
    agent = load_agent(run)
    env = agent.evaluation_env()
    assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))


@pytest.mark.parametrize("mode", MODES)
def test_make_env_returns_final_observation_of_fixed_size_vector_env(mode):
    env = make_env(EnvSettings(f"{__name__}:make_vector_env", {"num_envs": 2, "mode": mode}))
    expected_env = gym.make(STEP_COUNTER_ID)
    for seed in range(3):
        np.testing.assert_equal(env.reset(seed=seed), expected_env.reset(seed=seed))
        is_done = False
        while not is_done:
            result = env.step(0)
            np.testing.assert_equal(result[:4], expected_env.step(0)[:4])
            is_done = any(result[2:4])


@pytest.mark.parametrize(
    "space",
    [
        gym.spaces.Box(-3, 5, (2, 3), np.float64),
        gym.spaces.Box(0, 9, (4,), np.uint8),
        gym.spaces.Box(0, 255, (2, 6, 6), np.uint8),
        gym.spaces.Box(0, 255, (6, 6, 3), np.uint8),
        gym.spaces.Dict(a=gym.spaces.Discrete(3), b=gym.spaces.Box(0, 1, (2,))),
    ],
)
@pytest.mark.parametrize("rescale", [False, True])
def test_encode_batch_equals_encoding_each_row(space, rescale):
    batch_space = gym.vector.utils.batch_space(space, 3)
    batch = batch_space.sample()
    encoder = ObservationEncoder(space, rescale=rescale)
    expected = np.array(list(map(encoder, gym.vector.utils.iterate(batch_space, batch))))
    np.testing.assert_array_equal(encode_batch(encoder, batch, 3, copy=True), expected, strict=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.id": "Acrobot-v1", "env.vectorize": True}, "has no vector_entry_point"),
        ({**CARTPOLE, "env.subprocesses": True}, "env.subprocesses does not apply"),
        ({"env.id": lambda: CartPoleVectorEnv(2), "env.num_envs": 3}, "Set env.num_envs=2"),
        ({"env.id": CartPoleVectorEnv, "env.max_episode_steps": 3}, "time limit in the factory"),
        ({**CARTPOLE, "env.wrappers": ["gymnasium.wrappers:ClipAction"]}, "wrappers.vector"),
    ],
)
def test_invalid_vector_settings_are_rejected(overrides, message):
    with pytest.raises(BadInputError, match=message):
        train("a2c", overrides, "env.isolate=false")


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, np.full((2, 4), np.nan), "invalid result at index 0.*not finite"),
        (0, np.zeros((1, 4)), "do not have 2 rows"),
        (1, [0, np.inf], "rewards must be 2 finite numbers"),
        (2, [True, False], "autoreset_mode"),
    ],
)
def test_invalid_vector_result_stops_training(position, value, message, monkeypatch):
    result = [np.zeros((2, 4)), np.zeros(2), [False] * 2, [False] * 2, {}]
    result[position] = value
    monkeypatch.setattr(CartPoleVectorEnv, "step", lambda *_: result)
    with pytest.raises(TrainingError, match=message):
        collect_transitions(EnvSettings(num_envs=2, vectorize=True))
