import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    read_csv_rows,
    read_summary,
    start_cli,
)
from toy_envs import ConstantRewardEnv

from inferl import TrainingError, resume, train
from inferl.datamodules.envs.subprocess_env import SubprocessEnv
from inferl.datamodules.settings import EnvSettings

SCRIPTED_OVERRIDES = {
    **SMALL_RUN_OVERRIDES,
    "net.backend": "torch",
    "env.id": "Scripted-v0",
    "eval.every": None,
}
A2C_OVERRIDES = {**SMALL_POLICY_OVERRIDES["a2c"], "net.backend": "torch"}


class ScriptedEnv(ConstantRewardEnv):
    """The reward is `compute_reward()`, which each test replaces. `close` appends to a file."""

    def step(self, action):
        self.has_stepped = True
        return torch.ones(1, requires_grad=True), ScriptedEnv.compute_reward(), False, False, {}

    def close(self):
        if hasattr(self, "has_stepped"):
            with open("closed.txt", "a") as file:
                file.write("x")


gym.register("Scripted-v0", ScriptedEnv, max_episode_steps=4, disable_env_checker=True)


def open_subprocess_env(compute_reward):
    ScriptedEnv.compute_reward = compute_reward
    env = SubprocessEnv(EnvSettings("Scripted-v0"))
    env.reset(seed=0)
    return closing(env)


def raise_error(error):
    raise error


def wait_for_file(path):
    while not Path(path).exists():
        time.sleep(0.01)


@pytest.mark.parametrize("subprocesses", [False, True])
def test_training_accepts_tensors_with_gradients_and_closes_envs(subprocesses):
    ScriptedEnv.compute_reward = lambda: (
        1.5 * torch.ones((), dtype=torch.bfloat16, requires_grad=True)
    )
    run = train(
        "dqn", SCRIPTED_OVERRIDES, env={"subprocesses": subprocesses, "num_envs": 2}, steps=16
    )
    assert read_summary(run)["mean_return"] == 6
    assert Path("closed.txt").read_text() == "xx"


@pytest.mark.parametrize("subprocesses", [False, True])
def test_training_keeps_type_and_traceback_of_env_os_error(subprocesses):
    ScriptedEnv.compute_reward = lambda: raise_error(ConnectionResetError(104, "simulator"))
    with pytest.raises(ConnectionResetError) as caught:
        train("dqn", SCRIPTED_OVERRIDES, env={"subprocesses": subprocesses}, steps=4)
    assert caught.value.errno == 104
    assert "in raise_error" in "".join(traceback.format_exception(caught.value))
    assert Path("closed.txt").read_text() == "x"


def test_subprocess_env_keeps_type_of_unpicklable_exception():
    class SimulatorError(Exception):
        def __init__(self, joint, angle):
            super().__init__(f"{joint} at {angle}")

    with (
        open_subprocess_env(lambda: raise_error(SimulatorError("knee", 3))) as env,
        pytest.raises(SimulatorError, match="knee at 3"),
    ):
        env.step(0)


def test_subprocess_env_reports_system_exit_as_failure():
    with (
        open_subprocess_env(lambda: sys.exit(0)) as env,
        pytest.raises(TrainingError, match="exit"),
    ):
        env.step(0)


def test_subprocess_env_ignores_stop_signals_but_children_do_not():
    def terminate_children():
        os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGINT)
        executed = subprocess.Popen(["sleep", "20"])
        forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
        forked.start()
        executed.terminate()
        forked.terminate()
        forked.join()
        return [executed.wait(), forked.exitcode]

    with open_subprocess_env(terminate_children) as env:
        assert env.step(0)[1] == [-signal.SIGTERM] * 2


def test_close_interrupts_blocked_step():
    with open_subprocess_env(lambda: Path("started").touch() or time.sleep(60)) as env:
        env.start_step(0)
        wait_for_file("started")
    assert Path("closed.txt").read_text() == "x"


def test_close_does_not_interrupt_cleanup_after_failure(monkeypatch):
    def close_slowly(self):
        Path("started").touch()
        time.sleep(0.2)
        Path("finished").touch()

    monkeypatch.setattr(ScriptedEnv, "close", close_slowly)
    with open_subprocess_env(lambda: 1 / 0) as env:
        env.start_step(0)
        wait_for_file("started")
    assert Path("finished").exists()


@pytest.mark.parametrize("env", ["id=Hopper-v5", "id=toy_envs:Identity-v0 env.kwargs.kind=dict"])
def test_subprocess_run_matches_in_process_run(env):
    overrides = [SMALL_POLICY_OVERRIDES["ppo"], f"env.{env}".split(), "env.num_envs=3", "steps=150"]
    overrides.append("net.backend=torch")
    assert_same_run(train("ppo", overrides), train("ppo", overrides, "env.subprocesses=true"))
    assert not multiprocessing.active_children()


def test_subprocess_global_rngs_are_independent_and_resume_exactly():
    env = {"id": "toy_envs:StdoutWriting-v0", "num_envs": 2, "subprocesses": True}
    overrides = [A2C_OVERRIDES, {"env": env}]
    uninterrupted_run = train("a2c", overrides, steps=64)
    assert len({row["return"] for row in read_csv_rows(uninterrupted_run / "episodes.csv")}) == 8
    assert_same_run(uninterrupted_run, resume(train("a2c", overrides, steps=22), steps=64))


def test_subprocess_crash_raises_training_error():
    env = {
        "id": "toy_envs:FaultInjection-v0",
        "kwargs": {"fault": "crash", "at": 9},
        "subprocesses": True,
    }
    with pytest.raises(TrainingError, match="process died"):
        train("a2c", A2C_OVERRIDES, "env.num_envs=2", env=env, steps=50)
    assert not multiprocessing.active_children()


def test_subprocess_observation_is_validated():
    env = {
        "id": "toy_envs:FaultInjection-v0",
        "kwargs": {"fault": "shape", "at": 3},
        "subprocesses": True,
    }
    with pytest.raises(TrainingError, match="does not match"):
        train("a2c", A2C_OVERRIDES, env=env, steps=5)


def test_eval_command_redirects_env_output_to_stderr():
    overrides = [
        SMALL_POLICY_OVERRIDES["cem"],
        "env.id=toy_envs:StdoutWriting-v0",
        "net.backend=torch",
    ]
    run = train("cem", overrides, steps=5)
    stdout, stderr = start_cli("eval", run, "episodes=1").communicate()
    assert json.loads(stdout)["episodes"] == 1
    assert "from Python" in stderr and "from C" in stderr
