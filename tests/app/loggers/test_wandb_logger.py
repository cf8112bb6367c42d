"""The logger with a mock of the wandb module. test_wandb_server.py uses the real one."""

import os
import shutil
import signal
import sys
import threading
from unittest.mock import Mock

import pytest
from disruptive_envs import get_overrides
from support.helpers import SMALL_RUN_OVERRIDES, read_summary

from inferl import resume, train
from inferl.app.loggers import wandb_logger
from inferl.app.training.signals import TrainingInterrupted

TINY_OVERRIDES = {
    **SMALL_RUN_OVERRIDES,
    "net.backend": "torch",
    "rule.name": "bp",
    "steps": 10,
    "wandb.mode": "online",
}


@pytest.fixture
def wandb(monkeypatch):
    def initialize_run(**options):
        run.configure_mock(**{key: options[key] for key in ("id", "project", "entity")})
        return run

    run = Mock(summary={}, settings=Mock(finish_timeout=0))
    module = Mock(run=None, mock_run=run, Settings=dict, init=Mock(side_effect=initialize_run))
    monkeypatch.setitem(sys.modules, "wandb", module)
    return module


@pytest.mark.parametrize("method", ["init", "log", "finish"])
@pytest.mark.parametrize(
    "error", [BrokenPipeError, SystemExit, None], ids=["error", "exit", "hang"]
)
def test_run_finishes_despite_tracker_failure(wandb, monkeypatch, method, error):
    released, warning = threading.Event(), Mock()
    monkeypatch.setattr(wandb_logger.log, "warning", warning)
    monkeypatch.setattr(wandb_logger, "CALL_TIMEOUT", 0.2)
    function = getattr(wandb if method == "init" else wandb.mock_run, method)
    function.side_effect = error or (lambda *_, **__: released.wait())
    run = train("ddqn", TINY_OVERRIDES, "log.every=4", "algo.learning_starts=5")
    released.set()
    assert (read_summary(run)["status"], function.call_count, warning.call_count) == (
        "finished",
        1,
        1,
    )


def test_stopped_run_reports_signal_as_exit_code(wandb):
    with pytest.raises(TrainingInterrupted):
        train("ddqn", TINY_OVERRIDES, get_overrides("sigterm"))
    wandb.mock_run.finish.assert_called_once_with(exit_code=128 + signal.SIGTERM)


def test_copied_run_gets_new_id_and_renamed_run_keeps_id(wandb):
    shutil.copytree(train("ddqn", TINY_OVERRIDES, out="original"), "copy")
    os.rename("original", "renamed")
    for name in ("renamed", "copy", "copy"):
        resume(name)
    original, renamed, copy, copy_again = (call.kwargs["id"] for call in wandb.init.call_args_list)
    assert original == renamed != copy == copy_again


def test_arguments_do_not_override_wandb_variables(wandb, monkeypatch):
    settings = ("QUIET", "SILENT", "CONSOLE", "RESUME")
    for name in (*settings, "TAGS", "DIR", "RUN_ID", "PROJECT", "ENTITY", "NAME"):
        monkeypatch.setenv(f"WANDB_{name}", name.lower())
    train("ddqn", TINY_OVERRIDES, "wandb.name=configured")
    options = wandb.init.call_args.kwargs
    assert not options["settings"] and "tags" not in options
    values = [options[key] for key in ("dir", "id", "project", "entity", "name")]
    assert values == ["dir", "run_id", "project", "entity", "configured"]
