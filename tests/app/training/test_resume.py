import logging
import os
import resource
import shutil
import signal
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_ARGUMENTS,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    needs_gpu,
    read_checkpoint,
    read_csv_rows,
    read_summary,
    start_cli,
    wait_until,
)

from inferl import BadInputError, TrainingError, load_agent, resume, train
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config.registry import ALGORITHMS

IMAGE_ARGUMENTS = ["net.backend=torch", "net.conv=[[4,3,2]]", "rule.sweeps=2", "eval.every=None"]
SMALL_PONG = [
    *IMAGE_ARGUMENTS,
    "env.id=ALE/Pong-v5",
    "env.atari.size=32",
    "env.max_episode_steps=150",
]
VARIANTS = [
    *([name] for name in ALGORITHMS),
    ["ddqn", "algo.n_step=3", "env.num_envs=3", "algo.train_every=4", "algo.tau=0.3"],
    ["ddqn", "rule.name=bp", "optim.name=sgd", "optim.momentum=0.9", "optim.decay_steps=300"],
    ["ddqn", "rule.name=bp", "net.backend=torch", "trainer.precision=64"],
    ["dvdqn", "algo.members=3", "algo.random_prior=1", "algo.bootstrap=0.5", "algo.draw=step"],
    ["dvdqn", "algo.target_draw=row", "algo.prior=flat"],
    ["dqn", "env.id=FrozenLake-v1", "algo.epsilon.unit=episodes", "algo.epsilon.decay=20"],
    ["dqn", *SMALL_PONG, "algo.n_step=2", "algo.train_every=20", "algo.buffer_folder=."],
    ["dvdqn", *IMAGE_ARGUMENTS, "env.id=MinAtar/Breakout-v1", "algo.train_every=8"],
    ["ddqn", "env.num_envs=2", "env.subprocesses=true", "algo.overlap=true"],
    [
        "ppo",
        *IMAGE_ARGUMENTS,
        "env.id=toy_envs:Spot-v0",
        "net.layers=toy_networks:make_pooled_network",
    ],
    ["ppo", "env.id=Hopper-v5", "env.num_envs=2", "optim.decay_steps=300"],
    pytest.param(
        ["ppo", "env.id=AntBulletEnv-v0", "env.max_episode_steps=40", "eval.every=None"],
        marks=pytest.mark.skipif(not find_spec("pybullet"), reason="needs the bullet extra"),
    ),
    ["a2c", "env.id=Pendulum-v1", "algo.rollout_steps=1", "rule.name=bp"],
    ["cem", "env.id=InvertedPendulum-v5", "env.num_envs=3", "env.subprocesses=true"],
    ["reinforce", "env.id=Hopper-v5", "algo.entropy_bonus=0.01", "algo.epochs=2"],
    pytest.param(["dvdqn", "trainer.accelerator=gpu", "net.backend=torch"], marks=needs_gpu),
]


@pytest.mark.parametrize("variant", VARIANTS, ids=" ".join)
def test_resume_matches_uninterrupted_run(variant):
    preset, *arguments = variant
    small = {**SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES), "diagnostics.every": 110}
    uninterrupted_run = train(preset, small, arguments, steps=333)
    assert read_summary(uninterrupted_run)["updates"] > 2
    # Before learning, in mid-episode, on a logging step, and after the buffer has wrapped.
    resumed_run = train(preset, small, arguments, steps=7)
    for steps in (61, 100, 257, 333, 333):
        resume(resumed_run, steps=steps)
    assert_same_run(uninterrupted_run, resumed_run)


def test_resume_raises_episode_budget():
    resumed_run = resume(train("ddqn", SMALL_RUN_OVERRIDES, episodes=3), episodes=9)
    assert_same_run(resumed_run, train("ddqn", SMALL_RUN_OVERRIDES, episodes=9))
    assert read_summary(resumed_run)["episodes"] == 9


def test_unloadable_checkpoint_is_not_written(monkeypatch):
    run = train("ddqn", SMALL_RUN_OVERRIDES, steps=10)
    for entries, message in (
        ({}, r"must call super"),
        ({"format_version": np.zeros(3)}, r"only tensors and built-in types.*numpy"),
    ):
        monkeypatch.setattr(
            "inferl.modules.dqn.DQN.on_save_checkpoint",
            lambda _, saved, entries=entries: saved.update(entries),
        )
        with pytest.raises(TrainingError, match=message):
            resume(run, steps=20)
    assert load_agent(run).act([0, 0, 0, 0]) in (0, 1)


def test_ckpt_path_continues_in_new_directory():
    first = train("ddqn", SMALL_RUN_OVERRIDES, "checkpoint.resumable_best=true", steps=130)
    forked = train(first / "config.yaml", ckpt_path=first / "checkpoints/best.ckpt", steps=250)
    assert_same_run(forked, train("ddqn", SMALL_RUN_OVERRIDES, steps=250))
    assert read_summary(first)["env_steps"] == 130


def test_unsaved_run_resumes_from_ckpt_path(monkeypatch):
    first = train("ddqn", SMALL_RUN_OVERRIDES, steps=130)
    with monkeypatch.context() as patch, pytest.raises(TrainingError):
        patch.setattr(
            "inferl.app.callbacks.wandb_tracking.WandbTracking.on_train_start",
            Mock(side_effect=TrainingError),
        )
        train(first / "config.yaml", ckpt_path=first / "checkpoints/last.ckpt", out="fork")
    with pytest.raises(BadInputError, match=r"steps is the new total.*already has 130"):
        resume("fork", steps=50)
    assert_same_run(resume("fork", steps=200), resume(first, steps=200))
    assert Path("fork/config.yaml").read_text() == (first / "config.yaml").read_text()


