import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from disruptive_envs import ACTIONS, get_overrides
from numba.core import event
from support.helpers import (
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    build_environment,
    read_checkpoint,
    read_summary,
)

from inferl import resume, train
from inferl.app.deployment.agent import Agent
from inferl.app.training import signals
from inferl.app.training.signals import SignalHandler, TrainingInterrupted

TINY_OVERRIDES = {**SMALL_RUN_OVERRIDES, "net.backend": "torch", "rule.name": "bp"}
TIMEOUT = 0.5


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(signals, "STOP_TIMEOUT", TIMEOUT)
    monkeypatch.setattr(signals, "PROGRESS_POLL_INTERVAL", 0.02)


def get_saved_step_count(run):
    return read_checkpoint(run)["ReplayDataModule"]["progress"]["steps"]


def run_script(body, **variables):
    header = (
        "import ctypes, os, signal, sys\n"
        "from inferl.app.training import signals\n"
        "signals.ESCALATION_INTERVAL = 0.1\n"
    )
    command = [sys.executable, "-c", header + body]
    options = {"capture_output": True, "text": True, "timeout": 60}
    return subprocess.run(command, env=build_environment(**variables), **options)


@pytest.mark.parametrize("name", ["sigterm", "sigint"])
def test_train_raises_after_timeout_in_hung_environment(short_timeout, capfd, name):
    handlers = [signal.getsignal(number) for number in signals.SIGNALS]
    with pytest.raises(TrainingInterrupted, match="no progress") as stop:
        train("ddqn", TINY_OVERRIDES, get_overrides(name, "hang", start_step=5), out="run")
    assert stop.value.signal == signal.Signals[name.upper()]
    assert "no progress for 0.5 s" in capfd.readouterr().err
    assert read_summary("run")["status"] == "stopped"
    assert [signal.getsignal(number) for number in signals.SIGNALS] == handlers
    assert signal.set_wakeup_fd(-1) == -1


def test_timeout_restarts_with_each_step(short_timeout):
    with pytest.raises(TrainingInterrupted, match="Saved and stopped at step 15"):
        train("ddqn", TINY_OVERRIDES, get_overrides("sigterm", "sleep", start_step=3), steps=15)


@pytest.mark.parametrize("operation", ["save", "compilation"])
def test_timeout_excludes_slow_operation(short_timeout, monkeypatch, operation):
    def compile_slowly():
        with event.trigger_event("numba:compile"):
            time.sleep(2 * TIMEOUT)

    def save_slowly(saved, file, save=torch.save):
        if saved["ReplayDataModule"]["progress"]["steps"]:
            time.sleep(2 * TIMEOUT)
        save(saved, file)

    monkeypatch.setitem(ACTIONS, "compilation", compile_slowly)
    monkeypatch.setitem(ACTIONS, "save", lambda: monkeypatch.setattr(torch, "save", save_slowly))
    with pytest.raises(TrainingInterrupted, match="Saved and stopped"):
        train("ddqn", SMALL_RUN_OVERRIDES, get_overrides("sigterm", operation), out="run")
    assert get_saved_step_count("run") == 1


@pytest.mark.parametrize("step_count", [100, 150])
def test_signal_postpones_evaluation_until_resume(monkeypatch, step_count):
    def hang_after_signal(*_):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(600)

    with (
        monkeypatch.context() as patch,
        pytest.raises(TrainingInterrupted, match=r"Saved .* step 100"),
    ):
        patch.setattr(Agent, "_make_action_selector", lambda *_: hang_after_signal)
        train("ddqn", TINY_OVERRIDES, steps=step_count, out="run")
    assert read_summary("run")["status"] == "stopped"
    expected = train("ddqn", TINY_OVERRIDES, steps=step_count)
    assert_same_run(resume("run"), expected)
    weights = [read_checkpoint(run, "best")["state_dict"] for run in ("run", expected)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_signal_during_tracker_start_saves_and_stops(monkeypatch):
    monkeypatch.setattr(
        "inferl.app.callbacks.wandb_tracking.WandbTracking.on_train_start",
        lambda *_: ACTIONS["sigterm"](),
    )
    with pytest.raises(TrainingInterrupted, match="Saved and stopped") as stop:
        train("ddqn", TINY_OVERRIDES, out="run")
    assert (stop.value.signal, get_saved_step_count("run")) == (signal.SIGTERM, 0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_signal_to_forked_child_does_not_start_timeout():
    stop = SignalHandler()
    with stop.enforce_timeout(0.01), stop:
        if not (child_id := os.fork()):
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
        os.waitpid(child_id, 0)
        time.sleep(0.3)
    assert not stop.signal


@pytest.mark.parametrize(
    ("library_type", "variables", "expected_status"),
    [
        ("CDLL", {}, 128 + signal.SIGTERM),
        ("CDLL", {"WANDB_SWEEP_ID": "sweep"}, -signal.SIGTERM),
        ("PyDLL", {}, -signal.SIGKILL),  # holds the GIL
    ],
)
def test_process_ends_after_hang_in_c_code(library_type, variables, expected_status):
    script = f"""
stop, mutex = signals.SignalHandler(), ctypes.create_string_buffer(64)
with stop.enforce_timeout(0.1, "notice"), stop:
    os.system(f"(sleep 0.2; kill {{os.getpid()}}) &")
    for _ in range(2):
        ctypes.{library_type}(None).pthread_mutex_lock(mutex)
"""
    process = run_script(script, **variables)
    assert process.returncode == expected_status
    assert process.stderr.startswith("notice")


@pytest.mark.parametrize(
    ("variables", "expected_status"),
    [({}, 128 + signal.SIGTERM), ({"WANDB_SWEEP_ID": "sweep"}, -signal.SIGTERM)],
)
def test_cli_terminates_by_signal_only_under_agent(variables, expected_status):
    script = """
from unittest.mock import Mock
from inferl.app import cli
from inferl.app.training import commands
commands.train = Mock(side_effect=signals.TrainingInterrupted(signal.SIGTERM, "Saved."))
sys.argv[1:] = ["train", "ddqn"]
sys.exit(cli.main())
"""
    process = run_script(script, **variables)
    assert (process.returncode, process.stderr) == (expected_status, "inferl: Saved.\n")
