import logging
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from support.helpers import SMALL_RUN_OVERRIDES, read_checkpoint, read_csv_rows, read_summary
from toy_envs import ConstantRewardEnv

from inferl import evaluate, train
from inferl.datamodules.envs.isolation import run_isolated, run_isolated_with_callback
from inferl.datamodules.settings import EnvSettings
from inferl.seeding import seed_global_rngs

CONFIG = {
    **SMALL_RUN_OVERRIDES,
    "net.backend": "torch",
    "rule.name": "bp",
    "diagnostics.every": None,
}


class SharedState(ConstantRewardEnv):
    """Its reward depends on every kind of state that instances can share."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode
        SharedState.counter += 1
        self.offset = random.random() + np.random.random()

    @classmethod
    def reset_shared_state(cls):
        cls.counter = 0
        cls.generator = np.random.default_rng(0)

    def step(self, action):
        SharedState.counter += 1
        draws = random.random(), np.random.random(), torch.rand(()).item(), self.np_random.random()
        reward = sum(draws) + self.generator.random() + self.offset + self.counter / 100
        return np.ones(1, np.float32), reward, False, False, {}

    def render(self):
        return np.full((16, 16, 3), 100 * (np.random.random() + self.np_random.random()), np.uint8)


class LongEpisode(ConstantRewardEnv):
    def __init__(self, length):
        super().__init__()
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.step_count += 1
        return np.ones(1, np.float32), 1.0, self.step_count == self.length, False, {}


gym.register("SharedState-v0", SharedState, max_episode_steps=5)
gym.register("LongEpisode-v0", LongEpisode)


@pytest.fixture
def log_messages(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("inferl"), "propagate", True)
    return caplog


def train_shared_state(**overrides):
    SharedState.reset_shared_state()
    return train("dqn", CONFIG, {"env.id": "SharedState-v0"}, steps=40, **overrides)


def train_long_episode(length, **evaluation):
    env = {"id": "LongEpisode-v0", "kwargs": {"length": length}}
    return train("dqn", CONFIG, env=env, eval=evaluation, steps=10)


def test_evaluation_leaves_training_with_shared_state_unchanged():
    baseline, evaluated = (train_shared_state(eval={"every": every}) for every in (None, 7))
    assert read_csv_rows(baseline / "episodes.csv") == read_csv_rows(evaluated / "episodes.csv")
    assert torch.equal(
        *(read_checkpoint(run)["state_dict"]["online.flat"] for run in (baseline, evaluated))
    )
    assert SharedState.counter == 1 + 40  # only training's constructor and steps


def test_evaluation_repeats_and_preserves_caller_generators():
    run = train_shared_state()
    results = []
    for caller_seed, video in ((1, None), (2, "episode.mp4")):
        seed_global_rngs(caller_seed)
        expected_draws = random.random(), np.random.random(), torch.rand(()).item()
        seed_global_rngs(caller_seed)
        results.append(evaluate(run, episodes=3, video=video))
        draws = random.random(), np.random.random(), torch.rand(()).item()
        assert draws == expected_draws
    assert results[0] == results[1] != evaluate(run, episodes=3, seed=1)
    assert imageio_ffmpeg.count_frames_and_secs("episode.mp4")[0] == 1 + 5


def test_evaluation_without_isolation_restores_global_generators():
    env = {"id": "toy_envs:StdoutWriting-v0", "isolate": False}
    runs = [train("dqn", CONFIG, env=env, eval={"every": n}, steps=24) for n in (None, 5)]
    assert read_csv_rows(runs[0] / "episodes.csv") == read_csv_rows(runs[1] / "episodes.csv")


def test_isolation_runs_callback_in_parent_and_preserves_file_offsets():
    Path("data.txt").write_text("abc")
    arguments = []
    with open("data.txt", "rb", buffering=0) as file:
        file.read(1)
        result = run_isolated_with_callback(
            EnvSettings("SharedState-v0"),
            lambda callback: callback(file.read()),
            lambda argument: arguments.append(argument) or "reply",
        )
        assert (result, arguments, file.read()) == ("reply", [b"bc"], b"bc")


def test_isolation_is_skipped_for_stock_envs_and_thread_pools(log_messages):
    calls = []
    run_isolated(EnvSettings("CartPole-v1"), lambda: calls.append("stock"))
    run_isolated(EnvSettings("SharedState-v0"), lambda: calls.append("forked"))
    assert calls == ["stock"]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(abs, -1).result() == 1
        settings = EnvSettings("SharedState-v0")
        assert run_isolated(settings, lambda: pool.submit(abs, -2).result(5)) == 2
    assert "without a separate process" in log_messages.text


def test_isolation_is_skipped_after_cuda_error_in_fork():
    parent_pid = os.getpid()

    def use_cuda():
        if os.getpid() != parent_pid:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        return "result"

    assert run_isolated(EnvSettings("SharedState-v0"), use_cuda) == "result"


def test_step_cap_default_covers_long_episodes():
    run = train_long_episode(12_000)
    result = evaluate(run, episodes=1)
    assert (result["returns"], result["capped_episodes"]) == ([12_000], 0)


@pytest.mark.parametrize(("length", "capped_count"), [(20, 0), (21, 2)])
def test_step_cap_counts_only_truncated_episodes(length, capped_count, log_messages):
    run = train_long_episode(length, every=5, episodes=2, step_cap=20)
    metrics = read_csv_rows(run / "metrics.csv")
    assert [int(row["eval_capped_episodes"]) for row in metrics] == [capped_count] * 2
    assert read_summary(run)["eval_capped_episodes"] == 2 * capped_count
    assert ("eval.step_cap" in log_messages.text) == bool(capped_count)
    result = evaluate(run, episodes=2)
    assert (result["returns"], result["capped_episodes"]) == ([20, 20], capped_count)
    assert evaluate(run, episodes=1, step_cap=50)["returns"] == [length]


def test_step_cap_default_ends_periodic_evaluation_at_first_capped_episode(monkeypatch):
    monkeypatch.setattr("inferl.app.deployment.agent.DEFAULT_STEP_CAP", 30)
    run = train_long_episode(None, every=10, episodes=5)
    assert (read_summary(run)["best_eval_return"], read_summary(run)["eval_capped_episodes"]) == (
        30,
        1,
    )
    assert evaluate(run, episodes=3)["capped_episodes"] == 3