def test_checkpoint_omits_unfilled_buffer_rows():
    run = train("ddqn", SMALL_RUN_OVERRIDES, "algo.buffer_size=1e6", steps=50)
    assert (run / "checkpoints/last.ckpt").stat().st_size < 100_000


def test_nondeterministic_episode_restarts_with_warning(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("inferl"), "propagate", True)
    run = train(
        "dqn", SMALL_RUN_OVERRIDES, "env.id=toy_envs:Nondeterministic-v0", "algo.n_step=3", steps=20
    )
    resume(run, steps=80)
    assert "the episode restarts" in caplog.text
    assert [(row["step"], row["length"]) for row in read_csv_rows(run / "episodes.csv")] == [
        ("70", "50")
    ]
    stored = read_checkpoint(run)["ReplayDataModule"]["ranks"][0]["buffer"]["storage"]["columns"]
    assert stored["serial"].tolist() == list(range(1, 79))
    assert stored["discount"][17:21].tolist() == pytest.approx([0.99**n for n in (3, 2, 1, 3)])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_resume_after_signal_matches_uninterrupted_run(number):
    arguments = [*SMALL_RUN_ARGUMENTS, "eval.every=None", "checkpoint.every=370"]
    process = start_cli("train", "ddqn", *arguments, "steps=1e8", "out=run")
    wait_until(
        lambda: Path("run/metrics.csv").exists() and len(read_csv_rows("run/metrics.csv")) > 10,
        process,
    )
    with pytest.raises(BadInputError, match="run is in use by another process"):
        resume("run")
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)
    saved = read_checkpoint("run")["ReplayDataModule"]["progress"]["steps"]
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert f"Saved and stopped at step {saved}" in errors
        assert int(read_csv_rows("run/metrics.csv")[-1]["step"]) == saved
    with open("run/episodes.csv", "a") as file:
        file.write("999,torn")
    assert_same_run(resume("run", steps=saved + 200), train("ddqn", arguments, steps=saved + 200))


def test_single_rank_run_locks_in_any_slurm_task(monkeypatch):
    run = train("ddqn", SMALL_RUN_OVERRIDES, steps=10)
    monkeypatch.setenv("SLURM_PROCID", "1")
    with RunDirectory(run).acquire_lock(), pytest.raises(BadInputError, match="in use"):
        resume(run)


def test_run_without_checkpoint_restarts():
    uninterrupted_run = train("ddqn", SMALL_RUN_OVERRIDES, steps=100)
    Path("run").mkdir()
    shutil.copy(uninterrupted_run / "config.yaml", "run")
    assert_same_run(resume("run"), uninterrupted_run)


def test_full_disk_keeps_last_checkpoint():
    settings = {
        **SMALL_RUN_OVERRIDES,
        "algo.buffer_size": 5000,
        "checkpoint.every": 100,
        "eval.every": None,
    }
    uninterrupted_run, run = train("ddqn", settings, steps=900), train("ddqn", settings, steps=100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size_limit = (run / "checkpoints/last.ckpt").stat().st_size + 20_000
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(TrainingError, match=r"File too large.*inferl resume"):
            resume(run, steps=900)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(run / "checkpoints") == ["last.ckpt"]
    assert 100 < read_checkpoint(run)["ReplayDataModule"]["progress"]["steps"] < 900
    assert_same_run(resume(run), uninterrupted_run)


def test_resume_rejects_changed_key_by_name():
    run = train("ddqn", SMALL_RUN_OVERRIDES, steps=50)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for argument in (
        "net.hidden=[8]",
        "env.num_envs=2",
        "seed=1",
        "episodes=1",
        "env.kwargs.sutton_barto_reward=true",
    ):
        with pytest.raises(BadInputError, match=f"^{argument.partition('=')[0]} is"):
            resume(run, argument, steps=100)
    assert before == {path: path.read_bytes() for path in before}


class UnsafePickle:
    def __reduce__(self):
        return os.mkdir, ("code-ran",)


def corrupt_weight(path):
    data = bytearray(path.read_bytes())
    data[data.index(torch.load(path)["state_dict"]["online.flat"].numpy().tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("modify_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "corrupt"),
        (lambda path: path.write_bytes(b""), "corrupt"),
        (corrupt_weight, "corrupt"),
        (lambda path: torch.save({**torch.load(path), "format_version": 99}, path), "99.*newer"),
        (lambda path: torch.save({**torch.load(path), "x": UnsafePickle()}, path), "rejected"),
        (lambda path: torch.save([1], path), "not an inferl checkpoint"),
        (Path.unlink, "no checkpoint"),
    ],
)
def test_invalid_checkpoint_is_rejected(modify_file, message):
    run = train("ddqn", SMALL_RUN_OVERRIDES, steps=40)
    modify_file(run / "checkpoints/last.ckpt")
    for command in (resume, load_agent):
        with pytest.raises(BadInputError, match=message):
            command(run)
    assert not Path("code-ran").exists()
